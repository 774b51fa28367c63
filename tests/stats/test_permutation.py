"""Permutation schemes, and the fixed splits of the ridge test."""

from math import comb, exp

import numpy as np
import pytest
from helpers.stats_studies import make_windows, run_cross_validation

from eegfold.model_selection.groups import GroupIndex
from eegfold.stats.permutation import PermutationScheme, make_fixed_splits
from eegfold.utils.grouping import find_first_indices


def draw_window_labels(scheme):
    """Draw 20 permutations, and return an array of shape (20, n_windows)."""
    return scheme.draw_permutations(20, np.random.default_rng(0))[:, scheme.group_codes]


def plan_fixed_splits(protocol, **design):
    """Return the task, its original splits, and the scheme and splits of the ridge test."""
    plan = run_cross_validation(make_windows(**design), protocol, "dummy").plan
    task = plan.tasks[0]
    protocol_splits = task.protocols.applicable[0]
    scheme = PermutationScheme.from_groups(task.groups)
    rng = np.random.default_rng(0)
    scheme, splits = make_fixed_splits(task, protocol_splits, scheme, plan.study.evaluation, rng)
    return task, protocol_splits.splits, scheme, splits


@pytest.mark.parametrize("label_level", ["trial", "block", "subject", "stimulus"])
def test_labels_are_permuted_at_label_level(label_level):
    extra_identities = [] if label_level == "block" else ["stimulus"]
    windows = make_windows(n_subjects=6, label_level=label_level, extra_identities=extra_identities)
    groups = GroupIndex(windows.rows)
    scheme = PermutationScheme.from_groups(groups)
    permutations = draw_window_labels(scheme)
    assert scheme.identity == label_level
    assert len(np.unique(permutations, axis=0)) > 10
    group_codes = groups[label_level]
    strata = groups["dataset" if label_level == "subject" else "subject"]
    for labels in permutations:
        assert (labels == labels[find_first_indices(group_codes)][group_codes]).all()
        assert (np.bincount(strata, labels) == np.bincount(strata, groups.labels)).all()


def test_one_mislabeled_trial_keeps_permutation_at_subject_level():
    metadata = make_windows(n_subjects=10, label_level="subject").rows
    metadata.loc[:2, "label"] = "b"
    scheme = PermutationScheme.from_groups(GroupIndex(metadata))
    assert (scheme.labels[scheme.group_codes] == metadata["label"].cat.codes).all()
    permutations = draw_window_labels(scheme)
    assert (permutations[:, :3] == 1).all()
    assert not np.ptp(permutations[:, 3:36], axis=1).any()


@pytest.mark.parametrize(("n_subjects", "expected"), [(6, comb(6, 3) / 2), (7, comb(7, 3))])
def test_permutation_count_excludes_class_renamings(n_subjects, expected):
    groups = GroupIndex(make_windows(n_subjects, label_level="subject").rows)
    assert exp(PermutationScheme.from_groups(groups).log_n_permutations) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("protocol", "design"),
    [("trial", {"n_trials": 20}), ("subject-stimulus", {"label_level": "stimulus", "n_trials": 30})],
)
def test_permutations_preserve_class_counts_of_each_fold(protocol, design):
    task, original_splits, scheme, splits = plan_fixed_splits(protocol, **design)
    assert splits is original_splits
    permutations = draw_window_labels(scheme)
    for split in splits:
        assert (permutations[:, split.train].sum(axis=1) == task.groups.labels[split.train].sum()).all()


def test_folds_with_too_few_permutations_are_reassigned():
    _, original_splits, scheme, splits = plan_fixed_splits(
        "subject", label_level="subject", n_subjects=10, n_trials=2
    )
    assert exp(scheme.log_n_permutations) == pytest.approx(comb(10, 5) / 2)
    assert [split.test.tolist() for split in splits] != [split.test.tolist() for split in original_splits]
