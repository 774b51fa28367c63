"""Classification metrics from per-class counts, and their chance levels.

Every count metric takes ``true_positives``, ``support`` (the number of true labels) and ``predicted_counts``,
each of shape (..., n_classes). It returns float64 of shape (...), with NaN where it is undefined. The leading
axes let one call score all folds, or all jackknife samples.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.floating] | NDArray[np.integer]


def compute_confusion_matrix(labels: NDArray, predicted: NDArray, n_classes: int) -> NDArray[np.int64]:
    """Count the samples by true and predicted class.

    Parameters
    ----------
    labels, predicted : ndarray of shape (n_samples,), int
        Class codes.
    n_classes : int

    Returns
    -------
    ndarray of shape (n_classes, n_classes), int64
        The rows are the true classes.
    """
    cells = labels.astype(np.int64) * n_classes + predicted
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def count_outcomes(
    labels: NDArray, predicted: NDArray, n_classes: int, group_codes: NDArray
) -> NDArray[np.int64]:
    """Compute the arguments of the count metrics for each group.

    Parameters
    ----------
    labels, predicted : ndarray of shape (n_samples,), int
        Class codes.
    n_classes : int
    group_codes : ndarray of shape (n_samples,), int

    Returns
    -------
    ndarray of shape (3, n_groups, n_classes), int64
        The true positives, the support and the predicted counts.
    """
    offsets = group_codes.astype(np.int64) * n_classes
    true_cells, predicted_cells = offsets + labels, offsets + predicted
    n_cells = (int(group_codes.max()) + 1) * n_classes
    return np.stack(
        [
            np.bincount(cells, minlength=n_cells).reshape(-1, n_classes)
            for cells in (true_cells[labels == predicted], true_cells, predicted_cells)
        ]
    )


def divide_or_nan(numerator: Counts, denominator: Counts) -> NDArray[np.float64]:
    """Divide elementwise, giving NaN where ``denominator`` is not positive."""
    divisor = np.where(denominator > 0, denominator, np.nan)
    return np.asarray(numerator / divisor)


def average_defined_values(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Average over the last axis, ignoring NaN. Unlike ``np.nanmean``, this never warns."""
    return divide_or_nan(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))


def compute_accuracy(
    true_positives: Counts, support: Counts, predicted_counts: Counts
) -> NDArray[np.float64]:
    """Compute the fraction of correct predictions from counts of shape (..., n_classes)."""
    return divide_or_nan(true_positives.sum(axis=-1), support.sum(axis=-1))


def compute_balanced_accuracy(
    true_positives: Counts, support: Counts, predicted_counts: Counts
) -> NDArray[np.float64]:
    """Compute the mean recall of the classes that occur, from counts of shape (..., n_classes)."""
    return average_defined_values(divide_or_nan(true_positives, support))


def compute_macro_f1(
    true_positives: Counts, support: Counts, predicted_counts: Counts
) -> NDArray[np.float64]:
    """Compute the unweighted mean F1 score from counts of shape (..., n_classes)."""
    return average_defined_values(divide_or_nan(2 * true_positives, support + predicted_counts))


def compute_weighted_f1(
    true_positives: Counts, support: Counts, predicted_counts: Counts
) -> NDArray[np.float64]:
    """Compute the mean F1 score, weighted by support, from counts of shape (..., n_classes)."""
    class_f1 = divide_or_nan(2 * true_positives, support + predicted_counts)
    return divide_or_nan(np.nansum(support * class_f1, axis=-1), support.sum(axis=-1))


def compute_kappa(true_positives: Counts, support: Counts, predicted_counts: Counts) -> NDArray[np.float64]:
    """Compute Cohen's kappa, the chance-corrected accuracy, from counts of shape (..., n_classes)."""
    n_samples = support.sum(axis=-1)
    observed = divide_or_nan(true_positives.sum(axis=-1), n_samples)
    expected = divide_or_nan((support * predicted_counts).sum(axis=-1), n_samples**2)
    return divide_or_nan(observed - expected, 1 - expected)


COUNT_METRICS: dict[str, Callable[[Counts, Counts, Counts], NDArray[np.float64]]] = {
    "accuracy": compute_accuracy,
    "balanced_accuracy": compute_balanced_accuracy,
    "f1_macro": compute_macro_f1,
    "f1_weighted": compute_weighted_f1,
    "kappa": compute_kappa,
}
"""The metrics that need only per-class counts, by their name in ``scores.csv``."""

METRICS = (*COUNT_METRICS, "roc_auc", "mean_recall")
"""The names of all metrics, in the order of ``scores.csv``."""


def compute_chance_level(metric: str, class_counts: NDArray[np.int64]) -> float:
    """Compute the expected score of a classifier that has no information.

    Parameters
    ----------
    metric : str
        One of ``METRICS``.
    class_counts : ndarray of shape (n_classes,), int

    Returns
    -------
    float
        For ``accuracy`` and ``mean_recall``, the score of always predicting the majority class. For the
        other metrics, that of guessing in proportion to ``class_counts``.
    """
    class_fractions = class_counts[class_counts > 0] / class_counts.sum()
    chance_levels = {
        "accuracy": class_fractions.max(),
        "balanced_accuracy": 1 / len(class_fractions),
        "f1_macro": 1 / len(class_fractions),
        "f1_weighted": (class_fractions**2).sum(),
        "kappa": 0.0,
        "roc_auc": 0.5,
        "mean_recall": class_fractions.max(),
    }
    return float(chance_levels[metric])
