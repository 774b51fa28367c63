"""``train``: cross-validation of one pipeline, and its final fit on all the data."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from eegfold.api.model_privacy import check_stored_rows, remove_cache_paths, remove_names
from eegfold.api.preparation import PreparedRun, check_local_device, open_run
from eegfold.api.request import Request
from eegfold.api.result_assembly import assemble_results
from eegfold.api.run import Analysis, run_analysis
from eegfold.api.training_plan import check_training_plan, drop_preset_comparisons, release_protocols
from eegfold.config.features import MIN_BAND_EDGE
from eegfold.config.study import Study
from eegfold.containers.findings import Finding, sort_by_severity
from eegfold.containers.recording import Recording
from eegfold.containers.windows import Windows
from eegfold.diagnostics.analysis import run_audit
from eegfold.evaluation.cross_validation import CVResult, cross_validate
from eegfold.evaluation.plan import Evaluation, EvaluationPlan
from eegfold.evaluation.probabilities import ProbabilityFitter
from eegfold.execution.executor import WorkerTask
from eegfold.model_selection.protocols import find_protocol
from eegfold.persistence.archive import check_destination
from eegfold.persistence.model_card import ModelCard
from eegfold.persistence.model_file import SavedModel, check_savable, save_model
from eegfold.preprocessing.defaults import compute_passband
from eegfold.results.verdict import describe_leakage, format_verdict
from eegfold.stats.model_comparison import compare_models
from eegfold.stats.significance import run_permutation_tests
from eegfold.streaming.compatibility import find_live_incompatibility
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_command, format_option

_ANALYSES: dict[str, Analysis] = {
    "audit": run_audit,
    "permutation test": run_permutation_tests,
    "model comparison": lambda cv_result, _: compare_models(cv_result, cv_result.plan.tasks[0]),
}


def train(
    source: Any,
    out: str | Path | None = None,
    *,
    live: bool = False,
    task: str | None = None,
    progress: bool = True,
    **options: Any,
) -> SavedModel:
    """Cross-validate, audit and test a pipeline under the headline protocol, and then fit it on all the data.

    Parameters
    ----------
    source : path-like or object
        See `run`.
    out : str or Path, optional
        The ``.eegfold`` file to write.
    live : bool, default=False
        Whether to use only causal processing, which `live` requires.
    task : str, optional
        One of the study's tasks. By default, the first.
    progress : bool, default=True
        Whether to show progress on stderr.
    **options
        See `run`. Of several ``models``, the one with the highest score is kept, with the score of nested
        selection among them; likewise the best candidate of a ``search``.
        The score is for new subjects and stimuli where the data allows it, unless
        ``protocols`` or ``goal`` is given. The protocols of a preset or study file apply only to `run`,
        as does a preset's list of models.

    Returns
    -------
    SavedModel
        The fitted pipeline. Its ``card`` holds the headline, the verdict and the findings, without the
        names of files and subjects. Its ``training_findings`` are complete.

    Raises
    ------
    InputError
        If the source or an option is invalid, or no model can be fitted or saved.
    """
    out = None if out is None else Path(out)
    return execute_training(source, options, out, live=live, task=task, progress=progress)


def execute_training(
    source: Any,
    options: dict[str, Any],
    out: Path | None,
    *,
    live: bool,
    task: str | None,
    progress: bool = True,
    on_plan: Callable[[EvaluationPlan], None] | None = None,
    return_fitted: bool = True,
) -> SavedModel:
    """Implement `train`, with the additional parameters that the command needs.

    Parameters
    ----------
    source, options, out, live, task, progress
        See `train`.
    on_plan : callable, optional
        Called with the plan before the first fit.
    return_fitted : bool, default=True
        If False, the fitted estimator is only written to ``out``, so that this process need not import
        its library.

    Returns
    -------
    SavedModel
    """
    if options.get("analyses") is not None:
        raise InputError(
            f"train makes no further analyses. Give {format_option('analyses')} to {format_command('run')}."
        )
    if options.get("permutations") is not None:
        raise InputError(
            f"train makes only the headline's default permutation test. "
            f"Give {format_option('permutations')} to "
            f"{format_command('run')}."
        )
    request = release_protocols(Request.from_arguments(source, options), options)
    request, preset_findings = drop_preset_comparisons(request, options)
    if request.study.evaluation.covariates:
        raise InputError(
            f"A saved model uses the EEG alone, so train cannot adjust for {format_option('covariates')}. "
            f"Test what the EEG adds with {format_command('run')}, and train without them."
        )
    study, estimators = (
        _make_training_study(request.study, live, task),
        remove_cache_paths(request.estimators),
    )
    request = replace(request, study=study, estimators=estimators)
    if out:
        if out.suffix.lower() != ".eegfold":
            raise InputError(f"{format_option('out', out)}: a model file's name ends in .eegfold.")
        check_destination(out)
    with open_run(request, progress, lambda plan: _restrict_to_headline(plan, live)) as prepared:
        plan, executor = _restrict_to_headline(prepared.plan, live), prepared.scheduler.context.executor
        plan = replace(plan, findings=[*plan.findings, *preset_findings])
        if out:
            for model in plan.models:
                check_savable(model)
        if executor.cluster:  # The final fit is local even with a cluster.
            check_local_device(plan.study.compute.device, plan.models, executor)
        if on_plan:
            on_plan(plan)
        cv_result = cross_validate(plan, prepared.scheduler)
        if (best := cv_result.find_best(plan.tasks[0])) is None:
            failure = cv_result.failures[0]
            raise InputError(f"Model '{failure.model}' cannot be fitted to this data: {failure.error}")
        study = _adopt_source_passband(best.job.pipeline.study, prepared.source.recordings)
        card = _make_model_card(request, prepared, cv_result, best)
        pipeline = ProbabilityFitter(cv_result, best).make_final_pipeline()
        unfitted = remove_names(SavedModel(replace(pipeline, study=study), card), prepared)
        final_fit = WorkerTask(
            f"Fitting model '{best.model.name}' on all the data",
            (unfitted, out.absolute() if out else None, return_fitted),
        )
        return executor.run_task(
            _fit_and_save,
            final_fit,
            shared=(best.job.windows,),
            isolate=best.job.loads_torch,
            prefer_workers=not return_fitted and prepared.scheduler.is_warm,
            hint=f"Increase {format_option('step')}, or choose other {format_option('models')}.",
        )


def _make_training_study(study: Study, live: bool, task: str | None) -> Study:
    """Restrict ``study`` to one task and one calibration, without further tests and explanations."""
    calibrations = set(study.transfer.calibration)
    if len(calibrations) > 1:
        raise InputError(f"A saved model has one calibration. Choose it with {format_option('calibration')}.")
    if "few-shot" in calibrations:
        raise InputError(
            "A saved model is not refitted on new labels, so it cannot use few-shot calibration. Add the new "
            f"subject's labelled trials to the source instead, or change {format_option('calibration')}."
        )
    updates: dict[str, Any] = {name: getattr(Study(), name) for name in ("statistics", "explain", "analyses")}
    if task is not None:
        if task not in study.tasks:
            raise make_unknown_name_error("task", task, study.tasks or ["(the study names none)"])
        updates["tasks"] = {task: study.tasks[task].model_copy(update={"optional": False})}
    if live:
        updates["cleaning"] = study.cleaning.model_copy(update={"causal": True})
    return study.model_copy(update=updates)


def _restrict_to_headline(plan: EvaluationPlan, live: bool) -> EvaluationPlan:
    """Keep only the evaluations that are candidates for the first task's headline."""
    task, *other_tasks = plan.tasks
    evaluations = [evaluation for evaluation in plan.evaluations if evaluation.task is task]
    if "subject" in task.groups.known_identities and task.groups.count_groups("subject") > 1:
        evaluations = _select_pooled_evaluations(evaluations, plan.study)
    if live:
        evaluations = _select_live_evaluations(evaluations, plan.study)
    evaluations = plan.select_candidates(task, evaluations)

    findings = check_training_plan(plan, evaluations)
    if other_tasks:
        names = ", ".join(other.name for other in other_tasks)
        message = (
            f"This model is for the task '{task.name}'. Choose another with {format_option('task')}: {names}."
        )
        findings.append(Finding("task", "warning", message, code="first_task_trained"))
    findings += [finding for finding in plan.findings if "protocol" not in finding.details]
    findings += evaluations[0].protocol_splits.findings
    models = [evaluation.model for evaluation in evaluations]
    return replace(plan, tasks=[task], models=models, evaluations=evaluations, findings=findings)


def _select_pooled_evaluations(evaluations: list[Evaluation], study: Study) -> list[Evaluation]:
    """Drop the within-subject protocols, whose scores do not describe the one pooled model that is saved."""
    pooled = [evaluation for evaluation in evaluations if not evaluation.protocol.per_subject]
    goal = find_protocol(study.evaluation.goal) if study.evaluation.goal else None
    if not pooled or (goal and goal.per_subject):
        raise InputError(
            f"Protocol '{(goal or evaluations[-1].protocol).name}' scores one model per subject, but train "
            f"saves one for all. Choose one subject's files with {format_option('pattern')}, or another "
            f"{format_option('goal')} or {format_option('protocols')}."
        )
    return pooled


def _select_live_evaluations(evaluations: list[Evaluation], study: Study) -> list[Evaluation]:
    """Drop models that need trial metadata unless the user named them, and refuse other non-causal ones."""
    for evaluation in evaluations:
        is_optional = evaluation.model.uses_metadata and evaluation.model.name not in (
            study.models.names or ()
        )
        if not is_optional and (reason := find_live_incompatibility(evaluation.job.pipeline)):
            raise InputError(f"{format_option('live', True)} is not possible: {reason}.")
    return [evaluation for evaluation in evaluations if not evaluation.model.uses_metadata]


def _fit_and_save(
    windows: Windows, unfitted: SavedModel, out: Path | None, return_fitted: bool
) -> SavedModel:
    with warnings.catch_warnings(action="ignore"):  # The cross-validation has reported the same warnings.
        fitted = replace(unfitted, pipeline=unfitted.pipeline.fit(windows))
    if out:
        save_model(fitted, out)
    return fitted if return_fitted else unfitted


def _make_model_card(
    request: Request, prepared: PreparedRun, cv_result: CVResult, best: Evaluation
) -> ModelCard:
    analyses = [run_analysis(*item, cv_result, prepared.scheduler) for item in _ANALYSES.items()]
    results = assemble_results(prepared, cv_result, analyses, request.preset, {})
    task, windows = results.get_task(), best.task.windows
    findings = [
        Finding(
            "failure",
            "warning",
            f"Model {failure.model} failed, so it was left out: {failure.error}",
            code="model_failed",
        )
        for failure in cv_result.failures
    ]
    findings += [
        Finding("failure", "warning", f"The {failure.model} failed: {failure.error}", code="analysis_failed")
        for analysis in analyses
        for failure in analysis.failures
    ]
    findings += [finding for finding in results.findings if finding.severity != "info"]
    findings += check_stored_rows(best.model)
    durations = [
        duration
        for recording in prepared.source.recordings
        for duration in recording.trials["duration"]
        if duration > 0
    ]
    inputs = best.job.windows.signals if best.model.input_type == "signals" else best.job.windows.features
    if best.job.windows.segments is not None:
        inputs = best.job.windows.segments.values
    assert inputs is not None
    fitter = ProbabilityFitter(cv_result, best)
    calibration = None if best.task.groups.targets is not None else fitter.fit_calibration()
    return ModelCard(
        source=prepared.source.description,
        channels=windows.channels,
        sfreq=windows.sfreq,
        feature_names=tuple(windows.columns["name"]),
        input_shape=inputs.shape[1:],
        class_counts=task.classes,
        counts=task.counts,
        score=task.headline,
        leakage=describe_leakage(task.get_protocol(best.protocol.name)) or None,
        verdict=format_verdict(task),
        findings=tuple(sort_by_severity(findings)),
        task=task.name if task.name in request.study.tasks else None,
        event_labels=_list_event_labels(prepared.source.recordings) if task.target else (),
        trial_seconds=float(np.median(durations)) if durations else None,
        feature_means=windows.features.mean(axis=0, dtype=float).tolist(),
        feature_stds=tuple(float(column.std(dtype=float)) for column in windows.features.T),
        training_hashes=tuple(prepared.source.hashes.values()),
        probability_calibration=calibration,
        personalization=fitter.fit_personalization(calibration) if calibration else None,
        typical_range=fitter.fit_typical_range(),
        prediction_interval=fitter.fit_prediction_interval(),
    )


def _list_event_labels(recordings: list[Recording]) -> tuple[str, ...]:
    """List the names of the events that start the trials of ``recordings``."""
    tables = (recording.trials for recording in recordings if recording.event_locked)
    return tuple(sorted({label for table in tables for label in table["label"].dropna()}))


def _adopt_source_passband(study: Study, recordings: list[Recording]) -> Study:
    """Store the training data's own passband if it is narrower than the study's, so that new data matches.

    Data that is already filtered like this is unchanged, because preprocessing skips a filter whose cutoff
    the source already has.
    """
    passbands = [recording.passband for recording in recordings if recording.passband]
    if not passbands or len(passbands) < len(recordings):
        return study
    low, high = min(band[0] for band in passbands), max(band[1] for band in passbands)
    cleaning, cutoffs = study.cleaning, {}
    # Without a high-pass filter the erp features subtract each window's mean; adding one would stop that.
    subtracts_window_mean = not cleaning.highpass and "erp" in (study.features.sets or ())
    if low > max(cleaning.highpass or 0, MIN_BAND_EDGE) and not subtracts_window_mean:
        cutoffs["highpass"] = low
    if high < compute_passband(cleaning, [])[1]:
        cutoffs["lowpass"] = high
    return study.model_copy(update={"cleaning": cleaning.model_copy(update=cutoffs)})
