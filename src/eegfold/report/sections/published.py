"""Published scores beside those of the run."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from eegfold.report.blocks import Block, Paragraph, ReportSection, ReportTable
from eegfold.report.labels import get_registry_name, make_task_heading
from eegfold.report.published import (
    Paper,
    PublishedTable,
    describe_run_deviations,
    describe_score_deviations,
    find_matching_models,
    find_matching_papers,
    find_matching_protocols,
)
from eegfold.report.sections.classes import compute_class_metrics, count_confusions
from eegfold.report.selection import make_scorer
from eegfold.report.tables import PERCENT_FORMAT, format_percentage_points
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results
from eegfold.results.verdict import describe_leakage

TITLE = "Published"

_METRIC_HEADINGS = {"accuracy": "Accuracy", "accuracy_sd": "SD", "f1_macro": "Macro F1"}


def build_section(results: Results) -> ReportSection | None:
    """Build the comparison with each replicated paper, or return None if the run replicates none."""
    blocks: list[Block] = []
    for paper, task in find_matching_papers(results):
        scores = results.scores.query("task == @task.name and level == 'window' and calibration == 'none'")
        scores = scores.set_index(["protocol", "model", "metric"]).sort_index()
        tables = [
            *_build_model_tables(results, paper, task, scores),
            *_build_class_tables(results, paper, task, scores),
        ]
        if tables:
            blocks += [*make_task_heading(results, task), *_build_introduction(results, paper, task), *tables]
    return ReportSection(TITLE, blocks) if blocks else None


def _build_introduction(results: Results, paper: Paper, task: TaskRecord) -> Iterator[Block]:
    """Yield the paragraphs that name the paper and the run's deviations from it."""
    yield Paragraph(
        f"The scores of “{paper.title}” beside those of this run. The paper reports window-level scores, so "
        "these differ from the scores in the Protocols section. Differences are ours minus the paper's, in "
        "percentage points."
    )
    if deviations := "; ".join(describe_run_deviations(results, paper, task)):
        yield Paragraph(f"This run differs from the paper's: {deviations}.", "warning")
    else:
        yield Paragraph("The subjects, windows, features, seed and class weights are the paper's.", "note")
    for model in results.scores["model"].unique():
        registry_name = get_registry_name(results, model) or ""
        preset_params = paper.study.models.params.get(registry_name)
        if registry_name in paper.notes and results.study.models.params.get(model) == preset_params:
            yield Paragraph(paper.notes[registry_name], "note")


def _build_model_tables(
    results: Results, paper: Paper, task: TaskRecord, scores: pd.DataFrame
) -> Iterator[ReportTable]:
    """Yield each of the paper's tables by model, for the models and protocols in ``scores``."""
    for table in paper.tables:
        for protocol in find_matching_protocols(table, task):
            paper_rows = {
                model: paper_row
                for registry_name, paper_row in table.rows.items()
                for model in find_matching_models(results, registry_name)
                if (protocol, model) in scores.index
            }
            if not paper_rows:
                continue
            run_rows = [_select_metrics(scores.loc[protocol, model], table) for model in paper_rows]
            frame = _interleave_scores(table, list(paper_rows.values()), run_rows)
            deviations = [_join_deviations(results, paper, task, protocol, model) for model in paper_rows]
            if any(deviations):
                frame["Differs from the paper"] = deviations
            frame = frame.set_axis(list(paper_rows)).reset_index(names="Model")
            yield _make_comparison_table(frame, table, task, protocol)


def _build_class_tables(
    results: Results, paper: Paper, task: TaskRecord, scores: pd.DataFrame
) -> Iterator[ReportTable]:
    """Yield the paper's table by class, if ``scores`` has its model and protocol."""
    table = paper.classes
    for protocol in find_matching_protocols(table, task):
        for model in find_matching_models(results, table.model):
            if (protocol, model) not in scores.index:
                continue
            matrix = count_confusions(make_scorer(results, (task.name, protocol, model, "none"), "window"))
            metrics = pd.DataFrame(compute_class_metrics(matrix), index=list(task.classes))
            metrics = metrics.loc[list(table.rows), table.metrics]
            metrics.loc["(macro average)"] = metrics.fillna(0).mean()
            frame = _interleave_scores(table, [*table.rows.values(), table.mean], metrics.to_numpy().tolist())
            frame = frame.set_axis(metrics.index).reset_index(names="Class")
            deviations = _join_deviations(results, paper, task, protocol, model)
            model_label = f"{model} ({deviations})" if deviations else model
            note = f"The model is {model_label}. The paper rounds to whole percentages."
            yield _make_comparison_table(frame, table, task, protocol, note)


def _select_metrics(scores: pd.DataFrame, table: PublishedTable) -> list[float]:
    """Select the metrics of ``table``: means over subjects if it reports an SD, and else pooled scores."""
    column = "fold_mean" if "accuracy_sd" in table.metrics else "value"
    values = scores[column].to_dict() | {"accuracy_sd": scores.loc["accuracy", "fold_sd"]}
    return [values[metric] for metric in table.metrics]


def _join_deviations(
    results: Results, paper: Paper, task: TaskRecord, protocol: str, model: str
) -> str | None:
    """Join the deviations of one score from the paper's method, or return None if there are none."""
    return "; ".join(describe_score_deviations(results, paper, task.get_protocol(protocol), model)) or None


def _interleave_scores(
    table: PublishedTable, paper_rows: list[list[float]], run_rows: list[list[float]]
) -> pd.DataFrame:
    """Make three columns per metric: the paper's score, the run's score and their difference."""
    columns: dict[str, object] = {}
    for metric, paper_scores, run_scores in zip(
        table.metrics, np.transpose(paper_rows), np.transpose(run_rows), strict=True
    ):
        heading = _METRIC_HEADINGS.get(metric, metric)
        columns[f"{heading}, paper"] = paper_scores
        columns[f"{heading}, ours"] = run_scores
        columns[f"{heading}, difference"] = run_scores - paper_scores
    return pd.DataFrame(columns)


def _make_comparison_table(
    frame: pd.DataFrame, table: PublishedTable, task: TaskRecord, protocol: str, note: str = ""
) -> ReportTable:
    """Add the caption, the cell formats and the leakage marks to a comparison."""
    leakage = describe_leakage(task.get_protocol(protocol))
    sentences = [f"{table.name}: protocol {protocol}."]
    if leakage:
        sentences.append(f"Both scores are leaky: {leakage}.")
    if note:
        sentences.append(note)
    score_formats = dict.fromkeys(frame.filter(regex=", (paper|ours)$"), PERCENT_FORMAT)
    difference_formats = dict.fromkeys(frame.filter(regex=", difference$"), format_percentage_points)
    return ReportTable(
        frame.assign(leaky=bool(leakage)),
        caption=" ".join(sentences),
        formats=score_formats | difference_formats,
        name=f"published {table.name.partition(',')[0]} {task.name} {protocol}",
        n_footer_rows=1 if "Class" in frame else 0,
    )
