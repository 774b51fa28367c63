"""Predicted against true values, and regression scores by protocol."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eegfold.containers.metric_specs import METRIC_SPECS, format_level
from eegfold.report.charts.style import (
    CHANCE_LINE_STYLE,
    LEAKY_COLOR,
    PAGE_WIDTH,
    PRIMARY_COLOR,
    create_figure,
    get_series_style,
    truncate_label,
)
from eegfold.report.labels import format_protocol_label
from eegfold.report.selection import ScoreSet

_MAX_POINTS = 20_000
_MIN_PLOTTED_R2 = -1.0


def plot_predictions(panels: dict[str, pd.DataFrame], target: str, *, leaky: bool = False) -> Figure:
    """Plot predicted against true values, with the identity line.

    Parameters
    ----------
    panels : dict of str to DataFrame
        For each panel's title, the columns ``true`` and ``predicted``.
    target : str
        The name of the target.
    leaky : bool, default=False

    Returns
    -------
    matplotlib.figure.Figure
    """
    figure = create_figure(min(PAGE_WIDTH, 4.0 * len(panels)), 3.7)
    for index, (title, points) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index)
        _draw_points(axes, points, LEAKY_COLOR if leaky else PRIMARY_COLOR)
        axes.set_title(title, size=8.5)
        axes.set(xlabel=f"True {truncate_label(target)}", ylabel=f"Predicted {truncate_label(target)}")
    return figure


def plot_protocol_scores(score_set: ScoreSet) -> Figure:
    """Plot the headline metric of each model under each protocol, with its CI and the baseline."""
    headline, protocols, models = score_set.headline, score_set.protocols, score_set.models
    scores = score_set.select_headline_metric()
    figure = create_figure(height=1.0 + len(protocols) * max(0.4, 0.15 * len(models)))
    axes = figure.subplots()
    for index, model in enumerate(models):
        rows = scores[scores["model"] == model]
        y = rows["protocol"].map(protocols.index) + 0.7 * ((index + 0.5) / len(models) - 0.5)
        style: dict[str, Any] = get_series_style(index) | {"linestyle": "none"}
        axes.hlines(y, rows["ci_low"], rows["ci_high"], color=style["color"])
        axes.plot(
            rows["value"], y, markersize=5, label=truncate_label(score_set.format_model_label(model)), **style
        )
    baselines = scores.groupby("protocol")["chance"].first()[protocols].to_numpy()
    edges = np.add.outer(np.arange(len(protocols)), [-0.5, 0.5]).ravel()
    axes.plot(baselines.repeat(2), edges, label="training mean", **CHANCE_LINE_STYLE)
    axes.set_yticks(
        range(len(protocols)), [format_protocol_label(score_set.task, name) for name in protocols]
    )
    axes.set(
        ylim=(len(protocols) - 0.5, -0.5),
        xlabel=f"{METRIC_SPECS[headline.metric].title} {format_level(headline.level)}",
    )
    if headline.metric == "r2":  # It has no lower bound, so one wide CI could compress all others.
        left, right = axes.get_xlim()
        axes.set_xlim(max(left, min(_MIN_PLOTTED_R2, 1.1 * scores["value"].min())), min(right, 1.02))
    axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=6)
    return figure


def _draw_points(axes: Axes, points: pd.DataFrame, color: str) -> None:
    points = points.sample(min(len(points), _MAX_POINTS), random_state=0)
    is_dense = len(points) > 300
    axes.scatter(
        points["true"],
        points["predicted"],
        s=6 if is_dense else 20,
        color=color,
        alpha=0.3 if is_dense else 0.7,
        linewidths=0,
    )
    low, high = points.min(axis=None), points.max(axis=None)
    limits = np.array([low, high]) + 0.05 * ((high - low) or 1) * np.array([-1, 1])
    axes.plot(limits, limits, **CHANCE_LINE_STYLE)
    axes.set(xlim=limits, ylim=limits, aspect="equal")
