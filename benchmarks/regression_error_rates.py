"""Measure false claims, power and CI coverage of the regression headline.

    python benchmarks/regression_error_rates.py [--studies 200] [--models ridge] [--null-only] [DESIGN ...]

``--models default`` uses the default headline model. The true score is that of the model, fitted on the whole
study, on new subjects and stimuli. A claim is p ≤ 0.05 or a CI that is better than the training mean.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from eegfold.config.study import Study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.regressors import DEFAULT_REGRESSORS
from eegfold.estimators.selection import select_models
from eegfold.evaluation.cross_validation import CVResult, cross_validate
from eegfold.evaluation.planning import make_plan
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.scheduler import FitScheduler
from eegfold.results.conclusion import attach_test, is_significant
from eegfold.results.records import Headline
from eegfold.stats.significance import run_permutation_tests

N_FEATURES = 24
N_WINDOWS_PER_TRIAL = 2
N_HOLDOUT_SUBJECTS = 400


@dataclass(frozen=True)
class Design:
    """A simulated study. ``variances`` gives the target's variance for each of its sources."""

    n_subjects: int
    n_trials: int
    protocol: str
    variances: dict[str, float]


DESIGNS = {
    "age": Design(40, 4, "subject", {"subject": 1}),
    "reaction-time": Design(12, 24, "subject", {"subject": 1, "trial": 1}),
    "rating": Design(12, 20, "subject-stimulus", {"subject": 0.5, "stimulus": 0.5, "trial": 0.5}),
    "drift": Design(12, 40, "subject", {"subject": 1, "drift": 1}),
}


def simulate_windows(
    design: Design, effect: float, rng: np.random.Generator, *, holdout: bool = False
) -> Windows:
    """Simulate a study whose features and target have offsets from the same sources, which are unrelated."""
    trials = np.arange(design.n_subjects * design.n_trials)
    codes = {"subject": trials // design.n_trials, "trial": trials}
    if "stimulus" in design.variances:
        codes["stimulus"] = trials if holdout else trials % design.n_trials

    def draw_source(name: str, n_columns: int) -> np.ndarray:
        if name != "drift":
            return rng.normal(size=(codes[name].max() + 1, n_columns))[codes[name]]
        noise = rng.normal(size=(design.n_subjects, design.n_trials, n_columns))
        return lfilter([0.6], [1, -0.8], noise, axis=1).reshape(len(trials), n_columns)

    targets = sum(np.sqrt(variance) * draw_source(name, 1) for name, variance in design.variances.items())
    means = 0.7 * sum(draw_source(name, N_FEATURES) for name in dict.fromkeys([*design.variances, "trial"]))
    means[:, :4] += effect * targets
    features = rng.normal(means.repeat(N_WINDOWS_PER_TRIAL, axis=0)).astype(np.float32)
    metadata = pd.DataFrame(codes | {"y": targets[:, 0]}).loc[trials.repeat(N_WINDOWS_PER_TRIAL)]
    names = [f"f{index}" for index in range(N_FEATURES)]
    columns = pd.DataFrame({"name": names, "channel": None, "band": None, "kind": None})
    return Windows(features, normalize_metadata(metadata), columns)


def compute_headline(windows: Windows, study: Study) -> tuple[CVResult, Headline]:
    """Cross-validate and test the one task of ``study``, without the audit, which can only block a claim."""
    scheduler = FitScheduler(ExecutionContext(Executor(jobs=1)))
    models = select_models(study.models, {}, has_signals=False, is_regression=study.is_regression)
    cv_result = cross_validate(make_plan(windows, study, models), scheduler)
    [task] = cv_result.plan.tasks
    analysis = run_permutation_tests(cv_result, scheduler)
    headline = cv_result.make_headline(task)
    return cv_result, attach_test(headline, task.name, analysis.tables["tests"], analysis.findings)


def evaluate_study(design: Design, effect: float, seed: int, model: str = "ridge") -> dict[str, float]:
    """Simulate and analyse one study, and compare its headline with the true score."""
    rng = np.random.default_rng([seed, round(100 * effect)])
    study = Study(
        tasks={"y": {"target": "y"}},
        evaluation={"protocols": design.protocol, "seed": seed},
        models={"names": DEFAULT_REGRESSORS[0] if model == "default" else model},
    )
    cv_result, headline = compute_headline(simulate_windows(design, effect, rng), study)
    [task] = cv_result.plan.tasks

    job = cv_result.find_best(task).job
    holdout = simulate_windows(replace(design, n_subjects=N_HOLDOUT_SUBJECTS), effect, rng, holdout=True)
    predicted = job.pipeline.fit(job.windows).predict_scores(job.pipeline.transform(holdout))[:, 0]
    values = np.stack([holdout.rows["y"], predicted]) - task.groups.targets.mean()
    values = values.reshape(2, N_HOLDOUT_SUBJECTS, design.n_trials, -1).mean(axis=3)
    subject_means = values.mean(axis=2, keepdims=True)
    true, predicted = subject_means if headline.level == "between-subject" else values - subject_means
    true_r2 = 1 - np.sum((true - predicted) ** 2) / np.sum(true**2)
    r = cv_result.scores.set_index(["level", "metric"]).loc[headline.level, "pearson_r"]
    true_r = np.corrcoef(true.ravel(), predicted.ravel())[0, 1] if effect else 0
    return {
        "true R²": true_r2,
        "R²": headline.value,
        "r": r["value"],
        "claim": is_significant(headline.p_value) or headline.ci_low > 0,
        "R² coverage": headline.ci_low <= true_r2 <= headline.ci_high,
        "r coverage": r["ci_low"] <= true_r <= r["ci_high"],
    }


def main() -> None:
    """Print the rates of each design, without and with an effect."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=20_000)
    parser.add_argument("--models", default="ridge")
    parser.add_argument("--null-only", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.studies)
    effects = {"null": 0.0} if options.null_only else {"null": 0.0, "effect": 0.5}
    for name in options.designs:
        rates = {
            label: pd.DataFrame(
                evaluate_study(DESIGNS[name], effect, seed, options.models) for seed in seeds
            ).mean()
            for label, effect in effects.items()
        }
        print(f"\n{name}\n{pd.DataFrame(rates).T.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
