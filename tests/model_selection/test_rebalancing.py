"""Splits whose training labels are anti-correlated with their test labels within a subject or session."""

import numpy as np
import pandas as pd
import pytest

from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.windows import normalize_metadata
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import find_protocol


def split_trials(parent_labels, protocol_name, parent="subject", **settings):
    """Split 20 groups of ``parent``, each of which has one trial for each of ``parent_labels``."""
    parents = np.repeat(np.arange(20), len(parent_labels))
    columns = {"subject": parents // 5, "trial": np.arange(len(parents)), "label": np.tile(parent_labels, 20)}
    groups = GroupIndex(normalize_metadata(pd.DataFrame(columns | {parent: parents})))
    return groups, make_protocol_splits(groups, find_protocol(protocol_name), EvaluationSettings(**settings))


def score_parent_proportions(groups, splits, parent):
    """Compute the expected balanced accuracy of guessing by the training labels of the tested group."""
    recalls, labels = [], []
    for split in splits:
        counts = groups.count_classes(parent, split.train)[groups[parent][split.test]] + 1e-9
        labels.append(groups.labels[split.test])
        recalls.append(counts[np.arange(len(counts)), labels[-1]] / counts.sum(axis=1))
    return pd.Series(np.concatenate(recalls)).groupby(np.concatenate(labels)).mean().mean()


@pytest.mark.parametrize(
    ("parent_labels", "protocol_name", "parent"),
    [
        ([0, 1], "trial", "subject"),
        ([0, 1], "trial:0.2", "subject"),
        ([0, 1, 0, 1], "trial", "subject"),
        ([0, 1, 1, 1], "trial", "subject"),
        ([0, 1] * 5, "trial:each", "subject"),
        ([0, 1], "trial", "session"),
        ([0, 1], "within-trial", "session"),
    ],
)
def test_recognising_the_tested_group_scores_chance(parent_labels, protocol_name, parent):
    groups, biased = split_trials(parent_labels, protocol_name, parent, rebalance=False)
    assert score_parent_proportions(groups, biased.splits, parent) < 0.46
    assert [finding.code for finding in biased.findings] == ["splits_anticorrelated"]

    groups, rebalanced = split_trials(parent_labels, protocol_name, parent)
    assert score_parent_proportions(groups, rebalanced.splits, parent) == pytest.approx(0.5, abs=0.01)
    assert [finding.code for finding in rebalanced.findings] == ["training_rebalanced"]
    for before, after in zip(biased.splits, rebalanced.splits, strict=True):
        assert np.array_equal(before.test, after.test)
        assert np.isin(after.train, before.train).all()


@pytest.mark.parametrize(("parent_labels", "protocol_name"), [([0, 1] * 12, "trial"), ([0, 1], "subject")])
def test_balanced_splits_keep_all_training_rows(parent_labels, protocol_name):
    groups, protocol_splits = split_trials(parent_labels, protocol_name)
    assert not protocol_splits.findings
    assert all(len(split.train) + len(split.test) == len(groups.labels) for split in protocol_splits.splits)
