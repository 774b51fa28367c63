"""Annotations through which a format's reader reports the events that cannot be used."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from warnings import WarningMessage

from eegfold.containers.event_counts import DROP_REASON_COLUMN
from eegfold.io.formats.mne_objects import has_warning


def add_events_outside_recording(raw: Any, names: Sequence[str]) -> None:
    """Record events that have no sample, as annotations at the first sample that are marked as dropped.

    Parameters
    ----------
    raw : mne.io.BaseRaw
        It is modified in place.
    names : sequence of str
        One name per event.
    """
    if names:
        extras = [{DROP_REASON_COLUMN: "outside_recording"} for _ in names]
        raw.annotations.append([raw.first_time] * len(names), 0, list(names), extras=extras)


def restore_omitted_events(
    raw: Any, path: Path, caught_warnings: list[WarningMessage], **read_options: Any
) -> None:
    """Record the events that MNE omitted, because they lie outside the data, while it opened a file.

    Parameters
    ----------
    raw : mne.io.BaseRaw
        It is modified in place.
    path : Path
        The file that holds the annotations.
    caught_warnings : list of warnings.WarningMessage
        The warnings that MNE issued while it opened the file.
    **read_options
        For ``mne.read_annotations``.
    """
    from mne import read_annotations

    if has_warning(caught_warnings, "outside data range") and path.is_file():
        names = Counter(read_annotations(path, **read_options).description)
        add_events_outside_recording(raw, list((names - Counter(raw.annotations.description)).elements()))
