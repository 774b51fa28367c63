"""Inference of whether an estimator that was not registered takes signals or features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_SIGNAL_TRANSFORMERS = {
    ("mne", "CSP"),
    ("mne", "SPoC"),
    ("mne", "SSD"),
    ("mne", "XdawnTransformer"),
    ("eegfold", "FeatureTransformer"),
}
"""The package and class name of transformers that take signals, whatever their tags declare."""
_FEATURE_PACKAGES = ("sklearn", "lightgbm", "xgboost", "catboost", "imblearn", "eegfold")
"""Their estimators take a feature matrix, unless their tags say otherwise."""


def has_signal_step(estimator: Any) -> bool:
    """Return whether ``estimator``, or any estimator within it, takes 3D signal arrays."""
    return any(_is_signal_estimator(step) for step in (estimator, *estimator.get_params().values()))


def find_ambiguous_steps(estimator: Any) -> list[Any]:
    """Find the steps that receive the input of ``estimator``, and that may expect signals or features."""
    return [
        step
        for step in _iterate_first_steps(estimator)
        if _get_package(step) not in _FEATURE_PACKAGES or type(step).__name__ == "FunctionTransformer"
    ]


def _iterate_first_steps(estimator: Any) -> Iterator[Any]:
    """Yield ``estimator``, and the nested estimators that receive its input in the same shape."""
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        children = [step for _, step in estimator.steps if not _is_elementwise(step)][:1]
    elif isinstance(estimator, ColumnTransformer) or _is_elementwise(estimator):
        return
    else:
        yield estimator
        params = estimator.get_params()
        children = [value for name, value in params.items() if "__" not in name and name != "final_estimator"]
    for child in children:
        if not isinstance(child, type) and hasattr(child, "fit") and hasattr(child, "get_params"):
            yield from _iterate_first_steps(child)


def _is_elementwise(step: Any) -> bool:
    """Return whether a step of a pipeline keeps the shape of its input, so that the next step decides."""
    if type(step).__name__ == "FunctionTransformer":
        return step.func is None or isinstance(step.func, np.ufunc)
    return step is None or isinstance(step, str)


def _get_package(value: Any) -> str:
    """Return the top-level package that defines the class of ``value``."""
    return type(value).__module__.partition(".")[0]


def _is_signal_estimator(step: Any) -> bool:
    """Return whether an estimator, or a hyperparameter value of one, takes 3D signal arrays."""
    # These are recognised by name: some accept a feature matrix without error and return meaningless output.
    package = _get_package(step)
    if package == "pyriemann" or (package, type(step).__name__) in _SIGNAL_TRANSFORMERS:
        return True
    try:
        input_tags = step.__sklearn_tags__().input_tags
    except AttributeError, TypeError:  # Most hyperparameter values are not estimators.
        return False
    return bool(input_tags.three_d_array and not input_tags.two_d_array)
