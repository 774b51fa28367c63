"""Online decoding without a network: replay, chunking, gaps, markers and memory use."""

import sys
import time
import tracemalloc
from dataclasses import replace

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.simulated_subjects import make_raw, train_model
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import butter, sosfilt

import eegfold
from eegfold.preprocessing.causal import CausalFilter
from eegfold.streaming.decoder import StreamDecoder
from eegfold.streaming.synchronizer import StreamSynchronizer

RECORDING = eegfold.Simulation(subjects=1, trials_per_class=1, classes=2).make_recordings()[0]
SAMPLES = RECORDING.load().data
TRIAL_CONTEXT_SETTINGS = {"transfer.smoothing": "lds", "transfer.pooling": "causal"}


def assert_replay_matches_predict(model, source, **options):
    offline = eegfold.predict(model, source, jobs=1, **options).windows.set_index("start")
    predictions = list(eegfold.live(model, replay=source, speed=0, **options))
    scores = pd.DataFrame(
        [prediction.scores for prediction in predictions],
        index=[prediction.start for prediction in predictions],
    )
    expected = offline.filter(like="score_").dropna()
    assert scores.dropna().index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(scores.dropna(), expected, atol=2e-4)
    assert expected.iloc[:, 0].between(0.001, 0.999).any(), "saturated scores would hide a difference"
    return offline, predictions


def make_synchronizer(model, sfreq=256.0, trial_seconds=None):
    decoder = StreamDecoder(model.pipeline)
    decoder.connect_source(replace(RECORDING, sfreq=sfreq))
    return StreamSynchronizer(decoder, trial_seconds)


@pytest.mark.parametrize(
    "options",
    [
        {"features": "de,psd,hjorth", "step": 0.5},
        {"features": "spectrum,aperiodic,connectivity", "settings": {"features.channels": "C3,C4,O1"}},
        {"calibration": "causal", "settings": TRIAL_CONTEXT_SETTINGS},
        {"tmin": -0.1, "tmax": 0.8},
        {"tmin": -0.5, "tmax": 2, "window": 0.25, "features": "erp"},
        {"models": "riemann", "calibration": "causal"},
        {"models": "xdawn", "calibration": "causal", "tmin": -0.1, "tmax": 0.8},
        {"clean": False, "settings": {"cleaning.sfreq": 128, "cleaning.reference": "average"}},
    ],
    ids=str,
)
def test_replay_matches_predict(options):
    options = {"models": "logreg", "goal": "subject"} | options
    options["settings"] = options.get("settings", {}) | {f"models.params.{options['models']}.C": 0.01}
    assert_replay_matches_predict(train_model(**options), make_raw())


@pytest.mark.parametrize("continuous", [False, True])
def test_replay_matches_predict_with_resampling_gaps_artifacts_and_a_bad_channel(continuous):
    raw = make_raw().resample(300, verbose="error")
    raw.info["bads"] = ["C3"]
    raw[0, 3000:3010] = 5e-3
    raw.annotations.append([18.0, 30.3], [0.2, 0], ["BAD_cough", "BAD boundary"])
    model = train_model(calibration="causal", models="logreg")
    offline, predictions = assert_replay_matches_predict(model, raw, continuous=continuous)
    assert sum(prediction.predicted is None for prediction in predictions) >= 2
    assert not any(prediction.start < 30.3 < prediction.stop for prediction in predictions)
    assert offline["rejected"].sum() >= 3


def test_replay_matches_predict_for_epochs():
    epochs = mne.Epochs(make_raw(), tmin=-0.5, tmax=2.5, baseline=None, preload=True, verbose="error")
    assert_replay_matches_predict(train_model(models="logreg"), epochs)


@given(st.lists(st.integers(1, 1500), max_size=30), st.sampled_from([256.0, 250.0, 1000.0]))
@settings(max_examples=10)
def test_predictions_do_not_depend_on_chunking(model, chunk_boundaries, sfreq):
    def decode_in_chunks(boundaries):
        synchronizer, predictions = make_synchronizer(model, sfreq), []
        for indices in np.split(np.arange(2100), sorted(set(boundaries))):
            predictions += synchronizer.push_samples(SAMPLES[:, indices], 7 + indices / sfreq)
        return predictions

    expected = decode_in_chunks([])
    assert decode_in_chunks([*chunk_boundaries, 1501, 1502]) == expected
    assert len(expected) == 2100 // sfreq


def test_causal_filter_matches_scipy():
    noise = np.random.default_rng(0).normal(size=(1, 500))
    noise[:, 0] = 0
    expected = sosfilt(butter(4, 1, "highpass", fs=250, output="sos"), noise)
    np.testing.assert_allclose(CausalFilter(250, 250, highpass=1).filter_chunk(noise), expected, atol=1e-6)


def test_causal_resampling_preserves_a_sine_wave():
    resampled = CausalFilter(250, 256).filter_chunk(np.sin(2 * np.pi * 40 * np.arange(500) / 250)[None])[0]
    delayed_times = np.arange(512) / 256 - 2 / 250
    np.testing.assert_allclose(resampled[4:], np.sin(2 * np.pi * 40 * delayed_times[4:]), atol=0.03)


@pytest.mark.parametrize("gap_type", ["missing samples", "NaN samples"])
def test_no_window_spans_a_gap(model, gap_type):
    timestamps, samples = 50 + np.arange(2560) / 256, SAMPLES[:, :2560].copy()
    gap = slice(640, 768)
    if gap_type == "missing samples":
        timestamps, samples = np.delete(timestamps, gap), np.delete(samples, gap, axis=1)
    else:
        samples[3, gap] = np.nan
    predictions = list(make_synchronizer(model).push_samples(samples, timestamps))
    assert [prediction.start for prediction in predictions] == [0, 1, 3, 4, 5, 6, 7, 8, 9]
    expected = make_synchronizer(model).push_samples(SAMPLES[:, 768:2560], timestamps[-1792:])
    assert [prediction.scores for prediction in predictions[2:]] == [
        prediction.scores for prediction in expected
    ]


def test_delayed_marker_is_aligned_despite_timestamp_jitter(model):
    synchronizer, rng = make_synchronizer(model, trial_seconds=2.5), np.random.default_rng(0)
    predictions = []
    for chunk_index, indices in enumerate(np.split(np.arange(2560), 160)):
        predictions += synchronizer.push_samples(
            SAMPLES[:, indices], 50 + indices / 256 + rng.uniform(-0.03, 0.03)
        )
        if chunk_index == 100:
            synchronizer.add_marker(55.5, "familiar")
    assert [prediction.label for prediction in predictions] == ["familiar"] * 2
    np.testing.assert_allclose([prediction.start for prediction in predictions], [5.5, 6.5], atol=2 / 256)


def test_memory_does_not_grow_with_the_session():
    synchronizer, allocated_bytes = make_synchronizer(train_model(calibration="causal", step=2)), []
    tracemalloc.start()
    for chunk_index in range(24):
        timestamps = (chunk_index * 3072 + np.arange(3072)) / 256
        assert len(list(synchronizer.push_samples(SAMPLES, timestamps))) == 6
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[7] < SAMPLES.nbytes  # 16 chunks were pushed in between.


def test_replay_is_paced_by_speed(model):
    start_time = time.monotonic()
    predictions = list(eegfold.live(model, replay=make_raw(), speed=10, seconds=4, continuous=True))
    assert time.monotonic() - start_time > 0.4
    assert [prediction.stop for prediction in predictions] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": "unlabelled"}, "calibration='causal'"),
        ({"settings": TRIAL_CONTEXT_SETTINGS}, "over the whole trial"),
        ({"models": "trial-mixture"}, "whole trials at once"),
    ],
)
def test_training_for_live_use_rejects_non_causal_pipelines(options, message):
    with pytest.raises(eegfold.InputError, match=message):
        train_model(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 0}, "seconds=0 is invalid"),
        ({"speed": -1}, "speed=-1 is invalid"),
        ({"speed": np.inf}, "speed=inf is invalid"),
        ({"markers": "events"}, "apply only to stream="),
    ],
)
def test_live_rejects_invalid_replay_options(model, options, message):
    with pytest.raises(eegfold.InputError, match=message):
        eegfold.live(model, replay=make_raw(), **options)


def test_train_and_replay_on_the_command_line(tmp_path, monkeypatch, run_command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "eegfold.streaming.lsl", None)  # A replay must not use the network.
    for subject_index in (0, 3):
        raw = make_raw(subject_index)
        raw.annotations.rename({"familiar": "=[b]known"})
        raw.save(f"{subject_index}_raw.fif", verbose="error")
    train_command = "train 0_raw.fif --models lda --jobs 1 --out m.eegfold"
    assert run_command(f"{train_command} --no-clean")[0] == 0
    status, _, stderr = run_command("live m.eegfold --replay 3_raw.fif")
    assert status == 2
    assert "not causal. Train it again with --live" in stderr

    assert run_command(f"{train_command} --live")[0] == 0
    assert run_command("predict m.eegfold 3_raw.fif --out offline.csv")[0] == 0
    status, stdout, _ = run_command("live m.eegfold --replay 3_raw.fif --speed 0 --out live.csv")
    assert status == 0
    assert "(label: =[b]known)" in stdout
    assert "32 windows, 0 rejected" in stdout
    replayed = pd.read_csv("live.csv")
    pd.testing.assert_frame_equal(replayed, pd.read_csv("offline.csv")[replayed.columns], atol=1e-5)
    assert run_command("live m.eegfold --replay 3_raw.fif --out live.csv")[0] == 2
    assert run_command("live m.eegfold")[0] == 2


def test_constant_signal_is_rejected_online_and_offline(model):
    raw = make_raw().crop(0, 30)
    raw[:, 10 * 256 :] = 800e-6
    predictions = eegfold.live(model, replay=raw, speed=0, continuous=True)
    is_rejected = [prediction.predicted is None for prediction in predictions]
    assert not any(is_rejected[:9])
    assert set(is_rejected[15:]) == {True}
    assert eegfold.predict(model, raw, continuous=True).windows["rejected"].tolist() == is_rejected
