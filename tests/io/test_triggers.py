"""Decoding of trigger channels and marker columns."""

import edfio
import numpy as np
import pandas as pd
import pytest
from helpers.recordings import EVENTS, SFREQ, list_trials, make_noise, make_raw, read_data
from pydantic import ValidationError

from eegfold.config.source import SourceSettings
from eegfold.io.triggers import find_trigger_events
from eegfold.utils.errors import InputError


def make_codes(pulses, idle_code=0):
    """Create 10 s of codes in which pulse ``i``, a list of samples, starts at ``1 + 2 * i`` seconds."""
    codes = np.full(10 * SFREQ, idle_code)
    for index, pulse in enumerate(pulses):
        start = (1 + 2 * index) * SFREQ
        codes[start : start + len(pulse)] = pulse
    return codes


def make_source(kind, codes):
    if kind == "table":
        times = np.arange(len(codes)) / SFREQ
        return pd.DataFrame({"time": times, "Cz": make_noise()[0], "Pz": make_noise()[1], "marker": codes})
    data = np.vstack([make_noise(n_channels=1), codes * 1e6])
    return make_raw(channels=["Cz", "STI"], types=["eeg", "stim"], events=[], data=data)


@pytest.mark.parametrize("kind", ["raw", "table"])
@pytest.mark.parametrize(
    ("pulses", "idle_code", "settings", "expected"),
    [
        ([[1] * 5, [1, 3, 3, 3], [3, 3, 3, 2], [1, 3, 7, 7, 7, 6, 4]], 0, {}, ["1", "3", "3", "7"]),
        ([[1] * 3, [3, 2, 2, 2, 254], [1] * 3], 255, {}, ["1", "2", "1"]),
        ([[129] * 3, [130] * 3], 128, {}, ["1", "2"]),
        ([[129] * 3, [130] * 3], 128, {"events": "129,130"}, ["129", "130"]),
        ([[257] * 3, [2, 2, 258, 258, 2, 2]], 0, {"trigger_mask": "0xFF"}, ["1", "2"]),
    ],
    ids=["transients", "idle high", "unconnected line", "unconnected line requested", "mask"],
)
def test_each_pulse_is_one_event(kind, pulses, idle_code, settings, expected):
    source = make_source(kind, make_codes(pulses, idle_code))
    (recording,) = read_data(source, **{"events": sorted(set(expected))} | settings).recordings
    assert list_trials(recording) == [(1 + 2 * index, name) for index, name in enumerate(expected)]
    assert sum(recording.events.values()) == len(expected)


@pytest.mark.parametrize(
    ("pulses", "expected"),
    [
        ([[1] * 3, [8] * 3, [1, 1, 9, 9, 1, 1], [1, 1, 9, 9, 8, 8]], [1, 8, 1, 8, 1, 8]),
        ([[1, 1, 3, 3, 2, 2], [1, 1, 3, 3, 2, 2]], [1, 3, 2, 1, 3, 2]),
        ([[1, 3], [3, 1]], [1, 3, 3, 1]),
        ([[1, 1, 3, 3, 1, 1], [2, 2], [1, 1, 5, 5, 1, 1], [4, 4]], [1, 3, 2, 1, 5, 4]),
        ([[1] * 3, [1, 1, 9, 9, 1, 1], [2, 2, 10, 10, 2, 2]], [1, 1, 9, 2, 10]),
        ([[3] * 3 + [5] * 3, [11] * 3 + [13] * 3, [3], [5]], [3, 5, 11, 13, 3, 5]),
    ],
    ids=[
        "independent bits",
        "consecutive codes",
        "consecutive single samples",
        "stimulus within a fixation",
        "response only within stimuli",
        "shared bits",
    ],
)
def test_adjacent_codes_are_separated(pulses, expected):
    assert find_trigger_events(make_codes(pulses), SFREQ, SourceSettings())[1].tolist() == expected


@pytest.mark.parametrize(
    ("states", "lengths"),
    [
        ([1, 2, 1], [5000, 1000, 5000]),
        ([1, 2, 1], [900, 150, 900]),
        ([-1, 1, -1], [500, 300, 500]),
        ([200, 201, 200, 202], [900, 300, 900, 300]),
    ],
)
def test_dominant_state_is_not_the_idle_level(states, lengths):
    assert find_trigger_events(np.repeat(states, lengths), SFREQ, SourceSettings())[1].tolist() == states


@pytest.mark.parametrize(
    ("first_pulses", "expected"),
    [([[5], [0], [5]], {"DIN1/5": 2, "DIN2/5": 1}), ([[1], [0], [2]], {"1": 1, "2": 1})],
    ids=["one line per channel", "whole port"],
)
def test_several_stim_channels(first_pulses, expected):
    data = np.vstack([make_noise(n_channels=1), make_codes(first_pulses) * 1e6, make_codes([[0], [5]]) * 1e6])
    raw = make_raw(channels=["Cz", "DIN1", "DIN2"], types=["eeg", "stim", "stim"], events=[], data=data)
    assert read_data(raw).recordings[0].events == expected


def test_state_that_recurs_after_a_long_state_is_an_event():
    codes = np.repeat([0, 1, 3, 1, 0], 5 * SFREQ)
    assert find_trigger_events(codes, SFREQ, SourceSettings())[1].tolist() == [1, 3, 1]


def test_cell_with_several_events_is_split():
    markers = make_codes([]).astype(object)
    markers[[100, 300, 500]] = ["769:33025", "770", "769"]
    (recording,) = read_data(make_source("table", markers.astype(str)), events="769,770").recordings
    assert list_trials(recording) == [(1, "769"), (3, "770"), (5, "769")]
    assert recording.events["33025"] == 1


def write_edf_with_markers(path, name, marker_sfreq=SFREQ):
    codes = np.zeros(10 * marker_sfreq)
    for onset, code in EVENTS:
        codes[int(onset * marker_sfreq)] = int(code)
    limits = {"physical_range": (0, 1000), "digital_range": (0, 1000)}
    signals = [
        edfio.EdfSignal(make_noise()[0], SFREQ, label="Cz", physical_dimension="uV"),
        edfio.EdfSignal(codes, marker_sfreq, label=name, physical_dimension="uV", **limits),
    ]
    edfio.Edf(signals).write(path)
    return path


@pytest.mark.parametrize(
    ("name", "marker_sfreq", "columns"),
    [("MARKER", SFREQ, {}), ("Pz", SFREQ, {"marker": "pz"}), ("DC1", 20, {"marker": "DC1"})],
)
def test_any_channel_can_be_the_trigger(tmp_path, name, marker_sfreq, columns):
    path = write_edf_with_markers(tmp_path / "a.edf", name, marker_sfreq)
    source = read_data(path, columns=columns)
    assert source.validation_issues == []
    assert list_trials(source.recordings[0]) == EVENTS
    assert source.recordings[0].channels == ("Cz",)


def test_requested_codes_are_kept_beside_annotations_with_other_names():
    raw = make_source("raw", make_codes([[1], [2]]))
    raw.annotations.append([1, 3], 0, ["left", "right"])
    assert list_trials(read_data(raw, events="1,2").recordings[0]) == [(1, "1"), (3, "2")]


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"columns": {"marker": "TRIG"}}, "unknown_marker_channel"),
        ({"trigger_mask": 3}, "unused_trigger_mask"),
    ],
)
def test_trigger_setting_without_effect_is_reported(settings, code):
    assert [issue.code for issue in read_data(make_raw(), **settings).validation_issues] == [code]


def test_signal_named_as_trigger_raises():
    with pytest.raises(InputError, match=r"'Cz'.* continuous signal"):
        read_data(make_raw(), columns={"marker": "Cz"})


@pytest.mark.parametrize("mask", [0, -1, "low"])
def test_invalid_mask_is_rejected(mask):
    with pytest.raises(ValidationError):
        SourceSettings(trigger_mask=mask)


def test_marker_may_name_the_labels_of_an_array_of_trials(tmp_path):
    data = make_noise(n_seconds=4).reshape(4, 3, SFREQ)
    np.savez(tmp_path / "a.npz", data=data, port=[1, 2, 1, 2], sfreq=SFREQ)
    source = read_data(tmp_path / "a.npz", columns={"marker": "port"}, axes="trials,channels,samples")
    assert source.validation_issues == []
    assert source.recordings[0].trials["label"].tolist() == ["1", "2", "1", "2"]
