"""Common spatial patterns and minimum distance to mean, built on pyRiemann."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from eegfold.estimators.linear import ShrinkageLDA, SoftmaxClassifier
from eegfold.estimators.riemannian import SignalInputMixin, get_covariance_ndim, split_bands
from eegfold.estimators.validation import (
    POSITIVE_INTEGER,
    RANDOM_STATE,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
    validate_sample_weight,
    validate_training_data,
)

_MEAN_TOLERANCE = 1e-4


class CSPClassifier(SignalInputMixin, SoftmaxClassifier):
    """Shrinkage LDA on the log variance of common spatial patterns (Ramoser et al. 2000).

    With more than two classes, the filters come from pyRiemann's approximate joint diagonalisation.

    Parameters
    ----------
    n_filters : int
        The number of spatial filters; at most the number of channels are used.

    Attributes
    ----------
    filters_ : ndarray of shape (n_selected, n_channels)
    band_indices_ : ndarray of shape (n_selected,)
        The band to which each filter applies. See ``SoftmaxClassifier`` for the other attributes.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (
        "classes_",
        "n_features_in_",
        "coef_",
        "intercept_",
        "filters_",
        "band_indices_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {
        "n_filters": POSITIVE_INTEGER,
        "n_selected": POSITIVE_INTEGER,
        "random_state": RANDOM_STATE,
    }

    def __init__(self, n_filters: int = 6) -> None:
        self.n_filters = n_filters

    def fit(self, X: NDArray, y: NDArray, sample_weight: NDArray | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : ndarray of shape (n_windows, [n_bands,] n_channels, n_channels)
            Symmetric positive definite matrices.
        y : array-like of shape (n_windows,)
        sample_weight : array-like of shape (n_windows,), optional
            Determines the class priors only.
        """
        validate_hyperparameters(self)
        X, y = validate_training_data(self, X, y, ndim=get_covariance_ndim(X))
        self.filters_, self.band_indices_ = self._fit_filters(X, y)
        features = _compute_log_variances(X, self.filters_, self.band_indices_)
        discriminant = ShrinkageLDA().fit(features, y)
        self.classes_ = discriminant.classes_
        self.coef_, self.intercept_ = discriminant.coef_, discriminant.intercept_
        if (weights := validate_sample_weight(sample_weight, len(X))) is not None:
            self.intercept_ += np.log([weights[y == label].mean() for label in self.classes_])
        return self

    def _fit_filters(self, X: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
        """Return the spatial filters of all bands, and the band index of each."""
        from pyriemann.spatialfilters import CSP

        filters = [CSP(int(self.n_filters)).fit(band.astype(float), y).filters_ for band in split_bands(X)]
        return np.concatenate(filters), np.arange(len(filters)).repeat(len(filters[0]))

    def _extract_features(self, X: NDArray) -> NDArray:
        """Validate ``X`` and compute the log variance of each spatial filter's output."""
        X = validate_prediction_data(self, X, ndim=get_covariance_ndim(X))
        return _compute_log_variances(X, self.filters_, self.band_indices_)


class FilterBankCSPClassifier(CSPClassifier):
    """CSP in each band of a filter bank, with feature selection by mutual information (Ang et al. 2012).

    With more than two classes, filters are fitted and selected for each class against the rest.

    Parameters
    ----------
    n_filters : int
        The number of spatial filters per band and contrast.
    n_selected : int
        The number of features that are kept per contrast.
    random_state : int, RandomState or None
        Seeds the estimate of the mutual information.
    """

    def __init__(self, n_filters: int = 4, n_selected: int = 10, random_state: int | None = None) -> None:
        super().__init__(n_filters=n_filters)
        self.n_selected = n_selected
        self.random_state = random_state

    def _fit_filters(self, X: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
        """Return the selected spatial filters, and the band index of each."""
        from sklearn.feature_selection import mutual_info_classif

        classes = np.unique(y)
        selected_filters, selected_band_indices = [], []
        for label in classes[1:] if len(classes) == 2 else classes:
            is_class = y == label
            filters, band_indices = super()._fit_filters(X, is_class)
            features = _compute_log_variances(X, filters, band_indices)
            information = mutual_info_classif(features, is_class, random_state=self.random_state)
            selected = np.argsort(information, kind="stable")[-self.n_selected :]
            selected_filters.append(filters[selected])
            selected_band_indices.append(band_indices[selected])
        return np.concatenate(selected_filters), np.concatenate(selected_band_indices)


class MDMClassifier(SignalInputMixin, SoftmaxClassifier):
    """Minimum Riemannian distance to the class means (Barachant et al. 2012).

    As in pyRiemann, the scores are the softmax of the negative squared distances. Those of the bands of a
    filter bank are summed, which gives the distance between block-diagonal matrices.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    means_ : ndarray of shape (n_bands, n_classes, n_channels, n_channels)
    """

    stored_attributes: ClassVar[tuple[str, ...]] = ("classes_", "n_features_in_", "means_")

    def fit(self, X: NDArray, y: NDArray, sample_weight: NDArray | None = None) -> Self:
        """Fit the model. The parameters are those of `CSPClassifier.fit`; weights apply within a class."""
        from pyriemann.geometry.mean import mean_riemann

        X, y = validate_training_data(self, X, y, ndim=get_covariance_ndim(X))
        weights = validate_sample_weight(sample_weight, len(X))
        weights = np.ones(len(X)) if weights is None else weights
        self.classes_ = np.unique(y)
        class_masks = y == self.classes_[:, None]
        self.means_ = np.array(
            [
                [
                    mean_riemann(band[mask].astype(float), tol=_MEAN_TOLERANCE, sample_weight=weights[mask])
                    for mask in class_masks
                ]
                for band in split_bands(X)
            ]
        )
        return self

    def _compute_logits(self, X: NDArray) -> NDArray:
        """Validate ``X`` and compute its negative squared distance to each class mean."""
        from pyriemann.geometry.distance import distance

        X = validate_prediction_data(self, X, ndim=get_covariance_ndim(X)).astype(float)
        squared_distances = [
            np.hstack([distance(band, mean, metric="riemann", squared=True) for mean in means])
            for band, means in zip(split_bands(X), self.means_, strict=True)
        ]
        return -np.sum(squared_distances, axis=0)


def _compute_log_variances(covariances: NDArray, filters: NDArray, band_indices: NDArray) -> NDArray:
    """Compute ``log(w @ C @ w)`` for each window and each filter ``w``, with ``C`` from the filter's band."""
    variances = np.empty((len(covariances), len(filters)))
    for band_index, band in enumerate(split_bands(covariances)):
        mask = band_indices == band_index
        variances[:, mask] = (filters[mask] @ band * filters[mask]).sum(axis=-1)
    return np.log(np.maximum(variances, np.finfo(float).tiny))
