"""Manifests: tables with one row per file or per event."""

from pathlib import Path

import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.io.files.participants import ParticipantTable
from eegfold.io.paths import make_absolute
from eegfold.io.tables.event_times import sort_events
from eegfold.io.tables.loader import read_trial_table
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_list


def find_manifest(manifest: str, source_directory: Path) -> Path:
    """Locate a manifest relative to the working directory, or else to ``source_directory``.

    Parameters
    ----------
    manifest : str
        The value of ``source.manifest``.
    source_directory : Path

    Returns
    -------
    Path
        The absolute path.

    Raises
    ------
    InputError
        If the file exists in neither location.
    """
    for path in (Path(manifest).expanduser(), source_directory / manifest):
        if path.is_file():
            return make_absolute(path)
    raise InputError(f"The manifest {manifest} does not exist. Check {format_option('manifest')}.")


def read_participant_manifest(
    manifest: Path, source: Path, settings: SourceSettings
) -> ParticipantTable | None:
    """Read a manifest that lists subjects instead of files.

    Parameters
    ----------
    manifest : Path
    source : Path
        The source directory or file.
    settings : SourceSettings

    Returns
    -------
    ParticipantTable or None
        None if the manifest has paths or no subjects, lists events, or describes the single source file.
    """
    table = read_trial_table(manifest, settings)
    if "path" in table or "subject" not in table:
        return None
    if source.is_file():
        lists_subjects = len(table) > 1 and "onset" not in table
    else:
        lists_subjects = "onset" not in table or table["subject"].is_unique
    return ParticipantTable(manifest, table, is_manifest=True) if lists_subjects else None


def read_manifest(manifest: Path, source: Path, settings: SourceSettings) -> dict[Path, pd.DataFrame]:
    """Read a manifest and group its rows by file.

    Parameters
    ----------
    manifest : Path
    source : Path
        The source directory or file. For a file, the manifest needs no ``path`` column.
    settings : SourceSettings

    Returns
    -------
    dict of Path to DataFrame
        For each absolute path, either its events, with an ``onset`` column, or one row without it.

    Raises
    ------
    InputError
        If a path is missing or does not exist, or a file has several rows without onsets.
    """
    table = read_trial_table(manifest, settings)
    if "path" not in table and source.is_file():
        table["path"] = source.name
    if "path" not in table:
        raise InputError(
            f"{manifest.name} has no 'path' column, only {format_list(table.columns, 12)}. "
            f"Add one, or name yours with {format_setting('source.columns.path', 'COLUMN')}. If it has one "
            f"row per subject, name that column with {format_setting('source.columns.subject', 'COLUMN')}."
        )
    listed_names = table.pop("path").str.replace("\\", "/")
    if listed_names.isna().any() or listed_names.empty:
        raise InputError(f"{manifest.name} has a row without a path. Give every row the path of its file.")
    source_directory = source.parent if source.is_file() else source
    paths = {
        name: _find_listed_file(name, (source_directory, manifest.parent)) for name in listed_names.unique()
    }
    if missing_names := [name for name, path in paths.items() if path is None]:
        raise InputError(
            f"{manifest.name} lists files that do not exist: {format_list(missing_names, 3)}. "
            f"Give paths relative to {source_directory} or to the manifest's directory."
        )
    groups = table.groupby(listed_names.map(paths), sort=False)
    return {path: _parse_file_rows(rows, f"{manifest.name} ({path.name})") for path, rows in groups}


def _find_listed_file(name: str, directories: tuple[Path, ...]) -> Path | None:
    """Return the absolute path of ``name`` in the first of ``directories`` that has it."""
    paths = (make_absolute(directory / name) for directory in directories)
    return next((path for path in paths if path.exists()), None)


def _parse_file_rows(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Parse the manifest rows of one file as events, or as one row of attributes."""
    rows = rows.drop_duplicates() if len(rows.columns) else rows.head(1)
    if "onset" in rows and rows["onset"].notna().any():
        return sort_events(rows, name)
    if len(rows) > 1:
        raise InputError(
            f"{name}: the file has {len(rows)} rows, so each needs an 'onset' in seconds. "
            f"Add that column, or name yours with {format_setting('source.columns.onset', 'COLUMN')}."
        )
    return rows.drop(columns=["onset", "duration"], errors="ignore")
