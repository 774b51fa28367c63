"""Detection and parsing of a column that holds predefined cross-validation folds."""

import re

import pandas as pd

from eegfold.containers.windows import convert_to_categorical

GIVEN_FOLD_COLUMN = "given_fold"
"""The metadata column whose folds the ``given`` protocol evaluates."""

_FOLD_NAME_PATTERN = re.compile(
    r"(.*_)?(cv|k|test|\d+)*(fold|split|partition)s?(id|no|num|number|index|idx|\d+)?(_.*)?|cv(_?id)?"
)
_SPLIT_FLAG_NAME_PATTERN = re.compile(
    r"(is|in)?_?(?:(?P<train>train(ing)?)|test(ing)?|hold_?out|val(idation)?)_?(set|mask)?"
)
_BOOLEAN_VALUES = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}


def is_fold_column(column: pd.Series) -> bool:
    """Return whether both the name and the values of a column indicate folds.

    The name alone is not sufficient: ``cv`` can also be a coefficient of variation.

    Parameters
    ----------
    column : Series
        A named column, such as ``fold`` or ``is_test``.

    Returns
    -------
    bool
        True for a boolean train/test flag, and for repeated fold names or integers.
    """
    name = _convert_to_snake_case(str(column.name))
    if _SPLIT_FLAG_NAME_PATTERN.fullmatch(name):
        return _parse_booleans(column) is not None
    if not _FOLD_NAME_PATTERN.fullmatch(name):
        return False
    has_fractions = column.dtype.kind == "f" and (column.dropna() % 1 != 0).any()
    return not has_fractions and bool(1 < column.nunique() < column.count())


def parse_fold_names(column: pd.Series) -> pd.Categorical:
    """Convert a fold column to the name of each row's fold.

    Parameters
    ----------
    column : Series of shape (n_rows,)
        Fold names or numbers, or a boolean flag with a name such as ``is_test``.

    Returns
    -------
    Categorical of shape (n_rows,)
        The folds as text. A flag is converted to ``"train"`` and ``"test"``.
    """
    flag_match = _SPLIT_FLAG_NAME_PATTERN.fullmatch(_convert_to_snake_case(str(column.name)))
    if flag_match and (flags := _parse_booleans(column)) is not None:
        is_train = flags == bool(flag_match["train"])
        column = is_train.map({True: "train", False: "test"}).where(flags.notna())
    return convert_to_categorical(column)


def _convert_to_snake_case(name: str) -> str:
    """Convert a name such as ``isTest`` or ``Is test`` to ``is_test``."""
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _parse_booleans(column: pd.Series) -> pd.Series | None:
    """Parse a column with two distinct boolean values, or return None if it has other values."""
    if column.nunique() != 2:
        return None
    text = pd.Series(convert_to_categorical(column), column.index).astype("str")
    flags = text.str.lower().map(_BOOLEAN_VALUES)
    return flags if flags.count() == column.count() else None
