"""The stages that ``run`` and ``train`` share, up to the first fit."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from eegfold.api.external_models import prepare_external_models
from eegfold.api.loading import make_windows, resolve_study
from eegfold.api.request import Request
from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.source import Source
from eegfold.containers.windows import Windows
from eegfold.diagnostics.exact_duplicates import drop_exact_duplicates
from eegfold.estimators.neural.devices import check_device
from eegfold.estimators.openmp import drop_unloadable_models
from eegfold.estimators.selection import drop_quadratic_defaults, select_models
from eegfold.estimators.specification import ModelSpec
from eegfold.evaluation.plan import EvaluationPlan
from eegfold.evaluation.planning import check_metric, check_protocol_names, make_plan
from eegfold.execution.context import ExecutionContext, open_execution_context
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.scheduler import FitScheduler
from eegfold.execution.shared_arrays import convert_to_memmap
from eegfold.explanation.analysis import check_explanation_settings
from eegfold.mvpa.analysis import check_mvpa_applies, list_mvpa_analyses
from eegfold.stats.analysis import check_statistics_settings
from eegfold.utils.errors import InputError, require_extra
from eegfold.utils.options import format_option

logger = logging.getLogger(__name__)

_MIN_MEMMAP_BYTES = 5e7

type PlanFilter = Callable[[EvaluationPlan], EvaluationPlan]


@dataclass
class StageTimer:
    """Logs the stages of a run, and collects the wall-clock ``seconds`` of each by its name."""

    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Record the duration of the block as the stage ``name``."""
        logger.info("Stage '%s' started", name)
        start_time = time.perf_counter()
        yield
        self.seconds[name] = round(time.perf_counter() - start_time, 3)
        logger.info("Stage '%s' finished in %.1f s", name, self.seconds[name])


@dataclass(frozen=True, eq=False)
class PreparedRun:
    """A run whose features and splits are computed.

    Attributes
    ----------
    source : Source
    windows : Windows
        The windows of all tasks, without exact duplicates.
    plan : EvaluationPlan
    scheduler : FitScheduler
    """

    source: Source
    windows: Windows
    plan: EvaluationPlan
    scheduler: FitScheduler

    @property
    def findings(self) -> list[Finding]:
        """The findings of all stages so far."""
        return [*self.windows.findings, *self.plan.findings]


@contextmanager
def open_run(
    request: Request, progress: bool, restrict_plan: PlanFilter | None = None
) -> Iterator[PreparedRun]:
    """Validate and prepare a run, whose scheduler is usable until the block exits.

    Parameters
    ----------
    request : Request
    progress : bool
        Whether to show progress on stderr.
    restrict_plan : callable, optional
        See `prepare_run`.

    Yields
    ------
    PreparedRun
    """
    check_request(request)
    with open_execution_context(request.compute, progress) as context:
        yield prepare_run(request, read_shared_source(request), context, StageTimer(), restrict_plan)


def check_request(request: Request) -> None:
    """Raise ``InputError`` for any setting of ``request`` that can be rejected without reading the data."""
    check_protocol_names(request.study)
    check_metric(request.study)
    select_models(request.study.models, request.estimators, is_regression=request.study.is_regression)
    check_regression_settings(request.study)
    if request.study.search:
        from eegfold.api.search_candidates import check_search

        check_search(request)
    check_statistics_settings(request.study)
    check_explanation_settings(request.study)


def check_regression_settings(study: Study) -> None:
    """Raise ``InputError`` if a regression study has a setting that needs classes."""
    needs_classes = {
        "The calibration 'few-shot'": "few-shot" in study.transfer.calibration,
        "statistics.ridge_test": study.statistics.ridge_test,
        "explain.forest": study.explain.forest,
        "explain.shap": study.explain.shap,
    }
    for name, is_set in needs_classes.items() if study.is_regression else ():
        if is_set:
            raise InputError(
                f"{name} needs classes, so it cannot be used with {format_option('target')}. Remove it."
            )


def read_shared_source(request: Request) -> Source:
    """Read the source of ``request``, moving a large precomputed feature matrix to a memory map."""
    source = request.read_source()
    return source if source.windows is None else replace(source, windows=_share_features(source.windows))


def check_local_device(device: str, models: list[ModelSpec], executor: Executor) -> None:
    """Raise ``InputError`` if one of ``models`` needs a PyTorch ``device`` that this machine lacks.

    The check runs in a worker of ``executor``, so that this process does not import PyTorch.
    """
    if device not in ("auto", "cpu") and any(model.requires_torch(device) for model in models):
        require_extra("torch", "deep", format_option("device", device))
        executor.run_task(check_device, WorkerTask(f"Checking device '{device}'", (device,)), isolate=True)


def resolve_request(request: Request, source: Source) -> tuple[Study, list[ModelSpec], list[Finding]]:
    """Fill in the defaults of the study that depend on the data, and select its models."""
    study, findings = resolve_study(source, request.study, request.estimators)
    models = select_models(
        study.models,
        request.estimators,
        has_signals=source.windows is None or source.windows.signals is not None,
        is_regression=study.is_regression,
    )
    return study, models, findings


def prepare_run(
    request: Request,
    source: Source,
    context: ExecutionContext,
    timer: StageTimer,
    restrict_plan: PlanFilter | None = None,
) -> PreparedRun:
    """Call `prepare_pipeline`, after selecting the settings if the study has a search.

    ``restrict_plan`` narrows a plan to the evaluations from which the caller takes the headline.
    """
    if not request.study.search:
        return prepare_pipeline(request, source, context, timer)
    from eegfold.api.search import prepare_search

    return prepare_search(request, source, context, timer, restrict_plan)


def prepare_pipeline(
    request: Request, source: Source, context: ExecutionContext, timer: StageTimer
) -> PreparedRun:
    """Select the models, extract the features and plan the evaluations.

    Parameters
    ----------
    request : Request
    source : Source
        The result of `read_shared_source`.
    context : ExecutionContext
    timer : StageTimer
        Receives the stages ``features`` and ``splits``.

    Returns
    -------
    PreparedRun
    """
    study, models, findings = resolve_request(request, source)
    if not context.executor.cluster:
        models, model_findings = drop_unloadable_models(models, study.models.names or ())
        findings += model_findings
        check_local_device(study.compute.device, models, context.executor)
    models, external_findings = prepare_external_models(models, source, study, context)
    findings += external_findings
    scheduler = FitScheduler(context)
    if source.recordings:
        scheduler.warm_up_workers(models)
    with timer.time_stage("features"):
        needs_signals = any(model.input_type == "signals" for model in models) or study.explain.erp
        needs_signals |= bool(list_mvpa_analyses(study))
        windows = make_windows(
            source, study, findings, context, signals=needs_signals, controls=study.audit.enabled
        )
    with timer.time_stage("splits"):
        windows = _share_features(drop_exact_duplicates(windows, study.audit))
        models, model_findings = drop_quadratic_defaults(models, study.models, len(windows))
        windows = replace(windows, findings=[*windows.findings, *model_findings])
        try:
            plan = make_plan(windows, study, models, is_local=not context.executor.cluster)
            check_mvpa_applies(plan)
        except InputError as error:
            if not study.source.path:
                raise
            raise InputError(f"{study.source.path}: {error}", code=error.code) from error
    return PreparedRun(source, windows, plan, scheduler)


def _share_features(windows: Windows) -> Windows:
    """Move a large feature matrix to a memory map, so that the workers need no copies of it."""
    if windows.features.nbytes <= _MIN_MEMMAP_BYTES:
        return windows
    return replace(windows, features=convert_to_memmap(windows.features))
