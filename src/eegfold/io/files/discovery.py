"""Discovery of the files to read, and of the attributes that their paths and the manifest give them.

A directory is searched to any depth, without hidden files. If it holds both recordings and tables, only
the recordings are read. The following are skipped, unless they are the source or the manifest lists them:

- a ``.txt`` file without a table of numbers, with a note;
- array files beside recordings in another format, or beside tables that name EEG columns or are larger in
  total;
- the ``BrainFlow-RAW`` copy of an OpenBCI GUI file in the same directory that covers the same time;
- EmotivPRO's ``_intervalMarker.csv`` and ``.md.edf``, and muse-lsl's ``ACC``, ``GYRO`` and ``PPG`` files;
- MNE's ``-ica.fif``, ``-ave.fif`` and the like, unless they hold raw data or epochs;
- a copy in another format with the same name and samples, such as ``a.set`` beside ``a.vhdr``; the file
  with more events is read;
- eegfold's results, study files, models and predictions, but not your own files in a result directory;
- eegfold's feature tables beside the data that they came from, recognised by Parquet metadata, by the
  header, or by rows that all occur in other tables.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, Severity
from eegfold.io.columns import convert_roles_to_text
from eegfold.io.files.array_files import find_unused_arrays
from eegfold.io.files.companions import (
    EventFileIndex,
    find_event_file_kind,
    find_redundant_exports,
    is_hidden_name,
    is_non_data_file,
)
from eegfold.io.files.manifest import read_manifest
from eegfold.io.files.own_output import is_feature_export, is_prediction_table, list_result_paths
from eegfold.io.files.pattern import match_paths
from eegfold.io.files.sidecars import parse_bids_entities
from eegfold.io.formats.registry import find_format, find_header_file, format_supported_suffixes
from eegfold.io.paths import get_relative_name
from eegfold.io.tables.loader import is_prose_file, is_table_file
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list, make_natural_sort_key

_MAX_FILES = 1_000_000
_NON_EEG_MODALITY = re.compile(r"_(meg|ieeg|emg)\.")
_BIDS_AUXILIARY_DIRECTORIES = {"derivatives", "sourcedata", "code", "stimuli", "phenotype"}


@dataclass(frozen=True, eq=False)
class FileEntry:
    """One file to read.

    Attributes
    ----------
    path : Path
        The absolute path.
    name : str
        The path relative to the source directory, in POSIX form.
    attributes : dict
        Identities, the label and other columns that apply to the whole file.
    events : DataFrame or None
        The manifest's events, which replace those in the file.
    """

    path: Path
    name: str
    attributes: dict[str, Any] = field(default_factory=dict)
    events: pd.DataFrame | None = None


def discover_files(
    source: Path, manifest: Path | None, settings: SourceSettings, *, excluded_path: Path | None = None
) -> tuple[list[FileEntry], list[Finding]]:
    """List the files of a source.

    Parameters
    ----------
    source : Path
        The absolute path of a file or directory.
    manifest : Path or None
        The absolute path of the manifest.
    settings : SourceSettings
    excluded_path : Path, optional
        A table that describes the data, such as the participants table.

    Returns
    -------
    entries : list of FileEntry
        In natural order of their names.
    findings : list of Finding
        Reports files that may hold data but were skipped.

    Raises
    ------
    InputError
        If there is no file to read, or a file name is not valid UTF-8.
    """
    # Some formats, such as EGI's .mff, store one recording as a directory.
    is_single_file = source.is_file() or find_format(source) is not None
    event_paths: list[Path] = []
    if is_single_file:
        directory, paths = source.parent, [find_header_file(source)]
    else:
        directory, paths = source, []
        for path in _list_candidate_files(source, settings.pattern or ""):
            if path not in (manifest, excluded_path) and not is_prediction_table(path):
                (event_paths if find_event_file_kind(path) else paths).append(path)
    candidates = [
        FileEntry(path, path.relative_to(directory).as_posix()) for path in paths if path != manifest
    ]
    entries = _list_manifest_entries(manifest, source, settings) if manifest else candidates
    entries.sort(key=lambda entry: make_natural_sort_key(entry.name))

    findings: list[Finding] = []
    if settings.pattern:
        entries = _apply_pattern(entries, settings.pattern, source)
    elif not is_single_file and not manifest:
        entries, findings = _drop_prose_files([entry for entry in entries if _is_supported_file(entry.path)])
    if not manifest:
        entries, export_findings = _drop_redundant_exports(entries)
        unused_arrays, array_findings = find_unused_arrays([entry.path for entry in entries], settings)
        entries = [entry for entry in entries if entry.path not in unused_arrays]
        entries, table_findings = _prefer_recordings(entries)
        findings += [*export_findings, *array_findings, *table_findings]
        findings += _report_unpaired_event_files(event_paths, paths, directory)
    if manifest or settings.pattern:
        findings += _report_unselected_files(candidates, entries, has_manifest=bool(manifest))
    _check_name_encoding(entries)
    if not entries and event_paths:
        raise InputError(
            f"{source} holds event files ({format_list((path.name for path in event_paths), 3)}), but no "
            "recording. Put each in the directory of its recording."
        )
    if not entries:
        raise InputError(
            f"{source} holds no recording or table ({format_supported_suffixes()}). Check the path."
        )
    return entries, findings


def _is_supported_file(path: Path) -> bool:
    """Return whether ``path`` has the suffix of a recording format or of a table."""
    return find_format(path) is not None or is_table_file(path)


def _list_manifest_entries(manifest: Path, source: Path, settings: SourceSettings) -> list[FileEntry]:
    """List the manifest's files. ``source`` is their directory, one of them, or the manifest itself."""
    if source == manifest:
        source = source.parent
    entries = []
    for listed_path, rows in read_manifest(manifest, source, settings).items():
        path = find_header_file(listed_path)
        if not source.is_dir() and path != find_header_file(source):
            continue
        name = get_relative_name(path, source)
        if "onset" in rows:
            entries.append(FileEntry(path, name, events=rows))
        else:
            entries.append(FileEntry(path, name, attributes=rows.iloc[0].to_dict()))
    if not entries:
        raise InputError(
            f"{manifest.name} has no row for {source.name}. Add one, or omit {format_option('manifest')}."
        )
    return entries


def _list_candidate_files(root: Path, pattern: str) -> list[Path]:
    """List the visible files below ``root`` that may hold data, following each linked directory once."""
    paths: list[Path] = []
    visited_directories = set()
    result_paths: set[Path] = set()
    for directory_name, subdirectories, file_names in os.walk(root, followlinks=True):
        directory = Path(directory_name)
        visited_directories.add(directory.resolve())
        result_paths |= list_result_paths(
            directory, file_names, keep_simulated=directory == root or "simulated" in pattern
        )
        recording_directories = [name for name in subdirectories if find_format(directory / name)]
        skipped_names = {*recording_directories, "__MACOSX"}
        if "dataset_description.json" in file_names:
            skipped_names.update(name for name in _BIDS_AUXILIARY_DIRECTORIES if name not in pattern)
        subdirectories[:] = sorted(
            name
            for name in set(subdirectories) - skipped_names
            if not name.startswith(".")
            and directory / name not in result_paths
            and (directory / name).resolve() not in visited_directories
        )
        for name in (*file_names, *recording_directories):
            path = directory / name
            if not (is_hidden_name(name) or path in result_paths or is_non_data_file(path)):
                paths.append(path)
        if len(paths) > _MAX_FILES:
            raise InputError(f"{root} holds more than {_MAX_FILES:,} files. Give the directory of one study.")
    return paths


def _apply_pattern(entries: list[FileEntry], pattern: str, source: Path) -> list[FileEntry]:
    """Keep the entries that match ``pattern``, and add its fields to their attributes."""
    matches = match_paths(pattern, [entry.name for entry in entries])
    fields_by_entry = {
        entry: fields for entry, fields in zip(entries, matches, strict=True) if fields is not None
    }
    _check_name_encoding(fields_by_entry)
    if entries and not fields_by_entry:
        examples = [entry for entry in entries if _is_supported_file(entry.path)] or entries
        raise InputError(
            f"{format_option('pattern', pattern)} matches no file in {source}. It must match the whole path "
            f"relative to that directory, such as: {format_list((entry.name for entry in examples), 4)}."
        )
    field_table = pd.DataFrame(list(fields_by_entry.values()), index=range(len(fields_by_entry)))
    unified_fields = convert_roles_to_text(field_table).to_dict("index").values()
    # The pattern may match both a header file and its companions, which are one recording.
    entries_by_header: dict[Path, FileEntry] = {}
    for entry, fields in zip(fields_by_entry, unified_fields, strict=True):
        path = find_header_file(entry.path)
        name = entry.name.removesuffix(entry.path.name) + path.name
        entries_by_header.setdefault(
            path, replace(entry, path=path, name=name, attributes=fields | entry.attributes)
        )
    return list(entries_by_header.values())


def _check_name_encoding(entries: Iterable[FileEntry]) -> None:
    """Raise ``InputError`` if the name of an entry cannot be encoded as UTF-8."""
    for entry in entries:
        printable_name = entry.name.encode(errors="replace").decode()
        if printable_name != entry.name:
            raise InputError(f"The name of {printable_name} is not UTF-8 text. Rename it.")


def _drop_redundant_exports(entries: list[FileEntry]) -> tuple[list[FileEntry], list[Finding]]:
    """Drop the files that recording software wrote in addition to the main file of a recording."""
    originals = find_redundant_exports([entry.path for entry in entries])
    if not originals:
        return entries, []
    pairs = (
        f"{entry.name} (of {originals[entry.path].name})" for entry in entries if entry.path in originals
    )
    message = f"Not read as recordings of their own: the companion files {format_list(pairs, 3)}."
    finding = Finding("files", "info", message, code="companion_files_ignored")
    return [entry for entry in entries if entry.path not in originals], [finding]


def _report_unpaired_event_files(
    event_paths: list[Path], data_paths: list[Path], root: Path
) -> list[Finding]:
    """Warn about the event files whose names match no recording. BIDS has rules of its own."""
    unpaired_paths = {path for path in event_paths if path.suffix != ".tsv" or not parse_bids_entities(path)}
    index = EventFileIndex()
    for path in data_paths if unpaired_paths else ():
        unpaired_paths -= {event_file.path for event_file in index.find_event_files(path)}
    if not unpaired_paths:
        return []
    names = sorted((path.relative_to(root).as_posix() for path in unpaired_paths), key=make_natural_sort_key)
    message = (
        f"These event files belong to no recording, and were not read: {format_list(names, 3)}. Put each "
        "next to its recording and give it the same name, as in run1.edf and run1_events.csv."
    )
    return [Finding("events", "warning", message, code="event_files_unpaired")]


def _prefer_recordings(entries: list[FileEntry]) -> tuple[list[FileEntry], list[Finding]]:
    """Keep the recordings if there are any, or else the tables. A table next to recordings is rarely EEG."""
    recordings = [entry for entry in entries if find_format(entry.path)]
    tables = [entry for entry in entries if is_table_file(entry.path)]
    if any("sub" in parse_bids_entities(entry.path) for entry in recordings):
        return [entry for entry in recordings if not _NON_EEG_MODALITY.search(entry.path.name)], []
    findings = []
    ignored_names = [entry.name for entry in tables if recordings and not is_feature_export(entry.path)]
    if ignored_names:
        message = (
            f"Tables next to the recordings were not read: "
            f"{format_list(ignored_names, 3)}. "
            f"Use {format_option('manifest')} or {format_option('pattern')} to read them."
        )
        findings.append(Finding("files", "info", message, code="tables_ignored"))
    return recordings or tables or entries, findings


def _drop_prose_files(entries: list[FileEntry]) -> tuple[list[FileEntry], list[Finding]]:
    """Drop the .txt files that hold notes instead of a table, if other tables but no recordings remain."""
    data_entries = [entry for entry in entries if not is_prose_file(entry.path)]
    if len(data_entries) in (0, len(entries)) or any(find_format(entry.path) for entry in data_entries):
        return entries, []
    data_names = {entry.name for entry in data_entries}
    prose_names = [entry.name for entry in entries if entry.name not in data_names]
    # If other .txt files hold data, a dropped one may be a failed export.
    severity: Severity = "warning" if any(name.lower().endswith(".txt") for name in data_names) else "info"
    message = (
        f"Skipped text files without a numeric table: {format_list(prose_names, 3)}. "
        f"Select the files to read with {format_option('pattern')}."
    )
    return data_entries, [Finding("files", severity, message, code="text_files_ignored")]


def _report_unselected_files(
    candidates: list[FileEntry], selected: list[FileEntry], has_manifest: bool
) -> list[Finding]:
    """Report the candidates that were not selected although they have the suffix of a selected file."""
    selected_paths = {entry.path for entry in selected}
    selected_suffixes = {path.suffix.lower() for path in selected_paths}
    redundant_paths = find_redundant_exports([entry.path for entry in candidates])
    has_selected_exports = all(map(is_feature_export, selected_paths))
    names = [
        entry.name
        for entry in candidates
        if entry.path not in selected_paths
        and entry.path.suffix.lower() in selected_suffixes
        and entry.path not in redundant_paths
        and (has_selected_exports or not is_feature_export(entry.path))
    ]
    if not names:
        return []
    summary = f"excludes {format_count(len(names), 'file')} of the same type: {format_list(names, 3)}."
    if has_manifest:
        return [Finding("files", "info", f"The manifest {summary}", code="files_not_in_manifest")]
    # A manifest lists its files explicitly, but a pattern can miss a file because of a typo in its name.
    hint = "If that is not intended, rename the files or widen the pattern."
    message = f"{format_option('pattern')} {summary} {hint}"
    return [Finding("files", "warning", message, code="files_not_matched")]
