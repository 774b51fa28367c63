"""``eegfold.audit``: the audit of train-test splits that were made outside eegfold."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.loader import build_study
from eegfold.config.source import SourceSettings
from eegfold.config.study import Study
from eegfold.containers.findings import Finding, sort_by_severity
from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN, parse_fold_names
from eegfold.containers.source import Source
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows, has_complete_column
from eegfold.datasets.registry import read_dataset
from eegfold.diagnostics.analysis import CHECKS
from eegfold.diagnostics.context import AuditContext
from eegfold.diagnostics.leakage import find_group_leakage
from eegfold.diagnostics.quality import make_quality_findings
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.scheduler import FitScheduler
from eegfold.io.columns import find_column
from eegfold.io.files.reader import read_files
from eegfold.io.labels import label_windows
from eegfold.io.memory import read_in_memory
from eegfold.io.paths import resolve_source_path
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.given_folds import make_given_splits
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.tasks import apply_tasks
from eegfold.utils.errors import InputError

_SPLITS_HINT = (
    "Pass (train, test) pairs of row indices or masks, a scikit-learn splitter, a fold per row, "
    "or the name of a fold column."
)


def audit(
    windows: Windows | pd.DataFrame | str | os.PathLike[str],
    splits: Any,
    *,
    label: str | None = None,
    groups: Any = None,
    settings: Mapping[str, Any] | None = None,
) -> list[Finding]:
    """Check train-test splits for leakage, confounds and fingerprints that could inflate a score.

    These are the checks of a run, except for the stimulus probe. Rows, trials, stimuli and subjects that
    are in both the training and the test set are reported too. No rows are dropped.

    Parameters
    ----------
    windows : Windows, DataFrame or path-like
        The result of :func:`eegfold.load`; or a feature table with one row per window, or its path. Every
        row must have a label. Identity columns (``subject``, ``trial``, ``stimulus`` and so on) and times
        (``start`` and ``stop``, in seconds) enable the checks that need them.
    splits : iterable of (train, test), scikit-learn splitter, array-like of shape (n_windows,) or str
        One of:

        - one or more pairs of row indices, or of boolean masks of shape (n_windows,);
        - an object with the method ``split(X, y, groups)``, such as ``GroupKFold(5)``;
        - the test fold of each row, where -1 means that the row is never tested;
        - the name of the column that holds the folds.
    label : str, optional
        The table's column that holds the class. By default it is detected. Not allowed for ``Windows``.
    groups : str or array-like of shape (n_windows,), optional
        Passed to the splitter: the name of an identity column, or one value per row.
    settings : mapping, optional
        Settings by dotted key, such as ``{"cleaning.lowpass": 50, "features.bands": {"high": [55, 90]}}``.
        They can name the table's columns, and give its band edges and low-pass cutoff in Hz.

    Returns
    -------
    list of Finding
        Sorted from ``"serious"`` to ``"info"``.

    Raises
    ------
    InputError
        If ``windows`` is not a fully labelled feature table, or ``splits`` cannot be interpreted.

    See Also
    --------
    eegfold.run : Scores predefined folds as the ``given`` protocol.
    eegfold.Splitter : Makes leakage-free splits for scikit-learn.

    Examples
    --------
    >>> from sklearn.model_selection import GroupKFold
    >>> for finding in eegfold.audit("features.csv", GroupKFold(5), groups="trial"):  # doctest: +SKIP
    ...     print(finding.severity, finding.kind, finding.message)
    """
    overrides = dict(settings or {})
    if label:
        overrides["source.label"] = label
    if fold_column := _find_fold_column(windows, splits):
        overrides["source.columns.fold"] = fold_column
    study = build_study(overrides=overrides)
    is_loaded = isinstance(windows, Windows)
    if label and is_loaded:
        raise InputError(
            f"label={label!r} cannot be applied to loaded windows. Pass it to eegfold.load instead."
        )
    windows = _read_labeled_windows(windows, study)

    if isinstance(splits, str):
        # Reading a table renames its fold column.
        parsed_splits = _read_fold_column(windows.rows, splits if is_loaded else GIVEN_FOLD_COLUMN)
    else:
        pairs = _list_pairs(splits, windows, groups)
        parsed_splits = [_parse_split(pair, fold, len(windows)) for fold, pair in enumerate(pairs)]
    if not parsed_splits:
        raise InputError(f"There are no splits. {_SPLITS_HINT}")

    context = AuditContext(
        windows=windows,
        groups=GroupIndex(windows.rows),
        splits=parsed_splits,
        splits_name="these splits",
        study=study,
        scheduler=FitScheduler(ExecutionContext(Executor(jobs=1))),
    )
    findings = find_group_leakage(context)
    for run_check in CHECKS.values():
        findings += [result.finding for result in run_check(context) if result.finding]
    findings += make_quality_findings(windows.quality)
    return sort_by_severity(findings)


def _find_fold_column(table: Any, splits: Any) -> str | None:
    """Find the column that ``splits`` names or equals. It must be declared, or it would be a feature."""
    if isinstance(splits, pd.Series) and isinstance(table, pd.DataFrame):
        return str(splits.name) if splits.equals(table.get(splits.name)) else None
    return splits if isinstance(splits, str) else None


def _read_labeled_windows(data: Any, study: Study) -> Windows:
    """Read ``data`` if it is a table or a path, and verify that its row indices are preserved."""
    is_path = isinstance(data, str | os.PathLike)
    windows = data
    if is_path or isinstance(data, pd.DataFrame):
        source = _read_path(data, study.source) if is_path else read_in_memory(data, study.source)
        if source.validation_issues and source.windows is not None:
            raise InputError(source.validation_issues[0].message)
        windows = source.windows
    if not isinstance(windows, Windows):
        raise InputError("The audit needs a table of features, or the windows that eegfold.load returns.")
    # The row count of a file is unknown here, but only source.events drops any of its rows.
    has_dropped_rows = bool(study.source.events) if is_path else len(windows) != len(data)
    if has_dropped_rows or not has_complete_column(windows.rows, "label"):
        raise InputError(
            "Every row needs a label and features, so that the row indices in splits stay valid."
        )
    windows_by_task, _ = apply_tasks(windows, {})
    return next(iter(windows_by_task.values()))


def _read_path(source_path: str | os.PathLike[str], settings: SourceSettings) -> Source:
    """Read a feature table, or the released features of a public data set."""
    path = resolve_source_path(source_path)
    dataset = read_dataset(str(path), settings)
    if dataset is None:
        return read_files(path, settings, ())
    return dataset if dataset.windows is None else label_windows(dataset, settings)


def _list_pairs(splits: Any, windows: Windows, groups: Any) -> list[Any]:
    """Convert any form of ``splits`` other than a column name to unvalidated (train, test) pairs."""
    if isinstance(splits, bytes) or not (hasattr(splits, "split") or isinstance(splits, Iterable)):
        raise InputError(f"Cannot read splits from {splits!r}. {_SPLITS_HINT}")
    # In pandas, an index or column label "split" is an attribute too.
    if hasattr(splits, "split") and not isinstance(splits, pd.Series | pd.DataFrame):
        return _run_splitter(splits, windows, groups)

    items = list(splits)
    if items and np.isscalar(items[0]):
        folds = pd.Series(items)
        if len(folds) != len(windows) or folds.isna().any():
            raise InputError(
                f"There are {folds.count():,} fold numbers for {len(windows):,} rows. {_SPLITS_HINT}"
            )
        return [(folds != fold, folds == fold) for fold in folds.unique() if fold != -1]
    is_single_pair = len(items) == 2 and all(map(_is_flat_collection, items))
    return [items] if is_single_pair else items


def _run_splitter(splitter: Any, windows: Windows, groups: Any) -> list[Any]:
    """List the (train, test) pairs of a scikit-learn splitter."""
    metadata = windows.rows
    if isinstance(groups, str):
        if groups not in metadata or not has_complete_column(metadata, groups):
            raise InputError(f"groups='{groups}' is not an identity that every row has.")
        group_index = GroupIndex(metadata)
        groups = group_index[groups] if groups in group_index.known_identities else metadata[groups]
    labels = metadata["label"].cat.codes.to_numpy()
    try:
        if groups is None:
            return list(splitter.split(windows.features, labels))
        return list(splitter.split(windows.features, labels, groups))
    except ValueError as error:
        message = f"{type(splitter).__name__} cannot split these rows: {error}"
        if groups is None:
            message += " If it needs groups, pass groups='subject' or one value per row."
        raise InputError(message) from error


def _read_fold_column(metadata: pd.DataFrame, name: str) -> list[Split]:
    """Make the splits that the column ``name`` of ``metadata`` defines."""
    column = find_column(name, metadata.columns)
    if not column:
        raise InputError(f"The windows have no column '{name}'. {_SPLITS_HINT}")
    try:
        return make_given_splits(pd.DataFrame({GIVEN_FOLD_COLUMN: parse_fold_names(metadata[column])}))
    except UnsupportedSplitError as error:
        raise InputError(f"Cannot read splits from the fold column: {error}.") from error


def _is_flat_collection(value: Any) -> bool:
    """Return whether ``value`` is a non-empty collection of scalars, such as row indices."""
    return isinstance(value, Collection) and np.isscalar(next(iter(value), None))


def _parse_split(pair: Any, fold: int, n_windows: int) -> Split:
    """Validate one (train, test) pair."""
    try:
        train, test = pair
    except (TypeError, ValueError) as error:
        raise InputError(f"Split {fold + 1} is not a (train, test) pair. {_SPLITS_HINT}") from error
    return Split(
        _parse_indices(train, "training", fold, n_windows),
        _parse_indices(test, "test", fold, n_windows),
        fold,
    )


def _parse_indices(selection: Any, role: str, fold: int, n_windows: int) -> NDArray[np.int32]:
    """Convert the row indices or boolean mask of the training or test set to validated indices."""
    indices = np.asarray(selection)
    if indices.dtype == bool and indices.shape == (n_windows,):
        indices = np.flatnonzero(indices)
    if not indices.size:
        raise InputError(f"Split {fold + 1} has no {role} rows.")
    if indices.dtype.kind not in "iu" or indices.ndim != 1 or indices.min() < 0 or indices.max() >= n_windows:
        raise InputError(
            f"The {role} rows of split {fold + 1} must be indices from 0 to {n_windows - 1:,}, "
            f"or a mask of {n_windows:,} booleans."
        )
    return indices.astype(np.int32)
