"""A small sample of windows with their role in one split of each protocol, for the report's split diagram."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import ProtocolSplits
from eegfold.utils.grouping import combine_codes, find_first_indices, split_indices_by_group

_MAX_GRID_ROWS = 8
_MAX_GRID_COLUMNS = 14
_MAX_WINDOWS_PER_TRIAL = 4


def sample_splits(groups: GroupIndex, protocols: Sequence[ProtocolSplits]) -> pd.DataFrame:
    """Sample a grid of trials, with a row per subject or recording and a column per stimulus or trial.

    Parameters
    ----------
    groups : GroupIndex
        The groups of one task's windows.
    protocols : sequence of ProtocolSplits

    Returns
    -------
    DataFrame
        One row per protocol and sampled window: ``row_identity``, ``column_identity``, ``row_index``,
        ``row_name``, ``column_index``, ``protocol`` and ``role``. The role is ``"training"``, ``"test"`` or
        ``"unused"``, in the split that tests the most sampled windows.
    """
    row_identity = "subject"
    if groups.count_groups("subject") <= 1 < groups.count_groups("recording"):
        row_identity = "recording"
    row_codes, trial_codes = groups[row_identity], groups[groups.finest_identity]
    column_identity, column_codes = _assign_columns(groups, row_identity)

    # A split may test only a few groups, so the grid includes one test window of every protocol.
    required = np.array([protocol_splits.splits[0].test[0] for protocol_splits in protocols])
    grid_rows = np.union1d(_sample_evenly(row_codes, _MAX_GRID_ROWS), row_codes[required])
    trials = find_first_indices(trial_codes)
    trials = trials[np.isin(row_codes[trials], grid_rows)]
    grid_columns = np.union1d(_sample_evenly(column_codes[trials], _MAX_GRID_COLUMNS), column_codes[required])
    trials = trials[np.isin(column_codes[trials], grid_columns)]
    trials = trials[find_first_indices(combine_codes([row_codes[trials], column_codes[trials]]))]

    indices = np.flatnonzero(np.isin(trial_codes, trial_codes[trials]))
    members_by_trial = split_indices_by_group(combine_codes([trial_codes[indices]]))
    indices = np.concatenate(
        [_sample_evenly(indices[members], _MAX_WINDOWS_PER_TRIAL) for members in members_by_trial]
    )
    grid = pd.DataFrame(
        {
            "row_identity": row_identity,
            "column_identity": column_identity,
            "row_index": np.searchsorted(grid_rows, row_codes[indices]),
            "row_name": groups.metadata[row_identity].iloc[indices].astype("str").array,
            "column_index": np.searchsorted(grid_columns, column_codes[indices]),
        }
    )
    tables = [
        grid.assign(
            protocol=protocol_splits.protocol.name,
            role=_find_roles(protocol_splits, indices, len(trial_codes)),
        )
        for protocol_splits in protocols
    ]
    return pd.concat(tables, ignore_index=True)


def _assign_columns(groups: GroupIndex, row_identity: str) -> tuple[str, NDArray[np.int64]]:
    """Assign each window a grid column: its stimulus if rows share most stimuli, else its trial's rank."""
    trial_codes = groups[groups.finest_identity]
    trials_per_row = (trial_codes.max() + 1) / groups.count_groups(row_identity)
    if "stimulus" in groups.known_identities and 1 < groups.count_groups("stimulus") <= 2 * trials_per_row:
        return "stimulus", groups["stimulus"]
    first_indices = find_first_indices(trial_codes)
    order = np.lexsort([groups[identity][first_indices] for identity in ("recording", "session")])
    row_codes = pd.Series(groups[row_identity][first_indices]).iloc[order]
    by_row = row_codes.groupby(row_codes)
    relative_ranks = (by_row.cumcount() / by_row.transform("size")).sort_index().to_numpy()
    n_columns = min(_MAX_GRID_COLUMNS, by_row.size().max())
    return groups.finest_identity, np.floor(relative_ranks * n_columns + 1e-9).astype(np.int64)[trial_codes]


def _sample_evenly(values: NDArray[np.int64], max_count: int) -> NDArray[np.int64]:
    """Select at most ``max_count`` evenly spaced distinct values."""
    distinct = np.unique(values)
    return distinct[np.linspace(0, len(distinct) - 1, min(max_count, len(distinct))).round().astype(int)]


def _find_roles(protocol_splits: ProtocolSplits, indices: NDArray[np.int64], n_windows: int) -> NDArray:
    is_sampled = np.zeros(n_windows, bool)
    is_sampled[indices] = True
    split = max(protocol_splits.splits, key=lambda split: np.count_nonzero(is_sampled[split.test]))
    masks = [np.isin(indices, subset[is_sampled[subset]]) for subset in (split.test, split.train)]
    return np.select(masks, ["test", "training"], "unused")
