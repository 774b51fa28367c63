"""Metrics that compare the classes only within strata, such as subjects or sites.

A pooled score rewards a model that merely recognises the stratum and predicts its most frequent class. These
metrics subtract the true positives that each stratum's label and prediction counts produce by chance. They
equal the pooled metrics if all strata have the same class proportions.

Balanced accuracy is the recall in excess of each stratum's chance agreement, scaled from 1 / n_classes to
1. For two classes, that is the mean of the strata's scores with Mantel-Haenszel weights n₀n₁/(n₀ + n₁).
Kappa's chance agreement is computed within strata. For AUC, rows are weighted so that both classes have
the same distribution over the strata. A stratum with one class adds nothing to balanced accuracy or AUC.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.schema import STRATUM_COLUMN
from eegfold.metrics.classification import (
    COUNT_METRICS,
    Counts,
    compute_chance_level,
    count_outcomes,
    divide_or_nan,
)
from eegfold.utils.grouping import combine_codes, find_first_indices

_MAX_BATCH_VALUES = 2_000_000
_TOLERANCE = 1e-9


def get_stratum_codes(metadata: pd.DataFrame) -> NDArray[np.int64]:
    """Return the stratum of each row of a metadata or predictions table, from 0; zeros if it has none."""
    if STRATUM_COLUMN not in metadata:
        return np.zeros(len(metadata), np.int64)
    # A stacked predictions table has NaN for the tasks without strata.
    return combine_codes([metadata[STRATUM_COLUMN].fillna(0).to_numpy(np.int64)])


def compute_stratum_terms(
    true_positives: Counts, support: Counts, predicted_counts: Counts
) -> NDArray[np.float64]:
    """Compute the terms of the stratified metrics, which are summed over the strata.

    Parameters
    ----------
    true_positives, support, predicted_counts : ndarray of shape (..., n_classes)
        The counts of one stratum per index of the leading axes.

    Returns
    -------
    ndarray of shape (4, ..., n_classes), float64
        The true positives, the support, the true positives that are expected if labels and predictions are
        independent within the stratum, and that expectation for error-free predictions.
    """
    totals = support.sum(axis=-1, keepdims=True)
    class_fractions = support / np.maximum(totals, _TOLERANCE)
    return np.stack([true_positives, support, class_fractions * predicted_counts, class_fractions * support])


def compute_stratified_balanced_accuracy(terms: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute the balanced accuracy within strata, from the summed terms of shape (4, ..., n_classes).

    The summed recall in excess of its expectation is scaled from chance to 1 by its maximum. For two classes,
    this is the mean of the strata's balanced accuracies with the Mantel-Haenszel weights
    ``n_0 * n_1 / (n_0 + n_1)``. The result is NaN if no stratum has several classes.
    """
    true_positives, support, expected, max_expected = terms
    is_present = support > _TOLERANCE
    class_sizes = np.where(is_present, support, np.inf)
    excess = ((true_positives - expected) / class_sizes).sum(axis=-1)
    max_excess = ((support - max_expected) / class_sizes).sum(axis=-1)
    chance = 1 / np.maximum(is_present.sum(axis=-1), 1)
    gain = excess / np.where(max_excess > _TOLERANCE, max_excess, np.nan)
    return np.asarray(np.clip(chance + (1 - chance) * gain, 0, 1))


def compute_stratified_kappa(terms: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute Cohen's kappa with the chance agreement within strata, from the summed terms."""
    n_correct, n_samples, n_expected, _ = terms.sum(axis=-1)
    return divide_or_nan(n_correct - n_expected, (n_samples - n_expected).round(9))


STRATIFIED_METRICS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "balanced_accuracy": compute_stratified_balanced_accuracy,
    "kappa": compute_stratified_kappa,
}
"""The count metrics that are stratified. The others stay pooled, and have a stratified chance level."""


def sum_terms_by_group(
    labels: NDArray, predicted: NDArray, n_classes: int, stratum_codes: NDArray, group_codes: NDArray
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Sum the stratum terms of each group's rows, and of all other rows.

    Parameters
    ----------
    labels, predicted : ndarray of shape (n_samples,), int
        Class codes.
    n_classes : int
    stratum_codes, group_codes : ndarray of shape (n_samples,), int
        Consecutive codes from 0. The groups may be nested in the strata or crossed with them.

    Returns
    -------
    group_terms, jackknife_terms : ndarray of shape (4, n_groups, n_classes), float64
    """
    cell_codes = combine_codes([group_codes, stratum_codes])
    first_indices = find_first_indices(cell_codes)
    cell_strata = stratum_codes[first_indices]
    cell_counts = count_outcomes(labels, predicted, n_classes, cell_codes)
    stratum_counts = count_outcomes(labels, predicted, n_classes, stratum_codes)
    stratum_terms = compute_stratum_terms(*stratum_counts)
    changes = compute_stratum_terms(*(stratum_counts[:, cell_strata] - cell_counts))
    changes -= stratum_terms[:, cell_strata]
    # The cells are sorted by group.
    group_starts = np.flatnonzero(np.diff(group_codes[first_indices], prepend=-1))
    return (
        np.add.reduceat(compute_stratum_terms(*cell_counts), group_starts, axis=1),
        np.add.reduceat(changes, group_starts, axis=1) + stratum_terms.sum(axis=1, keepdims=True),
    )


def compute_stratified_chance_level(metric: str, labels: NDArray, stratum_codes: NDArray) -> float:
    """Compute the expected score of a classifier that knows only the class proportions of each stratum.

    Parameters
    ----------
    metric : str
        One of ``METRICS``.
    labels, stratum_codes : ndarray of shape (n_samples,), int

    Returns
    -------
    float
        For the pooled metrics, the higher score of predicting each stratum's majority class and of guessing
        in proportion to its classes. With one stratum, that of ``compute_chance_level``.
    """
    if not stratum_codes.any() or metric in (*STRATIFIED_METRICS, "roc_auc"):
        return compute_chance_level(metric, np.bincount(labels))
    n_classes = int(labels.max()) + 1
    counts = count_outcomes(labels, labels, n_classes, stratum_codes)
    _, support, expected, _ = compute_stratum_terms(*counts).sum(axis=1)
    majority_labels = counts[1].argmax(axis=1)[stratum_codes]
    majority_counts = count_outcomes(labels, majority_labels, n_classes, stratum_codes).sum(axis=1)
    metric_function = COUNT_METRICS["accuracy" if metric == "mean_recall" else metric]
    return max(float(metric_function(expected, support, support)), float(metric_function(*majority_counts)))


def score_permutations(
    labels: NDArray,
    predicted: NDArray,
    stratum_codes: NDArray,
    n_classes: int,
    sample_weights: NDArray | None = None,
    metric: str = "balanced_accuracy",
) -> NDArray[np.float64]:
    """Compute a count metric for many labelings and their predictions at once.

    Parameters
    ----------
    labels, predicted : ndarray of shape (n_permutations, n_samples) or (n_samples,), int
        Class codes.
    stratum_codes : ndarray of shape (n_samples,), int
        From ``get_stratum_codes``.
    n_classes : int
    sample_weights : ndarray of shape (n_permutations, n_samples) or (n_samples,), optional
        The number of times that each sample counts, such as a mask or bootstrap counts.
    metric : str, default="balanced_accuracy"
        A key of ``COUNT_METRICS``.

    Returns
    -------
    ndarray of shape (n_permutations,), float64
        The value that ``Scorer`` gives for each row.
    """
    inputs = [labels, predicted, *([] if sample_weights is None else [sample_weights])]
    arrays = np.broadcast_arrays(*map(np.atleast_2d, inputs))
    n_permutations, n_samples = arrays[0].shape
    n_strata = int(stratum_codes.max()) + 1
    n_cells = n_strata * n_classes
    batch_size = max(_MAX_BATCH_VALUES // max(n_samples, n_cells), 1)
    scores = np.empty(n_permutations)
    for start in range(0, n_permutations, batch_size):
        batch_labels, batch_predicted, *batch_weights = (array[start:][:batch_size] for array in arrays)
        n_rows = len(batch_labels)
        offsets = np.arange(n_rows)[:, None] * n_cells + stratum_codes.astype(np.int64) * n_classes
        true_cells = (offsets + batch_labels).ravel()
        is_correct = (batch_labels == batch_predicted).ravel()
        weights = batch_weights[0].ravel() if batch_weights else None
        counts = np.stack(
            [
                np.bincount(cells, cell_weights, n_rows * n_cells).reshape(n_rows, n_strata, n_classes)
                for cells, cell_weights in (
                    (true_cells, is_correct if weights is None else is_correct * weights),
                    (true_cells, weights),
                    ((offsets + batch_predicted).ravel(), weights),
                )
            ]
        )
        scores[start : start + n_rows] = score_stratum_counts(metric, counts)
    return scores


def score_stratum_counts(metric: str, counts: Counts) -> NDArray[np.float64]:
    """Compute a count metric from outcome counts of shape (3, ..., n_strata, n_classes).

    If no stratum has several classes, the balanced accuracy is its chance level.
    """
    if counts.shape[-2] == 1 or metric not in STRATIFIED_METRICS:
        return COUNT_METRICS[metric](*counts.sum(axis=-2))
    terms = compute_stratum_terms(*counts).sum(axis=-2)
    values = STRATIFIED_METRICS[metric](terms)
    if metric == "balanced_accuracy":
        return np.where(np.isnan(values), divide_or_nan(np.ones(()), (terms[1] > 0).sum(axis=-1)), values)
    return values
