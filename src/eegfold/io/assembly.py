"""Assembly of the recordings that a reader opened into a labelled, validated source."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.recording import Recording
from eegfold.containers.schema import IDENTITIES
from eegfold.containers.source import Source
from eegfold.io.channels import apply_channel_settings, report_excluded_channels
from eegfold.io.columns import (
    RECORDING_IDENTITIES,
    convert_scalar_to_text,
    get_declared_columns,
    split_by_recording,
)
from eegfold.io.dropped_events import list_dropped_trials
from eegfold.io.labels import ALL_TRIALS_COLUMN, UnlabeledRecording, label_recordings
from eegfold.io.recording_spellings import merge_recording_spellings
from eegfold.io.units import check_units
from eegfold.utils.text import format_count, format_list

_SESSION_IDENTITIES = ("dataset", "subject", "session")
"""The trial columns that move to ``Recording.identity``."""


def assemble_source(
    source: Source,
    inputs: Sequence[UnlabeledRecording],
    settings: SourceSettings,
    task_columns: Collection[str],
) -> Source:
    """Label and validate recordings, and drop duplicates and recordings without trials.

    Parameters
    ----------
    source : Source
        The reader's description, hashes, findings and validation issues.
    inputs : sequence of UnlabeledRecording
    settings : SourceSettings
    task_columns : collection of str
        The columns from which tasks derive labels.

    Returns
    -------
    Source
        ``source`` with the recordings, and with the additional findings and validation issues.
    """
    if not inputs and source.validation_issues:
        return source
    inputs, spelling_findings = merge_recording_spellings(inputs, settings)
    labeled = label_recordings(inputs, settings, task_columns)
    recordings = [
        _assign_identity(recording, item) for recording, item in zip(labeled.recordings, inputs, strict=True)
    ]
    all_recordings = recordings
    recordings, duplicate_findings = _drop_duplicates(recordings, [item.content_key for item in inputs])
    unique_recordings = set(recordings)
    duplicates = [recording for recording in all_recordings if recording not in unique_recordings]
    empty_findings: list[Finding] = []
    if ALL_TRIALS_COLUMN not in task_columns:
        recordings, empty_findings = _drop_recordings_without_trials(recordings)
    recordings, channel_issues = apply_channel_settings(recordings, settings)
    channel_findings = report_excluded_channels(recordings, settings)
    unit_findings, unit_issues = check_units(recordings, settings)
    reader_issues = source.validation_issues or _check_identity_columns(inputs, settings)
    return replace(
        source,
        recordings=[part for recording in recordings for part in _split_by_identity(recording)],
        findings=[
            *source.findings,
            *spelling_findings,
            *labeled.findings,
            *duplicate_findings,
            *empty_findings,
            *channel_findings,
            *unit_findings,
        ],
        validation_issues=[*reader_issues, *channel_issues, *unit_issues, *labeled.validation_issues],
        dropped_events=[*labeled.dropped_events, *list_dropped_trials(duplicates, "duplicate")],
    )


def make_duplicate_finding(original: str, duplicates: list[str], conflicts: list[str]) -> Finding:
    """Create the finding for files with identical content.

    Parameters
    ----------
    original : str
        The name of the file that is used.
    duplicates : list of str
        The names of the files that are dropped.
    conflicts : list of str
        What differs between the files: "subjects", "labels" or both. Any conflict makes it serious.

    Returns
    -------
    Finding
    """
    message = f"{original} is byte for byte the same as {format_list(duplicates)}. Only the first is used."
    if not conflicts:
        return Finding("duplicate", "warning", message, code="duplicate_file")
    message += f" The copies have different {' and '.join(conflicts)}, so one is wrong: remove it."
    return Finding("duplicate", "serious", message, code="duplicate_file")


def _check_identity_columns(
    inputs: Sequence[UnlabeledRecording], settings: SourceSettings
) -> list[ValidationIssue]:
    """Report each identity column that ``settings.columns`` declares but no table has."""
    # The table reader splits a sample table by its recording column and then removes that column.
    present_roles = {"recording", *(column for item in inputs for column in item.columns)}
    issues = []
    for role, column in get_declared_columns(settings).items():
        if role in IDENTITIES and role not in present_roles:
            message = (
                f"No table has the column '{column}', which source.columns.{role} names. Check its spelling."
            )
            issues.append(ValidationIssue("unknown_identity_column", message, settings=("source.columns",)))
    return issues


def _assign_identity(recording: Recording, item: UnlabeledRecording) -> Recording:
    """Move the identities that are constant over the trials to ``identity``. Attributes take priority."""
    events = item.recording.trials
    constant_columns = [
        name for name in _SESSION_IDENTITIES if name in events and events[name].nunique() == 1
    ]
    varying_columns = set(events.columns) - set(constant_columns)
    identity = dict(recording.identity)
    for name in constant_columns:
        identity[name] = events[name].dropna().iloc[0]
    for name in (*_SESSION_IDENTITIES, "block"):
        if name in item.attributes and name not in varying_columns:
            value = convert_scalar_to_text(item.attributes[name])
            if isinstance(value, str):
                identity[name] = value
    moved_columns = [name for name in identity if name not in varying_columns]
    trials = recording.trials.copy(deep=False)
    for name in moved_columns:
        if name in trials:
            del trials[name]  # This takes a third of the time of DataFrame.drop.
    return replace(recording, identity=identity, trials=trials)


def _split_by_identity(recording: Recording) -> list[Recording]:
    """Split ``recording`` into one recording per subject and session in its trials."""
    if not any(column in recording.trials for column in (*RECORDING_IDENTITIES, *_SESSION_IDENTITIES)):
        return [recording]
    parts = []
    for name, indices in split_by_recording(recording.trials, recording.name).items():
        trials = recording.trials.iloc[indices].reset_index(drop=True)
        identity = dict(recording.identity)
        for column in _SESSION_IDENTITIES:
            if column in trials and trials[column].notna().any():
                identity[column] = trials[column].iloc[0]
        trials = trials.drop(columns=list(RECORDING_IDENTITIES), errors="ignore")
        parts.append(replace(recording, name=name, trials=trials, identity=identity))
    return parts


def _drop_recordings_without_trials(recordings: list[Recording]) -> tuple[list[Recording], list[Finding]]:
    """Drop and report the recordings without trials, unless that would leave none."""
    empty_names = [recording.name for recording in recordings if recording.trials.empty]
    if len(empty_names) in (0, len(recordings)):
        return recordings, []
    message = (
        f"Excluded {format_count(len(empty_names), 'recording')} without a labelled trial: "
        f"{format_list(empty_names)}."
    )
    finding = Finding("files", "warning", message, code="recordings_without_trials")
    return [recording for recording in recordings if len(recording.trials)], [finding]


def _drop_duplicates(
    recordings: list[Recording], content_keys: list[str]
) -> tuple[list[Recording], list[Finding]]:
    """Keep one recording per content key, preferring the first that has trials."""
    recordings_by_content = defaultdict(list)
    for recording, content_key in zip(recordings, content_keys, strict=True):
        recordings_by_content[content_key].append(recording)
    unique_recordings, findings = [], []
    for copies in recordings_by_content.values():
        original, *duplicates = sorted(copies, key=lambda recording: recording.trials.empty)
        unique_recordings.append(original)
        if duplicates:
            duplicate_names = [duplicate.name for duplicate in duplicates]
            conflicts = _find_conflicts(original, duplicates)
            findings.append(make_duplicate_finding(original.name, duplicate_names, conflicts))
    return unique_recordings, findings


def _find_conflicts(original: Recording, duplicates: list[Recording]) -> list[str]:
    """Return which of "subjects" and "labels" differ between recordings with the same content."""
    subject, labels = original.identity.get("subject"), original.trials["label"]
    conflicts = []
    if any(duplicate.identity.get("subject") != subject for duplicate in duplicates):
        conflicts.append("subjects")
    if any(
        len(duplicate.trials) and not duplicate.trials["label"].equals(labels) for duplicate in duplicates
    ):
        conflicts.append("labels")
    return conflicts
