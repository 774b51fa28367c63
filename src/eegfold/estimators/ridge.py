"""Ridge regression that predicts many permutations of the target without refitting."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve
from sklearn.linear_model import Ridge

from eegfold.utils.matrices import make_indicator_matrix

_MAX_BATCH_VALUES = 5_000_000


class PermutableRidge(Ridge):
    """scikit-learn's ``Ridge``, with ``predict_permutations``."""

    stored_attributes: ClassVar[tuple[str, ...]] = ("coef_", "intercept_", "n_features_in_")

    def predict_permutations(
        self, X: NDArray, group_codes: NDArray[np.int64], permutations: NDArray, X_test: NDArray, **_: Any
    ) -> Iterator[NDArray[np.float64]]:
        """Predict ``X_test`` as a fit on each row of ``permutations`` would.

        Parameters
        ----------
        X : ndarray of shape (n_train, n_features)
        group_codes : ndarray of shape (n_train,)
            The column of ``permutations`` from which each training row takes its target.
        permutations : ndarray of shape (n_permutations, n_groups), float
        X_test : ndarray of shape (n_test, n_features)

        Yields
        ------
        ndarray of shape (1, n_test, batch_size)
        """
        if self.positive or not self.fit_intercept:
            raise ValueError("the fast permutation test needs positive=False and fit_intercept=True")
        groups, codes, counts = np.unique(group_codes, return_inverse=True, return_counts=True)
        mean = X.mean(axis=0, dtype=float)
        centered, indicator = X - mean, make_indicator_matrix(codes, np.float64)
        is_primal = X.shape[1] <= len(X)
        gram = centered.T @ centered if is_primal else centered @ centered.T
        gram[np.diag_indices_from(gram)] += self.alpha
        # The prediction is linear in the groups' targets, with the factors (X_test - mean) @ weights.
        if is_primal:
            weights = solve(gram, (indicator @ centered).T, assume_a="pos")
        else:
            weights = centered.T @ solve(gram, indicator.T.toarray(), assume_a="pos")
        batch_size = max(_MAX_BATCH_VALUES // max(*X_test.shape, len(groups)), 1)
        for start in range(0, len(permutations), batch_size):
            targets = permutations[start : start + batch_size, groups].T
            intercepts = counts @ targets / len(X)
            yield (np.linalg.multi_dot([X_test - mean, weights, targets - intercepts]) + intercepts)[None]
