"""The events that do not become trials, and findings about them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from eegfold.containers.event_counts import DROP_REASON_COLUMN, DropReason
from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.io.event_classes import format_event_counts
from eegfold.io.events import count_events, find_similar_events, is_technical_event, parse_event_code
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_count


def list_unselected_events(recording: Recording, selected_index: pd.Index) -> list[pd.DataFrame]:
    """List the events of a recording that are not selected as trials.

    Parameters
    ----------
    recording : Recording
        Its ``trials`` still list all events of the experiment.
    selected_index : Index
        The selected rows of ``recording.trials``.

    Returns
    -------
    list of DataFrame
        Empty if there is no such event. Otherwise one table, with ``label`` and ``DROP_REASON_COLUMN``.
    """
    events = recording.trials
    # Technical events, and events that the reader did not list as trials, are only in the counts.
    unlisted_counts = Counter(recording.events) - Counter(count_events(recording.trials))
    is_selected = np.isin(events.index.to_numpy(), selected_index.to_numpy())
    if is_selected.all() and not unlisted_counts:
        return []
    names = [*events["label"].to_numpy(object)[~is_selected], *unlisted_counts.elements()]
    technical_names = set(filter(is_technical_event, unlisted_counts))
    reasons = ["technical" if name in technical_names else "not_selected" for name in names]
    return [pd.DataFrame({"label": pd.array(names, "str"), DROP_REASON_COLUMN: pd.array(reasons, "str")})]


def list_dropped_trials(recordings: Iterable[Recording], reason: DropReason) -> list[pd.DataFrame]:
    """List the trials of ``recordings`` as dropped for ``reason``, as in ``Source.dropped_events``."""
    return [recording.trials.assign(**{DROP_REASON_COLUMN: reason}) for recording in recordings]


def report_dropped_events(tables: Sequence[pd.DataFrame], requested: Collection[str]) -> list[Finding]:
    """Report the trials that the files reject, and unselected events that resemble the selected ones.

    Parameters
    ----------
    tables : sequence of DataFrame
        As in ``Source.dropped_events``.
    requested : collection of str
        The event names in ``source.events``.

    Returns
    -------
    list of Finding
    """
    if not tables:
        return []
    events = pd.concat(tables, join="inner")
    counts_by_reason = {
        str(reason): Counter(count_events(rows)) for reason, rows in events.groupby(DROP_REASON_COLUMN)
    }
    findings = []
    if counts := counts_by_reason.get("rejected_in_file"):
        message = (
            f"Dropped {format_count(counts.total(), 'trial')} that the files mark as rejected: "
            f"{format_event_counts(counts)}. Keep them with {format_setting('source.keep_rejected', True)}."
        )
        findings.append(Finding("events", "info", message, code="trials_rejected_in_file"))
    return findings + _report_similar_events(counts_by_reason.get("not_selected", Counter()), requested)


def _report_similar_events(unselected_counts: Counter[str], requested: Collection[str]) -> list[Finding]:
    """Warn about unselected events whose names resemble the ``requested`` ones."""
    counts = Counter(
        {name: unselected_counts[name] for name in find_similar_events(requested, unselected_counts)}
    )
    if not counts:
        return []
    message = (
        f"{format_option('events')} omits {format_count(counts.total(), 'event')} with names that resemble "
        f"the selected ones: {format_event_counts(counts)}. If they are trials of these classes, add them"
    )
    if any((parse_event_code(name) or 0) > 0xFF for name in counts):
        message += f", or ignore the high bits with {format_setting('source.trigger_mask', 0xFF)}"
    details = {"n_events": counts.total()}
    return [Finding("events", "warning", f"{message}.", code="similar_events_omitted", details=details)]
