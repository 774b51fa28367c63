"""Recordings in .npz, .npy and .mat files."""

import pickle

import h5py
import numpy as np
import pytest
from helpers.recordings import CHANNELS, EVENTS, SFREQ, list_trials, make_noise, read_data, write_edf
from scipy.io import savemat

from eegfold.api.sources import read_source
from eegfold.config.source import SourceSettings
from eegfold.utils.errors import InputError

TRIALS = np.random.default_rng(0).normal(0, 10, (8, 3, 50))
LABELS = np.array([1, 2, 2, 1, 1, 2, 1, 2])
ONSETS = np.array([100, 300, 500, 700])
CODES = np.array([1, 2, 1, 2])


def write_matlab_hdf5(path, variables):
    """Write numeric arrays and lists of names in MATLAB's v7.3 layout, whose axes are reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            array, matlab_class = np.atleast_2d(value), b"double"
            if array.dtype.kind in "UO":
                array = np.array([[ord(character) for character in text.ljust(3)] for text in value], "u2")
                matlab_class = b"char"
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_(matlab_class)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_arrays(directory, file_format="npz", **variables):
    if file_format == "npz":
        np.savez(directory / "a.npz", **variables)
    elif file_format == "mat":
        savemat(directory / "a.mat", variables)
    elif file_format == "mat73":
        write_matlab_hdf5(directory / "a.mat", variables)
    else:
        for name, value in variables.items():
            np.save(directory / f"{name}_train.npy", value)
    return directory


def assert_trials_are_read(source, channels=CHANNELS):
    assert source.validation_issues == []
    (recording,) = source.recordings
    assert (recording.channels, recording.sfreq) == (tuple(channels), SFREQ)
    assert list(recording.trials["label"]) == list(map(str, LABELS))
    signal = pickle.loads(pickle.dumps(recording.load))()
    np.testing.assert_allclose(signal.data, np.concatenate(TRIALS, axis=1), atol=1e-4)


@pytest.mark.parametrize("file_format", ["npz", "npy", "mat", "mat73"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_layout_follows_from_labels_and_channel_names(tmp_path, file_format, order):
    write_arrays(tmp_path, file_format, X=TRIALS.transpose(order), y=LABELS, fs=SFREQ, ch_names=CHANNELS)
    assert_trials_are_read(read_data(tmp_path))


def test_each_ambiguity_names_its_setting(tmp_path):
    write_arrays(tmp_path, raw=TRIALS * 2, clean=TRIALS.transpose(1, 2, 0), hand=LABELS)
    settings = {}
    for key, value in [("variable", "clean"), ("axes", "channels,samples,trials"), ("sfreq", SFREQ)]:
        (issue,) = read_data(tmp_path, **settings).validation_issues
        assert (issue.code, issue.settings) == ("ambiguous_array", (f"source.{key}",))
        assert issue.message.startswith("a.npz")
        settings[key] = value
    source = read_source(
        tmp_path, SourceSettings(**settings, label="hand", channel_names=CHANNELS, tmin=-0.1)
    )
    assert_trials_are_read(source)
    assert source.recordings[0].epoch == (-0.1, 0.4)
    issue = read_source(tmp_path, SourceSettings(**settings, channel_names="C3,C4")).validation_issues[0]
    assert issue.settings == ("source.channel_names",)


def test_fieldtrip_struct_is_read(tmp_path):
    cells = {name: np.empty(len(TRIALS), dtype=object) for name in ("trial", "time")}
    cells["trial"][:] = list(TRIALS)
    cells["time"][:] = [np.arange(-10, 40) / SFREQ] * len(TRIALS)
    struct = cells | {"label": np.array(CHANNELS, dtype=object), "fsample": SFREQ, "trialinfo": LABELS}
    source = read_data(write_arrays(tmp_path, "mat", data=struct))
    assert_trials_are_read(source)
    assert source.recordings[0].epoch == (-0.1, 0.4)


def test_vectors_per_trial_are_identities_and_columns(tmp_path):
    subjects, ratings = np.repeat(["s1", "s2"], 4), np.arange(16).reshape(8, 2) % 5
    one_hot_labels = np.eye(2)[LABELS - 1]
    write_arrays(
        tmp_path, X=TRIALS, y=one_hot_labels, subjects=subjects, ratings=ratings, channels=["C3", "VEO", "C4"]
    )
    first, second = read_data(tmp_path, sfreq=SFREQ).recordings
    assert (first.identity, second.identity) == ({"subject": "s1"}, {"subject": "s2"})
    assert list(second.trials["label"]) == ["0", "1", "0", "1"]
    assert list(second.trials["ratings.2"]) == list(ratings[4:, 1])
    np.testing.assert_allclose(second.load().eog[0], TRIALS[4:, 1].ravel(), atol=1e-4)


def make_trigger():
    trigger = np.zeros(10 * SFREQ)
    trigger[ONSETS] = CODES
    return trigger


@pytest.mark.parametrize(
    ("file_format", "variables", "settings"),
    [
        ("npz", {"events": np.column_stack([ONSETS, 0 * CODES, CODES])}, {}),
        ("npz", {"onsets": ONSETS / SFREQ, "labels": CODES}, {}),
        ("npz", {"cue": ONSETS, "hand": CODES}, {"columns": {"onset": "cue"}, "label": "hand"}),
        ("npz", {"stim": make_trigger()}, {}),
        ("npz", {"y": make_trigger()}, {"label": "y"}),
        ("npz", {"port": make_trigger()}, {"columns": {"marker": "port"}}),
        ("mat", {"mrk": {"pos": ONSETS + 1, "y": CODES}}, {}),
    ],
)
def test_continuous_recording_has_its_events(tmp_path, file_format, variables, settings):
    write_arrays(tmp_path, file_format, cnt=make_noise().T, srate=SFREQ, subject="s1", **variables)
    source = read_data(tmp_path, **settings)
    assert source.validation_issues == []
    (recording,) = source.recordings
    assert (list_trials(recording), recording.identity) == (EVENTS, {"subject": "s1"})
    np.testing.assert_allclose(recording.load().data, make_noise(), atol=1e-4)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(np.repeat([0, 1], 5 * SFREQ), [(0, 5, "0"), (5, 5, "1")]), ("rest", [(0, 10, "rest")])],
)
def test_labels_per_sample_or_per_file_delimit_trials(tmp_path, labels, expected):
    (recording,) = read_data(write_arrays(tmp_path, eeg=make_noise(), label=labels), sfreq=SFREQ).recordings
    assert list(recording.trials[["onset", "duration", "label"]].itertuples(index=False)) == expected
    assert not recording.event_locked


@pytest.mark.parametrize("file_format", ["npz", "npy"])
def test_objects_are_never_unpickled(tmp_path, monkeypatch, file_format):
    write_arrays(tmp_path, file_format, X=TRIALS, y=LABELS.astype(object), ch_names=CHANNELS)
    monkeypatch.delattr(pickle, "load")
    issue = read_data(tmp_path, sfreq=SFREQ, axes="trials,channels,samples").validation_issues[0]
    assert "stores y as objects" in issue.message


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".mat"])
def test_damaged_array_file_is_named(tmp_path, suffix):
    (tmp_path / f"a{suffix}").write_bytes(b"not an array" * 20)
    with pytest.raises(InputError, match=f"a{suffix} cannot be read as"):
        read_data(tmp_path)


def test_arrays_beside_recordings_are_skipped_and_their_settings_refused(tmp_path):
    write_edf(write_arrays(tmp_path, "mat", reaction_times=np.ones(9)) / "b.edf")
    source = read_data(tmp_path, variable="X")
    assert [recording.name for recording in source.recordings] == ["b.edf"]
    assert "arrays_ignored" in [finding.code for finding in source.findings]
    assert source.validation_issues[0].settings == ("source.variable",)


def test_channel_labels_in_a_struct_do_not_hide_the_class_labels(tmp_path):
    data = make_noise(n_seconds=4).reshape(3, SFREQ, 4)
    locations = np.array([(name,) for name in CHANNELS], dtype=[("labels", object)])
    variables = {"EEG": {"data": data, "srate": SFREQ, "chanlocs": locations}, "labels": [1, 2, 1, 2]}
    savemat(tmp_path / "a.mat", variables)
    (recording,) = read_data(tmp_path).recordings
    assert (recording.channels, recording.trials["label"].tolist()) == (tuple(CHANNELS), ["1", "2", "1", "2"])
