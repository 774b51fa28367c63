"""Scoring one evaluation from its rows of the predictions table."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import hypot

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.schema import SCORE_PREFIX
from eegfold.containers.windows import encode_groups, has_complete_column
from eegfold.metrics.classification import COUNT_METRICS, count_outcomes, divide_or_nan
from eegfold.metrics.imbalance import ClassImbalance
from eegfold.metrics.intervals import (
    VarianceComponent,
    combine_variances,
    compute_t_test,
    compute_wilson_interval,
)
from eegfold.metrics.roc_auc import AUCEstimate, compute_roc_auc, estimate_auc_variance
from eegfold.metrics.stratified import (
    STRATIFIED_METRICS,
    compute_stratified_chance_level,
    get_stratum_codes,
    score_stratum_counts,
    sum_terms_by_group,
)
from eegfold.utils.grouping import combine_codes, find_first_indices

_FALSE_POSITIVE_METRICS = ("f1_macro", "f1_weighted", "kappa")
"""The count metrics that penalise false positives per class."""
_CLASS_BALANCED_METRICS = ("balanced_accuracy", "f1_macro", "kappa", "roc_auc")
"""The metrics in which a rare class weighs more than its number of rows."""


@dataclass(frozen=True)
class SamplingDesign:
    """The properties of a protocol that determine the uncertainty of its scores.

    Attributes
    ----------
    independent_groups : tuple of str
        The identity whose groups are the independent samples, or two crossed identities.
    per_subject : bool
        Whether each subject has a separate model.
    tested_fraction : float
        The fraction of the windows that some split tests.
    """

    independent_groups: tuple[str, ...]
    per_subject: bool = False
    tested_fraction: float = 1.0


@dataclass(frozen=True)
class MetricEstimate:
    """The value of one metric, with the terms for its confidence interval.

    Attributes
    ----------
    value : float
        Over all test rows.
    fold_values : ndarray of shape (n_folds,), float64
        By fold, or by subject for a per-subject protocol.
    variance_components : list of VarianceComponent
    chance : float
    """

    value: float
    fold_values: NDArray[np.float64]
    variance_components: list[VarianceComponent]
    chance: float


class Scorer:
    """Computes the metrics of one evaluation at one level.

    Parameters
    ----------
    predictions : DataFrame
        The predictions table of one evaluation. If it has ``STRATUM_COLUMN``, the metrics are stratified.
    sampling : SamplingDesign
    level : {"window", "trial"}
        What counts as one row. The class scores of a trial are the mean of its windows' scores.

    Attributes
    ----------
    classes : list of str
    metadata : DataFrame of n_rows rows
        The rows of ``predictions``; at trial level, the first window of each trial.
    scores : ndarray of shape (n_rows, n_classes), float32
    labels, predicted : ndarray of shape (n_rows,), int
        Class codes.
    stratum_codes : ndarray of shape (n_rows,), int64
    group_codes : list of ndarray of shape (n_rows,), int64
        The codes of each independent identity and, if there are two, of their intersections.
    fold_codes : ndarray of shape (n_rows,), int64
        The fold of each row, or its subject for a per-subject protocol.
    fit_codes : ndarray of shape (n_rows,), int64
        The fit that scored each row.
    """

    def __init__(self, predictions: pd.DataFrame, sampling: SamplingDesign, level: str) -> None:
        self.sampling = sampling
        self.classes = list(predictions["label"].cat.categories)
        self.scores = predictions[[SCORE_PREFIX + name for name in self.classes]].to_numpy(np.float32)
        self.metadata = predictions
        self._has_rows_across_folds = False
        if level == "trial":
            trial_codes = encode_groups(predictions, "trial")
            score_sums = np.column_stack([np.bincount(trial_codes, column) for column in self.scores.T])
            self.scores = (score_sums / np.bincount(trial_codes)[:, None]).astype(np.float32)
            self.metadata = predictions.iloc[find_first_indices(trial_codes)]
            if not sampling.per_subject:
                trial_folds = self.metadata["fold"].to_numpy()[trial_codes]
                self._has_rows_across_folds = bool((trial_folds != predictions["fold"].to_numpy()).any())
        self.labels = self.metadata["label"].cat.codes.to_numpy()
        self.predicted = self.scores.argmax(axis=1)
        self.stratum_codes = get_stratum_codes(self.metadata)
        self.group_codes = [
            encode_groups(self.metadata, identity) for identity in sampling.independent_groups
        ]
        if len(self.group_codes) == 2:
            self.group_codes.append(combine_codes(self.group_codes))
        # Papers average a per-subject protocol over subjects, and any other protocol over folds.
        fold_numbers = self.metadata["fold"].to_numpy()
        self.fold_codes = (
            encode_groups(self.metadata, "subject") if sampling.per_subject else combine_codes([fold_numbers])
        )
        self.fit_codes = combine_codes([self.fold_codes, fold_numbers])

    def count_outcomes(self, group_codes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Count true positives, support and predictions, in an array of shape (3, n_groups, n_classes)."""
        return count_outcomes(self.labels, self.predicted, len(self.classes), group_codes)

    def compute_jackknife_values(self, metric: str) -> list[NDArray[np.float64]]:
        """Compute a count metric with one group left out at a time, for each grouping in ``group_codes``."""
        if self._is_stratified(metric):
            return [STRATIFIED_METRICS[metric](terms) for terms in self._jackknife_terms]
        return [
            COUNT_METRICS[metric](*(counts.sum(axis=1, keepdims=True) - counts))
            for counts in self._group_counts
        ]

    def compute_metric(self, metric: str) -> MetricEstimate:
        """Compute ``metric``, which is one of ``METRICS``."""
        if metric == "roc_auc":
            return self._compute_roc_auc()
        if metric == "mean_recall":
            return self._compute_mean_recall()
        return self._compute_count_metric(metric)

    def summarize_metric(self, metric: str, alpha: float = 0.05) -> dict[str, float]:
        """Compute the numeric columns of ``scores.csv`` for one metric.

        Parameters
        ----------
        metric : str
            One of ``METRICS``.
        alpha : float, default=0.05
            The confidence level is ``1 - alpha``.

        Returns
        -------
        dict of str to float
            ``value``, ``fold_mean``, ``fold_sd``, ``ci_low``, ``ci_high`` and ``chance``.
        """
        estimate = self.compute_metric(metric)
        ci_low, ci_high = self._compute_interval(metric, estimate, alpha)
        # A trial whose windows are in several folds belongs to none of them.
        fold_values = pd.Series(np.nan if self._has_rows_across_folds else estimate.fold_values)
        return {
            "value": estimate.value,
            "fold_mean": fold_values.mean(),
            "fold_sd": fold_values.std(),
            "ci_low": ci_low,
            "ci_high": ci_high,
            "chance": estimate.chance,
        }

    def compare_paired(self, other: Scorer, metric: str, alpha: float = 0.05) -> dict[str, float]:
        """Test the difference from another model's score, paired over the independent groups.

        Parameters
        ----------
        other : Scorer
            The other model's scorer, for the same test rows.
        metric : str
            One of ``METRICS``.
        alpha : float, default=0.05
            The confidence level is ``1 - alpha``.

        Returns
        -------
        dict of str to float
            ``difference`` (this score minus the other), ``ci_low``, ``ci_high`` and the two-sided ``p``.
        """
        difference = self.compute_metric(metric).value - other.compute_metric(metric).value
        components = self._estimate_difference_variances(other, metric)
        if metric in _CLASS_BALANCED_METRICS:
            components = self._imbalance.limit_group_counts(components)
        variance, degrees_of_freedom = combine_variances(components, self.sampling.tested_fraction)
        ci_low, ci_high, p_value = compute_t_test(difference, variance, degrees_of_freedom, alpha)
        return {"difference": difference, "ci_low": ci_low, "ci_high": ci_high, "p": p_value}

    def _estimate_difference_variances(self, other: Scorer, metric: str) -> list[VarianceComponent]:
        """Estimate the variance of the difference from ``other``, for each grouping in ``group_codes``."""
        if metric == "roc_auc":
            auc = replace(self._auc, influence=self._auc.influence - other._auc.influence)
            return [
                estimate_auc_variance(auc, self.labels, self.fit_codes, codes) for codes in self.group_codes
            ]
        if metric == "mean_recall":
            cell_codes = combine_codes([self.group_codes[0], self.labels])
            weights = 1 / np.bincount(cell_codes)[cell_codes] / (cell_codes.max() + 1)
            gains = (self.labels == self.predicted).astype(float) - (other.labels == other.predicted)
            influence = weights * (gains - weights @ gains)
            return [VarianceComponent.from_influence(influence, codes) for codes in self.group_codes]
        pairs = zip(
            self.compute_jackknife_values(metric), other.compute_jackknife_values(metric), strict=True
        )
        return [VarianceComponent.from_jackknife(values - other_values) for values, other_values in pairs]

    @cached_property
    def _auc(self) -> AUCEstimate:
        return compute_roc_auc(self.labels, self.scores, self.fit_codes, self.stratum_codes)

    @cached_property
    def _group_counts(self) -> list[NDArray[np.int64]]:
        """The outcome counts for each grouping in ``group_codes``."""
        return [self.count_outcomes(codes) for codes in self.group_codes]

    @cached_property
    def _fold_counts(self) -> NDArray[np.int64]:
        """The outcome counts by fold."""
        return self.count_outcomes(self.fold_codes)

    @cached_property
    def _jackknife_terms(self) -> list[NDArray[np.float64]]:
        """The stratum terms with one group left out, for each grouping in ``group_codes``."""
        return [self._sum_terms(codes)[1] for codes in self.group_codes]

    @cached_property
    def _imbalance(self) -> ClassImbalance:
        return ClassImbalance.from_labels(self.labels, self.stratum_codes, self.group_codes)

    def _is_stratified(self, metric: str) -> bool:
        return metric in STRATIFIED_METRICS and bool(self.stratum_codes.any())

    def _sum_terms(self, group_codes: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return sum_terms_by_group(
            self.labels, self.predicted, len(self.classes), self.stratum_codes, group_codes
        )

    def _compute_interval(self, metric: str, estimate: MetricEstimate, alpha: float) -> tuple[float, float]:
        """Compute the limits of the confidence interval."""
        # Wilson's interval needs a value in [0, 1], so kappa is rescaled from [-1, 1].
        minimum = -1 if metric == "kappa" else 0
        scale = 1 - minimum
        if self._is_stratified(metric) and not self._imbalance.weights.any():
            return minimum, 1.0
        components, tested_fraction = estimate.variance_components, self.sampling.tested_fraction
        if metric in _CLASS_BALANCED_METRICS and metric != "balanced_accuracy":
            components = self._imbalance.limit_group_counts(components)
        variance, degrees_of_freedom = combine_variances(components, tested_fraction)
        max_size: float = len(self.metadata)
        if metric == "roc_auc":
            max_size = min(max_size, self._imbalance.compute_max_auc_sample_size(len(self.classes)))
        value = (estimate.value - minimum) / scale
        ci_low, ci_high = compute_wilson_interval(
            value, variance / scale**2, degrees_of_freedom, max_size, alpha
        )
        if metric == "balanced_accuracy":
            extra_low, extra_high = self._imbalance.compute_extra_margins(
                self.labels == self.predicted, degrees_of_freedom, tested_fraction, alpha
            )
            ci_low = max(value - hypot(value - ci_low, extra_low), 0.0)
            ci_high = min(value + hypot(ci_high - value, extra_high), 1.0)
        return minimum + scale * ci_low, minimum + scale * ci_high

    def _compute_count_metric(self, metric: str) -> MetricEstimate:
        """Compute one of ``COUNT_METRICS``, with jackknife variances."""
        if self._is_stratified(metric):
            fold_values = STRATIFIED_METRICS[metric](self._sum_terms(self.fold_codes)[0])
        else:
            fold_values = COUNT_METRICS[metric](*self._fold_counts)
        support = self._fold_counts[1]
        has_incomplete_folds = np.median(np.count_nonzero(support, axis=1)) < np.count_nonzero(
            support.sum(axis=0)
        )
        # A fold without some classes has no false positives from them, which inflates its F1 and kappa.
        if metric in _FALSE_POSITIVE_METRICS and has_incomplete_folds:
            fold_values = np.full(len(fold_values), np.nan)
        return MetricEstimate(
            value=float(score_stratum_counts(metric, self.count_outcomes(self.stratum_codes))),
            fold_values=fold_values,
            variance_components=[
                VarianceComponent.from_jackknife(values) for values in self.compute_jackknife_values(metric)
            ],
            chance=compute_stratified_chance_level(metric, self.labels, self.stratum_codes),
        )

    def _compute_roc_auc(self) -> MetricEstimate:
        """Compute the ROC AUC, with DeLong variances."""
        auc = self._auc
        fold_of_fit = self.fold_codes[find_first_indices(self.fit_codes)]
        return MetricEstimate(
            value=auc.value,
            fold_values=pd.Series(auc.fit_values).groupby(fold_of_fit).mean().to_numpy(),
            variance_components=[
                estimate_auc_variance(auc, self.labels, self.fit_codes, codes) for codes in self.group_codes
            ],
            chance=compute_stratified_chance_level("roc_auc", self.labels, self.stratum_codes),
        )

    def _compute_mean_recall(self) -> MetricEstimate:
        """Compute the unweighted mean of the recall of each class in each independent group."""
        cell_codes = combine_codes([self.group_codes[0], self.labels])
        weights = 1 / np.bincount(cell_codes)[cell_codes] / (cell_codes.max() + 1)
        is_correct = self.labels == self.predicted
        value = float(np.clip(weights @ is_correct, 0, 1))
        influence = weights * (is_correct - value)
        cell_indices = find_first_indices(cell_codes)
        return MetricEstimate(
            value=value,
            fold_values=divide_or_nan(
                np.bincount(self.fold_codes, weights * is_correct), np.bincount(self.fold_codes, weights)
            ),
            variance_components=[
                VarianceComponent.from_influence(influence, codes) for codes in self.group_codes
            ],
            chance=compute_stratified_chance_level(
                "mean_recall", self.labels[cell_indices], self.stratum_codes[cell_indices]
            ),
        )


def get_score_levels(predictions: pd.DataFrame) -> tuple[str, ...]:
    """Return the levels at which ``predictions`` can be scored: window, and trial if trials are known."""
    return ("window", "trial") if has_complete_column(predictions, "trial") else ("window",)
