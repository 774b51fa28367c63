"""Small-sample corrections for a class-balanced score of which a few groups carry a large fraction.

With 5 patients and 55 controls, half of the balanced accuracy is the recall of five subjects. Its variance
has 4 degrees of freedom, not 59, and is estimated as 0 if all five are misclassified.

For balanced accuracy, the recall of such groups gets a Wilson interval with its own sample size and
degrees of freedom, which widens the CI on the side where it is wider. For AUC, macro F1 and kappa, the
degrees of freedom follow the groups' weights.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from eegfold.metrics.intervals import VarianceComponent, combine_variances, compute_wilson_interval
from eegfold.utils.grouping import combine_codes, find_first_indices

_MINORITY_WEIGHT_RATIO = 1.5
"""A row is in the minority if it, or each group of its class, has over this multiple of the mean weight."""


@dataclass(frozen=True, eq=False)
class ClassImbalance:
    """The weight of each row in a class-balanced score.

    Attributes
    ----------
    weights : ndarray of shape (n_rows,), float64
        They sum to 1, or are all 0 if no stratum has several classes.
    is_minority : ndarray of shape (n_rows,), bool
        The rows of classes that are rare, overall or in their stratum.
    group_codes : list of ndarray of shape (n_rows,), int64
        As in ``Scorer``.
    """

    weights: NDArray[np.float64]
    is_minority: NDArray[np.bool_]
    group_codes: list[NDArray[np.int64]]

    @classmethod
    def from_labels(
        cls, labels: NDArray, stratum_codes: NDArray[np.int64], group_codes: list[NDArray[np.int64]]
    ) -> Self:
        """Compute the weights from the class, the stratum and the independent groups of each row."""
        class_codes = combine_codes([labels])
        cell_codes = combine_codes([stratum_codes, class_codes])
        weights = 1 - np.bincount(cell_codes)[cell_codes] / np.bincount(stratum_codes)[stratum_codes]
        is_weighted = weights > 0
        if not is_weighted.any():
            return cls(weights, is_weighted, group_codes)
        weights[is_weighted] /= np.bincount(class_codes, weights)[class_codes[is_weighted]]
        weights /= weights.sum()
        is_minority = weights * is_weighted.sum() > _MINORITY_WEIGHT_RATIO + 1e-9
        for codes in group_codes[:2]:
            n_groups = np.bincount(class_codes[find_first_indices(combine_codes([codes, class_codes]))])
            is_minority |= (n_groups * _MINORITY_WEIGHT_RATIO < n_groups.mean())[class_codes]
        return cls(weights, is_minority & is_weighted, group_codes)

    def limit_group_counts(self, components: list[VarianceComponent]) -> list[VarianceComponent]:
        """Limit each ``n_groups`` to Satterthwaite's value for variances proportional to squared weights."""
        if not self.is_minority.any() or not any(component.variance > 1e-15 for component in components):
            return components
        limited = []
        for component, codes in zip(components, self.group_codes, strict=True):
            variances = np.bincount(codes, self.weights) ** 2
            n_groups = max(round(variances.sum() ** 2 / (variances**2).sum()), 2)
            limited.append(replace(component, n_groups=min(component.n_groups, n_groups)))
        return limited

    def compute_max_auc_sample_size(self, n_classes: int) -> float:
        """Compute the upper limit of the AUC's effective sample size, which a minority estimates poorly.

        It corresponds to the null variance of the Mann-Whitney statistic of independent rows.
        """
        if not self.is_minority.any():
            return len(self.weights)
        return float(3 * (1 - 1 / n_classes) ** 2 / (self.weights @ self.weights))

    def compute_extra_margins(
        self, is_correct: NDArray[np.bool_], degrees_of_freedom: float, tested_fraction: float, alpha: float
    ) -> NDArray[np.float64]:
        """Compute the margins to add in quadrature to those of the balanced accuracy's interval.

        The minority's recall gets a Wilson interval with its own sample size and degrees of freedom. Where
        that is wider than the minority's part of the overall margin, it replaces that part, as in the method
        of variance estimates recovery (Zou and Donner 2008).

        Parameters
        ----------
        is_correct : ndarray of shape (n_rows,), bool
        degrees_of_freedom : float
            Of the overall interval.
        tested_fraction : float
        alpha : float
            The confidence level is ``1 - alpha``.

        Returns
        -------
        ndarray of shape (2,), float64
            Below and above the score.
        """
        if not self.is_minority.any() or degrees_of_freedom < 1:
            return np.zeros(2)
        weights, is_correct = self.weights[self.is_minority], is_correct[self.is_minority]
        total_weight = weights.sum()
        recall = float(np.average(is_correct, weights=weights))
        influence = weights / total_weight * (is_correct - recall)
        components = [
            VarianceComponent.from_influence(influence, combine_codes([codes[self.is_minority]]))
            for codes in self.group_codes
        ]
        # The overall margin already allows for the dependence between folds.
        sampling_variance, minority_degrees = combine_variances(components, tested_fraction=0)
        limits = compute_wilson_interval(recall, sampling_variance, minority_degrees, len(weights), alpha)
        variance, _ = combine_variances(components, tested_fraction)
        included = stdtrit(degrees_of_freedom, 1 - alpha / 2) ** 2 * variance
        return np.asarray(total_weight * np.sqrt(np.maximum((np.array(limits) - recall) ** 2 - included, 0)))
