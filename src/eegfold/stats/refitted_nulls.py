"""Null distributions of any model, and of nested selection, by refitting for each permutation."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.nested_selection import predict_with_nested_selection
from eegfold.evaluation.plan import Evaluation
from eegfold.evaluation.planning import make_evaluation
from eegfold.execution.cache import Cache
from eegfold.execution.predictions import make_prediction_table
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.scoring import make_scorer
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.results.records import FailureRecord
from eegfold.stats.headline_test import count_fits_per_split
from eegfold.stats.null_distributions import NullDistribution, PermutationBudget, PermutationTest
from eegfold.stats.p_values import find_exceedances
from eegfold.stats.permutation import permute_task

logger = logging.getLogger(__name__)

_MAX_BATCH_SPLIT_INDICES = 50_000_000
_MAX_BATCH_FITS = 20_000
_MAX_CACHE_BYTES = 2e9
_CACHE_OVERHEAD_BYTES_PER_FIT = 4096


def compute_refitted_nulls(
    cv_result: CVResult,
    scheduler: FitScheduler,
    tests: list[PermutationTest],
    evaluations: list[Evaluation],
    budget: PermutationBudget | None = None,
    *,
    is_nested: bool = False,
) -> tuple[list[NullDistribution], list[FailureRecord]]:
    """Compute null distributions by repeating the fold assignment and every fit for each permutation.

    All evaluations get the same permutations.

    Parameters
    ----------
    cv_result : CVResult
        Provides the settings and the predictions for the true labels.
    scheduler : FitScheduler
    tests : list of PermutationTest
        The scores to test. All belong to one task and protocol.
    evaluations : list of Evaluation
        The models to refit, for that task and protocol.
    budget : PermutationBudget, optional
        By default, ``statistics.permutations`` and ``statistics.stop_after``.
    is_nested : bool, default=False
        Whether to also repeat the headline's nested selection, whose test must be ``tests[0]`` and whose
        candidates must be among ``evaluations``.

    Returns
    -------
    nulls : list of NullDistribution
        One for each successful evaluation and test, and one for the selection unless a candidate failed.
    failures : list of FailureRecord
        One for each evaluation that failed with permuted labels.
    """
    study = cv_result.plan.study
    task, protocol_splits = tests[0].task, tests[0].protocol_splits
    budget = budget or PermutationBudget(study.statistics.permutations, study.statistics.stop_after)
    n_permutations, stop_after = budget.n_permutations, budget.stop_after
    candidates = cv_result.get_headline_models(task) if is_nested else []
    n_fits = len(evaluations) + len(candidates) * (count_fits_per_split(candidates) - 1)
    rng = np.random.default_rng([study.evaluation.seed, 2])
    batch_size = _compute_batch_size(tests[0], n_fits, stop_after)
    # Cached fits let an interrupted test resume, but must not fill the disk.
    if n_permutations * _estimate_cache_bytes(tests[0], n_fits) > _MAX_CACHE_BYTES:
        scheduler = FitScheduler(replace(scheduler.context, cache=Cache()))

    observed = {
        evaluation: _compute_scores(cv_result.predictions[evaluation], evaluation, tests)
        for evaluation in evaluations
    }
    # A permutation that cannot be evaluated keeps the observed score. The tie makes p conservative.
    null_scores = {
        evaluation: np.tile(observed[evaluation], (n_permutations, 1)) for evaluation in evaluations
    }
    headline = cv_result.make_headline(task)
    assert headline is not None
    nested_null = np.full(n_permutations, headline.value)
    sign = METRIC_SPECS[task.metric].sign
    failures = []
    n_completed = 0
    while n_completed < n_permutations:
        batch = range(n_completed, min(n_completed + batch_size, n_permutations))
        refits = _plan_refits(study, tests[0], list(null_scores), batch, rng)
        jobs = [refit.permuted.job for refit in refits]
        class_scores = {}
        description = f"Permutations {batch.start + 1}–{batch.stop} of {n_permutations}"
        for job_index, result in scheduler.run_jobs(jobs, description):
            refit = refits[job_index]
            if refit.original not in null_scores:
                continue
            if result.error:
                del null_scores[refit.original]
                failures.append(
                    FailureRecord(
                        task=task.name,
                        protocol=protocol_splits.protocol.name,
                        model=refit.original.model.name,
                        error=f"in the permutation test: {result.error}",
                    )
                )
                continue
            permuted = refit.permuted
            if refit.original in candidates:
                class_scores[refit] = result.scores
            null_scores[refit.original][refit.permutation_index] = _score_refit(
                permuted, result.scores, tests
            )
        if not null_scores.keys() >= set(candidates):
            candidates = []
        if candidates:
            selection_refits = {refit: class_scores[refit] for refit in refits if refit in class_scores}
            for permutation_index, score in _score_selections(selection_refits, scheduler, tests[0]).items():
                nested_null[permutation_index] = score

        n_completed = batch.stop
        n_exceedances = [
            find_exceedances(sign * np.array(observed[evaluation]), sign * scores[:n_completed])
            .sum(axis=0)
            .min()
            for evaluation, scores in null_scores.items()
        ]
        if candidates:
            n_exceedances.append(
                find_exceedances(sign * headline.value, sign * nested_null[:n_completed]).sum()
            )
        if not n_exceedances or (stop_after and min(n_exceedances) >= stop_after):
            break

    nulls = [
        NullDistribution(
            test=test,
            model=evaluation.model.name,
            calibration=evaluation.calibration,
            observed=observed[evaluation][test_index],
            scores=scores[:n_completed, test_index],
            method="refit",
            budget=budget,
        )
        for evaluation, scores in null_scores.items()
        for test_index, test in enumerate(tests)
    ]
    if candidates:
        scores = nested_null[:n_completed]
        nulls.append(
            replace(nulls[0], method="nested", model=headline.model, observed=headline.value, scores=scores)
        )
    return nulls, failures


def _score_selections(
    class_scores: dict[_Refit, NDArray[np.float32]], scheduler: FitScheduler, test: PermutationTest
) -> dict[int, float]:
    """Repeat the nested selection for each permutation index, given its candidates' class scores."""
    candidate_sets: dict[int, dict[Evaluation, NDArray[np.float32]]] = {}
    for refit, scores in class_scores.items():
        candidate_sets.setdefault(refit.permutation_index, {})[refit.permuted] = scores
    selected_scores = predict_with_nested_selection(list(candidate_sets.values()), scheduler)
    return {
        index: _score_refit(next(iter(candidates)), scores, [test])[0]
        for (index, candidates), scores in zip(candidate_sets.items(), selected_scores, strict=True)
    }


def _score_refit(
    permuted: Evaluation, scores: NDArray[np.float32], tests: list[PermutationTest]
) -> list[float]:
    """Score class scores against the permuted labels, which the task holds and the job's windows do not."""
    predictions = make_prediction_table(permuted.task.windows.rows, permuted.job.splits, scores)
    return _compute_scores(predictions, permuted, tests)


@dataclass(frozen=True, eq=False)
class _Refit:
    """An evaluation, and its counterpart for one permutation."""

    permutation_index: int
    original: Evaluation
    permuted: Evaluation


def _plan_refits(
    study: Study, test: PermutationTest, evaluations: list[Evaluation], batch: range, rng: np.random.Generator
) -> list[_Refit]:
    """Draw the permutations with the indices in ``batch``, and plan every evaluation for each of them."""
    refits = []
    for permutation_index in batch:
        task, protocol_splits = permute_task(
            test.task, test.protocol_splits, test.scheme, study.evaluation, rng
        )
        for evaluation in evaluations:
            try:
                permuted = make_evaluation(
                    study, task, protocol_splits, evaluation.model, evaluation.calibration
                )
            except UnsupportedSplitError:
                logger.debug("Permutation %d cannot be evaluated", permutation_index, exc_info=True)
                continue
            labels = task.groups.labels if task.groups.targets is None else task.groups.targets
            job = replace(permuted.job, windows=evaluation.job.windows, labels=labels)
            refits.append(_Refit(permutation_index, evaluation, replace(permuted, job=job)))
    return refits


def _compute_batch_size(test: PermutationTest, n_evaluations: int, stop_after: int | None) -> int:
    """Limit the permutations per batch by the memory of their splits, their fits and ``stop_after``."""
    n_splits = len(test.protocol_splits.splits)
    memory_limit = _MAX_BATCH_SPLIT_INDICES // (n_splits * len(test.task.windows))
    fit_limit = _MAX_BATCH_FITS // (n_splits * n_evaluations)
    batch_size = max(1, min(memory_limit, fit_limit))
    return min(batch_size, stop_after) if stop_after else batch_size


def _estimate_cache_bytes(test: PermutationTest, n_evaluations: int) -> int:
    """Estimate the size of one permutation's float32 class scores in the cache."""
    overhead_bytes = _CACHE_OVERHEAD_BYTES_PER_FIT * len(test.protocol_splits.splits)
    score_bytes = 4 * len(test.task.windows) * test.task.groups.n_classes
    return n_evaluations * (overhead_bytes + score_bytes)


def _compute_scores(
    predictions: pd.DataFrame, evaluation: Evaluation, tests: list[PermutationTest]
) -> list[float]:
    """Score ``predictions`` with the level and metric of each test."""
    return [
        make_scorer(predictions, evaluation.sampling, test.level).compute_metric(test.metric).value
        for test in tests
    ]
