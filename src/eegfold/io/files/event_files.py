"""Readers for the event files next to a recording: MNE's events and annotations, and EDF+ annotations."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from eegfold.containers.findings import Finding
from eegfold.io.files.companions import EventFile
from eegfold.io.formats.mne_objects import silence_mne
from eegfold.utils.errors import InputError

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNKNOWN_EDF_START = datetime(1985, 1, 1, tzinfo=UTC)


def read_event_file(
    event_file: EventFile, raw: Any | None, sfreq: float
) -> tuple[pd.DataFrame, list[Finding]]:
    """Read MNE events or annotations, and convert their times to those of the recording.

    Parameters
    ----------
    event_file : EventFile
        Of the kind ``events`` or ``annotations``.
    raw : mne.io.BaseRaw or None
        The recording, whose first sample and measurement date locate the events. None for a table or array.
    sfreq : float
        The recording's sampling rate in Hz.

    Returns
    -------
    events : DataFrame
        With ``onset`` in seconds from the first sample, ``duration`` (NaN if there is none) and ``label``.
    findings : list of Finding
        A warning if the origin of the onsets is ambiguous.

    Raises
    ------
    InputError
        If the file cannot be read.
    """
    path = event_file.path
    try:
        with silence_mne():
            if event_file.kind == "events":
                return _read_mne_events(path, 0 if raw is None else raw.first_samp, sfreq), []
            if path.suffix.lower() in (".edf", ".bdf"):
                return _read_edf_annotations(path, raw), []
            return _read_mne_annotations(path, raw)
    except InputError:
        raise
    except Exception as error:  # MNE's readers raise many exception types for a damaged file.
        cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise InputError(
            f"{path.name} cannot be read as {event_file.kind} ({cause}). Save it again, or rename it to use "
            "the events in the recording."
        ) from error


def _make_event_table(onsets: ArrayLike, durations: ArrayLike, labels: Any) -> pd.DataFrame:
    """Create a table of events that is sorted by onset."""
    events = pd.DataFrame({"onset": np.asarray(onsets, dtype=float)})
    events["duration"] = np.where(np.asarray(durations) > 0, durations, np.full(len(events), np.nan))
    events["label"] = pd.Series([str(label).strip() for label in labels], dtype="str")
    return events.sort_values("onset", kind="stable", ignore_index=True)


def _read_mne_events(path: Path, first_sample: int, sfreq: float) -> pd.DataFrame:
    """Read an array of events, whose samples count from the start of the acquisition and not of the file."""
    from mne import read_events

    events = read_events(path)
    events = events[events[:, 2] != 0]  # Code 0 marks the first sample, or the end of a trigger pulse.
    return _make_event_table((events[:, 0] - first_sample) / sfreq, np.nan, events[:, 2])


def _read_edf_annotations(path: Path, raw: Any | None) -> pd.DataFrame:
    """Read an EDF+ file that holds only annotations, whose onsets count from its own start time."""
    import edfio

    read_file = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
    edf = read_file(path.read_bytes(), header_encoding="latin-1")
    onsets = np.array([annotation.onset for annotation in edf.annotations])
    if raw is not None and (recording_start := raw.info["meas_date"]):
        try:
            start_date = edf.startdate
        except ValueError:  # The date is anonymized.
            start_date = _UNKNOWN_EDF_START.date()
        start = datetime.combine(start_date, edf.starttime.replace(microsecond=0), UTC)
        offset = (start - recording_start).total_seconds() - raw.first_time
        # A placeholder, or a time far from the recording such as that of the scoring, is no origin.
        if _UNKNOWN_EDF_START not in (start, recording_start) and abs(offset) < raw.duration:
            onsets = onsets + offset
    durations = [annotation.duration or 0 for annotation in edf.annotations]
    return _make_event_table(onsets, durations, [annotation.text for annotation in edf.annotations])


def _read_mne_annotations(path: Path, raw: Any | None) -> tuple[pd.DataFrame, list[Finding]]:
    """Read annotations that MNE saved as FIF, CSV or text."""
    events, origin = _parse_mne_annotations(path)
    measurement_date, first_time = (None, 0.0) if raw is None else (raw.info["meas_date"], raw.first_time)
    offset = 0.0
    findings: list[Finding] = []
    if origin is not None and measurement_date is not None:
        offset = (origin - measurement_date).total_seconds() - first_time
    elif origin is not None:
        if path.suffix.lower() == ".csv":
            raise InputError(
                f"{path.name} gives onsets as dates, but its recording has no measurement date. Save the "
                "annotations as .txt or .fif, which hold seconds."
            )
        offset = -first_time  # The origin is the measurement date, which was removed from the recording.
    elif raw is not None and measurement_date is None and first_time and len(events):
        offset, findings = _infer_undated_offset(path, events["onset"].to_numpy(), raw)
    return events.assign(onset=(events["onset"] + offset).round(6)), findings


def _parse_mne_annotations(path: Path) -> tuple[pd.DataFrame, datetime | None]:
    """Return the annotations in a file, and the date from which their onsets count if it declares one."""
    from mne import read_annotations

    if path.suffix.lower() == ".csv":
        # read_annotations takes numeric onsets for milliseconds, and fails on a table without rows.
        table = pd.read_csv(path, dtype={"description": "str"}, keep_default_na=False)
        onsets, origin = table["onset"], None
        if onsets.dtype.kind == "O" and len(table):
            dates = pd.to_datetime(onsets, utc=True, format="ISO8601")
            # MNE writes onsets without an origin as dates that count from the Unix epoch.
            origin = None if dates.iloc[0].year == _UNIX_EPOCH.year else dates.iloc[0].to_pydatetime()
            onsets = (dates - (origin or _UNIX_EPOCH)).dt.total_seconds()
        return _make_event_table(onsets, pd.to_numeric(table["duration"]), table["description"]), origin
    annotations = read_annotations(path)
    origin = annotations.orig_time
    # read_annotations ignores the origin of a text file if it has no fractional seconds.
    is_text = path.suffix.lower() == ".txt"
    if is_text and (match := re.search(r"^# orig_time : (.+)", path.read_text("latin-1"), re.MULTILINE)):
        origin = datetime.fromisoformat(match[1].strip()).replace(tzinfo=UTC)
    return _make_event_table(annotations.onset, annotations.duration, annotations.description), origin


def _infer_undated_offset(path: Path, onsets: NDArray[np.float64], raw: Any) -> tuple[float, list[Finding]]:
    """Infer whether onsets count from the file's first sample (offset 0) or from the acquisition's.

    ``Raw.set_annotations`` assumes the former, but ``raw.annotations.save`` writes the latter.
    """
    sfreq = raw.info["sfreq"]
    is_copy = np.isin(np.rint(onsets * sfreq), np.rint(raw.annotations.onset * sfreq)).mean() > 0.5
    if onsets.min() < raw.first_time - 0.5 / sfreq:
        return 0.0, []
    if is_copy or onsets.max() >= raw.duration:
        return -raw.first_time, []
    message = (
        f"The onsets in {path.name} are read as seconds from the recording's first sample, as in MNE's "
        f"set_annotations. If they were saved from raw.annotations, they are {raw.first_time:g} s late: "
        "subtract raw.first_time and save them again."
    )
    return 0.0, [Finding("events", "warning", message, code="annotation_origin_assumed")]
