"""The entry points of time-resolved decoding, temporal generalisation and the searchlight."""

from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import EvaluationPlan, TaskPlan
from eegfold.execution.cache import Cache
from eegfold.execution.scheduler import FitScheduler
from eegfold.model_selection.protocol_splits import ProtocolSplits
from eegfold.mvpa.design import TrialDesign
from eegfold.mvpa.inputs import (
    find_searchlight_incompatibility,
    find_time_incompatibility,
    make_searchlights,
    make_time_courses,
    select_time_input,
)
from eegfold.utils.digests import compute_digest
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_command, format_option

_ANALYSIS_NAMES = ("time-resolved", "temporal-generalization", "searchlight")


def list_mvpa_analyses(study: Study) -> list[str]:
    """List the names in ``analyses.names`` that this package computes. They need the signals, if any."""
    return [name for name in _ANALYSIS_NAMES if name in study.analyses.names]


def check_mvpa_applies(plan: EvaluationPlan) -> None:
    """Raise ``InputError`` before the first fit if a requested analysis applies to no task of ``plan``."""
    for name in list_mvpa_analyses(plan.study):
        reasons = [_find_incompatibility(plan, task, name) for task in plan.tasks]
        if all(reasons):
            raise InputError(
                f"{format_option('analyses', name)} cannot be used, because {reasons[0]}.",
                code="analysis_unavailable",
            )


def run_mvpa(cv_result: CVResult, scheduler: FitScheduler) -> AnalysisResult:
    """Run the requested analyses for each task, on the splits of the headline's protocol.

    Parameters
    ----------
    cv_result : CVResult
    scheduler : FitScheduler
        Provides the cache.

    Returns
    -------
    AnalysisResult
        Those of the tables ``time_resolved``, ``temporal_generalization`` and ``searchlight`` that apply.
    """
    plan, study = cv_result.plan, cv_result.plan.study
    tables, findings = defaultdict(list), []
    for task in plan.tasks:
        design = None
        for name in list_mvpa_analyses(study):
            protocol_splits, table = _select_protocol(plan, task), None
            if not (reason := _find_incompatibility(plan, task, name)):
                assert protocol_splits is not None
                design = design or TrialDesign.from_protocol(study, task, protocol_splits)
                table = _compute_table(name, study, task, design, scheduler.context.cache)
            if table is None or table["value"].isna().all():
                reason = reason or "too few whole trials remain after rejection and purging"
                message = f"{plan.format_task_prefix(task)}The {name} analysis was skipped, because {reason}."
                findings.append(Finding("analysis", "warning", message, code="analysis_unavailable"))
            elif protocol_splits:
                table.insert(0, "protocol", protocol_splits.protocol.name)
                table.insert(0, "task", task.name)
                tables[name.replace("-", "_")].append(table)
    return AnalysisResult(
        {name: pd.concat(pieces, ignore_index=True) for name, pieces in tables.items()}, findings
    )


def _select_protocol(plan: EvaluationPlan, task: TaskPlan) -> ProtocolSplits | None:
    """Select the headline's protocol or, if that is leaky, the strictest leakage-free one."""
    headline_splits = [item.protocol_splits for item in plan.select_candidates(task, plan.evaluations)[:1]]
    others = sorted(task.protocols.applicable, key=lambda splits: -splits.protocol.rank)
    return next((splits for splits in (*headline_splits, *others) if not splits.leaks), None)


def _find_incompatibility(plan: EvaluationPlan, task: TaskPlan, name: str) -> str | None:
    """Find why the analysis ``name`` does not apply to ``task``, as a clause with the remedy."""
    if name == "searchlight":
        reason = find_searchlight_incompatibility(task)
    else:
        reason = find_time_incompatibility(plan.study, task)
    if reason is None and _select_protocol(plan, task) is None:
        return f"no protocol of the run is leakage-free. {format_command('inspect')} lists the protocols"
    return reason


def _compute_table(
    name: str, study: Study, task: TaskPlan, design: TrialDesign, cache: Cache
) -> pd.DataFrame | None:
    """Compute the table of one analysis, or return None if it has no point or no split."""
    generalize = name == "temporal-generalization"
    inputs: list[NDArray[np.float32]]
    if name == "searchlight":
        inputs, table = make_searchlights(study, task)
    else:
        settings = study.analyses
        max_times = settings.max_generalization_times if generalize else settings.max_times
        X, times = make_time_courses(study, task, max_times)
        inputs, table = [X], pd.DataFrame({"time": times.round(9)})
        if generalize:
            table = table.rename(columns={"time": "train_time"}).merge(table, how="cross")
        table["input"] = select_time_input(study, task.windows)
    if table.empty or not design.splits:
        return None

    key = compute_digest(name, design.compute_digest(), *inputs) if cache.directory else ""
    if not (columns := cache.load_arrays("fits", key)):
        columns = design.decode_points(inputs, generalize=generalize, clusters=name != "searchlight")
        cache.save_arrays("fits", key, **columns)
    return table.assign(
        metric=design.scorer.metric,
        **columns,
        chance=design.scorer.chance,
        independent_groups=",".join(design.independent_groups),
        test="label-permutation" if design.label_permutations else "sign-flip",
        unit=design.permuted_identity,
        permutations=design.n_permutations,
    ).sort_index()
