"""The base class, group encodings and covariance estimators that the stimulus models share."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from eegfold.containers.windows import encode_groups, has_complete_column, normalize_metadata
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import compute_group_means

type GroupCodes = NDArray[np.int64]
"""The group of each sample, as consecutive integers from 0."""

_MIN_TRIALS_PER_STIMULUS = 4


class MetadataClassifier(ClassifierMixin, BaseEstimator):
    """Base class for classifiers whose ``fit`` and ``predict_proba`` take ``metadata``.

    ``metadata`` holds the identities and times of the windows, in the format of ``Windows.rows``. Without
    it, each sample is a separate trial and each class is a single stimulus.
    """

    classes_: NDArray

    def predict(self, X: NDArray, metadata: pd.DataFrame | None = None) -> NDArray:
        """Return the most probable class of each window."""
        class_indices = self.predict_proba(X, metadata).argmax(axis=1)
        return self.classes_[class_indices]


def validate_metadata(metadata: pd.DataFrame | None, n_samples: int) -> pd.DataFrame:
    """Check that ``metadata`` has ``n_samples`` rows; replace None by a table of unknown identities."""
    if metadata is None:
        return normalize_metadata(pd.DataFrame(index=range(n_samples)))
    if len(metadata) != n_samples:
        raise ValueError(f"metadata has {len(metadata)} rows, but X has {n_samples} samples.")
    return metadata


def encode_trials(metadata: pd.DataFrame) -> GroupCodes:
    """Encode the trial of each window. If trials are unknown, each window is a separate trial."""
    if has_complete_column(metadata, "trial"):
        return encode_groups(metadata, "trial")
    return np.arange(len(metadata))


def encode_trials_and_stimuli(labels: GroupCodes, metadata: pd.DataFrame) -> tuple[GroupCodes, GroupCodes]:
    """Encode the trial and the stimulus of each window, so that each code belongs to one class.

    The stimuli of a class that have fewer than ``_MIN_TRIALS_PER_STIMULUS`` trials are merged into one.

    Parameters
    ----------
    labels : ndarray of shape (n_windows,)
        Class indices.
    metadata : DataFrame

    Returns
    -------
    trials, stimuli : ndarray of shape (n_windows,)
        Stimulus codes are ordered by class.
    """
    stimuli = combine_codes([labels, encode_groups(metadata, "stimulus")])
    trials = combine_codes([encode_trials(metadata), stimuli])
    is_frequent = np.bincount(stimuli[find_first_indices(trials)]) >= _MIN_TRIALS_PER_STIMULUS
    return trials, combine_codes([labels, np.where(is_frequent[stimuli], stimuli, -1)])


def compute_pooled_covariance(X: NDArray, groups: GroupCodes) -> NDArray[np.float64]:
    """Compute the unbiased within-group covariance of ``X``, of shape (n_features, n_features)."""
    means = compute_group_means(X, groups)
    residuals = X - means[groups]
    return (residuals.T @ residuals).astype(float) / max(len(X) - len(means), 1)


def shrink_covariance(
    covariance: NDArray, shrinkage: float, min_variance: float = 1e-3
) -> NDArray[np.float64]:
    """Compute ``(1 - shrinkage) * covariance + shrinkage * v * I``, where ``v`` is the mean variance.

    ``v`` is at least ``min_variance``, because groups with a single member have no residual.
    """
    mean_variance = max(np.trace(covariance) / len(covariance), min_variance)
    return (1 - shrinkage) * covariance + shrinkage * mean_variance * np.eye(len(covariance))
