"""Detection of recordings whose features are unlike the training data."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from eegfold.probability.records import Floats, TypicalRange
from eegfold.probability.samples import MIN_CROSS_FITTING_GROUPS
from eegfold.utils.grouping import split_indices_by_group

_ALPHA = 0.005
_MAX_Z_SCORE = 10.0
"""Limits the influence of a feature that is almost constant in training."""
_MARGIN_LIMITS = np.log([1.25, 3.0])
"""A recording is never unusual below the first multiple of the mean distance. The second replaces the wide
margin of a few groups, unless a training recording is as far away."""
_MAX_RECORDING_WINDOWS = 200


def fit_typical_range(
    features: NDArray, recordings: NDArray[np.int64], groups: NDArray[np.int64]
) -> TypicalRange | None:
    """Fit a prediction limit for the distance of a new recording, leaving out one group at a time.

    Parameters
    ----------
    features : ndarray of shape (n_windows, n_features)
    recordings, groups : ndarray of shape (n_windows,)
        Consecutive codes. A group, usually a subject, consists of whole recordings.

    Returns
    -------
    TypicalRange or None
        None without features.
    """
    if features.shape[1] == 0:
        return None
    n_groups = int(groups.max()) + 1
    is_cross_fitted = n_groups >= MIN_CROSS_FITTING_GROUPS
    center = features.mean(axis=0, dtype=float)
    group_indices = split_indices_by_group(groups)
    total_moments = np.sum([_sum_moments(features[indices], center) for indices in group_indices], axis=0)
    log_distances = []
    for indices in group_indices:
        group_features = features[indices]
        moments = total_moments - _sum_moments(group_features, center) if is_cross_fitted else total_moments
        means, mean_squares = moments[1:] / moments[0]
        stds = np.sqrt(np.maximum(mean_squares - means**2, 0))
        for recording in np.unique(recordings[indices]):
            recording_features = group_features[recordings[indices] == recording]
            log_distances.append(_compute_log_distances(recording_features, center + means, stds))
    medians = np.array([np.median(values) for values in log_distances])
    margin = max(_MARGIN_LIMITS[1], medians.max() - medians.mean())
    if is_cross_fitted:
        std = medians.std(ddof=1) * (1 + 1 / n_groups) ** 0.5
        margin = np.clip(stdtrit(n_groups - 1, 1 - _ALPHA) * std, _MARGIN_LIMITS[0], margin)
    return TypicalRange(
        mean=medians.mean(),
        margin=margin,
        n_windows=np.median(np.bincount(recordings)),
        window_margin=ndtri(1 - _ALPHA) * np.mean([values.var() for values in log_distances]) ** 0.5,
    )


def is_unusual(features: NDArray, means: NDArray, stds: NDArray, typical_range: TypicalRange) -> bool:
    """Return whether a recording is further from the training data than new groups ordinarily are.

    Parameters
    ----------
    features : ndarray of shape (n_windows, n_features)
    means, stds : ndarray of shape (n_features,)
        Of the training features.
    typical_range : TypicalRange
    """
    # Windows are autocorrelated, so only the square root of their number counts as independent.
    extra_variance = max(len(features) ** -0.5 - typical_range.n_windows**-0.5, 0)
    margin = np.hypot(typical_range.margin, typical_range.window_margin * extra_variance**0.5)
    return bool(np.median(_compute_log_distances(features, means, stds)) > typical_range.mean + margin)


def _sum_moments(features: NDArray, center: Floats) -> Floats:
    """Return the count, the sum and the sum of squares of the centred columns, of shape (3, n_features)."""
    centered = features - center.astype(features.dtype)
    sums = centered.sum(axis=0, dtype=float), np.einsum("ij,ij->j", centered, centered, dtype=float)
    return np.stack([np.full(len(center), len(features)), *sums])


def _compute_log_distances(features: NDArray, means: NDArray, stds: NDArray) -> Floats:
    """Compute the log of the root mean square z-score of evenly spaced windows."""
    deviations = features[:: len(features) // _MAX_RECORDING_WINDOWS + 1] - means
    z_scores = np.divide(deviations, stds, out=np.zeros_like(deviations), where=stds > 0)
    return np.log((z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE) ** 2).mean(axis=1) + 1e-2) / 2
