"""The variance of band-pass filtered windows, computed from one forward FFT for all bands."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from eegfold.config.features import MIN_BAND_EDGE
from eegfold.epoching.grid import FloatArray, WindowGrid

Bands = tuple[tuple[float, float], ...]
"""The lower and upper edge of each band, in Hz."""

_MAX_CHUNK_VALUES = 2**17
"""Small enough that a chunk's spectrum stays in the CPU cache while all bands are filtered."""
_FFT_BATCH_ROWS = 8
"""SciPy's FFT vectorizes over rows, so the number of rows in a chunk is a multiple of this."""


def compute_band_variance(data: FloatArray, sfreq: float, bands: Bands, grid: WindowGrid) -> FloatArray:
    """Filter each band as ``mne.filter.filter_data`` does, and compute the variance of each window.

    Parameters
    ----------
    data : ndarray of shape (..., n_samples)
        With zero mean along the last axis.
    sfreq : float
        The sampling rate in Hz.
    bands : tuple of (float, float)
        In Hz.
    grid : WindowGrid

    Returns
    -------
    ndarray of shape (..., n_windows, n_bands), float32
    """
    from scipy import fft

    n_samples, margin = data.shape[-1], compute_filter_margin(sfreq, bands)
    n_fft = fft.next_fast_len(n_samples + 2 * margin, real=True)
    series = data.reshape(-1, n_samples)
    variances = np.empty((len(series), grid.count_windows(n_samples), len(bands)), dtype=np.float32)
    chunk_size = _FFT_BATCH_ROWS * max(_MAX_CHUNK_VALUES // (_FFT_BATCH_ROWS * n_fft), 1)
    for start in range(0, len(series), chunk_size):
        chunk = slice(start, start + chunk_size)
        spectrum = fft.rfft(_pad_like_mne(series[chunk], margin, n_fft))
        product = np.empty_like(spectrum)
        for band_index, response in enumerate(_compute_frequency_responses(sfreq, bands, n_fft)):
            np.multiply(spectrum, response, out=product)
            filtered = fft.irfft(product, n_fft)[:, margin : margin + n_samples]
            if bands[band_index][0] == 0:
                # A low-pass filter keeps slow drift, which would exhaust the precision of float32 sums.
                filtered = filtered.astype(np.float64)
            variances[chunk, :, band_index] = grid.compute_variance(filtered)
    return variances.reshape(*data.shape[:-1], *variances.shape[1:])


def compute_window_band_variance(
    data: FloatArray, sfreq: float, bands: Bands, grid: WindowGrid
) -> FloatArray:
    """Compute the band variance of each window from its own samples, mirrored repeatedly at both ends.

    The parameters, the filters and the result are those of `compute_band_variance`. A zero-phase filter only
    scales the cosine transform of a mirrored signal, so the variance follows from Parseval's theorem.
    """
    from scipy import fft

    windows = grid.view_windows(data)
    # The transform of length n has the frequencies of a Fourier transform of length 2n.
    gains = np.abs(_compute_frequency_responses(sfreq, bands, 2 * grid.length)[:, 1 : grid.length])
    coefficients = fft.dct(windows - windows.mean(axis=-1, keepdims=True), norm="ortho")[..., 1:]
    return np.square(coefficients) @ (gains.T**2 / grid.length)


def compute_filter_margin(sfreq: float, bands: Bands) -> int:
    """Compute how many samples on each side of an output sample the longest filter uses.

    Parameters
    ----------
    sfreq : float
        The sampling rate in Hz.
    bands : tuple of (float, float)
        In Hz.

    Returns
    -------
    int
    """
    return max(len(_design_bandpass(sfreq, low, high)) for low, high in bands) // 2


def _pad_like_mne(data: FloatArray, margin: int, n_fft: int) -> np.ndarray:
    """Pad like MNE's ``reflect_limited``: one point reflection at each end, then zeros up to ``n_fft``."""
    n_samples = data.shape[-1]
    n_reflected, stop = min(margin, n_samples - 1), margin + n_samples
    padded = np.zeros((*data.shape[:-1], n_fft), dtype=np.float32)
    padded[..., margin - n_reflected : margin] = 2 * data[..., :1] - data[..., n_reflected:0:-1]
    padded[..., margin:stop] = data
    padded[..., stop : stop + n_reflected] = 2 * data[..., -1:] - data[..., -2 : -n_reflected - 2 : -1]
    return padded


@lru_cache(maxsize=256)
def _design_bandpass(sfreq: float, low: float, high: float) -> FloatArray:
    """Design MNE's default zero-phase FIR filter; a high-pass if ``high`` reaches the Nyquist frequency."""
    from mne.filter import create_filter

    upper_cutoff = high if high <= sfreq / 2 - MIN_BAND_EDGE else None
    return create_filter(None, sfreq, low or None, upper_cutoff, verbose="error")


@lru_cache(maxsize=16)
def _compute_frequency_responses(sfreq: float, bands: Bands, n_fft: int) -> NDArray[np.complex64]:
    """Compute the (n_bands, n_bins) FFT of the kernels, each centred on sample 0 so that it adds no delay."""
    centered_kernels = np.zeros((len(bands), n_fft))
    for centered_kernel, (low, high) in zip(centered_kernels, bands, strict=True):
        kernel = _design_bandpass(sfreq, low, high)
        # A kernel that is longer than n_fft wraps around.
        np.add.at(centered_kernel, (np.arange(len(kernel)) - len(kernel) // 2) % n_fft, kernel)
    return np.fft.rfft(centered_kernels).astype(np.complex64)
