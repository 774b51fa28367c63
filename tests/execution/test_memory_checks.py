"""A stage that exceeds the memory is refused before it allocates its output."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import eegfold
from eegfold.config.study import Study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.registry import MODELS
from eegfold.evaluation.planning import make_plan
from eegfold.features.views.segments import compute_signal_segments
from eegfold.transfer.filter_bank import compute_bank_covariances, compute_motor_bank_covariances
from eegfold.transfer.normalization import normalize_features
from eegfold.transfer.signals import align_signals, preprocess_erp_signals
from eegfold.utils import memory, temporary_files


def make_windows(n_windows, n_channels=128):
    """Make windows whose signals are a broadcast view, and so take no memory."""
    indices = np.arange(n_windows)
    rows = pd.DataFrame({"subject": indices % 5, "trial": indices, "label": indices % 2})
    window = np.random.default_rng(0).standard_normal((n_channels, 128), dtype=np.float32)
    return Windows(
        features=np.zeros((n_windows, 1), np.float32),
        rows=normalize_metadata(rows),
        columns=pd.DataFrame({"name": ["x"], "channel": None, "band": None, "kind": None}),
        signals=np.broadcast_to(window, (n_windows, *window.shape)),
        channels=tuple(f"E{index}" for index in range(n_channels)),
        sfreq=128.0,
    )


def assert_refused_early(message, function, *arguments, **keywords):
    tracemalloc.start()
    try:
        with pytest.raises(eegfold.InputError, match=message):
            function(*arguments, **keywords)
        assert tracemalloc.get_traced_memory()[1] < 5e7
    finally:
        tracemalloc.stop()


def test_riemann_is_refused_if_the_covariances_fit_but_the_fit_does_not(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1e9)
    study = Study(evaluation={"protocols": "subject"}, models={"filter_bank": "off"})
    message = r"One fit of 'riemann' on 5,000 windows of 128 channels needs about .* only 1.0 GB"
    assert_refused_early(message, make_plan, make_windows(5000), study, [MODELS["riemann"]], is_local=True)


@pytest.mark.parametrize("calibration", ["none", "causal"])
@pytest.mark.parametrize(
    "transform", [compute_bank_covariances, compute_motor_bank_covariances, preprocess_erp_signals]
)
def test_transform_is_refused(transform, calibration, monkeypatch):
    pytest.importorskip("scipy.signal")  # The import must not count as an allocation.
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1e8)
    study = Study(models={"filter_bank": "off"})
    assert_refused_early("2,000 windows of 128 channels", transform, make_windows(2000), study, calibration)


def test_alignment_counts_the_temporary_arrays_of_a_session(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 2e8)
    windows = make_windows(2000)
    assert_refused_early("Aligning 2,000 windows", align_signals, windows, Study(), "unlabelled")
    features = np.broadcast_to(np.float32(0), (2000, 20_000))
    assert_refused_early("Normalising 2,000 rows", normalize_features, features, windows.rows, "unlabelled")


def test_connectivity_is_refused_before_any_recording_is_loaded(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1e8)
    signals = np.random.default_rng(0).standard_normal((20, 32, 1280), dtype=np.float32)
    options = {"rows": {"label": np.arange(20) % 2}, "sfreq": 128, "channels": [f"E{i}" for i in range(32)]}
    options |= {"features": "connectivity", "window": 1, "step": 0.0625, "clean": False, "progress": False}
    assert_refused_early("For fewer features", eegfold.load, signals, **options)


def test_views_are_refused_if_the_disk_is_too_small(monkeypatch):
    monkeypatch.setattr(temporary_files.shutil, "disk_usage", lambda path: SimpleNamespace(free=1e7))
    with pytest.raises(eegfold.InputError, match=r"The views of 5,000 segments need .* TMPDIR"):
        compute_signal_segments(make_windows(5000, n_channels=32), Study())
