"""The counts of the events that are found, matched, dropped and used, and names that are not events."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers.recordings import list_trials, make_noise, make_raw, read_data, write_edf

import eegfold
from eegfold.cli import main

EXPECTED_COUNTS = {
    "a": (12, 12, {"duplicate": 1, "too_short": 1, "bad_segment": 1}, 9),
    "b": (10, 10, {"amplitude": 1}, 9),
    "c": (1, 1, {"not_in_task": 1}, 0),
    "cue": (2, 0, {"not_selected": 2}, 0),
    "BAD_blink": (1, 0, {"technical": 1}, 0),
}
"""For each name, the events that are found, matched, dropped and used."""
OPTIONS = {
    "events": "a,b,c",
    "clean": False,
    "settings": {"tasks": {"main": {"classes": {"a": ["a"], "b": ["b"]}}}, "cleaning": {"reject": 200}},
}


@pytest.fixture
def raw():
    """A recording with one event for each outcome."""
    events = [(1.0 + 2 * index, "ab"[index % 2]) for index in range(20)]
    events += [(1.0, "a"), (44.9, "a"), (42.0, "c"), (0.5, "cue"), (2.5, "cue"), (5.2, "BAD_blink")]
    data = make_noise(n_seconds=45) / 4
    data[:, 730:740] += [[900], [0], [-900]]
    return make_raw(events=events, data=data)


def tabulate_counts(rows):
    return {row.name: (row.found, row.matched, row.dropped, row.used) for row in rows}


def test_inspect_counts_events_before_artifact_rejection(raw):
    counts = tabulate_counts(eegfold.inspect(raw, **OPTIONS).event_counts)
    assert counts == EXPECTED_COUNTS | {"b": (10, 10, {}, 10)}


def test_run_stores_and_reports_event_counts(raw, tmp_path):
    eegfold.run(
        raw,
        out=tmp_path / "out",
        models="lda",
        protocols="trial",
        jobs=1,
        progress=False,
        permutations=0,
        **OPTIONS,
    )
    (task,) = eegfold.load_results(tmp_path / "out").record.tasks
    assert tabulate_counts(task.events) == EXPECTED_COUNTS
    assert {row.name: row.used for row in task.events if row.is_class} == task.classes
    table = pd.read_csv(tmp_path / "out/tables/events.csv")
    assert table["Found"].tolist() == (table.filter(like="Dropped").sum(axis=1) + table["Used"]).tolist()
    assert table["Found"].sum() == len(raw.annotations)


def test_inspect_command_shows_events_of_duplicate_files(tmp_path, capsys):
    write_edf(tmp_path / "a.edf")
    write_edf(tmp_path / "b.edf")
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(tmp_path), "--events", "1=left,2=right"])
    assert "left 4 4 2 2 duplicate (2)" in " ".join(capsys.readouterr().out.split())
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(tmp_path), "--json"])
    row = json.loads(capsys.readouterr().out)["event_counts"][0]
    assert row == {
        "name": "1",
        "is_class": True,
        "found": 4,
        "matched": 4,
        "dropped": {"duplicate": 2},
        "used": 2,
    }


@pytest.mark.parametrize(
    ("names", "n_similar"),
    [(["target/response", "Target_2", "targets"], 2), (["257", "11"], 1), (["Response/R  1", "cue"], 0)],
)
def test_omitted_events_that_resemble_selected_ones_are_counted(names, n_similar):
    events = list(zip(np.arange(1.0, 9), ["target", "1", *names], strict=False))
    findings = read_data(make_raw(events=events), events="target,1").findings
    counts = [finding.details["n_events"] for finding in findings if finding.code == "similar_events_omitted"]
    assert sum(counts) == n_similar


@pytest.mark.parametrize(
    ("file_events", "setting", "onsets"),
    [
        ([], "1=rest,2=task", [0]),
        ([(2.0, "go"), (4.0, "go")], "1=rest,2=task", [0]),
        ([(2.0, "go"), (4.0, "go")], "go,1=rest,2=task", [2, 4]),
        ([(2.0, "1"), (4.0, "2")], "1=rest,2=task", [2, 4]),
    ],
)
def test_events_setting_renames_labels_from_paths(tmp_path, file_events, setting, onsets):
    for label in (1, 2):
        write_edf(tmp_path / f"s_{label}.edf", seed=label, events=file_events)
    source = read_data(tmp_path, pattern="{subject}_{label}.edf", events=setting)
    assert (source.validation_issues, source.findings) == ([], [])
    expected = [[(onset, name) for onset in onsets] for name in ("rest", "task")]
    assert list(map(list_trials, source.recordings)) == expected


def test_labels_that_events_setting_omits_are_counted(tmp_path):
    for label in (1, 2, 3):
        write_edf(tmp_path / f"{label}.edf", seed=label, events=[])
    rows = eegfold.inspect(tmp_path, pattern="{label}.edf", events="1=rest,2=task").event_counts
    assert [(row.name, row.found, row.used) for row in rows] == [("rest", 1, 1), ("task", 1, 1), ("3", 1, 0)]
    (issue,) = read_data(tmp_path, pattern="{label}.edf", events="1=rest,4=task").validation_issues
    assert issue.code == "unknown_event"
    assert "The labels are: 1, 2" in issue.message


def test_each_format_may_spell_the_selected_events_in_its_own_way():
    events = [(1.0, "Stimulus/S  1"), (2.0, "Response/R  1"), (3.0, "Stimulus/S  2")]
    source = read_data([make_raw(), make_raw(seed=1, events=events)], events="1=a,2=b")
    assert list_trials(source.recordings[1]) == [(1, "a"), (3, "b")]
