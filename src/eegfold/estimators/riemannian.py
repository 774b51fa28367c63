"""Logistic regression in the tangent space of covariance matrices."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from eegfold.estimators.linear import WhitenedLogisticRegression
from eegfold.estimators.tangent_space import TangentSpace, map_to_tangent_spaces
from eegfold.estimators.validation import (
    POSITIVE_INTEGER,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
    validate_training_data,
)


class SignalInputMixin:
    """Declares that an estimator takes arrays with more than two dimensions."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


def get_covariance_ndim(X: NDArray) -> int:
    """Return the number of dimensions that ``X`` must have: 4 for a filter bank, and otherwise 3."""
    return 4 if np.ndim(X) == 4 else 3


def split_bands(covariances: NDArray) -> NDArray:
    """View covariances, with or without a band axis, as (n_bands, n_windows, n_channels, n_channels)."""
    return covariances.swapaxes(0, 1) if covariances.ndim == 4 else covariances[None]


class TangentSpaceClassifier(SignalInputMixin, WhitenedLogisticRegression):
    """Logistic regression on the tangent vectors of covariance matrices (Barachant et al. 2013).

    Parameters
    ----------
    C, max_iter, tol
        As in ``WhitenedLogisticRegression``.

    Attributes
    ----------
    tangent_space_ : TangentSpace
        Maps a covariance matrix to a vector of length ``n_channels * (n_channels + 1) / 2``. For a
        filter bank, it is a list with one per band, whose vectors are concatenated.
    tangent_mean_ : ndarray of float32
        The mean of the training vectors, which is subtracted before the regression.
    n_features_in_ : int
        The number of channels, or of bands.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (
        *WhitenedLogisticRegression.stored_attributes,
        "tangent_space_",
        "tangent_mean_",
    )

    def fit(self, X: NDArray, y: NDArray, sample_weight: NDArray | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : ndarray of shape (n_windows, [n_bands,] n_channels, n_channels)
            Symmetric positive definite matrices.
        y : array-like of shape (n_windows,)
        sample_weight : array-like of shape (n_windows,), optional
        """
        validate_hyperparameters(self)
        X, y = validate_training_data(self, X, y, ndim=get_covariance_ndim(X))
        return self._fit_covariances(X, y, sample_weight)

    def _fit_covariances(self, covariances: NDArray, y: NDArray, sample_weight: NDArray | None) -> Self:
        """Fit the tangent space and the regression."""
        spaces = [TangentSpace().fit(band) for band in split_bands(covariances)]
        self.tangent_space_: Any = spaces if covariances.ndim == 4 else spaces[0]
        vectors = self._map_to_tangent_space(covariances, np.float32)
        self.tangent_mean_ = vectors.mean(axis=0)
        vectors -= self.tangent_mean_
        return self._fit_features(vectors, y, sample_weight)

    def _extract_features(self, X: NDArray) -> NDArray:
        """Validate ``X`` and map it to centred tangent vectors."""
        X = validate_prediction_data(self, X, ndim=get_covariance_ndim(X))
        return self._map_to_tangent_space(self._compute_covariances(X)) - self.tangent_mean_

    def _map_to_tangent_space(self, covariances: NDArray, dtype: type = np.float64) -> NDArray:
        """Concatenate the tangent vectors of all bands."""
        spaces = self.tangent_space_ if covariances.ndim == 4 else [self.tangent_space_]
        return map_to_tangent_spaces(spaces, split_bands(covariances), dtype)

    def _compute_covariances(self, X: NDArray) -> NDArray:
        """Return ``X``, which already holds covariance matrices."""
        return X


class XdawnClassifier(TangentSpaceClassifier):
    """Tangent-space classification of ERP epochs after xDAWN spatial filtering (Rivet et al. 2009).

    Each epoch is filtered and stacked with the filtered ERP of every class before its covariance is taken.

    The model ``xdawn`` gets the signals below 30 Hz, with every window scaled to the same power.

    Parameters
    ----------
    C, max_iter, tol
        As in ``WhitenedLogisticRegression``.
    n_filters : int
        The number of spatial filters per class; at most the number of channels are used.

    Attributes
    ----------
    xdawn_ : pyriemann.estimation.XdawnCovariances
        Maps epochs to covariance matrices. See ``TangentSpaceClassifier`` for the other attributes.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (*TangentSpaceClassifier.stored_attributes, "xdawn_")
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {
        **TangentSpaceClassifier.hyperparameter_rules,
        "n_filters": POSITIVE_INTEGER,
    }

    def __init__(self, C: float = 1.0, max_iter: int = 1000, tol: float = 1e-4, n_filters: int = 2) -> None:
        super().__init__(C=C, max_iter=max_iter, tol=tol)
        self.n_filters = n_filters

    def fit(self, X: NDArray, y: NDArray, sample_weight: NDArray | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : ndarray of shape (n_epochs, n_channels, n_times)
        y : array-like of shape (n_epochs,)
        sample_weight : array-like of shape (n_epochs,), optional
            Weights the regression only, not the spatial filters.
        """
        from pyriemann.estimation import XdawnCovariances

        validate_hyperparameters(self)
        X, y = validate_training_data(self, X, y, ndim=3)
        n_filters = min(self.n_filters, X.shape[1])
        self.xdawn_ = XdawnCovariances(n_filters, estimator="oas", xdawn_estimator="oas")
        return self._fit_covariances(self.xdawn_.fit_transform(X.astype(float), y), y, sample_weight)

    def _compute_covariances(self, X: NDArray) -> NDArray:
        """Compute the xDAWN covariance matrix of each epoch."""
        return self.xdawn_.transform(X.astype(float))
