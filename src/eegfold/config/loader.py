"""Construction of a study from a preset, a study file and overrides, in increasing priority.

In increasing priority, settings come from the defaults, a preset, the study file, `section.key=value`
assignments and the named options. An assigned value is TOML, or else plain text. A part of a key that has
a dot goes in quotes, as in `cleaning.recordings."a_raw.fif".bad_channels=Cz`. In Python, assignments are
`settings={"section.key": value}`.

A setting without a default is inferred from the data. `eegfold init` writes a study file that shows the
inferred values as comments, and a run's own `study.toml` holds those that were used.
"""

import re
import tomllib
from collections.abc import Mapping
from functools import reduce
from importlib.resources import files
from operator import getitem
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from eegfold.config.study import PATH_KEYS, Study
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_command, format_option, format_setting

FORMAT_VERSION = 1

_QUOTED_KEY_PART = re.compile(r"""(^|\.)\s*["']""")
_ASSIGNMENT = re.compile(r"""(?P<key>(?:\."[^"]*"|\.'[^']*'|[^=])*+)=(?P<value>.*)""", re.DOTALL)
"""``key=value``, where a quoted part of the key may contain an equals sign."""

OPTIONS = {
    "pattern": "source.pattern",
    "manifest": "source.manifest",
    "events": "source.events",
    "label": "source.label",
    "sfreq": "source.sfreq",
    "unit": "source.unit",
    "clean": "cleaning.enabled",
    "tmin": "windows.tmin",
    "tmax": "windows.tmax",
    "window": "windows.length",
    "step": "windows.step",
    "features": "features.sets",
    "models": "models.names",
    "protocols": "evaluation.protocols",
    "calibration": "transfer.calibration",
    "coverage": "models.coverage",
    "goal": "evaluation.goal",
    "metric": "evaluation.metric",
    "covariates": "evaluation.covariates",
    "folds": "evaluation.folds",
    "seed": "evaluation.seed",
    "permutations": "statistics.permutations",
    "analyses": "analyses.names",
    "anonymize": "report.anonymize",
    "jobs": "compute.jobs",
    "device": "compute.device",
    "scheduler": "compute.scheduler",
    "cache": "compute.cache",
}
"""The dotted key of each setting that has its own command-line option and keyword argument."""


def find_option_name(key: str) -> str | None:
    """Return the name of the option that sets the dotted ``key``, or None if it has no option."""
    return next((option for option, option_key in OPTIONS.items() if option_key == key), None)


def describe_setting(key: str) -> str:
    """Format the dotted ``key`` for a message, followed by its option in parentheses if it has one."""
    option = find_option_name(key)
    return f"{key} ({format_option(option)})" if option else key


def read_presets() -> dict[str, str]:
    """Read the bundled presets.

    Returns
    -------
    dict of str to str
        The TOML text of each preset by name. Its first line is a comment that summarizes the preset.
    """
    preset_files = [file for file in (files("eegfold") / "presets").iterdir() if file.name.endswith(".toml")]
    preset_files.sort(key=str)
    return {file.name.removesuffix(".toml"): file.read_text("utf-8") for file in preset_files}


def build_study(
    preset: str | None = None, file: Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Study:
    """Merge and validate settings. Later parameters take priority over earlier ones.

    Parameters
    ----------
    preset : str, optional
        The name of a bundled preset.
    file : Path, optional
        A study file. The paths in it are relative to its directory.
    overrides : mapping of str to object, optional
        Values by dotted key, such as ``evaluation.folds``. None values are ignored.

    Returns
    -------
    Study

    Raises
    ------
    InputError
        If the preset is unknown, the file is unreadable, or a setting is unknown or invalid.
    """
    settings = {} if preset is None else _load_preset(preset)
    if overrides and overrides.get("models.names") is not None:
        # The preset's headline model may not be among the models that replace the preset's.
        settings.get("models", {}).pop("headline", None)
    if file is not None:
        settings = _merge_tables(settings, _read_study_file(file))
        _validate_study(settings, error_prefix=f"{file}: ")
    overrides = {key: value for key, value in (overrides or {}).items() if value is not None}
    if "evaluation.folds" in overrides:
        # Otherwise a preset's protocol_folds would take priority over the override.
        settings.get("evaluation", {}).pop("protocol_folds", None)
    searched_keys = overrides["search"] if isinstance(overrides.get("search"), Mapping) else ()
    if file is not None and {"features.sets", "features.bands"} & {*overrides, *searched_keys}:
        # A stored study has the resolved value "signals", with which auto would ignore the features.
        settings.get("models", {}).pop("auto_input", None)
    for key, value in overrides.items():
        _set_nested_value(settings, key, str(value) if isinstance(value, Path) else value)
    return _validate_study(settings)


def override_settings(study: Study, overrides: Mapping[str, Any]) -> Study:
    """Copy ``study`` with other values by dotted key. None restores a default.

    Raises
    ------
    InputError
        If a setting is unknown or invalid.
    """
    sections = {key.partition(".")[0] for key in overrides}
    settings = study.model_dump(include=sections)
    for key, value in overrides.items():
        _set_nested_value(settings, key, value)
        if value is None:
            *table_names, name = _split_dotted_key(key)
            del reduce(getitem, table_names, settings)[name]
    validated = _validate_study(settings)
    return study.model_copy(update={name: getattr(validated, name) for name in sections})


def parse_assignment(text: str) -> tuple[str, Any]:
    """Parse ``section.key=value``.

    Parameters
    ----------
    text : str

    Returns
    -------
    key : str
        The dotted key.
    value : object
        The value parsed as TOML, or as it is if it is not valid TOML.

    Raises
    ------
    InputError
        If ``text`` has no equals sign.
    """
    match = _ASSIGNMENT.fullmatch(text)
    if match is None:
        example = format_setting("evaluation.purge_gap", 2)
        raise InputError(
            f"The setting '{text}' has no value: write it as section.key=value, as in {example}."
        )
    key, value = match["key"].strip(), match["value"].strip()
    literal = value.lower() if value in ("True", "False") else value
    try:
        return key, tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def _load_preset(name: str) -> dict[str, Any]:
    """Parse the bundled preset ``name``, ignoring letter case."""
    presets = read_presets()
    if name.lower() not in presets:
        raise make_unknown_name_error("preset", name, presets)
    return tomllib.loads(presets[name.lower()])


def _read_study_file(file: Path) -> dict[str, Any]:
    """Parse a study file, check its format version and resolve its relative paths."""
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"{file}: {error.strerror}. Check the path, or create a study file with {format_command('init')}."
        ) from error
    except ValueError as error:
        raise InputError(f"{file} is not valid TOML in UTF-8: {error}. Correct it and run again.") from error
    if settings.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {settings['format_version']}, and this eegfold reads version "
            f"{FORMAT_VERSION}. Upgrade eegfold."
        )
    _resolve_paths(settings, file.parent)
    return settings


def _resolve_paths(settings: dict[str, Any], directory: Path) -> None:
    """Join the paths in ``settings`` to ``directory``, in place. Values of a wrong type are skipped."""
    compute = settings.get("compute")
    if isinstance(compute, dict):
        cache = compute.get("cache")
        if isinstance(cache, str) and cache.lower() != "off":
            compute["cache"] = str(directory / Path(cache).expanduser())
    sources = [settings.get("source")]
    if isinstance(datasets := settings.get("datasets"), dict):
        sources.extend(datasets.values())
    for source in sources:
        if not isinstance(source, dict):
            continue
        for key in PATH_KEYS:
            value = source.get(key)
            if isinstance(value, str) and not value.startswith("moabb:"):
                source[key] = str(directory / Path(value).expanduser())


def _merge_tables(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge nested dicts recursively; ``overrides`` takes priority."""
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge_tables(base[key], value)
        else:
            merged[key] = value
    return merged


def _set_nested_value(settings: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Set ``dotted_key`` in ``settings``. Nested dicts are copied, because the caller may own them."""
    *table_names, key = _split_dotted_key(dotted_key)
    table = settings
    for name in table_names:
        table[name] = dict(table[name]) if isinstance(table.get(name), dict) else {}
        table = table[name]
    table[key] = value


def _split_dotted_key(dotted_key: str) -> list[str]:
    """Split a key at its dots. As in TOML, a part in quotes may contain dots, as a file name does."""
    if not _QUOTED_KEY_PART.search(dotted_key):
        return dotted_key.split(".")
    try:
        table = tomllib.loads(f"{dotted_key} = 0")
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"The setting {dotted_key} is not a valid TOML key. Put each part that has special characters in "
            'double quotes, as in cleaning.recordings."a_raw.fif".bad_channels.'
        ) from error
    parts = []
    while isinstance(table, dict):
        part, table = table.popitem()
        parts.append(part)
    return parts


def _validate_study(settings: dict[str, Any], error_prefix: str = "") -> Study:
    """Validate ``settings``, and convert the first validation error to an ``InputError``."""
    try:
        return Study.model_validate(settings)
    except ValidationError as error:
        raise InputError(error_prefix + _describe_validation_error(error.errors()[0])) from error


def _describe_validation_error(details: Mapping[str, Any]) -> str:
    """Format one pydantic error with the dotted key, the value given and the cause."""
    location = [str(part) for part in details["loc"]]
    if details["type"] == "extra_forbidden":
        *section_location, field_name = location
        prefix = "".join(f"{part}." for part in section_location)
        allowed_keys = [prefix + name for name in _find_section_class(section_location).model_fields]
        return str(make_unknown_name_error("setting", prefix + field_name, allowed_keys))
    key = ".".join(filter(_is_key_component, location))
    cause = details["msg"].removeprefix("Value error, ")
    value_clause = "" if isinstance(details["input"], dict) else f" cannot be {details['input']!r}"
    return f"Setting {describe_setting(key)}{value_clause}: {cause[0].lower()}{cause[1:].rstrip('.')}."


def _is_key_component(part: str) -> bool:
    """Return False for the list indices and union member types that pydantic adds to an error location."""
    return "[" not in part and not part.isdigit() and part not in ("int", "float", "bool", "str")


def _find_section_class(location: list[str]) -> type[BaseModel]:
    """Return the class of the section at ``location``, such as ``["tasks", "mood"]``."""
    section: type[BaseModel] = Study
    for part in location:
        if part not in section.model_fields:
            continue
        annotation = section.model_fields[part].annotation
        for candidate in (annotation, *get_args(annotation)):
            if isinstance(candidate, type) and issubclass(candidate, BaseModel):
                section = candidate
                break
    return section
