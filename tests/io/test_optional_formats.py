"""The formats for which MNE imports a further package."""

import struct
import sys
from datetime import UTC, datetime, timedelta
from importlib import import_module

import numpy as np
import pytest
from helpers.recordings import CHANNELS, EVENTS, SFREQ, list_trials, make_noise, read_data

from eegfold.io.formats.registry import FORMATS
from eegfold.utils.errors import InputError

FORMATS_WITH_PACKAGE = [file_format for file_format in FORMATS if file_format.package]


def write_mff(path, data, events):
    from mffpy.writer import BinWriter, Writer

    start = datetime(2020, 1, 1, 10, 0, 0, 1000, tzinfo=UTC)
    samples = BinWriter(sampling_rate=SFREQ)
    samples.add_block(data.astype(np.float32))
    writer = Writer(str(path))
    writer.addxml("fileInfo", recordTime=start)
    writer.add_coordinates_and_sensor_layout("HydroCel GSN 32 1.0")
    writer.addbin(samples)
    rows = [
        {"beginTime": start + timedelta(seconds=onset), "duration": 1000, "code": code}
        for onset, code in events
    ]
    writer.addxml("eventTrack", "Events_Task.xml", name="Task", trackType="EVNT", events=rows)
    writer.write()


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # mffpy leaves its files open.
def test_mff_directory_is_one_recording(tmp_path, capsys):
    events = [(1.0, "left"), (3.0, "rght"), (5.0, "left"), (7.0, "rght")]
    data = make_noise(n_channels=33)
    write_mff(tmp_path / "a.mff", data, events)
    (recording,) = read_data(tmp_path).recordings
    assert list_trials(recording) == events
    assert recording.n_positions == len(recording.channels) == 33
    np.testing.assert_allclose(recording.load().data, data, atol=1e-3)
    assert capsys.readouterr().out == ""


def write_neuroscan(path, dtype, n_declared_samples, offset=0):
    """Write a Neuroscan file with 0.1 µV per step, and ``offset`` steps added to every sample."""
    samples = (np.rint(make_noise().T * 10) + offset).astype(dtype)
    data_start = 900 + 75 * len(CHANNELS)
    header = bytearray(data_start)
    struct.pack_into("<H4xH", header, 370, len(CHANNELS), SFREQ)
    struct.pack_into("<i", header, 864, n_declared_samples)
    struct.pack_into("<i", header, 886, data_start + samples.nbytes)
    for index, name in enumerate(CHANNELS):
        struct.pack_into(
            "<10s9xff32xf8xf", header, 900 + 75 * index, name.encode(), index, index**2, 204.8, 0.1
        )
    events = b"".join(
        struct.pack("<H2xi", int(name), data_start + (int(onset * SFREQ) + 1) * samples[0].nbytes)
        for onset, name in EVENTS
    )
    path.write_bytes(header + samples.tobytes() + struct.pack("<Bii", 1, len(events), 0) + events)


@pytest.mark.parametrize(
    ("dtype", "n_declared_samples", "offset"),
    [("<i2", 1000, 0), ("<i2", 0, 0), ("<i4", 0, 0), ("<i4", 777, -3_030_000)],
)
def test_neuroscan_file_is_read_whatever_its_declared_sample_count(
    tmp_path, dtype, n_declared_samples, offset
):
    write_neuroscan(tmp_path / "a.cnt", dtype, n_declared_samples, offset)
    (recording,) = read_data(tmp_path).recordings
    assert (recording.channels, list_trials(recording)) == (tuple(CHANNELS), EVENTS)
    np.testing.assert_allclose(recording.load().data, make_noise() + offset / 10, atol=0.1)


def test_ant_file_is_read_if_it_has_recording_information(tmp_path):
    from antio.libeep import pyeep

    channel_info = pyeep.create_channel_info()
    for name in CHANNELS:
        pyeep.add_channel(channel_info, name, "CPz", "uV")
    handle = pyeep.write_cnt(str(tmp_path / "a.cnt"), SFREQ, channel_info, 0)
    pyeep.add_samples(handle, make_noise().T.ravel().tolist(), len(CHANNELS))
    pyeep.close(handle)
    with pytest.raises(InputError, match="no recording information"):
        read_data(tmp_path)
    info = b"[StartDate]\n43831\n"
    chunks = (tmp_path / "a.cnt").read_bytes()[8:] + b"info" + struct.pack("<I", len(info)) + info
    (tmp_path / "a.cnt").write_bytes(b"RIFF" + struct.pack("<I", len(chunks)) + chunks)
    (recording,) = read_data(tmp_path, pattern="{label}.cnt").recordings
    assert recording.channels == tuple(CHANNELS)
    np.testing.assert_allclose(recording.load().data, make_noise(), atol=0.1)


def format_curry_list(name, rows):
    lines = [f"{name} START", f"{name} END", f"{name} START_LIST", *rows, f"{name} END_LIST"]
    return "\n" + "\n".join(lines) + "\n"


def write_curry(data_path, header_path, label_path, event_path):
    """Write a Curry recording. Since Curry 8, ``label_path`` is ``header_path``."""
    make_noise().T.astype("<f4").tofile(data_path)
    parameters = {"FileVersion": 804, "NumSamples": 1000, "NumChannels": 3, "NumTrials": 1}
    parameters |= {"SampleFreqHz": SFREQ, "SampleTimeUsec": 1e6 / SFREQ, "DataByteOrder": "INTEL"}
    parameters |= {f"Start{unit}": 1 for unit in ("Year", "Month", "Day", "Hour", "Min", "Sec", "Millisec")}
    header_path.write_text(
        "".join(f"{key} = {value}\n" for key, value in parameters.items())
        + "AmplifierInfo = test\n"
        + "DEVICE_PARAMETERS START\nDataUnit = uV\nNumChanThisGroup = 3\nDEVICE_PARAMETERS END\n"
        + format_curry_list("IMPEDANCE_VALUES", ["1 1 1"])
        + format_curry_list("EPOCH_INFORMATION", [])
    )
    with label_path.open("a") as file:
        file.write(format_curry_list("LABELS", CHANNELS))
        file.write(format_curry_list("SENSORS", ["30 -80 30", "0 0 100", "30 80 30"]))
    rows = [
        f"{onset * SFREQ:.0f} 0 {name} -1" + f" {onset * SFREQ:.0f}" * 2 + " 0" * 5 for onset, name in EVENTS
    ]
    remarks = [name for _, name in EVENTS]
    event_path.write_text(format_curry_list("NUMBER_LIST", rows) + format_curry_list("REMARK_LIST", remarks))


@pytest.mark.parametrize("suffixes", ["dat dap rs3 cef", "cdt cdt.dpa cdt.dpa cdt.cef"])
@pytest.mark.parametrize("pattern", [None, "{subject}/*"])
def test_curry_files_are_one_recording(tmp_path, suffixes, pattern):
    (tmp_path / "s1").mkdir()
    write_curry(*(tmp_path / f"s1/a.{suffix}" for suffix in suffixes.split()))
    (recording,) = read_data(tmp_path, pattern=pattern, unit="uV").recordings
    assert (recording.channels, list_trials(recording)) == (tuple(CHANNELS), EVENTS)
    np.testing.assert_allclose(recording.load().data, make_noise(), atol=1e-3)


@pytest.mark.parametrize("file_format", FORMATS_WITH_PACKAGE, ids=lambda file_format: file_format.package)
def test_package_is_installed_and_its_absence_is_not_damage(tmp_path, monkeypatch, file_format):
    import_module(file_format.package)
    monkeypatch.setitem(sys.modules, file_format.package, None)
    path = tmp_path / f"a{file_format.suffixes[0]}"
    path.mkdir() if path.suffix == ".mff" else path.write_bytes(b"RIFF[StartDate]" + bytes(20_000))
    with pytest.raises(InputError, match=f"pip install {file_format.package}$"):
        read_data(path)
