"""Alignment of a stream's timestamped samples and markers with a decoder's sample indices."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from eegfold.epoching.grid import seconds_to_samples
from eegfold.features.computation import MAX_AMPLITUDE
from eegfold.streaming.decoder import StreamDecoder, StreamTrial
from eegfold.streaming.prediction import Prediction

_MAX_TIMESTAMP_STEP = 0.2
"""A longer step between two timestamps, in seconds, means that samples were lost. Shorter ones are jitter."""
_ORIGIN_AVERAGING_SECONDS = 2.0


class StreamSynchronizer:
    """Converts timestamps to sample indices, and starts a new segment of the decoder after every gap.

    Parameters
    ----------
    decoder : StreamDecoder
        Receives the samples and trials.
    trial_seconds : float or None
        The time from a marker to the end of its trial. None decodes continuously, ignoring markers.

    Attributes
    ----------
    origin : float or None
        The estimated timestamp of sample 0; None before the first sample. It is updated continuously,
        because an amplifier's true sampling rate differs from its nominal one.
    n_gaps : int
        The number of gaps so far.
    """

    def __init__(self, decoder: StreamDecoder, trial_seconds: float | None) -> None:
        self.decoder = decoder
        self.trial_seconds = trial_seconds
        self.origin: float | None = None
        self.n_gaps = 0
        self._elapsed_seconds = 0.0
        self._last_timestamp = -np.inf
        self._n_averaged_samples = 0.0

    def force_gap(self) -> None:
        """Treat the next sample as following a gap, so that no window or filter spans the interruption."""
        self._last_timestamp = -np.inf

    def push_samples(
        self, samples: NDArray[np.float32], timestamps: NDArray[np.float64]
    ) -> Iterator[Prediction]:
        """Process the next chunk of the stream.

        Parameters
        ----------
        samples : ndarray of shape (n_channels, n_times)
            The model's channels in µV. A sample with a NaN or overflowing value counts as lost.
        timestamps : ndarray of shape (n_times,)
            The time of each sample, in seconds.

        Yields
        ------
        Prediction
            One for each window that this chunk completes.
        """
        is_valid = (np.abs(samples) < MAX_AMPLITUDE).all(axis=0)
        previous_timestamps = np.append(self._last_timestamp, np.where(is_valid, timestamps, -np.inf))
        follows_gap = timestamps - previous_timestamps[:-1] > _MAX_TIMESTAMP_STEP
        self._last_timestamp = previous_timestamps[-1]
        valid_indices = np.flatnonzero(is_valid)
        for indices in np.split(valid_indices, np.flatnonzero(follows_gap[valid_indices])):
            if len(indices) == 0:
                continue
            if follows_gap[indices[0]]:
                self._start_segment(timestamps[indices[0]])
            self._update_origin(timestamps[indices])
            yield from self.decoder.push_samples(samples[:, indices])

    def add_marker(self, timestamp: float, label: str | None) -> None:
        """Start a trial with the true class ``label`` at ``timestamp``."""
        if self.origin is None or self.trial_seconds is None:
            return
        sfreq, tmin = self.decoder.plan.sfreq, self.decoder.plan.tmin
        start = seconds_to_samples(timestamp - self.origin, sfreq) + seconds_to_samples(tmin, sfreq)
        stop = start + seconds_to_samples(self.trial_seconds - tmin, sfreq)
        self.decoder.add_trial(StreamTrial(start, stop, label))

    def _start_segment(self, timestamp: float) -> None:
        """Start a segment of the decoder at the sample with ``timestamp``."""
        if self.origin is None:
            self.origin = timestamp
        else:
            self.n_gaps += 1
        self._n_averaged_samples = 0.0
        # Sample indices never decrease, even if the timestamps do.
        seconds = max(timestamp - self.origin, self._elapsed_seconds)
        source_index = round(seconds * self.decoder.filter.input_sfreq)
        self.decoder.start_segment(source_index)
        if self.trial_seconds is None:
            self.decoder.add_trial(StreamTrial(self.decoder.filter.to_output_index(source_index)))

    def _update_origin(self, timestamps: NDArray[np.float64]) -> None:
        """Update ``origin`` by a moving average, so that timestamp jitter does not displace markers."""
        assert self.origin is not None
        sfreq, first_index = self.decoder.filter.input_sfreq, self.decoder.filter.next_index
        n_samples = len(timestamps)
        chunk_origin = float((timestamps - (first_index + np.arange(n_samples)) / sfreq).mean())
        self._n_averaged_samples = (
            min(self._n_averaged_samples, _ORIGIN_AVERAGING_SECONDS * sfreq) + n_samples
        )
        self.origin += (chunk_origin - self.origin) * n_samples / self._n_averaged_samples
        self._elapsed_seconds = (first_index + n_samples) / sfreq
