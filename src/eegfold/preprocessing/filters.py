"""Zero-phase FIR filtering and resampling, applied to each segment of a signal separately."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.recording import Signal, make_empty_intervals
from eegfold.preprocessing.intervals import add_bad_intervals

Stopbands = Sequence[tuple[float, float]]
"""The lower and upper edge of each band to remove, in Hz."""

ANTI_ALIASING_RATIO = 0.9
"""The passband edge of the anti-aliasing filter, as a fraction of the Nyquist frequency."""
_MAX_CHUNK_VALUES = 2**18
"""Channels are filtered in chunks of about this many values, which bounds the temporary memory."""
_FFT_BATCH_ROWS = 8
"""SciPy's FFT vectorizes over rows, so a larger chunk has a multiple of this many channels."""
_SPLINE_MARGIN = 16
"""Extra samples at each end of a segment, which keep the spline's boundary effects out of the output."""


def filter_signal(
    signal: Signal,
    highpass: float = 0.0,
    lowpass: float = 0.0,
    stopbands: Stopbands = (),
    sfreq: float | None = None,
) -> Signal:
    """Apply a zero-phase FIR filter and resample, without crossing a segment boundary.

    Output sample ``k`` lies at ``k / sfreq`` seconds in every segment, so event times remain valid.

    Parameters
    ----------
    signal : Signal
        It is not modified.
    highpass, lowpass : float
        The edges of the passband in Hz; 0 disables one.
    stopbands : sequence of (float, float)
        The bands to remove, in Hz.
    sfreq : float, optional
        The output sampling rate in Hz. By default that of ``signal``.

    Returns
    -------
    Signal
        Its ``data`` is always a new array.
    """
    sfreq = sfreq or signal.sfreq
    ratio = sfreq / signal.sfreq
    kernel = _design_kernel(signal.sfreq, min(sfreq, signal.sfreq) / 2, highpass, lowpass, tuple(stopbands))
    if len(kernel) == 1 and ratio == 1:
        return replace(signal, data=signal.data.copy())
    from scipy.signal import oaconvolve

    n_channels, n_samples = signal.data.shape
    segments = np.rint(signal.segments * ratio).astype(np.int64)
    data = np.zeros((n_channels, round(n_samples * ratio)), dtype=np.float32)
    margin = 0 if ratio == 1 else _SPLINE_MARGIN + int(1 / ratio)
    for (start, stop), (output_start, output_stop) in zip(signal.segments, segments, strict=True):
        if output_stop == output_start:
            continue
        sample_positions = None
        if ratio != 1:
            sample_positions = np.arange(output_start, output_stop) * (signal.sfreq / sfreq) - start + margin
        taps = _wrap_kernel(kernel, stop - start)
        padding = len(taps) // 2 + margin
        chunk_size = max(1, _MAX_CHUNK_VALUES // (stop - start + 2 * padding))
        if chunk_size > _FFT_BATCH_ROWS:
            chunk_size -= chunk_size % _FFT_BATCH_ROWS
        for first_channel in range(0, n_channels, chunk_size):
            channels = slice(first_channel, first_channel + chunk_size)
            chunk = signal.data[channels, start:stop]
            # A DC offset of millivolts would exhaust the precision of float32.
            offset = chunk.mean(axis=1, keepdims=True)
            padded = np.pad(chunk - offset, [(0, 0), (padding, padding)], mode="reflect")
            filtered = oaconvolve(padded, taps[None], mode="valid", axes=1)
            if sample_positions is not None:
                filtered = _interpolate_samples(filtered, sample_positions)
            data[channels, output_start:output_stop] = filtered if highpass else filtered + offset
    segments = segments[segments[:, 1] > segments[:, 0]]
    output = replace(signal, data=data, sfreq=sfreq, segments=segments, bad_intervals=make_empty_intervals())
    return add_bad_intervals(output, signal.bad_intervals, signal.sfreq)


def _wrap_kernel(kernel: NDArray[np.float32], n_samples: int) -> NDArray[np.float32]:
    """Shorten a kernel to one period of a reflection-padded segment, which leaves the output unchanged."""
    max_lag = n_samples - 1
    if len(kernel) // 2 <= max_lag:
        return kernel
    period = max(2 * max_lag, 1)
    lags = np.arange(len(kernel)) - len(kernel) // 2
    return np.bincount((lags + max_lag) % period, kernel, minlength=2 * max_lag + 1).astype(np.float32)


def _interpolate_samples(data: NDArray[np.float32], positions: NDArray[np.float64]) -> NDArray[np.floating]:
    """Evaluate band-limited channels at fractional sample positions, so that no resampling ratio drifts."""
    if np.array_equal(positions, np.rint(positions)):
        return data[:, positions.astype(np.int64)]
    from scipy.ndimage import map_coordinates

    return np.array([map_coordinates(channel, [positions], order=5, mode="mirror") for channel in data])


@lru_cache(maxsize=32)
def _design_kernel(
    sfreq: float, nyquist: float, highpass: float, lowpass: float, stopbands: Stopbands
) -> NDArray[np.float32]:
    """Combine all filters into one FIR kernel. ``nyquist`` is that of the lower sampling rate.

    As in MNE, the gain is 1 at the edges of the passband, and the transition bands lie outside it.
    """
    kernels = [np.ones(1)]
    if not 0 < lowpass < nyquist:
        is_downsampling = nyquist < sfreq / 2
        lowpass = ANTI_ALIASING_RATIO * nyquist if is_downsampling else 0.0  # The anti-aliasing filter.
    max_frequency = sfreq / 2
    if lowpass:
        transition = max(min(max(0.25 * lowpass, 2.0), nyquist - lowpass), 0.1)
        kernels.append(_design_lowpass(lowpass + transition / 2, transition, sfreq))
        max_frequency = min(max_frequency, lowpass + transition)
    if highpass:
        transition = min(max(0.25 * highpass, 2.0), highpass)
        kernels.append(_invert_spectrum(_design_lowpass(highpass - transition / 2, transition, sfreq)))
    for low, high in stopbands:
        if low < max_frequency:
            bandpass = _design_lowpass(high + 0.5, 1.0, sfreq) - _design_lowpass(low - 0.5, 1.0, sfreq)
            kernels.append(_invert_spectrum(bandpass))
    return reduce(np.convolve, kernels).astype(np.float32)


def _design_lowpass(cutoff: float, transition_bandwidth: float, sfreq: float) -> NDArray[np.float64]:
    """Design a Hamming-windowed low-pass kernel of odd length. All arguments are in Hz."""
    from scipy.signal import firwin

    n_taps = round(3.3 * sfreq / transition_bandwidth) | 1
    return firwin(n_taps, min(cutoff, 0.49999 * sfreq), fs=sfreq)


def _invert_spectrum(kernel: NDArray[np.float64]) -> NDArray[np.float64]:
    """Subtract ``kernel`` from a unit impulse, which swaps its passband and its stopband."""
    unit_impulse = np.arange(len(kernel)) == len(kernel) // 2
    return unit_impulse - kernel
