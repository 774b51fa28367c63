"""The reasons for which trials yield no window."""

import numpy as np
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.recording import Recording, Signal
from eegfold.epoching.grid import WindowGrid
from eegfold.epoching.segments import TrialSegment, find_trial_segments, locate_windows
from eegfold.io.signals import apply_annotations, make_contiguous_intervals
from eegfold.preprocessing.intervals import convert_intervals_to_mask, find_overlaps


def find_drop_reasons(
    recording: Recording, signal: Signal, segments: list[TrialSegment], kept_trial_indices: NDArray[np.intp]
) -> NDArray[np.str_]:
    """Find why each trial of a recording has no window.

    Parameters
    ----------
    recording : Recording
    signal : Signal
        Only its length and ``bad_intervals`` are used.
    segments : list of TrialSegment
        From `find_trial_segments`.
    kept_trial_indices : ndarray of shape (n_kept_windows,)
        The trial of each window that was not rejected.

    Returns
    -------
    ndarray of shape (n_trials,), str
        A ``DropReason``, or an empty string for a trial that has a window.
    """
    trial_indices = np.arange(len(recording.trials))
    segment_trials = np.array([segment.trial for segment in segments], dtype=np.intp)
    conditions = {
        "": np.isin(trial_indices, kept_trial_indices),
        "bad_segment": np.isin(trial_indices, segment_trials[_find_bad_segments(signal, segments)]),
        "amplitude": np.isin(trial_indices, segment_trials),
    }
    return np.select(list(conditions.values()), list(conditions), default="too_short")


def predict_drop_reasons(
    recording: Recording, study: Study, sfreq: float, grid: WindowGrid
) -> NDArray[np.str_]:
    """Apply `find_drop_reasons` without the samples, and therefore without the detection of artifacts.

    Parameters
    ----------
    recording : Recording
    study : Study
        A resolved study.
    sfreq : float
        The sampling rate of ``grid``, in Hz.
    grid : WindowGrid

    Returns
    -------
    ndarray of shape (n_trials,), str
    """
    n_segments = 1
    if recording.epoch:
        n_segments = round(recording.duration / (recording.epoch[1] - recording.epoch[0]))
    edges = np.rint(np.linspace(0, recording.duration * sfreq, n_segments + 1)).astype(np.int64)
    intervals = make_contiguous_intervals(np.diff(edges))
    signal = Signal(np.empty((0, intervals[-1, 1]), dtype=np.float32), sfreq, (), intervals)
    if recording.annotations is not None and len(recording.annotations):
        signal = apply_annotations(signal, recording.annotations)
    segments = find_trial_segments(recording, signal, study, grid)
    segment_indices, windows = locate_windows(segments, grid)
    if rejects_whole_trials(study):
        is_bad = _find_bad_segments(signal, segments)[segment_indices]
    else:
        is_bad = find_overlaps(windows, convert_intervals_to_mask(signal.bad_intervals, intervals[-1, 1]))
    segment_trials = np.array([segment.trial for segment in segments], dtype=np.intp)
    return find_drop_reasons(recording, signal, segments, segment_trials[segment_indices[~is_bad]])


def rejects_whole_trials(study: Study) -> bool:
    """Return whether an artifact rejects its whole trial, and not only the windows that it overlaps."""
    has_fixed_threshold = not isinstance(study.cleaning.reject, str)
    rejects_trials = study.windows.kind == "brief" or (study.windows.kind == "long" and has_fixed_threshold)
    return rejects_trials and not study.cleaning.causal


def _find_bad_segments(signal: Signal, segments: list[TrialSegment]) -> NDArray[np.bool_]:
    """Find the ``segments`` that overlap a bad interval of ``signal``."""
    intervals = np.array([(segment.start, segment.stop) for segment in segments], dtype=np.int64)
    is_bad = convert_intervals_to_mask(signal.bad_intervals, signal.data.shape[1])
    return find_overlaps(intervals.reshape(-1, 2), is_bad)
