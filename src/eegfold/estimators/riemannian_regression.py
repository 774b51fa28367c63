"""Ridge regression in the tangent space of covariance matrices."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import ridge_regression

from eegfold.estimators.riemannian import SignalInputMixin, get_covariance_ndim, split_bands
from eegfold.estimators.tangent_space import TangentSpace, map_to_tangent_spaces
from eegfold.estimators.validation import (
    POSITIVE_NUMBER,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
)


class TangentSpaceRegressor(SignalInputMixin, RegressorMixin, BaseEstimator):
    """Ridge regression on the tangent vectors of covariance matrices.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty, as a multiple of the summed variances of the tangent vectors.

    Attributes
    ----------
    tangent_spaces_ : list of TangentSpace
        One per band.
    coef_ : ndarray of shape (n_bands * n_channels * (n_channels + 1) / 2,)
    intercept_ : float
    n_features_in_ : int
        The number of channels, or of bands.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (
        "tangent_spaces_",
        "coef_",
        "intercept_",
        "n_features_in_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {"alpha": POSITIVE_NUMBER}

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def fit(self, X: NDArray, y: NDArray) -> Self:
        """Fit matrices of shape (n_windows, [n_bands,] n_channels, n_channels) to the targets ``y``."""
        validate_hyperparameters(self)
        self.n_features_in_ = X.shape[1]
        self.tangent_spaces_ = [TangentSpace().fit(band) for band in split_bands(X)]
        vectors = self._map_to_tangent_space(X)
        mean = vectors.mean(axis=0)
        self.coef_ = ridge_regression(vectors - mean, y - np.mean(y), self.alpha * vectors.var(axis=0).sum())
        self.intercept_ = float(np.mean(y) - mean @ self.coef_)
        return self

    def predict(self, X: NDArray) -> NDArray:
        """Predict values of shape (n_windows,)."""
        X = validate_prediction_data(self, X, ndim=get_covariance_ndim(X))
        return np.asarray(self._map_to_tangent_space(X) @ self.coef_ + self.intercept_)

    def _map_to_tangent_space(self, covariances: NDArray) -> NDArray:
        return map_to_tangent_spaces(self.tangent_spaces_, split_bands(covariances))
