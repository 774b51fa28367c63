"""Every recording of a study gets the same cleaning steps."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.signals import make_signal

from eegfold.config.cleaning import CleaningSettings
from eegfold.datasets.simulated_sources import CHANNELS
from eegfold.datasets.simulation import Simulation
from eegfold.preprocessing.cleaning import clean_signal
from eegfold.preprocessing.defaults import resolve_cleaning_settings
from eegfold.preprocessing.study_steps import report_ica_decision
from eegfold.utils.errors import InputError

RECORDING = Simulation(subjects=1, trials_per_class=1).make_recordings()[0]


def resolve_settings(field, values, **settings):
    recordings = [replace(RECORDING, **{"duration": 200.0, field: value}) for value in values]
    requested = CleaningSettings(**settings)
    resolved = resolve_cleaning_settings(requested, "long", recordings)
    return resolved, [finding.code for finding in report_ica_decision(requested, resolved, recordings)]


@pytest.mark.parametrize(
    ("field", "values", "expected"),
    [
        ("duration", (25, 75), "off"),
        ("duration", (35, 100), "off"),
        ("duration", (60, 65), "on"),
        ("duration", (130, 900), "on"),
        ("sfreq", (50, 256), "off"),
    ],
)
def test_ica_is_decided_for_all_recordings(field, values, expected):
    resolved, codes = resolve_settings(field, values)
    assert resolved.ica == expected
    assert codes == (["ica_disabled"] if expected == "off" else [])


def test_requested_ica_on_unequal_recordings_is_reported():
    assert resolve_settings("duration", (25, 75), ica="on")[1] == ["ica_unequal"]


def test_stored_decision_applies_ica_to_short_new_recording():
    resolved, _ = resolve_settings("duration", (60, 60))
    stored = CleaningSettings.model_validate_json(resolved.model_dump_json())
    _, quality = clean_signal(RECORDING.load(), RECORDING, stored, seed=0)
    assert quality.duration == 20
    assert quality.components_removed[0].label == "eye"


def test_long_recording_is_cleaned_like_short_one():
    signal = Simulation(trials_per_class=5).generate_signal(0)
    resolved, _ = resolve_settings("duration", (25, 75))
    short, long = (
        clean_signal(make_signal(signal.data[:, : seconds * 256], 256, CHANNELS), RECORDING, resolved, 0)[0]
        for seconds in (25, 75)
    )
    interior = slice(0, 20 * 256)
    assert np.std(short.data[:, interior] - long.data[:, interior]) < 0.01 * np.std(long.data)


def test_eog_is_used_only_if_every_recording_has_it():
    assert resolve_settings("eog_channels", [("HEOG", "VEOG")] * 2)[0].gaze == "eog"
    assert resolve_settings("eog_channels", [("HEOG", "VEOG"), ()])[0].gaze == "eeg"
    with pytest.raises(InputError, match="not every recording has EOG"):
        resolve_settings("eog_channels", [("HEOG", "VEOG"), ()], gaze="eog")


def test_default_passband_is_that_of_narrowest_source():
    resolved, _ = resolve_settings("passband", [(2.0, 40.0), None])
    assert (resolved.highpass, resolved.lowpass) == (2, 40)


def test_recordings_with_different_rates_and_line_noise_get_same_filters():
    resolved, _ = resolve_settings("sfreq", (100, 400), ica="off", gaze="off", reference="off")
    steps = []
    for sfreq, line_amplitude in ((100, 0), (400, 30)):
        data = np.random.default_rng(0).normal(0, 10, (len(CHANNELS), 20 * sfreq))
        data += line_amplitude * np.sin(2 * np.pi * 60 * np.arange(20 * sfreq) / sfreq)
        _, quality = clean_signal(make_signal(data, sfreq, CHANNELS), RECORDING, resolved, seed=0)
        steps.append([step.describe() for step in quality.steps if step.code != "resample"])
    assert steps == [["high-pass filter at 1 Hz", "low-pass filter at 45 Hz"]] * 2
    assert resolved.detection_sfreq == 100


def test_settings_stored_before_rules_version_keep_their_rules():
    resolved = resolve_cleaning_settings(CleaningSettings(rules_version=1, causal=False), "long", [RECORDING])
    stored = resolved.model_dump(exclude={"rules_version", "gaze", "detection_sfreq"})
    assert CleaningSettings(**stored) == resolved
    assert CleaningSettings(highpass=1, lowpass=50, sfreq=128).rules_version == 2
