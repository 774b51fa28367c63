"""Permutation p-values, and corrections for multiple comparisons."""

import numpy as np
from numpy.typing import NDArray

_TIE_TOLERANCE = 1e-9


def find_exceedances(
    observed: float | NDArray[np.float64], null_scores: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Mark the null scores that are at least as high as the observed score. Ties count.

    Parameters
    ----------
    observed : float or ndarray of shape (n_tests,)
        The score with the true labels.
    null_scores : ndarray of shape (n_permutations,) or (n_permutations, n_tests)
        The scores with permuted labels.

    Returns
    -------
    ndarray of bool
        The same shape as ``null_scores``.
    """
    return null_scores >= observed - _TIE_TOLERANCE


def compute_p_value(
    observed: float, null_scores: NDArray[np.float64], stop_after: int | None = None
) -> float:
    """Compute the one-sided p-value of a permutation test.

    If b of the n null scores are at least as high as ``observed``, p = (b + 1) / (n + 1) (Phipson and
    Smyth 2010). If the test may stop after h exceedances, and the h-th occurs in permutation l, p = h / l
    (Besag and Clifford 1991). Later permutations are then ignored, so p does not depend on when the test
    actually stopped.

    Parameters
    ----------
    observed : float
        The score with the true labels.
    null_scores : ndarray of shape (n_permutations,)
        The scores with permuted labels, in the order in which they were drawn.
    stop_after : int, optional
        The number of exceedances h at which the test may stop.

    Returns
    -------
    float
    """
    exceedance_indices = np.flatnonzero(find_exceedances(observed, null_scores))
    if stop_after and len(exceedance_indices) >= stop_after:
        return float(stop_after / (exceedance_indices[stop_after - 1] + 1))
    return (len(exceedance_indices) + 1) / (len(null_scores) + 1)


def adjust_family_wise(p_values: NDArray[np.float64], n_tests: int, method: str) -> NDArray[np.float64]:
    """Adjust p-values to control the family-wise error rate.

    Parameters
    ----------
    p_values : ndarray of shape (n_values,)
        Some or all of the p-values of the family. The missing ones are treated as 1.
    n_tests : int
        The size of the family, at least ``n_values``.
    method : {"holm", "bonferroni"}

    Returns
    -------
    ndarray of shape (n_values,)
    """
    if method == "bonferroni":
        return np.minimum(p_values * n_tests, 1)
    order = np.argsort(p_values)
    scaled = p_values[order] * (n_tests - np.arange(len(p_values)))
    return np.minimum(np.maximum.accumulate(scaled), 1)[order.argsort()]


def adjust_false_discovery_rate(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Adjust p-values with the Benjamini-Hochberg procedure.

    The result equals that of ``scipy.stats.false_discovery_control``, which is not used because importing
    ``scipy.stats`` would add half a second to every run.

    Parameters
    ----------
    p_values : ndarray of shape (n_tests,)

    Returns
    -------
    ndarray of shape (n_tests,)
    """
    n_tests = len(p_values)
    order = np.argsort(-p_values)
    scaled = p_values[order] * n_tests / np.arange(n_tests, 0, -1)
    return np.minimum.accumulate(scaled)[order.argsort()]
