"""The regression of eye movements."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.signals import run_cleaning

from eegfold.datasets.simulated_sources import CHANNELS
from eegfold.preprocessing.gaze import make_gaze_derivations
from eegfold.utils.channels import get_standard_positions

HORIZONTAL_MAP = np.array([0.4, -0.4, 0.3, -0.3, 1, -1, 0.15, -0.15, 0.4, -0.4, 0.05, -0.05, 0, 0])
VERTICAL_MAP = np.array([1, 1, 0.36, 0.36, 0.38, 0.38, 0.12, 0.12, 0.07, 0.07, 0.04, 0.04, 0.01, 0.01])
FRONTAL_MAP = np.array([0.45, 0.2, 1, 0.3, 0.45, 0.05, 0.45, 0.15, 0.2, 0, 0.05, 0, -0.05, -0.05])


def simulate_gaze(n_samples):
    """Simulate a gaze direction in µV that changes every 0.75 s."""
    return np.random.default_rng(0).normal(0, 40, n_samples // 192 + 1).repeat(192)[:n_samples]


def measure_retention(signal, activity, eog_activity=0):
    """Measure, per channel, the fraction of the amplitude of ``activity`` that the regression keeps."""

    def extract_activity(**settings):
        outputs = []
        for sign in (1, -1):
            eog = None if signal.eog is None else (signal.eog + sign * eog_activity).astype(np.float32)
            mixed = replace(signal, data=(signal.data + sign * activity).astype(np.float32), eog=eog)
            outputs.append(run_cleaning(mixed, ica=False, **settings).signal.data)
        return outputs[0] - outputs[1]

    retained, expected = extract_activity(), extract_activity(gaze=False)
    return np.linalg.norm(retained, axis=1) / np.maximum(np.linalg.norm(expected, axis=1), 1e-9)


@pytest.mark.parametrize(("scalp_map", "channel"), [(HORIZONTAL_MAP, "F7"), (VERTICAL_MAP, "Fp1")])
def test_gaze_is_removed_without_eog(eeg, scalp_map, channel):
    retention = measure_retention(eeg, np.outer(scalp_map, simulate_gaze(eeg.data.shape[1])))
    assert retention[CHANNELS.index(channel)] < 0.25


def test_eog_removes_gaze_from_montage_without_periocular_channels(eeg):
    gaze = simulate_gaze(eeg.data.shape[1])
    eog = np.random.default_rng(1).normal(0, 3, (2, len(gaze)))
    central = replace(eeg, data=eeg.data[6:10], channels=CHANNELS[6:10], eog=eog)
    retention = measure_retention(central, np.outer(HORIZONTAL_MAP[6:10], gaze), np.outer([2, 0], gaze))
    assert retention.max() < 0.05


@pytest.mark.parametrize("frequency", [3, 6, 10])
def test_frontal_brain_activity_is_kept(eeg, frequency):
    rhythm = 8 * np.sin(2 * np.pi * frequency * np.arange(eeg.data.shape[1]) / eeg.sfreq)
    assert measure_retention(eeg, np.outer(FRONTAL_MAP, rhythm))[CHANNELS.index("F3")] > 0.85


def test_headset_keeps_symmetric_activity_and_alpha_asymmetry(headset_eeg):
    times = np.arange(headset_eeg.data.shape[1]) / headset_eeg.sfreq
    symmetric = np.outer([1, 0.5, 0.5, 1], 8 * np.sin(2 * np.pi * 3 * times))
    asymmetric = np.outer([0.2, 1, 0.2, 0.1], 8 * np.sin(2 * np.pi * 10 * times))
    assert measure_retention(headset_eeg, symmetric).min() > 0.95
    assert measure_retention(headset_eeg, asymmetric)[1] > 0.9


def test_movement_artifact_does_not_spread_noise_over_clean_data(headset_eeg):
    expected = run_cleaning(headset_eeg).signal.data
    bursts = np.random.default_rng(0).normal([[1], [1], [0], [-1]], 0.5, (4, 6)).repeat(256, axis=1)
    headset_eeg.data[:, -6 * 256 :] += 150 * bursts * np.sin(2 * np.pi * 2 * np.arange(6 * 256) / 256)
    errors = (run_cleaning(headset_eeg).signal.data - expected)[:, : -15 * 256]
    assert errors.std() < 0.05 * expected.std()


def test_electrodes_without_standard_names_are_found_by_position():
    names = tuple(f"E{index}" for index in range(len(CHANNELS)))
    derivations = make_gaze_derivations(names, get_standard_positions(CHANNELS) + 0.002)
    np.testing.assert_array_equal(derivations, make_gaze_derivations(CHANNELS))
    assert make_gaze_derivations(names).shape == (0, len(CHANNELS))
