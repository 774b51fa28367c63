"""The reader for a source that is a file or a directory."""

from collections.abc import Callable, Collection
from pathlib import Path

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.containers.source import Source
from eegfold.io.assembly import assemble_source
from eegfold.io.files.discovery import FileEntry, discover_files
from eegfold.io.files.electrodes import ElectrodeIndex
from eegfold.io.files.event_sidecars import explain_missing_events
from eegfold.io.files.feature_files import join_feature_files
from eegfold.io.files.file_contents import FileContents, read_file_contents
from eegfold.io.files.manifest import find_manifest, read_participant_manifest
from eegfold.io.files.own_output import is_feature_export
from eegfold.io.files.participant_join import RecordingAttributes, join_participants
from eegfold.io.files.participants import ParticipantIndex
from eegfold.io.files.pattern import suggest_pattern
from eegfold.io.files.redundant_files import (
    drop_converted_copies,
    drop_derived_feature_files,
    drop_fif_continuations,
    report_ignored_output,
)
from eegfold.io.files.sidecars import SidecarIndex
from eegfold.io.labels import UnlabeledRecording
from eegfold.io.paths import compute_file_hashes, get_relative_name
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list


def read_files(path: Path, settings: SourceSettings, task_columns: Collection[str]) -> Source:
    """Read the recordings or feature tables in a file or directory.

    Parameters
    ----------
    path : Path
        An absolute path that exists.
    settings : SourceSettings
    task_columns : collection of str
        The columns from which tasks derive labels.

    Returns
    -------
    Source

    Raises
    ------
    InputError
        If a file cannot be read, or feature tables are mixed with recordings.
    """
    manifest = find_manifest(settings.manifest, path) if settings.manifest else None
    participants = read_participant_manifest(manifest, path, settings) if manifest else None
    file_manifest = None if participants else manifest
    entries, findings = discover_files(path, file_manifest, settings, excluded_path=manifest)
    sidecar_index, participant_index = SidecarIndex(path), ParticipantIndex(settings, manifest, participants)
    electrode_index = ElectrodeIndex(settings)

    def read_entry(entry: FileEntry) -> FileContents:
        sidecars = sidecar_index.find_sidecars(entry.path)
        participant_tables = participant_index.list_tables(sidecars.participants)
        electrodes = electrode_index.read_positions(entry.path)
        return read_file_contents(entry, sidecars, electrodes, participant_tables, settings, task_columns)

    if file_manifest:  # The user listed each of these files.
        files = drop_fif_continuations([read_entry(entry) for entry in entries])
    else:
        files, skip_findings = _read_distinct_files(entries, read_entry)
        findings += skip_findings
    files, attributes, participant_findings, issues = join_participants(files, settings)
    findings += [*participant_index.findings, *participant_findings]

    input_paths = []
    for file in files:
        input_paths += file.paths
        findings += file.source.findings
        issues += file.source.validation_issues
    if manifest:
        input_paths.append(manifest)
    source = Source(
        ", ".join(dict.fromkeys(file.source.description for file in files)),
        hashes=compute_file_hashes(input_paths, path),
        findings=list(dict.fromkeys(findings)),
        validation_issues=list(dict.fromkeys(issues)),
    )

    feature_files = [(file.entry, file.source.windows) for file in files if file.source.windows is not None]
    recordings = _list_recordings(files, attributes, source.hashes, path)
    if feature_files and recordings:
        raise InputError(
            f"{feature_files[0][0].name} is a feature table, but {recordings[0].recording.name} is a "
            f"recording. Select one kind with {format_option('pattern')}."
        )
    if feature_files:
        source = join_feature_files(source, feature_files, settings, task_columns)
    else:
        source = explain_missing_events(assemble_source(source, recordings, settings, task_columns))
    if len(files) > 1 and not settings.pattern and not _has_subjects(source):
        source.findings.append(_make_unknown_subjects_finding([file.entry.name for file in files]))
    return source


def _read_distinct_files(
    entries: list[FileEntry], read_entry: Callable[[FileEntry], FileContents]
) -> tuple[list[FileContents], list[Finding]]:
    """Read the files that a search found, without eegfold's own feature tables and without copies."""
    exports = [entry for entry in entries if is_feature_export(entry.path)]
    export_set = set(exports)
    files_by_entry = {entry: read_entry(entry) for entry in entries if entry not in export_set}
    # Next to other feature tables, only Parquet's metadata proves that eegfold wrote a file.
    has_recordings = any(file.source.recordings for file in files_by_entry.values())
    skipped_names = []
    has_other_data = bool(files_by_entry)
    for entry in exports:
        if has_recordings or (has_other_data and entry.path.suffix.lower() == ".parquet"):
            skipped_names.append(entry.name)
        else:
            files_by_entry[entry] = read_entry(entry)
    files = drop_fif_continuations([files_by_entry[entry] for entry in entries if entry in files_by_entry])
    files, copy_findings = drop_converted_copies(files)
    files, derived_findings = drop_derived_feature_files(files)
    return files, [*report_ignored_output(skipped_names), *copy_findings, *derived_findings]


def _list_recordings(
    files: list[FileContents], attributes: RecordingAttributes, hashes: dict[str, str], root: Path
) -> list[UnlabeledRecording]:
    """List the recordings of all ``files``, each keyed by its file's hash and its index in that file."""
    recordings = []
    for file in files:
        file_hash = hashes[get_relative_name(file.paths[0], root)]
        recordings += [
            UnlabeledRecording(
                recording,
                attributes.get(recording, {}) | file.entry.attributes,
                has_declared_trials=file.entry.events is not None,
                is_label_applied=file.is_label_applied,
                content_key=f"{file_hash} {index}",
            )
            for index, recording in enumerate(file.source.recordings)
        ]
    return recordings


def _has_subjects(source: Source) -> bool:
    """Return whether any window or recording has a subject."""
    if source.windows is not None:
        return bool(source.windows.rows["subject"].notna().any())
    return any("subject" in recording.identity for recording in source.recordings)


def _make_unknown_subjects_finding(names: list[str]) -> Finding:
    """Create the warning for several files without subjects, with a suggested pattern."""
    message = (
        f"The subjects of these {format_count(len(names), 'file')} are unknown, so none is assumed. If the "
        f"paths ({format_list(names, 2)}) identify them, add a pattern such as "
        f"{format_option('pattern', suggest_pattern(names))}."
    )
    return Finding("identity", "warning", message, code="unknown_subjects")
