"""The tangent space of covariance matrices at their log-Euclidean mean.

It equals pyRiemann's ``TangentSpace(metric={"mean": "logeuclid", "map": "riemann"})``, but does not import
PyTorch, works in batches of bounded size, and shares the matrix logarithms between fits.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eegfold.utils.matrices import make_row_chunks
from eegfold.utils.symmetric import map_eigenvalues

_MIN_CACHED_SIZE = 12
"""A smaller matrix is decomposed as fast as it is looked up."""
_MAX_CACHE_BYTES = 1e8

_logarithm_cache: dict[bytes, bytes] = {}
"""The upper triangle of each matrix's logarithm as float64, by the matrix's digest. A logarithm depends on
that matrix alone, so all folds, protocols and permutations in a process can share it."""
_cache_bytes = 0


class TangentSpace:
    """Maps a symmetric positive definite matrix ``C`` to the upper triangle of ``log(R^-1/2 C R^-1/2)``.

    Attributes
    ----------
    reference_ : ndarray of shape (n_channels, n_channels)
        ``R``, the log-Euclidean mean. It is close to the Riemannian mean, and takes one pass instead of ten.
    """

    reference_: NDArray[np.float64]

    def fit(self, covariances: NDArray) -> Self:
        """Fit the reference to ``covariances`` of shape (n_matrices, n_channels, n_channels)."""
        n_matrices, size, _ = covariances.shape
        chunks = make_row_chunks(n_matrices, size**2, min_rows=1)
        mean = np.empty((size, size))
        rows, columns = np.triu_indices(size)
        total = sum(_load_logarithms(covariances[chunk]).sum(axis=0) for chunk in chunks)
        mean[rows, columns] = mean[columns, rows] = total / n_matrices
        self.reference_ = map_eigenvalues(mean, np.exp)
        return self


def map_to_tangent_spaces(
    spaces: Sequence[TangentSpace], bands: NDArray, dtype: DTypeLike = np.float64
) -> NDArray:
    """Map each band's covariances to its fitted space, and concatenate the vectors.

    Parameters
    ----------
    spaces : sequence of TangentSpace
    bands : ndarray of shape (n_bands, n_matrices, n_channels, n_channels)
    dtype : dtype, default=float64
        That of the result. The computation is always in float64.

    Returns
    -------
    ndarray of shape (n_matrices, n_bands * n_channels * (n_channels + 1) / 2)
        Off-diagonal entries are multiplied by √2, which preserves the norm.
    """
    n_bands, n_matrices, size, _ = bands.shape
    rows, columns = np.triu_indices(size)
    weights = np.where(rows == columns, 1, np.sqrt(2))
    vectors = np.empty((n_matrices, n_bands, len(rows)), dtype)
    for index, (space, covariances) in enumerate(zip(spaces, bands, strict=True)):
        whitener = map_eigenvalues(space.reference_, lambda eigenvalues: eigenvalues**-0.5)
        for chunk in make_row_chunks(n_matrices, size**2, min_rows=1):
            vectors[chunk, index] = weights * _compute_logarithms(whitener @ covariances[chunk] @ whitener)
    return vectors.reshape(n_matrices, -1)


def _compute_logarithms(matrices: NDArray) -> NDArray[np.float64]:
    """Compute the upper triangle of each matrix's logarithm."""
    size = matrices.shape[-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        logarithms = map_eigenvalues(matrices.astype(float, copy=False), np.log)
    triangles = np.take(logarithms.reshape(-1, size**2), np.flatnonzero(np.tri(size).T), axis=1)
    if not np.isfinite(triangles).all():
        raise ValueError("The covariance matrices must be positive definite.")
    return triangles


def _load_logarithms(matrices: NDArray) -> NDArray[np.float64]:
    """Call ``_compute_logarithms`` for those ``matrices`` that are not cached, and cache the results."""
    global _cache_bytes
    if matrices.shape[-1] < _MIN_CACHED_SIZE:
        return _compute_logarithms(matrices)
    keys = [sha256(matrix.tobytes()).digest() for matrix in matrices]
    entries = [_logarithm_cache.get(key, b"") for key in keys]
    if missing_indices := [index for index, entry in enumerate(entries) if not entry]:
        logarithms = _compute_logarithms(matrices[missing_indices])
        _cache_bytes += logarithms.nbytes
        if _cache_bytes > _MAX_CACHE_BYTES:
            _logarithm_cache.clear()
            _cache_bytes = logarithms.nbytes
        for index, logarithm in zip(missing_indices, logarithms, strict=True):
            entries[index] = _logarithm_cache[keys[index]] = logarithm.tobytes()
    return np.frombuffer(b"".join(entries)).reshape(len(matrices), -1)
