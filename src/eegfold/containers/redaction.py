"""Removal of paths and names from what is shared: model files and reports."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import pandas as pd
from pydantic import BaseModel

from eegfold.containers.findings import Finding

_ABSOLUTE_DIRECTORY = re.compile(
    r"""(?<![^\s'"(\[=@,])(?:~?/|[A-Za-z]:[\\/]+|\\\\)(?:[^\s/\\'"]+[/\\]+)+(?=[\w.*{])"""
)
_KEYWORD = re.compile(r"[a-z_:-]*")
"""A whole string of this form, such as a protocol, a role or a column name, is never treated as a name."""
_TOKEN = re.compile(r"[^\W_]+")
_MIN_NAME_LENGTH = 3
_MIN_NUMBER_LENGTH = 5

# These findings quote files and subjects that were not read or not scored, so no list of names covers them.
_IDENTIFYING_KINDS = {
    "columns",
    "duplicate",
    "events",
    "files",
    "gaps",
    "identity",
    "sfreq",
    "source",
    "units",
}
_IDENTIFYING_CODES = {"subjects_excluded", "electrode_positions_unusable"}
_ANONYMOUS_DETAILS = ("task", "protocol", "identity", "blocks_conclusion", "summary")


class NameFilter:
    """Replaces known names in text, and reduces absolute paths to their last component.

    Numbers of up to four digits and names of up to two characters are not replaced, because in text they
    look like counts and words. `withhold_message` covers the findings that quote them.

    Parameters
    ----------
    replacements : mapping of str to str
        The replacement of each name. A name matches wherever no letter or digit adjoins it.
    """

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._replacements = {
            name: replacement
            for name, replacement in replacements.items()
            if len(name) >= (_MIN_NUMBER_LENGTH if name.isdigit() else _MIN_NAME_LENGTH)
            and _TOKEN.search(name)
        }
        # Indexing by the first token keeps the time per text independent of the number of names.
        self._names_by_token: dict[str, list[str]] = {}
        for name in sorted(self._replacements, key=len, reverse=True):
            self._names_by_token.setdefault(_TOKEN.findall(name)[0], []).append(name)

    def filter_text(self, text: str) -> str:
        """Return ``text`` without the known names and without absolute paths."""
        if _KEYWORD.fullmatch(text):
            return text
        tokens = self._names_by_token.keys() & _TOKEN.findall(text)
        if names := [name for token in tokens for name in self._names_by_token[token] if name in text]:
            alternatives = "|".join(
                re.escape(name) + (r"(?![^\W_])" if name[-1].isalnum() else "")
                for name in sorted(names, key=len, reverse=True)
            )
            text = re.sub(rf"(?<![^\W_])(?:{alternatives})", lambda match: self._replacements[match[0]], text)
        return _ABSOLUTE_DIRECTORY.sub("", text)


def list_name_variants(file_names: Iterable[str]) -> dict[str, str]:
    """Map each of ``file_names``, and its last component, to that file name."""
    file_names = list(file_names)
    return {re.split(r"[/\\]", name)[-1]: name for name in file_names} | {name: name for name in file_names}


def withhold_message(finding: Finding, hint: str) -> Finding:
    """Reduce a finding to its code if its message may quote names that a `NameFilter` does not know.

    Parameters
    ----------
    finding : Finding
    hint : str
        A sentence that says where the complete message is.

    Returns
    -------
    Finding
    """
    if finding.kind not in _IDENTIFYING_KINDS and finding.code not in _IDENTIFYING_CODES:
        return finding
    summary = finding.details.get("summary") or f"{finding.code.replace('_', ' ').capitalize()}."
    return replace(restrict_details(finding), message=f"{summary} {hint}")


def restrict_details(finding: Finding) -> Finding:
    """Keep only those ``details`` of ``finding`` that describe the design, and never the data."""
    details = {key: finding.details[key] for key in _ANONYMOUS_DETAILS if key in finding.details}
    return replace(finding, details=details)


def map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    """Copy ``value`` with ``transform`` applied to every string in it, including keys and column names.

    Parameters
    ----------
    value : object
        Any nesting of pydantic models, dataclasses, DataFrames, dicts, lists and tuples.
    transform : callable

    Returns
    -------
    object
        Of the same type as ``value``.
    """
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, pd.DataFrame):
        table = value.copy(deep=False)
        for name in table.select_dtypes(["category", "str", "object"]):
            table[name] = map_column(table[name], transform)
        return table.rename(columns=lambda name: map_strings(name, transform))
    if isinstance(value, BaseModel):
        mapped = {name: map_strings(item, transform) for name, item in value}
        changed = {name: item for name, item in mapped.items() if item != getattr(value, name)}
        return value.model_copy(update=changed)
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
        return replace(value, **{name: map_strings(getattr(value, name), transform) for name in names})
    if isinstance(value, dict):
        return {map_strings(key, transform): map_strings(item, transform) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_strings(item, transform) for item in value)
    return value


def map_column(column: pd.Series, transform: Callable[[str], str]) -> pd.Series:
    """Apply ``transform`` to the strings of ``column``. Distinct categories stay distinct."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        values = {value for value in column.dropna() if isinstance(value, str)}
        changed = {value: result for value in values if (result := transform(value)) != value}
        return column.replace(changed) if changed else column
    names = pd.Series([map_strings(name, transform) for name in column.cat.categories], dtype=object)
    if list(names) == list(column.cat.categories):
        return column
    repeats = names.groupby(names).cumcount()
    return column.cat.rename_categories(
        [f"{name} ({repeat + 1})" if repeat else name for name, repeat in zip(names, repeats, strict=True)]
    )
