"""Assembly of the outputs of all stages into ``Results``."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from eegfold.api.preparation import PreparedRun
from eegfold.config.study import Study
from eegfold.config.tasks import Task
from eegfold.containers.event_counts import EventCounts
from eegfold.containers.findings import Finding, sort_by_severity
from eegfold.containers.schema import BETWEEN_SUBJECT, TEST_COLUMNS, WITHIN_SUBJECT
from eegfold.estimators.specification import ModelSpec
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import EvaluationPlan, TaskPlan
from eegfold.execution.cache_keys import get_library_versions
from eegfold.execution.predictions import stack_predictions
from eegfold.metrics.scoring import make_score_table
from eegfold.results.conclusion import attach_test, list_blocking_reasons
from eegfold.results.records import (
    FollowUpScore,
    Headline,
    LevelScore,
    ModelRecord,
    ProtocolRecord,
    RunRecord,
    TaskRecord,
    UnadjustedScore,
)
from eegfold.results.results import Results
from eegfold.results.split_sample import sample_splits
from eegfold.targets.event_counts import count_task_events, mark_removed_events
from eegfold.utils.grouping import find_first_indices

_VALUES_WITHOUT_CLEANING = {"highpass": 0, "lowpass": 0, "baseline": "off"}
"""What these cleaning settings resolve to when cleaning is disabled."""


def assemble_results(
    prepared: PreparedRun,
    cv_result: CVResult,
    analyses: list[AnalysisResult],
    preset: str | None,
    timings: dict[str, float],
) -> Results:
    """Combine the cross-validation and the further analyses of a run.

    Parameters
    ----------
    prepared : PreparedRun
    cv_result : CVResult
    analyses : list of AnalysisResult
    preset : str or None
        The preset that the study started from.
    timings : dict of str to float
        The wall-clock seconds of each stage.

    Returns
    -------
    Results
    """
    plan, windows = cv_result.plan, prepared.windows
    findings = [*windows.findings, *plan.findings, *cv_result.findings]
    failures, tables = list(cv_result.failures), {}
    for analysis in analyses:
        findings += analysis.findings
        failures += analysis.failures
        tables.update(analysis.tables)
    samples = [
        sample_splits(task.groups, task.protocols.applicable).assign(task=task.name) for task in plan.tasks
    ]
    tables["split_sample"] = pd.concat(samples, ignore_index=True)
    follow_ups = tables.pop("follow_up", pd.DataFrame(columns=["task"])).replace({np.nan: None})
    unadjusted = tables.pop("covariates", pd.DataFrame(columns=["task"]))
    if plan.search:
        tables["search"] = plan.search.table
    selected = [
        cv_result.find_best(task) for task in plan.tasks if plan.search or task in cv_result.nested_scores
    ]
    if any(selected):
        tables["headline_predictions"] = stack_predictions(
            (best.key, cv_result.get_headline_predictions(best)) for best in selected if best
        )
    tests = tables.pop("tests", pd.DataFrame(columns=TEST_COLUMNS))
    record = RunRecord(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        source=prepared.source.description,
        preset=preset,
        n_features=windows.features.shape[1],
        channels=windows.channels,
        sfreq=windows.sfreq,
        models={model.name: _make_model_record(model) for model in plan.models},
        tasks=[
            _make_task_record(task, prepared, cv_result, tests, findings, follow_ups, unadjusted)
            for task in plan.tasks
        ],
        failures=failures,
        libraries=get_library_versions(),
        input_hashes=prepared.source.hashes,
        timings=timings,
        fit_seconds=cv_result.fit_seconds,
    )
    return Results(
        study=_make_reproducible_study(plan),
        record=record,
        scores=cv_result.scores,
        predictions=stack_predictions(
            (evaluation.key, table) for evaluation, table in cv_result.predictions.items()
        ),
        tests=tests,
        findings=sort_by_severity(dict.fromkeys(findings)),
        quality=windows.quality,
        analyses=tables,
    )


def _make_model_record(model: ModelSpec) -> ModelRecord:
    params = dict(model.params)
    if not isinstance(model.estimator, str):
        for name, value in model.estimator.get_params().items():
            if name.rpartition("__")[2] == "class_weight" and value is not None:
                params.setdefault("class_weight", value)
    return ModelRecord(
        summary=model.summary,
        registry_name=model.registry_name,
        input_type=model.input_type,
        params={name: repr(value) for name, value in params.items()},
    )


def _count_events(task: TaskPlan, prepared: PreparedRun) -> list[EventCounts]:
    if prepared.source.windows is not None:
        return []
    events = mark_removed_events(prepared.windows, task.windows)
    settings = prepared.plan.study.tasks.get(task.name, Task())
    return count_task_events(events, prepared.source.dropped_events, settings)


def _make_task_record(
    task: TaskPlan,
    prepared: PreparedRun,
    cv_result: CVResult,
    tests: pd.DataFrame,
    findings: list[Finding],
    follow_ups: pd.DataFrame,
    unadjusted: pd.DataFrame,
) -> TaskRecord:
    groups = task.groups
    class_counts = np.bincount(groups.labels[find_first_indices(groups[groups.finest_identity])])
    protocols = [
        ProtocolRecord(
            protocol=protocol_splits.protocol.name,
            n_splits=len(protocol_splits.splits),
            leaks=protocol_splits.leaks,
            independent_groups=protocol_splits.independent_groups,
        )
        for protocol_splits in task.protocols.applicable
    ]
    headline = cv_result.make_headline(task)
    target = prepared.plan.study.tasks.get(task.name, Task()).target
    if headline and target:
        headline = _attach_level_scores(headline, task, cv_result)
    return TaskRecord(
        name=task.name,
        classes=dict(zip(task.windows.rows["label"].cat.categories, class_counts.tolist(), strict=True))
        if target is None
        else {},
        target=target,
        counts={identity: groups.count_groups(identity) for identity in (*groups.known_identities, "window")},
        label_levels=groups.label_levels,
        protocols=protocols,
        strata=(*groups.strata.identities, *groups.strata.columns),
        covariates=groups.strata.covariates,
        unadjusted_scores=[
            UnadjustedScore.model_validate(row)
            for row in unadjusted.to_dict("records")
            if row["task"] == task.name
        ],
        skipped_protocols=task.protocols.skipped,
        events=_count_events(task, prepared),
        headline=attach_test(headline, task.name, tests, findings) if headline else None,
        follow_up_scores=[
            FollowUpScore.model_validate(row)
            for row in follow_ups.to_dict("records")
            if row["task"] == task.name
        ],
        blocking_reasons=list_blocking_reasons(task.name, findings),
    )


def _attach_level_scores(headline: Headline, task: TaskPlan, cv_result: CVResult) -> Headline:
    """Add the scores between and within subjects, and the overall scores unless subjects carry the target."""
    best = cv_result.find_best(task)
    assert best is not None
    table = make_score_table(cv_result.get_headline_predictions(best), best.sampling).dropna(subset="value")
    levels = {headline.level}
    if "subject" in task.groups.known_identities and task.groups.count_groups("subject") > 1:
        levels |= {BETWEEN_SUBJECT, WITHIN_SUBJECT}
    if headline.level == WITHIN_SUBJECT or task.groups.strata.names:
        levels.add(task.groups.finest_identity)
    rows = table[table["level"].isin(levels)].to_dict("records")
    return headline.model_copy(update={"level_scores": tuple(map(LevelScore.model_validate, rows))})


def _make_reproducible_study(plan: EvaluationPlan) -> Study:
    """Name the models and protocols and make paths absolute, so that the study file repeats the run."""
    study = plan.study.map_paths(Path.absolute)
    evaluation = study.evaluation
    if not (evaluation.protocols or evaluation.folds or evaluation.protocol_folds) and len(plan.tasks) == 1:
        protocols = tuple(splits.protocol.name for splits in plan.tasks[0].protocols.applicable)
        evaluation = evaluation.model_copy(update={"protocols": protocols})
    model_names = tuple(model.name for model in plan.models)
    models = study.models.model_copy(update={"names": model_names, "headline": plan.headline_model})

    # A value derived from another setting stays unset, so that it follows an edit of that setting.
    windows, cleaning = study.windows, study.cleaning
    if windows.step == windows.length:
        windows = windows.model_copy(update={"step": None})
    if cleaning.enabled is False:
        derived_keys = [
            key for key, value in _VALUES_WITHOUT_CLEANING.items() if getattr(cleaning, key) == value
        ]
        cleaning = cleaning.model_copy(update=dict.fromkeys(derived_keys))
    return study.model_copy(
        update={"windows": windows, "cleaning": cleaning, "models": models, "evaluation": evaluation}
    )
