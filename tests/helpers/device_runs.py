"""Fits that the tests compare between devices and backends. Worker processes import this module."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from helpers.synthetic_tables import make_windows_with_all_identities

from eegfold.config.study import Study
from eegfold.containers.split import Split
from eegfold.estimators.registry import MODELS
from eegfold.execution.fitting import fit_and_predict
from eegfold.execution.jobs import FitJob
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer

SIMULATED_GPU = "cpu:0"
"""eegfold treats this device as a GPU, and PyTorch as the CPU."""


def make_jobs(model_name, device, n_jobs=2, study=None, balanced=True, **params):
    """Return jobs with the true and with random labels, three imbalanced classes, and unequal splits.

    The third split lacks a class in training under the true labels, and the fourth has no validation rows.
    """
    windows = make_windows_with_all_identities()
    codes = np.minimum(windows.rows["stimulus"].cat.codes.to_numpy() % 4, 2)
    rows = windows.rows.assign(label=codes.astype(str)).astype({"label": "category"})
    features = windows.features * np.arange(1, 13, dtype=np.float32) + 50
    windows = replace(windows, rows=rows, features=features, signals=None)
    indices = np.arange(len(windows), dtype=np.int32)
    splits = [
        Split(indices[32:], indices[:32]),
        Split(indices[:90], indices[96:]),
        Split(indices[:96][codes[:96] != 1], indices[96:101]),
        Split(indices[:32], indices[32:]),
    ]
    params = {"max_epochs": 6, "patience": 1, "learning_rate": 0.01} | params
    model = MODELS[model_name].override_params(params)
    trainer = Trainer(model, PROTOCOLS["subject"], balanced=balanced, seed=3, device=device)
    job, rng = FitJob(DecodingPipeline(study or Study(), trainer), windows, splits), np.random.default_rng(0)
    return [job, *(replace(job, labels=rng.permutation(codes)) for _ in range(n_jobs - 1))]


def compute_scores(jobs):
    """Fit ``jobs`` in this process, and return the scores of all their test rows."""
    fits = [(split, job.labels) for job in jobs for split in job.splits]
    result = fit_and_predict({"digest": jobs[0].windows}, "digest", jobs[0].pipeline, fits)
    assert result.error is None, result.error
    return result.scores


def compute_fused_scores(jobs):
    """Like ``compute_scores``, with the fused kernel on any device. There is no fallback."""
    from eegfold.estimators.neural import fused_backend, stack_training

    def select_backend(*arguments):
        backend = fused_backend.make_fused_backend(*arguments)
        stack_training._check_backend(backend, stack_training._MatrixBackend(*arguments))
        return backend

    with patch.object(stack_training, "_select_backend", select_backend):
        return compute_scores(jobs)


def compute_fused_scores_in_small_blocks(jobs):
    """Like ``compute_fused_scores``, dividing even small batches and tables into several blocks."""
    from eegfold.estimators.neural import fused_backend

    with (
        patch.object(fused_backend, "_FEATURES_PER_CHUNK", 8),
        patch.dict(fused_backend._LAUNCH_OPTIONS, ROW_BLOCK=32),
    ):
        return compute_fused_scores(jobs)
