"""Feature importances as bar charts and as a topographic map."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from eegfold.report.charts.style import (
    GRID_COLOR,
    MUTED_COLOR,
    PAGE_WIDTH,
    PRIMARY_COLOR,
    TEXT_COLOR,
    create_canvas,
    draw_colorbar,
    draw_rectangles,
    truncate_label,
)
from eegfold.report.charts.topomap import draw_topomap, has_topomap_positions

_MAX_BARS = 16
_MAX_LABEL_LENGTH = 20
# Sizes in inches.
_ROW_HEIGHT = 0.18
_TOP_MARGIN = 0.32
_TOPOMAP_WIDTH = 2.9


def plot_importances(table: pd.DataFrame, axis_label: str) -> Figure:
    """Plot the largest importances for each grouping of the features.

    Parameters
    ----------
    table : pandas.DataFrame
        The columns ``by`` (``band``, ``channel`` or ``feature``), ``name`` and ``importance`` (a fraction),
        and optionally ``ci_low`` and ``ci_high``.
    axis_label : str
        The label of the importance axis, which shows the values multiplied by 100.

    Returns
    -------
    matplotlib.figure.Figure
        A bar chart per grouping, and a topographic map if the channels have standard positions.
    """
    tables = {str(grouping): rows for grouping, rows in table.groupby("by")}
    has_topomap = "channel" in tables and has_topomap_positions(list(tables["channel"]["name"]))
    topomap_width = _TOPOMAP_WIDTH if has_topomap else 0
    height = max(_ROW_HEIGHT * min(max(map(len, tables.values())), _MAX_BARS), 1.5)
    panel_width = min((PAGE_WIDTH - topomap_width) / len(tables), 5)
    panels_right = panel_width * len(tables)
    figure, canvas = create_canvas(panels_right + topomap_width, _TOP_MARGIN + height + 0.48)

    for index, (grouping, rows) in enumerate(tables.items()):
        top_rows = rows.nlargest(_MAX_BARS, "importance")
        label_length = max(len(truncate_label(name, _MAX_LABEL_LENGTH)) for name in top_rows["name"])
        left = panel_width * index + 0.2 + 0.068 * label_length
        _draw_importance_bars(canvas, top_rows, (left, panel_width * (index + 1) - 0.2), height)
        title = f"By {grouping}"
        if len(rows) > len(top_rows):
            title += f" (top {len(top_rows)} of {len(rows):,})"
        canvas.text(left, _TOP_MARGIN - 0.1, title, weight="bold")
    canvas.text(panels_right / 2, _TOP_MARGIN + height + 0.39, axis_label, ha="center")

    if has_topomap:
        y_center = _TOP_MARGIN + height / 2 + 0.05
        image = draw_topomap(
            canvas,
            100 * tables["channel"]["importance"].clip(lower=0),
            list(tables["channel"]["name"]),
            center=(panels_right + 1.15, y_center),
            radius=min(0.95, height / 2),
        )
        if image:
            draw_colorbar(canvas, panels_right + 2.3, y_center - 0.65, 1.3, image.get_clim())
    return figure


def _draw_importance_bars(
    canvas: Axes, rows: pd.DataFrame, x_range: tuple[float, float], height: float
) -> None:
    """Draw a panel of horizontal bars with its grid and labels. ``x_range`` and ``height`` are in inches."""
    values = 100 * rows.filter(["importance", "ci_low", "ci_high"]).to_numpy(float)
    min_value, max_value = np.nanmin(values, initial=0), np.nanmax(values, initial=0)
    if max_value - min_value <= 1e-6:
        max_value = 1
    # Adding 0.0 converts -0.0, which would be printed with a sign.
    ticks = np.round(MaxNLocator(4, steps=[1, 2, 5]).tick_values(min_value, max_value), 9) + 0.0
    limits = ticks[[0, -1]]
    x_values, x_zero, x_ticks = (np.interp(data, limits, x_range) for data in (values, np.zeros(1), ticks))
    row_height = min(height / len(rows), 2 * _ROW_HEIGHT)
    y_centers = _TOP_MARGIN + row_height * (np.arange(len(rows)) + 0.5)

    grid_colors = [MUTED_COLOR if tick == 0 else GRID_COLOR for tick in ticks]
    canvas.vlines(x_ticks, _TOP_MARGIN, _TOP_MARGIN + height, color=grid_colors, linewidth=0.8, zorder=0)
    draw_rectangles(
        canvas,
        x=x_zero,
        y=y_centers - 0.35 * row_height,
        width=x_values[:, 0] - x_zero,
        height=0.7 * row_height,
        facecolor=PRIMARY_COLOR,
        linewidth=0,
    )
    if "ci_low" in rows:
        canvas.hlines(y_centers, x_values[:, 1], x_values[:, 2], color=TEXT_COLOR, linewidth=1)
    for x, tick in zip(x_ticks, ticks, strict=True):
        canvas.text(x, _TOP_MARGIN + height + 0.16, f"{tick:g}".replace("-", "−"), size=8, ha="center")
    for y, name in zip(y_centers, rows["name"], strict=True):
        label = truncate_label(name, _MAX_LABEL_LENGTH)
        canvas.text(x_range[0] - 0.07, y, label, size=8.5, ha="right", va="center")
