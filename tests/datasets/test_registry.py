"""Properties that all dataset readers share."""

import numpy as np
import pytest

from eegfold.datasets import deap, dreamer, faced_raw, seed
from eegfold.utils.channels import find_standard_name


@pytest.mark.parametrize(("module", "n_channels"), [(faced_raw, 32), (deap, 32), (seed, 62), (dreamer, 14)])
def test_channel_names_are_normalized(module, n_channels):
    assert len(set(module.CHANNELS)) == n_channels
    assert {name for name in module.CHANNELS if find_standard_name(name) != name} <= {"CB1", "CB2"}


@pytest.mark.parametrize(
    "name",
    [
        "s01.mat",
        "s01.dat",
        "sub001.pkl",
        "1_20200101.mat",
        "1/1_20200101.mat",
        "DE/sub001.pkl",
        "Processed_data/sub001.pkl",
        "Data/sub001/data.bdf",
    ],
)
def test_matching_file_name_with_other_content_is_not_a_dataset(read_source, write_file, tmp_path, name):
    arrays = {"data": np.zeros((40, 32, 9)), "labels": np.zeros((40, 1)), "ab_eeg1": np.zeros((62, 9))}
    write_file(name, arrays)
    write_file("mine.edf", b"")
    assert read_source(tmp_path) is None
    assert read_source(tmp_path / "missing") is None
