"""Event names: recognition of technical events, and matching of the names that a user gives."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eegfold.containers.event_counts import DROP_REASON_COLUMN, DropReason

_BOUNDARY_NAME = re.compile(r"((bad|edge)[ _])?boundary|new segment.*|bad_acq_skip", re.IGNORECASE)
_BAD_ANNOTATION_NAME = re.compile(r"BAD.*|[Bb]ad([^a-z].*)?", re.DOTALL)
_ACQUISITION_EVENT_NAME = re.compile(r"edge|(syncstatus|time 0|dc correction)(/.*)?|", re.IGNORECASE)
_EVENT_CODE = re.compile(r"\s*(-?\d{1,18})(\.0*)?\s*", re.ASCII)
_CODE_LIST = re.compile(r"\d+(\s*[:;,|+ ]\s*\d+)+", re.ASCII)
_NAME_LIST = re.compile(r"[\w ./-]+([;|][\w ./-]+)+")
_NO_ANNOTATIONS = pd.DataFrame({"onset": [], "duration": [], "label": pd.array([], "str")})
_N_MATCH_LEVELS = 5  # The number of fields of _EventAliases.


class _EventAliases(NamedTuple):
    """The strings that match one event, from strict to loose. The examples are for ``Stimulus/S  1``."""

    exact: set[str]
    normalized: set[str]  # stimulus/s1
    tags: set[str]  # stimulus, s1
    stimulus_codes: set[str]  # 1
    response_codes: set[str]


def is_boundary(name: str) -> bool:
    """Return whether the event ``name`` marks a discontinuity in the signal."""
    return bool(_BOUNDARY_NAME.fullmatch(name))


def is_bad_annotation(name: str) -> bool:
    """Return whether the event ``name`` marks a bad segment. A stimulus named ``badger`` does not."""
    return bool(_BAD_ANNOTATION_NAME.fullmatch(name))


def is_technical_event(name: str) -> bool:
    """Return whether the event ``name`` describes the acquisition and not the experiment."""
    return is_boundary(name) or is_bad_annotation(name) or bool(_ACQUISITION_EVENT_NAME.fullmatch(name))


def parse_event_code(name: str) -> int | None:
    """Return the integer that the event ``name`` spells, or None."""
    match = _EVENT_CODE.fullmatch(name)
    return int(match[1]) if match else None


def mark_dropped_events(events: pd.DataFrame, mask: ArrayLike, reason: DropReason) -> pd.DataFrame:
    """Mark events that cannot become trials. They stay in the table until they are labelled and counted.

    Parameters
    ----------
    events : DataFrame
    mask : array-like of shape (n_events,), bool
    reason : str
        It is written to ``DROP_REASON_COLUMN``, except where an event already has a reason.

    Returns
    -------
    DataFrame
    """
    if not np.any(mask):
        return events
    reasons = pd.Series(reason, events.index, dtype="str").where(np.asarray(mask))
    return events.assign(**{DROP_REASON_COLUMN: get_drop_reasons(events).fillna(reasons)})


def get_drop_reasons(events: pd.DataFrame) -> pd.Series:
    """Return the reason for which each of ``events`` is marked as dropped, or NaN."""
    if DROP_REASON_COLUMN in events:
        return events[DROP_REASON_COLUMN].astype("str")
    return pd.Series(index=events.index, dtype="str")


def split_shared_cells(events: pd.DataFrame, requested: Collection[str]) -> pd.DataFrame:
    """Give each event in a cell such as ``769:33025`` or ``target;response`` its own row.

    Parameters
    ----------
    events : DataFrame
        With ``label``.
    requested : collection of str
        Names that the user selected. They are never split.

    Returns
    -------
    DataFrame
    """
    parts_by_name = {
        name: re.findall(r"\d+", name) if _CODE_LIST.fullmatch(name) else re.split(r"\s*[;|]\s*", name)
        for name in events["label"].dropna().unique()
        if name not in requested and (_CODE_LIST.fullmatch(name) or _NAME_LIST.fullmatch(name))
    }
    if not parts_by_name:
        return events
    parts = [parts_by_name.get(name, name) for name in events["label"]]
    events = events.assign(label=pd.Series(parts, events.index, dtype=object))
    return events.explode("label", ignore_index=True).astype({"label": "str"})


def split_events(events: pd.DataFrame, requested: Collection[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Separate the events of the experiment from technical events.

    Parameters
    ----------
    events : DataFrame
        With the columns ``onset``, ``duration`` and ``label``.
    requested : collection of str
        Names that the user selected. They are never technical, so a class may be named ``bad``.

    Returns
    -------
    trials : DataFrame
        The events of the experiment, with all columns.
    annotations : DataFrame
        The technical events, with ``onset``, ``duration`` and ``label``.
    """
    technical_names = set(filter(is_technical_event, count_events(events))) - set(requested)
    if not technical_names:
        return reset_row_index(events), _NO_ANNOTATIONS.copy(deep=False)
    is_technical = events["label"].isin(technical_names)
    trials = events[~is_technical].reset_index(drop=True)
    is_annotation = is_technical & get_drop_reasons(events).isna()
    return trials, events.loc[is_annotation, ["onset", "duration", "label"]]


def reset_row_index(events: pd.DataFrame) -> pd.DataFrame:
    """Return a shallow copy whose rows are numbered from 0, in a fraction of ``reset_index``'s time."""
    events = events.copy(deep=False)
    events.index = pd.RangeIndex(len(events))
    return events


def list_event_names(events: pd.DataFrame) -> list[str]:
    """List the non-missing values of ``label``. On a small table, this is much faster than ``dropna``."""
    names = events["label"].to_numpy(object)
    return names[pd.notna(names)].tolist()


def count_events(events: pd.DataFrame) -> dict[str, int]:
    """Count the rows of ``events`` by ``label``, in order of first appearance."""
    return dict(Counter(list_event_names(events)))


def match_events(requested: Iterable[str], event_names: Iterable[str]) -> dict[str, list[str]]:
    """Find the events that each requested name refers to.

    A name is compared with the exact event names, then with the normalized names, then with their
    slash-separated tags, then with BrainVision's stimulus and response codes. The first level that has a
    match is used.

    Parameters
    ----------
    requested : iterable of str
        The names that the user gave.
    event_names : iterable of str
        The names in the data.

    Returns
    -------
    dict of str to list of str
        The matching ``event_names`` for each requested name; empty if there is none.
    """
    aliases = {name: _list_aliases(name) for name in event_names}
    return {requested_name: _match_event(requested_name, aliases) for requested_name in requested}


def find_similar_events(requested: Iterable[str], event_names: Iterable[str]) -> list[str]:
    """Find the events whose names resemble a requested name.

    Parameters
    ----------
    requested : iterable of str
        The names that the user gave.
    event_names : iterable of str
        The names in the data that were not selected.

    Returns
    -------
    list of str
        Those that equal a requested name after normalization, have it as a tag or as whole words
        (``target/response``, ``target_2``), or have a requested code in their low byte (257 for 1).
    """
    requested = list(requested)
    normalized_names = set(map(_normalize_event_name, requested))
    codes = set(map(parse_event_code, requested)) - {None, 0}
    phrases = [_join_words(name) for name in requested if re.search(r"[^\W\d_]", name)]
    similar_names = []
    for name in event_names:
        aliases, code = _list_aliases(name), parse_event_code(name)
        if (
            normalized_names & (aliases.normalized | aliases.tags | aliases.stimulus_codes)
            or (code is not None and code & 0xFF in codes)
            or any(phrase in _join_words(name) for phrase in phrases)
        ):
            similar_names.append(name)
    return similar_names


def _join_words(name: str) -> str:
    """Join the lowercase words of ``name`` with single spaces, and enclose the result in spaces."""
    return f" {' '.join(re.findall(r'[^\W_]+', name.lower()))} "


def _match_event(requested_name: str, aliases: dict[str, _EventAliases]) -> list[str]:
    """Return the events that match ``requested_name`` at the strictest level that has a match."""
    normalized_name = _normalize_event_name(requested_name)
    for level in range(_N_MATCH_LEVELS):
        query = requested_name if level == 0 else normalized_name
        if matches := [name for name, levels in aliases.items() if query in levels[level]]:
            return matches
    return []


def _list_aliases(name: str) -> _EventAliases:
    """List the strings that match the event ``name``."""
    tags = {_normalize_event_name(tag) for tag in name.split("/")}
    return _EventAliases(
        exact={name},
        normalized={_normalize_event_name(name)},
        tags=tags,
        stimulus_codes={match[1] for tag in tags if (match := re.fullmatch(r"s(\d+)", tag))},
        response_codes={match[1] for tag in tags if (match := re.fullmatch(r"r(\d+)", tag))},
    )


def _normalize_event_name(name: str) -> str:
    """Lowercase ``name`` and remove whitespace, leading zeros and a trailing ``.0``."""
    return re.sub(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+$", "", "".join(name.lower().split()))
