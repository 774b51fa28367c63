"""Welch band power of sliding windows. A segment that several windows share is transformed only once."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from eegfold.epoching.grid import FloatArray, WindowGrid
from eegfold.features.filterbank import Bands

Indexer = slice | NDArray[np.intp]

_MAX_DFT_MATRIX_BINS = 128
"""Up to this many bins, one matrix product that also detrends and tapers is faster than an FFT."""


@dataclass(frozen=True)
class WelchEstimator:
    """The one-sided density of ``scipy.signal.welch`` (Hann taper, mean removed), summed over bands.

    Attributes
    ----------
    sfreq : float
        The sampling rate in Hz.
    segment_grid : WindowGrid
        The Welch segments within one window.
    bands : tuple of (float, float)
        In Hz.
    includes_upper_edge : bool
        Whether a bin at the upper edge of a band belongs to that band.
    """

    sfreq: float
    segment_grid: WindowGrid
    bands: Bands
    includes_upper_edge: bool

    @cached_property
    def frequencies(self) -> FloatArray:
        """The frequency of each bin in Hz, rounded so that a bin at a band edge compares equal to it."""
        return np.fft.rfftfreq(self.segment_grid.length, 1 / self.sfreq).round(9)

    @cached_property
    def band_masks(self) -> NDArray[np.bool_]:
        """Whether each bin belongs to each band, of shape (n_bins, n_bands)."""
        low, high = np.transpose(self.bands)
        frequencies = self.frequencies[:, None]
        is_below_upper_edge = frequencies <= high if self.includes_upper_edge else frequencies < high
        return (frequencies >= low) & is_below_upper_edge

    def compute_band_sums(self, data: FloatArray, grid: WindowGrid) -> FloatArray:
        """Sum the power spectral density of each window over the bins of each band.

        Parameters
        ----------
        data : ndarray of shape (..., n_samples), float32
            In µV.
        grid : WindowGrid
            The windows.

        Returns
        -------
        ndarray of shape (..., n_windows, n_bands + 1)
            In µV²/Hz. The last entry is the sum over the union of the bands.
        """
        series = data.reshape(-1, data.shape[-1])
        starts, segment_indexers = _find_unique_segments(self.segment_grid, grid, series.shape[1])
        segments = WindowGrid(self.segment_grid.length, 1).view_windows(series).swapaxes(0, 1)[starts]
        coefficients = self._compute_dft(segments).reshape(-1, self._band_weights.shape[1])
        # The band axis comes first in memory, because NumPy is slow along a very short last axis.
        weights = self._band_weights / np.float32(len(segment_indexers))
        segment_sums = weights @ np.square(coefficients, out=coefficients).T
        segment_sums = segment_sums.reshape(-1, len(segments), len(series))
        window_sums = segment_sums[:, segment_indexers[0]].copy()
        for indexer in segment_indexers[1:]:
            window_sums += segment_sums[:, indexer]
        return window_sums.T.reshape(*data.shape[:-1], -1, len(window_sums))

    def _compute_dft(self, segments: FloatArray) -> FloatArray:
        """Compute the interleaved real and imaginary parts of the bins that belong to a band."""
        if len(self._bin_indices) <= _MAX_DFT_MATRIX_BINS:
            return segments @ self._dft_matrix
        from scipy import fft

        tapered = (segments - segments.mean(axis=-1, keepdims=True)) * self._taper.astype(np.float32)
        return fft.rfft(tapered).take(self._bin_indices, axis=-1).view(np.float32)

    @cached_property
    def _bin_indices(self) -> NDArray[np.intp]:
        """The bins that belong to at least one band."""
        return np.flatnonzero(self.band_masks.any(axis=1))

    @cached_property
    def _taper(self) -> FloatArray:
        """The periodic Hann window."""
        return np.hanning(self.segment_grid.length + 1)[:-1]

    @cached_property
    def _dft_matrix(self) -> FloatArray:
        """The (length, 2 * n_used_bins) matrix that removes a segment's mean, tapers and transforms it."""
        length = self.segment_grid.length
        exponentials = np.exp(-2j * np.pi * np.outer(np.arange(length), self._bin_indices) / length)
        basis = self._taper[:, None] * exponentials
        return (basis - basis.mean(axis=0)).astype(np.complex64).view(np.float32)

    @cached_property
    def _band_weights(self) -> FloatArray:
        """The (n_bands + 1, 2 * n_used_bins) matrix from squared coefficients to sums of the density."""
        # A one-sided density doubles every bin except those at 0 Hz and at the Nyquist frequency.
        is_doubled = (self._bin_indices > 0) & (2 * self._bin_indices < self.segment_grid.length)
        scales = np.where(is_doubled, 2, 1) / (self.sfreq * np.sum(self._taper**2))
        weights = np.column_stack([self.band_masks[self._bin_indices] * scales[:, None], scales])
        return weights.T.repeat(2, axis=1).astype(np.float32)


@lru_cache(maxsize=16)
def _find_unique_segments(
    segment_grid: WindowGrid, grid: WindowGrid, n_samples: int
) -> tuple[Indexer, list[Indexer]]:
    """Return the starts of the unique segments, and indexers: the k-th selects each window's k-th segment."""
    window_starts = np.arange(grid.count_windows(n_samples)) * grid.step
    offsets = np.arange(segment_grid.count_windows(grid.length)) * segment_grid.step
    starts, inverse = np.unique(offsets[:, None] + window_starts, return_inverse=True)
    return _convert_to_slice(starts), [_convert_to_slice(indices) for indices in inverse]


def _convert_to_slice(indices: NDArray[np.intp]) -> Indexer:
    """Convert increasing indices to a slice if they are evenly spaced, so that indexing makes no copy."""
    steps = np.unique(np.diff(indices))
    return slice(indices[0], indices[-1] + 1, steps[0]) if len(steps) == 1 else indices
