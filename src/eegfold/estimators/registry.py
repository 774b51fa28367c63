"""The registry of named models. Estimator classes are imported only when a model is built."""

import warnings
from functools import partial
from typing import Any

from eegfold.estimators.braindecode.registry import BRAINDECODE_PREFIX, make_braindecode_spec
from eegfold.estimators.neural.registry import NEURAL_MODELS
from eegfold.estimators.resources import (
    MAX_SAMPLES_PER_TREE,
    estimate_boosting_resources,
    estimate_forest_resources,
    estimate_knn_resources,
    estimate_multiview_resources,
    estimate_svm_resources,
)
from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.estimators.standard.registry import STANDARD_MODELS
from eegfold.estimators.standard.settings import resolve_filter_bank
from eegfold.transfer.filter_bank import compute_bank_covariances
from eegfold.transfer.signals import preprocess_erp_signals
from eegfold.utils.registry import Registry

DEFAULT_HEADLINE_MODEL = "auto"
"""The headline's model if none is named, for classification and for regression."""
DEFAULT_MODELS = (DEFAULT_HEADLINE_MODEL, "lda", "knn")
"""The comparisons are a linear model, and one that memorises windows and so shows the effect of leakage."""


def _get_forest_params(context: BuildContext) -> dict[str, Any]:
    """Subsample a large training set for each tree."""
    if context.n_train > MAX_SAMPLES_PER_TREE:
        return {"bootstrap": True, "max_samples": MAX_SAMPLES_PER_TREE}
    return {}


def _compute_min_leaf_size(n_train: int) -> int:
    """Reduce the boosters' default of 20 samples per leaf, which allows no split on a few dozen trials."""
    return min(20, max(2, n_train // 4))


def _get_lightgbm_params(context: BuildContext) -> dict[str, Any]:
    """Choose the leaf size and the fraction of features per tree."""
    # On a small training set, trees that miss the only informative feature overfit quickly.
    feature_fraction = 0.2 if context.n_train > MAX_SAMPLES_PER_TREE else 0.5
    return {
        "min_child_samples": _compute_min_leaf_size(context.n_train),
        "colsample_bytree": feature_fraction,
    }


def _get_xgboost_params(context: BuildContext) -> dict[str, Any]:
    """Select the CUDA device. A build without CUDA only warns, as other models may still use the GPU."""
    if not context.device.startswith("cuda"):
        return {}
    from xgboost import build_info

    if build_info()["USE_CUDA"]:
        return {"device": context.device}
    warnings.warn("it ran on the CPU; for the GPU, install xgboost in place of xgboost-cpu", stacklevel=1)
    return {}


def _get_transfer_lda_params(context: BuildContext) -> dict[str, Any]:
    """Use stronger shrinkage for features that are normalised per session."""
    return {"shrinkage": 0.5 if context.calibration in ("unlabelled", "causal") else 0.05}


_MODEL_SPECS = (
    ModelSpec(
        "auto",
        "linear models of spectral, covariance, narrow-band and time-locked views, stacked in inner folds",
        "eegfold.estimators.multiview.estimator:MultiViewClassifier",
        standardize=False,
        uses_segments=True,
        estimate_resources=estimate_multiview_resources,
        has_fast_permutations=True,
        relative_cost=0.6,
    ),
    ModelSpec(
        "dummy",
        "random predictions, as a baseline",
        "sklearn.dummy:DummyClassifier",
        params={"strategy": "stratified"},
        standardize=False,
        relative_cost=0.05,
        is_baseline=True,
    ),
    ModelSpec(
        "logreg",
        "logistic regression with an L2 penalty",
        "eegfold.estimators.linear:WhitenedLogisticRegression",
        gram_bytes=16,
        relative_cost=0.5,
    ),
    ModelSpec(
        "ridge",
        "ridge classifier",
        "sklearn.linear_model:RidgeClassifier",
        params={"copy_X": False},
        gram_bytes=12,
        relative_cost=0.3,
    ),
    ModelSpec(
        "lda",
        "linear discriminant with shrinkage",
        "eegfold.estimators.linear:ShrinkageLDA",
        gram_bytes=20,
        has_fast_permutations=True,
        relative_cost=0.2,
    ),
    ModelSpec("svm-linear", "linear support vector machine", "sklearn.svm:LinearSVC", relative_cost=75),
    ModelSpec(
        "svm-rbf",
        "support vector machine with an RBF kernel",
        "eegfold.estimators.svm.classifier:KernelSVC",
        get_adaptive_params=lambda context: {"device": context.device},
        uses_torch_on_gpu=True,
        relative_cost=45,
        estimate_resources=estimate_svm_resources,
    ),
    ModelSpec(
        "knn",
        "five nearest neighbours",
        "sklearn.neighbors:KNeighborsClassifier",
        params={"weights": "distance", "algorithm": "brute"},
        get_param_limits=lambda context: {"n_neighbors": context.n_train},
        relative_cost=5,
        estimate_resources=estimate_knn_resources,
    ),
    ModelSpec("naive-bayes", "Gaussian naive Bayes", "sklearn.naive_bayes:GaussianNB", relative_cost=0.15),
    ModelSpec("tree", "one decision tree", "sklearn.tree:DecisionTreeClassifier", relative_cost=25),
    ModelSpec(
        "forest",
        "random forest",
        "sklearn.ensemble:RandomForestClassifier",
        get_adaptive_params=_get_forest_params,
        relative_cost=55,
        estimate_resources=partial(estimate_forest_resources, default_n_trees=100),
    ),
    ModelSpec(
        "extra-trees",
        "extremely randomised trees",
        "sklearn.ensemble:ExtraTreesClassifier",
        params={"n_estimators": 50},
        get_adaptive_params=_get_forest_params,
        relative_cost=5,
        estimate_resources=partial(estimate_forest_resources, default_n_trees=50),
    ),
    ModelSpec(
        "gradient-boosting",
        "exact gradient-boosted trees",
        "sklearn.ensemble:GradientBoostingClassifier",
        params={"max_features": "sqrt"},
        relative_cost=290,
        estimate_resources=partial(estimate_boosting_resources, default_n_rounds=100),
    ),
    ModelSpec(
        "hist-boosting",
        "scikit-learn's histogram boosting",
        "sklearn.ensemble:HistGradientBoostingClassifier",
        # The built-in early stopping would validate on shuffled windows.
        params={"early_stopping": False, "max_bins": 63},
        get_adaptive_params=lambda context: {"min_samples_leaf": _compute_min_leaf_size(context.n_train)},
        standardize=False,
        relative_cost=60,
        estimate_resources=partial(
            estimate_boosting_resources, default_n_rounds=100, rounds_param="max_iter"
        ),
    ),
    ModelSpec(
        "xgboost",
        "XGBoost",
        "xgboost:XGBClassifier",
        params={"max_bin": 64, "n_jobs": 1},
        get_adaptive_params=_get_xgboost_params,
        standardize=False,
        relative_cost=40,
        estimate_resources=partial(estimate_boosting_resources, default_n_rounds=100),
    ),
    ModelSpec(
        "lightgbm",
        "LightGBM, sized for speed",
        "lightgbm:LGBMClassifier",
        params={
            "n_estimators": 40,
            "learning_rate": 0.15,
            "num_leaves": 15,
            "max_bin": 31,
            "subsample_for_bin": 20_000,
            "subsample_freq": 1,  # At LightGBM's default of 0, `subsample` is silently ignored.
            "deterministic": True,
            "force_col_wise": True,
            "n_jobs": 1,
            "verbose": -1,
        },
        get_adaptive_params=_get_lightgbm_params,
        standardize=False,
        relative_cost=7,
        estimate_resources=partial(estimate_boosting_resources, default_n_rounds=40),
    ),
    ModelSpec(
        "riemann",
        "covariance matrices in their tangent space",
        "eegfold.estimators.riemannian:TangentSpaceClassifier",
        gram_bytes=16,
        is_numpy_only=True,
        input_type="signals",
        transform_signals=compute_bank_covariances,
        resolve_settings=resolve_filter_bank,
        relative_cost=4,
    ),
    ModelSpec(
        "xdawn",
        "xDAWN covariances in their tangent space, for ERPs",
        "eegfold.estimators.riemannian:XdawnClassifier",
        input_type="signals",
        transform_signals=preprocess_erp_signals,
        is_time_locked=True,
        relative_cost=4,
    ),
    *STANDARD_MODELS,
    ModelSpec(
        "transfer-lda",
        "linear discriminant that treats differences between stimuli of one class as noise",
        "eegfold.estimators.stimulus.transfer_lda:TransferLDA",
        get_adaptive_params=_get_transfer_lda_params,
        uses_metadata=True,
        relative_cost=0.2,
    ),
    ModelSpec(
        "mixture",
        "Gaussian mixture over each class's stimuli and time bins, scoring single windows",
        "eegfold.estimators.stimulus.mixture:StimulusMixture",
        uses_metadata=True,
        relative_cost=0.5,
    ),
    ModelSpec(
        "trial-mixture",
        "Gaussian mixture over each class's stimuli and time bins, scoring whole trials",
        "eegfold.estimators.stimulus.mixture:StimulusMixture",
        get_adaptive_params=lambda context: {"whole_trial": context.calibration != "causal"},
        uses_metadata=True,
        relative_cost=0.5,
    ),
    *NEURAL_MODELS,
    ModelSpec(
        "stimulus-probe",
        "baseline that identifies the stimulus by its time course and uses no class information",
        "eegfold.estimators.stimulus.probe:StimulusProbe",
        standardize=False,
        uses_metadata=True,
        required_identities=("trial", "stimulus"),
        is_baseline=True,
    ),
)

MODELS = Registry(
    {model.name: model for model in _MODEL_SPECS},
    kind="model",
    group="eegfold.models",
    resolve_name=make_braindecode_spec,
)
"""The models by name. Iteration gives the built-in ones, in the order in which they are listed."""


def normalize_model_name(name: str) -> str:
    """Convert ``name`` to lower case, unless it contains a class of braindecode and a path or a hub ID."""
    return name if name.lower().startswith(BRAINDECODE_PREFIX) else name.lower()
