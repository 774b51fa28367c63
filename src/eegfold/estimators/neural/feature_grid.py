"""Layouts that arrange feature columns in a grid of channels × bands."""

from collections import Counter
from math import ceil, sqrt

import numpy as np
import pandas as pd
from numpy.typing import NDArray

EMPTY_CELL = -1
"""The value of a layout's cell that holds no feature."""
_MAX_CELLS_PER_FEATURE = 4


def make_channel_grid(columns: pd.DataFrame) -> NDArray[np.int64] | None:
    """Arrange features with one row per channel and one column per feature kind and band.

    Parameters
    ----------
    columns : DataFrame
        One row per feature, with the columns ``channel``, ``kind`` and ``band``.

    Returns
    -------
    ndarray of shape (n_rows, n_bands) or None
        The feature index of each cell, or ``EMPTY_CELL``. Features without a channel fill additional rows.
        None if most features have no channel, or if more than three quarters of the cells would be empty.
    """
    descriptors = columns.reindex(columns=["channel", "kind", "band"]).to_numpy(object, na_value=None)
    row_by_channel: dict[str, int] = {}
    column_by_band: dict[tuple[str, str, int], int] = {}
    n_occurrences: Counter[tuple[str, str, str]] = Counter()
    cells = []
    indices_without_channel = []
    for feature_index, (channel, kind, band) in enumerate(descriptors.tolist()):
        if channel is None:
            indices_without_channel.append(feature_index)
            continue
        # Features with the same descriptors, such as those without a band, get separate columns.
        n_occurrences[channel, kind, band] += 1
        band_key = (kind, band, n_occurrences[channel, kind, band])
        row = row_by_channel.setdefault(channel, len(row_by_channel))
        column = column_by_band.setdefault(band_key, len(column_by_band))
        cells.append((row, column, feature_index))

    n_rows, n_columns = len(row_by_channel), len(column_by_band)
    if len(cells) < len(indices_without_channel) or n_rows * n_columns > _MAX_CELLS_PER_FEATURE * len(cells):
        return None
    grid = np.full((n_rows, n_columns), EMPTY_CELL)
    for row, column, feature_index in cells:
        grid[row, column] = feature_index
    return np.vstack([grid, _reshape_to_rows(np.array(indices_without_channel, np.int64), n_columns)])


def make_square_grid(n_features: int) -> NDArray[np.int64]:
    """Arrange features in their given order in a grid that is approximately square.

    Parameters
    ----------
    n_features : int
        The number of features.

    Returns
    -------
    ndarray of shape (n_rows, n_columns)
        The feature index of each cell, or ``EMPTY_CELL``.
    """
    return _reshape_to_rows(np.arange(n_features), ceil(sqrt(n_features)))


def _reshape_to_rows(indices: NDArray[np.int64], n_columns: int) -> NDArray[np.int64]:
    """Reshape ``indices`` to rows of ``n_columns``, padding the last row with empty cells."""
    n_empty = -len(indices) % n_columns
    return np.pad(indices, (0, n_empty), constant_values=EMPTY_CELL).reshape(-1, n_columns)
