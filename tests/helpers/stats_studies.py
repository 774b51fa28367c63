"""Small simulated feature tables for the statistics tests, and their cross-validation."""

import numpy as np
import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.selection import select_models
from eegfold.evaluation.cross_validation import cross_validate
from eegfold.evaluation.planning import make_plan
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.scheduler import FitScheduler

SCHEDULER = FitScheduler(ExecutionContext(Executor(jobs=1)))
BANDS = ("theta", "alpha", "beta")


def make_windows(
    n_subjects=4,
    n_trials=12,
    n_classes=2,
    label_level="trial",
    effect=0.0,
    n_channels=2,
    extra_identities=(),
    seed=0,
):
    """Simulate three windows per trial and three trials per block, with the effect in ``E0_alpha``."""
    rng = np.random.default_rng(seed)
    trial = np.arange(n_subjects * n_trials)
    codes = {"subject": trial // n_trials, "block": trial // 3, "trial": trial, "stimulus": trial % n_trials}
    labels = codes[label_level] % n_classes
    if label_level == "trial":
        labels = rng.permuted(labels.reshape(n_subjects, -1), axis=1).ravel()
    columns = pd.DataFrame(
        {"name": f"E{index}_{band}", "channel": f"E{index}", "band": band, "kind": "de"}
        for index in range(n_channels)
        for band in BANDS
    )
    trial_means = rng.normal(0, 0.7, (len(trial), len(columns)))
    trial_means[:, 1] += effect * labels
    identities = ["subject", "trial", label_level, *extra_identities]
    trials = pd.DataFrame({identity: codes[identity] for identity in identities})
    trials["label"] = np.array(list("abcd"))[labels]
    features = rng.normal(trial_means.repeat(3, axis=0) + 5).astype(np.float32)
    return Windows(features, normalize_metadata(trials.loc[trials.index.repeat(3)]), columns)


def run_cross_validation(windows, protocols="trial", models="lda", estimators=None, params=None, **sections):
    """Cross-validate ``windows``. ``sections`` are further sections of the study."""
    defaults = {"evaluation": {"protocols": protocols}, "models": {"names": models, "params": params or {}}}
    return run_study(windows, estimators, **defaults | sections)


def run_study(windows, estimators=None, **sections):
    """Cross-validate ``windows`` with the study that ``sections`` define, by default under ``trial``."""
    study = Study(**{"evaluation": {"protocols": "trial"}} | sections)
    return cross_validate(make_plan(windows, study, select_models(study.models, estimators or {})), SCHEDULER)
