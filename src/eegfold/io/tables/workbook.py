"""Parser for Excel workbooks."""

import csv
import io
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.io.tables.table import Table
from eegfold.io.tables.text import read_text_table
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_list

_MAX_UNCOMPRESSED_BYTES = 1e9
_MAX_CELLS = 2e7
"""Summed over sheets, counting every cell between A1 and a sheet's last cell."""

_CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The zero-based row and column of the first and of the last cell."""


def read_workbook_table(path: Path, name: str, settings: SourceSettings) -> Table:
    """Parse the largest sheet of a workbook with the text parser, so that the same rules apply.

    Parameters
    ----------
    path : Path
        An ``.xlsx`` file.
    name : str
        The name of the table in messages.
    settings : SourceSettings
        Passed to the text parser.

    Returns
    -------
    Table
        With a finding if other non-empty sheets were ignored.

    Raises
    ------
    InputError
        If the file is damaged or too large, or another sheet has as many columns as the largest one and so
        may be part of the same table.
    """
    sheets = _read_sheets(path, name)
    largest_sheet, *other_sheets = sorted(sheets, key=lambda sheet: -sum(map(len, sheets[sheet])))
    other_sheets = [sheet for sheet in other_sheets if sheets[sheet]]
    similar_sheets = [
        sheet for sheet in other_sheets if len(sheets[sheet][0]) == len(sheets[largest_sheet][0])
    ]
    if similar_sheets:
        raise InputError(
            f"{name} has tables with the same number of columns in the sheets "
            f"{format_list([largest_sheet, *similar_sheets])}. "
            "Merge them into one sheet, or save each as a separate file."
        )
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t", lineterminator="\n").writerows(sheets.pop(largest_sheet))
    buffer.seek(0)
    table = read_text_table(buffer, name, settings, separator="\t")
    if other_sheets:
        message = f"{name}: only the sheet '{largest_sheet}' was read, not {format_list(other_sheets)}."
        table.findings.append(Finding("columns", "warning", message, code="sheets_ignored"))
    return table


def _read_sheets(path: Path, name: str) -> dict[str, list[list[Any]]]:
    """Read the rows of every sheet, keyed by sheet name, within the size limits."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets: dict[str, list[list[Any]]] = {}
    n_cells = 0
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
                raise _make_size_error(name)
        with CalamineWorkbook.from_path(path) as workbook:
            for sheet_name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
                n_cells += (sheet.total_height + 1) * (sheet.total_width + 1)
                if n_cells > _MAX_CELLS:
                    raise _make_size_error(name)
                sheets[sheet.name] = sheet.to_python(skip_empty_area=False)
                _expand_merged_cells(sheets[sheet.name], sheet.merged_cell_ranges, name)
    except (CalamineError, BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        # calamine has no exception class or code for its own cell limit.
        if "Cell limit" in str(error):
            raise _make_size_error(name) from error
        raise InputError(f"{name} is not a complete Excel workbook. Save it again as .xlsx.") from error
    return sheets or {"": []}


def _expand_merged_cells(rows: list[list[Any]], cell_ranges: list[_CellRange], name: str) -> None:
    """Repeat the value of a merged cell in each of its rows, and join two-row headers. Modifies ``rows``."""
    n_cells = 0
    has_repeated_names = cache(lambda row_index: _has_repeated_names(rows[row_index]))
    prefixes = []
    for (top, left), (bottom, right) in cell_ranges:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        value = rows[top][left]
        covered_rows = rows[top + 1 : bottom + 1]
        columns = range(left, min(right + 1, len(rows[top])))
        n_cells += len(covered_rows) + len(columns)
        if n_cells > _MAX_CELLS:  # Only overlapping ranges can cover more cells than the sheet has.
            raise _make_size_error(name)
        for row in covered_rows:
            row[left] = value
        if top == bottom and top + 1 < len(rows) and has_repeated_names(top + 1):
            prefixes += [(top + 1, column, value) for column in columns]
    # Fp1 merged above alpha and beta gives Fp1_alpha and Fp1_beta.
    for row_index, column, prefix in prefixes:
        rows[row_index][column] = f"{prefix}_{rows[row_index][column]}"


def _has_repeated_names(row: list[Any]) -> bool:
    """Return whether a row consists of text and repeats some of it, as the lower row of a header does."""
    names = [cell for cell in row if cell != ""]
    return all(isinstance(name, str) for name in names) and len(set(names)) < len(names)


def _make_size_error(name: str) -> InputError:
    """Create the error for a workbook that exceeds a size limit."""
    return InputError(
        f"{name} has more than {_MAX_CELLS:,.0f} cells, empty ones included, or is larger than "
        f"{_MAX_UNCOMPRESSED_BYTES / 1e9:g} GB uncompressed. Remove stray cells far from the table, "
        "or save it as 'CSV UTF-8'."
    )
