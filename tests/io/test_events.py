"""Parsing and matching of event names, and inference of the classes."""

import numpy as np
import pytest
from helpers.recordings import EVENTS, list_trials, make_noise, make_raw, read_data
from pydantic import ValidationError

from eegfold.config.source import SourceSettings
from eegfold.io.events import match_events
from eegfold.utils.options import use_interface


def test_events_setting_is_parsed_from_text():
    assert SourceSettings(events="T1=left, T2 = right,").events == {"T1": "left", "T2": "right"}
    assert SourceSettings(events="T1,T2").events == {"T1": "T1", "T2": "T2"}
    assert SourceSettings(events={1: 0}).events == {"1": "0"}


@pytest.mark.parametrize("events", ["T1=", "=left", "T1=a,T1=b", ""])
def test_invalid_events_setting_is_rejected(events):
    with pytest.raises(ValidationError):
        SourceSettings(events=events)


@pytest.mark.parametrize(
    ("requested", "expected"),
    [
        ("1", ["Stimulus/S  1"]),
        ("s1", ["Stimulus/S  1"]),
        ("Stimulus/S 1", ["Stimulus/S  1"]),
        ("R1", ["Response/R  1"]),
        ("10", ["Stimulus/S 10"]),
        ("7", ["7.0"]),
        ("left", ["audio/left", "visual/left"]),
        ("a", ["a"]),
        ("0", []),
    ],
)
def test_requested_names_match_events(requested, expected):
    names = ["Stimulus/S  1", "Stimulus/S 10", "Response/R  1", "7.0", "audio/left", "visual/left", "a", "A"]
    assert match_events({requested: "x"}, names) == {requested: expected}


def test_recurring_events_are_inferred_as_classes():
    source = read_data(make_raw(events=[*EVENTS, (0.0, "New Segment/"), (8.0, "BAD_blink")]))
    assert source.validation_issues == []
    assert [finding.code for finding in source.findings] == ["inferred_event_classes"]
    assert list_trials(source.recordings[0]) == EVENTS
    assert source.recordings[0].events == {"New Segment/": 1, "1": 2, "2": 2, "BAD_blink": 1}


@pytest.mark.parametrize(
    "extra_events", [[(0.5, "calibration")], [(1.5, "response"), (3.5, "response")], [(1.0, "3"), (3.0, "3")]]
)
def test_ambiguous_events_are_listed_in_issue(extra_events):
    (issue,) = read_data(make_raw(events=[*EVENTS, *extra_events])).validation_issues
    assert issue.code == "ambiguous_event_classes"
    assert "source.events" in issue.settings
    assert "events=" in issue.message
    assert f"1 (2), 2 (2), {extra_events[0][1]} (" in issue.message


@pytest.mark.parametrize(("interface", "option"), [("python", "events="), ("cli", "--events")])
def test_unknown_event_is_reported(interface, option):
    with use_interface(interface):
        (issue,) = read_data(make_raw(), events="1=a,9=b").validation_issues
    assert (issue.code, issue.settings) == ("unknown_event", ("source.events",))
    assert issue.message == f"{option} names 9, which no recording has. The events are: 1 (2), 2 (2)."


def test_missing_events_are_reported():
    issue = read_data(make_raw(events=[])).validation_issues[0]
    assert issue.code == "no_events"
    assert "No events" in issue.message


def test_requested_event_named_bad_is_a_class():
    (recording,) = read_data(make_raw(events=[(1.0, "good"), (2.0, "bad")]), events="good,bad").recordings
    assert list_trials(recording) == [(1, "good"), (2, "bad")]
    assert len(recording.load().bad_intervals) == 0


@pytest.mark.parametrize(
    ("channel", "idle_code", "offset"), [("STI 014", 0, 0), ("STI", 255, 0), ("Status", 0, 0x1FF00)]
)
@pytest.mark.parametrize("is_annotated", [False, True])
def test_triggers_become_events(channel, idle_code, offset, is_annotated):
    codes = np.full(1000, idle_code)
    for onset, code in EVENTS:
        codes[int(onset * 100) : int(onset * 100) + 5] = int(code)
    data = np.vstack([make_noise(n_channels=1), (codes + offset) * 1e6])
    events = EVENTS if is_annotated else []
    raw = make_raw(channels=["Cz", channel], types=["eeg", "stim"], events=events, data=data, first_samp=77)
    assert list_trials(read_data(raw).recordings[0]) == EVENTS
