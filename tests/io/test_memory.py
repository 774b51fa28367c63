"""Reading of MNE objects, arrays and data frames."""

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.recordings import CHANNELS, EVENTS, list_trials, make_noise, make_raw, read_data

from eegfold.utils.errors import InputError


def make_epochs(preload=True, metadata=None):
    return mne.Epochs(
        make_raw(), tmin=-0.2, tmax=0.79, baseline=None, preload=preload, metadata=metadata, verbose="error"
    )


def test_dict_keys_are_subjects_and_inputs_are_not_modified():
    raw = make_raw(channels=["fp1", "T3", "ECG"])
    source = read_data({1: raw, "b": [make_raw(1), make_raw(2)]})
    source.recordings[0].load().data[:] = 0
    assert [recording.identity["subject"] for recording in source.recordings] == ["1", "b", "b"]
    assert len({recording.name for recording in source.recordings}) == 3
    assert raw.ch_names == ["fp1", "T3", "ECG"]
    np.testing.assert_array_equal(raw.get_data(), make_noise() * 1e-6)


def test_objects_with_equal_samples_are_duplicates():
    source = read_data({"a": make_raw(), "b": make_raw()})
    assert len(source.recordings) == 1
    assert source.findings[-1].code == "duplicate_file"
    assert "different subjects" in source.findings[-1].message


def test_passband_reflects_mne_filter():
    assert read_data(make_raw()).recordings[0].passband is None
    assert read_data(make_raw().filter(4, 30, verbose="error")).recordings[0].passband == (4, 30)


@pytest.mark.parametrize("variant", ["preloaded", "lazy", "file", "resampled"])
def test_epochs_are_concatenated(variant, tmp_path):
    epochs = source = make_epochs(preload=variant != "lazy")
    if variant == "file":
        source = tmp_path / "a-epo.fif"
        epochs.save(source, verbose="error")
    if variant == "resampled":
        epochs.resample(50, verbose="error")
    (recording,) = read_data(source).recordings
    assert epochs.preload == (variant != "lazy")
    assert list(epochs.annotations.description) == [name for _, name in EVENTS]
    assert list_trials(recording) == [(0.2, "1"), (1.2, "2"), (2.2, "1"), (3.2, "2")]
    assert list(recording.trials["clock"]) == [onset for onset, _ in EVENTS]
    assert recording.epoch == pytest.approx((-0.2, 0.8))
    signal = recording.load()
    start, stop = signal.segments[2]
    expected = epochs.get_data(verbose="error")[2] * 1e6
    np.testing.assert_allclose(signal.data[:, start:stop], expected, atol=1e-4)


def test_epochs_without_event_times_do_not_overlap():
    epochs = mne.EpochsArray(make_epochs().get_data(), make_raw().info, verbose="error")
    assert list(read_data(epochs).recordings[0].trials["clock"]) == [0, 1, 2, 3]


def test_epochs_ending_before_time_zero_keep_event_times():
    events = np.array([[0, 0, 1], [100, 0, 2], [400, 0, 1], [900, 0, 2]])
    epochs = mne.EpochsArray(make_epochs().get_data(), make_raw().info, events, tmin=-3, verbose="error")
    assert list(read_data(epochs).recordings[0].trials["clock"]) == [0, 1, 4, 9]


@pytest.mark.parametrize("is_saved", [False, True])
def test_pooled_epochs_are_split_by_metadata(is_saved, tmp_path):
    source = epochs = make_epochs(metadata=pd.DataFrame({"Subject": [1, 2, 2, 1], "liked": list("ynyn")}))
    if is_saved:
        source = tmp_path / "a-epo.fif"
        epochs.save(source, verbose="error")
    first, second = read_data(source, label="liked").recordings
    assert (first.identity, second.identity) == ({"subject": "1"}, {"subject": "2"})
    assert list_trials(second) == [(0.2, "n"), (1.2, "y")]
    assert list(second.trials["clock"]) == [3, 5]
    np.testing.assert_allclose(second.load().data, np.hstack(epochs.get_data()[1:3]) * 1e6, atol=1e-4)
    assert list(epochs.metadata) == ["Subject", "liked"]


def test_trial_array_is_read():
    array = make_noise(n_channels=16, n_seconds=2).reshape(4, 4, 200)
    metadata = {
        "label": [0, 1, 0, 1],
        "subject": pd.Series(list("aabb"), index=[9, 8, 7, 6]),
        "rating": [1, 2, 3, 4],
    }
    source = read_data(array, metadata, [*CHANNELS, "EOG"], sfreq=100)
    recording = source.recordings[1]
    assert (source.validation_issues, recording.identity, recording.epoch) == ([], {"subject": "b"}, (0, 2))
    assert (list_trials(recording), list(recording.trials["rating"])) == ([(0, "0"), (2, "1")], [3, 4])
    np.testing.assert_allclose(recording.load().data, np.hstack(array[2:, :3]), rtol=1e-6)
    assert "unit='V'" in read_data(array * 1e-6, metadata, sfreq=100).validation_issues[0].message
    assert read_data(array * 1e-6, metadata, sfreq=100, unit="V").validation_issues == []


def test_feature_array_is_read():
    array = make_noise(n_channels=6, n_seconds=1)[:, :3]
    metadata = pd.DataFrame(
        {"liked": list("ynynyn"), "subject": list("aaabbb"), "rating": np.linspace(1, 2, 6) ** 2}
    )
    windows = read_data(array, metadata, label="liked").windows
    np.testing.assert_allclose(windows.features, array, rtol=1e-6)
    assert list(windows.rows["label"]) == list("ynynyn")
    assert "rating" in windows.rows


def test_sample_dataframe_is_read_and_not_modified():
    frame = pd.DataFrame(make_noise().T, columns=CHANNELS).assign(state=np.repeat([0, 1], 500))
    original = frame.copy()
    source = read_data(frame, sfreq=100, label="state", events="0=open,1=closed")
    assert list_trials(source.recordings[0]) == [(0, "open"), (5, "closed")]
    pd.testing.assert_frame_equal(frame, original)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.ones((2, 3, 4)), {"rows": {"label": [0, 1]}}, "sampling rate"),
        (np.ones((2, 3)), {}, "no labels"),
        (np.ones((2, 3)), {"rows": {"label": [0]}}, "1 rows, but the array has 2"),
        (np.ones((2, 3)), {"rows": [0, 1]}, "DataFrame or a dict"),
        (np.ones((2, 3)), {"channel_names": ["a"]}, "1 names"),
        (np.ones(3), {}, "shape"),
        (np.full((2, 3, 4), np.nan), {"rows": {"label": [0, 1]}, "sfreq": 10}, "NaN"),
        ([], {}, "empty"),
        (3, {}, "Cannot read a"),
    ],
)
def test_invalid_object_raises(source, options, message):
    with pytest.raises(InputError, match=message):
        read_data(source, **options)
