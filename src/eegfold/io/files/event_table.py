"""Event tables: a BIDS ``events.tsv``, or ``NAME_events.csv`` next to a recording."""

import logging
from pathlib import Path

import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.io.columns import convert_to_text, find_columns
from eegfold.io.files.sidecars import parse_bids_entities
from eegfold.io.tables.event_times import sort_events
from eegfold.io.tables.loader import read_trial_table
from eegfold.io.tables.table import EmptyTableError
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_list

logger = logging.getLogger(__name__)

_EVENT_NAME_COLUMNS = ("label", "trial_type", "value", "event", "type")
_FALLBACK_NAME_COLUMNS = ("condition", "event_type", "description", "marker", "trigger", "code")


def read_event_table(path: Path, recording_name: str, settings: SourceSettings) -> pd.DataFrame | None:
    """Read the event table of one recording.

    Parameters
    ----------
    path : Path
    recording_name : str
        Prefixes the ``block`` column, because every file may number its blocks from 1.
    settings : SourceSettings

    Returns
    -------
    DataFrame or None
        The events sorted by onset, or None if the table is empty. An event's ``label`` is its first value
        among the columns ``label``, ``trial_type``, ``value``, ``event`` and ``type``, or else
        the value of a column such as ``condition`` or ``description``.

    Raises
    ------
    InputError
        If the ``onset`` column is missing or invalid.
    """
    try:
        table = read_trial_table(path, settings)
    except EmptyTableError:  # Resting-state recordings often have an empty event table.
        logger.debug("Ignoring the empty event table %s", path, exc_info=True)
        return None
    if "onset" not in table:
        raise InputError(
            f"{path.name} has no 'onset' column, only {format_list(table.columns, 12)}. Add one in seconds, "
            f"or name yours with {format_setting('source.columns.onset', 'COLUMN')}."
        )
    # BIDS permits n/a for an onset that is unknown.
    events = sort_events(table, path.name, allow_unknown_onsets=bool(parse_bids_entities(path)))
    labels = pd.Series(index=events.index, dtype="str")
    name_columns = find_columns(_EVENT_NAME_COLUMNS, events.columns)
    for column in name_columns or find_columns(_FALLBACK_NAME_COLUMNS, events.columns)[:1]:
        labels = labels.fillna(convert_to_text(events[column]))
    if "block" in events:
        events["block"] = recording_name + "/" + events["block"]
    return events.drop(columns="sample", errors="ignore").assign(label=labels)
