"""The ``[search]`` section: the settings that may be searched, and the syntax of their values.

Each key lists the candidate values of one setting, as in `window = [1, 2]`. Every combination is a
candidate.

- A key is an option, a dotted setting or a setting's name: `tmin`, `models`, `channels`, `highpass`,
  `cleaning.reject`, `models.params.lda.shrinkage`.
- As text, a list is one value in `channels=C3+C4,O1+O2` and `covariance_band=[8,30],[4,8]`, and
  `channels=default,C3+C4` includes the setting's default.
- Settings of `cleaning`, `windows`, `features` and `models` can be searched, as can smoothing, pooling and
  alignment. Several named models are searched too.
- A setting that changes the labels, the splits or the calibration is refused, as is one that cannot affect
  the model. A search has one task, no few-shot calibration, and no protocol that divides trials.
"""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Annotated, Any

from pydantic import BeforeValidator, JsonValue, TypeAdapter, ValidationError

from eegfold.config.cleaning import CleaningSettings
from eegfold.config.evaluation import ModelSettings, ParameterValue
from eegfold.config.features import FeatureSettings, WindowSettings
from eegfold.config.section import Section
from eegfold.config.transfer import TransferSettings
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_option

MAX_CANDIDATES = 200
DEFAULT_VALUE = "default"
"""The value that leaves a setting at its default."""
MODEL_KEY = "models.names"

SECTIONS: dict[str, type[Section]] = {
    "cleaning": CleaningSettings,
    "windows": WindowSettings,
    "features": FeatureSettings,
    "transfer": TransferSettings,
    "models": ModelSettings,
}
"""The sections with searchable settings, in the order of their stages."""

_FIXED_KEYS = {
    *("cleaning.recordings", "cleaning.rules_version", "models.headline", "models.by_protocol"),
    *("models.coverage", "transfer.calibration", "transfer.shots", "transfer.curve"),
}
_FIXED_PREFIXES = {
    *("source", "datasets", "tasks", "evaluation", "statistics", "explain", "audit", "compute", "report"),
    *("analyses", "coverage"),
    *("pattern", "manifest", "events", "label", "target", "covariates", "unit", "sfreq", "preset"),
    *("protocols", "calibration", "goal", "metric", "folds", "seed", "permutations"),
}
_OPTION_KEYS = {
    "clean": "cleaning.enabled",
    "window": "windows.length",
    "features": "features.sets",
    "models": MODEL_KEY,
    "model": MODEL_KEY,
}
_NAME_LIST_KEYS = ("features.sets", "features.channels", "cleaning.ica_remove")


def normalize_search(search: Any) -> dict[str, list[Any]]:
    """Validate the settings of a search.

    Parameters
    ----------
    search : mapping, str or sequence of str
        The values by key, or texts of the form ``KEY=V1,V2``. A key is a dotted setting, an option name or
        the unambiguous name of a setting.

    Returns
    -------
    dict of str to list
        The values by dotted key, with the earlier stages first, so that consecutive candidates share them.

    Raises
    ------
    InputError
        If a key cannot be searched, or there are too few or too many values.
    """
    grid: dict[str, list[Any]] = {}
    for name, values in _iterate_entries(search):
        key = _resolve_key(name.strip())
        if key in grid:
            raise InputError(f"The search has {key} twice. Give all of its values at once.")
        if isinstance(values, str):
            values = [_parse_value(text) for text in _split_values(values)]
        grid[key] = []
        for value in values if isinstance(values, Iterable) else [values]:
            if (value := _normalize_value(key, value)) not in grid[key]:
                grid[key].append(value)
            if len(grid[key]) > MAX_CANDIDATES:
                break
        if len(grid[key]) < 2:
            raise InputError(f"The search needs at least two different values of {key}, separated by commas.")
    check_candidate_count(grid)
    return dict(sorted(grid.items(), key=lambda item: list(SECTIONS).index(item[0].partition(".")[0])))


def check_candidate_count(grid: Mapping[str, list[Any]]) -> None:
    """Raise ``InputError`` if the values in ``grid`` have more than ``MAX_CANDIDATES`` combinations."""
    if prod(map(len, grid.values())) > MAX_CANDIDATES:
        raise InputError(
            f"The search over {', '.join(grid)} has more than {MAX_CANDIDATES} combinations, which is the "
            "limit. Give fewer settings or values."
        )


def format_search_value(value: Any) -> str:
    """Format one value of a searched setting in the syntax of the command line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_search_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        is_name_list = value and all(isinstance(item, str) for item in value)
        return "+".join(value) if is_name_list else f"[{', '.join(map(format_search_value, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _iterate_entries(search: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each key with its values. TOML reads the dotted keys of a table as nested tables."""
    if isinstance(search, Mapping):
        for key, values in search.items():
            if isinstance(values, Mapping):
                yield from _iterate_entries(values, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", values
        return
    for text in search if isinstance(search, list | tuple) else [search]:
        if not isinstance(text, str) or "=" not in text:
            raise InputError(
                f"{format_option('search')} got {text!r}, but needs a setting and its values, such as "
                "window=1,2."
            )
        key, _, values = text.partition("=")
        yield key, values


def _resolve_key(name: str) -> str:
    """Convert ``name`` to the dotted key of a searchable setting."""
    keys = [f"{section}.{field}" for section, fields in SECTIONS.items() for field in fields.model_fields]
    matches = [key for key in keys if key.partition(".")[2] == name]
    key = _OPTION_KEYS.get(name, matches[0] if len(matches) == 1 else name)
    setting = ".".join(key.split(".")[:2])
    if setting in _FIXED_KEYS or name.partition(".")[0] in _FIXED_PREFIXES:
        raise InputError(
            f"{name} cannot be searched: all candidates must be scored on the same data, labels and splits. "
            "Search cleaning, window, feature, channel or model settings, and give each value of "
            f"{name} a run of its own."
        )
    if setting not in keys:
        raise make_unknown_name_error(
            "setting to search", name, [*_OPTION_KEYS, *sorted({*keys} - _FIXED_KEYS)]
        )
    return key


def _split_values(text: str) -> list[str]:
    """Split ``text`` at the commas outside brackets and braces."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def _parse_value(text: str) -> Any:
    """Parse a TOML value, or a list in brackets or joined by ``+``, whose names need no quotes."""
    try:
        return tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [_parse_value(item) for item in _split_values(text[1:-1])]
        if "+" in text and all(items := text.split("+")):
            return [_parse_value(item) for item in items]
        return float(text) if text.lstrip("-").replace(".", "", 1).isdecimal() else text


def _normalize_value(key: str, value: Any) -> Any:
    if value is None and not key.startswith("models.params"):
        return DEFAULT_VALUE
    try:
        value = TypeAdapter(ParameterValue).validate_python(value)
    except ValidationError as error:
        raise InputError(
            f"The search cannot use a {type(value).__name__} for {key}: give numbers, names or lists. An "
            f"estimator gets its name in {format_option('models')}."
        ) from error
    if key == MODEL_KEY:
        name = value[0] if isinstance(value, list) and len(value) == 1 else value
        if not isinstance(name, str) or name.lower() in ("all", DEFAULT_VALUE) or "," in name:
            raise InputError(f"Each searched value of models must be the name of one model, not {value!r}.")
        return name
    if key in _NAME_LIST_KEYS and isinstance(value, str) and value != DEFAULT_VALUE:
        return _split_values(value.replace("+", ","))
    return value


SearchGrid = Annotated[dict[str, list[JsonValue]], BeforeValidator(normalize_search)]
