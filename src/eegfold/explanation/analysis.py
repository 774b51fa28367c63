"""The entry points of the explanation stage of a run."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.executor import Executor
from eegfold.execution.failures import describe_exception
from eegfold.execution.scheduler import FitScheduler
from eegfold.explanation.erp import compute_class_erps, compute_difference_waves, find_erp_incompatibility
from eegfold.explanation.forest_importance import compute_forest_importance
from eegfold.explanation.permutation_importance import compute_permutation_importance
from eegfold.explanation.refit import get_configured_model
from eegfold.explanation.shap_values import EXPLAINERS, LINEAR_MODELS, compute_shap_values
from eegfold.explanation.views import explain_views
from eegfold.results.records import FailureRecord
from eegfold.targets.labels import DEFAULT_TASK
from eegfold.utils.errors import InputError, make_unknown_name_error, require_extra

_Explanation = tuple[str, str, Callable[[], pd.DataFrame]]
"""The name of a table, the name of the explained model, and the function that computes the table."""


def check_explanation_settings(study: Study) -> None:
    """Validate ``study.explain`` before any data is read.

    Parameters
    ----------
    study : Study
        The settings of the run.

    Raises
    ------
    InputError
        If a task is unknown, a model has no SHAP explainer or invalid hyperparameters, or an optional
        package is missing.
    """
    task_names = list(study.tasks) or [DEFAULT_TASK]
    for name in study.explain.tasks or ():
        if name not in task_names:
            raise make_unknown_name_error("task in explain.tasks", name, task_names)
    for name in _list_shap_models(study):
        if name not in EXPLAINERS:
            raise InputError(f"explain.shap cannot explain '{name}'. Choose from: {', '.join(EXPLAINERS)}.")
        if name not in LINEAR_MODELS:
            require_extra("shap", "explain", needed_for=f"Explaining '{name}' with explain.shap")
        get_configured_model(study, name).validate_params({})


def run_explanation(cv_result: CVResult, scheduler: FitScheduler) -> AnalysisResult:
    """Compute the explanations that ``study.explain`` enables.

    Importances are computed for every task. SHAP values and ERPs are computed for the tasks in
    ``explain.tasks``, by default the first. An error in one model's explanation is recorded and not raised,
    so that the scores of the run are not lost.

    Parameters
    ----------
    cv_result : CVResult
        The cross-validated predictions and scores of the run.
    scheduler : FitScheduler
        Provides the executor for the refits.

    Returns
    -------
    AnalysisResult
        Those of the tables ``views``, ``view_patterns``, ``importance``, ``forest``, ``shap``, ``erp`` and
        ``erp_difference`` that apply.
    """
    plan, study = cv_result.plan, cv_result.plan.study
    detailed_tasks = [task for task in plan.tasks if task.name in (study.explain.tasks or ())] or plan.tasks[
        :1
    ]
    tables_by_name: dict[str, list[pd.DataFrame]] = defaultdict(list)
    findings, failures = [], []
    for task in plan.tasks:
        prefix = plan.format_task_prefix(task)
        if study.explain.erp and task in detailed_tasks:
            if reason := find_erp_incompatibility(task.windows, study.windows):
                message = f"{prefix}No ERPs were computed, because {reason}."
                findings.append(Finding("explanation", "info", message, code="erp_unavailable"))
            else:
                erps = compute_class_erps(task.windows, study.windows)
                tables_by_name["erp"].append(erps.assign(task=task.name))
                waves = compute_difference_waves(task.windows, study.windows, task.groups)
                tables_by_name["erp_difference"].append(waves.assign(task=task.name))

        best = cv_result.find_best(task)
        if best is None:
            continue
        if best.model.uses_segments:
            for name, table in explain_views(best).items():
                tables_by_name[name].append(table.assign(task=task.name, protocol=best.protocol.name))
        explanations = _list_explanations(study, best, scheduler, include_shap=task in detailed_tasks)
        for table_name, model_name, compute_table in explanations:
            try:
                table = compute_table()
            except Exception as error:
                reason = describe_exception(error)
                if table_name == "importance":
                    # It is computed by default and not on request, so its failure does not fail the run.
                    message = f"{prefix}The permutation importance could not be computed: {reason}"
                    findings.append(Finding("explanation", "warning", message, code="importance_failed"))
                else:
                    model = f"{model_name} (explain.{table_name})"
                    failures.append(
                        FailureRecord(task=task.name, protocol=best.protocol.name, model=model, error=reason)
                    )
            else:
                tables_by_name[table_name].append(table.assign(task=task.name, protocol=best.protocol.name))

    return AnalysisResult(
        tables={name: pd.concat(tables, ignore_index=True) for name, tables in tables_by_name.items()},
        findings=findings,
        failures=failures,
    )


def _list_explanations(
    study: Study, headline: Evaluation, scheduler: FitScheduler, *, include_shap: bool
) -> list[_Explanation]:
    """List the enabled explanations that refit a model under the protocol of ``headline``."""
    executor = scheduler.context.executor
    explanations: list[_Explanation] = []
    if study.explain.importance and not headline.model.is_baseline:
        # These refits are too short to justify starting worker processes.
        importance_executor = executor if scheduler.is_warm else Executor(jobs=1)
        compute_importance = partial(compute_permutation_importance, study, headline, importance_executor)
        explanations.append(("importance", headline.model.name, compute_importance))
    if study.explain.forest:
        explanations.append(
            ("forest", "forest", partial(compute_forest_importance, study, headline, executor))
        )
    if include_shap:
        for name in _list_shap_models(study):
            explanations.append(("shap", name, partial(compute_shap_values, study, headline, name)))
    return explanations


def _list_shap_models(study: Study) -> list[str]:
    """List the distinct registry names in ``explain.shap``."""
    return list(dict.fromkeys(name.lower() for name in study.explain.shap))
