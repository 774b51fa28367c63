"""Reading and writing of feature tables."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.containers.quality import RecordingQuality
from eegfold.io.tables.reader import read_feature_frame, read_table_source
from eegfold.io.tables.writer import write_features
from eegfold.utils.errors import InputError
from eegfold.utils.options import use_interface

FEATURES = ["Fp1_alpha", "T3_beta_psd", "ratio"]
N_ROWS = 48


@pytest.fixture
def frame():
    """Three subjects with four trials of four windows each."""
    values = np.random.default_rng(0).normal(size=(N_ROWS, 3))
    return pd.DataFrame(
        {
            "subject": np.repeat(["01", "1", "10"], 16),
            "trial": np.tile(np.repeat([1, 2, 3, 4], 4), 3),
            "label": np.tile(np.repeat(["None", "NA"], 4), 6),
            **dict(zip(FEATURES, values.T, strict=True)),
        }
    )


@pytest.fixture
def windows(frame):
    """Windows whose metadata includes text that a spreadsheet would evaluate as a formula."""
    frame = frame.assign(
        start=np.arange(N_ROWS) / 2,
        stop=np.arange(N_ROWS) / 2 + 1,
        label=np.tile(np.repeat(["-1", "=1+1"], 4), 6),
        fun=np.random.default_rng(3).random(N_ROWS),
        GroupID=np.repeat(["@a", "'=b"], 24),
    )
    windows = read_source(frame, task_columns=["fun", "GroupID"]).windows
    return replace(windows, rows=windows.rows.assign(GroupID=frame["GroupID"]))


def read_source(source, task_columns=(), **settings):
    return read_table_source(source, "t.csv", SourceSettings(**settings), task_columns)


def get_feature_names(source):
    return source.windows.columns["name"].tolist()


def write_parquet_with_metadata(frame, path, document):
    frame.attrs = {"eegfold": json.dumps(document)}
    frame.to_parquet(path)
    return path


def test_read_file_returns_windows_with_identities(frame, tmp_path):
    header = {"subject": "Participant ID", "trial": "trial_id", "label": "LABEL"}
    frame.rename(columns=header).to_csv(tmp_path / "t.csv", sep=";", decimal=",")
    source = read_source(tmp_path / "t.csv")
    windows = source.windows
    np.testing.assert_array_equal(windows.features, frame[FEATURES].to_numpy(np.float32))
    assert windows.rows["subject"].tolist() == frame["subject"].tolist()
    assert windows.rows["label"].tolist() == frame["label"].tolist()
    assert windows.rows["trial"].nunique() == 12
    assert windows.columns.fillna("").to_numpy().tolist() == [
        ["Fp1_alpha", "Fp1", "alpha", ""],
        ["T3_beta_psd", "T7", "beta", "psd"],
        ["ratio", "", "", ""],
    ]
    assert not source.validation_issues


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("Unnamed: 0", np.arange(N_ROWS)[::-1]),
        ("id", np.random.default_rng(1).permutation(N_ROWS)),
        ("k", np.arange(N_ROWS) + 100),
        ("step", np.tile(np.arange(4), 12)),
        ("elapsed", np.cumsum(np.random.default_rng(1).random(N_ROWS))),
        ("EventTime", np.random.default_rng(1).random(N_ROWS)),
        ("valence", np.random.default_rng(1).random(N_ROWS)),
        ("enjoyed", np.repeat(np.random.default_rng(1).random(12), 4)),
        ("group", np.repeat([1, 2, 1], 16)),
        ("code", np.tile(np.repeat([7.5, 3], 4), 6)),
        ("Cz_gamma", np.tile(np.repeat([0, 1], 4), 6)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_metadata_column_is_excluded_from_features_and_reported(frame, column, values):
    frame = frame.assign(**{column: values})
    source = read_source(frame)
    assert get_feature_names(source) == FEATURES
    np.testing.assert_array_equal(source.windows.rows[column], values)
    assert source.findings[0].code == "columns_not_features"
    assert column in source.findings[0].message
    assert not source.validation_issues
    assert column in get_feature_names(read_source(frame, columns={"features": column}))


def test_counts_and_constants_are_features(frame):
    rng = np.random.default_rng(2)
    columns = {"peaks": rng.poisson(0.2, N_ROWS), "flat": 0.0, "epoch_mean": rng.normal(size=N_ROWS).round(2)}
    assert get_feature_names(read_source(frame.assign(**columns))) == [*FEATURES, *columns]


def test_slowly_changing_integer_column_is_a_feature(frame):
    peak = np.repeat([10, 9, 10, 11, 9, 10, 8, 9], 6)
    assert get_feature_names(read_source(frame.assign(peak=peak))) == [*FEATURES, "peak"]


def test_split_column_defines_given_folds_only_without_trials(frame):
    frame = frame.assign(split=np.where(frame["trial"] > 3, "test", "train"))
    with_trials = read_source(frame)
    assert not with_trials.validation_issues
    assert "given_fold" not in with_trials.windows.rows
    without_trials = read_source(frame.drop(columns="trial"))
    assert "given_fold" in without_trials.windows.rows
    assert [finding.code for finding in without_trials.findings] == ["given_fold_column"]


def test_two_fold_columns_are_validation_issues(frame):
    frame = frame.drop(columns="trial").assign(fold=np.arange(N_ROWS) % 5 * 7 % 3, cv=np.arange(N_ROWS) % 2)
    issues = read_source(frame).validation_issues
    assert [(issue.code, issue.settings) for issue in issues] == [
        ("ambiguous_fold_column", ("source.columns",))
    ] * 2
    assert not read_source(frame, columns={"fold": "cv"}).validation_issues


@pytest.mark.parametrize("column", ["GroupID", "chunk"])
def test_unmapped_group_is_a_validation_issue_until_it_has_a_role(frame, column):
    frame = frame.drop(columns="trial").assign(**{column: np.repeat(np.arange(12), 4)})
    source = read_source(frame)
    assert get_feature_names(source) == FEATURES
    issue = source.validation_issues[0]
    assert (issue.code, issue.settings) == ("unmapped_group_column", ("source.columns",))
    assert f"settings={{'source.columns.trial': '{column}'}}" in issue.message
    with use_interface("cli"):
        assert f"--set source.columns.trial={column}" in read_source(frame).validation_issues[0].message

    as_trial = read_source(frame, columns={"trial": column.lower()})
    assert (as_trial.validation_issues, as_trial.windows.rows["trial"].nunique()) == ([], 12)
    as_info = read_source(frame, columns={"info": column})
    assert (as_info.validation_issues, get_feature_names(as_info)) == ([], FEATURES)


def test_text_group_in_shuffled_rows_is_a_validation_issue(frame):
    frame = frame.rename(columns={"subject": "volunteer_id"}).drop(columns="trial")
    frame["volunteer_id"] = "p" + frame["volunteer_id"]
    assert "volunteer_id" in read_source(frame.sample(frac=1, random_state=0)).validation_issues[0].message


def test_task_columns_and_text_columns_become_metadata(frame):
    source = read_feature_frame(frame.assign(note="ok"), "t", SourceSettings(), task_columns=["Ratio"])
    assert get_feature_names(source) == FEATURES[:2]
    assert source.windows.rows.columns[-2:].tolist() == ["ratio", "note"]


def test_path_column_is_the_recording_unless_it_is_unique(frame):
    file_per_subject = read_source(frame.assign(filename=frame["subject"] + ".edf")).windows.rows
    assert (file_per_subject["recording"].nunique(), file_per_subject["trial"].nunique()) == (3, 12)
    file_per_window = read_source(frame.assign(filename=[f"{index}.npy" for index in range(N_ROWS)]))
    assert (file_per_window.validation_issues, file_per_window.windows.rows["trial"].nunique()) == ([], 12)


def test_label_setting_selects_the_label_column(frame):
    metadata = read_source(frame, label="SUBJECT").windows.rows
    assert metadata["label"].tolist() == metadata["subject"].tolist() == frame["subject"].tolist()
    assert metadata["label_in_table"].tolist() == frame["label"].tolist()


def test_label_column_is_optional(frame):
    source = read_source(frame.drop(columns="label"))
    assert source.windows.rows["label"].isna().all()
    assert not source.validation_issues


def test_unknown_declared_column_is_a_validation_issue(frame):
    [issue] = read_source(frame, label="mood").validation_issues
    assert (issue.code, issue.settings) == ("unknown_label_column", ("source.label",))
    assert "no column 'mood', which label= names" in issue.message
    [issue] = read_source(frame, columns={"block": "part"}).validation_issues
    assert (issue.code, issue.settings) == ("unknown_column", ("source.columns",))
    assert "no column 'part', which source.columns.block names" in issue.message


def test_named_index_becomes_an_identity_without_modifying_the_frame(frame):
    indexed_frame = frame.set_index("subject")
    assert read_source(indexed_frame).windows.rows["subject"].nunique() == 3
    pd.testing.assert_frame_equal(indexed_frame, frame.set_index("subject"))


@pytest.mark.parametrize("first_number", [0, 1])
def test_numbered_features_are_not_read_as_channels(first_number):
    values = np.random.default_rng(0).normal(size=(40, 8))
    columns = [f"f{first_number + index}" for index in range(8)]
    frame = pd.DataFrame(values, columns=columns).assign(label=["a", "b"] * 20)
    assert read_source(frame).windows.features.shape == (40, 8)
    assert read_source(frame, sfreq=128).windows.features.shape == (40, 8)


@pytest.mark.parametrize(
    ("cell", "cause"), [("", "no value"), ("inf", "'inf'"), ("1e39", "too large"), ("oops", "'oops'")]
)
@pytest.mark.parametrize("column", ["Fp1_alpha", "ratio"])
def test_invalid_feature_cell_raises_with_line_number(frame, tmp_path, column, cell, cause):
    frame = frame.astype({column: object})
    frame.loc[5, column] = cell
    (tmp_path / "t.csv").write_text("A title\n\n" + frame.to_csv(index=False))
    with pytest.raises(InputError, match=rf"t\.csv, line 9: column '{column}' .*{cause}"):
        read_source(tmp_path / "t.csv")


def test_table_without_features_raises(frame):
    with pytest.raises(InputError, match="neither EEG channels nor numeric features"):
        read_source(frame.drop(columns=FEATURES))


def test_unknown_role_raises(frame):
    with pytest.raises(InputError, match="Did you mean 'trial'"):
        read_source(frame, columns={"trail": "x"})


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tsv"])
def test_write_features_round_trip(windows, tmp_path, suffix):
    write_features(windows, tmp_path / f"out{suffix}")
    source = read_source(tmp_path / f"out{suffix}")
    np.testing.assert_array_equal(source.windows.features, windows.features)
    pd.testing.assert_frame_equal(source.windows.rows, windows.rows)
    pd.testing.assert_frame_equal(source.windows.columns, windows.columns)
    assert (source.validation_issues, source.findings) == ([], [])
    assert [path.name for path in tmp_path.iterdir()] == [f"out{suffix}"]


def test_parquet_round_trip_preserves_feature_metadata(windows, tmp_path):
    columns = windows.columns.assign(name=["Fp1", "Cz", "time"], kind="de")
    findings = [
        Finding("band", "warning", "Too high.", code="band_outside_passband", details={"band": "gamma"})
    ]
    quality = [RecordingQuality(recording="a", n_windows=3)]
    windows = replace(
        windows, columns=columns, sfreq=128.0, channels=("Cz",), findings=findings, quality=quality
    )
    write_features(windows, tmp_path / "out.parquet")
    restored = read_source(tmp_path / "out.parquet").windows
    pd.testing.assert_frame_equal(restored.columns, columns)
    assert (restored.sfreq, restored.channels) == (128.0, ("Cz",))
    assert (restored.findings, restored.quality) == (findings, quality)


def test_version_1_parquet_metadata_is_migrated(frame, tmp_path):
    document = {
        "columns": {name: ["Cz", "alpha", "de"] for name in FEATURES},
        "channels": ["Cz"],
        "sfreq": 128.0,
        "findings": [{"kind": "band", "severity": "warning", "message": "Too high."}],
        "quality": [{"recording": "a", "windows": 3, "windows_dropped": 1}],
    }
    windows = read_source(write_parquet_with_metadata(frame, tmp_path / "t.parquet", document)).windows
    assert windows.columns["kind"].tolist() == ["de"] * 3
    assert windows.findings == [Finding("band", "warning", "Too high.", code="band")]
    assert windows.quality == [RecordingQuality(recording="a", n_windows=3, n_rejected_windows=1)]


def test_newer_parquet_format_version_raises(frame, tmp_path):
    path = write_parquet_with_metadata(frame, tmp_path / "t.parquet", {"format_version": 3})
    with pytest.raises(InputError, match=r"format version 3.*Upgrade eegfold"):
        read_source(path)


def test_write_features_escapes_formulas(windows, tmp_path):
    write_features(windows, tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert set(written["label"]) == {"-1", "'=1+1"}
    assert set(written["info.GroupID"]) == {"'@a", "''=b"}


def test_write_features_rejects_unsupported_suffix(windows, tmp_path):
    with pytest.raises(InputError, match=r"\.parquet"):
        write_features(windows, tmp_path / "out.xlsx")
