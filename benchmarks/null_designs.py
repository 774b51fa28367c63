"""How often a default run claims an effect, on simulated designs that can suggest one where there is none.

    python benchmarks/null_designs.py [--runs 100] [--first-seed 0] [--effect 0] [--model auto] [--search]
                                      [DESIGN ...]

A claim is a headline whose p-value is at most 0.05 or whose CI lies above chance, in a run without a serious
finding. With ``--effect 0`` every claim is false; with ``--effect 1``, the claims measure the power. Coverage
is the fraction of the runs without a serious finding whose CI includes chance.

The headline's model is fixed in advance, so the comparison models and the follow-up tests are left out.
With ``--search``, the headline selects among twenty candidates: sets of features for a table, and window
lengths and trial starts for recordings.
"""

import argparse
from itertools import combinations

import numpy as np
import pandas as pd
from designs import recordings, tables

import eegfold

DESIGNS = {
    name.removeprefix("simulate_"): simulate
    for module in (tables, recordings)
    for name, simulate in vars(module).items()
    if name.startswith("simulate_")
}


def add_search(source):
    """Return the source and a search over twenty candidates. A table's features get six channel names."""
    if not isinstance(source, pd.DataFrame):
        return source, {"window": [0.5, 0.625, 0.75, 0.875, 1], "tmin": [0, 0.125, 0.25, 0.375]}
    channels, bands = ("F3", "F4", "C3", "C4", "P3", "P4"), ("delta", "theta", "alpha", "beta")
    names = [f"{channel}_{band}" for channel in channels for band in bands]
    table = source.rename(columns={f"feature{index}": name for index, name in enumerate(names)})
    return table, {"channels": list(combinations(channels, 3))}


def run_study(name, seed, effect=0.0, model="auto", search=False):
    """Simulate one study, and return the results of its run."""
    source, options = DESIGNS[name](np.random.default_rng(seed), effect)
    options = {"protocols": "subject", "models": model} | options
    if search:
        source, options["search"] = add_search(source)
        options.pop("tmax", None)  # The candidates' windows need longer trials.
    settings = {"explain.importance": False, "statistics.follow_up": False}
    return eegfold.run(source, progress=False, cache="off", jobs=1, settings=settings, **options)


def run_design(name, seed, effect=0.0, model="auto", search=False):
    """Simulate and run one study, and return what its results claim."""
    results = run_study(name, seed, effect, model, search)
    headline = results.headline
    is_serious = any(finding.severity == "serious" for finding in results.findings)
    is_significant = headline.ci_low > headline.chance or results.tests["p"].iloc[0] <= 0.05
    return {
        "score": headline.value,
        "serious finding": is_serious,
        "claim": is_significant and not is_serious,
        "coverage": np.nan if is_serious else float(headline.ci_low <= headline.chance <= headline.ci_high),
    }


def estimate_rates(name, seeds, effect=0.0, model="auto", search=False):
    """Average the outcomes of `run_design` over ``seeds``."""
    return pd.DataFrame(run_design(name, seed, effect, model, search) for seed in seeds).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--effect", type=float, default=0)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--search", action="store_true")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
    print("| Design | Mean score | Serious finding | Claim | Coverage |\n|---|---|---|---|---|")
    for name in arguments.designs:
        rates = estimate_rates(name, seeds, arguments.effect, arguments.model, arguments.search)
        cells = ["–" if np.isnan(rate) else f"{100 * rate:.0f}" for rate in rates]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
