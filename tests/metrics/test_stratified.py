"""Stratified metrics, and the intervals of rare classes."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from eegfold.containers.schema import STRATUM_COLUMN
from eegfold.containers.windows import normalize_metadata
from eegfold.metrics.scorer import SamplingDesign, Scorer
from eegfold.metrics.stratified import score_permutations


def make_scorer(labels, scores, strata=None, fold=0, level="window", **identities):
    """Make a scorer over trials, by default of one row each. Integer ``scores`` are predicted classes."""
    if scores.ndim == 1:
        scores = np.eye(labels.max() + 1)[scores]
    table = normalize_metadata(pd.DataFrame({"label": labels, "trial": np.arange(len(labels))} | identities))
    table = table.assign(fold=fold, **{f"score_{index}": column for index, column in enumerate(scores.T)})
    if strata is not None:
        table[STRATUM_COLUMN] = strata
    return Scorer(table, SamplingDesign(("trial",)), level)


def simulate_strata(n_classes, seed=0):
    """Simulate six strata with different class proportions, and predictions of which most are correct."""
    rng = np.random.default_rng(seed)
    proportions = rng.dirichlet(np.full(n_classes, 0.7), 6)
    labels = np.concatenate([rng.choice(n_classes, 15, p=row) for row in proportions])
    predicted = np.where(rng.random(90) < 0.5, labels, rng.integers(n_classes, size=90))
    return labels, predicted, np.repeat(np.arange(6), 15)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "kappa", "roc_auc", "accuracy", "f1_macro"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_predicting_the_class_proportions_of_strata_scores_no_more_than_chance(metric, n_classes):
    labels, _, strata = simulate_strata(n_classes)
    proportions = pd.crosstab(strata, labels, normalize="index").to_numpy()[strata]
    pooled = make_scorer(labels, proportions).compute_metric(metric)
    stratified = make_scorer(labels, proportions, strata).compute_metric(metric)
    assert pooled.value > pooled.chance + 0.05
    assert stratified.value == pytest.approx(stratified.chance)
    assert make_scorer(labels, labels, strata).compute_metric(metric).value == pytest.approx(1)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "kappa", "roc_auc"])
def test_equal_class_proportions_give_the_pooled_value(metric):
    labels, strata = np.tile([0, 0, 0, 1, 1, 2], 10), np.repeat([0, 1, 2], [6, 18, 36])
    scores = np.random.default_rng(0).random((60, 3)) + 0.3 * np.eye(3)[labels]
    expected = make_scorer(labels, scores).compute_metric(metric).value
    assert make_scorer(labels, scores, strata).compute_metric(metric).value == pytest.approx(expected)


def test_two_classes_give_the_mantel_haenszel_mean_of_the_strata():
    labels, predicted, strata = simulate_strata(2)
    mixed = [strata == stratum for stratum in range(6) if np.ptp(labels[strata == stratum])]
    values = [metrics.balanced_accuracy_score(labels[mask], predicted[mask]) for mask in mixed]
    expected = np.average(values, weights=[labels[mask].var() * mask.sum() for mask in mixed])
    estimate = make_scorer(labels, predicted, strata).compute_metric("balanced_accuracy")
    assert estimate.value == pytest.approx(expected)


@pytest.mark.parametrize("n_strata", [1, 6])
def test_score_permutations_equals_scorer(n_strata):
    labels, predicted, strata = map(
        np.array, zip(*(simulate_strata(3, seed) for seed in range(4)), strict=True)
    )
    strata = strata[0] % n_strata
    expected = [
        make_scorer(*pair, strata).compute_metric("balanced_accuracy").value
        for pair in zip(labels, predicted, strict=True)
    ]
    assert score_permutations(labels, predicted, strata, 3) == pytest.approx(expected)


def test_jackknife_equals_scoring_without_each_group():
    labels, predicted, strata = simulate_strata(3)
    trials = np.unique(labels * 5 + np.arange(90) % 5, return_inverse=True)[1]
    [values] = make_scorer(labels, predicted, strata, trial=trials).compute_jackknife_values(
        "balanced_accuracy"
    )
    masks = trials != np.arange(trials.max() + 1)[:, None]
    assert values == pytest.approx(score_permutations(labels, predicted, strata, 3, masks))


def test_test_rows_without_a_mixed_stratum_are_uninformative():
    labels = np.repeat([0, 1], 10)
    summary = make_scorer(labels, labels, strata=labels).summarize_metric("balanced_accuracy")
    assert (summary["value"], summary["ci_low"], summary["ci_high"]) == (0.5, 0, 1)


@pytest.mark.parametrize(("sensitivity", "specificity"), [(0.1, 0.9), (0.3, 0.98), (0.7, 0.98)])
def test_interval_covers_with_five_patients(sensitivity, specificity):
    rng = np.random.default_rng(0)
    labels = np.repeat([1, 0], [5, 55])
    n_covered = 0
    for _ in range(50):
        is_correct = rng.random(60) < np.where(labels, sensitivity, specificity)
        scorer = make_scorer(labels, np.where(is_correct, labels, 1 - labels))
        summary = scorer.summarize_metric("balanced_accuracy")
        n_covered += summary["ci_low"] <= (sensitivity + specificity) / 2 <= summary["ci_high"]
    assert n_covered >= 46


def test_interval_of_a_missed_rare_class_extends_mostly_upwards():
    labels, predicted = np.repeat([1, 0], [5, 55]), np.repeat([0, 1], [55, 5])
    summary = make_scorer(labels, predicted).summarize_metric("balanced_accuracy")
    assert 0.7 < summary["ci_high"] < 0.8
    assert summary["value"] - summary["ci_low"] < (summary["ci_high"] - summary["value"]) / 2


def test_trials_that_span_folds_have_no_fold_statistics():
    trials = np.repeat(np.arange(20), 3)
    for level, has_fold_mean in [("window", True), ("trial", False)]:
        scorer = make_scorer(trials % 2, trials % 2, fold=np.arange(60) % 5, level=level, trial=trials)
        summary = scorer.summarize_metric("balanced_accuracy")
        assert summary["value"] == 1
        assert np.isfinite(summary["fold_mean"]) == has_fold_mean
