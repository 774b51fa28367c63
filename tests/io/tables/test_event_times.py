"""Manifests and event tables give onsets and durations under the same names and units."""

import pytest
from helpers.recordings import write_edf

from eegfold.api.sources import read_source
from eegfold.config.source import SourceSettings
from eegfold.utils.errors import InputError


@pytest.fixture(params=["manifest", "event table"])
def read_trials(request, tmp_path):
    """A function that reads the trials of a recording from a header and two rows of times."""
    write_edf(tmp_path / "a.edf")

    def read_rows(header, first_row, second_row, **settings):
        lines = [f"{header},label", f"{first_row},joy", f"{second_row},fear"]
        if request.param == "manifest":
            lines = [f"path,{lines[0]}", *(f"a.edf,{line}" for line in lines[1:])]
            settings["manifest"] = "list.csv"
        (tmp_path / settings.get("manifest", "a_events.csv")).write_text("\n".join(lines))
        return read_source(tmp_path, SourceSettings(events="joy,fear", **settings)).recordings[0].trials

    return read_rows


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        (("onset,duration_s", "1,1.5", "4,2"), {}),
        (("onset (s),Duration [ms]", "1,1500", "4,2000"), {}),
        (("onset,end", "1,2.5", "4,6"), {}),
        (("StartTimeMs,stop", "1000,2500", "4000,6000"), {}),
        (("onset_sample,onset_sec,offset_sec", "100,1,2.5", "400,4,6"), {}),
        (
            ("cue (ms),response (s),duration", "1000,2.5,9", "4000,6,9"),
            {"onset": "cue (ms)", "stop": "response (s)"},
        ),
    ],
)
def test_time_columns_are_converted_to_seconds(read_trials, rows, columns):
    trials = read_trials(*rows, columns=columns)
    assert trials[["onset", "duration", "label"]].to_numpy().tolist() == [[1, 1.5, "joy"], [4, 2, "fear"]]


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        (("onset,duration", "1,1", ",1"), {}, "line 3: the event has no onset"),
        (("onset,duration", "1,1", "late,1"), {}, "line 3: 'late' is not a valid onset"),
        (("onset,end", "1,2", "4,3"), {}, "line 3: 3 in column 'end' precedes the onset"),
        (("onset_ms,duration", "1000,2", "4000,2"), {}, "unit of 'duration' is ambiguous"),
        (("onset_samples,duration", "100,2", "400,2"), {}, "counts samples"),
        (("onset,duration", "1,2", "4,2"), {"duration": "length"}, "no column 'length'"),
    ],
)
def test_invalid_times_raise_with_their_cause(read_trials, rows, columns, message):
    with pytest.raises(InputError, match=message):
        read_trials(*rows, columns=columns)


def test_bids_event_with_unknown_onset_is_dropped_and_reported(tmp_path):
    write_edf(tmp_path / "sub-01_task-a_eeg.edf")
    (tmp_path / "sub-01_task-a_events.tsv").write_text("onset\tcondition\n1\tjoy\nn/a\tjoy\n4\tfear\n")
    source = read_source(tmp_path, SourceSettings(events="joy,fear"))
    assert source.recordings[0].trials[["onset", "label"]].to_numpy().tolist() == [[1, "joy"], [4, "fear"]]
    assert "unknown_onsets" in [finding.code for finding in source.findings]
