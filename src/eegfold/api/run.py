"""``run``: a complete analysis, from the source to the result directory."""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from eegfold.api.external_models import compute_external_digests
from eegfold.api.preparation import PreparedRun, StageTimer, check_request, prepare_run, read_shared_source
from eegfold.api.request import Request
from eegfold.api.result_assembly import assemble_results
from eegfold.containers.source import Source
from eegfold.diagnostics.analysis import run_audit
from eegfold.diagnostics.follow_up import run_follow_up_tests
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.calibration_curve import compute_calibration_curve
from eegfold.evaluation.covariates import score_unadjusted_predictors
from eegfold.evaluation.cross_validation import CVResult, cross_validate
from eegfold.evaluation.learning_curve import compute_learning_curves
from eegfold.evaluation.plan import EvaluationPlan
from eegfold.evaluation.probabilities import assess_reliability
from eegfold.execution.cache import Cache
from eegfold.execution.cache_keys import compute_windows_digest
from eegfold.execution.context import open_execution_context
from eegfold.execution.failures import describe_exception
from eegfold.execution.progress import open_progress_bar
from eegfold.execution.scheduler import FitScheduler
from eegfold.explanation.analysis import run_explanation
from eegfold.mvpa.analysis import run_mvpa
from eegfold.results.output_directory import OutputDirectory
from eegfold.results.records import FailureRecord
from eegfold.results.results import Results
from eegfold.results.storage import RESULT_FILES, load_results, save_results
from eegfold.stats.analysis import announce_permutation_cost, run_statistics
from eegfold.utils.digests import compute_digest
from eegfold.utils.errors import InputError
from eegfold.utils.options import get_interface

logger = logging.getLogger(__name__)

type Analysis = Callable[[CVResult, FitScheduler], AnalysisResult]

ANALYSES: dict[str, Analysis] = {
    "audit": run_audit,
    "statistics": run_statistics,
    "covariates": score_unadjusted_predictors,
    "explanation": run_explanation,
    "reliability": assess_reliability,
    "curve": compute_calibration_curve,
    "mvpa": run_mvpa,
    "learning curves": compute_learning_curves,
}
"""The stages that follow the cross-validation, in order."""

# Files under these prefixes vary between runs, so those of an earlier run must be removed.
_REPORT_PREFIXES = ("figures/", "tables/", "pseudonyms.csv")
_OPTIONAL_PREFIXES = ("report.html", "analyses/", *_REPORT_PREFIXES)


def run(source: Any, out: str | Path | None = None, *, progress: bool = True, **options: Any) -> Results:
    """Cross-validate models under every protocol that the data supports, and audit and test the scores.

    Parameters
    ----------
    source : path-like or object
        One of:

        - the path of a directory, a recording, a table or a study file, or ``"moabb:NAME"``;
        - an MNE ``Raw`` or ``Epochs``, a list of them, or a dict from subject to any of these;
        - a DataFrame of samples or features;
        - an array of shape (n_windows, n_features), with ``rows``;
        - an array of shape (n_trials, n_channels, n_samples) in µV, with ``rows``, ``sfreq`` and
          ``channels``;
        - `Windows`.
    out : str or Path, optional
        The result directory for the tables and ``report.html``. By default, nothing is written.
    progress : bool, default=True
        Whether to show progress and failed models on stderr.
    **options
        The options of the command line, such as ``pattern``, ``events``, ``protocols`` and ``preset``.
        Times are in seconds and ``sfreq`` is in Hz. These differ from the command line:

        models : str, classifier, list or dict
            Registry names and scikit-learn classifiers. The keys of a dict name them in the results.
        clean : bool
            Whether to remove artifacts. By default, raw data is cleaned.
        anonymize : bool
            Whether the report replaces the names of subjects and files.
        search : dict
            Candidate values by setting or option, such as ``{"window": [1, 2]}``. Inner folds select among
            their combinations.
        settings : dict
            Any other setting, as ``{"section.key": value}``.
        rows : DataFrame or dict
            For an array source, the ``label`` and the identities of each row.
        channels : list of str
            For an array of signals, the channel names.

    Returns
    -------
    Results

    Raises
    ------
    InputError
        If the source or an option is invalid. A model that fails is listed in ``Results.failed`` instead.

    Examples
    --------
    >>> results = run("recordings", pattern="{subject}/*.edf", events="T1=left,T2=right")  # doctest: +SKIP
    >>> print(results.verdict)  # doctest: +SKIP
    """
    request = Request.from_arguments(source, options)
    results = execute_run(request, None if out is None else Path(out), progress)
    if progress:
        for line in results.failed:
            print(line, file=sys.stderr)
    return results


def execute_run(
    request: Request,
    out: Path | None,
    progress: bool,
    on_plan: Callable[[EvaluationPlan], None] | None = None,
) -> Results:
    """Execute a validated request, or restore its results from the cache.

    Parameters
    ----------
    request : Request
    out, progress
        See `run`.
    on_plan : callable, optional
        Called with the plan before the first fit.

    Returns
    -------
    Results
    """
    check_request(request)
    timer = StageTimer()
    with timer.time_stage("read"):
        source = read_shared_source(request)
    source.raise_if_invalid()
    output = OutputDirectory(out, request.study_file) if out else None
    if output:
        output.check_writable([*RESULT_FILES, "report.html", *output.list_written_files(*_OPTIONAL_PREFIXES)])
    with open_execution_context(request.compute, progress) as context:
        cache_key = _compute_run_key(request, source) if output and context.cache.directory else None
        if output and cache_key and (cached := _restore_results(context.cache, cache_key, output)):
            context.report_status(
                f"Nothing has changed since {cached.record.created}, so the results are that run's."
            )
            return cached
        prepared = prepare_run(request, source, context, timer)
        if on_plan:
            on_plan(prepared.plan)
        announce_permutation_cost(prepared.plan, prepared.scheduler)
        results = _evaluate_plan(prepared, request.preset, timer)
        if output is None:
            return results
        with output.stage_files(*_OPTIONAL_PREFIXES) as staging_directory:
            save_results(results, staging_directory)
        results = _write_report(results, output)
        if cache_key and not results.record.failures:
            context.cache.save_files(cache_key, output.path, output.committed_files)
        return results


def regenerate_report(directory: str | Path, anonymize: bool | None = None) -> Results:
    """Render the report of a result directory again, without fitting anything.

    Parameters
    ----------
    directory : str or Path
    anonymize : bool, optional
        Whether to replace the names of subjects and files. By default, as in the run.

    Returns
    -------
    Results
        With only the predictions that the report shows.
    """
    from eegfold.report.loading import load_report_results

    results = load_report_results(directory)
    if anonymize is not None:
        report = results.study.report.model_copy(update={"anonymize": anonymize})
        results = replace(results, study=results.study.model_copy(update={"report": report}))
    return _write_report(results, OutputDirectory(Path(directory)))


def _evaluate_plan(prepared: PreparedRun, preset: str | None, timer: StageTimer) -> Results:
    scheduler = prepared.scheduler
    with timer.time_stage("fits"):
        cv_result = cross_validate(prepared.plan, scheduler)
    analyses: list[AnalysisResult] = []
    description = "Auditing, testing and explaining"
    with open_progress_bar(description, len(ANALYSES), scheduler.context.progress) as advance_progress:
        for name in ANALYSES:
            with timer.time_stage(name):
                analyses.append(run_analysis(name, ANALYSES[name], cv_result, scheduler))
            advance_progress(1)
        with timer.time_stage("follow-up"):
            follow_up = partial(run_follow_up_tests, earlier_results=tuple(analyses))
            analyses.append(run_analysis("follow-up", follow_up, cv_result, scheduler))
    return assemble_results(prepared, cv_result, analyses, preset, timer.seconds)


def run_analysis(
    name: str, analysis: Analysis, cv_result: CVResult, scheduler: FitScheduler
) -> AnalysisResult:
    """Run one analysis. An unexpected error is recorded as a failure of ``name``, so no score is lost."""
    try:
        return analysis(cv_result, scheduler)
    except Exception as error:
        if isinstance(error, InputError) and error.code != "worker_crash":
            raise
        failure = FailureRecord(task="", protocol="", model=name, error=describe_exception(error))
        return AnalysisResult(failures=[failure])


def _compute_run_key(request: Request, source: Source) -> str | None:
    """Compute the cache key of the result directory, or None if it depends on in-memory objects."""
    if request.estimators or not all(recording.files for recording in source.recordings):
        return None
    windows = source.windows
    return compute_digest(
        request.study.map_paths(Path.absolute).model_dump_json(),
        request.preset,
        compute_external_digests(request.study),
        get_interface(),  # Messages spell options for the interface.
        (source.description, source.hashes, source.findings),
        # Identities and trials may come from the names of files, which the hashes do not cover.
        [
            (recording.name, dict(recording.identity), recording.trials.to_csv())
            for recording in source.recordings
        ],
        None if windows is None else (compute_windows_digest(windows), windows.findings, windows.quality),
    )


def _restore_results(cache: Cache, key: str, output: OutputDirectory) -> Results | None:
    """Copy a cached result directory to ``output``. Return None if the entry is missing or damaged."""
    if not cache.has_entry("runs", key):
        return None
    try:
        with output.stage_files(*_OPTIONAL_PREFIXES) as staging_directory:
            if not cache.load_files(key, staging_directory):
                raise LookupError(key)  # The exception discards the partly extracted files.
    except LookupError:
        logger.debug("Cache entry %s is damaged, so the run is repeated", key)
        return None
    return load_results(output.path)


def _write_report(results: Results, output: OutputDirectory) -> Results:
    from eegfold.report.page import write_report

    results = replace(results, directory=output.path)
    with output.stage_files(*_REPORT_PREFIXES) as staging_directory:
        write_report(results, staging_directory)
    return results
