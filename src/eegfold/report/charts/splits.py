"""A diagram of how each protocol splits the same sample of windows."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from eegfold.report.charts.style import (
    LEAKY_COLOR,
    MUTED_COLOR,
    PAGE_WIDTH,
    PRIMARY_COLOR,
    compute_grid_shape,
    create_canvas,
    draw_rectangles,
    get_text_style,
    truncate_label,
)
from eegfold.report.labels import format_protocol_label, is_leaky
from eegfold.results.records import TaskRecord
from eegfold.utils.text import pluralize

_MAX_PANEL_COLUMNS = 4
_PANEL_GAP = 0.22
_TRAINING_COLOR = "#b4bcc6"
_UNUSED_COLOR = "#f0f2f5"


def plot_splits(task: TaskRecord, sample: pd.DataFrame) -> Figure:
    """Plot one split of each protocol.

    Parameters
    ----------
    task : TaskRecord
        The task.
    sample : pandas.DataFrame
        The rows of ``analyses["split_sample"]`` for that task.

    Returns
    -------
    matplotlib.figure.Figure
        One panel per protocol. A cell is a trial, divided into windows if they have different roles.
    """
    panels = dict(iter(sample.groupby("protocol", sort=False)))
    n_panel_rows, n_panel_columns = compute_grid_shape(len(panels), _MAX_PANEL_COLUMNS)
    row_names = sample.groupby("row_index")["row_name"].first().dropna()
    row_labels = row_names.map(lambda name: truncate_label(name, 14))
    n_rows, n_columns = sample["row_index"].max() + 1, sample["column_index"].max() + 1
    left = 0.15 + 0.065 * max(map(len, row_labels), default=0)
    panel_width = min((PAGE_WIDTH - left) / n_panel_columns, 3.2)
    cell_width, cell_height = (panel_width - _PANEL_GAP) / n_columns, 0.14 if n_rows > 3 else 0.3
    panel_height = n_rows * cell_height + 0.52
    figure, canvas = create_canvas(
        max(left + n_panel_columns * panel_width, 6), 0.35 + n_panel_rows * panel_height
    )

    for index, (protocol, windows) in enumerate(panels.items()):
        panel_row, panel_column = divmod(index, n_panel_columns)
        x, y = left + panel_column * panel_width, 0.62 + panel_row * panel_height
        leaky = is_leaky(task, protocol)
        title = format_protocol_label(task, protocol)
        canvas.text(x, y - 0.07, title, weight="bold", size=8.5, **get_text_style(leaky))
        test_color = LEAKY_COLOR if leaky else PRIMARY_COLOR
        _draw_cells(canvas, windows, (x, y), (cell_width, cell_height), test_color)
        axis_label = f"{pluralize(windows['column_identity'].iloc[0])} →"
        canvas.text(x, y + n_rows * cell_height + 0.11, axis_label, size=7, color=MUTED_COLOR)
        if panel_column == 0:
            for row_index, label in row_labels.items():
                y_label = y + (row_index + 0.45) * cell_height
                canvas.text(x - 0.05, y_label, label, size=7, ha="right", va="center")

    leaky_flags = [is_leaky(task, protocol) for protocol in panels]
    handles = [Patch(label="training", color=_TRAINING_COLOR)]
    if not all(leaky_flags):
        handles.append(Patch(label="test", color=PRIMARY_COLOR))
    if any(leaky_flags):
        handles.append(Patch(label="test, leaky", color=LEAKY_COLOR))
    if (sample["role"] == "unused").any():
        handles.append(Patch(label="not in this split", color=_UNUSED_COLOR))
    figure.legend(handles=handles, loc="upper center", ncols=4, borderaxespad=0)
    return figure


def _draw_cells(
    canvas: Axes,
    windows: pd.DataFrame,
    origin: tuple[float, float],
    cell_size: tuple[float, float],
    test_color: str,
) -> None:
    """Draw the cells of one panel, coloured by role. ``origin`` and ``cell_size`` are in inches."""
    (left, top), (cell_width, cell_height) = origin, cell_size
    roles_by_cell = windows.groupby(["row_index", "column_index"])["role"]
    n_slices = roles_by_cell.transform("size").where(roles_by_cell.transform("nunique") > 1, 1)
    slice_indices = roles_by_cell.cumcount()
    rectangles = pd.DataFrame(
        {
            "x": left + cell_width * (windows["column_index"] + 0.86 * slice_indices / n_slices),
            "y": top + cell_height * windows["row_index"],
            "width": 0.86 * cell_width / n_slices,
            "height": cell_height - 0.025,
        }
    )
    for role, color in (("unused", _UNUSED_COLOR), ("training", _TRAINING_COLOR), ("test", test_color)):
        selected = rectangles[(windows["role"] == role) & (slice_indices < n_slices)]
        draw_rectangles(canvas, *selected.to_numpy().T, facecolor=color, linewidth=0)
