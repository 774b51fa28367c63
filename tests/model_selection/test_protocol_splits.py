"""The splits of each protocol, the selection of protocols, and the scikit-learn splitter."""

import doctest

import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table, make_windows_with_all_identities
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupShuffleSplit, cross_val_score

import eegfold
from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.split import Split
from eegfold.containers.windows import normalize_metadata
from eegfold.model_selection import splitter
from eegfold.model_selection.applicable_protocols import select_protocols
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.leakage import check_disjoint
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS, find_protocol


def split_table(table, protocol_name, **settings):
    groups = GroupIndex(normalize_metadata(table))
    return make_protocol_splits(groups, find_protocol(protocol_name), EvaluationSettings(**settings))


def select_for_table(table, protocol_names=None, **settings):
    return select_protocols(
        GroupIndex(normalize_metadata(table)), EvaluationSettings(**settings), protocol_names
    )


def get_leaky_flags(table):
    return {splits.protocol.name: bool(splits.leaks) for splits in select_for_table(table).applicable}


@pytest.mark.parametrize("name", PROTOCOLS)
def test_protocol_keeps_groups_disjoint_and_tests_each_row_once(name):
    metadata, protocol = make_windows_with_all_identities().rows, PROTOCOLS[name]
    splits = make_protocol_splits(GroupIndex(metadata), protocol, EvaluationSettings()).splits
    for split in splits:
        train, test = metadata.iloc[split.train], metadata.iloc[split.test]
        for identity in protocol.held_out:
            key = ["subject", identity] if identity in ("session", "recording", "block") else [identity]
            assert train[key].merge(test[key]).empty
        if protocol.per_subject:
            assert pd.concat([train, test])["subject"].nunique() == 1
        if protocol.is_chronological:
            assert train["stop"].max() <= test["start"].min()
    test_counts = np.bincount(np.concatenate([split.test for split in splits]), minlength=len(metadata))
    assert test_counts.max() == 1
    assert test_counts.min() == 1 or protocol.is_chronological


@given(
    st.sampled_from(["within-trial", "trial", "chronological", "stimulus"]),
    st.sampled_from([2, 3, "each", 0.3]),
    st.floats(0.5, 4),
    st.sampled_from([0.0, 0.75]),
    st.integers(0, 50),
)
def test_training_windows_near_a_test_window_are_purged(protocol_name, folds, window_seconds, gap, seed):
    table = make_feature_table(n_subjects=2, n_trials=20, n_windows=2, labels="stimulus", seed=seed)
    table["stop"] = table["start"] + round(window_seconds, 2)
    try:
        splits = split_table(
            table, protocol_name, folds=folds, purge_gap=gap, seed=seed, rebalance=False
        ).splits
    except UnsupportedSplitError:
        assume(False)
    subjects, start, stop = (table[column].to_numpy() for column in ("subject", "start", "stop"))
    distances = np.maximum(start[:, None] - stop, start - stop[:, None])
    overlaps = (subjects[:, None] == subjects) & (distances < gap - 1e-6)
    for split in splits:
        assert not overlaps[np.ix_(split.train, split.test)].any()
        if protocol_name in ("trial", "stimulus"):  # These protocols drop no other rows.
            dropped = np.setdiff1d(np.arange(len(table)), np.r_[split.train, split.test])
            assert overlaps[np.ix_(dropped, split.test)].any(axis=1).all()


def test_trial_relative_times_cause_no_purging():
    table = make_feature_table()
    table["start"] = table.groupby(["subject", "trial"]).cumcount()
    table["stop"] = table["start"] + 2
    assert all(
        len(split.train) + len(split.test) == len(table) for split in split_table(table, "trial").splits
    )
    assert "order of the trials" in select_for_table(table, ["chronological"]).skipped["chronological"]


def test_test_fraction_of_subjects_equals_group_shuffle_split():
    table = make_feature_table(n_subjects=23)
    _, expected = next(
        GroupShuffleSplit(test_size=0.2, random_state=42).split(table, groups=table["subject"])
    )
    [split] = split_table(table, "subject", folds=0.2, seed=42).splits
    assert split.test.tolist() == expected.tolist()


def test_folds_are_stratified_by_class_within_each_subject():
    table = make_feature_table(n_trials=30, n_classes=3)
    for split in split_table(table, "trial").splits:
        assert set(table.iloc[split.test].groupby(["subject", "label"])["trial"].nunique()) == {2}


def test_equal_trial_numbers_of_different_subjects_are_different_trials():
    metadata = normalize_metadata(make_feature_table(n_subjects=11, n_trials=4, labels="stimulus"))
    assert metadata["trial"].nunique() == 44
    assert metadata["stimulus"].nunique() == 4
    assert list(metadata["subject"].cat.categories[-2:]) == ["9", "10"]


def test_check_disjoint_rejects_a_group_on_both_sides():
    groups = GroupIndex(normalize_metadata(make_feature_table()))
    with pytest.raises(RuntimeError, match="trial on both sides"):
        check_disjoint(groups, Split(np.array([0, 1]), np.array([2]), disjoint_groups=("trial",)))


@pytest.mark.parametrize(
    ("label_level", "leaky", "leakage_free"),
    [
        ("trial", ["within-shuffled", "shuffled"], ["within-trial", "trial", "subject"]),
        ("subject", ["shuffled", "trial"], ["subject"]),
        (
            "stimulus",
            ["within-shuffled", "shuffled", "trial", "subject"],
            ["within-trial", "stimulus", "subject-stimulus"],
        ),
    ],
)
def test_leaky_protocols_depend_on_the_label_level(label_level, leaky, leakage_free):
    expected = dict.fromkeys(leaky, True) | dict.fromkeys(leakage_free, False)
    assert get_leaky_flags(make_feature_table(labels=label_level)) == expected


def test_subject_level_labels_are_detected_despite_one_mislabeled_trial():
    table = make_feature_table(n_subjects=10, labels="subject")
    table.loc[(table["subject"] == 0) & (table["trial"] == 0), "label"] = "class1"
    assert get_leaky_flags(table)["trial"]


def test_single_label_blocks_are_held_out_when_no_stricter_protocol_applies():
    table = make_feature_table(n_subjects=1, n_trials=24)
    table["block"] = table["trial"] // 3
    table["label"] = table["block"] % 2
    assert get_leaky_flags(table) == {"shuffled": True, "trial": True, "block": False, "chronological": False}


def test_shuffling_is_leaky_unless_rows_are_known_to_be_independent():
    table = make_feature_table(n_windows=1)
    assert not split_table(table, "shuffled").leaks
    assert "one window" in select_for_table(table).skipped["shuffled"]
    assert split_table(table.assign(stop=table["start"] + 3), "shuffled").leaks == ("samples",)
    assert split_table(table.drop(columns="trial"), "shuffled").leaks == ("unknown",)


def test_subject_with_one_session_is_not_tested_across_sessions():
    table = make_feature_table(n_subjects=3)
    table["session"] = np.where(table["subject"] == 0, 0, table["trial"] // 6)
    test_indices = np.concatenate([split.test for split in split_table(table, "session").splits])
    assert set(table["subject"].iloc[test_indices]) == {1, 2}


def test_default_fold_count_is_reduced_but_a_requested_one_is_rejected():
    table = make_feature_table(n_subjects=3)
    assert len(select_for_table(table, ["subject"]).applicable[0].splits) == 3
    assert "folds=3" in select_for_table(table, ["subject"], folds=5).skipped["subject"]


def test_leave_one_out_can_be_requested_by_name_and_capped():
    table = make_feature_table(n_subjects=2)
    assert len(split_table(table, "trial:each").splits) == 24
    assert len(split_table(table, "trial:each", most_folds=10).splits) == 10


def test_splitter_works_as_a_scikit_learn_cv():
    table = make_feature_table(effect=8)
    cv = eegfold.Splitter("subject", table)
    scores = cross_val_score(LogisticRegression(), table[FEATURE_NAMES], table["label"], cv=cv)
    assert len(scores) == 5
    assert scores.mean() > 0.8
    assert not cv.leaky
    with pytest.raises(eegfold.InputError, match="made for 288 rows"):
        cv.split(table.head())


def test_splitter_docstring_example_is_correct():
    results = doctest.testmod(splitter)
    assert results.attempted
    assert not results.failed
