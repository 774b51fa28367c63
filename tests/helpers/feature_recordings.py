"""Builders of small recordings with known samples and trials, for testing feature extraction."""

from functools import partial

import numpy as np
import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.recording import Recording, Signal, make_empty_intervals
from eegfold.execution.extraction.windows import extract_windows
from eegfold.features.defaults import resolve_study_defaults

CHANNELS = ("F3", "F4", "Cz")


def make_noise(seconds, sfreq=128, n_channels=3, seed=0):
    """Make white noise of shape (n_channels, n_samples) with a standard deviation of 10 µV."""
    rng = np.random.default_rng(seed)
    return 10 * rng.standard_normal((n_channels, round(seconds * sfreq)), dtype=np.float32)


def make_recording(
    data,
    onsets=(0,),
    duration=np.nan,
    *,
    name="one.edf",
    sfreq=128,
    channels=CHANNELS,
    segments=None,
    bad_intervals=None,
    columns=None,
    **recording_fields,
):
    """Make a recording whose trials are labelled a, b, a and so on, unless ``columns`` has labels."""
    labels = ["ab"[index % 2] for index in range(len(onsets))]
    trials = {"onset": np.array(onsets, float), "duration": duration, "label": labels}
    load_signal = partial(
        Signal,
        data=np.asarray(data, dtype=np.float32),
        sfreq=sfreq,
        channels=channels,
        segments=np.array([(0, data.shape[1])] if segments is None else segments),
        bad_intervals=make_empty_intervals() if bad_intervals is None else np.array(bad_intervals),
    )
    return Recording(
        name=name,
        load=load_signal,
        sfreq=sfreq,
        channels=channels,
        duration=data.shape[1] / sfreq,
        trials=pd.DataFrame(trials | (columns or {})),
        **recording_fields,
    )


def make_epoched_recording(epochs, tmin, sfreq=128):
    """Concatenate ``epochs`` of shape (n_trials, n_channels, n_samples) into a recording."""
    n_trials, _, n_samples = epochs.shape
    starts = np.arange(n_trials) * n_samples
    return make_recording(
        np.concatenate(epochs, axis=1),
        starts / sfreq - tmin,
        sfreq=sfreq,
        segments=np.column_stack([starts, starts + n_samples]),
        epoch=(tmin, tmin + n_samples / sfreq),
    )


def resolve_study(*recordings, cleaning=None, **sections):
    """Return the resolved study and its findings. Cleaning is disabled unless ``cleaning`` enables it."""
    study = Study(cleaning={"enabled": False, **(cleaning or {})}, **sections)
    return resolve_study_defaults(recordings, study)


def make_windows(*recordings, signals=False, **sections):
    """Resolve a study with the given sections, and extract its windows."""
    study, _ = resolve_study(*recordings, **sections)
    return extract_windows(recordings, study, signals=signals)
