"""The spectrum, aperiodic, connectivity and complexity sets agree with independent implementations."""

from collections import Counter

import numpy as np
import pytest
from helpers.feature_recordings import make_noise
from numpy.testing import assert_allclose
from scipy import signal, stats

from eegfold import FeatureTransformer, InputError
from eegfold.explanation.permutation_importance import group_features
from eegfold.features.spectrum import fit_aperiodic

SFREQ = 128


def compute_table(trials, set_name, **params):
    transformer = FeatureTransformer(set_name, sfreq=SFREQ, **params)
    return transformer.set_output(transform="pandas").fit_transform(trials)


def make_colored_noise(seconds, exponent, peak_frequency, seed):
    """Make noise with the density ``100 / f**exponent``, times a peak of one decade."""
    frequencies = np.fft.rfftfreq(seconds * SFREQ, 1 / SFREQ).clip(0.5)
    log_density = 2 - exponent * np.log10(frequencies) + np.exp(-((frequencies - peak_frequency) ** 2) / 2)
    noise = np.random.default_rng(seed).standard_normal(seconds * SFREQ)
    return np.fft.irfft(np.fft.rfft(noise) * np.sqrt(10**log_density * SFREQ / 2))


def test_spectrum_equals_scipy_welch():
    data = make_noise(4)
    table = compute_table(data[None], "spectrum", welch_segment=2, bands={"a": (2, 4), "b": (10, 11)})
    frequencies, density = signal.welch(data, SFREQ, nperseg=2 * SFREQ)
    assert list(table)[:6] == [f"ch1_{hz}Hz" for hz in (2, 2.5, 3, 3.5, 10, 10.5)]
    expected = 10 * np.log10(density[:, np.isin(frequencies, (2, 2.5, 3, 3.5, 10, 10.5))])
    assert_allclose(table.iloc[0], expected.ravel(), atol=1e-3)


@pytest.mark.parametrize(("exponent", "peak_frequency"), [(0.5, 20.0), (1.0, 10.4), (2.0, 8.7)])
def test_aperiodic_recovers_planted_spectrum_as_specparam_does(exponent, peak_frequency):
    from specparam import SpectralModel

    data = make_colored_noise(240, exponent, peak_frequency, seed=0)
    features = compute_table(data[None, None], "aperiodic").iloc[0]
    model = SpectralModel(peak_width_limits=(2, 8), max_n_peaks=3, verbose=False)
    model.fit(*signal.welch(data, SFREQ, nperseg=SFREQ), (2, 46))
    peaks = np.atleast_2d(model.get_params("periodic"))
    fitted = [*model.get_params("aperiodic"), peaks[peaks[:, 1].argmax(), 0]]
    for expected in ([2, exponent, peak_frequency], fitted):
        assert (np.abs(features - expected) < [0.1, 0.07, 0.2]).all()


def test_aperiodic_exponent_is_unbiased_on_short_windows():
    windows = make_colored_noise(400, 1.5, 10, seed=1).reshape(-1, 1, SFREQ)
    medians = compute_table(windows, "aperiodic").median()
    assert medians["ch1_exponent"] == pytest.approx(1.5, abs=0.25)
    assert medians["ch1_peak-frequency"] == pytest.approx(10, abs=0.5)  # Half a bin.


def test_aperiodic_fit_does_not_treat_low_frequency_curvature_as_a_peak():
    frequencies = np.arange(2.0, 47)
    density = 1e4 / frequencies**2.5 + 3
    slope = np.polyfit(np.log10(frequencies), np.log10(density), 1)[0]
    assert fit_aperiodic(frequencies, density)[1] >= -slope - 1e-9


def test_connectivity_agrees_with_mne_connectivity():
    from mne_connectivity import spectral_connectivity_epochs

    noise = make_noise(400, n_channels=4).astype(float)
    delayed, mixed = np.roll(noise[0], 2) + noise[1] / 2, noise[0] + noise[2]
    data = np.array([noise[0], delayed, mixed, noise[3]])
    table = compute_table(data[None], "connectivity", bands={"alpha": (8, 14)})
    references = spectral_connectivity_epochs(
        data.reshape(4, -1, SFREQ).swapaxes(0, 1),
        method=["coh", "plv", "wpli"],
        indices=np.triu_indices(4, 1),
        sfreq=SFREQ,
        mode="fourier",
        fmin=8,
        fmax=13,
        faverage=True,
        verbose="error",
    )
    for measure, reference in zip(["coherence", "plv", "wpli"], references, strict=True):
        assert_allclose(table.filter(like=measure).iloc[0], reference.get_data()[:, 0], atol=0.1)
    # Instantaneous mixing, as by volume conduction, raises the coherence and not the wPLI.
    assert table["ch1-ch3_alpha-coherence"].item() == pytest.approx(0.5**0.5, abs=0.03)
    assert table["ch1-ch3_alpha-wpli"].item() < 0.1 < 0.9 < table["ch1-ch2_alpha-wpli"].item()


def test_connectivity_of_proportional_and_flat_channels():
    data = make_noise(1)[:1] * [[1], [-3], [0]]
    table = compute_table(data[None], "connectivity", bands={"alpha": (8, 14)})
    assert_allclose(table.iloc[0], [1, 1, 0, 0, 0, 0, 0, 0, 0], atol=1e-5)


def compute_reference_complexity(x):
    """Compute the four measures directly from their definitions, as antropy does."""
    n_samples = len(x)
    power = signal.periodogram(x)[1]
    orderings = Counter(tuple(np.argsort(x[i : i + 3], kind="stable")) for i in range(n_samples - 2))
    templates = np.lib.stride_tricks.sliding_window_view(x, 3)
    is_close = np.abs(templates[:, None] - templates) < 0.2 * x.std()
    n_short, n_long = (np.triu(is_close[..., :length].all(axis=-1), 1).sum() for length in (2, 3))
    intervals = np.arange(1, 11)
    lengths = [
        np.mean([np.abs(np.diff(x[start::k])).mean() * (n_samples - 1) / k**2 for start in range(k)])
        for k in intervals
    ]
    return [
        stats.entropy(power, base=len(power)),
        stats.entropy(list(orderings.values()), base=6),
        np.log(n_short / n_long),
        -stats.linregress(np.log(intervals), np.log(lengths)).slope,
    ]


@pytest.mark.parametrize("n_samples", [255, 256])
def test_complexity_equals_definitions(n_samples):
    noise = make_noise(2).astype(float)[:, :n_samples]
    data = np.array([noise[0], noise[1].cumsum(), np.round(noise[2] / 4)])  # The last has tied samples.
    expected = [compute_reference_complexity(channel) for channel in data]
    assert_allclose(compute_table(data[None], "complexity").iloc[0], np.ravel(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("set_name", "params", "message"),
    [("connectivity", {}, "two channels"), ("aperiodic", {"bands": {"mu": (8, 11)}}, "5 frequency bins")],
)
def test_impossible_feature_set_is_refused(set_name, params, message):
    with pytest.raises(InputError, match=message):
        compute_table(make_noise(1)[None, :1], set_name, **params)


def test_connectivity_importance_is_grouped_by_electrode():
    transformer = FeatureTransformer("connectivity", sfreq=SFREQ, bands={"alpha": (8, 14)})
    groups = group_features(transformer.fit(make_noise(1)[None]).columns_)
    assert [name for grouping, name in groups if grouping == "channel"] == ["ch1", "ch2", "ch3"]
    assert groups["channel", "ch2"].tolist() == [0, 1, 2, 6, 7, 8]
