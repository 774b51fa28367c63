"""Regression metrics and permutations against SciPy, scikit-learn and refitting."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, mean_squared_error

from eegfold.containers.split import Split
from eegfold.containers.windows import normalize_metadata
from eegfold.estimators.ridge import PermutableRidge
from eegfold.execution.predictions import make_prediction_table
from eegfold.metrics.scorer import SamplingDesign
from eegfold.metrics.scoring import make_score_table
from eegfold.model_selection.groups import GroupIndex
from eegfold.stats.target_permutation import make_permutation_scheme
from eegfold.targets.values import assign_targets

SUBJECTS, STIMULI = np.indices((10, 12)).reshape(2, -1)


def make_metadata(targets, **columns):
    frame = pd.DataFrame({"subject": SUBJECTS, "trial": np.arange(120), **columns})
    return assign_targets(normalize_metadata(frame), pd.Series(targets), "y")


def score_by_subject_folds(targets, predicted):
    splits = [Split(np.flatnonzero(k != SUBJECTS), np.flatnonzero(k == SUBJECTS), k) for k in range(10)]
    table = make_prediction_table(make_metadata(targets), splits, predicted.astype(np.float32)[:, None])
    return make_score_table(table, SamplingDesign(("subject",))).set_index(["level", "metric"])


def compute_training_means(targets):
    return np.array([targets[subject != SUBJECTS].mean() for subject in SUBJECTS])


def test_metrics_equal_references_at_each_level():
    rng = np.random.default_rng(0)
    targets = rng.normal(5, 2, 10)[SUBJECTS] + rng.normal(size=120)
    predicted, baseline = targets + rng.normal(size=120), compute_training_means(targets)
    scores = score_by_subject_folds(targets, predicted)
    deviations = np.stack([targets - baseline, predicted - baseline]).reshape(2, 10, 12)
    means = deviations.mean(axis=2, keepdims=True)
    for level, values in {
        "trial": deviations,
        "between-subject": means,
        "within-subject": deviations - means,
    }.items():
        true, estimate = values.reshape(2, -1)
        expected = {
            "r2": 1 - mean_squared_error(true, estimate) / np.mean(true**2),
            "mae": mean_absolute_error(true, estimate),
            "pearson_r": pearsonr(true, estimate).statistic,
        }
        assert scores.loc[level, "value"].to_dict() == pytest.approx(expected, abs=1e-5)
        assert scores.loc[(level, "mae"), "chance"] == pytest.approx(np.abs(true).mean(), abs=1e-5)


def test_training_mean_has_no_negative_correlation():
    targets = np.random.default_rng(0).normal(40, 10, 10)[SUBJECTS]
    baseline = compute_training_means(targets)
    assert pearsonr(targets, baseline).statistic == pytest.approx(-1)
    scores = score_by_subject_folds(targets, baseline)
    np.testing.assert_allclose(scores["value"], scores["chance"], atol=1e-6)


@pytest.mark.parametrize("n_features", [5, 80])
def test_fast_permutations_equal_refitted_ridge(n_features):
    rng = np.random.default_rng(0)
    X, codes, permutations = (
        rng.normal(size=(70, n_features)),
        np.arange(60) // 3 + 2,
        rng.normal(9, size=(4, 25)),
    )
    [fast] = PermutableRidge(alpha=3).predict_permutations(X[:60], codes, permutations, X[60:])
    np.testing.assert_allclose(fast[0], Ridge(alpha=3).fit(X[:60], permutations[:, codes].T).predict(X[60:]))


def draw_by_subject(metadata):
    scheme = make_permutation_scheme(GroupIndex(metadata))
    return scheme, scheme.draw_permutations(1, np.random.default_rng(1))[0][scheme.group_codes].reshape(
        10, 12
    )


def test_subject_level_target_is_permuted_between_subjects():
    ages = np.arange(20.0, 30)
    scheme, permuted = draw_by_subject(make_metadata(ages[SUBJECTS]))
    assert scheme.identity == "subject"
    assert not np.ptp(permuted, axis=1).any()
    assert sorted(permuted[:, 0]) == list(ages) != list(permuted[:, 0])


def test_ratings_of_shared_stimuli_get_one_permutation_for_all_subjects():
    rng = np.random.default_rng(0)
    ratings = rng.normal(size=(10, 1)) + rng.normal(size=12) + rng.normal(size=(10, 12))
    scheme, permuted = draw_by_subject(make_metadata(ratings.ravel(), stimulus=STIMULI))
    sources = np.abs(permuted[0, :, None] - ratings[0]).argmin(axis=1)
    assert scheme.identity == "stimulus"
    assert list(sources) != list(range(12))
    np.testing.assert_allclose(permuted, ratings[:, sources])


def test_drifting_target_is_shifted_within_subjects():
    values = np.random.default_rng(0).normal(size=(10, 12)).cumsum(axis=1)
    _, permuted = draw_by_subject(make_metadata(values.ravel()))
    for row, original in zip(permuted, values, strict=True):
        assert any(np.allclose(row, np.roll(original, shift)) for shift in range(12))
