"""The headline's metric of some splits of samples, for many labelings and either type of target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.split import Split
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.predictions import make_prediction_table
from eegfold.metrics.permuted import PermutationScorer, reduce_class_scores
from eegfold.metrics.regression import RegressionScorer
from eegfold.utils.grouping import find_first_indices
from eegfold.utils.matrices import make_indicator_matrix

_MAX_BATCH_VALUES = 2_000_000


@dataclass(frozen=True, eq=False)
class SampleScorer:
    """Scores predictions of the samples of a search.

    Attributes
    ----------
    reference : Evaluation
        Its windows define the samples and their metadata.
    group_codes : ndarray of shape (n_windows,)
        The column of the labelings from which each of its windows takes its label.
    """

    reference: Evaluation
    group_codes: NDArray[np.int64]

    @property
    def sign(self) -> int:
        """The factor that makes a greater score better."""
        return METRIC_SPECS[self.reference.task.metric].sign

    def reduce_scores(self, scores: NDArray[np.floating]) -> NDArray:
        """Keep what the metric needs of scores of shape (n_columns, n_samples, n_labelings)."""
        return reduce_class_scores(self.reference.task.metric, scores)

    def make_empty_outputs(self, n_samples: int, n_labelings: int) -> NDArray:
        """Make zeros with the shape and type of the result of ``reduce_scores``."""
        groups = self.reference.task.groups
        template = self.reduce_scores(np.empty((groups.n_classes if groups.targets is None else 1, 0, 0)))
        return np.zeros((len(template), n_samples, n_labelings), template.dtype)

    def score_splits(
        self, splits: Sequence[Split], labelings: NDArray, outputs: NDArray
    ) -> NDArray[np.float64]:
        """Score the pooled test samples of ``splits``, signed so that greater is better.

        Parameters
        ----------
        splits : sequence of Split
        labelings : ndarray of shape (n_labelings, n_groups)
        outputs : ndarray of shape (n_outputs, n_tested, n_labelings)
            In the order of the splits' test samples.

        Returns
        -------
        ndarray of shape (n_labelings,)
            Minus infinity where the metric is undefined.
        """
        task = self.reference.task
        sample_codes = task.groups[task.groups.finest_identity]
        if task.groups.targets is None:
            rows = find_first_indices(sample_codes)[np.concatenate([split.test for split in splits])]
            split_indices = np.arange(len(splits)).repeat([len(split.test) for split in splits])
            scorer = PermutationScorer.from_metadata(
                task.metric, task.windows.rows.iloc[rows], split_indices, self.reference.sampling
            )
            values = scorer.score_outputs(labelings[:, self.group_codes[rows]], outputs)
        else:
            values = self._score_targets(splits, labelings, outputs[0], sample_codes)
        return np.where(np.isnan(values), -np.inf, self.sign * values)

    def _score_targets(
        self, splits: Sequence[Split], labelings: NDArray, predicted: NDArray, sample_codes: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Score a continuous target, relative to the mean of each split's training windows."""
        task, tested = self.reference.task, np.concatenate([split.test for split in splits])
        rows, sizes = find_first_indices(sample_codes).astype(np.int32), np.bincount(sample_codes)
        table = make_prediction_table(
            task.windows.rows,
            [replace(split, train=rows[split.train], test=rows[split.test]) for split in splits],
            np.zeros((len(tested), 1), np.float32),
        )
        scorer = RegressionScorer(table, self.reference.sampling, task.groups.score_level)
        window_counts = make_indicator_matrix(sample_codes) @ make_indicator_matrix(self.group_codes).T
        values = []
        batch_size = max(_MAX_BATCH_VALUES // len(sizes), 1)
        for start in range(0, len(labelings), batch_size):
            sums = window_counts @ labelings[start : start + batch_size].T
            means = [sums[split.train].sum(axis=0) / sizes[split.train].sum() for split in splits]
            baselines = np.repeat(means, [len(split.test) for split in splits], axis=0)
            targets = sums[tested] / sizes[tested, None] - baselines
            deviations = predicted[:, start : start + batch_size] - baselines
            values.append(scorer.score_deviations(task.metric, targets, deviations, np.arange(len(tested))))
        return np.concatenate(values)
