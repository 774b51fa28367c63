"""Builders for testing the preprocessing of a single signal."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from eegfold.config.cleaning import CleaningSettings
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.recording import Recording, Signal
from eegfold.preprocessing.cleaning import clean_signal
from eegfold.preprocessing.defaults import resolve_cleaning_settings


class CleaningResult(NamedTuple):
    """The output of `run_cleaning`."""

    signal: Signal
    quality: RecordingQuality
    settings: CleaningSettings


def make_signal(data, sfreq, channels=None, segments=None):
    """Make a signal. By default it has one segment, and channels named E0, E1 and so on."""
    data = np.atleast_2d(data).astype(np.float32)
    return Signal(
        data=data,
        sfreq=float(sfreq),
        channels=tuple(channels or (f"E{index}" for index in range(len(data)))),
        segments=np.array(segments or [[0, data.shape[1]]]),
    )


def run_cleaning(signal, kind="long", is_precleaned=False, seed=0, **settings):
    """Clean ``signal`` as the only recording of a study. The recording is named "one"."""
    recording = Recording(
        name="one",
        load=lambda: signal,
        sfreq=signal.sfreq,
        channels=signal.channels,
        duration=signal.data.shape[1] / signal.sfreq,
        trials=pd.DataFrame(),
        cleaned=is_precleaned,
        eog_channels=() if signal.eog is None else tuple(f"EOG{row}" for row in range(len(signal.eog))),
    )
    resolved = resolve_cleaning_settings(CleaningSettings(**settings), kind, [recording])
    cleaned, quality = clean_signal(signal, recording, resolved, seed)
    return CleaningResult(cleaned, quality, resolved)
