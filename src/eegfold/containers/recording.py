"""A recording's metadata, and its samples, which are loaded on demand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Intervals = NDArray[np.int64]
"""Half-open sample ranges ``[start, stop)``, of shape (n_intervals, 2)."""


def make_empty_intervals() -> Intervals:
    """Make an array of zero intervals."""
    return np.empty((0, 2), dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Signal:
    """The samples of one recording. Epoched data is concatenated, with one segment per epoch.

    Attributes
    ----------
    data : ndarray of shape (n_channels, n_samples), float32
        EEG in µV. All values are finite.
    sfreq : float
        The sampling rate in Hz.
    channels : tuple of str
        Normalized channel names.
    segments : ndarray of shape (n_segments, 2)
        The continuous sample ranges, in order. No filter or window crosses a segment boundary.
    bad_intervals : ndarray of shape (n_intervals, 2)
        Sample ranges that the source or the preprocessing marked as unusable.
    positions : ndarray of shape (n_channels, 3) or None
        Electrode positions from the file, in metres in MNE's head coordinate frame. If None, template
        positions are looked up by name.
    bad_channels : tuple of str
        The channels that the source marks as bad.
    eog : ndarray of shape (n_eog, n_samples), float32, or None
        The source's EOG channels in µV, sampled like ``data``. All values are finite.
    removed : ndarray of shape (n_selected_channels, n_samples), float32, or None
        What ICA and eye movement regression subtracted from the channels of ``select_removed_channels``.
    """

    data: NDArray[np.float32]
    sfreq: float
    channels: tuple[str, ...]
    segments: Intervals
    bad_intervals: Intervals = field(default_factory=make_empty_intervals)
    positions: NDArray[np.float64] | None = None
    bad_channels: tuple[str, ...] = ()
    eog: NDArray[np.float32] | None = None
    removed: NDArray[np.float32] | None = None


@dataclass(frozen=True, eq=False)
class Recording:
    """The metadata and trials of one recording. It holds no samples, so it is cheap to send to a worker.

    Attributes
    ----------
    name : str
        Unique within the source. For a file, its path relative to the source directory.
    load : callable
        Takes no argument and returns the `Signal`.
    sfreq : float
        The sampling rate in Hz.
    channels : tuple of str
        Normalized names of the EEG channels, in the order of the loaded signal.
    duration : float
        In seconds.
    trials : DataFrame
        One row per trial, in signal order: ``onset`` (seconds from the start of the loaded signal),
        ``duration`` (seconds, NaN if not declared) and ``label`` (text or missing). Optional columns are
        ``block``, ``trial``, ``stimulus``, ``clock`` and others such as ratings. For concatenated epochs,
        ``clock`` is the trial's original time in the experiment, in seconds.
    identity : mapping of str to str
        Those of ``dataset``, ``subject``, ``session`` and ``block`` that are constant in the recording.
    files : tuple of Path
        The files that were read, starting with the one that holds the samples.
    events : mapping of str to int
        The count of every event name in the file, whether or not it defines a trial.
    event_locked : bool
        False if a trial is the whole recording or a run of samples with one label.
    epoch : tuple of float or None
        For data that is already epoched, ``(tmin, tmax)`` in seconds relative to the onset.
    passband : tuple of float or None
        The cutoffs in Hz, if the source is known to be filtered.
    cleaned : bool
        Whether the publishers of the data already removed artifacts.
    amplitude : float or None
        The typical amplitude in µV, if the reader measured it.
    eog_channels : tuple of str
        The names of the rows of ``Signal.eog``.
    excluded_channels : mapping of str to str
        The type of each stored channel that is not EEG; see ``ChannelSelection.excluded_types``. An unused
        column of a table has the type ``column``.
    n_positions : int
        The number of channels whose position the source gives.
    annotations : DataFrame or None
        The boundaries and bad segments that ``load`` applies, with ``onset``, ``duration`` and ``label``.
    trigger_channels : tuple of str
        The channels, columns or streams from which event codes were decoded.
    """

    name: str
    load: Callable[[], Signal]
    sfreq: float
    channels: tuple[str, ...]
    duration: float
    trials: pd.DataFrame
    identity: Mapping[str, str] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    events: Mapping[str, int] = field(default_factory=dict)
    event_locked: bool = True
    epoch: tuple[float, float] | None = None
    passband: tuple[float, float] | None = None
    cleaned: bool = False
    amplitude: float | None = None
    eog_channels: tuple[str, ...] = ()
    excluded_channels: Mapping[str, str] = field(default_factory=dict)
    n_positions: int = 0
    annotations: pd.DataFrame | None = None
    trigger_channels: tuple[str, ...] = ()

    def get_trial_times(self) -> NDArray[np.float64]:
        """Return the onset and duration of each trial in seconds, of shape (n_trials, 2)."""
        return np.column_stack([self.trials[name].to_numpy(float) for name in ("onset", "duration")])
