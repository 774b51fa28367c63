"""The vectorized models, scores and tests against MNE, scikit-learn and SciPy."""

import tracemalloc

import numpy as np
import pytest
from mne.decoding import GeneralizingEstimator, SlidingEstimator, cross_val_multiscore
from mne.stats import permutation_cluster_1samp_test
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from eegfold.containers.split import Split
from eegfold.mvpa import ridge
from eegfold.mvpa.clusters import compute_cluster_p_values, compute_sign_flip_statistics
from eegfold.mvpa.ridge import compute_permuted_contrasts, predict_points
from eegfold.mvpa.scoring import RankScorer

N_TRIALS = 36
FOLDS = np.arange(N_TRIALS) // 12
SPLITS = [Split(np.flatnonzero(fold != FOLDS), np.flatnonzero(fold == FOLDS)) for fold in range(3)]


def make_courses(n_features=4, n_times=3):
    noise = np.random.default_rng(0).normal(size=(N_TRIALS, n_times, n_features))
    return (50 + noise * np.arange(1, n_features + 1)).astype(np.float32)


def score_points(X, targets, generalize=False, **options):
    scorer = RankScorer(targets, FOLDS, [np.arange(N_TRIALS)], **options)
    chunks = predict_points(X, targets, SPLITS, generalize)
    return np.concatenate([scorer.score_decisions(chunk)["value"] for chunk in chunks])


def score_one_versus_rest(classifier, X, y):
    decisions = classifier.decision_function(X)
    return roc_auc_score(y if decisions.ndim == 1 else np.eye(3)[y], decisions)


@pytest.mark.parametrize("estimator_class", [SlidingEstimator, GeneralizingEstimator])
@pytest.mark.parametrize(("n_classes", "n_features"), [(2, 4), (3, 40)])
def test_scores_equal_mne(estimator_class, n_classes, n_features, monkeypatch):
    monkeypatch.setattr(ridge, "_MAX_CHUNK_VALUES", 1)
    X, y = make_courses(n_features), np.minimum(np.arange(N_TRIALS) % 4, n_classes - 1)
    classifier = make_pipeline(StandardScaler(), RidgeClassifier(alpha=n_features))
    estimator = estimator_class(classifier, scoring=score_one_versus_rest, verbose="error")
    folds = [(split.train, split.test) for split in SPLITS]
    expected = cross_val_multiscore(estimator, X.swapaxes(1, 2).astype(float), y, cv=folds, verbose="error")
    targets = np.eye(n_classes)[y, int(n_classes == 2) :]
    scores = score_points(X, targets, estimator_class is GeneralizingEstimator)
    np.testing.assert_allclose(scores, expected.mean(axis=0).ravel(), atol=1e-9)


def test_continuous_target_gets_spearman_correlation():
    X = make_courses(n_times=1)
    y = np.round(X[:, 0, 0] + X[:, 0, 1]).astype(float)
    model = make_pipeline(StandardScaler(), Ridge(alpha=4))
    expected = [
        spearmanr(y[split.test], model.fit(X[split.train, 0], y[split.train]).predict(X[split.test, 0]))[0]
        for split in SPLITS
    ]
    assert score_points(X, y[:, None], is_regression=True) == pytest.approx(np.mean(expected))


def test_missing_trials_are_neither_fitted_nor_scored():
    X, y = make_courses(), np.arange(N_TRIALS) % 2
    is_present = np.arange(N_TRIALS) % 12 >= 2
    X[~is_present, 1], X[:, 2] = np.nan, 7
    model, expected = make_pipeline(StandardScaler(), RidgeClassifier(alpha=4)), []
    for split in SPLITS:
        train, test = split.train[is_present[split.train]], split.test[is_present[split.test]]
        expected.append(score_one_versus_rest(model.fit(X[train, 1], y[train]), X[test, 1], y[test]))
    assert score_points(X, y[:, None].astype(float))[1:] == pytest.approx([np.mean(expected), 0.5])


@pytest.mark.parametrize("n_features", [4, 40])
def test_permuted_contrasts_equal_refits(n_features):
    X, group_codes = make_courses(n_features), np.arange(N_TRIALS) // 2
    permutations = np.random.default_rng(1).integers(3, size=(2, 18), dtype=np.uint8)
    encoding = (np.eye(3) - 1 / 3).astype(np.float32)
    arguments = X, permutations, encoding, group_codes, np.zeros(N_TRIALS, int), SPLITS
    matrices = compute_permuted_contrasts(*arguments, generalize=True)
    np.testing.assert_allclose(compute_permuted_contrasts(*arguments), matrices.diagonal(0, 1, 2), atol=1e-4)
    targets, centered, expected = encoding[permutations[1, group_codes]], X - X.mean(axis=0), 0
    for split in SPLITS:
        model = make_pipeline(StandardScaler(), Ridge(alpha=n_features))
        model.fit(centered[split.train, 0], targets[split.train])
        decisions = model.predict(centered[split.test, 2]) - model.predict(np.zeros((1, n_features)))
        expected += np.sum(decisions * targets[split.test])
    assert matrices[1, 0, 2] == pytest.approx(expected, abs=1e-3)


def test_sign_flip_clusters_equal_mne():
    effects = np.random.default_rng(0).normal(size=(9, 30)) + 0.9 * (np.abs(np.arange(30) - 10) < 3)
    statistics, threshold = compute_sign_flip_statistics(effects, 3000, np.random.default_rng(0))
    clusters, p_values = compute_cluster_p_values(statistics, threshold)
    t_values, mne_clusters, mne_p_values, _ = permutation_cluster_1samp_test(
        effects, threshold, n_permutations=512, tail=1, out_type="indices", verbose="error"
    )
    np.testing.assert_allclose(statistics[0], t_values, atol=1e-5)
    assert clusters.max() == len(mne_clusters) > 1
    for number, ((indices,), p_value) in enumerate(zip(mne_clusters, mne_p_values, strict=True), 1):
        np.testing.assert_array_equal(np.flatnonzero(clusters == number), indices)
        assert p_values[indices] == pytest.approx(p_value, abs=0.03)


def test_memory_does_not_grow_with_the_number_of_times():
    X = make_courses(128, 1000)
    tracemalloc.start()
    score_points(X, (np.arange(N_TRIALS) % 2)[:, None].astype(float))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2 * X.nbytes
