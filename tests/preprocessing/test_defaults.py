"""Defaults and validation of the cleaning settings."""

import tomllib
from dataclasses import replace

import pytest
import tomlkit
from pydantic import ValidationError

from eegfold.config.cleaning import CleaningSettings
from eegfold.datasets.simulation import Simulation
from eegfold.preprocessing.defaults import compute_passband, resolve_cleaning_settings
from eegfold.utils.errors import InputError

RECORDING = Simulation(subjects=1, trials_per_class=1).make_recordings()[0]


def make_recordings(*sfreqs, **fields):
    return [replace(RECORDING, sfreq=float(sfreq), **fields) for sfreq in sfreqs]


@pytest.mark.parametrize(
    ("settings", "kind", "recordings", "expected_sfreq", "expected_passband"),
    [
        ({}, "long", make_recordings(160), 160, (1, 50)),
        ({}, "brief", make_recordings(256), 256, (0.5, 50)),
        ({}, "continuous", make_recordings(100), 100, (1, 50)),
        ({}, "long", make_recordings(64), 64, (1, 32)),
        ({}, "long", make_recordings(1000, 2048), 250, (1, 50)),
        ({"lowpass": 200}, "long", make_recordings(1000), 500, (1, 200)),
        ({"sfreq": 500}, "long", make_recordings(80), 500, (1, 40)),
        ({}, "long", make_recordings(128, passband=(4, 45)), 128, (4, 45)),
        ({"enabled": False}, "long", make_recordings(1000, 500), 500, (0, 225)),
        ({}, "long", make_recordings(250, cleaned=True), 250, (0, 125)),
        ({}, "long", make_recordings(250, cleaned=True) + make_recordings(250), 250, (1, 50)),
        (
            {"baseline": "-0.2,0", "reject": "100", "ica": False, "line_noise": 60},
            "brief",
            make_recordings(99),
            99,
            (0.5, 49.5),
        ),
    ],
)
def test_defaults_depend_on_study_and_round_trip_through_toml(
    settings, kind, recordings, expected_sfreq, expected_passband
):
    resolved = resolve_cleaning_settings(CleaningSettings(**settings), kind, recordings)
    assert resolved.sfreq == expected_sfreq
    assert compute_passband(resolved, recordings) == expected_passband
    text = tomlkit.dumps(resolved.model_dump(mode="json", exclude_none=True))
    assert resolve_cleaning_settings(CleaningSettings(**tomllib.loads(text)), kind, recordings) == resolved


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lowpass": 128}, "cleaning.lowpass"),
        ({"highpass": 60}, "cleaning.highpass"),
        ({"highpass": 1e-6}, "at least"),
        ({"recordings": {"other.edf": {}}}, "other.edf"),
        ({"recordings": {RECORDING.name: {"bad_channels": "Cz"}}}, "'Cz'"),
        ({"recordings": {RECORDING.name: {"bad_channels": "T3", "good_channels": "t7"}}}, "both"),
    ],
)
def test_impossible_settings_raise_before_loading(settings, message):
    with pytest.raises(InputError, match=message):
        resolve_cleaning_settings(CleaningSettings(**settings), "long", [RECORDING])


@pytest.mark.parametrize("settings", [{"reject": -5}, {"reject": "x"}, {"baseline": [0]}, {"ica": "maybe"}])
def test_invalid_value_gives_one_error_that_lists_the_choices(settings):
    with pytest.raises(ValidationError, match=r"(?s)^1 validation error.*give "):
        CleaningSettings(**settings)


def test_passband_without_recordings_follows_settings():
    assert compute_passband(CleaningSettings(sfreq=128, highpass=1, lowpass=0), []) == (1, 64)
