"""CLISA and DAEST: contrastive training, the scope of their normalisation, and their encoders."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from helpers.stimulus_locked_signals import (
    SFREQ,
    compute_cross_subject_accuracy,
    fit_classifier,
    simulate_windows,
)
from scipy.special import logsumexp

from eegfold.containers.split import Split
from eegfold.estimators.neural.contrastive import CLISAClassifier
from eegfold.utils.errors import InputError

torch = pytest.importorskip("torch")

from eegfold.estimators.neural import encoders  # noqa: E402

FAST_PARAMS = {"encoder_epochs": 1, "max_epochs": 1, "max_pairs": 2}
WINDOWS = simulate_windows(0, n_subjects=3, n_stimuli=4, trial_seconds=3)
parametrize_models = pytest.mark.parametrize("model_name", ["clisa", "daest"])


@parametrize_models
def test_contrastive_training_improves_cross_subject_accuracy(model_name):
    untrained_accuracy = compute_cross_subject_accuracy(model_name, seed=0, encoder_epochs=0)
    assert compute_cross_subject_accuracy(model_name, seed=0) > untrained_accuracy + 0.1


@parametrize_models
def test_fit_is_deterministic_and_picklable(model_name):
    rng_state = torch.get_rng_state()
    first = fit_classifier(model_name, WINDOWS, **FAST_PARAMS)
    second = fit_classifier(model_name, WINDOWS, **FAST_PARAMS)
    assert torch.equal(torch.get_rng_state(), rng_state)
    unpickled = pickle.loads(pickle.dumps(first.estimator))
    assert np.array_equal(unpickled.scaler_.mean_, second.estimator.scaler_.mean_)
    assert np.array_equal(first.predict_scores(WINDOWS), second.predict_scores(WINDOWS))


@parametrize_models
@pytest.mark.parametrize(
    ("calibration", "expected_indices"),
    [
        pytest.param("none", range(3, 6), id="same trial"),
        pytest.param("causal", range(4, 12), id="later windows of the subject"),
        pytest.param("unlabelled", range(12), id="all windows of the subject"),
    ],
)
def test_calibration_limits_which_scores_a_window_affects(model_name, calibration, expected_indices):
    windows = WINDOWS.take(WINDOWS.rows.sort_values(["subject", "start"]).index.to_numpy())
    classifier = fit_classifier(model_name, windows, calibration=calibration, **FAST_PARAMS)
    signals = windows.signals.copy()
    signals[4] *= 5
    difference = classifier.predict_scores(replace(windows, signals=signals)) - classifier.predict_scores(
        windows
    )
    assert np.flatnonzero(np.abs(difference).max(axis=1) > 1e-6).tolist() == list(expected_indices)


def test_validation_subjects_affect_the_validation_loss_but_not_the_gradients():
    is_validation = (WINDOWS.rows["subject"] == "2").to_numpy()
    validation = Split(np.flatnonzero(~is_validation), np.flatnonzero(is_validation))
    time_reversed = np.where(is_validation[:, None, None], WINDOWS.signals[..., ::-1], WINDOWS.signals)

    def fit_estimator(X):
        estimator = CLISAClassifier(sfreq=SFREQ, random_state=0, **FAST_PARAMS)
        return estimator.fit(X, WINDOWS.rows["label"], validation=validation, metadata=WINDOWS.rows)

    first, second = fit_estimator(WINDOWS.signals), fit_estimator(time_reversed)
    assert torch.equal(first.encoder_.spatial.weight, second.encoder_.spatial.weight)
    assert first.encoder_losses_ != second.encoder_losses_


@parametrize_models
@pytest.mark.parametrize("n_times", [1, 2, 9])
def test_fit_accepts_two_subjects_and_very_short_trials(model_name, n_times):
    windows = simulate_windows(0, n_subjects=2, n_stimuli=4, trial_seconds=2).take(np.arange(0, 16, 2))
    windows = replace(windows, signals=windows.signals[..., :n_times])
    scores = fit_classifier(model_name, windows, **FAST_PARAMS).predict_scores(windows)
    assert scores.sum(axis=1) == pytest.approx(1)


def test_fit_rejects_a_single_subject():
    with pytest.raises(InputError, match="two training subjects"):
        fit_classifier("clisa", simulate_windows(0, n_subjects=1), **FAST_PARAMS)


def test_fit_requires_metadata():
    with pytest.raises(ValueError, match="CLISAClassifier requires metadata="):
        CLISAClassifier().fit(WINDOWS.signals, WINDOWS.rows["label"])


@pytest.mark.parametrize(
    ("encoder_class", "sfreq", "n_map_times", "n_dimensions"),
    [(encoders.CLISAEncoder, 250, 1249, 2304), (encoders.DAESTEncoder, 125, 624, 1024 * 37)],
)
def test_encoder_shapes_match_the_papers(encoder_class, sfreq, n_map_times, n_dimensions):
    excerpts = np.random.default_rng(0).normal(size=(4, 30, 5 * sfreq)).astype(np.float32)
    encoder = encoder_class(excerpts[..., :sfreq], sfreq, 5 * sfreq)
    assert encoder.compute_maps(torch.tensor(excerpts)).shape == (4, 256, n_map_times)
    assert encoder.project_excerpts(torch.tensor(excerpts)).shape == (4, n_dimensions)


def test_stratified_normalization_is_per_subject_and_map():
    maps = np.random.default_rng(0).normal(size=(6, 2, 9)) * np.arange(1, 13).reshape(6, 2, 1)
    expected = [
        (subject_maps - subject_maps.mean((0, 2))[:, None]) / (subject_maps.std((0, 2))[:, None] + 0.001)
        for subject_maps in np.split(maps, 2)
    ]
    normalized = encoders.StratifiedNormalization()(torch.tensor(maps))
    assert normalized.numpy() == pytest.approx(np.concatenate(expected))


def test_contrastive_loss_matches_its_formula():
    vectors = np.random.default_rng(0).normal(size=(6, 4))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    logits = vectors @ vectors.T / 0.07
    expected = np.mean([logsumexp(np.delete(logits[i], i)) - logits[i, (i + 3) % 6] for i in range(6)])
    assert encoders.compute_contrastive_loss(torch.tensor(vectors), 0.07).item() == pytest.approx(expected)
