"""Scores of a continuous target against the training mean, overall, between subjects and within subjects.

Every metric is computed from the deviations of the target and of the prediction from the training mean of
their split. Without that, the pooled r of a model with no information is negative: the higher the test
targets are, the lower is the training mean.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.schema import BASELINE_COLUMN, BETWEEN_SUBJECT, TARGET_COLUMN, WITHIN_SUBJECT
from eegfold.containers.windows import encode_groups, has_complete_column
from eegfold.metrics.classification import divide_or_nan
from eegfold.metrics.intervals import VarianceComponent, combine_variances
from eegfold.metrics.scorer import MetricEstimate, SamplingDesign
from eegfold.metrics.stratified import get_stratum_codes
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import make_indicator_matrix

type Floats = NDArray[np.float64]

_MIN_VARIANCE_RATIO = 1e-10
"""Below this fraction of the target's variance, predictions count as constant."""
_MIN_RETAINED_VARIANCE = 0.5
_EPSILON = 1e-12
# Intervals are symmetric on these scales: the log of the error, and Fisher's z.
_LINKS: dict[str, tuple[Callable, Callable]] = {
    "r2": (lambda value: -np.log(np.maximum(1 - value, _EPSILON)), lambda value: 1 - np.exp(-value)),
    "mae": (lambda value: np.log(np.maximum(value, _EPSILON)), np.exp),
    "pearson_r": (lambda value: np.arctanh(np.clip(value, _EPSILON - 1, 1 - _EPSILON)), np.tanh),
}


def compute_terms(targets: Floats, predicted: Floats) -> Floats:
    """Stack the 7 terms whose sums determine every metric along a new first axis.

    ``targets`` and ``predicted`` are deviations from the baseline, of the same shape.
    """
    products = (targets**2, predicted**2, targets * predicted)
    return np.stack([np.ones_like(targets), targets, predicted, *products, np.abs(targets - predicted)])


def score_sums(metric: str, sums: Floats) -> Floats:
    """Compute one of ``REGRESSION_METRICS`` from sums of `compute_terms`, of shape (7, ...)."""
    n_rows, target_sum, predicted_sum, target_squares, predicted_squares, products, errors = sums
    if metric == "mae":
        return divide_or_nan(errors, n_rows)
    if metric == "r2":
        return divide_or_nan(2 * products - predicted_squares, target_squares)
    target_scatter = target_squares - divide_or_nan(target_sum**2, n_rows)
    predicted_scatter = predicted_squares - divide_or_nan(predicted_sum**2, n_rows)
    covariance = products - divide_or_nan(target_sum * predicted_sum, n_rows)
    correlation = divide_or_nan(covariance, np.sqrt(np.maximum(target_scatter * predicted_scatter, 0)))
    correlation = np.where(predicted_scatter > _MIN_VARIANCE_RATIO * target_scatter, correlation, 0)
    return np.where(target_scatter > _MIN_VARIANCE_RATIO * target_squares, correlation.clip(-1, 1), np.nan)


def get_regression_levels(predictions: pd.DataFrame) -> tuple[str, ...]:
    """Return the levels, besides window and trial, at which a continuous target can be scored."""
    if not has_complete_column(predictions, "subject"):
        return ()
    subjects = encode_groups(predictions, "subject")
    targets = predictions[TARGET_COLUMN].to_numpy()
    varies_within = (targets != targets[find_first_indices(subjects)][subjects]).any()
    return (BETWEEN_SUBJECT,) * bool(subjects.any()) + (WITHIN_SUBJECT,) * bool(varies_within)


class RegressionScorer:
    """Computes the regression metrics of one evaluation at one level, with the methods of ``Scorer``.

    Parameters
    ----------
    predictions : DataFrame
        The predictions table of one evaluation.
    sampling : SamplingDesign
    level : {"window", "trial", "between-subject", "within-subject"}
        A trial is the mean of its windows, and a subject the mean of its trials. Within subjects, the
        trials are centred on their subject's means.

    Attributes
    ----------
    metadata : DataFrame of n_rows rows
        The first window of each row of the level.
    targets, predicted : ndarray of shape (n_rows,), float64
        The deviations from the baseline, after any centring.
    group_codes : list of ndarray of shape (n_rows,), int64
        The codes of each independent identity and, if there are two, of their intersections.
    """

    def __init__(self, predictions: pd.DataFrame, sampling: SamplingDesign, level: str) -> None:
        self.sampling, self.level = sampling, level
        identities = ["trial"] if level != "window" and has_complete_column(predictions, "trial") else []
        identities += ["subject"] if level == BETWEEN_SUBJECT else []
        self.metadata = predictions
        self._averaging = make_indicator_matrix(np.arange(len(predictions)))
        for identity in identities:
            codes = encode_groups(self.metadata, identity)
            self._averaging = (
                make_indicator_matrix(codes, weights=1 / np.bincount(codes)[codes]) @ self._averaging
            )
            self.metadata = self.metadata.iloc[find_first_indices(codes)]
        folds = predictions["fold"].to_numpy(float)
        self._has_rows_across_folds = not np.allclose(self._averaging @ folds, self.metadata["fold"])

        baseline = predictions[BASELINE_COLUMN].to_numpy(float)
        targets = self._averaging @ (predictions[TARGET_COLUMN].to_numpy(float) - baseline)
        self._cell_codes = self._encode_cells(predictions, targets)
        self.targets = self._center_cells(targets)
        self.predicted = self._center_cells(
            self._averaging @ (predictions["predicted"].to_numpy(float) - baseline)
        )
        if level == BETWEEN_SUBJECT and sampling.per_subject:
            self.targets = np.full_like(self.targets, np.nan)  # Separate models do not compare subjects.
        groupings = ("subject",) if level == BETWEEN_SUBJECT else sampling.independent_groups
        self.group_codes = [encode_groups(self.metadata, identity) for identity in groupings]
        if len(self.group_codes) == 2:
            self.group_codes.append(combine_codes(self.group_codes))

    def average_rows(self, values: pd.Series) -> Floats:
        """Average a column of the predictions over the windows of each row of the level."""
        return np.asarray(self._averaging @ values.to_numpy(float))

    def score_deviations(
        self, metric: str, targets: Floats, predicted: Floats, codes: NDArray[np.int64]
    ) -> Floats:
        """Score other deviations from the baseline, such as those of permuted targets.

        ``targets`` and ``predicted`` have shape (n_codes, n_permutations), and ``codes`` gives each tested
        window its row in them. The result has shape (n_permutations,).
        """
        averaging = self._averaging @ make_indicator_matrix(codes).T
        terms = compute_terms(*(self._center_cells(averaging @ values) for values in (targets, predicted)))
        return score_sums(metric, terms.sum(axis=1))

    def compute_jackknife_values(self, metric: str) -> list[Floats]:
        """Compute ``metric`` with one group left out at a time, for each grouping in ``group_codes``."""
        totals = self._terms.sum(axis=1, keepdims=True)
        return [score_sums(metric, totals - self._sum_terms(codes)) for codes in self.group_codes]

    def compute_metric(self, metric: str) -> MetricEstimate:
        """Compute one of ``REGRESSION_METRICS``. Its variances are on the scale of its interval."""
        if self.sampling.per_subject:
            fold_codes = encode_groups(self.metadata, "subject")
        else:
            fold_codes = combine_codes([self.metadata["fold"].to_numpy()])
        return MetricEstimate(
            value=float(score_sums(metric, self._terms.sum(axis=1))),
            fold_values=score_sums(metric, self._sum_terms(fold_codes)),
            variance_components=[
                VarianceComponent.from_jackknife(_LINKS[metric][0](values))
                for values in self.compute_jackknife_values(metric)
            ],
            chance=float(np.abs(self.targets).mean()) if metric == "mae" else 0.0,
        )

    def summarize_metric(self, metric: str, alpha: float = 0.05) -> dict[str, float]:
        """Compute the numeric columns of ``scores.csv``; see ``Scorer.summarize_metric``."""
        estimate, spec = self.compute_metric(metric), METRIC_SPECS[metric]
        variance, degrees_of_freedom = combine_variances(
            estimate.variance_components, self.sampling.tested_fraction
        )
        ci_low, ci_high = (spec.minimum, spec.maximum) if np.isfinite(estimate.value) else (np.nan, np.nan)
        # Two points always correlate perfectly, so leaving out one of three gives no variance.
        if degrees_of_freedom >= 1 and len(self.targets) > 3:
            link, inverse_link = _LINKS[metric]
            margin = stdtrit(degrees_of_freedom, 1 - alpha / 2) * np.sqrt(variance)
            with np.errstate(over="ignore"):
                ci_low, ci_high = inverse_link(link(estimate.value) + np.array([-margin, margin]))
        has_fold_values = self.sampling.per_subject or not self._has_rows_across_folds
        fold_values = pd.Series(estimate.fold_values if has_fold_values else np.nan)
        return {
            "value": estimate.value,
            "fold_mean": fold_values.mean(),
            "fold_sd": fold_values.std(),
            "ci_low": float(np.minimum(ci_low, estimate.value)),
            "ci_high": float(np.maximum(ci_high, estimate.value)),
            "chance": estimate.chance,
        }

    def compare_paired(self, other: RegressionScorer, metric: str, alpha: float = 0.05) -> dict[str, float]:
        """Test the difference from another model's score; see ``Scorer.compare_paired``."""
        difference = self.compute_metric(metric).value - other.compute_metric(metric).value
        pairs = zip(
            self.compute_jackknife_values(metric), other.compute_jackknife_values(metric), strict=True
        )
        components = [VarianceComponent.from_jackknife(first - second) for first, second in pairs]
        variance, degrees_of_freedom = combine_variances(components, self.sampling.tested_fraction)
        margin, p_value = np.nan, 1.0
        if variance and degrees_of_freedom >= 1:
            margin = stdtrit(degrees_of_freedom, 1 - alpha / 2) * np.sqrt(variance)
            p_value = float(2 * stdtr(degrees_of_freedom, -abs(difference) / np.sqrt(variance)))
        return {
            "difference": difference,
            "ci_low": difference - margin,
            "ci_high": difference + margin,
            "p": p_value,
        }

    @cached_property
    def _terms(self) -> Floats:
        return compute_terms(self.targets, self.predicted)

    def _center_cells(self, values: Floats) -> Floats:
        """Centre within the cells, restoring the variance that the means of folds and strata remove."""
        if self._cell_codes is None:
            return values
        n_subjects = encode_groups(self.metadata, "subject").max() + 1 if self.level == WITHIN_SUBJECT else 1
        scale = np.sqrt((len(values) - n_subjects) / max(len(values) - int(self._cell_codes.max()) - 1, 1))
        return np.asarray(scale * _center(values, self._cell_codes))

    def _sum_terms(self, codes: NDArray[np.int64]) -> Floats:
        return np.stack([np.bincount(codes, term) for term in self._terms])

    def _encode_cells(self, predictions: pd.DataFrame, targets: Floats) -> NDArray[np.int64] | None:
        """Encode the groups of rows within which the level is centred, or return None if it is not."""
        strata, subjects = get_stratum_codes(self.metadata), encode_groups(self.metadata, "subject")
        if self.level == WITHIN_SUBJECT:
            cells = combine_codes([subjects, strata])
            # A model that knows a subject's other trials predicts less when the higher ones are tested.
            # Centring within folds removes that bias, unless too little of the target's variance remains.
            fold_cells = combine_codes([cells, self.metadata["fold"].to_numpy()])
            retained, total = (np.sum(_center(targets, codes) ** 2) for codes in (fold_cells, cells))
            is_usable = retained >= _MIN_RETAINED_VARIANCE * total and not self._has_rows_across_folds
            return fold_cells if is_usable else cells
        # If the headline is within or between subjects, its strata leave the other levels pooled.
        window_strata = get_stratum_codes(predictions)
        n_cells = combine_codes([window_strata, encode_groups(predictions, "subject")]).max() + 1
        is_nested = subjects.any() and n_cells == len(np.unique(window_strata))
        if self.level == BETWEEN_SUBJECT:
            is_nested |= n_cells > len(subjects)
        else:
            is_nested |= get_regression_levels(predictions) == (BETWEEN_SUBJECT,)
        return None if is_nested or not strata.any() else combine_codes([strata])


def _center(values: Floats, codes: NDArray[np.int64]) -> Floats:
    """Centre the rows of ``values`` within each of the consecutive ``codes``."""
    means = make_indicator_matrix(codes, weights=1 / np.bincount(codes)[codes]) @ values
    return np.asarray(values - means[codes])
