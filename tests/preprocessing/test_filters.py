"""Zero-phase filtering and resampling."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from helpers.signals import make_signal, run_cleaning

from eegfold.preprocessing.filters import filter_signal


def make_sine(frequency, sfreq, n_samples):
    return np.sin(2 * np.pi * frequency * np.arange(n_samples) / sfreq)


def test_bandpass_matches_mne(eeg):
    expected = mne.filter.filter_data(eeg.data.astype(float), eeg.sfreq, 1, 50, verbose="error")
    error = (filter_signal(eeg, 1, 50).data - expected)[:, 512:-512]
    assert error.std() < 0.005 * expected.std()


@pytest.mark.parametrize("sfreq", [100, 128, 160, 256, 1000])
@pytest.mark.parametrize("frequency", [1, 47])
def test_default_cleaning_passes_edges_of_default_bands(sfreq, frequency):
    signal = make_signal(20 * make_sine(frequency, sfreq, 20 * sfreq) + 4000, sfreq)
    cleaned = run_cleaning(signal, line_noise=50).signal
    middle = slice(round(5 * cleaned.sfreq), round(15 * cleaned.sfreq))
    expected = 20 * make_sine(frequency, cleaned.sfreq, cleaned.data.shape[1])
    np.testing.assert_allclose(cleaned.data[0, middle], expected[middle], atol=0.3)


@pytest.mark.parametrize(
    ("input_sfreq", "output_sfreq"), [(256, 128), (160, 128), (600.615, 250), (256.03, 256), (128, 250)]
)
def test_resampling_preserves_times_of_concatenated_epochs(input_sfreq, output_sfreq):
    epoch_length = round(0.9 * input_sfreq) | 1
    segments = [[start, start + epoch_length] for start in range(0, 200 * epoch_length, epoch_length)]
    signal = make_signal(make_sine(7, input_sfreq, 200 * epoch_length), input_sfreq, segments=segments)
    output = filter_signal(replace(signal, bad_intervals=np.array([[1001, 1002]])), sfreq=output_sfreq)

    time_errors = output.segments / output_sfreq - signal.segments / input_sfreq
    assert np.abs(time_errors).max() <= 0.5 / output_sfreq + 1e-9
    assert output.segments[-1, 1] == output.data.shape[1]
    bad_start, bad_stop = output.bad_intervals[0] / output_sfreq
    assert bad_start <= 1001 / input_sfreq < 1002 / input_sfreq <= bad_stop
    error = output.data[0] - make_sine(7, output_sfreq, output.data.shape[1])
    assert max(np.abs(error[start + 25 : stop - 25]).max() for start, stop in output.segments) < 0.01


def test_short_epoch_is_filtered_with_unlimited_reflection_padding(eeg):
    epoch = eeg.data[:, :101]
    padded = make_signal(np.pad(epoch, [(0, 0), (3000, 3000)], mode="reflect"), 256)
    expected = filter_signal(padded, 0.5, 30).data[:, 3000:-3000]
    np.testing.assert_allclose(filter_signal(make_signal(epoch, 256), 0.5, 30).data, expected, atol=1e-3)


def test_downsampling_does_not_alias():
    output = filter_signal(make_signal(make_sine(90, 256, 2560), 256), sfreq=128)
    assert np.abs(output.data[0, 128:-128]).max() < 0.01


def test_filter_does_not_cross_segment_boundaries(eeg):
    segmented = replace(eeg, segments=np.array([[0, 5001], [5001, 5002], [5002, eeg.data.shape[1]]]))
    before = filter_signal(segmented, 1, 50, sfreq=100)
    segmented.data[:, 5001:] *= 100
    after = filter_signal(segmented, 1, 50, sfreq=100)
    assert np.array_equal(before.data[:, : before.segments[0, 1]], after.data[:, : after.segments[0, 1]])
