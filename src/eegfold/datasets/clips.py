"""Construction of recordings and windows for experiments in which each trial is a video clip."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from eegfold.containers.recording import Recording, Signal
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.io.signals import make_contiguous_intervals

RELEASED_BANDS = ("delta", "theta", "alpha", "beta", "gamma")
"""The bands of the precomputed features in FACED, SEED and SEED-IV."""

Clips = Sequence[NDArray[np.float32]]
"""One array of shape (n_channels, n_samples) per clip, in µV."""


def make_valence_trials(ratings: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Create trials that are labelled by valence, for clips whose presentation order is unknown.

    Parameters
    ----------
    ratings : DataFrame
        One row per clip, in order of clip number, with a ``valence`` column.
    threshold : float
        The label is ``high`` if the valence exceeds this value, and ``low`` otherwise.

    Returns
    -------
    DataFrame
        ``label``, ``trial`` and ``stimulus`` (both the clip number), ``clock`` (NaN) and the ratings.
    """
    clip_numbers = np.arange(1, len(ratings) + 1)
    labels = np.where(ratings["valence"] > threshold, "high", "low")
    trials = pd.DataFrame({"label": labels, "trial": clip_numbers, "stimulus": clip_numbers, "clock": np.nan})
    return trials.join(ratings)


def make_clip_recording(
    name: str,
    *,
    read_clips: Callable[[], Clips],
    clip_lengths: ArrayLike,
    trials: pd.DataFrame,
    sfreq: float,
    channels: tuple[str, ...],
    identity: Mapping[str, str],
    files: Sequence[Path],
    passband: tuple[float, float] | None = None,
    cleaned: bool = False,
) -> Recording:
    """Create a recording of concatenated clips, with one trial and one segment per clip.

    Parameters
    ----------
    name : str
        The name of the recording.
    read_clips : callable
        Picklable. It returns the clips in the order of ``trials`` when the recording is loaded.
    clip_lengths : array-like of shape (n_clips,)
        In samples.
    trials : DataFrame
        One row per clip, with ``label`` and any other trial columns except ``onset`` and ``duration``.
    sfreq, channels, identity, files, passband, cleaned
        The attributes of the `Recording`.

    Returns
    -------
    Recording
        It holds no samples.
    """
    intervals = make_contiguous_intervals(clip_lengths)
    times = pd.DataFrame({"onset": intervals[:, 0] / sfreq, "duration": np.diff(intervals)[:, 0] / sfreq})
    trials = times.join(trials.reset_index(drop=True))
    identity_columns = trials.columns.intersection(["block", "trial", "stimulus"])
    return Recording(
        name=name,
        load=partial(_load_clip_signal, read_clips, sfreq, channels),
        sfreq=sfreq,
        channels=channels,
        duration=float(intervals[-1, 1] / sfreq),
        trials=trials.astype(dict.fromkeys(identity_columns, "str")),
        identity=identity,
        files=tuple(files),
        events=trials["label"].value_counts(sort=False).to_dict(),
        passband=passband,
        cleaned=cleaned,
    )


def make_band_feature_windows(
    features: NDArray[np.float32],
    trials: pd.DataFrame,
    *,
    n_windows_per_trial: int | Sequence[int],
    window_seconds: float,
    channels: tuple[str, ...],
    feature_sets: Sequence[str],
) -> Windows:
    """Create windows from a dataset's precomputed band features.

    Parameters
    ----------
    features : ndarray of shape (..., n_channels, n_bands, n_feature_sets), float32
        The leading axes enumerate the windows, trial by trial. The bands are ``RELEASED_BANDS``.
    trials : DataFrame
        One row per trial, with the label, the identities and ``clock`` (the trial's start in seconds).
    n_windows_per_trial : int or sequence of int
        The number of windows in every trial, or in each trial.
    window_seconds : float
        The window length, which is also the step.
    channels : tuple of str
        The channel names.
    feature_sets : sequence of str
        Names such as ``de``. They are part of the column names only if there are several.

    Returns
    -------
    Windows
        With features of shape (n_windows, n_channels * n_bands * n_feature_sets).
    """
    trial_indices = np.repeat(np.arange(len(trials)), n_windows_per_trial)
    metadata = normalize_metadata(trials).iloc[trial_indices].reset_index(drop=True)
    index_within_trial = metadata.groupby(trial_indices).cumcount().astype(float)
    metadata["start"] = metadata.pop("clock") + window_seconds * index_within_trial
    metadata["stop"] = metadata["start"] + window_seconds

    columns = pd.DataFrame(
        product(channels, RELEASED_BANDS, feature_sets), columns=["channel", "band", "kind"]
    )
    name_parts = columns if len(feature_sets) > 1 else columns[["channel", "band"]]
    columns.insert(0, "name", ["_".join(parts) for parts in name_parts.itertuples(index=False)])
    return Windows(
        features=features.reshape(len(metadata), -1), rows=metadata, columns=columns, channels=channels
    )


def _load_clip_signal(read_clips: Callable[[], Clips], sfreq: float, channels: tuple[str, ...]) -> Signal:
    """Read the clips and concatenate them into a signal with one segment per clip."""
    clips = read_clips()
    data = np.ascontiguousarray(np.concatenate(clips, axis=1))
    return Signal(data, sfreq, channels, make_contiguous_intervals([clip.shape[1] for clip in clips]))
