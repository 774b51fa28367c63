"""Smoothing, covariance estimation and unsupervised alignment of signals."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers.synthetic_tables import make_windows_with_all_identities
from scipy.linalg import logm
from sklearn.covariance import oas
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import eegfold
from eegfold.config.loader import build_study
from eegfold.config.study import Study
from eegfold.estimators.selection import select_models
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.extraction.windows import extract_windows
from eegfold.features.defaults import resolve_study_defaults
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer
from eegfold.transfer.covariances import estimate_oas_covariances
from eegfold.transfer.signals import align_signals, compute_aligned_covariances
from eegfold.transfer.smoothing import apply_kalman_smoother


@pytest.fixture
def correlated_windows():
    windows = make_windows_with_all_identities()
    mixing_matrix = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
    return replace(windows, signals=mixing_matrix @ windows.signals)


def test_kalman_smoother_matches_published_implementation():
    smoothed = apply_kalman_smoother(np.array([[1.0], [2], [3], [4]]), causal=False)
    np.testing.assert_allclose(smoothed[:, 0], [2.49999, 2.50014, 2.50034, 2.50049], atol=1e-5)


def test_oas_covariances_match_scikit_learn(correlated_windows):
    signals = correlated_windows.signals[:3]
    expected = [oas(window.T.astype(float))[0] for window in signals]
    np.testing.assert_allclose(estimate_oas_covariances(signals), expected, rtol=1e-6)


def test_aligned_covariances_have_identity_as_riemannian_mean(correlated_windows):
    task = WorkerTask("Test", (correlated_windows, Study(), "unlabelled"))
    aligned = Executor(jobs=1).run_task(compute_aligned_covariances, task, isolate=True)
    logarithms = [logm(covariance.astype(float)) for covariance in aligned.signals[:16]]  # The first session.
    np.testing.assert_allclose(np.mean(logarithms, axis=0), 0, atol=1e-3)


@pytest.mark.parametrize("sfreq", [None, 100])
def test_causal_windows_are_independent_of_later_samples(sfreq):
    recording = eegfold.Simulation(subjects=1, trials_per_class=3).make_recordings()[0]
    signal = recording.load()
    change_time = recording.trials["onset"].iloc[6] + 1.5
    changed_data = signal.data.copy()
    changed_data[:, int(change_time * signal.sfreq) :] *= -2
    overrides = {"transfer.calibration": "causal", "features.sets": "de,psd,hjorth", "cleaning.sfreq": sfreq}

    def compute_model_inputs(data):
        """Return all features, and the features, covariances and signals before ``change_time``."""
        recordings = [replace(recording, load=lambda: replace(signal, data=data))]
        study, _ = resolve_study_defaults(recordings, build_study(overrides=overrides))
        windows = extract_windows(recordings, study, signals=True)
        is_earlier = windows.rows["stop"] <= change_time
        return windows.features, [
            windows.features[is_earlier],
            compute_aligned_covariances(windows, study, "causal").signals[is_earlier],
            align_signals(windows, study, "causal").signals[is_earlier],
        ]

    original_features, original_inputs = compute_model_inputs(signal.data)
    changed_features, changed_inputs = compute_model_inputs(changed_data)
    assert len(original_inputs[0]) == 13
    assert not np.array_equal(original_features, changed_features)
    for original, changed in zip(original_inputs, changed_inputs, strict=True):
        np.testing.assert_array_equal(original, changed)


@pytest.mark.parametrize("calibration", ["causal", "unlabelled"])
@pytest.mark.parametrize("name", ["eegnet", "csp-pipeline"])
def test_alignment_removes_subject_gain(name, calibration):
    from mne.decoding import CSP

    estimators = {"csp-pipeline": make_pipeline(CSP(), LogisticRegression())}
    (model,) = select_models(Study(models={"names": name}).models, estimators)
    pipeline = DecodingPipeline(Study(), Trainer(model, PROTOCOLS["subject"], calibration=calibration))
    windows = make_windows_with_all_identities()
    gains = 3.0 ** windows.rows["subject"].cat.codes.to_numpy()[:, None, None]
    amplified = replace(windows, signals=(gains * windows.signals).astype(np.float32))
    np.testing.assert_allclose(
        pipeline.transform(amplified).signals, pipeline.transform(windows).signals, atol=1e-4
    )


def test_riemann_and_xdawn_detect_simulated_rhythm_and_erp(tmp_path):
    simulation = eegfold.Simulation(subjects=4, trials_per_class=20, classes=2, labels="trial", blinks=0)
    options = {
        "manifest": simulation.write(tmp_path),
        "clean": False,
        "protocols": "subject",
        "jobs": 1,
        "settings": {"audit.enabled": False},
    }
    riemann_results = eegfold.run(tmp_path, models="riemann", calibration="unlabelled", **options)
    xdawn_results = eegfold.run(tmp_path, models="xdawn", tmin=-0.1, tmax=0.8, **options)
    assert riemann_results.headline.ci_low > 0.5
    assert xdawn_results.headline.ci_low > 0.5


def test_riemannian_alignment_does_not_import_torch_in_main_process(tmp_path):
    script = """
import sys
import eegfold

directory = sys.argv[1]
manifest = eegfold.Simulation(subjects=3, trials_per_class=4, classes=2, labels="trial").write(directory)
options = {"clean": False, "protocols": "subject", "calibration": "unlabelled", "jobs": 1, "progress": False}
results = eegfold.run(directory, manifest=manifest, models="riemann", **options)
assert results.headline.model == "riemann"
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
