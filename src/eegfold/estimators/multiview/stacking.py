"""Selecting each view's regularization and weight by inner validation, for many labelings at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.segments import View
from eegfold.containers.split import Split
from eegfold.estimators.multiview.chunked import ChunkedLearner
from eegfold.estimators.multiview.learners import (
    MAX_SOLVE_SIZE,
    PENALTIES,
    Fold,
    Learner,
    Matrix,
    make_learner,
    make_operator,
)
from eegfold.estimators.multiview.scaling import (
    ScalingState,
    apply_scaling,
    count_scaled_columns,
    fit_scaling,
)
from eegfold.estimators.resources import MAX_SCALED_VIEW_VALUES

_STACKING_PENALTY = 0.1
"""The ridge penalty on the weight of the best view, for predictions of unit norm. That of another view is
higher by the squared ratio of their correlations, so that many weak views do not dilute a strong one."""
_FALLBACK_WEIGHT = 1e-4
"""The weight of every view if none correlates positively with the validation targets."""
_MIN_RELATIVE_NORM = 1e-5
_N_SWEEPS = 15
_CACHE_VALUES = 500_000
"""A block of this many predictions stays in the processor's cache."""
_MAX_VALIDATION_TRIALS = 800
"""Per inner fold. Further folds are skipped once as many trials are validated, in at least two folds."""


@dataclass(frozen=True, eq=False)
class TrainingDesign:
    """What the multi-view model must know of its training rows, apart from their labels.

    Attributes
    ----------
    views : sequence of View
    weights : ndarray of shape (n_rows,)
        The number of windows in each row.
    trial_codes : ndarray of shape (n_rows,)
        Validation averages the rows of a trial.
    splits : sequence of Split
        The inner folds. They must not depend on the labels, so that they are valid for permuted ones.
    window_indices : ndarray of shape (n_rows,)
        A training window of each row, which gives its label.
    """

    views: Sequence[View]
    weights: NDArray
    trial_codes: NDArray[np.integer]
    splits: Sequence[Split]
    window_indices: NDArray[np.intp]

    def count_validation_trials(self) -> int:
        """Return an upper limit of the number of trials on which a ``Stacker`` validates."""
        n_trials = sum(len(np.unique(self.trial_codes[split.test])) for split in self.splits)
        return min(n_trials, 2 * _MAX_VALIDATION_TRIALS)


@dataclass(frozen=True, eq=False)
class FittedView:
    """One view's model, for every labeling.

    Attributes
    ----------
    view : View
    state : dict of str to ndarray
        The result of ``fit_scaling``, and ``mean``, which centres the scaled columns.
    learner : Learner
    solution : ndarray of shape (n_basis, n_outputs, n_labelings)
        Scaled such that the validation predictions have unit norm.
    """

    view: View
    state: ScalingState
    learner: Learner
    solution: Matrix


def transform_view(view: View, state: ScalingState, X: Matrix) -> Matrix:
    """Select, scale and centre the columns of ``view``, with the ``state`` of a ``FittedView``."""
    scaled = apply_scaling(view, state, X[:, view.columns])
    scaled -= state["mean"]
    return scaled


class Stacker:
    """Fits a linear model per view, and combines them by non-negative ridge regression.

    Each view's regularization is the one whose validation predictions correlate best with the targets.

    Parameters
    ----------
    design : TrainingDesign
    group_codes : ndarray of shape (n_rows,)
        The row of ``targets`` for each training row.
    targets : ndarray of shape (n_groups, n_outputs, n_labelings), float32
        With a weighted mean of 0 over the training rows.
    seed : int

    Attributes
    ----------
    training_fold : Fold
        All rows.
    validation_groups : ndarray of shape (n_validation_trials,)
        The group of each validation trial.
    """

    def __init__(
        self, design: TrainingDesign, group_codes: NDArray[np.integer], targets: Matrix, seed: int
    ) -> None:
        self._design, self._targets, self._seed = design, targets, seed
        weights = (design.weights / np.mean(design.weights)).astype(np.float32)
        self.training_fold = Fold(np.arange(len(weights)), weights, group_codes, len(targets))
        self._folds: list[Fold] = []
        first_rows = [np.empty(0, np.intp)]
        for split in design.splits:
            if len(self._folds) >= 2 and sum(map(len, first_rows)) >= _MAX_VALIDATION_TRIALS:
                break
            _, firsts, codes = np.unique(
                design.trial_codes[split.test], return_index=True, return_inverse=True
            )
            fractions = weights[split.test] / np.bincount(codes, weights[split.test])[codes]
            means = make_operator(fractions, codes, split.test, (len(firsts), len(weights)))
            kept = np.random.default_rng(seed).permutation(len(firsts))[:_MAX_VALIDATION_TRIALS]
            train = split.train
            self._folds.append(Fold(train, weights[train], group_codes[train], len(targets), means[kept]))
            first_rows.append(split.test[firsts[kept]])
        self._fold_rows = [slice(*limits) for limits in pairwise(accumulate(map(len, first_rows)))]
        self.validation_groups = group_codes[np.concatenate(first_rows)]
        self._validation_targets = targets[self.validation_groups]
        self._predictions = np.zeros((len(design.views), *self._validation_targets.shape), np.float32)

    def fit_views(self, X: Matrix) -> Iterator[FittedView]:
        """Fit the views one by one, so that only one scaled copy is in memory. Exhaust this first."""
        for index, view in enumerate(self._design.views):
            state = fit_scaling(view, X, np.random.default_rng(self._seed))
            scale_rows = partial(_scale_rows, view, state, X)
            n_columns = count_scaled_columns(state)
            learner: Learner
            if self._folds and n_columns <= MAX_SOLVE_SIZE and len(X) * n_columns > MAX_SCALED_VIEW_VALUES:
                chunked_learner = ChunkedLearner(scale_rows, n_columns, self.training_fold, view.is_sparse)
                learner, state["mean"] = chunked_learner, chunked_learner.mean
            else:
                scaled = scale_rows(slice(None))
                state["mean"] = self.training_fold.fractions @ scaled
                scaled -= state["mean"]
                learner = make_learner(view, scaled)
            levels, norms = self._select_levels(learner, index)
            solution = learner.solve(self.training_fold, self._targets, levels)
            if not norms.all() and not isinstance(learner, ChunkedLearner):
                # Nothing was validated, so the training predictions give the scale.
                fitted = np.tensordot(learner.project(self.training_fold, scaled), solution, 1)
                norms = np.where(norms > 0, norms, _compute_norms(fitted))
            yield FittedView(view, state, learner, solution * _invert(norms))

    @cached_property
    def correlations(self) -> Matrix:
        """The uncentred correlation of each view with the validation targets, (n_views, n_labelings)."""
        products = np.einsum("vnop,nop->vp", self._predictions, self._validation_targets)
        return products * _invert(self.target_norms)

    @cached_property
    def target_norms(self) -> Matrix:
        """The norm of the validation targets of each labeling, or of all targets without inner folds."""
        return _compute_norms(self._validation_targets if self._folds else self._targets)

    @cached_property
    def weights(self) -> Matrix:
        """The weight of each view, of shape (n_views, n_labelings), for targets of unit norm."""
        n_views, *_, n_labelings = self._predictions.shape
        flat = self._predictions.reshape(n_views, -1, n_labelings)
        gram = np.zeros((n_views, n_views, n_labelings), np.float32)
        step = max(_CACHE_VALUES // (n_views * n_labelings), 1)
        for start in range(0, flat.shape[1], step):
            block = flat[:, start : start + step]
            for index in range(n_views):
                gram[index, index:] += np.einsum("np,vnp->vp", block[index], block[index:])
        rows, columns = np.tril_indices(n_views, -1)
        gram[rows, columns] = gram[columns, rows]
        weights = np.zeros_like(self.correlations)
        best = np.maximum(self.correlations.max(axis=0), 1e-6)
        penalties = _STACKING_PENALTY * (best / np.maximum(self.correlations, 1e-3 * best)) ** 2
        for _ in range(_N_SWEEPS):
            for index in range(n_views):
                gradient = self.correlations[index] - (gram[index] * weights).sum(axis=0)
                change = (gradient - penalties[index] * weights[index]) / (1 + penalties[index])
                weights[index] = np.maximum(weights[index] + change, 0)
        # The penalty is there to spread the weights, so its shrinkage of their sum is undone.
        slopes = (weights * self.correlations).sum(axis=0) * _invert(
            np.einsum("vp,vwp,wp->p", weights, gram, weights)
        )
        return np.where(weights.any(axis=0), weights * slopes, np.float32(_FALLBACK_WEIGHT))

    def predict_validation(self) -> Matrix:
        """Combine the views' validation predictions, giving the shape (n_trials, n_outputs, n_labelings)."""
        return np.einsum("vnop,vp->nop", self._predictions, self.weights * self.target_norms)

    def _select_levels(self, learner: Learner, view_index: int) -> tuple[NDArray[np.intp], Matrix]:
        """Store the best validation predictions at unit norm, and return their levels and former norms."""
        n_labelings = self._targets.shape[2]
        if not self._folds:
            return np.full(n_labelings, len(PENALTIES) // 2), np.zeros(n_labelings, np.float32)
        n_outputs = self._targets.shape[1]
        validations = [learner.validate(fold, self._targets) for fold in self._folds]
        moments: Any = sum(
            validation.compute_moments(self._validation_targets[rows])
            for validation, rows in zip(validations, self._fold_rows, strict=True)
        )
        squares, products = moments.reshape(2, len(PENALTIES), n_outputs, n_labelings).sum(axis=2)
        norms = np.sqrt(np.maximum(squares, 0))
        # Inner folds with a constant target predict only rounding errors, which must not be amplified.
        norms *= norms > _MIN_RELATIVE_NORM * self.target_norms
        levels = (products * _invert(norms)).argmax(axis=0)
        factors = np.tile((np.arange(len(PENALTIES))[:, None] == levels) * _invert(norms), n_outputs)
        for validation, rows in zip(validations, self._fold_rows, strict=True):
            predictions = validation.combine_levels(factors)
            self._predictions[view_index, rows] = predictions.reshape(-1, n_outputs, n_labelings)
        return levels, norms[levels, np.arange(n_labelings)]


def _scale_rows(view: View, state: ScalingState, X: Matrix, rows: slice | NDArray) -> Matrix:
    """Scale the columns of ``view`` in ``X[rows]``, without centring them."""
    return apply_scaling(
        view, state, X[:, view.start : view.stop][rows] if view.indices is None else X[rows][:, view.columns]
    )


def _compute_norms(values: Matrix) -> Matrix:
    """Compute the Frobenius norm of each labeling in an array of shape (n, n_outputs, n_labelings)."""
    return np.sqrt(np.einsum("nop,nop->p", values, values))


def _invert(values: Matrix) -> Matrix:
    """Return ``1 / values``, and 0 for a value that is 0 up to rounding."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 1e-12)
