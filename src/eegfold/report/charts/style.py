"""Colours, Matplotlib settings and drawing primitives that all charts share.

Charts must be created and rendered inside ``use_report_style()``. None of them uses pyplot.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from math import ceil
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.rcsetup import cycler
from numpy.typing import ArrayLike, NDArray

TEXT_COLOR = "#1c2530"
MUTED_COLOR = "#5d6875"
GRID_COLOR = "#dfe3e8"
PRIMARY_COLOR = "#0072b2"
BASELINE_COLOR = "#8a939e"
LEAKY_COLOR = "#d55e00"
"""A leaky score is also hollow or hatched, and labelled, so that colour is never the only distinction."""
SEQUENTIAL_COLORMAP = "Blues"
DIVERGING_COLORMAP = "RdBu_r"
CHANCE_LINE_STYLE: dict[str, Any] = {"color": TEXT_COLOR, "linestyle": (0, (3, 2)), "linewidth": 1}
PAGE_WIDTH = 10.0
"""The width in inches of a figure that fills the page."""

_LEAKY_TEXT_COLOR = "#a84400"
"""Darker than ``LEAKY_COLOR``, for sufficient contrast in small text."""
_SERIES_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#332288", "#999933", "#882255")
"""From the colour-blind-safe palettes of Okabe and Ito and of Paul Tol, without ``LEAKY_COLOR``."""
_SERIES_MARKERS = "osD^vPX"
_SERIES_LINE_STYLES = ("-", "--", ":", "-.", (0, (6, 2)))
_MAX_VECTOR_ELEMENTS = 1_000
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # The browser renders the text, so it supports any script and stays editable.
    "svg.hashsalt": "eegfold",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,  # Automatic positioning would measure every tick label again.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=_SERIES_COLORS),
    "grid.color": GRID_COLOR,
    "hatch.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "image.cmap": SEQUENTIAL_COLORMAP,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), TEXT_COLOR),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), MUTED_COLOR),
}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Replace the user's Matplotlib settings with the report's, and restore them on exit.

    Text is never parsed as mathtext, so a logarithmic axis needs a plain tick formatter.
    """
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_RC_PARAMS)
        warnings.filterwarnings(
            "ignore", r"Glyph \d+|Matplotlib currently does not support|constrained_layout"
        )
        yield


def create_figure(width: float = PAGE_WIDTH, height: float = 3.2) -> Figure:
    """Create an empty figure of ``width`` by ``height`` inches with constrained layout."""
    return Figure(figsize=(width, height), layout="constrained")


def create_canvas(width: float, height: float) -> tuple[Figure, Axes]:
    """Create a figure for manual layout.

    Additional axes, ticks and automatic layout take longer to render than the data, so the panels of a
    chart share one invisible axes, the canvas.

    Parameters
    ----------
    width, height : float
        The figure size in inches.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure.
    canvas : matplotlib.axes.Axes
        Axes that cover the figure. Data coordinates are inches from the top left corner, with y downwards.
    """
    figure = Figure(figsize=(width, height))
    canvas = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    canvas.set_axis_off()
    return figure, canvas


def compute_grid_shape(n_panels: int, max_columns: int) -> tuple[int, int]:
    """Compute the ``(n_rows, n_columns)`` that distribute ``n_panels`` evenly over the fewest rows."""
    n_rows = ceil(n_panels / max_columns)
    return n_rows, ceil(n_panels / n_rows)


def draw_rectangles(
    axes: Axes, x: ArrayLike, y: ArrayLike, width: ArrayLike, height: ArrayLike, **style: Any
) -> None:
    """Draw any number of rectangles as one compound path.

    Parameters
    ----------
    axes : matplotlib.axes.Axes
        The axes to draw on.
    x, y, width, height : float or array-like of shape (n_rectangles,)
        The corner and the size of each rectangle in data coordinates. They are broadcast together.
    **style
        Properties of ``matplotlib.patches.PathPatch``.
    """
    x, y, width, height = np.broadcast_arrays(*map(np.atleast_1d, (x, y, width, height)))
    corners = np.array([(x, y), (x + width, y), (x + width, y + height), (x, y + height)])
    if len(x):
        axes.add_artist(PathPatch(Path.make_compound_path_from_polys(corners.transpose(2, 0, 1)), **style))


def draw_colorbar(
    canvas: Axes, left: float, top: float, height: float, limits: tuple[float, float], label: str = ""
) -> None:
    """Draw a vertical colour bar.

    Parameters
    ----------
    canvas : matplotlib.axes.Axes
        Axes from ``create_canvas``.
    left, top, height : float
        The position and height of the bar in inches.
    limits : tuple of float
        The lowest and highest value. The colour map is diverging if the lowest is negative.
    label : str
        The text beside the bar.
    """
    gradient = np.linspace(1, 0, 64)[:, None]
    colormap = DIVERGING_COLORMAP if limits[0] < 0 else SEQUENTIAL_COLORMAP
    extent = left, left + 0.11, top + height, top
    canvas.imshow(gradient, colormap, extent=extent, aspect="auto", interpolation="none")
    for y, value in zip(np.linspace(top + height, top, 3), np.linspace(*limits, 3), strict=True):
        rounded = float(f"{value:.2g}")
        canvas.text(left + 0.15, y, f"{rounded:g}".replace("-", "−"), size=7.5, va="center")
    canvas.text(left + 0.6, top + height / 2, label, size=8, rotation=90, ha="center", va="center")


def get_text_style(leaky: bool) -> dict[str, Any]:
    """Get the ``Axes.text`` properties for a score: orange italics if it is ``leaky``."""
    return {"color": _LEAKY_TEXT_COLOR, "style": "italic"} if leaky else {}


def get_series_style(index: int) -> dict[str, Any]:
    """Get the ``Axes.plot`` colour, marker and line style of series ``index``; 40 series are distinct."""
    cycle_index, color_index = divmod(index, len(_SERIES_COLORS))
    return {
        "color": _SERIES_COLORS[color_index],
        "marker": _SERIES_MARKERS[index % len(_SERIES_MARKERS)],
        "linestyle": _SERIES_LINE_STYLES[cycle_index % len(_SERIES_LINE_STYLES)],
    }


def get_bar_style(leaky: bool, baseline: bool = False) -> dict[str, Any]:
    """Get the patch properties of a bar: hatched if it is ``leaky``, and grey for a ``baseline``."""
    if leaky:
        edge_color = BASELINE_COLOR if baseline else LEAKY_COLOR
        return {"facecolor": "white", "edgecolor": edge_color, "hatch": "////", "linewidth": 0.8}
    return {"facecolor": BASELINE_COLOR if baseline else PRIMARY_COLOR, "linewidth": 0}


def compute_score_ticks(max_score: float = 1) -> NDArray[np.float64]:
    """Compute five ticks from 0 to 1, or to 0.2 or 0.4 if ``max_score`` is low, as with many classes."""
    upper_limit = next((limit for limit in (0.2, 0.4) if max_score <= 0.9 * limit), 1)
    return np.linspace(0, upper_limit, 5)


def set_percent_ticks(axis: Axis, max_score: float = 1) -> None:
    """Give ``axis`` percentage ticks and grid lines for scores up to ``max_score``."""
    ticks = compute_score_ticks(max_score)
    axis.set_ticks(ticks, [f"{tick:.0%}" for tick in ticks])
    axis.grid(True)


def truncate_label(name: object, max_length: int = 24) -> str:
    """Format ``name`` on one line, with an ellipsis in the middle if it exceeds ``max_length``."""
    text = " ".join(str(name).split())
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"


def render_svg(figure: Figure) -> str:
    """Render ``figure`` as deterministic SVG, rasterising scatter plots and meshes with many elements."""
    for axes in figure.axes:
        for collection in axes.collections:
            if _count_elements(collection) > _MAX_VECTOR_ELEMENTS:
                collection.set_rasterized(True)
    buffer = StringIO()
    figure.set_dpi(150)
    # Figure.savefig would draw the figure twice.
    FigureCanvasSVG(figure).print_svg(buffer, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return _INVALID_XML_CHARACTERS.sub("\ufffd", buffer.getvalue())


def _count_elements(collection: Collection) -> int:
    """Count the points of a scatter plot or the cells of a mesh."""
    values: Any = collection.get_array()
    offsets: Any = collection.get_offsets()
    return max(len(offsets), 0 if values is None else values.size)
