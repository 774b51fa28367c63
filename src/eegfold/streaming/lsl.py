"""Reading samples and markers from Lab Streaming Layer (LSL), and publishing predictions to it."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from mne_lsl import lsl
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.streaming.channel_mapping import ChannelMapping, map_stream_channels
from eegfold.streaming.prediction import Prediction
from eegfold.streaming.synchronizer import StreamSynchronizer
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_list

logger = logging.getLogger(__name__)

# All times are in seconds.
_DISCOVERY_TIMEOUT = 15.0
_STALL_TIMEOUT = 2.0
_CONNECTION_TIMEOUT = 5.0
_POLL_TIMEOUT = 0.01
_INLET_BUFFER_SECONDS = 30
_AMPLITUDE_CHECK_FRACTION = 0.9
"""The amplitude is checked after this fraction of the first window, so before the first prediction."""
_CONFIG_FILES = ("lsl_api.cfg", "~/lsl_api/lsl_api.cfg", "/etc/lsl_api/lsl_api.cfg")
_CONNECTION_ERRORS = (RuntimeError, TimeoutError)
"""The exceptions that mne-lsl raises for a lost connection."""

type _Marker = tuple[str, float]
"""The text and the timestamp of a marker."""


def disable_liblsl_logging() -> None:
    """Turn off liblsl's log, unless the user has a configuration file, which doing so would override."""
    if "LSLAPICFG" in os.environ or any(Path(name).expanduser().exists() for name in _CONFIG_FILES):
        return
    try:
        lsl.set_config_content("[log]\nlevel = -3\n")
    except AttributeError, NotImplementedError:
        logger.debug("Disabling the log requires liblsl 1.17.7 or later.", exc_info=True)


def publish_predictions(
    predictions: Iterable[Prediction],
    stream_name: str,
    class_names: Sequence[str],
    synchronizer: StreamSynchronizer | None,
) -> Iterator[Prediction]:
    """Send each prediction to an LSL outlet, as one sample with one channel per class.

    Parameters
    ----------
    predictions : iterable of Prediction
        The predictions to publish.
    stream_name : str
        The name of the outlet.
    class_names : sequence of str
        The channel names, in the order of the scores.
    synchronizer : StreamSynchronizer or None
        Gives the timestamp of each window's end. With None, as in a replay, the current time is used.

    Yields
    ------
    Prediction
        Each prediction, after it was sent.
    """
    stream_info = lsl.StreamInfo(
        name=stream_name,
        stype="Probabilities" if len(class_names) > 1 else "Prediction",
        n_channels=len(class_names),
        sfreq=0,
        dtype="float32",
        source_id=f"eegfold {stream_name}",
    )
    stream_info.set_channel_names(list(class_names))
    outlet = lsl.StreamOutlet(stream_info)
    for prediction in predictions:
        if synchronizer is not None and synchronizer.origin:
            timestamp = synchronizer.origin + prediction.stop
        else:
            timestamp = lsl.local_clock()
        outlet.push_sample(np.array(list(prediction.scores.values()), dtype=np.float32), timestamp)
        yield prediction


@dataclass(eq=False, kw_only=True)
class StreamReceiver:
    """Decodes an LSL stream of samples, with an optional stream of markers, reconnecting when it is lost.

    Parameters
    ----------
    synchronizer : StreamSynchronizer
        Receives the samples and markers.
    stream_name : str
        The name or source ID of the stream of samples.
    marker_stream_name : str or None
        The name or source ID of the stream of markers.
    get_trial_labels : callable
        Maps a marker's text to a list with the label (or None) of the trial that it starts, or to an
        empty list if it starts no trial.
    settings : SourceSettings
        Overrides for the stream's sampling rate, unit and channel names.
    channel_names : sequence of str or None
        Names for all the stream's channels.
    on_status : callable
        Called with a message for each warning and each change of the connection's status.
    """

    synchronizer: StreamSynchronizer
    stream_name: str
    marker_stream_name: str | None
    get_trial_labels: Callable[[str], list[str | None]]
    settings: SourceSettings
    channel_names: Sequence[str] | None
    on_status: Callable[[str], None]
    _status: str = field(default="", init=False)
    _has_connected: bool = field(default=False, init=False)

    def generate_predictions(self, max_seconds: float = inf) -> Iterator[Prediction]:
        """Yield a prediction for each window, for ``max_seconds`` of wall-clock time.

        Raises
        ------
        InputError
            If a stream is not found at the start, is ambiguous, or does not match the model.
        """
        start_time = time.monotonic()
        deadline = start_time + max_seconds
        discovery_deadline = min(start_time + _DISCOVERY_TIMEOUT, deadline)
        names = [self.stream_name, self.marker_stream_name] if self.marker_stream_name else [self.stream_name]
        self._update_status(f"Waiting for {' and '.join(map(repr, names))}.")
        while time.monotonic() < deadline:
            # Resolving by name would insert the user's text into an XPath query.
            visible_streams = lsl.resolve_streams(timeout=1.0)
            stream_infos = [_find_stream(name, visible_streams) for name in names]
            if None not in stream_infos:
                yield from self._decode_connection(stream_infos, deadline)
            elif not self._has_connected and time.monotonic() > discovery_deadline:
                raise _make_missing_stream_error(names[stream_infos.index(None)], visible_streams)

    def _decode_connection(self, stream_infos: list[Any], deadline: float) -> Iterator[Prediction]:
        """Connect to the streams, and yield predictions until the connection is lost or ``deadline``."""
        try:
            inlets = [_open_inlet(stream_info) for stream_info in stream_infos]
            full_stream_info = inlets[0].get_sinfo(_CONNECTION_TIMEOUT)
        except _CONNECTION_ERRORS:
            logger.debug("Connecting to %r failed.", self.stream_name, exc_info=True)
            self._update_status(f"{self.stream_name!r} is visible but does not respond. Retrying.")
            return
        decoder = self.synchronizer.decoder
        mapping = map_stream_channels(full_stream_info, decoder.pipeline, self.settings, self.channel_names)
        decoder.connect_source(mapping.recording)
        self.synchronizer.force_gap()
        is_first_connection = not self._has_connected
        self._has_connected = True

        initial_chunks = []
        n_until_check = _AMPLITUDE_CHECK_FRACTION * decoder.plan.grid.length / decoder.filter.resampling_ratio
        for chunk, timestamps, markers in self._pull_chunks(inlets, deadline):
            samples = mapping.convert_chunk(chunk)
            if n_until_check > 0:
                initial_chunks.append(samples)
                n_until_check -= len(timestamps)
                if n_until_check <= 0:
                    self._check_amplitude(mapping, np.hstack(initial_chunks), is_first_connection)
            yield from self._decode_chunk(samples, timestamps, markers)
        if time.monotonic() < deadline:
            self._update_status(f"Lost the connection to {self.stream_name!r}. Reconnecting.")

    def _decode_chunk(
        self, samples: NDArray[np.float32], timestamps: NDArray[np.float64], markers: list[_Marker]
    ) -> Iterator[Prediction]:
        """Yield the predictions that ``samples`` complete, then start a trial for each known marker."""
        if np.isfinite(samples).all():
            self._update_status(f"Receiving {self.stream_name!r}.")
        else:
            self._update_status(f"Receiving {self.stream_name!r}, but some samples are not finite.")
        n_previous_gaps = self.synchronizer.n_gaps
        yield from self.synchronizer.push_samples(samples, timestamps)
        if self.synchronizer.n_gaps > n_previous_gaps:
            self.on_status("Some samples are missing. The windows restart after the gap.")
        for text, timestamp in markers:
            for label in self.get_trial_labels(text):
                self.synchronizer.add_marker(timestamp, label)

    def _pull_chunks(
        self, inlets: list[Any], deadline: float
    ) -> Iterator[tuple[NDArray, NDArray, list[_Marker]]]:
        """Yield samples, their timestamps and new markers, until the connection is lost or ``deadline``.

        Markers are pulled only together with samples, which are needed to convert their timestamps.
        """
        last_chunk_time = time.monotonic()
        try:
            while (now := time.monotonic()) < deadline:
                chunk, timestamps = inlets[0].pull_chunk(_POLL_TIMEOUT)
                if len(timestamps):
                    yield chunk, timestamps, _pull_markers(inlets[1]) if self.marker_stream_name else []
                    last_chunk_time = time.monotonic()
                elif now - last_chunk_time > _CONNECTION_TIMEOUT:
                    return
                elif now - last_chunk_time > _STALL_TIMEOUT:
                    self._update_status(f"{self.stream_name!r} has stalled: no samples are arriving.")
                    self.synchronizer.force_gap()
        except _CONNECTION_ERRORS:
            logger.debug("Reading from %r failed.", self.stream_name, exc_info=True)

    def _check_amplitude(self, mapping: ChannelMapping, samples: NDArray, is_first_connection: bool) -> None:
        """Report amplitude problems. An implausible unit is an error only on the first connection."""
        messages, validation_issues = mapping.check_amplitude(samples, self.settings)
        if validation_issues and is_first_connection:
            raise InputError(validation_issues[0].message, code=validation_issues[0].code)
        for message in (*messages, *(issue.message for issue in validation_issues)):
            self.on_status(message)

    def _update_status(self, status: str) -> None:
        """Report ``status`` if it differs from the previous one."""
        if status != self._status:
            self._status = status
            self.on_status(status)


def _find_stream(name: str, visible_streams: list[Any]) -> Any | None:
    """Return the only stream whose name or source ID is ``name``, or None if there is none."""
    matches = [stream for stream in visible_streams if name in (stream.name, stream.source_id)]
    if len(matches) > 1:
        raise InputError(
            f"{len(matches)} LSL streams are named {name!r}. Specify a source ID instead of the name: "
            f"{format_list(repr(stream.source_id) for stream in matches)}."
        )
    return matches[0] if matches else None


def _make_missing_stream_error(name: str, visible_streams: list[Any]) -> InputError:
    """Create the error for a stream that was not found, listing the visible ones."""
    if visible_streams:
        hint = f"Choose from: {format_list(sorted(repr(stream.name) for stream in visible_streams), 12)}."
    else:
        hint = "No stream is visible, so start the sender first."
    return InputError(f"No LSL stream is named {name!r}. {hint}")


def _open_inlet(stream_info: Any) -> Any:
    """Open an inlet with clock synchronisation.

    liblsl's automatic recovery is disabled, because it would hide a gap, or a stream that returns with
    different channels.
    """
    inlet = lsl.StreamInlet(
        stream_info, max_buffered=_INLET_BUFFER_SECONDS, recover=False, processing_flags=["clocksync"]
    )
    inlet.open_stream(_CONNECTION_TIMEOUT)
    inlet.time_correction(_CONNECTION_TIMEOUT)
    return inlet


def _pull_markers(inlet: Any) -> list[_Marker]:
    """Return the markers that have arrived, taking each one's text from the first channel."""
    samples, timestamps = inlet.pull_chunk()
    return [
        (str(sample[0]).strip(), timestamp) for sample, timestamp in zip(samples, timestamps, strict=True)
    ]
