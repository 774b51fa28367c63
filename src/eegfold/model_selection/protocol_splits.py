"""Applying a protocol to the windows: splitting, purging and checking."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.findings import Finding
from eegfold.containers.split import Split
from eegfold.model_selection.contiguous_folds import make_contiguous_splits
from eegfold.model_selection.folds import (
    UnsupportedSplitError,
    generate_chronological_splits,
    generate_grouped_splits,
)
from eegfold.model_selection.given_folds import make_given_splits
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.leakage import check_disjoint, find_equivalent_protocol, find_leaks
from eegfold.model_selection.protocols import DEFAULT_FOLDS, Protocol, get_requested_folds
from eegfold.model_selection.rebalancing import find_anticorrelation
from eegfold.utils.grouping import split_indices_by_group
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list, pluralize


@dataclass(frozen=True, eq=False)
class ProtocolSplits:
    """The splits of one protocol on one set of windows.

    Attributes
    ----------
    protocol : Protocol
    splits : list of Split
    leaks : tuple of str
        The sources of leakage, from ``find_leaks``. Empty if the splits are leakage-free.
    independent_groups : tuple of str
        The identities on which confidence intervals rest.
    leave_one_out : bool
        Whether ``folds="each"`` was requested.
    findings : list of Finding
    inner_protocol : Protocol
        The protocol of inner validation: ``protocol`` itself or, for predefined folds, its equivalent.
    few_shot_cache : dict
        The results of ``make_few_shot_splits``, which all models share.
    """

    protocol: Protocol
    splits: list[Split]
    leaks: tuple[str, ...]
    independent_groups: tuple[str, ...]
    leave_one_out: bool
    findings: list[Finding]
    inner_protocol: Protocol
    few_shot_cache: dict[tuple[int, int, float], list[Split]] = field(
        default_factory=dict, init=False, repr=False
    )


def make_protocol_splits(
    groups: GroupIndex, protocol: Protocol, settings: EvaluationSettings
) -> ProtocolSplits:
    """Split the windows by a protocol, purge overlapping training windows, and check for leakage.

    Parameters
    ----------
    groups : GroupIndex
    protocol : Protocol
    settings : EvaluationSettings
        Gives the folds, the purge gap and the seed.

    Returns
    -------
    ProtocolSplits

    Raises
    ------
    UnsupportedSplitError
        If the data does not support the protocol.
    """
    splits, findings = make_purged_splits(groups, protocol, settings)
    splits, balance_findings = _rebalance_splits(groups, protocol, splits, settings)
    findings += balance_findings

    for split in splits:
        check_disjoint(groups, split)
    findings += _report_untrained_classes(groups, protocol, splits)
    inner_protocol = find_equivalent_protocol(groups, splits) if protocol.is_given else protocol
    return ProtocolSplits(
        protocol=protocol,
        splits=splits,
        leaks=find_leaks(groups, protocol, splits),
        independent_groups=_get_independent_groups(groups, inner_protocol),
        leave_one_out=get_requested_folds(protocol, settings) == "each",
        findings=findings,
        inner_protocol=inner_protocol,
    )


def make_purged_splits(
    groups: GroupIndex, protocol: Protocol, settings: EvaluationSettings
) -> tuple[list[Split], list[Finding]]:
    """Make the splits of ``make_protocol_splits``, without rebalancing them or looking for leakage."""
    _check_identities(groups, protocol)
    requested_folds = get_requested_folds(protocol, settings)
    if isinstance(requested_folds, str):
        folds: int | float | None = settings.most_folds or len(groups.labels)
    else:
        folds = requested_folds

    findings: list[Finding] = []
    if protocol.is_given:
        splits = _validate_splits(groups, protocol, make_given_splits(groups.metadata))
    elif protocol.per_subject:
        splits, findings = _make_per_subject_splits(groups, protocol, folds, settings)
    else:
        splits, findings = _split_rows(groups, groups["window"], protocol, folds, settings)
    if protocol.held_out and (settings.purge_gap or groups.get_timeline().has_overlap):
        splits, purge_findings = _purge_splits(groups, protocol, splits, settings.purge_gap)
        findings += purge_findings
    if not _has_two_classes(groups, np.concatenate([split.test for split in splits])):
        raise UnsupportedSplitError("only one class would be tested; more trials are needed")
    return splits, findings


def check_time_order(groups: GroupIndex) -> None:
    """Raise ``UnsupportedSplitError`` unless the chronological order of the trials is known.

    Recordings are ordered by name, so their names must not be an ordering of the labels.
    """
    if not groups.get_timeline().is_ordered:
        raise UnsupportedSplitError(
            "the order of the trials in time is not known; add a start column to the table"
        )
    if groups.get_coarsest_label_level() in ("session", "recording"):
        raise UnsupportedSplitError(
            "each recording has one label, and the order of the recordings is not known"
        )


def _get_independent_groups(groups: GroupIndex, protocol: Protocol) -> tuple[str, ...]:
    """Return the identities on which the confidence intervals of ``protocol`` rest."""
    held_out = protocol.held_out
    # Separate models of subjects who saw the same stimuli make the same errors.
    if (
        protocol.per_subject
        and held_out
        and "stimulus" in groups.label_levels
        and groups.has_spanning_group("stimulus", "subject")
    ):
        held_out += ("stimulus",)
    return groups.get_independent_groups(held_out)


def _check_identities(groups: GroupIndex, protocol: Protocol) -> None:
    """Raise ``UnsupportedSplitError`` if the protocol needs an identity or times that some row lacks."""
    required_identities = list(protocol.held_out)
    if protocol.per_subject and not protocol.is_chronological:
        required_identities.append("subject")
    for identity in required_identities:
        if identity in groups.known_identities:
            continue
        n_missing = int(groups.metadata[identity].isna().sum())
        scope = "" if n_missing == len(groups.labels) else f" for {format_count(n_missing, 'window')}"
        if identity in ("trial", "stimulus"):
            location = "a table or manifest"
        else:
            location = f"{format_option('pattern')} or a table"
        raise UnsupportedSplitError(f"no {identity} is known{scope}; name it in {location}")
    if protocol.is_chronological:
        check_time_order(groups)


def _split_rows(
    groups: GroupIndex,
    indices: NDArray[np.integer],
    protocol: Protocol,
    folds: int | float | None,
    settings: EvaluationSettings,
) -> tuple[list[Split], list[Finding]]:
    """Split the rows at ``indices`` into chronological, contiguous or random folds."""
    if protocol.is_chronological:
        candidates = generate_chronological_splits(groups, indices, folds or DEFAULT_FOLDS)
        return _validate_splits(groups, protocol, candidates), []
    if (
        settings.contiguous_folds
        and protocol.held_out == ("trial",)
        and (splits := make_contiguous_splits(groups, indices, folds or DEFAULT_FOLDS, settings.purge_gap))
    ):
        message = (
            f"{protocol.name}: the trials overlap in time, or lie within the purge gap of one another, so "
            "each fold consists of consecutive trials."
        )
        finding = Finding("split", "info", message, code="contiguous_folds")
        return _validate_splits(groups, protocol, splits), [finding]
    candidates = generate_grouped_splits(groups, indices, protocol.held_out, folds, settings.seed)
    return _validate_splits(groups, protocol, candidates), []


def _make_per_subject_splits(
    groups: GroupIndex, protocol: Protocol, folds: int | float | None, settings: EvaluationSettings
) -> tuple[list[Split], list[Finding]]:
    """Split each subject's rows separately, and report the subjects that cannot be split."""
    if groups.targets is not None and "subject" in groups.label_levels:
        raise UnsupportedSplitError("the target is a property of the subject")
    splits: list[Split] = []
    findings: list[Finding] = []
    excluded_subjects = []
    reason = ""
    for indices in split_indices_by_group(groups["subject"]):
        try:
            subject_splits, subject_findings = _split_rows(groups, indices, protocol, folds, settings)
            splits += subject_splits
            findings = findings or subject_findings
        except UnsupportedSplitError as error:
            excluded_subjects.append(groups.metadata["subject"].iloc[indices[0]])
            reason = str(error)
    if not splits:
        raise UnsupportedSplitError(
            "each subject has one label" if "subject" in groups.label_levels else reason
        )
    if not excluded_subjects:
        return splits, findings
    message = (
        f"{protocol.name} excludes {format_count(len(excluded_subjects), 'subject')} "
        f"({format_list(excluded_subjects)}): {reason}."
    )
    return splits, [*findings, Finding("split", "warning", message, code="subjects_excluded")]


def _validate_splits(groups: GroupIndex, protocol: Protocol, candidates: Iterable[Split]) -> list[Split]:
    """Return the splits if each trains on two classes, and most test rows' classes occur in training."""
    splits = list(candidates)
    n_tested = sum(len(split.test) for split in splits)
    n_untrained = sum(int(_find_untrained_rows(groups, split).sum()) for split in splits)
    is_trainable = all(_has_two_classes(groups, split.train) for split in splits)
    if splits and is_trainable and n_untrained <= n_tested / 2:
        return splits
    if groups.targets is not None:
        raise UnsupportedSplitError("some training set has only one value of the target; more data is needed")
    if protocol.is_given:
        raise UnsupportedSplitError("its folds do not keep the classes in training")
    group_names = " and ".join(pluralize(identity) for identity in protocol.held_out or ("window",))
    raise UnsupportedSplitError(
        f"there are too few {group_names} to keep the classes in training; each class needs two or more"
    )


def _has_two_classes(groups: GroupIndex, indices: NDArray[np.int32]) -> bool:
    """Return whether the rows at ``indices`` have at least two classes, or two values of a target."""
    if groups.targets is not None:
        return bool(len(indices) and np.ptp(groups.targets[indices]))
    return bool(np.count_nonzero(np.bincount(groups.labels[indices])) > 1)


def _find_untrained_rows(groups: GroupIndex, split: Split) -> NDArray[np.bool_]:
    """Find the test rows whose class has no training rows."""
    if groups.targets is not None:
        return np.zeros(len(split.test), bool)
    training_counts = np.bincount(groups.labels[split.train], minlength=groups.n_classes)
    return training_counts[groups.labels[split.test]] == 0


def _purge_splits(
    groups: GroupIndex, protocol: Protocol, splits: list[Split], purge_gap: float
) -> tuple[list[Split], list[Finding]]:
    """Drop the training windows that overlap a test window, or lie within ``purge_gap`` seconds of one."""
    timeline = groups.get_timeline(purge_gap)
    purged_splits = [
        replace(split, train=split.train[~timeline.find_overlapping(split.train, split.test)])
        for split in splits
    ]
    try:
        _validate_splits(groups, protocol, purged_splits)
    except UnsupportedSplitError as error:
        raise UnsupportedSplitError(
            "too few training windows remain after purging those that overlap a test window; "
            f"shorten the trials ({format_option('tmax')}) or evaluation.purge_gap"
        ) from error
    n_before = sum(len(split.train) for split in splits)
    n_after = sum(len(split.train) for split in purged_splits)
    if n_after == n_before:
        return purged_splits, []
    message = (
        f"{protocol.name}: {1 - n_after / n_before:.1%} of the training windows overlap a test window in "
        "time, or lie within the purge gap of one, and were dropped."
    )
    return purged_splits, [Finding("overlap", "info", message, code="training_windows_purged")]


def _rebalance_splits(
    groups: GroupIndex, protocol: Protocol, splits: list[Split], settings: EvaluationSettings
) -> tuple[list[Split], list[Finding]]:
    """Remove an anti-correlation of the training and test labels, or report it if it must stay."""
    # Regression scores remove this bias by centring within folds.
    balance = find_anticorrelation(groups, protocol, splits) if groups.targets is None else None
    if balance is None:
        return splits, []
    cause = (
        f"holding out some of a {balance.parent}'s {pluralize(balance.identity)} leaves its other classes "
        "over-represented in training, which biases the score below chance"
    )
    if protocol.is_given or not settings.rebalance:
        message = f"{protocol.name}: {cause}. Holding out whole {pluralize(balance.parent)} avoids this."
        return splits, [Finding("split", "warning", message, code="splits_anticorrelated")]
    rebalanced = balance.rebalance_splits(settings.seed)
    try:
        _validate_splits(groups, protocol, rebalanced)
    except UnsupportedSplitError as error:
        raise UnsupportedSplitError(
            f"{cause}, and too little remains after correcting that; "
            f"use {format_option('protocols', balance.parent)}"
        ) from error
    fraction = 1 - sum(len(split.train) for split in rebalanced) / sum(len(split.train) for split in splits)
    message = (
        f"{protocol.name}: {cause}. So {fraction:.1%} of the training windows were dropped, to give a "
        f"{balance.parent} the same class counts in every split that tests it. A {balance.parent} with one "
        f"{balance.identity} per class is then absent from those splits' training rows."
    )
    return rebalanced, [Finding("split", "info", message, code="training_rebalanced")]


def _report_untrained_classes(groups: GroupIndex, protocol: Protocol, splits: list[Split]) -> list[Finding]:
    """Report the classes that some split tests but does not train on."""
    untrained_classes = [
        np.unique(groups.labels[split.test][_find_untrained_rows(groups, split)]) for split in splits
    ]
    n_affected = sum(len(classes) > 0 for classes in untrained_classes)
    if not n_affected:
        return []
    class_names = groups.metadata["label"].cat.categories[np.unique(np.concatenate(untrained_classes))]
    message = (
        f"{protocol.name}: {n_affected} of {format_count(len(splits), 'split')} test a class that is "
        f"missing from their training rows ({format_list(class_names)}). It gets probability 0 there and "
        "counts as an error. More data for that class would prevent this."
    )
    return [Finding("split", "warning", message, code="class_missing_from_training")]
