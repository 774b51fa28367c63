"""Operations on stacks of symmetric matrices."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray


def map_eigenvalues(matrices: NDArray, function: Callable[[NDArray], NDArray]) -> NDArray:
    """Apply ``function`` to the eigenvalues of symmetric matrices of shape (..., n, n)."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return compose_symmetric(function(eigenvalues), eigenvectors)


def compose_symmetric(eigenvalues: NDArray, eigenvectors: NDArray) -> NDArray:
    """Build the matrices that have ``eigenvalues`` (..., n) and ``eigenvectors`` (..., n, n)."""
    return (eigenvectors * eigenvalues[..., None, :]) @ eigenvectors.mT


def pack_symmetric(matrices: NDArray) -> NDArray:
    """Convert (..., n, n) to the upper triangles (..., n * (n + 1) / 2), preserving the Frobenius norm."""
    packed_indices, _, weights = _make_triangle_indices(matrices.shape[-1])
    return np.take(matrices.reshape(*matrices.shape[:-2], -1), packed_indices, axis=-1) * weights


def unpack_symmetric(vectors: NDArray, size: int) -> NDArray:
    """Invert ``pack_symmetric``, for matrices with ``size`` rows."""
    _, unpacked_indices, weights = _make_triangle_indices(size)
    return np.take(vectors / weights, unpacked_indices, axis=-1)


@cache
def _make_triangle_indices(size: int) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float32]]:
    """Return the flat indices of the upper triangle, each entry's index in it, and its weights."""
    rows, columns = np.triu_indices(size)
    unpacked_indices = np.empty((size, size), np.intp)
    unpacked_indices[rows, columns] = unpacked_indices[columns, rows] = np.arange(len(rows))
    weights = np.where(rows == columns, 1, np.sqrt(2)).astype(np.float32)
    return rows * size + columns, unpacked_indices, weights
