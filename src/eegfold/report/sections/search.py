"""The specification curve of a search, and the optimism of picking its best candidate."""

import pandas as pd

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.report.blocks import Block, Chart, Collapsible, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.specification_curve import plot_specification_curve
from eegfold.report.labels import is_leaky
from eegfold.results.results import Results
from eegfold.utils.text import format_count

TITLE = "Search"


def build_section(results: Results) -> ReportSection | None:
    """Build the comparison of the candidates, or return None if the run has no search."""
    task = results.record.tasks[0]
    if (headline := task.headline) is None or (search := headline.search) is None:
        return None
    table, spec = results.analyses["search"], METRIC_SPECS[headline.metric]
    optimism = spec.sign * (search.best_value - headline.value)
    difference = f"{optimism:.3g}" if spec.is_regression else f"{100 * optimism:.1f} points"
    text = (
        f"Selecting among {len(table)} candidates on each split's training data scores "
        f"{spec.format_value(headline.value)}, which is the score to report. Picking the best test score "
        f"would give {spec.format_value(search.best_value)}, "
        f"{f'which is optimistic by {difference}' if optimism > 1e-9 else 'which is no better here'}."
    )
    if search.best_null_mean is not None:
        text += (
            f" With permuted labels, such a pick averages {spec.format_value(search.best_null_mean)}, "
            f"against a chance level of {spec.format_value(headline.chance)}."
        )
    note = (
        f"The other sections describe the best candidate ({search.format_selected()}). Apart from the "
        "headline and its test, their scores do not account for its selection."
    )
    caption = (
        f"Specification curve: {spec.label} of each candidate under {headline.protocol}, with 95% CIs that "
        f"are not adjusted for the selection. All are scored on the same "
        f"{format_count(search.n_samples, 'trial' if 'trial' in task.counts else 'window')}. The marks below "
        "give each candidate's settings."
    )
    table = table.sort_values("value", ascending=spec.greater_is_better, kind="stable", na_position="first")
    scores = {
        "value": "Score",
        "ci_low": "95% CI lower",
        "ci_high": "95% CI upper",
        "inner_value": "Inner score",
    }
    frame: pd.DataFrame = table[[*search.selected, *scores, "n_selected"]][::-1]
    candidate_table = ReportTable(
        frame.rename(columns=scores | {"n_selected": "Splits that select it"}).assign(
            leaky=is_leaky(task, headline.protocol)
        ),
        caption=f"{spec.title} of each candidate. The inner score is the mean over the training sets.",
        formats=dict.fromkeys(scores.values(), spec.format_value),
        name="search",
    )
    blocks: list[Block] = [
        Paragraph(text),
        Chart(
            "specification curve", plot_specification_curve(table, list(search.selected), headline), caption
        ),
        Collapsible("All candidates", [candidate_table]),
        Paragraph(note, "note"),
    ]
    return ReportSection(TITLE, blocks)
