"""Parsing the covariates of a study from the metadata."""

from dataclasses import replace

import numpy as np
import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.schema import IDENTITIES
from eegfold.containers.windows import Windows, convert_to_categorical
from eegfold.io.columns import find_column, find_columns
from eegfold.io.tables.cells import ZERO_PADDED_PATTERN, parse_value_cells
from eegfold.targets.labels import get_task_columns
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list

_MISSING_CATEGORIES = ("", "n/a", "#n/a", "na", "nan", "null", "?")
_MAX_LEVELS = 100
_MAX_MAGNITUDE = 1e15
_MIN_NUMERIC_FRACTION = 0.5
"""A column is numeric if more than this fraction of its distinct values are numbers."""


def attach_covariates(windows: Windows, study: Study) -> tuple[Windows, list[Finding]]:
    """Set ``Windows.covariates``, and exclude the windows that lack a value.

    An imputed value would leave its window unadjusted.

    Parameters
    ----------
    windows : Windows
    study : Study
        Without ``evaluation.covariates``, the windows are returned unchanged.

    Returns
    -------
    windows : Windows
    findings : list of Finding

    Raises
    ------
    InputError
        If a covariate is not a column, defines the label, or cannot be parsed.
    """
    if not study.evaluation.covariates:
        return windows, []
    metadata = windows.rows
    available = [str(name) for name, values in metadata.items() if values.notna().any()]
    label_columns = list(filter(None, ("label", study.source.label, *get_task_columns(study.tasks))))
    columns = {}
    for name in study.evaluation.covariates:
        if find_column(name, label_columns):
            raise InputError(
                f"The covariate '{name}' defines what is predicted, so adjusting for it would leave nothing "
                f"to predict. Remove it from {format_option('covariates')}."
            )
        if (column := find_column(name, available)) is None:
            choices = [choice for choice in available if choice not in find_columns(label_columns, available)]
            raise make_unknown_name_error("covariate", name, choices)
        columns[column] = _parse_covariate(metadata[column])
    covariates = pd.DataFrame(columns, metadata.index)
    windows, is_missing = replace(windows, covariates=covariates), covariates.isna()
    is_incomplete = is_missing.any(axis="columns")
    names = format_list(covariates.columns[is_missing.any()])
    if is_incomplete.all():
        raise InputError(
            f"No window has a value of every covariate ({names}). Fill in the values, or name fewer in "
            f"{format_option('covariates')}."
        )
    findings = []
    if n_excluded := int((is_incomplete & (metadata["label"].notna() | bool(study.tasks))).sum()):
        message = (
            f"Excluded {n_excluded:,} of {format_count(len(windows), 'window')}, which lack a value of a "
            f"covariate ({names})."
        )
        findings.append(Finding("covariates", "warning", message, code="covariate_missing"))
    return (windows.take(np.flatnonzero(~is_incomplete)) if is_incomplete.any() else windows), findings


def _parse_covariate(values: pd.Series) -> pd.Series:
    """Convert a column to float64, or to categories that ignore letter case and surrounding spaces."""
    name = values.name
    if name in IDENTITIES:
        values = values.astype("category").cat.remove_unused_categories()
    elif pd.api.types.is_datetime64_any_dtype(values):
        values = (values - values.min()).dt.total_seconds()
    elif not pd.api.types.is_numeric_dtype(values):
        codes, unique_values = pd.factorize(values)
        texts = pd.Series(unique_values, name=name).astype("str").str.strip()
        cells = parse_value_cells(texts, ".", "The covariate")
        numbers = pd.to_numeric(cells, errors="coerce")
        is_zero_padded = texts.str.fullmatch(ZERO_PADDED_PATTERN).any()
        if is_zero_padded or numbers.count() <= _MIN_NUMERIC_FRACTION * cells.count():
            texts = texts.str.casefold()
            levels = convert_to_categorical(texts.mask(texts.isin(_MISSING_CATEGORIES)))
            values = pd.Series(levels.take(codes, allow_fill=True), values.index)
        elif len(invalid_cells := cells[cells.notna() & numbers.isna()]):
            raise InputError(
                f"The covariate '{name}' holds numbers, but also {format_list(invalid_cells, 3)}. Correct or "
                "empty those cells."
            )
        else:
            values = pd.Series(np.append(numbers.to_numpy(float), np.nan)[codes], values.index)
    if isinstance(values.dtype, pd.CategoricalDtype):
        if (n_levels := values.nunique()) > _MAX_LEVELS:
            raise InputError(
                f"The covariate '{name}' has {n_levels:,} categories, and the limit is {_MAX_LEVELS}. Merge "
                "categories, or give numbers."
            )
        return values
    values = values.astype(float)
    if (magnitude := values.abs().max()) > _MAX_MAGNITUDE:
        raise InputError(
            f"The covariate '{name}' has the value {magnitude:g}. Empty that cell, or rescale it."
        )
    return values
