"""The readers on real recordings, compared with MNE, pyxdf and known counts."""

import json
from collections import Counter

import mne
import numpy as np
import pytest
import pyxdf
from helpers.recordings import read_data

from eegfold.cli import main


@pytest.fixture
def run_inspect(capfd):
    """A function that parses the output of ``eegfold inspect --json`` and checks that stderr is empty."""

    def run_command(path):
        capfd.readouterr()
        with pytest.raises(SystemExit, match="0"):
            main(["inspect", str(path), "--json"])
        output = capfd.readouterr()
        assert not output.err
        return json.loads(output.out)

    return run_command


def count_labels(source):
    return Counter(label for recording in source.recordings for label in recording.trials["label"])


def count_samples(inspection):
    return round(inspection["duration"] * inspection["sfreq"])


def list_issue_messages(inspection):
    return [issue["message"] for issue in inspection["validation_issues"]]


def test_sample_files_agree_with_mne(real_data, run_inspect):
    suffixes = (".edf", ".bdf", ".vhdr", ".set", ".fif")
    paths = [path for path in (real_data / "formats").rglob("*") if path.suffix in suffixes]
    assert len(paths) >= 17
    for path in paths:
        if "epoched" in path.name:
            instance = mne.read_epochs_eeglab(path, verbose="error")
            expected = np.hstack(instance.get_data())
        else:
            instance = mne.io.read_raw(path, verbose="error")
            expected = instance.get_data()
        inspection = run_inspect(path)
        assert inspection["sfreq"] == instance.info["sfreq"], path
        assert count_samples(inspection) == expected.shape[1], path
        assert not any("truncated" in message for message in list_issue_messages(inspection)), path
        (recording,) = read_data(path).recordings
        np.testing.assert_allclose(recording.load().data[0], expected[0] * 1e6, rtol=1e-5, atol=1e-4)


def test_xdf_files_agree_with_pyxdf(real_data, run_inspect):
    for name in ("clock_resets", "eeglab_test", "minimal"):
        path = real_data / f"formats/xdf/{name}.xdf"
        (stream,) = pyxdf.load_xdf(path, select_streams=[{"type": "EEG"}])[0]
        (recording,) = read_data(path).recordings
        inspection = run_inspect(path)
        assert inspection["sfreq"] == float(stream["info"]["nominal_srate"][0])
        assert count_samples(inspection) == len(stream["time_stamps"])
        np.testing.assert_allclose(recording.load().data, stream["time_series"].T, rtol=1e-5)
    assert (
        "No EEG channel" in list_issue_messages(run_inspect(real_data / "formats/xdf/empty_streams.xdf"))[0]
    )


@pytest.mark.parametrize(
    ("name", "sfreq"),
    [
        ("openbci/OpenBCI-sampleData-1-blinks-jawClench-alpha.txt", 250),
        ("openbci/OpenBCI_GUI-v6-blinks-jawClench-alpha.txt", 250),
        ("muse/muselsl_n170.csv", 256),
    ],
)
def test_headset_files_have_one_sample_per_numeric_line(real_data, run_inspect, name, sfreq):
    path = real_data / "formats" / name
    n_samples = sum(line[:1].isdigit() for line in path.read_text().splitlines())
    inspection = run_inspect(path)
    assert (inspection["sfreq"], count_samples(inspection)) == (sfreq, n_samples)


def test_bids_directory_is_inspected(real_data, run_inspect):
    inspection = run_inspect(real_data / "formats/bids/tiny_bids")
    assert (inspection["subjects"], inspection["sfreq"], inspection["duration"]) == (1, 5000, 2)


def test_low_rate_headset_export_is_reported(real_data, run_inspect):
    inspection = run_inspect(real_data / "formats/muse/testmusemonitor.csv")
    assert inspection["validation_issues"][0]["code"] == "sfreq_too_low"


def test_eegmmidb_has_expected_trials_subjects_and_channels(real_data):
    source = read_data(real_data / "eegmmidb", pattern="S{subject}/*.edf", events="T1=left,T2=right")
    assert (source.validation_issues, count_labels(source).total()) == ([], 450)
    assert len({recording.identity["subject"] for recording in source.recordings}) == 10
    assert source.recordings[0].channels[:2] == ("FC5", "FC3")


def test_muse_n170_has_one_duplicate_file(real_data):
    source = read_data(real_data / "muse-n170", pattern="{subject}/{session}/*.csv", events="1=house,2=face")
    assert (source.validation_issues, len(source.recordings), len(source.hashes)) == ([], 18, 19)
    assert [finding.kind for finding in source.findings].count("duplicate") == 1


def test_eye_state_has_expected_trials(real_data):
    source = read_data(real_data / "eye-state", sfreq=128, label="class")
    assert (source.validation_issues, count_labels(source)) == ([], {"0": 12, "1": 12})


def test_events_setting_selects_classes_of_public_dataset(real_data):
    windows = read_data(real_data / "faced-as-released", events="anger=negative,fear=negative,joy").windows
    assert windows.rows["label"].value_counts().to_dict() == {"negative": 2 * 6 * 30, "joy": 2 * 3 * 30}
