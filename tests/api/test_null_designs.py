"""A small, seeded subset of benchmarks/null_designs.py, which measures the error rates."""

import importlib
from pathlib import Path

import pytest

SEEDS = range(1000, 1003)


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("null_designs")


@pytest.mark.parametrize(
    "name",
    [
        *("window_counts", "unequal_alignment", "subject_prevalence", "two_sites", "few_patients"),
        *("untimed_blocks", "stimulus_spelling", "trial_durations", "file_lengths"),
    ],
)
def test_correctable_design_scores_near_chance(benchmark, name):
    rates = benchmark.estimate_rates(name, SEEDS, model="lda")
    assert rates["serious finding"] == 0
    assert rates["claim"] <= 1 / 3
    assert rates["score"] < 0.62


@pytest.mark.parametrize(
    "name",
    ["repeated_visits", "run_order", "shared_sequence", "sampling_rates", "channel_sets", "gaze", "muscle"],
)
def test_inseparable_confound_opens_the_verdict(benchmark, name):
    results = benchmark.run_study(name, SEEDS[0])
    summaries = [
        finding.details["summary"] for finding in results.findings if "blocks_conclusion" in finding.details
    ]
    assert results.verdict.startswith(tuple(summaries))
    assert "above chance" not in results.verdict


@pytest.mark.parametrize("name", ["trial_durations", "rated_stimuli", "two_sites"])
def test_real_effect_is_found(benchmark, name):
    assert benchmark.run_design(name, SEEDS[0], effect=2, model="lda")["claim"]
