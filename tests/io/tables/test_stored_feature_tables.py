"""Feature tables that earlier releases wrote from one simulated recording. Never regenerate them."""

from pathlib import Path

import pytest

import eegfold

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"


@pytest.mark.parametrize("version", [1, 2])
def test_stored_feature_table_opens_whole(version):
    windows = eegfold.load(STORED_DIRECTORY / f"features-{version}.parquet")
    assert (windows.features.shape, windows.channels, windows.sfreq) == ((8, 10), ("P3", "P4"), 256)
    assert windows.rows["label"].value_counts().to_dict() == {"familiar": 4, "unfamiliar": 4}
    [quality] = windows.quality
    assert {"line_noise", "highpass", "lowpass"} <= {step.code for step in quality.steps}
