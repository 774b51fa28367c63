"""Deriving and validating the class labels of a task."""

import re

import numpy as np
import pandas as pd

from eegfold.config.tasks import Task
from eegfold.containers.findings import Finding
from eegfold.containers.windows import convert_to_categorical, encode_groups, has_complete_column
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.grouping import find_first_indices
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

DEFAULT_TASK = "label"
"""The name of the only task of a study that defines none."""
MAX_CLASSES = 200
_MAX_SCALE_POINTS = 11
"""Up to this many numbers, as on a scale from 0 to 10, are plausible classes."""


def get_task_columns(tasks: dict[str, Task]) -> set[str]:
    """Return the trial columns from which ``tasks`` derive labels. They must never become features."""
    return {
        name for task in tasks.values() for name in (task.column, task.target, *(task.highest or ())) if name
    }


def compute_task_labels(metadata: pd.DataFrame, task: Task) -> pd.Series:
    """Compute the label of each window, before ``task.classes`` is applied.

    Parameters
    ----------
    metadata : DataFrame of n_windows rows
    task : Task

    Returns
    -------
    Series of length n_windows
        The name of the highest rating, ``"high"`` or ``"low"`` for a threshold, or the value of a column.
        NaN where a value is missing or the highest ratings are tied.

    Raises
    ------
    InputError
        If a column of the task is missing, or is not numeric where it must be.
    """
    if task.highest is not None:
        ratings = np.column_stack([_get_numeric_column(metadata, name) for name in task.highest])
        is_highest = ratings == ratings.max(axis=1, keepdims=True)
        labels = pd.Series(np.array(task.highest)[is_highest.argmax(axis=1)])
        return labels.where(is_highest.sum(axis=1) == 1)
    if task.column is not None and task.threshold is not None:
        values = _get_numeric_column(metadata, task.column)
        return pd.Series(np.where(values > task.threshold, "high", "low")).where(values.notna())
    return pd.Series(convert_to_categorical(get_trial_column(metadata, task.column or "label")))


def regroup_labels(labels: pd.Series, classes: dict[str, tuple[str, ...]]) -> pd.Series:
    """Map labels to the classes of a task.

    Parameters
    ----------
    labels : Series of str
    classes : dict of str to tuple of str
        The labels that belong to each class. A label without an exact match is matched ignoring case and
        separators.

    Returns
    -------
    Series of str
        The class of each label, or NaN if no class lists it.

    Raises
    ------
    InputError
        If a label in ``classes`` does not occur.
    """
    existing_labels = list(labels.dropna().unique())
    class_by_label: dict[str, str] = {}
    for class_name, requested_labels in classes.items():
        for requested in requested_labels:
            if requested in existing_labels:
                matches = [requested]
            else:
                normalized = _normalize_label(requested)
                matches = [label for label in existing_labels if _normalize_label(label) == normalized]
            if not matches:
                raise InputError(
                    f"No trial has the label '{requested}'. The labels are: "
                    f"{format_list(existing_labels, 12)}."
                )
            class_by_label |= dict.fromkeys(matches, class_name)
    return labels.astype(object).map(class_by_label)


def check_class_labels(metadata: pd.DataFrame) -> list[Finding]:
    """Check that ``metadata["label"]`` is a valid classification target.

    Returns
    -------
    list of Finding
        A warning if the labels may be measurements.

    Raises
    ------
    InputError
        If there are fewer than 2 or more than ``MAX_CLASSES`` classes, the labels are measurements, or a
        trial has several labels.
    """
    classes = metadata["label"].cat.categories
    if len(classes) < 2:
        class_summary = f"only one class ('{classes[0]}')" if len(classes) else "no class"
        raise InputError(f"There is {class_summary}, and two are needed. Check {_format_label_options()}.")
    findings = _check_not_continuous(metadata)
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"There are {len(classes):,} classes ({format_list(classes, 3)}) and the limit is {MAX_CLASSES}. "
            f"Check {_format_label_options()}."
        )
    if not has_complete_column(metadata, "trial"):
        return findings
    trial_codes = encode_groups(metadata, "trial")
    labels = metadata["label"].cat.codes.to_numpy()
    conflicting_indices = np.flatnonzero(labels != labels[find_first_indices(trial_codes)][trial_codes])
    if len(conflicting_indices):
        raise InputError(
            f"Trial '{metadata['trial'].iloc[conflicting_indices[0]]}' has more than one label. If trial "
            "numbers restart, add the subject, session or block column that distinguishes them; if the "
            "column marks segments of several trials, name it 'block'."
        )
    return findings


def _check_not_continuous(metadata: pd.DataFrame) -> list[Finding]:
    """Reject numeric labels of which many occur once, and warn of many with uneven frequencies."""
    labels = metadata["label"]
    names = labels.cat.categories
    is_numeric = pd.to_numeric(names.str.replace(",", "."), errors="coerce").notna().all()
    if not is_numeric or len(names) < 4 or labels.astype("str").equals(metadata["subject"].astype("str")):
        return []
    # A value counts once for each of the coarsest groups in which it is constant.
    for identity in ("subject", "trial"):
        if has_complete_column(metadata, identity):
            codes = encode_groups(metadata, identity)
            if labels.groupby(codes).nunique().max() == 1:
                labels = labels.iloc[find_first_indices(codes)]
                break
    counts = labels.value_counts()
    message = (
        f"The labels are {len(names):,} different numbers ({format_list(names, 3)}), like a continuous "
        f"measurement. To predict it by regression, give its column to {format_option('target')}; to "
        "classify it, define a task with its column and a threshold."
    )
    has_many_values = len(names) > _MAX_SCALE_POINTS
    if len(names) > MAX_CLASSES or (counts == 1).mean() > (0.1 if has_many_values else 0.5):
        raise InputError(message, code="continuous_label")
    if has_many_values and counts.max() > 3 * counts.min():
        return [Finding("task", "warning", message, code="continuous_label")]
    return []


def get_trial_column(metadata: pd.DataFrame, name: str) -> pd.Series:
    """Return the non-empty column ``name``, ignoring case, or raise ``InputError``."""
    columns = {str(column).lower(): column for column in metadata.columns if metadata[column].notna().any()}
    if name == "label" and name not in columns:
        raise InputError(f"No window has a label. Name the classes with {_format_label_options()}.")
    if name.lower() not in columns:
        raise make_unknown_name_error("trial column", name, columns)
    return metadata[columns[name.lower()]]


def _get_numeric_column(metadata: pd.DataFrame, name: str) -> pd.Series:
    """Return the column ``name`` as floats."""
    column = get_trial_column(metadata, name)
    try:
        return column.astype(float)
    except ValueError as error:
        raise InputError(f"Column '{name}' must hold numbers ({error}).") from error


def _normalize_label(label: str) -> str:
    """Remove case and separators, so that "Familiar face" equals "familiar-face" but "-1" is not "1"."""
    return re.sub(r"(?<=.)[ _/-]", "", label.lower())


def _format_label_options() -> str:
    """List the options that define the labels."""
    return f"{format_option('events')}, {format_option('label')} or {format_option('pattern')}"
