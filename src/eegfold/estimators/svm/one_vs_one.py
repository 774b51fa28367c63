"""One binary SVM for each pair of classes.

Samples are sorted by class. Their Lagrange multipliers form one matrix of shape (n_samples, n_classes):
``alpha[i, c]`` is the multiplier of sample ``i`` in the SVM that separates its class from class ``c``.
"""

from itertools import combinations, combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC

from eegfold.estimators.svm.kernel import DeviceArray, KernelRowCache, RBFKernel, iterate_tiles
from eegfold.estimators.svm.smo import solve_dual

_PILOT_N_SAMPLES = 3000
_MIN_BOUND_FRACTION = 0.4
"""If a pilot fit's multipliers reach this fraction of their bounds, the solver starts at the bounds."""


def fit_precomputed_kernel(
    kernel: RBFKernel, points: DeviceArray, labels: NDArray, bounds: NDArray, tol: float
) -> tuple[NDArray, NDArray]:
    """Fit all pairs with libsvm on the full kernel matrix.

    Parameters
    ----------
    kernel : RBFKernel
    points : array of shape (n_samples, n_features + 2)
        The result of ``kernel.embed_samples``.
    labels : ndarray of shape (n_samples,)
        Sorted class indices.
    bounds : ndarray of shape (n_samples,)
        The upper bound of each sample's multipliers: ``C`` times its weight.
    tol : float
        The tolerance of the stopping criterion.

    Returns
    -------
    alpha : ndarray of shape (n_samples, n_classes)
    intercepts : ndarray of shape (n_pairs,)
    """
    kernel_matrix = kernel.to_numpy(kernel.compute_matrix(points, points))
    svc = SVC(kernel="precomputed", tol=tol, random_state=0).fit(kernel_matrix, labels, sample_weight=bounds)
    n_classes, support = len(svc.classes_), svc.support_[:, None]
    # `dual_coef_` omits each support vector's own class, so the later columns move up by one.
    columns = np.arange(n_classes - 1)
    alpha = np.zeros((len(labels), n_classes))
    alpha[support, columns + (columns >= labels[support])] = np.abs(svc.dual_coef_.T)
    # scikit-learn reverses libsvm's sign for two classes.
    return alpha, -svc.intercept_ if n_classes == 2 else svc.intercept_


def fit_working_sets(
    kernel: RBFKernel, points: DeviceArray, labels: NDArray, bounds: NDArray, tol: float
) -> tuple[NDArray, NDArray]:
    """Fit all pairs in bounded memory. See ``fit_precomputed_kernel`` for the parameters and results.

    Within each class, the samples must be in random order.
    """
    class_indices = [np.flatnonzero(labels == label) for label in range(labels[-1] + 1)]
    if _is_mostly_at_bound(kernel, points, labels, bounds, class_indices):
        alpha = _initialize_at_bounds(labels, bounds, class_indices)
        margins = _compute_training_margins(kernel, points, labels, alpha)
    else:
        alpha = np.zeros((len(labels), len(class_indices)))
        margins = np.zeros_like(alpha)

    max_pair_size = sum(sorted(map(len, class_indices))[-2:])
    cache = KernelRowCache(kernel, max_pair_size)
    intercepts = []
    for first, second in combinations(range(len(class_indices)), 2):
        indices = np.concatenate([class_indices[first], class_indices[second]])
        is_first = labels[indices] == first
        signs, other_labels = np.where(is_first, 1, -1), np.where(is_first, second, first)
        beta = signs * alpha[indices, other_labels]
        residual = signs * (1 - margins[indices, other_labels])
        cache.set_points(points[indices])
        intercepts.append(solve_dual(cache, signs * bounds[indices], beta, residual, tol))
        alpha[indices, other_labels] = np.abs(beta)
    alpha[np.arange(len(labels)), labels] = 0
    return alpha, np.array(intercepts)


def compute_pair_margins(
    kernel: RBFKernel, X: NDArray, support_vectors: NDArray, support_labels: NDArray, alpha: NDArray
) -> NDArray:
    """Compute the margin of each sample under each pair's SVM, without the intercepts.

    Parameters
    ----------
    kernel : RBFKernel
    X : ndarray of shape (n_samples, n_features)
    support_vectors : ndarray of shape (n_support, n_features)
    support_labels : ndarray of shape (n_support,)
        Sorted class indices.
    alpha : ndarray of shape (n_support, n_classes)

    Returns
    -------
    ndarray of shape (n_samples, n_pairs)
        A positive value favours the first class of the pair.
    """
    n_classes = alpha.shape[1]
    support_points, weights = kernel.embed_samples(support_vectors), kernel.to_device(alpha)
    class_tiles = _make_class_tiles(support_labels)
    first, second = np.triu_indices(n_classes, 1)
    margins = np.empty((len(X), len(first)))
    for sample_tile in iterate_tiles(0, len(X)):
        points = kernel.embed_samples(X[sample_tile])
        class_sums = np.zeros((n_classes, len(points), n_classes))
        for label, tile in class_tiles:
            block = kernel.compute_matrix(points, support_points[tile])
            class_sums[label] += kernel.to_numpy(block @ weights[tile])
        margins[sample_tile] = (class_sums[first, :, second] - class_sums[second, :, first]).T
    return margins


def _is_mostly_at_bound(
    kernel: RBFKernel, points: DeviceArray, labels: NDArray, bounds: NDArray, class_indices: list[NDArray]
) -> bool:
    """Predict from a pilot fit whether most multipliers will end at their bound, as for overlapping classes.

    If so, starting at the bounds is faster. The solution is the same either way.
    """
    stride = max(8, len(labels) // _PILOT_N_SAMPLES)
    subsample = np.concatenate([indices[::stride] for indices in class_indices])
    # With the same C, a subsample has too many multipliers at the bound; with C * stride, too few.
    pilot_bounds = bounds[subsample] * stride**0.5
    alpha, _ = fit_precomputed_kernel(kernel, points[subsample], labels[subsample], pilot_bounds, tol=0.1)
    return bool(alpha.sum() > _MIN_BOUND_FRACTION * pilot_bounds.sum() * (len(class_indices) - 1))


def _initialize_at_bounds(labels: NDArray, bounds: NDArray, class_indices: list[NDArray]) -> NDArray:
    """Return a feasible ``alpha`` with as many multipliers as possible at their bound."""
    alpha = np.zeros((len(labels), len(class_indices)))
    class_totals = np.bincount(labels, bounds)
    for label, indices in enumerate(class_indices):
        # Both classes of a pair must have the same sum, so the last samples of the heavier one stay at 0.
        preceding_totals = np.cumsum(bounds[indices]) - bounds[indices]
        remaining = np.minimum(class_totals, class_totals[label]) - preceding_totals[:, None]
        alpha[indices] = np.clip(remaining, 0, bounds[indices, None])
    return alpha


def _compute_training_margins(
    kernel: RBFKernel, points: DeviceArray, labels: NDArray, alpha: NDArray
) -> NDArray:
    """Compute each sample's margin towards its own class under each SVM, laid out like ``alpha``.

    Each kernel value is computed once, for both of its samples and for all SVMs.
    """
    margins, weights = np.zeros_like(alpha), kernel.to_device(alpha)
    for (left_label, left), (right_label, right) in combinations_with_replacement(
        _make_class_tiles(labels), 2
    ):
        block = kernel.compute_matrix(points[left], points[right])
        if left_label != right_label:
            margins[left, right_label] -= kernel.to_numpy(block @ weights[right, left_label])
            margins[right, left_label] -= kernel.to_numpy(weights[left, right_label] @ block)
            continue
        margins[left] += kernel.to_numpy(block @ weights[right])
        if left != right:
            margins[right] += kernel.to_numpy(block.T @ weights[left])
    return margins


def _make_class_tiles(sorted_labels: NDArray) -> list[tuple[int, slice]]:
    """Split the samples into tiles of one class each, and return each tile with its label."""
    labels, starts, counts = np.unique(sorted_labels, return_index=True, return_counts=True)
    class_tiles: list[tuple[int, slice]] = []
    for label, start, count in zip(labels, starts.tolist(), counts.tolist(), strict=True):
        class_tiles.extend((label, tile) for tile in iterate_tiles(start, start + count))
    return class_tiles
