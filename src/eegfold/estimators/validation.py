"""Validation of hyperparameters and input data for eegfold's own estimators."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

_FLOAT_DTYPES = (np.float64, np.float32)


@dataclass(frozen=True)
class ParameterRule:
    """The valid values of a hyperparameter. ``first | second`` accepts the values of either rule.

    Attributes
    ----------
    description : str
        Completes the sentence "The parameter must be ...".
    is_valid : callable
        Returns whether a value is valid.
    """

    description: str
    is_valid: Callable[[Any], bool]

    def __or__(self, other: ParameterRule) -> ParameterRule:
        return ParameterRule(
            f"{self.description} or {other.description}",
            lambda value: self.is_valid(value) or other.is_valid(value),
        )


def make_choice_rule(*choices: str) -> ParameterRule:
    """Make a rule that accepts the strings in ``choices``."""
    description = "one of " + ", ".join(map(repr, choices))
    return ParameterRule(description, lambda value: isinstance(value, str) and value in choices)


def make_type_rule(*types: type) -> ParameterRule:
    """Make a rule that accepts instances of ``types``."""
    description = "an instance of " + " or ".join(cls.__name__ for cls in types)
    return ParameterRule(description, lambda value: isinstance(value, types))


def _make_range_rule(
    description: str, number_type: type, is_in_range: Callable[[Any], bool]
) -> ParameterRule:
    """Make a rule that accepts the numbers of ``number_type`` for which ``is_in_range`` is true."""
    return ParameterRule(description, lambda value: isinstance(value, number_type) and is_in_range(value))


POSITIVE_INTEGER = _make_range_rule("an integer >= 1", Integral, lambda value: value >= 1)
NON_NEGATIVE_INTEGER = _make_range_rule("an integer >= 0", Integral, lambda value: value >= 0)
NUMBER = _make_range_rule("a finite number", Real, lambda value: -inf < value < inf)
POSITIVE_NUMBER = _make_range_rule("a number > 0", Real, lambda value: 0 < value < inf)
NON_NEGATIVE_NUMBER = _make_range_rule("a number >= 0", Real, lambda value: 0 <= value < inf)
FRACTION = _make_range_rule("a number in the range [0, 1]", Real, lambda value: 0 <= value <= 1)
POSITIVE_FRACTION = _make_range_rule("a number in the range (0, 1]", Real, lambda value: 0 < value <= 1)
FRACTION_BELOW_ONE = _make_range_rule("a number in the range [0, 1)", Real, lambda value: 0 <= value < 1)
BOOLEAN = ParameterRule("a boolean", lambda value: isinstance(value, bool | np.bool_))
STRING = ParameterRule("a string", lambda value: isinstance(value, str))
NONE = ParameterRule("None", lambda value: value is None)
RANDOM_STATE = (
    _make_range_rule("an integer in the range [0, 2**32)", Integral, lambda value: 0 <= value < 2**32)
    | make_type_rule(np.random.RandomState)
    | NONE
)


def validate_hyperparameters(estimator: Any) -> None:
    """Check an estimator's hyperparameters against its class attribute ``hyperparameter_rules``.

    Parameters
    ----------
    estimator : estimator
        Rules for hyperparameters that it does not have are skipped, so that subclasses can share rules.

    Raises
    ------
    ValueError
        If a hyperparameter is invalid.
    """
    for name, rule in estimator.hyperparameter_rules.items():
        if hasattr(estimator, name) and not rule.is_valid(value := getattr(estimator, name)):
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {rule.description}. "
                f"Got {value!r} instead."
            )


def validate_training_data(
    estimator: Any, X: ArrayLike, y: ArrayLike, *, ndim: int = 2, check_finite: bool = True
) -> tuple[NDArray, NDArray]:
    """Validate the arguments of ``fit``, and set ``estimator.n_features_in_``.

    scikit-learn's validation takes as long as a small linear fit, and a permutation test makes thousands
    of those. A float array with integer labels therefore takes a fast path with the same outcome.

    Parameters
    ----------
    estimator : estimator
        The estimator being fitted.
    X : array-like of shape (n_samples, n_features, ...)
        Training data.
    y : array-like of shape (n_samples,)
        Class labels.
    ndim : int
        The required number of dimensions of ``X``.
    check_finite : bool
        False allows the fast path to skip the pass over ``X``, if the caller checks a statistic of it.

    Returns
    -------
    X : ndarray of float32 or float64
        Not copied if it already was such an array.
    y : ndarray of shape (n_samples,)
    """
    has_integer_labels = type(y) is np.ndarray and y.dtype.kind in "iu" and y.ndim == 1
    features: Any = X
    labels: Any = y
    if has_integer_labels and _is_plain_float_array(estimator, X, ndim) and len(features) == len(labels):
        if check_finite:
            _check_finite(features)
        estimator.n_features_in_ = features.shape[1]
        return features, labels
    features, labels = validate_data(estimator, X, y, dtype=_FLOAT_DTYPES, allow_nd=ndim > 2)
    _check_ndim(estimator, features, ndim)
    check_classification_targets(labels)
    return features, labels


def validate_prediction_data(estimator: Any, X: ArrayLike, *, ndim: int = 2) -> NDArray:
    """Check that ``estimator`` is fitted and that ``X`` matches its training data.

    Parameters
    ----------
    estimator : estimator
        An estimator whose ``fit`` calls ``validate_training_data``.
    X : array-like of shape (n_samples, n_features, ...)
        Data to predict.
    ndim : int
        The required number of dimensions of ``X``.

    Returns
    -------
    ndarray of float32 or float64
        Not copied if ``X`` already was such an array.
    """
    if not hasattr(estimator, "n_features_in_"):
        raise NotFittedError(f"This {type(estimator).__name__} instance is not fitted yet. Call 'fit' first.")
    features: Any = X
    if _is_plain_float_array(estimator, X, ndim) and features.shape[1] == estimator.n_features_in_:
        _check_finite(features)
        return features
    features = validate_data(estimator, X, dtype=_FLOAT_DTYPES, allow_nd=ndim > 2, reset=False)
    _check_ndim(estimator, features, ndim)
    return features


def validate_sample_weight(sample_weight: ArrayLike | None, n_samples: int) -> NDArray | None:
    """Convert ``sample_weight`` to a float array of shape (n_samples,); None is passed through.

    Raises
    ------
    ValueError
        If the shape is wrong, a weight is negative or not finite, or all weights are zero.
    """
    if sample_weight is None:
        return None
    weights: Any = sample_weight
    if not (type(weights) is np.ndarray and weights.dtype in _FLOAT_DTYPES):
        weights = check_array(weights, dtype=_FLOAT_DTYPES, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but {(n_samples,)} was expected.")
    if not (weights.min() >= 0 and weights.max() < inf):
        raise ValueError("sample_weight must be finite and non-negative.")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def _is_plain_float_array(estimator: Any, X: Any, ndim: int) -> bool:
    """Return whether ``X`` needs no conversion and there are no feature names to compare or reset."""
    return (
        type(X) is np.ndarray
        and X.ndim == ndim
        and X.size > 0
        and X.dtype in _FLOAT_DTYPES
        and not hasattr(estimator, "feature_names_in_")
    )


def _check_finite(X: NDArray) -> None:
    """Raise ValueError if ``X`` contains NaN or infinity."""
    # A BLAS dot product is the fastest pass over X. It can overflow, so an exact check follows.
    values = X.ravel(order="K")
    with np.errstate(all="ignore"):
        squared_norm = values @ values
    if not np.isfinite(squared_norm):
        assert_all_finite(X, input_name="X")


def _check_ndim(estimator: Any, X: NDArray, ndim: int) -> None:
    """Raise ValueError unless ``X`` has ``ndim`` dimensions."""
    if X.ndim != ndim:
        raise ValueError(f"{type(estimator).__name__} expects a {ndim}D array, but X has shape {X.shape}.")
