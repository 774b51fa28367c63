"""Charts of time-resolved decoding, temporal generalisation and the searchlight."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from eegfold.report.charts.style import (
    CHANCE_LINE_STYLE,
    DIVERGING_COLORMAP,
    GRID_COLOR,
    MUTED_COLOR,
    PAGE_WIDTH,
    PRIMARY_COLOR,
    TEXT_COLOR,
    create_canvas,
    create_figure,
    draw_colorbar,
    truncate_label,
)
from eegfold.report.charts.topomap import draw_topomap, has_topomap_positions
from eegfold.results.conclusion import ALPHA

METRIC_LABELS = {"roc_auc": "ROC AUC", "spearman_r": "Spearman's r"}
MAX_SEARCHLIGHT_CHANNELS = 64
MAX_SEARCHLIGHT_BANDS = 32
_MAX_MAPS = 6
_MIN_COLOR_RANGE = 0.1
"""The colour scale spans at least this on each side of chance, so that noise stays pale."""


def plot_time_course(table: pd.DataFrame) -> Figure:
    """Plot the score over time with its CI and the significant clusters, from one task's rows."""
    figure = create_figure(8.5, 3.6)
    axes = figure.subplots()
    times, edges = table["time"], _compute_bin_edges(table["time"].to_numpy())
    marker = "o" if len(table) <= 30 else ""
    axes.plot(times, table["value"], color=PRIMARY_COLOR, marker=marker, markersize=4, label="score")
    axes.fill_between(
        times, table["ci_low"], table["ci_high"], color=PRIMARY_COLOR, alpha=0.18, lw=0, label="95% CI"
    )
    axes.axhline(table["chance"].iloc[0], label="chance", **CHANCE_LINE_STYLE)
    if edges[0] < 0:
        axes.axvline(0, color=MUTED_COLOR, linewidth=0.8, zorder=0)
    if len(indices := np.flatnonzero(table["p"] <= ALPHA)):
        segments = [[(edges[index], 0.035), (edges[index + 1], 0.035)] for index in indices]
        bars = LineCollection(segments, colors=TEXT_COLOR, linewidths=4, antialiaseds=False)
        bars.set(transform=axes.get_xaxis_transform(), label=f"cluster with p ≤ {ALPHA}")
        axes.add_collection(bars, autolim=False)
    axes.margins(y=0.1)
    axes.grid(axis="y")
    axes.set(xlabel="Time from event onset (s)", ylabel=_get_metric_label(table), xlim=edges[[0, -1]])
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def plot_generalization(table: pd.DataFrame) -> Figure:
    """Plot the score by training and test time, and outline the significant clusters."""
    figure = create_figure(5.8, 4.7)
    axes = figure.subplots()
    edges = _compute_bin_edges(table["time"].unique())
    shape = len(edges) - 1, len(edges) - 1
    vmin, vmax = _compute_color_limits(table)
    values = table["value"].to_numpy().reshape(shape)
    mesh = axes.pcolormesh(
        edges, edges, values, cmap=DIVERGING_COLORMAP, vmin=vmin, vmax=vmax, rasterized=True
    )
    is_significant = np.pad((table["p"] <= ALPHA).to_numpy().reshape(shape), 1)
    outline = [
        [(edges[column], edges[row]), (edges[column], edges[row + 1])]
        for row, column in np.argwhere(np.diff(is_significant, axis=1)[1:-1])
    ] + [
        [(edges[column], edges[row]), (edges[column + 1], edges[row])]
        for row, column in np.argwhere(np.diff(is_significant, axis=0)[:, 1:-1])
    ]
    axes.add_collection(LineCollection(outline, colors=TEXT_COLOR, linewidths=1, capstyle="projecting"))
    limits = edges[[0, -1]]
    axes.plot(limits, limits, color=MUTED_COLOR, linewidth=0.6, linestyle=":")
    if edges[0] < 0:
        axes.axhline(0, color=MUTED_COLOR, linewidth=0.6)
        axes.axvline(0, color=MUTED_COLOR, linewidth=0.6)
    axes.set(xlabel="Test time (s)", ylabel="Training time (s)", xlim=limits, ylim=limits, aspect="equal")
    figure.colorbar(mesh, ax=axes, shrink=0.8, label=_get_metric_label(table))
    return figure


def plot_searchlight_matrix(table: pd.DataFrame) -> Figure:
    """Plot the score of each band and of the best channels, with a dot on each significant location."""
    values, p_values = (_pivot_locations(table, name) for name in ("value", "p"))
    values = _select_best_rows(values.T, MAX_SEARCHLIGHT_CHANNELS + 1).T
    values = _select_best_rows(values, MAX_SEARCHLIGHT_BANDS + 1)
    p_values = p_values.reindex_like(values)
    n_bands, n_channels = values.shape
    figure = create_figure(
        min(3.2 + 0.5 * n_channels, PAGE_WIDTH), max(1.0 + min(0.33 * n_bands, 1 + 0.15 * n_bands), 1.9)
    )
    axes = figure.subplots()
    vmin, vmax = _compute_color_limits(table)
    mesh = axes.pcolormesh(
        values, cmap=DIVERGING_COLORMAP, vmin=vmin, vmax=vmax, edgecolors=GRID_COLOR, linewidth=0.3
    )
    rows, columns = np.nonzero(p_values.to_numpy() <= ALPHA)
    axes.scatter(columns + 0.5, rows + 0.5, s=18, color="white", edgecolors=TEXT_COLOR, linewidths=0.8)
    labels = [truncate_label(name or "all", 12) for name in values.columns]
    text_style: dict[str, Any] = (
        {"rotation": 90, "size": 9 if n_channels <= 40 else 7} if n_channels > 10 else {}
    )
    axes.set_xticks(np.arange(n_channels) + 0.5, labels, **text_style)
    axes.set_yticks(np.arange(n_bands) + 0.5, [truncate_label(name or "all") for name in values.index])
    axes.set(xlabel="Channel", ylim=(n_bands, 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, ax=axes, aspect=min(12 + n_bands, 35), pad=0.02, label=_get_metric_label(table))
    return figure


def plot_searchlight_maps(table: pd.DataFrame) -> Figure | None:
    """Plot a scalp map of the score minus chance for the best bands, if the channels have positions."""
    values = _pivot_locations(table, "value").drop(columns="", errors="ignore").dropna(how="all")
    values = _select_best_rows(values, _MAX_MAPS)
    if not has_topomap_positions(list(values.columns)):
        return None
    chance = table["chance"].iloc[0]
    vmin, vmax = _compute_color_limits(table)
    limits, size = (vmin - chance, vmax - chance), min((PAGE_WIDTH - 1) / len(values), 1.6)
    figure, canvas = create_canvas(size * len(values) + 1, size + 0.35)
    for index, (band, row) in enumerate(values.iterrows()):
        center = size * (index + 0.5), 0.3 + size / 2
        draw_topomap(canvas, row - chance, list(row.index), center=center, radius=0.41 * size, limits=limits)
        canvas.text(center[0], 0.2, truncate_label(band or "all", 14), weight="bold", ha="center")
    draw_colorbar(canvas, size * len(values) + 0.1, 0.4, size - 0.25, limits, "Score − chance")
    return figure


def _pivot_locations(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Arrange ``column`` by band and channel, where the first name, ``""``, stands for all of them."""
    table = table.fillna({"channel": "", "band": ""})
    bands, channels = (sorted(table[name].unique(), key=bool) for name in ("band", "channel"))
    matrix = table.pivot(index="band", columns="channel", values=column)
    return matrix.loc[bands, channels]


def _select_best_rows(values: pd.DataFrame, max_rows: int) -> pd.DataFrame:
    """Select the rows with the highest maxima, in their original order."""
    return values[values.index.isin(values.max(axis=1).nlargest(max_rows).index)]


def _get_metric_label(table: pd.DataFrame) -> str:
    """Return the axis label of the table's metric."""
    return METRIC_LABELS[table["metric"].iloc[0]]


def _compute_color_limits(table: pd.DataFrame) -> tuple[float, float]:
    """Compute colour limits that are symmetric about chance and include every value."""
    chance = float(table["chance"].iloc[0])
    extent = max(float((table["value"] - chance).abs().max()), _MIN_COLOR_RANGE)
    return chance - extent, chance + extent


def _compute_bin_edges(centers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute the boundaries of bins from their increasing centres."""
    half_steps = np.diff(centers) / 2 if len(centers) > 1 else np.array([0.5])
    inner_edges = centers[:-1] + half_steps[: len(centers) - 1]
    return np.array([centers[0] - half_steps[0], *inner_edges, centers[-1] + half_steps[-1]])
