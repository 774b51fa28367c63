"""Fixtures that write small files of random numbers in each dataset's layout, and read them."""

import pickle

import numpy as np
import pytest
from scipy.io import savemat

from eegfold.config.source import SourceSettings
from eegfold.datasets.registry import read_dataset


@pytest.fixture
def read_source():
    """A function that calls ``read_dataset`` with the source settings as keyword arguments."""

    def read_path(path, features=None, **settings):
        return read_dataset(str(path), SourceSettings(**settings), features)

    return read_path


@pytest.fixture
def make_noise():
    """A function that returns float64 noise of a given shape, which float32 represents exactly."""
    rng = np.random.default_rng(0)

    def generate_array(*shape):
        return rng.normal(0, 10, shape).astype(np.float32).astype(float)

    return generate_array


@pytest.fixture
def write_file(tmp_path):
    """A function that writes a MATLAB file, a pickle or raw bytes under ``tmp_path``."""

    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".mat":
            savemat(path, content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
        return path

    return write_content


@pytest.fixture
def load_clips():
    """A function that loads a recording as a worker would, checks its metadata and returns its segments."""

    def load_segments(recording):
        pickled_loader = pickle.dumps(recording.load)
        assert len(pickled_loader) < 5000
        signal = pickle.loads(pickled_loader)()
        assert signal.data.dtype == np.float32
        assert (signal.channels, signal.sfreq) == (recording.channels, recording.sfreq)
        assert signal.data.shape == (len(signal.channels), round(recording.duration * signal.sfreq))
        onsets, durations = recording.trials["onset"], recording.trials["duration"]
        trial_intervals = np.column_stack([onsets, onsets + durations])
        np.testing.assert_allclose(signal.segments / signal.sfreq, trial_intervals)
        return [signal.data[:, start:stop] for start, stop in signal.segments]

    return load_segments
