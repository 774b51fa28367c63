"""Confusion matrices and per-class metrics of the headline model."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.metrics.classification import compute_confusion_matrix, divide_or_nan
from eegfold.metrics.scorer import Scorer
from eegfold.report.blocks import Block, Chart, Collapsible, ReportSection, ReportTable
from eegfold.report.charts.confusion import MAX_LABELED_CLASSES, compute_color_limit, plot_confusion_matrices
from eegfold.report.labels import format_calibrated_model, format_protocol_label, is_leaky, make_task_heading
from eegfold.report.selection import get_scored_tasks, make_headline_scorers
from eegfold.report.tables import PERCENT_FORMAT
from eegfold.results.records import Headline, TaskRecord
from eegfold.results.results import Results

TITLE = "Classes"

_ConfusionMatrix = NDArray[np.int64]


def build_section(results: Results) -> ReportSection | None:
    """Build the confusion matrices and per-class metrics, or return None if no task has a score."""
    blocks: list[Block] = []
    for task, headline in get_scored_tasks(results):
        scorers = make_headline_scorers(results, task, headline)
        matrices = {protocol: count_confusions(scorer) for protocol, scorer in scorers.items()}
        blocks += make_task_heading(results, task)
        blocks.append(_make_confusion_chart(task, headline, matrices))
        blocks.append(_make_metrics_table(task, headline, matrices))
        if len(task.classes) <= MAX_LABELED_CLASSES:
            tables = [_make_counts_table(task, protocol, matrix) for protocol, matrix in matrices.items()]
            blocks.append(Collapsible("Confusion matrices as counts", tables))
    return ReportSection(TITLE, blocks) if blocks else None


def count_confusions(scorer: Scorer) -> _ConfusionMatrix:
    """Count the predictions of ``scorer`` as an (n_classes, n_classes) matrix with true classes as rows."""
    return compute_confusion_matrix(scorer.labels, scorer.predicted, len(scorer.classes))


def compute_class_metrics(matrix: _ConfusionMatrix) -> dict[str, NDArray[np.float64]]:
    """Compute the precision, recall and F1 of each class from a confusion ``matrix``; NaN if undefined."""
    true_positives, support, predicted_counts = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    return {
        "Precision": divide_or_nan(true_positives, predicted_counts),
        "Recall": divide_or_nan(true_positives, support),
        "F1": divide_or_nan(2 * true_positives, support + predicted_counts),
    }


def _make_confusion_chart(
    task: TaskRecord, headline: Headline, matrices: dict[str, _ConfusionMatrix]
) -> Chart:
    """Plot the row-normalised confusion matrix of each protocol."""
    normalized = {
        protocol: divide_or_nan(matrix, matrix.sum(axis=1, keepdims=True))
        for protocol, matrix in matrices.items()
    }
    caption = (
        f"Confusion matrix of {format_calibrated_model(headline.model, headline.calibration)} per "
        f"{headline.level}, normalised by true class. Colours range from 0% (light) to "
        f"{compute_color_limit(normalized):.0%} (dark)."
    )
    return Chart(f"confusion {task.name}", plot_confusion_matrices(task, normalized), caption)


def _make_metrics_table(
    task: TaskRecord, headline: Headline, matrices: dict[str, _ConfusionMatrix]
) -> ReportTable:
    """Make the table of each class's support, precision, recall and F1 under each protocol."""
    metric_columns: dict[str, NDArray[np.float64]] = {}
    leaky_columns: list[str] = []
    for protocol, matrix in matrices.items():
        metrics = compute_class_metrics(matrix)
        if protocol != headline.protocol:
            metrics = {f"{name}, {protocol}": values for name, values in metrics.items()}
        metric_columns |= metrics
        if is_leaky(task, protocol):
            leaky_columns += metrics
    columns = {
        "Class": list(task.classes),
        f"{headline.level.capitalize()}s": matrices[headline.protocol].sum(axis=1),
        **metric_columns,
    }
    protocol_label = format_protocol_label(task, headline.protocol)
    return ReportTable(
        pd.DataFrame(columns),
        caption=f"Metrics by class, per {headline.level}, protocol {protocol_label}.",
        formats=dict.fromkeys(metric_columns, PERCENT_FORMAT),
        leaky_columns=leaky_columns,
        name=f"classes {task.name}",
    )


def _make_counts_table(task: TaskRecord, protocol: str, matrix: _ConfusionMatrix) -> ReportTable:
    """Make the table of one confusion matrix."""
    frame = pd.DataFrame(matrix, index=list(task.classes), columns=[f"as {name}" for name in task.classes])
    return ReportTable(
        frame.reset_index(names="True class"),
        caption=format_protocol_label(task, protocol),
        name=f"confusion {task.name} {protocol}",
    )
