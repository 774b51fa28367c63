"""The views of a feature table."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.segments import View
from eegfold.utils.matrices import make_indicator_matrix
from eegfold.utils.memory import check_memory
from eegfold.utils.options import format_option

_MAX_COLUMN_GROUPS = 12


def make_table_views(n_columns: int) -> list[View]:
    """Make the views that need no description of the columns: dense, sparse and non-linear."""
    return [
        View("all features", "features", 0, n_columns, "robust"),
        View("strongest features", "features", 0, n_columns, "robust", is_sparse=True),
        View("non-linear combinations", "nonlinear", 0, n_columns, "fourier"),
    ]


def _group_columns(columns: pd.DataFrame) -> dict[str, NDArray[np.intp]]:
    """Group the features by kind and band, or else by kind.

    Parameters
    ----------
    columns : DataFrame
        As ``Windows.columns``.

    Returns
    -------
    dict of str to ndarray
        The indices of each group's features, by its name. There is one group if there would be too many.
    """
    for keys in (["kind", "band"], ["kind"]):
        parts = columns.reindex(columns=keys).astype(object).fillna("").astype(str)
        names = parts["kind"].str.cat(parts.get("band"), sep=" ") if "band" in keys else parts["kind"]
        names = names.str.strip().replace("", "other features")
        codes, unique_names = pd.factorize(names)
        if len(unique_names) <= _MAX_COLUMN_GROUPS:
            return {name: np.flatnonzero(codes == code) for code, name in enumerate(unique_names)}
    return {"features": np.arange(len(columns))}


def compute_table_views(
    features: NDArray[np.float32], columns: pd.DataFrame, segment_indices: NDArray[np.int64]
) -> tuple[NDArray[np.float32], tuple[View, ...]]:
    """Average the features over each segment, and add a view for each kind and band.

    Parameters
    ----------
    features : ndarray of shape (n_windows, n_features)
    columns : DataFrame
        As ``Windows.columns``.
    segment_indices : ndarray of shape (n_windows,)

    Returns
    -------
    values : ndarray of shape (n_segments, n_features), float32
        ``features`` itself if each window is a segment.
    views : tuple of View
    """
    groups = _group_columns(columns)
    n_windows, n_columns = features.shape
    means = features
    if not np.array_equal(segment_indices, np.arange(n_windows)):
        sizes = np.bincount(segment_indices)
        check_memory(
            4 * len(sizes) * n_columns,
            f"Averaging {n_columns:,} features over {len(sizes):,} segments",
            f"Increase windows.segment, or choose other models with {format_option('models')}.",
        )
        means = make_indicator_matrix(segment_indices, np.float32, 1 / sizes[segment_indices]) @ np.asarray(
            features
        )
    views = make_table_views(n_columns)
    for name, indices in groups.items() if len(groups) > 1 else ():
        views.append(View(name, "features", 0, n_columns, "robust", indices=tuple(indices.tolist())))
    return means, tuple(views)
