"""Closed-form significance tests of linear models."""

import numpy as np
from numpy.typing import NDArray

_RELATIVE_TOLERANCE = 1e-9


def compute_anova_p_value(
    values: NDArray, categories: NDArray[np.integer], nested_in: NDArray[np.integer] | None = None
) -> float:
    """Test whether the mean of ``values`` differs between categories, by a one-way analysis of variance.

    Parameters
    ----------
    values : ndarray of shape (n_samples,)
    categories : ndarray of shape (n_samples,)
        Non-negative codes.
    nested_in : ndarray of shape (n_samples,), optional
        Coarser codes. Only the categories within each of these groups are compared.

    Returns
    -------
    float
        1 if there is no variation or there are no degrees of freedom.
    """
    from scipy.special import fdtrc

    def compute_residuals(codes: NDArray[np.integer]) -> tuple[float, int]:
        """Compute the sum of squares around the group means, and its degrees of freedom."""
        sizes = np.bincount(codes)
        means = np.bincount(codes, values) / np.maximum(sizes, 1)
        return float(np.sum((values - means[codes]) ** 2)), len(values) - int(np.count_nonzero(sizes))

    total, total_df = compute_residuals(np.zeros_like(categories) if nested_in is None else nested_in)
    residual, residual_df = compute_residuals(categories)
    if total <= _RELATIVE_TOLERANCE * np.sum(values**2) or not 0 < residual_df < total_df:
        return 1.0
    effect_df = total_df - residual_df
    ratio = max(total - residual, 0) / max(residual, _RELATIVE_TOLERANCE * total)
    return float(fdtrc(effect_df, residual_df, ratio * residual_df / effect_df))
