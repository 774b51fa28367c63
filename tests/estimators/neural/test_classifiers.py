"""The supervised networks: learning, seeding, early stopping, sample weights and input validation."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from eegfold.containers.split import Split
from eegfold.estimators.neural.classifiers import CNNClassifier, DNNClassifier, EEGNetClassifier
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext
from eegfold.utils.errors import InputError

torch = pytest.importorskip("torch")

SUPERVISED_MODELS = ("dnn", "cnn", "lstm", "eegnet")
FEATURE_COLUMNS = pd.DataFrame(
    [(f"c{channel}", f"b{band}", "de") for channel in range(5) for band in range(3)],
    columns=["channel", "band", "kind"],
)
VALIDATION = Split(np.arange(240), np.arange(240, 300))


def make_dataset(model_name, n_samples=300, seed=0):
    """Simulate three classes. Class k raises one feature, or adds a rhythm of random phase to channel k."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_samples) % 3
    if model_name == "eegnet":
        X = rng.normal(size=(n_samples, 4, 64))
        X[np.arange(n_samples), y] += 1.5 * np.sin(np.arange(64) + rng.uniform(0, 7, (n_samples, 1)))
        return (4000 + 20 * X).astype(np.float32), y
    X = rng.normal(size=(n_samples, 15))
    X[np.arange(n_samples), 7 * y] += 3
    return X.astype(np.float32), y


def build_estimator(model_name, seed=0, **params):
    context = BuildContext(
        seed=seed, n_train=300, n_classes=3, columns=FEATURE_COLUMNS, sfreq=64.0, device="auto"
    )
    return replace(MODELS[model_name], params=params).build_estimator(context)


@pytest.mark.parametrize("model_name", SUPERVISED_MODELS)
def test_classifier_learns_a_simulated_effect_and_is_picklable(model_name):
    estimator = build_estimator(model_name, max_epochs=15).fit(
        *make_dataset(model_name), validation=VALIDATION
    )
    X, y = make_dataset(model_name, seed=1)
    X.flags.writeable = False
    probabilities = estimator.predict_proba(X)
    assert estimator.score(X, y) > 0.85
    assert np.array_equal(pickle.loads(pickle.dumps(estimator)).predict_proba(X), probabilities)
    assert estimator.predict_proba(X[7:8]) == pytest.approx(probabilities[7:8], abs=1e-5)


@pytest.mark.parametrize("model_name", SUPERVISED_MODELS)
def test_fit_depends_only_on_the_seed_and_restores_global_state(model_name):
    X, y = make_dataset(model_name, n_samples=40)

    def fit_and_predict(seed):
        return build_estimator(model_name, seed, max_epochs=2).fit(X, y).predict_proba(X)

    expected = fit_and_predict(seed=0)
    torch.rand(1)
    rng_state, n_threads = torch.get_rng_state(), torch.get_num_threads()
    assert np.array_equal(fit_and_predict(seed=0), expected)
    assert not np.allclose(fit_and_predict(seed=1), expected)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.get_num_threads() == n_threads


def test_early_stopping_restores_the_best_epoch():
    X, y = make_dataset("dnn")
    y = np.random.default_rng(0).permutation(y)
    estimator = DNNClassifier(dropout=0, learning_rate=0.01, patience=4, random_state=0)
    losses = estimator.fit(X, y, validation=VALIDATION).validation_losses_
    n_epochs_to_best = int(np.argmin(losses)) + 1
    assert len(losses) == n_epochs_to_best + 4
    probabilities = estimator.predict_proba(X)
    estimator.set_params(max_epochs=n_epochs_to_best).fit(X, y, validation=VALIDATION)
    assert np.array_equal(estimator.predict_proba(X), probabilities)


def test_validation_samples_do_not_affect_the_gradients():
    X, y = make_dataset("dnn")
    modified_X = X.copy()
    modified_X[VALIDATION.test] *= -1
    estimator = DNNClassifier(max_epochs=1, random_state=0)
    expected = estimator.fit(X, y, validation=VALIDATION).predict_proba(X)
    assert np.array_equal(estimator.fit(modified_X, y, validation=VALIDATION).predict_proba(X), expected)


def test_class_that_occurs_only_in_validation_samples_is_learned():
    X, y = make_dataset("dnn")
    validation = Split(np.flatnonzero(y < 2), np.flatnonzero(y == 2))
    estimator = build_estimator("dnn", max_epochs=20).fit(X, y, validation=validation)
    assert estimator.score(X[y == 2], y[y == 2]) > 0.8


def test_sample_weights_set_the_class_prior_regardless_of_the_validation_split():
    X, y = np.zeros((300, 2)), np.array([0] * 230 + [1] * 40 + [0] * 30)
    estimator = DNNClassifier(dropout=0, learning_rate=0.01, batch_size=300, random_state=0)
    balanced = estimator.fit(X, y, sample_weight=1 / np.bincount(y)[y], validation=VALIDATION).predict_proba(
        X[:1]
    )
    assert balanced[0, 1] == pytest.approx(0.5, abs=0.02)
    unweighted = estimator.fit(X, y, validation=VALIDATION).predict_proba(X[:1])
    assert unweighted[0, 1] == pytest.approx(40 / 300, abs=0.02)


def test_dnn_has_the_published_layer_sizes_and_is_differentiable():
    X, y = make_dataset("dnn")
    network = DNNClassifier(max_epochs=10, batch_size=16, random_state=0).fit(X, y).network_
    assert [layer.out_features for layer in network[::3]] == [32, 16, 3]
    inputs = torch.tensor(X, requires_grad=True)
    network(inputs)[:, 1].sum().backward()
    assert inputs.grad.mean(dim=0).argmax() == 7


@pytest.mark.parametrize("model_name", ["cnn", "lstm"])
@pytest.mark.parametrize("n_features", [1, 2, 11])
def test_grid_classifiers_accept_features_without_channels(model_name, n_features):
    y = np.arange(64) % 2
    X = np.random.default_rng(0).normal(size=(64, n_features))
    X[:, -1] += 6 * y - 3
    estimator = build_estimator(model_name, layout="none", max_epochs=15, learning_rate=0.01)
    assert estimator.fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize(("n_times", "sfreq"), [(1, 128.0), (13, 128.0), (90, 100.0), (500, 1000.0)])
def test_eegnet_accepts_any_window_length_and_flat_channels(n_times, sfreq):
    X = np.random.default_rng(0).normal(size=(17, 2, n_times))
    X[:, 0] = 0
    estimator = EEGNetClassifier(sfreq=sfreq, max_epochs=1, batch_size=16, random_state=0)
    assert estimator.fit(X, np.arange(17) % 2).predict_proba(X).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("shape", [(4, 0, 8), (4, 2, 0)])
def test_eegnet_rejects_empty_windows(shape):
    with pytest.raises(ValueError, match="at least one channel and time"):
        EEGNetClassifier().fit(np.zeros(shape), np.arange(4) % 2)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_fit_reports_a_missing_gpu():
    with pytest.raises(InputError, match=r"no 'cuda:1' device.*device='cpu'"):
        CNNClassifier(device="cuda:1").fit(*make_dataset("cnn"))


@pytest.mark.parametrize(
    ("name", "value"), [("dropout", 1), ("max_epochs", 0), ("hidden", [8, 0]), ("hidden", "8")]
)
def test_invalid_hyperparameters_are_rejected_before_fitting(name, value):
    with pytest.raises(InputError, match=name):
        MODELS["dnn"].validate_params({name: value})


def test_validating_and_building_estimators_does_not_import_torch():
    script = """
import sys
from eegfold.estimators.neural.registry import NEURAL_MODELS
for model in NEURAL_MODELS:
    model.validate_params({"max_epochs": 1})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
