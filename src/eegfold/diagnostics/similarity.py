"""The nearest neighbours among the mean feature vectors of subjects or stimuli."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eegfold.diagnostics.context import AUDIT_ALPHA
from eegfold.diagnostics.linear_model import Matrix, compute_ridge_whitener
from eegfold.utils.grouping import combine_codes
from eegfold.utils.matrices import center_groups, make_row_chunks

_N_NEIGHBORS = 8
_MAX_QUERIES = 2000
"""With more groups, only this many are compared with all others, so that the time grows linearly."""
_FALSE_DISCOVERY_RATE = 0.02
_MIN_DISCOVERIES = 4
"""Fewer outliers than this must include one that is significant at the family-wise level ``AUDIT_ALPHA``."""
_MAX_SHRINKAGE = 0.99
_MAD_TO_STD = 1.4826


@dataclass(frozen=True, eq=False)
class SimilarityIndex:
    """The groups with the highest cosine similarity to each group.

    Attributes
    ----------
    points : ndarray of shape (n_groups, n_dimensions)
        Whitened vectors of unit length.
    queries : ndarray of shape (n_queries,)
        The groups whose neighbours are known.
    neighbors : ndarray of shape (n_queries, 8)
        The most similar first.
    """

    points: Matrix
    queries: NDArray[np.int64]
    neighbors: NDArray[np.int64]

    @classmethod
    def from_profiles(cls, profiles: Matrix, labels: NDArray[np.int64], strata: NDArray[np.int64]) -> Self:
        """Index more than 8 ``profiles``, after removing the effects of their ``labels`` and ``strata``."""
        from sklearn.covariance import oas

        points = profiles.copy()
        center_groups(points, combine_codes([strata, labels]))
        rng = np.random.default_rng(0)
        # The jitter breaks ties at random, where row order could follow the label.
        points += 1e-5 * rng.standard_normal(points.shape)
        # Whitening suppresses dominant factors such as the gain, but also the similarity of a few samples.
        shrinkage = min(oas(points)[1], _MAX_SHRINKAGE)
        penalty = max(shrinkage / (1 - shrinkage), 1)
        points = points @ compute_ridge_whitener(points.T @ points, len(points) - 1, penalty)[0]
        points /= np.linalg.norm(points, axis=1, keepdims=True)

        queries = rng.permutation(len(points))[:_MAX_QUERIES]
        neighbor_arrays = []
        for chunk in make_row_chunks(len(queries), len(points), min_rows=1):
            distances = -points[queries[chunk]] @ points.T
            np.put_along_axis(distances, queries[chunk, None], np.inf, axis=1)
            neighbor_arrays.append(np.argpartition(distances, range(_N_NEIGHBORS))[:, :_N_NEIGHBORS].copy())
        return cls(points, queries, np.concatenate(neighbor_arrays))

    def list_pairs(self, ranks: slice) -> NDArray[np.int64]:
        """List the distinct pairs of a query and its neighbours of these ``ranks``, of shape (n_pairs, 2)."""
        neighbors = self.neighbors[:, ranks]
        pairs = np.column_stack([self.queries.repeat(neighbors.shape[1]), neighbors.ravel()])
        pairs = np.unique(np.sort(pairs), axis=0)
        return pairs[np.argsort(-self._compute_similarities(pairs), kind="stable")]

    def find_outlier_pairs(self) -> NDArray[np.int64]:
        """Find the pairs whose similarity is an outlier among all pairs, the most similar first."""
        from scipy.stats import beta

        # The cosine of random vectors in d dimensions has a beta distribution with variance 1 / d.
        n_queries, query_points = len(self.queries), self.points[self.queries]
        sample = (query_points @ query_points.T)[np.triu_indices(n_queries, 1)]
        center = np.median(sample)
        std = max(_MAD_TO_STD * np.median(np.abs(sample - center)), 1e-3)
        shape = max(1 / std**2 - 1, 1) / 2
        pairs = self.list_pairs(slice(None))
        p_values = beta.sf((1 + self._compute_similarities(pairs) - max(center, 0)) / 2, shape, shape)

        # The Benjamini-Hochberg procedure, over all pairs that were compared.
        n_compared = n_queries * (2 * len(self.points) - n_queries - 1) / 2
        is_below = p_values * n_compared <= _FALSE_DISCOVERY_RATE * np.arange(1, len(pairs) + 1)
        n_outliers = np.flatnonzero(is_below).max(initial=-1) + 1
        is_credible = n_outliers >= _MIN_DISCOVERIES or p_values[0] * n_compared <= AUDIT_ALPHA
        return pairs[: n_outliers if is_credible else 0]

    def _compute_similarities(self, pairs: NDArray[np.int64]) -> NDArray[np.float64]:
        """Compute the cosine similarity of each pair."""
        return np.vecdot(self.points[pairs[:, 0]], self.points[pairs[:, 1]])
