"""Cross-validated ridge predictions for many label permutations, from one factorization per split.

Ridge decision values are linear in the one-hot labels, so each split reduces to a linear map from the labels
of the groups to the decision values of the test samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular

from eegfold.containers.split import Split
from eegfold.utils.matrices import compute_group_sums, make_row_chunks

_MAX_BATCH_VALUES = 4_000_000


@dataclass(frozen=True, eq=False)
class _Moments:
    """The sufficient statistics of some rows, after subtracting a common offset."""

    gram: NDArray[np.float64]
    """``X.T @ X``, of shape (n_features, n_features)."""
    group_sums: NDArray[np.float64]
    """Of shape (n_groups, n_features)."""


@dataclass(frozen=True, eq=False)
class _LinearMap:
    """The map from the targets of one split's training groups to the decision values of its test samples."""

    test_samples: NDArray[np.int64]
    train_groups: slice
    factors: tuple[NDArray[np.floating], ...]
    """One or two matrices, whose product has shape (n_test_samples, n_train_groups)."""

    def compute_margins(self, targets: NDArray[np.floating]) -> NDArray[np.floating]:
        """Map (n_classes - 1, n_groups, n_permutations) targets to margins, with test samples on axis 1."""
        product = targets[:, self.train_groups]
        for factor in reversed(self.factors):
            product = factor @ product
        return product


@dataclass(frozen=True, eq=False)
class PermutationRidge:
    """A ridge classifier that is cross-validated for many label permutations at once.

    The predictions equal those of scikit-learn's ``RidgeClassifier(alpha, fit_intercept=False)`` on z-scored
    training rows. Without an intercept the majority class is not favoured, so class weights are not needed.

    Attributes
    ----------
    features : ndarray of shape (n_windows, n_features), dtype float32
    group_codes : ndarray of shape (n_windows,)
        The group from which each window takes its label.
    alpha : float
        The L2 penalty.
    """

    features: NDArray[np.float32]
    group_codes: NDArray[np.int64]
    alpha: float

    def predict_permutations(
        self, splits: list[Split], sample_codes: NDArray[np.int64], permutations: NDArray[np.uint8]
    ) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.uint8]]]:
        """Compute the out-of-fold predictions for each permutation, in batches.

        Parameters
        ----------
        splits : list of Split
        sample_codes : ndarray of shape (n_windows,)
            For each test window, the sample (such as its trial) that is classified, numbered from 0. The
            decision values of the windows of one sample are summed.
        permutations : ndarray of shape (n_permutations, n_groups), dtype uint8
            Class codes.

        Yields
        ------
        batch : ndarray of shape (batch_size, n_groups)
            Consecutive rows of ``permutations``.
        predictions : ndarray of shape (batch_size, n_samples), dtype uint8
            Their predicted class codes.
        """
        linear_maps = [self._fit_linear_map(split, sample_codes) for split in splits]
        n_samples = sample_codes.max() + 1
        n_classes = int(permutations.max()) + 1
        # The argmax depends only on each class's margin over class 0, which saves one column.
        contrasts = np.eye(n_classes, dtype=np.float32)[1:] - (np.arange(n_classes) == 0)
        is_tested_once = sum(len(linear_map.test_samples) for linear_map in linear_maps) == n_samples
        batch_size = max(1, _MAX_BATCH_VALUES // (max(n_samples, permutations.shape[1]) * n_classes))

        for start in range(0, len(permutations), batch_size):
            batch = permutations[start : start + batch_size]
            targets = contrasts.take(batch.T, axis=1)
            if is_tested_once:
                # Reduce each split's margins to predictions while they are still in the CPU cache.
                predictions = np.empty((n_samples, len(batch)), dtype=np.uint8)
                for linear_map in linear_maps:
                    predictions[linear_map.test_samples] = _select_classes(
                        linear_map.compute_margins(targets)
                    )
            else:
                margins = np.zeros((n_classes - 1, n_samples, len(batch)), dtype=np.float32)
                for linear_map in linear_maps:
                    margins[:, linear_map.test_samples] += linear_map.compute_margins(targets)
                predictions = _select_classes(margins)
            yield batch, predictions.T

    def _fit_linear_map(self, split: Split, sample_codes: NDArray[np.int64]) -> _LinearMap:
        """Factorize the ridge problem of one split."""
        test_samples, test_codes = np.unique(sample_codes[split.test], return_inverse=True)
        train_codes = self.group_codes[split.train]
        train_groups = slice(train_codes.min(), train_codes.max() + 1)
        test_sums = compute_group_sums(self.features[split.test], test_codes, self._offset)
        solve = self._solve_dual if self.features.shape[1] > len(split.train) else self._solve_primal
        factors = solve(split.train, train_groups, test_sums, np.bincount(test_codes))
        return _LinearMap(test_samples, train_groups, tuple(factor.astype(np.float32) for factor in factors))

    def _solve_primal(
        self, train_indices: NDArray, train_groups: slice, test_sums: NDArray, test_sizes: NDArray
    ) -> list[NDArray]:
        """Compute the factors of the linear map from the (n_features, n_features) scatter matrix."""
        n_train, n_features = len(train_indices), self.features.shape[1]
        moments = self._compute_training_moments(train_indices)
        mean = moments.group_sums.sum(axis=0) / n_train
        scatter = moments.gram - n_train * np.outer(mean, mean)
        inverse_std = _compute_inverse_std(scatter.diagonal() / n_train, mean)
        regularized = scatter * np.outer(inverse_std, inverse_std) + self.alpha * np.eye(n_features)
        lower = cholesky(regularized, lower=True)

        group_sizes = np.bincount(self.group_codes[train_indices])[train_groups]
        train_sums = (moments.group_sums[train_groups] - np.outer(group_sizes, mean)) * inverse_std
        test_sums = (test_sums - np.outer(test_sizes, mean)) * inverse_std
        n_samples, n_groups = len(test_sums), len(train_sums)
        # Multiply the two factors out only if the product has no more entries than they have.
        if n_samples * n_groups > (n_samples + n_groups) * n_features:
            return [
                solve_triangular(lower, test_sums.T, lower=True).T,
                solve_triangular(lower, train_sums.T, lower=True),
            ]
        if n_groups < n_samples:
            return [test_sums @ cho_solve((lower, True), train_sums.T)]
        return [cho_solve((lower, True), test_sums.T).T @ train_sums.T]

    def _solve_dual(
        self, train_indices: NDArray, train_groups: slice, test_sums: NDArray, test_sizes: NDArray
    ) -> list[NDArray]:
        """Compute the linear map from the (n_train, n_train) kernel matrix, for more features than rows."""
        X = self.features[train_indices] - self._offset
        mean = X.mean(axis=0)
        inverse_std = _compute_inverse_std(X.var(axis=0), mean)
        X = (X - mean) * inverse_std
        lower = cholesky(X @ X.T + self.alpha * np.eye(len(X)), lower=True)
        test_sums = (test_sums - np.outer(test_sizes, mean)) * inverse_std
        weights = cho_solve((lower, True), X @ test_sums.T)
        return [compute_group_sums(weights, self.group_codes[train_indices])[train_groups].T]

    def _compute_training_moments(self, train_indices: NDArray) -> _Moments:
        """Compute the moments of the training rows, by subtracting the other rows if those are fewer."""
        n_windows = len(self.group_codes)
        if 2 * len(train_indices) > n_windows:
            total = self._total_moments
            excluded = self._compute_moments(np.delete(np.arange(n_windows), train_indices))
            gram = total.gram - excluded.gram
            # If outliers in the other rows dominate the total, the difference loses its precision.
            if (gram.diagonal() >= 1e-2 * total.gram.diagonal()).all():
                return _Moments(gram, total.group_sums - excluded.group_sums)
        return self._compute_moments(train_indices)

    def _compute_moments(self, indices: NDArray) -> _Moments:
        """Accumulate the moments of the rows at ``indices`` in chunks."""
        n_features = self.features.shape[1]
        gram = np.zeros((n_features, n_features))
        group_sums = np.zeros((self.group_codes.max() + 1, n_features))
        for chunk in make_row_chunks(len(indices), n_features):
            centered = self.features[indices[chunk]] - self._offset
            gram += centered.T @ centered
            chunk_sums = compute_group_sums(centered, self.group_codes[indices[chunk]])
            group_sums[: len(chunk_sums)] += chunk_sums
        return _Moments(gram, group_sums)

    @cached_property
    def _total_moments(self) -> _Moments:
        """The moments of all rows."""
        return self._compute_moments(np.arange(len(self.group_codes)))

    @cached_property
    def _offset(self) -> NDArray[np.float64]:
        """The medians of a subsample. Subtracting them avoids cancellation and does not affect the result."""
        return np.median(self.features[:: len(self.features) // 1000 + 1], axis=0).astype(float)


def _select_classes(margins: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Select the class with the highest decision value, from the margins of classes 1, 2, ... over class 0.

    ``argmax`` takes ten times as long on an axis this short.
    """
    max_margin = np.zeros_like(margins[0])
    class_codes = np.zeros(margins.shape[1:], dtype=np.uint8)
    for class_code, margin in enumerate(margins, 1):
        np.maximum(class_codes, (margin > max_margin).view(np.uint8) * np.uint8(class_code), out=class_codes)
        np.maximum(max_margin, margin, out=max_margin)
    return class_codes


def _compute_inverse_std(variance: NDArray[np.float64], mean: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute 1 / sqrt(variance), or 0 for a feature that is constant in the training rows."""
    return 1 / np.sqrt(np.where(variance > 1e-12 * mean**2, variance, np.inf))
