"""Time and memory estimates for models whose cost is not proportional to the size of the training data."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

MAX_SAMPLES_PER_TREE = 16_000
"""By default, each tree of a forest is grown on at most this many training windows."""
MAX_SCALED_VIEW_VALUES = 5e7
"""A view of ``auto`` with more values after scaling is fitted from chunks of its rows."""

# The training set at which `ModelSpec.relative_cost` applies.
_REFERENCE_N_TRAIN = 80_000
_REFERENCE_N_CLASSES = 9


class ResourceEstimate(NamedTuple):
    """The estimated resources of one fit.

    Attributes
    ----------
    time_factor : float
        Multiplies the model's ``relative_cost``.
    memory_bytes : float
        The memory that the estimator allocates in addition to the training data.
    """

    time_factor: float = 1.0
    memory_bytes: float = 0.0


type ResourceFunction = Callable[[Mapping[str, Any], int, int], ResourceEstimate]
"""Maps ``(params, n_train, n_classes)`` to an estimate."""


def estimate_multiview_resources(params: Mapping[str, Any], n_train: int, n_classes: int) -> ResourceEstimate:
    """Estimate the resources of ``auto``, which holds up to three float32 copies of 512 random features."""
    return ResourceEstimate(memory_bytes=12 * min(512 * n_train, MAX_SCALED_VIEW_VALUES))


def estimate_knn_resources(params: Mapping[str, Any], n_train: int, n_classes: int) -> ResourceEstimate:
    """Estimate the resources of a brute-force neighbour search, whose time is quadratic in ``n_train``."""
    return ResourceEstimate(time_factor=_compute_quadratic_time_factor(n_train))


def estimate_svm_resources(params: Mapping[str, Any], n_train: int, n_classes: int) -> ResourceEstimate:
    """Estimate the resources of the RBF SVM, which caches one class pair's kernel matrix up to a limit."""
    cache_bytes = min(16 * (n_train / n_classes) ** 2, 1.5e9)
    return ResourceEstimate(_compute_quadratic_time_factor(n_train), cache_bytes)


def estimate_forest_resources(
    params: Mapping[str, Any], n_train: int, n_classes: int, *, default_n_trees: int
) -> ResourceEstimate:
    """Estimate the resources of a forest whose ``relative_cost`` applies to ``default_n_trees`` trees."""
    n_trees = _get_positive_integer(params, "n_estimators", default_n_trees)
    default_n_samples = min(n_train, MAX_SAMPLES_PER_TREE)
    n_samples = n_train if "max_samples" in params else default_n_samples
    time_factor = n_trees / default_n_trees * (n_samples / default_n_samples) ** 0.5
    # With noisy labels, a fully grown tree has about one node per sample.
    bytes_per_node = 64 + 8 * n_classes
    return ResourceEstimate(time_factor, n_trees * n_samples * bytes_per_node)


def estimate_boosting_resources(
    params: Mapping[str, Any],
    n_train: int,
    n_classes: int,
    *,
    default_n_rounds: int,
    rounds_param: str = "n_estimators",
) -> ResourceEstimate:
    """Estimate the resources of a booster whose number of rounds is the hyperparameter ``rounds_param``."""
    n_rounds = _get_positive_integer(params, rounds_param, default_n_rounds)
    # Each round grows one tree per class, or a single tree for two classes.
    cost_per_round = n_classes if n_classes > 2 else 1.5
    return ResourceEstimate(time_factor=n_rounds / default_n_rounds * cost_per_round / _REFERENCE_N_CLASSES)


def _compute_quadratic_time_factor(n_train: int) -> float:
    """Compute the factor that turns a cost linear in ``n_train`` into a quadratic one."""
    return max(n_train / _REFERENCE_N_TRAIN, 0.05)


def _get_positive_integer(params: Mapping[str, Any], name: str, default: int) -> int:
    """Return ``params[name]`` if it is a positive integer, and ``default`` otherwise."""
    value = params.get(name)
    return value if isinstance(value, int) and value > 0 else default
