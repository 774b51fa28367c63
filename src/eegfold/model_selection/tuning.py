"""Nested hyperparameter selection on the training windows of an outer split."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.split import Split
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.leakage import check_disjoint
from eegfold.model_selection.protocol_splits import make_purged_splits
from eegfold.model_selection.protocols import Protocol

logger = logging.getLogger(__name__)

N_INNER_FOLDS = 3
"""The folds of the inner cross-validation that selects hyperparameters or a model."""


def expand_param_grid(param_grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """List every combination of the values in ``param_grid``; the last key varies fastest."""
    return [dict(zip(param_grid, values, strict=True)) for values in product(*param_grid.values())]


def make_inner_splits(
    metadata: pd.DataFrame | GroupIndex,
    protocol: Protocol,
    n_folds: int,
    *,
    seed: int = 0,
    purge_gap: float = 0.0,
    contiguous_folds: bool = True,
) -> list[Split]:
    """Split training windows so that the inner folds hold out the same kind of group as the outer ones.

    Parameters
    ----------
    metadata : DataFrame or GroupIndex
        The identities, times and labels of the training windows.
    protocol : Protocol
        The outer protocol.
    n_folds : int
    seed : int
    purge_gap : float
        Training windows within this many seconds of a validation window are dropped.
    contiguous_folds : bool
        Whether trials that overlap in time get folds of consecutive trials.

    Returns
    -------
    list of Split
        Empty if there are too few groups to hold any out.
    """
    settings = EvaluationSettings(
        seed=seed, purge_gap=purge_gap, contiguous_folds=contiguous_folds, rebalance=False
    )
    groups = metadata if isinstance(metadata, GroupIndex) else GroupIndex(metadata)
    try:
        splits, _ = make_purged_splits(groups, replace(protocol, folds=n_folds), settings)
    except UnsupportedSplitError:
        logger.debug("The training windows have no inner split under '%s'.", protocol.name, exc_info=True)
        return []
    for split in splits:
        check_disjoint(groups, split)
    return splits


def select_best_params(
    param_grid: Mapping[str, Sequence[Any]],
    splits: Sequence[Split],
    labels: NDArray,
    fit_and_score: Callable[[dict[str, Any], Split], NDArray],
) -> dict[str, Any]:
    """Select the combination with the best balanced accuracy, or squared error, on the validation windows.

    Parameters
    ----------
    param_grid : mapping
        The candidate values of each hyperparameter.
    splits : sequence of Split
        The inner splits.
    labels : ndarray of shape (n_windows,)
        The class index, or the float target, of each window.
    fit_and_score : callable
        Given a combination and a split, fits on ``split.train`` and returns the class scores of
        ``split.test``, of shape (n_test, n_classes).

    Returns
    -------
    dict
        The best combination; the first one in case of a tie.
    """
    true_labels = labels[np.concatenate([split.test for split in splits])]
    if labels.dtype.kind == "f":

        def compute_squared_error(params: dict[str, Any]) -> float:
            predicted = np.concatenate([fit_and_score(params, split)[:, 0] for split in splits])
            return float(np.sum((predicted - true_labels) ** 2))

        return min(expand_param_grid(param_grid), key=compute_squared_error)
    weights = 1 / np.bincount(true_labels)[true_labels]

    def compute_recall_sum(params: dict[str, Any]) -> float:
        scores = np.concatenate([fit_and_score(params, split) for split in splits])
        return float(weights @ (scores.argmax(axis=1) == true_labels))

    return max(expand_param_grid(param_grid), key=compute_recall_sum)
