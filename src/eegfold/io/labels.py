"""Selection of the events that become trials, and assignment of their labels."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.event_counts import DROP_REASON_COLUMN
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.recording import Recording
from eegfold.containers.source import Source
from eegfold.containers.windows import convert_to_categorical
from eegfold.io.columns import convert_scalar_to_text, convert_to_text, find_column, find_columns
from eegfold.io.dropped_events import list_unselected_events, report_dropped_events
from eegfold.io.event_classes import (
    count_event_names,
    infer_event_classes,
    match_remaining_recordings,
    resolve_event_classes,
)
from eegfold.io.events import get_drop_reasons, reset_row_index
from eegfold.io.label_issues import make_unknown_column_issue, make_unknown_label_issue
from eegfold.io.label_names import split_declared_names
from eegfold.io.triggers import check_trigger_settings
from eegfold.io.window_metadata import complete_metadata
from eegfold.utils.options import format_option

ALL_TRIALS_COLUMN = "onset"
"""A column that every trial has. As a task column, it keeps unlabelled trials and recordings without
trials, as prediction requires."""

_BUILTIN_COLUMNS = ("onset", "duration", "clock", "label", DROP_REASON_COLUMN)
_WHOLE_RECORDING_INDEX = -1
"""The row label of a trial that spans its recording. No event has it."""


@dataclass(frozen=True, eq=False)
class UnlabeledRecording:
    """A recording whose ``trials`` still list all of its events.

    Attributes
    ----------
    recording : Recording
    attributes : dict
        Identities, the label and other columns that apply to the whole recording, taken from its path, the
        manifest or a participants table.
    has_declared_trials : bool
        True if the user or a data set listed exactly these trials, so their names need no confirmation.
    is_label_applied : bool
        True if the reader has already applied ``source.label``.
    content_key : str
        Equal for recordings that hold the same bytes.
    """

    recording: Recording
    attributes: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    has_declared_trials: bool = False
    is_label_applied: bool = False
    content_key: str = ""

    @property
    def columns(self) -> list[str]:
        """The names of all trial columns, attributes and identities."""
        return [*self.recording.trials, *self.attributes, *self.recording.identity]


class _TrialSelection(NamedTuple):
    """The trials of one recording, and whether events start them."""

    trials: pd.DataFrame
    event_locked: bool = True


def label_recordings(
    inputs: Sequence[UnlabeledRecording], settings: SourceSettings, task_columns: Collection[str] = ()
) -> Source:
    """Select the trials of each recording and label them.

    Parameters
    ----------
    inputs : sequence of UnlabeledRecording
    settings : SourceSettings
    task_columns : collection of str
        The columns from which tasks derive labels. A trial is kept if it has a label or a value in one of
        these columns.

    Returns
    -------
    Source
        One recording per input, in order. If no trial can be labelled, a validation issue gives the cause.
    """
    findings: list[Finding] = []
    issues: list[ValidationIssue] = []
    event_tables = [item.recording.trials for item in inputs]
    declared_classes = None
    event_classes: dict[str, str] = {}
    class_by_label: dict[str, str] = {}
    if settings.events:
        event_counts, label_names = count_event_names(event_tables), _list_label_names(inputs, settings)
        event_classes, class_by_label = split_declared_names(settings.events, event_counts, label_names)
        if event_classes:
            declared_classes, issues = resolve_event_classes(event_counts, event_classes, label_names)
            declared_classes = match_remaining_recordings(event_tables, declared_classes, event_classes)
    selections = [_select_declared_trials(item, declared_classes, settings, task_columns) for item in inputs]

    undeclared_tables = [
        table for table, selection in zip(event_tables, selections, strict=True) if selection is None
    ]
    inferred_classes: dict[str, str] = {}
    if undeclared_tables:
        inferred_classes, findings, inference_issues = infer_event_classes(undeclared_tables)
        issues += inference_issues

    recordings, dropped_events = [], []
    for item, selection in zip(inputs, selections, strict=True):
        if selection is None:
            selection = _TrialSelection(_select_events(item.recording.trials, inferred_classes))
        if class_by_label and _has_own_labels(item, settings):
            labels = selection.trials.loc[selection.trials.index == _WHOLE_RECORDING_INDEX, ["label"]]
            labels = labels[~labels["label"].isin(class_by_label)]
            dropped_events.append(labels.assign(**{DROP_REASON_COLUMN: "not_selected"}))
            selection = selection._replace(trials=_select_events(selection.trials, class_by_label))
        recording, dropped_tables = _apply_selection(item, selection, task_columns)
        recordings.append(recording)
        dropped_events += dropped_tables
    dropped_events = [table for table in dropped_events if len(table)]

    issues = [
        *check_trigger_settings(recordings, settings),
        *_check_label_columns(inputs, recordings, settings, task_columns),
        *issues,
    ]
    if not issues and _is_missing_trials(recordings, task_columns):
        message = (
            f"No trial has a label. Check the 'label' column, {format_option('label')} and "
            f"{format_option('events')}."
        )
        issues.append(
            ValidationIssue("no_labeled_trials", message, settings=("source.label", "source.events"))
        )
    if not class_by_label:
        findings += _check_event_classes_are_used(inputs, settings)
    findings += report_dropped_events(dropped_events, event_classes)
    return Source("", recordings, findings=findings, validation_issues=issues, dropped_events=dropped_events)


def label_feature_table(source: Source, settings: SourceSettings, task_columns: Collection[str]) -> Source:
    """Apply ``settings.events`` to a feature table whose reader has already applied ``settings.label``.

    Parameters
    ----------
    source : Source
        With ``windows``.
    settings : SourceSettings
    task_columns : collection of str
        If there are any, the table needs no labels.

    Returns
    -------
    Source
    """
    assert source.windows is not None
    if source.windows.rows["label"].isna().all() and not source.validation_issues and not task_columns:
        message = (
            f"The feature table has no 'label' column. Name yours with {format_option('label', 'COLUMN')}, "
            f"or take labels from file names with {format_option('pattern')}."
        )
        issue = ValidationIssue("missing_label_column", message, settings=("source.label", "source.pattern"))
        source = replace(source, validation_issues=[issue])
    return label_windows(
        complete_metadata(source, settings, task_columns), settings.model_copy(update={"label": None})
    )


def label_windows(source: Source, settings: SourceSettings) -> Source:
    """Apply ``settings.label`` and ``settings.events`` to precomputed features.

    Parameters
    ----------
    source : Source
        With ``windows``. It is not modified.
    settings : SourceSettings

    Returns
    -------
    Source
        With the windows that have a label. If there is a validation issue or neither setting is set, the
        windows are unchanged.
    """
    windows = source.windows
    assert windows is not None
    issues = list(source.validation_issues)
    labels = convert_to_text(windows.rows["label"])
    if settings.label:
        if column := find_column(settings.label, windows.rows.columns):
            labels = convert_to_text(windows.rows[column])
        else:
            available_columns = list(windows.rows.dropna(axis="columns", how="all").columns)
            issues.append(make_unknown_label_issue(settings.label, available_columns))
    if settings.events:
        classes, event_issues = resolve_event_classes(Counter(labels.dropna()), settings.events)
        labels = labels.map(classes)
        issues += event_issues
    if not issues and (settings.label or settings.events):
        windows = replace(windows, rows=windows.rows.assign(label=convert_to_categorical(labels)))
        windows = windows.take(np.flatnonzero(labels.notna()))
    return replace(source, windows=windows, findings=list(source.findings), validation_issues=issues)


def _select_declared_trials(
    item: UnlabeledRecording,
    classes: dict[str, str] | None,
    settings: SourceSettings,
    task_columns: Collection[str],
) -> _TrialSelection | None:
    """Select and label the trials, or return None if nothing declares which events are the classes."""
    recording = item.recording
    attributes = {**recording.identity, **item.attributes}
    trials = recording.trials if classes is None else _select_events(recording.trials, classes)
    label_column = _find_label_column(item, settings)
    if settings.label and label_column is None:
        return _TrialSelection(trials.iloc[:0])
    if label_column in trials:
        return _TrialSelection(trials.assign(label=convert_to_text(trials[label_column])))

    has_label_segments = not recording.event_locked and len(trials) > 0
    has_known_trials = (
        classes is not None or item.has_declared_trials or recording.epoch is not None or has_label_segments
    )
    label_attribute = label_column or "label"
    if label_attribute in attributes:
        if not has_known_trials:
            trials = _make_whole_recording_trial(recording)
        label = convert_scalar_to_text(attributes[label_attribute])
        return _TrialSelection(trials.assign(label=label), event_locked=has_known_trials)
    if has_known_trials:
        return _TrialSelection(trials)
    target_columns = find_columns(task_columns, trials.columns)
    if find_columns(task_columns, attributes) and set(target_columns) <= {ALL_TRIALS_COLUMN}:
        return _TrialSelection(_make_whole_recording_trial(recording), event_locked=False)
    if target_columns:
        return _TrialSelection(trials.dropna(subset=target_columns, how="all"))
    return None


def _apply_selection(
    item: UnlabeledRecording, selection: _TrialSelection, task_columns: Collection[str]
) -> tuple[Recording, list[pd.DataFrame]]:
    """Keep the selected trials that have a label or a task value, and list the other events."""
    new_columns = {
        name: value
        for name, value in item.attributes.items()
        if name not in selection.trials and name not in _BUILTIN_COLUMNS
    }
    if not task_columns and DROP_REASON_COLUMN not in selection.trials:
        # These become the recording's identity. A column for them would only be removed again.
        for name in {"subject", "session"}.difference(item.recording.trials.columns):
            new_columns.pop(name, None)
    trials = selection.trials.assign(**new_columns) if new_columns else selection.trials
    target_columns = ["label", *find_columns(task_columns, trials.columns)]
    has_target = np.any([pd.notna(trials[column].array) for column in target_columns], axis=0)
    if not has_target.all():
        trials = trials[has_target]
    kept_trials, dropped_tables = trials, list_unselected_events(item.recording, trials.index)
    if DROP_REASON_COLUMN in trials:
        is_dropped = get_drop_reasons(trials).notna()
        kept_trials = trials[~is_dropped].drop(columns=DROP_REASON_COLUMN)
        dropped_tables.insert(0, trials[is_dropped])
    recording = replace(
        item.recording,
        trials=_split_mixed_label_trials(reset_row_index(kept_trials)),
        event_locked=selection.event_locked and item.recording.event_locked,
    )
    return recording, dropped_tables


def _has_own_labels(item: UnlabeledRecording, settings: SourceSettings) -> bool:
    """Return whether the labels come from an attribute or from ``settings.label``, and not from events."""
    return "label" in item.attributes or _find_label_column(item, settings) is not None


def _list_label_names(inputs: Sequence[UnlabeledRecording], settings: SourceSettings) -> list[str]:
    """List the distinct labels that come from attributes or from ``settings.label``."""
    names: dict[str, None] = {}
    for item in inputs:
        if _has_own_labels(item, settings) and not item.is_label_applied:
            selection = _select_declared_trials(item, None, settings, ())
            names |= dict.fromkeys(selection.trials["label"].dropna() if selection else ())
    return list(names)


def _find_label_column(item: UnlabeledRecording, settings: SourceSettings) -> str | None:
    """Return the column or attribute that ``settings.label`` refers to, if there is one."""
    return "label" if item.is_label_applied else find_column(settings.label, item.columns)


def _make_whole_recording_trial(recording: Recording) -> pd.DataFrame:
    """Create a table with one unlabelled trial that spans ``recording``."""
    return pd.DataFrame(
        {"onset": 0.0, "duration": recording.duration, "label": pd.array([None], "str")},
        index=[_WHOLE_RECORDING_INDEX],
    )


def _select_events(events: pd.DataFrame, classes: dict[str, str]) -> pd.DataFrame:
    """Keep the events that are keys of ``classes``, and replace their names by their classes."""
    names = events["label"].tolist()
    labels = [classes.get(name) for name in names]
    if None in labels:
        events = events.take([index for index, label in enumerate(labels) if label is not None])
    elif labels == names and events["label"].dtype == "str":
        return events
    return events.assign(label=pd.array([label for label in labels if label is not None], "str"))


def _split_mixed_label_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Append the label to a trial number that has several labels, such as a prime's and its target's."""
    if "trial" not in trials:
        return trials
    keys = [column for column in ("subject", "session", "block", "trial") if column in trials]
    is_mixed = trials.groupby(keys, dropna=False)["label"].transform("nunique") > 1
    trial_ids = convert_to_text(trials["trial"])
    return trials.assign(trial=trial_ids.mask(is_mixed, trial_ids + ":" + trials["label"].astype("str")))


def _is_missing_trials(recordings: Sequence[Recording], task_columns: Collection[str]) -> bool:
    """Return whether trials are required but no recording has any."""
    return ALL_TRIALS_COLUMN not in task_columns and all(recording.trials.empty for recording in recordings)


def _check_label_columns(
    inputs: Sequence[UnlabeledRecording],
    recordings: Sequence[Recording],
    settings: SourceSettings,
    task_columns: Collection[str],
) -> list[ValidationIssue]:
    """Report a label column or a required task column that no recording has."""
    columns = list(dict.fromkeys(column for item in inputs for column in item.columns))
    available_columns = [column for column in columns if column not in _BUILTIN_COLUMNS]
    if settings.label and not any(_find_label_column(item, settings) for item in inputs):
        return [make_unknown_label_issue(settings.label, available_columns)]
    if (
        task_columns
        and _is_missing_trials(recordings, task_columns)
        and not find_columns(task_columns, columns)
    ):
        context = f"A task needs '{min(task_columns)}'"
        return [make_unknown_column_issue("unknown_task_column", context, available_columns)]
    return []


def _check_event_classes_are_used(
    inputs: Sequence[UnlabeledRecording], settings: SourceSettings
) -> list[Finding]:
    """Warn if the labels of whole files override the class names in ``settings.events``."""
    has_class_names = any(event != class_name for event, class_name in (settings.events or {}).items())
    if not has_class_names or settings.label or not any("label" in item.attributes for item in inputs):
        return []
    message = (
        f"Each file has its own label, so {format_option('events')} only selects the trials, and its class "
        "names are ignored."
    )
    return [Finding("events", "warning", message, code="event_classes_ignored")]
