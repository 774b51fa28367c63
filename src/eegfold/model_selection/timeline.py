"""The windows on a common time axis, to find those that share samples."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import has_complete_column
from eegfold.utils.grouping import compute_group_minima, find_first_indices

_OVERLAP_TOLERANCE_SECONDS = 1e-4
"""A shorter overlap is rounding error: it is less than one sample at any EEG sampling rate."""


class Timeline:
    """The interval of every window on one time axis, on which different recordings never come close.

    Parameters
    ----------
    metadata : DataFrame of n_windows rows
        Its ``start`` and ``stop`` columns are read.
    recording_codes : ndarray of shape (n_windows,), int
    trial_codes : ndarray of shape (n_windows,), int, or None
        None if the trials are unknown.
    gap : float
        The purge gap in seconds. Windows that are closer than this count as overlapping.

    Attributes
    ----------
    start, stop : ndarray of shape (n_windows,), float64
        In seconds on the common axis.
    is_ordered : bool
        Whether ``start`` gives the order of the trials in each recording.
    """

    def __init__(
        self,
        metadata: pd.DataFrame,
        recording_codes: NDArray[np.int64],
        trial_codes: NDArray[np.int64] | None,
        gap: float,
    ) -> None:
        self.gap = gap
        self.is_ordered = has_complete_column(metadata, "start")
        start = np.nan_to_num(metadata["start"].to_numpy())
        stop = np.fmax(metadata["stop"].to_numpy(), start)
        # Windows with the same clock code have times that are comparable.
        clock_codes = recording_codes
        if trial_codes is not None and _is_time_relative_to_trial(start, recording_codes, trial_codes):
            clock_codes = trial_codes
            self.is_ordered = False
        # A window without a start time gets its own clock, so that it overlaps nothing.
        unique_codes = clock_codes.max() + 1 + np.arange(len(metadata))
        clock_codes = np.where(metadata["start"].isna(), unique_codes, clock_codes)
        origins = compute_group_minima(clock_codes, start)[clock_codes]
        start, stop = start - origins, stop - origins
        offsets = clock_codes * (stop.max() + gap + 1)
        self.start: NDArray[np.float64] = start + offsets
        self.stop: NDArray[np.float64] = stop + offsets

    def find_overlapping(
        self, candidates: NDArray[np.integer], others: NDArray[np.integer]
    ) -> NDArray[np.bool_]:
        """Find the candidates that share samples with any of ``others``, or lie within ``gap`` of one.

        Parameters
        ----------
        candidates : ndarray of shape (n_candidates,), int
        others : ndarray of shape (n_others,), int
            Both are row indices.

        Returns
        -------
        ndarray of shape (n_candidates,), bool
        """
        order = np.argsort(self.start[others], kind="stable")
        sorted_others = others[order]
        latest_stops = np.concatenate([[-np.inf], np.maximum.accumulate(self.stop[sorted_others])])
        margin = self.gap - _OVERLAP_TOLERANCE_SECONDS
        n_started = np.searchsorted(self.start[sorted_others], self.stop[candidates] + margin)
        return latest_stops[n_started] > self.start[candidates] - margin

    @cached_property
    def has_overlap(self) -> bool:
        """Whether any two windows share samples, ignoring ``gap``."""
        order = np.argsort(self.start, kind="stable")
        latest_stops = np.maximum.accumulate(self.stop[order])
        return bool((latest_stops[:-1] > self.start[order][1:] + _OVERLAP_TOLERANCE_SECONDS).any())


def _is_time_relative_to_trial(
    start: NDArray[np.float64], recording_codes: NDArray[np.int64], trial_codes: NDArray[np.int64]
) -> bool:
    """Return whether time restarts at each trial, as in many tables: most trials then share their onset."""
    first_indices = find_first_indices(trial_codes)
    onsets = compute_group_minima(trial_codes, start)
    # A complex number encodes a (recording, onset) pair for `np.unique`.
    n_distinct_onsets = len(np.unique(recording_codes[first_indices] + 1j * onsets))
    return n_distinct_onsets <= len(first_indices) / 2
