"""Tests of what does work if a cross-subject headline is not clearly above chance."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import exp, nan

import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.diagnostics.context import AuditContext
from eegfold.diagnostics.controls import check_controls
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import Evaluation, EvaluationPlan, TaskPlan
from eegfold.evaluation.planning import make_evaluation
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.regression import RegressionScorer
from eegfold.metrics.scorer import Scorer
from eegfold.metrics.scoring import make_scorer
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.results.conclusion import attach_test, is_significant, list_blocking_reasons
from eegfold.stats.fast_permutation import (
    N_FAST_PERMUTATIONS,
    compute_fast_null,
    estimate_reassignment_seconds,
)
from eegfold.stats.p_values import compute_p_value
from eegfold.stats.permutation import PermutationScheme

logger = logging.getLogger(__name__)

_WITHIN_SUBJECT_PROTOCOLS = ("within-trial", "block", "recording")
"""The first of these that is leakage-free gives the within-subject score."""
_PERMUTATIONS_PER_TASK = 250
_MAX_REASSIGNMENT_SECONDS = 20.0
"""A permutation test that is estimated to refit for longer, as with many subjects who share their stimuli, is
replaced by the more conservative CI."""
_INTERVAL_ALPHAS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5)
_SCREENING_ALPHA = 0.5
"""To save time, a score is not tested if even its 50% CI includes chance."""


def run_follow_up_tests(
    cv_result: CVResult, scheduler: FitScheduler, earlier_results: Sequence[AnalysisResult]
) -> AnalysisResult:
    """Test the headline's model within subjects, and across subjects with unsupervised alignment.

    Both are fixed in advance, and Bonferroni-corrected for each other and for the tasks. A score is
    confirmed if its permutation test is significant, and the audit's artifact controls do not explain it.

    Parameters
    ----------
    cv_result : CVResult
    scheduler : FitScheduler
    earlier_results : sequence of AnalysisResult
        Those of the audit and the statistics.

    Returns
    -------
    AnalysisResult
        The table ``follow_up``, with the ``task`` and the fields of ``FollowUpScore``, if any task needs it.
    """
    plan = cv_result.plan
    records, findings = [], []
    for task in plan.tasks:
        headline = _find_inconclusive_headline(cv_result, task, earlier_results)
        evaluations = list(_plan_follow_ups(plan, headline)) if headline else []
        for evaluation in evaluations:
            predictions = _get_predictions(cv_result, evaluation, scheduler)
            if predictions is None:
                continue
            scorer = make_scorer(predictions, evaluation.sampling, task.groups.score_level)
            summary = scorer.summarize_metric(task.metric)
            p_value, scheme = nan, PermutationScheme.from_groups(task.groups)
            is_permuted = estimate_reassignment_seconds(evaluation, scheme) <= _MAX_REASSIGNMENT_SECONDS
            if scorer.summarize_metric(task.metric, _SCREENING_ALPHA)["ci_low"] > summary["chance"]:
                if is_permuted:
                    p_value = _compute_p_value(plan, evaluation, scheme, summary["value"], scheduler)
                else:
                    p_value = _invert_interval(scorer, task.metric)
                p_value = min(len(evaluations) * len(plan.tasks) * p_value, 1.0)
            is_confirmed = is_significant(p_value)
            if is_confirmed and plan.study.audit.enabled:
                artifact_findings = list(_find_artifacts(plan, evaluation, predictions, scheduler))
                findings += artifact_findings
                is_confirmed = not artifact_findings
            records.append(
                {
                    "task": task.name,
                    "protocol": evaluation.protocol.name,
                    "calibration": evaluation.calibration,
                    **{key: summary[key] for key in ("value", "ci_low", "ci_high")},
                    "p_value": p_value,
                    "is_confirmed": is_confirmed,
                    "is_permuted": is_permuted,
                }
            )
    return AnalysisResult({"follow_up": pd.DataFrame(records)} if records else {}, findings)


def _find_inconclusive_headline(
    cv_result: CVResult, task: TaskPlan, earlier_results: Sequence[AnalysisResult]
) -> Evaluation | None:
    """Find the headline's evaluation if it is cross-subject and valid, and not clearly above chance."""
    study, evaluations = cv_result.plan.study, cv_result.get_headline_models(task)
    is_fixed_in_advance = len(evaluations) == 1 and cv_result.plan.search is None
    if not study.statistics.follow_up or study.is_regression or not is_fixed_in_advance:
        return None
    [evaluation] = evaluations
    findings = [finding for result in earlier_results for finding in result.findings]
    if (
        not {"subject", "dataset"} & set(evaluation.protocol.held_out)
        or evaluation.protocol_splits.leaks
        or not evaluation.job.pipeline.trainer.has_fast_permutations
        or task.groups.permuted_identity == "window"  # Windows are not exchangeable.
        or list_blocking_reasons(task.name, [*task.windows.findings, *cv_result.plan.findings, *findings])
    ):
        return None
    headline = cv_result.make_headline(task)
    assert headline is not None
    for result in earlier_results:
        if "tests" in result.tables:
            headline = attach_test(headline, task.name, result.tables["tests"], findings)
    return None if headline.ci_low > headline.chance else evaluation


def _plan_follow_ups(plan: EvaluationPlan, headline: Evaluation) -> Iterator[Evaluation]:
    """Yield the within-subject and the aligned counterpart of ``headline``, if the design allows them."""
    study, task = plan.study, headline.task
    planned_splits = {splits.protocol.name: splits for splits in task.protocols.applicable}
    for name in _WITHIN_SUBJECT_PROTOCOLS:
        try:
            splits = planned_splits.get(name) or make_protocol_splits(
                task.groups, PROTOCOLS[name], study.evaluation
            )
        except UnsupportedSplitError as error:
            logger.debug("No follow-up test under '%s': %s", name, error)
            continue
        # With one block or recording per subject, holding it out holds out the subject.
        if not splits.leaks and task.groups.has_spanning_group("subject", splits.protocol.held_out[0]):
            yield make_evaluation(study, task, splits, headline.model)
            break
    if headline.calibration == "none":
        try:
            yield make_evaluation(study, task, headline.protocol_splits, headline.model, "unlabelled")
        except UnsupportedSplitError as error:
            logger.debug("No follow-up test with unsupervised alignment: %s", error)


def _get_predictions(
    cv_result: CVResult, evaluation: Evaluation, scheduler: FitScheduler
) -> pd.DataFrame | None:
    """Reuse the run's predictions of ``evaluation``, or fit it. Return None if a fit fails."""
    for scored in cv_result.predictions:
        if scored.key == evaluation.key:
            return cv_result.predictions[scored]
    [(_, result)] = scheduler.run_jobs([evaluation.job], "Follow-up tests")
    if result.error:
        logger.info("Follow-up evaluation %s failed: %s", "/".join(evaluation.key), result.error)
        return None
    return evaluation.make_predictions(result.scores)


def _compute_p_value(
    plan: EvaluationPlan,
    evaluation: Evaluation,
    scheme: PermutationScheme,
    observed: float,
    scheduler: FitScheduler,
) -> float:
    """Compute the permutation p-value, which is at least one over the number of distinct permutations."""
    n_permutations = min(_PERMUTATIONS_PER_TASK * len(plan.tasks), N_FAST_PERMUTATIONS) - 1
    null_scores = compute_fast_null(
        plan.study, evaluation, scheme, observed, n_permutations, scheduler.context.executor
    )
    return max(compute_p_value(observed, null_scores), exp(-scheme.log_n_permutations))


def _invert_interval(scorer: Scorer | RegressionScorer, metric: str) -> float:
    """Find the smallest of a few two-sided levels at which the CI lies above chance."""
    summaries = {alpha: scorer.summarize_metric(metric, alpha) for alpha in _INTERVAL_ALPHAS}
    return min((alpha for alpha, item in summaries.items() if item["ci_low"] > item["chance"]), default=1.0)


def _find_artifacts(
    plan: EvaluationPlan, evaluation: Evaluation, predictions: pd.DataFrame, scheduler: FitScheduler
) -> Iterator[Finding]:
    """Yield a warning for each artifact that explains the score. The headline's conclusion is unaffected."""
    task, alignment = evaluation.task, "" if evaluation.calibration == "none" else " with alignment"
    context = AuditContext(
        windows=task.windows,
        groups=task.groups,
        splits=evaluation.job.splits,
        splits_name=f"the {evaluation.protocol.name} protocol{alignment}",
        study=plan.study,
        scheduler=scheduler,
        headline=evaluation,
        headline_predictions=predictions,
    )
    for result in check_controls(context):
        if (finding := result.finding) and finding.severity == "serious":
            message = plan.format_task_prefix(task) + finding.message
            yield replace(finding, severity="warning", message=message, details={"task": task.name})
