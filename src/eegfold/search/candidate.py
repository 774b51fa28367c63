"""One candidate pipeline of a search, whose windows are matched to the samples of the search."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.split import Split
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.executor import WorkerTask
from eegfold.execution.jobs import FitJob, FitJobResult
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.permuted import reduce_class_scores
from eegfold.search.scoring import SampleScorer
from eegfold.stats.fast_permutation import count_permutation_workers, predict_samples
from eegfold.utils.grouping import combine_codes
from eegfold.utils.matrices import compute_group_sums

logger = logging.getLogger(__name__)


type Outputs = tuple[NDArray, NDArray[np.bool_]]
"""Predictions of shape (n_outputs, n_test_samples, n_labelings), and whether each fit succeeded."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """Predicts the test samples of any split of samples.

    Attributes
    ----------
    evaluation : Evaluation
        Provides the pipeline and the windows. Its splits are not used.
    sample_codes, group_codes : ndarray of shape (n_windows,)
        The sample of each window, and its group in the permutation scheme.
    scheduler : FitScheduler
    """

    evaluation: Evaluation
    sample_codes: NDArray[np.int64]
    group_codes: NDArray[np.int64]
    scheduler: FitScheduler

    def locate_split(self, split: Split) -> Split:
        """Convert a split of samples to one of windows, and purge the training windows near a test window."""
        train, test = (
            np.flatnonzero(np.isin(self.sample_codes, samples, kind="table")).astype(np.int32)
            for samples in (split.train, split.test)
        )
        timeline = self.evaluation.task.groups.get_timeline(self.evaluation.job.pipeline.trainer.purge_gap)
        if self.evaluation.protocol.held_out and (timeline.gap or timeline.has_overlap):
            train = train[~timeline.find_overlapping(train, test)]
        return replace(split, train=train, test=test)

    def fit_splits(self, splits: Sequence[Split]) -> Iterator[tuple[int, FitJobResult]]:
        """Fit on the true labels, and yield the index and the result of each of ``splits``."""
        jobs = [replace(self.evaluation.job, splits=[self.locate_split(split)]) for split in splits]
        return self.scheduler.run_jobs(jobs, "Searching")

    def reduce_result(self, result: FitJobResult, scorer: SampleScorer) -> Outputs:
        """Average the scores of one fit over the windows of each test sample."""
        codes = combine_codes([self.sample_codes[result.job.splits[0].test]])
        counts = np.bincount(codes)
        if result.error:
            return scorer.make_empty_outputs(len(counts), 1), np.array([False])
        means = compute_group_sums(result.scores, codes) / counts[:, None]
        return scorer.reduce_scores(means.T[..., None].astype(np.float32)), np.array([True])

    def predict_permutations(
        self, splits: Sequence[Split], permutations: NDArray, scorer: SampleScorer
    ) -> list[Outputs]:
        """Predict the test samples of each of ``splits`` after training on each row of ``permutations``."""
        job, n_permutations = replace(self.evaluation.job, splits=()), len(permutations)
        located = [self.locate_split(split) for split in splits]
        results = [
            (scorer.make_empty_outputs(len(split.test), n_permutations), np.zeros(n_permutations, bool))
            for split in splits
        ]
        if not job.pipeline.trainer.has_fast_permutations:
            for split, (outputs, is_fitted) in zip(located, results, strict=True):
                jobs = [
                    replace(job, splits=[split], labels=labels[self.group_codes]) for labels in permutations
                ]
                for index, result in self.scheduler.run_jobs(jobs, "Searching with permuted labels"):
                    outputs[..., [index]], is_fitted[[index]] = self.reduce_result(result, scorer)
            return results
        completed = self.scheduler.context.executor.run_tasks(
            _predict_split,
            [WorkerTask(f"Permuting the labels for model '{job.model.name}'", (split,)) for split in located],
            shared=(job, self.sample_codes, self.group_codes, permutations, scorer.reference.task.metric),
            max_workers=count_permutation_workers(
                self.scheduler.context.executor, job, located, n_permutations
            ),
        )
        for index, predicted in completed:
            if predicted is not None:
                results[index] = predicted, np.ones(n_permutations, bool)
        return results


def _predict_split(
    job: FitJob,
    sample_codes: NDArray[np.int64],
    group_codes: NDArray[np.int64],
    permutations: NDArray,
    metric: str,
    split: Split,
) -> NDArray | None:
    """Use the model's fast procedure. A failure only rules the candidate out for these permutations."""
    test_codes = np.full(len(sample_codes), -1)
    test_codes[split.test] = combine_codes([sample_codes[split.test]])
    try:
        return predict_samples(
            job, [split], group_codes, permutations, test_codes, partial(reduce_class_scores, metric)
        )
    except ValueError:
        logger.debug("A split cannot be fitted with permuted labels", exc_info=True)
        return None
