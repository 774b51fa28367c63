"""The comparison of the cross-validation protocols, and what each one holds out."""

from collections.abc import Iterator

import pandas as pd

from eegfold.containers.metric_specs import METRIC_SPECS, format_level
from eegfold.model_selection.protocols import find_protocol
from eegfold.report.blocks import Block, Chart, Collapsible, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.protocols import plot_model_comparison, plot_protocol_comparison
from eegfold.report.charts.regression import plot_protocol_scores
from eegfold.report.charts.splits import plot_splits
from eegfold.report.labels import make_task_heading
from eegfold.report.selection import ScoreSet, build_score_set_blocks
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results
from eegfold.results.verdict import describe_leakage
from eegfold.utils.text import format_count, pluralize

TITLE = "Protocols"


def build_section(results: Results) -> ReportSection:
    """Build the charts of the scores by protocol, and the description of the protocols."""
    introduction = Paragraph(
        "The cross-validation protocols are ordered from the least to the most strict separation of training "
        "and test data. Under a leaky protocol, a model can score by recognising a trial, subject or "
        "stimulus from its training set."
    )
    blocks = [introduction, *build_score_set_blocks(results, _build_score_blocks)]
    for task in results.record.tasks:
        if not task.headline:
            blocks += [*make_task_heading(results, task), *_build_protocol_blocks(results, task)]
    return ReportSection(TITLE, blocks)


def _build_score_blocks(score_set: ScoreSet) -> Iterator[Block]:
    """Yield the charts of one task and calibration. The protocols are described once per task."""
    headline = score_set.headline
    has_headline = score_set.calibration == headline.calibration
    metric_caption = f"{METRIC_SPECS[headline.metric].title} {format_level(headline.level)}, with 95% CIs."
    if score_set.task.target is not None:
        yield Chart(f"ladder {score_set.name}", plot_protocol_scores(score_set), metric_caption)
        yield from _build_protocol_blocks(score_set.results, score_set.task) if has_headline else ()
        return
    caption = metric_caption
    if has_headline and headline.is_nested:
        caption += f" The headline is the score of nested selection; the other bars are {headline.model}'s."
    elif has_headline and headline.n_candidates > 1:
        caption += " The headline's CI is adjusted for model selection."
    yield Chart(f"ladder {score_set.name}", plot_protocol_comparison(score_set), caption)
    if has_headline:
        yield from _build_protocol_blocks(score_set.results, score_set.task)
    if len(score_set.models) > 1:
        caption = (
            f"All models. {metric_caption} Each scale runs from 0 to 100%, and the dashed line is chance."
        )
        if any(map(score_set.is_baseline, score_set.models)):
            caption += " A baseline shows the score that is reached without decoding the class."
        yield Chart(f"models {score_set.name}", plot_model_comparison(score_set), caption)


def _build_protocol_blocks(results: Results, task: TaskRecord) -> Iterator[Block]:
    """Yield the diagram of the splits, the table of the protocols and the skipped protocols."""
    if (samples := results.analyses.get("split_sample")) is not None:
        yield _make_splits_chart(task, samples[samples["task"] == task.name])
    rows = [
        {
            "Protocol": record.protocol,
            "Tested on": find_protocol(record.protocol).test_set,
            "Splits": record.n_splits,
            "CI over": " and ".join(map(pluralize, record.independent_groups)),
            "Source of leakage": describe_leakage(record) or None,
            "leaky": bool(record.leaks),
        }
        for record in task.protocols
    ]
    yield ReportTable(pd.DataFrame(rows), "Cross-validation protocols.", name=f"protocols {task.name}")
    if task.skipped_protocols:
        reasons = pd.DataFrame(task.skipped_protocols.items(), columns=["Protocol", "Reason"])
        yield Collapsible(f"Skipped: {', '.join(task.skipped_protocols)}", [ReportTable(reasons)])


def _make_splits_chart(task: TaskRecord, sample: pd.DataFrame) -> Chart:
    """Make the diagram of one split per protocol, with a caption that explains its rows and cells."""
    row_identity, column_identity = sample[["row_identity", "column_identity"]].iloc[0]
    sentences = ["One split of each protocol, shown for a sample of the data."]
    if (n_rows := sample["row_index"].nunique()) > 1:
        n_groups = task.counts.get(row_identity, n_rows)
        subset = f"{n_rows} of " if n_rows < n_groups else ""
        sentences.append(f"The rows are {subset}{format_count(n_groups, row_identity)}.")
    if column_identity == "window":
        sentences.append("Each cell is a window, because the trials are unknown.")
    elif task.counts["trial"] == task.counts["window"]:
        sentences.append("Each cell is a trial.")
    else:
        sentences.append("Each cell is a trial; a two-coloured cell has both training and test windows.")
    return Chart(f"splits {task.name}", plot_splits(task, sample), " ".join(sentences))
