"""Readers for EDF, BDF and GDF files, with the checks that MNE omits."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.io.formats.annotations import add_events_outside_recording, restore_omitted_events
from eegfold.io.formats.edf_header import EdfHeader, SignalHeader, read_edf_header, read_gdf_signal_headers
from eegfold.io.formats.gdf_events import apply_gdf_event_codes
from eegfold.io.formats.mne_events import find_trigger_channels
from eegfold.io.formats.mne_objects import silence_mne
from eegfold.io.formats.opened_file import OpenedFile
from eegfold.utils.errors import InputError


def open_edf(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open an EDF or BDF file, detecting truncation and the gaps of a discontinuous file."""
    from mne.io import read_raw

    header = read_edf_header(path)
    if header.signals and all(signal.is_annotation for signal in header.signals):
        raise InputError(
            f"{path.name} holds only annotations and no signal. Give the recording that it belongs to, or "
            "the directory that holds both.",
            code="annotations_only",
        )
    # As UTF-8, one invalid byte in an annotation would make MNE reject the file. Latin-1 preserves the
    # bytes, which are decoded below.
    with silence_mne() as caught_warnings:
        raw = read_raw(path, encoding="latin-1")
    if slow_channels := _find_slow_trigger_channels(raw, header, settings):
        # MNE resamples any channel but a stim channel with a low-pass filter, which destroys event codes.
        raw = read_raw(path, encoding="latin-1", stim_channel=slow_channels)
    if header.is_discontinuous:
        _realign_annotations(raw, path, header)
    elif path.suffix.islower():  # mne.read_annotations accepts no other suffix.
        restore_omitted_events(raw, path, caught_warnings, encoding="latin-1")
    descriptions = set(raw.annotations.description)
    raw.annotations.rename(
        {text: text.encode("latin-1").decode(errors="backslashreplace") for text in descriptions}
    )
    truncation_evidence = None
    if header.n_stored_records < header.n_declared_records:
        truncation_evidence = (
            f"it holds {header.n_stored_records:,} of its {header.n_declared_records:,} data records"
        )
    gain = _get_channel_gains(raw, header.signals)
    return OpenedFile(raw, [path], gain=gain, truncation_evidence=truncation_evidence)


def open_gdf(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open a GDF file, and apply its codes for rejected trials, artifacts and new runs."""
    from mne.io import read_raw_gdf

    # This validates the number of channels before MNE allocates memory for them.
    signals = read_gdf_signal_headers(path)
    raw = read_raw_gdf(path)
    apply_gdf_event_codes(raw, settings)
    return OpenedFile(raw, [path], gain=_get_channel_gains(raw, signals))


def _find_slow_trigger_channels(raw: Any, header: EdfHeader, settings: SourceSettings) -> list[str]:
    """Find the trigger channels that are stored at a lower sampling rate than ``raw`` has."""
    counts = [signal.n_samples_per_record for signal in header.signals if not signal.is_annotation]
    trigger_channels = find_trigger_channels(raw, settings)
    return [name for name in trigger_channels if counts[raw.ch_names.index(name)] < max(counts)]


def _get_channel_gains(raw: Any, signals: list[SignalHeader]) -> NDArray[np.float64]:
    """Return the gain of each channel of ``raw``. MNE does not scale trigger channels."""
    gains = np.array([signal.gain for signal in signals if not signal.is_annotation])
    gains[np.array(raw.get_channel_types()) == "stim"] = 1
    return gains


def _realign_annotations(raw: Any, path: Path, header: EdfHeader) -> None:
    """Move the annotations of a discontinuous file to their samples, and add a boundary at each gap.

    MNE concatenates the data records without their gaps, but leaves annotations at their clock times.
    """
    from mne import Annotations

    annotation_signals = _read_annotation_signals(path, header)
    # In the first annotation signal, each record begins with its own start time.
    record_starts = np.array([float(record.tobytes().split(b"\x14")[0]) for record in annotation_signals[0]])
    sfreq = raw.info["sfreq"]
    record_duration = raw.n_times / sfreq / len(record_starts)
    records_after_gaps = np.flatnonzero(np.diff(record_starts) > record_duration + 0.5 / sfreq) + 1
    annotations = [(index * record_duration, 0.0, "boundary") for index in records_after_gaps]
    names_in_gaps = []
    for signal in annotation_signals:
        for onset, duration, description in _parse_annotations(signal.tobytes()):
            index = max(int(np.searchsorted(record_starts, onset, side="right")) - 1, 0)
            if 0 <= onset - record_starts[index] < record_duration:
                annotations.append(
                    (index * record_duration + onset - record_starts[index], duration, description)
                )
            else:
                names_in_gaps.append(description)
    raw.set_annotations(Annotations(*zip(*annotations, strict=True)) if annotations else None)
    add_events_outside_recording(raw, names_in_gaps)


def _read_annotation_signals(path: Path, header: EdfHeader) -> list[NDArray[np.uint8]]:
    """Read the bytes of each annotation signal as an array of shape (n_records, n_bytes)."""
    offsets = header.signal_offsets
    shape = (header.n_stored_records, offsets[-1])
    records = np.memmap(path, dtype=np.uint8, mode="r", offset=header.data_offset, shape=shape)
    return [
        np.ascontiguousarray(records[:, offsets[index] : offsets[index + 1]])
        for index, signal in enumerate(header.signals)
        if signal.is_annotation
    ]


def _parse_annotations(content: bytes) -> list[tuple[float, float, str]]:
    """Parse EDF+ time-stamped annotation lists into (onset, duration, description) tuples."""
    annotations = []
    for annotation_list in filter(None, content.decode("latin-1").split("\0")):
        timing, *descriptions = annotation_list.split("\x14")
        onset, _, duration = timing.partition("\x15")
        annotations += [(float(onset), float(duration or 0), text) for text in descriptions if text]
    return annotations
