"""The reader for continuous and epoched EEGLAB files."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.io.events import is_technical_event, mark_dropped_events, match_events, parse_event_code
from eegfold.io.formats.annotations import restore_omitted_events
from eegfold.io.formats.mne_objects import silence_mne
from eegfold.io.formats.opened_file import OpenedFile
from eegfold.io.units import VOLTS_PER_MICROVOLT

logger = logging.getLogger(__name__)

_BOUNDARY_CODE = -99
"""EEGLAB and ERPLAB write this for a boundary if the event types are numbers."""
_UNNAMED_EPOCH = "unknown"

_EpochEvents = list[tuple[str, float]]
"""The name and the latency in milliseconds of each event of one epoch."""


def open_eeglab(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open an EEGLAB .set file as a Raw or, if it is epoched, as an Epochs."""
    from mne.io import read_raw_eeglab

    try:
        with silence_mne() as caught_warnings:
            raw = read_raw_eeglab(path)
    except TypeError:  # MNE raises TypeError for an epoched file.
        logger.debug("Reading %s as epochs", path, exc_info=True)
        return _open_epochs(path, settings)
    restore_omitted_events(raw, path, caught_warnings)
    boundary_names = {
        name for name in raw.annotations.description if parse_event_code(name) == _BOUNDARY_CODE
    }
    if not any(match_events(settings.events or (), boundary_names).values()):
        raw.annotations.rename(dict.fromkeys(boundary_names, "boundary"))
    return OpenedFile(raw, [*raw.filenames, path], gain=VOLTS_PER_MICROVOLT)


def _open_epochs(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open an epoched file, and name each epoch after the event to which it is time-locked."""
    from mne import read_epochs_eeglab
    from pymatreader import read_mat

    fields = read_mat(path, variable_names=["EEG", "data", "epoch", "reject", "srate", "trials"])
    fields = fields.get("EEG", fields)
    n_epochs = int(fields["trials"])
    events_by_epoch = _parse_epoch_events(fields.get("epoch"), n_epochs)
    names, other_events = _name_epochs(events_by_epoch, float(fields["srate"]), settings)
    codes, unique_names = pd.factorize(pd.Series(names))
    # The latencies index the concatenated epochs and not the original recording, so they are discarded.
    events = np.column_stack([np.arange(n_epochs), np.zeros(n_epochs, dtype=int), codes + 1])
    epochs = read_epochs_eeglab(path, events, {name: code + 1 for code, name in enumerate(unique_names)})

    is_rejected = _find_marked_epochs(fields.get("reject"), n_epochs)
    if is_rejected.any() and not settings.keep_rejected:
        metadata = pd.DataFrame(index=range(n_epochs))
        epochs.metadata = mark_dropped_events(metadata, is_rejected, "rejected_in_file")
    # This field holds either the samples or the name of the file that holds them.
    data = fields["data"]
    data_files = [path.parent / data, path.with_suffix(".fdt")] if isinstance(data, str) else []
    return OpenedFile(epochs, [*data_files, path], gain=VOLTS_PER_MICROVOLT, other_events=other_events)


def _parse_epoch_events(epoch_field: Any, n_epochs: int) -> list[_EpochEvents]:
    """Parse ``EEG.epoch``, which pymatreader returns as a dict of lists or as a list of dicts."""
    if isinstance(epoch_field, list):
        epoch_field = pd.DataFrame(epoch_field).to_dict("list")
    if not isinstance(epoch_field, dict) or "eventtype" not in epoch_field:
        return [[] for _ in range(n_epochs)]
    events_by_epoch = []
    for index, types in enumerate(epoch_field["eventtype"]):
        names = [_format_event_type(value) for value in _flatten(types)]
        latencies = _flatten(epoch_field["eventlatency"][index]) if "eventlatency" in epoch_field else []
        if len(latencies) != len(names):
            latencies = [0.0] * len(names)
        events_by_epoch.append(list(zip(names, map(float, latencies), strict=True)))
    return events_by_epoch


def _flatten(value: Any) -> list[Any]:
    """List the scalars and strings in nested MATLAB cells."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return [item for element in value for item in _flatten(element)]
    return [] if value is None else [value]


def _format_event_type(value: Any) -> str:
    """Convert an event's type to text. MATLAB stores integer types as doubles."""
    return value.strip() if isinstance(value, str) else f"{value:.15g}"


def _name_epochs(
    events_by_epoch: list[_EpochEvents], sfreq: float, settings: SourceSettings
) -> tuple[list[str], Counter[str]]:
    """Return the name of each epoch, and count the events that name none.

    The name is that of the event nearest to latency 0. Simultaneous events are joined with slashes, unless
    ``settings.events`` selects some of them.
    """
    all_names = {name for events in events_by_epoch for name, _ in events}
    requested_names = set().union(*match_events(settings.events or (), all_names).values())
    epoch_names, other_events = [], Counter[str]()
    for events in events_by_epoch:
        distances = [abs(latency) for _, latency in events]
        max_distance = min(distances, default=0) + 500 / sfreq  # Half a sample, in milliseconds.
        names = list(dict.fromkeys(name for name, latency in events if abs(latency) < max_distance))
        names = (
            [name for name in names if name in requested_names]
            or [name for name in names if not is_technical_event(name)]
            or names
        )
        epoch_names.append("/".join(names) or _UNNAMED_EPOCH)
        other_events += Counter(name for name, _ in events) - Counter(names)
    return epoch_names, other_events


def _find_marked_epochs(reject_field: Any, n_epochs: int) -> np.ndarray:
    """Find the epochs that ``EEG.reject.rejmanual`` marks, as EEGLAB's viewer and ERPLAB do."""
    marks = _flatten(reject_field.get("rejmanual")) if isinstance(reject_field, dict) else []
    return np.array(marks, dtype=bool) if len(marks) == n_epochs else np.zeros(n_epochs, dtype=bool)
