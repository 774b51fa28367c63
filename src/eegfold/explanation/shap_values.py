"""SHAP values of held-out windows."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from eegfold.config.study import Study
from eegfold.containers.windows import Windows
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.explanation.refit import get_configured_model, make_refit_evaluation, subsample_stratified
from eegfold.pipeline.trainer import Trainer

_Inputs = NDArray[np.float32]

LINEAR_MODELS = ("logreg", "ridge", "lda", "svm-linear")
"""The registry names of the models that are explained without the shap package."""

_TREE_MODELS = ("tree", "forest", "extra-trees", "hist-boosting", "xgboost", "lightgbm")
_MAX_EXPLAINED_WINDOWS = 200
_MAX_BACKGROUND_WINDOWS = 100
_N_TOP_FEATURES = 12


def _explain_linear(estimator: Any, inputs: _Inputs, background: _Inputs) -> NDArray:
    """Compute the values of ``shap.LinearExplainer``, for a 1-D or 2-D ``coef_``."""
    return (inputs - background.mean(axis=0))[..., None] * np.atleast_2d(estimator.coef_).T


def _explain_trees(estimator: Any, inputs: _Inputs, background: _Inputs) -> NDArray:
    """Apply ``shap.TreeExplainer``, which uses the training counts of the nodes instead of ``background``."""
    from shap import TreeExplainer

    return TreeExplainer(estimator).shap_values(inputs)


def _explain_gradient_boosting(estimator: Any, inputs: _Inputs, background: _Inputs) -> NDArray:
    """Sum the values of the trees, because shap rejects a multiclass ``GradientBoostingClassifier``."""
    class_values = [
        np.sum([_explain_trees(tree, inputs, background) for tree in class_trees], axis=0)
        for class_trees in estimator.estimators_.T
    ]
    return estimator.learning_rate * np.stack(class_values, axis=-1)


def _explain_network(estimator: Any, inputs: _Inputs, background: _Inputs) -> NDArray:
    """Apply ``shap.DeepExplainer`` to the estimator's PyTorch module."""
    import torch
    from shap import DeepExplainer

    explainer = DeepExplainer(estimator.network_, torch.tensor(background))
    return explainer.shap_values(torch.tensor(inputs))


EXPLAINERS: dict[str, Callable[[Any, _Inputs, _Inputs], NDArray]] = {
    "dnn": _explain_network,
    **dict.fromkeys(LINEAR_MODELS, _explain_linear),
    **dict.fromkeys(_TREE_MODELS, _explain_trees),
    "gradient-boosting": _explain_gradient_boosting,
}
"""For each registry name, the function of (fitted estimator, inputs, background) that gives SHAP values."""


def reshape_shap_values(
    values: ArrayLike, n_samples: int, n_features: int, n_classes: int
) -> NDArray[np.float64]:
    """Convert the output of an explainer to one value per sample, feature and class.

    shap puts the classes on the last axis. Axes are never identified by their lengths, which may be equal.

    Parameters
    ----------
    values : array-like of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
        A single output of a binary model belongs to the second class; the first class gets its negative.
    n_samples, n_features, n_classes : int
        The expected shape.

    Returns
    -------
    ndarray of shape (n_samples, n_features, n_classes)

    Raises
    ------
    ValueError
        If ``values`` has another shape.
    """
    array = np.asarray(values, dtype=float)
    if array.ndim == 2:
        array = array[..., None]
    if array.shape[2] == 1 and n_classes == 2:
        array = np.concatenate([-array, array], axis=2)
    expected_shape = (n_samples, n_features, n_classes)
    if array.shape != expected_shape:
        raise ValueError(f"shap returned values of shape {np.shape(values)}; expected {expected_shape}")
    return array


def compute_shap_values(study: Study, headline: Evaluation, registry_name: str) -> pd.DataFrame:
    """Compute SHAP values for up to 200 test windows of the split that tests the most classes.

    Parameters
    ----------
    study : Study
        Provides the seed and the model's hyperparameters.
    headline : Evaluation
        Provides the task, protocol and calibration.
    registry_name : str
        The model to fit and explain; a key of ``EXPLAINERS``.

    Returns
    -------
    DataFrame
        One row per class, window and feature, for the 12 features of each class with the largest mean
        absolute SHAP value. ``value`` is the feature's value and ``shap`` its SHAP value.
    """
    evaluation = make_refit_evaluation(study, headline, get_configured_model(study, registry_name))
    job, labels = evaluation.job, evaluation.task.groups.labels
    split = max(job.splits, key=lambda split: len(np.unique(labels[split.test])))
    rng = np.random.default_rng(study.evaluation.seed)
    test = job.windows.take(subsample_stratified(split.test, labels, _MAX_EXPLAINED_WINDOWS, rng))
    background = job.windows.take(subsample_stratified(split.train, labels, _MAX_BACKGROUND_WINDOWS, rng))
    values_by_class = Executor(jobs=1).run_task(
        _fit_and_explain,
        WorkerTask(f"Explaining model '{registry_name}'", (registry_name,)),
        shared=(job.pipeline.trainer, job.windows.take(split.train), test, background),
        # PyTorch must not be imported into this process, which may have loaded XGBoost or LightGBM.
        isolate=evaluation.model.optional_dependency is not None,
    )
    tables = [
        _make_top_feature_table(test, values).assign(label=label) for label, values in values_by_class.items()
    ]
    return pd.concat(tables).assign(model=registry_name, fold=split.fold)


def _fit_and_explain(
    trainer: Trainer, train: Windows, test: Windows, background: Windows, registry_name: str
) -> dict[str, NDArray]:
    """Fit the model, and return (n_test, n_features) SHAP values for each class in the training set."""
    with warnings.catch_warnings(action="ignore"):  # A model's warnings are reported with its scores.
        classifier = trainer.fit(train)
        raw_values = EXPLAINERS[registry_name](
            classifier.estimator, classifier.prepare_inputs(test), classifier.prepare_inputs(background)
        )
    class_indices = classifier.class_indices
    values = reshape_shap_values(raw_values, len(test), len(test.columns), len(class_indices))
    return {
        classifier.classes[class_index]: values[..., output_index]
        for output_index, class_index in enumerate(class_indices)
    }


def _make_top_feature_table(test: Windows, values: NDArray[np.float64]) -> pd.DataFrame:
    """Make a table of the features with the largest mean absolute value, with one row per window."""
    top_features = np.argsort(-np.abs(values).mean(axis=0), kind="stable")[:_N_TOP_FEATURES]
    table = test.columns[["name", "channel", "band"]].astype("str").iloc[top_features.repeat(len(test))]
    return table.assign(
        rank=np.arange(1, len(top_features) + 1).repeat(len(test)),
        value=test.features[:, top_features].T.ravel(),
        shap=values[:, top_features].T.ravel().astype(np.float32),
    )
