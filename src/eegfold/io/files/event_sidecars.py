"""The precedence among a recording's own events, the manifest and its event files.

These files beside ``run1.edf`` or ``run1_raw.fif`` are read without any option, in any letter case. A
warning names one that belongs to no recording.

- ``run1_events.csv``, ``.tsv`` or ``.xlsx`` has a manifest's columns, except ``path``, and replaces the
  recording's events. Its ``block`` numbers count within the recording. An empty table means that there are
  no events.
- ``run1-eve.fif``, ``run1_eve.fif``, ``run1-eve.txt`` or ``run1.eve`` has MNE events, whose samples
  include ``first_samp``, and replaces them too.
- ``run1-annot.fif``, ``.csv`` or ``.txt`` has MNE annotations, which add to the events and replace those
  with the same name or sample.
- So does an EDF+ file without signals, such as ``run1-Hypnogram.edf``. Sleep-EDF's
  ``SC4001EC-Hypnogram.edf`` goes with ``SC4001E0-PSG.edf``.

A manifest's events come first, then an event table, then the other files. Two files of one kind must
agree. ``BAD`` annotations and boundaries always apply.

Annotations without an ``orig_time`` count from the recording's first sample, as in
``Raw.set_annotations``. For a cropped recording without a measurement date, they count from the start of
the acquisition if only that fits, and a warning says when both would.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.recording import Recording
from eegfold.containers.source import Source
from eegfold.io.events import split_events
from eegfold.io.files.companions import EventFile
from eegfold.io.files.discovery import FileEntry
from eegfold.io.files.event_files import read_event_file
from eegfold.io.files.event_table import read_event_table
from eegfold.io.files.external_events import add_annotations, replace_events
from eegfold.io.formats.mne_objects import silence_mne
from eegfold.io.formats.registry import FALLBACK_FORMAT, find_format
from eegfold.io.tables.loader import is_table_file
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_list

_MISSING_EVENT_CODES = ("no_events", "unknown_event", "no_labeled_trials")


def read_listed_events(
    entry: FileEntry, event_files: Sequence[EventFile], settings: SourceSettings
) -> pd.DataFrame | None:
    """Read the events that the manifest, or else an event table, lists for a file.

    Parameters
    ----------
    entry : FileEntry
    event_files : sequence of EventFile
    settings : SourceSettings

    Returns
    -------
    DataFrame or None
        None if there is no such table. An empty table gives no rows.

    Raises
    ------
    InputError
        If a table cannot be read, or two tables disagree.
    """
    if entry.events is not None:
        return entry.events
    tables = {}
    for event_file in event_files:
        if event_file.kind == "table":
            table = read_event_table(event_file.path, entry.name, settings)
            tables[event_file.path] = _make_empty_events() if table is None else table
    return _select_agreed_events(tables, entry.name)


def apply_event_sidecars(
    source: Source,
    entry: FileEntry,
    event_files: Sequence[EventFile],
    listed_events: pd.DataFrame | None,
    settings: SourceSettings,
) -> tuple[Source, list[Path]]:
    """Give a recording the events of its manifest rows and event files.

    Listed events, or else MNE events, replace those of the recording. An annotation file always adds its bad
    segments and boundaries. Unless there are listed events, it also adds its other annotations.

    Parameters
    ----------
    source : Source
        The contents of one file.
    entry : FileEntry
    event_files : sequence of EventFile
    listed_events : DataFrame or None
        The result of ``read_listed_events``.
    settings : SourceSettings

    Returns
    -------
    source : Source
    paths : list of Path
        The event files that were read.

    Raises
    ------
    InputError
        If a file cannot be read, two files of one kind disagree, or the manifest's onsets cannot apply.
    """
    is_manifest = entry.events is not None
    if len(source.recordings) != 1 or source.recordings[0].epoch:
        if is_manifest:
            raise InputError(
                f"The manifest gives onsets for {entry.name}, which is not one continuous recording. "
                "Give that file one row, without an onset."
            )
        return _report_inapplicable_files(source, entry.name, event_files), []

    kinds = ["annotations", "events" if listed_events is None else "table"]
    used_files = [
        file for file in event_files if file.kind in kinds and not (is_manifest and file.kind == "table")
    ]
    mne_events, annotations, findings = _read_mne_files(used_files, source.recordings[0], entry, settings)
    events = mne_events if listed_events is None else listed_events
    if events is not None:
        if events.empty:
            path = next(file.path for file in used_files if file.kind != "annotations")
            findings.append(_make_empty_file_finding(path, source.recordings[0]))
        # Every event in a manifest is a trial, even if its name looks like that of a technical event.
        requested_names = events.get("label", ()) if is_manifest else settings.events or ()
        source = replace_events(source, events, requested_names)
    if annotations is not None:
        trials, technical_events = split_events(annotations, settings.events or ())
        if len(trials) and listed_events is None:
            source = replace_events(
                source, _merge_events(source.recordings[0], annotations), settings.events or ()
            )
        else:
            source = add_annotations(source, technical_events)
    return replace(source, findings=[*source.findings, *findings]), [file.path for file in used_files]


def explain_missing_events(source: Source) -> Source:
    """Name the empty event files in a first validation issue, if ``source`` has one about missing events."""
    names = [finding.details["file"] for finding in source.findings if finding.code == "empty_event_file"]
    issues = [issue for issue in source.validation_issues if issue.code in _MISSING_EVENT_CODES]
    if not (names and issues):
        return source
    message = (
        f"No event is listed in {format_list(dict.fromkeys(names), 3)}. An event file replaces the events in "
        "its recording: fill it in, or remove it to use those."
    )
    issue = ValidationIssue("empty_event_file", message, settings=issues[0].settings)
    return replace(source, validation_issues=[issue, *source.validation_issues])


def _make_empty_events() -> pd.DataFrame:
    """Create a table of no events."""
    return pd.DataFrame(columns=["onset", "duration", "label"], dtype=float).astype({"label": "str"})


def _make_empty_file_finding(path: Path, recording: Recording) -> Finding:
    """Report an event file without events, which is usual for a resting-state recording."""
    details = {"file": path.name}
    if recording.trials.empty:
        return Finding("events", "info", f"{path.name} is empty.", code="empty_event_file", details=details)
    message = (
        f"{path.name} is empty, so {recording.name} has no events. Fill it in, or remove it to use the "
        f"{len(recording.trials):,} in the recording."
    )
    return Finding("events", "warning", message, code="empty_event_file", details=details)


def _report_inapplicable_files(source: Source, name: str, event_files: Sequence[EventFile]) -> Source:
    """Add a warning that epochs, features or several recordings in one file cannot use ``event_files``."""
    if not event_files:
        return source
    names = format_list(file.path.name for file in event_files)
    message = f"Not used: {names}, because {name} is not one continuous recording."
    finding = Finding("events", "warning", message, code="event_files_not_applicable")
    return replace(source, findings=[*source.findings, finding])


def _read_mne_files(
    event_files: Sequence[EventFile], recording: Recording, entry: FileEntry, settings: SourceSettings
) -> tuple[pd.DataFrame | None, pd.DataFrame | None, list[Finding]]:
    """Return the MNE events and the annotations among ``event_files``, and the findings about them."""
    event_files = [file for file in event_files if file.kind != "table"]
    raw = _open_raw(entry.path, settings) if event_files else None
    tables: dict[str, dict[Path, pd.DataFrame]] = {"events": {}, "annotations": {}}
    findings = []
    for event_file in event_files:
        tables[event_file.kind][event_file.path], file_findings = read_event_file(
            event_file, raw, recording.sfreq
        )
        findings += file_findings
    events, annotations = (_select_agreed_events(tables[kind], entry.name) for kind in tables)
    return events, annotations, findings


def _open_raw(path: Path, settings: SourceSettings) -> Any | None:
    """Open a recording again for its first sample and measurement date, which tables and arrays lack."""
    file_format = find_format(path) or FALLBACK_FORMAT
    if is_table_file(path) or file_format.is_array:
        return None
    with silence_mne():
        return file_format.open_file(path, settings).instance


def _select_agreed_events(tables: dict[Path, pd.DataFrame], name: str) -> pd.DataFrame | None:
    """Return the table with the most columns, after checking that all ``tables`` list the same events."""
    if not tables:
        return None
    events = max(tables.values(), key=lambda table: table.shape[1])
    for table in tables.values():
        if table is not events and not (
            table["label"].fillna("").tolist() == events["label"].fillna("").tolist()
            and np.allclose(table["onset"], events["onset"], rtol=1e-6, atol=1e-3, equal_nan=True)
        ):
            raise InputError(
                f"{name} has event files that disagree: {format_list(path.name for path in tables)}. "
                "Keep one next to it."
            )
    return events


def _merge_events(recording: Recording, annotations: pd.DataFrame) -> pd.DataFrame:
    """Add to ``annotations`` the events of ``recording`` whose names and samples they do not have."""
    events = recording.trials if recording.event_locked else recording.trials.iloc[:0]
    samples, annotated_samples = (
        np.rint(table["onset"] * recording.sfreq) for table in (events, annotations)
    )
    is_replaced = events["label"].isin(annotations["label"]) | samples.isin(annotated_samples)
    return pd.concat([annotations, events[~is_replaced]]).sort_values(
        "onset", kind="stable", ignore_index=True
    )
