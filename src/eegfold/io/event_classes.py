"""The class of each event name, as declared in ``source.events`` or inferred from the events."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from eegfold.containers.event_counts import DROP_REASON_COLUMN
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.io.events import get_drop_reasons, list_event_names, match_events
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list, make_natural_sort_key

_MAX_INFERRED_CLASSES = 12
_BIOSIG_TRIAL_START = "768"
_BIOSIG_CUES = frozenset(map(str, range(769, 781)))
_NON_CONDITION_NAME = re.compile(
    r"(?<![a-z])(rt|resp|response|button|press|key|fix|fixation|feedback|cue|start|begin|end|stop|offset)(?![a-z])",
    re.IGNORECASE,
)


def count_event_names(event_tables: Iterable[pd.DataFrame]) -> Counter[str]:
    """Count the non-missing values of ``label`` over all ``event_tables``."""
    return Counter(name for table in event_tables for name in list_event_names(table))


def resolve_event_classes(
    event_counts: Counter[str], declared_classes: dict[str, str], label_names: Sequence[str] = ()
) -> tuple[dict[str, str], list[ValidationIssue]]:
    """Match the ``source.events`` setting with the events in the data.

    Parameters
    ----------
    event_counts : Counter of str
        The events in the data.
    declared_classes : dict of str to str
        The class of each event name, as the user spelled the name.
    label_names : sequence of str
        The labels from paths or columns, which the issue for an unknown name lists too.

    Returns
    -------
    classes : dict of str to str
        The class of each event name, as the data spells the name.
    issues : list of ValidationIssue
        For events that match two classes, and for declared names that match no event.
    """
    option = format_option("events")
    matches = match_events(declared_classes, event_counts)
    classes: dict[str, str] = {}
    issues = []
    for declared_name, event_names in matches.items():
        class_name = declared_classes[declared_name]
        for event_name in event_names:
            if classes.setdefault(event_name, class_name) != class_name:
                message = (
                    f"{option} puts '{event_name}' in two classes, {classes[event_name]} and {class_name}. "
                    "Give the events' full names."
                )
                issues.append(ValidationIssue("ambiguous_event_name", message, settings=("source.events",)))
    if unknown_names := [name for name, event_names in matches.items() if not event_names]:
        hint = (
            f"The events are: {format_event_counts(event_counts)}."
            if event_counts
            else "The data has no events."
        )
        if label_names:
            hint += f" The labels are: {format_list(label_names, 20)}."
        message = f"{option} names {format_list(unknown_names)}, which no recording has. {hint}"
        issues.append(ValidationIssue("unknown_event", message, settings=("source.events",)))
    return classes, issues


def match_remaining_recordings(
    event_tables: Sequence[pd.DataFrame], classes: dict[str, str], declared_classes: dict[str, str]
) -> dict[str, str]:
    """Match the setting again with the recordings that have no selected event.

    Formats spell one trigger differently, such as ``1`` and ``Stimulus/S  1``, and the exact spelling would
    otherwise hide the other.

    Parameters
    ----------
    event_tables : sequence of DataFrame
        The events of each recording.
    classes : dict of str to str
        From `resolve_event_classes`.
    declared_classes : dict of str to str

    Returns
    -------
    dict of str to str
        ``classes`` with the further event names. A name that occurs beside a selected one is never added.
    """
    name_sets = [set(list_event_names(table)) for table in event_tables]
    classes = dict(classes)
    while True:
        known_names = set().union(*(names for names in name_sets if not names.isdisjoint(classes)))
        other_names = sorted(set().union(*name_sets) - known_names)
        stimulus_names = Counter(name for name in other_names if not name.startswith("Response/"))
        further_classes, issues = resolve_event_classes(stimulus_names, declared_classes)
        if not further_classes or any(issue.code == "ambiguous_event_name" for issue in issues):
            return classes
        classes |= further_classes


def infer_event_classes(
    event_tables: list[pd.DataFrame],
) -> tuple[dict[str, str], list[Finding], list[ValidationIssue]]:
    """Use each event name as a class, if the events look like the conditions of an experiment.

    Parameters
    ----------
    event_tables : list of DataFrame
        The events of each recording, with ``onset`` and ``label``.

    Returns
    -------
    classes : dict of str to str
        Maps each event name to itself. Empty if the classes cannot be inferred.
    findings : list of Finding
        Lists the inferred classes.
    issues : list of ValidationIssue
        Says why the classes cannot be inferred.
    """
    event_tables = [
        table[get_drop_reasons(table).isna()] if DROP_REASON_COLUMN in table else table
        for table in event_tables
    ]
    event_counts = count_event_names(event_tables)
    if not event_counts:
        return {}, [], [_make_no_events_issue()]
    names = _list_candidate_names(event_counts)
    if not _is_condition_set(names, event_tables):
        return {}, [], [_make_ambiguous_classes_issue(event_counts)]
    class_counts = Counter({name: event_counts[name] for name in names})
    message = (
        f"Each event is used as a class: {format_event_counts(class_counts, _MAX_INFERRED_CLASSES)}. "
        f"Select or rename them with {format_option('events')}."
    )
    finding = Finding("events", "info", message, code="inferred_event_classes")
    return {name: name for name in names}, [finding], []


def _list_candidate_names(event_counts: Counter[str]) -> list[str]:
    """List the stimulus markers of BrainVision, or the cues of BioSig's trials, or else all events."""
    names = [name for name in event_counts if name.startswith("Stimulus/")]
    if not names and _BIOSIG_TRIAL_START in event_counts:
        names = [name for name in event_counts if name in _BIOSIG_CUES]
    return names or list(event_counts)


def _is_condition_set(names: list[str], event_tables: list[pd.DataFrame]) -> bool:
    """Return whether the events ``names`` are few, recur, never coincide and are named like conditions."""
    if not 2 <= len(names) <= _MAX_INFERRED_CLASSES or any(map(_NON_CONDITION_NAME.search, names)):
        return False
    recurring_names: set[str] = set()
    for table in event_tables:
        pairs = zip(table["onset"].tolist(), table["label"].tolist(), strict=True)
        events = [(onset, name) for onset, name in pairs if isinstance(name, str) and name in names]
        if len(dict(events)) < len(events):
            return False
        recurring_names.update(name for name, count in Counter(dict(events).values()).items() if count > 1)
    # An event that occurs once per file, such as a start marker, is not a condition.
    return recurring_names == set(names)


def _make_no_events_issue() -> ValidationIssue:
    """Create the issue for data that has neither events nor labels."""
    message = (
        "No events were found, so no trial has a label. Take labels from file names with "
        f"{format_option('pattern', '{label}/*')}, from a table with {format_option('manifest', 'FILE')}, "
        f"or from a column with {format_option('label', 'COLUMN')}."
    )
    return ValidationIssue(
        "no_events", message, settings=("source.pattern", "source.manifest", "source.label")
    )


def _make_ambiguous_classes_issue(event_counts: Counter[str]) -> ValidationIssue:
    """Create the issue that lists the events and asks which of them are the classes."""
    frequent_names = [name for name, _ in event_counts.most_common(2)]
    example = ",".join(f"{name}={class_name}" for name, class_name in zip(frequent_names, "ab", strict=False))
    message = (
        f"It is not clear which events are the classes. "
        f"Found {format_count(len(event_counts), 'event type')}: "
        f"{format_event_counts(event_counts)}. Select them with, for example, "
        f"{format_option('events', example[:80])}, or take labels from elsewhere with "
        f"{format_option('label')}, {format_option('pattern')} or {format_option('manifest')}."
    )
    settings = ("source.events", "source.label", "source.pattern", "source.manifest")
    return ValidationIssue("ambiguous_event_classes", message, settings=settings)


def format_event_counts(event_counts: Counter[str], max_items: int = 20) -> str:
    """List the ``max_items`` most frequent events with their counts, in natural order."""
    shown_names = sorted((name for name, _ in event_counts.most_common(max_items)), key=make_natural_sort_key)
    shown_items = [f"{name[:40]} ({event_counts[name]:,})" for name in shown_names]
    other_names = [name for name in event_counts if name not in shown_names]
    return format_list([*shown_items, *other_names], max_items)
