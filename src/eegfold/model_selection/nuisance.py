"""Encoding a metadata column as levels, and testing whether they are associated with the label."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc

from eegfold.utils.grouping import combine_codes

MAX_LEVELS = 500
_MAX_UNBINNED_VALUES = 10
_MAX_BINS = 20
_IDENTIFIER_NAME = re.compile(r"(^|[\W_])(id|index|Id|ID)$|[a-z](Id|ID)$|^Unnamed")


@dataclass(frozen=True, eq=False)
class NuisanceColumn:
    """A metadata column with one value for each group that carries a label.

    Attributes
    ----------
    name : str
    codes : ndarray of shape (n_groups,), int64
        The code of each group's value, in ascending order for numbers; -1 if it is missing.
    is_numeric : bool
        Whether the values are measurements, and not names or identifiers.
    """

    name: str
    codes: NDArray[np.int64]
    is_numeric: bool

    @property
    def is_binned(self) -> bool:
        """Whether it has too many numeric values for each to be a level."""
        return self.is_numeric and bool(self.codes.max() >= _MAX_UNBINNED_VALUES)

    def encode_levels(self, stratum_codes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return each group's level, from 0. Missing values form a level of their own.

        The number of quantile bins is the square root of the mean size of the existing strata, so that both
        the confounding within a bin and the lost degrees of freedom vanish as the sample grows.
        """
        if not self.is_binned:
            return combine_codes([self.codes])
        n_bins = int(np.clip(round(np.sqrt(np.bincount(stratum_codes).mean())), 2, _MAX_BINS))
        is_known = self.codes >= 0
        value_counts = np.bincount(self.codes[is_known])
        quantiles = (np.cumsum(value_counts) - value_counts / 2) / value_counts.sum()
        return combine_codes([np.where(is_known, (quantiles * n_bins).astype(np.int64)[self.codes], -1)])

    def orders_classes(self, labels: NDArray[np.int64], stratum_codes: NDArray[np.int64]) -> bool:
        """Return whether thresholds on a binned column give the labels within every stratum."""
        if not self.is_binned:
            return False
        is_known = self.codes >= 0
        cell_codes = combine_codes([stratum_codes[is_known], labels[is_known]])
        order = np.lexsort((cell_codes, self.codes[is_known], stratum_codes[is_known]))
        return bool(np.count_nonzero(np.diff(cell_codes[order])) == cell_codes.max())

    def compute_p_value(
        self, class_fractions: NDArray[np.float64], stratum_codes: NDArray[np.int64]
    ) -> float:
        """Test the association with the label within strata, by a generalised Cochran-Mantel-Haenszel test.

        Parameters
        ----------
        class_fractions : ndarray of shape (n_groups, n_classes)
            The fraction of each group's trials in each class.
        stratum_codes : ndarray of shape (n_groups,)

        Returns
        -------
        float
            For a numeric column, twice the smaller p-value of any association and of a linear trend.
        """
        levels = self.encode_levels(stratum_codes)
        n_levels = int(levels.max()) + 1
        if not 1 < n_levels <= MAX_LEVELS:
            return 1.0
        sizes = np.bincount(stratum_codes)
        residuals = (
            class_fractions - (_sum_rows(class_fractions, stratum_codes) / sizes[:, None])[stratum_codes]
        )
        counts = np.bincount(stratum_codes * n_levels + levels, minlength=len(sizes) * n_levels)
        table = counts.reshape(-1, n_levels)
        level_scatter = np.diag(table.sum(axis=0)) - table.T @ (table / sizes[:, None])
        cross_products = _sum_rows(residuals, levels) @ _compute_whitener(residuals.T @ residuals)
        contrasts = [np.eye(n_levels), *([np.arange(float(n_levels))[:, None]] if self.is_numeric else [])]
        p_values = []
        for contrast in contrasts:
            whitener = contrast @ _compute_whitener(contrast.T @ level_scatter @ contrast)
            correlations = whitener.T @ cross_products
            statistic = (len(levels) - len(sizes)) * np.sum(correlations**2)
            p_values.append(float(chdtrc(correlations.size, statistic)) if correlations.size else 1.0)
        return min(len(p_values) * min(p_values), 1.0)


def encode_column(
    values: pd.Series, group_codes: NDArray[np.int64], first_indices: NDArray[np.int64]
) -> NuisanceColumn | None:
    """Encode a metadata column, or return None if it varies within a group.

    Parameters
    ----------
    values : Series of length n_windows
    group_codes : ndarray of shape (n_windows,)
    first_indices : ndarray of shape (n_groups,)
        The first window of each group.

    Returns
    -------
    NuisanceColumn or None
    """
    codes, unique_values = pd.factorize(values.astype("str") if values.dtype == object else values)
    if (codes != codes[first_indices][group_codes]).any():
        return None
    name, codes = str(values.name), codes[first_indices].astype(np.int64)
    numbers = pd.to_numeric(np.asarray(unique_values), errors="coerce").astype(float)
    if not len(numbers) or np.isnan(numbers).any() or _IDENTIFIER_NAME.search(name):
        return NuisanceColumn(name, codes, is_numeric=False)
    sorted_numbers, ranks = np.unique(numbers, return_inverse=True)
    is_serial_number = len(sorted_numbers) == len(codes) and (np.diff(sorted_numbers) == 1).all()
    return NuisanceColumn(name, np.append(ranks, -1)[codes], is_numeric=not is_serial_number)


def _sum_rows(values: NDArray[np.float64], codes: NDArray[np.int64]) -> NDArray[np.float64]:
    """Sum the rows of ``values`` that have the same code."""
    return np.column_stack([np.bincount(codes, column) for column in values.T])


def _compute_whitener(scatter: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute the (n, rank) matrix that transforms a singular (n, n) scatter matrix to the identity."""
    eigenvalues, eigenvectors = np.linalg.eigh(scatter)
    is_kept = eigenvalues > 1e-9 * max(eigenvalues.max(), 1)
    return np.asarray(eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]))
