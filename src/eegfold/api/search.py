"""A search over settings, which precedes a run: it selects the run's study, and provides its headline."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.api.external_models import prepare_external_models
from eegfold.api.loading import make_windows
from eegfold.api.preparation import PlanFilter, PreparedRun, StageTimer, check_local_device, prepare_pipeline
from eegfold.api.request import Request
from eegfold.api.search_candidates import (
    DATA_SECTIONS,
    CandidateSettings,
    complete_search,
    find_ineffective_keys,
    format_candidate,
    report_omitted_candidates,
    resolve_candidates,
)
from eegfold.config.search import MODEL_KEY
from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.source import Source
from eegfold.containers.windows import Windows
from eegfold.diagnostics.exact_duplicates import drop_exact_duplicates
from eegfold.evaluation.plan import Evaluation, EvaluationPlan
from eegfold.evaluation.planning import make_plan
from eegfold.evaluation.search_result import SearchResult
from eegfold.execution.cache import Cache
from eegfold.execution.context import ExecutionContext
from eegfold.execution.progress import open_progress_bar
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.scoring import make_scorer
from eegfold.model_selection.tasks import apply_tasks
from eegfold.model_selection.window_counts import equalize_window_counts
from eegfold.results.records import SearchRecord
from eegfold.search.samples import SampleIndex
from eegfold.search.selection import NestedSearch
from eegfold.stats.fast_permutation import N_FAST_PERMUTATIONS
from eegfold.utils.digests import compute_digest
from eegfold.utils.errors import InputError
from eegfold.utils.temporary_files import ScratchDirectory

_N_REFITTED_PERMUTATIONS = 99
_MAX_REFIT_SECONDS = 600.0
"""The limit on the estimated CPU time of an unrequested test of models without fast permutations."""


def prepare_search(
    request: Request,
    source: Source,
    context: ExecutionContext,
    timer: StageTimer,
    restrict_plan: PlanFilter | None = None,
) -> PreparedRun:
    """Run the search of ``request``, and prepare the run of the candidate that is best on all the data.

    Parameters
    ----------
    request, source, context, timer
        See `prepare_run`.
    restrict_plan : callable, optional
        Narrows a plan to the evaluations that may give the headline.

    Returns
    -------
    PreparedRun
        Its plan holds the result of the search.
    """
    study, findings = complete_search(request, source)
    request = replace(request, study=study)
    candidates, candidate_findings = resolve_candidates(request, source)
    if not context.executor.cluster:
        check_local_device(study.compute.device, [item.model for item in candidates], context.executor)
    scratch = ScratchDirectory()
    try:
        # Without a cache, the candidates still share their cleaning through a temporary one.
        cache = context.cache if context.cache.directory else Cache(scratch.path)
        loader = _WindowLoader(source, replace(context, cache=cache, progress=False))
        with timer.time_stage("search"):
            context.report_status(f"Searching among {len(candidates)} candidates.")
            samples, errors = _index_samples(candidates, loader, restrict_plan, context.progress)
            candidates = [item for item in candidates if all(item.values != values for values, _ in errors)]
            result, winner, search_findings = _run_search(candidates, samples, loader, context, errors)
        final_study = _make_final_study(study, winner, samples.reference.protocol.name)
        del loader, samples
        prepared = prepare_pipeline(
            replace(request, study=final_study), source, replace(context, cache=cache), timer
        )
    finally:
        scratch.remove()
    prepared.scheduler.context = context
    findings = [*prepared.plan.findings, *findings, *candidate_findings, *search_findings]
    return replace(prepared, plan=replace(prepared.plan, search=result, findings=findings))


class _WindowLoader:
    """Loads the windows of candidates, and keeps only the latest, which consecutive candidates may share."""

    def __init__(self, source: Source, context: ExecutionContext) -> None:
        if (windows := source.windows) is not None and windows.event_indices is None:
            source = replace(source, windows=replace(windows, event_indices=np.arange(len(windows))))
        self._source, self._context = source, context
        self._latest: dict[tuple[str, bool], Windows] = {}

    def load_windows(self, candidate: CandidateSettings, signals: bool) -> Windows:
        """Load windows whose ``event_indices`` identify a trial, or a table's row, across candidates."""
        key, study = (candidate.data_key, signals), candidate.resolved
        if key not in self._latest:
            self._latest.clear()
            windows = make_windows(self._source, study, [], self._context, signals=signals)
            self._latest[key] = drop_exact_duplicates(windows, study.audit)
        return self._latest[key]

    def make_plan(self, candidate: CandidateSettings, study: Study) -> EvaluationPlan:
        """Plan the evaluations of the candidate's model under ``study``."""
        windows = self.load_windows(candidate, signals=candidate.model.input_type != "features")
        models, _ = prepare_external_models([candidate.model], self._source, study, self._context)
        return make_plan(windows, study, models, is_local=not self._context.executor.cluster)


def _index_samples(
    candidates: list[CandidateSettings],
    loader: _WindowLoader,
    restrict_plan: PlanFilter | None,
    progress: bool,
) -> tuple[SampleIndex, list[tuple[dict[str, str], str]]]:
    """Find the trials that each candidate keeps, and make the splits for the one that keeps the most."""
    kept_events: dict[str, NDArray[np.int64]] = {}
    errors = []
    with open_progress_bar("Preparing the candidates", len(candidates), progress) as advance_progress:
        for candidate in candidates:
            try:
                if candidate.data_key not in kept_events:
                    study = candidate.resolved
                    windows, *others = apply_tasks(loader.load_windows(candidate, False), study.tasks)[
                        0
                    ].values()
                    if others and restrict_plan is None:
                        raise InputError(
                            "A search selects the settings for one task, but the study has "
                            f"{1 + len(others)}. Keep one under [tasks] in a study file.",
                            code="several_tasks",
                        )
                    events = equalize_window_counts(windows, study)[0].event_indices
                    assert events is not None
                    kept_events[candidate.data_key] = np.unique(events)
            except InputError as error:
                if error.code in ("several_tasks", "worker_crash"):
                    raise
                errors.append((candidate.values, str(error)))
            advance_progress(1)
    _check_remaining_candidates(len(candidates) - len(errors), errors)
    largest = max(candidates, key=lambda candidate: len(kept_events.get(candidate.data_key, ())))
    plan = loader.make_plan(largest, largest.resolved)
    plan = restrict_plan(plan) if restrict_plan else plan
    [reference] = plan.select_headline_models(plan.tasks[0], plan.evaluations)
    return SampleIndex.from_events(reference, list(kept_events.values())), errors


def _check_remaining_candidates(n_candidates: int, errors: list[tuple[dict[str, str], str]]) -> None:
    if n_candidates < 2:
        raise InputError(
            f"Fewer than two candidates of the search can be fitted. With {format_candidate(errors[0][0])}: "
            f"{errors[0][1]}"
        )


def _run_search(
    candidates: list[CandidateSettings],
    samples: SampleIndex,
    loader: _WindowLoader,
    context: ExecutionContext,
    errors: list[tuple[dict[str, str], str]],
) -> tuple[SearchResult, CandidateSettings, list[Finding]]:
    """Score every candidate and their nested selection. Those that fail are appended to ``errors``."""
    reference, task = samples.reference, samples.reference.task
    search = NestedSearch(reference, samples.scheme, samples.is_common)
    findings = [*samples.report_excluded_samples(), *search.check_inner_splits()]
    search.draw_permutations(_count_permutations(candidates, reference, search))
    scheduler, level = FitScheduler(replace(context, progress=False)), task.groups.score_level
    rows: dict[CandidateSettings, dict[str, Any]] = {}
    digests = {}
    with open_progress_bar("Searching", len(candidates), context.progress) as advance_progress:
        for candidate in candidates:
            try:
                [evaluation] = loader.make_plan(
                    candidate, _narrow_study(candidate.resolved, reference)
                ).evaluations
                result = search.add_candidate(samples.match_candidate(evaluation, scheduler))
            except InputError as error:
                errors.append((candidate.values, str(error)))
            else:
                summary = make_scorer(result.predictions, reference.sampling, level).summarize_metric(
                    task.metric
                )
                rows[candidate] = {
                    "task": task.name,
                    "protocol": reference.protocol.name,
                    "candidate": format_candidate(candidate.values),
                    **candidate.values,
                    "model": candidate.model.name,
                    "level": level,
                    "metric": task.metric,
                    **{name: summary[name] for name in ("value", "ci_low", "ci_high", "chance")},
                    "inner_value": result.inner_value,
                }
                digests[candidate] = compute_digest(result.predictions.select_dtypes(np.float32).to_numpy())
            advance_progress(1)
    _check_remaining_candidates(len(rows), errors)

    table = pd.DataFrame(rows.values())
    best_index = int((METRIC_SPECS[task.metric].sign * table["value"]).fillna(-np.inf).argmax())
    table["n_selected"] = np.bincount(search.selected_indices, minlength=len(table))
    table["selected"] = table.index == best_index
    winner = list(rows)[best_index]
    null_scores, best_null_scores = search.compute_null_scores()
    record = SearchRecord(
        selected=winner.values,
        best_value=table["value"][best_index],
        best_null_mean=best_null_scores.mean() if len(best_null_scores) else None,
        n_samples=int(samples.is_common.sum()),
        n_excluded_samples=int((~samples.is_common).sum()),
        derived_settings=_find_derived_settings(winner, candidates),
    )
    findings += report_omitted_candidates(errors)
    for key in find_ineffective_keys(list(rows), digests.__getitem__):
        message = f"The searched values of {key} all give the same predictions, so it has no effect here."
        findings.append(Finding("settings", "warning", message, code="search_key_ineffective"))
    return (
        SearchResult(record, search.get_predictions(), reference.sampling, table, null_scores),
        winner,
        findings,
    )


def _narrow_study(study: Study, reference: Evaluation) -> Study:
    """Keep only the task, the protocol and the calibration of ``reference``."""
    name, protocol = reference.task.name, reference.protocol.name
    updates = {
        "tasks": {name: study.tasks[name].model_copy(update={"protocols": None})}
        if name in study.tasks
        else {},
        "evaluation": study.evaluation.model_copy(update={"protocols": (protocol,), "goal": protocol}),
        "transfer": study.transfer.model_copy(update={"calibration": (reference.calibration,)}),
    }
    return study.model_copy(update=updates)


def _count_permutations(
    candidates: list[CandidateSettings], reference: Evaluation, search: NestedSearch
) -> int:
    """Choose the number of permutations, which is small or 0 if some candidate must be refitted for each."""
    n_requested, pipeline = reference.job.pipeline.study.statistics.permutations, reference.job.pipeline
    seconds = 0.0
    for candidate in candidates:
        param_grid = candidate.resolved.models.tune.get(candidate.model.name, {})
        trainer = replace(pipeline.trainer, model=candidate.model, param_grid=param_grid)
        if not trainer.has_fast_permutations:
            job = replace(reference.job, pipeline=replace(pipeline, trainer=trainer))
            n_fits = len(search.splits.outer) + len(search.splits.inner_fits)
            seconds += n_fits * job.estimate_seconds(job.splits[0])
    if not seconds:
        return max(N_FAST_PERMUTATIONS, n_requested)
    is_quick = _N_REFITTED_PERMUTATIONS * seconds <= _MAX_REFIT_SECONDS
    return n_requested or (_N_REFITTED_PERMUTATIONS if is_quick else 0)


def _find_derived_settings(winner: CandidateSettings, candidates: list[CandidateSettings]) -> dict[str, Any]:
    """Find the winner's resolved defaults that some other candidate resolves differently."""
    return {
        f"{section}.{name}": value
        for section in (*DATA_SECTIONS, "models")
        for name, value in getattr(winner.resolved, section).model_dump(mode="json").items()
        if getattr(getattr(winner.requested, section), name) is None
        and len({repr(getattr(getattr(item.resolved, section), name)) for item in candidates}) > 1
    }


def _make_final_study(study: Study, winner: CandidateSettings, protocol: str) -> Study:
    """Give the winner the search's protocol, and the other models that ``study`` names as comparisons."""
    final, names = winner.requested, winner.requested.models.names
    if MODEL_KEY in study.search and study.models.names:
        # The defaults are resolved first, because they can depend on the models.
        final, names = winner.resolved, tuple(dict.fromkeys([winner.model.name, *study.models.names]))
    headline = None if winner.model.is_baseline else winner.model.name
    updates = {
        "models": final.models.model_copy(update={"names": names, "headline": headline}),
        "evaluation": final.evaluation.model_copy(update={"goal": protocol}),
    }
    return final.model_copy(update=updates)
