"""The model of a view whose scaled copy would be too large, fitted from chunks of its rows."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from eegfold.estimators.multiview.learners import (
    Fold,
    Matrix,
    Validation,
    factor_predictions,
    select_levels,
    sharpen_covariances,
    solve_at_levels,
)
from eegfold.utils.matrices import make_indicator_matrix, make_row_chunks


class ChunkedLearner:
    """Equals the primal ridge or the sparse learner, but scales the rows again in every pass.

    Parameters
    ----------
    scale_rows : callable
        Maps row indices to scaled rows of shape (n_indices, n_columns).
    n_columns : int
    training_fold : Fold
        All rows.
    is_sparse : bool

    Attributes
    ----------
    mean : ndarray of shape (n_columns,)
        The weighted mean of the scaled rows, which the model subtracts.
    """

    def __init__(
        self, scale_rows: Callable[[NDArray], Matrix], n_columns: int, training_fold: Fold, is_sparse: bool
    ) -> None:
        self._scale_rows, self._is_sparse = scale_rows, is_sparse
        total = np.zeros(n_columns)
        for chunk in make_row_chunks(len(training_fold.train), n_columns):
            total += training_fold.fractions[chunk] @ scale_rows(training_fold.train[chunk])
        self.mean = total.astype(np.float32)

    def validate(self, fold: Fold, targets: Matrix) -> Validation:
        """See ``Learner``."""
        scatter, products, mean = self._compute_moments(fold, targets)
        operator = csr_array(fold.validation)
        indices = np.unique(operator.indices)
        rows = np.tile(-self.mean - mean, (operator.shape[0], 1))
        for chunk in make_row_chunks(len(indices), len(mean)):
            rows += operator[:, indices[chunk]] @ self._scale_rows(indices[chunk])
        if self._is_sparse:
            weights = sharpen_covariances(products / fold.weights.sum())
            return Validation(rows, weights.reshape(*weights.shape[:2], -1))
        return Validation(*factor_predictions(scatter, 1, rows, products.reshape(len(mean), -1)))

    def solve(self, fold: Fold, targets: Matrix, levels: NDArray[np.intp]) -> Matrix:
        """See ``Learner``."""
        scatter, products, _ = self._compute_moments(fold, targets)
        if self._is_sparse:
            return select_levels(sharpen_covariances(products / fold.weights.sum()), levels)
        return solve_at_levels(scatter, 1, products, levels)

    def project(self, fold: Fold, X_test: Matrix) -> Matrix:
        """See ``Learner``."""
        return X_test

    def convert_to_coefficients(self, fold: Fold, solution: Matrix) -> Matrix:
        """See ``Learner``."""
        return solution

    def _compute_moments(self, fold: Fold, targets: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """Return the centred training rows' scatter matrix and products with ``targets``, and their mean."""
        n_columns, total_weight = len(self.mean), fold.weights.sum(dtype=float)
        scatter, products = np.zeros((n_columns, n_columns)), np.zeros((n_columns, *targets.shape[1:]))
        mean, target_sums = np.zeros(n_columns), np.zeros(targets.shape[1:])
        for chunk in make_row_chunks(len(fold.train), n_columns, min_rows=4000):
            rows, weights = self._scale_rows(fold.train[chunk]) - self.mean, fold.weights[chunk]
            groups, codes = np.unique(fold.group_codes[chunk], return_inverse=True)
            group_sums = make_indicator_matrix(codes, np.float32, weights) @ rows
            products += np.tensordot(group_sums.T, targets[groups], 1)
            target_sums += np.tensordot(np.bincount(codes, weights), targets[groups], 1)
            mean += weights @ rows / total_weight
            if not self._is_sparse:
                rows *= np.sqrt(weights)[:, None]
                scatter += rows.T @ rows
        scatter -= total_weight * np.outer(mean, mean)
        products -= mean[:, None, None] * target_sums
        return scatter.astype(np.float32), products.astype(np.float32), mean.astype(np.float32)
