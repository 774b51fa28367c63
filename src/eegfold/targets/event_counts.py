"""Counting, for one task, of the events that were found, matched, dropped and used."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from eegfold.config.tasks import Task
from eegfold.containers.event_counts import (
    DROP_REASON_COLUMN,
    DROP_REASON_NAMES,
    UNMATCHED_REASONS,
    EventCounts,
)
from eegfold.containers.windows import Windows, convert_to_categorical
from eegfold.targets.labels import compute_task_labels, regroup_labels
from eegfold.targets.values import compute_task_targets
from eegfold.utils.errors import InputError
from eegfold.utils.text import make_natural_sort_key

logger = logging.getLogger(__name__)

_UNNAMED = "unlabelled"
_USED = ""


def count_task_events(
    events: pd.DataFrame, dropped_events: Sequence[pd.DataFrame], task: Task
) -> list[EventCounts]:
    """Count the events of a source by class and outcome.

    Parameters
    ----------
    events : DataFrame
        The trials of the source, as in ``Windows.events``. A trial is used if its reason is empty and
        ``task`` gives it a class.
    dropped_events : sequence of DataFrame
        The other events, from ``Source.dropped_events``.
    task : Task

    Returns
    -------
    list of EventCounts
        The classes in natural order, and then the other names from the most frequent.
    """
    table = pd.concat([events, *dropped_events], ignore_index=True)
    reasons = table[DROP_REASON_COLUMN].astype(object)
    is_matched = ~reasons.isin(UNMATCHED_REASONS)
    classes = _compute_classes(table[is_matched], task).reindex(table.index)
    is_class = classes.notna()
    labels = pd.Series(convert_to_categorical(table["label"])).astype(object).fillna(_UNNAMED)
    outcomes = reasons.mask(is_matched & ~is_class, "not_in_task")

    counts_by_row: defaultdict[tuple[bool, str], Counter[str]] = defaultdict(Counter)
    for name_is_class, name, outcome in zip(is_class, classes.where(is_class, labels), outcomes, strict=True):
        counts_by_row[name_is_class, name][outcome] += 1
    rows = [
        EventCounts(
            name=name,
            is_class=name_is_class,
            found=counts.total(),
            matched=counts.total() - sum(counts[reason] for reason in UNMATCHED_REASONS),
            dropped={reason: counts[reason] for reason in DROP_REASON_NAMES if counts[reason]},
            used=counts[_USED],
        )
        for (name_is_class, name), counts in counts_by_row.items()
    ]
    rows.sort(key=lambda row: make_natural_sort_key(row.name))
    return sorted(rows, key=lambda row: (not row.is_class, 0 if row.is_class else -row.found))


def mark_removed_events(windows: Windows, task_windows: Windows) -> pd.DataFrame:
    """Give a reason to each event that lost all of its windows after feature extraction.

    Parameters
    ----------
    windows : Windows
        The extracted windows without exact duplicates.
    task_windows : Windows
        Those that one task uses.

    Returns
    -------
    DataFrame
        A copy of ``windows.events`` for `count_task_events`, which recognizes the events outside the task.
    """
    assert windows.events is not None
    assert windows.event_indices is not None
    assert task_windows.event_indices is not None
    reasons, indices = windows.events[DROP_REASON_COLUMN], np.arange(len(windows.events))
    reasons = reasons.mask((reasons == _USED) & ~np.isin(indices, windows.event_indices), "duplicate")
    reasons = reasons.mask((reasons == _USED) & ~np.isin(indices, task_windows.event_indices), "equalized")
    return windows.events.assign(**{DROP_REASON_COLUMN: reasons})


def _compute_classes(events: pd.DataFrame, task: Task) -> pd.Series:
    """Compute the class of each event. All are missing if ``task`` does not apply to ``events``."""
    try:
        if task.target is None:
            labels = compute_task_labels(events.reset_index(drop=True), task)
        else:
            labels = pd.Series(task.target, events.index).where(
                compute_task_targets(events, task.target).notna()
            )
        if task.classes is not None:
            labels = regroup_labels(labels, task.classes)
    except InputError:
        logger.debug("The task does not apply to the events", exc_info=True)
        return pd.Series(index=events.index, dtype=object)
    return labels.astype(object).set_axis(events.index)
