"""Operations on half-open sample intervals and boolean sample masks."""

from dataclasses import replace
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eegfold.containers.recording import Intervals, Signal

Mask = NDArray[np.bool_]


def convert_intervals_to_mask(intervals: Intervals, n_samples: int) -> Mask:
    """Mark the samples that any interval covers.

    Parameters
    ----------
    intervals : ndarray of shape (n_intervals, 2)
        They may overlap, and are clipped to the range from 0 to ``n_samples``.
    n_samples : int
        The length of the mask.

    Returns
    -------
    ndarray of shape (n_samples,), bool
    """
    if not len(intervals):
        return np.zeros(n_samples, dtype=bool)
    edges = np.zeros(n_samples + 1, dtype=np.int32)
    np.add.at(edges, np.clip(intervals, 0, n_samples), [1, -1])
    return edges.cumsum(dtype=np.int32)[:-1] > 0


def convert_mask_to_intervals(mask: Mask) -> Intervals:
    """Find the runs of True in a mask.

    Parameters
    ----------
    mask : ndarray of shape (n_samples,), bool

    Returns
    -------
    ndarray of shape (n_intervals, 2)
    """
    padded = np.concatenate([[False], mask, [False]])
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)


def find_overlaps(intervals: Intervals, mask: Mask) -> Mask:
    """Find the intervals that contain at least one masked sample.

    Parameters
    ----------
    intervals : ndarray of shape (n_intervals, 2)
    mask : ndarray of shape (n_samples,), bool

    Returns
    -------
    ndarray of shape (n_intervals,), bool
    """
    masked_indices = np.flatnonzero(mask)
    return np.searchsorted(masked_indices, intervals[:, 1]) > np.searchsorted(masked_indices, intervals[:, 0])


def add_bad_intervals(signal: Signal, intervals: Intervals, sfreq: float) -> Signal:
    """Mark further intervals of a signal as bad.

    Parameters
    ----------
    signal : Signal
        It is not modified.
    intervals : ndarray of shape (n_intervals, 2)
        In samples at ``sfreq``. They are rounded outwards when converted to the signal's sampling rate.
    sfreq : float
        The sampling rate of ``intervals`` in Hz.

    Returns
    -------
    Signal
        The same samples, with the union of the old and the new bad intervals.
    """
    scaled = intervals * (signal.sfreq / sfreq)
    rounded = np.column_stack([np.floor(scaled[:, 0]), np.ceil(scaled[:, 1])]).astype(np.int64)
    is_bad = convert_intervals_to_mask(np.concatenate([signal.bad_intervals, rounded]), signal.data.shape[1])
    return replace(signal, bad_intervals=convert_mask_to_intervals(is_bad))


def make_usable_mask(signal: Signal) -> Mask:
    """Mark the samples that lie in a segment and outside every bad interval.

    Parameters
    ----------
    signal : Signal

    Returns
    -------
    ndarray of shape (n_samples,), bool
    """
    n_samples = signal.data.shape[1]
    is_in_segment = convert_intervals_to_mask(signal.segments, n_samples)
    return is_in_segment & ~convert_intervals_to_mask(signal.bad_intervals, n_samples)


def make_blocks(signal: Signal, max_blocks: int | None = None) -> Intervals:
    """Cover the segments of a signal with blocks of equal length, for robust statistics.

    A block lasts 1 s, or as long as the typical segment if that is shorter. Blocks that overlap a bad
    interval are omitted, unless all do.

    Parameters
    ----------
    signal : Signal
    max_blocks : int, optional
        Return at most this many blocks, evenly spaced.

    Returns
    -------
    ndarray of shape (n_blocks, 2)
    """
    segment_lengths = signal.segments[:, 1] - signal.segments[:, 0]
    typical_length = np.quantile(segment_lengths, 0.5, weights=segment_lengths, method="inverted_cdf")
    block_length = min(round(signal.sfreq), int(typical_length))
    # The last block of a segment is shifted back so that it ends with the segment.
    starts = [
        np.minimum(np.arange(start, stop, block_length), stop - block_length)
        for start, stop in signal.segments[segment_lengths >= block_length]
    ]
    blocks = np.concatenate(starts)[:, None] + np.array([0, block_length])
    is_usable = ~find_overlaps(blocks, ~make_usable_mask(signal))
    if is_usable.any():
        blocks = blocks[is_usable]
    if max_blocks is None:
        return blocks
    return blocks[:: ceil(len(blocks) / max_blocks)]


def extract_blocks(data: NDArray[np.float32], blocks: Intervals) -> NDArray[np.float32]:
    """Copy the samples of intervals of equal length.

    Parameters
    ----------
    data : ndarray of shape (..., n_samples)
    blocks : ndarray of shape (n_blocks, 2)

    Returns
    -------
    ndarray of shape (..., n_blocks, block_length)
    """
    block_length = int(blocks[0, 1] - blocks[0, 0])
    return sliding_window_view(data, block_length, axis=-1)[..., blocks[:, 0], :]
