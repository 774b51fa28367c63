"""The simulated experiment: its design, reproducibility, spectrum and decodability."""

import doctest
import pickle
from dataclasses import replace
from itertools import product

import mne
import numpy as np
import pandas as pd
import pytest
from scipy.signal import periodogram, welch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from eegfold.datasets import simulation as simulation_module
from eegfold.datasets.simulated_sources import CHANNELS, SFREQ
from eegfold.datasets.simulation import CLASS_EFFECTS, Simulation
from eegfold.utils.errors import InputError

SMALL_SIMULATION = Simulation(subjects=2, trials_per_class=4)
NO_FINGERPRINTS = {"subject_fingerprint": 0, "trial_fingerprint": 0, "stimulus_fingerprint": 0}


def extract_epochs(data, trials, seconds=2.5):
    """Return an array of shape (n_trials, n_channels, n_samples)."""
    starts = (trials["onset"].to_numpy() * SFREQ).astype(int)
    return data[:, starts[:, None] + np.arange(int(seconds * SFREQ))].swapaxes(0, 1)


def compute_log_band_power(simulation):
    """Return standardized features of two 1 s windows per trial, and their metadata."""
    features, metadata = [], []
    for subject_index, recording in enumerate(simulation.make_recordings()):
        trials = recording.trials
        windows = extract_epochs(recording.load().data, trials, seconds=2).reshape(-1, 14, 2, 256)
        power = periodogram(windows.swapaxes(1, 2), SFREQ)[1][..., :47]
        features.append(np.log(np.add.reduceat(power, [1, 4, 8, 14, 30], axis=-1)).reshape(-1, 70))
        metadata.append(trials.loc[trials.index.repeat(2)].assign(subject=subject_index))
    return scale(np.concatenate(features).astype(float)), pd.concat(metadata)


def score_across_subjects_and_stimuli(model, features, metadata):
    """Return the mean accuracy of 2 × 2 folds that hold out both subjects and stimuli."""
    subject_folds = metadata["subject"].to_numpy() % 2
    stimulus_folds = (metadata["stimulus"].str[-3:].astype(int).to_numpy() - 1) // 2 % 2
    labels = metadata["label"].to_numpy(str)
    scores = []
    for subject_fold, stimulus_fold in product((0, 1), repeat=2):
        train = (subject_folds != subject_fold) & (stimulus_folds != stimulus_fold)
        test = (subject_folds == subject_fold) & (stimulus_folds == stimulus_fold)
        scores.append(model.fit(features[train], labels[train]).score(features[test], labels[test]))
    return np.mean(scores)


def score_shuffled_windows(model, features, metadata):
    """Return the accuracy of window-wise cross-validation."""
    labels = metadata["label"].to_numpy(str)
    predicted = cross_val_predict(model, features, labels, cv=KFold(5, shuffle=True, random_state=0))
    return np.mean(predicted == labels)


def compute_inter_subject_correlation(simulation):
    """Correlate the epochs of two subjects, matched by stimulus."""
    first, second = (
        extract_epochs(recording.load().data, recording.trials.sort_values("stimulus")).ravel()
        for recording in simulation.make_recordings()
    )
    return np.corrcoef(first, second)[0, 1]


def test_subjects_see_the_same_images_in_two_blocks_in_different_orders():
    first, second = (recording.trials for recording in SMALL_SIMULATION.make_recordings())
    assert first["label"].value_counts().to_dict() == dict.fromkeys(SMALL_SIMULATION.class_names, 4)
    assert set(np.diff(first["onset"])) == {4.0}
    assert (first["label"].str.split("-").str[1].groupby(first["block"]).nunique() == 1).all()
    assert list(first["stimulus"]) != list(second["stimulus"])
    labels_by_stimulus = pd.concat([first, second]).groupby("stimulus")["label"]
    assert (labels_by_stimulus.nunique() == 1).all()
    assert (labels_by_stimulus.size() == 2).all()


def test_trial_level_labels_omit_the_stimulus():
    assert "stimulus" not in replace(SMALL_SIMULATION, labels="trial").make_recordings()[0].trials


def test_subject_level_labels_are_constant_within_subject():
    recordings = replace(SMALL_SIMULATION, labels="subject", classes=2).make_recordings()
    assert [set(recording.trials["label"]) for recording in recordings] == [{"familiar"}, {"unfamiliar"}]


@pytest.mark.parametrize(
    ("name", "value"), [("classes", 3), ("labels", "block"), ("subjects", 0), ("trials_per_class", 0)]
)
def test_invalid_parameter_raises_with_its_name_and_value(name, value):
    with pytest.raises(InputError, match=f"{name} must be .*, not {value!r}"):
        Simulation(**{name: value})


def test_docstring_example_runs():
    results = doctest.testmod(simulation_module)
    assert results.attempted > 0
    assert results.failed == 0


def test_recordings_are_picklable_and_depend_only_on_the_seed():
    recording = SMALL_SIMULATION.make_recordings()[1]
    signal = pickle.loads(pickle.dumps(recording)).load()
    assert signal.data.dtype == np.float32
    assert signal.data.shape == (14, recording.duration * recording.sfreq)
    assert np.array_equal(signal.data, replace(SMALL_SIMULATION, subjects=5).generate_signal(1).data)
    assert not np.allclose(signal.data, replace(SMALL_SIMULATION, seed=1).generate_signal(1).data)


def test_write_stores_the_same_samples_and_events(tmp_path):
    manifest = pd.read_csv(SMALL_SIMULATION.write(tmp_path), dtype={"subject": str})
    recording = SMALL_SIMULATION.make_recordings()[1]
    events = manifest[manifest["path"] == recording.name]
    raw = mne.io.read_raw_fif(tmp_path / recording.name, verbose="error")
    np.testing.assert_allclose(raw.get_data(units="uV"), recording.load().data, atol=1e-3)
    assert list(events["stimulus"]) == list(recording.trials["stimulus"])
    assert list(events["label"]) == list(raw.annotations.description)
    assert set(events["subject"]) == {recording.identity["subject"]}


def test_background_spectrum_has_one_over_f_slope_posterior_alpha_and_line_noise():
    signal = Simulation(blinks=0, effect=0, **NO_FINGERPRINTS).generate_signal(0)
    frequencies, power = welch(signal.data, SFREQ, nperseg=256)
    slope = np.polyfit(np.log(frequencies[15:45]), np.log(power.mean(axis=0)[15:45]), 1)[0]
    assert -1.6 < slope < -0.9
    assert power[CHANNELS.index("O1"), 10] > 2 * power[CHANNELS.index("O1"), 6]
    assert (power[:, 50] > 5 * power[:, 46]).all()
    rms = power.sum(axis=1) ** 0.5
    assert ((rms > 5) & (rms < 20)).all()


@pytest.mark.parametrize(
    ("condition", "label"), [("familiar", "familiar-equation"), ("face", "unfamiliar-face")]
)
def test_class_effect_has_the_declared_channel_frequency_and_latency(condition, label):
    simulation = Simulation(subjects=1)
    expected = CLASS_EFFECTS[condition]
    trials = simulation.make_recordings()[0].trials
    difference = simulation.generate_signal(0).data - replace(simulation, effect=0).generate_signal(0).data
    epochs = extract_epochs(difference, trials)
    assert np.abs(epochs[trials["label"] == "unfamiliar-equation"]).max() < 1e-3

    epochs = epochs[trials["label"] == label]
    erp = epochs.mean(axis=0)
    frequencies, power = periodogram(epochs - erp, SFREQ)
    channel_index, frequency_index = np.unravel_index(power.mean(axis=0).argmax(), power.shape[1:])
    assert CHANNELS[channel_index] == expected.channel
    assert expected.frequency_range[0] <= frequencies[frequency_index] <= expected.frequency_range[1]
    channel_index, sample_index = np.unravel_index(np.abs(erp).argmax(), erp.shape)
    assert CHANNELS[channel_index] == expected.erp_channel
    assert sample_index / SFREQ == pytest.approx(expected.erp_latency, abs=0.03)


def test_stimulus_fingerprint_is_correlated_between_subjects():
    simulation = Simulation(subjects=2, effect=0, blinks=0, line_noise=0)
    assert compute_inter_subject_correlation(simulation) > 0.05
    assert abs(compute_inter_subject_correlation(replace(simulation, stimulus_fingerprint=0))) < 0.02


def test_fingerprints_inflate_window_wise_scores_but_not_leakage_free_scores():
    features, metadata = compute_log_band_power(Simulation(effect=0))
    for model in (KNeighborsClassifier(), ExtraTreesClassifier(40, random_state=0)):
        assert score_shuffled_windows(model, features, metadata) > 0.42
        assert score_across_subjects_and_stimuli(model, features, metadata) == pytest.approx(0.25, abs=0.06)


def test_window_wise_score_is_at_chance_without_effect_or_fingerprints():
    features, metadata = compute_log_band_power(Simulation(effect=0, **NO_FINGERPRINTS))
    model = ExtraTreesClassifier(40, random_state=0)
    assert score_shuffled_windows(model, features, metadata) == pytest.approx(0.25, abs=0.04)


def test_default_effect_is_decodable_but_not_perfectly():
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    assert 0.45 < score_across_subjects_and_stimuli(model, *compute_log_band_power(Simulation())) < 0.85
