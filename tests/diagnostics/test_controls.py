"""The eye, removed-artifact and muscle controls, on simulated recordings."""

import mne
import numpy as np
import pytest

import eegfold

SFREQ = 128
CHANNELS = ["Fp1", "Fp2", "F7", "F8", "F3", "F4", "T7", "T8", "C3", "C4", "P3", "P4"]
GAZE_MAP = [0.4, -0.4, 1, -1, 0.3, -0.3, 0.4, -0.4, 0.1, -0.1, 0, 0]
FRONTAL_MAP = [0.6, 0.3, 0.6, 0.1, 1, 0.4, 0.3, 0, 0.5, 0.2, 0.1, 0]
TEMPORAL_MAP = [0, 0, 0.3, 0.3, 0, 0, 1, 1, 0.1, 0.1, 0, 0]
CENTRAL_MAP = [0.1, 0.1, 0.3, 0.3, 0.5, 0.5, 0.5, 0.5, 1, 1, 0.5, 0.5]
PULSE = 12 * np.sin(np.linspace(0, np.pi, SFREQ)) ** 4
AUTO = {"models": "auto", "features": None}
CONTROL_CODES = {"eye_channels_predictive", "removed_artifacts_predictive", "muscle_predictive"}


def make_band_noise(low, high):
    """Return a function that draws 1 s of noise with a standard deviation of 8 µV in a band."""

    def draw_noise(rng):
        frequencies = np.fft.rfftfreq(SFREQ, 1 / SFREQ)
        noise = np.fft.irfft(
            np.fft.rfft(rng.normal(size=SFREQ)) * (frequencies >= low) * (frequencies <= high)
        )
        return 8 * noise / noise.std()

    return draw_noise


def run_study(scalp_map, draw_waveform, eog_gain=0, channels=CHANNELS, **options):
    """Run a study whose class b has a waveform with a scalp map, or several waveforms with one map each."""
    rng, source = np.random.default_rng(0), {}
    gains = np.pad(np.atleast_2d(scalp_map), [(0, 0), (0, 1)], constant_values=eog_gain)
    labels, onsets = np.arange(30) % 2, 2 + 2 * np.arange(30)
    for subject in range(4):
        labels = rng.permutation(labels)
        samples = rng.normal(0, 6, (len(CHANNELS) + 1, 64 * SFREQ))
        for onset in onsets[labels == 1]:
            activity = gains.T @ np.atleast_2d(draw_waveform(rng))
            samples[:, onset * SFREQ : (onset + 1) * SFREQ] += activity
        info = mne.create_info([*CHANNELS, "HEOG"], SFREQ, ["eeg"] * len(CHANNELS) + ["eog"])
        raw = mne.io.RawArray(samples * 1e-6, info, verbose="error")
        raw.set_annotations(mne.Annotations(onsets, 1, np.array(["a", "b"])[labels]))
        source[f"s{subject}"] = raw.pick([*channels, "HEOG"] if eog_gain else channels)
    defaults = {"clean": False, "models": "lda", "features": "de", "tmin": 0, "tmax": 1, "window": 1}
    settings = {"explain.importance": False, "cleaning.ica": "off"}
    return eegfold.run(
        source,
        events="a,b",
        protocols="subject",
        jobs=1,
        progress=False,
        settings=settings,
        **defaults | options,
    )


def get_blocking_findings(results):
    assert "audit_check_failed" not in {finding.code for finding in results.findings}
    findings = [finding for finding in results.findings if finding.code in CONTROL_CODES]
    return {finding.code: finding for finding in findings if finding.severity == "serious"}


def get_control_score(results, name):
    return results.analyses["audit"].set_index("check").loc[name, "score"]


@pytest.mark.parametrize("options", [{"features": "erp"}, {"models": "xdawn"}, AUTO])
def test_gaze_blocks_conclusion_and_summary_gives_score_without_it(options):
    results = run_study(GAZE_MAP, lambda _: PULSE, **options)
    details = get_blocking_findings(results)["eye_channels_predictive"].details
    assert results.headline.value > 0.9
    assert details["blocks_conclusion"]
    assert details["remaining_score"] < 0.85
    assert f"without it the score is {details['remaining_score']:.0%}" in details["summary"]


def test_eog_reveals_gaze_in_montage_without_periocular_channels():
    results = run_study(GAZE_MAP, lambda _: PULSE, eog_gain=6, channels=CHANNELS[4:], features="erp")
    assert get_blocking_findings(results)["eye_channels_predictive"].details["remaining_score"] < 0.65


def test_gaze_that_cleaning_removes_is_scored_but_does_not_block_brain_effect():
    scalp_maps, waveforms = [GAZE_MAP, np.eye(len(CHANNELS))[-1]], [4 * PULSE, np.roll(PULSE, 40)]
    results = run_study(scalp_maps, lambda _: waveforms, features="erp", clean=True)
    assert results.headline.value > 0.9
    assert get_control_score(results, "Removed artifacts alone") > 0.9
    assert not get_blocking_findings(results)


@pytest.mark.parametrize(
    ("draw_waveform", "options"), [(lambda _: PULSE, {"features": "erp"}), (make_band_noise(4, 8), {})]
)
def test_brain_effect_that_spreads_to_periocular_channels_is_not_serious(draw_waveform, options):
    results = run_study(FRONTAL_MAP, draw_waveform, **options)
    assert get_control_score(results, "Eye channels alone") > 0.9
    assert not get_blocking_findings(results)


@pytest.mark.parametrize("options", [{}, {"models": "riemann"}, AUTO])
def test_broadband_temporal_activity_blocks_conclusion(options):
    results = run_study(TEMPORAL_MAP, make_band_noise(24, 60), **options)
    assert get_blocking_findings(results)["muscle_predictive"].details["remaining_score"] < 0.65


@pytest.mark.parametrize(("scalp_map", "band"), [(CENTRAL_MAP, (24, 60)), (TEMPORAL_MAP, (36, 44))])
def test_high_frequency_brain_activity_is_not_serious(scalp_map, band):
    results = run_study(scalp_map, make_band_noise(*band))
    assert get_control_score(results, "Muscle activity alone") > 0.8
    assert not get_blocking_findings(results)


def test_controls_are_not_fitted_at_chance():
    audit = run_study(GAZE_MAP, lambda _: 0 * PULSE).analyses["audit"].set_index("check")
    assert audit.loc["Eye channels alone", "outcome"] == "not checked"
    assert "at chance" in audit.loc["Muscle activity alone", "note"]
