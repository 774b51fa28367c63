"""Models on a CUDA GPU, compared with the same models on the CPU. All tests are skipped without a GPU."""

import numpy as np
import pytest
import xgboost
from helpers.device_runs import compute_fused_scores, compute_scores, make_jobs
from helpers.saved_models import fit_model, load_and_score, make_fast_model, score_new_windows
from helpers.synthetic_tables import make_feature_table

import eegfold
from eegfold.estimators.neural.registry import NEURAL_MODELS
from eegfold.estimators.svm.classifier import KernelSVC
from eegfold.persistence.model_file import save_model

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

XGBOOST = pytest.param(
    "xgboost",
    marks=pytest.mark.skipif(not xgboost.build_info()["USE_CUDA"], reason="needs XGBoost with CUDA"),
)
TORCH_MODELS = [*(model.name for model in NEURAL_MODELS), "svm-rbf"]


def count_gpu_allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


def compute_accuracy(results):
    return (results.predictions["predicted"] == results.predictions["label"]).mean()


@pytest.mark.parametrize("model_name", [*TORCH_MODELS, XGBOOST])
def test_model_fitted_on_the_gpu_predicts_the_same_after_loading(model_name, tmp_path):
    n_initial_allocations = count_gpu_allocations()
    saved_model = fit_model(make_fast_model(model_name), device="cuda")
    assert (count_gpu_allocations() > n_initial_allocations) == (model_name in TORCH_MODELS)
    expected = score_new_windows(saved_model)
    save_model(saved_model, tmp_path / "model.eegfold")
    np.testing.assert_allclose(load_and_score(tmp_path / "model.eegfold"), expected, atol=2e-3)


@pytest.mark.parametrize("model_name", ["dnn", "cnn", "lstm", "svm-rbf", XGBOOST])
def test_run_has_the_same_accuracy_on_gpu_and_cpu(model_name):
    table = make_feature_table(n_subjects=8, n_trials=30, n_windows=10, effect=4.0)
    options = {"models": model_name, "protocols": "subject", "jobs": 2, "progress": False}
    cpu_results = eegfold.run(table, device="cpu", **options)
    gpu_results = eegfold.run(table, device="cuda", **options)
    assert compute_accuracy(gpu_results) > 0.75
    assert compute_accuracy(gpu_results) == pytest.approx(compute_accuracy(cpu_results), abs=0.04)
    assert not [finding for finding in gpu_results.findings if finding.kind == "model"]


@pytest.mark.parametrize("n_samples", [300, 9000])
def test_svm_has_the_same_margins_on_gpu_and_cpu(n_samples):
    X = np.random.default_rng(0).normal(size=(n_samples, 8)).astype(np.float32)
    y = np.arange(n_samples) % 3
    X[:, 0] += y / 2

    def compute_margins(device):
        return KernelSVC(device=device, decision_function_shape="ovo").fit(X, y).decision_function(X)

    np.testing.assert_allclose(compute_margins("cpu"), compute_margins("cuda"), atol=0.01)


@pytest.mark.parametrize(
    ("model_name", "params"),
    [
        ("cnn", {}),
        ("dnn", {}),
        ("cnn", {"filters": 5, "hidden": [9, 7], "weight_decay": 0.01, "batch_size": 90}),
        ("cnn", {"filters": 64, "hidden": [64, 64], "dropout": 0}),
        ("dnn", {"hidden": 1}),
    ],
)
def test_fused_kernel_gives_the_scores_of_the_cpu(model_name, params):
    pytest.importorskip("triton")
    jobs = make_jobs(model_name, "cuda", n_jobs=20, **params)
    scores = compute_fused_scores(jobs)
    differences = np.abs(scores - compute_scores(make_jobs(model_name, "cpu", n_jobs=20, **params)))
    # Rounding can change the stopping epoch of a few networks.
    assert np.quantile(differences, 0.9) < 2e-3
    np.testing.assert_array_equal(compute_fused_scores(jobs), scores)


@pytest.mark.parametrize("model_name", ["dnn", "cnn"])
def test_network_too_deep_for_the_kernel_gives_the_scores_of_the_cpu(model_name):
    scores, expected = (
        compute_scores(make_jobs(model_name, device, hidden=[8, 8, 8])) for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_permutation_test_has_the_same_p_value_on_gpu_and_cpu():
    table = make_feature_table(n_subjects=8, n_trials=20, effect=4.0)
    options = {"models": "cnn", "protocols": "subject", "permutations": 40, "jobs": 4, "progress": False}
    cpu_results, gpu_results = (eegfold.run(table, device=device, **options) for device in ("cpu", "cuda"))
    assert gpu_results.headline.p_value == cpu_results.headline.p_value == pytest.approx(1 / 41)
