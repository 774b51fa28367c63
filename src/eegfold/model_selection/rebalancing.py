"""Detecting and removing the anti-correlation between a subject's training and test labels.

If one of a subject's two recordings is tested, the other class stays in training. A model that recognises the
subject then predicts that class, and scores far below chance. The same holds within a session.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.schema import NESTED_IDENTITIES
from eegfold.containers.split import Split
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocols import Protocol
from eegfold.utils.grouping import combine_codes, find_first_indices

_MAX_CLASS_DEFICITS = {"block": 0.1, "recording": 0.1, "session": 0.1, "subject": 0.02}
"""The tolerated bias in the score of a model that guesses by the class proportions of the tested group.

It is larger within a subject, where the groups are harder to recognise.
"""
_MAX_UNITS_WITHIN_SUBJECT = 10
"""The mean size above which the groups within a subject are too large to reach their tolerance."""


def find_anticorrelation(
    groups: GroupIndex, protocol: Protocol, splits: Sequence[Split]
) -> ClassBalance | None:
    """Find the finest identity within whose groups the training and test labels are anti-correlated.

    Parameters
    ----------
    groups : GroupIndex
    protocol : Protocol
    splits : sequence of Split

    Returns
    -------
    ClassBalance or None
    """
    if protocol.is_chronological or not (protocol.held_out or protocol.is_given):
        return None
    n_units = groups.count_groups(groups.get_coarsest_label_level(within="subject"))
    for parent in _MAX_CLASS_DEFICITS:
        if parent == "subject":
            is_applicable = not protocol.per_subject
        else:
            n_parents = groups.count_groups(parent)
            is_applicable = (
                max(groups.count_groups("subject"), n_units / _MAX_UNITS_WITHIN_SUBJECT) < n_parents < n_units
            )
        is_held_out = set(NESTED_IDENTITIES[: NESTED_IDENTITIES.index(parent) + 1]) & set(protocol.held_out)
        if is_applicable and not is_held_out and parent in groups.known_identities:
            balance = ClassBalance(groups, parent, splits)
            if balance.compute_deficit() > _MAX_CLASS_DEFICITS[parent]:
                return balance
    return None


class ClassBalance:
    """The classes of each group of one identity in the training and test rows of some splits.

    It counts units: the groups that carry a label within a subject, such as trials or recordings.

    Parameters
    ----------
    groups : GroupIndex
    parent : str
        The identity whose groups the splits divide, such as ``"subject"``.
    splits : sequence of Split

    Attributes
    ----------
    identity : str
        The identity of the units.
    """

    def __init__(self, groups: GroupIndex, parent: str, splits: Sequence[Split]) -> None:
        self.parent = parent
        self.identity = groups.get_coarsest_label_level(within="subject")
        self._splits = splits
        self._unit_codes = combine_codes([groups[self.identity], groups[parent], groups.labels])
        first_indices = find_first_indices(self._unit_codes)
        self._shape = (groups.count_groups(parent), groups.n_classes)
        self._cells = groups[parent][first_indices] * groups.n_classes + groups.labels[first_indices]
        self._totals = self._count_units(first_indices)

    def compute_deficit(self) -> float:
        """Compute the mean under-representation of a tested unit's class in its parent's training units.

        The under-representation in the whole training set does not count, as class weights correct for it.
        """
        deficit, n_tested = 0.0, 0
        for split in self._splits:
            train, test = self._count_units(split.train), self._count_units(split.test)
            deficits = _compute_fractions(self._totals) - _compute_fractions(train)
            deficits -= _compute_fractions((train + test).sum(axis=0)) - _compute_fractions(train.sum(axis=0))
            deficit += (test * deficits)[train.any(axis=1)].sum()
            n_tested += int(test.sum())
        return deficit / n_tested

    def rebalance_splits(self, seed: int) -> list[Split]:
        """Drop training units, so that a parent has the same class counts in every split that tests it."""
        limits, n_tested = self._totals.copy(), np.zeros(self._shape[0], np.int64)
        for split in self._splits:
            test_sizes = self._count_units(split.test).sum(axis=1)
            is_tested = test_sizes > 0
            limits[is_tested] = np.minimum(limits, self._count_units(split.train))[is_tested]
            n_tested += test_sizes
        # If some units are never tested, the limits must not depend on the classes of those that are.
        is_partly_tested = n_tested < self._totals.sum(axis=1)
        n_untested = self._totals - n_tested[:, None]
        partial_limits = np.maximum(n_untested, 0)
        limits[is_partly_tested] = partial_limits[is_partly_tested]

        rng = np.random.default_rng(seed)
        rebalanced = []
        for split in self._splits:
            is_tested = self._count_units(split.test).any(axis=1, keepdims=True)
            units = rng.permutation(self._find_units(split.train))
            units = units[np.argsort(self._cells[units], kind="stable")]
            cells = self._cells[units]
            ranks = np.arange(len(units)) - np.searchsorted(cells, cells)
            kept_units = units[ranks < np.where(is_tested, limits, self._totals).ravel()[cells]]
            rebalanced.append(
                replace(split, train=split.train[np.isin(self._unit_codes[split.train], kept_units)])
            )
        return rebalanced

    def _find_units(self, indices: NDArray[np.integer]) -> NDArray[np.intp]:
        return np.flatnonzero(np.bincount(self._unit_codes[indices]))

    def _count_units(self, indices: NDArray[np.integer]) -> NDArray[np.int64]:
        """Count the units of the rows at ``indices``, in an array of shape (n_parents, n_classes)."""
        cells = self._cells[self._find_units(indices)]
        return np.bincount(cells, minlength=self._shape[0] * self._shape[1]).reshape(self._shape)


def _compute_fractions(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.asarray(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1))
