"""Extraction of the trials of a sample table from event markers or from runs of a label.

In this module, ``onset`` and ``duration`` are in samples.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from eegfold.io.tables.cells import parse_identifier_cells
from eegfold.io.tables.roles import ColumnRoles, make_info_column_name
from eegfold.io.triggers import is_marker_name

_NO_EVENT_VALUES = ("0", "False", "FALSE", "false")


def assign_marker_columns(frame: pd.DataFrame, roles: ColumnRoles) -> list[str]:
    """Select the columns that contain event markers.

    Parameters
    ----------
    frame : DataFrame
        The cells of a sample table.
    roles : ColumnRoles
        Modified in place: a label or stimulus column that marks single samples becomes the marker column
        and is removed from ``column_by_role``.

    Returns
    -------
    list of str
        The marker columns.
    """
    column_by_role = roles.column_by_role
    if "label" in column_by_role and _has_sparse_markers(frame[column_by_role["label"]]):
        return [column_by_role.pop("label")]
    marker_columns = roles.marker_columns or [
        column for column in roles.unassigned_columns if is_marker_name(column)
    ]
    if marker_columns:
        return marker_columns
    if "stimulus" in column_by_role and _has_sparse_markers(frame[column_by_role["stimulus"]]):
        return [column_by_role.pop("stimulus")]
    return []


def find_marker_events(
    markers: pd.DataFrame,
    is_sample: NDArray[np.bool_],
    decode: Callable[[pd.Series], pd.Series] | None = None,
) -> pd.DataFrame:
    """Find an event wherever a marker column changes to a non-empty, non-zero value.

    Parameters
    ----------
    markers : DataFrame of shape (n_rows, n_marker_columns)
        The marker cells.
    is_sample : ndarray of shape (n_rows,), bool
        False for a row that contains only an event. That event is assigned to the next sample.
    decode : callable, optional
        Removes the values that are not events from the text of one column.

    Returns
    -------
    DataFrame
        ``onset``, ``duration`` and ``label`` of each event, sorted by onset.
    """
    n_preceding_samples = np.append(0, np.cumsum(is_sample))
    last_sample_index = n_preceding_samples[-1] - 1
    event_tables = []
    for _, cells in markers.items():
        labels = parse_identifier_cells(cells)
        labels = labels.mask(labels.isin(_NO_EVENT_VALUES))
        if decode:
            labels = decode(labels)
        start_rows = np.union1d(find_run_starts(labels.to_frame()), np.flatnonzero(~is_sample))
        onsets = n_preceding_samples[start_rows].clip(max=last_sample_index)
        durations = np.diff(n_preceding_samples[np.append(start_rows, len(labels))])
        names = labels.array[start_rows]
        is_event = pd.notna(names)
        event_tables.append(_make_trial_table(onsets[is_event], durations[is_event], names[is_event]))
    if len(event_tables) < 2:
        return event_tables[0] if event_tables else _make_trial_table([], [], [])
    return pd.concat(event_tables).sort_values("onset", kind="stable", ignore_index=True)


def find_label_runs(identities: pd.DataFrame, task_values: pd.DataFrame) -> pd.DataFrame:
    """Find one trial per run of samples that have the same label, block, trial and stimulus.

    Parameters
    ----------
    identities : DataFrame with n_samples rows
        Those of the label and identities that the table has.
    task_values : DataFrame with n_samples rows
        The columns from which tasks compute labels. They delimit the trials if there is no label or trial.

    Returns
    -------
    DataFrame
        ``onset``, ``duration`` and ``label`` of each trial. Empty if no column delimits trials. If there is
        a label column, unlabelled runs are omitted.
    """
    delimiters = identities.filter(["label", "block", "trial", "stimulus"])
    if "label" not in delimiters and "trial" not in delimiters:
        delimiters = pd.concat([delimiters, task_values], axis="columns")
    if len(delimiters.columns) == 0:
        return _make_trial_table([], [], [])
    onsets = find_run_starts(delimiters)
    durations = np.diff(np.append(onsets, len(delimiters)))
    if "label" not in delimiters:
        return _make_trial_table(onsets, durations, None)
    names = delimiters["label"].array[onsets]
    is_labeled = pd.notna(names)
    return _make_trial_table(onsets[is_labeled], durations[is_labeled], names[is_labeled])


def add_trial_metadata(trials: pd.DataFrame, declared: pd.DataFrame, candidates: pd.DataFrame) -> None:
    """Add per-sample columns to the trials, with the value at each trial's onset.

    Parameters
    ----------
    trials : DataFrame
        ``onset`` and ``duration`` in samples. Modified in place; existing columns are kept.
    declared : DataFrame with n_samples rows
        Columns that are always added.
    candidates : DataFrame with n_samples rows
        Columns that are added only if their values change at trial boundaries and nowhere else.
    """
    onsets = trials["onset"].to_numpy(dtype=np.int64)
    if len(onsets) == 0:
        return
    boundaries = np.union1d(onsets, onsets + trials["duration"].fillna(0).to_numpy(dtype=np.int64))
    constant_columns = [
        column
        for column in candidates
        if np.isin(find_run_starts(candidates[[column]])[1:], boundaries).all()
    ]
    detected = candidates[constant_columns].rename(columns=make_info_column_name)
    for column, cells in [*declared.items(), *detected.items()]:
        if column not in trials:
            values = cells.iloc[onsets].reset_index(drop=True)
            trials[column] = values.astype("str") if values.dtype == "category" else values


def find_run_starts(frame: pd.DataFrame) -> NDArray[np.int64]:
    """Find the indices of the first row and of every row that differs from the previous one."""
    is_run_start = np.arange(len(frame)) == 0
    for _, cells in frame.items():
        codes = pd.factorize(cells)[0]
        is_run_start[1:] |= codes[1:] != codes[:-1]
    return np.flatnonzero(is_run_start)


def _make_trial_table(onsets: ArrayLike, durations: ArrayLike, labels: ArrayLike | None) -> pd.DataFrame:
    """Create a trial table with the standard column types."""
    onsets, durations = np.asarray(onsets, dtype=float), np.asarray(durations, dtype=float)
    names = pd.Series(labels, pd.RangeIndex(len(onsets)), dtype="str")
    return pd.DataFrame({"onset": onsets, "duration": durations, "label": names.array})


def _has_sparse_markers(column: pd.Series) -> bool:
    """Return whether a column is empty or zero except for occasional single-sample events."""
    events = find_marker_events(column.to_frame(), np.ones(len(column), dtype=bool))
    return 0 < len(events) < len(column) / 10 and bool((events["duration"] == 1).mean() > 0.9)
