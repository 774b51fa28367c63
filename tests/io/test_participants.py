"""Participants tables, and the further columns that reach the windows."""

import numpy as np
import pandas as pd
import pytest
from helpers.recordings import CHANNELS, EVENTS, list_trials, make_noise, read_data, write_edf

import eegfold
from eegfold.io.files.participants import match_subjects

PARTICIPANTS = "Participant,group,site,age\nS1,patient,north,31\nS2,control,south,45\n"
PATTERN = "S{subject}_*.edf"


@pytest.fixture
def data_directory(tmp_path):
    for seed, name in enumerate(["S01_run1.edf", "S01_run2.edf", "S02_run1.edf"]):
        write_edf(tmp_path / name, seed)
    return tmp_path


def load_rows(source, **options):
    return eegfold.load(source, clean=False, progress=False, jobs=1, **options).rows


def list_distinct_rows(rows, *columns):
    return rows[list(columns)].drop_duplicates().to_numpy().tolist()


@pytest.mark.parametrize(
    ("name", "manifest"),
    [("people.csv", "people.csv"), ("Participants.csv", None), ("participants.csv", "participants.csv")],
)
def test_participant_columns_reach_the_windows(data_directory, name, manifest):
    (data_directory / name).write_text(PARTICIPANTS)
    rows = load_rows(data_directory, pattern=PATTERN, manifest=manifest, label="group")
    assert list_distinct_rows(rows, "subject", "label", "site", "age", "run") == [
        ["01", "patient", "north", 31, "1"],
        ["01", "patient", "north", 31, "2"],
        ["02", "control", "south", 45, "1"],
    ]


def test_columns_of_manifests_patterns_and_bids_reach_the_windows(tmp_path):
    write_edf(tmp_path / "north/sub-01/eeg/sub-01_task-x_run-02_eeg.edf")
    (tmp_path / "north/participants.tsv").write_text("participant_id\tsex\tduration\nsub-01\tF\t12\n")
    (tmp_path / "list.csv").write_text("path,device\nnorth/sub-01/eeg/sub-01_task-x_run-02_eeg.edf,amp1\n")
    rows = load_rows(tmp_path, manifest="list.csv", pattern="{site}/**/*.edf")
    columns = ("site", "device", "sex", "run", "duration_in_table")
    assert list_distinct_rows(rows, *columns) == [["north", "amp1", "F", "02", 12]]


def test_run_column_of_a_manifest_reaches_the_windows(tmp_path):
    write_edf(tmp_path / "a.edf")
    (tmp_path / "list.csv").write_text("path,subject,run\na.edf,s1,3\n")
    assert set(load_rows(tmp_path, manifest="list.csv")["run"].astype("str")) == {"3"}


@pytest.mark.parametrize(
    ("subjects", "listed_subjects", "expected"),
    [
        (["01", "Anna"], ["sub-01", "anna"], ["01", "Anna"]),
        (["S01", "2"], ["1", "P02"], ["S01", "2"]),
        (["P01", "C01"], ["1"], []),
        (["1"], ["P01", "C01"], []),
        (["P01"], ["C01"], []),
        (["1", "01"], ["01"], ["01"]),
    ],
)
def test_subjects_match_only_if_unambiguous(subjects, listed_subjects, expected):
    assert list(match_subjects(subjects, listed_subjects)) == expected


def test_subject_without_row_gets_no_label_from_its_events(data_directory):
    (data_directory / "people.csv").write_text("subject,label\n1,patient\n3,control\n")
    source = read_data(data_directory, pattern=PATTERN, manifest="people.csv")
    assert [list_trials(recording) for recording in source.recordings] == [[(0, "patient")]] * 2
    assert "subjects_not_in_participants" in [finding.code for finding in source.findings]
    assert (
        read_data(data_directory, manifest="people.csv").validation_issues[0].code
        == "participants_without_subjects"
    )


def test_found_table_does_not_replace_event_classes(data_directory):
    (data_directory / "participants.csv").write_text("subject,label\n1,patient\n2,control\n")
    recording = read_data(data_directory, pattern=PATTERN).recordings[0]
    assert (list_trials(recording), set(recording.trials["label_in_table"])) == (EVENTS, {"patient"})


def test_rows_are_joined_by_session_or_reported_as_conflicting(data_directory):
    (data_directory / "participants.csv").write_text("subject,visit,drug\n1,1,on\n1,2,off\n2,1,off\n")
    source = read_data(data_directory, pattern="S{subject}_run{session}.edf", label="drug")
    assert [recording.trials["label"][0] for recording in source.recordings] == ["on", "off", "off"]
    source = read_data(data_directory, pattern=PATTERN, label="drug")
    assert [recording.name for recording in source.recordings] == ["S02_run1.edf"]
    assert "conflicting_participant_rows" in [finding.code for finding in source.findings]


def test_table_is_joined_to_the_subjects_of_manifest_events(data_directory):
    (data_directory / "participants.csv").write_text(PARTICIPANTS)
    (data_directory / "list.csv").write_text(
        "path,onset,label,subject\nS01_run1.edf,1,x,S2\nS01_run1.edf,5,y,S1\n"
    )
    source = read_data(data_directory, manifest="list.csv")
    assert [recording.trials["site"][0] for recording in source.recordings] == ["south", "north"]


@pytest.mark.parametrize("is_feature_table", [True, False])
def test_table_is_joined_to_a_subject_column(tmp_path, is_feature_table):
    columns = [f"{name}_alpha" for name in CHANNELS] if is_feature_table else CHANNELS
    table = pd.DataFrame(make_noise().T, columns=columns).assign(subject=np.repeat(["s2", "s1"], 500))
    table.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "people.csv").write_text(PARTICIPANTS)
    options = {} if is_feature_table else {"sfreq": 100}
    rows = load_rows(tmp_path / "data.csv", manifest=tmp_path / "people.csv", label="group", **options)
    assert list_distinct_rows(rows, "subject", "label", "age") == [
        ["s2", "control", 45],
        ["s1", "patient", 31],
    ]
