"""Small simulated recordings. Where possible, files are written by another library than their reader."""

import struct
from functools import partial

import edfio
import mne
import numpy as np
import pybv

from eegfold.api.sources import read_source
from eegfold.config.source import SourceSettings

SFREQ = 100
CHANNELS = ["Fp1", "Cz", "O1"]
EVENTS = [(1.0, "1"), (3.0, "2"), (5.0, "1"), (7.0, "2")]
"""Pairs of an onset in seconds and an event name."""


def read_data(source, rows=None, channel_names=None, **settings):
    """Call ``read_source``, with the fields of ``SourceSettings`` as keyword arguments."""
    return read_source(source, SourceSettings(**settings), rows=rows, channels=channel_names)


def make_noise(seed=0, n_channels=3, n_seconds=10):
    """Create white noise of shape (n_channels, n_samples) in microvolts."""
    return np.random.default_rng(seed).normal(0, 20, (n_channels, n_seconds * SFREQ))


def list_trials(recording):
    """List the trials of ``recording`` in the form of ``EVENTS``."""
    return list(zip(recording.trials["onset"].round(3), recording.trials["label"], strict=True))


def make_raw(seed=0, channels=CHANNELS, types="eeg", events=EVENTS, data=None, first_samp=0):
    """Create a Raw from ``data`` in microvolts, by default noise, with ``events`` as annotations."""
    data = make_noise(seed, len(channels)) if data is None else data
    info = mne.create_info(channels, SFREQ, types)
    raw = mne.io.RawArray(data * 1e-6, info, first_samp=first_samp, verbose="error")
    onsets, names = _unzip_events(events)
    return raw.set_annotations(mne.Annotations(onsets, 0, names))


def write_edf(path, seed=0, channels=CHANNELS, events=EVENTS, data=None, unit="uV"):
    """Write an EDF+ file, or a BDF+ file if that is the suffix of ``path``."""
    data = make_noise(seed, len(channels)) if data is None else data
    if path.suffix == ".bdf":
        file_class, signal_class = edfio.Bdf, edfio.BdfSignal
    else:
        file_class, signal_class = edfio.Edf, edfio.EdfSignal
    signals = [
        signal_class(samples, SFREQ, label=channel, physical_dimension=unit)
        for samples, channel in zip(data, channels, strict=True)
    ]
    annotations = [edfio.EdfAnnotation(onset, None, name) for onset, name in events]
    path.parent.mkdir(parents=True, exist_ok=True)
    file_class(signals, annotations=annotations).write(path)
    return path


def write_brainvision(path, seed=0):
    """Write a BrainVision header at ``path``, with its data and marker files."""
    pybv.write_brainvision(
        data=make_noise(seed) * 1e-6,
        sfreq=SFREQ,
        ch_names=CHANNELS,
        fname_base=path.stem,
        folder_out=path.parent,
        events=np.array([[int(onset * SFREQ), int(name)] for onset, name in EVENTS]),
    )
    return path


def write_fif(path, seed=0):
    """Write a raw FIF file whose first sample is not 0."""
    make_raw(seed, first_samp=250).save(path, verbose="error")
    return path


def write_eeglab(path, matlab_format="v5", events=EVENTS):
    """Write an EEGLAB file that contains its samples."""
    from eeglabio.raw import export_set

    onsets, names = _unzip_events(events)
    annotations = [np.array(names), np.array(onsets), np.zeros(len(events))]
    export_set(str(path), make_noise() * 1e-6, SFREQ, CHANNELS, annotations=annotations, fmt=matlab_format)
    return path


def write_eeglab_with_fdt(path):
    """Write an EEGLAB file whose samples are in a separate .fdt file."""
    move_samples_to_fdt(write_eeglab(path), path.with_suffix(".fdt"))
    return path


def move_samples_to_fdt(set_path, fdt_path):
    """Move the samples of the EEGLAB file at ``set_path`` to ``fdt_path``."""
    from scipy.io import loadmat, savemat

    fields = {name: value for name, value in loadmat(set_path).items() if not name.startswith("_")}
    fields["data"].T.astype("<f4").tofile(fdt_path)
    savemat(set_path, fields | {"data": fdt_path.name})


def write_gdf(path, events=EVENTS):
    """Write GDF 1.25, with 16-bit samples of 0.01 µV in data records of one second."""
    n_channels = len(CHANNELS)
    header = b"GDF 1.25" + b" " * 160 + b"2020010100000000"
    header += struct.pack("<q", 256 * (n_channels + 1)) + bytes(44)
    header += struct.pack("<qIII", 10, 1, 1, n_channels)  # Records, their duration as 1/1 s, and channels.
    header += b"".join(name.encode().ljust(16) for name in CHANNELS)
    header += b" " * 80 * n_channels + b"uV".ljust(8) * n_channels
    for type_code, limit in (("d", -300), ("d", 300), ("q", -30000), ("q", 30000)):  # Physical, then digital.
        header += struct.pack(f"<{type_code}", limit) * n_channels
    header += b" " * 80 * n_channels + struct.pack("<i", SFREQ) * n_channels
    header += struct.pack("<i", 3) * n_channels + bytes(32 * n_channels)  # Type 3 is int16.
    records = np.rint(make_noise() * 100).astype("<i2").reshape(n_channels, 10, SFREQ).transpose(1, 0, 2)
    onsets, names = _unzip_events(events)
    event_table = b"\x01" + SFREQ.to_bytes(3, "little") + struct.pack("<I", len(events))
    event_table += (np.rint(np.array(onsets) * SFREQ) + 1).astype("<u4").tobytes()
    event_table += np.array(names).astype("<u2").tobytes()
    path.write_bytes(header + records.tobytes() + event_table)
    return path


def write_xdf(path, times=None, events=EVENTS, eeg_streams=("amp",)):
    """Write one EEG stream per name in ``eeg_streams``, with time stamps ``times``, and a marker stream."""
    times = np.arange(10 * SFREQ) / SFREQ if times is None else times
    content = b"XDF:" + _pack_xdf_chunk(1, b"<info><version>1.0</version></info>")
    for seed, name in enumerate(eeg_streams):
        header = format_xdf_header(name, "EEG", SFREQ, "float32", CHANNELS)
        samples = [sample.astype("<f4").tobytes() for sample in make_noise(seed).T]
        content += pack_xdf_stream(seed + 2, header, times, samples)
    onsets, names = _unzip_events(events)
    markers = [bytes([1, len(name)]) + name.encode() for name in names]
    content += pack_xdf_stream(1, format_xdf_header("m", "Markers", 0, "string", ["m"]), onsets, markers)
    path.write_bytes(content)
    return path


def _unzip_events(events):
    """Split (onset, name) pairs into a list of onsets and a list of names."""
    return [onset for onset, _ in events], [name for _, name in events]


def format_xdf_header(name, stream_type, sfreq, channel_format, channels):
    """Format the XML header of one stream."""
    channels_xml = "".join(f"<channel><label>{channel}</label></channel>" for channel in channels)
    return (
        f"<info><name>{name}</name><type>{stream_type}</type><channel_count>{len(channels)}</channel_count>"
        f"<nominal_srate>{sfreq}</nominal_srate><channel_format>{channel_format}</channel_format>"
        f"<desc><channels>{channels_xml}</channels></desc></info>"
    )


def pack_xdf_stream(stream_id, header, times, samples):
    """Pack the header, sample and footer chunks of one stream, on a clock that starts at 500 s."""
    prefix = struct.pack("<I", stream_id)
    timed_samples = b"".join(
        b"\x08" + struct.pack("<d", 500 + time) + sample for time, sample in zip(times, samples, strict=True)
    )
    return (
        _pack_xdf_chunk(2, prefix + header.encode())
        + _pack_xdf_chunk(3, prefix + b"\x04" + struct.pack("<I", len(times)) + timed_samples)
        + _pack_xdf_chunk(6, prefix + b"<info><sample_count>1</sample_count></info>")
    )


def _pack_xdf_chunk(tag, content):
    """Prefix ``content`` with its length and ``tag``."""
    return b"\x04" + struct.pack("<IH", len(content) + 2, tag) + content


WRITERS = {
    "a.edf": write_edf,
    "a.bdf": write_edf,
    "a.gdf": write_gdf,
    "a.vhdr": write_brainvision,
    "a.set": write_eeglab,
    "v73.set": partial(write_eeglab, matlab_format="v7.3"),
    "fdt.set": write_eeglab_with_fdt,
    "a_raw.fif": write_fif,
    "a.xdf": write_xdf,
}
"""For each file name, a function that writes the same recording in that format."""
