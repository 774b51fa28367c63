"""Reading of one file together with its sidecars."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eegfold.config.source import SourceSettings
from eegfold.containers.source import Source
from eegfold.io.channels import check_no_array_settings
from eegfold.io.columns import find_column
from eegfold.io.files.discovery import FileEntry
from eegfold.io.files.electrodes import ElectrodeSidecar
from eegfold.io.files.event_sidecars import apply_event_sidecars, read_listed_events
from eegfold.io.files.participants import ParticipantTable
from eegfold.io.files.sidecars import Sidecars, parse_bids_entities, parse_name_attributes, read_channel_table
from eegfold.io.formats.reader import ChannelTable, read_recording_file
from eegfold.io.tables.loader import is_table_file
from eegfold.io.tables.reader import read_table_source


@dataclass(frozen=True, eq=False)
class FileContents:
    """The result of reading one file.

    Attributes
    ----------
    entry : FileEntry
        With the attributes in the file's name.
    source : Source
    paths : list of Path
        Every file that was read for it, starting with the one that holds the samples.
    is_label_applied : bool
        True if the table reader has applied ``source.label``.
    participant_tables : sequence of ParticipantTable
        The tables that apply to the file, in order of priority.
    """

    entry: FileEntry
    source: Source
    paths: list[Path]
    is_label_applied: bool
    participant_tables: Sequence[ParticipantTable]


def read_file_contents(
    entry: FileEntry,
    sidecars: Sidecars,
    electrodes: ElectrodeSidecar,
    participant_tables: Sequence[ParticipantTable],
    settings: SourceSettings,
    task_columns: Collection[str],
) -> FileContents:
    """Read a recording or table, and apply its channel table and event files.

    Parameters
    ----------
    entry : FileEntry
    sidecars : Sidecars
    electrodes : ElectrodeSidecar
    participant_tables : sequence of ParticipantTable
        The tables that will be joined later. A column that they provide need not be in the file.
    settings : SourceSettings
    task_columns : collection of str
        The columns from which tasks derive labels.

    Returns
    -------
    FileContents

    Raises
    ------
    InputError
        If a file cannot be read.
    """
    entry = replace(entry, attributes=parse_name_attributes(entry.path) | entry.attributes)
    listed_events = read_listed_events(entry, sidecars.event_files, settings)
    if is_table_file(entry.path):
        external_columns = list(entry.attributes)
        if listed_events is not None:
            external_columns.extend(listed_events.columns)
        table_settings = _exclude_external_columns(settings, external_columns)
        if any(find_column(settings.label, table.columns) for table in participant_tables):
            table_settings = table_settings.model_copy(update={"label": None})
        if settings.label and not table_settings.label:
            # If the table has that column too, it must not become a feature.
            task_columns = [*task_columns, settings.label]
        source = read_table_source(entry.path, entry.name, table_settings, task_columns)
        source.validation_issues.extend(check_no_array_settings(settings, ["variable", "tmin"]))
        is_label_applied = bool(table_settings.label)
    else:
        channels = read_channel_table(sidecars.channels, settings) if sidecars.channels else ChannelTable()
        channels = replace(channels, positions=electrodes.positions)
        source = read_recording_file(entry.path, entry.name, channels, settings)
        source.findings.extend(electrodes.findings)
        is_label_applied = False
    if "sub" in parse_bids_entities(entry.path):
        source = replace(source, description="BIDS")
    source, event_paths = apply_event_sidecars(source, entry, sidecars.event_files, listed_events, settings)

    paths = [path for recording in source.recordings for path in recording.files] or [entry.path]
    paths += [*event_paths, *filter(None, [sidecars.channels]), *(table.path for table in participant_tables)]
    paths += electrodes.paths
    return FileContents(entry, source, paths, is_label_applied, participant_tables)


def _exclude_external_columns(settings: SourceSettings, external_columns: list[str]) -> SourceSettings:
    """Remove from ``settings`` the label and roles that the path or another table provides."""
    label = None if find_column(settings.label, external_columns) else settings.label
    columns = {role: column for role, column in settings.columns.items() if role not in external_columns}
    return settings.model_copy(update={"label": label, "columns": columns})
