"""Extraction of windows: epoching, metadata, rejection, workers and memory use."""

import gc
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.feature_recordings import (
    make_epoched_recording,
    make_noise,
    make_recording,
    make_windows,
    resolve_study,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from eegfold.datasets.simulation import CLASS_EFFECTS, Simulation
from eegfold.execution.extraction.windows import extract_windows
from eegfold.utils.errors import InputError


def test_metadata_has_identities_times_and_extra_columns():
    columns = {"stimulus": ["cat", "dog"], "rating": [3.5, 1.0]}
    recordings = [
        make_recording(
            make_noise(10), [1, 5], [2.5, 3], name=f"{name}.edf", identity={"subject": name}, columns=columns
        )
        for name in ("s2", "s1")
    ]
    metadata = make_windows(*recordings).rows
    assert metadata["subject"].tolist() == ["s2"] * 5 + ["s1"] * 5
    assert metadata["start"].tolist() == [1, 2, 5, 6, 7] * 2
    assert (metadata["stop"] == metadata["start"] + 1).all()
    assert metadata["trial"].nunique() == 4
    third_row = metadata.loc[2, ["recording", "stimulus", "label", "rating"]]
    assert third_row.tolist() == ["s2.edf", "dog", "b", 1.0]
    assert metadata["session"].isna().all()
    assert not {"onset", "duration"} & set(metadata)


def test_trial_names_clock_times_and_missing_labels_are_preserved():
    columns = {"trial": [7, np.nan], "clock": [100, np.nan], "label": None}
    windows = make_windows(make_recording(make_noise(4), [0, 2], 2.0, columns=columns))
    assert windows.rows["trial"].tolist() == ["7", "7", "#2", "#2"]
    assert_array_equal(windows.rows["start"], [100, 101, np.nan, np.nan])
    assert windows.rows["label"].isna().all()
    assert windows.quality[0].trial_counts == {"unlabelled": 2}


@given(
    gap=st.integers(1, 1279), length=st.integers(8, 200), step=st.integers(20, 200), onset=st.integers(0, 300)
)
def test_windows_are_exactly_those_inside_one_trial_and_one_segment(gap, length, step, onset):
    ramp = np.tile(np.arange(1280), (3, 1))
    recording = make_recording(ramp, [onset / 128, 7], 4.0, segments=[(0, gap), (gap, 1280)])
    settings = {"length": length / 128, "step": step / 128}
    windows = make_windows(recording, windows=settings, features={"sets": "hjorth"}, signals=True)

    expected_starts = []
    for trial_start in (onset, 896):
        starts = range(trial_start, min(trial_start + 512, 1280) - length + 1, step)
        expected_starts += [start for start in starts if not start < gap < start + length]
    actual_starts = windows.rows["start"].to_numpy() * 128
    # A trial that exceeds its segment by one sample is treated as a rounding error and shifted.
    if gap not in (onset + 1, onset + 511, 897):
        assert_array_equal(actual_starts, expected_starts)
    assert_array_equal(windows.signals[:, 0], actual_starts[:, None] + np.arange(length))


def test_event_locked_trial_ends_at_gap():
    recording = make_recording(make_noise(10), [0, 5], segments=[(0, 300), (300, 1280)])
    assert make_windows(recording, windows={"tmax": 4}).rows["start"].tolist() == [0, 1, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("input_sfreq", "n_samples", "output_sfreq"), [(512, 411, 256), (256, 180, 250), (1000, 701, 128)]
)
def test_resampling_drops_no_epoch(input_sfreq, n_samples, output_sfreq):
    epochs = make_noise(n_samples / input_sfreq, input_sfreq, n_channels=90).reshape(30, 3, -1)
    recording = make_epoched_recording(epochs, -0.1, input_sfreq)
    assert len(make_windows(recording, cleaning={"sfreq": output_sfreq})) == 30


def test_incomplete_trials_are_counted_and_reported():
    windows = make_windows(make_recording(make_noise(10), [0, 3, 5, 9.5, 12]))
    assert windows.rows["trial"].tolist() == ["2", "3"]
    assert windows.quality[0].trial_counts == {"a": 3, "b": 2}
    assert windows.quality[0].dropped_trial_counts == {"a": 2, "b": 1}
    assert windows.findings[0].code == "trials_too_short"
    assert "3 of 5 trials" in windows.findings[0].message


def test_recording_without_windows_is_reported():
    empty_recording = make_recording(make_noise(4), [], name="empty.edf")
    windows = make_windows(empty_recording, make_recording(make_noise(4), [1, 2]), signals=True)
    assert len(windows) == len(windows.signals) == 2
    assert windows.findings[0].code == "recordings_without_windows"
    assert "empty.edf" in windows.findings[0].message


@pytest.mark.parametrize(
    ("recording", "message"),
    [
        (make_recording(make_noise(3), [2.9]), "too short"),
        (make_recording(make_noise(3), [1], bad_intervals=[(0, 384)]), "rejected"),
    ],
)
def test_error_names_cause_when_no_window_remains(recording, message):
    with pytest.raises(InputError, match=rf"one\.edf.*{message}"):
        make_windows(recording)


@pytest.mark.parametrize(
    ("window_settings", "reject", "event_locked", "n_rejected"),
    [
        ({}, "on", True, 1),
        ({}, 100, True, 4),
        ({"length": 1}, 100, False, 1),
        ({"kind": "brief", "tmin": 0, "tmax": 4, "length": 1}, "on", True, 4),
    ],
)
def test_rejection_drops_one_window_or_whole_trial(window_settings, reject, event_locked, n_rejected):
    data = make_noise(20)
    data[0, 5 * 128 + 64] = 300
    recording = make_recording(data, [0, 4, 8, 12, 16], 4.0, event_locked=event_locked)
    windows = make_windows(recording, windows=window_settings, cleaning={"reject": reject}, signals=True)
    quality = windows.quality[0]
    assert (quality.n_windows, quality.n_rejected_windows, len(windows)) == (20, n_rejected, 20 - n_rejected)
    assert quality.dropped_trial_counts == ({"b": 1} if n_rejected == 4 else {})
    assert np.abs(windows.signals).max() < 100
    all_windows = make_windows(recording, windows=window_settings)
    is_kept = all_windows.rows["start"].isin(windows.rows["start"])
    assert_allclose(windows.features, all_windows.features[is_kept], rtol=1e-6)


@pytest.mark.parametrize(("bad_onsets", "is_uneven"), [(range(1, 21, 2), True), (range(1, 12), False)])
def test_uneven_loss_between_classes_is_reported(bad_onsets, is_uneven):
    bad_intervals = [(128 * onset + 20, 128 * onset + 30) for onset in bad_onsets]
    findings = make_windows(
        make_recording(make_noise(42), range(1, 41), bad_intervals=bad_intervals)
    ).findings
    assert any("Class 'a' lost 50%" in finding.message for finding in findings) == is_uneven
    assert [finding.kind for finding in findings].count("confound") == is_uneven
    assert any("28% of the windows were rejected" in finding.message for finding in findings) != is_uneven


def test_channels_are_matched_by_name_and_sampling_rates_are_unified():
    def make_sines(amplitudes, sfreq):
        return np.outer(amplitudes, np.sin(2 * np.pi * 10 * np.arange(8 * sfreq) / sfreq))

    first = make_recording(make_sines([5, 10, 20], 128), [2], 4.0)
    second = make_recording(
        make_sines([20, 99, 10, 5], 200),
        [2],
        4.0,
        sfreq=200,
        channels=("Cz", "Oz", "F4", "F3"),
        name="two.edf",
    )
    study, findings = resolve_study(first, second)
    assert [finding.kind for finding in findings] == ["channels", "rate"]
    assert "Excluded: Oz" in findings[0].message
    windows = extract_windows([first, second], study)
    assert (windows.channels, windows.sfreq) == (("F3", "F4", "Cz"), 128)
    alpha = windows.to_frame().filter(like="alpha").to_numpy()
    assert_allclose(alpha[:4], alpha[4:], atol=0.01)


def test_signal_file_exists_until_last_view_is_deleted():
    signals = make_windows(make_recording(make_noise(4), [0], 4.0), signals=True).signals
    path, view = Path(signals.filename), np.asarray(signals)[1:]
    del signals
    gc.collect()
    assert path.exists()
    assert_array_equal(view[0], make_noise(4)[:, 128:256])
    del view
    gc.collect()
    assert not path.parent.exists()


def test_excessive_window_count_raises_before_loading():
    long_recording = replace(make_recording(make_noise(4), [0], 3e6), duration=3e6, load=None)
    with pytest.raises(InputError, match=r"GB.*step="):
        make_windows(long_recording, windows={"step": 0.008})


def test_result_does_not_depend_on_jobs(monkeypatch):
    recordings = [
        make_recording(make_noise(40 - 9 * index, seed=index), [0, 5], 5.0, name=f"{index}.edf")
        for index in range(3)
    ]
    options = {"features": {"sets": "psd,hjorth"}, "signals": True}
    serial = make_windows(*recordings, compute={"jobs": 1}, **options)
    monkeypatch.setattr("eegfold.execution.extraction.dispatch._MIN_PARALLEL_SECONDS", 0)
    parallel = make_windows(*recordings, compute={"jobs": 2}, **options)
    assert_array_equal(parallel.features, serial.features)
    assert_array_equal(parallel.signals, serial.signals)
    pd.testing.assert_frame_equal(parallel.rows, serial.rows)


def measure_peak_memory(recordings, **options):
    """Return the extracted windows and the peak memory use in bytes."""
    study, _ = resolve_study(*recordings, compute={"jobs": 1})
    tracemalloc.start()
    try:
        return extract_windows(recordings, study, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_grows_only_by_features_of_additional_recordings():
    template = make_recording(make_noise(600), range(0, 600, 30), 30.0)
    # Each load allocates new samples, as reading a file does.
    recording = replace(template, load=lambda: replace(template.load(), data=make_noise(600)))
    make_windows(recording)  # Keeps the lazy imports out of the measurement.
    recordings = [replace(recording, name=str(index)) for index in range(20)]
    _, peak_for_2 = measure_peak_memory(recordings[:2], signals=True)
    windows, peak_for_20 = measure_peak_memory(recordings, signals=True)
    assert peak_for_20 - peak_for_2 < 2 * windows.features.nbytes < windows.signals.nbytes / 10


def test_long_trial_is_not_copied_once_per_band():
    recording = make_recording(make_noise(3 * 3600), [0], 3 * 3600.0, event_locked=False)
    make_windows(make_recording(make_noise(4), [0], 4.0))  # Keeps the lazy imports out of the measurement.
    _, peak_bytes = measure_peak_memory([recording])
    assert peak_bytes < 2.5 * recording.load().data.nbytes


def test_simulated_rhythm_has_largest_effect_size():
    simulation = Simulation(subjects=1, trials_per_class=20, classes=2, labels="trial")
    windows = make_windows(*simulation.make_recordings())
    features, is_familiar = windows.features, (windows.rows["label"] == "familiar").to_numpy()
    effect_sizes = (features[is_familiar].mean(0) - features[~is_familiar].mean(0)) / features.std(0)
    best_column, expected = windows.columns.iloc[effect_sizes.argmax()], CLASS_EFFECTS["familiar"]
    assert (best_column["channel"], best_column["band"]) == (expected.channel, expected.band)
