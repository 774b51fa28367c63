"""Removal of the files whose contents, once read, prove to repeat those of other files."""

import filecmp
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from math import isclose
from pathlib import Path

import numpy as np
import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.containers.windows import Windows
from eegfold.io.files.companions import parse_recording_stem
from eegfold.io.files.file_contents import FileContents
from eegfold.io.files.own_output import has_export_layout
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

logger = logging.getLogger(__name__)

_MAX_PADDING_SECONDS = 1.0
"""An export to EDF fills its last data record."""
_MIN_COPY_CORRELATION = 0.99


def drop_fif_continuations(files: list[FileContents]) -> list[FileContents]:
    """Drop the later parts of split FIF recordings, which MNE reads together with the first part."""
    continuation_paths: set[Path] = set()
    for file in files:
        if ".fif" in file.entry.name.lower():
            continuation_paths.update(path for path in file.paths if path != file.paths[0])
    return [file for file in files if file.entry.path not in continuation_paths]


def drop_converted_copies(files: list[FileContents]) -> tuple[list[FileContents], list[Finding]]:
    """Keep one file of each recording that is stored in several formats, such as ``a.vhdr`` and ``a.set``.

    Parameters
    ----------
    files : list of FileContents
        Only those with one directory and name are compared.

    Returns
    -------
    files : list of FileContents
        Of each set of copies, the one with the most events.
    findings : list of Finding
    """
    files_by_stem = defaultdict(list)
    for file in files:
        if len(file.source.recordings) == 1:
            path = file.entry.path
            files_by_stem[path.parent, parse_recording_stem(path)].append(file)
    originals: dict[FileContents, FileContents] = {}
    for group in files_by_stem.values():
        first_file, *other_files = sorted(group, key=lambda file: -len(file.source.recordings[0].trials))
        for file in other_files:
            if _has_same_samples(first_file.source.recordings[0], file.source.recordings[0]):
                originals[file] = first_file
    if not originals:
        return files, []
    pairs = (f"{copy.entry.name} (of {original.entry.path.name})" for copy, original in originals.items())
    message = (
        f"Not read as recordings of their own: the copies in another format {format_list(pairs, 3)}. "
        f"Select a format with {format_option('pattern')}."
    )
    finding = Finding("files", "info", message, code="converted_copies_ignored")
    return [file for file in files if file not in originals], [finding]


def drop_derived_feature_files(files: list[FileContents]) -> tuple[list[FileContents], list[Finding]]:
    """Drop each feature table that has eegfold's layout and only repeats rows of the other tables.

    A CSV file cannot record that eegfold wrote it, and a source may consist of eegfold's own tables.

    Parameters
    ----------
    files : list of FileContents

    Returns
    -------
    files : list of FileContents
    findings : list of Finding
    """
    tables = {file: file.source.windows for file in files if file.source.windows is not None}
    candidates = [file for file in tables if len(tables) > 1 and has_export_layout(file.entry.path)]
    if not candidates:
        return files, []
    feature_names = sorted(set.intersection(*(set(table.columns["name"]) for table in tables.values())))
    if not feature_names:
        return files, []
    row_hashes = {file: _hash_rows(table, feature_names) for file, table in tables.items()}
    subjects = {file: _list_subjects(table, file) for file, table in tables.items()}
    hash_counts = Counter(value for values in row_hashes.values() for value in values)
    subject_counts = Counter(name for names in subjects.values() for name in names)

    derived_files = []
    # Where tables repeat each other, the output is the newer one.
    for file in sorted(candidates, key=lambda file: file.entry.path.stat().st_mtime_ns, reverse=True):
        declared_subjects = set(tables[file].rows["subject"].dropna())
        # Equal rows under another subject are an error in the data, which the audit must see.
        has_other_subjects = subject_counts.total() > len(subjects[file])
        if has_other_subjects and not (
            declared_subjects and _are_repeated(declared_subjects, subject_counts)
        ):
            continue
        is_mostly_distinct = 2 * len(row_hashes[file]) > len(tables[file])
        if (
            is_mostly_distinct
            and _are_repeated(row_hashes[file], hash_counts)
            and not _has_copy(file, tables)
        ):
            hash_counts.subtract(row_hashes[file])
            subject_counts.subtract(subjects[file])
            derived_files.append(file)
    findings = report_ignored_output([file.entry.name for file in derived_files])
    return [file for file in files if file not in derived_files], findings


def report_ignored_output(names: list[str]) -> list[Finding]:
    """Create the note that the feature tables ``names`` were skipped, if there are any."""
    if not names:
        return []
    message = (
        f"Skipped feature tables that eegfold wrote, or that only repeat other tables: "
        f"{format_list(names, 3)}. To read one, give it as the source."
    )
    return [Finding("files", "info", message, code="own_output_ignored")]


def _has_copy(file: FileContents, files: Iterable[FileContents]) -> bool:
    """Return whether another file has the same bytes but other attributes, which the reader reports."""
    return any(
        other.entry.attributes != file.entry.attributes
        and filecmp.cmp(file.entry.path, other.entry.path, shallow=False)
        for other in files
    )


def _hash_rows(windows: Windows, feature_names: list[str]) -> set[int]:
    """Hash each row of the features ``feature_names``."""
    features = pd.DataFrame(windows.features, columns=windows.columns["name"], copy=False)
    return set(pd.util.hash_pandas_object(features[feature_names], index=False).tolist())


def _list_subjects(windows: Windows, file: FileContents) -> set[str]:
    """List the subjects in a feature table and in its path."""
    return {*windows.rows["subject"].dropna(), *filter(None, [file.entry.attributes.get("subject")])}


def _are_repeated[Key](keys: Iterable[Key], file_counts: Counter[Key]) -> bool:
    """Return whether each of ``keys`` occurs in more than one file."""
    return all(file_counts[key] > 1 for key in keys)


def _has_same_samples(first: Recording, second: Recording) -> bool:
    """Return whether two recordings hold one signal, apart from its scale and rounding."""
    channels = [name for name in first.channels if name in second.channels]
    if not (
        channels
        and isclose(first.sfreq, second.sfreq, rel_tol=1e-3)
        and abs(first.duration - second.duration) <= _MAX_PADDING_SECONDS
    ):
        return False
    try:
        signals = [first.load(), second.load()]
    except InputError:  # The run reports the cause when it loads the samples.
        logger.debug("Cannot compare %s with %s", first.name, second.name, exc_info=True)
        return False
    n_samples = min(signal.data.shape[1] for signal in signals)
    n_equal_channels = 0
    for name in channels:
        # Differences remove the drifts, which may correlate by chance.
        differences = [np.diff(signal.data[signal.channels.index(name), :n_samples]) for signal in signals]
        if all(values.size > 1 and np.ptp(values) for values in differences):
            n_equal_channels += bool(np.corrcoef(np.stack(differences)).min() > _MIN_COPY_CORRELATION)
    return 2 * n_equal_channels > len(channels)
