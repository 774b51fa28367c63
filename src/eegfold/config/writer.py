"""Serialization of a study as a commented TOML file."""

from inspect import getdoc
from textwrap import wrap

import tomlkit
from pydantic import BaseModel

from eegfold.config.source import SourceSettings
from eegfold.config.study import Study
from eegfold.config.tasks import Task

_MAX_LINE_LENGTH = 110
_SEARCH_HELP = (
    "Candidate values of cleaning, window, feature or model settings, such as `window = [1, 2]`. Inner folds "
    "select among their combinations, which replace the values above."
)


def format_study_toml(study: Study, inferred: Study | None = None) -> str:
    """Format every setting as TOML, each below its help text.

    Parameters
    ----------
    study : Study
        The settings. Those that are not set are commented out.
    inferred : Study, optional
        The study as resolved from the data. Its values are shown in the commented-out lines.

    Returns
    -------
    str
    """
    inferred_values = (inferred or study).model_dump(mode="json", exclude_none=True)
    values = study.model_dump(mode="json", exclude_none=True)
    lines = [f"format_version = {study.format_version}"]
    for name, section in study:
        if isinstance(section, BaseModel):
            lines += _format_table(name, type(section), values[name], inferred_values[name])
    lines += ["", *_format_comment(_SEARCH_HELP), "[search]" if study.search else "# [search]"]
    for key, candidates in study.search.items():
        lines.append(f"{tomlkit.key(key).as_string()} = {_format_inline_value(candidates)}")
    for parent_name, section_class in (("datasets", SourceSettings), ("tasks", Task)):
        for name, table in values[parent_name].items():
            lines += _format_table(f"{parent_name}.{tomlkit.key(name).as_string()}", section_class, table, {})
    if not study.tasks:
        for line in _format_table("tasks.NAME", Task, {}, {}):
            lines.append(f"# {line}" if line and not line.startswith("#") else line)
    return "\n".join(lines) + "\n"


def _format_table(
    name: str, section_class: type[BaseModel], values: dict[str, object], inferred_values: dict[str, object]
) -> list[str]:
    """Format one section as the lines of a TOML table."""
    lines = ["", *_format_comment(getdoc(section_class)), f"[{name}]"]
    for key, field in section_class.model_fields.items():
        lines += _format_comment(field.description)
        # An empty inline table is commented out, as it would conflict with a table that the user appends.
        if key in values and values[key] != {}:
            lines.append(f"{key} = {_format_inline_value(values[key])}")
        elif key in inferred_values:
            lines.append(f"# {key} = {_format_inline_value(inferred_values[key])}")
        else:
            lines.append(f"# {key} =")
    return lines


def _format_comment(text: str | None) -> list[str]:
    """Wrap the first paragraph of ``text`` into TOML comment lines."""
    summary = (text or "").partition("\n\n")[0]
    return wrap(summary, _MAX_LINE_LENGTH, initial_indent="# ", subsequent_indent="# ")


def _format_inline_value(value: object) -> str:
    """Format ``value`` as TOML on one line, omitting the None entries of a dict."""
    if isinstance(value, dict):
        entries = [
            f"{tomlkit.key(key).as_string()} = {_format_inline_value(item)}"
            for key, item in value.items()
            if item is not None
        ]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_inline_value, value)) + "]"
    return tomlkit.item(value).as_string()
