"""KernelSVC agrees with scikit-learn's SVC."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext
from eegfold.estimators.svm import classifier, kernel, one_vs_one, smo
from eegfold.estimators.svm.classifier import KernelSVC


def make_dataset(class_counts=(300, 400, 250), effect=0.2, n_features=12):
    """Return training features, training labels and test features."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(len(class_counts)), class_counts))
    X = (
        rng.normal(size=(2, len(y), n_features))
        + effect * rng.normal(size=(len(class_counts), n_features))[y]
    )
    return X[0].astype(np.float32), y, X[1, :200].astype(np.float32)


def assert_margins_match_svc(X, y, X_test, sample_weight=None, **params):
    estimator = KernelSVC(decision_function_shape="ovo", **params).fit(X, y, sample_weight)
    reference = SVC(decision_function_shape="ovo", **params | {"tol": 1e-6}).fit(X, y, sample_weight)
    assert estimator.svc_ is None
    np.testing.assert_allclose(
        estimator.decision_function(X_test), reference.decision_function(X_test), atol=5e-3
    )


@pytest.fixture(params=["precomputed kernel", "start at zero", "start at bounds"])
def solver_path(request, monkeypatch):
    """Force each solver path. Small problems then use many working sets, and overflow the cache."""
    if request.param == "precomputed kernel":
        return
    monkeypatch.setattr(classifier, "_MAX_PRECOMPUTED_SAMPLES", 0)
    monkeypatch.setattr(classifier, "_MAX_PRECOMPUTED_SAMPLES_LARGE_C", 0)
    monkeypatch.setattr(kernel, "_MAX_CACHE_BYTES", 400_000)
    monkeypatch.setattr(smo, "_MAX_VIOLATORS", 24)
    monkeypatch.setattr(smo, "_MAX_FREE_SAMPLES", 200)
    monkeypatch.setattr(smo, "_MAX_FULL_WORKING_SET", 600)
    monkeypatch.setattr(one_vs_one, "_is_mostly_at_bound", lambda *_: request.param == "start at bounds")


@pytest.mark.usefixtures("solver_path")
@pytest.mark.parametrize(
    ("dataset_options", "params"),
    [
        ({}, {}),
        ({"class_counts": (500, 300)}, {"gamma": "auto"}),
        ({"class_counts": (500, 1, 40)}, {"class_weight": "balanced"}),
        ({}, {"class_weight": {0: 3.0}, "gamma": 0.01}),
        ({"effect": 3}, {}),
        ({"class_counts": (350, 300)}, {"C": 1000}),
        ({}, {"C": 0.01}),
        ({}, {"gamma": 10}),
    ],
    ids=str,
)
def test_margins_match_svc(dataset_options, params):
    assert_margins_match_svc(*make_dataset(**dataset_options), **params)


@pytest.mark.usefixtures("solver_path")
def test_margins_match_svc_with_weights_duplicates_outlier_and_offset():
    X, y, X_test = make_dataset()
    X[:300] = X[300:600]
    X[-1] = 100
    assert_margins_match_svc(X + 500, y, X_test + 500, np.random.default_rng(1).uniform(0.2, 3, len(y)))


@pytest.mark.usefixtures("solver_path")
def test_margins_match_svc_with_constant_features():
    X, y, X_test = make_dataset()
    assert_margins_match_svc(X * 0, y, X_test)


def test_float32_solution_meets_libsvm_stopping_criterion():
    X, y, _ = make_dataset((1700, 1400))
    estimator = KernelSVC().fit(X, y)
    assert estimator.center_.dtype == np.float32
    signs, alpha = 1 - 2 * estimator.support_labels_, estimator.dual_coef_.sum(axis=1)
    kernel_matrix = rbf_kernel(estimator.support_vectors_.astype(float), gamma=estimator.gamma_)
    margins = signs * (kernel_matrix @ (signs * alpha) + estimator.intercept_)
    assert abs(signs @ alpha) < 1e-8
    assert alpha.max() == 1
    assert margins.max() < 1 + 1.2e-3
    assert margins[alpha < 1].min() > 1 - 1.2e-3
    is_support = np.isin(X[:, 0], estimator.support_vectors_[:, 0])
    assert ((2 * y - 1) * estimator.decision_function(X))[~is_support].min() > 1 - 1.2e-3


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("class_counts", [(150, 100), (80,) * 6])
def test_class_scores_and_predictions_match_svc(class_counts, break_ties):
    X, y, X_test = make_dataset(class_counts)
    labels = np.array(list("fedcba"))[y]
    estimator = KernelSVC(break_ties=break_ties, tol=1e-8).fit(X, labels)
    reference = SVC(break_ties=break_ties, tol=1e-8).fit(X, labels)
    np.testing.assert_allclose(
        estimator.decision_function(X_test), reference.decision_function(X_test), atol=1e-5
    )
    np.testing.assert_array_equal(estimator.predict(X_test), reference.predict(X_test))


def test_hyperparameters_are_those_of_svc():
    assert KernelSVC().get_params() == SVC().get_params() | {"device": "cpu", "probability": False}


@pytest.mark.filterwarnings("ignore:.*probability:FutureWarning", "ignore:.*prob._:FutureWarning")
@pytest.mark.parametrize(
    ("params", "method"),
    [({"kernel": "poly", "degree": 2}, "decision_function"), ({"probability": True}, "predict_proba")],
)
def test_other_hyperparameters_are_delegated_to_svc(params, method):
    X, y, X_test = make_dataset((120, 120, 60))
    model = MODELS["svm-rbf"]
    model.validate_params(params)
    estimator = clone(model.override_params(params).build_estimator(BuildContext(seed=3))).fit(X, y)
    reference = SVC(random_state=3, **params).fit(X, y)
    np.testing.assert_array_equal(getattr(estimator, method)(X_test), getattr(reference, method)(X_test))


def test_torch_is_imported_only_for_explicit_device_and_gives_same_margins():
    # "cpu:0" is a PyTorch device name, so it takes the code path of a GPU.
    script = """
import sys
import numpy as np
from eegfold.estimators.svm.classifier import KernelSVC

X = np.random.default_rng(0).normal(size=(3100, 8)).astype(np.float32)
y = np.arange(len(X)) % 3
X[:, 0] += y / 2

def compute_margins(device):
    estimator = KernelSVC(device=device, decision_function_shape="ovo")
    return [estimator.fit(X[:n_samples], y[:n_samples]).decision_function(X) for n_samples in (300, 3100)]

numpy_margins = compute_margins("auto")
assert "torch" not in sys.modules
np.testing.assert_allclose(compute_margins("cpu:0"), numpy_margins, atol=5e-3)
assert "torch" in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)
