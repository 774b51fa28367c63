"""The hyperparameter sensitivity analysis."""

from helpers.stats_studies import SCHEDULER, make_windows, run_cross_validation

from eegfold.stats.analysis import run_statistics


def test_grid_point_equals_run_with_same_hyperparameters():
    windows = make_windows(effect=1)
    param_grids = {"knn": {"n_neighbors": [1, 15]}, "svm-rbf": {"C": [1]}}
    cv_result = run_cross_validation(windows, models="knn", statistics={"sensitivity": param_grids})
    result = run_statistics(cv_result, SCHEDULER)
    table = result.tables["sensitivity"].set_index(["setting", "level"])
    assert len(table) == 4
    for n_neighbors in (1, 15):
        expected = run_cross_validation(windows, models="knn", params={"knn": {"n_neighbors": n_neighbors}})
        for level, value in expected.scores.query("metric == 'f1_macro'")[["level", "value"]].to_numpy():
            assert table.loc[(f"n_neighbors={n_neighbors}", level), "f1_macro"] == value
    assert result.findings[-1].code == "sensitivity_grid_skipped"
    assert "svm-rbf was skipped" in result.findings[-1].message
