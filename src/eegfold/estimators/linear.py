"""Linear classifiers with solvers suited to strongly correlated EEG features."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite

from eegfold.estimators.lda_permutations import predict_lda_permutations
from eegfold.estimators.validation import (
    FRACTION,
    NONE,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
    validate_sample_weight,
    validate_training_data,
)
from eegfold.utils.matrices import compute_group_means, make_row_chunks

_MIN_LOGIT = -40
"""Much lower logits exponentiate to subnormal numbers, which slow a matrix product a hundredfold."""
_MAX_LOSS_TOLERANCE = 1e-9
_MIN_PROJECTION_RATIO = 1.5
"""With fewer features per sample, the QR decomposition takes longer than it saves."""


class SoftmaxClassifier(ClassifierMixin, BaseEstimator):
    """Base class for classifiers whose probabilities are the softmax of a linear function.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features)
        Unlike in scikit-learn, it has one row per class for two classes too.
    intercept_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    """

    classes_: NDArray
    coef_: NDArray[np.float64]
    intercept_: NDArray[np.float64]

    def decision_function(self, X: NDArray) -> NDArray:
        """Return logits of shape (n_samples, n_classes), or for two classes the log-odds of the second."""
        logits = self._compute_logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: NDArray) -> NDArray:
        """Return class probabilities of shape (n_samples, n_classes)."""
        return softmax(self._compute_logits(X), axis=1)

    def predict(self, X: NDArray) -> NDArray:
        """Return the most probable class of each sample."""
        class_indices = self._compute_logits(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _compute_logits(self, X: NDArray) -> NDArray:
        """Apply the linear function in the precision of the features."""
        features = self._extract_features(X)
        return features @ self.coef_.T.astype(features.dtype) + self.intercept_

    def _extract_features(self, X: NDArray) -> NDArray:
        """Validate ``X`` and return the matrix to which ``coef_`` applies."""
        return validate_prediction_data(self, X)


class WhitenedLogisticRegression(SoftmaxClassifier):
    """L2-penalised multinomial logistic regression, optimised in whitened coordinates.

    The optimum is that of scikit-learn's ``LogisticRegression(alpha=1 / C)``. Neighbouring channels and
    bands are strongly correlated, so plain L-BFGS needs hundreds of iterations. Preconditioning with the
    Cholesky factor of ``X.T @ X`` leaves the objective unchanged and needs a few dozen for centred features.

    A fit that does not converge is reported as a finding.

    Parameters
    ----------
    C : float
        Inverse of the regularisation strength.
    max_iter : int
        Maximum number of L-BFGS iterations.
    tol : float
        Tolerance for the largest component of the gradient in whitened coordinates.

    Attributes
    ----------
    n_iter_ : int
        The number of iterations run. See ``SoftmaxClassifier`` for the other attributes.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (
        "classes_",
        "n_features_in_",
        "coef_",
        "intercept_",
        "n_iter_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {
        "C": POSITIVE_NUMBER,
        "max_iter": POSITIVE_INTEGER,
        "tol": POSITIVE_NUMBER,
    }

    def __init__(self, C: float = 1.0, max_iter: int = 1000, tol: float = 1e-4) -> None:
        self.C = C
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: NDArray, y: NDArray, sample_weight: NDArray | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The solver computes in its precision, float32 or float64.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional

        Warns
        -----
        ConvergenceWarning
            If the solver stops before it converges.
        """
        validate_hyperparameters(self)
        X, y = validate_training_data(self, X, y)
        return self._fit_features(X, y, sample_weight)

    def _fit_features(self, X: NDArray, y: NDArray, sample_weight: NDArray | None) -> Self:
        """Minimise the penalised log loss for a validated feature matrix."""
        self.classes_, labels = np.unique(y, return_inverse=True)
        sample_weight = validate_sample_weight(sample_weight, len(X))
        if sample_weight is None:
            sample_weight = np.ones(len(X))
        basis = None
        if X.shape[1] > _MIN_PROJECTION_RATIO * len(X):
            X, basis = _project_onto_row_space(X)

        loss = _WhitenedLogLoss(X, labels, len(self.classes_), sample_weight, self.C)
        options = {
            "maxiter": self.max_iter,
            "gtol": self.tol,
            "ftol": min(_MAX_LOSS_TOLERANCE, 10 * self.tol**2),
        }
        result = minimize(loss, np.zeros(loss.n_params), jac=True, method="L-BFGS-B", options=options)
        self._check_convergence(result)

        coef, self.intercept_ = loss.unpack_params(result.x)
        self.coef_ = coef.T if basis is None else coef.T @ basis.T
        self.n_iter_ = result.nit
        return self

    def _check_convergence(self, result: Any) -> None:
        """Emit ConvergenceWarning if the ``OptimizeResult`` of L-BFGS is not an optimum."""
        if result.success:
            return
        if result.nit >= self.max_iter:
            cause = f"within max_iter={self.max_iter} iterations. Increase max_iter or decrease C"
        elif np.abs(result.jac).max() > 100 * self.tol:
            # With a smaller gradient, the line search has only reached the rounding error of the loss.
            cause = f"to tol={self.tol:g}, as the line search failed. Increase tol or decrease C"
        else:
            return
        message = f"Logistic regression did not converge {cause} (now {self.C:g})."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


class _WhitenedLogLoss:
    """The penalised multinomial log loss, as a function of the intercepts and whitened coefficients."""

    def __init__(self, X: NDArray, labels: NDArray, n_classes: int, sample_weight: NDArray, C: float) -> None:
        n_samples, n_features = X.shape
        self.X, self.labels, self.n_classes = X, labels, n_classes
        self.n_params = (n_features + 1) * n_classes
        self.sample_indices = np.arange(n_samples)
        self.weights = (sample_weight / sample_weight.sum()).astype(X.dtype)
        # For two classes the softmax rows are ±w/2 of scikit-learn's single row w, which doubles the penalty.
        self.penalty = (2 if n_classes == 2 else 1) / (C * sample_weight.sum())

        hessian = (X.T @ X).astype(float) / (n_samples * n_classes)
        # The lower bound keeps float32 rounding from making a singular matrix indefinite.
        hessian[np.diag_indices(n_features)] += max(self.penalty, 1e-6 * np.trace(hessian))
        self.cholesky_factor = cholesky(hessian, lower=True, overwrite_a=True, check_finite=False)

    def unpack_params(self, params: NDArray) -> tuple[NDArray, NDArray]:
        """Return the coefficients, of shape (n_features, n_classes), and the intercepts."""
        whitened_coef = params[self.n_classes :].reshape(-1, self.n_classes)
        coef = solve_triangular(
            self.cholesky_factor, whitened_coef, lower=True, trans="T", check_finite=False
        )
        return coef, params[: self.n_classes]

    def __call__(self, params: NDArray) -> tuple[float, NDArray]:
        """Return the loss and its gradient."""
        X, weights = self.X, self.weights
        coef, intercept = self.unpack_params(params)
        logits = coef.T.astype(X.dtype) @ X.T + intercept[:, None].astype(X.dtype)
        logits -= logits.max(axis=0)
        true_logits = logits[self.labels, self.sample_indices]
        exponentials = np.exp(np.maximum(logits, _MIN_LOGIT, out=logits), out=logits)
        normalizers = exponentials.sum(axis=0)
        loss = np.sum((np.log(normalizers) - true_logits) * weights, dtype=float)
        loss += self.penalty / 2 * np.sum(coef**2)

        residuals = np.multiply(exponentials, weights / normalizers, out=exponentials)
        residuals[self.labels, self.sample_indices] -= weights
        coef_gradient = (residuals @ X).T + self.penalty * coef
        whitened_gradient = solve_triangular(
            self.cholesky_factor, coef_gradient, lower=True, check_finite=False
        )
        return loss, np.concatenate([residuals.sum(axis=1, dtype=float), whitened_gradient.ravel()])


class ShrinkageLDA(SoftmaxClassifier):
    """Linear discriminant analysis with one pooled, shrunk covariance matrix.

    The covariance is ``(1 - shrinkage) * S + shrinkage * trace(S) / n_features * I``, where ``S`` is the
    pooled within-class covariance of the features divided by their within-class standard deviations.
    scikit-learn's ``LinearDiscriminantAnalysis`` instead shrinks one covariance per class and solves by SVD.

    Parameters
    ----------
    shrinkage : float or None
        In the range [0, 1]. None estimates it as in Ledoit and Wolf (2004).

    Attributes
    ----------
    shrinkage_ : float
        The shrinkage used. See ``SoftmaxClassifier`` for the other attributes.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (
        "classes_",
        "n_features_in_",
        "coef_",
        "intercept_",
        "shrinkage_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {"shrinkage": FRACTION | NONE}

    def __init__(self, shrinkage: float | None = None) -> None:
        self.shrinkage = shrinkage

    def fit(self, X: NDArray, y: NDArray) -> Self:
        """Fit the model to ``X`` of shape (n_samples, n_features) and labels ``y`` of shape (n_samples,)."""
        validate_hyperparameters(self)
        X, y = validate_training_data(self, X, y, check_finite=False)
        self.classes_, labels, class_counts = np.unique(y, return_inverse=True, return_counts=True)
        n_samples, n_features = X.shape
        means = compute_group_means(X, labels)
        if not np.isfinite(means).all():  # This saves a pass over X.
            assert_all_finite(X, input_name="X")

        # Without this scaling, shrinkage would suppress the features that separate the classes.
        stds = _compute_within_class_stds(X, means, labels)
        scale: NDArray | float = stds
        basis = None
        if n_features > n_samples:
            X, basis = _project_onto_row_space(X / stds)
            means, scale = compute_group_means(X, labels), 1
        covariance, fourth_moment = _compute_pooled_moments(X, means, labels, scale)
        means = means / scale

        mean_variance = np.trace(covariance) / n_features
        if self.shrinkage is None:
            squared_norm = np.sum(covariance**2)
            estimation_error = (fourth_moment - squared_norm) / n_samples
            distance_to_target = max(squared_norm - n_features * mean_variance**2, 1e-30)
            self.shrinkage_ = float(np.clip(estimation_error / distance_to_target, 0, 1))
        else:
            self.shrinkage_ = self.shrinkage
        covariance *= 1 - self.shrinkage_
        covariance[np.diag_indices_from(covariance)] += max(
            self.shrinkage_ * mean_variance, 1e-6 * len(covariance) * mean_variance, 1e-12
        )

        coef = cho_solve(cho_factor(covariance, overwrite_a=True, check_finite=False), means.T).T
        self.intercept_ = np.log(class_counts / n_samples) - np.sum(coef * means, axis=1) / 2
        self.coef_ = (coef if basis is None else coef @ basis.T) / stds
        return self

    def predict_permutations(
        self,
        X: NDArray,
        group_codes: NDArray[np.int64],
        permutations: NDArray[np.uint8],
        X_test: NDArray,
        *,
        n_classes: int,
        balanced: bool,
    ) -> Iterator[NDArray[np.floating]]:
        """Compute what ``fit`` and ``predict_proba`` would give for each permutation, without refitting.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
            The z-scored training samples.
        group_codes : ndarray of shape (n_samples,)
            The column of ``permutations`` from which each sample takes its label.
        permutations : ndarray of shape (n_permutations, n_groups), dtype uint8
            Class codes.
        X_test : ndarray of shape (n_test, n_features)
            Scaled like ``X``.
        n_classes : int
        balanced : bool
            Whether the classes have equal priors.

        Yields
        ------
        ndarray of shape (n_classes, n_test, batch_size)
            The class probabilities for consecutive rows of ``permutations``.
        """
        return predict_lda_permutations(
            X,
            group_codes,
            permutations,
            X_test,
            n_classes=n_classes,
            balanced=balanced,
            shrinkage=self.shrinkage,
        )


def _project_onto_row_space(X: NDArray) -> tuple[NDArray, NDArray]:
    """Return ``X`` in an orthonormal basis of its rows, and that basis, of shape (n_features, n_samples).

    The solution lies in the row space, so it is unchanged, and the time stays linear in ``n_features``.
    """
    basis, triangular = np.linalg.qr(X.T)
    return triangular.T, basis


def _iterate_residuals(X: NDArray, means: NDArray, labels: NDArray) -> Iterator[NDArray]:
    """Yield the samples minus their class means in chunks, which is faster than making a full copy."""
    for chunk in make_row_chunks(*X.shape):
        yield X[chunk] - means[labels[chunk]]


def _compute_within_class_stds(X: NDArray, means: NDArray, labels: NDArray) -> NDArray:
    """Compute each feature's pooled within-class standard deviation, bounded away from zero."""
    squared_sums = sum(np.einsum("ij,ij->j", chunk, chunk) for chunk in _iterate_residuals(X, means, labels))
    stds = np.asarray(np.sqrt(squared_sums / len(X)))
    max_magnitude = max(X.max(), -X.min())
    return np.maximum(stds, max(1e-3 * stds.max(), 1e-6 * max_magnitude, 1e-30))


def _compute_pooled_moments(
    X: NDArray, means: NDArray, labels: NDArray, scale: NDArray | float
) -> tuple[NDArray[np.float64], float]:
    """Compute the covariance of the residuals divided by ``scale``, and their mean of ``norm**4``."""
    n_samples, n_features = X.shape
    covariance, fourth_moment = np.zeros((n_features, n_features)), 0.0
    for residuals in _iterate_residuals(X, means, labels):
        residuals /= scale
        covariance += residuals.T @ residuals
        squared_norms = np.einsum("ij,ij->i", residuals, residuals).astype(float)
        fourth_moment += np.sum(squared_norms**2) / n_samples
    covariance /= n_samples
    return covariance, fourth_moment
