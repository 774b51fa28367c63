"""The outer and inner splits of a search, over samples that every candidate identifies alike.

A sample is a trial, or a window if the trials are not known.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.schema import NESTED_IDENTITIES
from eegfold.containers.split import Split
from eegfold.evaluation.plan import Evaluation
from eegfold.model_selection.protocols import PROTOCOLS, Protocol
from eegfold.model_selection.tuning import N_INNER_FOLDS, make_inner_splits
from eegfold.utils.grouping import find_first_indices

_MAX_INNER_SPLITS = 4


@dataclass(frozen=True, eq=False)
class NestedSplits:
    """Outer splits and their inner splits, as sorted sample codes.

    Attributes
    ----------
    outer : list of Split
    inner : list of list of (int, Split)
        For each outer split, its inner splits with the index of their fit in ``inner_fits``.
    inner_fits : list of Split
        One for each distinct inner training set, with the test samples of all inner splits that have it.
    """

    outer: list[Split]
    inner: list[list[tuple[int, Split]]]
    inner_fits: list[Split]

    @classmethod
    def from_splits(
        cls, reference: Evaluation, splits: Sequence[Split], labels: NDArray, is_common: NDArray[np.bool_]
    ) -> Self:
        """Convert splits of windows, and add the inner splits.

        The inner folds are the other outer folds where possible. They then hold out the same groups, and a
        permutation within the outer folds leaves them as balanced as the true labels do.

        Parameters
        ----------
        reference : Evaluation
            The evaluation whose windows ``splits`` index.
        splits : sequence of Split
        labels : ndarray of shape (n_samples,)
            The labels for which ``splits`` were made.
        is_common : ndarray of shape (n_samples,)
            Whether every candidate keeps the sample. Only these are tested.

        Returns
        -------
        NestedSplits
        """
        groups = reference.task.groups
        codes = groups[groups.finest_identity]
        all_splits = [
            replace(split, train=np.unique(codes[split.train]), test=np.unique(codes[split.test]))
            for split in splits
        ]

        def keep_usable(candidates: Sequence[Split]) -> list[Split]:
            tested = (replace(split, test=split.test[is_common[split.test]]) for split in candidates)
            return [split for split in tested if len(split.test) and len(np.unique(labels[split.train])) > 1]

        test_folds = np.full(len(is_common), -1)
        for index, split in enumerate(all_splits):
            test_folds[split.test] = index
        is_crossed = len(reference.protocol_splits.inner_protocol.held_out) > 1
        outer, inner = keep_usable(all_splits), []
        fits: dict[bytes, tuple[int, Split]] = {}
        for split in outer:
            inner_splits = keep_usable(_reuse_outer_folds(split, all_splits, test_folds, is_crossed))
            entries = []
            for protocol in _list_inner_protocols(reference):
                inner_splits = inner_splits or keep_usable(_make_new_folds(reference, split, protocol))
            for item in inner_splits:
                index, fit = fits.get(item.train.tobytes(), (len(fits), item))
                fits[item.train.tobytes()] = index, replace(fit, test=np.union1d(fit.test, item.test))
                entries.append((index, item))
            inner.append(entries)
        return cls(outer, inner, [fit for _, fit in fits.values()])


def _reuse_outer_folds(
    split: Split, splits: list[Split], test_folds: NDArray[np.int64], is_crossed: bool
) -> list[Split]:
    """Restrict the other outer splits to the training samples of ``split``, merging them if they are many."""
    indices = np.setdiff1d(test_folds[split.train], -1)
    if len(indices) <= _MAX_INNER_SPLITS:
        bundles = list(indices[:, None])
    elif is_crossed:  # Merged splits would hold out every group of both identities.
        bundles = list(indices[np.linspace(0, len(indices) - 1, _MAX_INNER_SPLITS).round().astype(int), None])
    else:
        bundles = [indices[start::_MAX_INNER_SPLITS] for start in range(_MAX_INNER_SPLITS)]
    inner_splits = []
    for fold, bundle in enumerate(bundles):
        counts = np.bincount(
            np.concatenate([splits[index].train for index in bundle]), minlength=len(test_folds)
        )
        train = split.train[counts[split.train] == len(bundle)]
        test = split.train[np.isin(test_folds[split.train], bundle)]
        inner_splits.append(replace(split, train=train, test=test, fold=fold))
    return inner_splits


def _list_inner_protocols(reference: Evaluation) -> list[Protocol]:
    """List the outer protocol, and then its replacements for a training set with one of its groups.

    They hold out ever finer groups, down to those that carry the label.
    """
    protocol, groups = reference.job.pipeline.trainer.protocol, reference.task.groups
    if len(protocol.held_out) != 1 or protocol.held_out[0] not in NESTED_IDENTITIES:
        return [protocol]
    identities = [*NESTED_IDENTITIES, "window"]
    start = identities.index(protocol.held_out[0]) + 1
    stop = identities.index(groups.get_coarsest_label_level(within="dataset")) + 1
    finer = [name for name in NESTED_IDENTITIES[start:stop] if name in groups.known_identities]
    return [protocol, *(PROTOCOLS[name] for name in finer)]


def _make_new_folds(reference: Evaluation, split: Split, protocol: Protocol) -> list[Split]:
    """Split the training samples of ``split`` anew, as a single or twofold outer split requires."""
    trainer, groups = reference.job.pipeline.trainer, reference.task.groups
    sample_rows = find_first_indices(groups[groups.finest_identity])
    inner_splits = make_inner_splits(
        groups.metadata.iloc[sample_rows[split.train]].reset_index(drop=True),
        protocol,
        N_INNER_FOLDS,
        seed=trainer.seed,
        purge_gap=trainer.purge_gap,
        contiguous_folds=trainer.contiguous_folds,
    )
    return [
        replace(item, train=np.sort(split.train[item.train]), test=np.sort(split.train[item.test]))
        for item in inner_splits
    ]
