"""Smoothing of features, and pooling of class scores, within each trial."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.transfer.state import StreamingState, iterate_groups_in_time

# Both are relative to an observation variance of 1.
_PROCESS_VARIANCE = 1e-4
_INITIAL_VARIANCE = 0.01


def apply_kalman_smoother(values: NDArray, causal: bool, state: StreamingState | None = None) -> NDArray:
    """Smooth one trial with the linear dynamical system (LDS) that the authors of FACED and DAEST use.

    Parameters
    ----------
    values : ndarray of shape (n_windows, n_features)
        In chronological order.
    causal : bool
        False starts from the trial mean and runs a forward and a backward pass, as the authors do. True
        starts from the first window and runs the forward pass only.
    state : StreamingState, optional
        The state of the trial that the windows continue.

    Returns
    -------
    ndarray of shape (n_windows, n_features), float64
    """
    if state is not None and state.kalman_state is not None:
        estimate, variance = state.kalman_state
    elif causal:
        estimate, variance = values[0], np.inf
    else:
        estimate, variance = values.mean(axis=0), _INITIAL_VARIANCE

    smoothed, posterior_variances = np.empty(values.shape), np.empty(len(values))
    for index, observation in enumerate(values):
        gain = 1 / (1 + 1 / variance)
        estimate = estimate + gain * (observation - estimate)
        smoothed[index] = estimate
        posterior_variances[index] = gain  # They are equal, since the observation variance is 1.
        variance = gain + _PROCESS_VARIANCE
    if state is not None:
        state.kalman_state = estimate, variance

    if not causal:
        for index in range(len(values) - 2, -1, -1):
            smoother_gain = posterior_variances[index] / (posterior_variances[index] + _PROCESS_VARIANCE)
            smoothed[index] += smoother_gain * (smoothed[index + 1] - smoothed[index])
    return smoothed


def smooth_within_trials(
    features: NDArray[np.float32], metadata: pd.DataFrame, causal: bool, state: StreamingState | None = None
) -> NDArray[np.float32]:
    """Apply the Kalman smoother to each trial separately.

    Smoothing across trials would leak the class of one trial into the next.

    Parameters
    ----------
    features : ndarray of shape (n_windows, n_features)
    metadata : DataFrame
        The identities and times of the windows.
    causal, state
        As in ``apply_kalman_smoother``.

    Returns
    -------
    ndarray of shape (n_windows, n_features), float32
    """
    smoothed = np.empty(features.shape, dtype=np.float32)
    for indices, trial_state in iterate_groups_in_time(metadata, "trial", state):
        smoothed[indices] = apply_kalman_smoother(features[indices], causal, trial_state)
    return smoothed


def pool_within_trials(
    scores: NDArray[np.float32], metadata: pd.DataFrame, causal: bool, state: StreamingState | None = None
) -> NDArray[np.float32]:
    """Replace the class scores of each window by their mean over its trial.

    Parameters
    ----------
    scores : ndarray of shape (n_windows, n_classes)
    metadata : DataFrame
        The identities and times of the windows.
    causal : bool
        Average only over the window itself and the earlier windows of its trial.
    state : StreamingState, optional
        The state of the trial that the windows continue.

    Returns
    -------
    ndarray of shape (n_windows, n_classes), float32
    """
    pooled = np.empty(scores.shape, dtype=np.float32)
    for indices, trial_state in iterate_groups_in_time(metadata, "trial", state):
        running_means = trial_state.update_running_mean("scores", scores[indices])
        pooled[indices] = running_means if causal else running_means[-1]
    return pooled
