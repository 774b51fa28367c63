"""Formatting of table cells for the page, and export of tables as CSV and LaTeX."""

from dataclasses import dataclass

import pandas as pd
from pandas.api.types import is_bool_dtype, is_integer_dtype, is_numeric_dtype

from eegfold.report.blocks import CellFormat, ReportTable
from eegfold.utils.spreadsheet import escape_formulas

PERCENT_FORMAT = "{:.1%}"

_MAX_TABULAR_ROWS = 40
_LATEX_ESCAPES = str.maketrans(
    {
        **dict.fromkeys(map(chr, [*range(32), 127]), " "),
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # The \\ that ends a row would read a following [ or * as its own argument.
        **{character: f"{{{character}}}" for character in "[*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': "''",
        "±": r"$\pm$",
        "−": "$-$",
        "–": r"\textendash{}",
    }
)


@dataclass(frozen=True, kw_only=True)
class FormattedColumn:
    """The heading and the formatted cells of one table column."""

    name: str
    cells: list[str]
    is_numeric: bool
    is_leaky: bool


def format_columns(table: ReportTable) -> list[FormattedColumn]:
    """Format the visible columns of ``table``, which are all except the ``leaky`` mask."""
    return [
        FormattedColumn(
            name=str(name),
            cells=_format_cells(values, table.formats.get(name)),
            is_numeric=name in table.formats or (is_numeric_dtype(values) and not is_bool_dtype(values)),
            is_leaky=name in table.leaky_columns,
        )
        for name, values in table.frame.items()
        if not _is_leaky_mask(name, values)
    ]


def get_leaky_mask(table: ReportTable) -> list[bool]:
    """Get, for each row of ``table``, whether it is marked as leaky."""
    for name, values in table.frame.items():
        if _is_leaky_mask(name, values):
            return values.tolist()
    return [False] * len(table.frame)


def render_csv(table: ReportTable) -> str:
    """Render ``table`` as CSV, with unrounded numbers and with scores as fractions."""
    frame = table.frame if table.csv_frame is None else table.csv_frame
    frame = frame.rename(columns={name: f"{name} (leaky)" for name in table.leaky_columns})
    return escape_formulas(frame).to_csv(index=False, lineterminator="\n")


def render_latex(table: ReportTable) -> str:
    """Render the formatted cells of ``table`` for LaTeX's booktabs, with leaky scores italic and labelled."""
    columns = format_columns(table)
    rows = [[_append_leaky_label(_escape_latex(column.name), column.is_leaky) for column in columns]]
    for row_index, is_leaky_row in enumerate(get_leaky_mask(table)):
        cells = []
        for column in columns:
            cell = _escape_latex(column.cells[row_index])
            is_leaky_cell = column.is_leaky or (is_leaky_row and column.is_numeric)
            cells.append(rf"\textit{{{cell}}}" if is_leaky_cell else cell)
        rows.append([_append_leaky_label(cells[0], is_leaky_row), *cells[1:]])
    header, *body = (" & ".join(cells) + r" \\" for cells in rows)

    if len(body) > _MAX_TABULAR_ROWS:
        environment, packages, header_rule = "longtable", "booktabs,longtable", r"\midrule\endhead"
    else:
        environment, packages, header_rule = "tabular", "booktabs", r"\midrule"
    alignment = "".join("r" if column.is_numeric else "l" for column in columns)
    lines = [
        f"% {_escape_latex(table.caption)}".rstrip(),
        rf"% Requires \usepackage{{{packages}}}",
        rf"\begin{{{environment}}}{{{alignment}}}",
        r"\toprule",
        header,
        header_rule,
        *body,
        r"\bottomrule",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def format_percentage_points(difference: float) -> str:
    """Format a ``difference`` between two fractions as signed percentage points: ``+5.0``."""
    points = round(100 * difference, 1)
    return "0.0" if points == 0 else f"{points:+.1f}".replace("-", "−")


def format_p_value(p_value: float) -> str:
    """Format ``p_value`` with three decimals, or in scientific notation if that would round to zero."""
    if p_value >= 0.0005:
        return f"{p_value:.3f}"
    return f"{p_value:.0e}" if p_value else "0"


def _escape_latex(text: str) -> str:
    """Escape LaTeX's special characters, and prevent ``--`` from becoming a dash ligature."""
    return text.translate(_LATEX_ESCAPES).replace("--", "-{}-{}")


def _append_leaky_label(text: str, is_leaky: bool) -> str:
    """Append ``(leaky)`` to ``text`` if ``is_leaky``."""
    return f"{text} (leaky)" if is_leaky else text


def _is_leaky_mask(name: object, values: pd.Series) -> bool:
    """Return whether a column is the row mask, as opposed to a class or task that is named ``leaky``."""
    return name == "leaky" and is_bool_dtype(values)


def _format_cells(values: pd.Series, cell_format: CellFormat | None) -> list[str]:
    """Format each of ``values``, with a dash for a missing value."""
    cell_format = cell_format or _get_default_format(values)
    format_cell = cell_format.format if isinstance(cell_format, str) else cell_format
    return [
        "–" if is_missing else format_cell(value)
        for value, is_missing in zip(values, values.isna(), strict=True)
    ]


def _get_default_format(values: pd.Series) -> CellFormat:
    """Get the cell format for the dtype of ``values``."""
    if is_bool_dtype(values):
        return lambda value: "yes" if value else "no"
    if is_integer_dtype(values):
        return "{:,}"
    return "{:.3g}" if is_numeric_dtype(values) else "{}"
