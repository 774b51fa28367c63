"""The DEAP reader."""

import numpy as np
import pytest

from eegfold.utils.errors import InputError


@pytest.mark.parametrize(
    "name", ["data_preprocessed_python/s02.dat", "data_preprocessed_matlab/s02.mat", "s02.dat"]
)
def test_read_deap_returns_eeg_without_baseline(
    read_source, write_file, make_noise, load_clips, tmp_path, name
):
    data = make_noise(3, 40, 5 * 128)
    ratings = np.array([[5, 1, 2, 3], [5.01, 4, 5, 6], [1, 7, 8, 9]])
    write_file(name, {"data": data, "labels": ratings})
    (recording,) = read_source(tmp_path).recordings
    np.testing.assert_array_equal(load_clips(recording), data[:, :32, 384:])
    assert recording.trials["label"].tolist() == ["low", "high", "low"]
    assert recording.trials.loc[1, ["stimulus", "valence", "arousal", "liking"]].tolist() == ["2", 5.01, 4, 6]
    assert recording.trials["clock"].isna().all()
    assert (recording.identity["subject"], recording.cleaned, recording.passband) == ("s02", True, (4, 45))


def test_invalid_deap_file_raises(read_source, write_file, make_noise, tmp_path):
    name = "data_preprocessed_matlab/s01.mat"
    data = make_noise(2, 40, 500)
    write_file(name, {"data": data, "labels": np.ones((3, 4))})
    with pytest.raises(InputError, match=r"s01\.mat: 'labels' has the shape 3 × 4"):
        read_source(tmp_path)

    data[1, 3, 400] = np.nan
    path = write_file(name, {"data": data, "labels": np.ones((2, 4))})
    with pytest.raises(InputError, match=r"s01\.mat: .*missing or infinite"):
        read_source(tmp_path).recordings[0].load()

    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"s01\.mat"):
        read_source(tmp_path)
