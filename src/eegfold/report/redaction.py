"""The copy of the results that the report shows: without absolute paths and, on request, without names."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath

import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.config.study import PATH_KEYS, Study
from eegfold.containers.redaction import (
    NameFilter,
    list_name_variants,
    map_column,
    map_strings,
    withhold_message,
)
from eegfold.containers.windows import convert_to_categorical
from eegfold.report.dataset import is_simulated
from eegfold.results.results import Results
from eegfold.utils.digests import compute_digest

PSEUDONYMS_FILE = "pseudonyms.csv"
"""The key to an anonymised report. The report does not link to it."""

type Pseudonyms = dict[str, dict[str, str]]
"""The pseudonym of each name, by identity."""

_HINT = "The details may name files or people, so they are only in findings.json."


def assign_pseudonyms(results: Results) -> Pseudonyms:
    """Number the subjects, sessions and files of a run, in an order that the report does not reveal."""
    tables = [results.predictions, *results.analyses.values()]
    names: dict[str, set[str]] = {"subject": set(), "session": set(), "recording": set()}
    for identity, values in names.items():
        for table in tables:
            if identity in table:
                values.update(map(str, table[identity].dropna().unique()))
            if "row_name" in table:
                values.update(table.loc[table["row_identity"] == identity, "row_name"].dropna())
    names["recording"].update(results.record.input_hashes, (item.recording for item in results.quality))
    # is_simulated reads the prefix of the file names.
    file_prefix = "simulated-file" if is_simulated(results) else "file"
    prefixes = {"subject": "anon", "session": "session", "recording": file_prefix}
    salt = compute_digest(sorted(results.record.input_hashes.values()), sorted(names["subject"]))
    return {
        identity: {
            name: f"{prefixes[identity]}-{number:0{len(str(len(values)))}}"
            for number, name in enumerate(sorted(values, key=lambda name: compute_digest(salt, name)), 1)
        }
        for identity, values in names.items()
    }


def tabulate_pseudonyms(pseudonyms: Pseudonyms) -> pd.DataFrame:
    """Make the table of ``PSEUDONYMS_FILE``."""
    rows = [(identity, new, old) for identity, names in pseudonyms.items() for old, new in names.items()]
    return pd.DataFrame(rows, columns=["identity", "pseudonym", "name"])


def redact_results(results: Results, pseudonyms: Pseudonyms | None = None) -> Results:
    """Copy ``results`` without absolute paths.

    Parameters
    ----------
    results : Results
    pseudonyms : dict, optional
        From `assign_pseudonyms`. If given, the names of subjects, sessions and files are replaced too.

    Returns
    -------
    Results
    """
    sources = [results.study.source, *results.study.datasets.values()]
    paths = [getattr(source, key) or "" for source in sources for key in PATH_KEYS]
    paths = [path for path in paths if PurePath(path).is_absolute()]
    if pseudonyms is None:
        recordings = {*results.predictions["recording"].dropna().unique(), *results.record.input_hashes}
        recordings.update(quality.recording for quality in results.quality)
        replacements = {path: PurePath(path).name for path in paths}
        replacements |= _make_paths_relative(name for name in recordings if PurePath(name).is_absolute())
    else:
        files = pseudonyms["recording"]
        replacements = dict.fromkeys(paths, "[path]")
        replacements |= {variant: files[name] for variant, name in list_name_variants(files).items()}
        replacements |= pseudonyms["session"] | pseudonyms["subject"]
        # A session such as "pre" or a subject such as "P10" may also be a class or a channel.
        classes = {name for task in results.record.tasks for name in task.classes} - {*pseudonyms["subject"]}
        for name in (*results.record.channels, *classes):
            replacements.pop(name, None)
        results = _replace_identities(results, pseudonyms)
    redacted = map_strings(results, NameFilter(replacements).filter_text)
    # The description of the source names its format, by which published scores are matched.
    return replace(redacted, record=redacted.record.model_copy(update={"source": results.record.source}))


def _make_paths_relative(paths: Iterable[str]) -> dict[str, str]:
    """Map absolute ``paths`` to their part below the common directory, which keeps them distinct."""
    parts = {path: PurePath(path).parts for path in paths}
    levels = zip(*(items[:-1] for items in parts.values()), strict=False)
    n_common = max(len(list(takewhile(lambda names: len(set(names)) == 1, levels))), 1)
    return {path: "/".join(items[n_common:]) for path, items in parts.items()}


def _replace_identities(results: Results, pseudonyms: Pseudonyms) -> Results:
    """Replace the names in the fields that hold nothing else. Unlike in text, numbers are replaced here."""
    files, record = pseudonyms["recording"], results.record
    findings = [withhold_message(finding, _HINT) for finding in results.findings]
    messages = {old.message: new.message for old, new in zip(results.findings, findings, strict=True)}
    tasks = [map_strings(task, lambda text: messages.get(text, text)) for task in record.tasks]
    hashes = {files[name]: digest for name, digest in record.input_hashes.items()}
    quality = [item.model_copy(update={"recording": files[item.recording]}) for item in results.quality]
    return replace(
        results,
        study=_remove_file_settings(results.study, files),
        record=record.model_copy(update={"tasks": tasks, "input_hashes": hashes}),
        findings=findings,
        quality=sorted(quality, key=lambda item: item.recording),
        predictions=_replace_columns(results.predictions, pseudonyms),
        analyses={name: _replace_columns(table, pseudonyms) for name, table in results.analyses.items()},
    )


def _replace_columns(table: pd.DataFrame, pseudonyms: Pseudonyms) -> pd.DataFrame:
    """Replace the identity columns of ``table``, whose categories are then in the order of the pseudonyms."""
    columns = {
        identity: convert_to_categorical(table[identity].astype("str").map(names))
        for identity, names in pseudonyms.items()
        if identity in table
    }
    if "trial" in table:  # A trial's name is prefixed with its subject and recording.
        numbers = {name: str(number) for number, name in enumerate(table["trial"].dropna().unique(), 1)}
        columns["trial"] = map_column(table["trial"], lambda name: numbers.get(name, ""))
    if "row_name" in table:
        pairs = zip(table["row_identity"], table["row_name"], strict=True)
        columns["row_name"] = pd.array([pseudonyms[identity].get(name) for identity, name in pairs], "str")
    return table.assign(**columns)


def _remove_file_settings(study: Study, files: dict[str, str]) -> Study:
    """Remove the settings that locate the data, and rename the per-recording overrides."""

    def remove_locations(source: SourceSettings) -> SourceSettings:
        return source.model_copy(update=dict.fromkeys((*PATH_KEYS, "pattern", "stream", "variable")))

    overrides = {
        files.get(name, f"override-{number}"): value
        for number, (name, value) in enumerate(study.cleaning.recordings.items(), 1)
    }
    sections = {
        "source": remove_locations(study.source),
        "datasets": {name: remove_locations(source) for name, source in study.datasets.items()},
        "cleaning": study.cleaning.model_copy(update={"recordings": overrides}),
    }
    return study.model_copy(update=sections)
