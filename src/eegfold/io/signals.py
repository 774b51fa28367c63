"""Construction of a ``Signal``: its segments, its bad intervals and its non-finite samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from eegfold.containers.recording import Intervals, Signal
from eegfold.io.events import is_bad_annotation, is_boundary
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_setting


def make_epoch_trials(n_epochs: int, tmin: float, epoch_duration: float) -> pd.DataFrame:
    """Create the trial table of concatenated epochs of equal length.

    Parameters
    ----------
    n_epochs : int
    tmin : float
        The start of an epoch relative to its event, in seconds.
    epoch_duration : float
        In seconds.

    Returns
    -------
    DataFrame
        One row per epoch, with ``onset``, ``duration`` and ``clock`` in seconds. ``duration`` is NaN if
        the epochs end at or before their events.
    """
    onsets = np.arange(n_epochs) * epoch_duration - tmin
    tmax = tmin + epoch_duration
    return pd.DataFrame({"onset": onsets, "duration": tmax if tmax > 0 else np.nan, "clock": onsets})


def concatenate_epochs(epochs: NDArray[Any], scale: ArrayLike) -> tuple[NDArray[np.float32], Intervals]:
    """Scale epochs and concatenate them along time.

    Parameters
    ----------
    epochs : ndarray of shape (n_epochs, n_channels, n_samples)
    scale : float or array-like of shape (n_channels,)
        Microvolts per unit of ``epochs``.

    Returns
    -------
    data : float32 ndarray of shape (n_channels, n_epochs * n_samples)
    segments : ndarray of shape (n_epochs, 2)
        The sample interval of each epoch.
    """
    n_epochs, n_channels, n_samples = epochs.shape
    data = np.empty((n_channels, n_epochs, n_samples), dtype=np.float32)
    np.multiply(epochs.transpose(1, 0, 2), np.reshape(scale, (-1, 1, 1)), out=data, casting="unsafe")
    return data.reshape(n_channels, n_epochs * n_samples), make_contiguous_intervals([n_samples] * n_epochs)


def make_contiguous_intervals(lengths: ArrayLike) -> Intervals:
    """Create the (n, 2) start and stop indices of n consecutive segments with ``lengths`` in samples."""
    stops = np.cumsum(lengths, dtype=np.int64)
    return np.column_stack([np.append(0, stops[:-1]), stops])


def apply_annotations(signal: Signal, annotations: pd.DataFrame) -> Signal:
    """Split a signal's segments at boundary annotations, and add the intervals of BAD annotations.

    Parameters
    ----------
    signal : Signal
    annotations : DataFrame
        With ``onset`` and ``duration`` in seconds, and ``label``.

    Returns
    -------
    Signal
        It shares its samples with ``signal``.
    """
    n_samples = signal.data.shape[1]
    onsets = annotations["onset"]
    times = np.column_stack([onsets, onsets + annotations["duration"].fillna(0)]).astype(float)
    # Round half up: EEGLAB puts a boundary midway between two samples.
    intervals = np.floor(times * signal.sfreq + 0.501).astype(np.int64).clip(0, n_samples)
    starts, stops = intervals.T
    boundary_mask = annotations["label"].map(is_boundary).to_numpy(bool)
    bad_mask = annotations["label"].map(is_bad_annotation).to_numpy(bool)
    # An EEGLAB boundary's duration is that of the removed data, so only BAD boundaries have a stop.
    edges = np.unique([*signal.segments.ravel(), *starts[boundary_mask], *stops[boundary_mask & bad_mask]])
    bad_intervals = intervals[bad_mask & (~boundary_mask | (stops > starts)) & (starts < n_samples)]
    bad_intervals[:, 1] = np.maximum(bad_intervals[:, 1], bad_intervals[:, 0] + 1)
    return replace(
        signal,
        segments=make_contiguous_intervals(np.diff(edges)),
        bad_intervals=np.unique(np.concatenate([signal.bad_intervals, bad_intervals]), axis=0),
    )


def load_annotated_signal(load: Callable[[], Signal], annotations: pd.DataFrame) -> Signal:
    """Call ``load`` and apply ``annotations`` to its result. Unlike a closure, a partial of this pickles."""
    return apply_annotations(load(), annotations)


def split_eog(signal: Signal) -> Signal:
    """Move the rows of ``signal.data`` after its named channels to ``eog``.

    Parameters
    ----------
    signal : Signal
        Its ``data`` holds the EEG and then the EOG.

    Returns
    -------
    Signal
        It shares its samples with ``signal``. Non-finite EOG samples are replaced by the channel's median.
    """
    data, eog = np.split(signal.data, [len(signal.channels)])
    if not len(eog):
        return signal
    for samples in eog:
        _fill_missing_samples(samples, ~np.isfinite(samples))
    return replace(signal, data=data, eog=eog)


def _fill_missing_samples(samples: NDArray[np.float32], is_missing: NDArray[np.bool_]) -> None:
    """Replace the samples of one channel at ``is_missing`` by the median of the others, in place."""
    if is_missing.any():
        samples[is_missing] = 0 if is_missing.all() else np.median(samples[~is_missing])


def ensure_finite(signal: Signal, name: str) -> Signal:
    """Replace non-finite samples in bad intervals and bad channels by the channel's median, in place.

    Parameters
    ----------
    signal : Signal
    name : str
        The recording's name, for the error message.

    Returns
    -------
    Signal
        ``signal`` itself.

    Raises
    ------
    InputError
        If a sample that is not marked as bad is NaN or infinite.
    """
    with np.errstate(invalid="ignore"):
        if np.isfinite(signal.data.sum(dtype=np.float64)):
            return signal
    is_unmarked = np.ones(signal.data.shape[1], dtype=bool)
    for start, stop in signal.bad_intervals:
        is_unmarked[start:stop] = False
    for channel, samples in zip(signal.channels, signal.data, strict=True):
        is_missing = ~np.isfinite(samples)
        invalid_indices = np.flatnonzero(is_missing & is_unmarked)
        if invalid_indices.size and channel not in signal.bad_channels:
            raise InputError(
                f"{name} has NaN or infinite samples: {invalid_indices.size:,} in channel {channel}, the "
                f"first at {invalid_indices[0] / signal.sfreq:.2f} s. Interpolate them, cover them with BAD "
                f"annotations, or select other channels with {format_setting('source.channels', 'A,B,C')}."
            )
        _fill_missing_samples(samples, is_missing)
    return signal
