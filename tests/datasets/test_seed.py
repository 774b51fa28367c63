"""The SEED and SEED-IV readers."""

import numpy as np
import pytest

from eegfold.utils.errors import InputError

SEED_LABELS = [1, 0, -1, -1, 0, 1, -1, 0, 1, 1, 0, -1, 0, 1, -1]


@pytest.fixture
def write_signals(write_file, make_noise):
    """A function that writes one session, with its variables in alphabetical and not numerical order."""

    def write_session(name, initials, n_trials=15):
        clips = [make_noise(62, 20 + index) for index in range(n_trials)]
        variables = {f"{initials}_eeg{number}": clip for number, clip in enumerate(clips, start=1)}
        write_file(name, dict(sorted(variables.items())))
        return clips

    return write_session


@pytest.fixture
def write_features(write_file, make_noise):
    """A function that writes one session's features, in which trial ``n`` has ``n`` windows."""

    def write_session(name, n_trials):
        variables = {}
        for prefix in ("de_LDS", "psd_LDS", "de_movingAve"):
            for number in range(1, n_trials + 1):
                variables[f"{prefix}{number}"] = make_noise(62, number, 5)
        write_file(name, variables)
        return variables

    return write_session


def test_trials_are_sorted_by_number_and_share_stimuli(
    read_source, write_file, write_signals, load_clips, tmp_path
):
    expected_clips = write_signals("Preprocessed_EEG/2_20140404.mat", "ab")
    write_signals("Preprocessed_EEG/10_20140101.mat", "cd")
    second_session_path = tmp_path / "Preprocessed_EEG/2_20140413.mat"
    write_signals(second_session_path, "ab")
    recordings = read_source(tmp_path).recordings
    sessions = [(recording.identity["subject"], recording.identity["session"]) for recording in recordings]
    assert sessions == [("2", "1"), ("2", "2"), ("10", "1")]
    for clip, expected_clip in zip(load_clips(recordings[0]), expected_clips, strict=True):
        np.testing.assert_array_equal(clip, expected_clip)
    class_names = {-1: "negative", 0: "neutral", 1: "positive"}
    for recording in recordings:
        assert recording.trials["stimulus"].tolist() == [str(number) for number in range(1, 16)]
        assert recording.trials["label"].tolist() == [class_names[label] for label in SEED_LABELS]

    write_file("Preprocessed_EEG/label.mat", {"label": [SEED_LABELS[::-1]]})
    (recording,) = read_source(second_session_path).recordings
    assert (recording.identity["session"], recording.trials["label"][0]) == ("2", "negative")


def test_features_are_read_only_without_signals(read_source, write_features, write_signals, tmp_path):
    variables = write_features("ExtractedFeatures/1_20140404.mat", 15)
    write_features("ExtractedFeatures/2_20140404.mat", 15)
    source = read_source(tmp_path, ["de", "psd"])
    frame = source.windows.to_frame()
    row = frame.iloc[45 + 2]  # The third window of the tenth clip.
    assert (row["stimulus"], row["start"], row["label"]) == ("10", 47, "positive")
    assert row["Fp2_beta_de"] == variables["de_LDS10"][2, 2, 3]
    assert row["Fp2_beta_psd"] == variables["psd_LDS10"][2, 2, 3]
    assert (frame["trial"].nunique(), frame["stimulus"].nunique()) == (30, 15)
    assert source.findings[0].code == "smoothed_features"

    write_signals("Preprocessed_EEG/1_20140404.mat", "ab")
    assert read_source(tmp_path, ["de"]).description == "SEED signals"


def test_missing_trials_are_reported(read_source, write_signals, tmp_path):
    write_signals("Preprocessed_EEG/1_20140404.mat", "ab", n_trials=9)
    finding = read_source(tmp_path).findings[0]
    assert finding.code == "missing_trials"
    assert "fewer than SEED's 15 trials" in finding.message


def test_seed_iv_labels_and_stimuli_depend_on_session(read_source, write_signals, write_features, tmp_path):
    for session in "123":
        write_signals(f"eeg_raw_data/{session}/1_2016051{session}.mat", "ab", n_trials=24)
    trial_tables = [recording.trials for recording in read_source(tmp_path).recordings]
    assert [trials["label"][3] for trials in trial_tables] == ["neutral", "neutral", "sad"]
    assert all(trials["label"].value_counts().tolist() == [6] * 4 for trials in trial_tables)
    assert len({stimulus for trials in trial_tables for stimulus in trials["stimulus"]}) == 72
    identity = read_source(tmp_path / "eeg_raw_data/2").recordings[0].identity
    assert identity == {"dataset": "SEED-IV", "subject": "1", "session": "2"}

    write_features("eeg_feature_smooth/2/1_20160512.mat", 24)
    metadata = read_source(tmp_path / "eeg_feature_smooth").windows.rows
    assert metadata.loc[1, ["label", "start", "stop"]].tolist() == ["sad", 4, 8]

    with pytest.raises(InputError, match="directory 1, 2 or 3"):
        read_source((tmp_path / "eeg_raw_data/2").rename(tmp_path / "copy"))


def test_only_the_label_file_that_is_read_is_hashed(read_source, write_file, write_signals, tmp_path):
    for prefix in ("", "Preprocessed_EEG/"):
        write_signals(f"{prefix}1_20140404.mat", "ab")
        write_file(f"{prefix}label.mat", {"label": [SEED_LABELS]})
    assert set(read_source(tmp_path).hashes) == {
        "Preprocessed_EEG/1_20140404.mat",
        "Preprocessed_EEG/label.mat",
    }
    assert set(read_source(tmp_path / "1_20140404.mat").hashes) == {"1_20140404.mat", "label.mat"}


def test_feature_directories_give_the_window_length(read_source, write_features, tmp_path):
    def get_window_length(path):
        rows = read_source(path).windows.rows
        return set(rows["stop"] - rows["start"])

    write_features("ExtractedFeatures_4s/1_20131027.mat", 15)
    assert get_window_length(tmp_path) == {4}
    write_features("ExtractedFeatures_1s/1_20131027.mat", 15)
    assert get_window_length(tmp_path) == {1}
    assert "ExtractedFeatures_4s" in read_source(tmp_path).findings[0].message
    assert get_window_length(tmp_path / "ExtractedFeatures_4s") == {4}


def test_window_count_gives_the_window_length_in_renamed_directory(
    read_source, write_file, make_noise, tmp_path
):
    write_file("de/1_20131027.mat", {f"de_LDS{number}": make_noise(62, 56, 5) for number in range(1, 16)})
    rows = read_source(tmp_path / "de").windows.rows
    assert set(rows["stop"] - rows["start"]) == {4}
