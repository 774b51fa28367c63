"""Detection of EEG channel columns, which distinguishes a sample table from a feature table."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.io.channel_types import select_channels
from eegfold.io.columns import normalize_column_name
from eegfold.io.tables.column_heuristics import is_counter
from eegfold.io.tables.feature_names import is_numbered_channel, parse_feature_name
from eegfold.io.tables.headsets import HeadsetFormat, parse_declared_sfreq
from eegfold.io.tables.roles import ColumnRoles
from eegfold.io.tables.table import UNNAMED_PREFIX, Table, convert_to_float, is_mostly_numeric
from eegfold.io.tables.timestamps import has_sample_spacing
from eegfold.io.units import MICROVOLTS_PER_UNIT
from eegfold.utils.channels import (
    find_standard_name,
    is_aasm_eog_channel,
    is_derivation,
    is_eog_channel,
    is_non_eeg_channel,
    normalize_channel_name,
)

_MICROVOLTS_PER_LOWERCASE_UNIT = {unit.lower(): scale for unit, scale in MICROVOLTS_PER_UNIT.items()}
_MICROVOLTS_PER_LOWERCASE_UNIT |= {"µv": 1.0, "μv": 1.0}  # The micro sign and the Greek letter mu.
_UNIT_SUFFIX_PATTERN = re.compile(r"[\s_]*[\s_(\[]([muµμn]?v)[)\]]?$", re.I)
_ELECTRODE_LIKE_PATTERN = re.compile(r"[a-z]{1,3}(\d{1,3}h?|z)|[a-w]")
# The public EEG Eye State dataset has the Emotiv montage, with P7 misnamed as P.
_EYE_STATE_CHANNELS = {"AF3", "F7", "F3", "FC5", "T7", "P", "O1", "O2", "P8", "T8", "FC6", "F4", "F8", "AF4"}


@dataclass(frozen=True)
class ChannelColumn:
    """A table column that contains an EEG or EOG channel.

    Attributes
    ----------
    column : str
        The column's name in the table.
    name : str
        The normalized channel name.
    scale : float
        Microvolts per stored unit.
    is_eog : bool
    """

    column: str
    name: str
    scale: float
    is_eog: bool = False


def find_channel_columns(
    table: Table, roles: ColumnRoles, settings: SourceSettings, headset: HeadsetFormat | None
) -> list[ChannelColumn]:
    """Find the EEG and EOG channels among the columns that have no role.

    Parameters
    ----------
    table : Table
        A sample or feature table.
    roles : ColumnRoles
        The roles of its columns.
    settings : SourceSettings
        ``channels``, ``rename`` and ``channel_types`` override the detected type of a column.
    headset : HeadsetFormat or None
        The format of the export, if it is known.

    Returns
    -------
    list of ChannelColumn
        The EEG channels in table order, and then the EOG channels. Empty for a feature table.
    """
    if roles.feature_columns:
        return []
    if headset:
        detected_columns = _detect_headset_channels(roles.unassigned_columns, headset)
    else:
        detected_columns = _detect_generic_channels(table, roles, settings)

    requested_names = {
        normalize_channel_name(name).lower()
        for name in (*settings.rename, *settings.channel_types, *(settings.channels or ()))
    }
    requested_columns = _find_requested_columns(roles.unassigned_columns, requested_names)
    if requested_columns and settings.channels and not settings.rename and not settings.channel_types:
        # The other derivations show whether a suffix of the requested ones is a common reference.
        selected_columns = requested_columns | set(filter(is_derivation, detected_columns))
    else:
        selected_columns = detected_columns | requested_columns

    if not selected_columns:
        return []
    columns = [
        column
        for column in roles.unassigned_columns
        if column in selected_columns or _is_auxiliary_channel(column, table)
    ]
    names = [_extract_channel_name(column) for column in columns]
    sites = {normalize_channel_name(name).upper() for name in names}
    if sites == _EYE_STATE_CHANNELS and "p" not in requested_names:
        names = ["P7" if name.upper() == "P" else name for name in names]
    selection = select_channels(names, settings)
    eeg_channels = [
        ChannelColumn(columns[index], name, _get_microvolts_per_unit(columns[index], settings))
        for index, name in zip(selection.eeg_indices, selection.eeg_names, strict=True)
        if columns[index] in selected_columns
    ]
    eog_channels = [
        ChannelColumn(columns[index], name, _get_microvolts_per_unit(columns[index], settings), is_eog=True)
        for index, name in zip(selection.eog_indices, selection.eog_names, strict=True)
    ]
    return [*eeg_channels, *eog_channels] if eeg_channels else []


def _is_auxiliary_channel(column: str, table: Table) -> bool:
    """Return whether a column that was not detected as EEG may hold EOG."""
    name = _extract_channel_name(column)
    return (is_eog_channel(name) or is_aasm_eog_channel(name)) and _is_signal_like(table.frame[column])


def _find_requested_columns(columns: list[str], requested_names: set[str]) -> set[str]:
    """Find the columns whose normalized, lower-case channel name is in ``requested_names``."""
    if not requested_names:
        return set()
    return {
        column
        for column in columns
        if normalize_channel_name(_extract_channel_name(column)).lower() in requested_names
    }


def _detect_headset_channels(columns: list[str], headset: HeadsetFormat) -> set[str]:
    """Detect the columns that match the headset's channel pattern or name a standard electrode site."""
    return {
        column
        for column in columns
        if re.fullmatch(headset.channel_pattern, normalize_column_name(column)) or find_standard_name(column)
    }


def _detect_generic_channels(table: Table, roles: ColumnRoles, settings: SourceSettings) -> set[str]:
    """Detect the channels of a table in an unknown format from the names and values of its columns."""
    if {"start", "stop"} <= roles.column_by_role.keys():
        return set()  # The rows are windows.
    n_feature_columns = 0
    candidate_names = {}
    for column in roles.unassigned_columns:
        if table.has_header and column.startswith(UNNAMED_PREFIX):
            continue  # In a table with a header, an unnamed column is an index.
        name = _extract_channel_name(column)
        if parse_feature_name(name):
            n_feature_columns += 1
        elif not is_non_eeg_channel(name):
            candidate_names[column] = name

    named_channels: set[str] = set()
    if table.has_header:
        named_channels = {column for column, name in candidate_names.items() if _is_channel_name(name)}
    has_sfreq = _has_sampling_rate(table, roles, settings)
    if table.has_header and not named_channels and (n_feature_columns > 0 or not has_sfreq):
        return set()
    signal_columns = {
        column
        for column in candidate_names
        if column not in named_channels and _is_signal_like(table.frame[column])
    }
    if not named_channels:
        return signal_columns

    channels = named_channels | {
        column
        for column in signal_columns
        if _ELECTRODE_LIKE_PATTERN.fullmatch(normalize_column_name(candidate_names[column]))
    }
    if _is_numbered_series(channels):
        # f1, f2, f3 are features, but A1, A2, A3 can be the electrode labels of a cap.
        is_sample_table = has_sfreq and min(channels)[0] not in "fF"
    else:
        is_sample_table = has_sfreq or len(named_channels) >= len(signal_columns) + n_feature_columns
    return channels if is_sample_table else set()


def _has_sampling_rate(table: Table, roles: ColumnRoles, settings: SourceSettings) -> bool:
    """Return whether the settings, the preamble or the timestamps give an EEG sampling rate."""
    if settings.sfreq or parse_declared_sfreq(table):
        return True
    time_column = roles.column_by_role.get("time")
    return time_column is not None and has_sample_spacing(table.frame[time_column])


def _is_channel_name(name: str) -> bool:
    """Return whether a name is a standard electrode site, a derivation or a numbered channel."""
    return bool(find_standard_name(name)) or is_derivation(name) or is_numbered_channel(name)


def _is_numbered_series(columns: set[str]) -> bool:
    """Return whether the names are one letter followed by consecutive numbers from 0 or 1."""
    letter = min(columns)[0]
    if len(columns) <= 2 and letter not in "fF":
        return False  # O1 and O2, for example, are electrode sites.
    for first_number in (0, 1):
        if columns == {f"{letter}{first_number + index}" for index in range(len(columns))}:
            return True
    return False


def _is_signal_like(column: pd.Series) -> bool:
    """Return whether the values can be a signal, as opposed to a counter, a timestamp or an event code."""
    if not is_mostly_numeric(column.iloc[:1000]):
        return False
    values = np.nan_to_num(convert_to_float(column))
    n_changes = int((values[1:] != values[:-1]).sum())
    is_unix_time = values[0] > 1e9
    return n_changes > len(values) / 4 and not is_counter(values) and not is_unix_time


def _extract_channel_name(column: str) -> str:
    """Remove the unit and affixes such as ``raw`` from a column name. Unnamed columns give ch1, ch2, ..."""
    if match := re.fullmatch(rf"{UNNAMED_PREFIX}(\d+)", column):
        return f"ch{int(match[1]) + 1}"
    name = re.sub(r"^raw[\s._]|_(raw|eeg|ref|le)$", "", column, flags=re.I)
    return _UNIT_SUFFIX_PATTERN.sub("", name)


def _get_microvolts_per_unit(column: str, settings: SourceSettings) -> float:
    """Return the scale for ``source.unit``, or else for the unit in the column name, or else 1."""
    match = _UNIT_SUFFIX_PATTERN.search(column)
    unit = settings.unit or (match[1] if match else "uV")
    return _MICROVOLTS_PER_LOWERCASE_UNIT[unit.lower()]
