"""Classification of independent components with ICLabel (Pion-Tonachini et al. 2019, NeuroImage 198:181).

The three input features are computed here, vectorized over the components, and mne-icalabel runs the
network. The tests compare the result with that of mne-icalabel's own feature extraction.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eegfold.preprocessing.spectra import compute_median_power

FloatArray = NDArray[np.floating]

ICLABEL_CLASSES = ("brain", "muscle", "eye", "heart", "line", "channel", "other")
_FEATURE_SCALE = 0.99
"""ICLabel was trained on features that were scaled by this factor."""
_ONNX_THREAD_VARIABLES = ("ORT_INTRA_OP_NUM_THREADS", "ORT_INTER_OP_NUM_THREADS")


def classify_components(
    scalp_maps: FloatArray, positions: FloatArray, sources: FloatArray, sfreq: float
) -> FloatArray:
    """Compute the ICLabel class probabilities of independent components.

    Parameters
    ----------
    scalp_maps : ndarray of shape (n_channels, n_components)
        The mixing matrix under an average reference.
    positions : ndarray of shape (n_channels, 3)
        Electrode positions in MNE's head coordinate frame.
    sources : ndarray of shape (n_components, n_samples)
        At least 5 s of the component time courses of 1–100 Hz data. As in MNE, they are scaled by the
        standard deviation of the channels in µV.
    sfreq : float
        The sampling rate in Hz.

    Returns
    -------
    ndarray of shape (n_components, 7)
        The probabilities, in the order of `ICLABEL_CLASSES`.
    """
    # ONNX Runtime sends usage telemetry unless this is set before it is imported, and no information about
    # a study may leave the machine.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from mne_icalabel.iclabel import run_iclabel

    images = _FEATURE_SCALE * _compute_scalp_images(scalp_maps, positions)
    spectra = _FEATURE_SCALE * _compute_log_spectra(sources, int(sfreq))
    autocorrelations = _FEATURE_SCALE * _compute_autocorrelations(sources, int(sfreq))
    # run_iclabel takes the layout that get_iclabel_features returns: (height, width, 1, n_components).
    with _limit_onnx_threads():
        return run_iclabel(
            images.transpose(1, 2, 0)[:, :, None],
            spectra.T[None, :, None],
            autocorrelations.T[None, :, None],
            backend="onnx",
        )


@contextmanager
def _limit_onnx_threads() -> Iterator[None]:
    """Default to one thread per ONNX Runtime session, because recordings already run in parallel."""
    unset_variables = [name for name in _ONNX_THREAD_VARIABLES if name not in os.environ]
    os.environ.update(dict.fromkeys(unset_variables, "1"))
    try:
        yield
    finally:
        for name in unset_variables:
            os.environ.pop(name, None)


def _compute_scalp_images(scalp_maps: FloatArray, positions: FloatArray) -> FloatArray:
    """Interpolate (n_components, 32, 32) images with a biharmonic spline on EEGLAB's head of radius 0.5."""
    right, anterior, superior = positions.T
    radius = np.arctan2(np.hypot(right, anterior), superior) / np.pi
    radius *= 0.5 / np.clip(1.02 * radius.max(), 0.5, 1.0)
    # Points in the plane are represented as complex numbers.
    electrodes = radius * np.exp(1j * np.arctan2(right, anterior))
    axis = np.linspace(-0.5, 0.5, 32)
    pixels = axis[:, None] + 1j * axis
    weights = np.linalg.lstsq(_evaluate_green_function(electrodes[:, None] - electrodes), scalp_maps)[0]
    interpolated = _evaluate_green_function(pixels[..., None] - electrodes) @ weights
    images = np.moveaxis(interpolated, -1, 0) * (np.abs(pixels) <= 0.5)
    return images / np.abs(images).max(axis=(1, 2), keepdims=True)


def _evaluate_green_function(offsets: NDArray[np.complexfloating]) -> FloatArray:
    """Evaluate the Green's function of the biharmonic operator in two dimensions."""
    distances = np.maximum(np.abs(offsets), 1e-12)
    return distances**2 * (np.log(distances) - 1)


def _make_overlapping_windows(sources: FloatArray, length: int) -> FloatArray:
    """Cut (n_components, n_windows, length) windows with 50% overlap from a whole multiple of ``length``."""
    n_windows = 2 * (sources.shape[1] // length) - 1
    starts = np.ceil(np.arange(n_windows) * length / 2).astype(int)
    return sliding_window_view(sources, length, axis=1)[:, starts]


def _compute_log_spectra(sources: FloatArray, sfreq: int) -> FloatArray:
    """Compute the median spectrum of 1 s windows at 1–100 Hz, repeating the last bin above Nyquist."""
    power = compute_median_power(_make_overlapping_windows(sources, sfreq), np.hamming(sfreq), sfreq)
    if sfreq % 2 and sfreq // 2 <= 100:  # ICLabel halves the last bin even if it is below Nyquist.
        power[:, -1] /= 2
    decibels = np.pad(20 * np.log10(power + 1e-30), [(0, 0), (0, 100 - power.shape[1])], mode="edge")
    # Fill the dip that a notch filter leaves at 50 or 60 Hz, as the network was not trained on such dips.
    for index in (49, 59):
        neighbors = decibels[:, [index - 1, index + 1]]
        has_notch = neighbors.min(axis=1) - decibels[:, index] > 5
        decibels[has_notch, index] = neighbors[has_notch].mean(axis=1)
    return decibels / np.abs(decibels).max(axis=1, keepdims=True)


def _compute_autocorrelations(sources: FloatArray, sfreq: int) -> FloatArray:
    """Compute the autocorrelation at 100 lags from 10 ms to 1 s, averaged over 3 s windows."""
    from scipy.fft import irfft, next_fast_len, rfft
    from scipy.signal import resample_poly

    length = 3 * sfreq
    n_fft = next_fast_len(length + sfreq + 1, real=True)
    component_windows = _make_overlapping_windows(sources, length)
    power = np.array([(np.abs(rfft(windows, n_fft)) ** 2).mean(axis=0) for windows in component_windows])
    autocorrelations = irfft(power.astype(float), n_fft)[:, : sfreq + 1]
    autocorrelations /= autocorrelations[:, :1] * (1 - np.arange(sfreq + 1) / length)
    return resample_poly(autocorrelations, 100, sfreq, axis=1)[:, 1:101]
