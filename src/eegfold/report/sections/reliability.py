"""The reliability diagram and the Brier score of each task's headline model."""

import pandas as pd

from eegfold.report.blocks import Block, Chart, ReportSection, ReportTable
from eegfold.report.charts.style import (
    BASELINE_COLOR,
    CHANCE_LINE_STYLE,
    PRIMARY_COLOR,
    create_figure,
    set_percent_ticks,
)
from eegfold.report.labels import format_model_label, format_protocol_label, is_leaky, make_task_heading
from eegfold.report.tables import PERCENT_FORMAT
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results

TITLE = "Probabilities"

_SERIES_NAMES = {False: "Model's scores", True: "Calibrated probabilities"}
_DECIMAL_HEADINGS = {
    "brier_score": "Brier score",
    "chance_brier_score": "Brier score at chance",
    "calibration_error": "Calibration error",
}
_PERCENT_HEADINGS = {"coverage": "Coverage", "undecided_fraction": "Undecided"}


def build_section(results: Results) -> ReportSection | None:
    """Build a diagram and a table per task, or return None if the run has no reliability analysis."""
    if (table := results.analyses.get("reliability")) is None:
        return None
    blocks: list[Block] = []
    for task_name, bins in table.groupby("task", sort=False):
        task = results.get_task(task_name)
        blocks += make_task_heading(results, task)
        blocks += [_make_diagram(results, task, bins), _make_table(results, task, bins)]
    return ReportSection(TITLE, blocks)


def _make_diagram(results: Results, task: TaskRecord, bins: pd.DataFrame) -> Chart:
    """Plot the accuracy against the highest probability, with marker areas in proportion to the bins."""
    protocol, model, level = bins[["protocol", "model", "level"]].iloc[0]
    figure = create_figure(6, 3.6)
    axes = figure.subplots()
    axes.plot((0, 1), (0, 1), label="Perfect calibration", **CHANCE_LINE_STYLE)
    for is_calibrated, points in bins.groupby("is_calibrated"):
        color = PRIMARY_COLOR if is_calibrated else BASELINE_COLOR
        x, y = points["confidence"], points["accuracy"]
        axes.plot(x, y, color=color, label=_SERIES_NAMES[bool(is_calibrated)])
        axes.scatter(x, y, s=6 + 250 * points["fraction"], color=color, lw=0, zorder=3, clip_on=False)
    set_percent_ticks(axes.xaxis)
    set_percent_ticks(axes.yaxis)
    axes.set(xlabel="Probability of the predicted class", ylabel="Correct", xlim=(0, 1), ylim=(0, 1))
    axes.set_title(format_protocol_label(task, protocol), pad=12)
    figure.legend(loc="outside right upper")
    caption = (
        f"Reliability diagram of {format_model_label(results, model)} per {level}. Points below the diagonal "
        f"are overconfident, and their area shows the fraction of {level}s. The probability calibration is "
        "cross-fitted, so no group calibrates itself."
    )
    return Chart(f"reliability {task.name}", figure, caption)


def _make_table(results: Results, task: TaskRecord, bins: pd.DataFrame) -> ReportTable:
    """Make the table of the Brier scores, calibration errors and coverages."""
    rows, headings = bins.drop_duplicates("is_calibrated"), _DECIMAL_HEADINGS | _PERCENT_HEADINGS
    frame = (
        rows[list(headings)].rename(columns=headings).assign(leaky=is_leaky(task, rows["protocol"].iloc[0]))
    )
    frame.insert(0, "Output", rows["is_calibrated"].map(_SERIES_NAMES))
    settings = results.study.models
    priors = "equal class priors" if settings.balanced else "the observed class frequencies"
    return ReportTable(
        frame,
        caption=(
            f"Quality of the probabilities, under {priors}. Coverage is how often the predicted class, or "
            f"after probability calibration the {settings.coverage * 100:g}% prediction set, contains the "
            "true class."
        ),
        formats=dict.fromkeys(_DECIMAL_HEADINGS.values(), "{:.3f}")
        | dict.fromkeys(_PERCENT_HEADINGS.values(), PERCENT_FORMAT),
        name=f"reliability {task.name}",
    )
