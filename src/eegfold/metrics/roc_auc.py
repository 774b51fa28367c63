"""The area under the ROC curve, with rows ranked only against those that the same fit scored."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eegfold.metrics.classification import average_defined_values, divide_or_nan
from eegfold.metrics.intervals import VarianceComponent
from eegfold.utils.grouping import combine_codes, find_first_indices


@dataclass(frozen=True)
class AUCEstimate:
    """An ROC AUC, with the terms for its variance.

    Attributes
    ----------
    value : float
    fit_values : ndarray of shape (n_fits,), float64
        The AUC of each fit; NaN if its test rows have one class, or if the fits were pooled.
    influence : ndarray of shape (n_rows,), float64
        Each row's contribution to the error of ``value`` (DeLong et al. 1988).
    """

    value: float
    fit_values: NDArray[np.float64]
    influence: NDArray[np.float64]


def compute_roc_auc(
    labels: NDArray, scores: NDArray, fit_codes: NDArray, stratum_codes: NDArray | None = None
) -> AUCEstimate:
    """Compute the macro-averaged one-vs-rest ROC AUC.

    The scores of different fits are not comparable, so rows are ranked within their fit. The fits are pooled
    only if at least half of the rows belong to fits that test a single class.

    With several strata, each row is weighted by the fraction of the opposite class in its fit and stratum.
    Both classes then have the same distribution over the strata, so recognising the stratum scores 0.5.
    The fits are pooled if ranking within them would lose half of that weight.

    Parameters
    ----------
    labels : ndarray of shape (n_rows,), int
        Class codes.
    scores : ndarray of shape (n_rows, n_classes), float32
        Non-negative class scores.
    fit_codes : ndarray of shape (n_rows,), int
        The fit that scored each row, from 0.
    stratum_codes : ndarray of shape (n_rows,), int, optional
        The stratum of each row, from 0.

    Returns
    -------
    AUCEstimate
    """
    if stratum_codes is None:
        stratum_codes = np.zeros_like(fit_codes)
    n_fits = fit_codes.max() + 1
    cell_codes = combine_codes([fit_codes, stratum_codes])
    is_ranked = _find_mixed_rows(labels, cell_codes)
    if stratum_codes.any():
        ranked_size, pooled_size = (_sum_impurities(labels, codes) for codes in (cell_codes, stratum_codes))
    else:
        ranked_size, pooled_size = int(is_ranked.sum()), len(labels)
    if n_fits > 1 and ranked_size <= pooled_size / 2:
        pooled = compute_roc_auc(labels, scores, np.zeros_like(fit_codes), stratum_codes)
        return AUCEstimate(pooled.value, np.full(n_fits, np.nan), pooled.influence)
    if not is_ranked.any():
        return AUCEstimate(np.nan, np.full(n_fits, np.nan), np.zeros(len(labels)))

    class_values, class_fit_values = [], []
    influence = np.zeros(len(labels))
    for class_index in np.unique(labels[is_ranked]):
        is_positive = labels == class_index
        weights = is_ranked.astype(float)
        if stratum_codes.any():
            positive_fractions = np.bincount(cell_codes, is_positive) / np.bincount(cell_codes)
            weights = np.abs(is_positive - positive_fractions[cell_codes])
        positive_weights = weights * is_positive
        n_positives = np.bincount(fit_codes, positive_weights)
        n_negatives = np.bincount(fit_codes, weights - positive_weights)
        placements = _compute_placements(scores[:, class_index], is_positive, fit_codes, weights)
        fit_values = divide_or_nan(np.bincount(fit_codes, positive_weights * placements), n_positives)
        value = np.average(placements, weights=positive_weights)
        if stratum_codes.any():
            # A shift of a stratum's scores moves the placements of its two classes in opposite directions.
            # The weights cancel that in the AUC, so it is not part of the error.
            signs = 2 * is_positive - 1
            shifts = divide_or_nan(
                np.bincount(stratum_codes, weights * signs * placements), np.bincount(stratum_codes, weights)
            )
            placements = placements - signs * shifts[stratum_codes]
        negative_weights = divide_or_nan(n_positives, n_negatives)
        negative_influence = (placements - fit_values[fit_codes]) * negative_weights[fit_codes]
        row_influence = np.nan_to_num(np.where(is_positive, placements - value, negative_influence))
        influence += weights * row_influence / n_positives.sum()
        class_values.append(value)
        class_fit_values.append(fit_values)
    return AUCEstimate(
        value=float(np.clip(np.mean(class_values), 0, 1)),
        fit_values=average_defined_values(np.transpose(class_fit_values)),
        influence=influence / len(class_values),
    )


def estimate_auc_variance(
    auc: AUCEstimate, labels: NDArray, fit_codes: NDArray, group_codes: NDArray[np.int64]
) -> VarianceComponent:
    """Estimate the variance of the AUC that is due to one grouping.

    Ranking within fits of m single-label groups removes 1/m of the variance and of the degrees of freedom,
    which is corrected for. For other groups, that is scaled by the label variance that they explain.

    Parameters
    ----------
    auc : AUCEstimate
    labels, fit_codes, group_codes : ndarray of shape (n_rows,), int

    Returns
    -------
    VarianceComponent
    """
    component = VarianceComponent.from_influence(auc.influence, group_codes)
    is_ranked_fit = np.isfinite(auc.fit_values)
    if not is_ranked_fit.any():
        return component
    first_indices = find_first_indices(combine_codes([fit_codes, group_codes]))
    groups_per_fit = np.bincount(fit_codes[first_indices])[is_ranked_fit].mean()
    unexplained = _sum_impurities(labels, group_codes) / _sum_impurities(labels, np.zeros_like(group_codes))
    kept_fraction = 1 - (1 - unexplained) / max(groups_per_fit, 2)
    return VarianceComponent(
        variance=component.variance / kept_fraction,
        n_groups=max(round(component.n_groups * kept_fraction), min(component.n_groups, 2)),
    )


def _sum_impurities(labels: NDArray, group_codes: NDArray) -> float:
    """Sum, over the rows, the fraction of each row's group that has another class."""
    cell_codes = combine_codes([group_codes, labels])
    return float(np.sum(1 - np.bincount(cell_codes)[cell_codes] / np.bincount(group_codes)[group_codes]))


def _find_mixed_rows(labels: NDArray, group_codes: NDArray) -> NDArray[np.bool_]:
    """Find the rows whose group has several classes."""
    is_different = labels != labels[find_first_indices(group_codes)][group_codes]
    return np.asarray(np.bincount(group_codes, is_different)[group_codes] > 0)


def _compute_placements(
    scores: NDArray, is_positive: NDArray[np.bool_], fit_codes: NDArray, weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Compute DeLong's placement values: the fraction of a row's opposite class that it ranks correctly.

    The value is 0 if the opposite class has no weight in the row's fit.
    """
    # Non-negative float32 values sort like their bit patterns, so one int64 sorts by fit and then by score.
    score_bits = np.ascontiguousarray(scores, dtype=np.float32).view(np.uint32)
    ranks = np.unique(fit_codes.astype(np.int64) << 32 | score_bits, return_inverse=True)[1]

    def compute_fraction_below(member_weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Compute the fraction of the members in each row's fit that score lower, counting ties as half."""
        n_members, n_tied = np.bincount(fit_codes, member_weights), np.bincount(ranks, member_weights)
        n_in_earlier_fits = (np.cumsum(n_members) - n_members)[fit_codes]
        return divide_or_nan(
            (np.cumsum(n_tied) - n_tied / 2)[ranks] - n_in_earlier_fits, n_members[fit_codes]
        )

    positives_below = compute_fraction_below(weights * is_positive)
    negatives_below = compute_fraction_below(weights * ~is_positive)
    return np.nan_to_num(np.where(is_positive, negatives_below, 1 - positives_below))
