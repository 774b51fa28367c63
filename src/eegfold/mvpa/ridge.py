"""Cross-validated ridge models for many points at once, where a point is a time or a searchlight location.

At each point the model is scikit-learn's ``StandardScaler`` followed by ``RidgeClassifier`` or ``Ridge`` with
``alpha=n_features``, without the intercept, which does not change the ranking of a split's test trials.
NaN marks a trial that has no data at a point.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.split import Split
from eegfold.utils.grouping import split_indices_by_group
from eegfold.utils.matrices import make_indicator_matrix

_MAX_CHUNK_VALUES = 1_000_000
_MAX_BATCH_VALUES = 20_000_000


def predict_points(
    X: NDArray[np.float32], targets: NDArray[np.float64], splits: Sequence[Split], generalize: bool = False
) -> Iterator[NDArray[np.float64]]:
    """Compute the out-of-fold decision values, for consecutive chunks of the training points.

    Parameters
    ----------
    X : ndarray of shape (n_trials, n_points, n_features), float32
    targets : ndarray of shape (n_trials, n_targets)
    splits : sequence of Split
        With trial indices.
    generalize : bool, default=False
        Test the model of each point at every point, and not only at its own.

    Yields
    ------
    ndarray of shape (n_trials, n_cells, n_targets)
        A cell is a point or, in C order, a pair of a training and a test point. Untested trials are NaN.
    """
    n_trials, n_points, n_features = X.shape
    n_targets, n_test_points = targets.shape[1], n_points if generalize else 1
    n_point_values = n_trials * max(n_features, n_test_points * n_targets)
    for points in _make_slices(n_points, n_point_values, _MAX_CHUNK_VALUES):
        decisions = np.full((n_trials, points.stop - points.start, n_test_points, n_targets), np.nan)
        for split in splits:
            weights, mean = fit_ridge(X[split.train, points], targets, split.train)
            if generalize:
                products = np.tensordot(X[split.test], weights, (2, 1)).swapaxes(1, 2)
                decisions[split.test] = products - mean[:, None] @ weights
            else:
                centered = (X[split.test, points] - mean).swapaxes(0, 1)
                decisions[split.test, :, 0] = (centered @ weights).swapaxes(0, 1)
        yield decisions.reshape(n_trials, -1, n_targets)


def compute_permuted_contrasts(
    X: NDArray[np.float32],
    permutations: NDArray[np.uint8],
    encoding: NDArray[np.float32],
    group_codes: NDArray[np.int64],
    stratum_codes: NDArray[np.int64],
    splits: Sequence[Split],
    generalize: bool = False,
) -> NDArray[np.float32]:
    """Sum the products of the targets and the out-of-fold decision values, for each permutation.

    For two classes, this is a cross-validated Mahalanobis distance. Unlike a ranking, it is bilinear in the
    targets, so all permutations share each factorization.

    Parameters
    ----------
    X, splits, generalize
        See `predict_points`.
    permutations : ndarray of shape (n_permutations, n_groups)
        Class codes.
    encoding : ndarray of shape (n_classes, n_targets)
        The centred targets of each class.
    group_codes : ndarray of shape (n_trials,)
        The column of ``permutations`` from which each trial takes its target.
    stratum_codes : ndarray of shape (n_trials,)
        ``X`` is centred within each stratum, since differences between strata are not tested.

    Returns
    -------
    ndarray of shape (n_permutations, n_points) or (n_permutations, n_points, n_points), float32
    """
    _, n_points, n_features = X.shape
    n_targets = encoding.shape[1]
    centered = np.empty_like(X)
    for indices in split_indices_by_group(stratum_codes):
        for points in _make_slices(n_points, len(indices) * n_features, _MAX_CHUNK_VALUES):
            centered[indices, points] = _center_features(X[indices, points])[0]

    shape = (n_points, n_points) if generalize else (n_points,)
    contrasts = np.zeros((len(permutations), *shape), np.float32)
    n_values = n_targets * max(permutations.shape[1], n_features * (n_points if generalize else 1))
    for batch in _make_slices(len(permutations), n_values, _MAX_BATCH_VALUES):
        batch_size = batch.stop - batch.start
        targets = encoding[permutations[batch].T].swapaxes(1, 2).reshape(-1, n_targets * batch_size)
        for split in splits:
            train_codes, test_codes = group_codes[split.train], group_codes[split.test]
            if generalize:
                sums = _multiply_by_targets(centered[split.test], targets, test_codes)
                test_sums = np.ascontiguousarray(sums.reshape(n_points, -1, batch_size).T)
            n_point_values = n_features * max(len(split.train), targets.shape[1])
            for points in _make_slices(n_points, n_point_values, 4 * _MAX_CHUNK_VALUES):
                weights, _ = fit_ridge(centered[split.train, points], targets, train_codes)
                weights = weights.reshape(len(weights), -1, batch_size)
                if generalize:
                    contrasts[batch, points] += np.ascontiguousarray(weights.transpose(2, 0, 1)) @ test_sums
                else:
                    sums = _multiply_by_targets(centered[split.test, points], targets, test_codes)
                    contrasts[batch, points] += np.einsum("ijk,ijk->ki", weights, sums.reshape(weights.shape))
    return contrasts


def fit_ridge(
    X: NDArray[np.float32], targets: NDArray[np.floating], target_indices: NDArray[np.integer]
) -> tuple[NDArray[np.floating], NDArray[np.float64]]:
    """Fit one ridge model per point and target.

    Parameters
    ----------
    X : ndarray of shape (n_train, n_points, n_features), float32
    targets : ndarray of shape (n_groups, n_targets)
    target_indices : ndarray of shape (n_train,)
        The row of ``targets`` for each row of ``X``.

    Returns
    -------
    weights : ndarray of shape (n_points, n_features, n_targets)
        For centred but unscaled features, in the precision of ``targets``.
    mean : ndarray of shape (n_points, n_features)
    """
    n_train, _, n_features = X.shape
    Z, mean, counts = _center_features(X)
    variance = np.einsum("ijk,ijk->jk", Z, Z) / counts
    inverse_std = 1 / np.sqrt(np.where(variance > 1e-14 * mean**2, variance, np.inf))
    Z *= inverse_std
    matrices = Z.swapaxes(0, 1)
    if n_features <= n_train:
        products = _multiply_by_targets(Z, targets, target_indices)
        weights = _solve_regularized(matrices.mT @ matrices, n_features, products)
    else:
        dual_weights = _solve_regularized(matrices @ matrices.mT, n_features, targets[target_indices][None])
        weights = matrices.mT.astype(targets.dtype) @ dual_weights
    weights *= inverse_std[..., None].astype(weights.dtype)
    return weights, mean


def _center_features(X: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray]:
    """Return ``X`` centred along axis 0 with 0 for NaN, its mean, and the number of averaged values."""
    centered, is_missing = X.astype(float), np.isnan(X[..., 0])
    centered[is_missing] = 0
    counts = np.maximum(len(X) - is_missing.sum(axis=0), 1)[:, None]
    mean = centered.sum(axis=0) / counts
    centered -= mean
    centered[is_missing] = 0
    return centered, mean, counts


def _multiply_by_targets(
    X: NDArray[np.floating], targets: NDArray[np.floating], target_indices: NDArray[np.integer]
) -> NDArray[np.floating]:
    """Compute ``X.T @ targets[target_indices]`` per point, of shape (n_points, n_features, n_targets)."""
    values = X.reshape(len(X), -1)
    groups, codes = np.unique(target_indices, return_inverse=True)
    if len(groups) < len(X):
        values, target_indices = make_indicator_matrix(codes) @ values, groups
    return (values.astype(targets.dtype, copy=False).T @ targets[target_indices]).reshape(*X.shape[1:], -1)


def _solve_regularized(gram: NDArray[np.float64], alpha: float, right_side: NDArray[np.floating]) -> NDArray:
    """Solve ``(gram + alpha * I) x = right_side`` for a stack of matrices, overwriting ``gram``."""
    diagonal = np.arange(gram.shape[1])
    gram[:, diagonal, diagonal] += alpha
    if right_side.shape[2] > gram.shape[1]:  # A product is several times as fast as triangular solves.
        return np.linalg.inv(gram).astype(right_side.dtype) @ right_side
    return np.linalg.solve(gram, right_side).astype(right_side.dtype, copy=False)


def _make_slices(n_items: int, n_item_values: int, max_values: int) -> list[slice]:
    """Divide ``n_items`` into slices of at most ``max_values`` values, or else of one item."""
    size = max(max_values // max(n_item_values, 1), 1)
    return [slice(start, min(start + size, n_items)) for start in range(0, n_items, size)]
