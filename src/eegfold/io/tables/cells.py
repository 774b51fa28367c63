"""Conversion of text cells to identifiers or numbers."""

import re

import numpy as np
import pandas as pd

from eegfold.io.tables.layout import AMBIGUOUS_NUMBER_TEMPLATE, NUMBER_PATTERN
from eegfold.utils.errors import InputError
from eegfold.utils.spreadsheet import unescape_formulas

ZERO_PADDED_PATTERN = r"0\d+"
"""Matches a cell such as ``007``, which is an identifier and not a number."""

_EXPONENTIAL_PATTERN = r"-?\d\.\d+[eE]\+\d\d"
_PLAIN_IDENTIFIER = re.compile(r"(?!(?i:nan?)$)\w+", re.ASCII)
"""Text that no rule of `parse_identifier_cells` changes."""
_MISSING_NUMBER_TOKENS = ["na", "nan", "null", "none", "#n/a", "-", "?"]
# A space, an apostrophe or a no-break space between groups of digits, as in 1 234 or 1'234.
_DIGIT_GROUP_PATTERN = "(\\d)[ '\u2019\xa0\u202f](\\d{3})"


def strip_cells(cells: pd.Series) -> pd.Series:
    """Remove padding and formula escapes, convert to NFC, and mark empty and ``n/a`` cells as missing."""
    cells = unescape_formulas(cells.astype("str").str.normalize("NFC").str.replace("\xa0", " ").str.strip())
    return cells.mask(cells.isin(["", "n/a"]))


def parse_identifier_cells(cells: pd.Series) -> pd.Series:
    """Parse a column of labels or identities, which keep their text.

    Parameters
    ----------
    cells : Series of shape (n_rows,)
        The cells, of any dtype.

    Returns
    -------
    Series of shape (n_rows,), str
        Stripped text in Unicode form NFC, with ``1.0`` and ``1.00E+00`` converted to ``1``. ``#N/A`` is
        missing, and ``NaN`` and ``NA`` are missing only if every other value is a number.
    """
    codes, unique_cells = pd.factorize(cells)
    if all(_PLAIN_IDENTIFIER.fullmatch(str(cell)) for cell in unique_cells):
        return pd.Series(
            unique_cells.astype("str").array.take(codes, allow_fill=True), cells.index, name=cells.name
        )
    identifiers = strip_cells(pd.Series(unique_cells))
    identifiers = identifiers.mask(identifiers == "#N/A").str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    exponential_cells = identifiers[identifiers.str.fullmatch(_EXPONENTIAL_PATTERN)]
    identifiers[exponential_cells.index] = [f"{float(cell):.15g}" for cell in exponential_cells]
    is_nan = identifiers.str.lower() == "nan"
    if identifiers.str.fullmatch(NUMBER_PATTERN.pattern).any():
        is_nan |= identifiers == "NA"
    if identifiers[~is_nan].dropna().str.fullmatch(NUMBER_PATTERN.pattern).all():
        identifiers = identifiers.mask(is_nan)
    return pd.Series(identifiers.array.take(codes, allow_fill=True), cells.index, name=cells.name)


def parse_value_cells(cells: pd.Series, decimal: str, table_name: str) -> pd.Series:
    """Parse a column that may contain numbers in any locale's notation.

    Parameters
    ----------
    cells : Series of shape (n_rows,)
        Text cells, indexed by line number.
    decimal : {".", ","}
        The file's decimal mark.
    table_name : str
        The name of the table in messages.

    Returns
    -------
    Series of shape (n_rows,)
        float64 if every non-missing cell is a number, and text otherwise.

    Raises
    ------
    InputError
        If a mark could be either a decimal mark or a thousands separator.
    """
    cells = strip_cells(cells)
    present_cells = cells.mask(cells.str.lower().isin(_MISSING_NUMBER_TOKENS))
    compact_cells = present_cells.str.replace("−", "-").str.replace(_DIGIT_GROUP_PATTERN, r"\1\2", regex=True)
    if compact_cells.dropna().str.endswith("%").all():
        compact_cells = compact_cells.str.rstrip("% ")
    is_number = compact_cells.str.fullmatch(NUMBER_PATTERN.pattern)
    if 2 * is_number.sum() <= present_cells.count() or cells.str.fullmatch(ZERO_PADDED_PATTERN).any():
        return cells
    text = present_cells.mask(is_number, _normalize_numbers(compact_cells[is_number], decimal, table_name))
    values = pd.to_numeric(text, errors="coerce")
    return values.astype(np.float64) if values.count() == present_cells.count() else text


def _normalize_numbers(cells: pd.Series, decimal: str, table_name: str) -> pd.Series:
    """Rewrite numbers with a decimal point and without thousands separators."""
    thousands = "." if decimal == "," else ","
    if cells.str.contains(rf"[{decimal}]\d{{3}}[{thousands}]\d+$").any():
        decimal, thousands = thousands, decimal  # A cell with both marks shows the notation of its column.
    is_ambiguous = cells.str.fullmatch(AMBIGUOUS_NUMBER_TEMPLATE.format(mark=thousands))
    is_grouped = cells.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d+)?")
    if (cells.str.contains(re.escape(thousands)) & ~is_grouped).any():
        # Unlike the rest of the file, this column uses `thousands` as its decimal mark.
        is_grouped &= ~is_ambiguous
    elif is_ambiguous.any() and not (is_grouped & ~is_ambiguous).any():
        line_number = is_ambiguous.idxmax()
        cell = cells[line_number]
        raise InputError(
            f"{table_name}, line {line_number}: '{cell}' in column '{cells.name}' could mean "
            f"{cell.replace(thousands, '')} or {cell.replace(thousands, decimal)}. "
            "Save the file with one decimal mark and no thousands separator."
        )
    return cells.mask(is_grouped, cells.str.replace(thousands, "")).str.replace(",", ".")
