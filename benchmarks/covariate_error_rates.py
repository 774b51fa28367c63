"""Measure false claims and power of a headline that is adjusted for covariates.

    python benchmarks/covariate_error_rates.py [--studies 200] [--models auto,knn] [--effect 0] [DESIGN ...]

In a null study the features and the label both depend on the covariates, and on nothing else in common. A
claim is p ≤ 0.05 or a CI above chance. ``--unadjusted`` omits the covariates.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from regression_error_rates import N_FEATURES, compute_headline

from eegfold.config.study import Study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.results.conclusion import is_significant


@dataclass(frozen=True)
class Design:
    """A simulated study. With ``is_per_trial``, trials carry the label and the covariates, not subjects."""

    covariates: tuple[str, ...]
    is_nonlinear: bool = False
    is_discrete: bool = False
    is_per_trial: bool = False
    is_regression: bool = False


DESIGNS = {
    "linear": Design(("age", "sex")),
    "nonlinear": Design(("age",), is_nonlinear=True),
    "discrete": Design(("age",), is_discrete=True),
    "several": Design(("age", "education", "weight", "sex")),
    "trial": Design(("latency",), is_per_trial=True),
    "regression": Design(("age", "sex"), is_regression=True),
    "nonlinear-regression": Design(("age",), is_nonlinear=True, is_regression=True),
}


def simulate_windows(design: Design, effect: float, rng: np.random.Generator) -> Windows:
    """Simulate a study. ``effect`` is the label's own effect on four features, in noise SDs."""
    n_subjects, n_trials = (10, 40) if design.is_per_trial else (80, 3)
    trials = np.arange(n_subjects * n_trials)
    subjects = trials // n_trials
    samples = trials if design.is_per_trial else subjects
    n_samples = samples.max() + 1
    covariates = pd.DataFrame({name: rng.normal(size=n_samples) for name in design.covariates})
    if "sex" in covariates:
        covariates["sex"] = np.sign(covariates["sex"])
    confound = covariates.sum(axis=1).to_numpy() / np.sqrt(covariates.shape[1])
    if design.is_nonlinear:  # A cubic polynomial fits this poorly.
        confound = np.sqrt(2) * np.cos(2.5 * confound)
    own_part = rng.logistic(size=n_samples)
    outcomes = 2 * confound + own_part
    means = rng.normal(size=(n_samples, N_FEATURES))
    means[:, :8] += confound[:, None]
    means[:, -4:] += effect * (own_part / own_part.std() if design.is_regression else outcomes > 0)[:, None]
    features = rng.normal(means[samples], 0.5)
    if design.is_discrete:  # After regression, each value of such a feature reveals the covariate.
        features = features > 1
    if "sex" in covariates:
        covariates["sex"] = np.where(covariates["sex"] > 0, "f", "m")
    metadata = covariates.assign(**{"y": outcomes} if design.is_regression else {"label": outcomes > 0})
    metadata = metadata.loc[samples].assign(subject=subjects, trial=trials)
    names = [f"f{index}" for index in range(N_FEATURES)]
    columns = pd.DataFrame({"name": names, "channel": None, "band": None, "kind": None})
    return Windows(features.astype(np.float32), normalize_metadata(metadata), columns)


def evaluate_study(design: Design, seed: int, model: str, options: argparse.Namespace) -> dict[str, float]:
    """Simulate and analyse one study."""
    adjustment = {"strata": "none"} if options.unadjusted else {"covariates": design.covariates}
    study = Study(
        tasks={"y": {"target": "y"}} if design.is_regression else {},
        evaluation={"protocols": "subject", "seed": seed, **adjustment},
        models={"names": model, "auto_input": "features"},
    )
    _, headline = compute_headline(
        simulate_windows(design, options.effect, np.random.default_rng(seed)), study
    )
    return {
        "score": headline.value,
        "tested": headline.p_value is not None,
        "claim": is_significant(headline.p_value) or headline.ci_low > headline.chance,
    }


def main() -> None:
    """Print the mean score, and the fractions of studies with a test and a claim, by design and model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=30_000)
    parser.add_argument("--models", default="auto")
    parser.add_argument("--effect", type=float, default=0.0)
    parser.add_argument("--unadjusted", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.studies)
    for name in options.designs:
        for model in options.models.split(","):
            rates = pd.DataFrame(evaluate_study(DESIGNS[name], seed, model, options) for seed in seeds).mean()
            print(
                f"{name:<22}{model:<15}", *(f"{key} {value:.3f} " for key, value in rates.items()), flush=True
            )


if __name__ == "__main__":
    main()
