"""Writer for feature tables. Reading a written table gives the same windows."""

import logging
from dataclasses import replace
from pathlib import Path

import pandas as pd

from eegfold.containers.schema import METADATA_COLUMNS
from eegfold.containers.windows import Windows
from eegfold.io.columns import INFO_PREFIX
from eegfold.io.tables.feature_metadata import FEATURE_METADATA_KEY, encode_feature_metadata
from eegfold.utils.errors import InputError, translate_write_errors
from eegfold.utils.options import format_option
from eegfold.utils.spreadsheet import escape_formulas
from eegfold.utils.staging import open_staging_directory

logger = logging.getLogger(__name__)


def check_feature_destination(path: Path, source: str = "") -> None:
    """Check that a feature table can be written to ``path``.

    Parameters
    ----------
    path : Path
        The output file.
    source : str, optional
        The path of the source, which is never overwritten.

    Raises
    ------
    InputError
        If the suffix is unsupported, or if the file exists and is not a Parquet table that eegfold wrote.
    """
    if path.suffix.lower() not in (".parquet", ".csv", ".tsv"):
        raise InputError(
            f"Cannot write features to {path}. Set {format_option('out')} to a .parquet, .csv or .tsv file."
        )
    if path.exists() and (path.resolve() == Path(source).resolve() or not has_feature_metadata(path)):
        raise InputError(
            f"{path} exists, and eegfold will not overwrite it. "
            f"Choose another path with {format_option('out')}."
        )


def write_features(windows: Windows, path: Path) -> None:
    """Write windows as a table with one row per window.

    Non-standard metadata columns get the prefix ``info.``, so that they are never read back as features.

    Parameters
    ----------
    windows : Windows
        The features and their metadata.
    path : Path
        A ``.parquet``, ``.csv`` or ``.tsv`` file. Only Parquet stores the feature descriptions, findings and
        quality records.

    Raises
    ------
    InputError
        If `check_feature_destination` rejects ``path``, or the file cannot be written.
    """
    check_feature_destination(path)
    suffix = path.suffix.lower()
    metadata = windows.rows.rename(
        columns=lambda name: name if name in METADATA_COLUMNS else INFO_PREFIX + name
    )
    frame = replace(windows, rows=metadata).to_frame()
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # The file is renamed when it is complete, so an interruption never leaves a partial table.
        with open_staging_directory(path.parent) as staging_directory:
            temporary_path = staging_directory / path.name
            if suffix == ".parquet":
                frame.attrs = {FEATURE_METADATA_KEY: encode_feature_metadata(windows)}
                frame.to_parquet(temporary_path, index=False)
            else:
                separator = "\t" if suffix == ".tsv" else ","
                escape_formulas(frame).to_csv(temporary_path, index=False, sep=separator)
            temporary_path.replace(path)


def has_feature_metadata(path: Path) -> bool:
    """Return whether a file is a Parquet table that ``write_features`` wrote."""
    try:
        return FEATURE_METADATA_KEY in pd.read_parquet(path, columns=[]).attrs
    except OSError, ValueError:
        logger.debug("Cannot read %s as Parquet", path, exc_info=True)
        return False
