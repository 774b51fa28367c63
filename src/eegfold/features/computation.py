"""Computation of the feature matrix from arrays of trials, in batches that fit the CPU cache."""

from math import ceil

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.epoching.grid import FloatArray
from eegfold.features.filterbank import compute_filter_margin
from eegfold.features.plan import FeaturePlan, TrialBatch
from eegfold.features.registry import FEATURE_SETS, get_requirements
from eegfold.utils.errors import InputError

MAX_BATCH_VALUES = 2**18
"""Samples × channels per batch: enough to amortize Python's overhead, few enough for the CPU cache."""
MAX_AMPLITUDE = 1e12
"""In µV. Sums of squares of much larger values overflow float32."""


def compute_features(trials: FloatArray, plan: FeaturePlan) -> NDArray[np.float32]:
    """Compute the plan's feature sets for every window of every trial.

    Parameters
    ----------
    trials : ndarray of shape (n_trials, n_channels, n_samples)
        In µV. They must pass `check_samples`.
    plan : FeaturePlan

    Returns
    -------
    ndarray of shape (n_trials, n_windows, n_features), float32
        The features are in the order of `make_column_table`.
    """
    n_trials, n_channels, n_samples = trials.shape
    trial_cost = max(n_samples, plan.grid.count_windows(n_samples) * _estimate_window_cost(plan))
    batch_size = max(MAX_BATCH_VALUES // (n_channels * trial_cost), 1)
    batches = [
        _compute_in_chunks(trials[start : start + batch_size], plan)
        for start in range(0, n_trials, batch_size)
    ]
    features = np.concatenate(batches)
    if not np.isfinite(features).all():
        raise FloatingPointError("A feature is not finite, although the samples were checked.")
    return features


def make_column_table(plan: FeaturePlan) -> pd.DataFrame:
    """Describe the features that `compute_features` returns.

    Parameters
    ----------
    plan : FeaturePlan

    Returns
    -------
    DataFrame
        One row per feature, ordered by feature set and then by channel. The columns are ``name``,
        ``channel``, ``band`` (the band or other measure) and ``kind`` (the feature set).
    """
    set_names = plan.settings.sets or ()
    records = []
    for set_name in set_names:
        suffix = f"_{set_name}" if len(set_names) > 1 else ""
        feature_set = FEATURE_SETS[set_name]
        measure_names = feature_set.get_measure_names(plan)
        for channel in feature_set.get_channel_names(plan):
            records += [(f"{channel}_{name}{suffix}", channel, name, set_name) for name in measure_names]
    return pd.DataFrame(records, columns=["name", "channel", "band", "kind"])


def check_samples(data: FloatArray, source_name: str) -> None:
    """Check that samples will give finite features.

    Parameters
    ----------
    data : ndarray
        In µV.
    source_name : str
        The recording or argument, for the error message.

    Raises
    ------
    InputError
        If a value is not finite or exceeds `MAX_AMPLITUDE`.
    """
    max_amplitude = np.maximum(data.max(initial=0), -data.min(initial=0))
    if not np.isfinite(max_amplitude):
        raise InputError(f"{source_name}: some samples are NaN or infinite. Interpolate or remove them.")
    if max_amplitude > MAX_AMPLITUDE:
        raise InputError(
            f"{source_name}: samples reach {max_amplitude:.3g} µV, which is too large for EEG. "
            "Check the data and its unit."
        )


def _compute_in_chunks(trials: FloatArray, plan: FeaturePlan) -> NDArray[np.float32]:
    """Split long trials in time. The chunks overlap by the filter margin, so the result is unaffected."""
    grid = plan.grid
    _, n_channels, n_samples = trials.shape
    uses_filters = plan.filters_trials and "filters" in get_requirements(plan.settings.sets)
    margin = compute_filter_margin(plan.sfreq, plan.bands) if uses_filters else 0
    n_margin_windows = ceil(margin / grid.step)
    # The lower bounds keep the overlap a small part of each chunk.
    windows_per_chunk = max(
        MAX_BATCH_VALUES // (n_channels * _estimate_window_cost(plan)),
        20 * n_margin_windows,
        2 * grid.length // grid.step,
        1,
    )
    chunks = []
    for first_window in range(0, grid.count_windows(n_samples), windows_per_chunk):
        n_leading_windows = min(n_margin_windows, first_window)
        start = (first_window - n_leading_windows) * grid.step
        stop = (first_window + windows_per_chunk - 1) * grid.step + grid.length + margin
        features = _compute_feature_sets(TrialBatch(trials[..., start:stop], plan))
        chunks.append(features[:, n_leading_windows : n_leading_windows + windows_per_chunk])
    return np.concatenate(chunks, axis=1)


def _estimate_window_cost(plan: FeaturePlan) -> int:
    """Estimate the work per window in samples. With a very small step, the Welch segments dominate it."""
    return max(plan.grid.step, plan.grid.length // 8 if plan.filters_trials else plan.grid.length)


def _compute_feature_sets(batch: TrialBatch) -> NDArray[np.float32]:
    """Concatenate all feature sets into an array of shape (n_trials, n_windows, n_features)."""
    set_features = []
    for set_name in batch.plan.settings.sets or ():
        features = FEATURE_SETS[set_name].compute_features(batch).swapaxes(1, 2)
        set_features.append(features.reshape(*features.shape[:2], -1))
    return np.concatenate(set_features, axis=-1, dtype=np.float32)
