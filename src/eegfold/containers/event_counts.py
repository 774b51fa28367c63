"""The record of what became of each event. It is stored in ``run.json``."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

DropReason = Literal[
    "not_selected",
    "technical",
    "outside_recording",
    "rejected_in_file",
    "duplicate",
    "too_short",
    "bad_segment",
    "amplitude",
    "not_in_task",
    "equalized",
]

DROP_REASON_COLUMN = "_drop_reason"
"""The column of an event table that holds a `DropReason`, or NaN for an event that is still in use."""

DROP_REASON_NAMES: dict[DropReason, str] = {
    "not_selected": "not selected",
    "technical": "boundary or annotation",
    "outside_recording": "outside the recording",
    "rejected_in_file": "rejected by the file's own code",
    "duplicate": "duplicate",
    "too_short": "too short or incomplete",
    "bad_segment": "bad segment",
    "amplitude": "amplitude rejection",
    "not_in_task": "not in the task",
    "equalized": "equalisation of window counts",
}
"""The description of each reason, in the order of processing."""

UNMATCHED_REASONS: tuple[DropReason, ...] = ("not_selected", "technical")
"""The reasons of events that never had a class."""

_MAX_OTHER_ROWS = 10


class EventCounts(BaseModel):
    """The events of one class, or of one name that has no class.

    ``found`` always equals ``used`` plus the sum of ``dropped``.

    An event is dropped for one of these reasons:

    - ``not_selected``: it is not in ``source.events``, or has no label.
    - ``technical``: it is a boundary or a ``BAD`` annotation.
    - ``outside_recording``: it lies before or after the signal, or in a gap.
    - ``rejected_in_file``: see ``source.keep_rejected``.
    - ``duplicate``: it repeats an event at the same sample, or its file or windows are copies.
    - ``too_short``: it is too short for a window, or too close to a gap or an end of the recording.
    - ``bad_segment``, ``amplitude``: it lost all its windows to a bad segment, or to ``cleaning.reject``.
    - ``not_in_task``: it has no class in this task.
    - ``equalized``: see ``evaluation.equalize_windows``.

    Attributes
    ----------
    name : str
        The class, or else the label or event name.
    is_class : bool
        Whether ``name`` is a class of the task.
    found : int
        The number of events in the source. A whole recording or a run of one label counts as one event.
    matched : int
        The number of those that the settings select as trials.
    dropped : dict of str to int
        The number of events that are not used, by `DropReason`.
    used : int
        The number of events that contribute at least one window.
    """

    name: str
    is_class: bool
    found: int
    matched: int
    dropped: dict[DropReason, int]
    used: int

    def describe_dropped(self) -> str:
        """List the reasons with their counts, such as "duplicate (2), bad segment (1)"."""
        return ", ".join(f"{DROP_REASON_NAMES[reason]} ({count:,})" for reason, count in self.dropped.items())


def sum_event_counts(rows: Sequence[EventCounts], name: str) -> EventCounts:
    """Add up ``rows`` as one row with ``name``."""
    dropped = {reason: sum(row.dropped.get(reason, 0) for row in rows) for reason in DROP_REASON_NAMES}
    return EventCounts(
        name=name,
        is_class=False,
        found=sum(row.found for row in rows),
        matched=sum(row.matched for row in rows),
        dropped={reason: count for reason, count in dropped.items() if count},
        used=sum(row.used for row in rows),
    )


def condense_event_counts(rows: Sequence[EventCounts]) -> list[EventCounts]:
    """Keep the classes and the first other ``rows`` for display, and add up the rest as one row."""
    n_shown = sum(row.is_class for row in rows) + _MAX_OTHER_ROWS
    if len(rows) <= n_shown + 1:
        return list(rows)
    return [*rows[:n_shown], sum_event_counts(rows[n_shown:], f"{len(rows) - n_shown:,} other names")]
