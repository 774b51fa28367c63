"""The headline's own permutation test, and its nested selection."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers.stats_studies import SCHEDULER, make_windows, run_cross_validation, run_study
from sklearn.base import BaseEstimator, ClassifierMixin

from eegfold.estimators.linear import ShrinkageLDA
from eegfold.execution.predictions import make_prediction_table
from eegfold.metrics.scorer import Scorer
from eegfold.stats.fast_permutation import score_fast_permutations
from eegfold.stats.permutation import PermutationScheme
from eegfold.stats.significance import run_permutation_tests


@pytest.mark.parametrize(
    ("n_samples", "n_features", "n_classes", "shrinkage"),
    [(90, 12, 2, None), (900, 20, 4, None), (30, 60, 3, None), (60, 600, 2, None), (90, 12, 3, 0.0)],
)
def test_lda_permutations_equal_refits(n_samples, n_features, n_classes, shrinkage):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples + 20, n_features))
    X += rng.normal(size=(len(X), 3)) @ rng.normal(size=(3, n_features))
    X = ((X - X[20:].mean(axis=0)) / X[20:].std(axis=0)).astype(np.float32)
    X[:, 0] = 0
    groups = np.arange(n_samples) // 3
    permutations = rng.integers(n_classes, size=(4, n_samples // 3)).astype(np.uint8)
    if n_classes > 2:
        permutations[0] = np.maximum(permutations[0], 1)  # Class 0 is missing from training.
    model = ShrinkageLDA(shrinkage)
    [scores] = model.predict_permutations(
        X[20:], groups, permutations, X[:20], n_classes=n_classes, balanced=False
    )
    for index, labels in enumerate(permutations):
        expected = model.fit(X[20:], labels[groups]).predict_proba(X[:20])
        np.testing.assert_allclose(scores[model.classes_, :, index].T, expected, atol=0.01)


@pytest.mark.parametrize(
    ("protocol", "transfer"),
    [
        ("subject", {"calibration": "few-shot"}),
        ("subject", {"calibration": "unlabelled"}),
        ("within-trial:2", {"pooling": "causal"}),
        ("shuffled", {}),
    ],
)
def test_fast_scores_equal_refitted_scores(protocol, transfer):
    windows = make_windows(n_trials=13, n_classes=3, effect=1)
    [evaluation] = run_cross_validation(windows, protocol, transfer=transfer).plan.evaluations
    scheme, splits = PermutationScheme.from_groups(evaluation.task.groups), evaluation.job.splits
    permutations = scheme.draw_permutations(4, np.random.default_rng(0))
    scores = score_fast_permutations(evaluation, splits, scheme.group_codes, permutations)
    rows = evaluation.task.windows.rows
    jobs = [replace(evaluation.job, labels=labels[scheme.group_codes]) for labels in permutations]
    for index, result in SCHEDULER.run_jobs(jobs):
        labels = pd.Categorical.from_codes(jobs[index].labels, dtype=rows["label"].dtype)
        predictions = make_prediction_table(rows.assign(label=labels), splits, result.scores)
        expected = Scorer(predictions, evaluation.sampling, "trial").compute_metric("balanced_accuracy").value
        assert scores[index] == pytest.approx(expected)


@pytest.mark.parametrize("protocol", ["subject", "subject:each"])
def test_few_subjects_can_be_significant_although_folds_are_stratified(protocol):
    # Ten subjects allow 126 permutations, but only 16 within five folds and 1 within ten.
    cv_result = run_cross_validation(make_windows(10, 2, label_level="subject", effect=12), protocol)
    [test] = run_permutation_tests(cv_result, SCHEDULER).tables["tests"].itertuples()
    assert (test.observed, test.permutations) == (1, 1000)
    assert test.p == pytest.approx(1 / 126, abs=0.015)


@pytest.mark.parametrize(
    ("model", "tune", "method"),
    [("naive-bayes", {}, "refit"), ("lda", {"shrinkage": [0.1, 0.9]}, "refit"), ("tree", {}, "none")],
)
def test_model_without_fast_procedure_is_refitted_only_if_cheap(model, tune, method):
    models = {"names": model, "tune": {model: tune}}
    cv_result = run_study(make_windows(seed=1), models=models, evaluation={"protocols": "subject:2"})
    [test] = run_permutation_tests(cv_result, SCHEDULER).tables["tests"].itertuples()
    assert (test.method, test.observed) == (method, cv_result.make_headline(cv_result.plan.tasks[0]).value)
    assert np.isnan(test.p) == (method == "none")
    assert test.permutations < 99  # Without an effect, the test stops early.


class SingleFeatureClassifier(ClassifierMixin, BaseEstimator):
    """Predicts the class whose mean of one feature is nearer."""

    def __init__(self, index=0):
        self.index = index

    def fit(self, X, y):
        self.means_ = np.bincount(y, X[:, self.index]) / np.bincount(y)
        return self

    def predict(self, X):
        return np.abs(X[:, [self.index]] - self.means_).argmin(axis=1)


def make_nested_headline(**options):
    estimators = {f"feature{index}": SingleFeatureClassifier(index) for index in range(6)}
    cv_result = run_cross_validation(make_windows(**options), "subject:2", ",".join(estimators), estimators)
    return cv_result.make_headline(cv_result.plan.tasks[0])


def test_nested_selection_is_unbiased_and_finds_the_informative_model():
    headlines = [make_nested_headline(n_trials=6, seed=seed) for seed in range(10)]
    assert np.mean([headline.selected_model_value for headline in headlines]) > 0.6
    assert np.mean([headline.value for headline in headlines]) == pytest.approx(0.5, abs=0.06)
    headline = make_nested_headline(effect=4)
    assert (headline.model, headline.value) == ("feature1", headline.selected_model_value)
