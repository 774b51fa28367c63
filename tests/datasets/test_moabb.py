"""The MOABB reader. Only MOABB's ``FakeDataset`` is used, so nothing is downloaded."""

import os
import pickle
import warnings

import mne
import numpy as np
import pytest

from eegfold.datasets import moabb_adapter
from eegfold.utils.errors import InputError


@pytest.fixture
def patch_fake_dataset(tmp_path, monkeypatch):
    """A function that makes ``FakeDataset`` small and deterministic. MOABB writes only to ``tmp_path``."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for variable in ("HOME", "USERPROFILE", "APPDATA", "MNE_DATA"):
        os.environ[variable] = str(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with warnings.catch_warnings(action="ignore"):
        datasets = pytest.importorskip("moabb.datasets")

    def register_factory(options=None, **attributes):
        def make_dataset():
            dataset = datasets.FakeDataset(n_subjects=2, duration=30, n_events=6, seed=1, **(options or {}))
            vars(dataset).update(attributes)
            return dataset

        monkeypatch.setitem(datasets.dataset_dict, "FakeDataset", make_dataset)
        return make_dataset

    yield register_factory
    moabb_adapter._load_subject_runs.cache_clear()


@pytest.mark.parametrize("options", [{"stim": True}, {"stim": False, "annotations": True}])
def test_runs_become_recordings_with_trials_over_the_interval(
    read_source, patch_fake_dataset, options, capfd
):
    patch_fake_dataset(options, interval=[0.5, 2.5])
    source = read_source("moabb:fakedataset")
    assert [recording.name for recording in source.recordings][:3] == ["1/0/0", "1/0/1", "1/1/0"]
    recording = source.recordings[6]
    assert recording.identity == {"dataset": "FakeDataset", "subject": "2", "session": "1"}
    assert recording.trials["label"].tolist() == ["fake1", "fake2", "fake3"] * 2
    assert (recording.trials["duration"] == 2).all()
    signal = pickle.loads(pickle.dumps(recording.load))()
    assert capfd.readouterr() == ("", "")

    # With the same seed, the dataset has the same samples, and its stim channel gives the cue times.
    make_reference = patch_fake_dataset({"stim": True}, interval=[0.5, 2.5])
    with warnings.catch_warnings(action="ignore"):
        raw = make_reference().get_data([2])[2]["1"]["0"]
    cue_times = mne.find_events(raw, verbose="error")[:, 0] / 128
    np.testing.assert_allclose(recording.trials["onset"], cue_times + 0.5, atol=1e-5)
    np.testing.assert_allclose(signal.data, raw.get_data("eeg") * 1e6, rtol=1e-6)
    assert len(set(source.hashes.values())) == 8


def test_unit_factor_scales_samples(read_source, patch_fake_dataset):
    patch_fake_dataset(unit_factor=1e5)
    assert read_source("moabb:FakeDataset").recordings[0].load().data.std() == pytest.approx(2, rel=0.05)


def test_unknown_name_raises_with_suggestion(read_source, patch_fake_dataset):
    with pytest.raises(InputError, match="Did you mean 'FakeDataset'"):
        read_source("moabb:FakeDatast")


def test_download_failure_raises_input_error(read_source, patch_fake_dataset):
    def raise_connection_error(subjects):
        raise ConnectionError("no route")

    patch_fake_dataset(get_data=raise_connection_error)
    with pytest.raises(InputError, match="could not load FakeDataset: no route"):
        read_source("moabb:FakeDataset")


def test_missing_extra_raises_with_install_command(read_source, monkeypatch):
    monkeypatch.setattr("eegfold.utils.errors.find_spec", lambda module: None)
    with pytest.raises(InputError, match=r"pip install '\.\[moabb\]'"):
        read_source("moabb:FakeDataset")


@pytest.mark.parametrize("options", [{"stim": True}, {"stim": False, "annotations": True}])
def test_times_count_from_the_stimulus_if_the_interval_starts_earlier(
    read_source, patch_fake_dataset, options
):
    patch_fake_dataset(options, interval=[-0.25, 0.75])
    trials = read_source("moabb:FakeDataset").recordings[0].trials
    make_reference = patch_fake_dataset({"stim": True}, interval=[-0.25, 0.75])
    with warnings.catch_warnings(action="ignore"):
        raw = make_reference().get_data([1])[1]["0"]["0"]
    stimulus_times = mne.find_events(raw, verbose="error")[:, 0] / 128
    np.testing.assert_allclose(trials["onset"], stimulus_times, atol=1e-5)
    np.testing.assert_allclose(trials["duration"], 0.75, atol=1e-5)
