"""Files in a source directory that are no data of their own: companions, copies and eegfold's output."""

import ntpath
import os
import shutil
from types import SimpleNamespace

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.recordings import CHANNELS, make_noise, make_raw, read_data, write_brainvision, write_edf

import eegfold
from eegfold.api.inspection import write_study_file
from eegfold.api.prediction_files import log_predictions
from eegfold.io import paths
from eegfold.io.tables.writer import write_features
from eegfold.streaming.prediction import Prediction

LOAD_OPTIONS = {"progress": False, "jobs": 1}
SAMPLE_OPTIONS = {"pattern": "{subject}_{label}.*", "sfreq": 100, "clean": False, **LOAD_OPTIONS}


def write_openbci_session(directory, seed, start_time, *, has_gui_file=True):
    """Write 4 s of a Cyton board as BrainFlow's 24 columns, and as the GUI's text file."""
    samples = np.random.default_rng(seed).normal(0, 20, (1000, 8))
    times = start_time + np.arange(1000) / 250
    rows = np.column_stack([np.arange(1000) % 256, samples, np.zeros((1000, 13)), times, np.zeros(1000)])
    np.savetxt(directory / f"BrainFlow-RAW_session_{seed}.csv", rows, "%.6f", "\t")
    if has_gui_file:
        columns = ", ".join(["Sample Index", *(f"EXG Channel {index}" for index in range(8)), "Timestamp"])
        header = f"%OpenBCI Raw EXG Data\n%Number of channels = 8\n%Sample Rate = 250 Hz\n{columns}"
        rows = np.column_stack([rows[:, :9], times * 1000])
        np.savetxt(directory / f"OpenBCI-RAW-{seed}.txt", rows, "%.2f", ", ", header=header, comments="")


def write_feature_files(directory):
    for seed in range(3):
        table = pd.DataFrame({"subject": f"s{seed}", "trial": range(12), "label": ["a", "b"] * 6})
        table[["Cz_alpha", "Cz_beta"]] = np.random.default_rng(seed).normal(size=(12, 2))
        table.to_csv(directory / f"s{seed}.csv", index=False)


def write_sample_files(directory):
    for seed, name in enumerate(["s1_a", "s1_b", "s2_a", "s2_b"]):
        pd.DataFrame(make_noise(seed).T, columns=CHANNELS).to_csv(directory / f"{name}.csv", index=False)


def list_names(source):
    return [recording.name for recording in source.recordings]


@pytest.mark.parametrize("pattern", [None, "*"])
def test_brainflow_copy_of_an_openbci_recording_is_skipped(tmp_path, pattern):
    write_openbci_session(tmp_path, 0, 1.7e9)
    write_openbci_session(tmp_path, 1, 1.7e9 + 60, has_gui_file=False)
    assert list_names(read_data(tmp_path, pattern=pattern)) == [
        "BrainFlow-RAW_session_1.csv",
        "OpenBCI-RAW-0.txt",
    ]
    assert len(read_data(tmp_path, pattern="*.csv").recordings) == 2


def test_companion_tables_are_not_data(tmp_path):
    write_sample_files(tmp_path)
    (tmp_path / "s1_intervalMarker.csv").write_text("latency,duration,type,marker_value\n1.5,0,key,22\n")
    (tmp_path / "ACC_recording_2020.csv").write_text("timestamps,X,Y,Z\n1.5,0.1,0.2,0.9\n")
    source = read_data(tmp_path, pattern="{subject}_{label}.csv", sfreq=100)
    assert (len(source.recordings), source.validation_issues) == (4, [])


def test_emotiv_motion_file_is_not_a_recording(tmp_path):
    write_edf(tmp_path / "a.edf")
    write_edf(tmp_path / "a.md.edf", 1, channels=["Q0", "Q1", "Q2"])
    write_edf(tmp_path / "b.md.edf", 2)
    assert list_names(read_data(tmp_path)) == ["a.edf", "b.md.edf"]


@pytest.mark.parametrize(("seed", "n_recordings"), [(0, 1), (1, 2)])
def test_recording_in_two_formats_is_read_once(tmp_path, seed, n_recordings):
    write_brainvision(tmp_path / "a.vhdr")
    write_edf(tmp_path / "a.edf", seed)
    assert len(read_data(tmp_path, pattern="{label}.*").recordings) == n_recordings


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tsv"])
@pytest.mark.parametrize(
    ("write_files", "options"), [(write_feature_files, LOAD_OPTIONS), (write_sample_files, SAMPLE_OPTIONS)]
)
def test_feature_export_is_not_read_again(tmp_path, suffix, write_files, options):
    write_files(tmp_path)
    expected = eegfold.load(tmp_path, **options)
    for index in range(2):
        write_features(expected, tmp_path / f"all_{index}{suffix}")
        windows = eegfold.load(tmp_path, **options)
        np.testing.assert_array_equal(windows.features, expected.features)
    assert len(eegfold.load(tmp_path / f"all_0{suffix}", **LOAD_OPTIONS)) == len(expected)


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_directory_of_feature_exports_is_read_without_their_union(tmp_path, suffix):
    write_feature_files(tmp_path)
    directory = tmp_path / "features"
    for seed in range(3):
        write_features(
            eegfold.load(tmp_path / f"s{seed}.csv", **LOAD_OPTIONS), directory / f"s{seed}{suffix}"
        )
    write_features(eegfold.load(directory, **LOAD_OPTIONS), directory / f"all{suffix}")
    assert len(eegfold.load(directory, **LOAD_OPTIONS)) == 36


def test_equal_features_of_another_subject_are_kept_for_the_audit(tmp_path):
    write_feature_files(tmp_path)
    pd.read_csv(tmp_path / "s0.csv").assign(subject="s9").to_csv(tmp_path / "s9.csv", index=False)
    assert len(read_data(tmp_path).windows) == 48


def test_copy_of_a_feature_table_under_another_label_is_a_serious_finding(tmp_path):
    write_feature_files(tmp_path)
    shutil.copy(tmp_path / "s0.csv", tmp_path / "s9.csv")
    findings = read_data(tmp_path, pattern="{label}.csv").findings
    assert ("duplicate_file", "serious") in [(finding.code, finding.severity) for finding in findings]


def test_predictions_results_and_models_in_the_source_are_skipped(tmp_path):
    write_feature_files(tmp_path)
    options = {"models": "lda", **LOAD_OPTIONS}
    eegfold.run(tmp_path, out=tmp_path, protocols="subject", permutations=0, **options)
    shutil.copytree(tmp_path, tmp_path / "results", ignore=shutil.ignore_patterns(".*", "s?.csv", "results"))
    model = eegfold.train(tmp_path, out=tmp_path / "model.eegfold", **options)
    eegfold.predict(model, tmp_path, out=tmp_path / "predicted.csv", **LOAD_OPTIONS)
    prediction = Prediction(start=0, stop=1, label="a", predicted="a", scores={"a": 0.6, "b": 0.4})
    list(log_predictions([prediction], tmp_path / "live.csv", ["a", "b"]))
    for pattern in (None, "**/*"):
        assert list(read_data(tmp_path, pattern=pattern).hashes) == ["s0.csv", "s1.csv", "s2.csv"]


def test_user_files_in_a_result_directory_are_read(tmp_path):
    write_edf(tmp_path / "s1/a.edf")
    for name in ("run.json", "study.toml"):
        (tmp_path / "s1" / name).touch()
    assert list_names(read_data(tmp_path)) == ["s1/a.edf"]


@pytest.mark.parametrize(
    ("path", "expected"), [(r"C:\study\list.csv", "../list.csv"), (r"D:\lab\list.csv", "D:/lab/list.csv")]
)
def test_relative_path_on_windows(monkeypatch, path, expected):
    monkeypatch.setattr(paths, "os", SimpleNamespace(path=ntpath))
    assert paths.compute_relative_path(path, r"C:\study\data") == expected


def test_manifest_and_study_file_on_another_drive(tmp_path, monkeypatch):
    def compute_relpath(path, start):
        """Apply ``ntpath.relpath`` as if ``data`` were on D: and all other files on C:."""
        drives = [
            "D:" if "data" in os.fspath(item).removeprefix(str(tmp_path)) else "C:" for item in (path, start)
        ]
        return ntpath.relpath(f"{drives[0]}{path}", f"{drives[1]}{start}").replace("\\", os.sep)

    windows_path = SimpleNamespace(
        relpath=compute_relpath, **{name: getattr(os.path, name) for name in ("abspath", "normpath", "sep")}
    )
    monkeypatch.setattr(paths, "os", SimpleNamespace(path=windows_path, fspath=os.fspath))
    write_edf(tmp_path / "data/a.edf")
    manifest = tmp_path / "list.csv"
    manifest.write_text("path,subject\na.edf,s1\n")
    assert list(read_data(tmp_path / "data", manifest=str(manifest)).hashes) == ["a.edf", manifest.as_posix()]
    write_study_file(tmp_path / "data", {"manifest": manifest}, tmp_path / "study.toml")
    assert f'path = "{(tmp_path / "data").as_posix()}"' in (tmp_path / "study.toml").read_text()


def test_fif_file_is_skipped_by_its_contents_and_not_its_name(tmp_path):
    raw = make_raw()
    raw.save(tmp_path / "s1_ica.fif", verbose="error")
    epochs = mne.Epochs(raw, preload=True, verbose="error")
    epochs.save(tmp_path / "s2-ica.fif", verbose="error")
    epochs.average().save(tmp_path / "s1-ave.fif", verbose="error")
    assert [recording.name for recording in read_data(tmp_path).recordings] == ["s1_ica.fif", "s2-ica.fif"]


def test_table_that_only_ends_like_a_bids_sidecar_is_read(tmp_path):
    table = pd.DataFrame({"label": ["a", "b"] * 5, "Cz_alpha": make_noise()[0, :10]})
    table.to_csv(tmp_path / "all_sessions.tsv", sep="\t", index=False)
    assert len(read_data(tmp_path).windows) == 10


def test_sample_table_is_read_beside_a_larger_array(tmp_path):
    pd.DataFrame(make_noise().T, columns=CHANNELS).to_csv(tmp_path / "a.csv", index=False)
    np.save(tmp_path / "permutations.npy", np.zeros((200, 200)))
    assert [recording.name for recording in read_data(tmp_path, sfreq=100).recordings] == ["a.csv"]
