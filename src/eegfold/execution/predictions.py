"""Building the predictions table from class scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.schema import (
    BASELINE_COLUMN,
    EVALUATION_COLUMNS,
    METADATA_COLUMNS,
    SCORE_PREFIX,
    STRATUM_COLUMN,
    TARGET_COLUMN,
)
from eegfold.containers.split import Split
from eegfold.containers.windows import is_regression


def make_prediction_table(
    metadata: pd.DataFrame, splits: Sequence[Split], scores: NDArray[np.float32]
) -> pd.DataFrame:
    """Make the predictions table of one evaluation.

    Parameters
    ----------
    metadata : DataFrame of n_windows rows
    splits : sequence of Split
    scores : ndarray of shape (n_tested, n_classes), float32
        The class scores of the test rows of all splits, in order.

    Returns
    -------
    DataFrame of n_tested rows
        The columns are ``fold``, ``METADATA_COLUMNS``, ``STRATUM_COLUMN`` if ``metadata`` has it,
        ``predicted``, and ``score_CLASS`` for each class. For regression, whose ``scores`` have one column,
        the last are ``TARGET_COLUMN``, ``predicted`` and ``BASELINE_COLUMN``.
    """
    test_indices = np.concatenate([split.test for split in splits])
    table = metadata.filter([*METADATA_COLUMNS, STRATUM_COLUMN]).iloc[test_indices].reset_index(drop=True)
    folds = np.repeat([split.fold for split in splits], [len(split.test) for split in splits])
    table.insert(0, "fold", folds.astype(np.int32))
    if is_regression(metadata):
        targets = metadata[TARGET_COLUMN].to_numpy()
        # In the precision of the scores, so that a model that predicts the mean equals the baseline.
        means = np.array([targets[split.train].mean() for split in splits], np.float32)
        table[TARGET_COLUMN], table["predicted"] = targets[test_indices], scores[:, 0]
        table[BASELINE_COLUMN] = means.repeat([len(split.test) for split in splits])
        return table
    table["predicted"] = pd.Categorical.from_codes(scores.argmax(axis=1), dtype=metadata["label"].dtype)
    score_columns = [SCORE_PREFIX + name for name in metadata["label"].cat.categories]
    return pd.concat([table, pd.DataFrame(scores, columns=score_columns, copy=False)], axis="columns")


def stack_predictions(tables: Iterable[tuple[tuple[str, ...], pd.DataFrame]]) -> pd.DataFrame:
    """Concatenate the predictions tables of several evaluations.

    The result is the largest object of a run. So text columns stay categorical, and the pieces of each
    column are released as soon as they are concatenated.

    Parameters
    ----------
    tables : iterable of (tuple of str, DataFrame)
        The values of ``EVALUATION_COLUMNS`` and the table of each evaluation.

    Returns
    -------
    DataFrame
        ``EVALUATION_COLUMNS``, followed by the columns of the tables. The scores of a class that is not in
        an evaluation's task are NaN.
    """
    keys = []
    table_lengths = []
    column_pieces: dict[str, dict[int, pd.Series]] = defaultdict(dict)
    for table_index, (key, table) in enumerate(tables):
        keys.append(key)
        table_lengths.append(len(table))
        for name, values in table.items():
            column_pieces[name][table_index] = values
    if not keys:
        return pd.DataFrame(columns=[*EVALUATION_COLUMNS, "fold", *METADATA_COLUMNS, "predicted"])
    columns: dict[str, object] = {}
    for name, values in zip(EVALUATION_COLUMNS, zip(*keys, strict=True), strict=True):
        columns[name] = pd.Categorical(values, categories=list(dict.fromkeys(values))).repeat(table_lengths)
    for name in list(column_pieces):
        columns[name] = _concatenate_column(column_pieces.pop(name), table_lengths)
    return pd.DataFrame(columns, copy=False)


def _concatenate_column(pieces: dict[int, pd.Series], table_lengths: list[int]) -> object:
    """Concatenate one column of all tables, with NaN for a table that lacks it."""
    arrays = [
        pieces[index] if index in pieces else np.full(n_rows, np.nan, np.float32)
        for index, n_rows in enumerate(table_lengths)
    ]
    if isinstance(arrays[0].dtype, pd.CategoricalDtype):
        return pd.api.types.union_categoricals(arrays)
    return np.concatenate(arrays)
