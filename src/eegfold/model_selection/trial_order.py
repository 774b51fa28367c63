"""The order of the trials, from their times or, in a table without times, from their numbers or rows."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.grouping import combine_codes, compute_group_minima, find_first_indices

_MIN_NUMBER_DENSITY = 0.2
"""Trial numbers that are sparser than this are identifiers, such as timestamps, and do not count trials."""


def compute_trial_positions(groups: GroupIndex) -> NDArray[np.int64]:
    """Compute the position of each trial in its recording.

    Parameters
    ----------
    groups : GroupIndex
        With known trials.

    Returns
    -------
    ndarray of shape (n_trials,)
        From 0, by trial code. If the trials are numbered, one that was dropped leaves a gap, so that
        positions remain comparable between recordings.
    """
    trial_rows = find_first_indices(groups["trial"])
    recordings, timeline = groups["recording"][trial_rows], groups.get_timeline()
    numbers = _parse_trial_numbers(groups, trial_rows)
    if timeline.is_ordered:
        order_keys = timeline.start[trial_rows]
    else:
        order_keys = trial_rows.astype(np.float64) if numbers is None else numbers
    ranks = _rank_within_recordings(order_keys, recordings)
    if numbers is None or (_rank_within_recordings(numbers, recordings) != ranks).any():
        return ranks
    first_numbers = compute_group_minima(recordings, numbers)
    numbers_restart = np.median(first_numbers) == first_numbers.min()
    positions = numbers - (first_numbers.min() if numbers_restart else first_numbers[recordings])
    return positions.astype(np.int64) if _MIN_NUMBER_DENSITY * positions.max() <= ranks.max() else ranks


def _parse_trial_numbers(groups: GroupIndex, trial_rows: NDArray[np.int64]) -> NDArray[np.float64] | None:
    """Return the number that ends each trial's name, or None unless they order each recording's trials."""
    names = groups.metadata["trial"].iloc[trial_rows].astype("str")
    numbers = names.str.extract(r"(\d+)$", expand=False).astype(float).to_numpy()
    if np.isnan(numbers).any():
        return None
    keys = combine_codes([groups["recording"][trial_rows], pd.factorize(numbers)[0]])
    if keys.max() + 1 == len(keys):
        return numbers
    # The numbers restart in each block, which precedes them in the names, and so in the trial codes.
    return np.arange(len(keys), dtype=np.float64) if "block" in groups.known_identities else None


def _rank_within_recordings(values: NDArray[np.float64], recordings: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rank ``values`` from 0 within each recording."""
    return pd.Series(values).groupby(recordings).rank(method="first").to_numpy(np.int64) - 1
