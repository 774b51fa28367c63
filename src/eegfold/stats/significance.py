"""Selection of the scores that get a permutation test, and the table of their p-values.

A label counts as a rating if a chi-squared test against the stimulus gives p < 0.05. When the stimuli are
permuted, a subject who lacks one takes the label of a random subject who has it. Fewer than ten stimuli
that each subject sees repeatedly, with different labels, are strata instead. If both the stimulus and a
block or subject carry the label, the one with fewer groups is permuted.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from math import exp

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.analyses import StatisticsSettings
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.schema import EVALUATION_COLUMNS, TEST_COLUMNS
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import Evaluation, EvaluationPlan, TaskPlan
from eegfold.execution.scheduler import FitScheduler
from eegfold.model_selection.protocol_splits import ProtocolSplits
from eegfold.results.conclusion import ALPHA
from eegfold.results.records import FailureRecord
from eegfold.stats.fast_permutation import compute_fast_null
from eegfold.stats.headline_test import (
    count_fits_per_split,
    is_refit_requested,
    plan_automatic_refits,
    plan_fast_test,
)
from eegfold.stats.null_distributions import (
    RIDGE_MODEL_NAME,
    NullDistribution,
    PermutationBudget,
    PermutationTest,
    compute_ridge_null,
)
from eegfold.stats.p_values import adjust_family_wise, compute_p_value
from eegfold.stats.refitted_nulls import compute_refitted_nulls
from eegfold.stats.significance_findings import (
    make_missing_test_finding,
    make_significance_findings,
    make_untested_findings,
)
from eegfold.stats.target_permutation import make_permutation_scheme

_TEST_KEY_COLUMNS = [*EVALUATION_COLUMNS, "level", "metric", "method"]


def run_permutation_tests(cv_result: CVResult, scheduler: FitScheduler) -> AnalysisResult:
    """Test each task's headline, and run the further tests that ``statistics`` requests.

    Parameters
    ----------
    cv_result : CVResult
        The cross-validated predictions and scores of the run.
    scheduler : FitScheduler
        Runs the fits with permuted labels.

    Returns
    -------
    AnalysisResult
        The tables ``tests`` and ``null_scores`` (one row per permutation of each test), and findings that
        state the results. The first row of each task is its headline's, with a NaN ``p`` if that was not
        tested. Empty if no task has a headline score.
    """
    plan = cv_result.plan
    settings, selected_tasks = plan.study.statistics, _select_tasks(plan)
    nulls: list[NullDistribution] = []
    failures: list[FailureRecord] = []
    findings, untested = [], []
    for task in plan.tasks:
        tests_by_splits = _define_tests(cv_result, task)
        if not tests_by_splits:
            continue
        headline_test = next(iter(tests_by_splits.values()))[0]
        task_nulls: list[NullDistribution] = []
        for protocol_splits, tests in tests_by_splits.items() if task in selected_tasks else ():
            evaluations = _select_refits(plan, task, protocol_splits, cv_result.predictions)
            new_nulls, new_failures = _run_tests(cv_result, scheduler, tests, evaluations, headline_test)
            task_nulls += new_nulls
            failures += new_failures
            if not settings.permutations:
                untested += [item for item in evaluations if item.model.name in (settings.models or ())]
        if not any(null.is_headline for null in task_nulls):
            findings.append(make_missing_test_finding(cv_result, task, task in selected_tasks))
            if task in selected_tasks or task is plan.tasks[0]:
                task_nulls.append(_make_untested_null(cv_result, headline_test))
        nulls += sorted(task_nulls, key=lambda null: not null.is_headline)
    if not nulls:
        return AnalysisResult()

    test_table = _make_test_table(nulls, settings, len(selected_tasks))
    null_table = test_table[_TEST_KEY_COLUMNS].astype("category")
    null_table = null_table.loc[test_table.index.repeat(test_table["permutations"])]
    null_table = null_table.assign(value=np.concatenate([null.scores for null in nulls]))
    findings += make_significance_findings(cv_result, nulls, test_table, len(selected_tasks))
    findings += make_untested_findings(cv_result, untested)
    return AnalysisResult(
        tables={"tests": test_table, "null_scores": null_table}, findings=findings, failures=failures
    )


def _run_tests(
    cv_result: CVResult,
    scheduler: FitScheduler,
    tests: list[PermutationTest],
    evaluations: list[Evaluation],
    headline_test: PermutationTest,
) -> tuple[list[NullDistribution], list[FailureRecord]]:
    """Run the ``tests`` of one protocol, refitting ``evaluations`` if ``statistics.permutations`` is set."""
    plan, settings = cv_result.plan, cv_result.plan.study.statistics
    headline_models = cv_result.get_headline_models(headline_test.task)
    has_headline = headline_test in tests
    if plan.search:  # A test of the selected pipeline alone would ignore its selection.
        evaluations = [evaluation for evaluation in evaluations if evaluation not in headline_models]
    refits_headline = has_headline and is_refit_requested(plan, headline_models, evaluations)
    is_nested = len(headline_models) > 1

    def is_headline(null: NullDistribution) -> bool:
        if is_nested:
            return null.method == "nested"
        return null.test is headline_test and null.model == headline_models[0].model.name

    nulls: list[NullDistribution] = []
    failures: list[FailureRecord] = []
    if settings.permutations and evaluations:
        refitted_nulls, failures = compute_refitted_nulls(
            cv_result, scheduler, tests, evaluations, is_nested=refits_headline and is_nested
        )
        nulls = [
            replace(null, is_headline=is_headline(null))
            for null in refitted_nulls
            if refits_headline or not is_headline(null)
        ]
    # A refitted model of the same name replaces the ridge test.
    if settings.ridge_test and all(null.model != RIDGE_MODEL_NAME for null in nulls):
        nulls = [*(compute_ridge_null(plan.study.evaluation, test) for test in tests), *nulls]
    if not has_headline or refits_headline:
        return nulls, failures

    if plan.search:
        if len(scores := plan.search.null_scores):
            null = _make_untested_null(cv_result, headline_test)
            nulls.append(replace(null, scores=scores, method="search", budget=PermutationBudget(len(scores))))
    elif budget := plan_fast_test(plan, headline_models):
        null = _make_untested_null(cv_result, headline_test)
        scores = compute_fast_null(
            plan.study,
            headline_models[0],
            headline_test.scheme,
            null.observed,
            budget.n_permutations,
            scheduler.context.executor,
        )
        nulls.append(replace(null, scores=scores, method="fast", budget=budget))
    elif budget := plan_automatic_refits(plan, headline_models):
        # Nobody requested these fits, so a failure only leaves the headline without a test.
        refitted_nulls, _ = compute_refitted_nulls(
            cv_result, scheduler, [headline_test], headline_models, budget, is_nested=is_nested
        )
        nulls += [replace(null, is_headline=True) for null in refitted_nulls if is_headline(null)]
    return nulls, failures


def _make_untested_null(cv_result: CVResult, test: PermutationTest) -> NullDistribution:
    """Make the headline's entry, without any permutations."""
    headline = cv_result.make_headline(test.task)
    assert headline is not None
    return NullDistribution(
        test=test,
        model=headline.model,
        calibration=headline.calibration,
        observed=headline.value,
        scores=np.empty(0),
        method="none",
        budget=PermutationBudget(0),
        is_headline=True,
    )


def list_planned_refits(plan: EvaluationPlan) -> list[Evaluation]:
    """List the evaluations that every permutation will repeat, assuming that no model fails.

    Parameters
    ----------
    plan : EvaluationPlan

    Returns
    -------
    list of Evaluation
    """
    refits = []
    for task in _select_tasks(plan):
        candidates = plan.select_candidates(task, plan.evaluations)
        if not candidates:
            continue
        headline_splits = candidates[0].protocol_splits
        headline_refits = _select_refits(plan, task, headline_splits, plan.evaluations)
        refits += headline_refits
        headline_models = plan.select_headline_models(task, plan.evaluations)
        if is_refit_requested(plan, headline_models, headline_refits):
            refits += headline_models * (count_fits_per_split(headline_models) - 1)
        leave_one_out = _find_leave_one_out_splits(task, headline_splits)
        if leave_one_out is not None and leave_one_out is not headline_splits:
            refits += _select_refits(plan, task, leave_one_out, plan.evaluations)
    return refits


def _select_tasks(plan: EvaluationPlan) -> list[TaskPlan]:
    """Select the tasks in ``statistics.tasks``, or all tasks if it names none of the plan's."""
    requested_names = plan.study.statistics.tasks or ()
    return [task for task in plan.tasks if task.name in requested_names] or plan.tasks


def _define_tests(cv_result: CVResult, task: TaskPlan) -> dict[ProtocolSplits, list[PermutationTest]]:
    """Define the tests of the headline score and of the window-level mean recall under leave-one-out."""
    best = cv_result.find_best(task)
    if best is None:
        return {}
    scheme = make_permutation_scheme(task.groups)
    headline_test = PermutationTest(
        task=task,
        protocol_splits=best.protocol_splits,
        level=task.groups.score_level,
        metric=task.metric,
        scheme=scheme.restrict_to_given_folds(best.protocol_splits),
    )
    tests = {best.protocol_splits: [headline_test]}
    if leave_one_out := _find_leave_one_out_splits(task, best.protocol_splits):
        recall_test = PermutationTest(
            task=task, protocol_splits=leave_one_out, level="window", metric="mean_recall", scheme=scheme
        )
        tests.setdefault(leave_one_out, []).append(recall_test)
    return tests


def _find_leave_one_out_splits(task: TaskPlan, headline_splits: ProtocolSplits) -> ProtocolSplits | None:
    """Find a leave-one-out protocol: the headline's, else the strictest one, preferably leakage-free."""
    if task.groups.targets is not None:  # Its test is of the mean recall.
        return None
    return max(
        (candidate for candidate in task.protocols.applicable if candidate.leave_one_out),
        key=lambda candidate: (candidate is headline_splits, not candidate.leaks, candidate.protocol.rank),
        default=None,
    )


def _select_refits(
    plan: EvaluationPlan, task: TaskPlan, protocol_splits: ProtocolSplits, evaluations: Collection[Evaluation]
) -> list[Evaluation]:
    """Select the ``evaluations`` under one protocol that are refitted, at the headline's calibration.

    These are the models in ``statistics.models``; by default all except baselines, if there are others.
    """
    calibration = plan.select_candidates(task, evaluations)[0].calibration
    eligible = [
        evaluation
        for evaluation in evaluations
        if evaluation.protocol_splits is protocol_splits and evaluation.calibration == calibration
    ]
    requested_names = set(plan.study.statistics.models or ()) & {model.name for model in plan.models}
    if requested_names:
        return [evaluation for evaluation in eligible if evaluation.model.name in requested_names]
    return [evaluation for evaluation in eligible if not evaluation.model.is_baseline] or eligible


def _make_test_table(
    nulls: list[NullDistribution], settings: StatisticsSettings, n_tasks: int
) -> pd.DataFrame:
    """Make the table ``tests``, with one row per null distribution.

    ``p_adjusted`` corrects for the number of tasks and, except for a headline, which needs no such
    correction, for the selection among the refitted models, with the maximum statistic over them.
    """
    competing_scores = defaultdict(list)
    family_indices = defaultdict(list)
    for index, null in enumerate(nulls):
        competing_scores[null.test, null.method, null.budget].append(null.scores)
        if len(null.scores):
            family_indices[null.test.metric, None if null.is_headline else (null.model, null.method)].append(
                index
            )

    records = []
    p_adjusted = np.empty(len(nulls))
    for index, null in enumerate(nulls):
        competitors = (
            [null.scores] if null.is_headline else competing_scores[null.test, null.method, null.budget]
        )
        find_best = np.max if METRIC_SPECS[null.test.metric].greater_is_better else np.min
        p_adjusted[index] = _compute_null_p_value(null, find_best(competitors, axis=0))
        records.append(
            {
                "task": null.test.task.name,
                "protocol": null.test.protocol_splits.protocol.name,
                "model": null.model,
                "calibration": null.calibration,
                "level": null.test.level,
                "metric": null.test.metric,
                "unit": null.test.scheme.identity,
                "permutations": len(null.scores),
                "observed": null.observed,
                "null_mean": null.scores.mean() if len(null.scores) else np.nan,
                "p": _compute_null_p_value(null, null.scores),
                "method": null.method,
                "headline": null.is_headline,
            }
        )
    for (metric, _), indices in family_indices.items():
        n_tests = min(n_tasks, len({null.test.task for null in nulls if null.test.metric == metric}))
        p_adjusted[indices] = adjust_family_wise(p_adjusted[indices], n_tests, settings.correction)
    return pd.DataFrame(records).assign(p_adjusted=p_adjusted)[TEST_COLUMNS]


def _compute_null_p_value(null: NullDistribution, scores: NDArray[np.float64]) -> float:
    """Compute the p-value of ``null.observed`` among ``scores``, or NaN if there are none."""
    if not len(scores):
        return np.nan
    sign = METRIC_SPECS[null.test.metric].sign
    p_value = compute_p_value(sign * null.observed, sign * scores, null.budget.stop_after)
    # Sampling error must not make a headline significant that has too few distinct permutations for it.
    min_p_value = min(exp(-null.test.scheme.log_n_permutations), 1)
    return max(p_value, min_p_value) if null.is_headline and min_p_value > ALPHA else p_value
