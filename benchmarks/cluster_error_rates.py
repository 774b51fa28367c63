"""How often the cluster tests and the searchlight find an effect in simulated epochs that have none.

    python benchmarks/cluster_error_rates.py [--runs 200] [--first-seed 0] [--effect 0] [DESIGN ...]

The noise is correlated over time and channels. Subjects, blocks and stimuli each add a waveform of their own.
With ``--effect 1``, the second class has a peak at one channel, and the rates measure the power. Coverage is
the fraction of the time course's pointwise CIs that include chance.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from eegfold.config.loader import build_study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.selection import select_models
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.planning import make_plan
from eegfold.execution.scheduler import FitScheduler
from eegfold.mvpa.analysis import run_mvpa

CHANNELS, SFREQ, N_SAMPLES = ("Fz", "Cz", "Pz", "Oz"), 40, 24
DESIGNS = {
    # Subjects, trials per subject, the identity that has a label, and the protocol.
    "one_subject": (1, 120, "trial", "trial"),
    "blocks": (1, 120, "block", "block"),
    "within_subjects": (10, 24, "trial", "within-trial:3"),
    "cross_subject": (10, 24, "trial", "subject"),
    "patients": (16, 10, "subject", "subject:each"),
    "shared_stimuli": (8, 24, "stimulus", "stimulus"),
}
SETTINGS = {
    "analyses.names": "time-resolved,temporal-generalization,searchlight",
    "analyses.permutations": 199,
    "analyses.max_generalization_times": 8,
    "models.names": "lda",
    "windows.kind": "brief",
    "windows.tmin": 0,
}


def simulate_windows(rng, n_subjects, n_trials, label_level, effect):
    """Simulate epochs with a third of the groups of ``label_level`` in the second class."""
    trials = np.arange(n_subjects * n_trials)
    codes = {"subject": trials // n_trials, "trial": trials}
    if label_level == "block":
        codes["block"] = trials // 6
    elif label_level == "stimulus":
        codes["stimulus"] = rng.permuted(trials.reshape(n_subjects, -1) % n_trials, axis=1).ravel()
    labels = rng.permutation(np.arange(codes[label_level].max() + 1) % 3 == 0)[codes[label_level]]
    noise = sum(rng.normal(size=(code.max() + 1, len(CHANNELS), N_SAMPLES))[code] for code in codes.values())
    signals = (np.eye(len(CHANNELS)) + 0.3) @ gaussian_filter1d(noise, 1.5, mode="wrap")
    signals[labels, 2] += effect * np.exp(-(((np.arange(N_SAMPLES) - 12) / 3) ** 2))
    columns = pd.MultiIndex.from_product([CHANNELS, ["early", "middle", "late"]], names=["channel", "band"])
    return Windows(
        features=signals.reshape(len(trials), len(columns), -1).mean(axis=2, dtype=np.float32),
        rows=normalize_metadata(pd.DataFrame({**codes, "label": labels})),
        columns=columns.to_frame(index=False).assign(name=columns.map("_".join), kind="erp"),
        signals=signals.astype(np.float32),
        channels=CHANNELS,
        sfreq=SFREQ,
        offsets=np.zeros(len(trials), np.int64),
    )


def run_study(name, seed, effect):
    """Simulate one study, and return whether each analysis finds an effect, and the CIs' coverage."""
    *design, protocol = DESIGNS[name]
    study = build_study(overrides=SETTINGS | {"evaluation.protocols": protocol, "evaluation.seed": seed})
    windows = simulate_windows(np.random.default_rng(seed), *design, effect)
    plan = make_plan(windows, study, select_models(study.models, {}))
    tables = run_mvpa(CVResult(plan, {}, pd.DataFrame(), [], [], {}), FitScheduler()).tables
    course = tables["time_resolved"]
    coverage = course["chance"].between(course["ci_low"], course["ci_high"]).mean()
    return {key: table["p"].min() <= 0.05 for key, table in tables.items()} | {"coverage": coverage}


def main():
    """Print a Markdown table with one row per design."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help=f"by default: {', '.join(DESIGNS)}")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--effect", type=float, default=0.0)
    arguments = parser.parse_args()
    print("| Design | Time course | Generalisation | Searchlight | Coverage |\n|---|---|---|---|---|")
    for name in arguments.designs or DESIGNS:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
        rates = pd.DataFrame([run_study(name, seed, arguments.effect) for seed in seeds]).mean()
        print(f"| `{name}` | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
