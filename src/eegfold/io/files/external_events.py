"""Application of the events that a manifest or a separate file gives to a recording."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.source import Source
from eegfold.io.events import count_events, mark_dropped_events, split_events
from eegfold.io.signals import load_annotated_signal
from eegfold.utils.text import format_count, format_list


def replace_events(source: Source, events: pd.DataFrame, requested_names: Collection[str]) -> Source:
    """Replace the events of the only recording in ``source`` by those of an event table or manifest."""
    (recording,) = source.recordings
    findings, issues = list(source.findings), list(source.validation_issues)
    events = events.assign(label=events.get("label", np.nan)).astype({"label": "str"})
    trials, annotations = split_events(events, requested_names)
    is_out_of_range = (trials["onset"] < 0) | (trials["onset"] >= recording.duration)
    if is_out_of_range.any():
        message = (
            f"{recording.name} lasts {recording.duration:,.1f} s, so "
            f"{format_count(is_out_of_range.sum(), 'listed event')} "
            f"(at {format_list(trials['onset'][is_out_of_range], 3)}) cannot be used. "
            "Onsets must be seconds from the start of the recording."
        )
        if is_out_of_range.mean() > 0.5:
            issues.append(ValidationIssue("events_out_of_range", message))
        else:
            findings.append(Finding("events", "warning", message, code="events_out_of_range"))
    if n_unknown_onsets := int(events["onset"].isna().sum()):
        event_count = format_count(n_unknown_onsets, "listed event")
        message = f"{recording.name}: {event_count} without an onset cannot be used."
        findings.append(Finding("events", "warning", message, code="unknown_onsets"))
        annotations = annotations.dropna(subset="onset")
        is_out_of_range |= trials["onset"].isna()
    recording = replace(
        recording,
        load=partial(load_annotated_signal, recording.load, annotations)
        if len(annotations)
        else recording.load,
        trials=mark_dropped_events(trials, is_out_of_range, "outside_recording"),
        annotations=pd.concat([recording.annotations, annotations]),
        events=count_events(events),
        event_locked=True,
    )
    return replace(source, recordings=[recording], findings=findings, validation_issues=issues)


def add_annotations(source: Source, annotations: pd.DataFrame) -> Source:
    """Add bad segments and boundaries to the only recording in ``source``, keeping its trials."""
    if annotations.empty:
        return source
    (recording,) = source.recordings
    recording = replace(
        recording,
        load=partial(load_annotated_signal, recording.load, annotations),
        annotations=pd.concat([recording.annotations, annotations]),
        events={**recording.events, **count_events(annotations)},
    )
    return replace(source, recordings=[recording])
