"""Concatenation of a feature table that is stored in several files."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.containers.schema import IDENTITIES, NESTED_IDENTITIES
from eegfold.containers.source import Source
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.io.assembly import make_duplicate_finding
from eegfold.io.columns import convert_roles_to_text, convert_scalar_to_text, find_column
from eegfold.io.files.discovery import FileEntry
from eegfold.io.labels import label_feature_table
from eegfold.io.spelling import merge_table_spellings
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

FeatureFile = tuple[FileEntry, Windows]


def join_feature_files(
    source: Source, files: Sequence[FeatureFile], settings: SourceSettings, task_columns: Collection[str]
) -> Source:
    """Concatenate feature files, matching features by name and adding each file's attributes.

    Parameters
    ----------
    source : Source
        The reader's description, hashes, findings and validation issues.
    files : sequence of (FileEntry, Windows)
    settings : SourceSettings
    task_columns : collection of str
        The columns from which tasks derive labels.

    Returns
    -------
    Source
        ``source`` with the labelled windows of all distinct files.

    Raises
    ------
    InputError
        If the files have different features.
    """
    files, findings = _drop_duplicate_files(files, source.hashes)
    first_entry, windows = files[0]
    if len(files) > 1 or first_entry.attributes:
        tables = {entry.name: _add_attributes(part.rows, entry, settings) for entry, part in files}
        metadata = convert_roles_to_text(pd.concat(tables))
        metadata, spelling_findings = merge_table_spellings(metadata, settings, is_whole_source=False)
        findings += spelling_findings
        if len(files) > 1:
            metadata, identity_findings = _assign_recordings(metadata)
            findings += identity_findings
        windows = replace(
            windows,
            features=np.concatenate([_align_features(file, reference=files[0]) for file in files]),
            rows=normalize_metadata(metadata),
            findings=list(dict.fromkeys(finding for _, part in files for finding in part.findings)),
            quality=[quality for _, part in files for quality in part.quality],
        )
    source = replace(source, windows=windows, findings=[*source.findings, *findings])
    return label_feature_table(source, settings, task_columns)


def _drop_duplicate_files(
    files: Sequence[FeatureFile], hashes: dict[str, str]
) -> tuple[list[FeatureFile], list[Finding]]:
    """Keep the first file with each hash, and report the others."""
    unique_files, findings = [], []
    originals: dict[str, FileEntry] = {}
    for entry, windows in files:
        original = originals.setdefault(hashes[entry.name], entry)
        if original is entry:
            unique_files.append((entry, windows))
            continue
        conflicts = [
            f"{key}s"
            for key in ("subject", "label")
            if original.attributes.get(key) != entry.attributes.get(key)
        ]
        findings.append(make_duplicate_finding(original.name, [entry.name], conflicts))
    return unique_files, findings


def _add_attributes(metadata: pd.DataFrame, entry: FileEntry, settings: SourceSettings) -> pd.DataFrame:
    """Add the file's label and attributes to its metadata. Other columns that vary in the file are kept."""
    metadata = metadata.astype(dict.fromkeys([*IDENTITIES, "label"], "str"))
    for name, value in entry.attributes.items():
        if name != "label" and (name not in metadata or metadata[name].nunique() <= 1):
            metadata[name] = value
    if label_attribute := find_column(settings.label or "label", entry.attributes):
        metadata["label"] = convert_scalar_to_text(entry.attributes[label_attribute])
    return metadata


def _assign_recordings(metadata: pd.DataFrame) -> tuple[pd.DataFrame, list[Finding]]:
    """Make each file a recording, unless that would split a trial, as train.csv and test.csv might.

    The first index level of ``metadata`` holds the file names.
    """
    file_names = pd.Series(metadata.index.get_level_values(0))
    metadata = metadata.reset_index(drop=True)
    keys = list(NESTED_IDENTITIES)
    trial_rows = (
        metadata[keys].assign(file=file_names, label=metadata["label"]).dropna(subset=["subject", "trial"])
    )
    multi_file_trials = trial_rows.groupby(keys, dropna=False).nunique().query("file > 1")
    if len(multi_file_trials) and (multi_file_trials["label"] <= 1).all():
        message = (
            "Some trials have the same subject, number and label in several files, and each is kept together "
            "as one trial. If the files are different recordings, add {recording} or {session} to "
            f"{format_option('pattern')}."
        )
        return metadata, [Finding("identity", "warning", message, code="trials_span_files")]
    has_no_recording = metadata["recording"].isna()
    metadata = metadata.assign(
        recording=metadata["recording"].fillna(file_names),
        block=metadata["block"].mask(has_no_recording, file_names + "/" + metadata["block"]),
    )
    return metadata, []


def _align_features(file: FeatureFile, reference: FeatureFile) -> NDArray[np.float32]:
    """Return the features of ``file`` in the column order of ``reference``, ignoring letter case."""
    entry, windows = file
    reference_entry, reference_windows = reference
    names = pd.Index(windows.columns["name"]).str.lower()
    expected_names = pd.Index(reference_windows.columns["name"]).str.lower()
    if names.equals(expected_names):
        return windows.features
    unmatched_names = names.symmetric_difference(expected_names)
    if len(unmatched_names) or names.has_duplicates:
        raise InputError(
            f"{entry.name} and {reference_entry.name} have different features: "
            f"{format_list(unmatched_names)}. "
            f"Give them the same columns, or select files with {format_option('pattern')}."
        )
    return windows.features[:, names.get_indexer(expected_names)]
