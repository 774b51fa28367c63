"""The entry points of the statistics stage of a run."""

from collections import defaultdict

import pandas as pd

from eegfold.config.study import Study
from eegfold.estimators.registry import MODELS
from eegfold.estimators.regressors import REGRESSORS
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import EvaluationPlan
from eegfold.execution.scheduler import FitScheduler
from eegfold.stats.feature_tests import run_feature_tests
from eegfold.stats.model_comparison import compare_models
from eegfold.stats.sensitivity import run_sensitivity_analysis
from eegfold.stats.significance import list_planned_refits, run_permutation_tests
from eegfold.targets.labels import DEFAULT_TASK
from eegfold.utils.errors import make_unknown_name_error
from eegfold.utils.text import format_count


def run_statistics(cv_result: CVResult, scheduler: FitScheduler) -> AnalysisResult:
    """Run the permutation tests, feature-wise tests, model comparison and sensitivity analysis.

    Parameters
    ----------
    cv_result : CVResult
        The cross-validated predictions and scores of the run.
    scheduler : FitScheduler
        Runs the additional fits.

    Returns
    -------
    AnalysisResult
        Those of the tables ``tests``, ``null_scores``, ``feature_tests``, ``model_differences``,
        ``model_ranks`` and ``sensitivity`` that apply, each with the rows of all tasks.
    """
    results = [run_permutation_tests(cv_result, scheduler)]
    for task in cv_result.plan.tasks:
        if task.groups.targets is None:
            results.append(run_feature_tests(task))
        results.append(compare_models(cv_result, task))
        results.append(run_sensitivity_analysis(cv_result, task, scheduler))

    tables_by_name = defaultdict(list)
    for result in results:
        for name, table in result.tables.items():
            tables_by_name[name].append(table)
    return AnalysisResult(
        tables={name: pd.concat(tables, ignore_index=True) for name, tables in tables_by_name.items()},
        findings=[finding for result in results for finding in result.findings],
        failures=[failure for result in results for failure in result.failures],
    )


def announce_permutation_cost(plan: EvaluationPlan, scheduler: FitScheduler) -> None:
    """Report the estimated wall time of the refitted permutation tests, before the first fit.

    Parameters
    ----------
    plan : EvaluationPlan
        Nothing is reported if its ``statistics.permutations`` is 0.
    scheduler : FitScheduler
        Provides the number of workers and the progress output.
    """
    n_permutations = plan.study.statistics.permutations
    if not n_permutations:
        return
    jobs = [evaluation.job for evaluation in list_planned_refits(plan)]
    permutation_seconds = sum(job.estimate_seconds(split) for job in jobs for split in job.splits)
    scheduler.context.report_estimate(
        f"{format_count(n_permutations, 'permutation')} at the end, unless they are in the cache",
        scheduler.estimate_wall_seconds([permutation_seconds] * n_permutations),
    )


def check_statistics_settings(study: Study) -> None:
    """Validate the names in ``study.statistics`` before any data is read.

    A registered model that the run omits is accepted, because the ``models`` option may narrow a preset.

    Parameters
    ----------
    study : Study
        The settings of the run.

    Raises
    ------
    InputError
        If a task, model or hyperparameter is unknown, or a hyperparameter value is invalid.
    """
    settings = study.statistics
    task_names = list(study.tasks) or [DEFAULT_TASK]
    for name in settings.tasks or ():
        if name not in task_names:
            raise make_unknown_name_error("task in statistics.tasks", name, task_names)

    requested_names = [name for name in study.models.names or () if name != "all"]
    model_names = dict.fromkeys([*MODELS, *requested_names])
    for key, names in (("models", settings.models or ()), ("sensitivity", settings.sensitivity)):
        for name in names:
            if name not in model_names:
                raise make_unknown_name_error(f"model in statistics.{key}", name, model_names)

    registry = REGRESSORS if study.is_regression else MODELS
    for name, param_grid in settings.sensitivity.items():
        if name not in registry:
            continue
        for parameter, values in param_grid.items():
            for value in values:
                registry[name].validate_params({parameter: value})
