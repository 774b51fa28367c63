"""Filter-bank CCA and ensemble TRCA, for steady-state visual evoked potentials (SSVEP)."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from eegfold.estimators.linear import SoftmaxClassifier
from eegfold.estimators.riemannian import SignalInputMixin
from eegfold.estimators.validation import (
    BOOLEAN,
    POSITIVE_NUMBER,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
    validate_sample_weight,
    validate_training_data,
)
from eegfold.transfer.filter_bank import compute_subspace_whiteners, filter_band, make_sub_band_weights
from eegfold.utils.matrices import make_row_chunks

_N_INNER_FOLDS = 3
_MIN_SLOPE = 0.1
"""In logits per standard deviation of the scores. A positive slope preserves the order of the scores."""
_PENALTY = 0.1
"""The weight of the L2 penalty, which keeps the parameters finite if the classes are separable."""


class FBCCAClassifier(SignalInputMixin, SoftmaxClassifier):
    """Filter-bank canonical correlation analysis (Chen et al. 2015).

    A frequency's score is the weighted sum of its squared canonical correlations over the sub-bands. See
    `fit_score_mapping` for how the scores become probabilities.

    There are up to five harmonics and up to five sub-bands, each from one harmonic to the end of the
    passband. A higher ``cleaning.lowpass`` admits more harmonics.

    Parameters
    ----------
    frequencies : mapping of str to float, optional
        The flicker frequency of each class that has one, in the order of the second axis of ``X``. By
        default, that axis holds one frequency per class.
    class_names : sequence of str, optional
        The name of each of ``classes_``.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = ("classes_", "n_features_in_", "coef_", "intercept_")

    def __init__(
        self, frequencies: Mapping[str, float] | None = None, class_names: Sequence[str] | None = None
    ) -> None:
        self.frequencies = frequencies
        self.class_names = class_names

    def fit(self, X: NDArray, y: NDArray, sample_weight: NDArray | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : ndarray of shape (n_windows, n_frequencies, n_bands)
            The result of ``compute_canonical_correlations``.
        y : array-like of shape (n_windows,)
        sample_weight : array-like of shape (n_windows,), optional
        """
        X, y = validate_training_data(self, X, y, ndim=3)
        self.classes_, labels = np.unique(y, return_inverse=True)
        assignment = np.eye(len(self.classes_), dtype=bool)
        if self.frequencies:
            assignment = np.array(self.class_names or self.classes_)[:, None] == list(self.frequencies)
        scores = self._extract_features(X)
        self.coef_, self.intercept_ = fit_score_mapping(scores, labels, assignment, sample_weight)
        return self

    def _extract_features(self, X: NDArray) -> NDArray:
        """Validate ``X`` and compute the score of each frequency."""
        X = validate_prediction_data(self, X, ndim=3)
        return X**2 @ make_sub_band_weights(X.shape[-1])


class TRCAClassifier(SignalInputMixin, SoftmaxClassifier):
    """Ensemble task-related component analysis in a filter bank (Nakanishi et al. 2018).

    A class's score is the weighted sum, over the sub-bands, of the correlation between a spatially filtered
    trial and the class's mean trial. `fit_score_mapping` is fitted on the scores of inner folds.

    The flicker must be phase-locked to the event, and each trial must be one window. The model ``trca``
    gets the sub-bands of ``fbcca``, unless ``bands`` is set.

    Parameters
    ----------
    sfreq : float
        The sampling rate in Hz.
    bands : sequence of (float, float), optional
        The sub-bands in Hz. By default, the signals are not filtered.
    ensemble : bool
        Whether each correlation uses the spatial filters of all classes, or that of its own class.
    frequencies : mapping of str to float, optional
        If given, a class that it lacks has no template.
    class_names : sequence of str, optional
        The name of each of ``classes_``.

    Attributes
    ----------
    filters_ : ndarray of shape (n_bands, n_templates, n_channels)
    templates_ : ndarray of shape (n_bands, n_templates, n_channels, n_times), float32
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (
        *FBCCAClassifier.stored_attributes,
        "filters_",
        "templates_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {"sfreq": POSITIVE_NUMBER, "ensemble": BOOLEAN}

    def __init__(
        self,
        sfreq: float = 250.0,
        bands: Sequence[Sequence[float]] | None = None,
        ensemble: bool = True,
        frequencies: Mapping[str, float] | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self.sfreq = sfreq
        self.bands = bands
        self.ensemble = ensemble
        self.frequencies = frequencies
        self.class_names = class_names

    def fit(self, X: NDArray, y: NDArray, sample_weight: NDArray | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : ndarray of shape (n_trials, n_channels, n_times)
            Trials that start at a fixed latency after the onset of the flicker.
        y : array-like of shape (n_trials,)
        sample_weight : array-like of shape (n_trials,), optional
            Weights the mapping to probabilities only.
        """
        validate_hyperparameters(self)
        X, y = validate_training_data(self, X, y, ndim=3)
        self.classes_, labels = np.unique(y, return_inverse=True)
        assignment = np.eye(len(self.classes_), dtype=bool)
        if self.frequencies:
            has_frequency = np.isin(self.class_names or self.classes_, list(self.frequencies))
            assignment = assignment[:, has_frequency] if has_frequency.any() else assignment
        # Contiguous folds within each class keep most subjects and sessions together.
        folds = np.empty(len(y), dtype=int)
        for mask in labels == np.arange(len(self.classes_))[:, None]:
            folds[mask] = np.arange(mask.sum()) * _N_INNER_FOLDS // mask.sum()

        memberships = assignment[labels].T
        scores, components = np.zeros(memberships.shape[::-1]), []
        for band, weight in self._get_weighted_bands():
            filtered = filter_band(X, self.sfreq, band)
            components.append(_fit_components(filtered, memberships))
            for is_test in folds == np.unique(folds)[:, None]:
                inner_components = _fit_components(filtered, memberships & ~is_test)
                scores[is_test] += weight * self._correlate_templates(filtered[is_test], *inner_components)
        self.filters_, self.templates_ = (np.array(arrays) for arrays in zip(*components, strict=True))
        self.coef_, self.intercept_ = fit_score_mapping(scores, labels, assignment, sample_weight)
        return self

    def _get_weighted_bands(self) -> list[tuple[Sequence[float], float]]:
        """Pair each sub-band with its weight."""
        bands = self.bands or [(0.0, self.sfreq / 2)]
        return list(zip(bands, make_sub_band_weights(len(bands)), strict=True))

    def _extract_features(self, X: NDArray) -> NDArray:
        """Validate ``X`` and compute the score of each template."""
        X = validate_prediction_data(self, X, ndim=3)
        scores = np.zeros((len(X), self.filters_.shape[1]))
        for index, (band, weight) in enumerate(self._get_weighted_bands()):
            filtered = filter_band(X, self.sfreq, band)
            scores += weight * self._correlate_templates(
                filtered, self.filters_[index], self.templates_[index]
            )
        return scores

    def _correlate_templates(self, trials: NDArray, filters: NDArray, templates: NDArray) -> NDArray:
        """Correlate zero-mean trials with each template after spatial filtering."""
        n_templates = len(templates)
        uses_filter = np.ones((n_templates, n_templates)) if self.ensemble else np.eye(n_templates)
        projected_templates = (uses_filter[..., None] * (filters @ templates)).reshape(n_templates, -1)
        template_powers = (projected_templates**2).sum(axis=1)
        correlations = np.empty((len(trials), n_templates))
        for chunk in make_row_chunks(len(trials), projected_templates.shape[1], min_rows=1):
            projected = filters @ trials[chunk]
            norms = np.sqrt((projected**2).sum(axis=-1) @ uses_filter * template_powers)
            products = projected.reshape(len(projected), -1) @ projected_templates.T
            correlations[chunk] = products / np.maximum(norms, np.finfo(float).tiny)
        return correlations


def fit_score_mapping(
    scores: NDArray, labels: NDArray, assignment: NDArray[np.bool_], sample_weight: NDArray | None
) -> tuple[NDArray, NDArray]:
    """Fit the linear map from the scores of the flicker frequencies to the logits of the classes.

    If every class has a score, only a positive slope is fitted, so the highest score wins as in the
    published methods. A class without one, such as rest, gets a logit that is linear in the mean score,
    and each class then has an intercept too.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, n_scores)
    labels : ndarray of shape (n_samples,)
        Class indices.
    assignment : ndarray of shape (n_classes, n_scores), bool
        Marks the score of each class that has one.
    sample_weight : array-like of shape (n_samples,) or None

    Returns
    -------
    coef : ndarray of shape (n_classes, n_scores)
    intercept : ndarray of shape (n_classes,)
    """
    n_classes, n_scores = assignment.shape
    weights = validate_sample_weight(sample_weight, len(scores))
    weights = np.ones(len(scores)) if weights is None else weights
    lacks_score = ~assignment.any(axis=1)
    center, scale = scores.mean(), scores.std() or 1.0
    # The coefficients are a combination of these two matrices.
    bases = np.stack([assignment, np.outer(lacks_score, np.full(n_scores, 1 / n_scores))]) / scale
    terms, targets = (scores - center) @ bases.mT, np.eye(n_classes)[labels]

    def compute_loss(params: NDArray) -> tuple[float, NDArray]:
        weighted_terms, intercepts = np.tensordot(params[:2], terms, 1), params[2:]
        log_probabilities = log_softmax(weighted_terms + intercepts, axis=1)
        residuals = (np.exp(log_probabilities) - targets) * weights[:, None]
        loss = _PENALTY / 2 * params @ params - weights @ (log_probabilities * targets).sum(axis=1)
        return loss, _PENALTY * params + np.append(np.tensordot(terms, residuals), residuals.sum(axis=0))

    bounds = [(_MIN_SLOPE, None)] + [(None, None) if lacks_score.any() else (0, 0)] * (n_classes + 1)
    params = minimize(compute_loss, np.eye(n_classes + 2)[0], jac=True, method="L-BFGS-B", bounds=bounds).x
    coef = np.tensordot(params[:2], bases, 1)
    return coef, params[2:] - center * coef.sum(axis=1)


def _fit_components(trials: NDArray, memberships: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
    """Return each class's unit-norm spatial filter and mean trial. ``memberships`` has one row per class.

    The filter maximises the power of the mean trial relative to that of all trials, which is equivalent to
    maximising the covariance between trials. It lies in the range of a rank-deficient covariance.
    """
    filters = np.zeros((len(memberships), trials.shape[1]))
    templates = np.zeros((len(memberships), *trials.shape[1:]), dtype=np.float32)
    for index in np.flatnonzero(memberships.any(axis=1)):
        members = trials[memberships[index]].astype(float)
        templates[index] = members.mean(axis=0)
        whitener = compute_subspace_whiteners((members @ members.mT).sum(axis=0))
        whitened_template = whitener @ templates[index]
        spatial_filter = np.linalg.eigh(whitened_template @ whitened_template.T)[1][:, -1] @ whitener
        filters[index] = spatial_filter / (np.linalg.norm(spatial_filter) or 1.0)
    return filters, templates
