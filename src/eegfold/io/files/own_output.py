"""Recognition of the files that eegfold wrote, so that a directory search does not read them as input."""

import json
import logging
import re
from collections.abc import Collection
from pathlib import Path

from eegfold.containers.schema import METADATA_COLUMNS, SCORE_PREFIX, TARGET_COLUMN
from eegfold.io.tables.writer import has_feature_metadata

logger = logging.getLogger(__name__)

_RESULT_NAMES = (
    "scores.csv",
    "tests.csv",
    "predictions.parquet",
    "methods.txt",
    "analyses",
    "figures",
    "tables",
    "simulated",
)
_PREDICTION_HEADER = re.compile(
    rf"({','.join(METADATA_COLUMNS)}|start,stop,label),(windows,)?rejected,predicted"
    rf"(,\"?{SCORE_PREFIX}|,{TARGET_COLUMN}|,decision|,flag|,interval_low|\r?$)"
)
"""The start of the tables that ``predict`` and ``live`` write."""
_EXTRACTED_COLUMNS = frozenset({"recording", "trial", "start", "stop"})
"""The columns of every feature table that was computed from recordings."""
_N_HEADER_BYTES = 512


def list_result_paths(directory: Path, file_names: Collection[str], *, keep_simulated: bool) -> set[Path]:
    """List the files or subdirectories of a result directory that a run wrote.

    Parameters
    ----------
    directory : Path
    file_names : collection of str
        The names of the files in ``directory``.
    keep_simulated : bool
        Whether to omit the recordings of the demo from the result.

    Returns
    -------
    set of Path
        Empty if ``directory`` holds no results. The user's own files in it are not listed.
    """
    if "run.json" not in file_names or not {"study.toml", "predictions.parquet"} & set(file_names):
        return set()
    try:
        names = [str(name) for name in json.loads((directory / ".eegfold" / "written.json").read_bytes())]
    except OSError, ValueError, TypeError:  # Copies of a directory often lack its hidden files.
        logger.debug("Cannot read the index of %s", directory, exc_info=True)
        names = list(_RESULT_NAMES)
    return {directory / name for name in names if not (keep_simulated and name.startswith("simulated"))}


def is_prediction_table(path: Path) -> bool:
    """Return whether ``path`` has the header of a table that ``predict`` or ``live`` writes."""
    return bool(_PREDICTION_HEADER.match(",".join(read_leading_columns(path))))


def is_feature_export(path: Path) -> bool:
    """Return whether ``path`` has eegfold's Parquet metadata, or the header of features from recordings."""
    if path.suffix.lower() == ".parquet":
        return has_feature_metadata(path)
    return has_export_layout(path) and _EXTRACTED_COLUMNS.issubset(read_leading_columns(path))


def has_export_layout(path: Path) -> bool:
    """Return whether ``write_features`` could have written ``path``, as a user could have too."""
    if path.suffix.lower() == ".parquet":
        return has_feature_metadata(path)
    columns = read_leading_columns(path)
    metadata_columns = [name for name in METADATA_COLUMNS if name in columns]
    return bool(metadata_columns) and columns[: len(metadata_columns)] == metadata_columns


def read_leading_columns(path: Path) -> list[str]:
    """Split the start of the first line of a CSV or TSV file. Any other file gives an empty list."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return []
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return re.split(r"[,;\t]", file.readline(_N_HEADER_BYTES).rstrip())
    except OSError:
        # The caller then reads the file as a table, which reports the cause.
        logger.debug("Cannot open %s", path, exc_info=True)
        return []
