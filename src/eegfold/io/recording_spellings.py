"""Merging of spellings across recordings: in their trials, event names, attributes and identities."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.io.labels import UnlabeledRecording
from eegfold.io.spelling import (
    NameUsage,
    list_text_columns,
    make_spelling_key,
    replace_names,
    resolve_spellings,
)

_Replacements = Mapping[str, dict[str, str]]
"""For each column, the canonical spelling of each variant."""


def merge_recording_spellings(
    inputs: Sequence[UnlabeledRecording], settings: SourceSettings
) -> tuple[list[UnlabeledRecording], list[Finding]]:
    """Give each name one spelling in all recordings, whichever file, table or path it came from.

    Parameters
    ----------
    inputs : sequence of UnlabeledRecording
        They are not modified.
    settings : SourceSettings

    Returns
    -------
    inputs : list of UnlabeledRecording
    findings : list of Finding
    """
    replacements = {}
    findings = []
    for column, usage in _collect_names(inputs).items():
        column_replacements, column_findings = resolve_spellings(usage, column, settings)
        findings += column_findings
        if column_replacements:
            replacements[column] = column_replacements
    return [_apply_replacements(item, replacements) if replacements else item for item in inputs], findings


def _collect_names(inputs: Sequence[UnlabeledRecording]) -> dict[str, NameUsage]:
    """Count the names in each text column and attribute."""
    usage_by_column: dict[str, NameUsage] = defaultdict(NameUsage)
    for item in inputs:
        attributes = {**item.recording.identity, **item.attributes}
        subject = attributes.get("subject")
        group = make_spelling_key(subject) if isinstance(subject, str) else item.recording.name
        for column, name in attributes.items():
            if isinstance(name, str):
                usage_by_column[column].add_name(name, group)
        trials = item.recording.trials
        for column in list_text_columns(trials):
            names = Counter(name for name in trials[column].tolist() if isinstance(name, str))
            for name, count in names.items():
                usage_by_column[column].add_name(name, group, count)
    return usage_by_column


def _apply_replacements(item: UnlabeledRecording, replacements: _Replacements) -> UnlabeledRecording:
    """Copy ``item`` with every variant replaced."""
    recording = item.recording
    columns = {
        column: replace_names(recording.trials[column], replacements[column])
        for column in list_text_columns(recording.trials)
        if column in replacements
    }
    event_counts: Counter[str] = Counter()
    for name, count in recording.events.items():
        event_counts[replacements.get("label", {}).get(name, name)] += count
    recording = replace(
        recording,
        trials=recording.trials.assign(**columns),
        identity=_replace_attributes(recording.identity, replacements),
        events=dict(event_counts),
    )
    return replace(item, recording=recording, attributes=_replace_attributes(item.attributes, replacements))


def _replace_attributes(attributes: Mapping[str, Any], replacements: _Replacements) -> dict[str, Any]:
    """Apply ``replacements`` to the text values of ``attributes``."""
    return {
        column: replacements.get(column, {}).get(value, value) if isinstance(value, str) else value
        for column, value in attributes.items()
    }
