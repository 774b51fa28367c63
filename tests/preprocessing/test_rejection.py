"""Rejection and baseline correction of epochs."""

from dataclasses import replace

import numpy as np
import pytest
from mne.baseline import rescale

from eegfold.config.cleaning import CleaningSettings
from eegfold.datasets.simulation import Simulation
from eegfold.preprocessing.baseline import subtract_baseline
from eegfold.preprocessing.rejection import find_rejected_intervals
from eegfold.utils.errors import InputError

ONE_SECOND_INTERVALS = np.arange(100)[:, None] * 256 + np.array([0, 256])


@pytest.fixture
def blink_free_eeg():
    return Simulation(trials_per_class=6, blinks=0).generate_signal(0)


def find_rejected_seconds(signal, **settings):
    is_rejected = find_rejected_intervals(signal, ONE_SECOND_INTERVALS, CleaningSettings(**settings))
    return np.flatnonzero(is_rejected).tolist()


def test_artifact_is_rejected_but_eyes_closed_alpha_is_not(blink_free_eeg):
    times = np.arange(2560) / 256
    envelope = np.minimum(1, np.minimum(times, 10 - times))
    blink_free_eeg.data[-4:, 5120:7680] += 120 * np.sin(2 * np.pi * 10 * times) * envelope
    blink_free_eeg.data[4, 15400:15480] += 250 * np.hanning(80)
    assert find_rejected_seconds(blink_free_eeg) == [60]
    assert find_rejected_seconds(blink_free_eeg, reject="off") == []
    assert find_rejected_seconds(blink_free_eeg, enabled=False) == []


def test_intervals_that_overlap_bad_data_are_always_rejected(blink_free_eeg):
    signal = replace(blink_free_eeg, bad_intervals=np.array([[256, 512], [1023, 1025]]))
    assert find_rejected_seconds(signal, reject="off") == [1, 3, 4]


def test_fixed_threshold_is_relative_to_mean_even_with_cleaning_disabled(eeg):
    centered = eeg.data - eeg.data.mean(axis=1, keepdims=True)
    expected = np.flatnonzero(np.abs(centered).reshape(14, 100, 256).max(axis=(0, 2)) > 100).tolist()
    assert len(expected) > 10
    assert find_rejected_seconds(replace(eeg, data=eeg.data + 4000), reject=100, enabled=False) == expected


def test_baseline_correction_matches_mne(eeg):
    epochs, times = eeg.data[:, :1000].reshape(14, 10, 100), (np.arange(100) - 20) / 100
    for setting, interval in (("pre-event", (None, -0.01)), ((-0.1, 0.05), (-0.1, 0.05))):
        expected = rescale(epochs, times, interval, verbose="error")
        actual = subtract_baseline(epochs, times, CleaningSettings(baseline=setting))
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert subtract_baseline(epochs, times, CleaningSettings(baseline="off")) is epochs
    assert subtract_baseline(epochs, times + 1, CleaningSettings(baseline="pre-event")) is epochs
    with pytest.raises(InputError, match="tmin="):
        subtract_baseline(epochs, times, CleaningSettings(baseline=(-1, -0.5)))
