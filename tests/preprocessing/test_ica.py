"""ICA and the classification of its components."""

import os
import subprocess
import sys
import warnings
from dataclasses import replace

import mne
import numpy as np
import pytest
from helpers.signals import run_cleaning

from eegfold.datasets.simulated_sources import CHANNELS
from eegfold.datasets.simulation import CLASS_EFFECTS, Simulation
from eegfold.preprocessing.iclabel import classify_components
from eegfold.preprocessing.infomax import TanhDensity, fit_infomax
from eegfold.utils.channels import get_standard_positions
from eegfold.utils.errors import InputError


def compute_energy(values):
    return np.square(values, dtype=float).sum()


@pytest.mark.parametrize("seed", [11, 12, 13])
def test_ica_removes_blinks_and_preserves_class_effects(seed):
    simulation = Simulation(trials_per_class=10, seed=seed)
    signal = simulation.generate_signal(0)
    blinks = signal.data - replace(simulation, blinks=0).generate_signal(0).data
    effect = signal.data - replace(simulation, effect=0).generate_signal(0).data
    cleaned = run_cleaning(signal).signal.data

    def filter_and_rereference(data):
        """Apply the linear steps to the ground truth, which they scale without removing anything."""
        settings = {"enabled": False, "highpass": 1, "lowpass": 50, "line_noise": 50, "reference": "average"}
        return run_cleaning(replace(signal, data=data), **settings).signal.data

    is_blink = np.abs(blinks[0]) > 1
    error = cleaned - filter_and_rereference(signal.data - blinks)
    blink_energy = compute_energy(filter_and_rereference(blinks)[0, is_blink])
    assert compute_energy(error[0, is_blink]) < 0.1 * blink_energy

    retained_effect = cleaned - run_cleaning(replace(signal, data=signal.data - effect)).signal.data
    expected_effect = filter_and_rereference(effect)
    for class_effect in CLASS_EFFECTS.values():
        for channel in (class_effect.channel, class_effect.erp_channel):
            index = CHANNELS.index(channel)
            gain = retained_effect[index] @ expected_effect[index] / compute_energy(expected_effect[index])
            assert gain**2 > 0.9


@pytest.mark.parametrize("sfreq", [256, 125])
def test_iclabel_matches_mne_icalabel(eeg, sfreq):
    from mne_icalabel.iclabel import iclabel_label_components

    raw = mne.io.RawArray(eeg.data * 1e-6, mne.create_info(list(CHANNELS), 256, "eeg"), verbose="error")
    with mne.use_log_level("error"), warnings.catch_warnings(action="ignore"):
        raw.set_montage("colin27_1005").filter(1, 100).notch_filter(50).resample(sfreq).set_eeg_reference()
        ica = mne.preprocessing.ICA(6, method="picard", max_iter=10, random_state=0).fit(raw, decim=4)
        expected = iclabel_label_components(raw, ica, backend="onnx")
        sources = ica.get_sources(raw).get_data() * raw.get_data(units="uV").std()
    actual = classify_components(ica.get_components(), get_standard_positions(CHANNELS), sources, sfreq)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_ica_is_deterministic_and_blink_map_is_frontal(eeg):
    first, second = run_cleaning(eeg, seed=3), run_cleaning(eeg, seed=3)
    assert np.array_equal(first.signal.data, second.signal.data)
    peak_index = np.argmax(first.quality.components_removed[0].weights)
    assert first.quality.map_channels[peak_index] in ("Fp1", "Fp2")


def test_ica_removes_blinks_in_original_reference_and_in_short_epochs(eeg):
    boundaries = np.arange(0, eeg.data.shape[1] + 1, 200)
    epoched = replace(eeg, segments=np.column_stack([boundaries[:-1], boundaries[1:]]))
    for signal, settings in ((eeg, {"reference": "off"}), (epoched, {})):
        with_ica = run_cleaning(signal, gaze=False, **settings).signal
        without_ica = run_cleaning(signal, ica=False, gaze=False, **settings).signal
        assert with_ica.data[0].std() < 0.6 * without_ica.data[0].std()


@pytest.mark.parametrize("sfreq", [80, 127.5, 600])
def test_blinks_are_classified_at_any_sampling_rate(eeg, sfreq):
    resampled = run_cleaning(eeg, enabled=False, sfreq=sfreq).signal
    assert run_cleaning(resampled).quality.components_removed[0].label == "eye"


def test_overrides_keep_and_remove_components(eeg):
    overrides = {"keep_components": [0], "remove_components": "5"}
    cleaned, quality, _ = run_cleaning(eeg, ica_probability=1, recordings={"one": overrides})
    assert [component.index for component in quality.components_removed] == [5]
    assert np.linalg.matrix_rank(cleaned.data, rtol=1e-4) == 12
    kept = run_cleaning(eeg, recordings={"one": {"keep_components": [0]}}).quality.components_kept[0]
    assert (kept.index, kept.label) == (0, "eye")
    with pytest.raises(InputError, match="components 0 to 12"):
        run_cleaning(eeg, recordings={"one": {"remove_components": [13]}})


def test_rules_version_1_skips_ica_for_short_recording_unless_override_removes_components():
    short_signal = Simulation(trials_per_class=1).generate_signal(0)
    [skipped] = run_cleaning(short_signal, rules_version=1).quality.skipped_steps
    assert (skipped.code, skipped.reason) == ("ica", "too_little_data")
    assert skipped.parameters["required_seconds"] == 30
    with pytest.raises(InputError, match=r"ICA is not possible: 30 s"):
        run_cleaning(short_signal, rules_version=1, recordings={"one": {"remove_components": [0]}})


CLEANING_SCRIPT = """
import os, sys
from eegfold.config.cleaning import CleaningSettings
from eegfold.datasets.simulation import Simulation
from eegfold.preprocessing.cleaning import clean_signal
from eegfold.preprocessing.defaults import resolve_cleaning_settings

telemetry_settings = []

def record_onnxruntime_import(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        telemetry_settings.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Even a failing test must not send telemetry.

sys.addaudithook(record_onnxruntime_import)
[recording] = Simulation(subjects=1, trials_per_class=4).make_recordings()
signal = recording.load()
signal.data[5] = 0
settings = resolve_cleaning_settings(CleaningSettings(), "long", [recording])
_, quality = clean_signal(signal, recording, settings, 0)
assert quality.components_kept and quality.bad_channels
assert "torch" not in sys.modules
assert telemetry_settings[0] == "1"
assert "ORT_INTRA_OP_NUM_THREADS" not in os.environ
"""


def test_cleaning_is_silent_disables_telemetry_and_does_not_import_torch():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    process = subprocess.run(
        [sys.executable, "-c", CLEANING_SCRIPT], capture_output=True, text=True, env=environment
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_density_matches_picard_tanh():
    from picard.densities import Tanh

    values = np.append(np.random.default_rng(0).laplace(size=1000), [0, -1e-9, 400, -400, 1e6])
    density = TanhDensity()
    np.testing.assert_allclose(density.log_lik(values), Tanh().log_lik(values), rtol=1e-6)
    np.testing.assert_allclose(density.score_and_der(values), Tanh().score_and_der(values), atol=1e-14)


def test_infomax_reaches_same_optimum_as_picard_tanh():
    from picard import picard

    rng = np.random.default_rng(0)
    sources = np.vstack([rng.laplace(size=(3, 2000)), rng.uniform(-1, 1, 2000), rng.normal(size=(3, 2000))])
    data = rng.normal(size=(7, 7)) @ sources
    whitening, unmixing, _ = picard(data, ortho=False, extended=True, tol=1e-3, random_state=1)
    np.testing.assert_allclose(fit_infomax(data, seed=1), unmixing @ whitening, atol=1e-7)
