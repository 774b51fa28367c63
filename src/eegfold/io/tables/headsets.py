"""Detection of the export formats of OpenBCI GUI, Mind Monitor, EmotivPRO, muse-lsl and BrainFlow.

- OpenBCI GUI, with or without column names: ``EXG Channel 0`` and so on, with events in
  ``Marker Channel``. The file does not say where the electrodes were, so name them with ``source.rename``,
  or all in order with ``source.channel_names``. A leading row of zeros is skipped.
- BrainFlow: likewise, with events in the last column. It has no header, so the number of columns
  identifies the board: 7 or 8 (Muse and others with four channels), 15 (Ganglion), 24 (Cyton), 32 (Cyton
  with Daisy) or 35 (32 channels). For any other, list the EEG columns in ``source.channels``.
- muse-lsl: TP9, AF7, AF8 and TP10, with events in ``Marker0`` and so on.
- Mind Monitor: ``RAW_TP9`` and so on, recorded at the interval "Constant"; one row a second is too few.
  The status events in ``Elements``, such as blinks, become trials only if ``source.events`` names them.
- EmotivPRO 2 and later: ``EEG.AF3`` and so on, with events in ``MarkerValueInt``. A row with a negative
  ``MarkerIndex`` ends a marker, and starts no trial.

OpenBCI GUI and muse-lsl are checked on public recordings, and Mind Monitor on a public file of one row a
second. Its full rate, EmotivPRO and BrainFlow are checked on simulated files only.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from eegfold.io.columns import normalize_column_name
from eegfold.io.tables.table import Table, convert_to_float

_MUSE_SAMPLING_RATES = (220.0, 256.0, 500.0)
# BrainFlow writes no header, so the number of columns must identify the board. The columns are a counter,
# the EEG, other sensors, the timestamp and the marker. Counts that different layouts share are omitted.
_BRAINFLOW_N_CHANNELS_BY_N_COLUMNS = {7: 4, 8: 4, 15: 4, 24: 8, 32: 16, 35: 32}
_MAX_PLACEHOLDER_ROWS = 5
_DECLARED_SFREQ_PATTERN = re.compile(
    r"(?:sampl(?:e|ing)[ _]?(?:rate|frequency)|sfreq|\bfs)\W+(?:eeg_)?(\d+(?:[.,]\d+)?)", re.I
)


@dataclass(frozen=True)
class HeadsetFormat:
    """The export format of a headset's recording software.

    Attributes
    ----------
    name : str
        The name of the software.
    channel_pattern : str
        A regular expression for the normalized names of the EEG columns.
    sampling_rates : tuple of float
        The only rates in Hz at which the device records. Empty if it is not limited to a few.
    low_sfreq_hint : str
        How to fix an export that has too few rows per second.
    has_known_channels : bool
        False if the EEG columns cannot be distinguished from other sensors.
    """

    name: str
    channel_pattern: str
    sampling_rates: tuple[float, ...] = ()
    low_sfreq_hint: str = ""
    has_known_channels: bool = True


_OPENBCI = HeadsetFormat("OpenBCI GUI", r"e[xe]gchannel\d+")
_MIND_MONITOR = HeadsetFormat(
    "Mind Monitor",
    r"raw(tp9|af7|af8|tp10)",
    sampling_rates=_MUSE_SAMPLING_RATES,
    low_sfreq_hint="Set Mind Monitor's recording interval to Constant and record again.",
)
_EMOTIV_PRO = HeadsetFormat("EmotivPRO", r"eeg[a-z]{1,3}(\d+h?|z)")
_MUSE_LSL = HeadsetFormat("muse-lsl", r"tp9|af7|af8|tp10", sampling_rates=_MUSE_SAMPLING_RATES)
_BRAINFLOW = HeadsetFormat("BrainFlow", r"exgchannel\d+")


def detect_headset_format(table: Table) -> tuple[Table, HeadsetFormat | None]:
    """Detect the software that exported a table, and normalize the table for that format.

    Parameters
    ----------
    table : Table
        It is not modified.

    Returns
    -------
    table : Table
        With names for the columns that the software leaves unnamed, and without end-of-interval markers.
    headset : HeadsetFormat or None
        None if the table is not a known export.
    """
    names = {normalize_column_name(column) for column in table.frame.columns}
    if not table.has_header and "openbci" in table.preamble.lower():
        return _name_openbci_columns(_drop_placeholder_rows(table)), _OPENBCI
    if "exgchannel0" in names:
        return _drop_placeholder_rows(table), _OPENBCI
    if "rawtp9" in names:
        return table, _MIND_MONITOR
    if "eegcounter" in names:
        return _remove_interval_end_markers(table), _EMOTIV_PRO
    if {"timestamps", "tp9", "rightaux"} <= names:
        return table, _MUSE_LSL
    is_unnamed = not table.has_header or all(name.isdigit() for name in names)
    if is_unnamed and _is_unix_time_column(table, -2):
        n_columns = table.frame.shape[1]
        n_channels = _BRAINFLOW_N_CHANNELS_BY_N_COLUMNS.get(n_columns)
        table = _name_columns(_drop_placeholder_rows(table), n_channels or n_columns, ["Timestamp", "Marker"])
        return table, replace(_BRAINFLOW, has_known_channels=n_channels is not None)
    return table, None


def parse_declared_sfreq(table: Table) -> float | None:
    """Parse the sampling rate in Hz from a preamble line such as ``Sample Rate = 250``, if there is one."""
    match = _DECLARED_SFREQ_PATTERN.search(table.preamble)
    if match is None:
        return None
    return float(match[1].replace(",", ".")) or None


def _drop_placeholder_rows(table: Table) -> Table:
    """Drop the leading rows of zeros that OpenBCI GUI writes before the first sample."""
    head = table.frame.iloc[:_MAX_PLACEHOLDER_ROWS]
    values = np.column_stack([convert_to_float(cells) for _, cells in head.items()])
    # A formatted timestamp converts to NaN.
    is_placeholder = ~np.nan_to_num(values).any(axis=1) & (values == 0).any(axis=1)
    n_placeholder_rows = int(is_placeholder.argmin())
    return replace(table, frame=table.frame.iloc[n_placeholder_rows:]) if n_placeholder_rows else table


def _name_openbci_columns(table: Table) -> Table:
    """Name the columns of a headerless OpenBCI GUI file: counter, EEG, other sensors, and 0 to 2 times."""
    is_text = [dtype.kind == "O" for dtype in table.frame.dtypes]
    if _is_unix_time_column(table, -1):
        time_columns = ["Timestamp (Formatted)", "Timestamp"] if is_text[-2] else ["Timestamp"]
    elif _is_unix_time_column(table, -2):  # Version 5.
        time_columns = ["Timestamp", "Timestamp (Formatted)" if is_text[-1] else "Marker Channel"]
    elif _is_unix_time_column(table, -3):  # Version 6.
        time_columns = ["Timestamp", "Marker Channel", "Timestamp (Formatted)"]
    elif is_text[-1]:
        time_columns = ["Timestamp"]
    else:
        time_columns = []
    match = re.search(r"number of channels\W+(\d+)", table.preamble, re.I)
    n_channels = int(match[1]) if match else table.frame.shape[1] - 4 - len(time_columns)
    return _name_columns(table, n_channels, time_columns)


def _remove_interval_end_markers(table: Table) -> Table:
    """Clear the marker that EmotivPRO repeats, with a negative index, at the end of an interval."""
    columns = {normalize_column_name(column): column for column in table.frame.columns}
    if not {"markerindex", "markervalueint"} <= columns.keys():
        return table
    value_column = columns["markervalueint"]
    is_interval_end = convert_to_float(table.frame[columns["markerindex"]]) < 0
    frame = table.frame.assign(**{value_column: table.frame[value_column].mask(is_interval_end)})
    return replace(table, frame=frame)


def _name_columns(table: Table, n_channels: int, trailing_names: list[str]) -> Table:
    """Name the columns as a counter, up to ``n_channels`` channels, other sensors and ``trailing_names``."""
    n_columns = table.frame.shape[1]
    names = ["Sample Index", *(f"EXG Channel {index}" for index in range(min(n_channels, n_columns)))]
    names += [f"Other {index}" for index in range(len(names), n_columns)]
    names = names[: n_columns - len(trailing_names)] + trailing_names
    return replace(table, frame=table.frame.set_axis(names, axis="columns"), has_header=True)


def _is_unix_time_column(table: Table, column_index: int) -> bool:
    """Return whether the first values of a column are large enough to be Unix timestamps."""
    if table.frame.shape[1] <= 2:
        return False
    return bool(np.median(convert_to_float(table.frame.iloc[:20, column_index])) > 1e9)
