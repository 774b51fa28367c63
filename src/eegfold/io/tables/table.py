"""A parsed table, with the line or row numbers that error messages cite."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.io.columns import check_unique_columns, normalize_column_name
from eegfold.io.tables.feature_metadata import FeatureMetadata
from eegfold.utils.errors import InputError
from eegfold.utils.memory import limit_workers_to_memory

TABLE_SIZE_HINT = "Split it into several files, or keep fewer columns."
UNNAMED_PREFIX = "Unnamed: "
"""The prefix that pandas gives to a column without a name. The column index follows it."""

_MAX_COLUMNS = 100_000
_BYTES_PER_CELL = 20
_REPEATABLE_COLUMN_NAMES = ("other", "notused")  # OpenBCI gives these names to all of its spare columns.


class EmptyTableError(InputError):
    """Raised for a table without data rows."""


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a table and what is known about their origin.

    Attributes
    ----------
    name : str
        The name of the table in messages.
    frame : DataFrame
        The cells. The index counts from 1 and is named ``line`` for a text file or workbook, and ``row``
        otherwise.
    preamble : str
        The lines before the first data row of a text file.
    has_header : bool
        False if the file does not name its columns.
    feature_metadata : FeatureMetadata or None
        The metadata that ``write_features`` stored in a Parquet file.
    findings : list of Finding
        Observations made while parsing.
    """

    name: str
    frame: pd.DataFrame
    preamble: str = ""
    has_header: bool = True
    feature_metadata: FeatureMetadata | None = None
    findings: list[Finding] = field(default_factory=list)

    def format_location(self, row_index: int) -> str:
        """Format the location of the row at a zero-based index, such as ``file.csv, line 12``."""
        return f"{self.name}, {self.frame.index.name} {self.frame.index[row_index]}"

    def to_matrix(
        self, columns: Sequence[str], hint: str, scales: Sequence[float] = ()
    ) -> NDArray[np.float32]:
        """Convert columns to a matrix of finite numbers.

        Parameters
        ----------
        columns : sequence of str
            The columns to convert.
        hint : str
            How to fix an invalid cell. It ends the error message.
        scales : sequence of float, optional
            A factor for each column. By default 1.

        Returns
        -------
        ndarray of shape (n_rows, n_columns), float32
            In Fortran order.

        Raises
        ------
        InputError
            If a cell is empty, non-numeric or not finite in float32.
        """
        matrix = np.empty((len(columns), len(self.frame)), dtype=np.float32)
        for values, column, scale in zip(matrix, columns, scales or [1.0] * len(columns), strict=True):
            with np.errstate(over="ignore"):
                values[:] = convert_to_float(self.frame[column]) * scale
            if not np.isfinite(values).all():
                raise self.make_cell_error(column, values, "a finite number", hint)
        return matrix.T

    def make_cell_error(
        self, column: str, values: NDArray[np.floating], expected: str, hint: str
    ) -> InputError:
        """Create the error for the first cell of a column whose converted value is not finite.

        Parameters
        ----------
        column : str
            The column's name.
        values : ndarray of shape (n_rows,)
            The converted column.
        expected : str
            What the cell should contain, such as ``"a timestamp"``.
        hint : str
            How to fix the cell.

        Returns
        -------
        InputError
            The error, for the caller to raise.
        """
        row_index = int(np.argmin(np.isfinite(values)))
        cell = self.frame[column].iloc[row_index]
        if pd.isna(cell):
            cause = "has no value (empty or NaN)"
        elif np.isinf(values[row_index]) and np.isfinite(convert_to_float(pd.Series([cell]))[0]):
            cause = f"contains {cell}, which is too large for a 32-bit float"
        else:
            cause = f"contains '{str(cell)[:40]}', which is not {expected}"
        return InputError(f"{self.format_location(row_index)}: column '{column}' {cause}. {hint}")


def check_table_size(name: str, n_rows: int, n_columns: int) -> None:
    """Check, before a table is parsed, that it will fit in memory.

    Parameters
    ----------
    name : str
        The name of the table in messages.
    n_rows, n_columns : int
        The table's shape.

    Raises
    ------
    InputError
        If the table has too many columns, or needs more memory than is available.
    """
    if n_columns > _MAX_COLUMNS:
        raise InputError(
            f"{name} has {n_columns:,} columns; the limit is {_MAX_COLUMNS:,}. "
            "Save it with one row per sample or window."
        )
    n_cells = n_rows * n_columns
    limit_workers_to_memory(
        max_workers=1,
        task_bytes=_BYTES_PER_CELL * n_cells,
        task_name=f"{name}, with {n_cells:,} cells,",
        hint=TABLE_SIZE_HINT,
    )


def make_column_names(header: Iterable[str], name: str) -> list[str]:
    """Strip whitespace from header cells, and name unnamed columns by index as pandas does.

    Parameters
    ----------
    header : iterable of str
        The header cells.
    name : str
        The name of the table in messages.

    Returns
    -------
    list of str
        A unique name for each column.

    Raises
    ------
    InputError
        If two columns have the same name.
    """
    column_names = []
    for index, cell in enumerate(header):
        if normalize_column_name(cell) in _REPEATABLE_COLUMN_NAMES:
            column_names.append(f"{cell} {index}")
        else:
            column_names.append(cell.strip() or f"{UNNAMED_PREFIX}{index}")
    check_unique_columns(column_names, name)
    return column_names


def drop_empty_rows_and_columns(table: Table) -> Table:
    """Drop empty rows, and empty columns that have no name.

    Parameters
    ----------
    table : Table
        It is not modified.

    Returns
    -------
    Table
        ``table`` itself if there is nothing to drop.

    Raises
    ------
    EmptyTableError
        If every row is empty.
    """
    has_value = table.frame.notna()
    row_mask = has_value.any(axis="columns")
    if not row_mask.any():
        raise EmptyTableError(f"{table.name} has no rows of data. Check that the export finished.")
    column_mask = has_value.any() | ~table.frame.columns.str.startswith(UNNAMED_PREFIX)
    if row_mask.all() and column_mask.all():
        return table
    return replace(table, frame=table.frame.loc[row_mask, column_mask])


def convert_to_float(column: pd.Series) -> NDArray[np.float64]:
    """Convert a column to a float64 array, with NaN for each non-numeric cell."""
    if column.dtype.kind not in "fiub":
        column = pd.to_numeric(column.astype("str"), errors="coerce")
    return column.to_numpy(dtype=float, na_value=np.nan)


def is_mostly_numeric(column: pd.Series) -> bool:
    """Return whether most non-empty cells are numbers, so that a few typos do not make a column text."""
    return column.dtype.kind in "fiub" or 2 * np.isfinite(convert_to_float(column)).sum() > column.count()
