"""The events that XDF, EEGLAB, GDF and EDF files encode in their own ways."""

import struct

import numpy as np
import pytest
from helpers.recordings import (
    CHANNELS,
    EVENTS,
    SFREQ,
    format_xdf_header,
    list_trials,
    make_noise,
    pack_xdf_stream,
    read_data,
    write_edf,
    write_eeglab,
    write_gdf,
    write_xdf,
)
from scipy.io import savemat

import eegfold
from eegfold.io.formats.xdf_timing import fit_stream_timing


def get_dropped_counts(path, **options):
    rows = eegfold.inspect(path, **options).event_counts
    return {row.name: row.dropped for row in rows if row.is_class}


def test_xdf_markers_stay_on_their_samples_around_short_dropout(tmp_path):
    times = np.arange(1000) / SFREQ + 0.8 * (np.arange(1000) >= 400)
    path = write_xdf(tmp_path / "a.xdf", times, [(1.0, "a"), (3.9, "b"), (4.4, "a"), (5.0, "a"), (9.0, "b")])
    (recording,) = read_data(path, events="a,b").recordings
    assert list_trials(recording) == [(1, "a"), (3.9, "b"), (4.2, "a"), (8.2, "b")]
    assert recording.load().segments.tolist() == [[0, 400], [400, 1000]]
    assert get_dropped_counts(path, events="a,b") == {"a": {"outside_recording": 1}, "b": {"too_short": 1}}


@pytest.mark.parametrize("n_lost_samples", [0, 30, 200])
def test_jitter_and_late_samples_are_not_dropouts(n_lost_samples):
    true_times = np.delete(np.arange(15_000) / 250.05, slice(6000, 6000 + n_lost_samples))
    timestamps = true_times + np.random.default_rng(0).normal(0, 0.003, len(true_times))
    timestamps[2000:2250] = timestamps[2250]  # These samples arrive in one burst.
    timing = fit_stream_timing(timestamps, 250)
    assert timing.gap_indices.tolist() == ([6000] if n_lost_samples else [])
    assert np.abs(timing.times - true_times).max() < 0.05
    assert np.abs(timing.times - true_times)[2300:].max() < 0.002  # Half a sample.


def test_lost_sample_shifts_times_without_gap():
    timestamps = np.delete(np.arange(5000) / 250, 3000)
    timing = fit_stream_timing(timestamps, 250)
    np.testing.assert_allclose(timing.times, timestamps, atol=1e-9)
    assert len(timing.gap_indices) == 0


@pytest.mark.parametrize(
    ("stream_type", "is_sampled", "columns"),
    [("Trigger", True, {}), ("Markers", False, {}), ("Aux", True, {"marker": "port"})],
)
def test_xdf_numeric_stream_gives_events(tmp_path, stream_type, is_sampled, columns):
    """The sparse stream declares a rate too, which must not make its markers equidistant."""
    events = [(1.0, "1"), (1.5, "2"), (2.7, "1"), (4.0, "2")]
    times, codes = np.array(events, dtype=float).T
    if is_sampled:
        indices, times, codes = np.rint(times * SFREQ).astype(int), np.arange(1000) / SFREQ, np.zeros(1000)
        codes[indices] = codes[indices + 1] = [1, 2, 1, 2]
    header = format_xdf_header("port", stream_type, SFREQ, "float32", ["code"])
    path = write_xdf(tmp_path / "a.xdf", events=[])
    with path.open("ab") as file:
        file.write(pack_xdf_stream(9, header, times, [struct.pack("<f", code) for code in codes]))
    source = read_data(path, columns=columns)
    assert source.validation_issues == []
    assert list_trials(source.recordings[0]) == events


def test_xdf_channel_of_type_trigger_gives_events(tmp_path):
    codes = np.zeros(1000)
    codes[[100, 300, 500, 700]] = [1, 2, 1, 2]
    header = format_xdf_header("amp2", "EEG", SFREQ, "float32", ["Cz", "X"])
    header = header.replace("<label>X</label>", "<label>X</label><type>Trigger</type>")
    samples = [sample.astype("<f4").tobytes() for sample in np.column_stack([make_noise()[0], codes])]
    path = write_xdf(tmp_path / "a.xdf", events=[], eeg_streams=())
    with path.open("ab") as file:
        file.write(pack_xdf_stream(9, header, np.arange(1000) / SFREQ, samples))
    assert list_trials(read_data(path).recordings[0]) == EVENTS


def make_struct_array(fields, rows):
    array = np.empty(len(rows), dtype=[(field, object) for field in fields])
    for index, row in enumerate(rows):
        array[index] = row
    return array


def write_eeglab_epochs(path, events_by_epoch, **fields):
    """Write epochs from -0.2 to 0.8 s, each with its (type, latency in ms) pairs."""
    epochs = [
        [np.array(values, dtype=object) for values in zip(*events, strict=True)] for events in events_by_epoch
    ]
    data = make_noise(n_seconds=len(epochs)).reshape(len(CHANNELS), SFREQ, -1)
    dataset = {
        "nbchan": 3.0, "trials": float(len(epochs)), "pnts": 100.0, "srate": 100.0, "data": data,
        "xmin": -0.2, "xmax": 0.79, "chanlocs": make_struct_array(["labels"], [(name,) for name in CHANNELS]),
        "epoch": make_struct_array(["eventtype", "eventlatency"], list(map(tuple, epochs))),
    }  # fmt: skip
    savemat(path, {"EEG": dataset | fields}, appendmat=False)
    return path


def test_eeglab_epoch_is_named_by_its_event_at_latency_zero(tmp_path):
    events_by_epoch = [
        [("standard", 0.0)],
        [("target", 0.0), ("response", 450.0)],
        [("response", -150.0), ("standard", 0.0), ("target", 600.0)],
        [("target", 0.0), ("photodiode", 0.0)],
        [(7.0, 0.0), (8.0, 300.0)],
    ]
    path = write_eeglab_epochs(tmp_path / "a.set", events_by_epoch)
    labels = read_data(path).recordings[0].trials["label"].tolist()
    assert labels == ["standard", "target", "standard", "target/photodiode", "7"]
    (recording,) = read_data(path, events="target,standard").recordings
    assert recording.trials["label"].tolist() == ["standard", "target"] * 2
    assert recording.events["response"] == 2


def test_eeglab_epochs_marked_for_rejection_are_dropped(tmp_path):
    events_by_epoch = [[(name, 0.0)] for name in "abab"]
    path = write_eeglab_epochs(tmp_path / "a.set", events_by_epoch, reject={"rejmanual": [0.0, 1, 0, 0]})
    assert list_trials(read_data(path).recordings[0]) == [(0.2, "a"), (2.2, "a"), (3.2, "b")]
    assert len(read_data(path, keep_rejected=True).recordings[0].trials) == 4


def test_eeglab_numeric_boundary_splits_signal(tmp_path):
    path = write_eeglab(tmp_path / "a.set", events=[*EVENTS, (4.0, "-99")])
    assert read_data(path).recordings[0].load().segments.tolist() == [[0, 400], [400, 1000]]


@pytest.mark.parametrize("rejection_onset", [2.0, 3.0])
def test_gdf_rejected_trials_are_dropped_and_runs_are_split(tmp_path, rejection_onset):
    events = [(0, "32766"), (rejection_onset, "1023"), (6, "32766")]
    for index in range(5):
        events += [(2 * index, "768"), (2 * index + 0.5, str(769 + index % 2))]
    path = write_gdf(tmp_path / "a.gdf", sorted(events))
    source = read_data(path, events="769=left,770=right")
    assert list_trials(source.recordings[0]) == [(0.5, "left"), (4.5, "left"), (6.5, "right"), (8.5, "left")]
    assert source.recordings[0].load().segments.tolist() == [[0, 600], [600, 1000]]
    assert [finding.code for finding in source.findings] == ["trials_rejected_in_file"]
    inferred_trials = read_data(path, keep_rejected=True).recordings[0].trials
    assert inferred_trials["label"].tolist() == ["769", "770", "769", "770", "769"]


def test_edf_annotation_past_the_end_is_counted(tmp_path):
    path = write_edf(tmp_path / "a.edf", events=[*EVENTS, (12.0, "2")])
    assert get_dropped_counts(path) == {"1": {}, "2": {"outside_recording": 1}}
