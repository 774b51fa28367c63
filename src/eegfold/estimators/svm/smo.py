"""The dual problem of a binary SVM, solved by sequential minimal optimisation (SMO) on working sets.

With ``beta = sign * alpha``, the problem is to minimise ``beta @ K @ beta / 2 - sign @ beta``, subject to
``sum(beta) = 0`` and each ``beta`` between 0 and ``sign * C``. The residual is ``sign - K @ beta``. As in
libsvm, the solver stops when no sample whose ``beta`` can increase has a residual more than ``tol`` above
that of a sample whose ``beta`` can decrease. A sample is free if its ``beta`` can move both ways.
"""

import numpy as np
from numpy.typing import NDArray

from eegfold.estimators.svm.kernel import KernelRowCache

_MAX_VIOLATORS = 192
"""The samples with the most extreme residuals that a working set takes from each of four categories."""
_MAX_FREE_SAMPLES = 2048
"""The randomly drawn free samples in a working set."""
_MAX_FULL_WORKING_SET = 8192
"""A problem up to this size with more than ``_MAX_FREE_SAMPLES`` free samples is one working set."""
_GAP_REDUCTION = 0.1
"""Solving a working set more exactly is wasted, because the other samples are updated next."""
_MAX_STEPS_PER_SAMPLE = 20
_MIN_CURVATURE = 2**-23
"""Duplicate samples have zero curvature. This is the smallest number that float32 can add to 1."""


def solve_dual(
    cache: KernelRowCache, signed_bounds: NDArray, beta: NDArray, residual: NDArray, tol: float
) -> float:
    """Optimise ``beta`` in place, and return the intercept.

    Parameters
    ----------
    cache : KernelRowCache
        Serves the kernel matrix of the samples.
    signed_bounds : ndarray of shape (n_samples,)
        ``sign * C`` of each sample.
    beta : ndarray of shape (n_samples,)
        A feasible starting point.
    residual : ndarray of shape (n_samples,)
        The residual at ``beta``; it is updated in place.
    tol : float
        The tolerance of the stopping criterion.
    """
    lower, upper = np.minimum(signed_bounds, 0), np.maximum(signed_bounds, 0)
    rng = np.random.default_rng(0)
    while True:
        can_increase, can_decrease = beta < upper, beta > lower
        free_indices = np.flatnonzero(can_increase & can_decrease)
        max_residual, min_residual = residual[can_increase].max(), residual[can_decrease].min()
        gap, midpoint = max_residual - min_residual, (max_residual + min_residual) / 2
        if gap < tol:
            return float(residual[free_indices].mean() if len(free_indices) else midpoint)

        if len(free_indices) > _MAX_FREE_SAMPLES and len(beta) <= _MAX_FULL_WORKING_SET:
            working_set, target_gap = np.arange(len(beta)), tol / 2
        else:
            index_groups = [
                _select_largest(residual, np.flatnonzero(~can_decrease)),
                _select_largest(-residual, np.flatnonzero(~can_increase)),
                _select_largest(residual, free_indices),
                _select_largest(-residual, free_indices),
                # Each step shifts all free residuals; without a random sample, the extremes oscillate.
                rng.permutation(free_indices)[:_MAX_FREE_SAMPLES],
            ]
            working_set = np.unique(np.concatenate(index_groups))
            target_gap = max(tol / 2, _GAP_REDUCTION * gap)

        previous_beta = beta[working_set]
        beta[working_set] = _run_smo(
            cache.compute_submatrix(working_set),
            lower=lower[working_set],
            upper=upper[working_set],
            initial_beta=previous_beta,
            residual=residual[working_set],
            target_gap=target_gap,
        )
        update = beta[working_set] - previous_beta
        is_updated = update != 0
        if not is_updated.any():  # `tol` is below the floating-point precision.
            return float(midpoint)
        residual -= cache.compute_weighted_sum(working_set[is_updated], update[is_updated])


def _select_largest(values: NDArray, indices: NDArray) -> NDArray:
    """Return at most ``_MAX_VIOLATORS`` of ``indices``: those with the largest ``values``."""
    if len(indices) <= _MAX_VIOLATORS:
        return indices
    return indices[np.argpartition(values[indices], -_MAX_VIOLATORS)[-_MAX_VIOLATORS:]]


def _run_smo(
    K: NDArray, *, lower: NDArray, upper: NDArray, initial_beta: NDArray, residual: NDArray, target_gap: float
) -> list[float]:
    """Return ``beta`` after updating pairs of samples, chosen by libsvm's second-order rule."""
    residual = (residual - np.median(residual)).astype(K.dtype)
    # Additive masks: infinite where a sample is at the bound and cannot move in that direction.
    increase_mask = np.where(initial_beta < upper, 0, -np.inf).astype(K.dtype)
    decrease_mask = np.where(initial_beta > lower, 0, np.inf).astype(K.dtype)
    # Scalar access is faster on lists than on arrays.
    beta, lower_bounds, upper_bounds = initial_beta.tolist(), lower.tolist(), upper.tolist()
    for _ in range(_MAX_STEPS_PER_SAMPLE * len(K)):
        i = int((residual + increase_mask).argmax())
        gaps = residual[i] - (residual + decrease_mask)
        half_curvatures = (1 + _MIN_CURVATURE) - K[i]
        j = int((gaps / np.sqrt(half_curvatures)).argmax())
        gap = gaps.item(j)
        if gap < target_gap and gaps.max() < target_gap:
            break

        max_increase, max_decrease = upper_bounds[i] - beta[i], beta[j] - lower_bounds[j]
        step = min(gap / (2 * half_curvatures.item(j)), max_increase, max_decrease)
        if step == max_increase:
            beta[i], increase_mask[i] = upper_bounds[i], -np.inf
        else:
            beta[i], increase_mask[i] = beta[i] + step, 0
        if step == max_decrease:
            beta[j], decrease_mask[j] = lower_bounds[j], np.inf
        else:
            beta[j], decrease_mask[j] = beta[j] - step, 0
        decrease_mask[i] = increase_mask[j] = 0
        residual -= step * (K[i] - K[j])
    return beta
