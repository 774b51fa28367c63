"""Saving and loading of result directories. None of the file formats can hold code."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from eegfold.config.loader import build_study, override_settings
from eegfold.config.writer import format_study_toml
from eegfold.containers.findings import Finding
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.quality_migration import migrate_quality
from eegfold.containers.schema import EVALUATION_COLUMNS, IDENTITIES, EvaluationKey
from eegfold.containers.windows import convert_to_categorical
from eegfold.results.migrations import (
    VERSION_1_SETTINGS,
    migrate_analysis_table,
    migrate_finding,
    migrate_run_record,
)
from eegfold.results.records import FORMAT_VERSION, RunRecord
from eegfold.results.results import Results, match_evaluation
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.spreadsheet import escape_formulas, unescape_formulas

RESULT_FILES = (
    *("scores.csv", "predictions.parquet", "tests.csv", "findings.json", "quality.json"),
    *("study.toml", "run.json", "methods.txt"),
)
_FINDINGS_ADAPTER = TypeAdapter(list[Finding])
_QUALITY_ADAPTER = TypeAdapter(list[RecordingQuality])


def save_results(results: Results, directory: Path) -> None:
    """Write the tables and records of a run, without the report.

    Parameters
    ----------
    results : Results
    directory : Path
        An existing directory.
    """
    escape_formulas(results.scores).to_csv(directory / "scores.csv", index=False)
    escape_formulas(results.tests).to_csv(directory / "tests.csv", index=False)
    # Dictionary-encoding the float32 class scores, which rarely repeat, would double the I/O time.
    dictionary_columns = [name for name, dtype in results.predictions.dtypes.items() if dtype != np.float32]
    results.predictions.to_parquet(
        directory / "predictions.parquet", index=False, use_dictionary=dictionary_columns
    )
    (directory / "findings.json").write_bytes(_FINDINGS_ADAPTER.dump_json(results.findings, indent=1))
    (directory / "quality.json").write_bytes(_QUALITY_ADAPTER.dump_json(results.quality))
    study = override_settings(results.study, dict.fromkeys(_get_derived_settings(results.record)))
    (directory / "study.toml").write_text(format_study_toml(study), "utf-8")
    (directory / "run.json").write_text(results.record.model_dump_json(indent=1), "utf-8")
    for name, table in results.analyses.items():
        (directory / "analyses").mkdir(exist_ok=True)
        table.to_parquet(directory / "analyses" / f"{name}.parquet", index=False)


def load_results(folder: str | Path) -> Results:
    """Load the results of an earlier run, of this or any earlier release.

    Parameters
    ----------
    folder : str or Path
        The result directory, which was the run's ``out``.

    Returns
    -------
    Results

    Raises
    ------
    InputError
        If a file is missing or damaged, or was written by a later release.
    """
    return load_partial_results(folder, None)


def load_partial_results(
    directory: str | Path, select_evaluations: Callable[[Results], Collection[EvaluationKey]] | None
) -> Results:
    """Load a result directory with the predictions of only some evaluations.

    Parameters
    ----------
    directory : str or Path
    select_evaluations : callable or None
        Given the results without predictions, returns the keys of the evaluations whose predictions are
        loaded. None loads all.

    Returns
    -------
    Results
    """
    directory = Path(directory)
    results = _load_without_predictions(directory)
    with _translate_read_errors(directory):
        keys = select_evaluations(results) if select_evaluations else None
    with _translate_read_errors(directory / "predictions.parquet") as path:
        return replace(results, predictions=_read_predictions(path, keys))


def _load_without_predictions(directory: Path) -> Results:
    if not (directory / "run.json").is_file():
        raise InputError(
            f"{directory} is not a result directory: it has no run.json. Give the directory that a run "
            f"wrote with {format_option('out')}."
        )
    with _translate_read_errors(directory / "run.json") as path:
        stored_record = json.loads(path.read_bytes())
        version = stored_record["format_version"]
        if version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{directory} has format version {version}, and this eegfold reads versions up to "
                f"{FORMAT_VERSION}. Upgrade eegfold."
            )
        # Version 3 only adds fields, whose defaults describe a version 2 run.
        stored_record = migrate_run_record(stored_record) if version == 1 else stored_record
        record = RunRecord.model_validate(stored_record | {"format_version": FORMAT_VERSION})
    with _translate_read_errors(directory / "findings.json") as path:
        findings = json.loads(path.read_bytes())
        findings = _FINDINGS_ADAPTER.validate_python(
            map(migrate_finding, findings) if version == 1 else findings
        )
    with _translate_read_errors(directory / "quality.json") as path:
        quality = json.loads(path.read_bytes())
        quality = _QUALITY_ADAPTER.validate_python(map(migrate_quality, quality) if version == 1 else quality)
    analyses = {}
    for path in sorted((directory / "analyses").glob("*.parquet")):
        with _translate_read_errors(path):
            table = pd.read_parquet(path)
        analyses[path.stem] = migrate_analysis_table(path.stem, table) if version == 1 else table
    return Results(
        study=build_study(
            file=directory / "study.toml",
            overrides=VERSION_1_SETTINGS if version == 1 else _get_derived_settings(record),
        ),
        record=record,
        scores=_read_csv(directory / "scores.csv"),
        predictions=pd.DataFrame(),
        tests=_read_csv(directory / "tests.csv"),
        findings=findings,
        quality=quality,
        analyses=analyses,
        directory=directory,
    )


def _get_derived_settings(record: RunRecord) -> dict[str, Any]:
    """Return the settings of a search's winner that ``study.toml`` leaves to each candidate's defaults."""
    headline = record.tasks[0].headline
    return headline.search.derived_settings if headline and headline.search else {}


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[Path]:
    """Report an error in the block as a missing or damaged ``path``."""
    try:
        yield path
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = "missing" if isinstance(error, FileNotFoundError) else "damaged"
        raise InputError(f"{path} is {cause}. Restore it, or run the study again.") from error


def _read_predictions(path: Path, keys: Collection[EvaluationKey] | None) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        parts = [file.read()] if keys is None else [file.schema_arrow.empty_table()]
        if keys:
            for row_group in range(file.num_row_groups):
                key_columns = file.read_row_group(row_group, EVALUATION_COLUMNS).to_pandas()
                mask = np.any([match_evaluation(key_columns, key) for key in keys], axis=0)
                if mask.any():
                    parts.append(file.read_row_group(row_group).filter(mask))
    table = pa.concat_tables(parts).to_pandas()
    # Parquet does not preserve the categorical type of a column without values.
    empty_columns = [name for name in IDENTITIES if table[name].isna().all()]
    return table.assign(**{name: convert_to_categorical(table[name]) for name in empty_columns})


def _read_csv(path: Path) -> pd.DataFrame:
    with _translate_read_errors(path):
        dtypes = dict.fromkeys(EVALUATION_COLUMNS, "str")
        table = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""])
        return table.assign(**{name: unescape_formulas(table[name]) for name in EVALUATION_COLUMNS})
