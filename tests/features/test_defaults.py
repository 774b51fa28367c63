"""Defaults and validation of windows, bands and channels, before any samples are loaded."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
import tomlkit
from helpers.feature_recordings import make_epoched_recording, make_noise, make_recording, resolve_study
from pydantic import ValidationError

from eegfold.config.features import FeatureSettings
from eegfold.config.study import Study
from eegfold.datasets.simulation import Simulation
from eegfold.execution.extraction.windows import extract_windows
from eegfold.features.defaults import resolve_study_defaults
from eegfold.utils.errors import InputError

DATA = make_noise(60)
MARKERS = make_recording(DATA, [5, 7, 9])
SHORT_EVENTS = make_recording(DATA, [5, 7, 9], 0.3)
CUES = make_recording(DATA, [5, 14, 23, 40])
LONG_EVENTS = make_recording(DATA, [5, 15, 25, 35], [4.1, 4.2, 4.1, 0.5])
RAPID_EVENTS = make_recording(DATA, np.arange(20) / 2, 3.0)
RESTING_STATE = make_recording(DATA, [0], 60.0, event_locked=False)
SHORT_EPOCHS = make_epoched_recording(make_noise(0.5, n_channels=6).reshape(2, 3, -1), 0)
LONG_EPOCHS = make_epoched_recording(make_noise(5, n_channels=6).reshape(2, 3, -1), -1)
LATE_EPOCHS = make_epoched_recording(make_noise(4, n_channels=6).reshape(2, 3, -1), 2)
EIGHT_CHANNELS = ("Fp1", "Fp2", "F3", "F4", "C3", "C4", "O1", "O2")

FAMILIARITY_SETTINGS = {
    "cleaning": {"sfreq": 128, "highpass": 1, "lowpass": 50},
    "windows": {"tmin": -0.5, "tmax": 2, "length": 0.5, "step": 0.0625},
    "features": {
        "sets": "psd",
        "psd_scale": "linear",
        "welch_segment": 0.25,
        "band_edges": "closed",
        "bands": {
            "delta": (1, 4),
            "theta": (4, 8),
            "alpha": (8, 13),
            "beta": (13, 30),
            "low-gamma": (30, 50),
            "high-gamma": (50, 100),
        },
    },
}


def make_recording_with_channels(name, channels, **fields):
    data = make_noise(4, n_channels=len(channels))
    return make_recording(data, [0], 4.0, name=name, channels=channels, **fields)


@pytest.mark.parametrize("cleaning_enabled", [False, True])
@pytest.mark.parametrize(
    ("recording", "windows", "sets", "expected"),
    [
        # The expected values are kind, tmin, tmax, length, step and segment, followed by the feature sets.
        (MARKERS, {}, None, ("brief", -0.1, 0.8, 0.9, 0.9, 0.9, "erp")),
        (SHORT_EVENTS, {}, "de", ("brief", -0.1, 0.8, 0.9, 0.9, 0.9, "de")),
        (MARKERS, {"length": 0.5, "step": 0.1}, None, ("brief", -0.1, 0.8, 0.5, 0.1, 0, "de")),
        (MARKERS, {"length": 1.5}, "psd", ("brief", -0.1, 1.4, 1.5, 1.5, 0, "psd")),
        (MARKERS, {"tmin": 0.5, "tmax": 3.5}, None, ("long", 0.5, 3.5, 1, 1, 3, "de")),
        (CUES, {}, None, ("long", 0, 5, 1, 1, 5, "de")),
        (CUES, {"tmin": 0.5, "length": 6}, None, ("long", 0.5, 6.5, 6, 6, 0, "de")),
        (CUES, {}, "erp", ("brief", -0.1, 0.8, 0.9, 0.9, 0.9, "erp")),
        (CUES, {"tmin": -0.2}, None, ("brief", -0.2, 0.8, 1, 1, 1, "erp")),
        (make_recording(DATA, [5, 8.5, 12]), {}, None, ("long", 0, 3, 1, 1, 3, "de")),
        (make_recording(DATA, [5, 13, 21], 1.25), {}, None, ("long", 0, 4, 1, 1, 4, "de")),
        (make_recording(DATA, [5, 9, 13], 1.0), {}, None, ("brief", -0.1, 1, 1.1, 1.1, 1.1, "erp")),
        (LONG_EVENTS, {}, None, ("long", 0, None, 1, 1, 4, "de")),
        (LONG_EVENTS, {"tmax": 1}, None, ("brief", -0.1, 1, 1.1, 1.1, 1.1, "erp")),
        (LONG_EVENTS, {}, "erp,psd", ("long", 0, 4.1, 4.1, 4.1, 4.1, "erp", "psd")),
        (RAPID_EVENTS, {}, None, ("brief", -0.1, 0.8, 0.9, 0.9, 0.9, "erp")),
        (RESTING_STATE, {}, None, ("continuous", 0, None, 2, 2, 10, "de")),
        (SHORT_EPOCHS, {}, None, ("brief", 0, 0.5, 0.5, 0.5, 0.5, "erp")),
        (LONG_EPOCHS, {}, None, ("long", 0, 4, 1, 1, 4, "de")),
        (LONG_EPOCHS, {"tmin": -2, "tmax": 9}, None, ("long", -1, 4, 1, 1, 5, "de")),
        (LATE_EPOCHS, {}, None, ("long", 2, 6, 1, 1, 4, "de")),
    ],
)
def test_defaults_depend_on_study_kind_and_are_idempotent(
    recording, windows, sets, expected, cleaning_enabled
):
    metadata_only = replace(recording, load=None)
    study, _ = resolve_study(
        metadata_only, windows=windows, features={"sets": sets}, cleaning={"enabled": cleaning_enabled}
    )
    resolved = study.windows.model_dump() | {"segment": round(study.windows.segment, 1)}  # Whole samples.
    assert (*resolved.values(), *study.features.sets) == expected
    reloaded = Study(**tomllib.loads(tomlkit.dumps(study.model_dump(mode="json", exclude_none=True))))
    assert resolve_study_defaults([metadata_only], reloaded)[0] == study


@pytest.mark.parametrize(
    ("recording", "sections", "message"),
    [
        (MARKERS, {"features": {"sets": "hjort"}}, "Did you mean 'hjorth'"),
        (MARKERS, {"windows": {"tmin": 1}}, "tmin= that is below tmax="),
        (MARKERS, {"windows": {"kind": "long"}}, "no duration.*tmax="),
        (MARKERS, {"windows": {"tmax": 3, "length": 4}}, "does not fit in trials of 3 s"),
        (MARKERS, {"features": {"erp_windows": {"P1": (80, 120)}}}, "P1.*in seconds"),
        (MARKERS, {"features": {"erp_bin": 0.001}}, "less than one sample"),
        (LONG_EVENTS, {"windows": {"length": 500}}, "longer than every recording"),
        (LONG_EVENTS, {"windows": {"length": 0.01}}, "fewer than 4 samples"),
        (LONG_EVENTS, {"windows": {"step": 0.001}}, "step="),
        (LONG_EVENTS, {"features": {"sets": "psd", "welch_segment": 32}}, "welch_segment.*in seconds"),
        (LONG_EVENTS, {"features": {"bands": {"fast": (70, 90)}}}, "fast.*nothing above 64 Hz"),
        (LONG_EVENTS, {"features": {"channels": "Cz,Oz"}}, r"one\.edf lacks 1 channel.*Oz"),
        (LONG_EVENTS, {"features": {"sets": "asymmetry", "channels": "Cz,F3"}}, "left and right pair"),
        (SHORT_EPOCHS, {"windows": {"tmin": 1, "tmax": 2}}, "already epoched from 0 to 0.5 s"),
        (make_recording(DATA, []), {}, "no trials"),
    ],
)
def test_impossible_settings_raise_with_hint(recording, sections, message):
    with pytest.raises(InputError, match=message):
        resolve_study(recording, **sections)


@pytest.mark.parametrize("band", [(8, 4), (-1, 4), (0.0001, 4)])
def test_invalid_band_edges_raise(band):
    with pytest.raises(ValidationError):
        FeatureSettings(bands={"invalid": band})


def test_default_erp_windows_are_those_that_fit_in_epoch():
    study, _ = resolve_study(MARKERS)
    assert list(study.features.erp_windows) == ["N170", "P300", "N400"]
    study, _ = resolve_study(MARKERS, windows={"tmax": 0.4})
    assert list(study.features.erp_windows) == ["N170"]


@pytest.mark.parametrize(
    ("recording", "sets", "code", "hint"),
    [
        (make_recording(DATA, [1, 21, 41]), None, "trial_length_inferred", "0 to 12 s"),
        (make_recording(DATA, [1, 21, 41]), "erp", "events_without_duration", "20 s apart"),
        (RAPID_EVENTS, None, "default_epoch_shorter_than_event", "all 3 s"),
    ],
)
def test_uncertain_default_trial_length_is_reported(recording, sets, code, hint):
    _, [finding] = resolve_study(recording, features={"sets": sets})
    assert finding.code == code
    assert hint in finding.message


@pytest.mark.parametrize(("recording", "lowpass"), [(SHORT_EPOCHS, 50), (MARKERS, 50), (RAPID_EVENTS, 30)])
def test_erp_epochs_keep_harmonics_unless_events_are_rapid(recording, lowpass):
    assert resolve_study(recording, cleaning={"enabled": True})[0].cleaning.lowpass == lowpass


def test_default_bands_are_limited_to_passband():
    study, findings = resolve_study(replace(LONG_EVENTS, passband=(4, 45)))
    assert study.features.bands == {"theta": (4, 8), "alpha": (8, 14), "beta": (14, 30), "gamma": (30, 45)}
    assert [finding.kind for finding in findings] == ["band", "band"]
    assert "delta (1–4 Hz) is omitted" in findings[0].message
    assert "trimmed to 30–45 Hz" in findings[1].message


def test_default_bands_are_limited_by_nyquist_frequency_and_welch_bins():
    recording = make_recording(make_noise(8, 64), [0], 8.0, sfreq=64)
    study, findings = resolve_study(recording, windows={"length": 0.25}, features={"sets": "psd"})
    assert list(study.features.bands) == ["theta", "alpha", "beta"]
    assert "[1, 4) it contains none" in findings[0].message
    assert np.isfinite(extract_windows([recording], study).features).all()


def test_bands_of_familiarity_paper_are_kept_and_reported():
    recordings = Simulation(subjects=1, trials_per_class=2).make_recordings()
    study, findings = resolve_study(*recordings, **FAMILIARITY_SETTINGS)
    delta_message, gamma_message = (finding.message for finding in findings if finding.kind == "band")
    assert "closed edges [1, 4] it uses only the 4 Hz bin" in delta_message
    assert "entirely outside the passband (1–50 Hz)" in gamma_message
    assert "4 bins at 52–64 Hz" in gamma_message
    features = extract_windows(recordings, study).features
    assert features.shape == (8 * 33, 84)
    assert (features > 0).all()


def test_user_band_without_welch_bin_raises():
    features = FAMILIARITY_SETTINGS["features"] | {"band_edges": "half-open"}
    with pytest.raises(InputError, match=r"delta.*4 Hz apart.*\[1, 4\)"):
        resolve_study(LONG_EVENTS, **FAMILIARITY_SETTINGS | {"features": features})


def test_one_recording_that_lacks_most_channels_raises():
    recordings = [
        make_recording_with_channels("a.edf", EIGHT_CHANNELS),
        make_recording_with_channels("outlier.edf", ("O1", "X")),
        make_recording_with_channels("c.edf", EIGHT_CHANNELS),
    ]
    with pytest.raises(InputError, match=r"outlier\.edf has only 1 of the 8.*'features\.channels': 'O1'"):
        resolve_study(*recordings)
    study, _ = resolve_study(*recordings, features={"channels": "o1"})
    assert study.features.channels == ("O1",)


def test_another_dataset_may_have_far_fewer_channels():
    study, [finding] = resolve_study(
        make_recording_with_channels("a.edf", EIGHT_CHANNELS),
        make_recording_with_channels("b.edf", EIGHT_CHANNELS),
        make_recording_with_channels("c.edf", ("O2", "O1"), identity={"dataset": "headset"}),
    )
    assert study.features.channels == ("O1", "O2")
    assert (finding.kind, finding.severity) == ("channels", "warning")


def test_recordings_without_common_channel_raise():
    with pytest.raises(InputError, match=r"No channel is in every recording.*a\.edf.*b\.edf"):
        resolve_study(
            make_recording_with_channels("a.edf", ("O1",)),
            make_recording_with_channels("b.edf", ("O2", "Cz")),
        )
