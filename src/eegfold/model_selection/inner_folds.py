"""Inner folds that do not depend on the labels, and so serve every permutation of them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.schema import NESTED_IDENTITIES
from eegfold.containers.split import Split
from eegfold.containers.windows import encode_groups, has_complete_column
from eegfold.model_selection.protocols import Protocol
from eegfold.utils.grouping import combine_codes

N_LABEL_FREE_FOLDS = 5
_MAX_TRIAL_RUNS = 50
"""Many trials are held out in runs of consecutive ones, so that few overlap with a training trial."""


def make_protocol_inner_folds(metadata: pd.DataFrame, protocol: Protocol, seed: int) -> list[Split]:
    """Split training rows so that the folds hold out the same kind of group as ``protocol``.

    Where the rows have only one such group, the next finer identity replaces it.

    Parameters
    ----------
    metadata : DataFrame
        The identities and times of the training rows.
    protocol : Protocol
    seed : int

    Returns
    -------
    list of Split
    """
    code_columns = [_encode_held_out_groups(metadata, identity) for identity in protocol.held_out]
    splits = make_label_free_splits(code_columns, seed) if code_columns else []
    return splits or make_label_free_splits([np.arange(len(metadata))], seed)


def make_label_free_splits(code_columns: Sequence[NDArray[np.integer]], seed: int) -> list[Split]:
    """Assign the groups of each column to folds at random.

    A fold validates on the rows whose groups are all in it, and trains on those whose groups are all not.

    Parameters
    ----------
    code_columns : sequence of ndarray of shape (n_rows,)
        Consecutive group codes from 0.
    seed : int

    Returns
    -------
    list of Split
        Without the folds that have no validation row, or fewer than two training rows.
    """
    rng = np.random.default_rng(seed)
    n_folds = min(N_LABEL_FREE_FOLDS, *(int(codes.max()) + 1 for codes in code_columns))
    folds = np.stack([(rng.permutation(int(codes.max()) + 1) % n_folds)[codes] for codes in code_columns])
    splits = []
    for fold in range(n_folds):
        train, test = np.flatnonzero((folds != fold).all(axis=0)), np.flatnonzero((folds == fold).all(axis=0))
        if len(train) > 1 and len(test):
            splits.append(Split(train.astype(np.int32), test.astype(np.int32), fold, ()))
    return splits


def _encode_held_out_groups(metadata: pd.DataFrame, identity: str) -> NDArray[np.int64]:
    """Encode the groups of ``identity``, or of the coarsest finer identity that has several."""
    finer = NESTED_IDENTITIES[NESTED_IDENTITIES.index(identity) :] if identity in NESTED_IDENTITIES else ()
    for name in finer or (identity, "trial"):
        if not has_complete_column(metadata, name) or not (codes := encode_groups(metadata, name)).any():
            continue
        if name != "trial":
            return codes
        order = np.lexsort((metadata["start"].to_numpy(), encode_groups(metadata, "recording")))
        ranks = np.argsort(pd.unique(codes[order]))[codes]
        return combine_codes([ranks // max(len(np.unique(codes)) // _MAX_TRIAL_RUNS, 1)])
    return np.arange(len(metadata))
