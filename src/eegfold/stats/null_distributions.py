"""The types of all permutation tests, and the optional test of a ridge classifier in closed form."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.schema import HEADLINE_METRIC
from eegfold.containers.split import Split
from eegfold.evaluation.plan import TaskPlan
from eegfold.metrics.stratified import get_stratum_codes, score_permutations
from eegfold.model_selection.protocol_splits import ProtocolSplits
from eegfold.stats.permutation import PermutationScheme, make_fixed_splits
from eegfold.stats.ridge import PermutationRidge
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import make_indicator_matrix

N_RIDGE_PERMUTATIONS = 1000
RIDGE_MODEL_NAME = "ridge"
"""The value of the ``model`` column for the closed-form test."""


@dataclass(frozen=True, eq=False)
class PermutationTest:
    """The definition of a permutation test of one score.

    Attributes
    ----------
    task : TaskPlan
    protocol_splits : ProtocolSplits
    level : {"trial", "window"}
        The level at which predictions are scored.
    metric : str
    scheme : PermutationScheme
    """

    task: TaskPlan
    protocol_splits: ProtocolSplits
    level: str
    metric: str
    scheme: PermutationScheme


@dataclass(frozen=True)
class PermutationBudget:
    """The length of a permutation test.

    Attributes
    ----------
    n_permutations : int
    stop_after : int or None
        The number of exceedances at which it may stop.
    """

    n_permutations: int
    stop_after: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class NullDistribution:
    """One model's observed score, and its scores with permuted labels.

    Attributes
    ----------
    test : PermutationTest
    model : str
        The display name of the model.
    calibration : str
    observed : float
        The score with the true labels.
    scores : ndarray of shape (n_permutations,)
        Empty if the score was not tested.
    method : {"fast", "refit", "nested", "search", "surrogate", "none"}
        The model's own procedure without refitting; refitting it; repeating the nested selection, or the
        search; the ridge test, which is not one of the run's models; or no test.
    budget : PermutationBudget
    is_headline : bool
    """

    test: PermutationTest
    model: str
    calibration: str
    observed: float
    scores: NDArray[np.float64]
    method: Literal["fast", "refit", "nested", "search", "surrogate", "none"]
    budget: PermutationBudget
    is_headline: bool = False


def draw_ridge_permutations(
    settings: EvaluationSettings, test: PermutationTest, n_permutations: int
) -> tuple[PermutationScheme, list[Split], NDArray[np.uint8]]:
    """Draw the splits and the permutations of the closed-form ridge test.

    Parameters
    ----------
    settings : EvaluationSettings
        Provides the seed and the settings for assigning folds.
    test : PermutationTest
    n_permutations : int

    Returns
    -------
    scheme : PermutationScheme
    splits : list of Split
    permutations : ndarray of shape (1 + n_permutations, n_groups), dtype uint8
        Class codes. The first row holds the true labels.
    """
    rng = np.random.default_rng([settings.seed, 1])
    scheme, splits = make_fixed_splits(test.task, test.protocol_splits, test.scheme, settings, rng)
    permutations = scheme.draw_permutations(n_permutations, rng)
    return scheme, splits, np.vstack([scheme.labels.astype(np.uint8), permutations])


def compute_ridge_alpha(task: TaskPlan) -> float:
    """Compute the penalty of the ridge test: the number of features times the windows per trial.

    With scikit-learn's default of 1, the test has no power when there are about as many trials as features.

    Parameters
    ----------
    task : TaskPlan

    Returns
    -------
    float
    """
    return task.windows.features.size / task.groups.count_groups(task.groups.finest_identity)


def compute_ridge_null(
    settings: EvaluationSettings, test: PermutationTest, n_permutations: int = N_RIDGE_PERMUTATIONS
) -> NullDistribution:
    """Compute the null distribution of a ridge classifier on the uncalibrated features, without refitting.

    Parameters
    ----------
    settings : EvaluationSettings
        Provides the seed and the settings for assigning folds.
    test : PermutationTest
    n_permutations : int, default=1000

    Returns
    -------
    NullDistribution
    """
    if test.metric == "roc_auc":  # The ridge test predicts classes without scores.
        test = replace(test, metric=HEADLINE_METRIC)
    groups = test.task.groups
    scheme, splits, permutations = draw_ridge_permutations(settings, test, n_permutations)

    # A sample is a tested trial or window, depending on test.level.
    test_indices = np.concatenate([split.test for split in splits])
    sample_codes = np.full(len(groups.labels), -1)
    sample_codes[test_indices] = combine_codes([groups[test.level][test_indices]])
    sample_indices = test_indices[find_first_indices(sample_codes[test_indices])]
    label_groups = scheme.group_codes[sample_indices]
    if test.metric == "mean_recall":
        recall_groups = combine_codes([groups[test.protocol_splits.independent_groups[0]][sample_indices]])
        score_batch = _MeanRecallScorer(label_groups, recall_groups, groups.n_classes).score_batch
    else:
        strata = get_stratum_codes(test.task.windows.rows.iloc[sample_indices])

        def score_batch(
            permutations: NDArray[np.uint8], predictions: NDArray[np.uint8]
        ) -> NDArray[np.float64]:
            return score_permutations(
                permutations[:, label_groups], predictions, strata, groups.n_classes, metric=test.metric
            )

    ridge = PermutationRidge(test.task.windows.features, scheme.group_codes, compute_ridge_alpha(test.task))
    with threadpool_limits(1):  # BLAS threads are slower than one thread on many small matrices.
        batches = ridge.predict_permutations(splits, sample_codes, permutations)
        scores = np.concatenate([score_batch(batch, predictions) for batch, predictions in batches])
    return NullDistribution(
        test=test,
        model=RIDGE_MODEL_NAME,
        calibration="none",
        observed=float(scores[0]),
        scores=scores[1:],
        method="surrogate",
        budget=PermutationBudget(n_permutations),
    )


class _MeanRecallScorer:
    """Computes the recall of each class in each group, averaged, for many permutations at once.

    Parameters
    ----------
    label_groups : ndarray of shape (n_samples,)
        The group of the permutation scheme from which each sample takes its label.
    recall_groups : ndarray of shape (n_samples,)
        The group within which each sample's recall is computed.
    n_classes : int
    """

    def __init__(
        self, label_groups: NDArray[np.int64], recall_groups: NDArray[np.int64], n_classes: int
    ) -> None:
        # Samples that share both groups count towards the same recall under every permutation, so their
        # correct predictions are summed in one bin first.
        bin_codes = combine_codes([recall_groups, label_groups])
        first_indices = find_first_indices(bin_codes)
        self._label_groups = label_groups
        self._bin_indicator = make_indicator_matrix(bin_codes, np.int32)
        self._bin_label_groups = label_groups[first_indices]
        self._bin_sizes = np.bincount(bin_codes)
        # A cell is one class in one recall group.
        self._bin_cell_offsets = recall_groups[first_indices] * n_classes
        self._n_cells = (recall_groups.max() + 1) * n_classes

    def score_batch(
        self, permutations: NDArray[np.uint8], predictions: NDArray[np.uint8]
    ) -> NDArray[np.float64]:
        """Score (batch_size, n_samples) predictions against (batch_size, n_groups) permuted labels."""
        batch_size = len(permutations)
        is_correct = np.ascontiguousarray(permutations.T)[self._label_groups] == predictions.T
        n_correct = self._bin_indicator @ is_correct
        cell_codes = permutations.T[self._bin_label_groups] + self._bin_cell_offsets[:, None]
        cell_codes = (cell_codes + np.arange(batch_size) * self._n_cells).ravel()
        n_counts, shape = batch_size * self._n_cells, (batch_size, self._n_cells)
        support = np.bincount(cell_codes, self._bin_sizes.repeat(batch_size), n_counts).reshape(shape)
        true_positives = np.bincount(cell_codes, n_correct.ravel(), n_counts).reshape(shape)
        return (true_positives / np.maximum(support, 1)).sum(axis=1) / (support > 0).sum(axis=1)
