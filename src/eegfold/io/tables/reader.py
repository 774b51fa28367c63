"""Entry points that read a table as recordings or as precomputed features."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.source import Source
from eegfold.io.tables.channel_columns import find_channel_columns
from eegfold.io.tables.feature_table import read_feature_table
from eegfold.io.tables.loader import convert_frame_to_table, load_data_table
from eegfold.io.tables.roles import assign_roles
from eegfold.io.tables.sample_table import read_sample_table


def read_table_source(
    source: Path | pd.DataFrame, name: str, settings: SourceSettings, task_columns: Collection[str] = ()
) -> Source:
    """Read a table as recordings if its columns are EEG channels, and as features otherwise.

    Parameters
    ----------
    source : Path or DataFrame
        A table file, or a frame, which is not modified.
    name : str
        The name of the table in messages, and of its recording.
    settings : SourceSettings
        The source settings.
    task_columns : collection of str, optional
        The columns from which tasks compute labels, such as ratings. They are never features or channels.

    Returns
    -------
    Source
        With ``recordings`` or ``windows``. An unknown sampling rate is a validation issue, and the rate and
        times of that recording are NaN.

    Raises
    ------
    InputError
        If the table cannot be parsed, has an invalid cell, or has neither channels nor features.
    """
    path = source if isinstance(source, Path) else None
    table, headset = load_data_table(source, name, settings)
    roles = assign_roles(table, settings, task_columns)
    if channels := find_channel_columns(table, roles, settings, headset):
        return read_sample_table(table, roles, channels, settings, headset=headset, path=path)
    return read_feature_table(table, roles, settings)


def read_feature_frame(
    frame: pd.DataFrame, name: str, settings: SourceSettings, task_columns: Collection[str] = ()
) -> Source:
    """Read a DataFrame as features, even if its columns are named like channels.

    Parameters
    ----------
    frame : DataFrame
        One row per window. It is not modified.
    name : str
        The name of the table in messages.
    settings : SourceSettings
        The source settings.
    task_columns : collection of str, optional
        The columns from which tasks compute labels. They are never features.

    Returns
    -------
    Source
        With ``windows``.

    Raises
    ------
    InputError
        If the frame has no features, or a feature has an invalid cell.
    """
    table = convert_frame_to_table(frame, name)
    return read_feature_table(table, assign_roles(table, settings, task_columns), settings)
