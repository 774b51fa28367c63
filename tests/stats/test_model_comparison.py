"""The paired comparison and the ranking of models."""

import pytest
from helpers.stats_studies import SCHEDULER, make_windows, run_cross_validation
from sklearn.dummy import DummyClassifier

from eegfold.stats.analysis import run_statistics


def test_comparison_distinguishes_worse_model_from_equivalent_model():
    estimators = {"guess": DummyClassifier(strategy="uniform")}
    windows = make_windows(n_trials=30, effect=3)
    cv_result = run_cross_validation(windows, "shuffled,trial", "lda,logreg,guess,dummy", estimators)
    tables = run_statistics(cv_result, SCHEDULER).tables
    equivalent, worse = tables["model_differences"].to_dict("records")
    assert (worse["model"], worse["protocol"]) == ("guess", "trial")
    assert worse["p_adjusted"] == pytest.approx(3 * worse["p"])
    assert worse["p_adjusted"] < 0.001 < 0.05 < equivalent["p_adjusted"]
    assert tables["model_ranks"].query("model == 'guess'")["rank"].tolist() == [3, 3]


def test_comparison_excludes_other_calibrations():
    transfer = {"calibration": ["none", "unlabelled"]}
    cv_result = run_cross_validation(make_windows(), "subject", "lda,knn", transfer=transfer)
    tables = run_statistics(cv_result, SCHEDULER).tables
    for name in ("model_differences", "model_ranks"):
        assert set(tables[name]["calibration"]) == {"none"}
