"""Histograms of null distributions, and heat maps of effect sizes."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from eegfold.containers.metric_specs import METRIC_SPECS, format_level
from eegfold.report.charts.style import (
    BASELINE_COLOR,
    DIVERGING_COLORMAP,
    LEAKY_COLOR,
    PAGE_WIDTH,
    PRIMARY_COLOR,
    TEXT_COLOR,
    compute_grid_shape,
    create_canvas,
    create_figure,
    draw_colorbar,
    get_text_style,
    truncate_label,
)
from eegfold.report.tables import format_p_value

_MAX_HISTOGRAM_COLUMNS = 3
_MAX_BINS = 30
_MAX_HEATMAPS = 24
_MAX_CHANNELS = 300
_MAX_CONNECTIONS = 40
_MAX_BANDS = 200
_MAX_LABELED_BANDS = 24
_MAX_LABEL_LENGTH = 19
# Space in inches beside and above a heat map.
_PANEL_GAP = 0.15
_TITLE_HEIGHT = 0.3

_Bounds = tuple[float, float, float, float]
"""The left, top, width and height of a heat map in inches."""


def plot_null_distributions(tests: pd.DataFrame, null_scores: pd.DataFrame) -> Figure:
    """Plot the null distribution and the observed score of each permutation test.

    Parameters
    ----------
    tests : pandas.DataFrame
        The rows of ``Results.tests`` for one task, with an additional boolean ``leaky`` column.
    null_scores : pandas.DataFrame
        The rows of ``analyses["null_scores"]`` for that task.

    Returns
    -------
    matplotlib.figure.Figure
        One histogram per test.
    """
    n_columns = min(len(tests), _MAX_HISTOGRAM_COLUMNS)
    n_rows = ceil(len(tests) / n_columns)
    figure = create_figure(min(PAGE_WIDTH, 4.5 * n_columns), 2.0 * n_rows)
    keys = [key for key in ("protocol", "model", "metric", "method") if key in null_scores]
    scores_by_test = null_scores.groupby(keys, observed=True)["value"]
    for subplot_number, test in enumerate(tests.itertuples(), 1):
        values = scores_by_test.get_group(tuple(getattr(test, key) for key in keys)).to_numpy()
        axes = figure.add_subplot(n_rows, n_columns, subplot_number)
        bins = _MAX_BINS if METRIC_SPECS[test.metric].is_regression else _compute_bin_edges(values)
        axes.stairs(*np.histogram(values, bins), fill=True, color=BASELINE_COLOR)
        color, linestyle = (LEAKY_COLOR, "--") if test.leaky else (PRIMARY_COLOR, "-")
        axes.axvline(test.observed, color=color, linewidth=2, linestyle=linestyle)
        protocol = f"{test.protocol} (leaky)" if test.leaky else test.protocol
        model = "nested selection" if test.method == "nested" else truncate_label(test.model, 18)
        title = f"{model}, {protocol}: p = {format_p_value(test.p)}"
        axes.set_title(title, size=8.5, **get_text_style(test.leaky))
        axes.set(xlabel=f"{METRIC_SPECS[test.metric].title} {format_level(test.level)}", yticks=[])
        n_decimals = 0 if np.ptp([*values, test.observed]) > 0.05 else 1
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
        if not METRIC_SPECS[test.metric].is_regression:
            axes.xaxis.set_major_formatter(PercentFormatter(1, n_decimals))
        axes.spines["left"].set_visible(False)
    return figure


def _compute_bin_edges(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute bins that are a multiple of the step between discrete scores, which avoids aliasing."""
    step = np.diff(np.unique(values.round(7))).min(initial=0.05)
    bin_width = step * max(1, np.ceil(np.ptp(values) / step / min(_MAX_BINS, len(values))))
    return np.arange(values.min() - step / 2, values.max() + bin_width, bin_width)


def plot_effect_sizes(tests: pd.DataFrame, effect_name: str) -> Figure | None:
    """Plot effect sizes as channel-by-band heat maps, with a dot on each significant feature.

    Parameters
    ----------
    tests : pandas.DataFrame
        The rows of ``analyses["feature_tests"]`` for one task and one ``unit``.
    effect_name : str
        The name of the effect size, for the colour bar.

    Returns
    -------
    matplotlib.figure.Figure or None
        One heat map per class and feature kind. None if the features have no channel and band, or if
        there are too many heat maps, channels or bands.
    """
    tests = tests.dropna(subset=["channel", "band"]).fillna({"kind": ""})
    tests = tests.drop_duplicates(["kind", "label", "channel", "band"])
    tests = _select_largest_connections(tests)
    # Transpose if there are many more bands than channels, as with the ERP time bins of a small headset.
    if tests["band"].nunique() > max(2 * tests["channel"].nunique(), 8):
        tests = tests.rename(columns={"channel": "band", "band": "channel"})
    by_kind = tests.groupby("kind", sort=False)
    panels_by_kind = [[panel for _, panel in rows.groupby("label", sort=False)] for _, rows in by_kind]
    n_channels, band_counts = by_kind["channel"].nunique().max(), by_kind["band"].nunique()
    n_panels = sum(map(len, panels_by_kind))
    if not 0 < n_panels <= _MAX_HEATMAPS or n_channels > _MAX_CHANNELS or band_counts.max() > _MAX_BANDS:
        return None

    left = 0.2 + 0.07 * _get_max_label_length(tests["band"])
    bottom_margin = 0.15 + 0.06 * _get_max_label_length(tests["channel"])
    available_width = PAGE_WIDTH - left - 0.8
    n_classes = max(map(len, panels_by_kind))
    max_columns = int(np.clip(available_width // (0.085 * n_channels + _PANEL_GAP), 1, n_classes))
    _, n_columns = compute_grid_shape(n_classes, max_columns)
    column_step = min(available_width / n_columns, max(0.32 * n_channels, 3.4 / n_columns, 1.9) + _PANEL_GAP)
    # For each feature kind: the height of one heat map, and the height of all its rows of heat maps.
    panel_heights = 0.17 * band_counts.clip(upper=_MAX_LABELED_BANDS)
    row_counts = [ceil(len(panels) / n_columns) for panels in panels_by_kind]
    kind_heights = (panel_heights + _TITLE_HEIGHT) * row_counts + bottom_margin
    right = left + n_columns * column_step
    figure, canvas = create_canvas(right + 0.8, max(kind_heights.sum(), 1.6))

    shows_kind = len(panels_by_kind) > 1 or tests["kind"].str.endswith(" pairs").any()
    max_effect, top = max(tests["effect"].abs().max(), 0.5), 0.0
    for panels, height, kind_height in zip(panels_by_kind, panel_heights, kind_heights, strict=True):
        kind_tests = pd.concat(panels)
        channels, bands = pd.Index(kind_tests["channel"].unique()), pd.Index(kind_tests["band"].unique())
        for index, panel in enumerate(panels):
            row, column = divmod(index, n_columns)
            x, y = left + column * column_step, top + row * (height + _TITLE_HEIGHT) + _TITLE_HEIGHT
            bounds = x, y, column_step - _PANEL_GAP, height
            _draw_heatmap(canvas, panel, channels, bands, bounds, max_effect)
            title = _format_heatmap_title(panel, int(12.5 * column_step), shows_kind)
            canvas.text(x, y - 0.06, title, weight="bold", size=8)
            if index + n_columns >= len(panels):
                _draw_channel_labels(canvas, channels, bounds)
            if column == 0:
                _draw_band_labels(canvas, bands, bounds)
        top += kind_height

    if tests["versus"].isna().all():
        effect_name += "\none-vs-rest"
    colorbar_height = min(max(kind_heights.sum() - bottom_margin - _TITLE_HEIGHT, 1.1), 1.6)
    draw_colorbar(canvas, right, _TITLE_HEIGHT, colorbar_height, (-max_effect, max_effect), effect_name)
    return figure


def _select_largest_connections(tests: pd.DataFrame) -> pd.DataFrame:
    """Limit connectivity to the channel pairs with the largest effects, and say so in its ``kind``."""
    is_connection = tests["kind"] == "connectivity"
    effects = tests["effect"].abs()[is_connection].groupby(tests["channel"]).max()
    if len(effects) <= _MAX_CONNECTIONS:
        return tests
    kinds = tests["kind"].mask(is_connection, f"top {_MAX_CONNECTIONS} of {len(effects):,} pairs")
    is_largest = tests["channel"].isin(effects.nlargest(_MAX_CONNECTIONS).index)
    return tests.assign(kind=kinds)[~is_connection | is_largest]


def _get_max_label_length(names: pd.Series) -> int:
    """Get the length of the longest truncated label."""
    return max(len(truncate_label(name, _MAX_LABEL_LENGTH)) for name in names.unique())


def _format_heatmap_title(panel: pd.DataFrame, max_length: int, include_kind: bool) -> str:
    """Format the class, or the two contrasted classes, of one heat map."""
    kind, label, versus = panel[["kind", "label", "versus"]].iloc[0]
    if pd.isna(versus):
        title = truncate_label(label, max_length)
    else:
        title = f"{truncate_label(label)} − {truncate_label(versus)}"
    return f"{title} ({kind})" if include_kind else title


def _draw_heatmap(
    canvas: Axes, panel: pd.DataFrame, channels: pd.Index, bands: pd.Index, bounds: _Bounds, max_effect: float
) -> None:
    """Draw the effect sizes of one class, with a dot where the adjusted p-value is at most 0.05."""
    left, top, width, height = bounds
    columns, rows = channels.get_indexer(panel["channel"]), bands.get_indexer(panel["band"])
    effects = np.full((len(bands), len(channels)), np.nan)
    effects[rows, columns] = panel["effect"]
    canvas.imshow(
        effects,
        DIVERGING_COLORMAP,
        vmin=-max_effect,
        vmax=max_effect,
        extent=(left, left + width, top + height, top),
        aspect="auto",
        interpolation="none",
    )
    is_significant = panel["p_adjusted"].to_numpy() <= 0.05
    if is_significant.any():
        cell_width, cell_height = width / len(channels), height / len(bands)
        marker_size = min(3.5, 50 * min(cell_width, cell_height))
        canvas.plot(
            left + (columns[is_significant] + 0.5) * cell_width,
            top + (rows[is_significant] + 0.5) * cell_height,
            "o",
            color=TEXT_COLOR,
            markersize=marker_size,
            markeredgecolor="white",
            markeredgewidth=marker_size / 7,
            rasterized=is_significant.sum() > 1000,
        )


def _draw_channel_labels(canvas: Axes, channels: Sequence[str], bounds: _Bounds) -> None:
    """Draw as many channel names as fit below a heat map."""
    left, top, width, height = bounds
    font_size = float(np.clip(66 * width / len(channels), 5.5, 8))
    for index in range(0, len(channels), int(len(channels) * 0.075 / width) + 1):
        x = left + (index + 0.5) * width / len(channels)
        label = truncate_label(channels[index], _MAX_LABEL_LENGTH)
        canvas.text(x, top + height + 0.04, label, size=font_size, rotation=90, ha="center", va="top")


def _draw_band_labels(canvas: Axes, bands: Sequence[str], bounds: _Bounds) -> None:
    """Draw as many band names as fit to the left of a heat map."""
    left, top, _, height = bounds
    for index in range(0, len(bands), ceil(len(bands) / _MAX_LABELED_BANDS)):
        y = top + (index + 0.5) * height / len(bands)
        label = truncate_label(bands[index], _MAX_LABEL_LENGTH)
        canvas.text(left - 0.05, y, label, size=8, ha="right", va="center")
