"""Reading of sample tables: channels, sampling rate, gaps, units and trials."""

import pickle

import numpy as np
import pandas as pd
import pytest

from eegfold.config.source import SourceSettings
from eegfold.io.tables.reader import read_table_source
from eegfold.utils.errors import InputError

N_ROWS = 1536
EEG = np.random.default_rng(0).normal(0, 20, (3, N_ROWS)).round(3)
SAMPLE_INDICES = np.arange(N_ROWS)
SECONDS = SAMPLE_INDICES / 256


def make_frame(**columns):
    return pd.DataFrame({"FP1": EEG[0], "EEG T3-REF": EEG[1], "cz": EEG[2], **columns})


def read_source(source, task_columns=(), **settings):
    return read_table_source(source, "t.csv", SourceSettings(**settings), task_columns)


def read_recording(source, **options):
    [recording] = read_source(source, **options).recordings
    return recording


def format_timestamps(date_format):
    return (pd.Timestamp("2024-02-01 12:00") + pd.to_timedelta(SECONDS, "s")).strftime(date_format)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_read_file_returns_a_lazily_loaded_recording(tmp_path, suffix):
    non_eeg_names = ["HEOG", "ECG", "AUX1", "accel_x", "Battery", "Cz_alpha", "humidity"]
    frame = make_frame(time=SECONDS, counter=SAMPLE_INDICES % 256, **dict.fromkeys(non_eeg_names, EEG[0]))
    path = tmp_path / f"t{suffix}"
    writers = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}
    writers[suffix](path)

    source = read_source(path)
    [recording] = source.recordings
    assert (recording.channels, recording.sfreq, recording.duration) == (("Fp1", "T7", "Cz"), 256, 6)
    assert source.findings[0].code == "columns_not_eeg"
    assert all(name in source.findings[0].message for name in non_eeg_names)
    pickled_loader = pickle.dumps(recording.load)
    assert len(pickled_loader) < 2000
    signal = pickle.loads(pickled_loader)()
    np.testing.assert_array_equal(signal.data, EEG.astype(np.float32))
    assert signal.segments.tolist() == [[0, N_ROWS]]
    assert recording.trials.empty


@pytest.mark.parametrize(
    "time_column",
    [
        {"Time (s)": SECONDS.round(3)},
        {"time_ms": (SECONDS * 1000).round()},
        {"time": SECONDS * 1000},
        {"timestamp": 1.7e12 + (SECONDS * 1000).round()},
        {"timestamp": 1.7e9 + SECONDS * 1.001 + np.random.default_rng(1).normal(0, 0.012, N_ROWS)},
        {"timestamp": 1.7e9 + (SAMPLE_INDICES // 12 * 12) / 256},
        {"Timestamp": format_timestamps("%Y-%m-%d %H:%M:%S.%f")},
        {"Timestamp": format_timestamps("%d/%m/%Y %H:%M:%S,%f")},
        {"Timestamp": format_timestamps("%d %b %Y %H:%M:%S.%f")},
        {"Timestamp": format_timestamps("%H:%M:%S.%f")},
        {"time": pd.to_timedelta(SECONDS, "s")},
    ],
)
def test_timestamps_give_nominal_sfreq_without_gaps(time_column):
    recording = read_recording(make_frame(**time_column))
    assert recording.sfreq == 256
    assert len(recording.load().segments) == 1


def test_packet_bursts_are_not_gaps():
    indices = np.arange(15_000)
    frame = pd.DataFrame({"time": 1.7e9 + indices // 125 / 2 + indices % 125 / 1e4, "Cz": np.sin(indices)})
    recording = read_recording(frame)
    assert (recording.sfreq, len(recording.load().segments)) == (250, 1)


def test_pauses_between_short_epochs_are_gaps():
    recording = read_recording(make_frame(time=(SECONDS + SAMPLE_INDICES // 32 * 3).round(3)))
    assert (recording.sfreq, len(recording.load().segments)) == (256, N_ROWS // 32)


def test_non_standard_sfreq_is_not_rounded():
    assert read_recording(make_frame(time=SAMPLE_INDICES / 173.61)).sfreq == 173.61


@pytest.mark.parametrize("jump_seconds", [0.3, 600, -2])
@pytest.mark.parametrize("jitter_seconds", [0, 0.01])
def test_timestamp_gap_splits_the_signal(jump_seconds, jitter_seconds):
    jitter = np.random.default_rng(1).normal(0, jitter_seconds, N_ROWS)
    times = SECONDS + jump_seconds * (SAMPLE_INDICES >= 700) + jitter
    source = read_source(make_frame(time=times, marker=np.where(SAMPLE_INDICES == 1024, 5, 0)))
    [recording] = source.recordings
    assert recording.sfreq == 256
    assert recording.load().segments.tolist() == [[0, 700], [700, N_ROWS]]
    assert recording.trials["onset"].tolist() == [4.0]
    assert [finding.code for finding in source.findings] == ["timestamp_gaps"]


@pytest.mark.parametrize("time_column", [{}, {"time": SAMPLE_INDICES}])
def test_unknown_sfreq_is_a_validation_issue(time_column):
    source = read_source(make_frame(**time_column))
    issue = source.validation_issues[0]
    assert (issue.code, issue.settings) == ("missing_sfreq", ("source.sfreq", "source.columns"))
    assert "sfreq=" in issue.message
    assert source.recordings[0].channels == ("Fp1", "T7", "Cz")
    assert not read_source(make_frame(**time_column), sfreq=128).validation_issues


def test_low_sfreq_is_a_validation_issue():
    [issue] = read_source(make_frame(time_sec=SAMPLE_INDICES / 2)).validation_issues
    assert (issue.code, issue.settings) == ("sfreq_too_low", ("source.columns",))


def test_sfreq_setting_overrides_timestamps_and_reports_the_mismatch():
    source = read_source(make_frame(time=SECONDS), sfreq=500)
    assert source.recordings[0].sfreq == 500
    assert source.findings[0].code == "timestamp_rate_mismatch"
    assert "256.0 Hz" in source.findings[0].message


def test_unit_setting_scales_samples():
    recording = read_recording(make_frame() / 1e6, sfreq=256, unit="V")
    np.testing.assert_allclose(recording.load().data, EEG, rtol=1e-6)


def test_unit_in_column_name_scales_samples():
    recording = read_recording(pd.DataFrame({"Cz (mV)": EEG[0] / 1e3, "Pz_uV": EEG[1]}), sfreq=256)
    assert recording.channels == ("Cz", "Pz")
    np.testing.assert_allclose(recording.load().data, EEG[:2], rtol=1e-6)


@pytest.mark.parametrize("names", [["ch1", "ch2", "ch3"], ["Cz", "CB1", "Pz"], ["left", "right", "top"]])
def test_channels_with_non_standard_names_are_read(names):
    frame = pd.DataFrame(EEG.T, columns=names).assign(time=SECONDS, n=SAMPLE_INDICES)
    assert read_recording(frame).channels == tuple(names)


def test_file_without_header_requires_sfreq(tmp_path):
    path = tmp_path / "t.txt"
    np.savetxt(path, np.column_stack([EEG.T, SAMPLE_INDICES]))
    assert read_source(path).validation_issues[0].code == "missing_sfreq"
    np.testing.assert_allclose(read_recording(path, sfreq=256).load().data, EEG, rtol=1e-6)


def test_markers_become_events():
    marker = np.zeros(N_ROWS)
    marker[256] = 1
    marker[512:515] = 2
    marker[768:1408] = 1
    recording = read_recording(make_frame(Trigger=marker, fun=EEG[0]), sfreq=256, task_columns=["fun"])
    expected = pd.DataFrame(
        {
            "onset": [1.0, 2, 3],
            "duration": [np.nan, np.nan, 2.5],
            "label": ["1", "2", "1"],
            "fun": EEG[0, [256, 512, 768]],
        }
    )
    pd.testing.assert_frame_equal(recording.trials, expected)
    assert (recording.event_locked, recording.events) == (True, {"1": 2, "2": 1})


def test_sparse_label_column_is_read_as_markers():
    recording = read_recording(make_frame(label=np.where(SAMPLE_INDICES % 256 == 9, "face", None)), sfreq=256)
    assert (recording.event_locked, recording.events) == (True, {"face": 6})


def test_label_runs_become_trials():
    frame = make_frame(
        State=np.repeat(["0", "0", "1", None, "1", "0"], 256),
        trial=np.repeat([1, 2, 3, 3, 4, 5], 256),
        rating=np.repeat(np.arange(6), 256),
    )
    recording = read_recording(frame, sfreq=256, label="state")
    assert not recording.event_locked
    assert recording.trials[["onset", "duration", "label", "trial", "rating"]].to_dict("list") == {
        "onset": [0, 1, 2, 4, 5],
        "duration": [1] * 5,
        "label": ["0", "0", "1", "1", "0"],
        "trial": ["1", "2", "3", "4", "5"],
        "rating": [0, 1, 2, 4, 5],
    }
    assert recording.load().segments[:, 0].tolist() == [0, 256, 512, 1024, 1280]


def test_each_subject_in_a_table_becomes_a_recording(tmp_path):
    path = tmp_path / "t.csv"
    make_frame(subject=np.repeat(["01", "1", "01"], 512), label="rest").to_csv(path, index=False)
    first, second = read_source(path, sfreq=256).recordings
    assert (first.identity, second.identity) == ({"subject": "01"}, {"subject": "1"})
    assert first.name != second.name
    np.testing.assert_allclose(first.load().data, np.delete(EEG, np.s_[512:1024], axis=1), rtol=1e-6)
    load_second = pickle.loads(pickle.dumps(second.load))
    np.testing.assert_allclose(load_second().data, EEG[:, 512:1024], rtol=1e-6)
    assert first.load().segments.tolist() == [[0, 512], [512, 1024]]


def test_unmapped_group_is_a_validation_issue():
    issue = read_source(make_frame(GroupID=SAMPLE_INDICES // 256), sfreq=256).validation_issues[0]
    assert (issue.code, issue.settings) == ("unmapped_group_column", ("source.columns",))
    assert "'source.columns.trial': 'GroupID'" in issue.message


def test_label_that_changes_every_row_is_a_validation_issue():
    issue = read_source(make_frame(label=SAMPLE_INDICES % 2), sfreq=256).validation_issues[0]
    assert (issue.code, issue.settings) == ("trials_too_short", ("source.columns",))
    assert "Fp1_alpha" in issue.message


@pytest.mark.parametrize("row", ["1,,3,0", "1,NaN,3,0", "1,x,3,0", "1", ",,,0"])
def test_invalid_sample_raises_with_line_number(tmp_path, row):
    lines = make_frame(marker=0).to_csv(index=False).splitlines()
    lines[900] = row
    (tmp_path / "t.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"t\.csv, line 901: column '(EEG T3-REF|FP1)'"):
        read_source(tmp_path / "t.csv", sfreq=256)


def test_channels_setting_excludes_an_invalid_channel():
    assert read_recording(make_frame(Pz=np.nan), sfreq=256, channels="Fp1,Cz").channels == ("Fp1", "Cz")


def test_load_raises_if_the_file_changed(tmp_path):
    path = tmp_path / "t.csv"
    make_frame().to_csv(path)
    recording = read_recording(path, sfreq=256)
    make_frame()[:100].to_csv(path)
    with pytest.raises(InputError, match="changed"):
        recording.load()
