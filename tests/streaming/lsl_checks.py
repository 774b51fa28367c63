"""Tests with real LSL outlets and inlets. test_lsl.py runs this file in a network namespace."""

import fcntl
import queue
import socket
import struct
import threading
import time
from contextlib import contextmanager
from itertools import islice

import numpy as np
import psutil
import pytest
from helpers.simulated_subjects import make_raw, train_model

import eegfold

TIMEOUT = 60
SFREQ = 256
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# With ResolveScope = machine, liblsl joins no multicast group and sends its queries only to 127.0.0.1.
LOOPBACK_CONFIG = """
[ports]
IPv6 = disable
[multicast]
ResolveScope = machine
ListenAddress = 127.0.0.1
MachineAddresses = {127.0.0.1}
LinkAddresses = {}
SiteAddresses = {}
[lab]
KnownPeers = {127.0.0.1}
SessionID = eegfold-tests
[tuning]
MulticastMinRTT = 0.1
UnicastMinRTT = 0.2
[log]
level = -3
"""


@pytest.fixture(scope="session")
def lsl(tmp_path_factory):
    """mne-lsl's low-level module. liblsl reads its configuration once, so nothing may load it earlier."""
    assert not psutil.net_if_stats()["lo"].isup, "not in a new network namespace: run test_lsl.py instead"
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    config_path = tmp_path_factory.mktemp("lsl") / "lsl_api.cfg"
    config_path.write_text(LOOPBACK_CONFIG)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LSLAPICFG", str(config_path))
        module = pytest.importorskip("mne_lsl.lsl")
        outlet = module.StreamOutlet(module.StreamInfo("check", "", 1, 0, "float32", "check"))
        assert outlet.get_sinfo().session_id == "eegfold-tests", "liblsl did not read the configuration"
        del outlet
        yield module


def open_outlet(lsl, name, channels, unit=None, declare_names=True, sfreq=SFREQ):
    stream_info = lsl.StreamInfo(name, "EEG", len(channels), sfreq, "float64", f"simulated {name}")
    if declare_names:
        stream_info.set_channel_names(channels)
    if unit:
        stream_info.set_channel_units(unit)
    return lsl.StreamOutlet(stream_info)


def wait_until(condition):
    """Poll ``condition`` until it returns a true value, and return that value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@contextmanager
def run_live_in_thread(model, stream, n_predictions, **options):
    """Yield a function that waits for the next predictions or exception, and the list of status messages."""
    results, statuses = queue.Queue(), []
    predictions = eegfold.live(model, stream, seconds=2 * TIMEOUT, on_status=statuses.append, **options)

    def collect_predictions():
        try:
            for prediction in islice(predictions, n_predictions):
                results.put(prediction)
        except Exception as error:
            results.put(error)

    def get_results(n_results):
        return [results.get(timeout=TIMEOUT) for _ in range(n_results)]

    thread = threading.Thread(target=collect_predictions, daemon=True)
    thread.start()
    yield get_results, statuses
    thread.join(TIMEOUT)
    predictions.close()


def send_samples(outlet, samples, start_time, sfreq=SFREQ):
    assert outlet.wait_for_consumers(TIMEOUT)
    outlet.push_chunk(samples.T, start_time + np.arange(samples.shape[1]) / sfreq)


def stack_scores(predictions):
    return np.array([list(prediction.scores.values()) for prediction in predictions])


def test_stream_is_decoded_and_scores_are_published(lsl, model):
    raw = make_raw()
    offline = eegfold.predict(model, raw, continuous=True, step=0.5).windows
    raw.reorder_channels(raw.ch_names[::-1]).rename_channels({"T7": "EEG T3-REF", "O1": "back"})
    outlet = open_outlet(lsl, "subject's cap", [*raw.ch_names, "AUX"], "millivolts")
    options = {"step": 0.5, "publish": "eegfold", "settings": {"source.rename": "back=O1"}}
    with run_live_in_thread(model, "subject's cap", len(offline), **options) as (get_results, _):
        inlet = lsl.StreamInlet(wait_until(lambda: lsl.resolve_streams(name="eegfold"))[0], recover=False)
        inlet.open_stream(TIMEOUT)
        assert inlet.get_sinfo(TIMEOUT).get_channel_names() == ["familiar", "unfamiliar"]
        samples = np.vstack([raw.get_data() * 1e3, raw.times])
        start_time, predictions = lsl.local_clock(), []
        for second in range(0, 68, 17):  # Sending everything at once would overflow the inlet's buffer.
            send_samples(outlet, samples[:, second * SFREQ : (second + 17) * SFREQ], start_time + second)
            predictions += get_results((offline["stop"] <= second + 17).sum() - len(predictions))
        published_scores, timestamps = inlet.pull_chunk(TIMEOUT, len(predictions))
    np.testing.assert_allclose(stack_scores(predictions), offline.filter(like="score_"), atol=1e-3)
    np.testing.assert_array_equal(published_scores, stack_scores(predictions).astype(np.float32))
    np.testing.assert_allclose(timestamps - start_time, offline["stop"], atol=0.05)
    is_correct = [
        prediction.predicted == trial["description"]
        for trial in raw.annotations
        for prediction in predictions
        if trial["onset"] <= prediction.start <= trial["onset"] + trial["duration"] - 1
    ]
    assert len(is_correct) == 64
    assert np.mean(is_correct) > 0.85


def test_stall_and_lost_connection_are_reported_and_recovered_from(lsl, model):
    raw, start_time = make_raw(), lsl.local_clock()
    samples, outlet = raw.get_data(units="uV"), open_outlet(lsl, "flaky", raw.ch_names)
    with run_live_in_thread(model, "flaky", 6) as (get_results, statuses):
        send_samples(outlet, samples[:, :640], start_time)
        initial = get_results(2)
        assert "Probabilities" not in {stream.stype for stream in lsl.resolve_streams(timeout=0.3)}
        wait_until(lambda: "stalled" in statuses[-1])
        send_samples(outlet, samples[:, 640:1280], start_time + 2.5)  # The timestamps show no gap.
        after_stall = get_results(2)
        del outlet
        wait_until(lambda: "Reconnecting" in statuses[-1])
        outlet = open_outlet(lsl, "flaky", raw.ch_names[::-1], "V", sfreq=512)
        send_samples(outlet, raw.resample(512, verbose="error").get_data()[::-1, :1100], start_time + 20, 512)
        after_reconnection = get_results(2)
    starts = [prediction.start for prediction in (*initial, *after_stall, *after_reconnection)]
    np.testing.assert_allclose(starts, [0, 1, 2.5, 3.5, 20, 21], atol=0.05)
    assert [prediction.predicted for prediction in after_reconnection] == [
        prediction.predicted for prediction in initial
    ]
    assert statuses.count("Receiving 'flaky'.") >= 3


def test_markers_start_the_trials_of_an_erp_model(lsl):
    model, raw = train_model(tmin=-0.1, tmax=0.8), make_raw().crop(0, 16)
    with pytest.raises(eegfold.InputError, match="markers="):
        eegfold.live(model, "cap")
    offline = eegfold.predict(model, raw).windows
    outlet = open_outlet(lsl, "cap", raw.ch_names, declare_names=False)
    marker_outlet = lsl.StreamOutlet(lsl.StreamInfo("events", "Markers", 1, 0, "string", "events"))
    options = {"markers": "events", "channels": ",".join(raw.ch_names), "publish": "off"}
    with run_live_in_thread(model, "cap", 4, **options) as (get_results, _):
        assert marker_outlet.wait_for_consumers(TIMEOUT)
        start_time = lsl.local_clock()
        for event in raw.annotations:
            marker_outlet.push_sample(["fixation"], start_time + event["onset"] - 0.5)
            marker_outlet.push_sample([str(event["description"])], start_time + event["onset"])
        samples = raw.get_data(units="uV")
        for second in range(16):
            send_samples(outlet, samples[:, second * SFREQ : (second + 1) * SFREQ], start_time + second)
        predictions = get_results(4)
    assert [prediction.label for prediction in predictions] == offline["label"].tolist()
    np.testing.assert_allclose(
        [prediction.start for prediction in predictions], offline["start"], atol=2 / SFREQ
    )
    assert [prediction.predicted for prediction in predictions] == offline["predicted"].tolist()


def test_missing_or_incompatible_stream_raises_input_error(lsl, model):
    raw = make_raw()
    outlets = [
        open_outlet(lsl, "volts", raw.ch_names),
        open_outlet(lsl, "small", raw.ch_names[:4]),
        open_outlet(lsl, "nameless", raw.ch_names, declare_names=False),
    ]
    message_by_stream = {"vlots": "Choose from: .*'volts'", "small": "lacks 10", "nameless": "channels="}
    for stream, message in message_by_stream.items():
        with pytest.raises(eegfold.InputError, match=message):
            list(eegfold.live(model, stream, seconds=0.5, publish="off"))
    with run_live_in_thread(model, "volts", 1, publish="off") as (get_results, _):
        send_samples(outlets[0], raw.get_data()[:, :600], lsl.local_clock())
        (error,) = get_results(1)
        assert error.code == "implausible_amplitude"
        assert "unit='V'" in str(error)


def test_disabling_the_log_does_not_override_a_configuration_file(lsl, monkeypatch, tmp_path):
    from eegfold.streaming.lsl import disable_liblsl_logging

    config_path, applied_configs = tmp_path / "lsl_api.cfg", []
    monkeypatch.setattr(lsl, "set_config_content", applied_configs.append, raising=False)
    monkeypatch.setattr("eegfold.streaming.lsl._CONFIG_FILES", [str(config_path)])
    disable_liblsl_logging()
    monkeypatch.delenv("LSLAPICFG")
    config_path.touch()
    disable_liblsl_logging()
    assert applied_configs == []
    config_path.unlink()
    disable_liblsl_logging()
    assert applied_configs == ["[log]\nlevel = -3\n"]
