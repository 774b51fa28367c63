"""Result directories of format version 3 must open whole in every later release.

Never regenerate them. They are default runs on one simulated recording of each of four subjects.
"""

import shutil
from pathlib import Path

import pytest

import eegfold
from eegfold.api.run import regenerate_report

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def open_and_render(name, tmp_path):
    """Load a copy of a stored directory, check what all of them hold, and return it with its new report."""
    directory = shutil.copytree(STORED_DIRECTORY / name, tmp_path / "results")
    results = eegfold.load_results(directory)
    assert results.analyses.keys() == {path.stem for path in directory.glob("analyses/*.parquet")}
    assert (results.headline.model, results.headline.protocol) == ("auto", "subject")
    assert results.study.evaluation.seed == 7
    assert results.tests["permutations"].iloc[0] == 1000
    assert [quality.recording for quality in results.quality] == [
        f"simulated-0{n}_raw.fif" for n in (1, 2, 3, 4)
    ]
    assert results.findings
    regenerate_report(directory)
    return results, (directory / "report.html").read_text("utf-8")


def test_version_3_directory_with_a_search_opens_whole(tmp_path):
    results, html = open_and_render("results-3", tmp_path)
    assert results.headline.value == pytest.approx(0.9375)
    assert results.headline.search.selected == {"windows.length": "1"}
    assert {"search", "headline_predictions", "reliability", "views"} <= results.analyses.keys()
    assert f"{results.headline.value:.1%}" in html
    assert "windows.length" in html


def test_version_3_regression_directory_with_covariates_opens_whole(tmp_path):
    results, html = open_and_render("results-3-regression", tmp_path)
    assert (results.headline.metric, results.headline.level) == ("r2", "within-subject")
    assert results.headline.value == pytest.approx(0.664909, abs=1e-6)
    assert results.study.evaluation.covariates == ("fatigue",)
    assert {"r2", "mae", "pearson_r"} <= set(results.scores["metric"])
    assert f"{results.headline.value:.3f}" in html
    assert "adjusted for fatigue" in html
