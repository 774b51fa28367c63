"""Metrics and confidence intervals, against scikit-learn and SciPy."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from eegfold.containers.windows import normalize_metadata
from eegfold.metrics.classification import METRICS, compute_confusion_matrix
from eegfold.metrics.scorer import SamplingDesign, Scorer
from eegfold.metrics.scoring import make_score_table

TRIAL_SAMPLING = SamplingDesign(("trial",))
SUBJECT_SAMPLING = SamplingDesign(("subject",))
REFERENCE_METRICS = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "f1_macro": partial(metrics.f1_score, average="macro"),
    "f1_weighted": partial(metrics.f1_score, average="weighted"),
    "kappa": metrics.cohen_kappa_score,
}


def make_predictions(labels, scores, fold=0, **identities):
    """Make a predictions table, by default with one trial per row."""
    metadata = normalize_metadata(
        pd.DataFrame({"label": labels, "trial": np.arange(len(labels))} | identities)
    )
    score_columns = {f"score_{index}": column for index, column in enumerate(np.transpose(scores))}
    return metadata.assign(fold=fold, **score_columns)


def make_window_scorer(labels, scores, fold=0, **identities):
    return Scorer(make_predictions(labels, scores, fold, **identities), TRIAL_SAMPLING, "window")


def make_noisy_scores(n_classes=3, n_rows=240):
    """Make imbalanced labels, and informative class scores with ties."""
    rng = np.random.default_rng(0)
    labels = np.minimum(rng.integers(0, n_classes + 1, n_rows), n_classes - 1)
    return labels, (rng.random((n_rows, n_classes)) + 0.3 * np.eye(n_classes)[labels]).round(1)


def compute_reference_auc(labels, scores):
    return np.mean([metrics.roc_auc_score(labels == index, column) for index, column in enumerate(scores.T)])


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("metric", REFERENCE_METRICS)
def test_count_metrics_match_scikit_learn(metric, n_classes):
    labels, scores = make_noisy_scores(n_classes)
    folds, predicted = np.arange(240) % 3, scores.argmax(axis=1)
    summary = make_window_scorer(labels, scores, folds).summarize_metric(metric)
    reference_metric = REFERENCE_METRICS[metric]
    fold_values = [reference_metric(labels[folds == fold], predicted[folds == fold]) for fold in range(3)]
    assert summary["value"] == pytest.approx(reference_metric(labels, predicted))
    assert summary["fold_mean"] == pytest.approx(np.mean(fold_values))
    assert summary["fold_sd"] == pytest.approx(np.std(fold_values, ddof=1))
    assert summary["ci_low"] < summary["value"] < summary["ci_high"]


def test_confusion_matrix_matches_scikit_learn():
    labels, scores = make_noisy_scores()
    predicted = scores.argmax(axis=1)
    assert (
        compute_confusion_matrix(labels, predicted, 3) == metrics.confusion_matrix(labels, predicted)
    ).all()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_auc_is_computed_within_folds(n_classes):
    labels, scores = make_noisy_scores(n_classes, n_rows=80)
    other_scores = scores + np.random.default_rng(1).integers(0, 2, scores.shape)
    scorer = make_window_scorer(
        np.tile(labels, 2), np.vstack([scores, 100 * other_scores]), np.repeat([0, 1], 80)
    )
    estimate = scorer.compute_metric("roc_auc")
    expected = [compute_reference_auc(labels, scores), compute_reference_auc(labels, other_scores)]
    assert estimate.fold_values == pytest.approx(expected)
    assert estimate.value == pytest.approx(np.mean(expected))


def test_auc_is_pooled_when_folds_have_one_class():
    labels, scores = make_noisy_scores()
    estimate = make_window_scorer(labels, scores, np.arange(240)).compute_metric("roc_auc")
    assert estimate.value == pytest.approx(compute_reference_auc(labels, scores))


def test_auc_variance_with_one_subject_per_class_and_fold_is_that_of_the_folds():
    subjects = np.arange(10)
    scores = np.eye(2)[[0, 1] * 4 + [1, 0]]
    predictions = make_predictions(subjects % 2, scores, subjects // 2, subject=subjects)
    estimate = Scorer(predictions, SUBJECT_SAMPLING, "trial").compute_metric("roc_auc")
    [component] = estimate.variance_components
    assert component.n_groups == 5
    assert component.variance == pytest.approx(stats.sem(estimate.fold_values) ** 2, rel=0.15)


def test_trial_scores_average_their_windows_across_folds():
    positive_scores = np.array([0.6, 0.6, 0.0, 0.4, 0.4, 1.0])
    labels = np.repeat([0, 1], 3)
    predictions = make_predictions(
        labels, np.c_[1 - positive_scores, positive_scores], [0, 1, 2] * 2, trial=labels
    )
    accuracy = make_score_table(predictions, TRIAL_SAMPLING).query("metric == 'accuracy'")
    assert accuracy.set_index("level")["value"].to_dict() == pytest.approx({"window": 1 / 3, "trial": 1})


def test_mean_recall_weights_long_and_short_trials_equally():
    labels = [0, 0, 0, 0, 1]
    scorer = make_window_scorer(labels, np.eye(2)[[0, 1, 1, 1, 1]], fold=labels, trial=labels)
    summary = scorer.summarize_metric("mean_recall")
    assert summary["value"] == summary["fold_mean"] == pytest.approx((0.25 + 1) / 2)
    assert summary["fold_sd"] == pytest.approx(np.std([0.25, 1], ddof=1))


def test_chance_level_is_the_score_of_an_uninformed_classifier():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 30_000, p=[0.6, 0.3, 0.1])
    for metric in METRICS:
        predicted = (
            np.zeros_like(labels) if metric in ("accuracy", "mean_recall") else rng.permutation(labels)
        )
        estimate = make_window_scorer(labels, np.eye(3)[predicted]).compute_metric(metric)
        assert estimate.value == pytest.approx(estimate.chance, abs=0.01), metric


def test_repeating_windows_does_not_narrow_the_interval():
    labels, scores = make_noisy_scores(n_rows=60)
    predictions = make_predictions(
        labels.repeat(20), scores.repeat(20, axis=0), trial=np.arange(60).repeat(20)
    )
    bounds = make_score_table(predictions, TRIAL_SAMPLING).set_index("level")[["ci_low", "ci_high"]]
    assert bounds.loc["window"].to_numpy() == pytest.approx(bounds.loc["trial"].to_numpy())


def test_interval_of_a_single_split_approximates_the_wilson_interval():
    labels, scores = make_noisy_scores()
    sampling = SamplingDesign(("trial",), tested_fraction=0)
    summary = Scorer(make_predictions(labels, scores), sampling, "trial").summarize_metric("accuracy")
    n_correct = int((scores.argmax(axis=1) == labels).sum())
    expected = stats.binomtest(n_correct, 240).proportion_ci(method="wilson")
    assert (summary["ci_low"], summary["ci_high"]) == pytest.approx(tuple(expected), abs=0.002)


def test_crossed_groups_count_the_trial_variance_once():
    labels, scores = make_noisy_scores(n_rows=3600)
    predictions = make_predictions(
        labels, scores, subject=np.arange(3600) // 60, stimulus=np.arange(3600) % 60
    )
    interval_widths = []
    for independent_groups in (("trial",), ("subject", "stimulus")):
        summary = Scorer(predictions, SamplingDesign(independent_groups), "trial").summarize_metric(
            "accuracy"
        )
        interval_widths.append(summary["ci_high"] - summary["ci_low"])
    # Crossed folds train on fewer trials, which narrows the interval slightly. Double counting gives 1.41.
    assert 0.9 < interval_widths[1] / interval_widths[0] < 1.25


def test_perfect_score_on_few_subjects_has_a_wide_interval():
    labels = np.arange(600) % 2
    predictions = make_predictions(labels, np.eye(2)[labels], subject=np.arange(600) % 6)
    summary = Scorer(predictions, SUBJECT_SAMPLING, "trial").summarize_metric("balanced_accuracy")
    assert summary["ci_low"] < 0.7 < summary["ci_high"] == 1


def test_paired_comparison_of_a_single_split_matches_the_paired_t_test():
    labels, informative_scores = make_noisy_scores()
    subjects = np.arange(240) % 12
    sampling = SamplingDesign(("subject",), tested_fraction=0)
    scorers, subject_accuracies = [], []
    for scores in (informative_scores, np.random.default_rng(1).random(informative_scores.shape)):
        scorers.append(Scorer(make_predictions(labels, scores, subject=subjects), sampling, "trial"))
        subject_accuracies.append(np.bincount(subjects, scores.argmax(axis=1) == labels) / 20)
    expected = stats.ttest_rel(*subject_accuracies)
    comparison = scorers[0].compare_paired(scorers[1], "accuracy")
    assert comparison["p"] == pytest.approx(expected.pvalue)
    assert (comparison["ci_low"], comparison["ci_high"]) == pytest.approx(
        tuple(expected.confidence_interval())
    )
    assert scorers[0].compare_paired(scorers[0], "accuracy")["p"] == 1
