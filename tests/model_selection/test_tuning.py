"""Inner splits and hyperparameter selection respect the groups of the outer protocol."""

import pytest
from helpers.synthetic_tables import make_feature_table

import eegfold
from eegfold.containers.windows import encode_groups
from eegfold.estimators.registry import MODELS
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.model_selection.tuning import make_inner_splits
from eegfold.pipeline.trainer import Trainer


@pytest.mark.parametrize("identity", ["subject", "trial"])
def test_inner_splits_hold_out_groups_of_outer_protocol(identity):
    metadata = eegfold.load(make_feature_table()).rows
    groups = encode_groups(metadata, identity)
    splits = make_inner_splits(metadata, PROTOCOLS[identity], 3)
    assert len(splits) == 3
    assert not any(set(groups[split.train]) & set(groups[split.test]) for split in splits)


@pytest.mark.parametrize(("protocol", "expected_n_neighbors"), [("shuffled", 1), ("trial", 80)])
def test_grouped_tuning_does_not_reward_trial_fingerprints(protocol, expected_n_neighbors):
    """One neighbour is best on shuffled windows, where it finds the same trial, but not on new trials."""
    windows = eegfold.load(make_feature_table(n_subjects=8, n_trials=30, effect=4, subject=0, trial=3))
    param_grid = {"n_neighbors": [1, 80], "weights": ["uniform"]}
    classifier = Trainer(MODELS["knn"], PROTOCOLS[protocol], param_grid=param_grid).fit(windows)
    assert classifier.estimator.n_neighbors == expected_n_neighbors
