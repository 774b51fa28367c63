"""The stimulus probe identifies training stimuli by their time course, and nothing else."""

import numpy as np
import pandas as pd
import pytest

import eegfold
from eegfold.containers.windows import normalize_metadata
from eegfold.estimators.stimulus.probe import StimulusProbe
from eegfold.utils.errors import InputError


def make_dataset(trial_lengths=(20,) * 9, n_subjects=12, amplitude=0.6, seed=0):
    """Simulate features and metadata in which each stimulus has a time course and the class has no effect."""
    rng = np.random.default_rng(seed)
    time_courses = [amplitude * rng.normal(size=(length, 12)) for length in trial_lengths]
    # Only long trials are standardised individually, so only they can have a subject offset.
    offset_scale = 3 if max(trial_lengths) > 2 else 0
    records, features = [], []
    for subject in range(n_subjects):
        offset = offset_scale * rng.normal(size=12)
        for stimulus, time_course in enumerate(time_courses):
            features.append(offset + time_course + rng.normal(size=time_course.shape))
            for time in range(len(time_course)):
                records.append((subject, stimulus, stimulus, 100.0 * stimulus + time, stimulus % 3))
    metadata = pd.DataFrame(records, columns=["subject", "trial", "stimulus", "start", "label"])
    metadata["stop"] = metadata["start"] + 1
    return np.concatenate(features).astype(np.float32), normalize_metadata(metadata)


def get_codes(metadata, column):
    return metadata[column].cat.codes.to_numpy()


def fit_probe(X, metadata, is_train):
    return StimulusProbe().fit(X[is_train], get_codes(metadata, "label")[is_train], metadata[is_train])


def compute_accuracy(X, metadata, is_train=None, is_test=None):
    is_train = get_codes(metadata, "subject") < 8 if is_train is None else is_train
    is_test = ~is_train if is_test is None else is_test
    test_metadata = metadata[is_test].drop(columns=["label", "stimulus"])
    predicted = fit_probe(X, metadata, is_train).predict(X[is_test], test_metadata)
    return np.mean(predicted == get_codes(metadata, "label")[is_test])


def test_probe_generalizes_across_subjects_but_not_across_stimuli():
    X, metadata = make_dataset(trial_lengths=(20,) * 60)
    assert compute_accuracy(X, metadata) > 0.95
    is_train_subject = get_codes(metadata, "subject") < 8
    is_train_stimulus = get_codes(metadata, "stimulus") < 30
    is_train, is_test = is_train_subject & is_train_stimulus, ~is_train_subject & ~is_train_stimulus
    assert compute_accuracy(X, metadata, is_train, is_test) < 0.5


def test_probe_scores_chance_without_time_course():
    X, metadata = make_dataset(trial_lengths=(20,) * 60, amplitude=0)
    assert compute_accuracy(X, metadata) == pytest.approx(1 / 3, abs=0.1)


def test_trials_are_scored_independently():
    X, metadata = make_dataset(amplitude=0.2)
    is_test = get_codes(metadata, "subject") >= 8
    is_last_trial = get_codes(metadata, "trial") == get_codes(metadata, "trial")[-1]
    probe = fit_probe(X, metadata, ~is_test)
    batch_scores = probe.predict_proba(X[is_test], metadata[is_test])
    trial_scores = probe.predict_proba(X[is_last_trial], metadata[is_last_trial])
    np.testing.assert_allclose(batch_scores[is_last_trial[is_test]], trial_scores, atol=1e-5)
    np.testing.assert_allclose(batch_scores.sum(axis=1), 1)


@pytest.mark.parametrize("trial_lengths", [(10, 35, 20, 12, 28, 9), (1,) * 6, (2,) * 6])
def test_probe_supports_any_trial_length(trial_lengths):
    assert compute_accuracy(*make_dataset(trial_lengths, amplitude=1.5)) > 0.9


def test_time_alignment_tolerates_rejected_windows_and_shuffled_rows():
    X, metadata = make_dataset()
    indices = np.random.default_rng(0).permutation(len(X))[: int(0.7 * len(X))]
    assert compute_accuracy(X[indices], metadata.iloc[indices]) > 0.9


def test_row_order_is_used_if_times_are_missing():
    X, metadata = make_dataset()
    assert compute_accuracy(X, metadata.assign(start=np.nan, stop=np.nan)) > 0.95


def test_probe_supports_partial_trials_of_window_wise_split():
    X, metadata = make_dataset(amplitude=1.5)
    assert compute_accuracy(X, metadata, np.random.default_rng(0).random(len(X)) < 0.8) > 0.8


def test_stimulus_with_several_labels_gets_their_weighted_frequencies():
    X, metadata = make_dataset(amplitude=1.5)
    y = (get_codes(metadata, "subject") < 3).astype(int)
    assert StimulusProbe().fit(X, y, metadata).predict_proba(X, metadata)[:, 1] == pytest.approx(0.25)
    balanced = StimulusProbe().fit(X, y, metadata, sample_weight=np.where(y, 3, 1))
    assert balanced.predict_proba(X, metadata)[:, 1] == pytest.approx(0.5)


def test_probe_supports_single_subject_and_constant_features():
    X, metadata = make_dataset(n_subjects=1)
    X[:, 0], X[:, 1] = 0, 4000.1
    all_windows = np.ones(len(X), dtype=bool)
    assert compute_accuracy(X, metadata, all_windows, all_windows) == 1


def test_missing_stimulus_column_is_rejected():
    X, metadata = make_dataset()
    with pytest.raises(InputError, match="trial and stimulus"):
        StimulusProbe().fit(X, get_codes(metadata, "label"), metadata.assign(stimulus=None))


def test_probe_identifies_faced_clips(real_data):
    windows = eegfold.load(real_data / "faced", progress=False)
    assert compute_accuracy(windows.features, windows.rows, get_codes(windows.rows, "subject") < 100) > 0.8


def test_batched_probabilities_equal_those_of_each_trial_and_offset():
    X, metadata = make_dataset(trial_lengths=(20, 20, 12, 9, 20, 15), n_subjects=6, amplitude=0.3)
    is_kept = np.random.default_rng(1).random(len(X)) > 0.1
    X, metadata = X[is_kept], metadata[is_kept]
    probe, trials = fit_probe(X, metadata, get_codes(metadata, "subject") < 4), get_codes(metadata, "trial")
    probabilities = probe.predict_proba(X, metadata)
    for trial in np.unique(trials):
        values, starts = X[trials == trial], metadata["start"].to_numpy()[trials == trial]
        projections = np.clip((values - values.mean(axis=0)) / values.std(axis=0), -3, 3) @ probe.directions_
        times, likelihoods = (starts - starts[0]).astype(int), 0
        for offset in range(len(probe.templates_) - times[-1]):
            residuals = projections[:, None] - probe.templates_[times + offset]
            likelihoods += np.exp(-np.square(residuals, dtype=float).sum(axis=(0, 2)) / 2)
        expected = likelihoods @ probe.stimulus_class_probabilities_ / likelihoods.sum()
        np.testing.assert_allclose(probabilities[trials == trial][0], expected, atol=1e-4)
