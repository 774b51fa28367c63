"""Closed-form linear models of one view, for many targets at once.

A target is one labelling of the groups: the true one, or a permutation. ``targets`` arrays have the shape
(n_groups, n_outputs, n_labelings). Every factorization is shared between the labelings.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import sposv
from scipy.sparse import csr_array

from eegfold.containers.segments import View

type Matrix = NDArray[np.float32]

PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)
"""The ridge penalties, relative to the mean eigenvalue of the Gram matrix."""
_MAX_DENSE_VALUES = 10_000
MAX_SOLVE_SIZE = 1200
_BLOCK_SIZE = 512
"""A view with more rows and columns than ``MAX_SOLVE_SIZE`` is fitted in blocks of this many columns, whose
predictions are added. That keeps the time linear in both."""


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows on which a model is fitted, and those on which it is validated.

    Attributes
    ----------
    train : ndarray of shape (n_train,)
    weights : ndarray of shape (n_train,), float32
    group_codes : ndarray of shape (n_train,)
        The row of ``targets`` for each training row.
    n_groups : int
    validation : array of shape (n_validation_trials, n_rows), or None
        Averages the rows of each validation trial.
    """

    train: NDArray[np.integer]
    weights: Matrix
    group_codes: NDArray[np.integer]
    n_groups: int
    validation: Any = None

    @cached_property
    def fractions(self) -> Matrix:
        """``weights``, with a sum of 1."""
        return self.weights / self.weights.sum()

    @cached_property
    def group_sums(self) -> Any:
        """The array of shape (n_groups, n_train) that adds the weighted training rows of each group."""
        columns = np.arange(len(self.train))
        return make_operator(self.weights, self.group_codes, columns, (self.n_groups, len(columns)))


def make_operator(values: NDArray, rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> Any:
    """Make a float32 matrix from its non-zero entries. It is sparse unless that would be slower."""
    if shape[0] * shape[1] > _MAX_DENSE_VALUES:
        return csr_array((values.astype(np.float32), (rows, columns)), shape=shape)
    matrix = np.zeros(shape, np.float32)
    matrix[rows, columns] = values
    return matrix


class Validation:
    """The predictions ``rows @ weights`` for one fold's validation trials, at every level of regularization.

    If there are fewer weights than trials, only the selected level's predictions are ever formed.

    Parameters
    ----------
    rows : ndarray of shape (n_trials, n_basis), or None for the identity
    weights : ndarray of shape (n_levels, n_basis, n_outputs * n_labelings)
    """

    def __init__(self, rows: Matrix | None, weights: Matrix) -> None:
        if rows is not None and len(rows) <= 2 * rows.shape[1]:
            weights = rows @ weights
            rows = None
        self._rows, self._weights = rows, weights

    def compute_moments(self, targets: Matrix) -> Matrix:
        """Sum the squared predictions and their products with ``targets``, as (2, n_levels, n_columns)."""
        rows, weights = self._rows, self._weights
        targets = targets.reshape(len(targets), -1)
        images, targets = (weights, targets) if rows is None else (rows.T @ rows @ weights, rows.T @ targets)
        return np.array(
            [np.einsum("lkc,lkc->lc", weights, images), np.einsum("lkc,kc->lc", weights, targets)]
        )

    def combine_levels(self, factors: Matrix) -> Matrix:
        """Add the levels with ``factors`` of shape (n_levels, n_columns), giving (n_trials, n_columns)."""
        weights = np.einsum("lkc,lc->kc", self._weights, factors)
        return weights if self._rows is None else self._rows @ weights


class Learner(Protocol):
    """A linear model with ``len(PENALTIES)`` levels of regularization, on fixed rows ``X``."""

    def validate(self, fold: Fold, targets: Matrix) -> Validation:
        """Fit on the training rows of ``fold``, and predict its validation trials."""

    def solve(self, fold: Fold, targets: Matrix, levels: NDArray[np.intp]) -> Matrix:
        """Fit each labeling at its level, giving the shape (n_basis, n_outputs, n_labelings)."""

    def project(self, fold: Fold, X_test: Matrix) -> Matrix:
        """Map centred rows to the basis of ``solve``, giving the shape (n_test, n_basis)."""

    def convert_to_coefficients(self, fold: Fold, solution: Matrix) -> Matrix:
        """Convert one labeling's solution, of shape (n_basis, n_outputs), to weights of the columns."""


def make_learner(view: View, X: Matrix) -> Learner:
    """Choose the cheapest form of the model for ``X``, whose weighted column means must be 0."""
    n_rows, n_columns = X.shape
    if view.is_sparse:
        return _SparseLearner(X)
    if n_rows < n_columns and n_rows <= MAX_SOLVE_SIZE:
        return _DualRidge(X)
    return _PrimalRidge(X, 1 if n_columns <= MAX_SOLVE_SIZE else -(-n_columns // _BLOCK_SIZE))


class _DualRidge:
    """Ridge regression on the Gram matrix of the rows."""

    def __init__(self, X: Matrix) -> None:
        self.X, self.gram = X, X @ X.T

    def validate(self, fold: Fold, targets: Matrix) -> Validation:
        kernel, means = self._center_kernel(fold)
        cross_kernel = (fold.validation @ self.gram)[:, fold.train] - means
        cross_kernel -= (cross_kernel @ fold.fractions)[:, None]
        return Validation(
            *factor_predictions(kernel, 1 / fold.weights, cross_kernel, self._center_targets(fold, targets))
        )

    def solve(self, fold: Fold, targets: Matrix, levels: NDArray[np.intp]) -> Matrix:
        centered = self._center_targets(fold, targets).reshape(-1, *targets.shape[1:])
        return solve_at_levels(self._center_kernel(fold)[0], 1 / fold.weights, centered, levels)

    def project(self, fold: Fold, X_test: Matrix) -> Matrix:
        return X_test @ self.X.T

    def convert_to_coefficients(self, fold: Fold, solution: Matrix) -> Matrix:
        return self.X.T @ solution

    def _center_kernel(self, fold: Fold) -> tuple[Matrix, Matrix]:
        """Return the Gram matrix of the training rows around their mean, and its former column means."""
        kernel = self.gram[fold.train][:, fold.train]
        means = fold.fractions @ kernel
        return kernel - means - means[:, None] + means @ fold.fractions, means

    @staticmethod
    def _center_targets(fold: Fold, targets: Matrix) -> Matrix:
        rows = targets.reshape(len(targets), -1)[fold.group_codes]
        return rows - fold.fractions @ rows


class _ColumnLearner:
    """The parts of a learner whose solutions are weights of the columns."""

    def __init__(self, X: Matrix) -> None:
        self.X = X

    def project(self, fold: Fold, X_test: Matrix) -> Matrix:
        return X_test

    def convert_to_coefficients(self, fold: Fold, solution: Matrix) -> Matrix:
        return solution

    def _center_rows(self, fold: Fold, columns: slice = slice(None)) -> tuple[Matrix, Matrix, Matrix]:
        """Return the centred training rows times their root weights, their group sums, and their mean."""
        rows = self.X[fold.train, columns]
        mean = fold.fractions @ rows
        rows -= mean
        group_sums = fold.group_sums @ rows
        rows *= np.sqrt(fold.weights)[:, None]
        return rows, group_sums, mean


class _PrimalRidge(_ColumnLearner):
    """Ridge regression on the scatter matrix of the columns, or on its diagonal blocks."""

    def __init__(self, X: Matrix, n_blocks: int) -> None:
        super().__init__(X)
        edges = np.linspace(0, X.shape[1], n_blocks + 1).astype(int)
        self.blocks = [slice(*limits) for limits in pairwise(edges)]

    def validate(self, fold: Fold, targets: Matrix) -> Validation:
        flat_targets = targets.reshape(len(targets), -1)
        validation_rows = fold.validation @ self.X
        predictions: Any = 0
        for columns in self.blocks:
            rows, group_sums, mean = self._center_rows(fold, columns)
            # With few groups, such as stimuli, it is cheaper to solve for each group's indicator first.
            has_few_groups = fold.n_groups < min(len(mean), flat_targets.shape[1])
            right = group_sums.T if has_few_groups else group_sums.T @ flat_targets
            left, weights = factor_predictions(rows.T @ rows, 1, validation_rows[:, columns] - mean, right)
            if left is not None and (has_few_groups or len(self.blocks) > 1):
                weights = left @ weights
                left = None
            weights = weights @ flat_targets if has_few_groups else weights
            predictions = weights if len(self.blocks) == 1 else predictions + weights
        return Validation(left, predictions)

    def solve(self, fold: Fold, targets: Matrix, levels: NDArray[np.intp]) -> Matrix:
        solutions = []
        for columns in self.blocks:
            rows, group_sums, _ = self._center_rows(fold, columns)
            solutions.append(
                solve_at_levels(rows.T @ rows, 1, np.tensordot(group_sums.T, targets, 1), levels)
            )
        return np.concatenate(solutions)


class _SparseLearner(_ColumnLearner):
    """Weights each column by its covariance with the target, and suppresses all but the strongest.

    At level ``k``, a weight is multiplied by its squared size relative to the largest, to the power ``2**k``.
    """

    def validate(self, fold: Fold, targets: Matrix) -> Validation:
        _, group_sums, mean = self._center_rows(fold)
        weights = self._sharpen(group_sums, fold, targets)
        return Validation(fold.validation @ self.X - mean, weights.reshape(*weights.shape[:2], -1))

    def solve(self, fold: Fold, targets: Matrix, levels: NDArray[np.intp]) -> Matrix:
        return select_levels(self._sharpen(self._center_rows(fold)[1], fold, targets), levels)

    @staticmethod
    def _sharpen(group_sums: Matrix, fold: Fold, targets: Matrix) -> Matrix:
        return sharpen_covariances(np.tensordot(group_sums.T / fold.weights.sum(), targets, 1))


def sharpen_covariances(covariances: Matrix) -> Matrix:
    """Convert covariances of shape (n_columns, n_outputs, n_labelings) to a stack of each level's weights."""
    ratios = np.einsum("kop,kop->kp", covariances, covariances)[:, None]
    ratios /= np.maximum(ratios.max(axis=0), 1e-30)
    weights = np.empty((len(PENALTIES), *covariances.shape), np.float32)
    for level_weights in weights:
        ratios *= ratios > 1e-4  # Subnormal numbers would make the products very slow.
        np.multiply(covariances, ratios, out=level_weights)
        ratios *= ratios
    return weights


def select_levels(weights: Matrix, levels: NDArray[np.intp]) -> Matrix:
    """Take each labeling's level from ``weights`` of shape (n_levels, n_columns, n_outputs, n_labelings)."""
    is_selected = np.arange(len(weights))[:, None] == levels
    return np.einsum("lkop,lp->kop", weights, is_selected.astype(np.float32))


def _solve_penalized(gram: Matrix, diagonal: Any, penalties: Sequence[float], right: Matrix) -> Matrix:
    """Stack the solutions of ``(gram + penalty * mean eigenvalue * diag(diagonal)) @ x = right``."""
    size = len(gram)
    increment = max(float(gram.trace()) / size, 1e-12) * diagonal
    # For many columns, a product with the inverse is several times as fast as the triangular solves.
    uses_inverse = right.shape[1] > 2 * size
    columns = np.asfortranarray(np.eye(size, dtype=np.float32) if uses_inverse else right)
    solutions = np.empty((len(penalties), *columns.shape), np.float32)
    for index, penalty in enumerate(penalties):
        system = gram.copy()
        system.reshape(-1)[:: size + 1] += penalty * increment
        # SciPy's wrappers take longer than a small solve. The transpose has the order that LAPACK overwrites.
        _, solution, status = sposv(system.T, columns, lower=True, overwrite_a=True)
        # The factorization fails only if the Gram matrix is rounding noise, as for a constant view.
        solutions[index] = 0 if status else solution
    return solutions @ right if uses_inverse else solutions


def factor_predictions(
    gram: Matrix, diagonal: Any, left: Matrix, right: Matrix
) -> tuple[Matrix | None, Matrix]:
    """Factor ``left @ inverse @ right`` for a ``Validation``, solving for the cheaper side."""
    if len(left) < min(right.shape[1], 2 * len(gram)):
        operators = _solve_penalized(gram, diagonal, PENALTIES, left.T).mT.reshape(-1, len(gram))
        return None, (operators @ right).reshape(len(PENALTIES), len(left), -1)
    return left, _solve_penalized(gram, diagonal, PENALTIES, right)


def solve_at_levels(gram: Matrix, diagonal: Any, right: Matrix, levels: NDArray[np.intp]) -> Matrix:
    """Solve for each labeling of ``right``, of shape (n, n_outputs, n_labelings), at its own penalty."""
    solution = np.empty_like(right)
    for level in set(levels.tolist()):
        indices = np.flatnonzero(levels == level)
        selected = np.take(right, indices, axis=2)
        [solved] = _solve_penalized(gram, diagonal, [PENALTIES[level]], selected.reshape(len(right), -1))
        solution[..., indices] = solved.reshape(selected.shape)
    return solution
