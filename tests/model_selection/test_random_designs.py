"""The invariants of every protocol on irregular designs, checked without using GroupIndex's codes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.windows import normalize_metadata
from eegfold.model_selection.calibration import make_few_shot_splits
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.identities import resolve_identities
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS

OPTIONAL_COLUMNS = ["dataset", "subject", "session", "recording", "block", "trial", "stimulus", "start"]
PARENT_IDENTITIES = {
    "dataset": [],
    "subject": ["dataset"],
    "session": ["dataset", "subject"],
    "recording": ["dataset", "subject", "session"],
    "block": ["dataset", "subject", "session"],
    "trial": [],
    "stimulus": [],
}
"""The identities within which the names of each identity are unique."""
SEEDS = st.integers(0, 10**6)
PURGE_GAPS = st.sampled_from([0.0, 0.75])


def make_random_design(seed):
    """Make metadata with unequal group sizes, overlapping windows, shuffled rows and missing identities."""
    rng = np.random.default_rng(seed)
    n_classes = rng.integers(2, 4)
    window_seconds = rng.choice([1, 1.5, 4])
    label_level = rng.choice(["trial", "trial", "stimulus", "stimulus", "subject"])
    records = []
    for subject in range(rng.integers(2, 7)):
        for session in range(rng.integers(1, 3)):
            time = 0.0
            for trial in range(rng.integers(4, 15)):
                stimulus = rng.integers(9)
                label = {"trial": rng.integers(6), "stimulus": stimulus, "subject": subject}[label_level]
                identities = {
                    "dataset": subject % 2,
                    "subject": subject,
                    "session": session,
                    "recording": f"{subject}-{session}",
                    "block": trial // 4,
                    "trial": f"{subject}-{session}-{trial}",
                    "stimulus": stimulus,
                }
                for _ in range(rng.integers(1, 4)):
                    records.append(
                        identities
                        | {"start": time, "stop": time + window_seconds, "label": label % n_classes}
                    )
                    time += 1
                time += rng.choice([0, 0.5, 5])
    table = pd.DataFrame(records)
    for column in ("block", "stimulus"):
        if rng.random() < 0.2:
            table[column] = table[column].mask(table["trial"].str.endswith("-3"))
    table["given_fold"] = np.arange(len(table)) % 3
    dropped_columns = [column for column in OPTIONAL_COLUMNS if rng.random() < 0.15]
    if "start" in dropped_columns:
        dropped_columns.append("stop")
    table = table.drop(columns=dropped_columns)
    if rng.random() < 0.5:
        table = table.sample(frac=1, random_state=seed)
    metadata, _ = resolve_identities(normalize_metadata(table))
    return metadata


def number_groups(metadata, identity):
    return metadata.groupby([*PARENT_IDENTITIES[identity], identity], dropna=False).ngroup().to_numpy()


def make_overlap_matrix(metadata, gap):
    """Mark the pairs of windows of one recording that share samples or lie within ``gap`` seconds."""
    recordings = number_groups(metadata, "recording")
    start, stop = metadata["start"].to_numpy(), metadata["stop"].to_numpy()
    distances = np.maximum(start[:, None] - stop, start - stop[:, None])
    return (recordings[:, None] == recordings) & (distances < gap - 1e-6)


def check_invariants(metadata, protocol, folds, gap, seed):
    """Assert the invariants of the protocol's splits. Return False if the design does not support it."""
    groups = GroupIndex(metadata)
    try:
        protocol_splits = make_protocol_splits(
            groups, protocol, EvaluationSettings(folds=folds, purge_gap=gap, seed=seed, rebalance=False)
        )
    except UnsupportedSplitError:
        return False
    n_rows = len(metadata)
    held_out_codes = [number_groups(metadata, identity) for identity in protocol.held_out] or [
        np.arange(n_rows)
    ]
    subjects, recordings = number_groups(metadata, "subject"), number_groups(metadata, "recording")
    labels, start = metadata["label"].to_numpy(), metadata["start"].to_numpy()
    overlaps = make_overlap_matrix(metadata, gap)
    # Without recordings many trials may start at the same time, and times are then read as trial-relative.
    is_purged = protocol.held_out and groups.get_timeline().is_ordered

    for split in protocol_splits.splits:
        train, test = split.train, split.test
        assert len(test)
        assert len(set(labels[train])) > 1
        assert all(set(codes[train]).isdisjoint(codes[test]) for codes in held_out_codes)
        assert not (is_purged and overlaps[np.ix_(train, test)].any())
        is_in_scope = subjects == subjects[test[0]] if protocol.per_subject else np.ones(n_rows, dtype=bool)
        assert is_in_scope[np.r_[train, test]].all()
        if protocol.is_chronological and is_purged:
            assert not (
                (recordings[train, None] == recordings[test]) & (start[train, None] > start[test])
            ).any()
        elif len(held_out_codes) == 1 and not protocol.is_chronological:
            # Only purging may remove a row from both sides.
            unused = np.setdiff1d(np.flatnonzero(is_in_scope), np.r_[train, test])
            assert overlaps[np.ix_(unused, test)].any(axis=1).all()

    if not protocol.per_subject:
        expected_leaks = set()
        for identity in groups.label_predictive_groups:
            codes = number_groups(metadata, identity)
            if any(set(codes[split.train]) & set(codes[split.test]) for split in protocol_splits.splits):
                expected_leaks.add(identity)
        assert set(protocol_splits.leaks) - {"samples", "unknown"} == expected_leaks

    test_counts = np.bincount(
        np.concatenate([split.test for split in protocol_splits.splits]), minlength=n_rows
    )
    assert test_counts.max() == 1
    if folds != 0.3 and not protocol.is_chronological and not test_counts.all():
        # Only whole subjects are untested: those with one session, or too few trials for their own model.
        assert protocol.per_subject or protocol.name == "session"
        assert set(subjects[test_counts == 0]).isdisjoint(subjects[test_counts == 1])
    return True


@settings(max_examples=25)
@given(SEEDS, st.sampled_from([2, 3, 5, "each", 0.3]), PURGE_GAPS)
def test_splits_are_disjoint_complete_and_purged(seed, folds, gap):
    metadata = make_random_design(seed)
    for protocol in PROTOCOLS.values():
        if folds != "each" or protocol.held_out not in [(), ("trial",)]:
            check_invariants(metadata, protocol, folds, gap, seed)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_random_designs_cover_every_protocol(name):
    assert any(
        check_invariants(make_random_design(seed), PROTOCOLS[name], 2, 0.0, seed) for seed in range(10)
    )


@settings(max_examples=25)
@given(SEEDS, st.sampled_from(["subject", "session", "subject-stimulus"]), PURGE_GAPS)
def test_few_shot_trials_are_never_tested(seed, name, gap):
    metadata = make_random_design(seed)
    groups = GroupIndex(metadata)
    few_shot_options = {"n_shots": 1, "n_reserved": 1, "purge_gap": gap}
    try:
        protocol_splits = make_protocol_splits(
            groups, PROTOCOLS[name], EvaluationSettings(folds=2, purge_gap=gap)
        )
        splits = make_few_shot_splits(groups, protocol_splits, **few_shot_options)
    except UnsupportedSplitError:
        return
    trials = number_groups(metadata, "trial")
    overlaps = make_overlap_matrix(metadata, gap) & groups.get_timeline().is_ordered
    for split in splits:
        assert set(trials[split.train]).isdisjoint(trials[split.test])
        assert not overlaps[np.ix_(split.train, split.test)].any()
    assert make_few_shot_splits(groups, protocol_splits, **few_shot_options) is splits
