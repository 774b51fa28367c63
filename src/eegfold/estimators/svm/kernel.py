"""The RBF kernel computed with matrix products, in NumPy or, on a GPU, in PyTorch."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

type DeviceArray = Any
"""A NumPy array, or a PyTorch tensor on the kernel's device."""

_TILE_SIZE = 1024
_MAX_GATHERED_VALUES = 2**18
_MAX_CACHE_BYTES = 2**30
_MIN_EXPONENT = -40
"""Much lower exponents give subnormal numbers, which are many times slower to multiply."""


class RBFKernel:
    """The kernel ``exp(-gamma * ||a - b||²)``.

    Parameters
    ----------
    gamma : float
    center : ndarray of shape (n_features,)
        A point near the data, subtracted to limit rounding errors. Its dtype sets the precision.
    device : str
        ``"auto"`` and ``"cpu"`` use NumPy; any other value is a PyTorch device.

    Attributes
    ----------
    xp : module
        ``numpy`` or ``torch``.
    """

    def __init__(self, gamma: float, center: NDArray, device: str) -> None:
        self.gamma = gamma
        self.center = center
        lacks_precision = device == "mps" and center.dtype == np.float64  # MPS has no float64.
        uses_numpy = device in ("auto", "cpu") or lacks_precision
        self.xp = np if uses_numpy else import_module("torch")
        self.device = "cpu" if uses_numpy else device

    def to_device(self, values: NDArray) -> DeviceArray:
        """Convert ``values`` to the kernel's precision and device."""
        return self.xp.asarray(np.ascontiguousarray(values, self.center.dtype), device=self.device)

    def to_numpy(self, values: DeviceArray) -> NDArray:
        """Convert ``values`` to a NumPy array."""
        return values if self.xp is np else values.cpu().numpy()

    def embed_samples(self, X: NDArray) -> DeviceArray:
        """Map each centred sample x to the point ``[sqrt(2 * gamma) * x, -gamma * ||x||², 1]``.

        One matrix product of such points gives the whole exponent of the kernel.
        """
        points = np.ones((len(X), X.shape[1] + 2), self.center.dtype)
        scaled = np.subtract(X, self.center, out=points[:, :-2])
        scaled *= (2 * self.gamma) ** 0.5
        points[:, -2] = np.einsum("ij,ij->i", scaled, scaled, dtype=float) / -2
        return self.to_device(points)

    def compute_matrix(self, left: DeviceArray, right: DeviceArray, out: DeviceArray = None) -> DeviceArray:
        """Compute the kernel matrix, of shape (n_left, n_right), of two results of ``embed_samples``."""
        # Swapping the last two columns pairs each squared norm with the other side's 1.
        swapped = self.xp.concatenate([left[:, :-2], left[:, -1:], left[:, -2:-1]], axis=1)
        exponents = self.xp.matmul(swapped, right.T, out=out)
        self.xp.clip(exponents, _MIN_EXPONENT, 0, out=exponents)
        return self.xp.exp(exponents, out=exponents)


def iterate_tiles(start: int, stop: int, size: int = _TILE_SIZE) -> Iterator[slice]:
    """Yield consecutive slices of at most ``size`` indices that cover ``range(start, stop)``."""
    for tile_start in range(start, stop, size):
        yield slice(tile_start, min(tile_start + size, stop))


class KernelRowCache:
    """A ring buffer of the most recently computed rows of a kernel matrix.

    Parameters
    ----------
    kernel : RBFKernel
    max_points : int
        The largest number of points that ``set_points`` will receive.
    """

    def __init__(self, kernel: RBFKernel, max_points: int) -> None:
        self.kernel = kernel
        n_values = min(max_points**2, max(max_points, _MAX_CACHE_BYTES // kernel.center.itemsize))
        # One allocation serves every class pair, and only the pages that are written take physical memory.
        dtype = kernel.to_device(kernel.center).dtype
        self._buffer = kernel.xp.empty(n_values, dtype=dtype, device=kernel.device)

    def set_points(self, points: DeviceArray) -> None:
        """Clear the cache, and serve the kernel matrix of ``points`` from now on."""
        n_points = len(points)
        capacity = min(n_points, len(self._buffer) // n_points)
        self._points = points
        self._cached_rows = self._buffer[: capacity * n_points].reshape(capacity, n_points)
        self._index_in_slot = np.full(capacity, -1)
        self._slot_of_index = np.zeros(n_points, dtype=int)
        self._next_slot = 0

    def compute_submatrix(self, indices: NDArray) -> NDArray:
        """Compute the square submatrix of the rows and columns at ``indices``."""
        points = self._points[indices]
        return self.kernel.to_numpy(self.kernel.compute_matrix(points, points))

    def compute_weighted_sum(self, indices: NDArray, weights: NDArray) -> NDArray:
        """Compute ``weights @ K[indices]``, of shape (n_points,), and cache the rows that were missing."""
        kernel, n_points, capacity = self.kernel, len(self._points), len(self._cached_rows)
        total = kernel.to_device(np.zeros(n_points))
        is_cached = self._index_in_slot[self._slot_of_index[indices]] == indices

        slots, cached_weights = self._slot_of_index[indices[is_cached]], kernel.to_device(weights[is_cached])
        tile_size = max(8, _MAX_GATHERED_VALUES // n_points) if kernel.xp is np else _TILE_SIZE
        for tile in iterate_tiles(0, len(slots), tile_size):
            total += cached_weights[tile] @ self._cached_rows[slots[tile]]

        missing_indices, missing_weights = indices[~is_cached], kernel.to_device(weights[~is_cached])
        for tile in iterate_tiles(0, len(missing_indices), min(capacity, _TILE_SIZE)):
            total += missing_weights[tile] @ self._compute_and_cache_rows(missing_indices[tile])
        return kernel.to_numpy(total)

    def _compute_and_cache_rows(self, indices: NDArray) -> DeviceArray:
        """Compute the rows at ``indices`` into the next contiguous slots, and return them."""
        start = self._next_slot if self._next_slot + len(indices) <= len(self._cached_rows) else 0
        stop = self._next_slot = start + len(indices)
        self._index_in_slot[start:stop] = indices
        self._slot_of_index[indices] = np.arange(start, stop)
        return self.kernel.compute_matrix(
            self._points[indices], self._points, out=self._cached_rows[start:stop]
        )
