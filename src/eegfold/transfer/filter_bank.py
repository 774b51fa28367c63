"""Filter banks, and the label-free transforms that use them (``ModelSpec.transform_signals``)."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.windows import Windows
from eegfold.features.bands import DEFAULT_BANDS
from eegfold.features.filterbank import Bands
from eegfold.transfer.covariances import estimate_oas_covariances
from eegfold.transfer.signals import compute_aligned_covariances, compute_recentered_covariances
from eegfold.transfer.state import StreamingState
from eegfold.utils.errors import InputError
from eegfold.utils.matrices import make_row_chunks

MOTOR_BANDS = tuple((float(low), low + 4.0) for low in range(8, 32, 4))
N_HARMONICS = 5
"""The maximum number of sub-bands and of reference harmonics (Chen et al. 2015)."""
_MAX_HARMONIC_HZ = 90.0
_SUB_BAND_MARGIN_HZ = 2.0
_MIN_SUB_BAND_HZ = 8.0
"""The minimum distance from a sub-band's lowest harmonic to its end. In less, noise fits any reference."""
_FLICKER_HALF_WIDTH_HZ = 0.5
_FILTER_ORDER = 4
_RANK_TOLERANCE = 1e-9
"""Relative to the largest eigenvalue. The null space of float32 signals lies far below it."""


def get_max_frequency(study: Study, sfreq: float) -> float:
    """Return the upper edge of the cleaned signals' passband, in Hz."""
    return min(study.cleaning.lowpass or sfreq, sfreq / 2)


def make_covariance_bands(study: Study, sfreq: float, default_bands: Bands = ()) -> Bands:
    """List the bands that ``models.filter_bank`` selects.

    Parameters
    ----------
    study : Study
        With ``models.flicker_frequencies`` resolved.
    sfreq : float
        The sampling rate in Hz.
    default_bands : tuple of (float, float)
        The bands if ``models.filter_bank`` is ``"off"``.

    Returns
    -------
    tuple of (float, float)
        In Hz. Predefined bands above the passband are omitted.

    Raises
    ------
    InputError
        If a listed band, or every predefined band, starts above the passband.
    """
    setting, max_frequency = study.models.filter_bank, get_max_frequency(study, sfreq)
    bands: Bands
    if setting == "flicker":
        centers = sorted(set(study.models.flicker_frequencies.values()))
        bands = tuple((hz - _FLICKER_HALF_WIDTH_HZ, hz + _FLICKER_HALF_WIDTH_HZ) for hz in centers)
    elif isinstance(setting, str):
        bands = tuple(DEFAULT_BANDS.values()) if setting == "bands" else default_bands
    else:
        bands = setting
    usable_bands = tuple(band for band in bands if band[0] < max_frequency)
    if usable_bands != bands and not (usable_bands and isinstance(setting, str)):
        raise InputError(
            f"A band of the filter bank starts at {max(bands)[0]:g} Hz, but the cleaned signals end at "
            f"{max_frequency:g} Hz. List lower bands in models.filter_bank, or raise cleaning.lowpass."
        )
    return usable_bands


def make_harmonic_bands(frequencies: Collection[float], max_frequency: float) -> Bands:
    """Make the sub-bands of FBCCA and TRCA: the n-th starts just below the lowest n-th harmonic.

    Parameters
    ----------
    frequencies : collection of float
        The flicker frequencies in Hz.
    max_frequency : float
        The upper edge of the passband. A sub-band is omitted if one of its harmonics lies above it.

    Returns
    -------
    tuple of (float, float)
    """
    lowest, highest = min(frequencies), max(frequencies)
    upper_edge = min(max_frequency, max(_MAX_HARMONIC_HZ, highest + _SUB_BAND_MARGIN_HZ))
    n_bands = min(upper_edge // highest, (upper_edge - _MIN_SUB_BAND_HZ) // lowest, N_HARMONICS)
    orders = range(1, max(int(n_bands), 1) + 1)
    return tuple((max(order * lowest - _SUB_BAND_MARGIN_HZ, lowest / 2), upper_edge) for order in orders)


def make_sub_band_weights(n_bands: int) -> NDArray[np.float64]:
    """Make the weight ``n ** -1.25 + 0.25`` of each sub-band (Chen et al. 2015)."""
    return np.arange(1, n_bands + 1) ** -1.25 + 0.25


def filter_band(signals: NDArray, sfreq: float, band: Sequence[float]) -> NDArray[np.float32]:
    """Band-pass filter each window on its own (zero-phase Butterworth), and remove its mean.

    Parameters
    ----------
    signals : ndarray of shape (n_windows, n_channels, n_times)
    sfreq : float
    band : (float, float)
        In Hz. An edge at 0 or at the Nyquist frequency is left open.

    Returns
    -------
    ndarray of shape (n_windows, n_channels, n_times), float32
    """
    from scipy.signal import sosfiltfilt

    sections = _design_bandpass(sfreq, *band)
    n_padding = min(int(sfreq / 4), signals.shape[-1] - 1)
    filtered = np.empty(signals.shape, dtype=np.float32)
    for chunk in make_row_chunks(len(signals), signals[0].size, min_rows=1):
        # Subtracting the first sample makes a flat channel exactly 0.
        values = signals[chunk].astype(float) - signals[chunk, :, :1]
        if sections is not None:
            values = sosfiltfilt(sections, values, padlen=n_padding)
        filtered[chunk] = values - values.mean(axis=-1, keepdims=True)
    return filtered


def compute_subspace_whiteners(covariances: NDArray) -> NDArray[np.float64]:
    """Compute ``W`` such that ``W @ C @ W.T`` is the identity on the range of ``C``, and 0 elsewhere."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    is_in_range = eigenvalues > _RANK_TOLERANCE * np.abs(eigenvalues[..., -1:])
    return np.where(is_in_range, eigenvalues, np.inf)[..., None] ** -0.5 * eigenvectors.mT


def compute_bank_covariances(
    windows: Windows,
    study: Study,
    calibration: str,
    state: StreamingState | None = None,
    default_bands: Bands = (),
) -> Windows:
    """Compute the aligned covariances of each band of `make_covariance_bands`.

    The other parameters are those of ``align_signals``.

    Returns
    -------
    Windows
        With float32 ``signals`` of shape (n_windows, n_bands, n_channels, n_channels), or without a filter
        bank the result of `compute_aligned_covariances`.
    """
    sfreq = windows.sfreq
    assert sfreq is not None
    bands = _list_bank_bands(study, sfreq, default_bands)
    if not bands:
        return compute_aligned_covariances(windows, study, calibration, state)

    def estimate_covariances(signals: NDArray) -> NDArray[np.float64]:
        return np.stack(
            [estimate_oas_covariances(filter_band(signals, sfreq, band)) for band in bands], axis=1
        )

    return compute_recentered_covariances(
        windows, estimate_covariances, (len(bands),), study, calibration, state
    )


def compute_motor_bank_covariances(
    windows: Windows, study: Study, calibration: str, state: StreamingState | None = None
) -> Windows:
    """Call `compute_bank_covariances` with `MOTOR_BANDS` as the default bands."""
    return compute_bank_covariances(windows, study, calibration, state, MOTOR_BANDS)


COVARIANCE_TRANSFORMS = (
    compute_aligned_covariances,
    compute_bank_covariances,
    compute_motor_bank_covariances,
)
"""The transforms that re-centre covariance matrices under an aligning calibration."""


def get_covariance_shape(transform: object, windows: Windows, study: Study) -> tuple[int, ...] | None:
    """Return (n_windows, n_bands, n_channels, n_channels) for one of `COVARIANCE_TRANSFORMS`, else None."""
    if transform not in COVARIANCE_TRANSFORMS or windows.signals is None or windows.sfreq is None:
        return None
    n_windows, n_channels, _ = windows.signals.shape
    n_bands = 1
    if transform is not compute_aligned_covariances:
        default_bands = MOTOR_BANDS if transform is compute_motor_bank_covariances else ()
        n_bands = len(_list_bank_bands(study, windows.sfreq, default_bands)) or 1
    return n_windows, n_bands, n_channels, n_channels


def _list_bank_bands(study: Study, sfreq: float, default_bands: Bands) -> Bands:
    """Return the bands in ``models.filter_bank``, resolving it if it is a name."""
    bands = study.models.filter_bank
    return make_covariance_bands(study, sfreq, default_bands) if isinstance(bands, str) else bands


def compute_canonical_correlations(
    windows: Windows, study: Study, calibration: str, state: StreamingState | None = None
) -> Windows:
    """Compute each sub-band's largest canonical correlation with the harmonics of each flicker frequency.

    The parameters are those of ``align_signals``. A canonical correlation is invariant to spatial
    whitening, so the result does not depend on ``calibration``.

    Returns
    -------
    Windows
        With float32 ``signals`` of shape (n_windows, n_frequencies, n_bands), in the order of
        ``models.flicker_frequencies``.
    """
    signals, sfreq = windows.signals, windows.sfreq
    assert signals is not None
    assert sfreq is not None
    frequencies = list(study.models.flicker_frequencies.values())
    bands = study.models.filter_bank
    assert not isinstance(bands, str), "resolve_fbcca lists the sub-bands"
    n_windows, n_channels, n_times = signals.shape
    harmonics = np.outer(frequencies, np.arange(1, N_HARMONICS + 1))[..., None]
    phasors = np.exp(2j * np.pi * harmonics * np.arange(n_times) / sfreq) * (harmonics <= bands[0][1])
    references = np.concatenate([phasors.real, phasors.imag], axis=1)
    references = _orthonormalize_rows(references - references.mean(axis=-1, keepdims=True))

    correlations = np.empty((n_windows, len(frequencies), len(bands)), dtype=np.float32)
    for chunk in make_row_chunks(n_windows, n_channels * n_times, min_rows=1):
        for band_index, band in enumerate(bands):
            bases = _orthonormalize_rows(filter_band(signals[chunk], sfreq, band).astype(float))
            products = references @ bases.mT[:, None]
            correlations[chunk, :, band_index] = np.linalg.svdvals(products)[..., 0]
    return replace(windows, signals=correlations)


def _orthonormalize_rows(values: NDArray) -> NDArray[np.float64]:
    """Return an orthonormal basis of each matrix's row space, padded with zero rows."""
    return compute_subspace_whiteners(values @ values.mT) @ values


@cache
def _design_bandpass(sfreq: float, low_hz: float, high_hz: float) -> NDArray[np.float64] | None:
    """Design second-order sections, or return None if the band contains every frequency."""
    from scipy.signal import butter

    if high_hz >= sfreq / 2:
        return butter(_FILTER_ORDER, low_hz, "highpass", fs=sfreq, output="sos") if low_hz > 0 else None
    edges, filter_type = ((low_hz, high_hz), "bandpass") if low_hz > 0 else (high_hz, "lowpass")
    return butter(_FILTER_ORDER, edges, filter_type, fs=sfreq, output="sos")
