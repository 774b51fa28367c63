"""Folds of consecutive trials, for trials that overlap in time."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from eegfold.config.evaluation import EvaluationSettings
from eegfold.config.loader import build_study
from eegfold.containers.windows import normalize_metadata
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.identities import resolve_identities
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.model_selection.tuning import make_inner_splits

N_TRIALS = 1200


def make_metadata(interval=0.18, labels=None, n_recordings=1, seed=0):
    """Make one subject's epochs of 0.9 s, by default with one target in six."""
    if labels is None:
        labels = np.random.default_rng(seed).permutation(np.arange(N_TRIALS) % 6 == 0)
    recording, trial = np.divmod(np.arange(N_TRIALS), N_TRIALS // n_recordings)
    table = pd.DataFrame({"subject": 1, "recording": recording, "trial": np.arange(N_TRIALS)})
    table = table.assign(start=trial * interval, stop=trial * interval + 0.9, label=labels.astype(str))
    return resolve_identities(normalize_metadata(table))[0]


def split_trials(metadata, protocol="within-trial", **settings):
    return make_protocol_splits(GroupIndex(metadata), PROTOCOLS[protocol], EvaluationSettings(**settings))


@pytest.mark.parametrize("protocol", ["within-trial", "trial"])
@pytest.mark.parametrize(("interval", "purge_gap"), [(0.18, 0), (1.0, 3.5)])
def test_close_trials_get_consecutive_folds(protocol, interval, purge_gap):
    result = split_trials(make_metadata(interval), protocol, purge_gap=purge_gap)
    assert [split.test.tolist() for split in result.splits] == np.arange(N_TRIALS).reshape(5, -1).tolist()
    # Four neighbours on each side of a test period overlap it, or lie within the gap.
    assert [len(split.train) for split in result.splits] == [956, 952, 952, 952, 956]
    assert "contiguous_folds" in [finding.code for finding in result.findings]


@pytest.mark.parametrize("n_recordings", [4, 100])
def test_folds_ignore_labels_and_keep_most_training_trials(n_recordings):
    first, second = (split_trials(make_metadata(n_recordings=n_recordings, seed=seed)) for seed in (0, 1))
    for split, other in zip(first.splits, second.splits, strict=True):
        assert np.array_equal(split.test, other.test)
        assert len(split.train) > 0.9 * 960


def test_inner_splits_and_test_fractions_are_contiguous():
    inner_splits = make_inner_splits(make_metadata(), PROTOCOLS["trial"], 3)
    assert [len(split.train) for split in inner_splits] == [796, 792, 796]
    [split] = split_trials(make_metadata(), folds=0.25).splits
    assert split.test.tolist() == list(range(900, N_TRIALS))


def test_blocked_design_keeps_every_class_in_training_and_is_still_leaky():
    metadata = make_metadata(labels=np.arange(N_TRIALS) // 240)
    result = split_trials(metadata, "trial")
    assert "block" in result.leaks
    for split in result.splits:
        assert metadata["label"].iloc[split.train].value_counts().min() > 180


def test_distant_trials_and_presets_keep_random_folds():
    random_splits = split_trials(make_metadata(1.0), contiguous_folds=False).splits
    assert np.ptp(random_splits[0].test) > 1000
    for split, expected in zip(split_trials(make_metadata(1.0)).splits, random_splits, strict=True):
        assert np.array_equal(split.test, expected.test)
    assert not any(build_study(name).evaluation.contiguous_folds for name in ("faced", "familiarity"))


@pytest.mark.parametrize("directory", ["results-1", "results-2"])
def test_study_of_an_earlier_release_keeps_its_folds_tests_and_models(directory):
    study = build_study(file=Path(__file__).parents[1] / "stored" / directory / "study.toml")
    assert not study.evaluation.contiguous_folds
    assert not study.statistics.follow_up
    assert (study.models.names, study.models.headline) == (("lda",), None)
