"""Amplitude-based rejection of the epochs or windows of a cleaned recording."""

import numpy as np

from eegfold.config.cleaning import CleaningSettings
from eegfold.containers.recording import Intervals, Signal
from eegfold.preprocessing.filters import filter_signal
from eegfold.preprocessing.intervals import (
    Mask,
    convert_intervals_to_mask,
    extract_blocks,
    find_overlaps,
    make_blocks,
)

_ALPHA_BAND = (7.5, 13.0)
_THRESHOLD_TO_MEDIAN_PEAK_RATIO = 5.0
_MIN_THRESHOLD_MICROVOLTS = 75.0
"""A lower amplitude is never treated as an artifact."""
_MAX_THRESHOLD_MICROVOLTS = 500.0
"""A higher amplitude is never EEG."""
_MIN_PEAK_MICROVOLTS = 0.5
"""If no channel exceeds this amplitude, the device has stopped recording."""


def find_rejected_intervals(signal: Signal, intervals: Intervals, settings: CleaningSettings) -> Mask:
    """Find the intervals that overlap bad data or exceed the amplitude threshold in any channel.

    Adaptive thresholds are estimated from the whole recording, so they do not depend on ``intervals`` or
    on the trials. Causal processing cannot use the whole recording, and applies a fixed threshold.

    Parameters
    ----------
    signal : Signal
        The cleaned signal.
    intervals : ndarray of shape (n_intervals, 2)
        The epochs or windows, in samples.
    settings : CleaningSettings
        ``reject``, ``enabled`` and ``causal`` are used.

    Returns
    -------
    ndarray of shape (n_intervals,), bool
        True for each interval to reject.
    """
    is_bad = convert_intervals_to_mask(signal.bad_intervals, signal.data.shape[1])
    fixed_threshold = None if isinstance(settings.reject, str) else settings.reject
    is_adaptive = settings.reject == "on" or (settings.reject == "auto" and settings.enabled is not False)
    if fixed_threshold is None and not is_adaptive:
        return find_overlaps(intervals, is_bad)
    if settings.causal:
        threshold = _MAX_THRESHOLD_MICROVOLTS if fixed_threshold is None else fixed_threshold
        peaks = np.array([_compute_deviations(signal.data[:, start:stop]).max() for start, stop in intervals])
        return find_overlaps(intervals, is_bad) | (peaks > threshold) | (peaks < _MIN_PEAK_MICROVOLTS)
    if fixed_threshold is None:
        is_bad |= _apply_adaptive_thresholds(signal)
    else:
        is_bad |= _apply_fixed_threshold(signal, fixed_threshold)
    return find_overlaps(intervals, is_bad)


def _compute_deviations(data: np.ndarray) -> np.ndarray:
    """Compute the absolute deviation of each sample from its channel's mean."""
    return np.abs(data - data.mean(axis=1, keepdims=True))


def _apply_fixed_threshold(signal: Signal, threshold: float) -> Mask:
    """Mark the samples at which any channel deviates from its segment mean by more than ``threshold`` µV."""
    exceeds_threshold = np.zeros(signal.data.shape[1], dtype=bool)
    for start, stop in signal.segments:
        deviations = _compute_deviations(signal.data[:, start:stop])
        exceeds_threshold[start:stop] = (deviations > threshold).any(axis=0)
    return exceeds_threshold


def _apply_adaptive_thresholds(signal: Signal) -> Mask:
    """Mark the samples at which any channel exceeds a multiple of its median peak amplitude per second.

    The alpha band is filtered out first, because with closed eyes it can be as large as an artifact.
    """
    blocks = make_blocks(signal, max_blocks=1000)
    exceeds_threshold = np.zeros(signal.data.shape[1], dtype=bool)
    for channel in filter_signal(signal, highpass=1.0, stopbands=[_ALPHA_BAND]).data:
        amplitudes = np.abs(channel)
        median_peak = np.median(extract_blocks(amplitudes, blocks).max(axis=1))
        exceeds_threshold |= amplitudes > np.clip(
            _THRESHOLD_TO_MEDIAN_PEAK_RATIO * median_peak,
            _MIN_THRESHOLD_MICROVOLTS,
            _MAX_THRESHOLD_MICROVOLTS,
        )
    return exceeds_threshold
