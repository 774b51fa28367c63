"""TransferLDA and StimulusMixture on simulated designs of subjects, stimuli and time."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from eegfold.containers.windows import normalize_metadata
from eegfold.estimators.stimulus.mixture import StimulusMixture
from eegfold.estimators.stimulus.transfer_lda import TransferLDA

WINDOW_ESTIMATORS = [TransferLDA(), StimulusMixture()]
TRIAL_ESTIMATORS = [StimulusMixture(whole_trial=True), StimulusMixture(whole_trial=True, moments=False)]
parametrize_estimators = pytest.mark.parametrize("estimator", WINDOW_ESTIMATORS + TRIAL_ESTIMATORS, ids=repr)


class Dataset(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    metadata: pd.DataFrame
    subject: np.ndarray
    stimulus: np.ndarray
    time: np.ndarray


def make_dataset(n_subjects=16, n_stimuli=12, n_times=8, n_classes=3, n_features=10, effect=0.0, seed=0):
    """Simulate noise plus a class effect, with one trial per subject and stimulus."""
    rng = np.random.default_rng(seed)
    subject, stimulus, time = np.indices((n_subjects, n_stimuli, n_times)).reshape(3, -1)
    y = stimulus % n_classes
    X = rng.normal(size=(len(y), n_features)) + effect * rng.normal(size=(n_classes, n_features))[y]
    columns = {
        "subject": subject,
        "stimulus": stimulus,
        "trial": stimulus,
        "start": stimulus * n_times + time,
    }
    metadata = normalize_metadata(pd.DataFrame(columns))
    return Dataset(X.astype(np.float32), y, metadata, subject=subject, stimulus=stimulus, time=time)


def fit_estimator(estimator, data, is_train):
    return clone(estimator).fit(data.X[is_train], data.y[is_train], data.metadata[is_train])


def compute_accuracy(estimator, data, is_train, is_test=None):
    is_test = ~is_train if is_test is None else is_test
    predicted = fit_estimator(estimator, data, is_train).predict(data.X[is_test], data.metadata[is_test])
    return np.mean(predicted == data.y[is_test])


@parametrize_estimators
@pytest.mark.parametrize(
    ("design", "missing_columns"),
    [
        ({}, []),
        ({"n_classes": 2}, []),
        ({"n_times": 1}, []),
        ({"n_features": 1, "n_classes": 2, "effect": 8}, []),
        ({"n_subjects": 2, "n_stimuli": 3, "n_features": 60}, []),
        ({"n_subjects": 2, "n_stimuli": 2, "n_classes": 2, "n_times": 1, "n_features": 60}, []),
        ({"n_subjects": 8, "n_stimuli": 3, "n_times": 900}, []),
        ({}, ["stimulus", "subject"]),
        ({}, ["stimulus", "subject", "trial", "start"]),
    ],
    ids=str,
)
def test_class_effect_is_detected_in_any_design(estimator, design, missing_columns):
    data = make_dataset(**{"effect": 1.5, **design})
    data = data._replace(
        X=(data.X - data.X.mean(axis=0)) / data.X.std(axis=0),
        metadata=normalize_metadata(data.metadata.drop(columns=missing_columns)),
    )
    assert compute_accuracy(estimator, data, data.subject % 2 == 0) > 0.9


@parametrize_estimators
def test_stimulus_fingerprints_score_chance_on_new_stimuli(estimator):
    data = make_dataset(n_stimuli=600, n_subjects=8, n_times=3)
    data.X[:] += np.random.default_rng(1).normal(size=(600, 10))[data.stimulus]
    is_train = (data.subject < 6) & (data.stimulus < 150)
    is_test = (data.subject >= 6) & (data.stimulus >= 150)
    assert compute_accuracy(estimator, data, is_train, is_test) == pytest.approx(1 / 3, abs=0.06)


@parametrize_estimators
def test_constant_features_give_training_priors(estimator):
    data = make_dataset(n_stimuli=4)
    X = np.zeros_like(data.X)
    scores = clone(estimator).fit(X, data.y, data.metadata).predict_proba(X, data.metadata)
    np.testing.assert_allclose(scores, np.tile([0.5, 0.25, 0.25], (len(X), 1)), atol=1e-5)


@parametrize_estimators
def test_scores_are_independent_of_window_order_other_trials_and_identities(estimator):
    data = make_dataset(effect=0.1)
    is_test = data.subject >= 12
    fitted = fit_estimator(estimator, data, ~is_test)
    batch_scores = fitted.predict_proba(data.X[is_test], data.metadata[is_test])
    assert batch_scores.std() > 0.02

    is_single_trial = (data.subject[is_test] == 13) & (data.stimulus[is_test] == 5)
    shuffled_indices = np.flatnonzero(is_single_trial)[[3, 0, 7, 1, 6, 2, 5, 4]]
    anonymous_metadata = normalize_metadata(pd.DataFrame({"trial": 1, "start": range(8)}))
    trial_scores = fitted.predict_proba(data.X[is_test][shuffled_indices], anonymous_metadata)
    np.testing.assert_allclose(trial_scores, batch_scores[shuffled_indices], atol=1e-4)


@pytest.mark.parametrize("estimator", WINDOW_ESTIMATORS, ids=repr)
def test_window_estimators_score_windows_independently(estimator):
    data = make_dataset(effect=0.3)
    fitted = fit_estimator(estimator, data, data.subject > 0)
    single_scores = [
        fitted.predict_proba(data.X[[index]], data.metadata.iloc[[index]])[0] for index in range(8)
    ]
    np.testing.assert_allclose(single_scores, fitted.predict_proba(data.X, data.metadata)[:8], atol=1e-5)


@parametrize_estimators
def test_fit_is_independent_of_row_order(estimator):
    X, y, metadata, *_ = make_dataset(effect=0.1)
    order = np.random.default_rng(0).permutation(len(X))
    expected = clone(estimator).fit(X, y, metadata).predict_proba(X, metadata)
    scores = clone(estimator).fit(X[order], y[order], metadata.iloc[order]).predict_proba(X, metadata)
    np.testing.assert_allclose(expected, scores, atol=1e-3)


def test_unregularized_transfer_lda_matches_scikit_learn():
    X, y, metadata, *_ = make_dataset(n_subjects=200, n_stimuli=3, n_times=1, effect=0.3)
    estimator = TransferLDA(shrinkage=1e-9, stimulus_penalty=0, damping=0).fit(X, y, metadata)
    reference = LinearDiscriminantAnalysis().fit(X, y)
    np.testing.assert_allclose(estimator.predict_proba(X, metadata), reference.predict_proba(X), atol=3e-3)


def test_stimulus_penalty_improves_cross_stimulus_accuracy():
    data = make_dataset(n_stimuli=120, n_classes=2, n_times=1, n_features=4)
    data.X[:, 0] += 2 * data.y
    data.X[:, 1:] += 3 * np.random.default_rng(1).normal(size=(120, 3))[data.stimulus]
    is_train = (data.subject < 12) & (data.stimulus < 12)
    is_test = (data.subject >= 12) & (data.stimulus >= 12)
    unpenalized_accuracy = compute_accuracy(TransferLDA(stimulus_penalty=0), data, is_train, is_test)
    assert compute_accuracy(TransferLDA(), data, is_train, is_test) > max(unpenalized_accuracy + 0.1, 0.75)


@pytest.mark.parametrize("estimator", [StimulusMixture(), *TRIAL_ESTIMATORS], ids=repr)
def test_mixtures_separate_classes_with_equal_means(estimator):
    data = make_dataset(n_stimuli=4, n_classes=2)
    X, y, is_train = data.X, data.y, data.subject < 12
    X[np.arange(len(X)), y] += np.where(data.stimulus < 2, 4, -4)
    assert compute_accuracy(estimator, data, is_train) > 0.9
    assert LinearDiscriminantAnalysis().fit(X[is_train], y[is_train]).score(X[~is_train], y[~is_train]) < 0.65


def test_time_bins_separate_trials_with_equal_means():
    data = make_dataset(n_subjects=40, n_stimuli=6, n_features=20)
    time_courses = np.random.default_rng(1).normal(size=(6, 8, 20))
    data.X[:] += (time_courses - time_courses.mean(axis=1, keepdims=True))[data.stimulus, data.time]
    with_time_bins, without_time_bins = TRIAL_ESTIMATORS
    assert compute_accuracy(with_time_bins, data, data.subject < 20) > 0.95
    assert compute_accuracy(without_time_bins, data, data.subject < 20) < 0.5
