"""Bar charts that compare the protocols, for the headline model and for all models."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.schema import IDENTITIES
from eegfold.model_selection.protocols import find_protocol
from eegfold.report.charts.style import (
    CHANCE_LINE_STYLE,
    GRID_COLOR,
    LEAKY_COLOR,
    MUTED_COLOR,
    PAGE_WIDTH,
    TEXT_COLOR,
    compute_grid_shape,
    compute_score_ticks,
    create_canvas,
    draw_rectangles,
    get_bar_style,
    get_text_style,
    truncate_label,
)
from eegfold.report.labels import format_protocol_label
from eegfold.report.selection import ScoreSet
from eegfold.results.records import ProtocolRecord
from eegfold.utils.text import pluralize

_MAX_PANEL_COLUMNS = 7
# Heights in inches.
_PROTOCOL_ROW_HEIGHT = 0.48
_MODEL_ROW_HEIGHT = 0.21


def plot_protocol_comparison(score_set: ScoreSet) -> Figure:
    """Plot the headline model's score under each protocol.

    Parameters
    ----------
    score_set : ScoreSet
        The scores of one task and calibration.

    Returns
    -------
    matplotlib.figure.Figure
        One bar per protocol, with the other models as markers below it. The legend makes the figure
        readable without its caption.
    """
    task, headline, protocols = score_set.task, score_set.headline, score_set.protocols
    descriptions = {name: _describe_protocol(task.get_protocol(name)) for name in protocols}
    left = 0.25 + max(1.5, 0.055 * max(map(len, descriptions.values())))
    top = 0.45
    bottom = top + _PROTOCOL_ROW_HEIGHT * len(protocols)

    scores = _select_scores(score_set)
    row_indices = scores["protocol"].map(protocols.index)
    scores = scores.assign(x=left, y=top + _PROTOCOL_ROW_HEIGHT * (row_indices + 0.42))
    main_models = {name: score_set.select_main_model(name) for name in protocols}
    is_main_model = scores["model"] == scores["protocol"].map(main_models)
    bars = scores[is_main_model]
    is_headline = (bars["protocol"] == headline.protocol) & (score_set.calibration == headline.calibration)
    bars = bars.assign(is_headline=is_headline)
    bars.loc[is_headline, ["value", "ci_low", "ci_high"]] = headline.value, headline.ci_low, headline.ci_high

    ticks = compute_score_ticks(max(*bars[["ci_high", "chance"]].max(), scores["value"].max()))
    has_annotation = is_headline | (bars["model"] != headline.model)
    right_margin = 1.8 if (has_annotation & (bars["ci_high"] > 0.8 * ticks[-1])).any() else 0.7
    x_scale = (PAGE_WIDTH - left - right_margin) / ticks[-1]

    figure, canvas = create_canvas(PAGE_WIDTH, bottom + 0.52)
    canvas.vlines(left + x_scale * ticks, top, bottom, color=GRID_COLOR, linewidth=0.8, zorder=0)
    for tick in ticks:
        canvas.text(left + x_scale * tick, bottom + 0.16, f"{tick:.0%}", ha="center")
    axis_label = f"{METRIC_SPECS[headline.metric].title} per {headline.level}"
    canvas.text(left + x_scale * ticks[2], bottom + 0.4, axis_label, ha="center")
    _draw_score_bars(canvas, bars, x_scale, bar_height=0.22)
    _draw_bar_labels(canvas, score_set, bars, descriptions, x_scale)
    handles = [
        *_make_bar_handles(score_set, bars),
        Line2D([], [], color=TEXT_COLOR, linewidth=1.3, label="95% CI"),
        *_draw_model_markers(canvas, scores[~is_main_model], x_scale),
        _draw_chance_line(canvas, bars, x_scale),
    ]
    figure.legend(handles=handles, loc="upper center", ncols=6, columnspacing=1.4, handletextpad=0.5)
    return figure


def plot_model_comparison(score_set: ScoreSet) -> Figure:
    """Plot the score of every model under each protocol.

    Parameters
    ----------
    score_set : ScoreSet
        The scores of one task and calibration.

    Returns
    -------
    matplotlib.figure.Figure
        One panel per protocol with one bar per model, on a scale from 0 to 100%.
    """
    protocols, models = score_set.protocols, score_set.models
    labels = [truncate_label(score_set.format_model_label(model), 28) for model in models]
    n_rows, n_columns = compute_grid_shape(len(protocols), _MAX_PANEL_COLUMNS)
    left, top = 0.2 + 0.07 * max(map(len, labels)), 0.42
    column_step = min((PAGE_WIDTH - left) / n_columns, 2.6)
    panel_width, panel_height = column_step - 0.4, _MODEL_ROW_HEIGHT * len(models)
    row_step = panel_height + 0.5
    origins = {
        name: (left + index % n_columns * column_step, top + index // n_columns * row_step)
        for index, name in enumerate(protocols)
    }
    scores = _select_scores(score_set)
    x, y = np.transpose([origins[name] for name in scores["protocol"]])
    model_indices = scores["model"].map(models.index).to_numpy()
    scores = scores.assign(x=x, y=y + _MODEL_ROW_HEIGHT * (model_indices + 0.5))

    figure, canvas = create_canvas(left + n_columns * column_step, row_step * n_rows)
    lefts, tops = np.transpose([*origins.values()])
    draw_rectangles(canvas, lefts, tops, panel_width, panel_height, facecolor="#f0f3f6", linewidth=0)
    _draw_score_bars(canvas, scores, panel_width, bar_height=0.14)
    for panel in scores.drop_duplicates("protocol").itertuples():
        x, y = origins[panel.protocol]
        canvas.plot([x + panel_width * panel.chance] * 2, [y, y + panel_height], **CHANCE_LINE_STYLE)
        title = f"{panel.protocol}\n(leaky)" if panel.leaky else panel.protocol
        canvas.text(x, y - 0.07, title, weight="bold", size=8, **get_text_style(panel.leaky))
    for bar in scores.itertuples():
        style = get_text_style(bar.leaky)
        canvas.text(bar.x + panel_width + 0.03, bar.y, f"{bar.value:.0%}", size=7.5, va="center", **style)
    for row in range(n_rows):
        for model_index, label in enumerate(labels):
            y = top + row * row_step + _MODEL_ROW_HEIGHT * (model_index + 0.5)
            canvas.text(left - 0.07, y, label, ha="right", va="center")
    return figure


def _select_scores(score_set: ScoreSet) -> pd.DataFrame:
    """Select the scores of the headline metric, with a boolean ``baseline`` column."""
    scores = score_set.select_headline_metric()
    return scores.assign(baseline=scores["model"].map(score_set.is_baseline))


def _describe_protocol(record: ProtocolRecord) -> str:
    """Describe a protocol in a few words, including the groups that its training and test sets share."""
    protocol = find_protocol(record.protocol)
    if protocol.held_out and record.leaks and record.leaks[0] in IDENTITIES:
        return f"{protocol.short_description}, shared {pluralize(record.leaks[0])}"
    return protocol.short_description


def _draw_score_bars(canvas: Axes, scores: pd.DataFrame, x_scale: float, bar_height: float) -> None:
    """Draw each score and its CI from its ``x`` and ``y``. A score of 1 is ``x_scale`` inches long."""
    for (leaky, baseline), bars in scores.groupby(["leaky", "baseline"]):
        draw_rectangles(
            canvas,
            x=bars["x"],
            y=bars["y"] - bar_height / 2,
            width=x_scale * bars["value"].clip(lower=0),
            height=bar_height,
            **get_bar_style(leaky, baseline),
        )
    x_low = scores["x"] + x_scale * scores["ci_low"].clip(lower=0)
    x_high = scores["x"] + x_scale * scores["ci_high"].clip(lower=0)
    canvas.hlines(scores["y"], x_low, x_high, color=TEXT_COLOR, linewidth=1.3)


def _draw_bar_labels(
    canvas: Axes, score_set: ScoreSet, bars: pd.DataFrame, descriptions: dict[str, str], x_scale: float
) -> None:
    """Draw the protocol to the left of each bar and the score to the right."""
    headline = score_set.headline
    for bar in bars.itertuples():
        style = {"weight": "bold" if bar.is_headline else "normal", **get_text_style(bar.leaky)}
        label = format_protocol_label(score_set.task, bar.protocol)
        canvas.text(bar.x - 0.1, bar.y, label, ha="right", size=9.5, **style)
        description = descriptions[bar.protocol]
        canvas.text(bar.x - 0.1, bar.y + 0.16, description, ha="right", size=7.5, color=MUTED_COLOR)

        text = f"{bar.value:.1%}"
        if bar.is_headline and not headline.is_baseline:
            text += "  headline"
        elif bar.model != headline.model:
            text += f"  {truncate_label(bar.model, 17)}"
        x = bar.x + x_scale * np.nanmax([bar.value, bar.ci_high, bar.chance]) + 0.07
        canvas.text(x, bar.y, text, va="center", **style)


def _make_bar_handles(score_set: ScoreSet, bars: pd.DataFrame) -> list[Patch]:
    """Make the legend entries for leakage-free and leaky bars, as far as they occur."""
    model = score_set.headline.model
    if (bars["model"] == model).all():
        name, is_baseline = truncate_label(model), score_set.is_baseline(model)
    else:
        name, is_baseline = "best model", False
    return [
        Patch(label=f"{name}, {'leaky' if leaky else 'leakage-free'}", **get_bar_style(leaky, is_baseline))
        for leaky in sorted(set(bars["leaky"]))
    ]


def _draw_model_markers(canvas: Axes, scores: pd.DataFrame, x_scale: float) -> list[Line2D]:
    """Draw ``scores`` as markers, and return one legend entry each for baselines and other models."""
    handles: dict[str, Line2D] = {}
    for (baseline, leaky), rows in scores.groupby(["baseline", "leaky"]):
        label, marker, size = ("baselines", "x", 5) if baseline else ("other models", "o", 3.8)
        style = {"color": LEAKY_COLOR, "mfc": "white", "mew": 0.9} if leaky else {"color": MUTED_COLOR}
        x, y = rows["x"] + x_scale * rows["value"].clip(lower=0), rows["y"] + 0.185
        (line,) = canvas.plot(x, y, marker, markersize=size, label=label, **style)
        handles.setdefault(label, line)
    return list(handles.values())


def _draw_chance_line(canvas: Axes, bars: pd.DataFrame, x_scale: float) -> Line2D:
    """Draw the chance level of each row, and return the legend entry."""
    chance_levels = {f"{chance:.1%}" for chance in bars["chance"]}
    label = f"chance, {chance_levels.pop()}" if len(chance_levels) == 1 else "chance"
    x = (bars["x"] + x_scale * bars["chance"]).repeat(2)
    y = np.add.outer(bars["y"].to_numpy(), _PROTOCOL_ROW_HEIGHT * np.array([-0.42, 0.58])).ravel()
    return canvas.plot(x, y, label=label, **CHANCE_LINE_STYLE)[0]
