"""Headset export formats, tested on simulated files and, where available, on public recordings."""

import numpy as np
import pandas as pd
import pytest

from eegfold.config.source import SourceSettings
from eegfold.io.tables.reader import read_table_source

N_ROWS = 1000
SAMPLE_INDICES = np.arange(N_ROWS)
NOISE = np.random.default_rng(0).normal(0, 20, (N_ROWS, 32)).round(2)
MARKER = np.where(SAMPLE_INDICES == 500, 3, 0)
MUSE_CHANNELS = ("TP9", "AF7", "AF8", "TP10")


def read_export(path, **settings):
    """Return the source and its first recording."""
    source = read_table_source(path, path.name, SourceSettings(**settings))
    return source, source.recordings[0]


def write_export(directory, columns, *, preamble="", header=None, separator=","):
    frame = pd.concat(map(pd.DataFrame, columns), axis="columns")
    header_line = f"{header}\n" if header else ""
    path = directory / "export.csv"
    path.write_text(preamble + header_line + frame.to_csv(header=False, index=False, sep=separator))
    return path


def assert_samples_equal(recording, expected):
    """Compare a recording's samples with an array of shape (n_samples, n_channels)."""
    np.testing.assert_array_equal(recording.load().data, expected.T.astype(np.float32), strict=True)


@pytest.mark.parametrize("n_time_columns", [0, 1, 2])
def test_read_openbci_without_header(tmp_path, n_time_columns):
    times = pd.Timestamp("2020-01-01 12:00") + pd.to_timedelta(SAMPLE_INDICES * 5, "ms")
    time_columns = [pd.Series(times.strftime("%H:%M:%S.%f")), 1_600_000_000_000 + SAMPLE_INDICES * 5]
    preamble = "%OpenBCI Raw EEG Data\n%\n%Sample Rate = 200.0 Hz\n%First Column = SampleIndex\n"
    columns = [SAMPLE_INDICES % 200, NOISE[:, :7], *time_columns[:n_time_columns]]
    source, recording = read_export(write_export(tmp_path, columns, preamble=preamble))
    assert (source.description, source.validation_issues, recording.sfreq) == ("OpenBCI GUI export", [], 200)
    assert_samples_equal(recording, NOISE[:, :4])


@pytest.mark.parametrize("has_marker", [False, True])
def test_read_headerless_openbci_with_placeholder_row_and_millisecond_times(tmp_path, has_marker):
    times = pd.Timestamp("2020-01-01 12:00") + pd.to_timedelta(SAMPLE_INDICES * 4, "ms")
    columns = [SAMPLE_INDICES % 256, NOISE[:, :21], 1_600_000_000_000 + SAMPLE_INDICES * 4]
    columns += [MARKER] * has_marker + [pd.Series(times.strftime("%H:%M:%S.%f"))]
    preamble = "%OpenBCI Raw EEG Data\n%Number of channels = 8\n%Sample Rate = 250 Hz\n"
    path = write_export(tmp_path, columns, preamble=preamble + ",".join(["0.0"] * (24 + has_marker)) + "\n")
    source, recording = read_export(path)
    assert (source.validation_issues, recording.sfreq) == ([], 250)
    assert recording.load().segments.tolist() == [[0, N_ROWS]]
    assert recording.trials["onset"].tolist() == [2.0] * has_marker
    assert_samples_equal(recording, NOISE[:, :8])
    names = ("Fp1", "Fp2", "C3", "C4", "P7", "P8", "O1", "O2")
    assert read_export(path, channel_names=names)[1].channels == names


def test_read_openbci_with_header(tmp_path):
    preamble = "%OpenBCI Raw EXG Data\n%Number of channels = 2\n%Sample Rate = 250 Hz\n"
    header = (
        "Sample Index, EXG Channel 0, EXG Channel 1, Accel Channel 0, Other, Other, Timestamp, Marker Channel"
    )
    columns = [SAMPLE_INDICES % 256, NOISE[:, :5], 1.7e9 + SAMPLE_INDICES / 250, MARKER]
    _, recording = read_export(write_export(tmp_path, columns, preamble=preamble, header=header))
    assert_samples_equal(recording, NOISE[:, :2])
    assert recording.trials[["onset", "label"]].to_numpy().tolist() == [[2.0, "3"]]


@pytest.mark.parametrize(
    ("n_columns", "n_channels", "sfreq"), [(24, 8, 250), (32, 16, 125), (15, 4, 200), (8, 4, 256)]
)
def test_read_brainflow(tmp_path, n_columns, n_channels, sfreq):
    timestamps = 1.7e9 + SAMPLE_INDICES / sfreq
    columns = [SAMPLE_INDICES % 256 * 1.0, NOISE[:, : n_columns - 3], timestamps, MARKER * 1.0]
    source, recording = read_export(write_export(tmp_path, columns, separator="\t"))
    assert (source.description, source.validation_issues) == ("BrainFlow export", [])
    assert (recording.sfreq, recording.events) == (sfreq, {"3": 1})
    assert_samples_equal(recording, NOISE[:, :n_channels])


def test_unknown_brainflow_board_requires_channels_setting(tmp_path):
    columns = [SAMPLE_INDICES % 256, NOISE[:, :9], 1.7e9 + SAMPLE_INDICES / 250, MARKER]
    path = write_export(tmp_path, columns, separator="\t")
    source, _ = read_export(path)
    issue = source.validation_issues[0]
    assert (issue.code, issue.settings) == ("unknown_board", ("source.channels",))
    assert "source.channels" in issue.message

    source, recording = read_export(path, channels="EXG Channel 0,EXG Channel 1")
    assert not source.validation_issues
    assert_samples_equal(recording, NOISE[:, :2])


def test_read_emotivpro(tmp_path):
    preamble = "title:a, start timestamp:1.7e9, sampling rate:eeg_128;mot_64, samples:1000\n"
    header = (
        "Timestamp,EEG.Counter,EEG.Interpolated,EEG.AF3,EEG.T7,EEG.Pz,EEG.RawCq,EEG.Battery,CQ.AF3,EQ.AF3,"
        "MarkerIndex,MarkerValueInt,POW.AF3.Theta"
    )
    marker_index = pd.Series({128: 1, 640: -1}).reindex(SAMPLE_INDICES)
    band_power = np.where(SAMPLE_INDICES % 16, np.nan, 1.5)
    columns = [1.7e9 + SAMPLE_INDICES / 128, SAMPLE_INDICES % 128, SAMPLE_INDICES * 0, NOISE[:, :7]]
    columns += [marker_index, marker_index.abs() * 22, band_power]
    source, recording = read_export(write_export(tmp_path, columns, preamble=preamble, header=header))
    assert source.description == "EmotivPRO export"
    assert (recording.channels, recording.sfreq) == (("AF3", "T7", "Pz"), 128)
    assert_samples_equal(recording, NOISE[:, :3])
    assert recording.trials[["onset", "label"]].to_numpy().tolist() == [[1.0, "22"]]


def test_read_mind_monitor(tmp_path):
    # Packets of 12 samples share a timestamp. Lost packets lower the measured rate to 253 Hz.
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(SAMPLE_INDICES // 12 * 12 / 253, "s")
    timestamps = times.strftime("%Y-%m-%d %H:%M:%S.%f")
    lines = [
        f"{timestamp},0.3,{','.join(map(str, row[:5]))},80"
        for timestamp, row in zip(timestamps, NOISE, strict=True)
    ]
    events = {768: "/muse/elements/blink", 512: "/Marker/1", 0: "/muse/event/connected Muse"}
    for index, event in events.items():
        lines.insert(index, f"{timestamps[index]},,,,,,,,{event}")
    header = "TimeStamp,Delta_TP9,RAW_TP9,RAW_AF7,RAW_AF8,RAW_TP10,AUX_RIGHT,Battery,Elements"
    path = tmp_path / "export.csv"
    path.write_text("\n".join([header, *lines]))

    source, recording = read_export(path)
    assert not source.validation_issues
    assert (recording.channels, recording.sfreq, len(recording.events)) == (MUSE_CHANNELS, 256, 3)
    assert_samples_equal(recording, NOISE[:, :4])
    assert recording.trials[["onset", "label"]].to_numpy().tolist() == [[2.0, "/Marker/1"]]
    _, recording = read_export(path, events="blink")
    assert recording.trials["onset"].tolist() == [2.0, 3.0]


def test_read_real_muse_lsl_files(real_data):
    paths = sorted((real_data / "muse-n170").glob("*/*/*.csv"))
    assert paths
    for path in paths[::2]:
        source, recording = read_export(path)
        frame = pd.read_csv(path)
        assert (source.description, source.validation_issues) == ("muse-lsl export", [])
        assert (recording.channels, recording.sfreq) == (MUSE_CHANNELS, 256)
        assert recording.load().segments.tolist() == [[0, len(frame)]]
        np.testing.assert_array_equal(recording.trials["onset"] * 256, np.flatnonzero(frame["Marker0"]))


def test_real_openbci_formats_give_the_same_samples(real_data):
    legacy_path, current_path = sorted((real_data / "formats/openbci").glob("*.txt"))
    _, legacy = read_export(legacy_path)
    _, current = read_export(current_path)
    assert (legacy.sfreq, legacy.duration, current.sfreq, current.duration) == (250, 20, 250, 89.96)
    assert legacy.channels == current.channels
    np.testing.assert_array_equal(legacy.load().data, current.load().data[:, :5000])


def test_real_mind_monitor_file_reports_low_sampling_rate(real_data):
    source, recording = read_export(real_data / "formats/muse/testmusemonitor.csv", sfreq=256)
    assert recording.channels == MUSE_CHANNELS
    issue = source.validation_issues[0]
    assert (issue.code, issue.settings) == ("sfreq_too_low", ())
    assert "Constant" in issue.message


def test_read_real_eye_state_file(real_data):
    source, recording = read_export(real_data / "eye-state/eeg-eye-state.csv", sfreq=128, label="class")
    assert (source.validation_issues, len(recording.channels), recording.channels[5]) == ([], 14, "P7")
    assert (recording.events, recording.event_locked) == ({"0": 12, "1": 12}, False)
    assert recording.trials["duration"].sum() == recording.duration == 14_980 / 128
