"""Selection among several models by inner cross-validation on the training windows of each split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.split import Split
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.predictions import make_prediction_table
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.scoring import make_scorer
from eegfold.model_selection.tuning import N_INNER_FOLDS, make_inner_splits


def predict_with_nested_selection(
    candidate_sets: Sequence[Mapping[Evaluation, NDArray[np.float32]]], scheduler: FitScheduler
) -> list[NDArray[np.float32]]:
    """Score the test windows of each split with the model that is best within its training windows.

    Choosing on the other splits' test scores would save the inner fits, but it is biased: their models were
    trained on this split's test windows, so the scores of all splits are correlated.

    Parameters
    ----------
    candidate_sets : sequence of mapping of Evaluation to ndarray of shape (n_tested, n_classes)
        For each selection, the candidates and their out-of-fold class scores. The candidates of one
        selection share their task and splits. The first one wins a tie, and if there is no inner split.
    scheduler : FitScheduler

    Returns
    -------
    list of ndarray of shape (n_tested, n_classes)
        The class scores of each selection.
    """
    jobs, job_keys, inner_splits, inner_scores = [], [], [], []
    for set_index, candidates in enumerate(candidate_sets):
        first = next(iter(candidates))
        inner_splits.append([_make_inner_splits(first, split) for split in first.job.splits])
        inner_scores.append(np.full((len(first.job.splits), len(candidates)), -np.inf))
        # A job per outer split keeps a failure local, and bounds the memory of the pending class scores.
        for split_index, splits in enumerate(inner_splits[-1]):
            for candidate_index, candidate in enumerate(candidates if splits else ()):
                jobs.append(replace(candidate.job, splits=splits))
                job_keys.append((set_index, split_index, candidate_index))

    for job_index, result in scheduler.run_jobs(jobs, "Selecting the model") if jobs else ():
        set_index, split_index, candidate_index = job_keys[job_index]
        if not result.error:
            inner_scores[set_index][split_index, candidate_index] = _score_inner_splits(
                next(iter(candidate_sets[set_index])), inner_splits[set_index][split_index], result.scores
            )

    selected_scores = []
    for candidates, scores in zip(candidate_sets, inner_scores, strict=True):
        test_sizes = [len(split.test) for split in next(iter(candidates)).job.splits]
        selected_indices = scores.argmax(axis=1).repeat(test_sizes)
        class_scores = np.stack(list(candidates.values()))
        selected_scores.append(class_scores[selected_indices, np.arange(len(selected_indices))])
    return selected_scores


def _make_inner_splits(evaluation: Evaluation, split: Split) -> list[Split]:
    """Split the training windows of ``split``, with indices into all windows of the task."""
    trainer = evaluation.job.pipeline.trainer
    # Few-shot calibration repeats training windows, which must not be on both sides of an inner split.
    train = np.unique(split.train)
    inner_splits = make_inner_splits(
        evaluation.task.windows.rows.iloc[train].reset_index(drop=True),
        trainer.protocol,
        N_INNER_FOLDS,
        seed=trainer.seed,
        purge_gap=trainer.purge_gap,
        contiguous_folds=trainer.contiguous_folds,
    )
    return [replace(inner, train=train[inner.train], test=train[inner.test]) for inner in inner_splits]


def _score_inner_splits(evaluation: Evaluation, splits: list[Split], scores: NDArray[np.float32]) -> float:
    """Compute the headline metric of the test windows of ``splits``, signed so that greater is better."""
    task = evaluation.task
    predictions = make_prediction_table(task.windows.rows, splits, scores)
    value = (
        make_scorer(predictions, evaluation.sampling, task.groups.score_level)
        .compute_metric(task.metric)
        .value
    )
    return -np.inf if np.isnan(value) else METRIC_SPECS[task.metric].sign * value
