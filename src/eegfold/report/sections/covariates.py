"""The covariates alone, the EEG alone, and what the EEG adds."""

import pandas as pd

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.report.blocks import Block, Paragraph, ReportSection, ReportTable
from eegfold.report.labels import is_leaky, make_task_heading
from eegfold.report.methods.phrases import join_phrases
from eegfold.report.selection import get_scored_tasks
from eegfold.results.covariate_verdict import PREDICTOR_LABELS, compute_gain, format_gain
from eegfold.results.records import Headline, UnadjustedScore
from eegfold.results.results import Results

TITLE = "Covariates"


def build_section(results: Results) -> ReportSection | None:
    """Build the comparison of each task's predictors, or return None if the run has no covariates."""
    blocks: list[Block] = []
    for task, headline in get_scored_tasks(results):
        if not task.covariates:
            continue
        spec = METRIC_SPECS[headline.metric]
        scores: list[tuple[str, UnadjustedScore | Headline]] = [
            (f"{PREDICTOR_LABELS[item.predictors]}, unadjusted", item) for item in task.unadjusted_scores
        ]
        scores.append(("the EEG, adjusted (headline)", headline))
        rows = [
            [
                label[0].upper() + label[1:],
                *map(spec.format_value, (item.value, item.ci_low, item.ci_high, item.chance)),
            ]
            for label, item in scores
        ]
        gains = (format_gain(headline.metric, value) for value in (*compute_gain(headline), 0))
        frame = pd.DataFrame(
            [*rows, ["What the EEG adds", *gains]],
            columns=["Predictors", "Score", "95% CI lower", "95% CI upper", "Chance"],
        )
        caption = (
            f"{spec.title} under {headline.protocol}, with and without adjustment for "
            f"{join_phrases(task.covariates)}. The headline's test is that of what the EEG adds."
        )
        table = ReportTable(
            frame.assign(leaky=is_leaky(task, headline.protocol)), caption=caption, name="covariates"
        )
        blocks += [*make_task_heading(results, task), table]
    note = (
        "An adjusted score compares only samples with nearly equal covariates, among which the covariates "
        "score chance. The unadjusted score of the EEG includes whatever the EEG reflects of them, so it is "
        "no evidence of an effect. Accuracy, F1, confusion matrices, feature-wise tests and ERPs pool all "
        "samples."
    )
    return ReportSection(TITLE, [*blocks, Paragraph(note, "note")]) if blocks else None
