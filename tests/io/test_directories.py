"""Reading of directories: discovery, path patterns, manifests, event tables and feature files."""

import shutil
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from helpers.recordings import EVENTS, list_trials, make_noise, read_data, write_edf

from eegfold.io.files.pattern import match_paths
from eegfold.utils.errors import InputError


@pytest.fixture
def study_directory(tmp_path):
    for seed, name in enumerate(["S10/day1/a.edf", "S2/day1/a.edf", "S2/day2/a.edf"]):
        write_edf(tmp_path / name, seed)
    return tmp_path


@pytest.fixture
def csv_directory(tmp_path):
    for seed, name in enumerate(["anna/focus_1.csv", "anna/relax_1.csv", "ben/focus 2.csv"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        samples = np.random.default_rng(seed).normal(0, 20, (512, 2))
        pd.DataFrame(samples, columns=["AF7", "AF8"]).to_csv(tmp_path / name, index=False)
    return tmp_path


def get_finding(source, kind, code):
    """Return the only finding of ``kind``, which must have ``code``."""
    (finding,) = [finding for finding in source.findings if finding.kind == kind]
    assert finding.code == code
    return finding


def make_feature_table(seed, **columns):
    values = np.random.default_rng(seed).normal(size=(6, 2))
    return pd.DataFrame(values, columns=["Cz_alpha", "Cz_beta"]).assign(**columns)


@pytest.mark.parametrize(
    ("pattern", "name", "expected_fields"),
    [
        ("S{subject}/*.edf", "S01/x.EDF", {"subject": "01"}),
        ("S{subject}/*.edf", "s01/x.edf", {"subject": "01"}),
        ("*.edf", "a/x.edf", None),
        ("**/{label}/*.edf", "a/b/open/x.edf", {"label": "open"}),
        ("**/*.edf", "x.edf", {}),
        ("{subject}_{label}.edf", "s1_eyes_open.edf", {"subject": "s1", "label": "eyes_open"}),
        ("{subject}/{subject}_*.edf", "a/b_1.edf", None),
        ("{Subject}\\run (?).edf", "a/run (1).edf", {"subject": "a"}),
    ],
)
def test_pattern_extracts_fields(pattern, name, expected_fields):
    assert match_paths(pattern, [name]) == [expected_fields]


def test_pattern_is_case_sensitive_if_any_path_matches():
    assert match_paths("S{subject}/*.edf", ["S1/a.EDF", "scratch/a.edf"]) == [{"subject": "1"}, None]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{subjct}/*", "Did you mean 'subject'"),
        ("{subject/*", "unmatched brace"),
        ("S{subject}*.edf", "starts and ends"),
        ("{subject}{session}.edf", "starts and ends"),
        ("{subject}/*.edf", "matches no file.*S2/day1/a.edf"),
    ],
)
def test_invalid_pattern_raises(study_directory, pattern, message):
    with pytest.raises(InputError, match=message):
        read_data(study_directory, pattern=pattern)


def test_pattern_assigns_identities_in_natural_order(study_directory):
    source = read_data(study_directory, pattern="S{subject}/{session}/*.edf")
    identities = [tuple(recording.identity.values()) for recording in source.recordings]
    assert identities == [("2", "day1"), ("2", "day2"), ("10", "day1")]


def test_no_subject_is_assumed_without_pattern(study_directory):
    (study_directory / "._a.edf").write_bytes(b"resource fork")
    (study_directory / "notes.csv").write_text("a,b\n1,2\n")
    source = read_data(study_directory)
    assert [recording.identity for recording in source.recordings] == [{}] * 3
    assert (
        "pattern='{subject}/{session}/*.edf'" in get_finding(source, "identity", "unknown_subjects").message
    )


def test_result_directory_is_not_read_as_data(study_directory):
    for name in ("run.json", "study.toml", "analyses/copy.edf"):
        path = study_directory / "results" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert len(read_data(study_directory).recordings) == 3


def test_pattern_fields_are_unicode_normalized(tmp_path):
    write_edf(tmp_path / unicodedata.normalize("NFD", "Zoë/öffnen.edf"), 0)
    write_edf(tmp_path / "李/öffnen.edf", 1)
    recordings = read_data(tmp_path, pattern="{subject}/{label}.edf").recordings
    fields = [(recording.identity["subject"], *recording.trials["label"]) for recording in recordings]
    assert fields == [("Zoë", "öffnen"), ("李", "öffnen")]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such a file name")
@pytest.mark.parametrize("pattern", [None, "{subject}.edf"])
def test_non_utf8_file_name_raises(tmp_path, pattern):
    write_edf(tmp_path / "Zo\udceb.edf")
    with pytest.raises(InputError, match=r"Zo\?\.edf is not UTF-8"):
        read_data(tmp_path, pattern=pattern)


def test_missing_or_empty_source_raises(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_data(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no recording"):
        read_data(tmp_path)


def test_label_in_path_makes_recording_one_trial(tmp_path):
    write_edf(tmp_path / "a_Open.edf", 0, events=[])
    write_edf(tmp_path / "b_open.edf", 1)
    for recording in read_data(tmp_path, pattern="{subject}_{label}.edf").recordings:
        assert recording.trials.to_dict("records") == [{"onset": 0, "duration": 10, "label": "Open"}]
        assert not recording.event_locked
    source = read_data(tmp_path, pattern="{subject}_{label}.edf", events="1")
    assert [list_trials(recording) for recording in source.recordings] == [[(1, "Open"), (5, "Open")]]
    assert "a_Open.edf" in get_finding(source, "files", "recordings_without_trials").message


@pytest.mark.parametrize(("name", "severity"), [("S2/day2/b.edf", "warning"), ("S10/day1/b.edf", "serious")])
def test_duplicate_file_is_read_once(study_directory, name, severity):
    shutil.copy(study_directory / "S2/day1/a.edf", study_directory / name)
    source = read_data(study_directory, pattern="{subject}/{session}/*.edf")
    finding = get_finding(source, "duplicate", "duplicate_file")
    assert (len(source.recordings), len(source.hashes), finding.severity) == (3, 4, severity)
    assert name in finding.message


def test_manifest_with_one_row_per_file(study_directory):
    (study_directory / "list.csv").write_text(
        "Path;Subject;Group\nS2\\day1\\a.edf;02;patient\nS10/day1/a.edf;10;control\n"
    )
    source = read_data(study_directory, manifest="list.csv", label="group")
    assert [(recording.identity, list_trials(recording)) for recording in source.recordings] == [
        ({"subject": "02"}, [(0, "patient")]),
        ({"subject": "10"}, [(0, "control")]),
    ]
    assert "list.csv" in source.hashes
    assert "S2/day2/a.edf" in get_finding(source, "files", "files_not_in_manifest").message
    recording = read_data(study_directory, manifest="list.csv").recordings[0]
    assert (list_trials(recording), set(recording.trials["Group"])) == (EVENTS, {"patient"})
    issue = read_data(study_directory, manifest="list.csv", label="grup").validation_issues[0]
    assert (issue.code, issue.settings) == ("unknown_label_column", ("source.label",))
    assert "Group" in issue.message


def test_manifest_with_one_row_per_event(study_directory):
    (study_directory / "list.csv").write_text(
        "path,onset,duration,label,subject,session,stimulus,rating\n"
        "S2/day1/a.edf,6,2,bad,x,pm,clip2,3\n"
        "S2/day1/a.edf,2,2.5,good,x,am,clip1,7\n"
        "S2/day1/a.edf,60,2,good,x,am,clip3,7\n"
    )
    source = read_data(study_directory, manifest=str(study_directory / "list.csv"))
    morning, evening = source.recordings
    assert (morning.identity, evening.identity["session"]) == ({"subject": "x", "session": "am"}, "pm")
    assert morning.trials.to_dict("records") == [
        {"onset": 2, "duration": 2.5, "label": "good", "stimulus": "clip1", "rating": 7}
    ]
    assert list_trials(evening) == [(6, "bad")]
    assert "1 listed event" in get_finding(source, "events", "events_out_of_range").message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,label\na,b\n", "no 'path' column"),
        ("path,label\nS3/a.edf,x\n", "do not exist: S3/a.edf"),
        ("path,label\nS2/day1/a.edf,x\nS2/day1/a.edf,y\n", "each needs an 'onset'"),
        ("path,onset,label\nS2/day1/a.edf,soon,x\n", "'soon' is not a valid onset"),
    ],
)
def test_invalid_manifest_raises(study_directory, content, message):
    (study_directory / "list.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_data(study_directory, manifest="list.csv")


def test_adjacent_event_table_is_read(tmp_path):
    write_edf(tmp_path / "a.edf")
    (tmp_path / "a_events.csv").write_text("onset,label,block,trial\n2,x,1,1\n4,y,1,1\n6,x,2,1\n")
    (recording,) = read_data(tmp_path, events="x,y").recordings
    assert list(recording.trials["block"]) == ["a.edf/1", "a.edf/1", "a.edf/2"]
    assert list(recording.trials["trial"]) == ["1:x", "1:y", "1"]


def test_sample_tables_take_labels_from_paths(tmp_path):
    for seed, name in enumerate(["a_rest.csv", "a_task.csv"]):
        pd.DataFrame(make_noise(seed).T, columns=["Fp1", "Cz", "O1"]).to_csv(tmp_path / name, index=False)
    source = read_data(tmp_path, pattern="{subject}_{label}.csv", sfreq=100)
    assert source.validation_issues == []
    assert [list_trials(recording) for recording in source.recordings] == [[(0, "rest")], [(0, "task")]]
    issue = read_data(tmp_path, pattern="{subject}_{label}.csv").validation_issues[0]
    assert "source.sfreq" in issue.settings
    assert "sfreq=" in issue.message


def test_feature_files_are_joined_by_feature_name(tmp_path):
    columns = {"trial": [1, 1, 2, 2, 3, 3], "label": list("aabbaa")}
    make_feature_table(0, **columns).to_csv(tmp_path / "s1.csv", index=False)
    make_feature_table(1, **columns).iloc[:, ::-1].to_csv(tmp_path / "s2.csv", index=False)
    shutil.copy(tmp_path / "s1.csv", tmp_path / "s3.csv")
    source = read_data(tmp_path, pattern="{subject}.csv")
    metadata = source.windows.rows
    expected = pd.concat([make_feature_table(0), make_feature_table(1)])
    np.testing.assert_allclose(source.windows.features, expected, rtol=1e-6)
    assert list(metadata["subject"]) == ["s1"] * 6 + ["s2"] * 6
    # Both files number their trials 1 to 3, which does not imply shared stimuli.
    assert (metadata["trial"].nunique(), metadata["stimulus"].notna().sum()) == (6, 0)
    assert get_finding(source, "duplicate", "duplicate_file").severity == "serious"


def test_trial_in_two_feature_files_is_not_split(tmp_path):
    for seed, name in enumerate(["train.csv", "test.csv"]):
        table = make_feature_table(seed, subject="s1", trial=[1, 1, 2, 2, 3, 3], label=list("aabbaa"))
        table.to_csv(tmp_path / name, index=False)
    source = read_data(tmp_path)
    assert source.windows.rows["trial"].nunique() == 3
    assert get_finding(source, "identity", "trials_span_files").severity == "warning"


def test_feature_files_take_labels_from_paths(tmp_path):
    make_feature_table(0).to_csv(tmp_path / "x.csv", index=False)
    make_feature_table(1).to_csv(tmp_path / "y.csv", index=False)
    issue = read_data(tmp_path).validation_issues[0]
    assert issue.code == "missing_label_column"
    assert "no 'label' column" in issue.message
    windows = read_data(tmp_path, pattern="{label}.csv", events="y=yes").windows
    assert list(windows.rows["label"]) == ["yes"] * 6
    make_feature_table(2, O1_alpha=np.linspace(0, 1, 6) ** 2).to_csv(tmp_path / "z.csv", index=False)
    with pytest.raises(InputError, match="different features: o1_alpha"):
        read_data(tmp_path, pattern="{label}.csv")


@pytest.mark.parametrize(
    "notes", [b"Ben moved a lot\nask, at 12, about it\nredo\n", b"", b"Chlo\xe9 was tired"]
)
def test_text_notes_next_to_tables_are_skipped(csv_directory, notes):
    (csv_directory / "notes.txt").write_bytes(notes)
    (csv_directory / "ben/focus 2.csv").rename(csv_directory / "ben/focus.txt")
    source = read_data(csv_directory, sfreq=256)
    assert [name for name in source.hashes if name.endswith(".txt")] == ["ben/focus.txt"]
    assert "notes.txt" in get_finding(source, "files", "text_files_ignored").message


def test_file_not_matching_pattern_gives_warning(csv_directory):
    source = read_data(csv_directory, sfreq=256, pattern="{subject}/{label}_*.csv")
    finding = get_finding(source, "files", "files_not_matched")
    assert finding.severity == "warning"
    assert "ben/focus 2.csv" in finding.message
