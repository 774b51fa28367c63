"""The source settings that ``predict`` takes from training."""

import numpy as np
import pandas as pd
import pytest
from helpers.recordings import CHANNELS, make_noise, write_edf

import eegfold
from eegfold.api.inherited_settings import read_with_inherited_settings
from eegfold.api.request import Request
from eegfold.config.study import Study


def test_declared_columns_are_kept_if_only_the_sampling_rate_is_missing(tmp_path):
    table = pd.DataFrame(make_noise(n_seconds=24).T, columns=CHANNELS)
    table["state"] = np.repeat(["a", "b"] * 4, 300)
    table["who"] = np.repeat(["anna", "ben"], 1200)
    table.to_csv(tmp_path / "data.csv", index=False)
    options = {"progress": False, "jobs": 1}
    settings = {"source.columns": {"subject": "who", "label": "state"}}
    model = eegfold.train(
        tmp_path / "data.csv", sfreq=100, clean=False, models="lda", settings=settings, **options
    )
    trials = eegfold.predict(model, tmp_path / "data.csv", **options).trials
    assert trials["subject"].tolist() == ["anna"] * 4 + ["ben"] * 4
    assert trials["label"].tolist() == ["a", "b"] * 4


def test_array_layout_and_the_models_channels_are_kept(tmp_path):
    trials = np.random.default_rng(0).normal(0, 10, (20, 3, 100))
    np.savez(tmp_path / "a.npz", X=trials, X_noisy=trials + 1, y=np.arange(20) % 2, fs=100)
    options = {"progress": False, "jobs": 1}
    settings = {"source.variable": "X", "source.channel_names": "C3,C4,X1", "source.channel_types": "X1=eeg"}
    model = eegfold.train(tmp_path / "a.npz", clean=False, models="lda", settings=settings, **options)
    expected = eegfold.predict(model, tmp_path / "a.npz", **options).trials
    # As with a model from a release that read every unknown name as EEG.
    actual = eegfold.predict(
        model, tmp_path / "a.npz", settings={"source.channel_types": {}}, **options
    ).trials
    assert len(expected) == 20
    pd.testing.assert_frame_equal(actual, expected)


def read_new_data(path, **training_settings):
    """Read ``path`` as ``predict`` does after training with ``training_settings``."""
    study = Study(source=training_settings, windows={"length": 1})
    source, inherited = read_with_inherited_settings(study, Request.from_arguments(path, {}))
    assert source.validation_issues == []
    return source.recordings[0], inherited


def test_settings_with_false_values_are_inherited(tmp_path):
    labels = ["word", "WORD", "face", "face"]
    data = make_noise(n_seconds=4).reshape(4, 3, 100)
    np.savez(tmp_path / "a.npz", X=data, y=labels, fs=100, tmin=-0.2, channels=CHANNELS)
    recording, _ = read_new_data(tmp_path / "a.npz", tmin=0, merge_spellings=False)
    assert recording.epoch == (0, 1)
    assert recording.trials["label"].tolist() == labels


@pytest.mark.parametrize("axes", ["samples,channels", "channels,samples", "trials,channels,samples"])
@pytest.mark.parametrize("has_header", [True, False])
def test_layout_that_does_not_fit_a_table_is_not_inherited(tmp_path, axes, has_header):
    table = pd.DataFrame(make_noise().T, columns=CHANNELS)
    table.to_csv(tmp_path / "a.csv", index=False, header=has_header)
    recording, _ = read_new_data(tmp_path / "a.csv", axes=axes, channel_names=CHANNELS, sfreq=100)
    assert recording.channels == tuple(CHANNELS)
    np.testing.assert_allclose(recording.load().data, make_noise(), atol=1e-4)


def test_headerless_text_inherits_the_sampling_rate(tmp_path):
    np.savetxt(tmp_path / "a.txt", make_noise().T)
    recording, _ = read_new_data(tmp_path / "a.txt", sfreq=100)
    assert (recording.channels, recording.sfreq) == (("ch1", "ch2", "ch3"), 100)


def test_inherited_names_do_not_replace_stored_sites(tmp_path):
    np.savez(tmp_path / "a.npz", X=make_noise(), fs=100, channels=["Fz", "Pz", "Oz"])
    assert read_new_data(tmp_path / "a.npz", channel_names=CHANNELS)[0].channels == ("Fz", "Pz", "Oz")
    table = pd.DataFrame(make_noise(n_channels=5).T, columns=["TP9", "AF7", "AF8", "TP10", "Right AUX"])
    table.assign(timestamps=np.arange(1000) / 256).to_csv(tmp_path / "a.csv", index=False)
    recording, _ = read_new_data(tmp_path / "a.csv", channel_names="F3,F4,C3,C4")
    assert recording.channels == ("TP9", "AF7", "AF8", "TP10")


def test_types_of_the_channels_that_occur_are_inherited(tmp_path):
    recording, _ = read_new_data(write_edf(tmp_path / "a.edf"), channel_types="Fp1=eog,X9=misc")
    assert (recording.channels, recording.eog_channels) == (("Cz", "O1"), ("Fp1",))
