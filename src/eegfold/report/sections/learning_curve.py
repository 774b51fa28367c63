"""How much data: the learning curves, and the number of subjects that a narrower CI would need."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from eegfold.containers.metric_specs import METRIC_SPECS, MetricSpec
from eegfold.evaluation.sample_size import MAX_SUBJECTS, MIN_SUBJECTS
from eegfold.report.blocks import Block, Chart, Collapsible, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.style import (
    CHANCE_LINE_STYLE,
    LEAKY_COLOR,
    PRIMARY_COLOR,
    TEXT_COLOR,
    create_figure,
)
from eegfold.report.labels import format_protocol_label, is_leaky, make_task_heading
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results
from eegfold.utils.options import format_setting
from eegfold.utils.text import pluralize

TITLE = "Sample size"


def build_section(results: Results) -> ReportSection | None:
    """Build the curves and the projection of each task, or return None if the run has neither."""
    blocks: list[Block] = []
    for task in results.record.tasks:
        curves, sizes = (
            table[table["task"] == task.name]
            for name in ("learning_curve", "sample_size")
            for table in [results.analyses.get(name, pd.DataFrame(columns=["task"]))]
        )
        if curves.empty and sizes.empty:
            continue
        blocks += make_task_heading(results, task)
        if not curves.empty:
            blocks += _build_curve_blocks(task, curves)
        if sizes.empty:
            reason = f"it needs the variance between at least {MIN_SUBJECTS} tested subjects"
            blocks.append(Paragraph(f"The required number of subjects was not estimated: {reason}.", "note"))
        else:
            blocks += _build_size_blocks(task, sizes)
    return ReportSection(TITLE, blocks) if blocks else None


def _build_curve_blocks(task: TaskRecord, curves: pd.DataFrame) -> list[Block]:
    """Make the chart, with a panel for subjects and one for trials, and the table."""
    row = curves.iloc[0]
    spec, leaky = METRIC_SPECS[row["metric"]], is_leaky(task, row["protocol"])
    label, color = spec.label[0].upper() + spec.label[1:], LEAKY_COLOR if leaky else PRIMARY_COLOR
    by_unit = curves.groupby("unit")
    figure = create_figure(3.5 + 2.75 * len(by_unit), 3.3)
    panels = figure.subplots(1, len(by_unit), sharey=True, squeeze=False)[0]
    for axes, (unit, curve) in zip(panels, by_unit, strict=True):
        sizes, face_color = curve["size"], "white" if leaky else color
        name = f"{row['model']} (leaky)" if leaky else row["model"]
        axes.plot(sizes, curve["value"], "o-", color=color, markerfacecolor=face_color, label=name)
        axes.fill_between(
            sizes, curve["ci_low"], curve["ci_high"], color=color, alpha=0.18, lw=0, label="95% CI"
        )
        axes.plot(
            sizes, curve["chance"], label="baseline" if spec.is_regression else "chance", **CHANCE_LINE_STYLE
        )
        axes.set(xlabel=f"Training {pluralize(unit)} per model", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        _format_score_axis(axes, spec)
    panels[0].set_ylabel(label)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    protocol = format_protocol_label(task, row["protocol"])
    caption = (
        f"Learning curves of {row['model']} under the protocol {protocol}. Each point refits it on a random "
        "subset of each split's training data, and has the same test data. A curve that still rises at its "
        "end suggests that more data would raise the score."
    )
    scores = {"value": label, "ci_low": "95% CI lower", "ci_high": "95% CI upper"}
    headings = {"unit": "Subsampled", "subjects": "Subjects", "trials": "Trials", **scores}
    frame = curves[list(headings)].assign(unit=curves["unit"].map(pluralize), leaky=leaky)
    table = ReportTable(
        frame.rename(columns=headings),
        caption=f"Learning curves, protocol {protocol}. The counts are means over the training sets.",
        formats={
            "Subjects": "{:,.1f}",
            "Trials": "{:,.0f}",
            **dict.fromkeys(scores.values(), spec.format_value),
        },
        name=f"learning curve {task.name}",
    )
    return [
        Chart(f"learning curve {task.name}", figure, caption),
        Collapsible("Table of the curves", [table]),
    ]


def _build_size_blocks(task: TaskRecord, sizes: pd.DataFrame) -> list[Block]:
    """Make the sentence on the required number of subjects, and the chart of the projected widths."""
    row, widths = sizes.iloc[0], sizes.set_index("subjects")["ci_width"]
    spec, n_observed, n_required = (
        METRIC_SPECS[row["metric"]],
        row["observed_subjects"],
        row["required_subjects"],
    )

    def format_width(width: float) -> str:
        return f"{width:.3g}" if spec.is_regression else f"{100 * width:.3g} percentage points"

    figure = create_figure(6.25, 3.1)
    axes = figure.subplots()
    axes.plot(widths.index, widths, color=PRIMARY_COLOR, label="projected")
    axes.plot(n_observed, widths[n_observed], "o", color=PRIMARY_COLOR, label=f"this study ({n_observed:,})")
    axes.axhline(row["requested_width"], label="requested", **CHANCE_LINE_STYLE)
    if pd.isna(n_required):
        need = f"more than {MAX_SUBJECTS:,} subjects or, if the stimuli limit it, more stimuli"
    else:
        need = f"about {n_required:,.0f} subjects"
        label = f"required ({n_required:,.0f})"
        axes.plot(n_required, widths[int(n_required)], "D", color=TEXT_COLOR, markersize=5, label=label)
    axes.set(xscale="log", xlabel="Subjects", ylabel="Width of the 95% CI", ylim=(0, None))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if widths.index[-1] < 2000 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    _format_score_axis(axes, spec)
    figure.legend(loc="outside upper center", ncols=4)
    text = (
        f"With {n_observed:,} subjects, the 95% CI over subjects of the {spec.label} has a width of "
        f"{format_width(widths[n_observed])}. A width of {format_width(row['requested_width'])} needs "
        f"{need}. {format_setting('analyses.ci_width')} sets the width."
    )
    caption = (
        "Projected distance between the CI's limits, for the same score, stimuli and trials per subject. It "
        "rests on the variance between this study's subjects, so it is rough if they are few."
    )
    return [Paragraph(text), Chart(f"sample size {task.name}", figure, caption)]


def _format_score_axis(axes: Axes, spec: MetricSpec) -> None:
    """Give the y axis grid lines, and percentages for a classification metric."""
    axes.grid(axis="y")
    if not spec.is_regression:
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
