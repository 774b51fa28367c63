"""The Brier score, the calibration error and the coverage of cross-fitted probabilities."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from eegfold.probability.fitting import CalibrationOptions, fit_level
from eegfold.probability.records import Floats, ReliabilitySummary
from eegfold.probability.samples import HeldOutSamples

_N_BINS = 10


def cross_fit_level(
    samples: HeldOutSamples, options: CalibrationOptions, n_groupings: int = 2
) -> tuple[Floats, NDArray[np.bool_]]:
    """Calibrate each sample with a fit on other groups. Return the probabilities and the prediction sets."""
    probabilities, sets = np.empty(samples.scores.shape), np.empty(samples.scores.shape, dtype=bool)
    for is_train, is_test in samples.split_groups(n_groupings):
        level = fit_level(samples.take(is_train), options)
        logits = level.compute_logits(samples.scores[is_test])
        probabilities[is_test] = softmax(logits + np.log(options.class_priors), axis=1)
        sets[is_test] = level.predict_sets(probabilities[is_test])
    return probabilities, sets


def compute_brier_scores(probabilities: NDArray, labels: NDArray[np.int64]) -> Floats:
    """Compute half the squared distance of each row to its class: the usual Brier score for two classes."""
    return ((probabilities - np.eye(probabilities.shape[1])[labels]) ** 2).sum(axis=1) / 2


def compute_correctness(probabilities: NDArray, labels: NDArray[np.int64]) -> Floats:
    """Compute whether each row's most probable class is its label. Tied classes share the credit."""
    is_highest = probabilities == probabilities.max(axis=1, keepdims=True)
    return is_highest[np.arange(len(labels)), labels] / is_highest.sum(axis=1)


def bin_confidences(probabilities: NDArray, labels: NDArray[np.int64], weights: Floats) -> pd.DataFrame:
    """Compute the points of a reliability diagram.

    Parameters
    ----------
    probabilities : ndarray of shape (n_samples, n_classes)
    labels, weights : ndarray of shape (n_samples,)

    Returns
    -------
    DataFrame
        For each non-empty tenth of the highest probability: its mean ``confidence``, the ``accuracy`` and
        the ``fraction`` of the weight.
    """
    confidences = probabilities.max(axis=1)
    sums = pd.DataFrame(
        {
            "confidence": weights * confidences,
            "accuracy": weights * compute_correctness(probabilities, labels),
            "fraction": weights,
        }
    )
    sums = sums.groupby(np.minimum((confidences * _N_BINS).astype(int), _N_BINS - 1)).sum()
    sums[["confidence", "accuracy"]] = sums[["confidence", "accuracy"]].div(sums["fraction"], axis="index")
    return sums.reset_index(drop=True)


def summarize_reliability(
    probabilities: NDArray, sets: NDArray[np.bool_], labels: NDArray[np.int64], weights: Floats, level: str
) -> ReliabilitySummary:
    """Score probabilities and prediction sets.

    Parameters
    ----------
    probabilities, sets : ndarray of shape (n_samples, n_classes)
    labels, weights : ndarray of shape (n_samples,)
        The weights sum to 1, and determine the class priors.
    level : {"trial", "window"}

    Returns
    -------
    ReliabilitySummary
    """
    bins = bin_confidences(probabilities, labels, weights)
    is_covered, is_decided = sets[np.arange(len(labels)), labels], sets.sum(axis=1) == 1
    return ReliabilitySummary(
        level=level,
        brier_score=weights @ compute_brier_scores(probabilities, labels),
        chance_brier_score=(1 - (np.bincount(labels, weights) ** 2).sum()) / 2,
        calibration_error=bins["fraction"] @ (bins["confidence"] - bins["accuracy"]).abs(),
        coverage=weights @ is_covered,
        undecided_fraction=float(weights @ ~is_decided),
        decided_accuracy=np.average(is_covered, weights=weights * is_decided) if is_decided.any() else None,
    )
