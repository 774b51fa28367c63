"""The Welch spectrum at full resolution, and its aperiodic component."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from eegfold.epoching.grid import FloatArray
from eegfold.features.measures import MIN_POWER, scale_density
from eegfold.features.plan import FeaturePlan, TrialBatch
from eegfold.features.welch import WelchEstimator
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

APERIODIC_MEASURES = ("offset", "exponent", "peak-frequency")
_MIN_APERIODIC_BINS = 5
_N_REFITS = 6
_PEAK_THRESHOLD = 1.5
"""In standard deviations of the noise. A bin this far above the fitted line belongs to a peak."""


def compute_spectrum(batch: TrialBatch) -> FloatArray:
    """Compute the Welch power spectral density in each bin that belongs to a band.

    Bins are named like ``10Hz``, and have the unit of ``psd``.

    Parameters
    ----------
    batch : TrialBatch

    Returns
    -------
    ndarray of shape (n_trials, n_channels, n_windows, n_bins)
        In dB re 1 µV²/Hz, or in µV²/Hz if ``psd_scale`` is ``"linear"``.
    """
    return scale_density(_compute_density(batch, _get_spectrum_frequencies(batch.plan)), batch.plan)


def get_spectrum_measure_names(plan: FeaturePlan) -> list[str]:
    """Name the bins of `compute_spectrum`, as in ``"10Hz"``."""
    return [f"{round(frequency, 3):g}Hz" for frequency in _get_spectrum_frequencies(plan)]


def compute_aperiodic_features(batch: TrialBatch) -> FloatArray:
    """Apply `fit_aperiodic` to each window's Welch spectrum, between the outer edges of the bands.

    ``offset`` (log₁₀ µV²/Hz) and ``exponent`` come from a line through the log–log spectrum over the range
    of the bands, refitted without the peaks and with no knee. ``peak-frequency`` is in Hz. A 1 s window
    gives a noisy fit with too low an offset, so use long windows for values that you report.

    Parameters
    ----------
    batch : TrialBatch

    Returns
    -------
    ndarray of shape (n_trials, n_channels, n_windows, 3)
    """
    frequencies = _get_aperiodic_frequencies(batch.plan)
    return fit_aperiodic(frequencies, _compute_density(batch, frequencies))


def get_aperiodic_measure_names(plan: FeaturePlan) -> tuple[str, ...]:
    """Return `APERIODIC_MEASURES`. Raise ``InputError`` if the spectrum has too few bins for the fit."""
    if (n_bins := len(_get_aperiodic_frequencies(plan))) < _MIN_APERIODIC_BINS:
        raise InputError(
            f"The feature set 'aperiodic' needs {_MIN_APERIODIC_BINS} frequency bins, but has {n_bins}. "
            f"Widen features.bands, or lengthen features.welch_segment and {format_option('window')}."
        )
    return APERIODIC_MEASURES


def fit_aperiodic(frequencies: FloatArray, density: FloatArray) -> FloatArray:
    """Fit ``log10 P(f) = offset - exponent * log10 f`` beside the peaks (Donoghue et al. 2020).

    The line is refitted without the bins that lie far above it. The noise is estimated from the bins
    below it, which hold no peak.

    Parameters
    ----------
    frequencies : ndarray of shape (n_bins,)
        Positive and evenly spaced, in Hz.
    density : ndarray of shape (..., n_bins)
        In µV²/Hz.

    Returns
    -------
    ndarray of shape (..., 3)
        The offset, the exponent, and the frequency of the highest peak above the line (0 if flat).
    """
    log_power = np.log10(np.maximum(density, MIN_POWER, dtype=float)).reshape(-1, len(frequencies))
    log_frequencies = np.log10(frequencies)
    powers = np.vander(log_frequencies, 3, increasing=True)
    is_kept = np.ones(log_power.shape, dtype=bool)
    for _ in range(_N_REFITS + 1):
        count, sum_x, sum_xx = (is_kept @ powers).T
        sum_y, sum_xy = ((is_kept * log_power) @ powers[:, :2]).T
        slope = (count * sum_xy - sum_x * sum_y) / (count * sum_xx - sum_x**2)
        offset = (sum_y - slope * sum_x) / count
        residuals = log_power - np.column_stack([offset, slope]) @ powers[:, :2].T
        below = np.minimum(residuals, 0)
        noise = np.sqrt(np.vecdot(below, below) / np.maximum(np.count_nonzero(below, axis=1), 1))
        is_above = residuals > _PEAK_THRESHOLD * noise[:, None] + 1e-9
        # A rise towards the lowest frequency is curvature, and not a peak.
        is_candidate = ~is_above | np.logical_and.accumulate(is_above, axis=1)
        is_kept = np.where(is_candidate.sum(axis=1, keepdims=True) > 2, is_candidate, is_kept)

    # A parabola through the maximum of the smoothed residuals locates the peak between two bins.
    # Smoothing power ratios keeps a bin that is near 0 by chance from hiding a peak.
    padded = np.pad(10**residuals, ((0, 0), (2, 2)), mode="edge")
    smoothed = np.log(padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:])
    is_maximum = (smoothed[:, 1:-1] > smoothed[:, :-2]) & (smoothed[:, 1:-1] > smoothed[:, 2:])
    peaks = np.where(is_maximum, smoothed[:, 1:-1], -np.inf).argmax(axis=1)
    left, center, right = np.take_along_axis(smoothed, peaks[:, None] + np.arange(3), axis=1).T
    shifts = np.clip((right - left) / np.maximum(2 * (2 * center - left - right), 1e-12), -0.5, 0.5)
    peak_frequencies = np.interp(peaks + shifts, np.arange(len(frequencies)), frequencies)
    peak_frequencies[np.ptp(log_power, axis=1) == 0] = 0
    return np.column_stack([offset, -slope, peak_frequencies]).reshape(*density.shape[:-1], 3)


def _get_spectrum_frequencies(plan: FeaturePlan) -> FloatArray:
    """Return the frequencies of the Welch bins that belong to a band."""
    return plan.welch.frequencies[plan.welch.band_masks.any(axis=1)]


def _get_aperiodic_frequencies(plan: FeaturePlan) -> FloatArray:
    """Return the Welch bins that the bands span, without the first two, which the mean's removal biases."""
    indices = np.flatnonzero(plan.welch.band_masks.any(axis=1))
    return plan.welch.frequencies[max(indices[0], 2) : indices[-1] + 1]


def _compute_density(batch: TrialBatch, frequencies: FloatArray) -> FloatArray:
    """Compute the Welch density of each window in the bins at ``frequencies``."""
    estimator = _make_bin_estimator(batch.plan.welch, tuple(frequencies))
    return estimator.compute_band_sums(batch.centered, batch.plan.grid)[..., :-1]


@lru_cache(maxsize=8)
def _make_bin_estimator(welch: WelchEstimator, frequencies: tuple[float, ...]) -> WelchEstimator:
    """Make an estimator that has one band per bin. Cached, as it holds the transform's matrices."""
    return replace(welch, bands=tuple((hz, hz) for hz in frequencies), includes_upper_edge=True)
