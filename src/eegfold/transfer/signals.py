"""Unsupervised transforms that prepare signal windows for a model (``ModelSpec.transform_signals``)."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.windows import Windows
from eegfold.transfer.covariances import compute_whiteners, estimate_oas_covariances
from eegfold.transfer.state import ALIGNING_CALIBRATIONS, StreamingState, iterate_groups_in_time
from eegfold.utils.errors import InputError
from eegfold.utils.matrices import make_row_chunks
from eegfold.utils.memory import check_memory
from eegfold.utils.options import format_option

_ALIGNMENT_BYTES_PER_VALUE = 48
"""The temporary float64 arrays of one session's alignment."""
_ERP_LOWPASS_HZ = 30.0
_FILTER_ORDER = 4


def align_signals(
    windows: Windows, study: Study, calibration: str, state: StreamingState | None = None
) -> Windows:
    """Whiten each session by its mean covariance (Euclidean alignment; He and Wu 2020).

    Parameters
    ----------
    windows : Windows
        With ``signals`` of shape (n_windows, n_channels, n_times).
    study : Study
        The resolved settings.
    calibration : str
        Sessions are aligned under ``"unlabelled"`` and ``"causal"`` only.
    state : StreamingState, optional
        The state of the session that the windows continue.

    Returns
    -------
    Windows
        With float32 ``signals`` of the same shape.
    """
    if calibration not in ALIGNING_CALIBRATIONS:
        return windows
    assert windows.signals is not None
    n_windows, n_channels, n_times = windows.signals.shape
    sessions = list(iterate_groups_in_time(windows.rows, "session", state))
    # Centring, whitening and the covariances make about 28 bytes of copies per sample.
    bytes_per_window = n_channels * (28 * n_times + _ALIGNMENT_BYTES_PER_VALUE * n_channels)
    aligned = _allocate_output((n_windows, n_channels, n_times), sessions, bytes_per_window, "Aligning")
    for indices, session_state in sessions:
        signals = windows.signals[indices]
        signals = signals - signals.mean(axis=-1, keepdims=True)
        whiteners = compute_whiteners(
            estimate_oas_covariances(signals), calibration, "euclidean", session_state
        )
        aligned[indices] = whiteners @ signals
    return replace(windows, signals=aligned)


def preprocess_erp_signals(
    windows: Windows, study: Study, calibration: str, state: StreamingState | None = None
) -> Windows:
    """Detrend, low-pass at 30 Hz, decimate, scale and align ERP epochs.

    xDAWN needs these steps even if the data were not cleaned. The parameters are those of ``align_signals``.

    Returns
    -------
    Windows
        With decimated ``signals`` and the matching ``sfreq``.
    """
    from scipy.signal import detrend

    assert windows.sfreq is not None
    decimation = max(int(windows.sfreq // (4 * _ERP_LOWPASS_HZ)), 1)
    assert windows.signals is not None
    signals = _allocate_output(windows.signals[..., ::decimation].shape, [], 0, "Filtering")
    for chunk in make_row_chunks(len(signals), windows.signals[0].size, min_rows=1):
        detrended = detrend(windows.signals[chunk].astype(float))
        signals[chunk] = _filter_windows(detrended, windows.sfreq, 0, _ERP_LOWPASS_HZ)[..., ::decimation]
        # Equal power in every epoch keeps a few epochs with blinks from determining the spatial filters.
        signals[chunk] /= np.maximum(signals[chunk].std(axis=(1, 2), keepdims=True), 1e-6)
    decimated = replace(windows, signals=signals, sfreq=windows.sfreq / decimation)
    return align_signals(decimated, study, calibration, state)


def compute_aligned_covariances(
    windows: Windows, study: Study, calibration: str, state: StreamingState | None = None
) -> Windows:
    """Compute covariances in ``models.covariance_band``, and re-centre each session (Zanini et al. 2018).

    The parameters are those of ``align_signals``.

    Returns
    -------
    Windows
        With float32 ``signals`` of shape (n_windows, n_channels, n_channels).

    Raises
    ------
    InputError
        If the band starts at or above the Nyquist frequency.
    """
    sfreq = windows.sfreq
    assert sfreq is not None
    low_hz, high_hz = study.models.covariance_band
    if low_hz >= sfreq / 2:
        raise InputError(
            f"models.covariance_band starts at {low_hz:g} Hz, which is not below the Nyquist frequency "
            f"({sfreq / 2:g} Hz). Lower it."
        )

    def estimate_covariances(signals: NDArray) -> NDArray[np.float64]:
        return estimate_oas_covariances(_filter_windows(signals.astype(float), sfreq, low_hz, high_hz))

    return compute_recentered_covariances(windows, estimate_covariances, (), study, calibration, state)


def compute_recentered_covariances(
    windows: Windows,
    estimate_covariances: Callable[[NDArray], NDArray],
    band_shape: tuple[int, ...],
    study: Study,
    calibration: str,
    state: StreamingState | None,
) -> Windows:
    """Estimate covariances in small batches, and re-centre each session if ``calibration`` aligns.

    Parameters
    ----------
    estimate_covariances : callable
        Maps signals to an array of shape (n_windows, *band_shape, n_channels, n_channels).
    band_shape : () or (n_bands,)
    windows, study, calibration, state
        See ``align_signals``.

    Returns
    -------
    Windows
        With the float32 covariances as ``signals``.

    Raises
    ------
    InputError
        If they would exceed the available memory.
    """
    signals = windows.signals
    assert signals is not None
    n_windows, n_channels, n_times = signals.shape
    shape = (*band_shape, n_channels, n_channels)

    def fill_covariances(indices: NDArray[np.intp], out: NDArray) -> NDArray:
        for chunk in make_row_chunks(len(indices), max(n_channels * n_times, prod(shape)), min_rows=1):
            out[chunk] = estimate_covariances(signals[indices[chunk]])
        return out

    is_aligned = calibration in ALIGNING_CALIBRATIONS
    sessions = list(iterate_groups_in_time(windows.rows, "session", state)) if is_aligned else []
    output = _allocate_output(
        (n_windows, *shape),
        sessions,
        _ALIGNMENT_BYTES_PER_VALUE * prod(shape),
        "Computing the covariances of",
    )
    if not is_aligned:
        fill_covariances(np.arange(n_windows), output)
    for indices, session_state in sessions:
        covariances = fill_covariances(indices, np.empty((len(indices), *shape)))
        whiteners = compute_whiteners(covariances, calibration, study.transfer.alignment, session_state)
        output[indices] = whiteners @ covariances @ whiteners
    return replace(windows, signals=output)


def format_signal_memory_hint() -> str:
    """Format the advice for a model of signals that exceeds the memory."""
    return (
        f"Make fewer windows with {format_option('window')} or {format_option('step')}, choose fewer "
        f"channels with features.channels, or choose other models with {format_option('models')}."
    )


def _allocate_output(
    shape: tuple[int, ...],
    sessions: list[tuple[NDArray[np.intp], StreamingState]],
    bytes_per_window: int,
    action: str,
) -> NDArray[np.float32]:
    """Allocate a float32 array, if it fits beside ``bytes_per_window`` for the largest of ``sessions``."""
    temporary_bytes = bytes_per_window * max((len(indices) for indices, _ in sessions), default=0)
    task_name = f"{action} {shape[0]:,} windows of {shape[-2]} channels"
    check_memory(4 * prod(shape) + temporary_bytes, task_name, format_signal_memory_hint())
    return np.empty(shape, dtype=np.float32)


def _filter_windows(signals: NDArray, sfreq: float, low_hz: float, high_hz: float) -> NDArray:
    """Apply a zero-phase Butterworth band-pass filter to each window separately."""
    from scipy.signal import sosfiltfilt

    sections = []
    if low_hz > 0:
        sections.append(_design_butterworth(low_hz, "highpass", sfreq))
    if high_hz < sfreq / 2:
        sections.append(_design_butterworth(high_hz, "lowpass", sfreq))
    if not sections:
        return signals
    n_padding = min(int(sfreq / 4), signals.shape[-1] - 1)
    return sosfiltfilt(np.concatenate(sections), signals, padlen=n_padding)


@cache
def _design_butterworth(cutoff_hz: float, filter_type: str, sfreq: float) -> NDArray[np.float64]:
    """Design second-order sections. Cached, as the design takes longer than filtering one live window."""
    from scipy.signal import butter

    return butter(_FILTER_ORDER, cutoff_hz, filter_type, fs=sfreq, output="sos")
