"""Checks for windows, samples and groups that occur in both the training and the test set of a split."""

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.diagnostics.context import (
    AuditContext,
    CheckResult,
    compute_pooled_fraction,
    get_leakage_severity,
)
from eegfold.diagnostics.exact_duplicates import find_original_indices
from eegfold.diagnostics.formatting import format_duplicate_pairs, format_percent
from eegfold.diagnostics.near_duplicates import find_near_duplicates, find_search_incompatibility
from eegfold.model_selection.leakage import find_disjoint_identities
from eegfold.utils.text import format_count, pluralize


def check_duplicates(context: AuditContext) -> list[CheckResult]:
    """Check for exact duplicates and near-duplicates, and whether the splits separate them.

    Parameters
    ----------
    context : AuditContext

    Returns
    -------
    list of CheckResult
        The result for exact duplicates, and that for near-duplicates.
    """
    originals = find_original_indices(context.windows)
    duplicates = np.flatnonzero(originals != np.arange(len(originals)))
    exact_result = _assess_duplicate_pairs(
        context,
        np.column_stack([duplicates, originals[duplicates]]),
        name="Exact copies still in the data",
        relation="equal",
        code="exact_duplicates",
    )
    if reason := find_search_incompatibility(context.windows.features):
        return [exact_result, CheckResult.from_skip_reason("Near-duplicates", reason)]
    near_result = _assess_duplicate_pairs(
        context,
        find_near_duplicates(context.windows, context.groups),
        name="Near-duplicates",
        relation="nearly equal, up to a gain,",
        code="near_duplicates",
    )
    return [exact_result, near_result]


def _assess_duplicate_pairs(
    context: AuditContext, pairs: NDArray[np.int64], *, name: str, relation: str, code: str
) -> CheckResult:
    """Report the (duplicate, original) ``pairs``, by how many test windows have a duplicate in training."""
    if not len(pairs):
        return CheckResult(name)
    from scipy.sparse import coo_array, csgraph

    n_windows = len(context.windows)
    adjacency = coo_array((np.ones(len(pairs)), pairs.T), (n_windows, n_windows))
    _, components = csgraph.connected_components(adjacency, directed=False)
    leaked_fraction = compute_pooled_fraction(
        [np.isin(components[split.test], components[split.train]) for split in context.splits]
    )
    if leaked_fraction:
        consequence = (
            f"Under {context.splits_name}, {format_percent(leaked_fraction)} of the test windows have a "
            "duplicate in the training set."
        )
    else:
        consequence = f"No pair crosses a split under {context.splits_name}, but they are counted twice."
    window_count = format_count(len(np.unique(pairs[:, 0])), "window")
    message = (
        f"{name}: the features of {window_count} are {relation} to those of another "
        f"({format_duplicate_pairs(context.windows.rows, *pairs.T)}). {consequence} "
        "Remove data that was saved twice, and augment only inside the training folds."
    )
    finding = Finding("duplicate", get_leakage_severity(leaked_fraction), message, code=code)
    return CheckResult(name, note=window_count, finding=finding)


def check_overlap(context: AuditContext) -> list[CheckResult]:
    """Check for test windows that share signal samples with a training window.

    Parameters
    ----------
    context : AuditContext

    Returns
    -------
    list of CheckResult
        One result.
    """
    name = "Overlap in time"
    if context.windows.rows["stop"].isna().all():
        return [CheckResult.from_skip_reason(name, "the windows' start and stop times are not known")]
    timeline = context.groups.get_timeline()
    if not timeline.has_overlap:
        return [CheckResult(name)]
    overlapping_fraction = compute_pooled_fraction(
        [timeline.find_overlapping(split.test, split.train) for split in context.splits]
    )
    if not overlapping_fraction:
        return [CheckResult(name)]
    note = f"{format_percent(overlapping_fraction)} of the test windows"
    message = (
        f"Under {context.splits_name}, {note} share samples with a training window, so part of the test data "
        "was used for training. Hold out whole trials and purge the training windows that overlap them, as "
        "the trial protocol does."
    )
    finding = Finding("overlap", get_leakage_severity(overlapping_fraction), message, code="window_overlap")
    return [CheckResult(name, note=note, finding=finding)]


def find_group_leakage(context: AuditContext) -> list[Finding]:
    """Report rows, trials, stimuli and subjects that are in both the training and the test set.

    This is only needed for external splits. The verdict of a run reports it for the run's own protocols.

    Parameters
    ----------
    context : AuditContext

    Returns
    -------
    list of Finding
    """
    groups = context.groups
    findings = []
    if fraction := context.compute_shared_fraction("window"):
        message = (
            f"{format_percent(fraction)} of the test rows are also training rows. Remove them from the "
            "training set."
        )
        findings.append(Finding("overlap", "serious", message, code="test_rows_in_training"))

    if "trial" not in groups.known_identities and not find_disjoint_identities(groups, context.splits):
        message = (
            "The trials are not known, so windows of one trial may be in both the training and the test set "
            "without being detected. Add a trial column."
        )
        findings.append(Finding("overlap", "warning", message, code="trials_unknown"))

    for identity, kind, code in (
        ("trial", "overlap", "trial_leakage"),
        ("stimulus", "stimulus", "stimulus_leakage"),
    ):
        if identity in groups.label_predictive_groups and (
            fraction := context.compute_shared_fraction(identity)
        ):
            message = (
                f"The label depends on the {identity}, and {format_percent(fraction)} of the test windows "
                f"come from {pluralize(identity)} that are also in the training set. A model can score by "
                f"recognising the {identity}. Hold out whole {pluralize(identity)}."
            )
            findings.append(Finding(kind, get_leakage_severity(fraction), message, code=code))

    has_several_subjects = "subject" in groups.known_identities and groups.count_groups("subject") > 1
    if has_several_subjects and (fraction := context.compute_shared_fraction("subject")):
        message = (
            f"{format_percent(fraction)} of the test windows come from subjects who are also in the training "
            "set, so the score applies to known subjects. For a cross-subject score, hold out whole subjects."
        )
        findings.append(Finding("fingerprint", "info", message, code="subjects_in_training"))
    return findings
