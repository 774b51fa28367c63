"""Parser for CSV, TSV and other delimited text."""

import csv
import logging
import re
import warnings
from itertools import islice
from typing import TextIO

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.io.columns import find_text_columns
from eegfold.io.tables.cells import (
    ZERO_PADDED_PATTERN,
    parse_identifier_cells,
    parse_value_cells,
    strip_cells,
)
from eegfold.io.tables.layout import NUMBER_PATTERN, TextLayout, detect_layout
from eegfold.io.tables.quotes import check_quotation_marks
from eegfold.io.tables.table import Table, check_table_size, drop_empty_rows_and_columns, make_column_names
from eegfold.utils.errors import InputError

logger = logging.getLogger(__name__)

_MAX_SNIFFED_LINES = 120
_DITTO_MARKS = ['"', "''", '-"-', "\u201d", "\u3003"]
_SUMMARY_ROW_PATTERN = re.compile(r"(grand )?totals?|sum|average|avg|mean|median|std", re.I)


def read_text_table(
    stream: TextIO, name: str, settings: SourceSettings, separator: str | None = None
) -> Table:
    """Parse delimited text, detecting its separator, decimal mark and header.

    Parameters
    ----------
    stream : text file object
        Seekable, and positioned at the start.
    name : str
        The name of the table in messages.
    settings : SourceSettings
        ``label`` and ``columns`` name additional columns that are kept as text.
    separator : str, optional
        The field separator of text that a CSV writer generated, whose quotation marks need no check.

    Returns
    -------
    Table
        Indexed by line number.

    Raises
    ------
    InputError
        If the text is not a well-formed table, has no data rows or is too large.
    """
    n_lines = _count_lines(stream, name)
    is_generated = separator is not None
    first_lines = list(islice(stream, _MAX_SNIFFED_LINES))
    try:
        layout = detect_layout(first_lines, separator)
    except csv.Error as error:
        raise _make_malformed_table_error(name) from error
    if not is_generated:
        check_quotation_marks(first_lines, first_lines, layout.separator, name)
    n_columns = max(map(len, [layout.header or [], *layout.data_rows]))
    check_table_size(name, n_lines, n_columns)
    header = strip_cells(pd.Series(layout.header or [])).fillna("").tolist()
    columns = make_column_names(header + [""] * (n_columns - len(header)), name)

    identifier_columns = find_text_columns(columns, settings)
    text_columns = identifier_columns | _find_zero_padded_columns(layout, columns)
    n_rows = 0
    try:
        frame = _parse_rows(stream, layout, columns, text_columns, name)
        n_rows = len(frame)
    finally:
        # The whole file is checked only if parsing failed or some row spans several lines.
        if not is_generated and layout.n_skipped_lines + n_rows < n_lines:
            stream.seek(0)
            check_quotation_marks(stream, first_lines, layout.separator, name)
    # pandas infers types chunk by chunk, so text far down in a numeric column gives mixed types.
    if mixed_columns := {column for column, dtype in frame.dtypes.items() if dtype == np.object_}:
        frame = _parse_rows(stream, layout, columns, text_columns | mixed_columns, name)
    if frame.dtypes.iloc[0].kind == "O":
        _check_no_summary_row(frame, name)
        frame = _drop_comment_rows(frame)
    if header:
        frame = _drop_repeated_headers(frame, header)

    for column, dtype in frame.dtypes.items():
        if column in identifier_columns:
            frame[column] = parse_identifier_cells(frame[column])
            _check_no_ditto_mark(frame[column], name)
        elif dtype.kind == "O":
            frame[column] = parse_value_cells(frame[column], layout.decimal, name)
    if header:
        has_extra_cells = frame[columns[len(header) :]].notna().any(axis="columns")
        if has_extra_cells.any():
            raise _make_extra_cells_error(name, has_extra_cells.idxmax())
    preamble = "".join(first_lines[: layout.n_skipped_lines])
    return drop_empty_rows_and_columns(Table(name, frame, preamble=preamble, has_header=bool(header)))


def has_numeric_rows(stream: TextIO) -> bool:
    """Return whether at least half of the first data rows contain a number.

    Parameters
    ----------
    stream : text file object
        Positioned at the start.

    Returns
    -------
    bool
        Also True for binary or malformed content, so that the parser reports the cause.
    """
    first_lines = list(islice(stream, _MAX_SNIFFED_LINES))
    try:
        data_rows = detect_layout(first_lines).data_rows
    except csv.Error:
        logger.debug("Cannot detect the layout of a text file", exc_info=True)
        return True
    n_numeric_rows = sum(any(map(NUMBER_PATTERN.fullmatch, row)) for row in data_rows)
    return 2 * n_numeric_rows >= max(len(data_rows), 1) or "\0" in "".join(first_lines)


def _count_lines(stream: TextIO, name: str) -> int:
    """Count the lines of ``stream`` and rewind it. Raise an error if it contains a NUL character."""
    n_lines = 0
    last_character = "\n"
    while chunk := stream.read(2**20):
        if "\0" in chunk:  # pandas would silently truncate the cell at this character.
            raise InputError(f"{name} is damaged, or is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.")
        n_lines += chunk.count("\n")
        last_character = chunk[-1]
    stream.seek(0)
    return n_lines + (last_character != "\n")


def _find_zero_padded_columns(layout: TextLayout, columns: list[str]) -> set[str]:
    """Find the columns with a value such as ``007`` in the first data rows."""
    pattern = re.compile(ZERO_PADDED_PATTERN)
    zero_padded_columns: set[str] = set()
    for row in layout.data_rows:
        zero_padded_columns.update(
            columns[index] for index, cell in enumerate(row) if pattern.fullmatch(cell)
        )
    return zero_padded_columns


def _parse_rows(
    stream: TextIO, layout: TextLayout, columns: list[str], text_columns: set[str], name: str
) -> pd.DataFrame:
    """Parse all data rows into a frame that is indexed by line number."""
    stream.seek(0)
    for _ in range(layout.n_skipped_lines):
        stream.readline()
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                stream,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal,
                names=columns,
                dtype=dict.fromkeys(text_columns, "str"),
                keep_default_na=False,
                na_values=["", "n/a"],
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    except pd.errors.ParserError as error:
        # ParserError has no attribute for the line number, which pandas gives only in the message.
        if match := re.search(r"fields in line (\d+)", str(error)):
            raise _make_extra_cells_error(name, layout.n_skipped_lines + int(match[1])) from error
        raise _make_malformed_table_error(name) from error
    first_line_number = layout.n_skipped_lines + 1
    frame.index = pd.RangeIndex(first_line_number, first_line_number + len(frame), name="line")
    return frame


def _check_no_summary_row(frame: pd.DataFrame, name: str) -> None:
    """Raise an error for a final row of totals, which would otherwise be read as data."""
    first_column = frame.iloc[:, 0].dropna()
    if len(first_column) < 2:
        return
    last_cell = first_column.iloc[-1]
    if _SUMMARY_ROW_PATTERN.fullmatch(last_cell) and (first_column == last_cell).sum() == 1:
        raise InputError(
            f"{name}, line {first_column.index[-1]}: '{last_cell}' starts a summary row, which is not data. "
            "Remove that row."
        )


def _check_no_ditto_mark(cells: pd.Series, name: str) -> None:
    """Raise an error for a ditto mark, which would otherwise be a label or identity of its own."""
    is_ditto_mark = cells.isin(_DITTO_MARKS)
    if is_ditto_mark.any():
        raise InputError(
            f"{name}, line {is_ditto_mark.idxmax()}: column '{cells.name}' contains a ditto mark. "
            "Write out the value."
        )


def _drop_comment_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows whose only cell starts with ``#``, ``%`` or a Markdown code fence."""
    first_column = frame.iloc[:, 0].dropna()
    candidates = frame.loc[first_column.index[first_column.str.match("[#%]|```")]]
    return frame.drop(candidates.index[candidates.count(axis="columns") == 1])


def _drop_repeated_headers(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Drop the rows that repeat the header, as concatenated files do."""
    named_indices = [index for index, cell in enumerate(header) if cell]
    if len(named_indices) < 2 or any(dtype.kind != "O" for dtype in frame.dtypes.iloc[named_indices]):
        return frame
    is_header = np.ones(len(frame), dtype=bool)
    for index in named_indices:
        is_header &= frame.iloc[:, index].str.strip().str.removeprefix("\ufeff") == header[index]
    return frame[~is_header]


def _make_malformed_table_error(name: str) -> InputError:
    """Create the error for text that cannot be split into rows."""
    return InputError(f"{name} is not a table, or a quotation mark in it is never closed.")


def _make_extra_cells_error(name: str, line_number: int) -> InputError:
    """Create the error for a row that is longer than the header."""
    return InputError(
        f"{name}, line {line_number} has more cells than the header has names. Name every column, and put "
        "quotation marks around cells that contain the separator, such as numbers with a decimal comma."
    )
