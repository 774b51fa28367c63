"""The code that trains networks on a GPU, run on the CPU and compared with ordinary fits."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from helpers.device_runs import SIMULATED_GPU, compute_fused_scores_in_small_blocks, compute_scores, make_jobs

from eegfold.config.study import Study
from eegfold.execution import batches, device_fitting
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.local_backend import stop_pool
from eegfold.execution.scheduler import FitScheduler

pytest.importorskip("torch")

from eegfold.estimators.neural import table_training


@pytest.mark.parametrize(
    ("model_name", "options"),
    [
        ("cnn", {}),
        ("dnn", {"balanced": False, "batch_size": 40}),
        ("cnn", {"study": Study.model_validate({"transfer": {"pooling": "causal"}}), "hidden": []}),
    ],
)
def test_shared_table_gives_the_scores_of_ordinary_fits(model_name, options):
    jobs = make_jobs(model_name, SIMULATED_GPU, **options)
    assert jobs[0].uses_shared_table
    expected = compute_scores(make_jobs(model_name, "cpu", **options))
    np.testing.assert_allclose(compute_scores(jobs), expected, atol=1e-4)


def test_table_is_transferred_once_and_stack_size_does_not_affect_scores(monkeypatch):
    jobs = make_jobs("dnn", SIMULATED_GPU)
    expected = compute_scores(jobs)
    monkeypatch.delattr(table_training, "make_table")
    monkeypatch.setattr(table_training, "_MAX_VALUES_PER_STACK", 1)
    np.testing.assert_allclose(compute_scores(jobs), expected, atol=1e-5)


def test_tuned_and_adjusted_fits_do_not_share_a_table():
    [job] = make_jobs("cnn", "cuda", n_jobs=1)
    trainer = replace(job.pipeline.trainer, param_grid={"dropout": [0, 0.5]})
    windows = replace(job.windows, covariates=pd.DataFrame({"age": np.arange(len(job.windows))}))
    assert job.uses_shared_table
    assert not replace(job, pipeline=replace(job.pipeline, trainer=trainer)).uses_shared_table
    assert not replace(job, windows=windows).uses_shared_table
    assert not make_jobs("cnn", "auto")[0].uses_shared_table


def test_scheduler_assembles_planned_batches_and_reports_a_failed_one(monkeypatch):
    monkeypatch.setattr(batches, "_MAX_SHARED_TABLE_FITS", 5)
    monkeypatch.setattr(device_fitting, "_MIN_FITS_PER_TASK", 1)
    jobs = make_jobs("cnn", SIMULATED_GPU, n_jobs=3)
    [invalid_job] = make_jobs("dnn", SIMULATED_GPU, n_jobs=1, batch_size=0)
    results = dict(FitScheduler(ExecutionContext(Executor(jobs=1))).run_jobs([*jobs, invalid_job]))
    scores = np.concatenate([results[index].scores for index in range(3)])
    np.testing.assert_allclose(scores, compute_scores(make_jobs("cnn", "cpu", n_jobs=3)), atol=1e-4)
    assert "ZeroDivisionError" in results[3].error


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_fused_kernel_gives_the_scores_of_matrix_products_in_the_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # It must be set before Triton is imported.
    try:
        cases = [("cnn", 1, {"filters": 5, "hidden": [9, 7]}), ("dnn", 2, {"hidden": 20})]
        for model_name, n_splits, params in cases:
            options = {"n_jobs": 1, "max_epochs": 2, "batch_size": 40, "weight_decay": 0.01} | params
            [job] = make_jobs(model_name, SIMULATED_GPU, **options)
            jobs = [replace(job, splits=job.splits[:n_splits])]
            task = WorkerTask("Test", (jobs,))
            scores = Executor(jobs=1).run_task(
                compute_fused_scores_in_small_blocks, task, isolate="interpreter"
            )
            np.testing.assert_allclose(scores, compute_scores(jobs), atol=1e-4)
    finally:
        stop_pool("interpreter")
