"""Making the plan of a run: the splits of each task and protocol, and the evaluations on them."""

import logging
import re
from dataclasses import replace

from eegfold.config.study import Study
from eegfold.containers.metric_specs import METRIC_SPECS, get_default_metric
from eegfold.containers.windows import Windows
from eegfold.estimators.specification import ModelSpec
from eegfold.estimators.standard.selection import select_standard_models
from eegfold.evaluation.plan import Evaluation, EvaluationPlan, TaskPlan, get_goal_name
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.jobs import FitJob
from eegfold.execution.memory_checks import check_covariance_fit_memory
from eegfold.metrics.stratified import STRATIFIED_METRICS
from eegfold.model_selection.applicable_protocols import select_protocols
from eegfold.model_selection.calibration import make_calibration_splits
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.protocol_splits import ProtocolSplits
from eegfold.model_selection.protocols import Protocol, find_protocol
from eegfold.model_selection.strata import report_strata, stratify_windows
from eegfold.model_selection.tasks import apply_tasks
from eegfold.model_selection.window_counts import equalize_window_counts
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.segments import limit_segments
from eegfold.pipeline.trainer import Trainer
from eegfold.targets.covariates import attach_covariates
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

logger = logging.getLogger(__name__)


def check_protocol_names(study: Study) -> None:
    """Raise ``InputError`` for an unknown protocol anywhere in ``study``, before any data is read."""
    settings = study.evaluation
    names = list(settings.protocols or ())
    if settings.goal:
        names.append(settings.goal)
    names += [*settings.protocol_folds, *study.models.by_protocol]
    for task in study.tasks.values():
        names += task.protocols or ()
    for name in names:
        find_protocol(name)


def check_metric(study: Study) -> None:
    """Raise ``InputError`` if ``evaluation.metric`` does not apply to the study's target or covariates."""
    names = [name for name, spec in METRIC_SPECS.items() if spec.is_regression == study.is_regression]
    if study.evaluation.metric not in (None, *names):
        raise InputError(
            f"{format_option('metric', study.evaluation.metric)} does not apply to "
            f"{'regression' if study.is_regression else 'classification'}. Choose from {', '.join(names)}."
        )
    names = [*STRATIFIED_METRICS, "roc_auc"]
    if (
        study.evaluation.covariates
        and not study.is_regression
        and study.evaluation.metric not in (None, *names)
    ):
        raise InputError(
            f"{format_option('metric', study.evaluation.metric)} pools all samples, so it cannot be adjusted "
            f"for {format_option('covariates')}. Choose from {', '.join(names)}."
        )


def make_plan(
    windows: Windows, study: Study, models: list[ModelSpec], *, is_local: bool = False
) -> EvaluationPlan:
    """Make the splits of every task and protocol, and the evaluation of every model on them.

    Parameters
    ----------
    windows : Windows
    study : Study
    models : list of ModelSpec
    is_local : bool, default=False
        Whether this machine will run the fits, so that its memory is checked before any transform.

    Returns
    -------
    EvaluationPlan

    Raises
    ------
    InputError
        If a requested task, protocol, calibration or model does not apply to the data.
    """
    windows, covariate_findings = attach_covariates(windows, study)
    windows_by_task, findings = apply_tasks(windows, study.tasks)
    findings += covariate_findings
    for name, task_windows in windows_by_task.items():
        windows_by_task[name], count_findings = equalize_window_counts(task_windows, study)
        prefix = f"Task '{name}': " if len(windows_by_task) > 1 else ""
        findings += [replace(finding, message=prefix + finding.message) for finding in count_findings]
    tasks = [_make_task_plan(name, task_windows, study) for name, task_windows in windows_by_task.items()]
    _check_protocols_apply(tasks, study)
    models = _select_applicable_models(models, tasks[0], study)
    models, model_findings = select_standard_models(models, [task.windows for task in tasks], study)
    findings += model_findings
    evaluations = _make_evaluations(study, tasks, models, is_local)
    for task in tasks:
        findings += report_strata(
            task.name, task.groups.strata, is_only_task=len(tasks) == 1, is_regression=study.is_regression
        )
        prefix = f"Task '{task.name}', " if len(tasks) > 1 else ""
        for protocol_splits in task.protocols.applicable:
            details = {"task": task.name, "protocol": protocol_splits.protocol.name}
            for finding in protocol_splits.findings:
                findings.append(
                    replace(finding, message=prefix + finding.message, details=finding.details | details)
                )
    logger.info("Planned %d evaluations; tasks: %d, models: %d", len(evaluations), len(tasks), len(models))
    return EvaluationPlan(study=study, tasks=tasks, models=models, evaluations=evaluations, findings=findings)


def make_evaluation(
    study: Study,
    task: TaskPlan,
    protocol_splits: ProtocolSplits,
    model: ModelSpec,
    calibration: str = "none",
    *,
    is_local: bool = False,
) -> Evaluation:
    """Make the evaluation of one model, transforming the task's windows for it if necessary.

    Parameters
    ----------
    study : Study
    task : TaskPlan
    protocol_splits : ProtocolSplits
    model : ModelSpec
    calibration : str, default="none"
    is_local : bool, default=False
        See `make_plan`.

    Returns
    -------
    Evaluation

    Raises
    ------
    UnsupportedSplitError
        If ``calibration`` does not apply to the protocol or the data.
    """
    settings = study.evaluation
    if model.resolve_settings:
        study, model = model.resolve_settings(study, model, task.windows)
    splits = make_calibration_splits(
        task.groups, protocol_splits, calibration, study.transfer.shots, settings.purge_gap
    )
    trainer = Trainer(
        model=model,
        protocol=protocol_splits.inner_protocol,
        # Leaving one group out makes its class the minority in training, which biases scores below chance.
        balanced=study.models.balanced or protocol_splits.leave_one_out,
        seed=settings.seed,
        purge_gap=settings.purge_gap,
        contiguous_folds=settings.contiguous_folds,
        param_grid=study.models.tune.get(model.name, {}),
        device=study.compute.device,
        calibration=calibration,
    )
    transform_key: tuple = (model.input_type, model.transform_signals, calibration)
    if model.uses_segments:
        study = limit_segments(study, task.groups, splits, calibration)
        transform_key += (study.windows.segment,)
    pipeline = DecodingPipeline(study, trainer)
    if transform_key not in task.prepared_windows:
        if is_local:
            check_covariance_fit_memory(pipeline, task.windows, splits)
        # The executor uses one thread, which is also the fastest for the many small matrices of an alignment.
        task.prepared_windows[transform_key] = Executor(jobs=1).run_task(
            pipeline.transform,
            WorkerTask(f"Transforming the windows for model '{model.name}'"),
            shared=(task.windows,),
            isolate=pipeline.transform_imports_torch,
        )
    job = FitJob(pipeline, task.prepared_windows[transform_key], splits)
    return Evaluation(task, protocol_splits, calibration, job)


def _make_evaluations(
    study: Study, tasks: list[TaskPlan], models: list[ModelSpec], is_local: bool
) -> list[Evaluation]:
    """Make all evaluations, and check that every calibration and the goal have at least one."""
    evaluations: list[Evaluation] = []
    calibration_errors = {}
    for task in tasks:
        for protocol_splits in task.protocols.applicable:
            protocol_models = _select_protocol_models(models, protocol_splits.protocol, study)
            for calibration in dict.fromkeys(study.transfer.calibration):
                try:
                    evaluations += [
                        make_evaluation(study, task, protocol_splits, model, calibration, is_local=is_local)
                        for model in protocol_models
                    ]
                except UnsupportedSplitError as error:
                    calibration_errors[calibration] = error

    used_calibrations = {evaluation.calibration for evaluation in evaluations}
    for calibration, cause in calibration_errors.items():
        if calibration not in used_calibrations:
            raise InputError(f"Calibration '{calibration}' cannot be used: {cause}.") from cause
    if not evaluations:
        raise InputError(
            f"Model '{models[0].name}' compares subjects, so it needs a protocol that pools them."
        )
    goal = get_goal_name(study)
    if goal and goal not in {evaluation.protocol.name for evaluation in evaluations}:
        raise InputError(
            f"These models and calibrations do not apply to '{goal}'. Choose another protocol with "
            f"{format_option('goal')}."
        )
    return evaluations


def _select_protocol_models(models: list[ModelSpec], protocol: Protocol, study: Study) -> list[ModelSpec]:
    """Select the models that support ``protocol``, among those that ``models.by_protocol`` lists, if any."""
    listed_names = study.models.by_protocol.get(protocol.name, ())
    listed_models = [model for model in models if model.name in listed_names] or models
    return [model for model in listed_models if model.supports_protocol(protocol)]


def _select_applicable_models(models: list[ModelSpec], task: TaskPlan, study: Study) -> list[ModelSpec]:
    """Drop the models that need an unknown identity, or raise ``InputError`` if one was requested by name."""
    known_identities = set(task.groups.known_identities)
    uses_trials = study.transfer.smoothing != "none" or study.transfer.pooling != "none"
    if uses_trials and "trial" not in known_identities:
        raise InputError("transfer.smoothing and transfer.pooling work within trials. Add a trial column.")
    applicable_models = []
    for model in models:
        missing_identities = [
            identity for identity in model.required_identities if identity not in known_identities
        ]
        if not missing_identities:
            applicable_models.append(model)
        elif model.name in (study.models.names or ()):
            raise InputError(
                f"Model '{model.name}' needs the {missing_identities[0]} of every trial, which this source "
                "does not give. Name it in a manifest or table, or remove the model."
            )
    return applicable_models


def _make_task_plan(name: str, windows: Windows, study: Study) -> TaskPlan:
    """Select the protocols of one task, and make their splits."""
    windows, groups = stratify_windows(windows, study)
    protocol_names = study.evaluation.protocols
    task_protocols = study.tasks[name].protocols if name in study.tasks else None
    if task_protocols:
        common_names = tuple(
            protocol for protocol in task_protocols if not protocol_names or protocol in protocol_names
        )
        protocol_names = common_names or protocol_names
    if (
        protocol_names
        and study.evaluation.whole_blocks
        and groups.get_coarsest_label_level(within="recording") == "block"
    ):
        protocol_names = tuple(re.sub("^trial", "block", protocol) for protocol in protocol_names)
    protocols = select_protocols(groups, study.evaluation, protocol_names)
    metric = study.evaluation.metric or get_default_metric(study.is_regression)
    return TaskPlan(name, windows, groups, protocols, metric)


def _check_protocols_apply(tasks: list[TaskPlan], study: Study) -> None:
    """Check that each requested protocol applies to some task, and that each task has some protocol."""
    settings = study.evaluation
    requested = {find_protocol(name).name for name in (*(settings.protocols or ()), settings.goal) if name}
    if "fold" in study.source.columns and not settings.protocols:
        requested.add("given")
    applicable = {splits.protocol.name for task in tasks for splits in task.protocols.applicable}
    for task in tasks:
        skipped = task.protocols.skipped
        failed_name = next((name for name in skipped if name in requested - applicable), None)
        if failed_name is None and not task.protocols.applicable:
            # Report the most informative reason: that of "trial" if possible, and that of "given" last.
            if "trial" in skipped and "trial" in task.groups.known_identities:
                failed_name = "trial"
            else:
                failed_name = min(skipped, key=lambda name: name == "given")
        if failed_name is not None:
            scope = f" for task '{task.name}'" if len(tasks) > 1 else ""
            raise InputError(f"Protocol '{failed_name}' cannot be used{scope}: {skipped[failed_name]}.")
