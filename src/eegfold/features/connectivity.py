"""Coherence and phase synchrony between every pair of channels, within each window."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from eegfold.epoching.grid import FloatArray, WindowGrid
from eegfold.features.plan import FeaturePlan, TrialBatch
from eegfold.features.welch import WelchEstimator
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

CONNECTIVITY_MEASURES = ("coherence", "plv", "wpli")
_TAPERED_FRACTION = 0.25
_OVERSAMPLING = 2
"""Samples of the analytic signal per frequency bin. Products of two signals have twice the bandwidth."""
_MIN_IMAGINARY_PART = 1e-5
"""Relative to the amplitudes. A smaller imaginary cross-spectrum is rounding error, and gives a wPLI of 0."""


def compute_connectivity(batch: TrialBatch) -> FloatArray:
    """Compute the `CONNECTIVITY_MEASURES` of each pair of channels in each band.

    ``coherence``, ``plv`` and ``wpli`` range from 0 to 1, in columns such as ``F3-F4_alpha-plv``. They
    average over the time points of each band's analytic signal, so short windows and narrow bands bias
    them upwards, for all classes alike. 64 channels give 30,240 features; choose channels or bands for a
    large study.

    Parameters
    ----------
    batch : TrialBatch

    Returns
    -------
    ndarray of shape (n_trials, n_pairs, n_windows, n_bands * 3)
        From 0 to 1.
    """
    windows = batch.plan.grid.view_windows(batch.centered).swapaxes(1, 2)
    measures = [compute_pair_measures(signals) for signals in compute_analytic_signals(windows, batch.plan)]
    return np.concatenate(measures, axis=-1).swapaxes(1, 2)


def compute_analytic_signals(windows: FloatArray, plan: FeaturePlan) -> list[NDArray[np.complex64]]:
    """Compute the analytic signal of each band from the Fourier coefficients of Tukey-tapered windows.

    Parameters
    ----------
    windows : ndarray of shape (..., n_samples)
    plan : FeaturePlan

    Returns
    -------
    list of ndarray of shape (..., n_band_samples)
        Shifted to 0 Hz and decimated, which leaves the phase differences between channels unchanged.
    """
    from scipy import fft
    from scipy.signal.windows import tukey

    centered = windows - windows[..., :1]
    centered -= centered.mean(axis=-1, keepdims=True)
    spectra = fft.rfft(centered * tukey(plan.grid.length, _TAPERED_FRACTION, sym=False).astype(np.float32))
    return [fft.ifft(spectra[..., mask], _OVERSAMPLING * mask.sum()) for mask in _make_band_masks(plan)]


def compute_pair_measures(signals: NDArray[np.complexfloating]) -> FloatArray:
    """Compute the coherence, the phase-locking value and the weighted phase lag index over time.

    With ``S = x * conj(y)`` and means over time, they are ``|mean S| / √(mean |x|² mean |y|²)``,
    ``|mean(S / |S|)|`` (Lachaux et al. 1999) and ``|mean Im S| / mean |Im S|`` (Vinck et al. 2011).

    Parameters
    ----------
    signals : ndarray of shape (..., n_channels, n_samples), complex

    Returns
    -------
    ndarray of shape (..., n_pairs, 3)
        The pairs are in the order of ``itertools.combinations``. A flat channel gives 0.
    """
    n_channels, n_samples = signals.shape[-2:]
    first, second = np.triu_indices(n_channels, 1)
    signals = signals / np.maximum(np.linalg.norm(signals, axis=-1, keepdims=True), 1e-15)
    phasors = signals / np.maximum(np.abs(signals), 1e-15)
    coherency = (signals @ signals.conj().mT)[..., first, second]
    locking = np.abs((phasors @ phasors.conj().mT)[..., first, second]) / n_samples

    # One channel at a time keeps the temporary arrays as small as the input.
    real, imaginary, ones = signals.real.copy(), signals.imag.copy(), np.ones(n_samples, np.float32)
    lag_sums = []
    for index in range(1, n_channels):
        products = imaginary[..., index - 1 : index, :] * real[..., index:, :]
        products -= real[..., index - 1 : index, :] * imaginary[..., index:, :]
        lag_sums.append(np.abs(products, out=products) @ ones)
    lag_sum = np.concatenate(lag_sums, axis=-1)
    lag_index = np.abs(coherency.imag) / np.where(lag_sum > _MIN_IMAGINARY_PART, lag_sum, np.inf)
    return np.minimum(np.stack([np.abs(coherency), locking, lag_index], axis=-1), 1)


def get_connection_names(plan: FeaturePlan) -> list[str]:
    """Name the channel pairs, as in ``"F3-F4"``. Raise ``InputError`` if there is only one channel."""
    if len(plan.channels) < 2:
        raise InputError(
            "The feature set 'connectivity' needs at least two channels. Choose other sets with "
            f"{format_option('features')}."
        )
    return [f"{first}-{second}" for first, second in combinations(plan.channels, 2)]


def get_connectivity_measure_names(plan: FeaturePlan) -> list[str]:
    """Name the measures, as in ``"alpha-plv"``. Raise ``InputError`` if a band has no frequency bin."""
    band_names = list(plan.settings.bands or {})
    for name, mask in zip(band_names, _make_band_masks(plan), strict=True):
        if not mask.any():
            raise InputError(
                f"The band '{name}' is too narrow for the feature set 'connectivity'. Widen it in "
                f"features.bands, or lengthen the window with {format_option('window')}."
            )
    return [f"{name}-{measure}" for name in band_names for measure in CONNECTIVITY_MEASURES]


def _make_band_masks(plan: FeaturePlan) -> NDArray[np.bool_]:
    """Mark the frequency bins of a whole window that belong to each band, as (n_bands, n_bins)."""
    grid = WindowGrid(plan.grid.length, plan.grid.length)
    return WelchEstimator(plan.sfreq, grid, plan.bands, plan.settings.band_edges == "closed").band_masks.T
