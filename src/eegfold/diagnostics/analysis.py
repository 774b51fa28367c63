"""The entry point of the audit stage of a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.diagnostics.aliases import check_aliases
from eegfold.diagnostics.artifacts import check_artifacts
from eegfold.diagnostics.confounds import check_design_confounds
from eegfold.diagnostics.context import AuditContext, CheckResult
from eegfold.diagnostics.controls import check_controls
from eegfold.diagnostics.fingerprints import check_fingerprints
from eegfold.diagnostics.label_levels import check_label_level, check_single_groups
from eegfold.diagnostics.leakage import check_duplicates, check_overlap
from eegfold.diagnostics.metadata_confounds import check_metadata_confounds
from eegfold.diagnostics.quality import make_quality_findings
from eegfold.diagnostics.shared_sequence import check_shared_sequence
from eegfold.diagnostics.stimulus_probe import compute_probe_scores, has_shared_stimuli, make_probe_finding
from eegfold.diagnostics.target_confounds import CheckFunction, check_on_tertiles, check_target_confounds
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import TaskPlan
from eegfold.execution.scheduler import FitScheduler
from eegfold.model_selection.protocol_splits import ProtocolSplits

logger = logging.getLogger(__name__)

CHECKS: dict[str, CheckFunction] = {
    "duplicates": check_duplicates,
    "overlap": check_overlap,
    "fingerprints": check_fingerprints,
    "classes with a single stimulus or recording": check_single_groups,
    "one class per recording": check_label_level,
    "confounds in the design": check_design_confounds,
    "confounds in the metadata": check_metadata_confounds,
    "a shared trial sequence": check_shared_sequence,
    "subjects or stimuli under several names": check_aliases,
    "eye and muscle artifacts": check_controls,
    "artifacts": check_artifacts,
}
"""The checks of the audited splits. A key completes the phrase "the check for"."""

REGRESSION_CHECKS: dict[str, CheckFunction] = {
    **{name: CHECKS[name] for name in ("duplicates", "overlap", "fingerprints")},
    "confounds of the target": check_target_confounds,
    **{
        name: check_on_tertiles(CHECKS[name])
        for name in (
            "confounds in the design",
            "subjects or stimuli under several names",
            "eye and muscle artifacts",
            "artifacts",
        )
    },
}


def run_audit(cv_result: CVResult, scheduler: FitScheduler) -> AnalysisResult:
    """Check the data and the headline's splits of every task.

    A check that raises an exception becomes a warning, and the other checks still run.

    Parameters
    ----------
    cv_result : CVResult
        The cross-validated predictions and scores of the run.
    scheduler : FitScheduler
        Runs the fits of the artifact checks and the stimulus probe.

    Returns
    -------
    AnalysisResult
        The findings; the table ``audit``, with one row per task and check; and, if subjects share stimuli,
        the table ``stimulus_probe``, with one row per task and protocol. Empty if ``audit.enabled`` is off.
    """
    plan = cv_result.plan
    if not plan.study.audit.enabled:
        return AnalysisResult()

    findings = make_quality_findings(plan.tasks[0].windows.quality)
    records, probe_tables = [], []
    for task in plan.tasks:
        best = cv_result.find_best(task)
        headline_splits = best.protocol_splits if best else task.protocols.applicable[-1]
        context = AuditContext(
            windows=task.windows,
            groups=task.groups,
            splits=headline_splits.splits,
            splits_name=_format_splits_name(headline_splits),
            study=plan.study,
            scheduler=scheduler,
            headline=best,
            headline_predictions=cv_result.predictions[best] if best else None,
        )
        results, task_findings = _run_checks(context, task, headline_splits)
        records += [_make_record(task, result) for result in results]
        task_findings += _find_overlap_outside_headline(context, task, headline_splits)
        if task.groups.targets is None and has_shared_stimuli(task.groups):
            with _convert_errors_to_findings("stimulus recognition", task_findings):
                probe_scores = compute_probe_scores(cv_result, task, scheduler)
                if not probe_scores.empty:
                    task_findings.append(make_probe_finding(context, probe_scores))
                    probe_tables.append(probe_scores)
        prefix = plan.format_task_prefix(task)
        findings += [
            replace(finding, message=prefix + finding.message, details=finding.details | {"task": task.name})
            for finding in task_findings
        ]

    tables = {"audit": pd.DataFrame(records)}
    if probe_tables:
        tables["stimulus_probe"] = pd.concat(probe_tables, ignore_index=True)
    return AnalysisResult(tables=tables, findings=findings)


def _run_checks(
    context: AuditContext, task: TaskPlan, headline_splits: ProtocolSplits
) -> tuple[list[CheckResult], list[Finding]]:
    """Run all checks on the headline's splits, and the leakage checks on any other predefined folds."""
    checks = CHECKS if task.groups.targets is None else REGRESSION_CHECKS
    planned_checks = [(name, run_check, context) for name, run_check in checks.items()]
    for protocol_splits in task.protocols.applicable:
        if protocol_splits.protocol.is_given and protocol_splits is not headline_splits:
            given_context = _replace_splits(context, protocol_splits)
            planned_checks.append(("leakage in the predefined folds", _check_given_folds, given_context))

    results: list[CheckResult] = []
    findings: list[Finding] = []
    for name, run_check, check_context in planned_checks:
        with _convert_errors_to_findings(name, findings):
            new_results = list(run_check(check_context))
            results += new_results
            findings += [result.finding for result in new_results if result.finding]
    return results, findings


def _check_given_folds(context: AuditContext) -> list[CheckResult]:
    """Check predefined folds for leakage. They are not the headline's, so findings are only warnings."""
    results = []
    for result in (*check_duplicates(context), *check_overlap(context)):
        finding = replace(result.finding, severity="warning") if result.finding else None
        results.append(replace(result, name=f"{result.name} (given folds)", finding=finding))
    return results


def _find_overlap_outside_headline(
    context: AuditContext, task: TaskPlan, headline_splits: ProtocolSplits
) -> list[Finding]:
    """Report overlapping windows under a window-wise protocol, if the headline uses another protocol."""
    window_wise = [
        protocol_splits
        for protocol_splits in task.protocols.applicable
        if not (protocol_splits.protocol.held_out or protocol_splits.protocol.is_given)
    ]
    if not window_wise or headline_splits in window_wise:
        return []
    [result] = check_overlap(_replace_splits(context, window_wise[-1]))
    if result.finding is None:
        return []
    message = f"{result.finding.message} The headline is not affected."
    return [Finding("overlap", "info", message, code="window_overlap_outside_headline")]


def _replace_splits(context: AuditContext, protocol_splits: ProtocolSplits) -> AuditContext:
    """Copy ``context`` with the splits of another protocol."""
    return replace(context, splits=protocol_splits.splits, splits_name=_format_splits_name(protocol_splits))


def _format_splits_name(protocol_splits: ProtocolSplits) -> str:
    """Name a protocol for use in a message."""
    return f"the {protocol_splits.protocol.name} protocol"


def _make_record(task: TaskPlan, result: CheckResult) -> dict[str, object]:
    """Make one row of the table ``audit``."""
    outcome: str
    if result.finding:
        outcome = result.finding.severity
    elif result.is_skipped:
        outcome = "not checked"
    else:
        outcome = "nothing found"
    return {
        "task": task.name,
        "check": result.name,
        "outcome": outcome,
        "score": result.score,
        "chance": result.chance,
        "note": result.note,
    }


@contextmanager
def _convert_errors_to_findings(check_name: str, findings: list[Finding]) -> Iterator[None]:
    """Convert an exception to a warning, so that it neither aborts the run nor counts as a pass."""
    try:
        yield
    except Exception as error:
        logger.debug("The check for %s failed", check_name, exc_info=True)
        message = (
            f"The check for {check_name} failed ({type(error).__name__}: {error}), so such problems may be "
            "undetected."
        )
        findings.append(Finding("audit", "warning", message, code="audit_check_failed"))
