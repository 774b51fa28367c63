"""The cleaning steps together: line noise, bad channels, bad segments and the quality record."""

import tracemalloc
from dataclasses import replace
from itertools import pairwise

import mne
import numpy as np
import pytest
from helpers.signals import make_signal, run_cleaning
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import welch

from eegfold.containers.quality import PreprocessingStep, RecordingQuality
from eegfold.datasets.simulation import Simulation
from eegfold.preprocessing.intervals import make_usable_mask
from eegfold.preprocessing.rejection import find_rejected_intervals
from eegfold.utils.errors import InputError


def get_bad_channels(quality):
    return {channel.name: (channel.reason, channel.action) for channel in quality.bad_channels}


def get_skip_reasons(quality):
    return {step.code: step.reason for step in quality.skipped_steps}


def test_good_data_is_not_marked_bad_and_input_is_not_modified(eeg):
    original = eeg.data.copy()
    cleaned, quality, _ = run_cleaning(eeg)
    assert np.array_equal(eeg.data, original)
    assert (quality.bad_channels, quality.bad_duration, quality.skipped_steps) == ([], 0, [])
    assert np.abs(cleaned.data.mean(axis=0)).max() < 1e-3
    assert RecordingQuality.model_validate_json(quality.model_dump_json()) == quality
    assert len(quality.model_dump_json()) < 4000


@pytest.mark.parametrize("options", [{"enabled": False}, {"is_precleaned": True}])
def test_only_explicit_steps_run_when_cleaning_is_disabled(eeg, options):
    assert np.array_equal(run_cleaning(eeg, **options).signal.data, eeg.data)
    assert run_cleaning(eeg, lowpass=40, sfreq=128, **options).quality.steps == [
        PreprocessingStep(code="lowpass", parameters={"cutoff_hz": 40}),
        PreprocessingStep(code="resample", parameters={"from_hz": 256, "to_hz": 128}),
    ]
    assert run_cleaning(eeg, ica=True, **options).quality.components_removed[0].label == "eye"


@pytest.mark.parametrize("line_frequency", [50, 60])
def test_rules_version_1_detects_and_removes_line_noise(line_frequency):
    eeg = Simulation(trials_per_class=2, line_noise=0).generate_signal(0)
    steps = run_cleaning(eeg, ica=False, rules_version=1).quality.steps
    assert not any(step.code == "line_noise" for step in steps)
    line_noise = np.sin(2 * np.pi * line_frequency * np.arange(eeg.data.shape[1]) / 256)
    eeg.data[:] += np.outer(np.linspace(20, 300, 14), line_noise)
    cleaned, quality, _ = run_cleaning(eeg, ica=False, lowpass=0, rules_version=1)
    assert quality.steps[0] == PreprocessingStep(
        code="line_noise", parameters={"frequency_hz": line_frequency}
    )
    _, power = welch(cleaned.data[:, 512:-512], 256, nperseg=256)
    assert (power[:, line_frequency] < 2 * power[:, line_frequency - 4]).all()
    assert quality.spectrum_before[line_frequency - 1] - quality.spectrum_after[line_frequency - 1] > 40


def test_bad_channel_interpolation_matches_mne(eeg):
    intact = run_cleaning(eeg, ica=False, gaze=False, reference="off").signal
    eeg.data[2] = 4000
    eeg.data[6] += np.random.default_rng(0).normal(0, 80, eeg.data.shape[1])
    eeg.data[9, ::300] = 9000
    eeg.data[12] *= 1e-3
    cleaned, quality, _ = run_cleaning(eeg, ica=False, gaze=False, reference="off")

    reasons = {"F3": "flat", "C3": "noisy", "T8": "spikes", "O1": "flat"}
    assert get_bad_channels(quality) == {name: (reason, "interpolated") for name, reason in reasons.items()}
    assert quality.bad_duration == 0
    raw = mne.io.RawArray(intact.data, mne.create_info(list(eeg.channels), 256, "eeg"), verbose="error")
    raw.set_montage("colin27_1005").info["bads"] = list(reasons)
    np.testing.assert_allclose(cleaned.data, raw.interpolate_bads(verbose="error").get_data(), atol=1.0)


def test_four_channels_skip_spatial_steps_and_flat_channel_is_copied(headset_eeg):
    headset_eeg.data[1] = 0
    cleaned, quality, _ = run_cleaning(headset_eeg)
    assert get_skip_reasons(quality) == {
        "ica": "too_few_good_channels",
        "average_reference": "too_few_channels",
        "noisy_channels": "too_few_channels",
        "interpolation": "too_few_good_positions",
    }
    assert get_bad_channels(quality) == {"AF7": ("flat", "copied")}
    source_index = cleaned.channels.index(quality.bad_channels[0].source_channel)
    assert np.array_equal(cleaned.data[1], cleaned.data[source_index])
    assert cleaned.data.std(axis=1).min() > 3
    assert get_bad_channels(run_cleaning(headset_eeg, enabled=False).quality) == {
        "AF7": ("flat", "unchanged")
    }


def test_flat_channel_without_position_is_nonzero_after_average_reference(eeg):
    eeg.data[5] = 0
    cleaned, _, settings = run_cleaning(replace(eeg, channels=tuple("abcdefghijklmn")))
    assert settings.ica == "off"
    assert cleaned.data.std(axis=1).min() > 3


@pytest.mark.parametrize("n_flat_channels", [2, 3, 4])
def test_recording_with_half_its_channels_flat_is_unusable(headset_eeg, n_flat_channels):
    headset_eeg.data[:n_flat_channels] = 7
    quality = run_cleaning(headset_eeg).quality
    assert quality.bad_duration == quality.duration


@pytest.mark.parametrize("samples", [slice(9000, 9001), slice(9000, 9030), slice(9000, None), slice(0, 1)])
def test_large_spike_or_step_causes_no_ringing_and_does_not_affect_ica(eeg, samples):
    intact = run_cleaning(eeg, ica=False).signal
    eeg.data[:] += 4000
    eeg.data[3, samples] += 715_897 if samples.stop else 50_000
    cleaned, quality, _ = run_cleaning(eeg, ica=False)
    is_usable = make_usable_mask(cleaned)
    assert not is_usable[samples.start]
    assert quality.bad_duration < 0.3
    assert np.abs(cleaned.data - intact.data)[:, is_usable].max() < 25
    assert run_cleaning(eeg).quality.components_removed[0].label == "eye"


def test_dropouts_and_movement_are_added_to_existing_bad_intervals(eeg):
    eeg.data[:, 2560:2816] = 0
    eeg.data[:, 12800:13056] += 900 * np.sin(np.linspace(0, 4 * np.pi, 256))
    annotated = replace(eeg, bad_intervals=np.array([[20000, 20256]]))
    cleaned, quality, _ = run_cleaning(annotated, sfreq=128, ica=False)
    assert not make_usable_mask(cleaned)[np.r_[1280:1408, 6400:6528, 10000:10128]].any()
    assert quality.bad_duration < 6
    assert quality.bad_channels == []


def test_overrides_mark_channels_good_and_bad(eeg):
    eeg.data[6] += np.random.default_rng(0).normal(0, 80, eeg.data.shape[1])
    overrides = {"one": {"bad_channels": ["t3"], "good_channels": ["C3"]}}
    quality = run_cleaning(eeg, ica=False, recordings=overrides).quality
    assert get_bad_channels(quality) == {"T7": ("marked_by_user", "interpolated")}


@pytest.mark.parametrize(
    "settings", [{"mend_channels": False}, {"recordings": {"one": {"good_channels": "C3"}}}]
)
def test_flat_channel_kept_by_user_marks_no_interval_bad(eeg, settings):
    eeg.data[6] = 0
    quality = run_cleaning(eeg, **settings).quality
    assert quality.bad_duration == 0
    assert get_bad_channels(quality) == {"C3": ("flat", "unchanged")}


def test_stored_reference_enters_average_reference_unchanged(eeg):
    potentials = replace(eeg, channels=tuple(name.replace("C3", "Cz") for name in eeg.channels))
    referenced = replace(potentials, data=eeg.data - eeg.data[potentials.channels.index("Cz")])
    cleaned, quality, _ = run_cleaning(referenced, ica=False)
    assert (quality.bad_channels, quality.bad_duration) == ([], 0)
    np.testing.assert_allclose(cleaned.data, run_cleaning(potentials, ica=False).signal.data, atol=0.01)


def test_bipolar_derivations_are_not_mixed():
    electrodes = ["Fp1", "F7", "T7", "P7", "O1", "O2", "P8", "T8", "F8", "Fp2", "F4", "C4"]
    channels = [f"{first}-{second}" for first, second in pairwise(electrodes)]
    data = np.random.default_rng(0).normal(0, 10, (len(channels), 40 * 128))
    data[1] += 80 * np.sin(2 * np.pi * 6 * np.arange(data.shape[1]) / 128)
    data[5] = 0
    signal = make_signal(data, 128, channels)
    cleaned, quality, _ = run_cleaning(signal)
    filtered = run_cleaning(signal, enabled=False, highpass=1, lowpass=50, line_noise=[50, 60]).signal
    np.testing.assert_allclose(cleaned.data, filtered.data, atol=1e-3)
    assert get_bad_channels(quality) == {"O2-P8": ("flat", "unchanged")}
    assert get_skip_reasons(quality) == dict.fromkeys(
        ("ica", "noisy_channels", "average_reference"), "bipolar_montage"
    )


@pytest.mark.parametrize("rules_version", [1, 2])
def test_causal_cleaning_records_no_notch_above_nyquist(rules_version):
    signal = make_signal(np.random.default_rng(0).normal(size=(2, 1100)), 110)
    steps = run_cleaning(signal, causal=True, rules_version=rules_version).quality.steps
    assert [step.parameters["frequency_hz"] for step in steps if step.code == "line_noise"] == [50]


def test_recording_of_two_samples_raises():
    with pytest.raises(InputError, match="one: its longest continuous segment"):
        run_cleaning(make_signal([1, 2], 1000))


@given(
    n_channels=st.integers(1, 12),
    segment_lengths=st.lists(st.integers(8, 600), min_size=1, max_size=4),
    sfreq=st.sampled_from([20, 99.5, 128, 1000]),
    scale=st.sampled_from([0, 1, 1e5]),
)
def test_finite_input_gives_finite_output(n_channels, segment_lengths, sfreq, scale):
    boundaries = np.cumsum([0, *segment_lengths])
    data = scale * np.random.default_rng(0).standard_cauchy((n_channels, boundaries[-1]))
    segments = np.column_stack([boundaries[:-1], boundaries[1:]]).tolist()
    cleaned, quality, settings = run_cleaning(make_signal(data, sfreq, segments=segments))
    assert np.isfinite(cleaned.data).all()
    assert np.isfinite(quality.spectrum_before + quality.spectrum_after).all()
    assert len(find_rejected_intervals(cleaned, cleaned.segments, settings)) == len(cleaned.segments)
    assert all(step.describe() for step in quality.steps + quality.skipped_steps)


def test_peak_memory_is_small_multiple_of_long_recording(eeg):
    run_cleaning(eeg)  # Keeps the lazy imports out of the measurement.
    long_signal = make_signal(np.tile(eeg.data, 36), 256, eeg.channels)
    long_signal.data[0, 5000] = 1e5
    tracemalloc.start()
    try:
        run_cleaning(long_signal)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * long_signal.data.nbytes
