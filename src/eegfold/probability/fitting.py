"""Fitting of the probability calibration and of the conformal thresholds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax, stdtrit

from eegfold.probability.records import Floats, LevelCalibration, compute_log_scores
from eegfold.probability.samples import HeldOutSamples

_TRANSFORMS = ((1e-12, 0.99), (0.05, 0.99), (1e-4, 0.7))
"""The floor and the quantile for ``max_range`` of three candidates: for informative extreme scores, as LDA's;
for zeros that are noise, as kNN's; and for heavy-tailed scores."""
_SKILL_ALPHA = 0.05
_MAX_FIT_VALUES = 20_000
"""The number of scores that the regression uses. Beyond it, the groups limit the precision, not the rows."""


@dataclass(frozen=True)
class CalibrationOptions:
    """The settings of a probability calibration.

    Attributes
    ----------
    coverage : float
    class_priors : tuple of float
    n_candidates : int
        The number of models of which this one scored best. The test of its skill is corrected for that.
    is_leaky : bool
        Whether the splits share a group that determines the label, so that the scores cannot show skill.
    """

    coverage: float
    class_priors: tuple[float, ...]
    n_candidates: int = 1
    is_leaky: bool = False


def fit_level(samples: HeldOutSamples, options: CalibrationOptions) -> LevelCalibration:
    """Fit a temperature and class intercepts, shrink them by their uncertainty, and fit the set threshold.

    Parameters
    ----------
    samples : HeldOutSamples
    options : CalibrationOptions

    Returns
    -------
    LevelCalibration
        Without demonstrated skill it returns the priors, and sets of all classes.
    """
    n_classes = samples.scores.shape[1]
    shrinkage = 0.0 if options.is_leaky else _compute_shrinkage(samples, options.n_candidates)
    if shrinkage == 0:
        return LevelCalibration(floor=1, max_range=1, slope=0, intercepts=(0,) * n_classes)
    candidates = {}
    for floor, quantile in _TRANSFORMS:
        max_range = max(
            np.quantile(np.ptp(compute_log_scores(samples.scores, floor), axis=1), quantile), 1e-9
        )
        evidence = compute_log_scores(samples.scores, floor, max_range)[..., None]
        slopes, intercepts, loss = fit_logit_weights(evidence, samples)
        candidates[loss] = LevelCalibration(
            floor=floor,
            max_range=max_range,
            slope=shrinkage * slopes[0],
            intercepts=tuple(shrinkage * intercepts),
        )
    level = candidates[min(candidates)]
    probabilities = softmax(level.compute_logits(samples.scores) + np.log(options.class_priors), axis=1)
    true_probabilities = probabilities[np.arange(len(probabilities)), samples.labels]
    # The most probable class is always in the set, and no other class can exceed 0.5.
    conformities = np.where(probabilities.argmax(axis=1) == samples.labels, 0.5, true_probabilities)
    weights = samples.compute_weights(options.class_priors)
    threshold = compute_conformal_quantile(conformities, samples, weights, options.coverage)
    return level.model_copy(update={"threshold": max(threshold, 0.0)})


def fit_logit_weights(evidence: Floats, samples: HeldOutSamples) -> tuple[Floats, Floats, float]:
    """Fit a class-balanced multinomial regression whose non-negative slopes are shared by the classes.

    The targets are smoothed by the rule of succession over the independently labelled groups, as in Platt
    scaling, so that a few separable groups do not yield certainty.

    Parameters
    ----------
    evidence : ndarray of shape (n_samples, n_classes, n_terms)
    samples : HeldOutSamples

    Returns
    -------
    slopes : ndarray of shape (n_terms,)
    intercepts : ndarray of shape (n_classes,)
    loss : float
        The cross-entropy.
    """
    n_samples, n_classes, n_terms = evidence.shape
    smoothing = 1 / (len(np.unique(samples.label_groups)) + n_classes)
    if n_samples * n_classes > _MAX_FIT_VALUES:
        # Rare classes are kept whole, because the weights balance the classes.
        rates = _MAX_FIT_VALUES / n_classes * samples.compute_weights()
        is_selected = np.random.default_rng(0).random(n_samples) < rates
        evidence, samples = evidence[is_selected], samples.take(is_selected)
    weights = samples.compute_weights()[:, None]
    targets = weights * (smoothing + (1 - n_classes * smoothing) * np.eye(n_classes)[samples.labels])
    scales = evidence.std(axis=(0, 1)) + 1e-12
    standardized = evidence / scales

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        log_probabilities = log_softmax(standardized @ parameters[:n_terms] + parameters[n_terms:], axis=1)
        residuals = weights * np.exp(log_probabilities) - targets
        gradient = np.r_[np.tensordot(residuals, standardized, 2), residuals.sum(axis=0)]
        return -float((targets * log_probabilities).sum()), gradient

    bounds = [(0, None)] * n_terms + [(None, None)] * n_classes
    result = minimize(compute_loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-6)
    return result.x[:n_terms] / scales, result.x[n_terms:], float(result.fun)


def compute_conformal_quantile(
    conformities: NDArray, samples: HeldOutSamples, weights: Floats, coverage: float
) -> float:
    """Compute the value that the conformity of a sample of a new group reaches with probability ``coverage``.

    This is split conformal prediction, with the finite-sample correction for the effective number of
    samples: between the number of groups and the number of samples, by how errors cluster in the groups.

    Parameters
    ----------
    conformities, weights : ndarray of shape (n_samples,)
    samples : HeldOutSamples
    coverage : float

    Returns
    -------
    float
        Negative infinity if there are too few samples for ``coverage``.
    """
    alpha = 1 - coverage
    is_missed = conformities < np.quantile(conformities, alpha, weights=weights, method="inverted_cdf")
    miss_rate, variance, _ = samples.estimate_mean(is_missed.astype(float), weights)
    n_effective = float(len(np.unique(samples.label_groups)))
    if variance > 0:
        n_effective = min(max(miss_rate * (1 - miss_rate) / variance, samples.n_groups), n_effective)
    if (corrected_alpha := alpha - coverage / n_effective) < -1e-12:
        return -np.inf
    return float(np.quantile(conformities, max(corrected_alpha, 0), weights=weights, method="inverted_cdf"))


def _compute_shrinkage(samples: HeldOutSamples, n_candidates: int) -> float:
    """Compute the factor in [0, 1] for the logits, from the t statistic of the model's skill over groups.

    The skill is the class-balanced mean score of the true class, minus chance. The factor is 0 unless that
    is significantly positive, so neither noise nor the negative bias of cross-validation counts as skill.
    """
    n_classes = len(np.unique(samples.labels))
    if n_classes < 2 or samples.n_groups < 2:
        return 0.0
    weights = samples.compute_weights()
    true_scores = samples.scores[np.arange(len(weights)), samples.labels].astype(float)
    chance = (weights @ samples.scores)[np.unique(samples.labels)].mean()
    skill, variance, degrees_of_freedom = samples.estimate_mean(
        true_scores - chance, weights, is_cross_validated=True
    )
    margin = stdtrit(max(degrees_of_freedom, 1), 1 - _SKILL_ALPHA / n_candidates) * variance**0.5
    return float(1 - (margin / skill) ** 4) if skill > max(margin, 1e-6) else 0.0
