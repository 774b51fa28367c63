"""Per-group statistics of a large matrix, computed without copying it.

In every function, ``values`` has shape (n_rows, n_columns), and ``groups`` holds a non-negative integer
group code for each row.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK_VALUES = 500_000


def make_row_chunks(n_rows: int, n_columns: int, min_rows: int = 1000) -> list[slice]:
    """Divide the rows of a matrix into chunks that keep temporary arrays small.

    Parameters
    ----------
    n_rows, n_columns : int
        The shape of the matrix.
    min_rows : int
        The minimum number of rows per chunk.

    Returns
    -------
    list of slice
    """
    chunk_rows = max(_CHUNK_VALUES // n_columns, min_rows)
    return [slice(start, start + chunk_rows) for start in range(0, n_rows, chunk_rows)]


def make_indicator_matrix(
    groups: NDArray[np.integer], dtype: type = float, weights: NDArray | None = None
) -> Any:
    """Make the sparse matrix whose product with ``values`` sums the rows of each group.

    Parameters
    ----------
    groups : ndarray of shape (n_rows,)
    dtype : type
        The data type of the entries.
    weights : ndarray of shape (n_rows,), optional
        The entry of each row. By default 1.

    Returns
    -------
    scipy.sparse.csc_array of shape (n_groups, n_rows)
    """
    from scipy.sparse import csc_array

    entries: NDArray = np.ones(len(groups), dtype) if weights is None else weights.astype(dtype)
    return csc_array((entries, groups, np.arange(len(groups) + 1)))


def compute_group_sums(
    values: NDArray, groups: NDArray[np.integer], offset: NDArray | None = None
) -> NDArray:
    """Sum the rows of each group in double precision.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
    groups : ndarray of shape (n_rows,)
    offset : ndarray of shape (n_columns,), optional
        Subtracted from every row before the summation.

    Returns
    -------
    ndarray of shape (n_groups, n_columns)
    """
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    for chunk in make_row_chunks(*values.shape):
        chunk_groups, chunk_codes = np.unique(groups[chunk], return_inverse=True)
        chunk_values = values[chunk] if offset is None else values[chunk] - offset
        sums[chunk_groups] += make_indicator_matrix(chunk_codes) @ chunk_values
    return sums


def compute_group_means(values: NDArray, groups: NDArray[np.integer]) -> NDArray:
    """Average the rows of each group, in the precision of ``values``.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
    groups : ndarray of shape (n_rows,)

    Returns
    -------
    ndarray of shape (n_groups, n_columns)
        Zeros for a group without rows.
    """
    return make_indicator_matrix(groups, np.float32, 1 / np.bincount(groups)[groups]) @ values


def center_groups(values: NDArray, groups: NDArray[np.integer]) -> NDArray:
    """Subtract each group's mean from its rows, in place.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
    groups : ndarray of shape (n_rows,)

    Returns
    -------
    ndarray of shape (n_groups, n_columns)
        The means that were subtracted.
    """
    means = compute_group_means(values, groups)
    for chunk in make_row_chunks(*values.shape):
        row_means = means.take(groups[chunk], axis=0)
        values[chunk] -= row_means
    return means


def compute_group_stds(centered: NDArray, groups: NDArray[np.integer]) -> NDArray:
    """Compute the standard deviation of each column in each group.

    Parameters
    ----------
    centered : ndarray of shape (n_rows, n_columns)
        Values whose mean is zero in every group.
    groups : ndarray of shape (n_rows,)

    Returns
    -------
    ndarray of shape (n_groups, n_columns)
    """
    column_chunks = np.array_split(centered, 5, axis=1)
    return np.sqrt(np.hstack([compute_group_means(np.square(chunk), groups) for chunk in column_chunks]))


def standardize_groups(values: NDArray, groups: NDArray[np.integer] | None = None) -> NDArray:
    """Z-score each column within each group, in place. A constant column becomes 0.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
    groups : ndarray of shape (n_rows,), optional
        By default, all rows form one group.

    Returns
    -------
    ndarray of shape (n_rows, n_columns)
        ``values`` itself.
    """
    groups = np.zeros(len(values), dtype=int) if groups is None else groups
    center_groups(values, groups)
    center_groups(values, groups)  # The second pass removes the rounding error of the float32 means.
    stds = compute_group_stds(values, groups)
    stds[stds == 0] = 1
    for chunk in make_row_chunks(*values.shape):
        row_stds = stds.take(groups[chunk], axis=0)
        values[chunk] /= row_stds
    return values
