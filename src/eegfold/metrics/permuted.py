"""Any classification metric for many labelings at once, as permutation tests and inner selection need it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import encode_groups
from eegfold.metrics.classification import COUNT_METRICS, average_defined_values, divide_or_nan
from eegfold.metrics.scorer import SamplingDesign
from eegfold.metrics.stratified import get_stratum_codes, score_permutations
from eegfold.utils.grouping import combine_codes

_MAX_BATCH_VALUES = 500_000


def reduce_class_scores(metric: str, scores: NDArray[np.floating]) -> NDArray:
    """Keep what ``metric`` needs of scores of shape (n_classes, n_samples, n_permutations).

    For a metric of the predicted classes that is their codes, with a first axis of size 1.
    """
    if metric not in (*COUNT_METRICS, "mean_recall"):
        return scores.astype(np.float32, copy=False)
    return scores.argmax(axis=0)[None].astype(np.min_scalar_type(len(scores)))


@dataclass(frozen=True, eq=False)
class PermutationScorer:
    """Gives the value of ``Scorer.compute_metric`` for each of many labelings of the same samples.

    Attributes
    ----------
    metric : str
    n_classes : int
    stratum_codes, fit_codes, group_codes : ndarray of shape (n_samples,)
        The stratum of each sample, the fit that scored it, and its independent group, all from 0.
    """

    metric: str
    n_classes: int
    stratum_codes: NDArray[np.int64]
    fit_codes: NDArray[np.int64]
    group_codes: NDArray[np.int64]

    @classmethod
    def from_metadata(
        cls, metric: str, metadata: pd.DataFrame, split_indices: NDArray[np.integer], sampling: SamplingDesign
    ) -> Self:
        """Make the scorer of the samples in ``metadata``, given the index of the split that tests each."""
        identity = sampling.independent_groups[0]
        return cls(
            metric=metric,
            n_classes=len(metadata["label"].cat.categories),
            stratum_codes=get_stratum_codes(metadata),
            fit_codes=combine_codes([split_indices]),
            group_codes=np.arange(len(metadata))
            if identity == "window"
            else encode_groups(metadata, identity),
        )

    def reduce_scores(self, scores: NDArray[np.floating]) -> NDArray:
        """Apply ``reduce_class_scores`` for this metric."""
        return reduce_class_scores(self.metric, scores)

    def score_outputs(self, labels: NDArray[np.integer], outputs: NDArray) -> NDArray[np.float64]:
        """Compute the metric of each labeling.

        Parameters
        ----------
        labels : ndarray of shape (n_permutations, n_samples)
            Class codes.
        outputs : ndarray of shape (n_outputs, n_samples, n_permutations)
            From ``reduce_scores``.

        Returns
        -------
        ndarray of shape (n_permutations,)
        """
        if self.metric in COUNT_METRICS:
            return score_permutations(
                labels, outputs[0].T, self.stratum_codes, self.n_classes, metric=self.metric
            )
        score_batch = self._compute_roc_auc if self.metric == "roc_auc" else self._compute_mean_recall
        size = max(_MAX_BATCH_VALUES // labels.shape[1], 1)
        batches = [slice(start, start + size) for start in range(0, len(labels), size)]
        return np.concatenate([score_batch(labels[batch], outputs[..., batch]) for batch in batches])

    def _compute_mean_recall(self, labels: NDArray, outputs: NDArray) -> NDArray[np.float64]:
        support = self._count_classes(labels, self.group_codes)
        true_positives = self._count_classes(labels, self.group_codes, labels == outputs[0].T)
        return average_defined_values(divide_or_nan(true_positives, support).reshape(len(labels), -1))

    def _compute_roc_auc(self, labels: NDArray, scores: NDArray) -> NDArray[np.float64]:
        """Rank within fits, or pool them for the labelings for which ``compute_roc_auc`` does."""
        counts = self._count_classes(labels, combine_codes([self.fit_codes, self.stratum_codes]))
        if self.stratum_codes.any():
            pooled_size = _sum_impurities(self._count_classes(labels, self.stratum_codes))
            is_pooled = _sum_impurities(counts) <= pooled_size / 2
        else:
            is_mixed = np.count_nonzero(counts, axis=2) > 1
            is_pooled = (counts.sum(axis=2) * is_mixed).sum(axis=1) <= labels.shape[1] / 2
        values = np.empty(len(labels))
        for mask, fit_codes in ((~is_pooled, self.fit_codes), (is_pooled, np.zeros_like(self.fit_codes))):
            if mask.any():
                values[mask] = self._rank_within_fits(labels[mask], scores[..., mask], fit_codes)
        return values

    def _rank_within_fits(self, labels: NDArray, scores: NDArray, fit_codes: NDArray) -> NDArray[np.float64]:
        cell_codes = combine_codes([fit_codes, self.stratum_codes])
        counts = self._count_classes(labels, cell_codes)
        fractions = counts / counts.sum(axis=2, keepdims=True)
        class_values = []
        for class_index, class_scores in enumerate(scores):
            is_positive = labels == class_index
            if self.stratum_codes.any():
                weights = np.abs(is_positive - fractions[:, cell_codes, class_index])
            else:
                weights = (fractions.max(axis=2) < 1)[:, cell_codes].astype(float)
            class_values.append(_compute_weighted_auc(class_scores.T, is_positive, weights, fit_codes))
        return average_defined_values(np.transpose(class_values))

    def _count_classes(self, labels: NDArray, codes: NDArray, mask: NDArray | None = None) -> NDArray:
        """Count the samples in ``mask``, in an array of shape (n_permutations, n_groups, n_classes)."""
        shape = (len(labels), int(codes.max()) + 1, self.n_classes)
        cells = (np.arange(shape[0])[:, None] * shape[1] + codes) * shape[2] + labels
        selected = cells.ravel() if mask is None else cells[mask]
        return np.bincount(selected, minlength=int(np.prod(shape))).reshape(shape)


def _sum_impurities(counts: NDArray) -> NDArray[np.float64]:
    sizes = counts.sum(axis=2)
    return np.asarray((sizes - (counts**2).sum(axis=2) / sizes).sum(axis=1))


def _compute_weighted_auc(
    scores: NDArray, is_positive: NDArray[np.bool_], weights: NDArray[np.float64], fit_codes: NDArray
) -> NDArray[np.float64]:
    """Average the fraction of its fit's negatives that each positive outranks, along the last axis."""
    # Non-negative float32 values sort like their bit patterns, so one int64 sorts by fit and then by score.
    keys = fit_codes.astype(np.int64) << 32 | np.ascontiguousarray(scores, np.float32).view(np.uint32)
    order = keys.argsort(axis=1)
    keys = np.take_along_axis(keys, order, 1)
    is_positive, weights = np.take_along_axis(is_positive, order, 1), np.take_along_axis(weights, order, 1)
    negatives = np.pad(np.cumsum(weights * ~is_positive, axis=1), ((0, 0), (1, 0)))
    # The negatives' cumulative weight before and after each run of ties.
    is_boundary = np.pad(keys[:, 1:] != keys[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    below = np.maximum.accumulate(np.where(is_boundary, negatives, 0), axis=1)[:, :-1]
    up_to = np.minimum.accumulate(np.where(is_boundary, negatives, np.inf)[:, ::-1], axis=1)[:, -2::-1]
    at_fit_bounds, sorted_fits = (
        negatives[:, np.append(0, np.bincount(fit_codes).cumsum())],
        np.sort(fit_codes),
    )
    placements = divide_or_nan(
        (below + up_to) / 2 - at_fit_bounds[:, sorted_fits], np.diff(at_fit_bounds)[:, sorted_fits]
    )
    positives = weights * is_positive
    return divide_or_nan(np.nansum(positives * placements, axis=1), positives.sum(axis=1))
