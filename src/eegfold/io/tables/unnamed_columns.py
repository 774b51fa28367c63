"""Application of ``source.channel_names`` and ``source.axes`` to text that does not name its columns."""

import io
import re
from dataclasses import replace
from typing import TextIO

from eegfold.config.source import SourceSettings
from eegfold.io.columns import normalize_column_name
from eegfold.io.tables.feature_names import is_numbered_channel
from eegfold.io.tables.headsets import HeadsetFormat
from eegfold.io.tables.layout import detect_separator
from eegfold.io.tables.table import Table, make_column_names
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_count, format_list

_MAX_CHANNELS = 512
"""An unnamed table that has more columns than this, and than it has rows, has one row per channel."""


def has_channel_rows(settings: SourceSettings, name: str) -> bool:
    """Return whether ``settings.axes`` declares one row per channel for the table ``name``.

    Raises
    ------
    InputError
        If ``settings.axes`` has a trial axis.
    """
    if settings.axes and "trials" in settings.axes:
        raise InputError(
            f"{name} is a table, which has two axes, but source.axes lists three. Set "
            f"{format_setting('source.axes', 'samples,channels')}, or the reverse order."
        )
    return settings.axes == ("channels", "samples")


def transpose_text(stream: TextIO, name: str) -> TextIO:
    """Convert text with one row per channel to text with one row per sample.

    Parameters
    ----------
    stream : text file object
        If the rows start with channel names, those become the header.
    name : str
        The name of the table in messages.

    Returns
    -------
    text file object
        Comment lines, followed by tab-separated rows.

    Raises
    ------
    InputError
        If the rows differ in length.
    """
    lines = {number: line.strip() for number, line in enumerate(stream, start=1) if line.strip()}
    comments = [line for line in lines.values() if line.startswith(("#", "%"))]
    lines = {number: line for number, line in lines.items() if not line.startswith(("#", "%"))}
    separator = detect_separator(list(lines.values()))
    rows = [line.rstrip(separator).split(None if separator == " " else separator) for line in lines.values()]
    for line_number, row in zip(lines, rows, strict=True):
        if len(row) != len(rows[0]):
            raise InputError(
                f"{name}, line {line_number} has {format_count(len(row), 'cell')}, but the first row has "
                f"{len(rows[0]):,}. Give every channel the same number of samples."
            )
    return io.StringIO("\n".join([*comments, *map("\t".join, zip(*rows, strict=True))]))


def apply_channel_names(table: Table, settings: SourceSettings, headset: HeadsetFormat | None) -> Table:
    """Name the columns of a table after ``settings.channel_names``.

    Parameters
    ----------
    table : Table
        It is not modified.
    settings : SourceSettings
    headset : HeadsetFormat or None
        For a headset export, the names apply to its EEG columns only.

    Returns
    -------
    Table

    Raises
    ------
    InputError
        If the table has names of its own, the number of names is wrong, or the table seems to be transposed.
    """
    columns = list(table.frame.columns)
    is_unnamed = not table.has_header or all(column.isdigit() for column in columns)
    names = settings.channel_names
    is_wide = is_unnamed and settings.axes is None and len(columns) > len(table.frame)
    if is_wide and (
        len(names) == len(table.frame) if names else settings.sfreq and len(columns) > _MAX_CHANNELS
    ):
        raise InputError(
            f"{table.name} has {format_count(len(table.frame), 'row')} and {len(columns):,} columns, so it "
            f"seems to have one row per channel. Confirm that with "
            f"{format_setting('source.axes', 'channels,samples')}."
        )
    if not names:
        return table
    if headset:
        columns = [
            column
            for column in columns
            if re.fullmatch(headset.channel_pattern, normalize_column_name(column))
        ]
        is_unnamed = all(map(is_numbered_channel, columns))
    if not is_unnamed:
        raise InputError(
            f"{table.name} already names its columns ({format_list(columns)}), so source.channel_names does "
            f"not apply. Remove that setting, and use {format_setting('source.rename', 'OLD=NEW')}."
        )
    if len(names) != len(columns):
        raise InputError(
            f"source.channel_names has {format_count(len(names), 'name')}, but {table.name} has "
            f"{format_count(len(columns), 'channel' if headset else 'column')}. Give one name for each."
        )
    new_names = dict(zip(columns, names, strict=True))
    header = make_column_names((new_names.get(column, column) for column in table.frame.columns), table.name)
    return replace(table, frame=table.frame.set_axis(header, axis="columns"), has_header=True)
