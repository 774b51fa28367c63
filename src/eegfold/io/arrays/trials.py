"""Conversion of an array of trials, in a file or in memory, to recordings."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.recording import Recording, Signal
from eegfold.io.channel_types import ChannelSelection, select_channels
from eegfold.io.channels import is_selected_channel
from eegfold.io.columns import split_by_recording
from eegfold.io.events import count_events
from eegfold.io.signals import concatenate_epochs, ensure_finite, make_epoch_trials, split_eog
from eegfold.io.units import MICROVOLTS_PER_UNIT, estimate_amplitude

_N_AMPLITUDE_TRIALS = 5


def convert_trial_array(
    array: NDArray[Any],
    read_array: Callable[[], NDArray[Any]],
    metadata: pd.DataFrame,
    channel_names: Sequence[str],
    name: str,
    settings: SourceSettings,
) -> list[Recording]:
    """Convert trials to one recording per subject and session.

    Parameters
    ----------
    array : ndarray of shape (n_trials, n_channels, n_samples)
        In ``settings.unit``, by default microvolts.
    read_array : callable
        Returns an equal array when the samples are loaded.
    metadata : DataFrame
        A standardized trial table with one row per trial.
    channel_names : sequence of str
    name : str
        The name of the whole array.
    settings : SourceSettings
        Its ``sfreq`` must be set. ``tmin`` defaults to 0.

    Returns
    -------
    list of Recording
    """
    assert settings.sfreq is not None
    selection = select_channels(channel_names, settings)
    scale = MICROVOLTS_PER_UNIT[settings.unit or "uV"]
    tmin, epoch_duration = settings.tmin or 0.0, array.shape[2] / settings.sfreq
    trial_columns = metadata.drop(columns=["onset", "duration"], errors="ignore")
    recordings = []
    for recording_name, indices in split_by_recording(metadata, name).items():
        trials = make_epoch_trials(len(indices), tmin, epoch_duration).assign(label=pd.Series(dtype="str"))
        trials = trials.assign(**trial_columns.iloc[indices].reset_index(drop=True))
        amplitude_indices = indices[:: max(len(indices) // _N_AMPLITUDE_TRIALS, 1)]
        recording = Recording(
            name=recording_name,
            load=partial(_load_trials, read_array, indices, selection, recording_name, settings),
            sfreq=settings.sfreq,
            channels=selection.eeg_names,
            duration=len(indices) * epoch_duration,
            trials=trials,
            events=count_events(trials),
            epoch=(tmin, tmin + epoch_duration),
            amplitude=estimate_amplitude(
                scale * array[index][selection.eeg_indices] for index in amplitude_indices
            ),
            eog_channels=selection.eog_names,
            excluded_channels=selection.excluded_types,
        )
        recordings.append(recording)
    return recordings


def _load_trials(
    read_array: Callable[[], NDArray[Any]],
    indices: NDArray[np.intp],
    selection: ChannelSelection,
    name: str,
    settings: SourceSettings,
) -> Signal:
    """Concatenate the trials at ``indices``, in microvolts."""
    assert settings.sfreq is not None
    picks = np.array([*selection.eeg_indices, *selection.eog_indices], dtype=np.intp)
    scale = MICROVOLTS_PER_UNIT[settings.unit or "uV"]
    data, segments = concatenate_epochs(read_array()[np.ix_(indices, picks)], scale)
    # A channel that source.channels excludes is dropped later. Marking it as bad lets it hold NaN until then.
    bad_names = tuple(
        channel for channel in selection.eeg_names if not is_selected_channel(channel, settings)
    )
    signal = Signal(data, settings.sfreq, selection.eeg_names, segments, bad_channels=bad_names)
    return ensure_finite(split_eog(signal), name)
