"""Permutation tests that control the family-wise error rate over times or searchlight locations.

Row 0 of each array of statistics belongs to the true labels, and the other rows to permutations. All rows are
processed alike, so that they remain exchangeable under the null hypothesis.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from eegfold.stats.p_values import compute_p_value

CLUSTER_FORMING_ALPHA = 0.05


def compute_sign_flip_statistics(
    effects: NDArray[np.float64], n_permutations: int, rng: np.random.Generator
) -> tuple[NDArray[np.float32], float]:
    """Compute one-sample t statistics over subjects, for the true signs and for random ones.

    Parameters
    ----------
    effects : ndarray of shape (n_subjects, ...)
        Each subject's score minus chance. NaN counts as 0.
    n_permutations : int
    rng : numpy.random.Generator

    Returns
    -------
    statistics : ndarray of shape (1 + n_permutations, ...)
    threshold : float
        The one-sided cluster-forming threshold.
    """
    n_subjects, effects = len(effects), np.nan_to_num(effects)
    signs = rng.choice([-1.0, 1.0], (1 + n_permutations, n_subjects))
    signs[0] = 1
    means = np.tensordot(signs, effects, 1) / n_subjects
    squared_errors = np.maximum(np.mean(effects**2, axis=0) - means**2, 1e-12) / (n_subjects - 1)
    threshold = float(stdtrit(n_subjects - 1, 1 - CLUSTER_FORMING_ALPHA))
    return (means / np.sqrt(squared_errors)).astype(np.float32), threshold


def standardize_statistics(statistics: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray]:
    """Z-score each point of ``statistics`` over its rows, and find its cluster-forming threshold."""
    centered = statistics - statistics.mean(axis=0)
    std = centered.std(axis=0)
    scores = centered / np.where(np.ptp(statistics, axis=0) > 0, std, np.inf).astype(np.float32)
    quantiles = np.quantile(scores, 1 - CLUSTER_FORMING_ALPHA, axis=0)
    return scores, np.maximum(quantiles, 0)


def compute_cluster_p_values(
    statistics: NDArray[np.float32], threshold: float | NDArray
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Test clusters of adjacent points against the largest cluster mass of each permutation.

    Parameters
    ----------
    statistics : ndarray of shape (1 + n_permutations, ...)
    threshold : float or ndarray of shape (...)
        Points above it form the clusters (Maris and Oostenveld 2007).

    Returns
    -------
    clusters : ndarray of shape (...)
        The number of each point's cluster from 1, or 0 outside the clusters.
    p_values : ndarray of shape (...)
        The p-value of each point's cluster, or 1 outside the clusters.
    """
    from scipy.ndimage import label

    def find_clusters(values: NDArray[np.float32]) -> tuple[NDArray[np.int32], NDArray]:
        clusters, _ = label(values > threshold)
        return clusters, np.bincount(clusters.ravel(), values.ravel())[1:]

    null_masses = np.array([find_clusters(values)[1].max(initial=0) for values in statistics[1:]])
    clusters, masses = find_clusters(statistics[0])
    return clusters, np.array([1.0, *_compute_p_values(masses, null_masses)])[clusters]


def compute_maximum_p_values(statistics: NDArray[np.float32]) -> NDArray[np.float64]:
    """Test each point of (1 + n_permutations, n_points) ``statistics`` against each permutation's maximum."""
    return np.array(_compute_p_values(statistics[0], statistics[1:].max(axis=1)))


def _compute_p_values(observed: NDArray, null_values: NDArray) -> list[float]:
    """Compute p-values, counting values that differ by single-precision rounding as ties."""
    return [compute_p_value(value - 1e-5 * abs(value), null_values) for value in observed.tolist()]
