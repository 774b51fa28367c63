"""Assigning groups to folds, and generating the splits of grouped and chronological cross-validation."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.split import Split
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocols import DEFAULT_FOLDS
from eegfold.utils.grouping import compute_group_minima, find_first_indices
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count

MAX_SPLIT_ROWS = 500_000_000
"""The maximum of folds × windows for one protocol. That many row indices take 2 GB."""

_NEVER_TESTED = -1
_MAX_SET_SIZE = 3 * DEFAULT_FOLDS
"""Larger matched sets leave enough permutations within folds that are stratified by class."""
_WITHIN_SUBJECT_IDENTITIES = ("session", "recording", "block", "trial", "window")


class UnsupportedSplitError(Exception):
    """The data cannot be split as requested. The message is a clause that gives the cause and the fix."""


def check_split_size(n_splits: int, n_rows: int, hint: str) -> None:
    """Raise ``UnsupportedSplitError``, ending in ``hint``, if the splits would exceed ``MAX_SPLIT_ROWS``."""
    if n_splits * n_rows > MAX_SPLIT_ROWS:
        raise UnsupportedSplitError(
            f"{n_splits:,} folds of {n_rows:,} windows exceed the limit of {MAX_SPLIT_ROWS:,} rows "
            f"over all folds; {hint}"
        )


def generate_grouped_splits(
    groups: GroupIndex,
    indices: NDArray[np.integer],
    held_out: tuple[str, ...],
    folds: int | float | None,
    seed: int,
) -> Iterator[Split]:
    """Generate stratified splits that keep each held-out group on one side.

    Parameters
    ----------
    groups : GroupIndex
    indices : ndarray of shape (n_rows,), int
        The rows to split.
    held_out : tuple of str
        The identities to hold out; none for shuffled windows. With two, every pair of their folds is one
        split, so each row is still tested once.
    folds : int, float or None
        The number of folds, the test fraction of a single split if below 1, or None for the default.
    seed : int

    Yields
    ------
    Split

    Raises
    ------
    UnsupportedSplitError
        If there are too few groups, or too many folds.
    """
    indices = indices.astype(np.int32)
    assignments = [
        _assign_folds(groups, indices, identity, folds, seed) for identity in held_out or ("window",)
    ]
    if held_out == ("session",):
        # Testing a subject's only session would measure transfer to a new subject, not to a new session.
        n_sessions = np.bincount(groups["subject"][find_first_indices(groups["session"])])
        assignments[0][n_sessions[groups["subject"][indices]] < 2] = _NEVER_TESTED
        if n_sessions.max() < 2:
            raise UnsupportedSplitError("no subject has two sessions")
    tested_folds = [np.unique(assignment[assignment != _NEVER_TESTED]) for assignment in assignments]
    n_splits = int(np.prod([len(fold_numbers) for fold_numbers in tested_folds]))
    check_split_size(n_splits, len(indices), f"set {format_option('folds')} to a smaller number")
    for fold, combination in enumerate(product(*tested_folds)):
        is_held_out = np.array(
            [assignment == number for assignment, number in zip(assignments, combination, strict=True)]
        )
        test = indices[is_held_out.all(axis=0)]
        if len(test):
            yield Split(indices[~is_held_out.any(axis=0)], test, fold, disjoint_groups=held_out)


def generate_chronological_splits(
    groups: GroupIndex, indices: NDArray[np.integer], folds: int | float
) -> Iterator[Split]:
    """Generate expanding-window splits, which test each period on a model of all earlier periods.

    Parameters
    ----------
    groups : GroupIndex
    indices : ndarray of shape (n_rows,), int
        The rows to split, usually those of one subject.
    folds : int or float
        The number of test periods or, if below 1, the fraction of the groups in a single test period.

    Yields
    ------
    Split
    """
    indices = indices.astype(np.int32)
    identity = groups.get_coarsest_label_level(within="recording")
    periods = _assign_periods(groups[identity][indices], groups.get_timeline().start[indices], folds)
    for fold in range(periods.max()):
        train = indices[periods <= fold]
        if np.ptp(groups.labels[train]):  # The earliest periods may have only one class.
            yield Split(train, indices[periods == fold + 1], fold, disjoint_groups=(identity,))


def _assign_folds(
    groups: GroupIndex, indices: NDArray[np.int32], identity: str, folds: int | float | None, seed: int
) -> NDArray[np.int64]:
    """Assign each row at ``indices`` to the fold in which its group of ``identity`` is tested."""
    unique_codes, group_codes = np.unique(groups[identity][indices], return_inverse=True)
    n_groups = len(unique_codes)
    if n_groups < 2:
        raise UnsupportedSplitError(f"it needs two or more, and there is {format_count(n_groups, identity)}")
    # The folds of a continuous target do not depend on it, so that they are valid for its permutations too.
    cells = group_codes * groups.n_classes + (groups.labels[indices] if groups.targets is None else 0)
    counts = np.bincount(cells, minlength=n_groups * groups.n_classes).reshape(n_groups, -1)
    # The stratum of a group with several labels is its most over-represented class.
    strata = (counts / counts.sum(axis=1, keepdims=True) - counts.sum(axis=0) / len(indices)).argmax(axis=1)
    has_one_label_per_group = bool(((counts > 0).sum(axis=1) == 1).all())
    if folds is None:
        folds = _choose_default_folds(strata, has_one_label_per_group)
    if folds < 1:
        is_test = _draw_test_groups(strata, has_one_label_per_group, folds, seed, identity)
        return np.where(is_test, 0, _NEVER_TESTED)[group_codes]
    if folds >= n_groups:
        return group_codes

    # `np.lexsort` sorts by the last key first; the first key breaks ties at random.
    rng = np.random.default_rng(seed)
    sort_keys = [rng.random(n_groups), strata]
    first_indices = indices[find_first_indices(group_codes)]
    if (
        groups.strata.covariates
        and groups.strata.level_codes is not None
        and identity == groups.permuted_identity
    ):
        # Small matched sets stay whole. A model that copied the labels of a set's other members would score
        # below chance within it. Permutations within the sets also keep these folds.
        _, set_codes, sizes = np.unique(
            groups.strata.level_codes[first_indices], return_inverse=True, return_counts=True
        )
        if len(sizes) >= max(folds, n_groups / _MAX_SET_SIZE):
            order = np.lexsort([rng.random(len(sizes)), sizes])
            return np.asarray(order.argsort() % folds, np.int64)[set_codes][group_codes]
    if identity in _WITHIN_SUBJECT_IDENTITIES:
        subjects = groups["subject"][first_indices]
        if has_one_label_per_group:
            sort_keys.insert(1, rng.random((subjects.max() + 1, groups.n_classes))[subjects, strata])
        else:
            sort_keys.append(subjects)
    # Round-robin assignment balances every class, and every subject within it, across the folds.
    # scikit-learn's StratifiedGroupKFold does neither for small groups, and can leave a fold empty.
    group_folds = np.empty(n_groups, dtype=np.int64)
    group_folds[np.lexsort(sort_keys)] = np.arange(n_groups) % folds
    return group_folds[group_codes]


def _choose_default_folds(strata: NDArray[np.int64], has_one_label_per_group: bool) -> int:
    """Choose ``DEFAULT_FOLDS`` or, for a few single-label groups, the size of the smallest stratum.

    Leaving out single groups makes the tested class the minority in training, so null data would score far
    below chance. With as many folds as the smallest class has groups, every fold has every class.
    """
    n_groups = len(strata)
    min_stratum_size = np.unique(strata, return_counts=True)[1].min()
    if has_one_label_per_group and n_groups < 2 * DEFAULT_FOLDS and 2 <= min_stratum_size < n_groups:
        return int(min_stratum_size)
    return DEFAULT_FOLDS


def _draw_test_groups(
    strata: NDArray[np.int64], stratify: bool, test_fraction: float, seed: int, identity: str
) -> NDArray[np.bool_]:
    """Draw the same test groups as GroupShuffleSplit, or as a stratified ``train_test_split``."""
    from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

    splitter_class = StratifiedShuffleSplit if stratify else ShuffleSplit
    splitter = splitter_class(n_splits=1, test_size=test_fraction, random_state=seed)
    try:
        _, test = next(splitter.split(strata, strata))
    except ValueError as error:
        raise UnsupportedSplitError(
            f"a test fraction of {test_fraction:g} of {format_count(len(strata), identity)} cannot put every "
            f"class on both sides; set {format_option('folds')} to a number of folds"
        ) from error
    return np.isin(np.arange(len(strata)), test)


def _assign_periods(
    group_codes: NDArray[np.int64], times: NDArray[np.float64], folds: int | float
) -> NDArray[np.int64]:
    """Assign each row to a period, numbered from 0 in time order, keeping the rows of a group together."""
    unique_codes, group_codes = np.unique(group_codes, return_inverse=True)
    n_groups = len(unique_codes)
    time_ranks = compute_group_minima(group_codes, times).argsort(kind="stable").argsort()[group_codes]
    if folds < 1:
        return (time_ranks >= n_groups * (1 - folds)).astype(np.int64)
    n_periods = int(min(folds + 1, n_groups))
    return time_ranks * n_periods // n_groups
