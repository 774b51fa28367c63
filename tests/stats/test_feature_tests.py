"""The feature-wise t-tests, compared with SciPy."""

import numpy as np
import pytest
from helpers.stats_studies import make_windows, run_cross_validation
from scipy import stats

from eegfold.stats.feature_tests import run_feature_tests


def compute_test_table(windows):
    task = run_cross_validation(windows, models="dummy").plan.tasks[0]
    return run_feature_tests(task).tables["feature_tests"]


def compute_class_means(windows, identity):
    frame = windows.to_frame().astype(dict.fromkeys(windows.columns["name"], float))
    return frame.groupby(["label", identity], observed=True)[windows.columns["name"]].mean()


def assert_matches_scipy(table, *scipy_results):
    for column, attribute in (("t", "statistic"), ("df", "df"), ("p", "pvalue")):
        expected = np.concatenate([getattr(result, attribute) for result in scipy_results])
        assert table[column].to_numpy() == pytest.approx(expected)
    p_values = np.concatenate([result.pvalue for result in scipy_results])
    assert table["p_adjusted"].to_numpy() == pytest.approx(stats.false_discovery_control(p_values))


@pytest.mark.parametrize("identity", ["trial", "block", "stimulus", "subject"])
def test_welch_test_at_label_level_matches_scipy(identity):
    windows = make_windows(n_subjects=7, label_level=identity, effect=2)
    table = compute_test_table(windows).query("unit == @identity")
    means = compute_class_means(windows, identity)
    first, second = means.loc["a"], means.loc["b"]
    assert_matches_scipy(table, stats.ttest_ind(first, second, equal_var=False))
    assert table.loc[table["p"].idxmin(), ["channel", "band", "test"]].tolist() == ["E0", "alpha", "welch"]
    cohens_d = stats.ttest_ind(first, second).statistic * np.sqrt(1 / len(first) + 1 / len(second))
    hedges_g = cohens_d * (1 - 3 / (4 * (len(first) + len(second)) - 9))
    assert table["effect"].to_numpy() == pytest.approx(hedges_g)


def test_paired_test_uses_only_subjects_with_both_classes():
    windows = make_windows(n_subjects=6, effect=1)
    windows = windows.take(np.flatnonzero((windows.rows["subject"] != "0") | (windows.rows["label"] == "a")))
    table = compute_test_table(windows).query("unit == 'subject'")
    means = compute_class_means(windows, "subject")
    expected = stats.ttest_rel(means.loc["a"].drop("0"), means.loc["b"])
    assert_matches_scipy(table, expected)
    assert table["effect"].to_numpy() == pytest.approx(expected.statistic / np.sqrt(5))


@pytest.mark.parametrize(("n_subjects", "equal_var"), [(2, True), (6, False)])
def test_one_vs_rest_tests_form_one_family(n_subjects, equal_var):
    windows = make_windows(n_subjects, n_classes=3, effect=1)
    means = compute_class_means(windows, "trial")
    expected = [stats.ttest_ind(means.loc[name], means.drop(name), equal_var=equal_var) for name in "abc"]
    assert_matches_scipy(compute_test_table(windows).query("unit == 'trial'"), *expected)


def test_constant_features_are_excluded():
    windows = make_windows()
    windows.features[:, 0] = 0.1
    windows.features[:, 2] = 0
    excluded = set(windows.columns["name"]) - set(compute_test_table(windows)["feature"])
    assert excluded == {"E0_theta", "E0_beta"}
