"""The features of each trial at each time, and at each searchlight location."""

from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.windows import Windows
from eegfold.epoching.grid import seconds_to_samples
from eegfold.evaluation.plan import TaskPlan
from eegfold.features.bands import DEFAULT_BANDS
from eegfold.utils.grouping import find_first_indices, split_indices_by_group
from eegfold.utils.matrices import compute_group_means
from eegfold.utils.options import format_option, format_setting

_MIN_PRESENT_FRACTION = 0.5
"""A time is decoded if at least this fraction of each class's trials has data there."""


def select_time_input(study: Study, windows: Windows) -> str:
    """Return ``analyses.time_input`` or its default: amplitudes if each trial is one epoch with signals."""
    has_one_window = not windows.rows["trial"].dropna().duplicated().any()
    is_epoch = windows.signals is not None and (study.windows.kind == "brief" or has_one_window)
    return study.analyses.time_input or ("amplitude" if is_epoch else "features")


def find_time_incompatibility(study: Study, task: TaskPlan) -> str | None:
    """Find why the trials of ``task`` have no common time axis, as a clause with the remedy."""
    windows = task.windows
    if study.windows.kind == "continuous" or task.groups.finest_identity != "trial":
        return (
            f"the data has no trials that start at an event. Name the events with {format_option('events')}"
        )
    if select_time_input(study, windows) == "amplitude":
        if windows.signals is None or windows.offsets is None:
            return "amplitudes need the signals, and the source has only features. Run it on the recordings"
        if study.windows.tmin is None:
            return f"loaded windows do not record the event onset. Give the run their {format_option('tmin')}"
        return None
    if len(windows) == task.groups.count_groups("trial"):
        if windows.signals is None:
            return "the source has one row of features per trial. Run it on the recordings"
        return (
            f"each trial has one window of features. Shorten {format_option('window')}, or use "
            f"{format_setting('analyses.time_input', 'amplitude')}"
        )
    if windows.offsets is None and windows.rows[["start", "stop"]].isna().any(axis=None):
        return "the times of the windows are not known. Add start and stop columns to the table"
    return None


def make_time_courses(
    study: Study, task: TaskPlan, max_times: int
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Average the samples, or the features of the windows, of each trial in bins of equal duration.

    Parameters
    ----------
    study : Study
    task : TaskPlan
        One for which `find_time_incompatibility` returns None.
    max_times : int
        The bins are as short as this limit on their number allows.

    Returns
    -------
    X : ndarray of shape (n_trials, n_times, n_features), float32
        NaN where a trial has ended, or its windows were rejected.
    times : ndarray of shape (n_times,)
        The centre of each bin, in seconds from the event.
    """
    windows, trial_codes = task.windows, task.groups["trial"]
    if select_time_input(study, windows) == "amplitude":
        assert windows.signals is not None
        assert windows.offsets is not None
        assert windows.sfreq is not None
        values, offsets, step = windows.signals.swapaxes(1, 2), windows.offsets, 1 / windows.sfreq
        first_time = seconds_to_samples(study.windows.tmin or 0.0, windows.sfreq) * step
    else:
        values = windows.features[:, None]
        offsets, first_time, step = _locate_windows(study, task)

    # Long outlying trials must not coarsen the bins, so the axis ends where half of a class has ended.
    labels = task.groups.labels[find_first_indices(trial_codes)]
    trial_lengths = pd.Series(offsets + values.shape[1]).groupby(trial_codes).max()
    n_steps = int(trial_lengths.groupby(labels).quantile(1 - _MIN_PRESENT_FRACTION, "higher").min())
    bin_starts = np.arange(0, n_steps, -(-n_steps // max_times))
    X = np.empty((len(labels), len(bin_starts), values.shape[2]), np.float32)
    for trial, indices in zip(X, split_indices_by_group(trial_codes), strict=True):
        course, is_present = np.zeros((n_steps, values.shape[2])), np.zeros((n_steps, 1), int)
        for index in indices[offsets[indices] < n_steps]:
            steps = slice(offsets[index], offsets[index] + values.shape[1])
            course[steps], is_present[steps] = values[index, : n_steps - offsets[index]], 1
        counts = np.add.reduceat(is_present, bin_starts)
        trial[:] = np.add.reduceat(course, bin_starts) / np.where(counts, counts, np.nan)
    times = first_time + step * (bin_starts + (np.diff(bin_starts, append=n_steps) - 1) / 2)
    is_kept = (pd.DataFrame(~np.isnan(X[..., 0])).groupby(labels).mean() >= _MIN_PRESENT_FRACTION).all()
    return (X, times) if is_kept.all() else (X[:, is_kept], times[is_kept])


def find_searchlight_incompatibility(task: TaskPlan) -> str | None:
    """Find why the features of ``task`` have no searchlight locations, as a clause with the remedy."""
    if task.windows.columns[["channel", "band"]].isna().all(axis=None):
        return "no feature belongs to a channel or a band. Name a table's columns like Cz_alpha"
    return None


def make_searchlights(study: Study, task: TaskPlan) -> tuple[list[NDArray[np.float32]], pd.DataFrame]:
    """Select each trial's mean features for each channel, each band, and each band of each channel.

    The bands of ERP features are latencies and components. Their frequency bands are added, each represented
    by the epoch's cosine transform in that range.

    Parameters
    ----------
    study : Study
    task : TaskPlan

    Returns
    -------
    inputs : list of ndarray of shape (n_trials, n_locations, n_features), float32
        One array for each number of features.
    locations : DataFrame
        The ``channel`` and ``band`` of each location, in that order. A missing value means all of them. The
        index gives the order in which to show them.
    """
    windows, trial_codes = task.windows, task.groups[task.groups.finest_identity]
    features = compute_group_means(windows.features, trial_codes)
    columns = windows.columns[["channel", "band"]].astype(object).reset_index(drop=True)
    locations = [(name, None, indices) for name, indices in _group_columns(columns, ["channel"])]
    if study.features.sets == ("erp",) and windows.signals is not None and len(features) == len(windows):
        coefficients, coefficient_columns = _transform_epochs(study, windows)
        features = np.hstack([features, coefficients[find_first_indices(trial_codes)]])
        columns = pd.concat([columns, coefficient_columns], ignore_index=True)
    locations += [(None, name, indices) for name, indices in _group_columns(columns, ["band"])]
    locations += [(*names, indices) for names, indices in _group_columns(columns, ["channel", "band"])]

    by_size = defaultdict(list)
    for location_index, (*_, indices) in enumerate(locations):
        by_size[len(indices)].append(location_index)
    inputs = [
        features.take([locations[index][2] for index in location_indices], axis=1)
        for location_indices in by_size.values()
    ]
    table = pd.DataFrame([location[:2] for location in locations], columns=["channel", "band"], dtype="str")
    return inputs, table.iloc[np.concatenate(list(by_size.values()))]


def _group_columns(columns: pd.DataFrame, keys: list[str]) -> list[tuple]:
    """List the key and the indices of each group of ``columns``, in order of appearance."""
    grouped = columns.groupby(keys if len(keys) > 1 else keys[0], sort=False)
    return [(key, rows.index.to_numpy()) for key, rows in grouped]


def _transform_epochs(study: Study, windows: Windows) -> tuple[NDArray[np.float32], pd.DataFrame]:
    """Compute the DCT coefficients of each channel that lie in a band, with their channels and bands."""
    from scipy.fft import dct

    assert windows.signals is not None
    assert windows.sfreq is not None
    n_samples = windows.signals.shape[2]
    frequencies = np.arange(n_samples) * windows.sfreq / (2 * n_samples)
    highest = study.cleaning.lowpass or np.inf
    selected = [
        (name, index)
        for name, (low, high) in (study.features.bands or DEFAULT_BANDS).items()
        for index in np.flatnonzero((frequencies >= low) & (frequencies < min(high, highest)))
    ]
    basis = dct(np.eye(n_samples, dtype=np.float32), norm="ortho")[:, [index for _, index in selected]]
    columns = [(channel, band) for channel in windows.channels for band, _ in selected]
    coefficients = (windows.signals @ basis).reshape(len(windows), -1)
    return coefficients, pd.DataFrame(columns, columns=["channel", "band"], dtype=object)


def _locate_windows(study: Study, task: TaskPlan) -> tuple[NDArray[np.int64], float, float]:
    """Find each window's index in its trial, the centre of window 0 and the step, in seconds."""
    windows = task.windows
    rows, trial_codes = windows.rows, task.groups["trial"]
    if windows.offsets is not None and windows.sfreq:
        starts = pd.Series(windows.offsets / windows.sfreq)
    else:
        starts = rows["start"] - rows["start"].groupby(trial_codes).transform("min")
    differences = starts.sort_values().groupby(pd.Series(trial_codes)).diff()
    step = study.windows.step or float(differences[differences > 0].quantile(0.1, "lower"))
    length = study.windows.length or float((rows["stop"] - rows["start"]).median())
    offsets = np.rint(starts.to_numpy() / step).astype(np.int64)
    return offsets, (study.windows.tmin or 0.0) + length / 2, step
