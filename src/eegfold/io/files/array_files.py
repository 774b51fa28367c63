"""The choice between array files and the other files of a directory."""

from collections.abc import Sequence
from pathlib import Path

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.io.arrays.variables import find_sibling_files
from eegfold.io.files.own_output import is_feature_export, read_leading_columns
from eegfold.io.formats.registry import find_format
from eegfold.io.tables.feature_names import parse_feature_name
from eegfold.io.tables.loader import is_table_file
from eegfold.utils.channels import find_standard_name
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

_MAX_NAME_LIST_BYTES = 2048
"""A smaller table that starts with channel names may only list those of an array."""


def find_unused_arrays(paths: Sequence[Path], settings: SourceSettings) -> tuple[set[Path], list[Finding]]:
    """Find the array files that are not recordings.

    Beside recordings in a dedicated format, tables of EEG or larger tables, arrays hold logs or results.

    Parameters
    ----------
    paths : sequence of Path
        The files that a search found.
    settings : SourceSettings

    Returns
    -------
    unused_paths : set of Path
        All array files, or else those that hold the labels or channel names of another.
    findings : list of Finding
    """
    formats = {path: file_format for path in paths if (file_format := find_format(path))}
    arrays = [path for path, file_format in formats.items() if file_format.is_array]
    if not arrays:
        return set(), []
    tables = [path for path in paths if is_table_file(path) and not is_feature_export(path)]
    has_eeg_tables = _sum_sizes(tables) > _sum_sizes(arrays) or any(map(_has_eeg_columns, tables))
    if len(arrays) == len(formats) and not has_eeg_tables:
        return {sibling for path in arrays for sibling in find_sibling_files(path, settings).values()}, []
    message = (
        f"Array files next to other data were not read: {format_list((path.name for path in arrays), 3)}. "
        f"Use {format_option('pattern')} to read them."
    )
    return set(arrays), [Finding("files", "info", message, code="arrays_ignored")]


def _sum_sizes(paths: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.exists())


def _has_eeg_columns(path: Path) -> bool:
    """Return whether the header of a table names several electrode sites or EEG features."""
    names = [name.strip('" ') for name in read_leading_columns(path)]
    n_eeg_columns = sum(bool(find_standard_name(name) or parse_feature_name(name)) for name in names)
    return n_eeg_columns > 1 and path.stat().st_size > _MAX_NAME_LIST_BYTES
