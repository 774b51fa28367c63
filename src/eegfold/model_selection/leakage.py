"""Checks for groups and samples that are in both the training and the test rows of a split."""

from collections.abc import Sequence

from eegfold.containers.split import Split
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocols import PROTOCOLS, Protocol


def check_disjoint(groups: GroupIndex, split: Split) -> None:
    """Raise ``RuntimeError`` if a window, or a group of ``split.disjoint_groups``, is on both sides."""
    for identity in ("window", *split.disjoint_groups):
        if groups.find_shared_rows(identity, split).any():
            raise RuntimeError(
                f"Fold {split.fold} has a {identity} on both sides, which is a bug in eegfold."
            )


def find_disjoint_identities(groups: GroupIndex, splits: Sequence[Split]) -> set[str]:
    """Find the known identities of which no split has a group on both sides."""
    return {
        identity for identity in groups.known_identities if not _has_shared_group(groups, identity, splits)
    }


def find_leaks(groups: GroupIndex, protocol: Protocol, splits: Sequence[Split]) -> tuple[str, ...]:
    """Find the sources of leakage in the splits of a protocol.

    Parameters
    ----------
    groups : GroupIndex
    protocol : Protocol
    splits : sequence of Split

    Returns
    -------
    tuple of str
        The label-predictive identities that some split has on both sides. For a protocol that holds out no
        identity, also ``"samples"`` if training and test windows overlap, or ``"unknown"`` if their
        independence cannot be verified.
    """
    # A per-subject model sees one subject, so it cannot infer the label from the subject or the dataset.
    exempt_identities = ("dataset", "subject") if protocol.per_subject else ()
    leaks = [
        identity
        for identity in groups.label_predictive_groups
        if identity not in exempt_identities and _has_shared_group(groups, identity, splits)
    ]
    has_one_row_per_subject = "subject" in groups.known_identities and groups.count_groups("subject") == len(
        groups.labels
    )
    if protocol.held_out or "trial" in leaks or has_one_row_per_subject:
        return tuple(leaks)
    # Without trials, only a coarser identity that is kept disjoint shows that the rows are independent.
    if "trial" not in groups.known_identities and not find_disjoint_identities(groups, splits):
        leaks.append("unknown")
    elif any(groups.get_timeline().find_overlapping(split.test, split.train).any() for split in splits):
        leaks.append("samples")
    return tuple(leaks)


def find_equivalent_protocol(groups: GroupIndex, splits: Sequence[Split]) -> Protocol:
    """Find the strictest pooled protocol whose held-out identities are disjoint in all ``splits``."""
    disjoint_identities = find_disjoint_identities(groups, splits)
    # Stimuli that never repeat across the held-out groups are trivially disjoint.
    held_out_identity = "subject" if "subject" in disjoint_identities else groups.finest_identity
    if not groups.has_spanning_group("stimulus", held_out_identity):
        disjoint_identities.discard("stimulus")
    return next(
        protocol
        for protocol in reversed(PROTOCOLS.values())
        if not protocol.per_subject and disjoint_identities.issuperset(protocol.held_out)
    )


def _has_shared_group(groups: GroupIndex, identity: str, splits: Sequence[Split]) -> bool:
    """Return whether any split has a group of ``identity`` on both sides."""
    return any(groups.find_shared_rows(identity, split).any() for split in splits)
