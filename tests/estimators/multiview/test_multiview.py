from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers.planted_signals import CHANNELS, SFREQ, make_planted_epochs
from scipy.linalg import logm
from sklearn.metrics import balanced_accuracy_score, r2_score

from eegfold.config.study import Study
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.multiview import estimator as estimator_module
from eegfold.estimators.multiview.estimator import MultiViewClassifier, MultiViewRegressor
from eegfold.estimators.registry import MODELS
from eegfold.model_selection.inner_folds import make_protocol_inner_folds
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer
from eegfold.utils.symmetric import map_eigenvalues, pack_symmetric, unpack_symmetric

STUDY = Study.model_validate({"windows": {"kind": "long", "segment": 3}, "models": {"auto_input": "signals"}})
PIPELINE = DecodingPipeline(
    STUDY, Trainer(MODELS["auto"].resolve_input_type(STUDY.models), PROTOCOLS["subject"])
)


def make_windows(effect="induced"):
    """Cut simulated 3 s trials into three windows each."""
    signals, options = make_planted_epochs(effect, n_subjects=4, n_trials=15)
    rows = options["rows"].assign(trial=np.arange(60)).loc[np.arange(180) // 3]
    windows = signals.reshape(60, 8, 3, SFREQ).swapaxes(1, 2).reshape(180, 8, SFREQ).astype(np.float32)
    return Windows(
        np.zeros((180, 0), np.float32),
        normalize_metadata(rows),
        pd.DataFrame(),
        signals=windows,
        channels=tuple(CHANNELS),
        sfreq=SFREQ,
        offsets=np.arange(180) % 3 * SFREQ,
    )


def replace_labels(windows, codes):
    labels = pd.Categorical.from_codes(codes, [f"class {code}" for code in range(codes.max() + 1)])
    return replace(windows, rows=windows.rows.assign(label=labels))


@pytest.mark.parametrize(("n_classes", "max_batch_values"), [(2, 1e9), (3, 4000)])
def test_fast_permutations_equal_refits(n_classes, max_batch_values, monkeypatch):
    monkeypatch.setattr(estimator_module, "_MAX_BATCH_VALUES", max_batch_values)
    windows, trial_codes = PIPELINE.transform(make_windows()), np.arange(180) // 3
    split = Split(np.arange(135), np.arange(135, 180))
    permutations = np.random.default_rng(0).integers(n_classes, size=(4, 60), dtype=np.uint8)
    batches = PIPELINE.trainer.predict_permutations(
        replace_labels(windows, permutations[0][trial_codes]), split, trial_codes, permutations
    )
    for scores, labels in zip(np.concatenate(list(batches), axis=2).T, permutations, strict=True):
        fitted = PIPELINE.fit(replace_labels(windows, labels[trial_codes]).take(split.train))
        np.testing.assert_allclose(scores, fitted.predict_scores(windows.take(split.test)), atol=1e-3)


def test_segment_with_a_held_out_window_is_not_trained_on():
    windows = make_windows()
    altered_signals = windows.signals.copy()
    altered_signals[134] *= 5  # The other two windows of its trial are in the training set.
    scores = []
    for variant in (windows, replace(windows, signals=altered_signals)):
        transformed = PIPELINE.transform(variant)
        fitted = PIPELINE.fit(transformed.take(np.arange(134)))
        scores.append(fitted.predict_scores(transformed.take(np.arange(135, 180))))
    np.testing.assert_array_equal(*scores)


def test_trials_with_rejected_windows_are_decoded_from_the_rest():
    windows = make_windows()
    fitted = PIPELINE.fit(PIPELINE.transform(windows.take(np.arange(90))))
    test_set = windows.take(np.array([index for index in range(90, 180) if index % 4]))
    predicted = fitted.predict_scores(PIPELINE.transform(test_set)).argmax(axis=1)
    assert balanced_accuracy_score(test_set.rows["label"].cat.codes, predicted) > 0.8


def test_views_ignore_an_offset_and_are_finite_for_flat_channels():
    windows = make_windows().take(np.arange(12))
    values = PIPELINE.transform(windows).segments.values
    shifted = PIPELINE.transform(replace(windows, signals=windows.signals + 4000)).segments.values
    np.testing.assert_allclose(shifted, values, atol=0.01)
    windows.signals[:, 2] = windows.signals[:3] = 0
    assert np.isfinite(PIPELINE.transform(windows).segments.values).all()


def test_inner_folds_hold_out_subjects_and_stimuli_and_ignore_labels():
    rows = normalize_metadata(
        pd.DataFrame({"subject": np.arange(120) // 12, "stimulus": np.arange(120) % 12})
    )
    splits = make_protocol_inner_folds(rows.drop(columns="label"), PROTOCOLS["subject-stimulus"], seed=0)
    assert len(splits) == 5
    for split in splits:
        for identity in ("subject", "stimulus"):
            assert set(rows[identity][split.train]).isdisjoint(rows[identity][split.test])


@pytest.mark.parametrize(
    ("n_features", "compute_labels", "min_accuracy"),
    [
        (300, lambda X: X[:, 7] > 0, 0.9),
        (4, lambda X: X[:, 0] * X[:, 1] > 0, 0.8),
        (10, lambda X: X.sum(axis=1) > 4, 0.85),
    ],
    ids=["sparse", "non-linear", "imbalanced"],
)
def test_table_effect_is_found(n_features, compute_labels, min_accuracy):
    X = np.random.default_rng(0).standard_normal((1300, n_features))
    y = compute_labels(X)
    predicted = MultiViewClassifier().fit(X[:300], y[:300]).predict(X[300:])
    assert balanced_accuracy_score(y[300:], predicted) > min_accuracy


def test_regressor_recovers_a_target_in_its_unit_and_predicts_the_mean_of_noise():
    rng = np.random.default_rng(0)
    X, noise = rng.standard_normal((600, 20)), rng.standard_normal(600)
    y = 1000 + 50 * X[:, :3].sum(axis=1) + 10 * noise
    assert r2_score(y[200:], MultiViewRegressor().fit(X[:200], y[:200]).predict(X[200:])) > 0.95
    assert abs(r2_score(noise[200:], MultiViewRegressor().fit(X[:200], noise[:200]).predict(X[200:]))) < 0.08


def test_regressor_on_few_subjects_without_an_effect_stays_near_the_mean():
    rng = np.random.default_rng(0)
    variances = []
    for _ in range(20):
        X, y = rng.standard_normal((222, 40)), rng.standard_normal(22)
        variances.append(MultiViewRegressor().fit(X[:22], y).predict(X[22:]).var() / y.var())
    assert np.mean(variances) < 0.04


def test_regressor_does_not_extrapolate_far_beyond_its_targets():
    X = np.random.default_rng(0).standard_normal((50, 10))
    y = X.sum(axis=1)
    predicted = MultiViewRegressor().fit(X, y).predict(np.full((1, 10), 100.0))
    assert predicted[0] == pytest.approx(y.max() + np.ptp(y) / 10)


def test_one_training_subject_per_class_is_enough_for_a_large_effect():
    windows = make_windows(effect=None)
    labels = np.arange(180) // 45 % 2
    windows.signals[labels == 1, 2] *= 3
    windows = PIPELINE.transform(replace_labels(windows, labels))
    scores = PIPELINE.fit(windows.take(np.arange(90))).predict_scores(windows.take(np.arange(90, 180)))
    assert (scores.argmax(axis=1) == labels[90:]).mean() > 0.9


def test_symmetric_operations_match_scipy():
    factor = np.random.default_rng(0).standard_normal((5, 20))
    matrix = factor @ factor.T
    np.testing.assert_allclose(map_eigenvalues(matrix, np.log), logm(matrix), atol=1e-10)
    assert np.linalg.norm(pack_symmetric(matrix)) == pytest.approx(np.linalg.norm(matrix))
    np.testing.assert_allclose(unpack_symmetric(pack_symmetric(matrix), 5), matrix)
