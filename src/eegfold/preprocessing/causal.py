"""Causal filtering and resampling, of a whole recording or of a stream."""

from dataclasses import replace
from math import ceil

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.recording import Signal, make_empty_intervals
from eegfold.preprocessing.filters import Stopbands
from eegfold.preprocessing.intervals import add_bad_intervals

_HIGHPASS_ORDER = 4
_LOWPASS_ORDER = 8
_BANDSTOP_ORDER = 2
_CHUNK_SAMPLES = 2**13
_N_INTERPOLATION_TAPS = 4
_CUBIC_COEFFICIENTS = np.linalg.inv(np.vander(np.arange(_N_INTERPOLATION_TAPS) - 1.0))
"""Maps four samples at x = -1, 0, 1 and 2 to the coefficients of the cubic polynomial through them."""


class CausalFilter:
    """Stateful Butterworth filters followed by resampling with cubic interpolation.

    No output sample depends on a later input sample, and the output does not depend on the chunk sizes.

    Parameters
    ----------
    input_sfreq, output_sfreq : float
        The sampling rates in Hz.
    highpass, lowpass : float
        The cutoff frequencies in Hz; 0 disables one.
    stopbands : sequence of (float, float)
        The bands to remove, in Hz.

    Attributes
    ----------
    input_sfreq : float
        The input sampling rate in Hz.
    resampling_ratio : float
        ``output_sfreq / input_sfreq``.
    next_index : int
        The index of the next input sample.
    """

    def __init__(
        self,
        input_sfreq: float,
        output_sfreq: float,
        highpass: float = 0.0,
        lowpass: float = 0.0,
        stopbands: Stopbands = (),
    ) -> None:
        from scipy.signal import sosfilt_zi

        self.input_sfreq = input_sfreq
        self.resampling_ratio = output_sfreq / input_sfreq
        if self.resampling_ratio < 1 and not 0 < lowpass < output_sfreq / 2:
            lowpass = 0.4 * output_sfreq  # The anti-aliasing filter.
        self._sos = _design_sections(input_sfreq, highpass, lowpass, stopbands)
        self._steady_state = sosfilt_zi(self._sos)
        self.start_segment(0)

    def start_segment(self, start_index: int) -> None:
        """Reset the state for a continuous segment whose first input sample has index ``start_index``."""
        self.next_index = start_index
        self._state: NDArray[np.float64] | None = None
        self._previous_samples: NDArray[np.float64] | None = None

    def to_output_index(self, input_index: int) -> int:
        """Return the index of the first output sample that is not earlier than sample ``input_index``."""
        return ceil(input_index * self.resampling_ratio - 1e-6)

    def filter_chunk(self, samples: NDArray[np.floating]) -> NDArray[np.float32]:
        """Filter and resample the next samples of the segment.

        Parameters
        ----------
        samples : ndarray of shape (n_channels, n_samples)

        Returns
        -------
        ndarray of shape (n_channels, n_output_samples), float32
            The output samples that the input so far determines.
        """
        from scipy.signal import sosfilt

        if self._state is None:
            # Start in the steady state for the first value, so that a DC offset causes no transient.
            self._state = self._steady_state[:, None] * samples[:, :1]
        filtered, self._state = sosfilt(self._sos, samples, zi=self._state)
        start_index = self.next_index
        self.next_index += samples.shape[1]
        if self.resampling_ratio != 1:
            filtered = self._resample_chunk(filtered, start_index)
        return filtered.astype(np.float32)

    def _resample_chunk(self, filtered: NDArray[np.float64], start_index: int) -> NDArray[np.float64]:
        """Interpolate cubically. That needs two later samples, so the output is delayed by two samples."""
        previous_samples = self._previous_samples
        if previous_samples is None:
            previous_samples = filtered[:, :1].repeat(_N_INTERPOLATION_TAPS, axis=1)
        samples = np.hstack([previous_samples, filtered])
        self._previous_samples = samples[:, -_N_INTERPOLATION_TAPS:]

        output_indices = np.arange(self.to_output_index(start_index), self.to_output_index(self.next_index))
        input_indices, fractions = np.divmod(output_indices / self.resampling_ratio, 1)
        first_tap_indices = input_indices.astype(np.int64) - start_index + 1
        terms = [
            samples[:, first_tap_indices + tap] * np.polyval(_CUBIC_COEFFICIENTS[:, tap], fractions)
            for tap in range(_N_INTERPOLATION_TAPS)
        ]
        return np.sum(terms, axis=0)


def filter_signal_causally(
    signal: Signal,
    highpass: float = 0.0,
    lowpass: float = 0.0,
    stopbands: Stopbands = (),
    sfreq: float | None = None,
) -> Signal:
    """Apply a `CausalFilter` to each segment of a signal. Unlike ``filter_signal``, it adds a small delay.

    Parameters
    ----------
    signal : Signal
        It is not modified. If it has no channels, only its segments and bad intervals are resampled.
    highpass, lowpass : float
        The cutoff frequencies in Hz; 0 disables one.
    stopbands : sequence of (float, float)
        The bands to remove, in Hz.
    sfreq : float, optional
        The output sampling rate in Hz. By default that of ``signal``.

    Returns
    -------
    Signal
    """
    sfreq = sfreq or signal.sfreq
    causal_filter = CausalFilter(signal.sfreq, sfreq, highpass, lowpass, stopbands)
    to_output_index = causal_filter.to_output_index
    segments = np.vectorize(to_output_index, otypes=[np.int64])(signal.segments)
    data = np.zeros((len(signal.data), segments.max(initial=0)), dtype=np.float32)
    if len(data):
        for start, stop in signal.segments.tolist():
            causal_filter.start_segment(start)
            for chunk_start in range(start, stop, _CHUNK_SAMPLES):
                chunk_stop = min(chunk_start + _CHUNK_SAMPLES, stop)
                filtered = causal_filter.filter_chunk(signal.data[:, chunk_start:chunk_stop])
                data[:, to_output_index(chunk_start) : to_output_index(chunk_stop)] = filtered
    is_kept: NDArray[np.bool_] = np.greater(segments[:, 1], segments[:, 0])
    segments = segments[is_kept]
    output = replace(signal, data=data, sfreq=sfreq, segments=segments, bad_intervals=make_empty_intervals())
    return add_bad_intervals(output, signal.bad_intervals, signal.sfreq)


def _design_sections(sfreq: float, highpass: float, lowpass: float, stopbands: Stopbands) -> np.ndarray:
    """Design the second-order sections of every filter whose cutoff is below the Nyquist frequency."""
    from scipy.signal import butter

    nyquist = sfreq / 2
    sections = []
    if 0 < highpass < nyquist:
        sections.append(butter(_HIGHPASS_ORDER, highpass, "highpass", fs=sfreq, output="sos"))
    if 0 < lowpass < nyquist:
        sections.append(butter(_LOWPASS_ORDER, lowpass, "lowpass", fs=sfreq, output="sos"))
    for low, high in stopbands:
        if high < nyquist:
            sections.append(butter(_BANDSTOP_ORDER, (low, high), "bandstop", fs=sfreq, output="sos"))
    if not sections:
        return np.array([[1.0, 0, 0, 1, 0, 0]])  # The identity filter.
    return np.concatenate(sections)
