"""The fit scheduler, through ``eegfold.run``."""

import gc
import logging
import os
import subprocess
import sys

import pandas as pd
import pytest
from helpers.synthetic_tables import make_feature_table
from sklearn.dummy import DummyClassifier

import eegfold
from eegfold.execution import scheduler
from eegfold.execution.executor import Executor
from eegfold.utils import memory


def test_scores_depend_on_the_seed_but_not_on_jobs():
    table = make_feature_table(effect=1)
    options = {"models": "logreg,knn,extra-trees,lightgbm,xgboost,dummy", "protocols": "shuffled,subject"}
    options |= {"folds": 3}
    serial, parallel = (eegfold.run(table, jobs=jobs, seed=3, **options) for jobs in (1, 2))
    for name in ("scores", "predictions", "tests"):
        pd.testing.assert_frame_equal(getattr(serial, name), getattr(parallel, name), check_exact=True)
    assert not eegfold.run(table, jobs=1, seed=4, **options).scores.equals(serial.scores)


@pytest.mark.parametrize("jobs", [1, 2])
def test_failing_model_is_logged_with_its_traceback_and_others_are_kept(caplog, jobs):
    class Broken(DummyClassifier):
        def fit(self, X, y):
            raise ArithmeticError("no")

    with caplog.at_level(logging.DEBUG, logger="eegfold"):
        results = eegfold.run(make_feature_table(), models=["lda", Broken()], protocols="subject", jobs=jobs)
    assert set(results.scores["model"]) == {"lda"}
    failures = [(failure.model, failure.error) for failure in results.record.failures]
    assert failures == [("Broken", "ArithmeticError: no")]
    assert 'raise ArithmeticError("no")' in caplog.text
    assert "Fitting: 10 fits" in caplog.text


@pytest.mark.skipif(Executor().n_local_workers < 2, reason="needs two local workers")
def test_crashing_model_is_named_and_others_are_kept():
    class Crashing(DummyClassifier):
        def fit(self, X, y):
            os._exit(139)

    results = eegfold.run(make_feature_table(), models=[Crashing(), "lda"], protocols="subject", jobs=2)
    assert set(results.scores["model"]) == {"lda"}
    [failure] = results.record.failures
    assert failure.model == "Crashing"
    assert failure.error == "the worker exited with status 139. Reduce jobs= (now 2)."


def test_pytorch_is_never_imported_in_the_process_of_classical_models(tmp_path):
    pytest.importorskip("torch")
    make_feature_table(effect=5).to_csv(tmp_path / "table.csv", index=False)
    script = (
        "import sys, eegfold\n"
        "results = eegfold.run('table.csv', models='cnn,lightgbm', protocols='subject', folds=2, jobs=1)\n"
        "print(sorted(set(results.scores['model'])), 'lightgbm' in sys.modules, 'torch' in sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert process.stdout.strip() == "['cnn', 'lightgbm'] True False"


def test_memory_mapped_features_give_the_same_results_and_leave_no_files(monkeypatch, tmp_path):
    options = {"models": "lda,ridge,stimulus-probe", "protocols": "subject", "jobs": 2}
    table = make_feature_table(effect=1, labels="stimulus")
    expected = eegfold.run(table, **options)
    monkeypatch.setattr("eegfold.api.preparation._MIN_MEMMAP_BYTES", 0)
    monkeypatch.setattr("eegfold.execution.shared_arrays._MIN_MEMMAP_BYTES", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    results = eegfold.run(table, **options)
    pd.testing.assert_frame_equal(results.predictions, expected.predictions, atol=1e-5)
    assert results.findings == expected.findings
    gc.collect()
    assert list(tmp_path.glob("eegfold-*")) == []


def test_worker_count_is_limited_by_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 4e9)
    worker_counts = [
        memory.limit_workers_to_memory(8, task_bytes, "", "") for task_bytes in (1e6, 1e9, 3.9e9)
    ]
    assert worker_counts == [8, 3, 1]


def test_task_larger_than_the_memory_is_rejected(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1e4)
    monkeypatch.setattr(scheduler, "fit_and_predict", None)
    with pytest.raises(
        eegfold.InputError, match=r"One fit of 'lda' needs about .* GB are available. Remove it"
    ):
        eegfold.run(make_feature_table(), models="lda", jobs=1)
    manifest = eegfold.Simulation(subjects=1, trials_per_class=2).write(tmp_path)
    with pytest.raises(eegfold.InputError, match=r"simulated-0.* needs about .* Split the recording"):
        eegfold.load(tmp_path, manifest=manifest)


def test_long_run_prints_its_estimate_before_fitting(monkeypatch, capsys):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(scheduler, "fit_and_predict", raise_interrupt)
    table = make_feature_table(n_subjects=40, n_trials=100, n_windows=50)
    with pytest.raises(KeyboardInterrupt):
        eegfold.run(table, models="svm-rbf", protocols="subject", folds="each", jobs=1)
    assert capsys.readouterr().err.startswith("Fitting: 40 fits: roughly ")
