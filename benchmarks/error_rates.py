"""Measure the false positive rate and power of the headline's p-value, and the coverage of the 95% CIs.

    python benchmarks/error_rates.py [--studies 200] [--first-seed 20000] [--models lda] [DESIGN ...]

``--models default`` names no model, so the default headline and its comparison models run.

Features are simulated directly, and then pass through eegfold's planning, fitting, scoring and testing. The
true score is that of the headline model, fitted on the whole study, on new subjects, stimuli and trials.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from eegfold.config.study import Study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.selection import select_models
from eegfold.evaluation.cross_validation import cross_validate
from eegfold.evaluation.planning import make_plan
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.scheduler import FitScheduler
from eegfold.results.conclusion import attach_test, is_significant
from eegfold.stats.significance import run_permutation_tests

N_FEATURES = 40
N_WINDOWS_PER_TRIAL = 3
N_HOLDOUT_TRIALS = 4000
FINGERPRINT_STDS = {"subject": 0.7, "stimulus": 0.5, "trial": 0.7}
NOISE_STD = 1.0


@dataclass(frozen=True)
class Design:
    """The structure of a simulated study."""

    n_subjects: int
    n_trials: int
    """Per subject. All subjects see the same stimuli, which are known if the protocol holds them out."""
    label_level: str
    protocol: str
    effect: float
    """The distance between the class means at which the true balanced accuracy is about 0.65."""

    @property
    def identities(self) -> list[str]:
        """The identities that are known and have a fingerprint."""
        return [identity for identity in ("subject", "stimulus") if identity in self.protocol] + ["trial"]


DESIGNS = {
    "per-trial": Design(10, 20, label_level="trial", protocol="subject-stimulus", effect=1.3),
    "per-person": Design(20, 10, label_level="subject", protocol="subject-stimulus", effect=1.7),
    "per-stimulus": Design(10, 20, label_level="stimulus", protocol="subject-stimulus", effect=1.5),
    "ten-people": Design(10, 20, label_level="trial", protocol="subject", effect=1.18),
    "one-person": Design(1, 200, label_level="trial", protocol="trial", effect=0.93),
    "few-trials": Design(1, 24, label_level="trial", protocol="trial:each", effect=1.43),
}


def simulate_windows(
    design: Design, effect: float, rng: np.random.Generator, *, holdout: bool = False
) -> Windows:
    """Simulate one study or, if ``holdout``, trials that each have a new subject and a new stimulus."""
    trials = np.arange(N_HOLDOUT_TRIALS if holdout else design.n_subjects * design.n_trials)
    study_codes = {
        "subject": trials // design.n_trials,
        "stimulus": trials % design.n_trials,
        "trial": trials,
    }
    group_codes = {identity: trials if holdout else study_codes[identity] for identity in design.identities}

    label_groups = group_codes[design.label_level]
    group_labels = np.arange(label_groups.max() + 1) % 2
    # Labels that belong to trials are balanced within each subject.
    n_strata = design.n_subjects if design.label_level == "trial" and not holdout else 1
    labels = rng.permuted(group_labels.reshape(n_strata, -1), axis=1).ravel()[label_groups]

    trial_means = np.zeros((len(trials), N_FEATURES))
    for identity, codes in group_codes.items():
        trial_means += rng.normal(0, FINGERPRINT_STDS[identity], (codes.max() + 1, N_FEATURES))[codes]
    trial_means[:, :4] += effect / 2 * labels[:, None]
    features = rng.normal(trial_means.repeat(N_WINDOWS_PER_TRIAL, axis=0), NOISE_STD).astype(np.float32)

    metadata = pd.DataFrame({"label": labels} | ({} if holdout else group_codes))
    metadata = normalize_metadata(metadata.loc[metadata.index.repeat(N_WINDOWS_PER_TRIAL)])
    names = [f"f{index}" for index in range(N_FEATURES)]
    return Windows(
        features, metadata, pd.DataFrame({"name": names, "channel": None, "band": None, "kind": None})
    )


def evaluate_study(design: Design, effect: float, seed: int, models: str = "lda") -> dict[str, float]:
    """Simulate and analyse one study, and compare its results with the true scores."""
    rng = np.random.default_rng([seed, round(100 * effect)])
    names = None if models == "default" else models
    study = Study(evaluation={"protocols": design.protocol, "seed": seed}, models={"names": names})
    scheduler = FitScheduler(ExecutionContext(Executor(jobs=1)))
    plan = make_plan(simulate_windows(design, effect, rng), study, select_models(study.models, {}))
    [task] = plan.tasks
    cv_result = cross_validate(plan, scheduler)
    analysis = run_permutation_tests(cv_result, scheduler)
    headline = attach_test(
        cv_result.make_headline(task), task.name, analysis.tables["tests"], analysis.findings
    )

    true_score = true_auc = 0.5
    if effect:
        holdout = simulate_windows(design, effect, rng, holdout=True)
        window_scores = cv_result.find_best(task).job.pipeline.fit(task.windows).predict_scores(holdout)
        trial_scores = window_scores.reshape(N_HOLDOUT_TRIALS, N_WINDOWS_PER_TRIAL, -1).mean(axis=1)
        labels = holdout.rows["label"].cat.codes.to_numpy()[::N_WINDOWS_PER_TRIAL]
        true_score = np.mean(trial_scores.argmax(axis=1) == labels)
        true_auc = roc_auc_score(labels, trial_scores[:, 1])

    auc = cv_result.scores.set_index(["model", "level", "metric"]).loc[headline.model, "trial", "roc_auc"]
    return {
        "true score": true_score,
        "score": headline.value,
        "p ≤ 0.05": is_significant(headline.p_value),
        "CI above chance": headline.ci_low > 0.5,
        "CI coverage": headline.ci_low <= true_score <= headline.ci_high,
        "AUC CI coverage": auc["ci_low"] <= true_auc <= auc["ci_high"],
        "CI width": headline.ci_high - headline.ci_low,
    }


def estimate_rates(design: Design, effect: float, seeds: range, models: str = "lda") -> pd.Series:
    """Average the results of one simulated study per seed."""
    return pd.DataFrame(evaluate_study(design, effect, seed, models) for seed in seeds).mean()


def main() -> None:
    """Print the rates of each design, without and with an effect."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=20_000)
    parser.add_argument("--models", default="lda")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.studies)
    for name in options.designs:
        design = DESIGNS[name]
        rates = {
            "null": estimate_rates(design, 0, seeds, options.models),
            "effect": estimate_rates(design, design.effect, seeds, options.models),
        }
        print(f"\n{name}\n{pd.DataFrame(rates).T.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
