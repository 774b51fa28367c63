"""Readers for BrainVision and the other formats that need little more than MNE's own readers."""

import glob
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from warnings import WarningMessage

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.io.formats.annotations import restore_omitted_events
from eegfold.io.formats.mne_objects import has_warning, silence_mne
from eegfold.io.formats.opened_file import OpenedFile
from eegfold.io.units import MICROVOLTS_PER_UNIT

_BYTES_PER_VALUE = {"short": 2, "int": 4, "single": 4}


def open_generic(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open a file or a recording directory with ``mne.io.read_raw``."""
    from mne.io import read_raw

    raw = read_raw(path)
    # In a recording directory, the largest file holds the samples.
    contained_files = sorted(path.rglob("*"), key=lambda file: (-file.stat().st_size, file))
    # MNE does not report which header and event files it read, so every file with the same stem counts.
    sibling_files = sorted(path.parent.glob(f"{glob.escape(path.stem)}.*"))
    return OpenedFile(raw, [*contained_files, *filter(None, raw.filenames), path, *sibling_files])


def open_curry(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open a Curry recording, with the gain of the unit that its parameter file declares for the EEG."""
    opened = open_generic(path, settings)
    header = next(Path(file) for file in opened.files if Path(file).suffix in (".dap", ".dpa", ".dpo"))
    match = re.search(r"DataUnit\s*=\s*(\w+)", header.read_text(errors="replace"))
    microvolts_per_unit = MICROVOLTS_PER_UNIT.get(match[1] if match else "uV", 1.0)
    return replace(opened, gain=microvolts_per_unit / MICROVOLTS_PER_UNIT["V"])


def open_brainvision(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open a BrainVision header file, detecting a truncated data file and a missing marker file."""
    from mne.io import read_raw_brainvision

    entries = re.findall(r"^(\w+) *= *(.*?)\s*$", path.read_text(errors="surrogateescape"), re.MULTILINE)
    header = {key.lower(): value for key, value in entries}
    # MNE allocates memory for the declared number of channels before it validates that number.
    if int(header.get("numberofchannels", 0)) > path.stat().st_size:
        raise ValueError(f"it is too short for {header['numberofchannels']} channels")
    with silence_mne() as caught_warnings:
        raw = read_raw_brainvision(path)
    default_marker_file = path.with_suffix(".vmrk")
    marker_file = path.parent / header.get("markerfile", "")
    restore_omitted_events(
        raw,
        marker_file if marker_file.is_file() else default_marker_file,
        caught_warnings,
        sfreq=raw.info["sfreq"],
    )
    findings = []
    if has_warning(caught_warnings, "MarkerFile") and not default_marker_file.exists():
        message = "has no events of its own because its marker file (.vmrk) is missing."
        findings.append(Finding("files", "warning", message, code="missing_marker_file"))
    return OpenedFile(
        raw,
        [Path(raw.filenames[0]), marker_file, default_marker_file, path],
        gain=[channel["range"] for channel in raw.info["chs"]],
        truncation_evidence=_detect_brainvision_truncation(raw, path, header, caught_warnings),
        findings=findings,
    )


def _detect_brainvision_truncation(
    raw: Any, path: Path, header: dict[str, str], caught_warnings: list[WarningMessage]
) -> str | None:
    """Return the evidence that the data file of the header at ``path`` is truncated, or None."""
    data_file = Path(raw.filenames[0])
    n_declared_samples = int(header.get("datapoints", 0))
    bytes_per_sample = _BYTES_PER_VALUE.get(raw.orig_format, 1) * len(raw.ch_names)
    is_plain_binary = header["dataformat"].lower() == "binary" and path.suffix.lower() == ".vhdr"
    if raw.n_times < n_declared_samples:
        return f"{data_file.name} holds {raw.n_times:,} of its {n_declared_samples:,} samples"
    if is_plain_binary and data_file.stat().st_size % bytes_per_sample:
        return f"{data_file.name} ends in the middle of a sample"
    if has_warning(caught_warnings, "outside data range"):
        return f"some markers lie past the end of {data_file.name}"
    return None
