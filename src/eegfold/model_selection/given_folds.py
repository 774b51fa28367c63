"""The splits of the ``given`` protocol, whose folds are predefined in a column of the data."""

import numpy as np
import pandas as pd

from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN, is_fold_column, parse_fold_names
from eegfold.containers.schema import METADATA_COLUMNS
from eegfold.containers.split import Split
from eegfold.model_selection.folds import UnsupportedSplitError, check_split_size
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_count

_TRAINING_NAMES = ("train", "training", "-1")
_TEST_NAMES = ("test", "testing", "holdout")
_VALIDATION_NAMES = ("val", "valid", "validation", "dev")


def find_fold_columns(metadata: pd.DataFrame) -> list[str]:
    """Find the column that was declared as the folds or, without one, all columns that look like folds."""
    if GIVEN_FOLD_COLUMN in metadata:
        return [GIVEN_FOLD_COLUMN]
    return [
        name for name in metadata.columns if name not in METADATA_COLUMNS and is_fold_column(metadata[name])
    ]


def make_given_splits(metadata: pd.DataFrame) -> list[Split]:
    """Make the splits that the fold column defines.

    A column of ``train``, ``test`` and ``validation`` gives one split, with the validation rows on neither
    side. Otherwise each value except ``train`` and -1 is tested on a model of all other rows.

    Parameters
    ----------
    metadata : DataFrame of n_windows rows

    Returns
    -------
    list of Split

    Raises
    ------
    UnsupportedSplitError
        If there is not exactly one fold column, or its values are missing or define no split.
    """
    columns = find_fold_columns(metadata)
    if len(columns) != 1:
        cause = "several columns may hold folds" if columns else "no folds are known"
        raise UnsupportedSplitError(
            f"{cause}; name their column with {format_setting('source.columns.fold', 'NAME')}"
        )
    folds = parse_fold_names(metadata[columns[0]])
    if n_missing := int(folds.isna().sum()):
        raise UnsupportedSplitError(
            f"the fold is missing for {format_count(n_missing, 'window')}; use -1 for those that are "
            "never tested"
        )
    folds = folds.remove_unused_categories()
    fold_names = folds.categories.str.lower()
    is_training = fold_names.isin(_TRAINING_NAMES)[folds.codes]
    is_test = fold_names.isin(_TEST_NAMES)[folds.codes]
    is_validation = fold_names.isin(_VALIDATION_NAMES)[folds.codes]

    indices = np.arange(len(metadata), dtype=np.int32)
    if is_test.any() and (is_training | is_test | is_validation).all():
        splits = [Split(indices[is_training], indices[is_test])]
    else:
        tested_codes = np.unique(folds.codes[~is_training])
        check_split_size(len(tested_codes), len(metadata), "name a column with fewer folds")
        splits = [
            Split(indices[folds.codes != code], indices[folds.codes == code], fold)
            for fold, code in enumerate(tested_codes)
        ]
    if not splits or not len(splits[0].train):
        raise UnsupportedSplitError("the fold column needs two or more folds, or both 'train' and 'test'")
    return splits
