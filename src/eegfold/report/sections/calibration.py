"""The few-shot calibration curve: the score by the number of labelled trials of the test subject."""

import pandas as pd
from matplotlib.ticker import MaxNLocator

from eegfold.report.blocks import Block, Chart, Collapsible, ReportSection, ReportTable
from eegfold.report.charts.style import (
    BASELINE_COLOR,
    CHANCE_LINE_STYLE,
    create_figure,
    get_series_style,
    set_percent_ticks,
    truncate_label,
)
from eegfold.report.labels import (
    format_model_label,
    format_protocol_label,
    is_baseline,
    is_leaky,
    make_task_heading,
)
from eegfold.report.tables import PERCENT_FORMAT
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results

TITLE = "Calibration"

_TRIALS_LABEL = "Labelled trials per class"
_SCORE_HEADINGS = {
    "value": "Balanced accuracy",
    "ci_low": "95% CI lower",
    "ci_high": "95% CI upper",
    "chance": "Chance",
}


def build_section(results: Results) -> ReportSection | None:
    """Build a chart and a table per task and protocol, or return None if the run has no such curve."""
    if (curves := results.analyses.get("calibration_curve")) is None:
        return None
    blocks: list[Block] = []
    for task_name, task_curves in curves.groupby("task", sort=False):
        task = results.get_task(task_name)
        blocks += make_task_heading(results, task)
        for protocol, scores in task_curves.groupby("protocol", sort=False):
            blocks.append(_make_curve_chart(results, task, protocol, scores))
            blocks.append(Collapsible("Table of the curve", [_make_table(results, task, protocol, scores)]))
    return ReportSection(TITLE, blocks) if blocks else None


def _make_curve_chart(results: Results, task: TaskRecord, protocol: str, scores: pd.DataFrame) -> Chart:
    """Plot the curve of each model with its CI."""
    n_models = scores["model"].nunique()
    figure = create_figure(8, max(3.4, 0.8 + 0.19 * n_models))
    axes = figure.subplots()
    by_model = scores.sort_values("trials", kind="stable").groupby("model", sort=False)
    for index, (model, curve) in enumerate(by_model):
        style = get_series_style(index)
        color = BASELINE_COLOR if is_baseline(results, model) else style["color"]
        style |= {"color": color, "markerfacecolor": "white" if is_leaky(task, protocol) else color}
        label = truncate_label(format_model_label(results, model), 28)
        axes.plot(curve["trials"], curve["value"], label=label, markersize=5, **style)
        alpha = 0.3 / (1 + n_models**0.5)
        axes.fill_between(curve["trials"], curve["ci_low"], curve["ci_high"], color=color, alpha=alpha, lw=0)
    axes.axhline(scores["chance"].iloc[0], label="chance", **CHANCE_LINE_STYLE)
    set_percent_ticks(axes.yaxis)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = format_protocol_label(task, protocol)
    axes.set(xlabel=_TRIALS_LABEL, ylabel="Balanced accuracy", ylim=(0, 1.03), title=title)
    figure.legend(loc="outside right upper")
    caption = "Balanced accuracy by the number of labelled trials of the test subject, with 95% CIs."
    return Chart(f"calibration {task.name} {protocol}", figure, caption)


def _make_table(results: Results, task: TaskRecord, protocol: str, scores: pd.DataFrame) -> ReportTable:
    """Make the table of the points on the curves."""
    frame = scores[["model", "trials", *_SCORE_HEADINGS]].assign(
        model=[format_model_label(results, model) for model in scores["model"]],
        leaky=is_leaky(task, protocol),
    )
    return ReportTable(
        frame.rename(columns={"model": "Model", "trials": _TRIALS_LABEL, **_SCORE_HEADINGS}),
        caption=f"Balanced accuracy by labelled trials, protocol {protocol}.",
        formats=dict.fromkeys(_SCORE_HEADINGS.values(), PERCENT_FORMAT),
        name=f"calibration {task.name} {protocol}",
    )
