"""The scores of a continuous target: predicted against true values, and tables by level and by subject."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from eegfold.containers.metric_specs import METRIC_SPECS, REGRESSION_METRICS, format_level
from eegfold.containers.schema import BETWEEN_SUBJECT, IDENTITIES, TARGET_COLUMN, WITHIN_SUBJECT
from eegfold.metrics.regression import RegressionScorer, compute_terms, score_sums
from eegfold.metrics.scorer import SamplingDesign
from eegfold.report.blocks import Block, Chart, Collapsible, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.regression import plot_predictions
from eegfold.report.labels import format_calibrated_model, format_protocol_label, is_leaky
from eegfold.report.selection import ScoreSet, build_score_set_blocks
from eegfold.results.results import Results, match_evaluation
from eegfold.utils.text import format_list

TITLE = "Scores"


def build_section(results: Results) -> ReportSection | None:
    """Build the scores of each task and calibration, or return None if there are none."""
    blocks = build_score_set_blocks(results, _build_score_blocks)
    note = Paragraph(
        "Every score compares the predictions with the mean target of their training set, for which R² and r "
        "are 0. Between subjects, each subject's mean prediction is scored; within subjects, the deviations "
        "from it. The CIs in this section are not adjusted for model selection.",
        "note",
    )
    return ReportSection(TITLE, [note, *blocks]) if blocks else None


def _build_score_blocks(score_set: ScoreSet) -> Iterator[Block]:
    """Yield the chart and the tables of one task and calibration."""
    headline, scores = score_set.headline, score_set.scores.dropna(subset="value")
    has_headline = score_set.calibration == headline.calibration
    levels = list(dict.fromkeys([headline.level, *(score.level for score in headline.level_scores)]))
    if has_headline:
        key = (score_set.task.name, headline.protocol, headline.model, headline.calibration)
        predictions = score_set.results.predictions
        # Parquet does not preserve the categorical dtype of an identity column with only missing values.
        predictions = predictions[match_evaluation(predictions, key)].astype(
            dict.fromkeys(IDENTITIES, "category")
        )
        yield _make_prediction_chart(score_set, predictions, levels)
    protocol = headline.protocol if headline.protocol in score_set.protocols else score_set.protocols[-1]
    for level in levels:
        if len(rows := scores[(scores["protocol"] == protocol) & (scores["level"] == level)]):
            caption = f"Scores {format_level(level)}, protocol {protocol}, with 95% CIs."
            yield _make_score_table(score_set, rows, caption, f"scores {level} {score_set.name}", ["model"])
    table = _make_score_table(
        score_set, scores, "", f"all scores {score_set.name}", ["protocol", "model", "level"]
    )
    yield Collapsible("All protocols, models and levels, with CIs", [table])
    if has_headline and WITHIN_SUBJECT in levels:
        yield Collapsible("Scores by subject", [_make_subject_table(score_set, predictions)])


def _make_prediction_chart(score_set: ScoreSet, predictions: pd.DataFrame, levels: list[str]) -> Chart:
    """Plot the headline model's predictions at each of ``levels``."""
    task, headline = score_set.task, score_set.headline
    scores = score_set.scores.set_index(["protocol", "model", "level", "metric"])["value"]
    panels = {}
    for level in levels:
        scorer = RegressionScorer(predictions, SamplingDesign(independent_groups=()), level)
        true, predicted = scorer.targets, scorer.predicted
        if level != WITHIN_SUBJECT:
            true, predicted = (
                scorer.average_rows(predictions[name]) for name in (TARGET_COLUMN, "predicted")
            )
        r2, r = (scores[headline.protocol, headline.model, level, name] for name in ("r2", "pearson_r"))
        title = f"{format_level(level).capitalize()}: R² = {r2:z.2f}, r = {r:z.2f}"
        panels[title] = pd.DataFrame({"true": true, "predicted": predicted})
    caption = (
        f"Predicted against true {task.target} for "
        f"{format_calibrated_model(headline.model, headline.calibration)} under "
        f"{format_protocol_label(task, headline.protocol)}. The dashed line is a perfect prediction."
    )
    if BETWEEN_SUBJECT in levels:
        caption += " Between subjects, a point is a subject's mean."
    if columns := [name for name in task.strata if name != "subject"]:
        caption += f" The first panel's scores are computed within the levels of {format_list(columns)}."
    if WITHIN_SUBJECT in levels:
        caption += " Within subjects, both axes show deviations from the subject's mean."
    figure = plot_predictions(panels, task.target or task.name, leaky=is_leaky(task, headline.protocol))
    return Chart(f"predicted {score_set.name}", figure, caption)


def _make_score_table(
    score_set: ScoreSet, scores: pd.DataFrame, caption: str, name: str, keys: list[str]
) -> ReportTable:
    """Tabulate each metric with its CI, in one row for each combination of ``keys``."""
    records = []
    for _, rows in scores.groupby(keys, sort=False):
        first = rows.iloc[0]
        record = {key.capitalize(): first[key] for key in keys}
        record |= {"Model": score_set.format_model_label(first["model"]), "leaky": first["leaky"]}
        for row in rows.itertuples():
            spec = METRIC_SPECS[row.metric]
            record[spec.title] = spec.format_value(row.value)
            record[f"CI of {spec.label}"] = (
                f"{spec.format_value(row.ci_low)} to {spec.format_value(row.ci_high)}"
            )
            if row.metric == "mae":
                record["MAE of the training mean"] = spec.format_value(row.chance)
        records.append(record)
    frame = pd.DataFrame(records)
    formats = dict.fromkeys(frame.columns[len(keys) + 1 :], "{}")
    return ReportTable(frame, caption, formats, name=name, csv_frame=scores)


def _make_subject_table(score_set: ScoreSet, predictions: pd.DataFrame) -> ReportTable:
    """Tabulate the within-subject scores of each subject."""
    task, headline = score_set.task, score_set.headline
    scorer = RegressionScorer(predictions, SamplingDesign(independent_groups=("subject",)), WITHIN_SUBJECT)
    [codes] = scorer.group_codes
    sums = np.stack([np.bincount(codes, term) for term in compute_terms(scorer.targets, scorer.predicted)])
    scores = {METRIC_SPECS[metric].title: score_sums(metric, sums) for metric in REGRESSION_METRICS}
    subjects = scorer.metadata["subject"].astype("str").groupby(codes).first()
    return ReportTable(
        pd.DataFrame({"Subject": subjects, "Values": sums[0].astype(int), **scores}),
        caption=f"Within-subject scores of {headline.model} for each subject, protocol {headline.protocol}.",
        leaky_columns=list(scores) if is_leaky(task, headline.protocol) else [],
        name=f"subjects {task.name}",
    )
