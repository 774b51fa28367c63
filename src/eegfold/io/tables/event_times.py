"""Recognition of the onset, duration and end columns of a manifest or event table, and of their units.

The onset is ``onset``, ``stim_onset``, ``start``, ``start_time`` or ``begin``, and the duration
``duration`` or ``dur``. Without a duration, the end is ``end``, ``stop``, ``offset`` or ``end_time``, with
the role ``stop``.

Times are seconds from the start of the recording, unless the name ends in a unit: ``duration_s``,
``onset (ms)``, ``start_min``. An end without a unit has that of the onset. These are errors: a blank
onset, an end before its onset, times in samples, and a duration without a unit beside an onset that is not
in seconds.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.io.columns import find_column, find_columns, normalize_column_name, split_words
from eegfold.io.tables.table import Table, convert_to_float, is_mostly_numeric
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_setting

_SECONDS_PER_UNIT = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "µs", "μs", "microseconds"], 1e-6),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60.0),
}
_SAMPLE_UNITS = ("sample", "samples")
_UNIT_SUFFIX = rf"(in)?(?P<unit>{'|'.join([*_SECONDS_PER_UNIT, *_SAMPLE_UNITS])})?"
# Regular expressions for normalized column names without their unit, in order of preference.
_NAME_PATTERNS = {
    "onset": ["onset", "(event|trial|stim|stimulus)?onset(time)?", "(event|trial)?(start|begin)(time)?"],
    "duration": ["duration", "(event|trial)?dur(ation)?"],
    "stop": ["(event|trial)?(end|stop|offset)(time)?"],
}


def standardize_event_times(table: Table, settings: SourceSettings) -> Table:
    """Convert the columns that give the extent of events to ``onset`` and ``duration`` in seconds.

    Parameters
    ----------
    table : Table
        A manifest or event table. It is not modified.
    settings : SourceSettings
        ``columns`` can declare ``onset`` or ``start``, ``duration``, and ``stop``.

    Returns
    -------
    Table
        ``table`` itself if it has no onsets. An empty cell gives NaN.

    Raises
    ------
    InputError
        If a declared column does not exist, a unit is unknown, a cell is not a finite number, or an event
        ends before it starts.
    """
    onset_column = _find_time_column(table, "onset", settings)
    if onset_column is None:
        return table
    onset_scale = _get_seconds_per_unit(table, onset_column) or 1.0
    times = {"onset": _convert_to_seconds(table, onset_column, onset_scale, "onset")}
    used_columns = [onset_column]

    duration_column = _find_time_column(table, "duration", settings)
    if "stop" in settings.columns and "duration" not in settings.columns:
        duration_column = None
    if duration_column:
        scale = _get_seconds_per_unit(table, duration_column)
        if scale is None and onset_scale != 1:
            raise InputError(
                f"{table.name}: column '{onset_column}' is not in seconds, so the unit of "
                f"'{duration_column}' is ambiguous. Rename it to 'duration_s' or 'duration_ms'."
            )
        times["duration"] = _convert_to_seconds(table, duration_column, scale or 1.0, "duration")
        _check_not_negative(table, duration_column, times["duration"], "is negative")
        used_columns.append(duration_column)
    elif stop_column := _find_time_column(table, "stop", settings):
        scale = _get_seconds_per_unit(table, stop_column) or onset_scale
        # Rounding removes the error of the subtraction, so that equal durations compare equal.
        times["duration"] = (_convert_to_seconds(table, stop_column, scale, "end") - times["onset"]).round(9)
        _check_not_negative(table, stop_column, times["duration"], "precedes the onset")
        used_columns.append(stop_column)

    new_names = dict(zip(used_columns, times, strict=True))
    displaced_columns = [name for name in times if name in table.frame and name not in used_columns]
    frame = table.frame.rename(columns=new_names | {name: f"{name}_in_table" for name in displaced_columns})
    return replace(table, frame=frame.assign(**times))


def sort_events(events: pd.DataFrame, name: str, *, allow_unknown_onsets: bool = False) -> pd.DataFrame:
    """Sort the events of one recording by onset.

    Parameters
    ----------
    events : DataFrame
        With ``onset`` and optionally ``duration``, in seconds. The index holds the line numbers.
    name : str
        The name of the table in messages.
    allow_unknown_onsets : bool, default=False
        Whether to keep events without an onset, as the last rows.

    Returns
    -------
    DataFrame
        A duration that is absent or 0 becomes NaN.

    Raises
    ------
    InputError
        If an onset is missing and ``allow_unknown_onsets`` is False.
    """
    is_missing = events["onset"].isna()
    if is_missing.any() and not allow_unknown_onsets:
        raise InputError(
            f"{name}, {events.index.name} {is_missing.idxmax()}: the event has no onset. "
            "Fill it in, or remove that row."
        )
    durations = events.get("duration", pd.Series(np.nan, events.index))
    events = events.assign(duration=durations.where(durations > 0))
    return events.sort_values("onset", kind="stable", ignore_index=True)


def _find_time_column(table: Table, role: str, settings: SourceSettings) -> str | None:
    """Return the column that is declared for ``role``, or else the one with the best-matching name."""
    key = "start" if role == "onset" and role not in settings.columns else role
    if key not in settings.columns:
        return _infer_time_column(table, role, settings)
    column = find_column(settings.columns[key], table.frame.columns)
    # A manifest without onsets can accompany event tables that have the declared column.
    if column is None and (role != "onset" or _infer_time_column(table, role, settings)):
        raise InputError(
            f"{table.name} has no column '{settings.columns[key]}', which source.columns.{key} names. "
            "Check its spelling."
        )
    return column


def _infer_time_column(table: Table, role: str, settings: SourceSettings) -> str | None:
    """Return the undeclared column whose name best matches ``role``."""
    declared_names = [
        settings.label,
        *(name for names in settings.columns.values() for name in names.split(",")),
    ]
    declared_columns = find_columns(declared_names, table.frame.columns)
    candidates = [column for column in table.frame.columns if column not in declared_columns]
    for pattern in _NAME_PATTERNS[role]:
        for column in _match_time_columns(pattern, candidates):
            # A column such as start_time can hold the time of day of a recording.
            if role in normalize_column_name(column) or is_mostly_numeric(table.frame[column]):
                return column
    return None


def _match_time_columns(pattern: str, columns: Sequence[str]) -> list[str]:
    """List the columns whose name is ``pattern`` with an optional unit, those in seconds first."""
    units = {
        column: match["unit"] or "s"
        for column in columns
        if (match := re.fullmatch(pattern + _UNIT_SUFFIX, normalize_column_name(column)))
    }
    return sorted(
        units, key=lambda column: (units[column] in _SAMPLE_UNITS, _SECONDS_PER_UNIT.get(units[column]) != 1)
    )


def _get_seconds_per_unit(table: Table, column: str) -> float | None:
    """Return the seconds per unit that the name of ``column`` declares, or None if it declares no unit."""
    words = split_words(column)
    unit = words[-1] if words else ""
    for patterns in _NAME_PATTERNS.values():
        for pattern in patterns:
            if match := re.fullmatch(pattern + _UNIT_SUFFIX, normalize_column_name(column)):
                unit = match["unit"]
    if unit in _SAMPLE_UNITS:
        raise InputError(
            f"{table.name}: column '{column}' counts samples. Add a column in seconds, or name it with "
            f"{format_setting('source.columns.onset', 'COLUMN')}."
        )
    return _SECONDS_PER_UNIT.get(unit)


def _convert_to_seconds(table: Table, column: str, scale: float, role: str) -> NDArray[np.float64]:
    """Convert a column to seconds, with NaN for an empty cell. ``role`` names it in the error message."""
    cells = table.frame[column]
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy()
    values = convert_to_float(cells)
    is_invalid = cells.notna().to_numpy() & ~np.isfinite(values)
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        raise InputError(
            f"{table.format_location(row_index)}: '{cells.iloc[row_index]}' is not a valid {role} in "
            f"seconds. Write a number in column '{column}'."
        )
    return (values * scale).round(9) if scale != 1 else values


def _check_not_negative(table: Table, column: str, durations: NDArray[np.float64], cause: str) -> None:
    """Raise ``InputError`` for the first negative duration."""
    if (durations < 0).any():
        row_index = int(np.argmax(durations < 0))
        raise InputError(
            f"{table.format_location(row_index)}: {table.frame[column].iloc[row_index]} in column '{column}' "
            f"{cause}, so it gives no valid duration. Correct it or, if the column means something else, "
            f"declare it with {format_setting('source.columns.info', column)}."
        )
