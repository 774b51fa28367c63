"""Detection of the separator, decimal mark and header of a text table from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

NUMBER_PATTERN = re.compile(r"[-+−]?(\d+([.,]\d+)*\.?|[.,]\d+)([eE][-+]?\d+)?")
AMBIGUOUS_NUMBER_TEMPLATE = r"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"
"""Matches ``1,234`` or ``1.234``, where ``mark`` is a decimal mark or a thousands separator by locale."""

_COMMENT_PATTERN = re.compile(r"[#%].|title:")  # The first line of an EmotivPRO export starts with "title:".
_DATETIME_PATTERN = re.compile(r"[\d:. T/-]+")
_UNIT_PATTERN = re.compile(
    r"[\[(]?(?:(?P<scaled>[muµμn]?V|[muµμ]?s|m?sec|(?:milli)?seconds|min|samples)"
    r"|-|%|Hz|dB|years?|a\.u\.|[muµμ]?V(?:²|\^?2)(?:/Hz)?)[\])]?"
)
_COUNTER_NAME_PATTERN = re.compile(
    r"trial|sample|epoch|window|time|onset|row|count|index|id$|num|^n[or]?$", re.I
)
_MAX_SNIFFED_LINE_LENGTH = 20_000
"""In characters. With a wrong separator a whole line is one field, and ``csv`` limits the field size."""

_Row = list[str]


@dataclass(frozen=True)
class TextLayout:
    """The format of a text table.

    Attributes
    ----------
    separator : str
        The field separator. A space stands for any run of whitespace.
    decimal : {".", ","}
        The decimal mark.
    header : list of str or None
        The header cells, or None if the table has no header.
    n_skipped_lines : int
        The number of lines before the data, including the header.
    data_rows : list of list of str
        The non-empty data rows among the lines that were examined.
    """

    separator: str
    decimal: str
    header: _Row | None
    n_skipped_lines: int
    data_rows: list[_Row]


def detect_layout(lines: list[str], separator: str | None = None) -> TextLayout:
    """Detect the format of a text table.

    Parameters
    ----------
    lines : list of str
        The first lines of the file.
    separator : str, optional
        The field separator, if it is known.

    Returns
    -------
    TextLayout
        The detected format.

    Raises
    ------
    csv.Error
        If the lines cannot be split into fields.
    """
    separator = separator or detect_separator(lines)
    rows_by_line = _split_lines(lines, separator)
    rows = list(rows_by_line.values())
    first_index = _find_first_table_row(rows)
    header: _Row | None
    if _is_data_row(rows[first_index], rows[first_index + 1 :]):
        data_index = first_index
        header = _parse_irregular_header(rows[data_index - 1], rows[data_index]) if data_index else None
    else:
        data_index = first_index + 1
        header = rows[first_index]
        if _is_unit_row(rows[data_index:]):
            header = _append_units(header, rows[data_index])
            data_index += 1
        header_line = lines[list(rows_by_line)[first_index] - 1] if lines else ""
        if _has_row_names(header, rows[data_index:], separator, is_quoted=header_line.startswith('"')):
            header = ["", *header]
    data_rows = rows[data_index:]
    return TextLayout(
        separator=separator,
        decimal=_detect_decimal_mark(data_rows, separator),
        header=header,
        n_skipped_lines=list(rows_by_line)[data_index - 1] if data_index else 0,
        data_rows=data_rows,
    )


def _split_lines(lines: list[str], separator: str) -> dict[int, _Row]:
    """Split lines into non-empty rows, keyed by the number of the line on which each row ends."""
    if separator == " ":
        # Collapse whitespace, and attach a leading comment character to the first field.
        lines = [re.sub(r"^([#%]) ", r"\1", " ".join(line.split())) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows_by_line = {}
    for fields in reader:
        row = [cell.strip() for cell in fields]
        if any(row):
            rows_by_line[reader.line_num] = row
    return rows_by_line or {len(lines): [""]}


def detect_separator(lines: list[str]) -> str:
    """Select the separator with the highest score. Whitespace must score twice as high as any other."""
    lines = [line[:_MAX_SNIFFED_LINE_LENGTH] for line in lines]
    text = "".join(lines)
    candidates = [separator for separator in "\t;|," if separator in text] or [","]
    best_separator = max(candidates, key=partial(_score_separator, lines))
    if _score_separator(lines, " ") > 2 * _score_separator(lines, best_separator):
        return " "
    return best_separator


def _score_separator(lines: list[str], separator: str) -> float:
    """Score a separator by how many rows it splits into the same number of cells, and into numbers."""
    rows = [row for row in _split_lines(lines, separator).values() if not _is_comment(row)]
    split_rows = [row for row in rows if len(row) > 1]
    numeric_score = sum(_compute_numeric_fraction(row[:50]) for row in split_rows)
    has_quoted_names = any('" "' in line for line in lines[:1])  # The default of R's write.table.
    if separator == " " and 2 * numeric_score < len(rows) and not has_quoted_names:
        return 0  # The spaces separate words in a sentence or a path.
    row_length_counts = Counter(map(len, split_rows))
    return max(row_length_counts.values(), default=0) + numeric_score


def _find_first_table_row(rows: list[_Row]) -> int:
    """Find the index of the header or first data row, skipping comments and titles with fewer cells."""
    indices = [index for index, row in enumerate(rows) if not _is_comment(row)] or [0]
    n_columns = max(_count_filled_cells(rows[index]) for index in indices[len(indices) // 2 :])
    wide_indices = (index for index in indices if 2 * _count_filled_cells(rows[index]) > n_columns)
    first_index = next(wide_indices, indices[0])
    for index in indices[indices.index(first_index) + 1 :]:
        candidate, row = rows[first_index], rows[index]
        n_names = _count_filled_cells(candidate)
        if not candidate[0] and row[0]:
            n_names += 1  # An index column has no name.
        if n_names >= n_columns:
            break
        if _count_filled_cells(row) > n_names:
            if _compute_numeric_fraction(row) > 0:
                break
            first_index = index
    return first_index


def _is_data_row(row: _Row, following_rows: list[_Row]) -> bool:
    """Return whether the first row contains values and not column names."""
    filled_cells = [cell for cell in row if cell]
    default_column_names = [str(index) for index in range(max(len(filled_cells), 2))]
    if _compute_numeric_fraction(row) == 0 or filled_cells == default_column_names:
        return False
    for index, cell in enumerate(row):
        if not cell or NUMBER_PATTERN.fullmatch(cell) or _DATETIME_PATTERN.fullmatch(cell):
            continue
        # Other text is a value only if it recurs in the same column.
        if not any(index < len(other) and other[index] == cell for other in following_rows):
            return False
    return True


def _is_unit_row(rows: list[_Row]) -> bool:
    """Return whether the first of the rows below the header gives the units of numeric columns."""
    if len(rows) < 2 or len(rows[0]) > len(rows[1]):
        return False
    has_number = False
    for unit, value in zip(rows[0], rows[1], strict=False):
        if unit and not _UNIT_PATTERN.fullmatch(unit):
            return False
        has_number |= bool(unit and NUMBER_PATTERN.fullmatch(value))
    return has_number


def _append_units(header: _Row, units: _Row) -> _Row:
    """Append the time and voltage units, which scale the values, to the column names."""
    names = []
    for name, cell in zip_longest(header, units[: len(header)], fillvalue=""):
        match = _UNIT_PATTERN.fullmatch(cell)
        names.append(f"{name} ({match['scaled']})" if match and match["scaled"] else name)
    return names


def _has_row_names(header: _Row, data_rows: list[_Row], separator: str, is_quoted: bool) -> bool:
    """Return whether the header omits a first column of row names, as R's ``write.table`` does."""
    if not data_rows or any(len(row) != len(header) + 1 or not row[-1] for row in data_rows):
        return False
    row_names = [row[0] for row in data_rows]
    if is_quoted:
        return len(set(row_names)) == len(row_names)
    # Without R's quotation marks, the extra cell may instead be a decimal comma or an unnamed last column.
    if separator == "," or row_names != [str(index + 1) for index in range(len(row_names))]:
        return False
    has_numeric_second_cell = NUMBER_PATTERN.fullmatch(data_rows[0][1]) is not None
    if re.match("sub|part", header[0], re.I):
        return not has_numeric_second_cell and NUMBER_PATTERN.fullmatch(data_rows[0][-1]) is not None
    return not _COUNTER_NAME_PATTERN.search(header[0])


def _parse_irregular_header(row: _Row, first_data_row: _Row) -> _Row | None:
    """Parse a header that is shorter than the data rows, or is a comment as ``numpy.savetxt`` writes it."""
    n_names = _count_filled_cells(row)
    if n_names < 2 or (_is_comment(row) and n_names != _count_filled_cells(first_data_row)):
        return None
    return [row[0].lstrip("#% "), *row[1:]]


def _detect_decimal_mark(data_rows: list[_Row], separator: str) -> str:
    """Select the mark that is the last one in most of the unambiguous numbers."""
    numbers = [cell for row in data_rows for cell in row[:200] if NUMBER_PATTERN.fullmatch(cell)]
    ambiguous_pattern = re.compile(AMBIGUOUS_NUMBER_TEMPLATE.format(mark=".,"))
    mark_counts = Counter(
        "," if number.rfind(",") > number.rfind(".") else "." if "." in number else ""
        for number in numbers
        if not ambiguous_pattern.fullmatch(number)
    )
    if mark_counts[","] == mark_counts["."] == 0:
        # Spreadsheet programs separate fields with semicolons in locales that use a decimal comma.
        return "," if separator == ";" and any("," in number for number in numbers) else "."
    return "," if mark_counts[","] > mark_counts["."] else "."


def _is_comment(row: _Row) -> bool:
    """Return whether a row is a comment line."""
    return _COMMENT_PATTERN.match(row[0]) is not None


def _count_filled_cells(row: _Row) -> int:
    """Count the non-empty cells of a row."""
    return sum(map(bool, row))


def _compute_numeric_fraction(row: _Row) -> float:
    """Compute the fraction of the non-empty cells of a row that are numbers."""
    n_numbers = sum(bool(NUMBER_PATTERN.fullmatch(cell)) for cell in row)
    return n_numbers / max(_count_filled_cells(row), 1)
