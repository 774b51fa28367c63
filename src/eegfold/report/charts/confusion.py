"""Row-normalised confusion matrices."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from eegfold.report.charts.style import (
    LEAKY_COLOR,
    SEQUENTIAL_COLORMAP,
    TEXT_COLOR,
    compute_score_ticks,
    create_canvas,
    draw_rectangles,
    get_text_style,
    truncate_label,
)
from eegfold.report.labels import format_protocol_label, is_leaky
from eegfold.results.records import TaskRecord

MAX_LABELED_CLASSES = 30
_MAX_ANNOTATED_CLASSES = 10
_TOP_MARGIN = 0.32


def compute_color_limit(matrices: dict[str, NDArray[np.float64]]) -> float:
    """Compute the fraction that is drawn darkest in the row-normalised confusion ``matrices``.

    It is below 1 only if the cells are too many to annotate, so that colour alone must show the pattern.
    """
    stacked = np.array([*matrices.values()])
    if stacked.shape[-1] <= _MAX_ANNOTATED_CLASSES:
        return 1
    return compute_score_ticks(np.nanmax(stacked))[-1]


def plot_confusion_matrices(task: TaskRecord, matrices: dict[str, NDArray[np.float64]]) -> Figure:
    """Plot confusion matrices side by side.

    Parameters
    ----------
    task : TaskRecord
        The task.
    matrices : dict of str to ndarray of shape (n_classes, n_classes)
        For each protocol, the fraction of each true class (row) that was predicted as each class (column).

    Returns
    -------
    matplotlib.figure.Figure
        One panel per protocol.
    """
    n_classes = len(task.classes)
    labels = [truncate_label(name, 20) for name in task.classes] if n_classes <= MAX_LABELED_CLASSES else []
    label_length = max(map(len, labels), default=0)
    matrix_size = min(3.9, 1.5 + 0.3 * n_classes)
    fits_horizontally = label_length * len(labels) < 13 * matrix_size
    left = 0.4 + 0.065 * label_length
    bottom = _TOP_MARGIN + matrix_size + (0.2 if fits_horizontally else 0.2 + 0.047 * label_length)
    figure, canvas = create_canvas(left + (matrix_size + 0.3) * len(matrices), bottom + 0.3)

    vmax = compute_color_limit(matrices)
    label_offsets = (np.arange(len(labels)) + 0.5) * matrix_size / n_classes
    row_label_style: dict[str, Any] = {
        "size": 8 if len(labels) <= 20 else 6,
        "ha": "right",
        "va": "center",
        "rotation_mode": "anchor",
    }
    column_label_style = row_label_style | ({"ha": "center"} if fits_horizontally else {"rotation": 45})
    for index, (protocol, matrix) in enumerate(matrices.items()):
        x, leaky = left + (matrix_size + 0.3) * index, is_leaky(task, protocol)
        _draw_matrix(canvas, matrix, x, matrix_size, leaky, vmax)
        x_center, title = x + matrix_size / 2, format_protocol_label(task, protocol)
        canvas.text(x_center, _TOP_MARGIN - 0.1, title, weight="bold", ha="center", **get_text_style(leaky))
        canvas.text(x_center, bottom + 0.2, "Predicted class", ha="center")
        for offset, label in zip(label_offsets, labels, strict=True):
            canvas.text(x + offset, _TOP_MARGIN + matrix_size + 0.11, label, **column_label_style)
    for offset, label in zip(label_offsets, labels, strict=True):
        canvas.text(left - 0.06, _TOP_MARGIN + offset, label, **row_label_style)
    canvas.text(0.12, _TOP_MARGIN + matrix_size / 2, "True class", rotation=90, ha="center", va="center")
    return figure


def _draw_matrix(canvas: Axes, matrix: NDArray, left: float, size: float, leaky: bool, vmax: float) -> None:
    """Draw one matrix as a square of ``size`` inches, annotated if it has few classes."""
    edges = np.linspace(0, size, len(matrix) + 1)
    colormap = "Oranges" if leaky else SEQUENTIAL_COLORMAP
    canvas.pcolormesh(left + edges, _TOP_MARGIN + edges, matrix, cmap=colormap, vmin=0, vmax=vmax)
    if leaky:
        border_style = {"fill": False, "edgecolor": LEAKY_COLOR, "linestyle": "--", "linewidth": 1.3}
        draw_rectangles(canvas, left, _TOP_MARGIN, size, size, **border_style)
    if len(matrix) <= _MAX_ANNOTATED_CLASSES:
        centers = edges + edges[1] / 2
        for row, column in np.argwhere(np.isfinite(matrix)):
            fraction = matrix[row, column]
            x, y = left + centers[column], _TOP_MARGIN + centers[row] + 0.04
            color = "white" if fraction > 0.66 else TEXT_COLOR
            canvas.text(x, y, f"{fraction:.0%}", ha="center", size=8, color=color)
