"""Decoding of the trigger channels of any format, and of the marker columns of sample tables.

The trigger is ``source.columns.marker``, or the file's stim channel, such as BioSemi's ``Status`` or an
XDF channel of type ``Trigger``, or else any channel named like ``MARKER``, ``Trigger`` or ``Event``. Of
several stim channels, ``STI101`` or ``STI 014`` is used, or else the first if it has several codes, or
else all, with codes named like ``DC1/8``. Each step to a non-zero code is an event, with these exceptions:

- ``0 1 3 3 3 2 0`` is the event 3, at the first step: a transient of one sample, or up to 2 ms, at the
  edge of a longer pulse.
- ``255 1 1 255`` is 1: the port idles at another level, unless it only alternates between two states of 1
  s or more.
- ``128 129 129 128`` is 1: a line is always high.
- ``0 1 1 9 9 1 1 0`` is 1 and 8 if both also occur alone and 9 never does. Otherwise a pulse under 2 s
  inside a pulse gives 1 and 9.

A code in ``source.events`` is never taken for an idle level or a high line, nor split in two. Any other
overlap needs ``source.trigger_mask``. A trigger and an annotation at one sample are one event if they have
the same name, or if every trigger is annotated.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import ValidationIssue
from eegfold.containers.recording import Recording
from eegfold.io.columns import find_column, get_declared_columns, normalize_column_name
from eegfold.io.events import parse_event_code
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_list

Codes = NDArray[np.int64]

_MARKER_NAME = re.compile(
    r"markers?(\d*|channel|valueint)|(event|trig(ger)?)s?(id|code)?|stim?(\d*|channel)|stim(ulus)?code|elements"
    r"|trg"
)
_MAX_TRANSIENT_SECONDS = 0.002
"""The lines of a port settle within this time, or within one sample."""
_MAX_PULSE_SECONDS = 2.0
_MIN_STATE_SECONDS = 1.0
_MIN_IDLE_FRACTION = 0.8
_ALL_LINES_HIGH = (0xFF, 0xFFFF, -1)
_MIN_UNCONNECTED_CODE = 0x80
_MAX_TRANSIENT_STEPS = 16


def is_marker_name(name: str) -> bool:
    """Return whether a channel or column is named like one that holds event codes."""
    return bool(_MARKER_NAME.fullmatch(normalize_column_name(name)))


def list_declared_markers(settings: SourceSettings) -> list[str]:
    """List the channels, columns or streams that ``source.columns.marker`` names."""
    names = get_declared_columns(settings).get("marker", "").split(",")
    return [name.strip() for name in names if name.strip()]


def check_trigger_settings(
    recordings: Sequence[Recording], settings: SourceSettings
) -> list[ValidationIssue]:
    """Report a ``source.columns.marker`` or ``source.trigger_mask`` that applies to no recording."""
    used_names = {name for recording in recordings for name in recording.trigger_channels}
    unknown_names = [name for name in list_declared_markers(settings) if not find_column(name, used_names)]
    if unknown_names and recordings:
        example = recordings[0]
        message = (
            f"source.columns.marker names {format_list(unknown_names)}, but no continuous recording has such "
            f"a channel, column or stream. {example.name} has: "
            f"{format_list([*example.excluded_channels, *example.channels], 40)}."
        )
        return [ValidationIssue("unknown_marker_channel", message, settings=("source.columns",))]
    if settings.trigger_mask and not used_names:
        message = (
            "source.trigger_mask is set, but no recording has a trigger channel. Remove the setting, or name "
            f"the channel with {format_setting('source.columns.marker', 'NAME')}."
        )
        return [ValidationIssue("unused_trigger_mask", message, settings=("source.trigger_mask",))]
    return []


def clean_trigger_codes(codes: Codes, sfreq: float, settings: SourceSettings) -> Codes:
    """Remove from a trigger channel every step that is not an event.

    The steps are ``settings.trigger_mask``, the idle level, transients at the edges of a pulse, and the
    overlap of two pulses on independent bits. A code that ``settings.events`` names is never taken for the
    idle level or for an overlap.

    Parameters
    ----------
    codes : ndarray of shape (n_samples,), int64
    sfreq : float
        In Hz; NaN if it is unknown.
    settings : SourceSettings

    Returns
    -------
    ndarray of shape (n_samples,), int64
        Each run of one non-zero value is one event.
    """
    if settings.trigger_mask:
        codes = codes & settings.trigger_mask
    requested_codes = [code for name in settings.events or () if (code := parse_event_code(name)) is not None]
    values, lengths = _encode_runs(codes)
    if not len(values):
        return codes
    idle_code = _find_idle_code(values, lengths, sfreq, requested_codes)
    max_transient_length = int(np.fmax(_MAX_TRANSIENT_SECONDS * sfreq, 1))
    values, lengths = _merge_transients(values, lengths, idle_code, max_transient_length)
    if ((values & idle_code) == idle_code).all() and not np.isin(values, requested_codes).any():
        values = values & ~idle_code  # Unconnected lines are high in every code.
    else:
        values = np.where(values == idle_code, 0, values)
    is_brief = ~(lengths >= _MAX_PULSE_SECONDS * sfreq)  # True if sfreq is NaN.
    values = np.where(_find_resumed_pulses(values, is_brief), 0, _separate_overlaps(values, requested_codes))
    return np.repeat(values, lengths)


def find_trigger_events(codes: Codes, sfreq: float, settings: SourceSettings) -> tuple[Codes, Codes]:
    """Find the events of a trigger channel. See `clean_trigger_codes` for the parameters.

    Returns
    -------
    sample_indices, event_codes : ndarray of shape (n_events,), int64
        Both are empty for a constant channel.
    """
    values, lengths = _encode_runs(clean_trigger_codes(codes, sfreq, settings))
    is_event = (values != 0) & (len(values) > 1)
    return (np.cumsum(lengths) - lengths)[is_event], values[is_event]


def decode_marker_column(labels: pd.Series, sfreq: float, settings: SourceSettings) -> pd.Series:
    """Apply `clean_trigger_codes` to a column of a sample table.

    Parameters
    ----------
    labels : Series of str
        The marker of each row, or NaN.
    sfreq : float
    settings : SourceSettings

    Returns
    -------
    Series of str
        ``labels`` itself unless all of its markers are integers.
    """
    name_indices, names = pd.factorize(labels)
    code_by_name = [parse_event_code(str(name)) for name in names]
    if None in code_by_name:
        return labels
    codes = np.array([*code_by_name, 0], dtype=np.int64)[name_indices]  # A missing value has index -1.
    cleaned_codes = clean_trigger_codes(codes, sfreq, settings)
    if np.array_equal(cleaned_codes, codes):
        return labels
    # A code keeps the spelling that it has in the column, such as 01.
    spellings = dict(zip(code_by_name, names, strict=True))
    name_by_code = {
        code: spellings.get(code, str(code)) for code in np.unique(cleaned_codes).tolist() if code
    }
    return pd.Series(cleaned_codes, labels.index).map(name_by_code).astype("str")


def _encode_runs(codes: Codes) -> tuple[Codes, Codes]:
    """Return the value and the length of each run of equal ``codes``."""
    starts = np.flatnonzero(np.diff(codes, prepend=codes[:1] - 1))
    return codes[starts], np.diff(starts, append=len(codes))


def _find_idle_code(values: Codes, lengths: Codes, sfreq: float, requested_codes: Collection[int]) -> int:
    """Return the value of the channel between events. A state that lasts for most of the time is not idle."""
    unique_values, value_indices = np.unique(values, return_inverse=True)
    fractions = np.bincount(value_indices, lengths) / lengths.sum()
    code = int(unique_values[fractions.argmax()])
    if code in requested_codes or fractions.max() <= 0.5:
        return 0
    is_pulse = (values != code) & (values != 0)
    if not is_pulse.any():
        return code if code in _ALL_LINES_HIGH else 0
    pulse_seconds = np.median(lengths[is_pulse]) / sfreq
    if len(np.unique(values[is_pulse])) == 1 and pulse_seconds >= _MIN_STATE_SECONDS:
        return 0  # Two alternating states, such as -1 and 1, are both classes.
    if code in _ALL_LINES_HIGH:
        return code
    if pulse_seconds >= _MAX_PULSE_SECONDS:
        return 0
    has_unconnected_lines = code >= _MIN_UNCONNECTED_CODE and ((values & code) == code).all()
    if has_unconnected_lines and fractions.max() > 2 / 3:
        return code
    is_recurring = (values == code).sum() > 1
    return code if fractions.max() > _MIN_IDLE_FRACTION and is_recurring else 0


def _merge_transients(values: Codes, lengths: Codes, idle_code: int, max_length: int) -> tuple[Codes, Codes]:
    """Merge each transient into the next run, so that a pulse starts when its first line changes.

    A transient is a run of at most ``max_length`` samples next to a longer pulse, with a value that lies
    between those of its neighbours, bitwise or numerically.
    """
    starts, n_samples = np.cumsum(lengths) - lengths, lengths.sum()
    for _ in range(_MAX_TRANSIENT_STEPS):
        pulse_lengths = np.where((values == idle_code) | (values == 0), 0, lengths)
        previous, current, following = values[:-2], values[1:-1], values[2:]
        is_intermediate = ((current ^ previous) & ~(previous ^ following) == 0) | (
            np.sign(current - previous) == np.sign(following - current)
        )
        is_short = (pulse_lengths[1:-1] > 0) & (pulse_lengths[1:-1] <= max_length)
        has_longer_neighbor = np.maximum(pulse_lengths[:-2], pulse_lengths[2:]) > pulse_lengths[1:-1]
        indices = np.flatnonzero(is_intermediate & is_short & has_longer_neighbor) + 1
        if not len(indices):
            break
        values, lengths = np.delete(values, indices), np.delete(lengths, indices)
        starts = np.delete(starts, indices + 1)
    return values, np.diff(starts, append=n_samples)


def _separate_overlaps(values: Codes, requested_codes: Collection[int]) -> Codes:
    """Decode the runs ``A, A|B, B`` and ``A, A|B, A`` as one event A and one event B.

    This requires that A and B also occur between two idle runs, and that ``A|B`` never follows an idle run.
    Otherwise the runs are consecutive codes, such as a fixation 1 and a stimulus 3.
    """
    previous, current, following = values[:-2], values[1:-1], values[2:]
    independent_codes = np.unique(current[(previous == 0) & (following == 0)])
    initial_codes = np.unique(current[previous == 0])
    added = current ^ previous
    is_overlap = (
        ((current & previous) == previous)
        & ((following == previous) | (following == added))
        & np.isin(previous, independent_codes)
        & np.isin(added, independent_codes)
        & ~np.isin(current, [*initial_codes, *requested_codes])
    )
    separated = values.copy()
    separated[2:][is_overlap & (following == previous)] = 0
    separated[1:-1][is_overlap] = added[is_overlap]
    return separated


def _find_resumed_pulses(values: Codes, is_brief: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the second A of the runs ``0, A, A|B, A, 0`` if ``A|B`` is brief. The lines of A never fell."""
    is_resumed = np.zeros(len(values), dtype=bool)
    if len(values) >= 5:
        before, first, overlap, second, after = np.lib.stride_tricks.sliding_window_view(values, 5).T
        is_resumed[3:-1] = (
            (before == 0) & (after == 0) & (first == second) & (overlap & first == first) & is_brief[2:-2]
        )
    return is_resumed
