"""The content blocks of a report section. All strings are plain text, which the template escapes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd
from matplotlib.figure import Figure

CellFormat = str | Callable[[Any], str]
"""A ``str.format`` template such as ``"{:.1%}"``, or a function that formats a cell's value."""


@dataclass(frozen=True)
class Heading:
    """A subheading within a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of text.

    Attributes
    ----------
    text : str
        The content.
    tone : {"plain", "note", "warning", "serious"}
        A note is small and grey. The last two are boxed and labelled with their severity.
    """

    text: str
    tone: Literal["plain", "note", "warning", "serious"] = "plain"


@dataclass(frozen=True, eq=False)
class ReportTable:
    """A sortable table.

    Attributes
    ----------
    frame : pandas.DataFrame
        The cells. The index is not shown, and missing values are shown as a dash. A boolean column named
        ``leaky`` is not shown; it marks its rows as leaky.
    caption : str
        The caption, whose first sentence is the title.
    formats : mapping of str to CellFormat
        The format of each column. By default, integers get thousands separators and floats three
        significant digits.
    leaky_columns : collection of str
        The columns to mark as leaky.
    name : str
        If not empty, the table is also saved under ``tables/``, with a file name derived from this.
    csv_frame : pandas.DataFrame or None
        The numbers to save as CSV if ``frame`` holds formatted strings.
    n_footer_rows : int
        The number of final rows that are excluded from sorting.
    """

    frame: pd.DataFrame
    caption: str = ""
    formats: Mapping[str, CellFormat] = field(default_factory=dict)
    leaky_columns: Collection[str] = ()
    name: str = ""
    csv_frame: pd.DataFrame | None = None
    n_footer_rows: int = 0


@dataclass(frozen=True, eq=False)
class Chart:
    """A figure that is embedded in the page and saved under ``figures/``.

    Attributes
    ----------
    name : str
        Any text, from which a safe and unique file name is derived.
    figure : matplotlib.figure.Figure
        A figure from ``create_figure`` or ``create_canvas``.
    caption : str
        The text below the figure.
    """

    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True, eq=False)
class Collapsible:
    """A group of ``blocks`` that is hidden until the reader clicks its ``summary``."""

    summary: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class ScoreTile:
    """A formatted ``value`` in large type, with a ``label`` above it and a ``detail`` line below it."""

    label: str
    value: str
    detail: str
    leaky: bool = False


@dataclass(frozen=True)
class TaskSummary:
    """The ``verdict`` of a task and its ``caveats``, above the ``tiles`` with its main scores."""

    verdict: str
    caveats: str
    tiles: Sequence[ScoreTile]


@dataclass(frozen=True)
class MethodsText:
    """The ``paragraphs`` of the methods text and their ``references``, also saved as ``methods.txt``."""

    paragraphs: Sequence[str]
    references: Sequence[str]


Block = Heading | Paragraph | ReportTable | Chart | Collapsible | TaskSummary | MethodsText


@dataclass(frozen=True, eq=False)
class ReportSection:
    """A section of the page.

    Attributes
    ----------
    title : str
        One or two words, because the title also appears in the navigation bar.
    blocks : sequence of Block
        The content, in page order.
    """

    title: str
    blocks: Sequence[Block]
