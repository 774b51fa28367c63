"""Each feature set, compared with an independent reference implementation."""

import mne
import numpy as np
import pytest
from helpers.feature_recordings import (
    CHANNELS,
    make_epoched_recording,
    make_noise,
    make_recording,
    make_windows,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import welch

from eegfold.epoching.grid import WindowGrid
from eegfold.features import computation
from eegfold.features.bands import DEFAULT_BANDS
from eegfold.features.registry import FEATURE_SETS
from eegfold.features.welch import WelchEstimator
from eegfold.utils.errors import InputError


def compute_feature_table(data, sets, sfreq=128, windows=None, **feature_settings):
    """Extract features from ``data`` as a single trial, and return them as a DataFrame."""
    recording = make_recording(data, duration=data.shape[1] / sfreq, sfreq=sfreq)
    return make_windows(
        recording, windows=windows or {}, features={"sets": sets, **feature_settings}
    ).to_frame()


def make_sine(frequency, amplitude, seconds=10, sfreq=128):
    return amplitude * np.sin(2 * np.pi * frequency * np.arange(seconds * sfreq) / sfreq)


@pytest.mark.parametrize("set_name", FEATURE_SETS)
def test_feature_set_satisfies_contract(set_name):
    def extract_three_trials(data):
        return make_windows(make_recording(data, [0, 4, 8], 4.0), features={"sets": set_name})

    data = np.round(make_noise(12) * 256) / 256  # Adding the DC offset is then exact in float32.
    windows = extract_three_trials(data)
    columns = windows.columns
    assert FEATURE_SETS[set_name].summary
    assert "\n" not in FEATURE_SETS[set_name].summary
    assert windows.features.dtype == np.float32
    assert windows.features.shape == (len(windows.rows), len(columns))
    assert (windows.features.std(axis=0) > 0).mean() > 0.9
    assert columns["name"].is_unique
    assert (columns["name"] == columns["channel"] + "_" + columns["band"]).all()
    assert set(columns["kind"]) == {set_name}
    # The columns of each channel are contiguous.
    assert (columns["channel"] != columns["channel"].shift()).sum() == columns["channel"].nunique()

    # A trial's features do not depend on the neighbouring trials.
    scaled_neighbors = data * 50
    scaled_neighbors[:, 512:1024] = data[:, 512:1024]
    is_middle = (windows.rows["trial"] == "2").to_numpy()
    assert_array_equal(
        extract_three_trials(scaled_neighbors).features[is_middle], windows.features[is_middle]
    )

    # A DC offset has no effect, and flat channels give finite features.
    assert_allclose(extract_three_trials(data + 30_000).features, windows.features, atol=5e-3)
    two_flat_channels = data * [[0], [0], [1]] + [[0], [4000.1], [0]]
    assert np.isfinite(extract_three_trials(two_flat_channels).features).all()


def test_differential_entropy_of_sine_matches_formula():
    data = np.array([make_sine(10, 10), make_sine(10, 20), make_sine(2, 10)])
    table = compute_feature_table(data, "de").iloc[2:-2]
    assert_allclose(table["F3_alpha"], 3.375, atol=0.005)
    assert_allclose(table["F4_alpha"] - table["F3_alpha"], np.log(2), atol=1e-5)
    assert (table["Cz_alpha"] < 0).all()


@pytest.mark.parametrize(
    ("sfreq", "seconds", "length", "step"), [(250, 30, 1, 1), (160, 4.1, 1, 0.25), (128, 0.75, 0.5, 0.125)]
)
def test_differential_entropy_matches_mne(sfreq, seconds, length, step):
    data = make_noise(seconds, sfreq).cumsum(axis=1)
    bands = DEFAULT_BANDS | {"low": (0, 6), "top": (50, 200)}
    window_settings = {"tmin": 0, "tmax": seconds, "length": length, "step": step}
    table = compute_feature_table(data, "de", sfreq, window_settings, bands=bands)
    centered = data - data.mean(axis=1, keepdims=True, dtype=float)
    for band, (low, high) in bands.items():
        filtered = mne.filter.filter_data(centered, sfreq, low, high if high < 60 else None, verbose="error")
        windows = sliding_window_view(filtered, round(length * sfreq), axis=1)[:, :: round(step * sfreq)]
        expected = 0.5 * np.log(2 * np.pi * np.e * windows.var(axis=2)).T
        assert_allclose(table[[f"{channel}_{band}" for channel in CHANNELS]], expected, atol=1e-5)


@given(
    segment_length=st.integers(4, 400),
    overlap=st.floats(0, 0.9),
    n_extra_samples=st.integers(0, 200),
    step=st.integers(1, 300),
    includes_upper_edge=st.booleans(),
)
def test_welch_matches_scipy(segment_length, overlap, n_extra_samples, step, includes_upper_edge):
    data, bands = make_noise(6), ((0, 32), (32, 64), (8, 60))
    n_overlap = int(segment_length * overlap)
    grid = WindowGrid(segment_length + n_extra_samples, step)
    segment_grid = WindowGrid(segment_length, segment_length - n_overlap)
    actual = WelchEstimator(128, segment_grid, bands, includes_upper_edge).compute_band_sums(data, grid)

    windows = grid.view_windows(data.astype(float))
    frequencies, density = welch(windows, 128, nperseg=segment_length, noverlap=n_overlap)
    frequencies = frequencies.round(9)
    for index, (low, high) in enumerate(bands):
        is_in_band = (frequencies >= low) & (
            frequencies <= high if includes_upper_edge else frequencies < high
        )
        assert_allclose(actual[..., index], density[..., is_in_band].sum(axis=-1), rtol=1e-4, atol=1e-5)


def test_psd_is_band_mean_in_decibels_or_linear_units():
    data = make_noise(4)
    frequencies, density = welch(data[1].reshape(2, 256), 128, nperseg=128)
    expected = density[:, (frequencies >= 8) & (frequencies < 14)].mean(axis=1)
    linear = compute_feature_table(data, "psd", windows={"length": 2}, psd_scale="linear")
    assert_allclose(linear["F4_alpha"], expected, rtol=1e-4)
    decibels = compute_feature_table(data, "psd", windows={"length": 2})
    assert_allclose(decibels["F4_alpha"], 10 * np.log10(expected), atol=1e-4)


def test_relative_power_gives_fractions_that_sum_to_one():
    sines = compute_feature_table(np.array([make_sine(10, 10) + make_sine(20, 20)] * 3), "relative-power")
    assert_allclose(sines[["Cz_alpha", "Cz_beta"]], [[0.2, 0.8]] * 10, atol=1e-5)
    noise = compute_feature_table(make_noise(3), "relative-power")
    assert_allclose(noise.filter(like="Cz_").sum(axis=1), 1, atol=1e-5)


def test_asymmetry_is_right_minus_left():
    channels = ("T10", "Cz", "F3", "T9", "F4", "C3", "E1", "E2")
    data = make_noise(3, n_channels=1) * np.array([[1], [1], [1], [3], [2], [1], [1], [1]])
    windows = make_windows(
        make_recording(data, duration=3, channels=channels), features={"sets": "asymmetry"}
    )
    assert set(windows.columns["channel"]) == {"F4-F3", "T10-T9"}
    assert_allclose(windows.to_frame()[["F4-F3_alpha", "T10-T9_beta"]], [np.log([4, 1 / 9])] * 3, atol=1e-5)


def test_hjorth_parameters_match_definition_despite_drift():
    data = (make_noise(20) + np.linspace(0, 5000, 2560)).astype(np.float32)
    windows = data[2].astype(float).reshape(20, 128)
    variances = [np.diff(windows, order).var(axis=1) for order in range(3)]
    mobility = np.sqrt(variances[1] / variances[0])
    complexity = np.sqrt(variances[2] / variances[1]) / mobility
    expected = np.column_stack([np.log(variances[0]), mobility, complexity])
    assert_allclose(compute_feature_table(data, "hjorth").filter(like="Cz_"), expected, rtol=1e-5)


def test_erp_features_match_mne_and_find_simulated_peaks():
    times = np.arange(-40, 200) / 200
    waveform = 12 * np.exp(-(((times - 0.35) / 0.04) ** 2)) - 8 * np.exp(-(((times - 0.16) / 0.015) ** 2))
    epochs = waveform + 500 + make_noise(1.2, 200, n_channels=12).reshape(4, 3, -1) / 1000
    table = make_windows(make_epoched_recording(epochs, -0.2, sfreq=200)).to_frame()
    assert_allclose(table[["Cz_N170-latency", "Cz_P300-latency"]], [[0.16, 0.35]] * 4, atol=1e-6)
    mne_epochs = mne.EpochsArray(epochs, mne.create_info(3, 200, "eeg"), tmin=-0.2, verbose="error")
    mne_epochs.apply_baseline((-0.1, -0.005), verbose="error")
    for column, interval in {"Cz_P300-mean": (0.25, 0.5), "Cz_300ms": (0.3, 0.345)}.items():
        expected = mne_epochs.copy().crop(*interval).get_data()[:, 2].mean(axis=1)
        assert_allclose(table[column], expected, atol=1e-3)


def test_combined_sets_equal_separate_sets():
    data = make_noise(5)
    combined = compute_feature_table(data, "PSD,de,psd")
    assert list(combined.filter(like="F3_delta")) == ["F3_delta_psd", "F3_delta_de"]
    for set_name in ("psd", "de"):
        assert_array_equal(combined[f"F4_beta_{set_name}"], compute_feature_table(data, set_name)["F4_beta"])


@pytest.mark.parametrize("step", [1, 0.3, 2.5])
def test_chunking_long_trial_does_not_change_features(monkeypatch, step):
    def compute_cz_features():
        table = compute_feature_table(
            make_noise(201.3), "de,psd,hjorth,erp", windows={"length": 1, "step": step}
        )
        return table.filter(like="Cz_")

    expected = compute_cz_features()
    monkeypatch.setattr(computation, "MAX_BATCH_VALUES", 100)
    assert_allclose(compute_cz_features(), expected, atol=1e-4)


@pytest.mark.parametrize(("value", "message"), [(1e30, "too large"), (np.nan, "NaN")])
def test_invalid_samples_raise_with_recording_name(value, message):
    data = make_noise(4)
    data[1, 7] = value
    with pytest.raises(InputError, match=rf"one\.edf.*{message}"):
        compute_feature_table(data, "de")
