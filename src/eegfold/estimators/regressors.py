"""The regressors of the registered model families, under the names of their classifiers."""

from dataclasses import replace
from typing import Any

from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext, ModelSpec

_MAX_KERNEL_WINDOWS = 20_000


def _get_ridge_params(context: BuildContext) -> dict[str, Any]:
    """Choose the penalty that is optimal if the features explain half of the target's variance.

    The samples are the groups that carry a value. Leave-one-out over windows would choose far too small a
    penalty, because the other windows of a group reveal its value.
    """
    n_features = 1 if context.columns is None else len(context.columns)
    return {"alpha": n_features * context.n_train / context.n_target_groups}


def _check_kernel_size(context: BuildContext) -> dict[str, Any]:
    """Refuse a training set on which libsvm would take hours."""
    if context.n_train > _MAX_KERNEL_WINDOWS:
        raise ValueError(
            f"it is limited to {_MAX_KERNEL_WINDOWS:,} training windows, and there are {context.n_train:,}; "
            "use longer windows or another model"
        )
    return {}


def _make_regressor(name: str, estimator: str, **changes: Any) -> ModelSpec:
    return replace(MODELS[name], estimator=estimator, is_regressor=True, **changes)


# A forest's regressor tries every feature at each split by default, which is slow and decorrelates no trees.
_FOREST_PARAMS = {"max_features": "sqrt", "min_samples_leaf": 3}

_REGRESSOR_SPECS = (
    _make_regressor(
        "auto",
        "eegfold.estimators.multiview.estimator:MultiViewRegressor",
        get_adaptive_params=lambda context: {"n_target_groups": context.n_target_groups},
    ),
    _make_regressor(
        "dummy", "sklearn.dummy:DummyRegressor", summary="the training mean, as a baseline", params={}
    ),
    _make_regressor(
        "ridge",
        "eegfold.estimators.ridge:PermutableRidge",
        summary="ridge regression",
        params={},
        get_adaptive_params=_get_ridge_params,
        has_fast_permutations=True,
    ),
    _make_regressor(
        "svm-linear",
        "sklearn.svm:LinearSVR",
        summary="linear support vector regression",
        params={"loss": "squared_epsilon_insensitive", "epsilon": 0.1, "dual": False},
    ),
    _make_regressor(
        "svm-rbf",
        "sklearn.svm:SVR",
        summary="support vector regression with an RBF kernel",
        get_adaptive_params=_check_kernel_size,
        uses_torch_on_gpu=False,
    ),
    _make_regressor("knn", "sklearn.neighbors:KNeighborsRegressor"),
    _make_regressor("tree", "sklearn.tree:DecisionTreeRegressor"),
    _make_regressor("forest", "sklearn.ensemble:RandomForestRegressor", params=_FOREST_PARAMS),
    _make_regressor(
        "extra-trees",
        "sklearn.ensemble:ExtraTreesRegressor",
        params={**MODELS["extra-trees"].params, **_FOREST_PARAMS},
    ),
    _make_regressor("gradient-boosting", "sklearn.ensemble:GradientBoostingRegressor"),
    _make_regressor("hist-boosting", "sklearn.ensemble:HistGradientBoostingRegressor"),
    _make_regressor("xgboost", "xgboost:XGBRegressor"),
    _make_regressor("lightgbm", "lightgbm:LGBMRegressor"),
    _make_regressor(
        "riemann",
        "eegfold.estimators.riemannian_regression:TangentSpaceRegressor",
        get_adaptive_params=lambda context: {"alpha": context.n_train / context.n_target_groups},
    ),
)

REGRESSORS = {model.name: model for model in _REGRESSOR_SPECS}
"""Every registered regressor by name."""

DEFAULT_REGRESSORS = ("auto", "ridge", "knn")
"""The models of a regression run if none is named."""
