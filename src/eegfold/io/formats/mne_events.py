"""Extraction of the events of MNE's Raw and Epochs as tables of ``onset``, ``duration`` and ``label``."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.event_counts import DROP_REASON_COLUMN
from eegfold.io.columns import find_columns, standardize_trial_table
from eegfold.io.events import get_drop_reasons, is_technical_event, match_events
from eegfold.io.signals import make_epoch_trials
from eegfold.io.triggers import Codes, find_trigger_events, is_marker_name, list_declared_markers
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

MARKER_STREAM_KEY = "_marker_stream"
"""The key of an annotation's extras that names the stream of event codes from which it was decoded."""

_COMPOSITE_CHANNELS = ("STI101", "STI 014")
_MAX_CODE_ERROR = 0.25
"""The quantization of a file format changes an integer code by less than this."""
_MAX_STEP_FRACTION = 0.25
"""A channel that changes at a larger fraction of its samples holds a signal, not event codes."""


def find_trigger_channels(instance: Any, settings: SourceSettings) -> list[str]:
    """Find the channels of an MNE object that hold event codes.

    Parameters
    ----------
    instance : mne.io.BaseRaw or mne.BaseEpochs
    settings : SourceSettings

    Returns
    -------
    list of str
        Those that ``source.columns.marker`` names if it is set; or else the stim channel that combines the
        others, or all stim channels; or else the channels that are named like markers.
    """
    if declared_names := list_declared_markers(settings):
        return find_columns(declared_names, instance.ch_names)
    channel_types = zip(instance.ch_names, instance.get_channel_types(), strict=True)
    if stim_names := [name for name, channel_type in channel_types if channel_type == "stim"]:
        return [name for name in _COMPOSITE_CHANNELS if name in stim_names][:1] or stim_names
    return list(filter(is_marker_name, instance.ch_names))


def list_trigger_sources(raw: Any, settings: SourceSettings) -> tuple[str, ...]:
    """List the trigger channels of a Raw, and the marker streams that its annotations were decoded from."""
    stream_names = filter(None, (extras.get(MARKER_STREAM_KEY) for extras in raw.annotations.extras))
    return tuple(dict.fromkeys([*find_trigger_channels(raw, settings), *stream_names]))


def extract_raw_events(raw: Any, name: str, settings: SourceSettings, gain: ArrayLike = 1.0) -> pd.DataFrame:
    """Extract the annotations and triggers of a Raw.

    Parameters
    ----------
    raw : mne.io.BaseRaw
        A reader marks an annotation as dropped with the key ``DROP_REASON_COLUMN`` of its extras.
    name : str
        The recording's name, for error messages.
    settings : SourceSettings
    gain : float or array-like of shape (n_channels,)
        The factor by which MNE multiplied the stored values.

    Returns
    -------
    DataFrame
        The events, sorted by ``onset``, in seconds from the first sample. ``duration`` is NaN for an
        instantaneous event. Repetitions of an event at one sample are marked as dropped.

    Raises
    ------
    InputError
        If a channel that ``source.columns.marker`` names holds no event codes.
    """
    annotations, sfreq = raw.annotations, raw.info["sfreq"]
    # On a few events, a pandas operation takes as long as opening the file, so the table is built last.
    onsets, durations = (annotations.onset - raw.first_time).tolist(), annotations.duration.tolist()
    labels = [str(text).strip() for text in annotations.description]
    reasons = [extras.get(DROP_REASON_COLUMN) for extras in annotations.extras]
    triggers = _extract_triggers(raw, name, settings, gain)
    if triggers is not None:
        if labels:
            triggers = _drop_annotated_triggers(
                triggers, pd.DataFrame({"onset": onsets, "label": labels}), sfreq, settings
            )
        onsets += triggers["onset"].tolist()
        labels += triggers["label"].tolist()
        durations += [np.nan] * len(triggers)
        reasons += [None] * len(triggers)
    # BrainVision and GDF give instantaneous markers a duration of one sample.
    durations = np.where(np.array(durations) > 1.5 / sfreq, durations, np.nan)
    order = np.lexsort((-durations, onsets))
    seen_keys = set()
    for index in order:
        key = (round(onsets[index] * sfreq), labels[index])
        if not reasons[index]:
            reasons[index] = "duplicate" if key in seen_keys else None
            seen_keys.add(key)
    columns: dict[str, Any] = {"onset": np.array(onsets, dtype=float)[order], "duration": durations[order]}
    columns["label"] = pd.array([labels[index] for index in order], "str")
    if any(reasons):
        columns[DROP_REASON_COLUMN] = pd.array([reasons[index] for index in order], "str")
    return pd.DataFrame(columns, copy=False)


def _drop_annotated_triggers(
    triggers: pd.DataFrame, annotations: pd.DataFrame, sfreq: float, settings: SourceSettings
) -> pd.DataFrame:
    """Drop the triggers that repeat annotations, because many files hold their events in both forms."""
    annotations = annotations[~annotations["label"].map(is_technical_event).astype(bool)]
    trigger_keys, annotation_keys = (
        pd.MultiIndex.from_arrays([np.rint(table["onset"] * sfreq), table["label"]])
        for table in (triggers, annotations)
    )
    # The annotations may name the events differently, so the codes are kept if the user asks for them.
    matches = match_events(settings.events or (), annotations["label"].unique())
    unmatched_names = [name for name, event_names in matches.items() if not event_names]
    is_requested = any(match_events(unmatched_names, triggers["label"].unique()).values())
    is_redundant = trigger_keys.get_level_values(0).isin(annotation_keys.get_level_values(0)).all()
    if is_redundant and not is_requested:
        return triggers.iloc[:0]
    return triggers[~trigger_keys.isin(annotation_keys)]


def extract_epoch_events(epochs: Any, name: str, settings: SourceSettings) -> pd.DataFrame:
    """Extract the event and metadata of each epoch.

    Parameters
    ----------
    epochs : mne.BaseEpochs
    name : str
        The recording's name, for error messages.
    settings : SourceSettings

    Returns
    -------
    DataFrame
        One row per epoch. ``onset`` is the event's time in the concatenated epochs, and ``clock`` is its
        time in the original recording, if that is known. Both are in seconds.
    """
    names_by_code = {code: event_name for event_name, code in epochs.event_id.items()}
    events = make_epoch_trials(len(epochs), float(epochs.tmin), len(epochs.times) / epochs.info["sfreq"])
    events["label"] = pd.Series(
        [names_by_code.get(code, str(code)) for code in epochs.events[:, 2]], dtype="str"
    )
    event_samples = epochs.events[:, 0]
    # Epochs without real event times have the samples 0, 1, 2, ...
    if len(event_samples) > 1 and np.median(np.diff(np.sort(event_samples))) > 1:
        events["clock"] = _compute_event_times(epochs)
    if epochs.metadata is None:
        return events
    metadata = epochs.metadata
    if DROP_REASON_COLUMN in metadata:
        events[DROP_REASON_COLUMN] = get_drop_reasons(metadata).array
        metadata = metadata.drop(columns=DROP_REASON_COLUMN)
        if metadata.columns.empty:
            return events
    metadata = standardize_trial_table(metadata, name, settings)
    return events.assign(**metadata.drop(columns=["onset", "duration", "clock"], errors="ignore"))


def _compute_event_times(epochs: Any) -> NDArray[np.float64]:
    """Compute the time in seconds of each epoch's event in the original recording.

    ``epochs.events`` counts samples at the rate before any resampling, which MNE does not expose. MNE does
    report annotation onsets relative to each event, so an annotation at time 0 gives the negated times.
    """
    from mne import Annotations

    annotated_epochs = copy.copy(epochs)  # A shallow copy shares the samples and leaves the input unchanged.
    annotated_epochs.set_annotations(Annotations(onset=0.0, duration=1e12, description="origin"))
    # An epoch that ends before time 0 does not overlap the annotation, and keeps this initial value.
    times = epochs.events[:, 0] / float(epochs.info["sfreq"])
    for index, annotations in enumerate(annotated_epochs.get_annotations_per_epoch()):
        if annotations:
            relative_onset = annotations[0][0]
            times[index] = 0.0 - relative_onset  # Unlike negation, subtraction never gives -0.0.
    return times


def _extract_triggers(raw: Any, name: str, settings: SourceSettings, gain: ArrayLike) -> pd.DataFrame | None:
    """Extract the trigger channels' events, or None. If several have events, each prefixes its codes."""
    sfreq, gains = raw.info["sfreq"], np.broadcast_to(gain, len(raw.ch_names))
    tables = {}
    channels = find_trigger_channels(raw, settings)
    for channel in channels:
        index = raw.ch_names.index(channel)
        codes = _read_trigger_codes(raw, index, gains[index], settings)
        if codes is None:
            if list_declared_markers(settings):
                raise InputError(
                    f"{name}: channel '{channel}', which source.columns.marker names, holds a continuous "
                    "signal and not integer event codes. Name the trigger channel, or list the events in a "
                    f"table with {format_option('manifest')}.",
                    code="invalid_trigger_channel",
                )
            continue
        sample_indices, event_codes = find_trigger_events(codes, sfreq, settings)
        if len(event_codes):
            labels = pd.Series(event_codes).astype("str")
            tables[channel] = pd.DataFrame({"onset": sample_indices / sfreq, "label": labels})
            # Several codes show that the first stim channel is a whole port, and not one of its lines.
            is_first_stim = channel == channels[0] and raw.get_channel_types([index]) == ["stim"]
            if is_first_stim and labels.nunique() > 1 and not list_declared_markers(settings):
                break
    if len(tables) > 1:
        tables = {key: table.assign(label=f"{key}/" + table["label"]) for key, table in tables.items()}
    return pd.concat(tables.values()) if tables else None


def _read_trigger_codes(raw: Any, index: int, gain: float, settings: SourceSettings) -> Codes | None:
    """Read the channel at ``index`` as integers, or return None if it holds a continuous signal."""
    values = np.nan_to_num(raw.get_data([index])[0], posinf=0, neginf=0)
    is_stim = raw.get_channel_types([index]) == ["stim"]
    if not is_stim:
        values = values / gain
    if 0 < np.abs(values).max() < _MAX_CODE_ERROR and not is_stim:
        values = values * 1e6  # An earlier conversion took the codes for microvolts.
    codes = np.rint(values).astype(np.int64)
    if not is_stim and (
        np.count_nonzero(np.diff(codes)) > _MAX_STEP_FRACTION * len(codes)
        or np.abs(values - codes).max() > _MAX_CODE_ERROR
    ):
        return None
    if raw.ch_names[index].lower() == "status" and not settings.trigger_mask:
        # BioSemi stores the amplifier's state above bit 15, and unconnected inputs read as ones.
        is_high_byte_unconnected = (codes & 0xFF00 == 0xFF00).all()
        codes &= 0xFF if is_high_byte_unconnected else 0xFFFF
    return codes
