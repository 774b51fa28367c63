"""Removal of jitter from the timestamps of a regularly sampled XDF stream, and detection of dropouts.

pyxdf fits one line through any dropout shorter than 500 samples, which moves every marker around it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]

_MAX_DELAY_SECONDS = 5.0
"""Samples that were only delayed have caught up after this time."""
_JITTER_LAG_SECONDS = 0.25
_MIN_SHIFT_TO_JITTER_RATIO = 4
_MIN_GAP_SECONDS = 0.02
"""A shorter dropout shifts the timestamps, but does not split the signal."""
_MIN_RESET_SECONDS = 1.0
_SMOOTHING_SECONDS = 10.0
_MIN_RELATIVE_PERIOD = 0.9
"""Timestamps that are closer together than this fraction of the period come from a burst."""


class StreamTiming(NamedTuple):
    """The timing of a regularly sampled stream.

    Attributes
    ----------
    times : ndarray of shape (n_samples,)
        The timestamps in seconds, without jitter.
    gap_indices : ndarray of shape (n_gaps,)
        The index of the first sample after each dropout or clock reset.
    sfreq : float
        The rate in Hz that the timestamps give between the dropouts; 0 if there are too few samples.
    """

    times: Times
    gap_indices: NDArray[np.intp]
    sfreq: float


def fit_stream_timing(timestamps: Times, nominal_sfreq: float) -> StreamTiming:
    """Find the dropouts of a stream, and smooth its timestamps between them.

    Parameters
    ----------
    timestamps : ndarray of shape (n_samples,)
        In seconds, as recorded.
    nominal_sfreq : float
        In Hz.

    Returns
    -------
    StreamTiming
    """
    if len(timestamps) < 2:
        return StreamTiming(timestamps, np.empty(0, dtype=np.intp), 0.0)
    period = _estimate_period(timestamps, 1 / nominal_sfreq)
    tolerance = _estimate_tolerance(timestamps, period)
    break_indices, shifts = _find_breaks(timestamps, period, tolerance)
    segments = [
        _smooth_segment(segment, period, tolerance) for segment in np.split(timestamps, break_indices)
    ]
    duration = sum(segment[-1] - segment[0] for segment in segments)
    sfreq = (len(timestamps) - len(segments)) / duration if duration > 0 else 0.0
    is_gap = np.abs(shifts) > max(_MIN_GAP_SECONDS, 1.5 * period)
    return StreamTiming(np.concatenate(segments), break_indices[is_gap], float(sfreq))


def find_nearest_samples(timing: StreamTiming, event_times: Times) -> NDArray[np.intp]:
    """Find the sample of each event.

    Parameters
    ----------
    timing : StreamTiming
    event_times : ndarray of shape (n_events,)
        In seconds, on the clock of ``timing``.

    Returns
    -------
    ndarray of shape (n_events,)
        Sample indices, or -1 for an event before or after the stream or in one of its gaps.
    """
    order = np.argsort(timing.times, kind="stable")  # Times can step backwards after a clock reset.
    sorted_times = timing.times[order]
    indices = np.searchsorted((sorted_times[:-1] + sorted_times[1:]) / 2, event_times)
    tolerance = max(1 / timing.sfreq if timing.sfreq else 0, _MIN_GAP_SECONDS / 2)
    return np.where(np.abs(sorted_times[indices] - event_times) <= tolerance, order[indices], -1)


def _estimate_period(timestamps: Times, nominal_period: float) -> float:
    """Estimate the seconds per sample, robustly to dropouts and to chunks that share a timestamp."""
    steps = np.diff(timestamps)
    median_step = float(np.median(steps))
    if median_step > nominal_period / 4 and np.mean(np.abs(steps - median_step) < 0.01 * median_step) > 0.5:
        return median_step
    lag = min(max(len(timestamps) // 4, 1), 1024)
    period = float(np.median(timestamps[lag:] - timestamps[:-lag]) / lag)
    # Dropouts inflate this estimate, and a period that is too long would hide them.
    return period if 0 < period < nominal_period or period > 1.1 * nominal_period else nominal_period


def _estimate_tolerance(timestamps: Times, period: float) -> float:
    """Estimate the largest shift of the timestamps, in seconds, that jitter explains."""
    lag = int(np.clip(_JITTER_LAG_SECONDS / period, 1, len(timestamps) - 1))
    changes = timestamps[lag:] - timestamps[:-lag]
    jitter = float(np.median(np.abs(changes - np.median(changes))))
    return max(period / 2, _MIN_SHIFT_TO_JITTER_RATIO * jitter)


def _find_breaks(timestamps: Times, period: float, tolerance: float) -> tuple[NDArray[np.intp], Times]:
    """Return the indices at which the timestamps shift permanently, and each shift in seconds."""
    from scipy.ndimage import minimum_filter1d

    delays = timestamps - timestamps[0] - period * np.arange(len(timestamps))
    # The smallest of the upcoming delays rises at lost samples, but not at samples that only arrive late.
    size = int(np.clip(_MAX_DELAY_SECONDS / period, 1, len(delays)))
    shifts = np.diff(minimum_filter1d(delays, size, mode="nearest", origin=-(size // 2)))
    is_dropout = shifts > tolerance
    steps = np.diff(timestamps)
    is_reset = steps < -_MIN_RESET_SECONDS
    indices = np.flatnonzero(is_dropout | is_reset)
    return indices + 1, np.where(is_reset, steps, shifts)[indices]


def _smooth_segment(timestamps: Times, period: float, tolerance: float) -> Times:
    """Smooth timestamps that have no dropout, but follow any lasting deviation beyond ``tolerance``."""
    from scipy.ndimage import median_filter

    indices, size = np.arange(len(timestamps)), int(_SMOOTHING_SECONDS / period) | 1
    if len(timestamps) > max(size, 2):
        lag = len(timestamps) // 2
        period = float(np.median(timestamps[lag:] - timestamps[:-lag])) / lag
        times = period * indices + median_filter(timestamps - period * indices, size, mode="reflect")
    else:
        times = period * indices + np.median(timestamps - period * indices)
    # Samples that arrive in a burst were acquired earlier than their timestamps say.
    min_elapsed = _MIN_RELATIVE_PERIOD * period * indices
    latest_times = np.minimum.accumulate((timestamps - min_elapsed)[::-1])[::-1] + min_elapsed
    errors = median_filter(latest_times - times, size // 10 | 1, mode="nearest")
    return np.asarray(times + errors - errors.clip(-tolerance, tolerance))
