"""Linear discriminant analysis for cross-stimulus generalisation."""

from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import eigh, solve
from scipy.special import softmax

from eegfold.estimators.stimulus.base import (
    MetadataClassifier,
    compute_pooled_covariance,
    encode_trials_and_stimuli,
    shrink_covariance,
    validate_metadata,
)
from eegfold.estimators.validation import (
    NON_NEGATIVE_NUMBER,
    POSITIVE_FRACTION,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
    validate_training_data,
)
from eegfold.utils.grouping import find_first_indices
from eegfold.utils.matrices import compute_group_means


class TransferLDA(MetadataClassifier):
    """Linear discriminant that treats differences between the stimuli of one class as noise.

    It is fitted on the trial means of z-scored features, and scores each window independently.

    Parameters
    ----------
    shrinkage : float
        Shrinkage of the covariance between the trials of one stimulus, in the range (0, 1].
    stimulus_penalty : float
        The weight with which the covariance between the stimuli of one class is added to the noise.
    damping : float
        Each discriminant axis is scaled by its variance relative to the largest, raised to this power.
        Similar classes thereby share the evidence of their stimuli.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features)
    intercept_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    """

    stored_attributes: ClassVar[tuple[str, ...]] = ("classes_", "n_features_in_", "coef_", "intercept_")
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {
        "shrinkage": POSITIVE_FRACTION,
        "stimulus_penalty": NON_NEGATIVE_NUMBER,
        "damping": NON_NEGATIVE_NUMBER,
    }

    def __init__(self, shrinkage: float = 0.5, stimulus_penalty: float = 4.0, damping: float = 0.5) -> None:
        self.shrinkage = shrinkage
        self.stimulus_penalty = stimulus_penalty
        self.damping = damping

    def fit(self, X: NDArray, y: NDArray, metadata: pd.DataFrame | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_windows, n_features)
        y : array-like of shape (n_windows,)
        metadata : DataFrame, optional
            The trial and stimulus of each window.
        """
        validate_hyperparameters(self)
        X, y = validate_training_data(self, X, y)
        self.classes_, labels, class_counts = np.unique(y, return_inverse=True, return_counts=True)
        trials, stimuli = encode_trials_and_stimuli(labels, validate_metadata(metadata, len(X)))
        trial_means, trial_stimuli = compute_group_means(X, trials), stimuli[find_first_indices(trials)]
        stimulus_means = compute_group_means(trial_means, trial_stimuli)
        stimulus_labels = labels[find_first_indices(stimuli)]
        noise = shrink_covariance(compute_pooled_covariance(trial_means, trial_stimuli), self.shrinkage)
        noise += self.stimulus_penalty * compute_pooled_covariance(stimulus_means, stimulus_labels)

        class_means = compute_group_means(stimulus_means, stimulus_labels).astype(float)
        grand_mean = class_means.mean(axis=0)
        class_means -= grand_mean
        undamped_coef = solve(noise, class_means.T, assume_a="pos").T
        variances, axes = eigh(class_means @ undamped_coef.T)
        relative_variances = np.maximum(variances, 0) / max(variances[-1], 1e-30)
        damping_matrix = (axes * relative_variances**self.damping) @ axes.T

        self.coef_ = damping_matrix @ undamped_coef
        midpoints = grand_mean + damping_matrix @ class_means / 2
        self.intercept_ = np.log(class_counts / len(X)) - np.sum(self.coef_ * midpoints, axis=1)
        return self

    def predict_proba(self, X: NDArray, metadata: pd.DataFrame | None = None) -> NDArray[np.float64]:
        """Return class probabilities of shape (n_windows, n_classes). ``metadata`` is not used."""
        X = validate_prediction_data(self, X)
        return softmax(X @ self.coef_.T.astype(np.float32) + self.intercept_, axis=1)
