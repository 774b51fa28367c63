"""Dispatch of a source to its reader, and joining of several data sets into one source."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.containers.source import Source
from eegfold.containers.windows import Windows, convert_to_categorical, normalize_metadata
from eegfold.datasets.registry import is_moabb_source, read_dataset
from eegfold.io.channels import apply_channel_settings
from eegfold.io.files.reader import read_files
from eegfold.io.labels import UnlabeledRecording, label_recordings, label_windows
from eegfold.io.memory import check_no_array_arguments, read_in_memory
from eegfold.io.paths import resolve_source_path
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_command
from eegfold.utils.text import format_count, format_list


def read_source(
    source: Any,
    settings: SourceSettings,
    *,
    rows: Any = None,
    channels: Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    task_columns: Collection[str] = (),
) -> Source:
    """Read any supported source without modifying it.

    Parameters
    ----------
    source : path-like, str, ndarray, DataFrame or MNE objects
        A string is a path or ``moabb:NAME``. An array has shape (n_windows, n_features) or
        (n_trials, n_channels, n_samples).
    settings : SourceSettings
    rows : DataFrame or dict, optional
        For an array, the label and identities along its first axis.
    channels : sequence of str, optional
        For an array, the names along its second axis.
    features : sequence of str, optional
        The feature sets that will be requested. They determine whether a public data set is read as
        signals or as its released features.
    task_columns : collection of str
        The columns from which tasks derive labels. They are never features, and a trial with a value in
        one of them needs no label.

    Returns
    -------
    Source
        Problems that would prevent a run, but not reading, are in its ``validation_issues``.

    Raises
    ------
    InputError
        If the source cannot be read at all.
    """
    if not isinstance(source, str | os.PathLike):
        return read_in_memory(source, settings, rows=rows, channels=channels, task_columns=task_columns)
    check_no_array_arguments(rows, channels)
    location = os.fspath(source)
    if not is_moabb_source(location):
        location = str(resolve_source_path(location))
    dataset = read_dataset(location, settings, features)
    if dataset is not None:
        return _apply_settings_to_dataset(dataset, settings)
    return read_files(Path(location), settings, task_columns)


def join_datasets(sources: dict[str, Source]) -> Source:
    """Join several sources, each as one value of the ``dataset`` identity.

    Stimuli are prefixed with the data set's name, so that equal stimulus numbers stay distinct.

    Parameters
    ----------
    sources : dict of str to Source
        The sources by data set name.

    Returns
    -------
    Source
        Feature tables are restricted to the features that all of them have.

    Raises
    ------
    InputError
        If feature tables are mixed with recordings, or the tables have no feature in common.
    """
    tables = {name: source.windows for name, source in sources.items() if source.windows is not None}
    if tables and len(tables) < len(sources):
        recordings_name = next(name for name in sources if name not in tables)
        raise InputError(
            f"Data set '{next(iter(tables))}' holds features, but '{recordings_name}' holds recordings. "
            f"Convert those to a feature table with {format_command('features')}, and give the table instead."
        )
    joined = Source(
        "; ".join(f"{name}: {source.description}" for name, source in sources.items()),
        windows=_join_feature_tables(tables) if tables else None,
    )
    for name, source in sources.items():
        joined.recordings.extend(_assign_dataset(recording, name) for recording in source.recordings)
        joined.dropped_events.extend(table.assign(dataset=name) for table in source.dropped_events)
        joined.hashes.update({f"{name}/{file}": digest for file, digest in source.hashes.items()})
        joined.findings.extend(
            replace(finding, message=f"{name}: {finding.message}") for finding in source.findings
        )
        joined.validation_issues.extend(
            replace(issue, message=f"Data set '{name}': {issue.message}")
            for issue in source.validation_issues
        )
    return joined


def _apply_settings_to_dataset(dataset: Source, settings: SourceSettings) -> Source:
    """Apply the user's selection of classes and channels to a public data set."""
    if dataset.windows is not None:
        return label_windows(dataset, settings)
    recordings, issues = dataset.recordings, list(dataset.validation_issues)
    has_file_events = any(recording.annotations is not None for recording in recordings)
    if settings.label or settings.events or has_file_events:
        inputs = [UnlabeledRecording(recording, has_declared_trials=True) for recording in recordings]
        labeled = label_recordings(inputs, settings)
        recordings = [
            recording for recording in labeled.recordings if len(recording.trials)
        ] or labeled.recordings
        issues += labeled.validation_issues
        findings = [*dataset.findings, *labeled.findings]
        dataset = replace(dataset, findings=findings, dropped_events=labeled.dropped_events)
    recordings, channel_issues = apply_channel_settings(recordings, settings)
    return replace(dataset, recordings=recordings, validation_issues=[*issues, *channel_issues])


def _prefix_stimuli(table: pd.DataFrame, dataset: str) -> pd.DataFrame:
    """Prefix the ``stimulus`` column, if there is one, with the name of the data set."""
    if "stimulus" not in table:
        return table
    stimuli = pd.Series(convert_to_categorical(table["stimulus"]), table.index).astype("str")
    return table.assign(stimulus=f"{dataset}/" + stimuli)


def _assign_dataset(recording: Recording, dataset: str) -> Recording:
    """Set the ``dataset`` identity of ``recording``, and prefix its name and stimuli."""
    return replace(
        recording,
        name=f"{dataset}/{recording.name}",
        identity={**recording.identity, "dataset": dataset},
        trials=_prefix_stimuli(recording.trials, dataset).drop(columns="dataset", errors="ignore"),
    )


def _join_feature_tables(tables: dict[str, Windows]) -> Windows:
    """Concatenate the tables, keeping their common features in the order of the first table."""
    feature_names = {dataset: pd.Index(windows.columns["name"]) for dataset, windows in tables.items()}
    first_columns = next(iter(tables.values())).columns
    is_common = np.all([first_columns["name"].isin(names) for names in feature_names.values()], axis=0)
    columns = first_columns[is_common].reset_index(drop=True)
    if columns.empty:
        examples = "; ".join(
            f"'{dataset}' has {format_list(names, 3)}" for dataset, names in feature_names.items()
        )
        raise InputError(
            f"The data sets share no feature: {examples}. Give the same features the same names."
        )
    findings = [finding for windows in tables.values() for finding in windows.findings]
    if any(len(names) > len(columns) for names in feature_names.values()):
        message = (
            f"The {format_count(len(columns), 'feature')} that every data set has are used; the others are "
            "excluded."
        )
        findings.append(Finding("channels", "info", message, code="common_features_only"))
    feature_blocks, metadata_blocks = [], []
    for dataset, windows in tables.items():
        feature_blocks.append(windows.features[:, feature_names[dataset].get_indexer(columns["name"])])
        metadata_blocks.append(_prefix_stimuli(windows.rows, dataset).assign(dataset=dataset))
    return Windows(
        features=np.concatenate(feature_blocks),
        rows=normalize_metadata(pd.concat(metadata_blocks)),
        columns=columns,
        channels=tuple(columns["channel"].dropna().unique()),
        findings=findings,
        quality=[quality for windows in tables.values() for quality in windows.quality],
    )
