"""Out-of-fold scores with the groups on which their uncertainty rests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eegfold.metrics.intervals import VarianceComponent, combine_variances
from eegfold.probability.records import Floats
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import compute_group_sums

MIN_CROSS_FITTING_GROUPS = 3
_N_FOLDS = 5


def compute_group_means(values: NDArray, codes: NDArray[np.int64]) -> Floats:
    """Average the rows of ``values``, of shape (n_rows, n_columns), by consecutive ``codes``."""
    return compute_group_sums(values, codes) / np.bincount(codes)[:, None]


@dataclass(frozen=True, eq=False)
class HeldOutSamples:
    """Windows or trials that were scored by a model which had not seen their groups.

    Attributes
    ----------
    scores : ndarray of shape (n_samples, n_classes)
    labels : ndarray of shape (n_samples,)
        Class codes.
    groups : ndarray of shape (n_samples, 1) or (n_samples, 2)
        The codes of the independent groups, or of two crossed groupings.
    label_groups : ndarray of shape (n_samples,)
        The codes of the groups to which a label is assigned, such as trials or patients.
    """

    scores: NDArray
    labels: NDArray[np.int64]
    groups: NDArray[np.int64]
    label_groups: NDArray[np.int64]

    @property
    def n_groups(self) -> int:
        """The number of independent groups; the smaller one for crossed groupings."""
        return min(len(np.unique(codes)) for codes in self.groups.T)

    def take(self, indices: NDArray) -> Self:
        """Select samples by index or mask."""
        return type(self)(*(values[indices] for values in vars(self).values()))

    def average_trials(self, trial_codes: NDArray[np.int64]) -> Self:
        """Return one sample per trial, with the mean scores of its windows."""
        trials = self.take(find_first_indices(trial_codes))
        return replace(trials, scores=compute_group_means(self.scores, trial_codes))

    def compute_weights(self, class_priors: NDArray | tuple[float, ...] | None = None) -> Floats:
        """Compute sample weights that sum to 1, and give the classes their priors; by default equal ones."""
        weights = 1 / np.bincount(self.labels)[self.labels]
        if class_priors is not None:
            weights *= np.asarray(class_priors)[self.labels]
        return weights / weights.sum()

    def estimate_mean(
        self, values: NDArray, weights: Floats, *, is_cross_validated: bool = False
    ) -> tuple[float, float, float]:
        """Estimate a weighted mean with its cluster-robust variance.

        Parameters
        ----------
        values, weights : ndarray of shape (n_samples,)
            ``weights`` is a result of ``compute_weights``.
        is_cross_validated : bool, default=False
            Whether to inflate the variance for the dependence between folds, as the headline's CI does.

        Returns
        -------
        mean, variance, degrees_of_freedom : float
        """
        class_sums = np.bincount(self.labels, values)[self.labels]
        influence = weights * (values - class_sums / np.bincount(self.labels)[self.labels])
        groupings = [combine_codes([codes]) for codes in self.groups.T]
        if len(groupings) == 2:
            groupings.append(combine_codes(groupings))
        components = [VarianceComponent.from_influence(influence, codes) for codes in groupings]
        return float(weights @ values), *combine_variances(components, float(is_cross_validated))

    def split_groups(self, n_groupings: int = 2) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
        """Yield training and test masks that share no group of the first ``n_groupings`` groupings."""
        folds = np.column_stack([combine_codes([codes]) % _N_FOLDS for codes in self.groups.T[:n_groupings]])
        for test_folds in product(range(_N_FOLDS), repeat=folds.shape[1]):
            if (is_test := (folds == test_folds).all(axis=1)).any():
                yield (folds != test_folds).all(axis=1), is_test
