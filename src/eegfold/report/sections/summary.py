"""The verdict and the main scores of each task."""

from eegfold.containers.metric_specs import METRIC_SPECS, format_level
from eegfold.report.blocks import Block, ReportSection, ScoreTile, TaskSummary
from eegfold.report.labels import is_leaky, make_task_heading
from eegfold.report.tables import format_percentage_points
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results
from eegfold.results.verdict import format_verdict_parts

TITLE = "Summary"


def build_section(results: Results) -> ReportSection:
    """Build the summary of every task in ``results``."""
    blocks: list[Block] = []
    for task in results.record.tasks:
        verdict, caveats = format_verdict_parts(task)
        blocks += [*make_task_heading(results, task), TaskSummary(verdict, caveats, _make_tiles(task))]
    return ReportSection(TITLE, blocks)


def _make_tiles(task: TaskRecord) -> list[ScoreTile]:
    """Make tiles for the headline, the chance level and the headline model under reference protocols."""
    if (headline := task.headline) is None:
        return []
    spec = METRIC_SPECS[headline.metric]
    if spec.is_regression:
        baseline_label, baseline_detail = "Training mean", f"{spec.label} {format_level(headline.level)}"
    else:
        baseline_label, baseline_detail = "Chance", f"with {len(task.classes)} classes"
    tiles = [
        ScoreTile(
            label=f"{'Baseline' if headline.is_baseline else 'Headline'}: {headline.protocol}",
            value=spec.format_value(headline.value),
            detail=f"95% CI {spec.format_value(headline.ci_low)} to {spec.format_value(headline.ci_high)}",
            leaky=is_leaky(task, headline.protocol),
        ),
        ScoreTile(label=baseline_label, value=spec.format_value(headline.chance), detail=baseline_detail),
    ]
    # Both references can have the same protocol, which gets one tile.
    references = (headline.cross_subject_reference, headline.leaky_reference)
    reference_scores = {reference.protocol: reference.value for reference in references if reference}
    for protocol, score in reference_scores.items():
        difference = format_percentage_points(score - headline.model_value)
        tiles.append(
            ScoreTile(
                label=protocol,
                value=spec.format_value(score),
                detail="same model" if spec.is_regression else f"{difference} points, same model",
                leaky=is_leaky(task, protocol),
            )
        )
    return tiles
