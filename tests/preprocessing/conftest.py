"""Simulated signals for the preprocessing tests."""

from dataclasses import replace

import pytest

from eegfold.datasets.simulation import Simulation


@pytest.fixture
def eeg():
    """100 s of simulated 14-channel EEG with blinks and line noise. A test may modify its samples."""
    return Simulation(trials_per_class=6).generate_signal(0)


@pytest.fixture
def headset_eeg(eeg):
    """Four of those channels, named as on a consumer headset."""
    indices = [eeg.channels.index(name) for name in ("T7", "Fp1", "Fp2", "T8")]
    return replace(eeg, data=eeg.data[indices], channels=("TP9", "AF7", "AF8", "TP10"))
