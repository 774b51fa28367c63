"""The CSV files that ``predict`` and ``live`` write."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from eegfold.containers.schema import METADATA_COLUMNS, SCORE_PREFIX
from eegfold.streaming.prediction import Prediction
from eegfold.utils.errors import InputError, translate_write_errors
from eegfold.utils.options import format_option
from eegfold.utils.spreadsheet import escape_formulas
from eegfold.utils.staging import open_staging_directory


def get_trials_path(path: Path) -> Path:
    """Return the path of the trial table that accompanies the window table at ``path``."""
    return path.with_stem(f"{path.stem}-trials")


def check_prediction_paths(path: Path, input_paths: Iterable[str | None]) -> None:
    """Check that writing predictions would overwrite nothing but earlier predictions.

    Parameters
    ----------
    path : Path
        The destination of the window table.
    input_paths : iterable of str or None
        The files being read, which are never overwritten.

    Raises
    ------
    InputError
        If ``path`` does not end in ``.csv``, or either table would replace another kind of file.
    """
    _check_csv_suffix(path)
    resolved_inputs = {Path(input_path).expanduser().resolve() for input_path in input_paths if input_path}
    leading_columns_by_path = {
        path: [*METADATA_COLUMNS, "rejected", "predicted"],
        get_trials_path(path): [*METADATA_COLUMNS, "windows", "rejected", "predicted"],
    }
    for table_path, leading_columns in leading_columns_by_path.items():
        with translate_write_errors(table_path):
            if not table_path.exists():
                continue
            if table_path.resolve() in resolved_inputs or not _has_leading_columns(
                table_path, leading_columns
            ):
                raise _make_overwrite_error(table_path)


def write_prediction_tables(path: Path, windows: pd.DataFrame, trials: pd.DataFrame) -> None:
    """Write the window table and the trial table, each atomically.

    Parameters
    ----------
    path : Path
        The destination of the window table. The trial table goes to ``get_trials_path(path)``.
    windows, trials : DataFrame
        The tables of a ``Predictions``.
    """
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_staging_directory(path.parent) as staging_directory:
            temporary_path = staging_directory / "table.tmp"
            for table_path, table in ((get_trials_path(path), trials), (path, windows)):
                if table.empty:
                    # A table from an earlier call would be mistaken for a result of this one.
                    table_path.unlink(missing_ok=True)
                else:
                    escape_formulas(table).to_csv(temporary_path, index=False)
                    temporary_path.replace(table_path)


def check_live_log_path(path: Path) -> None:
    """Check that a new CSV file can be created. A live session cannot be repeated, so none is replaced.

    Parameters
    ----------
    path : Path
        The destination of ``log_predictions``. Its directory is created.

    Raises
    ------
    InputError
        If ``path`` does not end in ``.csv``, exists or cannot be written.
    """
    _check_csv_suffix(path)
    if path.exists():
        raise _make_overwrite_error(path)
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
        path.unlink()


def log_predictions(
    predictions: Iterable[Prediction], path: Path, class_names: Sequence[str]
) -> Iterator[Prediction]:
    """Append each prediction to a new CSV file as it arrives.

    Parameters
    ----------
    predictions : iterable of Prediction
        The result of ``live``.
    path : Path
        The file, which is created at the first prediction.
    class_names : sequence of str
        The classes, in the order of the scores. Empty for a regressor.

    Yields
    ------
    Prediction
        Each prediction, after it was written.
    """
    header = [
        "start",
        "stop",
        "label",
        "rejected",
        "predicted",
        *(SCORE_PREFIX + name for name in class_names),
    ]
    for index, prediction in enumerate(predictions):
        is_first = index == 0
        with (
            translate_write_errors(path),
            path.open("x" if is_first else "a", encoding="utf-8", newline="") as file,
        ):
            writer = csv.writer(file)
            if is_first:
                writer.writerow(header)
            writer.writerow(_format_log_row(prediction))
        yield prediction


def _format_log_row(prediction: Prediction) -> list[object]:
    """Return the cells of one row of the live log. A rejected window has empty scores."""
    is_rejected = prediction.predicted is None
    if prediction.is_regression:
        value = "" if is_rejected else f"{prediction.predicted:.8g}"
        return [prediction.start, prediction.stop, _escape_class_name(prediction.label), is_rejected, value]
    scores = ["" if is_rejected else f"{score:.8g}" for score in prediction.scores.values()]
    label, predicted = _escape_class_name(prediction.label), _escape_class_name(prediction.predicted)
    return [prediction.start, prediction.stop, label, is_rejected, predicted, *scores]


@cache
def _escape_class_name(name: str | None) -> str:
    """Escape ``name`` so that a spreadsheet does not evaluate it as a formula. None becomes empty."""
    return escape_formulas(pd.DataFrame({"name": [name]})).iat[0, 0] if name else ""


def _check_csv_suffix(path: Path) -> None:
    """Raise an ``InputError`` unless ``path`` ends in ``.csv``."""
    if path.suffix.lower() != ".csv":
        raise InputError(
            f"{format_option('out', path)}: predictions are written as CSV, so the name must end in .csv."
        )


def _has_leading_columns(path: Path, columns: list[str]) -> bool:
    """Return whether the header of the CSV file at ``path`` starts with ``columns``."""
    prefix = f"{','.join(columns)},".encode()
    with path.open("rb") as file:
        return file.read(len(prefix)) == prefix


def _make_overwrite_error(path: Path) -> InputError:
    """Create the error for an existing file that must not be replaced."""
    return InputError(
        f"{path} exists, and eegfold will not overwrite it. Choose another path with {format_option('out')}."
    )
