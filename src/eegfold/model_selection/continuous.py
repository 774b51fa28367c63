"""How strongly a grouping determines a continuous target."""

import numpy as np
from numpy.typing import NDArray


def subtract_group_means(values: NDArray[np.float64], codes: NDArray[np.int64]) -> NDArray[np.float64]:
    """Centre ``values`` within each group. Both arrays have shape (n_samples,)."""
    return np.asarray(values - (np.bincount(codes, values) / np.maximum(np.bincount(codes), 1))[codes])


def compute_intraclass_correlation(values: NDArray[np.float64], codes: NDArray[np.int64]) -> float:
    """Compute 1 - within-group variance / total variance, or NaN if no group has two samples."""
    degrees_of_freedom = len(values) - np.count_nonzero(np.bincount(codes))
    if not degrees_of_freedom or not np.ptp(values):
        return float("nan")
    within_variance = np.sum(subtract_group_means(values, codes) ** 2) / degrees_of_freedom
    return float(1 - within_variance / values.var(ddof=1))
