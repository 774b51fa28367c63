"""The roles of table columns, shared by manifests, event tables, metadata, sample and feature tables.

A role is the meaning of a column, such as ``subject``, ``label`` or ``onset``. It is declared in the
``source.columns`` setting, or inferred from the column's name.

The names also apply to ``Epochs.metadata`` and ``rows=``. Letter case, spaces and punctuation do not
matter, and an identity may end in ``id``, ``no``, ``number``, ``index`` or ``name``. If several columns
fit, the first name here is used:

- ``label``, ``class``
- ``subject``, ``participant``, ``subj``, ``sub``, ``person``, ``patient``, ``user``
- ``session``, ``sess``, ``ses``, ``visit``
- ``recording``, ``run``; ``run`` is also kept as metadata
- ``stimulus``, ``stim_id``, ``stim_name``, ``stim_file``, ``clip``, ``video``
- ``dataset``; ``block``; ``trial``
- ``path``, ``file``; in a feature or sample table, it identifies the recording
- ``start``; ``stop``, ``end``: a window's extent in seconds
- ``time``, ``timestamp``, ``t``, optionally with a unit, as in ``time_ms``
"""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN, parse_fold_names
from eegfold.containers.schema import IDENTITIES
from eegfold.containers.windows import convert_to_categorical
from eegfold.utils.errors import InputError, make_unknown_name_error

RECORDING_IDENTITIES = ("dataset", "subject", "session", "recording")
"""The identities that are constant within one recording."""
TEXT_ROLES = (*IDENTITIES, "label", "path")
"""The roles whose values are text, even if they look like numbers."""
TRIAL_ROLES = (*TEXT_ROLES, "onset", "duration")
"""The roles in a table that describes trials."""
LIST_ROLES = ("info", "features", "marker")
"""The roles that several columns can have."""
INFO_PREFIX = "info."
"""The prefix of a column that describes trials and is never a feature."""


def _make_identifier_patterns(*nouns: str, allow_code: bool = False) -> list[str]:
    """Create a regular expression for each noun with an optional suffix such as ``id`` or ``number``."""
    suffixes = "id|no|nr|num|number|name|index|idx"
    if allow_code:
        suffixes += "|code"
    return [f"{noun}({suffixes})?" for noun in nouns]


# Regular expressions for normalized column names, in order of preference. Blocks, trials and stimuli do not
# allow the suffix "code", because a "trial code" or "stimulus code" is an event code.
_ROLE_PATTERNS = {
    "dataset": _make_identifier_patterns("dataset", allow_code=True),
    "subject": _make_identifier_patterns(
        "subject", "participant", "subj", "sub", "person", "patient", "user", allow_code=True
    ),
    "session": _make_identifier_patterns("session", "sess", "ses", "visit", allow_code=True),
    "recording": _make_identifier_patterns("recording", "run", allow_code=True),
    "block": _make_identifier_patterns("block"),
    "trial": _make_identifier_patterns("trial"),
    "stimulus": [
        *_make_identifier_patterns("stimulus"),
        "stim(id|name|file)",
        *_make_identifier_patterns("clip", "video"),
    ],
    "label": ["labels?", "class(label)?"],
    "path": ["(file)?path", *_make_identifier_patterns("file")],
    "onset": ["onset"],
    "duration": ["duration"],
    "start": ["(window)?start(time|s|sec)?"],
    "stop": ["(window)?(stop|end)(time|s|sec)?"],
    "time": [r"(unix|lsl)?time(stamp)?s?(sec|seconds|ms|us|µs|\d+hz)?|t|seconds"],
}
_RUN_COLUMN_NAME = re.compile(_make_identifier_patterns("run", allow_code=True)[0])
_TEXT_COLUMN_NAME = re.compile("|".join(pattern for role in TEXT_ROLES for pattern in _ROLE_PATTERNS[role]))


def normalize_column_name(name: str) -> str:
    """Lowercase ``name`` and remove spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def split_words(name: str) -> list[str]:
    """Split a name into lower-case words: ``GroupID`` gives ``group`` and ``id``."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_run_column(name: str) -> bool:
    """Return whether a column numbers runs. It identifies the recording, and is also kept as metadata."""
    return _RUN_COLUMN_NAME.fullmatch(normalize_column_name(name)) is not None


def find_column(name: str | None, columns: Collection[str]) -> str | None:
    """Find the column that a user-supplied name refers to.

    Parameters
    ----------
    name : str or None
    columns : collection of str

    Returns
    -------
    str or None
        The exact match, with or without ``INFO_PREFIX``, or else the first column with the same normalized
        name. None if nothing matches or ``name`` is empty.
    """
    if not name:
        return None
    for candidate in (name, INFO_PREFIX + name):
        if candidate in columns:
            return candidate
    normalized_name = normalize_column_name(name)
    return next((column for column in columns if normalize_column_name(str(column)) == normalized_name), None)


def find_columns(names: Iterable[str | None], columns: Collection[str]) -> list[str]:
    """Apply ``find_column`` to each of ``names``, and omit those without a match."""
    return [column for name in names if (column := find_column(name, columns))]


def get_declared_columns(settings: SourceSettings) -> dict[str, str]:
    """Return ``settings.columns``, raising ``InputError`` if it has an unknown role."""
    valid_roles = [*_ROLE_PATTERNS, "fold", *LIST_ROLES]
    for role in settings.columns:
        if role not in valid_roles:
            raise make_unknown_name_error("entry of source.columns", role, valid_roles)
    return settings.columns


def find_role_columns(
    columns: Collection[str], roles: Collection[str], settings: SourceSettings
) -> dict[str, str]:
    """Find the column of each role: the declared one, or else the one with the best-matching name.

    Parameters
    ----------
    columns : collection of str
    roles : collection of str
    settings : SourceSettings

    Returns
    -------
    dict of str to str
        Columns by role. A role without a column is omitted.
    """
    declared = get_declared_columns(settings)
    role_columns = {role: column for role in roles if (column := find_column(declared.get(role), columns))}
    candidates = {
        column: normalize_column_name(column) for column in columns if column not in role_columns.values()
    }
    # A label column named "stimulus" is still the stimulus, but one named "patient" holds a diagnosis.
    if normalize_column_name(settings.label or "") == "patient":
        candidates = {column: name for column, name in candidates.items() if name != "patient"}
    for role in roles:
        if role not in declared and (column := _infer_role_column(role, candidates)):
            role_columns[role] = column
    return role_columns


def _infer_role_column(role: str, candidates: dict[str, str]) -> str | None:
    """Return the best match for ``role`` among ``candidates``, which maps columns to normalized names."""
    if role in candidates:
        return role
    for pattern in (role, *_ROLE_PATTERNS[role]):
        for column, normalized_name in candidates.items():
            if re.fullmatch(pattern, normalized_name):
                return column
    return None


def find_text_columns(columns: Collection[str], settings: SourceSettings) -> set[str]:
    """Return the ``columns`` that may have one of ``TEXT_ROLES`` and must not be parsed as numbers."""
    declared = find_columns([settings.label, *map(settings.columns.get, TEXT_ROLES)], columns)
    inferred = [column for column in columns if _TEXT_COLUMN_NAME.fullmatch(normalize_column_name(column))]
    return {*declared, *inferred}


def standardize_trial_table(
    table: pd.DataFrame, name: str, settings: SourceSettings, roles: Collection[str] = TRIAL_ROLES
) -> pd.DataFrame:
    """Name the columns of a trial table after their roles, and convert identities and labels to text.

    Parameters
    ----------
    table : DataFrame
        It is not modified.
    name : str
        The table's name, for error messages.
    settings : SourceSettings
    roles : collection of str, default=TRIAL_ROLES
        The roles to look for.

    Returns
    -------
    DataFrame
        With a default index.

    Raises
    ------
    InputError
        If two columns have the same name.
    """
    table = table.reset_index(drop=True).rename(columns=lambda column: str(column).strip())
    check_unique_columns(table.columns, name)
    role_columns = find_role_columns(table.columns, roles, settings)
    if fold_column := find_column(settings.columns.get("fold"), table.columns):
        table[GIVEN_FOLD_COLUMN] = parse_fold_names(table[fold_column])
    # settings.label is applied later, so that settings.events can still select among the table's labels.
    label_column = find_column(settings.label, table.columns)
    new_names = {
        column: role
        for role, column in role_columns.items()
        if column != label_column and role not in table and not is_run_column(column)
    }
    role_values = {role: table[column] for role, column in role_columns.items()}
    return convert_roles_to_text(table.rename(columns=new_names).assign(**role_values))


def check_unique_columns(columns: Iterable[str], name: str) -> None:
    """Raise ``InputError`` if the table ``name`` has duplicate ``columns``."""
    index = pd.Index(columns)
    if index.has_duplicates:
        duplicate = index[index.duplicated()][0]
        raise InputError(f"{name} has two columns named '{duplicate}'. Rename or remove one.")


def split_by_recording(metadata: pd.DataFrame, name: str) -> dict[str, NDArray[np.intp]]:
    """Group rows by those of ``RECORDING_IDENTITIES`` that vary.

    Parameters
    ----------
    metadata : DataFrame
    name : str
        The name of the whole table.

    Returns
    -------
    dict of str to ndarray
        The row indices of each group, in order of first appearance. A key is ``name`` followed by the
        group's identities, or ``name`` alone if there is one group.
    """
    varying_columns = [
        column
        for column in RECORDING_IDENTITIES
        if column in metadata and metadata[column].nunique(dropna=False) > 1
    ]
    if not varying_columns:
        return {name: np.arange(len(metadata))}
    groups = metadata.reset_index(drop=True).groupby(varying_columns, dropna=False, sort=False, observed=True)
    return {f"{name} ({', '.join(map(str, key))})": group.index.to_numpy() for key, group in groups}


def convert_to_text(values: pd.Series) -> pd.Series:
    """Convert ``values`` to stripped strings. ``1`` and ``1.0`` become equal, and blanks become missing."""
    text = pd.Series(convert_to_categorical(values), index=values.index).astype("str").str.strip()
    return text.where(text != "")


def convert_scalar_to_text(value: object) -> object:
    """Apply ``convert_to_text`` to one value, giving a string or NaN."""
    if isinstance(value, str):
        return value.strip() or np.nan
    return convert_to_text(pd.Series([value])).iloc[0]


def convert_roles_to_text(table: pd.DataFrame) -> pd.DataFrame:
    """Copy ``table`` with ``convert_to_text`` applied to the columns of ``TEXT_ROLES``."""
    return table.assign(**{role: convert_to_text(table[role]) for role in TEXT_ROLES if role in table})
