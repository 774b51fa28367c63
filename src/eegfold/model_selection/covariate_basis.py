"""The additive design matrix of the covariates, and the regression of other values on it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.utils.matrices import make_row_chunks

_VALUES_PER_KNOT = 15
_MAX_INNER_KNOTS = 8
_RELATIVE_PENALTY = 1e-4
"""Makes the solution unique, so that an unseen category gets the mean effect of the others."""


@dataclass(frozen=True, eq=False)
class CovariateBasis:
    """A cubic spline of each numeric covariate, and an indicator of each category.

    Attributes
    ----------
    knots : dict of str to ndarray
        For each numeric covariate, quantiles of its distinct training values, including the extremes.
    """

    knots: dict[str, NDArray[np.float64]]

    @classmethod
    def from_covariates(cls, covariates: pd.DataFrame) -> Self:
        """Fit the basis on the training rows of ``Windows.covariates``."""
        knots = {}
        for name, column in covariates.select_dtypes(float).items():
            values = np.unique(column.to_numpy())
            n_inner_knots = min(len(values) // _VALUES_PER_KNOT, _MAX_INNER_KNOTS)
            knots[name] = np.quantile(values, np.linspace(0, 1, 2 + n_inner_knots))
        return cls(knots)

    def make_design(self, covariates: pd.DataFrame) -> NDArray[np.float64]:
        """Make the design matrix, of shape (n_rows, n_terms). It extrapolates linearly."""
        from scipy.interpolate import BSpline

        terms = []
        for name, column in covariates.items():
            if name not in self.knots:
                terms.append(np.eye(len(column.cat.categories))[column.cat.codes.to_numpy()])
                continue
            values, knots = column.to_numpy(), self.knots[name]
            if knots[0] == knots[-1]:
                terms.append(np.zeros(len(values)))
                continue
            splines = BSpline.design_matrix(values.clip(knots[0], knots[-1]), np.pad(knots, 3, "edge"), 3)
            # With a standard deviation near 1, the linear term is penalised least.
            terms += [4 * (values - knots[0]) / np.ptp(knots), splines.toarray()]
        return np.column_stack(terms)


@dataclass(frozen=True, eq=False)
class CovariateRegression:
    """The least-squares effect of the covariates on each column of a matrix.

    Attributes
    ----------
    basis : CovariateBasis
    design_mean : ndarray of shape (n_terms,)
    coefficients : ndarray of shape (n_terms, n_columns)
    """

    basis: CovariateBasis
    design_mean: NDArray[np.float64]
    coefficients: NDArray[np.float64]

    @classmethod
    def from_training_rows(
        cls, covariates: pd.DataFrame, values: NDArray, penalty: float | None = None
    ) -> Self:
        """Regress ``values``, of shape (n_rows, n_columns), by default with a negligible ``penalty``."""
        basis = CovariateBasis.from_covariates(covariates)
        design = basis.make_design(covariates)
        design_mean = design.mean(axis=0)
        design -= design_mean
        products = sum(design[chunk].T @ values[chunk] for chunk in make_row_chunks(*values.shape))
        ridge = (penalty or _RELATIVE_PENALTY * len(design)) * np.eye(design.shape[1])
        return cls(basis, design_mean, np.linalg.solve(design.T @ design + ridge, products))

    def predict_effects(self, covariates: pd.DataFrame) -> NDArray[np.float32]:
        """Predict the deviations from the training means, of shape (n_rows, n_columns)."""
        design = self.basis.make_design(covariates) - self.design_mean
        return np.asarray(design.astype(np.float32) @ self.coefficients.astype(np.float32))
