"""The score as a function of the number of labelled calibration trials."""

from dataclasses import replace

import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.schema import HEADLINE_METRIC
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.scorer import Scorer
from eegfold.model_selection.calibration import make_few_shot_splits
from eegfold.model_selection.folds import UnsupportedSplitError

_SUMMARY_COLUMNS = ("value", "ci_low", "ci_high", "chance")


def compute_calibration_curve(cv_result: CVResult, scheduler: FitScheduler) -> AnalysisResult:
    """Refit each task's best few-shot model with every number of shots in ``transfer.curve``.

    The model is the best under the strictest protocol. All points of a curve share their test trials.

    Parameters
    ----------
    cv_result : CVResult
    scheduler : FitScheduler

    Returns
    -------
    AnalysisResult
        The table ``calibration_curve``, or no table if there was no few-shot evaluation.
    """
    points: list[tuple[int, Evaluation]] = []
    for task in cv_result.plan.tasks:
        candidates = [
            evaluation
            for evaluation in cv_result.predictions
            if evaluation.task is task
            and evaluation.calibration == "few-shot"
            and not evaluation.model.is_baseline
        ]
        if candidates:
            best = max(
                candidates, key=lambda candidate: (candidate.protocol.rank, cv_result.get_score(candidate))
            )
            points += _make_curve_points(cv_result.plan.study, best)
    if not points:
        return AnalysisResult()

    records = {}
    for index, result in scheduler.run_jobs(
        [evaluation.job for _, evaluation in points], "Calibration curve"
    ):
        if result.error:
            continue
        n_shots, evaluation = points[index]
        scorer = Scorer(evaluation.make_predictions(result.scores), evaluation.sampling, "trial")
        summary = scorer.summarize_metric(HEADLINE_METRIC)
        records[index] = {
            "task": evaluation.task.name,
            "protocol": evaluation.protocol.name,
            "model": evaluation.model.name,
            "trials": n_shots,
            **{column: summary[column] for column in _SUMMARY_COLUMNS},
        }
    if not records:
        return AnalysisResult()
    return AnalysisResult({"calibration_curve": pd.DataFrame([records[index] for index in sorted(records)])})


def _make_curve_points(study: Study, evaluation: Evaluation) -> list[tuple[int, Evaluation]]:
    """Copy ``evaluation`` for each number of shots, up to the largest that the data can supply."""
    shot_counts = sorted(set(study.transfer.curve))
    while len(shot_counts) > 1:
        points = []
        try:
            for n_shots in shot_counts:
                splits = make_few_shot_splits(
                    evaluation.task.groups,
                    evaluation.protocol_splits,
                    n_shots,
                    n_reserved=shot_counts[-1],
                    purge_gap=study.evaluation.purge_gap,
                )
                points.append((n_shots, replace(evaluation, job=replace(evaluation.job, splits=splits))))
        except UnsupportedSplitError:
            shot_counts.pop()
        else:
            return points
    return []
