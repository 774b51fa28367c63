"""Four simulated subjects as MNE objects, for the tests of ``train``, ``predict`` and ``live``."""

from functools import cache

import mne

import eegfold

SIMULATION = eegfold.Simulation(
    subjects=4, trials_per_class=8, classes=2, labels="trial", effect=2.5, blinks=0
)
NEW_SUBJECT = 3
"""The index of the subject on which ``train_model`` does not train."""


def make_raw(subject_index=NEW_SUBJECT):
    """Return a new copy of one subject's recording, with an annotation for each trial."""
    return _simulate_raw(subject_index).copy()


def train_model(**options):
    """Train on the first three subjects; by default, ``lda`` for live use."""
    options = {"live": True, "models": "lda", "jobs": 1, "progress": False} | options
    return eegfold.train({str(index): make_raw(index) for index in range(NEW_SUBJECT)}, **options)


@cache
def _simulate_raw(subject_index):
    recording = SIMULATION.make_recordings()[subject_index]
    info = mne.create_info(list(recording.channels), recording.sfreq, "eeg")
    raw = mne.io.RawArray(recording.load().data * 1e-6, info, verbose="error")
    trials = recording.trials
    return raw.set_annotations(mne.Annotations(trials["onset"], trials["duration"], list(trials["label"])))
