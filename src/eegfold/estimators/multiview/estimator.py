"""The multi-view classifier and regressor."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import helmert
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from eegfold.containers.segments import View
from eegfold.estimators.multiview.learners import Matrix
from eegfold.estimators.multiview.stacking import Stacker, TrainingDesign, transform_view
from eegfold.estimators.validation import (
    BOOLEAN,
    NON_NEGATIVE_INTEGER,
    NONE,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
    validate_training_data,
)
from eegfold.features.views.tables import make_table_views
from eegfold.model_selection.inner_folds import make_label_free_splits
from eegfold.utils.matrices import make_row_chunks

_MAX_BATCH_VALUES = 5e7
"""Limits the validation predictions of all views, for one batch of permutations."""
_MAX_SCORE_VALUES = 2e6
_SPARSE_VIEW_COPIES = 8
"""The arrays of one value per column and permutation that a sparse view holds at once."""
_MIN_UNEXPLAINED_FRACTION = 0.05
"""Limits how much a near-perfect validation sharpens the probabilities."""
_MIN_LOGIT = -40
_CHANCE_EVIDENCE = 3.0
"""Without an effect, the selection among the views makes the validated R² about this over the groups."""
_MIN_SLOPE = 0.1
_STORED_ATTRIBUTES = (
    *("n_features_in_", "views_", "scaling_states_", "coefs_", "intercept_"),
    *("view_weights_", "view_correlations_"),
)


class _MultiViewModel(BaseEstimator):
    """The fit that the classifier and the regressor share. They differ in how they encode the labels."""

    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {
        "balanced": BOOLEAN,
        "logit_scale": POSITIVE_NUMBER | NONE,
        "n_target_groups": POSITIVE_INTEGER | NONE,
        "random_state": NON_NEGATIVE_INTEGER | NONE,
    }
    random_state: int | None

    def _encode_targets(self, labels: NDArray, fractions: Matrix, n_classes: int) -> Matrix:
        """Convert labels of shape (n_groups, n_labelings) to the targets of a ``Stacker``."""
        raise NotImplementedError

    def _fit_output_layer(
        self, stacker: Stacker, labels: NDArray, fractions: Matrix, n_classes: int
    ) -> tuple[NDArray, NDArray]:
        """Return the matrices (n_scores, n_outputs, n_labelings) and intercepts that give the scores."""
        raise NotImplementedError

    def _fit_labels(self, X: NDArray, labels: NDArray, n_classes: int, design: TrainingDesign | None) -> None:
        """Fit on one label per row, and keep only aggregate statistics and coefficients."""
        validate_hyperparameters(self)
        seed = self.random_state or 0
        X, rows = X.astype(np.float32, copy=False), np.arange(len(X))
        if design is None:
            views, splits = make_table_views(X.shape[1]), make_label_free_splits([rows], seed)
            design = TrainingDesign(views, np.ones(len(X)), rows, splits, rows)
        labels, fractions = labels[:, None], (design.weights / design.weights.sum()).astype(np.float32)
        stacker = Stacker(design, rows, self._encode_targets(labels, fractions, n_classes), seed)
        self.scaling_states_, coefs = [], []
        for fitted in stacker.fit_views(X):
            self.scaling_states_.append(fitted.state)
            coefs.append(
                fitted.learner.convert_to_coefficients(stacker.training_fold, fitted.solution[..., 0])
            )
        matrices, intercepts = self._fit_output_layer(stacker, labels, fractions, n_classes)
        self.views_ = [asdict(view) for view in design.views]
        self.view_weights_, self.view_correlations_ = stacker.weights[:, 0], stacker.correlations[:, 0]
        self.coefs_ = [
            (coef @ matrices[..., 0].T * weight).astype(np.float32)
            for coef, weight in zip(coefs, self.view_weights_ * stacker.target_norms, strict=True)
        ]
        self.intercept_ = intercepts[:, 0]

    def _compute_scores(self, X: ArrayLike) -> NDArray[np.float64]:
        """Compute the linear scores, of shape (n_samples, n_scores)."""
        values = validate_prediction_data(self, X).astype(np.float32, copy=False)
        scores = np.tile(self.intercept_, (len(values), 1))
        for view, state, coef in zip(self.views_, self.scaling_states_, self.coefs_, strict=True):
            for chunk in make_row_chunks(len(values), len(coef)) if coef.any() else ():
                # In double precision, a row's score hardly depends on how many rows are scored with it.
                scores[chunk] += transform_view(View(**view), state, values[chunk]).astype(
                    float
                ) @ coef.astype(float)
        return scores

    def _compute_permuted_scores(
        self,
        X: Matrix,
        group_codes: NDArray[np.int64],
        permutations: NDArray,
        X_test: Matrix,
        n_classes: int,
        design: TrainingDesign,
    ) -> Iterator[Matrix]:
        """Yield the linear scores, of shape (n_scores, n_test, batch_size), for consecutive permutations."""
        groups, codes = np.unique(group_codes, return_inverse=True)
        fractions = (np.bincount(codes, design.weights) / design.weights.sum()).astype(np.float32)
        n_rows = design.count_validation_trials() + min(len(X_test), X.shape[1])
        n_sparse_columns = max((view.stop - view.start for view in design.views if view.is_sparse), default=0)
        n_values = max(len(design.views) * n_rows, len(groups), _SPARSE_VIEW_COPIES * n_sparse_columns)
        n_values *= max(n_classes - 1, 1) * len(permutations)
        n_batches = min(int(n_values // _MAX_BATCH_VALUES) + 1, len(permutations))
        for batch in np.array_split(permutations, n_batches):
            labels = batch[:, groups].T
            targets = self._encode_targets(labels, fractions, n_classes)
            stacker = Stacker(design, codes, targets, self.random_state or 0)
            terms: list[tuple[Matrix | None, Matrix]] = []
            for fitted in stacker.fit_views(X):
                rows = fitted.learner.project(
                    stacker.training_fold, transform_view(fitted.view, fitted.state, X_test)
                )
                is_smaller = len(rows) < rows.shape[1]  # The product takes less memory than the solution.
                terms.append(
                    (None, np.tensordot(rows, fitted.solution, 1)) if is_smaller else (rows, fitted.solution)
                )
            matrices, intercepts = self._fit_output_layer(stacker, labels, fractions, n_classes)
            weights = stacker.weights * stacker.target_norms
            step = max(int(_MAX_SCORE_VALUES // (len(X_test) * len(matrices))), 8)
            for start in range(0, len(batch), step):
                part = slice(start, start + step)
                outputs: Any = 0
                for (left, right), weight in zip(terms, weights, strict=True):
                    weighted = right[..., part] * weight[part]
                    outputs += weighted if left is None else np.tensordot(left, weighted, 1)
                scores = np.einsum("cop,nop->cnp", matrices[..., part].astype(np.float32), outputs)
                yield scores + intercepts[:, None, part]


class MultiViewClassifier(ClassifierMixin, _MultiViewModel):
    """One closed-form linear model per view, stacked by non-negative ridge regression on inner folds.

    Every step before the selection is linear in the labels, so permutations share the factorizations.

    Parameters
    ----------
    balanced : bool, default=True
        Whether the probabilities assume equally frequent classes, or the frequencies of the training rows.
    random_state : int or None, default=None
        Seeds the random features, and the inner folds if ``fit`` gets no design.
    logit_scale : float or None, default=None
        The standard deviation of the logits in the inner validation. By default it follows from their skill.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    views_ : list of dict
        The fields of each ``View``.
    scaling_states_ : list of dict
    coefs_ : list of ndarray of shape (n_scaled_columns, n_classes)
    intercept_ : ndarray of shape (n_classes,)
    view_weights_, view_correlations_ : ndarray of shape (n_views,)
        Each view's stacking weight, and the correlation of its validation predictions with the targets.
    """

    stored_attributes = ("classes_", *_STORED_ATTRIBUTES)

    def __init__(
        self,
        balanced: bool = True,
        random_state: int | None = None,
        logit_scale: float | None = None,
    ) -> None:
        self.balanced = balanced
        self.random_state = random_state
        self.logit_scale = logit_scale

    def fit(self, X: ArrayLike, y: ArrayLike, design: TrainingDesign | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        design : TrainingDesign, optional
            By default, ``X`` is a feature table with independent rows.
        """
        X, y = validate_training_data(self, X, y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, but at least two are required.")
        self._fit_labels(X, codes, len(self.classes_), design)
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Predict class probabilities of shape (n_samples, n_classes)."""
        return softmax(self._compute_scores(X), axis=1)

    def predict(self, X: ArrayLike) -> NDArray:
        """Predict the most probable class."""
        class_indices = self._compute_scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    def predict_permutations(
        self,
        X: Matrix,
        group_codes: NDArray[np.int64],
        permutations: NDArray[np.uint8],
        X_test: Matrix,
        *,
        n_classes: int,
        design: TrainingDesign,
    ) -> Iterator[Matrix]:
        """Yield what ``fit`` and ``predict_proba`` would give for each permutation, selection included.

        The parameters and the batches are those of ``ShrinkageLDA.predict_permutations``.
        """
        for logits in self._compute_permuted_scores(X, group_codes, permutations, X_test, n_classes, design):
            logits = logits.astype(np.float32)
            probabilities = np.exp(np.maximum(logits - logits.max(axis=0), _MIN_LOGIT))
            yield probabilities / probabilities.sum(axis=0)

    def _encode_targets(self, labels: NDArray, fractions: Matrix, n_classes: int) -> Matrix:
        # The regression on `indicator / prior - 1` has the direction of a linear discriminant.
        priors = _compute_priors(labels, fractions, n_classes)
        basis = helmert(n_classes).astype(np.float32)
        encoded = basis.T[labels].swapaxes(1, 2) / np.take_along_axis(priors, labels, axis=0)[:, None]
        return np.ascontiguousarray(encoded - basis @ (priors > 0))

    def _fit_output_layer(
        self, stacker: Stacker, labels: NDArray, fractions: Matrix, n_classes: int
    ) -> tuple[NDArray, NDArray]:
        priors = _compute_priors(labels, fractions, n_classes)
        basis = helmert(n_classes)
        # The contrasts omit a term that all classes share, which makes the prior-weighted scores sum to 0.
        matrices = basis.T[:, :, None] - basis @ priors
        predictions, validation_labels = stacker.predict_validation(), labels[stacker.validation_groups]
        # As in a linear discriminant, a class's intercept is minus half the mean score of its own trials.
        intercepts = np.empty(priors.shape)
        for class_code, matrix in enumerate(matrices):
            is_member = (validation_labels == class_code).astype(np.float32)
            totals = (np.einsum("np,nop->op", is_member, predictions) * matrix).sum(axis=0)
            intercepts[class_code] = -0.5 * totals / np.maximum(is_member.sum(axis=0), 1)
        explained_fractions = (stacker.weights * stacker.correlations).sum(axis=0)
        gains = 1 / np.clip(1 - explained_fractions, _MIN_UNEXPLAINED_FRACTION, 1)
        if self.logit_scale is not None and len(predictions):
            logits = np.einsum("cop,nop->ncp", matrices, predictions)
            scales = (logits - logits.mean(axis=1, keepdims=True)).var(axis=0).mean(axis=0) ** 0.5
            gains = np.divide(self.logit_scale, scales, out=gains, where=scales > 0)
        intercepts *= gains
        if not self.balanced:
            intercepts += np.log(np.maximum(priors, 1e-30))
        return matrices * gains, np.where(priors > 0, intercepts, -np.inf)


class MultiViewRegressor(RegressorMixin, _MultiViewModel):
    """``MultiViewClassifier`` for a continuous target, with the same attributes apart from ``classes_``.

    Predictions are limited to ``target_range_``, the training targets' range widened by a tenth on each side,
    because a linear model of a few subjects can extrapolate without bound for a new one.

    Parameters
    ----------
    random_state : int or None, default=None
    n_target_groups : int or None, default=None
        The number of groups, such as subjects, that each carry one value. Predictions are shrunk towards the
        mean where so few could give the validated skill by chance. By default, each trial is a group.
    """

    stored_attributes = ("target_range_", *_STORED_ATTRIBUTES)

    def __init__(self, random_state: int | None = None, n_target_groups: int | None = None) -> None:
        self.random_state = random_state
        self.n_target_groups = n_target_groups

    def fit(self, X: ArrayLike, y: ArrayLike, design: TrainingDesign | None = None) -> Self:
        """Fit the model; see ``MultiViewClassifier.fit``."""
        values, targets = validate_data(self, X, y, dtype=(np.float32, np.float64), y_numeric=True)
        self._fit_labels(values, targets.astype(float), 1, design)
        self.target_range_ = _compute_target_range(targets)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Predict the target, of shape (n_samples,)."""
        return np.clip(self._compute_scores(X)[:, 0], *self.target_range_)

    def predict_permutations(
        self,
        X: Matrix,
        group_codes: NDArray[np.int64],
        permutations: NDArray[np.floating],
        X_test: Matrix,
        *,
        design: TrainingDesign,
        n_classes: int = 0,
    ) -> Iterator[Matrix]:
        """Yield the predictions, of shape (1, n_test, batch_size), for each row of permuted targets."""
        limits, start = _compute_target_range(permutations[:, np.unique(group_codes)].T), 0
        for scores in self._compute_permuted_scores(X, group_codes, permutations, X_test, 1, design):
            yield np.clip(scores, *limits[:, start : start + scores.shape[2]])
            start += scores.shape[2]

    def _encode_targets(self, labels: NDArray, fractions: Matrix, n_classes: int) -> Matrix:
        means, scales = _compute_moments(labels, fractions)
        return np.ascontiguousarray((labels - means) / scales, np.float32)[:, None]

    def _fit_output_layer(
        self, stacker: Stacker, labels: NDArray, fractions: Matrix, n_classes: int
    ) -> tuple[NDArray, NDArray]:
        means, scales = _compute_moments(labels, fractions)
        n_groups = min(len(stacker.validation_groups), self.n_target_groups or np.inf)
        evidence = n_groups * (stacker.weights * stacker.correlations).sum(axis=0)
        slopes = np.maximum(1 - _CHANCE_EVIDENCE / np.maximum(evidence, _CHANCE_EVIDENCE), _MIN_SLOPE)
        return (slopes * scales)[None, None], means[None]


def _compute_target_range(targets: NDArray) -> NDArray[np.float64]:
    """Compute the lower and upper limit of the predictions from targets of shape (n_groups, ...)."""
    low, high = targets.min(axis=0).astype(float), targets.max(axis=0).astype(float)
    return np.array([low - (high - low) / 10, high + (high - low) / 10])


def _compute_priors(labels: NDArray, fractions: Matrix, n_classes: int) -> Matrix:
    """Compute the weighted class frequencies of each labeling, of shape (n_classes, n_labelings)."""
    return np.stack([fractions @ (labels == class_code) for class_code in range(n_classes)])


def _compute_moments(targets: NDArray, fractions: Matrix) -> tuple[NDArray, NDArray]:
    """Compute the weighted mean and standard deviation of each labeling. A constant gets a deviation of 1."""
    means = np.average(targets.astype(float), axis=0, weights=fractions)
    stds = np.sqrt(fractions @ (targets - means) ** 2)
    return means, np.where(stds > 1e-12 * np.abs(means), stds, 1)
