"""Multivariate tests of whether a variable affects the features, given other variables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from eegfold.utils.matrices import center_groups, compute_group_means, standardize_groups

type Matrix = NDArray[np.float64]

CLASS_EFFECT_ALPHA = 0.01
"""The level at which a class effect must remain after adjusting for a confound."""

_MAX_FEATURES = 400
_RANK_TOLERANCE = 1e-4
_MIN_DEGREES_OF_FREEDOM = 3


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A multivariate linear model of independent samples, with one intercept per stratum.

    Attributes
    ----------
    responses : ndarray of shape (n_samples, n_responses)
        On comparable scales.
    strata : ndarray of shape (n_samples,)
        Non-negative codes. Only differences within a stratum count as effects.
    """

    responses: NDArray
    strata: NDArray[np.int64]

    def make_basis(self, design: NDArray, covariates: NDArray | None = None) -> Matrix:
        """Make an orthonormal basis of the part of ``design`` that strata and ``covariates`` do not explain.

        Parameters
        ----------
        design, covariates : ndarray of shape (n_samples, n_columns)

        Returns
        -------
        ndarray of shape (n_samples, rank)
        """
        design = design - design.mean(axis=0)
        residuals = design / np.maximum(np.linalg.norm(design, axis=0), 1e-12)
        center_groups(residuals, self.strata)
        if covariates is not None:
            covariate_basis = self.make_basis(covariates)
            residuals -= covariate_basis @ (covariate_basis.T @ residuals)
        vectors, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
        return vectors[:, singular_values > _RANK_TOLERANCE]

    def compute_explained_fractions(self, design: NDArray) -> NDArray[np.float64]:
        """Compute the fraction of each response's variance within strata that ``design`` explains."""
        explained = np.sum((self.make_basis(design).T @ self.centered) ** 2, axis=0)
        return explained / np.maximum(np.sum(self.centered**2, axis=0), 1e-12)

    def compute_p_value(self, design: NDArray, covariates: NDArray | None = None) -> float:
        """Test whether ``design`` affects the responses, given ``covariates``.

        The statistic is Pillai's trace with a ridge penalty, so there may be more responses than samples.
        Its first three moments under random rotations of the residuals are exact, and a Pearson type III
        distribution with these moments gives the p-value.

        Parameters
        ----------
        design, covariates : ndarray of shape (n_samples, n_columns)

        Returns
        -------
        float
            1 if the effect cannot be tested.
        """
        from scipy.stats import pearson3

        basis, scatter = self.make_basis(design, covariates), self._scatter
        total_df, effect_df = len(self.strata) - len(np.unique(self.strata)), basis.shape[1]
        if covariates is not None:
            covariate_effects = self.make_basis(covariates).T @ self.centered
            scatter = scatter - covariate_effects.T @ covariate_effects
            total_df -= len(covariate_effects)
        is_constant = np.trace(scatter) <= 1e-9 * np.trace(self._scatter)
        if is_constant or total_df < _MIN_DEGREES_OF_FREEDOM or not 0 < effect_df < total_df:
            return 1.0

        whitener, eigenvalues = compute_ridge_whitener(scatter, total_df)
        statistic = np.sum((basis.T @ self.centered @ whitener) ** 2)
        deviations = np.pad(eigenvalues, (0, total_df - len(eigenvalues))) - eigenvalues.sum() / total_df
        scale = effect_df * (total_df - effect_df) / ((total_df - 1) * total_df * (total_df + 2))
        variance = 2 * scale * np.sum(deviations**2)
        if variance < 1e-15:
            return 1.0
        third_moment = 8 * scale * np.sum(deviations**3) * (total_df - 2 * effect_df)
        third_moment /= (total_df - 2) * (total_df + 4)
        z_score = (statistic - effect_df * eigenvalues.sum() / total_df) / np.sqrt(variance)
        # A negative skewness would give the distribution an upper bound, and p-values of 0.
        return float(pearson3.sf(z_score, max(third_moment / variance**1.5, 0)))

    @cached_property
    def centered(self) -> Matrix:
        """The responses minus the mean of their stratum."""
        centered = self.responses.astype(np.float64)
        center_groups(centered, self.strata)
        return centered

    @cached_property
    def _scatter(self) -> Matrix:
        """The scatter matrix of ``centered``."""
        return self.centered.T @ self.centered


def compute_ridge_whitener(
    scatter: Matrix, max_rank: int, penalty: float = 1.0
) -> tuple[Matrix, NDArray[np.float64]]:
    """Compute the inverse square root of ``scatter`` plus a multiple of its mean eigenvalue.

    Parameters
    ----------
    scatter : ndarray of shape (n_features, n_features)
        Not all zero.
    max_rank : int
        The degrees of freedom of ``scatter``.
    penalty : float, default=1
        The multiple. A larger one whitens less.

    Returns
    -------
    whitener : ndarray of shape (n_features, rank)
    eigenvalues : ndarray of shape (rank,)
        Those of the whitened scatter matrix, between 0 and 1.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(scatter)
    eigenvalues, eigenvectors = np.maximum(eigenvalues[-max_rank:], 0), eigenvectors[:, -max_rank:]
    penalized = eigenvalues + penalty * eigenvalues.mean()
    return eigenvectors / np.sqrt(penalized), eigenvalues / penalized


def summarize_features(features: NDArray[np.float32], group_codes: NDArray[np.int64]) -> NDArray[np.float32]:
    """Average and standardize the features of each group, and project them to at most 400 dimensions.

    Parameters
    ----------
    features : ndarray of shape (n_windows, n_features)
    group_codes : ndarray of shape (n_windows,)

    Returns
    -------
    ndarray of shape (n_groups, n_dimensions)
    """
    means = standardize_groups(compute_group_means(np.asarray(features), group_codes))
    if means.shape[1] <= _MAX_FEATURES:
        return means
    return means @ np.random.default_rng(0).standard_normal((means.shape[1], _MAX_FEATURES), dtype=np.float32)


def encode_one_hot(codes: NDArray[np.integer]) -> Matrix:
    """Make one indicator column for each distinct value of ``codes``, in ascending order."""
    return (codes[:, None] == np.unique(codes)).astype(np.float64)
