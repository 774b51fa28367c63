"""Planning and cross-validating a run."""

import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_tables import make_feature_table

import eegfold
from eegfold.config.study import Study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.selection import select_models
from eegfold.evaluation.cross_validation import cross_validate
from eegfold.evaluation.planning import make_plan
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.scheduler import FitScheduler


def test_null_data_scores_chance_under_leave_one_out():
    study = Study(evaluation={"protocols": "trial:each"}, models={"names": "lda,logreg", "headline": "lda"})
    models = select_models(study.models, {})
    trials = np.arange(30).repeat(2)
    metadata = normalize_metadata(pd.DataFrame({"trial": trials, "label": trials % 2}))
    columns = pd.DataFrame({"name": list("abcdefghijkl"), "channel": None, "band": None, "kind": None})
    scheduler = FitScheduler(ExecutionContext(Executor(jobs=1)))
    score_tables = []
    for seed in range(16):
        features = np.random.default_rng(seed).normal(size=(60, 12)).astype(np.float32)
        plan = make_plan(Windows(features, metadata, columns), study, models)
        score_tables.append(cross_validate(plan, scheduler).scores)
    means = pd.concat(score_tables).groupby(["model", "metric"])[["value", "chance"]].mean()
    means = means.drop("kappa", level="metric")
    assert means["value"].to_numpy() == pytest.approx(means["chance"].to_numpy(), abs=0.08)


def test_protocol_findings_identify_their_task_and_protocol():
    windows = eegfold.load(make_feature_table().eval("stop = start + 4"))
    study = Study(evaluation={"protocols": "trial,subject"}, models={"names": "lda"})
    plan = make_plan(windows, study, select_models(study.models, {}))
    assert [(finding.code, finding.details) for finding in plan.findings] == [
        (code, {"task": "label", "protocol": "trial"})
        for code in ("contiguous_folds", "training_windows_purged", "training_rebalanced")
    ]
