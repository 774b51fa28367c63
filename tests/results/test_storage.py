import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_tables import make_feature_table

import eegfold
from eegfold.api.run import regenerate_report
from eegfold.results.migrations import migrate_run_record
from eegfold.results.records import ModelRecord, RunRecord

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
"""Files written by earlier releases. They are never regenerated."""


def test_result_directory_round_trips_and_its_study_repeats_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_feature_table(effect=2).to_csv("table.csv", index=False)
    results = eegfold.run("table.csv", "out", models="lda,knn", settings={"tasks": {"=1+1": {}}})
    loaded = eegfold.load_results(folder="out")
    for name in ("scores", "predictions"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(results, name), check_exact=True)
    assert (loaded.record, loaded.findings, loaded.study) == (results.record, results.findings, results.study)
    assert loaded.analyses.keys() == results.analyses.keys()
    assert "\n'=1+1," in (tmp_path / "out" / "scores.csv").read_text()
    monkeypatch.chdir(tmp_path.parent)
    assert eegfold.run(tmp_path / "out" / "study.toml").scores.equals(results.scores)


def test_numpy_and_none_hyperparameters_are_stored(tmp_path):
    settings = {"models.tune": {"tree": {"max_depth": [np.int64(2), None]}}}
    results = eegfold.run(
        make_feature_table(), tmp_path, models="tree", protocols="subject", settings=settings
    )
    assert not results.record.failures
    assert eegfold.load_results(tmp_path).study.models.tune == {"tree": {"max_depth": [2, "none"]}}


def test_edited_figure_stops_the_next_run_before_any_file_is_replaced(tmp_path):
    eegfold.run(make_feature_table(), tmp_path, models="lda", protocols="subject")
    next((tmp_path / "figures").iterdir()).write_text("mine")
    contents = {file: file.read_bytes() for file in tmp_path.rglob("*.*") if file.is_file()}
    with pytest.raises(eegfold.InputError, match="edited since"):
        eegfold.run(make_feature_table(), tmp_path, models="lda", protocols="trial")
    assert {file: file.read_bytes() for file in contents} == contents


def test_later_format_version_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(eegfold.InputError, match=r"format version 99.*Upgrade"):
        eegfold.load_results(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_result_directory_opens_whole(tmp_path, version):
    """The fixture is a run on one simulated recording of each of three subjects."""
    directory = shutil.copytree(STORED_DIRECTORY / f"results-{version}", tmp_path / "results")
    results = eegfold.load_results(directory)
    assert (results.study.evaluation.seed, results.study.windows.length) == (7, 1)
    assert results.headline.protocol == "subject-stimulus"
    assert results.ladder().loc["subject-stimulus", "lda"] == pytest.approx(results.headline.value)
    assert results.headline.leaky_reference.protocol == "shuffled"
    assert results.get_task().label_levels == ("trial", "stimulus")
    assert results.record.models["lda"].registry_name == "lda"
    assert results.predictions.groupby("protocol").size().nunique() == 1
    assert results.tests["permutations"].tolist() == [1000]
    assert [quality.recording for quality in results.quality] == [
        f"simulated-0{n}_raw.fif" for n in (1, 2, 3)
    ]
    assert {"audit", "erp", "importance", "null_scores"} <= results.analyses.keys()
    assert results.findings
    regenerate_report(directory)
    assert f"{results.headline.value:.1%}" in (directory / "report.html").read_text("utf-8")


def test_version_1_record_of_a_user_estimator_is_migrated():
    record = json.loads((STORED_DIRECTORY / "results-1" / "run.json").read_bytes())
    summary = "Pipeline(steps=[('csp', CSP()), ('svc', SVC(class_weight={0: 1, 1: 3}))])"
    record["models"] = {"mine": {"summary": f"{summary} on the cleaned signals"}}
    assert RunRecord.model_validate(migrate_run_record(record)).models == {
        "mine": ModelRecord(summary=summary, input_type="signals", params={"class_weight": "{0: 1, 1: 3}"})
    }
