"""Variances, confidence intervals and paired tests that treat groups, not windows, as the samples.

The variance comes from a leave-one-group-out jackknife or, for AUC and mean recall, from each group's
influence. In cross-validation every group is also training data for the others, so it is up to doubled; a
single 80/20 split adds a fifth. The CI is a Wilson interval at the effective sample size that this
variance implies, with Student's t for few groups.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

_CROSSED_EXCLUDED_FRACTION = 1 - 0.8**2
"""With two crossed sets of five folds, the fraction of the other trials that a trial's model never sees."""


@dataclass(frozen=True)
class VarianceComponent:
    """The sampling variance of a score that is due to one grouping, such as the subjects.

    Attributes
    ----------
    variance : float
    n_groups : int
    """

    variance: float
    n_groups: int

    @classmethod
    def from_jackknife(cls, jackknife_values: NDArray[np.float64]) -> Self:
        """Estimate it from the scores with one group left out, of shape (n_groups,), ignoring NaN."""
        defined_values = jackknife_values[np.isfinite(jackknife_values)]
        n_groups = len(defined_values)
        return cls(float(defined_values.var() * (n_groups - 1)) if n_groups else 0.0, n_groups)

    @classmethod
    def from_influence(cls, influence: NDArray[np.float64], group_codes: NDArray[np.integer]) -> Self:
        """Estimate it from each row's contribution to the score's error and its group, of shape (n_rows,)."""
        group_sums = np.bincount(group_codes, influence)
        n_groups = len(group_sums)
        return cls(float(group_sums.var() * n_groups**2 / max(n_groups - 1, 1)), n_groups)


def combine_variances(components: list[VarianceComponent], tested_fraction: float) -> tuple[float, float]:
    """Combine variance components into the variance of a cross-validated score.

    Two crossed groupings both include the variance of their intersections, so it is subtracted once
    (Cameron, Gelbach and Miller 2011).

    In cross-validation every pair of groups interacts twice, once with each in the training rows. That can
    double the variance that the differences between groups show, so the variance is inflated in proportion
    to ``tested_fraction``. A single split needs little inflation.

    Parameters
    ----------
    components : list of VarianceComponent
        One for a single grouping; or three, for two crossed groupings and their intersections.
    tested_fraction : float
        The fraction of the rows that some split tests.

    Returns
    -------
    variance : float
    degrees_of_freedom : float
        Satterthwaite's approximation.
    """
    main_components = components[:2]
    summed_variance = sum(component.variance for component in main_components)
    if summed_variance <= 1e-15:
        return 0.0, min(component.n_groups for component in main_components) - 1
    degrees_of_freedom = summed_variance**2 / sum(
        component.variance**2 / max(component.n_groups - 1, 1) for component in main_components
    )
    intersection_variance = sum(component.variance for component in components[2:])
    variance = max(summed_variance - intersection_variance, *(component.variance for component in components))
    inflation = tested_fraction * (variance - _CROSSED_EXCLUDED_FRACTION * intersection_variance)
    return variance + inflation, degrees_of_freedom


def compute_t_test(
    difference: float, variance: float, degrees_of_freedom: float, alpha: float
) -> tuple[float, float, float]:
    """Test a difference between two scores against 0 with Student's t.

    Parameters
    ----------
    difference, variance, degrees_of_freedom : float
    alpha : float
        The confidence level is ``1 - alpha``.

    Returns
    -------
    ci_low, ci_high : float
        Clipped to [-1, 1]; NaN if ``variance`` is 0.
    p_value : float
        Two-sided.
    """
    if degrees_of_freedom < 1:
        return -1.0, 1.0, 1.0
    if not variance:
        # All groups have the same difference, so there is no interval, and the sign test gives the p-value.
        return np.nan, np.nan, 0.5**degrees_of_freedom if abs(difference) > 1e-12 else 1.0
    standard_error = np.sqrt(variance)
    half_width = stdtrit(degrees_of_freedom, 1 - alpha / 2) * standard_error
    p_value = 2 * stdtr(degrees_of_freedom, -abs(difference) / standard_error)
    return max(difference - half_width, -1.0), min(difference + half_width, 1.0), float(p_value)


def compute_wilson_interval(
    value: float, variance: float, degrees_of_freedom: float, max_size: float, alpha: float
) -> tuple[float, float]:
    """Compute Wilson's score interval at the effective sample size ``value * (1 - value) / variance``.

    Parameters
    ----------
    value : float
        A score in [0, 1].
    variance, degrees_of_freedom : float
    max_size : float
        The upper limit of the effective sample size.
    alpha : float
        The confidence level is ``1 - alpha``.

    Returns
    -------
    ci_low, ci_high : float
    """
    if not np.isfinite(value):
        return np.nan, np.nan
    if degrees_of_freedom < 1:
        return 0.0, 1.0
    # If all groups have the same score, the variance is 0, but the sample size is still only their number.
    n_effective = max(
        min(value * (1 - value) / variance if variance else degrees_of_freedom + 1, max_size), 1
    )
    weight = stdtrit(degrees_of_freedom, 1 - alpha / 2) ** 2 / n_effective
    center = (value + weight / 2) / (1 + weight)
    half_width = np.sqrt(weight * (max(value * (1 - value), 0) + weight / 4)) / (1 + weight)
    return float(min(max(center - half_width, 0), value)), float(min(max(center + half_width, value), 1))
