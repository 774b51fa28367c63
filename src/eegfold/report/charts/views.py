"""The scalp patterns of the views of the model ``auto``."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from eegfold.report.charts.style import MUTED_COLOR, create_canvas, draw_colorbar, truncate_label
from eegfold.report.charts.topomap import draw_topomap, has_topomap_positions

_LEFT, _CELL_WIDTH, _ROW_HEIGHT, _RADIUS = 1.3, 1.9, 1.85, 0.55


def plot_view_patterns(table: pd.DataFrame) -> Figure | None:
    """Plot a row of scalp maps per family of views, with one map per contrast.

    Parameters
    ----------
    table : pandas.DataFrame
        The rows of ``analyses["view_patterns"]`` for one task.

    Returns
    -------
    matplotlib.figure.Figure or None
        None if too few channels have a standard position.
    """
    if not has_topomap_positions(list(table["channel"].unique())):
        return None
    families = table.groupby("family", sort=False)
    right = _LEFT + _CELL_WIDTH * families["contrast"].nunique().max()
    figure, canvas = create_canvas(right + 1.0, _ROW_HEIGHT * len(families))
    for row, (family, family_rows) in enumerate(families):
        top, limit = _ROW_HEIGHT * row, float(np.abs(family_rows["value"]).max()) or 1.0
        y, limits = top + 0.6 + _RADIUS, (-limit, limit)
        canvas.text(_LEFT - 0.05, y, str(family), weight="bold", ha="right", va="center")
        for column, (contrast, rows) in enumerate(family_rows.groupby("contrast", sort=False)):
            x = _LEFT + _CELL_WIDTH * (column + 0.5)
            canvas.text(x, top + 0.22, truncate_label(contrast, 26), ha="center")
            canvas.text(
                x, top + 0.4, truncate_label(rows["location"].iloc[0], 28), color=MUTED_COLOR, ha="center"
            )
            draw_topomap(
                canvas, rows["value"], list(rows["channel"]), center=(x, y), radius=_RADIUS, limits=limits
            )
        draw_colorbar(canvas, right + 0.1, y - _RADIUS, 2 * _RADIUS, limits, family_rows["unit"].iloc[0])
    return figure
