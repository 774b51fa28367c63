"""Folds of consecutive trials, for trials that overlap in time or lie within the purge gap of one another."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.split import Split
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.timeline import Timeline
from eegfold.utils.grouping import combine_codes, compute_group_minima, find_first_indices

_MIN_INTERLEAVED_LOSS = 0.02
"""If purging drops a smaller fraction of the training windows of interleaved folds, folds stay random."""
_MAX_LOSS_WITHIN_RECORDINGS = 0.1
"""Above this purged fraction, the recordings are too short for each to be divided among all folds."""
_MIN_CLASS_RETENTION = 0.5
"""The minimum number of a class's training trials in any split, relative to that of a stratified split."""


def make_contiguous_splits(
    groups: GroupIndex, indices: NDArray[np.integer], folds: int | float, purge_gap: float
) -> list[Split]:
    """Split trials into folds that are contiguous in time, if purging would shrink random folds.

    Each recording is divided into consecutive periods, one per fold; if the recordings are short, each
    subject's sequence of recordings is. Neither depends on the labels. Only if the classes are so unevenly
    distributed in time that a split would lose most of one is each class divided separately.

    Parameters
    ----------
    groups : GroupIndex
        With known trials.
    indices : ndarray of shape (n_rows,), int
        The rows to split.
    folds : int or float
        The number of folds or, if below 1, the final fraction of the trials that a single split tests.
    purge_gap : float
        In seconds.

    Returns
    -------
    list of Split
        Empty if the trials are far enough apart for random folds, or if each trial is its own fold.
    """
    timeline = groups.get_timeline(purge_gap)
    if not (purge_gap or timeline.has_overlap):
        return []
    indices = indices.astype(np.int32)
    trial_codes = combine_codes([groups["trial"][indices]])
    trial_rows = indices[find_first_indices(trial_codes)]
    if len(trial_rows) <= max(folds, 2):
        return []
    onsets = pd.Series(compute_group_minima(trial_codes, timeline.start[indices]))

    def make_splits(trial_folds: NDArray[np.int64]) -> list[Split]:
        row_folds = trial_folds[trial_codes]
        return [
            Split(indices[row_folds != fold], indices[row_folds == fold], fold, disjoint_groups=("trial",))
            for fold in np.unique(trial_folds[trial_folds >= 0]).tolist()
        ]

    def assign_periods(*parent_codes: NDArray[np.int64]) -> NDArray[np.int64]:
        grouped_onsets = onsets.groupby(combine_codes(codes[trial_rows] for codes in parent_codes))
        quantiles = (grouped_onsets.rank(method="first") - 0.5) / grouped_onsets.transform("size")
        if folds < 1:
            return np.where(quantiles > 1 - folds, 0, -1)
        return (quantiles * folds).to_numpy().astype(np.int64)

    interleaved_folds = onsets.rank(method="first").to_numpy(np.int64) % round(max(folds, 1 / folds, 2))
    if _compute_purged_fraction(timeline, make_splits(interleaved_folds)) < _MIN_INTERLEAVED_LOSS:
        return []
    trial_folds = assign_periods(groups["subject"], groups["recording"])
    if _compute_purged_fraction(timeline, make_splits(trial_folds)) > _MAX_LOSS_WITHIN_RECORDINGS:
        trial_folds = assign_periods(groups["subject"])
    is_blocked = groups.get_coarsest_label_level(within="subject") != "trial"
    keeps_classes = not is_blocked and _retains_classes(groups.labels[trial_rows], trial_folds)
    if groups.targets is None and not keeps_classes:
        trial_folds = assign_periods(groups["subject"], groups.labels)
    splits = make_splits(trial_folds)
    return splits if all(len(split.train) for split in splits) else []


def _compute_purged_fraction(timeline: Timeline, splits: list[Split]) -> float:
    """Compute the fraction of the training windows of ``splits`` that purging would drop."""
    n_purged = sum(int(timeline.find_overlapping(split.train, split.test).sum()) for split in splits)
    return n_purged / max(sum(len(split.train) for split in splits), 1)


def _retains_classes(labels: NDArray[np.int64], trial_folds: NDArray[np.int64]) -> bool:
    """Return whether every split trains on enough trials of each class. Fold -1 is never tested."""
    class_counts = np.bincount(labels)
    for fold in np.unique(trial_folds[trial_folds >= 0]):
        is_training = trial_folds != fold
        training_counts = np.bincount(labels[is_training], minlength=len(class_counts))
        if (training_counts < np.floor(_MIN_CLASS_RETENTION * is_training.mean() * class_counts + 0.5)).any():
            return False
    return True
