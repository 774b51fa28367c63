"""Feature tables with one informative feature, and the explanation stage without the rest of a run."""

import numpy as np
import pandas as pd

from eegfold.api.loading import make_windows, resolve_study
from eegfold.api.request import Request
from eegfold.estimators.selection import select_models
from eegfold.evaluation.cross_validation import cross_validate
from eegfold.evaluation.planning import make_plan
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.scheduler import FitScheduler
from eegfold.explanation.analysis import run_explanation

FEATURE_NAMES = [
    f"{channel}_{band}" for channel in ("Fz", "C3", "P3", "O2") for band in ("theta", "alpha", "beta")
]


def make_table(
    n_classes=2, effect=2.5, n_trials=60, n_windows=3, names=FEATURE_NAMES, informative="P3_alpha", seed=0
):
    """Simulate six subjects with trial fingerprints. The feature ``informative`` increases with the class."""
    rng = np.random.default_rng(seed)
    trial = np.arange(n_trials).repeat(n_windows)
    noise = rng.normal(size=(len(trial), len(names)))
    fingerprints = 0.5 * rng.normal(size=(n_trials, len(names)))
    table = pd.DataFrame(noise + fingerprints[trial], columns=names)
    class_codes = trial % n_classes
    table[informative] += effect * class_codes
    return table.assign(
        label=[f"c{code}" for code in class_codes], trial=trial, subject=trial * 6 // n_trials
    )


def make_serial_scheduler():
    return FitScheduler(ExecutionContext(Executor(jobs=1)))


def cross_validate_table(table, models="lda", protocols="trial", settings=None, **options):
    """Cross-validate ``table`` with the options of ``eegfold.run``."""
    options |= {"models": models, "protocols": protocols, "settings": settings, "jobs": 1}
    request = Request.from_arguments(table, options)
    source = request.read_source()
    study, findings = resolve_study(source, request.study)
    windows = make_windows(source, study, findings, ExecutionContext(), signals=False)
    plan = make_plan(windows, study, select_models(study.models, request.estimators))
    return cross_validate(plan, make_serial_scheduler())


def explain_table(table, *args, **options):
    """Cross-validate ``table`` and run the explanation stage."""
    return run_explanation(cross_validate_table(table, *args, **options), make_serial_scheduler())


def get_top_group(importances, kind):
    """Get the row of the most important ``"band"`` or ``"channel"``."""
    return importances[importances["by"] == kind].nlargest(1, "importance").iloc[0]
