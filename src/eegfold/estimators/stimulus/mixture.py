"""A Gaussian mixture classifier for new subjects who see the training stimuli."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import eigh, solve
from scipy.special import softmax

from eegfold.containers.windows import encode_groups
from eegfold.estimators.stimulus.base import (
    GroupCodes,
    MetadataClassifier,
    compute_pooled_covariance,
    encode_trials,
    encode_trials_and_stimuli,
    shrink_covariance,
    validate_metadata,
)
from eegfold.estimators.validation import (
    BOOLEAN,
    POSITIVE_FRACTION,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
    validate_training_data,
)
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import compute_group_means

_MAX_TIME_BINS = 2048
"""The limit over all stimuli. Beyond it, neighbouring windows share a time bin."""
_SOFT_CLIP_LIMIT = 2.0
_DENOISING_SHRINKAGE = 0.01
_TRIAL_DRIFT_WEIGHT = 3.0
_MAX_CHUNK_VALUES = 2_000_000
_MIN_LOG_LIKELIHOOD = -60
"""Relative to a window's best component. It keeps one outlier window from ruling out a stimulus."""


class StimulusMixture(MetadataClassifier):
    """Models each class as a mixture of its stimuli, and each stimulus as a mixture of its time bins.

    The component of a time bin is centred on the mean training window at that position in the stimulus.
    A test window is compared with every component, so its stimulus, subject and time are never read.
    The features should be z-scored.

    It recognises stimuli, so it suits new subjects who see the training stimuli. The order of a test
    trial's windows does not matter. Under ``causal`` calibration, ``trial-mixture`` is ``mixture``. A
    class's stimuli that are unnamed, or have fewer than four training trials, are treated as one.

    Parameters
    ----------
    whole_trial : bool
        Score whole trials: add the log-likelihood of the trial mean to those of the windows after
        z-scoring within the trial. Otherwise each window is scored independently.
    moments : bool
        Use one component per time bin. False uses one per stimulus, so that time plays no part in training.
    shrinkage : float
        Shrinkage of the shared covariance, in the range (0, 1].

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    stimulus_labels_ : ndarray of shape (n_stimuli,)
        The index in ``classes_`` of each stimulus, sorted.
    log_prior_ : ndarray of shape (n_stimuli,)
    trial_mixture_ : TiedGaussianMixture or None
        The model of trial means; None unless ``whole_trial``.
    window_mixture_ : TiedGaussianMixture or None
        The model of windows; None with ``whole_trial=True, moments=False``.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (
        "classes_",
        "n_features_in_",
        "stimulus_labels_",
        "log_prior_",
        "trial_mixture_",
        "window_mixture_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {
        "whole_trial": BOOLEAN,
        "moments": BOOLEAN,
        "shrinkage": POSITIVE_FRACTION,
    }

    trial_mixture_: TiedGaussianMixture | None
    window_mixture_: TiedGaussianMixture | None

    def __init__(self, whole_trial: bool = False, moments: bool = True, shrinkage: float = 0.1) -> None:
        self.whole_trial = whole_trial
        self.moments = moments
        self.shrinkage = shrinkage

    def fit(self, X: NDArray, y: NDArray, metadata: pd.DataFrame | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_windows, n_features)
        y : array-like of shape (n_windows,)
        metadata : DataFrame, optional
            The subject, trial, stimulus and start time of each window.
        """
        validate_hyperparameters(self)
        X, y = validate_training_data(self, X, y)
        metadata = validate_metadata(metadata, len(X))
        self.classes_, labels = np.unique(y, return_inverse=True)
        trials, stimuli = encode_trials_and_stimuli(labels, metadata)
        components = _encode_time_bins(trials, stimuli, metadata) if self.moments else stimuli
        self.stimulus_labels_ = labels[find_first_indices(stimuli)]
        self.log_prior_ = np.log(np.bincount(stimuli) / len(X))

        X = _soft_clip_features(X)
        trial_starts = find_first_indices(trials)
        trial_means, trial_stimuli = compute_group_means(X, trials), stimuli[trial_starts]
        self.trial_mixture_ = self.window_mixture_ = None
        if self.whole_trial:
            self.trial_mixture_ = TiedGaussianMixture.from_samples(
                trial_means, trial_stimuli, trial_stimuli, labels[trial_starts], self.shrinkage
            )
            if self.moments:
                self.window_mixture_ = TiedGaussianMixture.from_samples(
                    _standardize_within_trials(X, trials), components, stimuli, labels, self.shrinkage
                )
        else:
            # Drift between trials is shared by many windows, so averaging windows removes less of it.
            trial_subjects = encode_groups(metadata, "subject")[trial_starts]
            trial_residuals = trial_means - compute_group_means(trial_means, trial_stimuli)[trial_stimuli]
            drift = _TRIAL_DRIFT_WEIGHT * compute_pooled_covariance(trial_residuals, trial_subjects)
            self.window_mixture_ = TiedGaussianMixture.from_samples(
                X, components, stimuli, labels, self.shrinkage, added_covariance=drift
            )
        return self

    def predict_proba(self, X: NDArray, metadata: pd.DataFrame | None = None) -> NDArray[np.float64]:
        """Return class probabilities of shape (n_windows, n_classes).

        With ``whole_trial``, every window gets the probabilities of its trial in ``metadata``, which do not
        depend on any other trial.
        """
        X = _soft_clip_features(validate_prediction_data(self, X))
        if self.trial_mixture_ is None:
            assert self.window_mixture_ is not None
            log_likelihoods = self.window_mixture_.compute_log_likelihoods(X)
        else:
            trials = encode_trials(validate_metadata(metadata, len(X)))
            trial_scores = self.trial_mixture_.compute_log_likelihoods(compute_group_means(X, trials))
            if self.window_mixture_ is not None:
                standardized = _standardize_within_trials(X, trials)
                window_scores = self.window_mixture_.compute_log_likelihoods(standardized)
                trial_sizes = np.bincount(trials)[:, None]
                trial_scores += compute_group_means(window_scores, trials) * trial_sizes
            log_likelihoods = trial_scores[trials]
        stimulus_probabilities = softmax(log_likelihoods + self.log_prior_, axis=1)
        return _sum_column_groups(stimulus_probabilities, self.stimulus_labels_)


@dataclass(frozen=True, eq=False)
class TiedGaussianMixture:
    """Gaussian components that share one covariance matrix and each belong to a stimulus.

    Attributes
    ----------
    coef : ndarray of shape (n_features, n_components), float32
    intercept : ndarray of shape (n_components,), float32
        ``X @ coef + intercept`` is each component's weighted log-density, up to a constant per sample.
    component_stimuli : ndarray of shape (n_components,)
        The stimulus of each component, sorted.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = ("coef", "intercept", "component_stimuli")

    coef: NDArray[np.float32]
    intercept: NDArray[np.float32]
    component_stimuli: GroupCodes

    @classmethod
    def from_samples(
        cls,
        X: NDArray,
        components: GroupCodes,
        stimuli: GroupCodes,
        labels: GroupCodes,
        shrinkage: float,
        added_covariance: NDArray | float = 0,
    ) -> Self:
        """Estimate the mixture from samples whose components are known.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
        components, stimuli, labels : ndarray of shape (n_samples,)
            Nested codes: each component has one stimulus, and each stimulus one class.
        shrinkage : float
            Shrinkage of the within-component covariance.
        added_covariance : ndarray of shape (n_features, n_features) or 0
            Added to the shrunk covariance.
        """
        first_indices, sizes = find_first_indices(components), np.bincount(components)
        covariance = compute_pooled_covariance(X, components)
        class_means = compute_group_means(X, labels)[labels[first_indices]]
        deviations = compute_group_means(X, components) - class_means
        noise = shrink_covariance(covariance, _DENOISING_SHRINKAGE)
        means = class_means + _denoise_means(deviations, sizes, noise)

        coef = solve(shrink_covariance(covariance, shrinkage) + added_covariance, means.T, assume_a="pos")
        component_stimuli = stimuli[first_indices]
        log_weights = np.log(sizes / np.bincount(stimuli)[component_stimuli])
        intercept = log_weights - np.sum(means * coef.T, axis=1) / 2
        return cls(coef.astype(np.float32), intercept.astype(np.float32), component_stimuli)

    def compute_log_likelihoods(self, X: NDArray) -> NDArray:
        """Compute log-likelihoods of shape (n_samples, n_stimuli), up to a constant per sample."""
        n_chunks = 1 + len(X) * len(self.intercept) // _MAX_CHUNK_VALUES
        log_likelihoods = []
        for chunk in np.array_split(X, n_chunks):
            log_densities = chunk @ self.coef + self.intercept
            log_densities -= log_densities.max(axis=1, keepdims=True)
            np.maximum(log_densities, _MIN_LOG_LIKELIHOOD, out=log_densities)
            densities = np.exp(log_densities, out=log_densities)
            log_likelihoods.append(np.log(_sum_column_groups(densities, self.component_stimuli)))
        return np.concatenate(log_likelihoods)


def _denoise_means(means: NDArray, sizes: NDArray[np.int64], noise: NDArray) -> NDArray:
    """Shrink means of ``sizes`` samples each, in every direction, by the fraction of signal variance."""
    # A generalised eigenvalue of 1 corresponds to pure noise.
    variances, axes = eigh((means.T * sizes) @ means / len(means), noise)
    signal_fractions = 1 - 1 / np.maximum(variances, 1)
    return ((means @ axes) * signal_fractions) @ (noise @ axes).T


def _encode_time_bins(trials: GroupCodes, stimuli: GroupCodes, metadata: pd.DataFrame) -> GroupCodes:
    """Encode each window's stimulus and its time bin within the trial. Codes are ordered by stimulus."""
    order = np.lexsort((metadata["start"].to_numpy(), trials))
    time_indices = np.empty_like(order)
    sorted_trials = trials[order]
    first_indices = np.searchsorted(sorted_trials, sorted_trials)
    time_indices[order] = np.arange(len(order)) - first_indices
    max_trial_length = time_indices.max() + 1
    n_bins = min(max_trial_length, _MAX_TIME_BINS // (stimuli.max() + 1))
    return combine_codes([stimuli, time_indices * n_bins // max_trial_length])


def _soft_clip_features(X: NDArray) -> NDArray:
    """Compress large values with tanh, so that artifacts do not dominate the covariance."""
    return _SOFT_CLIP_LIMIT * np.tanh(X / _SOFT_CLIP_LIMIT)


def _standardize_within_trials(X: NDArray, trials: GroupCodes) -> NDArray:
    """Z-score each feature within its trial. A feature that is constant up to rounding becomes 0."""
    centered = X - compute_group_means(X, trials)[trials]
    stds = np.sqrt(compute_group_means(centered**2, trials))
    return centered / np.where(stds > 1e-4, stds, np.inf)[trials]


def _sum_column_groups(X: NDArray, sorted_groups: GroupCodes) -> NDArray:
    """Sum the columns of ``X`` that belong to the same group."""
    return np.add.reduceat(X, find_first_indices(sorted_groups), axis=1)
