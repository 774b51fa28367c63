"""Deriving and validating the continuous target of a regression task."""

import numpy as np
import pandas as pd

from eegfold.containers.schema import TARGET_COLUMN
from eegfold.containers.windows import encode_groups, has_complete_column
from eegfold.io.tables.cells import parse_value_cells
from eegfold.targets.labels import get_trial_column
from eegfold.utils.errors import InputError
from eegfold.utils.grouping import find_first_indices
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

_N_BINS = 3
_MAX_MAGNITUDE = 1e15
_MIN_RELATIVE_STD = 1e-5
"""Predictions are float32, which resolves a hundredth of this."""


def compute_task_targets(metadata: pd.DataFrame, column: str) -> pd.Series:
    """Parse a trial column as numbers, in any locale's notation.

    Parameters
    ----------
    metadata : DataFrame of n_windows rows
    column : str
        Its name, in any letter case.

    Returns
    -------
    Series of length n_windows, float64
        NaN where the value is missing.

    Raises
    ------
    InputError
        If the column is missing, or has a value that is not a finite number.
    """
    values = get_trial_column(metadata, column)
    if not pd.api.types.is_numeric_dtype(values):
        codes, unique_values = pd.factorize(values)
        cells = parse_value_cells(pd.Series(unique_values, name=column).astype("str"), ".", "The target")
        numbers = pd.to_numeric(cells, errors="coerce")
        if len(invalid_cells := cells[cells.notna() & numbers.isna()]):
            raise InputError(
                f"The target column '{column}' must hold numbers, but has {format_list(invalid_cells, 3)}. "
                f"Correct or empty those cells, or predict classes with {format_option('label', column)}."
            )
        values = pd.Series(np.append(numbers.to_numpy(float), np.nan)[codes], values.index)
    targets = values.astype(float)
    if (targets.abs() > _MAX_MAGNITUDE).any():
        raise InputError(
            f"The target column '{column}' has the value {targets.abs().max():g}. Empty that cell, or "
            f"rescale the column to below {_MAX_MAGNITUDE:g}."
        )
    return targets


def assign_targets(metadata: pd.DataFrame, targets: pd.Series, column: str) -> pd.DataFrame:
    """Add ``targets`` as ``TARGET_COLUMN``, and replace ``label`` by their tertiles.

    Parameters
    ----------
    metadata : DataFrame of n_windows rows
    targets : Series of length n_windows
        Without missing values.
    column : str
        Their name in messages.

    Returns
    -------
    DataFrame

    Raises
    ------
    InputError
        If the target is constant, or varies within a trial.
    """
    values = targets.to_numpy()
    if targets.nunique() < 2:
        raise InputError(
            f"The target column '{column}' has {'only one value' if len(values) else 'no number'}, so there "
            f"is nothing to predict. Check {format_option('target')}."
        )
    if values.std() < _MIN_RELATIVE_STD * abs(values.mean()):
        raise InputError(
            f"The target column '{column}' hardly varies around {values.mean():g}. Subtract that offset."
        )
    if has_complete_column(metadata, "trial"):
        trial_codes = encode_groups(metadata, "trial")
        if len(indices := np.flatnonzero(values != values[find_first_indices(trial_codes)][trial_codes])):
            raise InputError(
                f"Trial '{metadata['trial'].iloc[indices[0]]}' has more than one value of '{column}'. If "
                "trial numbers restart, add the subject, session or block column that distinguishes them; if "
                "the target varies over time, name the column 'block'."
            )
    bin_codes = pd.factorize(((targets.rank() - 0.5) / len(values) * _N_BINS).astype(int), sort=True)[0]
    ranges = targets.groupby(bin_codes).agg(["min", "max"]).to_numpy()
    names = pd.Index([f"{low:.7g} to {high:.7g}" for low, high in ranges], dtype="str")
    return metadata.assign(label=pd.Categorical.from_codes(bin_codes, names), **{TARGET_COLUMN: values})
