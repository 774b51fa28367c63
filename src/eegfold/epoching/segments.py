"""Location of the trials and their windows in a cleaned signal."""

from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.recording import Intervals, Recording, Signal
from eegfold.epoching.grid import WindowGrid, seconds_to_samples


class TrialSegment(NamedTuple):
    """A continuous part of one trial. Its first window begins at ``start``.

    Attributes
    ----------
    trial : int
        The row index in ``Recording.trials``.
    start, stop : int
        The half-open sample range in the cleaned signal.
    """

    trial: int
    start: int
    stop: int


def find_trial_segments(
    recording: Recording, signal: Signal, study: Study, grid: WindowGrid
) -> list[TrialSegment]:
    """Intersect each trial with the continuous segments of the signal.

    Parameters
    ----------
    recording : Recording
        Supplies the trials.
    signal : Signal
        Only its ``sfreq`` and ``segments`` are used.
    study : Study
        A resolved study.
    grid : WindowGrid
        The windows within a trial.

    Returns
    -------
    list of TrialSegment
        The parts that contain at least one window, in trial order. An ERP epoch, or a trial with baseline
        correction, is only included if it is complete.
    """
    sfreq, tmin, tmax = signal.sfreq, study.windows.tmin or 0.0, study.windows.tmax
    requires_complete_trial = study.windows.kind == "brief" or study.cleaning.baseline != "off"
    # If a trial's end is a time relative to its event, samples after a gap or in the next epoch are not
    # part of that trial.
    is_limited_to_one_segment = recording.epoch is not None or (recording.event_locked and tmax is not None)
    # The time after the onset at which the trial is certainly inside its first segment.
    anchor_time = sum(recording.epoch) / 2 if recording.epoch else 1 / sfreq
    segment_starts, segment_stops = signal.segments.T

    trial_segments = []
    for trial, (onset, duration) in enumerate(recording.get_trial_times()):
        end_time = duration
        if tmax is not None:
            end_time = tmax if recording.event_locked else np.fmin(tmax, duration)
        if not end_time > tmin:  # Also true if the duration is NaN.
            continue
        start = seconds_to_samples(onset, sfreq) + seconds_to_samples(tmin, sfreq)
        stop = start + seconds_to_samples(end_time - tmin, sfreq)

        anchor_sample = seconds_to_samples(onset + anchor_time, sfreq)
        first_index = int(np.searchsorted(segment_stops, anchor_sample, side="right"))
        first_index = min(first_index, len(segment_stops) - 1)
        stop_index = (
            first_index + 1 if is_limited_to_one_segment else int(np.searchsorted(segment_starts, stop))
        )
        start, stop = _correct_rounding(start, stop, segment_starts[first_index], segment_stops[first_index])
        for segment_start, segment_stop in signal.segments[first_index:stop_index].tolist():
            # Windows stay on the trial's grid, so whole steps are skipped.
            part_start = start + ceil(max(segment_start - start, 0) / grid.step) * grid.step
            part_stop = min(stop, segment_stop)
            is_complete = (part_start, part_stop) == (start, stop)
            if grid.count_windows(part_stop - part_start) and (is_complete or not requires_complete_trial):
                trial_segments.append(TrialSegment(trial, part_start, part_stop))
    return trial_segments


def locate_windows(segments: list[TrialSegment], grid: WindowGrid) -> tuple[np.ndarray, Intervals]:
    """List the windows of trial segments.

    Parameters
    ----------
    segments : list of TrialSegment
    grid : WindowGrid

    Returns
    -------
    segment_indices : ndarray of shape (n_windows,)
        For each window, its index into ``segments``.
    intervals : ndarray of shape (n_windows, 2)
        Its half-open sample range.
    """
    starts = [np.arange(segment.start, segment.stop - grid.length + 1, grid.step) for segment in segments]
    segment_indices = np.repeat(np.arange(len(segments)), [len(window_starts) for window_starts in starts])
    all_starts = np.concatenate([np.empty(0, dtype=np.int64), *starts])
    return segment_indices, all_starts[:, None] + np.array([0, grid.length])


def compute_onset_samples(recording: Recording, sfreq: float) -> NDArray[np.int64]:
    """Convert the trial onsets to sample indices.

    Parameters
    ----------
    recording : Recording
    sfreq : float
        The sampling rate in Hz.

    Returns
    -------
    ndarray of shape (n_trials,), int64
    """
    return np.array([seconds_to_samples(onset, sfreq) for onset in recording.trials["onset"]], dtype=np.int64)


def compute_clock_offsets(recording: Recording, sfreq: float) -> NDArray[np.float64]:
    """Compute the offsets that convert times in the signal to times in the experiment.

    Parameters
    ----------
    recording : Recording
    sfreq : float
        The sampling rate in Hz.

    Returns
    -------
    ndarray of shape (n_trials,)
        In seconds; zero if the trials have no ``clock`` column.
    """
    onsets = compute_onset_samples(recording, sfreq) / sfreq
    return np.asarray(recording.trials.get("clock", onsets), dtype=float) - onsets


def _correct_rounding(start: int, stop: int, segment_start: int, segment_stop: int) -> tuple[int, int]:
    """Shift a trial back into its segment if rounding has moved it out by one sample."""
    if start == segment_start - 1:
        return start + 1, stop + 1
    if stop == segment_stop + 1 and start > segment_start:
        return start - 1, stop - 1
    return start, stop
