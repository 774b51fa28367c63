"""The sensitivity of the scores under the headline protocol to a model's hyperparameters."""

from dataclasses import replace

import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.containers.metric_specs import REGRESSION_METRICS
from eegfold.containers.schema import EVALUATION_COLUMNS
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import TaskPlan
from eegfold.evaluation.planning import make_evaluation
from eegfold.execution.predictions import make_prediction_table
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.scorer import get_score_levels
from eegfold.metrics.scoring import make_scorer
from eegfold.model_selection.tuning import expand_param_grid
from eegfold.results.records import FailureRecord

_METRICS = ("balanced_accuracy", "accuracy", "f1_macro")


def run_sensitivity_analysis(cv_result: CVResult, task: TaskPlan, scheduler: FitScheduler) -> AnalysisResult:
    """Score every hyperparameter combination of ``statistics.sensitivity`` on the headline's folds.

    Parameters
    ----------
    cv_result : CVResult
        Provides the settings, and the headline's protocol and calibration.
    task : TaskPlan
    scheduler : FitScheduler

    Returns
    -------
    AnalysisResult
        The table ``sensitivity``, with one row per model, combination and level; a finding for each grid
        whose model is not in the run; and a failure for each combination that cannot be fitted.
    """
    study = cv_result.plan.study
    if not study.statistics.sensitivity or (best := cv_result.find_best(task)) is None:
        return AnalysisResult()

    models = {model.name: model for model in cv_result.plan.models}
    variants, jobs, findings = [], [], []
    for name, param_grid in study.statistics.sensitivity.items():
        if name not in models:
            message = (
                f"The sensitivity grid of {name} was skipped, because the model is not part of this run."
            )
            findings.append(Finding("sensitivity", "info", message, code="sensitivity_grid_skipped"))
            continue
        evaluation = make_evaluation(study, task, best.protocol_splits, models[name], best.calibration)
        pipeline = evaluation.job.pipeline
        for params in expand_param_grid(param_grid):
            variants.append((evaluation, ", ".join(f"{key}={value}" for key, value in params.items())))
            variant_pipeline = replace(pipeline, trainer=pipeline.trainer.fix_params(params))
            jobs.append(replace(evaluation.job, pipeline=variant_pipeline))
    if not jobs:
        return AnalysisResult(findings=findings)

    metrics = REGRESSION_METRICS if study.is_regression else _METRICS
    records, failures = {}, []
    for job_index, result in scheduler.run_jobs(jobs, "Sensitivity"):
        evaluation, setting = variants[job_index]
        if result.error:
            failures.append(
                FailureRecord(
                    task=task.name,
                    protocol=evaluation.protocol.name,
                    model=evaluation.model.name,
                    error=f"in the sensitivity grid, with {setting}: {result.error}",
                )
            )
            continue
        predictions = make_prediction_table(task.windows.rows, evaluation.job.splits, result.scores)
        for level in dict.fromkeys([*get_score_levels(predictions), task.groups.score_level]):
            scorer = make_scorer(predictions, evaluation.sampling, level)
            records[job_index, level] = {
                **dict(zip(EVALUATION_COLUMNS, evaluation.key, strict=True)),
                "setting": setting,
                "level": level,
                **{metric: scorer.compute_metric(metric).value for metric in metrics},
            }
    # Jobs finish in any order, so the rows are sorted.
    tables = {"sensitivity": pd.DataFrame(records[key] for key in sorted(records))} if records else {}
    return AnalysisResult(tables=tables, findings=findings, failures=failures)
