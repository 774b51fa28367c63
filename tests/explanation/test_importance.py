"""Permutation importance and forest importance."""

import numpy as np
import pandas as pd
import pytest
from helpers.explanation_tables import (
    FEATURE_NAMES,
    cross_validate_table,
    explain_table,
    get_top_group,
    make_table,
)
from sklearn import inspection
from sklearn.naive_bayes import GaussianNB

from eegfold.estimators.registry import DEFAULT_MODELS
from eegfold.execution.executor import Executor, WorkerCrashError
from eegfold.execution.scheduler import FitScheduler
from eegfold.explanation import analysis, permutation_importance
from eegfold.pipeline.trainer import Trainer


def assert_informative_groups_rank_first(importances):
    top_band, top_channel = get_top_group(importances, "band"), get_top_group(importances, "channel")
    assert (top_band["name"], top_channel["name"]) == ("alpha", "P3")
    assert top_channel["ci_low"] > 0


@pytest.mark.parametrize("model", DEFAULT_MODELS)
def test_informative_groups_rank_first_for_default_models(model):
    importances = explain_table(make_table(n_classes=3), model).tables["importance"]
    assert_informative_groups_rank_first(importances)
    assert set(importances["model"]) == {model}


@pytest.mark.parametrize("protocol", ["trial:each", "within-trial", "subject", "shuffled"])
def test_informative_groups_rank_first_under_protocol(protocol):
    importances = explain_table(make_table(), protocols=protocol).tables["importance"]
    assert_informative_groups_rank_first(importances)
    assert importances["test_windows"].iloc[0] >= 150


@pytest.mark.parametrize("settings", [{"transfer.calibration": "few-shot"}, {"transfer.pooling": "trial"}])
def test_informative_groups_rank_first_with_calibration_or_pooling(settings):
    result = explain_table(make_table(n_trials=180), protocols="subject", settings=settings)
    assert_informative_groups_rank_first(result.tables["importance"])


def test_effect_is_detected_with_single_class_test_folds():
    table = make_table(n_trials=24, n_windows=8, effect=4)
    table["subject"] = table["trial"] % 4
    top_channel = get_top_group(explain_table(table, protocols="subject").tables["importance"], "channel")
    assert top_channel["name"] == "P3"
    assert top_channel["importance"] > 0.3


def test_single_feature_importance_matches_scikit_learn():
    table = make_table(n_trials=400, n_windows=1, names=["a", "b", "c"], informative="b")
    options = {"models": GaussianNB(), "folds": 0.5}
    [evaluation] = cross_validate_table(table, **options).predictions
    split = evaluation.job.splits[0]
    X, y = table[["a", "b", "c"]].to_numpy(), table["trial"].to_numpy() % 2
    expected = inspection.permutation_importance(
        GaussianNB().fit(X[split.train], y[split.train]),
        X[split.test],
        y[split.test],
        scoring=lambda model, X, y: model.predict_proba(X)[np.arange(len(y)), y].mean(),
        n_repeats=20,
        random_state=0,
    )
    importances = explain_table(table, **options).tables["importance"]
    assert importances[["by", "name"]].to_numpy().tolist() == [["feature", name] for name in "abc"]
    np.testing.assert_allclose(importances["importance"], expected.importances_mean, atol=0.03)


def test_noise_has_no_importance_for_model_that_memorizes_trials():
    importances = pd.concat(
        explain_table(make_table(effect=0, seed=seed), "knn").tables["importance"] for seed in range(10)
    )
    assert abs(importances["importance"].mean()) < 0.01
    assert (importances["ci_low"] > 0).mean() <= 0.05


def test_refits_use_no_test_windows(monkeypatch):
    settings = {"explain.forest": True, "evaluation.rebalance": False}
    cv_result = cross_validate_table(make_table(), settings=settings, folds=0.3)
    training_trials = set()
    original_fit = Trainer.fit

    def record_and_fit(trainer, windows):
        training_trials.update(windows.rows["trial"])
        return original_fit(trainer, windows)

    monkeypatch.setattr(Trainer, "fit", record_and_fit)
    assert set(analysis.run_explanation(cv_result, FitScheduler()).tables) == {"importance", "forest"}
    [predictions] = cv_result.predictions.values()
    assert training_trials.isdisjoint(predictions["trial"])
    assert len(training_trials) == 42


def test_slow_model_is_replaced_by_lda_and_windows_are_limited(monkeypatch):
    monkeypatch.setattr(permutation_importance, "_MAX_FIT_SECONDS", 0.01)
    monkeypatch.setattr(permutation_importance, "_MAX_TRAINING_WINDOWS", 100)
    monkeypatch.setattr(permutation_importance, "_MAX_TEST_WINDOWS", 100)
    importances = explain_table(make_table(), "svm-rbf").tables["importance"]
    assert_informative_groups_rank_first(importances)
    assert importances["model"].iloc[0] == "lda"
    assert importances[["training_windows", "test_windows"]].max(axis=None) <= 100


def test_many_unnamed_features_are_grouped_by_adjacency():
    columns = pd.DataFrame({"name": [f"x{index}" for index in range(1000)], "channel": None, "band": None})
    feature_groups = permutation_importance.group_features(columns)
    assert feature_groups["feature", "x5 to x9"].tolist() == [5, 6, 7, 8, 9]
    assert np.concatenate(list(feature_groups.values())).tolist() == list(range(1000))


def test_forest_importance_ranks_informative_feature_first():
    settings = {"explain.forest": True, "explain.importance": False, "models.params.forest.n_estimators": 20}
    tables = explain_table(make_table(), settings=settings).tables
    assert list(tables) == ["forest"]
    assert tables["forest"]["name"].tolist() == FEATURE_NAMES
    assert tables["forest"]["importance"].sum() == pytest.approx(1)
    assert tables["forest"].nlargest(1, "importance")[["channel", "band"]].iloc[0].tolist() == ["P3", "alpha"]


def test_errors_are_recorded_instead_of_raised(monkeypatch):
    monkeypatch.setattr(analysis, "compute_permutation_importance", lambda *_: 1 / 0)
    monkeypatch.setattr(analysis, "compute_forest_importance", lambda *_: 1 / 0)
    result = explain_table(make_table(), settings={"explain.forest": True})
    assert result.findings[0].code == "importance_failed"
    assert "ZeroDivisionError" in result.findings[0].message
    assert [failure.model for failure in result.failures] == ["forest (explain.forest)"]


def test_worker_crash_is_recorded_with_its_reason(monkeypatch):
    cv_result = cross_validate_table(
        make_table(), settings={"explain.forest": True, "explain.importance": False}
    )

    def raise_worker_crash(*args, **kwargs):
        raise WorkerCrashError("Forest importance", "the worker exited with signal 9")

    monkeypatch.setattr(Executor, "run_tasks", raise_worker_crash)
    [failure] = analysis.run_explanation(cv_result, FitScheduler()).failures
    assert failure.error == "the worker exited with signal 9"
