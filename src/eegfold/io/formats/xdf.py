"""The reader for XDF files, as LabRecorder writes them.

Each marker goes to the EEG sample with the nearest time stamp. A marker stream with several channels gives
one event for each, with later channels named like ``Ch2:5``. The time stamps of markers are never
smoothed, and those of sampled streams only between dropouts, so lost samples do not move a marker.

A dropout is a lasting shift of the time stamps; samples that arrive up to 5 s late and catch up are not
one. A dropout of over 20 ms splits the signal, and markers inside it are dropped. One below about four
times the jitter cannot be detected, and can misplace nearby markers by up to its length.
"""

import logging
import re
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import ValidationIssue
from eegfold.io.columns import find_column
from eegfold.io.formats.annotations import add_events_outside_recording
from eegfold.io.formats.mne_events import MARKER_STREAM_KEY
from eegfold.io.formats.opened_file import OpenedFile
from eegfold.io.formats.xdf_timing import find_nearest_samples, fit_stream_timing
from eegfold.io.triggers import find_trigger_events, list_declared_markers
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_list

logger = logging.getLogger(__name__)

XdfStream = dict[str, Any]
"""One stream as ``pyxdf.load_xdf`` returns it."""

_VOLTS_PER_UNIT = {"v": 1.0, "volt": 1.0, "mv": 1e-3, "millivolt": 1e-3, "nv": 1e-9, "nanovolt": 1e-9}
_MNE_CHANNEL_TYPES = {"": "eeg", "eeg": "eeg", "eog": "eog", "stim": "stim"}
_MARKER_TYPE = re.compile(r"marker|trig|^(events?|trg)$", re.IGNORECASE)
_MIN_TRIGGER_SFREQ = 10
_MAX_RELATIVE_SFREQ_ERROR = 0.1


def open_xdf(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open the EEG stream of an XDF file as a Raw, with markers and gaps as annotations."""
    import mne
    import pyxdf

    logging.getLogger("pyxdf").setLevel(logging.CRITICAL)
    streams, _ = pyxdf.load_xdf(path, dejitter_timestamps=False)
    streams = [stream for stream in streams if len(stream["time_stamps"])]
    candidates = _find_eeg_streams(streams, path, settings)
    eeg_stream = max(candidates, key=lambda stream: stream["time_series"].shape[1])
    sfreq = settings.sfreq or _get_nominal_sfreq(eeg_stream)
    names, types, gains = _parse_channels(eeg_stream)
    raw = mne.io.RawArray(eeg_stream["time_series"].T * gains[:, None], mne.create_info(names, sfreq, types))

    timing = fit_stream_timing(eeg_stream["time_stamps"], sfreq)
    raw.set_annotations(mne.Annotations(timing.gap_indices / sfreq, 0, "boundary"))
    other_streams = [stream for stream in streams if stream is not eeg_stream]
    for marker_stream, channel_indices, source_name in _find_marker_sources(other_streams, settings):
        times, labels = _read_markers(marker_stream, channel_indices, settings)
        sample_indices = find_nearest_samples(timing, times)
        has_sample = sample_indices >= 0
        if has_sample.any():
            extras = [{MARKER_STREAM_KEY: source_name} for _ in range(has_sample.sum())]
            onsets = sample_indices[has_sample] / sfreq
            raw.annotations.append(onsets, 0, list(compress(labels, has_sample)), extras=extras)
        add_events_outside_recording(raw, list(compress(labels, ~has_sample)))
    return OpenedFile(
        raw,
        [path],
        gain=gains,
        truncation_evidence=None if "footer" in eeg_stream else "its EEG stream has no footer",
        issues=_validate_stream(eeg_stream, candidates, timing.sfreq, settings),
    )


def _find_eeg_streams(streams: list[XdfStream], path: Path, settings: SourceSettings) -> list[XdfStream]:
    """Return the requested stream, or else those of type EEG, or else all regularly sampled ones."""
    sampled_streams = [
        stream
        for stream in streams
        if _get_nominal_sfreq(stream) and not _is_text_stream(stream) and not _is_marker_stream(stream)
    ]
    if not sampled_streams:
        raise InputError(
            f"{path.name} holds no regularly sampled stream: it may be truncated. "
            f"Copy it again, or exclude it with {format_option('pattern')}."
        )
    if settings.stream:
        names = [_get_text(stream["info"], "name") for stream in sampled_streams]
        if settings.stream not in names:
            raise make_unknown_name_error(f"stream of {path.name},", settings.stream, names)
        return [sampled_streams[names.index(settings.stream)]]
    eeg_streams = [stream for stream in sampled_streams if _get_text(stream["info"], "type").lower() == "eeg"]
    return eeg_streams or sampled_streams


def _parse_channels(stream: XdfStream) -> tuple[list[str], list[str], NDArray[np.float64]]:
    """Return the name, MNE type and volts per unit of each channel. The default unit is microvolts."""
    names, types, gains = [], [], []
    for number, description in enumerate(_get_channel_descriptions(stream), start=1):
        declared_type = _get_text(description, "type").lower()
        channel_type = (
            "stim" if _MARKER_TYPE.search(declared_type) else _MNE_CHANNEL_TYPES.get(declared_type, "misc")
        )
        unit = _get_text(description, "unit").lower().rstrip("s")
        names.append(_get_text(description, "label") or f"Ch{number}")
        types.append(channel_type)
        gains.append(1.0 if channel_type == "stim" else _VOLTS_PER_UNIT.get(unit, 1e-6))
    return names, types, np.array(gains)


def _get_channel_descriptions(stream: XdfStream) -> list[dict[str, Any]]:
    """Return one XML element per channel; all are empty if the stream does not describe every channel."""
    n_channels = len(stream["time_series"][0])
    try:
        descriptions = [channel or {} for channel in stream["info"]["desc"][0]["channels"][0]["channel"]]
    except TypeError, KeyError, IndexError:  # Every level of the description is optional.
        logger.debug("The XDF stream has no channel descriptions", exc_info=True)
        descriptions = []
    return descriptions if len(descriptions) == n_channels else [{}] * n_channels


def _find_marker_sources(
    streams: list[XdfStream], settings: SourceSettings
) -> list[tuple[XdfStream, list[int], str | None]]:
    """Find the streams or channels that ``source.columns.marker`` names, or else all marker streams.

    Each is returned as its stream, its channel indices, and its name if it is declared or holds codes.
    """
    sources: list[tuple[XdfStream, list[int], str | None]] = []
    default_sources: list[tuple[XdfStream, list[int], str | None]] = []
    for stream in streams:
        stream_name, (channel_names, _, _) = _get_text(stream["info"], "name"), _parse_channels(stream)
        all_indices = list(range(len(channel_names)))
        for declared_name in list_declared_markers(settings):
            if find_column(declared_name, [stream_name]):
                sources.append((stream, all_indices, stream_name))
            elif channel := find_column(declared_name, channel_names):
                sources.append((stream, [channel_names.index(channel)], channel))
        if _is_marker_stream(stream):
            default_sources.append((stream, all_indices, None if _is_text_stream(stream) else stream_name))
    return sources or default_sources


def _read_markers(
    stream: XdfStream, channel_indices: list[int], settings: SourceSettings
) -> tuple[NDArray[np.float64], list[str]]:
    """Return the time and the name of each event. Every channel but the first prefixes its own name."""
    channel_names, _, _ = _parse_channels(stream)
    sfreq, timestamps = _get_nominal_sfreq(stream), stream["time_stamps"]
    is_trigger_stream = _is_trigger_stream(stream)
    if is_trigger_stream:
        timestamps = fit_stream_timing(timestamps, sfreq).times
    times, labels = [], []
    for index in channel_indices:
        values = [sample[index] for sample in stream["time_series"]]
        if is_trigger_stream:
            codes = np.rint(np.nan_to_num(values)).astype(np.int64)
            sample_indices, codes = find_trigger_events(codes, sfreq, settings)
            events = list(zip(timestamps[sample_indices], map(str, codes), strict=True))
        else:
            events = [
                (time, _format_marker(value, settings))
                for time, value in zip(timestamps, values, strict=True)
            ]
        prefix = "" if index == channel_indices[0] else f"{channel_names[index]}:"
        times += [time for time, label in events if label]
        labels += [prefix + label for _, label in events if label]
    return np.array(times, dtype=float), labels


def _format_marker(value: Any, settings: SourceSettings) -> str:
    """Convert one marker to text, which is empty if ``settings.trigger_mask`` leaves none of its bits."""
    if isinstance(value, str):
        return value
    if settings.trigger_mask and float(value).is_integer():
        return str(int(value) & settings.trigger_mask or "")
    return f"{value:.10g}"


def _validate_stream(
    stream: XdfStream, candidates: list[XdfStream], effective_sfreq: float, settings: SourceSettings
) -> list[ValidationIssue]:
    """Report an ambiguous choice of ``stream``, and a nominal rate that its time stamps contradict."""
    issues = []
    if len(candidates) > 1:
        names = format_list((_get_text(candidate["info"], "name") for candidate in candidates), 12)
        message = (
            f"has several streams that may be the EEG: {names}. "
            f"Select one with {format_setting('source.stream', 'NAME')}."
        )
        issues.append(ValidationIssue("ambiguous_stream", message, settings=("source.stream",)))
    nominal_sfreq = _get_nominal_sfreq(stream)
    if (
        effective_sfreq
        and not settings.sfreq
        and abs(effective_sfreq / nominal_sfreq - 1) > _MAX_RELATIVE_SFREQ_ERROR
    ):
        message = (
            f"declares {nominal_sfreq:g} Hz, but its time stamps give {effective_sfreq:.1f} Hz. "
            f"Give the correct rate with {format_option('sfreq')}."
        )
        issues.append(ValidationIssue("sfreq_mismatch", message, settings=("source.sfreq",)))
    return issues


def _get_text(element: dict[str, Any], tag: str) -> str:
    """Return the text of the first child ``tag`` of an XML element, or an empty string."""
    children = element.get(tag) or [""]
    return str(children[0] or "").strip()


def _get_nominal_sfreq(stream: XdfStream) -> float:
    """Return the declared sampling rate in Hz, which is 0 for an irregular stream."""
    return float(_get_text(stream["info"], "nominal_srate"))


def _is_text_stream(stream: XdfStream) -> bool:
    """Return whether the stream's samples are strings."""
    return _get_text(stream["info"], "channel_format") == "string"


def _is_marker_stream(stream: XdfStream) -> bool:
    """Return whether the stream has a marker type, or is an irregular stream of strings."""
    has_marker_type = bool(_MARKER_TYPE.search(_get_text(stream["info"], "type")))
    return has_marker_type or (not _get_nominal_sfreq(stream) and _is_text_stream(stream))


def _is_trigger_stream(stream: XdfStream) -> bool:
    """Return whether the stream has a code for every sample. Sparse markers may declare a rate too."""
    sfreq, timestamps = _get_nominal_sfreq(stream), stream["time_stamps"]
    if _is_text_stream(stream) or sfreq < _MIN_TRIGGER_SFREQ or len(timestamps) < sfreq:
        return False
    return bool(np.median(np.diff(timestamps)) < 2 / sfreq)
