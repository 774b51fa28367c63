"""Feature importances, SHAP values and ERPs."""

from collections.abc import Iterator

import pandas as pd

from eegfold.model_selection.protocols import find_protocol
from eegfold.report.blocks import Block, Chart, Collapsible, Heading, Paragraph, ReportSection
from eegfold.report.charts.explanation import (
    MAX_CLASSES,
    plot_difference_waves,
    plot_erp_topomaps,
    plot_erp_waveforms,
    plot_shap_values,
)
from eegfold.report.charts.importance import plot_importances
from eegfold.report.labels import is_leaky
from eegfold.report.sections.views import build_view_blocks
from eegfold.results.conclusion import is_significant
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list, pluralize

TITLE = "Explanation"


def build_section(results: Results) -> ReportSection | None:
    """Build the explanations, collapsed for all tasks but the first, or return None if there are none."""
    blocks: list[Block] = []
    for task in results.record.tasks:
        task_blocks = list(_build_task_blocks(results, task))
        if task_blocks and len(results.record.tasks) > 1:
            title = f"Task: {task.name}"
            task_blocks = [Collapsible(title, task_blocks)] if blocks else [Heading(title), *task_blocks]
        blocks += task_blocks
    return ReportSection(TITLE, blocks) if blocks else None


def _build_task_blocks(results: Results, task: TaskRecord) -> Iterator[Block]:
    """Yield the blocks of each explanation that is stored for ``task``."""
    builders = {
        "importance": _build_importance_blocks,
        "forest": _build_forest_blocks,
        "shap": _build_shap_blocks,
        "erp": _build_erp_blocks,
        "erp_difference": _build_difference_blocks,
    }
    tables = {}
    for name in ("views", "view_patterns", *builders):
        table = results.analyses.get(name)
        if table is not None and (is_task_row := table["task"] == task.name).any():
            tables[name] = table[is_task_row]
    # ERPs describe the data, not a model, so the warnings about the headline do not apply to them.
    if tables.keys() - {"erp", "erp_difference"}:
        yield from _build_warnings(task)
    patterns = tables.pop("view_patterns", None)
    if (views := tables.pop("views", None)) is not None:
        yield from build_view_blocks(views, patterns, task.name, _has_information(task))
    for name, table in tables.items():
        yield from builders[name](table, task)


def _has_information(task: TaskRecord) -> bool:
    """Return whether the headline's CI or test shows an effect, and no finding rules out a conclusion."""
    headline = task.headline
    if headline is None or task.blocking_reasons:
        return False
    is_better = (
        headline.ci_high < headline.chance if headline.metric == "mae" else headline.ci_low > headline.chance
    )
    return is_better or is_significant(headline.p_value)


def _build_warnings(task: TaskRecord) -> Iterator[Block]:
    """Yield a warning for each reason why the importances may be misleading."""
    if task.blocking_reasons:
        yield Paragraph(
            "The headline allows no conclusion, so do not interpret the importances as neural effects.",
            "warning",
        )
    elif not _has_information(task):
        yield Paragraph(
            "The headline score is not clearly above chance, so there is nothing to explain. "
            "The importances below may be noise; do not interpret them as neural effects.",
            "warning",
        )
    if task.headline and is_leaky(task, task.headline.protocol):
        yield Paragraph(
            "The headline protocol is leaky, so the importances may reflect the leakage, not the class.",
            "warning",
        )


def _build_importance_blocks(table: pd.DataFrame, task: TaskRecord) -> Iterator[Block]:
    """Yield the summary and the chart of the permutation importances."""
    first_row = table.iloc[0]
    model = first_row["model"]
    if _has_information(task):
        yield Paragraph(_describe_top_groups(table))
    quantity, axis_label = "the predicted score of the true class", "true-class score (percentage points)"
    if task.target is not None:
        quantity, axis_label = (
            "the covariance of the predicted and the true value",
            "covariance (% of the target's variance)",
        )
    caption = (
        f"Permutation importance of {model} on {find_protocol(first_row['protocol']).test_set}: the decrease "
        f"in {quantity} when a group of features is permuted. Error bars are 95% "
        f"CIs, from {format_count(first_row['test_windows'], 'test window')} in "
        f"{format_count(first_row['splits'], 'split')}, each refitted on up to "
        f"{format_count(first_row['training_windows'], 'window')}. Correlated groups can mask each other's "
        "importance, and a group can be important because it cancels noise in another."
    )
    if task.headline and task.headline.model != model:
        caption += (
            f" {model} replaces the headline model {task.headline.model}, which is slow to refit or needs "
            "more than the feature matrix."
        )
    figure = plot_importances(table, f"Decrease in {axis_label}")
    yield Chart(f"importance {task.name}", figure, caption)


def _describe_top_groups(table: pd.DataFrame) -> str:
    """Name the most important bands, channels and features among those whose CI is above zero."""
    significant = table[table["ci_low"] > 0].sort_values("importance", ascending=False)
    model = table["model"].iloc[0]
    if significant.empty:
        return f"No single band, channel or feature has an importance clearly above zero for {model}."
    sentences = [f"These are the features that {model} relies on most."]
    for grouping, rows in significant.groupby("by"):
        names = rows["name"][rows["importance"] >= rows["importance"].max() / 4]
        sentences.append(f"By {grouping}: {format_list(names, 3)}.")
    return " ".join(sentences)


def _build_forest_blocks(table: pd.DataFrame, task: TaskRecord) -> Iterator[Block]:
    """Yield the chart of the random forest's importances, summed by band and by channel."""
    is_ungrouped = table["band"].isna() & table["channel"].isna()
    table = table.assign(feature=table["name"].where(is_ungrouped))
    totals = []
    for grouping in ("band", "channel", "feature"):
        importances = table.groupby(grouping, sort=False)["importance"].sum()
        totals.append(importances.rename_axis("name").reset_index().assign(by=grouping))
    caption = (
        f"Impurity-based importance in a random forest, averaged over "
        f"{format_count(table['splits'].iloc[0], 'split')}. It describes the training windows, and sums to "
        "100% even if the forest has fitted only noise."
    )
    figure = plot_importances(pd.concat(totals), "Fraction of total importance (%)")
    yield Chart(f"forest importance {task.name}", figure, caption)


def _build_shap_blocks(table: pd.DataFrame, task: TaskRecord) -> Iterator[Block]:
    """Yield a chart of SHAP values for each explained model."""
    for model, rows in table.groupby("model", sort=False):
        n_windows = int((rows["rank"] == 1).sum()) // rows["label"].nunique()
        caption = (
            f"SHAP values of {model} for {format_count(n_windows, 'test window')} of one split, with the "
            "most important features of each class at the top. Each dot is a window; a positive value "
            f"means that the feature raised the score of that class.{_describe_omitted_classes(rows)}"
        )
        yield Chart(f"shap {model} {task.name}", plot_shap_values(rows), caption)


def _build_erp_blocks(table: pd.DataFrame, task: TaskRecord) -> Iterator[Block]:
    """Yield the ERP waveforms and, if the channels have positions, the topographic maps."""
    classes = table.drop_duplicates("label")
    if classes["unit"].iloc[0] == "subject":
        averaging = "trials within each subject, then over subjects"
    else:
        averaging = "trials"
    if (table["time"] < 0).any():
        baseline = "The mean of the pre-event baseline is subtracted."
    else:
        baseline = (
            "The trials have no pre-event samples, so there is no baseline correction; "
            f"{format_option('tmin', -0.2)} adds it."
        )
    caption = (
        f"ERP of each class ± standard error, averaged over {averaging} ({classes['trials'].sum():,} "
        "trials). Channels are ordered by the difference between the classes. "
        f"{baseline}{_describe_omitted_classes(table)}"
    )
    yield Chart(f"erp waveforms {task.name}", plot_erp_waveforms(table), caption)
    if (figure := plot_erp_topomaps(table)) is not None:
        caption = "Scalp topography of each class's ERP, averaged over ±20 ms around each latency."
        yield Chart(f"erp maps {task.name}", figure, caption)


def _build_difference_blocks(table: pd.DataFrame, task: TaskRecord) -> Iterator[Block]:
    """Yield the chart of the difference waves."""
    row = table.iloc[0]
    intervals = " or ".join("paired" if paired else "Welch's" for paired in table["paired"].unique())
    caption = (
        f"Difference waves with pointwise 95% CIs ({intervals} t intervals over {pluralize(row['unit'])}), "
        "for the channels with the largest differences. The CIs are not corrected for the number of times "
        f"and channels, so some exclude zero by chance.{_describe_omitted_classes(table)}"
    )
    yield Chart(f"erp differences {task.name}", plot_difference_waves(table), caption)


def _describe_omitted_classes(table: pd.DataFrame) -> str:
    """Return a sentence with a leading space if a chart omits classes, and otherwise an empty string."""
    n_classes = table["label"].nunique()
    return f" The first {MAX_CLASSES} of {n_classes} classes are shown." if n_classes > MAX_CLASSES else ""
