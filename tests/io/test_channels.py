"""Normalization, renaming and selection of channels."""

import numpy as np
import pytest
from helpers.recordings import make_noise, make_raw, read_data, write_edf

from eegfold.utils.channels import is_non_eeg_channel, normalize_channel_name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("EEG Fp1-REF", "Fp1"),
        ("EEG C3-M2", "C3"),
        ("C3A2", "C3"),
        ("EEG FP1-T3", "Fp1-T7"),
        ("C3-quality", "C3-quality"),
        ("fp1-le", "Fp1"),
        ("C5..", "C5"),
        ("EEG.AF3", "AF3"),
        ("Cz_ref", "Cz"),
        ("EEG T3-REF", "T7"),
        ("T6", "P8"),
        ("CB1", "CB1"),
        ("EEG 001", "EEG 001"),
    ],
)
def test_channel_names_are_normalized(name, expected):
    assert normalize_channel_name(name) == expected
    assert not is_non_eeg_channel(name)


def test_non_eeg_channels_are_recognized_by_name():
    names = (
        "VEOG,EEG EKG1-REF,EMG chin,Right AUX,COUNTER,Accel Channel 0,ACC_X,GyroY,Status,EXG3,STI 014,Resp"
    )
    assert all(map(is_non_eeg_channel, names.split(",")))
    assert not any(map(is_non_eeg_channel, ["EXG Channel 1", "Ch1", "E128", "B12", "TP9", "P"]))


def test_channels_are_matched_by_name_across_recordings(tmp_path):
    write_edf(tmp_path / "a.edf", 0, ["EEG Fp1-REF", "EEG T3-REF", "ECG", "cb1"])
    write_edf(tmp_path / "b.edf", 1, ["CB1", "EOG left", "T7", "FP1"])
    first, second = read_data(tmp_path).recordings
    assert first.channels == ("Fp1", "T7", "cb1")
    assert second.channels == second.load().channels == ("cb1", "T7", "Fp1")
    np.testing.assert_allclose(second.load().data, make_noise(1, 4)[[0, 2, 3]], atol=0.01)


def test_duplicate_site_is_reported_until_renamed_or_selected(tmp_path):
    path = write_edf(tmp_path / "a.edf", channels=["Fp1-A1", "Fp1-A2", "O1"])
    (issue,) = read_data(path).validation_issues
    assert (issue.code, issue.settings) == ("duplicate_channel_site", ("source.rename", "source.channels"))
    assert "Fp1-A1, Fp1-A2" in issue.message
    renamed = read_data(path, rename={"Fp1-A2": "F3"})
    selected = read_data(path, channels="Fp1-A2,o1")
    assert renamed.validation_issues == selected.validation_issues == []
    assert renamed.recordings[0].channels == ("Fp1", "F3", "O1")
    assert selected.recordings[0].channels == ("Fp1", "O1")
    np.testing.assert_allclose(selected.recordings[0].load().data, make_noise()[1:], atol=0.01)


def test_rename_can_swap_add_and_remove_channels():
    raw = make_raw(channels=["C3", "C4", "EXG1", "Fp1"])
    raw.info["bads"] = ["C3"]
    signal = read_data(raw, rename="C3=C4,C4=C3,EXG1=M1,Fp1=VEOG").recordings[0].load()
    assert signal.channels == ("C4", "C3", "M1")
    assert signal.bad_channels == ("C4",)


def test_channel_types_determine_eeg_channels():
    assert read_data(make_raw(types=["eog", "eeg", "misc"])).recordings[0].channels == ("Cz",)
    assert read_data(make_raw(types="misc")).recordings[0].channels == ("Fp1", "Cz", "O1")
    issue = read_data(make_raw(types="ecg")).validation_issues[0]
    assert issue.code == "no_eeg_channels"
    assert "No EEG channel" in issue.message


def test_unknown_channel_is_reported():
    issue = read_data(make_raw(), channels="Fp1,Czz").validation_issues[0]
    assert (issue.code, issue.settings) == ("unknown_channel", ("source.channels",))
    assert "source.channels names Czz" in issue.message
