"""Comparison of the durations of a study's trials, from the recordings' metadata alone."""

from collections.abc import Sequence

import numpy as np

from eegfold.config.features import WindowSettings
from eegfold.containers.recording import Recording

_MAX_TRUNCATED_FRACTION = 0.1


def has_unequal_durations(recordings: Sequence[Recording], settings: WindowSettings, sfreq: float) -> bool:
    """Return whether the trials differ in duration by more than rounding.

    Parameters
    ----------
    recordings : sequence of Recording
    settings : WindowSettings
        Resolved settings.
    sfreq : float
        The sampling rate in Hz.

    Returns
    -------
    bool
        A few trials that the end of their recording truncates do not count as a difference.
    """
    if settings.kind == "brief":
        return False
    end_time_arrays, available_time_arrays = [], []
    for recording in recordings:
        onsets, end_times = recording.get_trial_times().T
        if settings.tmax is not None:
            end_times = np.fmin(settings.tmax, np.nan * end_times if recording.event_locked else end_times)
        has_window = end_times - (settings.tmin or 0) >= (settings.length or 0) - 1 / sfreq
        end_time_arrays.append(end_times[has_window])
        available_time_arrays.append(recording.duration - onsets[has_window])
    end_times, tolerance = np.concatenate(end_time_arrays), 1.5 / sfreq
    if not len(end_times):
        return False
    is_truncated = np.concatenate(available_time_arrays) < end_times - tolerance
    return bool(np.ptp(end_times) > tolerance or is_truncated.mean() > _MAX_TRUNCATED_FRACTION)
