"""Detection of stray quotation marks, which make a CSV parser read several rows as one cell."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence

from eegfold.io.tables.layout import NUMBER_PATTERN
from eegfold.utils.errors import InputError


def check_quotation_marks(
    lines: Iterable[str], first_lines: Sequence[str], separator: str, name: str
) -> None:
    """Check that no quoted cell contains other rows of the table. Other line breaks in a cell are valid.

    Parameters
    ----------
    lines : iterable of str
        The lines to check, from the start of the file.
    first_lines : sequence of str
        The lines from which the number of cells per row is estimated.
    separator : str
        The field separator. A space stands for any run of whitespace.
    name : str
        The name of the table in messages.

    Raises
    ------
    InputError
        With the line on which the quotation mark opens.
    """
    delimiter = None if separator == " " else separator
    row_lengths = Counter(len(line.split(delimiter)) for line in first_lines if line.strip())
    n_columns = max(row_lengths, key=row_lengths.__getitem__, default=1)
    if delimiter is None:
        lines = (line.replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            if reader.line_num > line_number and any(
                _contains_rows(cell, delimiter, n_columns) for cell in cells
            ):
                raise _make_stray_quote_error(name, line_number)
            line_number = reader.line_num + 1
    except csv.Error as error:
        if reader.line_num > line_number:  # The open cell has outgrown the field size limit.
            raise _make_stray_quote_error(name, line_number) from error


def _contains_rows(cell: str, delimiter: str | None, n_columns: int) -> bool:
    """Return whether a cell has a line break and the separators of a row, or of half a row with a number."""
    if "\n" not in cell:
        return False
    parts = cell.split(delimiter)
    if len(parts) >= n_columns - (delimiter is None):
        return True
    return 2 * len(parts) > n_columns and any(NUMBER_PATTERN.fullmatch(part.strip()) for part in parts)


def _make_stray_quote_error(name: str, line_number: int) -> InputError:
    """Create the error for a quotation mark that opens a cell and is not closed on its line."""
    return InputError(
        f'{name}, line {line_number}: a quotation mark (") is not closed on that line, so the following rows '
        "would be read as part of one cell. Remove or close it; if it is a ditto mark, write out the value."
    )
