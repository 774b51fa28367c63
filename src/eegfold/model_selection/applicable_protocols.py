"""Selecting the protocols that a run evaluates."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.given_folds import find_fold_columns
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import ProtocolSplits, make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS, Protocol, find_protocol, get_requested_folds
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_count

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProtocolSelection:
    """The protocols that apply to one task.

    Attributes
    ----------
    applicable : list of ProtocolSplits
        From the least to the most strict.
    skipped : dict of str to str
        The reason for each protocol that is not evaluated, by name.
    """

    applicable: list[ProtocolSplits]
    skipped: dict[str, str]


def select_protocols(
    groups: GroupIndex, settings: EvaluationSettings, names: Sequence[str] | None
) -> ProtocolSelection:
    """Make the splits of every requested protocol that the data supports.

    Parameters
    ----------
    groups : GroupIndex
    settings : EvaluationSettings
        Its ``goal`` is always among the requested protocols.
    names : sequence of str or None
        The requested protocols. None means all, except those that would duplicate another.

    Returns
    -------
    ProtocolSelection
    """
    requested_names = [*(names or ()), *([settings.goal] if settings.goal else [])]
    requested = {protocol.name: protocol for protocol in map(find_protocol, requested_names)}
    candidates = requested if names else PROTOCOLS | requested
    applicable: list[ProtocolSplits] = []
    skipped = {}
    # The strictest comes first, because a fallback applies only if no stricter protocol is leakage-free.
    for protocol in sorted(candidates.values(), key=lambda protocol: protocol.rank)[::-1]:
        is_requested = protocol.name in requested
        if protocol.is_given and not is_requested and GIVEN_FOLD_COLUMN not in groups.metadata:
            if columns := find_fold_columns(groups.metadata):
                setting = format_setting("source.columns.fold", columns[0])
                skipped[protocol.name] = f"to score the folds in '{columns[0]}', add {setting}"
            continue
        try:
            if is_requested:
                _check_group_count(groups, protocol, settings)
            protocol_splits = make_protocol_splits(groups, protocol, settings)
            if not is_requested and not protocol.is_given:
                _check_not_redundant(groups, protocol, applicable)
            applicable.append(protocol_splits)
        except UnsupportedSplitError as error:
            logger.debug("Skipping protocol '%s': %s", protocol.name, error)
            skipped[protocol.name] = str(error)
    return ProtocolSelection(applicable[::-1], dict(reversed(skipped.items())))


def _check_group_count(groups: GroupIndex, protocol: Protocol, settings: EvaluationSettings) -> None:
    """Reject a requested number of folds above the number of groups. Only the default is reduced to fit."""
    folds = get_requested_folds(protocol, settings)
    if not isinstance(folds, int):
        return
    for identity in protocol.held_out:
        if identity not in groups.known_identities:
            continue
        n_groups = groups.count_groups(identity)
        if 1 < n_groups < folds:
            raise UnsupportedSplitError(
                f"{folds} folds were requested, but there are only {format_count(n_groups, identity)}; "
                f"use {format_option('folds', n_groups)} or {format_option('folds', 'each')}"
            )


def _check_not_redundant(
    groups: GroupIndex, protocol: Protocol, stricter_splits: list[ProtocolSplits]
) -> None:
    """Reject a protocol of a default run that would add nothing to another protocol."""
    has_stricter_protocol = any(
        not splits.leaks and not splits.protocol.is_fallback for splits in stricter_splits
    )
    if protocol.is_fallback and has_stricter_protocol:
        raise UnsupportedSplitError(
            f"a stricter protocol applies; request it with {format_option('protocols')} to evaluate it anyway"
        )
    if protocol.per_subject and not protocol.is_chronological and groups.count_groups("subject") == 1:
        raise UnsupportedSplitError("with one subject it equals the pooled protocol")
    has_one_window_per_trial = "trial" in groups.known_identities and groups.count_groups("trial") == len(
        groups.labels
    )
    if not protocol.held_out and has_one_window_per_trial and not groups.get_timeline().has_overlap:
        raise UnsupportedSplitError("each trial is one window, so it equals holding out trials")
    if "stimulus" in protocol.held_out:
        identity = "subject" if "subject" in protocol.held_out else groups.finest_identity
        if not groups.has_spanning_group("stimulus", identity):
            raise UnsupportedSplitError(f"no stimulus occurs in more than one {identity}")
