"""A baseline that identifies the stimulus by its time course and uses no class information."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import eigh

from eegfold.containers.windows import encode_groups, has_complete_column
from eegfold.estimators.stimulus.base import (
    GroupCodes,
    MetadataClassifier,
    encode_trials,
    shrink_covariance,
    validate_metadata,
)
from eegfold.estimators.validation import (
    POSITIVE_FRACTION,
    POSITIVE_INTEGER,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
    validate_sample_weight,
    validate_training_data,
)
from eegfold.utils.errors import InputError
from eegfold.utils.grouping import split_indices_by_group
from eegfold.utils.matrices import center_groups, compute_group_stds, make_indicator_matrix, make_row_chunks

_MIN_WINDOWS_TO_STANDARDIZE = 8
"""Shorter trials keep their mean, since z-scoring a few windows within their trial removes the signal."""
_MAX_Z_SCORE = 3
_MIN_LOG_LIKELIHOOD = -200
"""Much lower values exponentiate to subnormal numbers, which slow a matrix product."""
_MAX_MISSING_WINDOWS = 30
"""The longest run of rejected windows that the time alignment accounts for."""


class StimulusProbe(MetadataClassifier):
    """Assigns a trial the label of the training stimulus whose mean time course is nearest.

    Each feature is z-scored within its trial. Distances are computed in the directions in which the mean
    time courses vary most relative to the residual covariance. In each direction, the time courses are
    shrunk by their fraction of signal variance.

    Trials must be aligned to their stimuli. Those of fewer than eight windows are matched by their level
    instead.

    Parameters
    ----------
    n_directions : int
        The maximum number of directions.
    shrinkage : float
        Shrinkage of the residual covariance, in the range (0, 1].

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    window_step_ : float
        The time between consecutive windows, in seconds.
    standardize_within_trials_ : bool
        Whether the training trials were long enough to be z-scored individually.
    mean_, scale_ : ndarray of shape (n_features,) or None
        The training mean and standard deviation; None if ``standardize_within_trials_``.
    directions_ : ndarray of shape (n_features, n_directions)
    templates_ : ndarray of shape (n_times, n_stimuli, n_directions)
        The mean time courses; zero where a stimulus has no window.
    stimulus_class_probabilities_ : ndarray of shape (n_stimuli, n_classes)
        The distribution of the training labels of each stimulus.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (
        "classes_",
        "n_features_in_",
        "window_step_",
        "standardize_within_trials_",
        "mean_",
        "scale_",
        "directions_",
        "templates_",
        "stimulus_class_probabilities_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {
        "n_directions": POSITIVE_INTEGER,
        "shrinkage": POSITIVE_FRACTION,
    }

    mean_: Any
    scale_: Any

    def __init__(self, n_directions: int = 30, shrinkage: float = 0.1) -> None:
        self.n_directions = n_directions
        self.shrinkage = shrinkage

    def fit(
        self,
        X: NDArray,
        y: NDArray,
        metadata: pd.DataFrame | None = None,
        sample_weight: NDArray | None = None,
    ) -> Self:
        """Fit the time course of each stimulus.

        Parameters
        ----------
        X : array-like of shape (n_windows, n_features)
        y : array-like of shape (n_windows,)
        metadata : DataFrame, optional
            The trial, stimulus and start time of each window.
        sample_weight : array-like of shape (n_windows,), optional
            Weights only the label distribution of a stimulus that has several labels.

        Raises
        ------
        InputError
            If ``metadata`` lacks the trial or the stimulus of a window.
        """
        validate_hyperparameters(self)
        X, y = validate_training_data(self, X, y)
        sample_weight = validate_sample_weight(sample_weight, len(X))
        self.classes_, labels = np.unique(y, return_inverse=True)
        if metadata is None:
            stimuli = labels
        elif has_complete_column(metadata, "trial") and has_complete_column(metadata, "stimulus"):
            stimuli = encode_groups(metadata, "stimulus")
        else:
            raise InputError(
                "Model 'stimulus-probe' needs the trial and stimulus of every window. "
                "Add both columns to the manifest or table."
            )
        metadata = validate_metadata(metadata, len(X))
        trials = encode_trials(metadata)

        _, gaps = _sort_by_time(trials, metadata)
        positive_gaps = gaps[gaps > 0]
        self.window_step_ = float(np.quantile(positive_gaps, 0.25)) if len(positive_gaps) else 1.0
        self.standardize_within_trials_ = bool(np.median(np.bincount(trials)) >= _MIN_WINDOWS_TO_STANDARDIZE)
        self.mean_ = self.scale_ = None
        if not self.standardize_within_trials_:
            self.mean_, self.scale_ = X.mean(axis=0, dtype=float), X.std(axis=0, dtype=float)
        self._fit_templates(X, trials, stimuli, self._compute_time_indices(trials, metadata))

        label_weights = np.zeros((stimuli.max() + 1, len(self.classes_)))
        np.add.at(label_weights, (stimuli, labels), 1 if sample_weight is None else sample_weight)
        label_weights[~label_weights.any(axis=1)] = 1  # A stimulus without weight favours no class.
        self.stimulus_class_probabilities_ = label_weights / label_weights.sum(axis=1, keepdims=True)
        return self

    def predict_proba(self, X: NDArray, metadata: pd.DataFrame | None = None) -> NDArray[np.float64]:
        """Return class probabilities of shape (n_windows, n_classes).

        Every window gets the probabilities of its trial in ``metadata``, which do not depend on any other
        trial.
        """
        X = validate_prediction_data(self, X)
        metadata = validate_metadata(metadata, len(X))
        trials = encode_trials(metadata)
        projections = self._standardize_features(X, trials) @ self.directions_
        time_indices = self._compute_time_indices(trials, metadata)
        n_times, n_stimuli, n_directions = self.templates_.shape
        # With an indicator column beside each window, one matrix product gives the log-likelihoods.
        weights = np.empty((n_times, n_directions + 1, n_stimuli))
        weights[:, :-1] = self.templates_.swapaxes(1, 2)
        weights[:, -1] = np.einsum("tds,tds->ts", weights[:, :-1], weights[:, :-1]) / -2
        lengths = np.zeros(trials.max() + 1, dtype=np.int64)
        np.maximum.at(lengths, trials, np.minimum(time_indices + 1, n_times))

        probabilities = np.empty((len(lengths), len(self.classes_)))
        for length in np.unique(lengths[trials]):
            indices = np.flatnonzero((lengths[trials] == length) & (time_indices < n_times))
            batch_trials, rows = np.unique(trials[indices], return_inverse=True)
            courses = np.zeros((len(batch_trials), length, n_directions + 1))
            courses[rows, time_indices[indices], :-1] = projections[indices]
            courses[rows, time_indices[indices], -1] = 1
            probabilities[batch_trials] = self._match_time_courses(courses, weights)
        return probabilities[trials]

    def _match_time_courses(self, courses: NDArray, weights: NDArray) -> NDArray[np.float64]:
        """Return the class probabilities of trials of shape (n_trials, length, n_directions + 1)."""
        n_trials, length, _ = courses.shape
        n_times, _, n_stimuli = weights.shape
        # The first windows of a short trial may have been rejected, so every offset that fits is tried.
        n_offsets = min(n_times - length + 1, _MAX_MISSING_WINDOWS)
        templates = [weights[offset : offset + length].reshape(-1, n_stimuli) for offset in range(n_offsets)]
        class_sums = np.empty((n_trials, len(self.classes_)))
        for chunk in make_row_chunks(n_trials, n_offsets * n_stimuli, min_rows=16):
            flat_courses = courses.reshape(n_trials, -1)[chunk]
            values = np.empty((n_offsets, len(flat_courses), n_stimuli))
            for template, out in zip(templates, values, strict=True):
                np.matmul(flat_courses, template, out=out)
            values -= values.max(axis=(0, 2), keepdims=True)
            likelihoods = np.exp(np.maximum(values, _MIN_LOG_LIKELIHOOD, out=values), out=values)
            class_sums[chunk] = (likelihoods @ self.stimulus_class_probabilities_).sum(axis=0)
        return class_sums / class_sums.sum(axis=1, keepdims=True)

    def _fit_templates(
        self, X: NDArray, trials: GroupCodes, stimuli: GroupCodes, time_indices: NDArray[np.int64]
    ) -> None:
        """Set ``directions_`` and ``templates_`` from the mean of each cell, a (stimulus, time) pair."""
        n_features, n_stimuli, n_times = X.shape[1], stimuli.max() + 1, time_indices.max() + 1
        cells, window_cells, cell_sizes = np.unique(
            stimuli * n_times + time_indices, return_inverse=True, return_counts=True
        )
        cell_means = np.zeros((len(cells), n_features), np.float32)
        total_scatter = np.zeros((n_features, n_features))
        for indices, standardized in self._iterate_standardized_chunks(X, trials):
            chunk_cells, cell_codes = np.unique(window_cells[indices], return_inverse=True)
            averaging = make_indicator_matrix(cell_codes, np.float32, 1 / cell_sizes[window_cells[indices]])
            cell_means[chunk_cells] += averaging @ standardized
            total_scatter += standardized.T @ standardized

        self.directions_, signal_fractions = self._compute_directions(total_scatter, cell_means, cell_sizes)
        n_directions = len(signal_fractions)
        templates = np.zeros((n_stimuli * n_times, n_directions), dtype=np.float32)
        templates[cells] = cell_means @ self.directions_ * signal_fractions
        self.templates_ = np.ascontiguousarray(templates.reshape(-1, n_times, n_directions).swapaxes(0, 1))

    def _iterate_standardized_chunks(
        self, X: NDArray, trials: GroupCodes
    ) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield window indices and their standardised features, a few whole trials at a time."""
        trial_indices = split_indices_by_group(trials)
        n_trials = len(trial_indices)
        for chunk in make_row_chunks(n_trials, X.size // n_trials, min_rows=1):
            indices = np.concatenate(trial_indices[chunk])
            yield indices, self._standardize_features(X[indices], trials[indices] - chunk.start)

    def _standardize_features(self, X: NDArray, trials: GroupCodes) -> NDArray[np.float32]:
        """Z-score ``X``, within each trial or by the training statistics, and clip it."""
        X = np.asarray(X, dtype=np.float32)
        if self.standardize_within_trials_:
            standardized = X.copy()
            means = center_groups(standardized, trials)
            inverse_stds = _invert_stds(compute_group_stds(standardized, trials), means)
            for chunk in make_row_chunks(*X.shape):
                standardized[chunk] *= inverse_stds[trials[chunk]]
        else:
            standardized = (X - self.mean_.astype(np.float32)) * _invert_stds(self.scale_, self.mean_)
        return np.clip(standardized, -_MAX_Z_SCORE, _MAX_Z_SCORE, out=standardized)

    def _compute_time_indices(self, trials: GroupCodes, metadata: pd.DataFrame) -> NDArray[np.int64]:
        """Count the window steps from the first window of each trial, including those of rejected windows."""
        order, gaps = _sort_by_time(trials, metadata)
        n_steps = np.clip(np.rint(np.nan_to_num(gaps / self.window_step_)), 1, _MAX_MISSING_WINDOWS)
        cumulative_steps = np.cumsum(n_steps, dtype=int)
        trial_starts = np.searchsorted(trials[order], trials[order])
        time_indices = np.empty_like(cumulative_steps)
        time_indices[order] = cumulative_steps - cumulative_steps[trial_starts]
        return time_indices

    def _compute_directions(
        self,
        total_scatter: NDArray[np.float64],
        cell_means: NDArray[np.float32],
        cell_sizes: NDArray[np.int64],
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return directions of unit residual variance, and the fraction of signal variance in each."""
        n_cells, n_features = cell_means.shape
        between_scatter = ((cell_means.T * cell_sizes.astype(np.float32)) @ cell_means).astype(float)
        degrees_of_freedom = max(cell_sizes.sum() - n_cells, 1)
        residual_covariance = shrink_covariance(
            (total_scatter - between_scatter) / degrees_of_freedom, self.shrinkage, min_variance=1e-2
        )
        largest = (max(n_features - self.n_directions, 0), n_features - 1)
        # A generalised eigenvalue of 1 corresponds to pure noise.
        variances, directions = eigh(between_scatter / n_cells, residual_covariance, subset_by_index=largest)
        signal_fractions = 1 - 1 / np.maximum(variances, 1)
        return directions.astype(np.float32), signal_fractions.astype(np.float32)


def _sort_by_time(trials: GroupCodes, metadata: pd.DataFrame) -> tuple[NDArray[np.int64], NDArray]:
    """Return the order by trial and start time, and in that order the seconds since the previous window.

    The gap is NaN for the first window of a trial. Windows without times keep their row order.
    """
    starts = metadata["start"].to_numpy()
    order = np.lexsort((starts, trials))
    gaps = np.diff(starts[order], prepend=np.nan)
    is_same_trial = np.diff(trials[order], prepend=-1) == 0
    return order, np.where(is_same_trial, gaps, np.nan)


def _invert_stds(stds: NDArray, means: NDArray) -> NDArray[np.float32]:
    """Compute ``1 / stds``, or 0 for a feature that is constant up to rounding."""
    is_varying = stds > 1e-5 * np.abs(means)
    return np.divide(1, stds, out=np.zeros_like(stds), where=is_varying).astype(np.float32)
