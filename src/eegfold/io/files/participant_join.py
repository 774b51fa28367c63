"""The join of participants tables to the recordings and feature tables of a source."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.recording import Recording
from eegfold.containers.windows import convert_to_categorical, normalize_metadata
from eegfold.io.columns import convert_to_text, find_column
from eegfold.io.files.file_contents import FileContents
from eegfold.io.files.participants import ParticipantTable
from eegfold.io.files.pattern import suggest_pattern
from eegfold.utils.options import format_option

_KEY_COLUMNS = ["subject", "session"]

RecordingAttributes = dict[Recording, dict[str, Any]]
"""The values that apply to the whole of each recording, by column."""


def join_participants(
    files: list[FileContents], settings: SourceSettings
) -> tuple[list[FileContents], RecordingAttributes, list[Finding], list[ValidationIssue]]:
    """Add the columns of the participants tables to the data of their subjects.

    A value that a file, its path or a manifest of files gives is never replaced.

    Parameters
    ----------
    files : list of FileContents
    settings : SourceSettings

    Returns
    -------
    files : list of FileContents
        With the columns in each feature table, and in the trials of a recording that has several subjects.
    attributes : dict of Recording to dict
        The columns of each recording that has one subject.
    findings : list of Finding
    issues : list of ValidationIssue
        If the manifest is a participants table, but no subject of the data is known.
    """
    # A recording with one subject has one row of keys. The key None stands for a feature table.
    keys_by_table: dict[ParticipantTable, dict[tuple[int, int | None], pd.DataFrame]] = defaultdict(dict)
    for file_index, file in enumerate(files):
        for table in file.participant_tables:
            for part_index, keys in _list_keys(file).items():
                keys_by_table[table][file_index, part_index] = keys

    values_by_part: dict[tuple[int, int | None], pd.DataFrame] = {}
    findings, issues = [], []
    for table in sorted(keys_by_table, key=lambda table: not table.is_manifest):
        keys_by_part = keys_by_table[table]
        keys = pd.concat(keys_by_part.values(), ignore_index=True)
        if keys["subject"].isna().all():
            pattern = suggest_pattern([file.entry.name for file in files])
            message = (
                f"{table.path.name} is joined by subject, but no subject of the data is known. "
                f"Take them from the paths, as with {format_option('pattern', pattern)}."
            )
            if table.is_manifest or find_column(settings.label, table.columns):
                issues.append(ValidationIssue("participants_without_subjects", message, ("source.pattern",)))
            else:
                findings.append(Finding("identity", "info", message, code="participants_without_subjects"))
            continue
        values, table_findings = table.look_up_rows(keys)
        findings += table_findings
        if not table.is_manifest and not settings.label and _has_classes(files, settings):
            # A table that the user did not name must not replace the classes of the trials.
            values = values.rename(columns={"label": "label_in_table"})
        stops = np.cumsum([len(part_keys) for part_keys in keys_by_part.values()])
        for (part, part_keys), stop in zip(keys_by_part.items(), stops, strict=True):
            part_values = values.iloc[stop - len(part_keys) : stop].reset_index(drop=True)
            values_by_part[part] = _fill_columns(values_by_part.get(part), part_values)

    attributes: RecordingAttributes = {}
    joined_files = []
    for file_index, file in enumerate(files):
        source = file.source
        if source.windows is not None and (file_index, None) in values_by_part:
            rows = _join_feature_rows(source.windows.rows, values_by_part[file_index, None], settings)
            source = replace(source, windows=replace(source.windows, rows=rows))
        recordings = list(source.recordings)
        for index, recording in enumerate(recordings):
            part_values = values_by_part.get((file_index, index), pd.DataFrame())
            if len(part_values) == 1:
                row = part_values.to_dict("records")[0]
                attributes[recording] = {
                    name: value for name, value in row.items() if name not in recording.identity
                }
            elif len(part_values):
                recordings[index] = replace(recording, trials=_fill_columns(recording.trials, part_values))
        joined_files.append(replace(file, source=replace(source, recordings=recordings)))
    return joined_files, attributes, findings, issues


def _list_keys(file: FileContents) -> dict[int | None, pd.DataFrame]:
    """List the subject and session of each row of a feature table, or of the trials of each recording."""
    attributes = file.entry.attributes
    if file.source.windows is not None:
        return {None: _make_keys(file.source.windows.rows, attributes)}
    keys_by_index: dict[int | None, pd.DataFrame] = {}
    for index, recording in enumerate(file.source.recordings):
        trials = recording.trials if len(recording.trials) else pd.DataFrame(index=[0])
        identity = {name: value for name, value in recording.identity.items() if name not in trials}
        keys = _make_keys(trials.assign(**identity), attributes)
        keys_by_index[index] = keys.head(1) if len(keys.drop_duplicates()) == 1 else keys
    return keys_by_index


def _make_keys(rows: pd.DataFrame, attributes: dict[str, Any]) -> pd.DataFrame:
    """Select ``_KEY_COLUMNS`` as text. A file's attribute replaces a column that does not vary."""
    keys = rows.reindex(columns=_KEY_COLUMNS).reset_index(drop=True)
    for name in _KEY_COLUMNS:
        if pd.notna(attributes.get(name)) and keys[name].nunique() <= 1:
            keys[name] = attributes[name]
    return keys.apply(convert_to_text)


def _has_classes(files: list[FileContents], settings: SourceSettings) -> bool:
    """Return whether the settings, a path, an event or a row gives any label."""
    for file in files:
        tables = [recording.trials for recording in file.source.recordings]
        if file.source.windows is not None:
            tables.append(file.source.windows.rows)
        if "label" in file.entry.attributes or any(table["label"].notna().any() for table in tables):
            return True
    return bool(settings.events)


def _fill_columns(rows: pd.DataFrame | None, values: pd.DataFrame) -> pd.DataFrame:
    """Add the columns of ``values`` for which ``rows`` has no value."""
    if rows is None:
        return values
    names = [name for name in values if name not in rows or rows[name].isna().all()]
    return rows.assign(**{name: values[name].set_axis(rows.index) for name in names})


def _join_feature_rows(rows: pd.DataFrame, values: pd.DataFrame, settings: SourceSettings) -> pd.DataFrame:
    """Add ``values`` to the metadata of a feature table, and apply a label that they provide."""
    rows = _fill_columns(rows, values)
    label_name = settings.label or "label"
    if column := find_column(label_name, values.columns):
        # The table's own column of that name has priority, except over the labels that the user listed.
        labels = (
            rows[find_column(settings.label, rows.columns) or column] if settings.label else values[column]
        )
        rows = rows.assign(label=convert_to_categorical(convert_to_text(labels)))
    return normalize_metadata(rows)
