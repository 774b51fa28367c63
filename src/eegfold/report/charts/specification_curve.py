"""The specification curve: the candidates of a search by score, above the settings of each."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.report.charts.style import (
    CHANCE_LINE_STYLE,
    GRID_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    create_figure,
    truncate_label,
)
from eegfold.results.records import Headline

_CURVE_HEIGHT = 2.6
_ROW_HEIGHT = 0.17


def plot_specification_curve(table: pd.DataFrame, keys: list[str], headline: Headline) -> Figure:
    """Plot the candidates of a search.

    Parameters
    ----------
    table : DataFrame
        The table ``search``, from the worst candidate to the best.
    keys : list of str
        The searched settings.
    headline : Headline

    Returns
    -------
    matplotlib.figure.Figure
    """
    spec, x = METRIC_SPECS[headline.metric], np.arange(len(table))
    settings = [(key, value) for key in keys for value in table[key].sort_index().unique()]
    settings_height = _ROW_HEIGHT * (len(settings) + 1)
    figure = create_figure(height=_CURVE_HEIGHT + settings_height + 0.7)
    curve, marks = figure.subplots(2, sharex=True, height_ratios=[_CURVE_HEIGHT, settings_height])
    size = 5 if len(table) <= 60 else 2.5

    curve.axhspan(headline.ci_low, headline.ci_high, color=PRIMARY_COLOR, alpha=0.12, linewidth=0)
    label = f"nested selection, {spec.format_value(headline.value)}, with its 95% CI"
    curve.axhline(headline.value, color=PRIMARY_COLOR, label=label)
    curve.axhline(headline.chance, label="chance", **CHANCE_LINE_STYLE)
    curve.vlines(x, table["ci_low"], table["ci_high"], color=MUTED_COLOR, linewidth=0.8)
    for is_used, face_color, name in (
        (True, MUTED_COLOR, "selected in some split"),
        (False, "white", "in none"),
    ):
        if (mask := (table["n_selected"] > 0).to_numpy() == is_used).any():
            curve.plot(
                x[mask], table["value"][mask], "o", color=MUTED_COLOR, mfc=face_color, ms=size, label=name
            )
    curve.set_ylabel(spec.title)
    curve.tick_params(bottom=False)
    if not spec.is_regression:
        curve.yaxis.set_major_formatter(PercentFormatter(1))

    rows, columns = np.nonzero([table[key] == value for key, value in settings])
    marks.plot(columns, rows, "s", color=MUTED_COLOR, markersize=size)
    for row in range(1, len(settings)):
        if settings[row][0] != settings[row - 1][0]:
            marks.axhline(row - 0.5, color=GRID_COLOR)
    labels = [f"{truncate_label(key, 32)} = {truncate_label(value)}" for key, value in settings]
    marks.set_yticks(range(len(settings)), labels, size=8)
    marks.set(xticks=[], xlim=(-0.7, len(table) - 0.3), ylim=(len(settings) - 0.3, -0.7))
    marks.set_xlabel(f"{len(table)} candidates, from the worst test score to the best")
    figure.legend(loc="outside upper center", ncols=4)
    return figure
