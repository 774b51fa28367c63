"""The headline score of each subject."""

import pandas as pd
from matplotlib.figure import Figure

from eegfold.containers.schema import HEADLINE_METRIC
from eegfold.report.blocks import Block, Chart, Collapsible, ReportSection, ReportTable
from eegfold.report.charts.groups import compute_group_scores, draw_group_bars
from eegfold.report.charts.style import LEAKY_COLOR, create_figure
from eegfold.report.labels import format_calibrated_model, format_protocol_label, is_leaky, make_task_heading
from eegfold.report.selection import get_scored_tasks, make_headline_scorers
from eegfold.report.tables import PERCENT_FORMAT
from eegfold.results.records import Headline, TaskRecord
from eegfold.results.results import Results
from eegfold.utils.text import format_count

TITLE = "Subjects"


def build_section(results: Results) -> ReportSection | None:
    """Build the per-subject scores, or return None if no scored task has several subjects."""
    blocks: list[Block] = []
    for task, headline in get_scored_tasks(results):
        if task.counts.get("subject", 0) > 1:
            blocks += [*make_task_heading(results, task), *_build_task_blocks(results, task, headline)]
    return ReportSection(TITLE, blocks) if blocks else None


def _build_task_blocks(results: Results, task: TaskRecord, headline: Headline) -> list[Block]:
    """Build the chart and the table of one task, under the headline protocol and its leaky reference."""
    scorers = make_headline_scorers(results, task, headline)
    by_protocol = {protocol: compute_group_scores(scorer, "subject") for protocol, scorer in scorers.items()}
    subjects = by_protocol[headline.protocol]
    scores = pd.DataFrame(
        {protocol: groups["value"].reindex(subjects.index) for protocol, groups in by_protocol.items()}
    )

    values = subjects["value"]
    caption = (
        f"Score of each subject with {format_calibrated_model(headline.model, headline.calibration)}, per "
        f"{headline.level}: median {values.median():.1%}, range {values.min():.1%} to {values.max():.1%}."
    )
    if subjects["label"].notna().any():
        caption += " For a subject with one class, the score is the recall of that class."
    chart = Chart(f"subjects {task.name}", _plot_subject_scores(task, headline, scores), caption)

    sample_counts = subjects["n_samples"].rename(f"{headline.level.capitalize()}s")
    table = ReportTable(
        pd.concat([sample_counts, scores], axis="columns").reset_index(names="Subject"),
        caption=f"Balanced accuracy of each subject per {headline.level}, by protocol.",
        formats=dict.fromkeys(scores, PERCENT_FORMAT),
        leaky_columns=[protocol for protocol in scores if is_leaky(task, protocol)],
        name=f"subjects {task.name}",
    )
    return [chart, Collapsible("Scores by subject", [table])]


def _plot_subject_scores(task: TaskRecord, headline: Headline, scores: pd.DataFrame) -> Figure:
    """Plot the headline protocol's column of ``scores`` as sorted bars, and any other column as markers."""
    chance = headline.chance if headline.metric == HEADLINE_METRIC else 1 / len(task.classes)
    figure = create_figure(height=3.0)
    axes = figure.subplots()
    for protocol, values in scores.sort_values(headline.protocol, kind="stable").items():
        label = format_protocol_label(task, protocol)
        if protocol == headline.protocol:
            draw_group_bars(
                axes,
                values,
                chance=chance,
                leaky=is_leaky(task, protocol),
                label=label,
                max_score=max(chance, *scores.max()),
            )
        else:
            axes.plot(
                values.to_numpy(),
                "D",
                color=LEAKY_COLOR,
                markerfacecolor="white",
                markersize=6 if len(values) <= 60 else 3,
                label=label,
                clip_on=False,
                in_layout=False,
            )
    axes.set(xlabel=f"{format_count(len(scores), 'subject')}, sorted by score", ylabel="Balanced accuracy")
    figure.legend(loc="outside upper center", ncols=3)
    return figure
