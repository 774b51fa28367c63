"""Loading of a `Table` from a file of any supported format, or from a DataFrame.

The formats are CSV, TSV and TXT in UTF-8, Parquet, and xlsx, of which the largest sheet is read. These
variations give the same result as a plain CSV file:

- commas, semicolons, tabs, ``|`` or, between numbers, spaces as the separator;
- percent signs, decimal commas, and thousands separators where they are unambiguous;
- a byte order mark, any line ending, padded cells, and empty rows and columns;
- a title, or comments that start with ``#`` or ``%``, above the header;
- a row of units below the header, and a header that is repeated further down;
- the row names of R's ``write.table``, and merged cells in a workbook.

These are errors: several sheets with the same number of columns, a row of totals, duplicate column names,
an ambiguous number such as ``1,234``, a stray quotation mark or ditto mark that would join rows, and an
empty, non-numeric or infinite feature or sample.

Labels and identities keep their text: subject ``007`` is not ``7``, and a class may be called ``None`` or
``NA``. Only an empty cell, ``n/a`` and ``#N/A`` are missing, and ``NA`` or ``NaN`` among numbers.
"""

import logging
import re
from collections.abc import Collection, Hashable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.io.columns import TRIAL_ROLES, normalize_column_name, standardize_trial_table
from eegfold.io.tables.cells import parse_identifier_cells
from eegfold.io.tables.event_times import standardize_event_times
from eegfold.io.tables.feature_metadata import FEATURE_METADATA_KEY, decode_feature_metadata
from eegfold.io.tables.headsets import HeadsetFormat, detect_headset_format
from eegfold.io.tables.table import (
    TABLE_SIZE_HINT,
    Table,
    check_table_size,
    drop_empty_rows_and_columns,
    make_column_names,
)
from eegfold.io.tables.text import has_numeric_rows, read_text_table
from eegfold.io.tables.unnamed_columns import apply_channel_names, has_channel_rows, transpose_text
from eegfold.io.tables.workbook import read_workbook_table
from eegfold.utils.errors import InputError

logger = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")


def is_table_file(path: Path) -> bool:
    """Return whether a file name ends in one of ``TABLE_SUFFIXES``, in any letter case."""
    return path.name.lower().endswith(TABLE_SUFFIXES)


def is_prose_file(path: Path) -> bool:
    """Return whether a file is a ``.txt`` file without numeric data, such as a README."""
    if path.suffix.lower() != ".txt":
        return False
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            return not has_numeric_rows(stream)
    except OSError:
        # The caller then reads the file as a table, and load_table reports the cause.
        logger.debug("Cannot open %s", path, exc_info=True)
        return False


def read_trial_table(
    path: Path, settings: SourceSettings, roles: Collection[str] = TRIAL_ROLES
) -> pd.DataFrame:
    """Read a manifest, an event table or a participant table.

    Parameters
    ----------
    path : Path
        A file with one of ``TABLE_SUFFIXES``.
    settings : SourceSettings
        ``label`` and ``columns`` declare the roles of columns.
    roles : collection of str
        The roles to look for.

    Returns
    -------
    DataFrame
        The table, with each recognized column renamed to its role. ``onset`` and ``duration`` are in
        seconds. The index holds the line numbers.

    Raises
    ------
    InputError
        If the file cannot be read. `EmptyTableError` if it has no data rows.
    """
    table = load_table(path, str(path), settings)
    if "onset" in roles:
        table = standardize_event_times(replace(table, name=path.name), settings)
        roles = [role for role in roles if role not in ("onset", "duration")]
    return standardize_trial_table(table.frame, path.name, settings, roles).set_axis(table.frame.index)


def load_data_table(
    source: Path | pd.DataFrame, name: str, settings: SourceSettings
) -> tuple[Table, HeadsetFormat | None]:
    """Load a sample or feature table with one row per sample or window, and name its columns.

    Parameters
    ----------
    source : Path or DataFrame
    name : str
        The name of the table in messages.
    settings : SourceSettings
        ``axes`` and ``channel_names`` are applied here.

    Returns
    -------
    table : Table
    headset : HeadsetFormat or None
        The format of the export, if it is known.

    Raises
    ------
    InputError
        If the table cannot be read, or does not fit ``axes`` or ``channel_names``.
    """
    transpose = has_channel_rows(settings, name)
    if transpose and (not isinstance(source, Path) or source.suffix.lower() in (".parquet", ".xlsx")):
        raise InputError(
            f"source.axes can transpose only text files, and {name} is not one. Give it one row per sample."
        )
    if isinstance(source, Path):
        table = load_table(source, name, settings, transpose=transpose)
    else:
        table = convert_frame_to_table(source, name)
    table, headset = detect_headset_format(table)
    table = apply_channel_names(table, settings, headset)
    if headset and settings.channel_names:
        patterns = (re.escape(normalize_column_name(channel)) for channel in settings.channel_names)
        headset = replace(headset, channel_pattern="|".join(patterns))
    return table, headset


def load_table(path: Path, name: str, settings: SourceSettings, *, transpose: bool = False) -> Table:
    """Parse a table file.

    Parameters
    ----------
    path : Path
        A file with one of ``TABLE_SUFFIXES``.
    name : str
        The name of the table in messages.
    settings : SourceSettings
        ``label`` and ``columns`` name additional columns that are kept as text.
    transpose : bool, default=False
        Whether to exchange the rows and columns of a text file.

    Returns
    -------
    Table
        The cells, without empty rows.

    Raises
    ------
    InputError
        If the file is unreadable, malformed, empty or too large.
    """
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return convert_frame_to_table(_read_parquet(path, name), name)
        if suffix == ".xlsx":
            return read_workbook_table(path, name, settings)
        with path.open(encoding="utf-8-sig") as stream:
            if transpose:
                table = read_text_table(transpose_text(stream, name), name, settings, separator="\t")
                return replace(table, frame=table.frame.rename_axis("cell"))
            return read_text_table(stream, name, settings)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except MemoryError as error:
        raise InputError(f"{name} does not fit in memory. {TABLE_SIZE_HINT}") from error
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}. Check the path.") from error


def convert_frame_to_table(frame: pd.DataFrame, name: str) -> Table:
    """Convert a DataFrame to a `Table`.

    Parameters
    ----------
    frame : DataFrame
        It is not modified. Named index levels become columns.
    name : str
        The name of the table in messages.

    Returns
    -------
    Table
        The cells, without empty rows.

    Raises
    ------
    InputError
        If the frame is empty or has duplicate column names.
    """
    feature_metadata = None
    if FEATURE_METADATA_KEY in frame.attrs:
        feature_metadata = decode_feature_metadata(frame.attrs[FEATURE_METADATA_KEY], name)
    frame = pd.DataFrame(frame)  # Drops `attrs`, which pandas would copy in every operation.
    index_levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if index_levels:
        frame = frame.reset_index(index_levels)
    columns = make_column_names(map(_flatten_column_label, frame.columns), name)
    frame = frame.set_axis(columns, axis="columns").infer_objects()
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    if feature_metadata is None:  # Text that write_features stored must be read back unchanged.
        for column, dtype in frame.dtypes.items():
            if dtype.kind == "O":
                frame[column] = parse_identifier_cells(frame[column].astype("str"))
    return drop_empty_rows_and_columns(Table(name, frame, feature_metadata=feature_metadata))


def _flatten_column_label(label: Hashable) -> str:
    """Convert a column label to text, joining the levels of a MultiIndex with underscores."""
    if isinstance(label, tuple):
        return "_".join(filter(None, map(str, label)))
    return str(label)


def _read_parquet(path: Path, name: str) -> pd.DataFrame:
    """Read a Parquet file after checking that it fits in memory."""
    from pyarrow import ArrowException, default_memory_pool, system_memory_pool
    from pyarrow.parquet import read_metadata

    try:
        file_metadata = read_metadata(path)
        check_table_size(name, file_metadata.num_rows, file_metadata.num_columns)
        # Arrow's default memory pool would retain four times the table's size for the rest of the run.
        frame = pd.read_parquet(
            path, pre_buffer=False, to_pandas_kwargs={"memory_pool": system_memory_pool()}
        )
        default_memory_pool().release_unused()
        return frame
    except InputError, MemoryError:
        raise
    except (ArrowException, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{name} is not a complete Parquet file. Copy or export it again.") from error
