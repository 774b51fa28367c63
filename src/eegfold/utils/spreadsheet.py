"""Protection of CSV output against formula injection."""

import pandas as pd

_FORMULA_PREFIX = r"'*[=+\-@\t\r]"
_NEGATIVE_NUMBER = r"-\d+(\.\d+)?"


def escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Prefix an apostrophe to every text cell and column name that a spreadsheet would evaluate.

    Parameters
    ----------
    frame : DataFrame
        It is not modified.

    Returns
    -------
    DataFrame
    """
    frame = frame.copy(deep=False)
    for column, dtype in frame.dtypes.items():
        if dtype.kind == "O":
            frame[column] = _escape_cells(frame[column])
    return frame.set_axis(_escape_cells(frame.columns.to_series()), axis="columns")


def unescape_formulas(cells: pd.Series) -> pd.Series:
    """Remove the apostrophes that `escape_formulas` added to the text column ``cells``."""
    return cells.str.replace(f"^'({_FORMULA_PREFIX})", r"\1", regex=True)


def _escape_cells(cells: pd.Series) -> pd.Series:
    cells = cells.astype("str")
    is_formula = cells.str.match(_FORMULA_PREFIX) & ~cells.str.fullmatch(_NEGATIVE_NUMBER)
    return cells.mask(is_formula, "'" + cells)
