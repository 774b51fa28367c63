"""The class probabilities of ``ShrinkageLDA`` for many label permutations, from one factorization.

The within-class covariance is the total covariance, which no permutation changes, minus a term of rank
``n_classes - 1``. The Woodbury identity handles that term. The shrinkage and the within-class variances
change little between permutations, so conjugate gradients solve for them in a few matrix products.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from eegfold.utils.matrices import make_indicator_matrix

_MAX_SOLVER_VALUES = 500_000
_MAX_SCORE_VALUES = 1_000_000
_MAX_DENSE_FEATURES = 500
"""With more features than this and than samples, no (n_features, n_features) matrix is formed."""
_MAX_MOMENT_SAMPLES = 500
"""The number of samples on which the change of the fourth moment under a permutation is measured."""
_MAX_ITERATIONS = 50
_TOLERANCE = 1e-4
_MIN_RELATIVE_VARIANCE = 1e-6
_MIN_LOGIT = -40


def predict_lda_permutations(
    X: NDArray,
    group_codes: NDArray[np.int64],
    permutations: NDArray[np.uint8],
    X_test: NDArray,
    *,
    n_classes: int,
    balanced: bool,
    shrinkage: float | None,
) -> Iterator[NDArray[np.floating]]:
    """Implement ``ShrinkageLDA.predict_permutations``, whose docstring describes the parameters."""
    # With few samples, or a fixed shrinkage that may be 0, single precision loses the within-class variance.
    dtype = np.float32 if shrinkage is None and len(X) > X.shape[1] else np.float64
    X, X_test = X.astype(dtype, copy=False), X_test.astype(dtype, copy=False)
    training_set = _TrainingSet(X, group_codes)
    solver_batch_size = max(16, _MAX_SOLVER_VALUES // (n_classes * max(X.shape[1], _MAX_MOMENT_SAMPLES)))
    score_batch_size = max(8, _MAX_SCORE_VALUES // (n_classes * len(X_test)))
    for solver_start in range(0, len(permutations), solver_batch_size):
        labels = permutations[solver_start : solver_start + solver_batch_size]
        coef, intercept = training_set.fit_batch(labels, n_classes, balanced, shrinkage)
        for start in range(0, len(labels), score_batch_size):
            batch = slice(start, start + score_batch_size)
            yield _compute_probabilities(X_test, coef[:, batch], intercept[:, batch])


class _TrainingSet:
    """The label-independent statistics of z-scored training samples.

    Arrays over permutations have the shape (n_classes, batch_size, n_features), or a part of it.
    """

    def __init__(self, X: NDArray, group_codes: NDArray[np.int64]) -> None:
        self.X = X
        self.n_samples, self.n_features = X.shape
        self.groups, codes, sizes = np.unique(group_codes, return_inverse=True, return_counts=True)
        self.group_sizes = sizes.astype(X.dtype)
        self.group_sums = make_indicator_matrix(codes, X.dtype.type) @ X
        self.variances = np.einsum("ij,ij->j", X, X) / self.n_samples

        squared_norms = np.vecdot(X, X).astype(float)
        sample_indices = np.linspace(0, len(X) - 1, min(len(X), _MAX_MOMENT_SAMPLES)).round().astype(int)
        self.moment_samples, self.moment_groups = X[sample_indices], codes[sample_indices]
        # Scales a sum over moment_samples to the mean over all samples.
        self.moment_weight = np.mean(squared_norms**2) / max(
            np.sum(squared_norms[sample_indices] ** 2), 1e-30
        )

        self.is_dense = self.n_features <= max(self.n_samples, _MAX_DENSE_FEATURES)
        self.gram = (X.T @ X if self.is_dense else X @ X.T) / self.n_samples
        # The squared entries of the total covariance, or only their row sums.
        self.squared_covariance = (
            self.gram**2 if self.is_dense else np.einsum("ij,ij->j", X, self.gram @ X) / self.n_samples
        )
        self.preconditioner: _Preconditioner | None = None

    def fit_batch(
        self, permutations: NDArray[np.uint8], n_classes: int, balanced: bool, shrinkage: float | None
    ) -> tuple[NDArray, NDArray]:
        """Compute the coefficients of classes 1, 2, ... relative to class 0, and all classes' intercepts."""
        labels = permutations[:, self.groups]
        indicators = (labels == np.arange(n_classes)[:, None, None]).astype(self.X.dtype)
        counts = indicators @ self.group_sizes
        priors = counts / self.n_samples
        means = _multiply(indicators, self.group_sums) / np.maximum(counts, 1)[..., None]

        within_variances = np.maximum(self.variances - np.einsum("cb,cbj,cbj->bj", priors, means, means), 0)
        min_variances = _MIN_RELATIVE_VARIANCE * within_variances.max(axis=1, keepdims=True)
        scales = np.maximum(within_variances, np.maximum(min_variances, 1e-12))
        mean_variance = (within_variances / scales).mean(axis=1)
        if shrinkage is None:
            shrinkages = self._estimate_shrinkage(labels, priors, means, 1 / scales, mean_variance)
        else:
            shrinkages = np.full(len(labels), shrinkage)
        min_shrinkage = _MIN_RELATIVE_VARIANCE * min(self.n_samples, self.n_features)
        penalties = np.maximum(np.maximum(shrinkages, min_shrinkage) * mean_variance, 1e-12)

        if self.preconditioner is None:
            self.preconditioner = _Preconditioner(self, float(np.clip(np.median(penalties), 1e-6, 0.9)))
        differences = means[1:] - means[0]
        solutions = self.preconditioner.solve(1 - shrinkages, penalties[:, None] * scales, differences)
        coef = _subtract_between_class_term(solutions, differences, priors, 1 - shrinkages)

        intercept = np.zeros_like(priors) if balanced else np.log(np.maximum(priors, 1e-30))
        intercept[1:] -= np.vecdot(coef, means[1:] + means[0]) / 2
        return coef, np.where(counts > 0, intercept, -np.inf)

    def _estimate_shrinkage(
        self, labels: NDArray, priors: NDArray, means: NDArray, precisions: NDArray, mean_variance: NDArray
    ) -> NDArray:
        """Compute the Ledoit-Wolf shrinkage of the scaled within-class covariance of each permutation."""
        scaled_means = means * precisions
        mean_products = np.einsum("cbj,dbj->cdb", scaled_means, means, optimize=True).astype(float)

        # The squared Frobenius norm of (total covariance - between-class covariance), expanded.
        if self.is_dense:
            total_norm = np.vecdot(precisions @ self.squared_covariance, precisions)
            cross_terms = np.vecdot(_multiply(scaled_means, self.gram), scaled_means)
        else:
            # The error is of second order in the differences between the features' precisions.
            total_norm = precisions**2 @ self.squared_covariance
            cross_terms = np.square(_multiply(scaled_means, self.X.T)).mean(axis=2)
        squared_norm = np.einsum("cb,db,cdb->b", priors, priors, mean_products**2)
        squared_norm += total_norm - 2 * (priors * cross_terms).sum(axis=0)

        sample_labels = labels[:, self.moment_groups]
        offsets = np.einsum("ccb->cb", mean_products).astype(means.dtype)
        class_terms = offsets[..., None] - 2 * _multiply(scaled_means, self.moment_samples.T)
        residual_norms = precisions @ np.square(self.moment_samples).T
        for class_code, class_term in enumerate(class_terms):
            residual_norms += class_term * (sample_labels == class_code)
        fourth_moment = self.moment_weight * np.square(residual_norms, dtype=float).sum(axis=1)

        estimation_error = (fourth_moment - squared_norm) / self.n_samples
        distance_to_target = np.maximum(squared_norm - self.n_features * mean_variance**2, 1e-30)
        return np.clip(estimation_error / distance_to_target, 0, 1).astype(means.dtype)


class _Preconditioner:
    """The inverse of ``(1 - shrinkage) * T + shrinkage * I``, for the total covariance ``T``."""

    def __init__(self, training_set: _TrainingSet, shrinkage: float) -> None:
        self.shrinkage = shrinkage
        X, gram = training_set.X, training_set.gram
        inverse = np.linalg.inv((1 - shrinkage) * gram.astype(float) + shrinkage * np.eye(len(gram)))
        self.apply_inverse: Callable[[NDArray], NDArray]
        if training_set.is_dense:
            inverse = inverse.astype(X.dtype)
            self.apply_inverse = lambda values: _multiply(values, inverse)
        else:
            factor = (inverse * (1 - shrinkage) / len(X)).astype(X.dtype) @ X
            self.apply_inverse = lambda values: (
                (values - _multiply(_multiply(values, X.T), factor)) / shrinkage
            )

    def solve(self, weights: NDArray, diagonals: NDArray, targets: NDArray) -> NDArray:
        """Solve ``(weights * T + diag(diagonals)) @ x = targets`` by preconditioned conjugate gradients."""
        # Each matrix is a multiple of the preconditioner's plus a diagonal, so T itself is never applied.
        multiples = (weights / (1 - self.shrinkage))[:, None]
        diagonals = diagonals - multiples * self.shrinkage
        solutions, residuals, images = np.zeros_like(targets), targets.copy(), targets.copy()
        directions = self.apply_inverse(residuals)
        errors = np.vecdot(residuals, directions)
        max_errors = _TOLERANCE**2 * np.abs(errors)
        for _ in range(_MAX_ITERATIONS):
            products = multiples * images + diagonals * directions
            is_active = errors > max_errors
            steps = _divide_where(errors, np.vecdot(directions, products), is_active)
            solutions += steps * directions
            residuals -= steps * products
            preconditioned = self.apply_inverse(residuals)
            previous_errors, errors = errors, np.vecdot(residuals, preconditioned)
            if (errors <= max_errors).all():
                break
            momenta = _divide_where(errors, previous_errors, is_active)
            directions = preconditioned + momenta * directions
            images = residuals + momenta * images
        return solutions


def _subtract_between_class_term(
    solutions: NDArray, differences: NDArray, priors: NDArray, weights: NDArray
) -> NDArray:
    """Convert solutions for the total covariance to those for the within-class one (Woodbury identity)."""
    identity = np.eye(len(solutions))
    other_priors = priors[1:].T.astype(float)
    label_covariances = other_priors[:, :, None] * (identity - other_priors[:, None, :])
    solutions = solutions.swapaxes(0, 1)
    products = solutions @ differences.transpose(1, 2, 0)
    # The margin keeps rounding errors from reversing the sign if the classes are perfectly separated.
    margin = 100 * np.finfo(solutions.dtype).eps
    corrections = (1 + margin) * identity - weights[:, None, None] * (products @ label_covariances)
    return (np.linalg.inv(corrections).astype(solutions.dtype) @ solutions).swapaxes(0, 1)


def _compute_probabilities(X_test: NDArray, coef: NDArray, intercept: NDArray) -> NDArray:
    """Apply the softmax, giving the shape (n_classes, n_test, batch_size)."""
    logits = np.zeros((len(intercept), len(X_test), intercept.shape[1]), X_test.dtype)
    np.matmul(X_test, np.ascontiguousarray(coef).swapaxes(1, 2), out=logits[1:])
    logits += intercept[:, None]
    logits -= logits.max(axis=0)
    probabilities = np.exp(np.maximum(logits, _MIN_LOGIT, out=logits), out=logits)
    probabilities /= probabilities.sum(axis=0)
    return probabilities


def _multiply(values: NDArray, matrix: NDArray) -> NDArray:
    """Multiply the last axis of ``values`` by ``matrix``, in one BLAS call."""
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:-1], -1)


def _divide_where(numerator: NDArray, denominator: NDArray, mask: NDArray) -> NDArray:
    """Divide where ``mask`` is set and ``denominator`` is positive, give 0 elsewhere, and append an axis."""
    is_defined = mask & (denominator > 0)
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=is_defined)[..., None]
