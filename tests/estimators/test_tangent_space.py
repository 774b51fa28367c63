"""The tangent space equals its definition, whether or not the logarithms come from the cache."""

import numpy as np
import pytest
from scipy.linalg import expm, fractional_matrix_power, logm

from eegfold.estimators import tangent_space
from eegfold.estimators.tangent_space import TangentSpace, map_to_tangent_spaces


def make_covariances(n_matrices, n_channels):
    signals = np.random.default_rng(0).normal(size=(n_matrices, n_channels, 40))
    return signals @ signals.mT / 40


@pytest.mark.parametrize(("n_channels", "max_cache_bytes"), [(3, 1e8), (14, 1e8), (14, 2000)])
def test_vectors_equal_scipy_for_overlapping_training_sets(n_channels, max_cache_bytes, monkeypatch):
    monkeypatch.setattr(tangent_space, "_MAX_CACHE_BYTES", max_cache_bytes)
    covariances = make_covariances(9, n_channels)
    for train in (covariances[:6], covariances[3:]):
        reference = expm(np.mean([logm(matrix) for matrix in train], axis=0))
        whitener = fractional_matrix_power(reference, -0.5)
        weights = np.sqrt(2 - np.eye(n_channels))
        expected = [
            (weights * logm(whitener @ matrix @ whitener))[np.triu_indices(n_channels)]
            for matrix in covariances
        ]
        vectors = map_to_tangent_spaces([TangentSpace().fit(train)], covariances[None])
        np.testing.assert_allclose(vectors, expected, atol=1e-9)


def test_indefinite_matrix_is_rejected():
    with pytest.raises(ValueError, match="positive definite"):
        TangentSpace().fit(-make_covariances(2, 3))
