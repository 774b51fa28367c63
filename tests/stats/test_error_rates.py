"""A small, seeded subset of benchmarks/error_rates.py. The tolerances allow for the small sample."""

import runpy
from dataclasses import replace
from pathlib import Path

import pandas as pd

BENCHMARK = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "error_rates.py")
DESIGNS = BENCHMARK["DESIGNS"]
estimate_rates = BENCHMARK["estimate_rates"]


def test_false_positive_rate_is_controlled_despite_fingerprints():
    names = ("per-trial", "per-person", "per-stimulus")
    designs = [replace(DESIGNS[name], protocol="subject-stimulus:3") for name in names]
    rates = pd.DataFrame(estimate_rates(design, 0, range(20)) for design in designs)
    assert rates["p ≤ 0.05"].mean() <= 0.125
    assert rates["CI coverage"].mean() >= 0.9


def test_true_accuracy_of_65_percent_in_200_trials_is_usually_detected():
    design = DESIGNS["one-person"]
    rates = estimate_rates(design, design.effect, range(20))
    assert 0.63 < rates["true score"] < 0.67
    assert min(rates["p ≤ 0.05"], rates["CI above chance"]) >= 0.7
    assert rates["CI coverage"] >= 0.85
