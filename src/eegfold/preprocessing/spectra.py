"""Power spectra for the quality record and for line noise detection."""

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.recording import Signal
from eegfold.preprocessing.intervals import extract_blocks, make_blocks

LINE_FREQUENCIES = (50.0, 60.0)
"""The power line frequencies in use, in Hz."""
_MIN_PEAK_DECIBELS = 5.0


def compute_spectrum(signal: Signal) -> NDArray[np.float64]:
    """Estimate each channel's power spectral density as the median over up to 64 blocks of 1 s.

    Parameters
    ----------
    signal : Signal

    Returns
    -------
    ndarray of shape (n_channels, n_frequencies)
        In dB re 1 µV²/Hz, at 1, 2, 3, … Hz, up to the Nyquist frequency or 100 Hz.
    """
    from scipy.signal import get_window

    blocks = extract_blocks(signal.data, make_blocks(signal, max_blocks=64))
    blocks = blocks - blocks.mean(axis=-1, keepdims=True)
    power = compute_median_power(blocks, get_window("hann", blocks.shape[-1]), signal.sfreq)
    # The power in one bin is exponentially distributed, so its median is ln 2 times its mean.
    return 10 * np.log10(np.maximum(power / np.log(2), 1e-10))


def compute_median_power(
    blocks: NDArray[np.floating], taper: NDArray[np.float64], sfreq: float
) -> NDArray[np.float64]:
    """Compute the median of the one-sided periodograms of blocks of at most 1 s.

    Parameters
    ----------
    blocks : ndarray of shape (n_channels, n_blocks, block_length)
    taper : ndarray of shape (block_length,)
    sfreq : float
        The sampling rate in Hz.

    Returns
    -------
    ndarray of shape (n_channels, n_frequencies)
        The power spectral density at 1, 2, 3, … Hz, up to the Nyquist frequency or 100 Hz.
    """
    from scipy.fft import rfft

    n_fft, n_blocks = round(sfreq), blocks.shape[1]
    spectra = rfft(blocks * taper.astype(np.float32), n_fft)[..., 1:101]
    # NumPy sorts contiguous rows with SIMD, several times as fast as np.median partitions them.
    amplitudes = np.abs(spectra.swapaxes(1, 2), order="C")
    amplitudes.sort()
    power = np.square(amplitudes[..., [(n_blocks - 1) // 2, n_blocks // 2]], dtype=float).mean(axis=-1)
    if n_fft == 2 * power.shape[1]:  # The Nyquist frequency has no negative counterpart.
        power[:, -1] /= 2
    return power * 2 / (sfreq * np.sum(taper**2))


def detect_line_frequencies(spectrum: NDArray[np.float64]) -> list[float]:
    """Find the line frequencies at which a quarter of the channels have a spectral peak.

    Parameters
    ----------
    spectrum : ndarray of shape (n_channels, n_frequencies)
        From `compute_spectrum`.

    Returns
    -------
    list of float
        Those of 50 and 60 Hz that exceed the bins 3 Hz to either side by more than 5 dB.
    """
    frequencies = []
    for frequency in LINE_FREQUENCIES:
        index = round(frequency) - 1
        if index + 3 < spectrum.shape[1]:
            peak_heights = spectrum[:, index] - spectrum[:, [index - 3, index + 3]].max(axis=1)
            if np.quantile(peak_heights, 0.75) > _MIN_PEAK_DECIBELS:
                frequencies.append(frequency)
    return frequencies


def summarize_spectrum(spectrum: NDArray[np.float64]) -> list[float]:
    """Reduce a spectrum to the form that the quality record stores.

    Parameters
    ----------
    spectrum : ndarray of shape (n_channels, n_frequencies)
        From `compute_spectrum`.

    Returns
    -------
    list of float
        The median over channels, rounded to 0.1 dB.
    """
    return np.median(spectrum, axis=0).round(1).tolist()
