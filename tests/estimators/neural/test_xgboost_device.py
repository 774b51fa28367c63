"""The device that XGBoost receives for each value of the ``device`` option."""

import pytest
import xgboost

from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext


@pytest.mark.parametrize(
    ("requested", "expected"), [("cuda", "cuda"), ("cuda:1", "cuda:1"), ("auto", None), ("mps", None)]
)
def test_xgboost_uses_only_an_explicit_cuda_device(monkeypatch, requested, expected):
    monkeypatch.setattr(xgboost, "build_info", lambda: {"USE_CUDA": True})
    assert MODELS["xgboost"].build_estimator(BuildContext(device=requested)).device == expected


def test_xgboost_without_cuda_warns_and_uses_the_cpu(monkeypatch):
    monkeypatch.setattr(xgboost, "build_info", lambda: {"USE_CUDA": False})
    with pytest.warns(UserWarning, match="xgboost-cpu"):
        assert MODELS["xgboost"].build_estimator(BuildContext(device="cuda")).device is None
