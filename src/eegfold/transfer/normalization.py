"""Unsupervised normalisation of features per session."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.transfer.state import ALIGNING_CALIBRATIONS, StreamingState, iterate_groups_in_time
from eegfold.utils.memory import check_memory
from eegfold.utils.options import format_option

_TEMPORARY_BYTES_PER_VALUE = 40
_MAX_Z_SCORE = 4.0
_MAD_TO_STD = 1.4826


def normalize_features(
    features: NDArray[np.float32],
    metadata: pd.DataFrame,
    calibration: str,
    state: StreamingState | None = None,
) -> NDArray[np.float32]:
    """Standardise each session of each subject by its own statistics, and clip the result at ±4.

    Parameters
    ----------
    features : ndarray of shape (n_windows, n_features)
    metadata : DataFrame
        The identities and times of the windows.
    calibration : str
        ``"unlabelled"`` uses the session's median and median absolute deviation (MAD). ``"causal"`` uses
        the running mean and standard deviation. Any other value returns ``features`` unchanged.
    state : StreamingState, optional
        The state of the session that the windows continue.

    Returns
    -------
    ndarray of shape (n_windows, n_features), float32
    """
    if calibration not in ALIGNING_CALIBRATIONS:
        return features
    sessions = list(iterate_groups_in_time(metadata, "session", state))
    largest_size = max((len(indices) for indices, _ in sessions), default=0)
    check_memory(
        features.shape[1] * (4 * len(features) + _TEMPORARY_BYTES_PER_VALUE * largest_size),
        f"Normalising {len(features):,} rows of {features.shape[1]:,} features",
        f"Make fewer windows with {format_option('step')}, or use {format_option('calibration', 'none')}.",
    )
    normalized = np.empty(features.shape, dtype=np.float32)
    for indices, session_state in sessions:
        values = features[indices].astype(float)
        if calibration == "causal":
            z_scores = _standardize_causally(values, session_state)
        else:
            z_scores = _standardize_robustly(values)
        normalized[indices] = np.clip(z_scores, -_MAX_Z_SCORE, _MAX_Z_SCORE)
    return normalized


def _standardize_robustly(values: NDArray) -> NDArray:
    """Standardise each column by its median and MAD, which a few bad segments do not affect."""
    centered = values - np.median(values, axis=0)
    scale = _MAD_TO_STD * np.median(np.abs(centered), axis=0)
    scale = np.where(scale > 0, scale, centered.std(axis=0))
    return centered / np.where(scale > 0, scale, 1)


def _standardize_causally(values: NDArray, state: StreamingState) -> NDArray:
    """Standardise each row by the mean and standard deviation of itself and all earlier rows."""
    if state.feature_offset is None:
        state.feature_offset = values[0]
    values = values - state.feature_offset
    means = state.update_running_mean("features", values)
    mean_squares = state.update_running_mean("squares", values**2)
    stds = np.sqrt(np.maximum(mean_squares - means**2, 0))
    return (values - means) / np.where(stds > 0, stds, 1)
