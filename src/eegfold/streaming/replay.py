"""Replay of a recording through the online decoder. Its samples never leave the process."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from eegfold.containers.recording import Recording, Signal
from eegfold.epoching.segments import compute_clock_offsets, find_trial_segments
from eegfold.features.harmonization import load_study_channels
from eegfold.preprocessing.causal import filter_signal_causally
from eegfold.streaming.decoder import StreamDecoder, StreamTrial
from eegfold.streaming.prediction import Prediction
from eegfold.transfer.state import StreamingState

_CHUNK_INTERVAL = 0.05
"""The wall-clock time between two chunks, in seconds."""
_UNPACED_CHUNK_SECONDS = 1.0
"""The duration of a chunk if ``speed`` is 0."""


def replay_recording(
    decoder: StreamDecoder, recording: Recording, speed: float, max_seconds: float
) -> Iterator[Prediction]:
    """Feed a recording to a decoder in chunks, as an amplifier would.

    Parameters
    ----------
    decoder : StreamDecoder
        A decoder that is not yet connected.
    recording : Recording
        The samples, and the trials to score.
    speed : float
        The multiple of real time; 0 replays without waiting.
    max_seconds : float
        The duration of the recording to replay, from its start.

    Yields
    ------
    Prediction
        One for each window.
    """
    signal = load_study_channels(recording, decoder.pipeline.study)
    # Filtering zero channels only converts the segments and bad intervals to the model's sampling rate.
    template = filter_signal_causally(replace(signal, data=signal.data[:0]), sfreq=decoder.plan.sfreq)
    decoder.connect_source(recording, template)
    upcoming_trials = deque(_make_stream_trials(decoder, recording, template))

    chunk_seconds = _CHUNK_INTERVAL * speed or _UNPACED_CHUNK_SECONDS
    chunk_size = max(round(signal.sfreq * chunk_seconds), 1)
    start_time = time.monotonic()
    for segment_start, segment_stop in signal.segments.tolist():
        decoder.start_segment(segment_start)
        while upcoming_trials and upcoming_trials[0].start < decoder.filter.to_output_index(segment_stop):
            decoder.add_trial(upcoming_trials.popleft())
        replay_stop = int(min(segment_stop, max_seconds * signal.sfreq))
        for chunk_start in range(segment_start, replay_stop, chunk_size):
            chunk_stop = min(chunk_start + chunk_size, replay_stop)
            if speed:
                time.sleep(max(start_time + chunk_stop / signal.sfreq / speed - time.monotonic(), 0))
            yield from decoder.push_samples(signal.data[:, chunk_start:chunk_stop])


def _make_stream_trials(decoder: StreamDecoder, recording: Recording, template: Signal) -> list[StreamTrial]:
    """Return one ``StreamTrial`` per contiguous segment of each trial, sorted by start."""
    segments = find_trial_segments(recording, template, decoder.pipeline.study, decoder.plan.grid)
    labels = [None if pd.isna(label) else label for label in recording.trials["label"]]
    time_offsets = compute_clock_offsets(recording, decoder.plan.sfreq).tolist()
    # The segments of one trial share their state.
    states: defaultdict[int, StreamingState] = defaultdict(StreamingState)
    trials = [
        StreamTrial(
            start=int(segment.start),
            stop=segment.stop,
            label=labels[segment.trial],
            time_offset=time_offsets[segment.trial],
            state=states[segment.trial],
        )
        for segment in segments
    ]
    return sorted(trials, key=lambda trial: trial.start)
