"""Rank-based scores and their CIs for many points at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from eegfold.metrics.classification import average_defined_values, divide_or_nan
from eegfold.metrics.intervals import VarianceComponent, combine_variances, compute_wilson_interval
from eegfold.utils.grouping import combine_codes, find_first_indices, split_indices_by_group
from eegfold.utils.matrices import make_indicator_matrix


@dataclass(frozen=True, eq=False)
class RankScorer:
    """Computes the one-versus-rest ROC AUC, or Spearman's correlation, of decision values.

    Both are the slope of the normalized ranks on the targets, within sets of comparable trials. For the
    AUC, a set with ``n_1`` of its ``n`` trials in the class has the weight ``n_1 * (n - n_1) / n``.

    Attributes
    ----------
    targets : ndarray of shape (n_trials, n_targets)
        Class indicators, or a continuous target.
    set_codes : ndarray of shape (n_trials,)
        Trials are ranked within these sets, such as the test folds.
    group_codes : list of ndarray of shape (n_trials,)
        The independent groups of the CI, as in ``Scorer``.
    tested_fraction : float
        See ``combine_variances``.
    is_regression : bool
    """

    targets: NDArray[np.float64]
    set_codes: NDArray[np.int64]
    group_codes: list[NDArray[np.int64]]
    tested_fraction: float = 1.0
    is_regression: bool = False

    @property
    def metric(self) -> str:
        """The name of the score."""
        return "spearman_r" if self.is_regression else "roc_auc"

    @property
    def chance(self) -> float:
        """The expected score of uninformative decision values."""
        return 0.0 if self.is_regression else 0.5

    def score_decisions(
        self, decisions: NDArray[np.float64], by_group: bool = False
    ) -> dict[str, NDArray[np.float64]]:
        """Score decision values of shape (n_trials, n_cells, n_targets), in which NaN is ignored.

        Returns
        -------
        dict of str to ndarray
            ``value``, ``ci_low`` and ``ci_high`` of shape (n_cells,). With ``by_group``, also ``effects`` of
            shape (n_cells, n_groups): the score minus chance within each group of ``group_codes[0]``.
        """
        products, weights = self._compute_terms(decisions)
        total_weights = weights.sum(axis=0)
        slopes = divide_or_nan(products.sum(axis=0), total_weights)
        values = self.chance + average_defined_values(slopes)
        is_defined = total_weights > 0
        factors = is_defined / np.where(is_defined, total_weights * is_defined.sum(axis=1, keepdims=True), 1)
        components: list[list[VarianceComponent]] = []
        scores = {"value": values}
        for codes, correction in zip(self.group_codes, self._variance_corrections, strict=True):
            indicator = make_indicator_matrix(codes)
            group_products, group_weights = (
                (indicator @ terms.reshape(len(terms), -1)).reshape(-1, *terms.shape[1:])
                for terms in (products, weights)
            )
            if by_group and not components:
                scores["effects"] = average_defined_values(divide_or_nan(group_products, group_weights)).T
            influence = np.einsum(
                "ijk,jk->ij", group_products - np.nan_to_num(slopes) * group_weights, factors
            )
            # Groups of a rare class weigh more, so Kish's effective number gives the degrees of freedom.
            sizes = np.einsum("ijk,jk->ij", group_weights, factors)
            n_groups = np.rint(1 / np.maximum(np.einsum("ij,ij->j", sizes, sizes), 1 / len(sizes))).astype(
                int
            )
            variances = correction * np.einsum("ij,ij->j", influence, influence)
            components.append(
                list(map(VarianceComponent, variances.tolist(), n_groups.tolist(), strict=True))
            )

        # Wilson's interval needs a value in [0, 1], so a correlation is rescaled from [-1, 1].
        minimum, scale = (-1, 2) if self.is_regression else (0, 1)
        limits = []
        for value, *cell_components in zip(values.tolist(), *components, strict=True):
            variance, degrees_of_freedom = combine_variances(cell_components, self.tested_fraction)
            limits.append(
                compute_wilson_interval(
                    (value - minimum) / scale, variance / scale**2, degrees_of_freedom, np.inf, 0.05
                )
            )
        scores["ci_low"], scores["ci_high"] = minimum + scale * np.transpose(limits)
        return scores

    @cached_property
    def _variance_corrections(self) -> list[float]:
        """For each grouping, the factor that makes up for the fitted means."""
        corrections = []
        for codes in self.group_codes:
            n_groups, n_means = int(codes.max()) + 1, 1
            if np.array_equal(self.targets, self.targets[find_first_indices(codes)[codes]]):
                # Groups with one target each are compared with one another, and each set has its own mean.
                n_groups = int(combine_codes([codes, self.set_codes]).max()) + 1
                n_means = int(self.set_codes.max()) + 1
            corrections.append(n_groups / max(n_groups - n_means, 1))
        return corrections

    def _compute_terms(self, decisions: NDArray[np.float64]) -> tuple[NDArray, NDArray]:
        """Compute each trial's term in the numerator and in the denominator of the slope."""
        products, weights = np.zeros((2, *decisions.shape))
        for indices in split_indices_by_group(self.set_codes):
            values, targets = decisions[indices], self.targets[indices, None]
            is_present = ~np.isnan(values)
            counts = np.maximum(is_present.sum(axis=0), 1)
            ranks = _compute_ranks(np.where(is_present, values, np.inf))
            ranks = is_present * (ranks - (counts + 1) / 2) / counts
            if self.is_regression:
                targets = _compute_ranks(targets)
            targets = is_present * (targets - (is_present * targets).sum(axis=0) / counts)
            if self.is_regression:  # With equal norms, the slope is the correlation.
                targets *= np.sqrt(np.sum(ranks**2, axis=0) / np.maximum(np.sum(targets**2, axis=0), 1e-12))
            products[indices], weights[indices] = targets * ranks, targets**2
        return products, weights


def _compute_ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rank ``values`` along axis 0 like ``rankdata``, whose stable sort is needed only for finite ties."""
    rows = np.ascontiguousarray(values.reshape(len(values), -1).T)
    ranks = np.empty_like(rows)
    np.put_along_axis(ranks, rows.argsort(axis=1), np.arange(1.0, len(values) + 1), axis=1)
    ordered = np.sort(rows, axis=1)
    has_ties = ((ordered[:, 1:] == ordered[:, :-1]) & np.isfinite(ordered[:, 1:])).any(axis=1)
    if has_ties.any():
        from scipy.stats import rankdata

        ranks[has_ties] = rankdata(rows[has_ties], axis=1)
    return np.ascontiguousarray(ranks.T).reshape(values.shape)
