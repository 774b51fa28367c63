"""The requirements of each calibration mode, and the splits of few-shot calibration."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.split import Split
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.leakage import check_disjoint
from eegfold.model_selection.protocol_splits import ProtocolSplits, check_time_order
from eegfold.utils.grouping import find_first_indices
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count

_MAX_SHOT_REPEATS = 20
_TARGET_SHOT_FRACTION = 0.25
"""The number of rows to which the shots are oversampled, as a fraction of the other training rows."""


def make_calibration_splits(
    groups: GroupIndex, protocol_splits: ProtocolSplits, calibration: str, n_shots: int, purge_gap: float
) -> list[Split]:
    """Return the splits of a protocol under a calibration mode.

    Parameters
    ----------
    groups : GroupIndex
    protocol_splits : ProtocolSplits
    calibration : {"none", "unlabelled", "causal", "few-shot"}
    n_shots : int
        The number of labelled trials per class for ``"few-shot"``.
    purge_gap : float
        In seconds.

    Returns
    -------
    list of Split
        The protocol's own splits, except for ``"few-shot"``.

    Raises
    ------
    UnsupportedSplitError
        If the calibration does not apply to the data or the protocol.
    """
    if calibration == "none":
        return protocol_splits.splits
    if calibration == "few-shot":
        return make_few_shot_splits(groups, protocol_splits, n_shots, n_shots, purge_gap)
    if "subject" not in groups.known_identities:
        raise UnsupportedSplitError(f"no subject is known; name it in {format_option('pattern')} or a table")
    label_level = groups.get_coarsest_label_level()
    if label_level in ("dataset", "subject", "session"):
        raise UnsupportedSplitError(
            f"each {label_level} has one label, so normalising it by its own data would remove the class "
            "difference"
        )
    if calibration == "causal":
        check_time_order(groups)
    return protocol_splits.splits


def make_few_shot_splits(
    groups: GroupIndex, protocol_splits: ProtocolSplits, n_shots: int, n_reserved: int, purge_gap: float
) -> list[Split]:
    """Move the first ``n_shots`` trials per class of each test subject, or session, into training.

    Parameters
    ----------
    groups : GroupIndex
    protocol_splits : ProtocolSplits
        Of a protocol that holds out datasets, subjects or sessions.
    n_shots : int
    n_reserved : int
        The first ``n_reserved >= n_shots`` trials per class are never tested, so that different values of
        ``n_shots`` can share the same test trials.
    purge_gap : float
        In seconds.

    Returns
    -------
    list of Split
        The indices of the shots are repeated in ``train``. The list is cached in ``protocol_splits``.

    Raises
    ------
    UnsupportedSplitError
        If the protocol or the labels do not allow few-shot calibration, or there are too few trials.
    """
    key = (n_shots, n_reserved, purge_gap)
    if key not in protocol_splits.few_shot_cache:
        protocol_splits.few_shot_cache[key] = _add_shots(
            groups, protocol_splits, n_shots, n_reserved, purge_gap
        )
    return protocol_splits.few_shot_cache[key]


def _add_shots(
    groups: GroupIndex, protocol_splits: ProtocolSplits, n_shots: int, n_reserved: int, purge_gap: float
) -> list[Split]:
    """Compute the result of ``make_few_shot_splits``."""
    held_out = protocol_splits.protocol.held_out
    target_identity = _get_target_identity(groups, held_out)
    # One shot is a trial, or a whole block or recording if the label is assigned at that level.
    shot_identity = groups.get_coarsest_label_level(within=target_identity)
    timeline = groups.get_timeline(purge_gap)
    holds_out_stimuli = "stimulus" in held_out
    disjoint_groups = (shot_identity, "stimulus") if holds_out_stimuli else (shot_identity,)
    must_avoid_stimulus_leak = (
        "stimulus" in groups.label_predictive_groups and "stimulus" not in protocol_splits.leaks
    )

    splits = []
    available_counts: list[int] = []
    for split in protocol_splits.splits:
        is_candidate = np.isin(groups[target_identity], groups[target_identity][split.test])
        if holds_out_stimuli:
            is_candidate &= np.isin(groups["stimulus"], groups["stimulus"][split.train])
        candidates = np.flatnonzero(is_candidate).astype(np.int32)
        ranks, counts = _rank_shots(groups, candidates, shot_identity, target_identity)
        available_counts += counts
        reserved = candidates[ranks < n_reserved]
        test = np.setdiff1d(split.test, reserved)
        if must_avoid_stimulus_leak:
            test = test[~np.isin(groups["stimulus"][test], groups["stimulus"][reserved])]
        shots = candidates[ranks < n_shots]
        shots = shots[~timeline.find_overlapping(shots, test)]
        # The shots are oversampled, because the other subjects' rows would outweigh a few trials.
        n_repeats = int(
            np.clip(_TARGET_SHOT_FRACTION * len(split.train) / max(len(shots), 1), 1, _MAX_SHOT_REPEATS)
        )
        train = np.concatenate([split.train, np.tile(shots, n_repeats)])
        if len(test):
            splits.append(Split(train, test, split.fold, disjoint_groups))
            check_disjoint(groups, splits[-1])

    max_shots = int(np.median(available_counts or [0]))
    if not holds_out_stimuli:
        max_shots -= 1  # The candidates include the test rows, and one shot's worth must remain for testing.
    if n_reserved > max_shots or not splits:
        raise UnsupportedSplitError(
            f"a {target_identity} has only {format_count(max(max_shots, 0), shot_identity)} per class "
            f"available for calibration, and transfer.shots is {n_shots}"
        )
    return splits


def _get_target_identity(groups: GroupIndex, held_out: tuple[str, ...]) -> str:
    """Validate and return the identity to which the model is calibrated: subject or session."""
    target_identity = "session" if held_out == ("session",) else "subject"
    is_held_out = target_identity in held_out or "dataset" in held_out
    if not is_held_out or not {target_identity, "trial"} <= set(groups.known_identities):
        raise UnsupportedSplitError(
            "it needs known trials, and a protocol that holds out subjects or sessions"
        )
    if target_identity in groups.label_levels:
        raise UnsupportedSplitError(
            f"each {target_identity} has one label, which a labelled trial would reveal"
        )
    return target_identity


def _rank_shots(
    groups: GroupIndex, indices: NDArray[np.int32], shot_identity: str, target_identity: str
) -> tuple[NDArray[np.int64], list[int]]:
    """Rank the groups of ``shot_identity`` by time within each (target, class) pair.

    Return the rank, from 0, of each row at ``indices``, and the number of groups in each pair.
    """
    _, shot_codes = np.unique(groups[shot_identity][indices], return_inverse=True)
    first_indices = indices[find_first_indices(shot_codes)]
    shots = pd.DataFrame(
        {"target": groups[target_identity][first_indices], "label": groups.labels[first_indices]}
    )
    time_order = np.argsort(groups.get_timeline().start[first_indices], kind="stable")
    grouped_shots = shots.iloc[time_order].groupby(["target", "label"])
    return grouped_shots.cumcount().sort_index().to_numpy()[shot_codes], grouped_shots.size().tolist()
