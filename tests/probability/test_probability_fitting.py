"""Probability calibration and prediction sets, on scores with a known posterior."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import brier_score_loss

from eegfold.probability.fitting import CalibrationOptions, compute_conformal_quantile, fit_level
from eegfold.probability.records import ProbabilityCalibration
from eegfold.probability.reliability import cross_fit_level, summarize_reliability
from eegfold.probability.samples import HeldOutSamples

OPTIONS = CalibrationOptions(0.9, (0.5, 0.5))


def make_samples(effect, n_classes=2, n_groups=40, seed=0):
    """Return overconfident, biased scores of 60 trials per group, and the true logits."""
    indices = np.arange(n_groups * 60)
    labels = indices % n_classes
    evidence = effect * np.eye(n_classes)[labels] + np.random.default_rng(seed).normal(
        size=(len(labels), n_classes)
    )
    scores = softmax(3 * evidence + np.arange(n_classes), axis=1)
    return HeldOutSamples(scores, labels, indices[:, None] // 60, indices), effect * evidence


def calibrate_samples(samples, options):
    level = fit_level(samples, options)
    return ProbabilityCalibration(
        coverage=options.coverage, class_priors=options.class_priors, n_groups=1, window=level, trial=level
    )


@pytest.mark.parametrize("priors", [(0.5, 0.5), (0.8, 0.2), (1 / 3,) * 3])
def test_probabilities_equal_the_posterior_and_sets_have_their_coverage(priors):
    calibration = calibrate_samples(make_samples(1, len(priors))[0], CalibrationOptions(0.9, priors))
    new_samples, logits = make_samples(1, len(priors), seed=1)
    probabilities, sets = calibration.predict_trials(new_samples.scores, np.ones(len(logits)))
    assert np.abs(probabilities - softmax(logits + np.log(priors), axis=1)).mean() < 0.015
    is_covered = sets[np.arange(len(sets)), new_samples.labels]
    assert new_samples.compute_weights(priors) @ is_covered == pytest.approx(0.9, abs=0.025)
    assert sets.any(axis=1).all()


def test_inverted_leaky_or_single_group_skill_gives_chance():
    skilled, null = make_samples(3, n_groups=4)[0], make_samples(0, n_groups=4)[0]
    one_skilled_group = replace(null, scores=np.where(null.groups == 0, skilled.scores, null.scores))
    assert fit_level(skilled, OPTIONS).slope > 0
    for samples, options in [
        (make_samples(-1)[0], OPTIONS),
        (one_skilled_group, OPTIONS),
        (skilled, replace(OPTIONS, is_leaky=True)),
    ]:
        probabilities, sets = calibrate_samples(samples, options).predict_trials(skilled.scores, np.ones(240))
        assert (probabilities == 0.5).all()
        assert sets.all()


def test_few_separable_patients_do_not_give_certainty():
    subjects = np.arange(600) // 100
    samples = HeldOutSamples(np.eye(2)[subjects % 2], subjects % 2, subjects[:, None], subjects)
    probabilities, sets = calibrate_samples(samples, OPTIONS).predict_trials(samples.scores, np.ones(600))
    assert probabilities.max() == pytest.approx(7 / 8, abs=0.01)  # The rule of succession for 6 of 6.
    assert sets.all()  # A coverage of 90% needs nine independent samples.


def test_conformal_quantile_of_independent_samples_is_the_split_conformal_one():
    indices = np.arange(54)
    samples = HeldOutSamples(np.zeros((54, 2)), indices % 2, indices[:, None], indices)
    # floor(0.1 * 55) = 5, and the fifth smallest value is 4.
    assert compute_conformal_quantile(indices, samples, samples.compute_weights(), 0.9) == 4


def test_no_group_calibrates_itself():
    samples = make_samples(1, n_groups=10)[0]
    is_first = samples.groups[:, 0] == 0
    relabeled = replace(samples, labels=np.where(is_first, 1 - samples.labels, samples.labels))
    before, after = cross_fit_level(samples, OPTIONS)[0], cross_fit_level(relabeled, OPTIONS)[0]
    np.testing.assert_array_equal(before[is_first], after[is_first])
    assert not np.allclose(before[~is_first], after[~is_first])


def test_reliability_summary():
    probabilities, labels = np.array([[0.95, 0.05]] * 2 + [[0.35, 0.65]] * 2), np.array([0, 1, 1, 0])
    summary = summarize_reliability(probabilities, probabilities > 0.3, labels, np.full(4, 0.25), "trial")
    assert summary.brier_score == pytest.approx(brier_score_loss(labels, probabilities[:, 1]))
    assert summary.calibration_error == pytest.approx((0.45 + 0.15) / 2)
    assert (summary.coverage, summary.undecided_fraction, summary.decided_accuracy) == (0.75, 0.5, 0.5)
