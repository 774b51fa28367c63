"""Completion of the metadata of a whole feature table: one spelling per name, and trials from runs."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.containers.schema import IDENTITIES, NESTED_IDENTITIES
from eegfold.containers.source import Source
from eegfold.containers.windows import convert_to_categorical, has_complete_column
from eegfold.io.columns import find_columns
from eegfold.io.spelling import merge_table_spellings
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_count

_MAX_CHANGE_RATIO = 0.6
"""Rows come in runs if their condition changes at most this fraction as often as in a random order. Trials of
two windows give 0.5."""
_MIN_RUNS_TEST_Z = 3.1
"""One-sided p < 0.001."""
_MIN_TRIALS_PER_CLASS = 2


def complete_metadata(source: Source, settings: SourceSettings, task_columns: Collection[str]) -> Source:
    """Merge spellings in all metadata columns, and infer the trials if there is no trial column.

    Parameters
    ----------
    source : Source
        With the ``windows`` of all files. It is not modified.
    settings : SourceSettings
    task_columns : collection of str
        The columns from which tasks derive labels.

    Returns
    -------
    Source
    """
    assert source.windows is not None
    metadata, findings = merge_table_spellings(source.windows.rows, settings)
    source = replace(
        source, windows=replace(source.windows, rows=metadata), findings=[*source.findings, *findings]
    )
    return _infer_trials(source, task_columns)


def _infer_trials(source: Source, task_columns: Collection[str]) -> Source:
    """Make each run of rows with the same identities, stimulus and label a trial.

    Nothing is inferred if the order of the rows does not show the trials: the rows are shuffled, they have
    no stimulus and are merely sorted by label, or one of ``task_columns`` varies within a run.
    """
    windows = source.windows
    assert windows is not None
    metadata = windows.rows
    identities = [name for name in IDENTITIES if metadata[name].notna().any()]
    # Without any identity, trial-wise splits would be reported as leakage-free on no evidence.
    if "trial" in identities or not identities:
        return source
    group_codes = _encode_rows(metadata, NESTED_IDENTITIES)
    condition_codes = combine_codes([group_codes, _encode_rows(metadata, ["stimulus", "label"])])
    run_codes = np.cumsum(np.diff(condition_codes, prepend=condition_codes[0]) != 0)
    n_runs = int(run_codes[-1]) + 1

    if n_runs == condition_codes.max() + 1:
        is_supported = has_complete_column(metadata, "stimulus")
    else:
        is_supported = _has_long_runs(condition_codes, group_codes, n_runs)
    task_codes = _encode_rows(metadata, find_columns(task_columns, metadata.columns))
    run_labels = metadata["label"].cat.codes.to_numpy()[find_first_indices(run_codes)]
    if (
        not is_supported
        or combine_codes([run_codes, task_codes]).max() + 1 > n_runs
        or np.unique_counts(run_labels).counts.max() < _MIN_TRIALS_PER_CLASS
    ):
        return source

    columns = [*identities, "label"] if metadata["label"].notna().any() else identities
    message = (
        f"The table has no trial column, so each run of rows with equal {', '.join(columns)} is a trial "
        f"({format_count(n_runs, 'trial')}). To use a column instead, declare it with "
        f"{format_setting('source.columns.trial', 'COLUMN')}."
    )
    finding = Finding("identity", "info", message, code="trials_from_runs", details={"columns": columns})
    metadata = metadata.assign(trial=convert_to_categorical(pd.Series(run_codes + 1)))
    return replace(source, windows=replace(windows, rows=metadata), findings=[*source.findings, finding])


def _encode_rows(metadata: pd.DataFrame, columns: Collection[str]) -> NDArray[np.int64]:
    """Give equal codes to the rows that are equal in ``columns``."""
    constant_codes = np.zeros(len(metadata), dtype=np.int64)
    return combine_codes([constant_codes, *(pd.factorize(metadata[column])[0] for column in columns)])


def _has_long_runs(condition_codes: NDArray[np.int64], group_codes: NDArray[np.int64], n_runs: int) -> bool:
    """Return whether the condition changes far less often than it would if each group were shuffled."""
    group_sizes = np.bincount(group_codes)
    condition_sizes = np.bincount(condition_codes)
    condition_groups = group_codes[find_first_indices(condition_codes)]
    expected_changes = len(group_codes) - np.sum(condition_sizes**2 / group_sizes[condition_groups])
    n_changes = n_runs - len(group_sizes)
    limit = expected_changes - _MIN_RUNS_TEST_Z * np.sqrt(expected_changes / 2)
    return bool(n_changes < min(_MAX_CHANGE_RATIO * expected_changes, limit))
