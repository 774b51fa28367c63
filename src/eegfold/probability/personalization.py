"""Adaptation of any model to a subject from a few labelled trials, without refitting the model.

A trial's logits combine three terms: the model's log scores; those minus the subject's mean, which removes
a bias towards one class; and the similarity of its features to the subject's own class means. The weights of
the terms are fitted on held-out subjects.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from eegfold.probability.fitting import CalibrationOptions, fit_level, fit_logit_weights
from eegfold.probability.records import (
    Adaptation,
    Floats,
    Personalization,
    ProbabilityCalibration,
    break_ties,
    compute_log_scores,
)
from eegfold.probability.reliability import compute_brier_scores, compute_correctness, cross_fit_level
from eegfold.probability.samples import MIN_CROSS_FITTING_GROUPS, HeldOutSamples, compute_group_means
from eegfold.utils.grouping import split_indices_by_group

_TRIAL_COUNTS = (1, 2, 3, 5, 10, 20)
_FLOOR = 1e-12
_MAX_Z_SCORE = 4.0
_MIN_GAIN_STANDARD_ERRORS = 1.0


@dataclass(frozen=True, eq=False)
class SubjectTrials:
    """The trials of several subjects, in order of time within each.

    Attributes
    ----------
    subjects : ndarray of shape (n_trials,)
        Consecutive codes.
    labels : ndarray of shape (n_trials,)
        Class codes; -1 if unknown.
    scores : ndarray of shape (n_trials, n_classes)
        The model's mean scores.
    features : ndarray of shape (n_trials, n_features)
        The mean features. There may be none.
    """

    subjects: NDArray[np.int64]
    labels: NDArray[np.int64]
    scores: NDArray
    features: NDArray

    def select_labeled(self, n_trials: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Mark each subject's first ``n_trials`` trials per class, and all trials of subjects with enough."""
        ranks = pd.Series(self.labels).groupby([self.subjects, self.labels]).cumcount().to_numpy()
        is_labeled = (ranks < n_trials) & (self.labels >= 0)
        has_enough = np.bincount(self.subjects, is_labeled) == n_trials * self.scores.shape[1]
        return is_labeled, has_enough[self.subjects]

    def compute_evidence(self, is_labeled: NDArray[np.bool_]) -> Floats:
        """Compute the three terms, of shape (n_trials, n_classes, 3), from the labels in ``is_labeled``."""
        log_scores = compute_log_scores(self.scores, _FLOOR)
        evidence = np.stack([log_scores, log_scores, np.zeros_like(log_scores)], axis=2)
        for indices in split_indices_by_group(self.subjects):
            is_example = is_labeled[indices]
            if not is_example.any():
                continue
            evidence[indices, :, 1] -= log_scores[indices][is_example].mean(axis=0)
            features = self.features[indices].astype(float)
            features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-30)
            features = features.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
            means = compute_group_means(features[is_example], self.labels[indices][is_example])
            similarities = (features @ means.T - (means**2).sum(axis=1) / 2) / max(features.shape[1], 1)
            evidence[indices, :, 2] = similarities - similarities.mean(axis=1, keepdims=True)
        return evidence


def combine_evidence(evidence: Floats, weights: tuple[float, ...] | Floats) -> Floats:
    """Convert the result of ``SubjectTrials.compute_evidence`` to scores of shape (n_trials, n_classes)."""
    return softmax(evidence @ np.asarray(weights), axis=1)


def fit_personalization(
    trials: SubjectTrials,
    samples: HeldOutSamples,
    calibration: ProbabilityCalibration,
    options: CalibrationOptions,
    stimuli: NDArray[np.int64] | None = None,
) -> Personalization | None:
    """Fit and validate the personalisation for several numbers of labelled trials.

    Parameters
    ----------
    trials : SubjectTrials
        With the scores of models that had not seen the subject.
    samples : HeldOutSamples
        The same trials.
    calibration : ProbabilityCalibration
        That of the model without personalisation.
    options : CalibrationOptions
    stimuli : ndarray of shape (n_trials,), optional
        If given, repetitions of a subject's labelled stimuli are not scored.

    Returns
    -------
    Personalization or None
        None unless three subjects have a trial of each class, and further ones.
    """
    if samples.n_groups < MIN_CROSS_FITTING_GROUPS:
        return None
    baseline, _ = cross_fit_level(samples, options, n_groupings=1)
    adaptations = []
    for n_trials in _TRIAL_COUNTS:
        is_labeled, has_enough = trials.select_labeled(n_trials)
        is_scored = has_enough & ~is_labeled
        if stimuli is not None:
            cells = trials.subjects * (stimuli.max() + 1) + stimuli
            is_scored &= ~np.isin(cells, cells[is_labeled])
        scored = samples.take(is_scored)
        if scored.n_groups < MIN_CROSS_FITTING_GROUPS or len(set(scored.labels)) < trials.scores.shape[1]:
            break
        evidence = trials.compute_evidence(is_labeled & has_enough)[is_scored]
        adaptation = _fit_adaptation(evidence, scored, baseline[is_scored], calibration, options)
        n_subjects = len(np.unique(trials.subjects[is_scored]))
        adaptations.append(adaptation.model_copy(update={"n_trials": n_trials, "n_subjects": n_subjects}))
    return Personalization(adaptations=tuple(adaptations)) if adaptations else None


def _fit_adaptation(
    evidence: Floats,
    samples: HeldOutSamples,
    baseline: Floats,
    calibration: ProbabilityCalibration,
    options: CalibrationOptions,
) -> Adaptation:
    """Fit the weights, and keep them only if their cross-fitted probabilities improve on ``baseline``."""
    scores = np.full(samples.scores.shape, 1 / samples.scores.shape[1])
    for is_train, is_test in samples.split_groups(n_groupings=1):
        if is_train.any():
            weights = fit_logit_weights(evidence[is_train], samples.take(is_train))[0]
            scores[is_test] = combine_evidence(evidence[is_test], weights)
    adapted = replace(samples, scores=scores)
    probabilities, _ = cross_fit_level(adapted, options, n_groupings=1)

    balanced_weights, prior_weights = samples.compute_weights(), samples.compute_weights(options.class_priors)
    accuracies = [
        balanced_weights @ compute_correctness(break_ties(calibrated, uncalibrated), samples.labels)
        for calibrated, uncalibrated in ((baseline, samples.scores), (probabilities, scores))
    ]
    losses = [compute_brier_scores(values, samples.labels) for values in (baseline, probabilities)]
    gain, variance, _ = samples.estimate_mean(losses[0] - losses[1], prior_weights)
    adapted_calibration = None
    if gain > _MIN_GAIN_STANDARD_ERRORS * variance**0.5 and accuracies[1] >= accuracies[0]:
        level = fit_level(adapted, options)
        adapted_calibration = calibration.model_copy(
            update={
                "window": level,
                "trial": level,
                "context_windows": calibration.trial_windows,
                "validation": None,
            }
        )
    return Adaptation(
        n_trials=1,
        n_subjects=samples.n_groups,
        accuracies=tuple(accuracies),
        brier_scores=tuple(prior_weights @ values for values in losses),
        weights=tuple(fit_logit_weights(evidence, samples)[0]),
        calibration=adapted_calibration,
    )
