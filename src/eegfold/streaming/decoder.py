"""Online decoding: from chunks of samples to one prediction per window, with the offline processing steps."""

import heapq
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from eegfold.containers.recording import Recording, Signal, make_empty_intervals
from eegfold.containers.schema import VALUE_OUTPUT
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.epoching.grid import seconds_to_samples
from eegfold.features.computation import compute_features, make_column_table
from eegfold.features.plan import FeaturePlan
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.preprocessing.baseline import subtract_baseline
from eegfold.preprocessing.cleaning import make_stream_cleaning
from eegfold.preprocessing.rejection import find_rejected_intervals
from eegfold.streaming.prediction import Prediction
from eegfold.transfer.state import StreamingState

_MAX_MARKER_DELAY = 5.0
"""The time, in seconds, by which a marker may arrive after its event."""


@dataclass(frozen=True, eq=False)
class StreamTrial:
    """A segment of the stream to cut into windows. Its samples need not have arrived yet.

    Attributes
    ----------
    start : int
        The first sample, at the model's sampling rate.
    stop : float
        The sample after the last; infinite for continuous decoding.
    label : str or None
        The true class, if it is known.
    time_offset : float
        Seconds to add to the times of its windows.
    state : StreamingState
        The state of smoothing and pooling within the trial.
    """

    start: int
    stop: float = inf
    label: str | None = None
    time_offset: float = 0.0
    state: StreamingState = field(default_factory=StreamingState)


class _PendingWindow(NamedTuple):
    """The next window of a trial. Windows sort by ``start``, then by the order in which trials were added."""

    start: int
    trial_index: int
    trial: StreamTrial


class StreamDecoder:
    """Filters incoming samples, and scores each window as soon as it is complete.

    Every window is processed separately, so the chunking of the samples does not affect any score. Call
    ``connect_source`` before the other methods.

    Parameters
    ----------
    pipeline : DecodingPipeline
        A fitted, causal pipeline.

    Attributes
    ----------
    classes : tuple of str
        The classes, in the order of the scores.
    plan : FeaturePlan
        The model's channels, sampling rate and window grid.
    filter : CausalFilter
        Filters and resamples the connected source.
    """

    def __init__(self, pipeline: DecodingPipeline) -> None:
        assert pipeline.classifier is not None
        self.pipeline = pipeline
        self.classes = pipeline.classifier.classes or (VALUE_OUTPUT,)
        self.plan = FeaturePlan.from_study(pipeline.study)
        self._session_state = StreamingState()
        self._trial_counter = count()
        self._window_metadata = normalize_metadata(pd.DataFrame(index=[0])).drop(columns="label")
        self._feature_columns = make_column_table(self.plan)
        self._n_baseline_samples = self._count_baseline_samples()
        # Score one window of noise now. The first window imports libraries and designs filters, which
        # would delay a real prediction.
        noise = np.random.default_rng(0).standard_normal((len(self.plan.channels), self.plan.grid.length))
        self._score_window(noise.astype(np.float32), StreamingState(), StreamingState())
        self._threadpools = ThreadpoolController()

    def connect_source(self, recording: Recording, template: Signal | None = None) -> None:
        """Prepare for samples from a new source.

        Parameters
        ----------
        recording : Recording
            The source's sampling rate and previous filtering. Its samples are not loaded.
        template : Signal, optional
            The source's bad channels and, at the model's sampling rate, its bad intervals. Its samples
            are not used. By default nothing is bad.
        """
        if template is None:
            no_samples = np.empty((0, 0), dtype=np.float32)
            template = Signal(no_samples, self.plan.sfreq, self.plan.channels, make_empty_intervals())
        self.filter, self._spatial_filter = make_stream_cleaning(
            template, recording, self.pipeline.study.cleaning
        )
        self._bad_intervals = template.bad_intervals
        self.start_segment(0)

    def start_segment(self, source_index: int) -> None:
        """Resume after a gap at sample ``source_index`` of the source, discarding unfinished trials."""
        self.filter.start_segment(source_index)
        self._buffer_start = self.filter.to_output_index(source_index)
        self._buffer = np.empty((len(self.plan.channels), 0), dtype=np.float32)
        self._pending_windows: list[_PendingWindow] = []

    def add_trial(self, trial: StreamTrial) -> None:
        """Schedule the windows of ``trial``, unless it starts before the buffered samples."""
        if trial.start >= self._buffer_start:
            self._schedule_window(_PendingWindow(trial.start, next(self._trial_counter), trial))

    def push_samples(self, samples: NDArray[np.float32]) -> list[Prediction]:
        """Process the next chunk of the source.

        Parameters
        ----------
        samples : ndarray of shape (n_channels, n_times)
            The model's channels in µV, at the source's sampling rate.

        Returns
        -------
        list of Prediction
            One for each window that this chunk completes.
        """
        self._buffer = np.hstack([self._buffer, self.filter.filter_chunk(samples)])
        buffer_stop = self._buffer_start + self._buffer.shape[1]
        predictions = []
        while self._pending_windows and self._get_required_stop(self._pending_windows[0]) <= buffer_stop:
            window = heapq.heappop(self._pending_windows)
            with self._threadpools.limit(limits=1):
                predictions.append(self._predict_window(window))
            self._schedule_window(window._replace(start=window.start + self.plan.grid.step))
        self._trim_buffer(buffer_stop)
        return predictions

    def _count_baseline_samples(self) -> int:
        """Return the number of samples from a trial's start to the end of its baseline; 0 without one."""
        baseline = self.pipeline.study.cleaning.baseline
        if baseline == "off":
            return 0
        baseline_end = baseline[1] if isinstance(baseline, tuple) else 0.0
        return max(seconds_to_samples(baseline_end - self.plan.tmin, self.plan.sfreq) + 1, 0)

    def _schedule_window(self, window: _PendingWindow) -> None:
        """Add ``window`` to the heap of pending windows, if it ends within its trial."""
        if window.start + self.plan.grid.length <= window.trial.stop:
            heapq.heappush(self._pending_windows, window)

    def _get_required_stop(self, window: _PendingWindow) -> int:
        """Return the end, in samples, of ``window`` or of its trial's baseline, whichever is later."""
        baseline_stop = min(window.trial.start + self._n_baseline_samples, window.trial.stop)
        return int(max(window.start + self.plan.grid.length, baseline_stop))

    def _trim_buffer(self, buffer_stop: int) -> None:
        """Discard the samples that neither a pending window nor the trial of a delayed marker can need."""
        n_retained = seconds_to_samples(_MAX_MARKER_DELAY - min(self.plan.tmin, 0), self.plan.sfreq)
        required_starts = [
            window.trial.start if self._n_baseline_samples else window.start
            for window in self._pending_windows
        ]
        new_start = max(min([buffer_stop - n_retained, *required_starts]), self._buffer_start)
        self._buffer = self._buffer[:, new_start - self._buffer_start :]
        self._buffer_start = new_start

    def _read_samples(self, start: int, stop: int) -> NDArray[np.float32]:
        """Return the buffered samples from ``start`` to ``stop``, interpolated and re-referenced."""
        samples = self._buffer[:, start - self._buffer_start : stop - self._buffer_start]
        return self._spatial_filter @ np.ascontiguousarray(samples)

    def _predict_window(self, window: _PendingWindow) -> Prediction:
        """Reject or score a window whose samples have all arrived."""
        start, stop, trial = window.start, window.start + self.plan.grid.length, window.trial
        samples = self._read_samples(start, stop)
        predicted: str | float | None
        if self._is_rejected(samples, start):
            scores, predicted = np.full(len(self.classes), np.nan), None
        else:
            if self._n_baseline_samples:
                samples = self._read_baseline_corrected(window)
            scores = self._score_window(samples, self._session_state, trial.state)
            predicted = self.classes[scores.argmax()] if len(scores) > 1 else float(scores[0])
        return Prediction(
            start=trial.time_offset + start / self.plan.sfreq,
            stop=trial.time_offset + stop / self.plan.sfreq,
            predicted=predicted,
            scores=dict(zip(self.classes, scores.tolist(), strict=True)),
            label=trial.label,
        )

    def _is_rejected(self, samples: NDArray[np.float32], start: int) -> bool:
        """Return whether the window with these ``samples``, which begins at ``start``, is an artifact."""
        intervals = np.array([[0, self.plan.grid.length]])
        signal = Signal(
            samples, self.plan.sfreq, self.plan.channels, intervals, bad_intervals=self._bad_intervals - start
        )
        return bool(find_rejected_intervals(signal, intervals, self.pipeline.study.cleaning)[0])

    def _read_baseline_corrected(self, window: _PendingWindow) -> NDArray[np.float32]:
        """Return the samples of ``window`` minus the baseline of its trial."""
        epoch = self._read_samples(window.trial.start, self._get_required_stop(window))
        epoch = subtract_baseline(
            epoch, self.plan.compute_times(epoch.shape[1]), self.pipeline.study.cleaning
        )
        offset = window.start - window.trial.start
        return epoch[:, offset : offset + self.plan.grid.length]

    def _score_window(
        self, samples: NDArray[np.float32], session_state: StreamingState, trial_state: StreamingState
    ) -> NDArray[np.floating]:
        """Return the class scores of one preprocessed window, and update both states."""
        if self.pipeline.trainer.model.input_type == "features":
            features = compute_features(samples[None], self.plan)[:, 0]
        else:
            features = np.empty((1, 0), dtype=np.float32)
        windows = Windows(
            features=features,
            rows=self._window_metadata,
            columns=self._feature_columns,
            signals=samples[None],
            channels=self.plan.channels,
            sfreq=self.plan.sfreq,
        )
        transformed = self.pipeline.transform(windows, session_state, trial_state)
        return self.pipeline.predict_scores(transformed, trial_state)[0]
