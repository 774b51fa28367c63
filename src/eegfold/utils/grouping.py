"""Operations on groups of rows, where each row has an integer group code."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def combine_codes(columns: Iterable[NDArray[np.integer]]) -> NDArray[np.int64]:
    """Encode each distinct combination of several code columns as one code.

    Parameters
    ----------
    columns : iterable of ndarray of shape (n_rows,)
        Integer codes, where -1 means missing.

    Returns
    -------
    ndarray of shape (n_rows,)
        Consecutive codes from 0, in lexicographic order of the combinations.
    """
    combined: NDArray[np.int64] = np.zeros(1, dtype=np.int64)
    for codes in columns:
        shifted = codes.astype(np.int64) + 1
        combined = pd.factorize(combined * (shifted.max(initial=0) + 1) + shifted, sort=True)[0]
    return combined


def find_first_indices(codes: NDArray[np.integer]) -> NDArray[np.int64]:
    """Find the first row of each group.

    Parameters
    ----------
    codes : ndarray of shape (n_rows,)
        Consecutive group codes from 0.

    Returns
    -------
    ndarray of shape (n_groups,)
        Row indices.
    """
    first_indices = np.empty(codes.max(initial=-1) + 1, dtype=np.int64)
    first_indices[codes[::-1]] = np.arange(len(codes))[::-1]
    return first_indices


def split_indices_by_group(codes: NDArray[np.integer], *sort_keys: NDArray) -> list[NDArray[np.intp]]:
    """List the rows of each group.

    Parameters
    ----------
    codes : ndarray of shape (n_rows,)
        Non-negative group codes.
    *sort_keys : ndarray of shape (n_rows,)
        Keys that order the rows within a group, the primary key first. By default, row order.

    Returns
    -------
    list of ndarray
        The row indices of group 0, group 1, and so on.
    """
    return np.split(np.lexsort((*reversed(sort_keys), codes)), np.cumsum(np.bincount(codes))[:-1])


def compute_group_minima(codes: NDArray[np.integer], values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute the minimum of ``values`` in each group.

    Parameters
    ----------
    codes : ndarray of shape (n_rows,)
        Non-negative group codes.
    values : ndarray of shape (n_rows,)

    Returns
    -------
    ndarray of shape (n_groups,)
        Infinity for a group without rows.
    """
    minima = np.full(codes.max() + 1, np.inf)
    np.minimum.at(minima, codes, values)
    return minima
