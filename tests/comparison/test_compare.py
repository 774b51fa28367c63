"""The comparison of finished runs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.stats_studies import make_windows
from scipy import stats

import eegfold
from eegfold.comparison.pooling import pool_estimates

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def run_study(windows, channels, protocols="subject"):
    settings = {"audit.enabled": False, "explain.importance": False, "features.channels": channels}
    settings |= {"statistics.follow_up": False}
    return eegfold.run(windows, models="lda", protocols=protocols, settings=settings, jobs=1, progress=False)


def compute_subject_accuracies(results):
    trials = results.predictions.groupby(["subject", "trial", "label"], observed=True)["score_b"].mean()
    is_correct = (trials > 0.5) == (trials.index.get_level_values("label") == "b")
    return is_correct.groupby("subject", observed=True).mean()


@pytest.fixture(scope="module")
def runs():
    return [
        run_study(make_windows(6, effect=2, seed=seed), channel)
        for seed in (0, 1)
        for channel in ("E1", "E0")
    ]


def test_difference_is_paired_over_the_common_subjects(runs):
    fewer = run_study(make_windows(6, effect=2).take(np.arange(36, 216)), "E0")
    comparison = eegfold.compare(runs[0], fewer)
    differences = (compute_subject_accuracies(fewer) - compute_subject_accuracies(runs[0])).dropna()
    [row] = comparison.differences.itertuples()
    # The variance is doubled for the dependence between folds.
    expected = stats.t.interval(0.95, 4, differences.mean(), np.sqrt(2) * stats.sem(differences))
    assert (row.n_groups, row.difference) == (5, pytest.approx(differences.mean()))
    assert (row.ci_low, row.ci_high) == pytest.approx(expected)
    assert "trials_differ" in [finding.code for finding in comparison.findings]


def test_different_protocols_are_reported(runs):
    comparison = eegfold.compare(
        runs[1], run_study(make_windows(6, effect=2), "E0", "trial"), metric="roc_auc"
    )
    assert comparison.differences.loc[0, ["groups", "metric"]].tolist() == ["subjects", "roc_auc"]
    assert "protocols_differ" in [finding.code for finding in comparison.findings]


def test_data_sets_with_the_same_subject_names_are_pooled_and_not_paired(runs, tmp_path):
    comparison = eegfold.compare(runs, out=tmp_path)
    expected = [runs[index + 1].headline.value - runs[index].headline.value for index in (0, 2)]
    forest = pd.read_csv(tmp_path / "forest.csv")
    assert comparison.differences["difference"].tolist() == pytest.approx(expected)
    assert forest["is_pooled"].tolist() == [False, False, True]
    assert min(expected) <= forest["effect"].iloc[2] <= max(expected)
    assert "Forest plot" in (tmp_path / "report.html").read_text()
    assert eegfold.compare(runs[1], runs[3]).forest["contrast"].unique().tolist() == ["score minus chance"]


def test_pooling_equally_precise_estimates_is_a_t_test():
    effects = np.array([0.1, 0.3, -0.05, 0.2])
    pooled = pool_estimates(
        pd.DataFrame({"effect": effects, "ci_low": effects - 0.05, "ci_high": effects + 0.05})
    )
    expected = stats.ttest_1samp(effects, 0)
    assert pooled["p"] == pytest.approx(expected.pvalue)
    assert (pooled["ci_low"], pooled["ci_high"]) == pytest.approx(tuple(expected.confidence_interval()))


def test_command_compares_earlier_versions(run_command):
    first, second = (STORED_DIRECTORY / f"results-{version}" for version in (1, 2))
    status, output, _ = run_command(f"compare {first} {second} {second}")
    assert status == 0
    assert f"{eegfold.load_results(second).headline.value:.1%}" in output
    assert eegfold.compare(second, second).differences.loc[0, ["difference", "p"]].tolist() == [0, 1]
    assert "between 2 and 50" in run_command(f"compare {first}")[2]


def test_different_covariates_are_reported(runs):
    windows = make_windows(6, effect=2)
    windows.rows["age"] = 20.5 + 7 * windows.rows["subject"].cat.codes
    settings = {"audit.enabled": False, "explain.importance": False}
    adjusted = eegfold.run(
        windows,
        models="lda",
        protocols="subject",
        covariates="age",
        settings=settings,
        jobs=1,
        progress=False,
    )
    assert "covariates_differ" in [finding.code for finding in eegfold.compare(runs[0], adjusted).findings]
