"""Charts of SHAP values and ERPs by class."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from eegfold.report.charts.style import (
    GRID_COLOR,
    MUTED_COLOR,
    PAGE_WIDTH,
    compute_grid_shape,
    create_canvas,
    create_figure,
    draw_colorbar,
    get_series_style,
    truncate_label,
)
from eegfold.report.charts.topomap import draw_topomap, has_topomap_positions

MAX_CLASSES = 12
_MAX_ERP_CHANNELS = 16
_ERP_LATENCIES = np.array([0.1, 0.17, 0.25, 0.3, 0.4, 0.5, 0.7, 1.0, 1.5])
"""Latencies in seconds of P1, N170, P2, P300 and N400, followed by those of later, slower activity."""


def plot_shap_values(table: pd.DataFrame) -> Figure:
    """Plot a beeswarm of SHAP values for each class.

    Parameters
    ----------
    table : pandas.DataFrame
        The rows of ``analyses["shap"]`` for one task and model.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each of the first ``MAX_CLASSES`` classes.
    """
    classes = _split_by_class(table)
    figure, panels = _create_panels(len(classes), 3, 0.2 * table["rank"].max() + 0.5, sharey=False)
    for axes, (label, class_table) in zip(panels, classes, strict=True):
        by_feature = class_table.groupby("rank")
        offsets = by_feature["shap"].transform(_compute_swarm_offsets, np.ptp(class_table["shap"]))
        points = axes.scatter(
            class_table["shap"],
            class_table["rank"] + offsets,
            s=7,
            c=by_feature["value"].rank(pct=True),
            cmap="coolwarm",
            vmin=0,
            vmax=1,
            linewidths=0,
        )
        axes.axvline(0, color=MUTED_COLOR, linewidth=0.8, zorder=0)
        names = by_feature["name"].first()
        axes.set_yticks(names.index, map(truncate_label, names))
        axes.set(title=label, ylim=(len(names) + 0.6, 0.4))
    figure.supxlabel("SHAP value", fontsize="medium")
    colorbar = figure.colorbar(points, ax=panels, shrink=0.6, aspect=30, label="Feature value (rank)")
    colorbar.set_ticks([0, 1], labels=["low", "high"])
    return figure


def plot_erp_waveforms(table: pd.DataFrame) -> Figure:
    """Plot the ERP of each class with its standard error.

    Parameters
    ----------
    table : pandas.DataFrame
        The rows of ``analyses["erp"]`` for one task.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each of the channels in which the classes differ most.
    """
    std_across_classes = table.groupby(["channel", "time"], sort=False)["microvolts"].std()
    limits = {
        "ci_low": table["microvolts"] - table["standard_error"],
        "ci_high": table["microvolts"] + table["standard_error"],
    }
    return _plot_waveforms(table.assign(**limits), std_across_classes.groupby("channel").max())


def plot_difference_waves(table: pd.DataFrame) -> Figure:
    """Plot the difference waves with their CIs.

    Parameters
    ----------
    table : pandas.DataFrame
        The rows of ``analyses["erp_difference"]`` for one task.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each of the channels with the largest differences.
    """
    reference = truncate_label(table["reference"].iloc[0])
    magnitudes = table["microvolts"].abs().groupby(table["channel"]).max()
    return _plot_waveforms(table, magnitudes, f" − {reference}", zero_color=MUTED_COLOR)


def plot_erp_topomaps(table: pd.DataFrame) -> Figure | None:
    """Plot topographic maps of each class's ERP at several latencies, on one colour scale.

    Parameters
    ----------
    table : pandas.DataFrame
        The rows of ``analyses["erp"]`` for one task.

    Returns
    -------
    matplotlib.figure.Figure or None
        A row of maps per class, or None if too few channels have a standard position.
    """
    channels = list(table["channel"].unique())
    if not has_topomap_positions(channels):
        return None
    tmin, tmax = table["time"].min(), table["time"].max()
    latencies = _ERP_LATENCIES[(tmin <= _ERP_LATENCIES) & (tmax >= _ERP_LATENCIES)]
    if len(latencies) < 4:
        latencies = np.linspace(tmin, tmax, 8)[1:-1]
    classes = _split_by_class(table)
    amplitudes = np.empty((len(classes), len(latencies), len(channels)))
    for row, (_, erp) in enumerate(classes):
        for column, latency in enumerate(latencies):
            samples = erp[(erp["time"] - latency).abs() <= 0.02]
            amplitudes[row, column] = samples.groupby("channel")["microvolts"].mean().reindex(channels)
    max_amplitude = float(np.abs(np.nan_to_num(amplitudes)).max()) or 1.0
    limits = -max_amplitude, max_amplitude

    left, top = 0.2 + 0.075 * max(len(label) for label, _ in classes), 0.3
    cell_size = min((PAGE_WIDTH - left - 0.9) / len(latencies), 1.3)
    right = left + cell_size * len(latencies)
    figure, canvas = create_canvas(right + 0.9, top + cell_size * len(classes))
    x_centers = left + cell_size * (np.arange(len(latencies)) + 0.5)
    y_centers = top + cell_size * (np.arange(len(classes)) + 0.5)
    for row, column in np.ndindex(len(classes), len(latencies)):
        center = float(x_centers[column]), float(y_centers[row])
        values = amplitudes[row, column]
        draw_topomap(canvas, values, channels, center=center, radius=0.41 * cell_size, limits=limits)
    for x, latency in zip(x_centers, latencies, strict=True):
        canvas.text(x, 0.2, f"{1000 * latency:,.0f} ms", weight="bold", ha="center")
    for y, (label, _) in zip(y_centers, classes, strict=True):
        canvas.text(left - 0.05, y, label, ha="right", va="center")
    draw_colorbar(canvas, right + 0.1, 0.4, min(cell_size * len(classes) - 0.2, 1.6), limits, "µV")
    return figure


def _plot_waveforms(
    table: pd.DataFrame, magnitudes: pd.Series, label_suffix: str = "", zero_color: str = GRID_COLOR
) -> Figure:
    """Plot ``microvolts`` between ``ci_low`` and ``ci_high``, for the channels of largest ``magnitudes``."""
    channels = magnitudes.fillna(0).nlargest(_MAX_ERP_CHANNELS).index
    figure, panels = _create_panels(len(channels), 4, 1.6, sharey=True)
    for axes, channel in zip(panels, channels, strict=True):
        classes = _split_by_class(table[table["channel"] == channel])
        for index, (_, erp) in enumerate(classes):
            style = get_series_style(index)
            style.update(marker="", linewidth=1)
            axes.plot(erp["time"], erp["microvolts"], **style)
            axes.fill_between(
                erp["time"],
                erp["ci_low"],
                erp["ci_high"],
                color=style["color"],
                alpha=0.15,
                linewidth=0,
                rasterized=True,
            )
        axes.axhline(0, color=zero_color, linewidth=0.8, zorder=0)
        axes.axvline(0, color=GRID_COLOR, zorder=0)
        axes.set(title=truncate_label(channel), xlim=(table["time"].min(), table["time"].max()))
    labels = [label + label_suffix for label, _ in classes]
    figure.legend(axes.lines[: len(classes)], labels, loc="outside upper center", ncols=5)
    figure.supxlabel("Time from event onset (s)", fontsize="medium")
    figure.supylabel("µV", fontsize="medium")
    return figure


def _split_by_class(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Return the label and the rows of each of the first ``MAX_CLASSES`` classes."""
    return [(truncate_label(label), rows) for label, rows in table.groupby("label", sort=False)][:MAX_CLASSES]


def _create_panels(
    n_panels: int, max_columns: int, row_height: float, *, sharey: bool
) -> tuple[Figure, list[Axes]]:
    """Create a grid of ``n_panels`` axes that share their x axis."""
    n_rows, n_columns = compute_grid_shape(n_panels, max_columns)
    figure = create_figure(height=n_rows * row_height + 0.5)
    panels = list(figure.subplots(n_rows, n_columns, squeeze=False, sharex=True, sharey=sharey).flat)
    for index in range(n_panels, len(panels)):
        panels[index].remove()
        panels[index - n_columns].tick_params(labelbottom=True)
    return figure, panels[:n_panels]


def _compute_swarm_offsets(values: pd.Series, value_range: float) -> NDArray[np.float64]:
    """Compute vertical offsets that stack nearly equal ``values`` alternately above and below their row."""
    bins = (100 * values / (value_range or 1)).round()
    index_in_bin = values.groupby(bins).cumcount().to_numpy()
    layers = (index_in_bin + 1) // 2 * (-1) ** index_in_bin
    return 0.4 * layers / max(np.abs(layers).max(), 4)
