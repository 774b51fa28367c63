"""The permutation tests of a run, their findings, and the validation of their settings."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.stats_studies import SCHEDULER, make_windows, run_cross_validation, run_study
from sklearn.dummy import DummyClassifier

from eegfold.config.study import Study
from eegfold.containers.schema import TEST_COLUMNS
from eegfold.stats import refitted_nulls
from eegfold.stats.analysis import check_statistics_settings
from eegfold.stats.p_values import compute_p_value
from eegfold.stats.significance import run_permutation_tests
from eegfold.utils.errors import InputError

TASKS = {name: {"classes": {name[0]: name[0], name[1]: name[1]}} for name in ("ab", "ac", "bc")}


def cross_validate_and_permute(*args, **kwargs):
    return run_permutation_tests(run_cross_validation(*args, **kwargs), SCHEDULER)


def test_default_run_tests_headline_model_under_headline_protocol():
    result = cross_validate_and_permute(make_windows(effect=3), "shuffled,subject")
    [row] = result.tables["tests"].to_dict("records")
    assert list(row) == TEST_COLUMNS
    expected = ["label", "subject", "lda", "none", "trial", "balanced_accuracy", "trial", 1000]
    assert list(row.values())[: len(expected)] == expected
    assert row["p"] == row["p_adjusted"] == 1 / 1001
    assert row["null_mean"] == pytest.approx(result.tables["null_scores"]["value"].mean())
    [finding] = result.findings
    assert (finding.kind, finding.severity, finding.code) == ("significance", "info", "permutation_test")
    assert "p = 0.001." in finding.message


def test_warning_if_too_few_groups_for_significance():
    result = cross_validate_and_permute(
        make_windows(n_subjects=6, label_level="subject", effect=9), "subject"
    )
    assert result.tables["tests"]["p"].item() == pytest.approx(0.15, abs=0.0501)
    assert result.findings[0].severity == "warning"
    assert "too few subjects to reach significance" in result.findings[0].message


def test_windows_are_permuted_with_warning_if_trials_are_unknown():
    windows = make_windows()
    metadata = windows.rows.assign(trial=windows.rows["stimulus"])  # The stimulus column is empty.
    result = cross_validate_and_permute(replace(windows, rows=metadata), "shuffled")
    assert result.tables["tests"]["unit"].item() == "window"
    assert "treats the windows as independent" in result.findings[0].message


@pytest.mark.parametrize(("task_names", "n_tests"), [(None, 3), ("ab,ac", 2)])
def test_correction_counts_only_tested_tasks(task_names, n_tests):
    statistics = {"tasks": task_names, "correction": "bonferroni"}
    result = cross_validate_and_permute(
        make_windows(n_classes=3, effect=3), tasks=TASKS, statistics=statistics
    )
    tests = result.tables["tests"]
    assert len(tests) == n_tests
    assert tests["p_adjusted"].tolist() == pytest.approx((tests["p"] * n_tests).tolist())


def test_refitted_models_share_permutations_and_use_maximum_statistic(monkeypatch):
    monkeypatch.setattr(refitted_nulls, "_MAX_BATCH_FITS", 48)
    windows = make_windows(effect=0.8)
    cv_result = run_cross_validation(windows, "trial:2", "ridge,lda,dummy", statistics={"permutations": 19})
    result = run_permutation_tests(cv_result, SCHEDULER)
    assert result.tables["tests"]["method"].tolist() == ["nested", "refit", "refit"]
    tests = result.tables["tests"].iloc[1:]
    candidates = cv_result.get_candidates(cv_result.plan.tasks[0])
    assert tests["model"].tolist() == ["ridge", "lda"]
    assert tests["observed"].tolist() == [cv_result.get_score(candidate) for candidate in candidates]
    null_scores = result.tables["null_scores"]["value"].to_numpy().reshape(3, 19)[1:]
    assert np.corrcoef(null_scores)[0, 1] > 0.4
    assert null_scores.mean() == pytest.approx(0.5, abs=0.05)
    expected = [compute_p_value(observed, null_scores.max(axis=0)) for observed in tests["observed"]]
    assert tests["p_adjusted"].tolist() == expected


def test_null_distribution_includes_leakage():
    windows = make_windows(n_subjects=1, n_trials=20, n_channels=12)
    statistics = {"permutations": 9, "ridge_test": True}
    tests = cross_validate_and_permute(windows, "shuffled", "knn", statistics=statistics).tables["tests"]
    assert tests["model"].tolist() == ["knn", "ridge"]
    assert (tests["null_mean"] > 0.65).all()


def test_requested_model_without_permutations_gets_time_estimate():
    cv_result = run_cross_validation(make_windows(), models="lda,knn", statistics={"models": "knn"})
    cv_result = replace(cv_result, seconds=dict.fromkeys(cv_result.seconds, 144.0))
    finding = run_permutation_tests(cv_result, SCHEDULER).findings[-1]
    assert finding.code == "permutation_test_not_run"
    assert "knn as well, add permutations=1000" in finding.message
    assert "40 hours of CPU time" in finding.message


def test_model_failure_under_permutation_preserves_other_results():
    class FailingClassifier(DummyClassifier):
        should_fail = False

        def fit(self, X, y):
            assert not self.should_fail
            return super().fit(X, y)

    cv_result = run_cross_validation(
        make_windows(),
        models="custom",
        estimators={"custom": FailingClassifier()},
        statistics={"permutations": 2},
    )
    FailingClassifier.should_fail = True
    result = run_permutation_tests(cv_result, SCHEDULER)
    assert [failure.model for failure in result.failures] == ["custom"]
    assert result.tables["tests"][["model", "method"]].to_numpy().tolist() == [["custom", "none"]]
    assert "does not fail on permuted labels" in result.findings[0].details["hint"]


@pytest.mark.parametrize(
    ("statistics", "message"),
    [
        ({"tasks": "faces"}, "Unknown task in statistics.tasks 'faces'"),
        ({"models": "lad"}, "Did you mean 'lda'"),
        ({"sensitivity": {"svm": {"C": [1]}}}, "statistics.sensitivity"),
        ({"sensitivity": {"svm-rbf": {"cost": [1]}}}, "Unknown parameter of svm-rbf"),
        ({"sensitivity": {"svm-rbf": {"C": [1, -1]}}}, "'C' parameter"),
    ],
)
def test_invalid_settings_are_rejected(statistics, message):
    with pytest.raises(InputError, match=message):
        check_statistics_settings(Study(statistics=statistics))


@pytest.mark.parametrize("effect", [0, 4])
def test_early_stopping_applies_only_without_effect(effect):
    windows = make_windows(effect=effect, seed=1)
    statistics = {"permutations": 24, "ridge_test": True}
    models = {"names": "lda,knn", "headline": "knn"}
    full, sequential = (
        run_permutation_tests(run_study(windows, models=models, statistics=statistics | extra), SCHEDULER)
        for extra in ({}, {"stop_after": 2})
    )
    tests = sequential.tables["tests"].set_index("model")
    assert tests.loc["ridge"].equals(full.tables["tests"].set_index("model").loc["ridge"])
    assert not any("too few permutations" in finding.message for finding in sequential.findings)
    for model, row in tests.drop(index="ridge").iterrows():
        full_scores = full.tables["null_scores"].query(f"model == '{model}'")["value"]
        sequential_scores = sequential.tables["null_scores"].query(f"model == '{model}'")["value"]
        assert sequential_scores.tolist() == full_scores.tolist()[: row["permutations"]]
        assert (len(sequential_scores) == 24) == bool(effect)
        exceedance_indices = np.flatnonzero(full_scores >= row["observed"] - 1e-9)
        assert row["p"] == pytest.approx(1 / 25 if effect else 2 / (exceedance_indices[1] + 1))
