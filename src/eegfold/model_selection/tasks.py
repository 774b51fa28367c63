"""Selecting and labelling the windows of each task, ready for splitting."""

import logging
from dataclasses import replace

import numpy as np

from eegfold.config.tasks import Task
from eegfold.containers.findings import Finding
from eegfold.containers.schema import TARGET_COLUMN
from eegfold.containers.windows import Windows, convert_to_categorical
from eegfold.model_selection.identities import resolve_identities
from eegfold.targets.labels import DEFAULT_TASK, check_class_labels, compute_task_labels, regroup_labels
from eegfold.targets.values import assign_targets, compute_task_targets
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_count

logger = logging.getLogger(__name__)


def apply_tasks(windows: Windows, tasks: dict[str, Task]) -> tuple[dict[str, Windows], list[Finding]]:
    """Select and label the windows of each task, and resolve their identities.

    Parameters
    ----------
    windows : Windows
    tasks : dict of str to Task
        If there is none, or all are optional and none applies, the ``label`` column is the only task.

    Returns
    -------
    windows_by_task : dict of str to Windows
    findings : list of Finding

    Raises
    ------
    InputError
        If a task that is not optional cannot be applied.
    """
    windows_by_task = {}
    findings: list[Finding] = []
    for name, task in tasks.items():
        try:
            windows_by_task[name], task_findings = _apply_task(windows, task)
        except InputError as error:
            if not task.optional:
                raise InputError(f"Task '{name}': {error}", code=error.code) from error
            logger.debug("Skipping the optional task '%s'", name, exc_info=True)
            message = f"Task '{name}' was skipped. {error}"
            task_findings = [Finding("task", "info", message, code="optional_task_skipped")]
        findings += task_findings
    if not windows_by_task and any(task.target for task in tasks.values()):
        raise InputError(f"No task applies to the data. {findings[-1].message}")
    if not windows_by_task:
        windows_by_task[DEFAULT_TASK], task_findings = _apply_task(windows, Task())
        findings += task_findings
        if n_unlabeled := len(windows) - len(windows_by_task[DEFAULT_TASK]):
            message = f"Excluded {format_count(n_unlabeled, 'window')} without a label."
            findings.append(Finding("task", "warning", message, code="unlabeled_windows_dropped"))
    return windows_by_task, findings


def _apply_task(windows: Windows, task: Task) -> tuple[Windows, list[Finding]]:
    """Keep the windows to which ``task`` gives a label."""
    if task.target is None:
        labels = compute_task_labels(windows.rows, task)
    else:
        labels = compute_task_targets(windows.rows, task.target)
    findings: list[Finding] = []
    if task.target is not None and (n_missing := int(labels.isna().sum())):
        message = f"Excluded {format_count(n_missing, 'window')} without a value of '{task.target}'."
        findings.append(Finding("task", "warning", message, code="unlabeled_windows_dropped"))
    if task.classes is not None:
        labels = regroup_labels(labels, task.classes)
    labeled_indices = np.flatnonzero(labels.notna())
    if len(labeled_indices) < len(windows):
        windows = windows.take(labeled_indices)
    # A user's column of this name must not mark the task as regression.
    metadata = windows.rows.drop(columns=TARGET_COLUMN, errors="ignore")
    if task.target is None:
        metadata = metadata.assign(label=convert_to_categorical(labels.iloc[labeled_indices]))
        findings += check_class_labels(metadata)
    else:
        metadata = assign_targets(metadata, labels.iloc[labeled_indices], task.target)
    metadata, identity_findings = resolve_identities(metadata, windows.features)
    return replace(windows, rows=metadata), findings + identity_findings
