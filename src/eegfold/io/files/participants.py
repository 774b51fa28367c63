"""Participants tables, whose columns are joined to recordings and windows by subject.

A file ``participants.csv``, ``.tsv`` or ``.xlsx`` in the source directory is found by its name. Letter
case and ``sub-`` do not matter in its subjects, and ``1`` matches ``01`` or ``S01`` unless that is
ambiguous. A warning names the subjects without a row. With a ``session`` column, a subject may have one
row per session; values on which a subject's rows disagree are missing. In a table that was found by its
name, a ``label`` column is the class only if nothing else gives one.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.io.columns import convert_to_text, find_columns, find_role_columns
from eegfold.io.spelling import make_spelling_key
from eegfold.io.tables.loader import read_trial_table
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_count, format_list

_NUMBERED_SUBJECT = re.compile(r"([^\W\d]*)[-_ ]?0*(\d+)")
_RESERVED_COLUMNS = ("path", "recording", "trial", "onset", "duration", "clock", "start", "stop")
"""Names that describe a trial. In a participants table, ``duration`` may be that of an illness."""


@dataclass(frozen=True, eq=False)
class ParticipantTable:
    """A table with one row per subject, or one per subject and session.

    Attributes
    ----------
    path : Path
    frame : DataFrame
        With a ``subject`` column.
    is_manifest : bool
        True if the user gave the table as the manifest, and False if it was found by its name.
    """

    path: Path
    frame: pd.DataFrame
    is_manifest: bool = False

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the table adds. A reserved name ends in ``_in_table``."""
        return [_rename_reserved_column(name) for name in self.frame if name != "subject"]

    def look_up_rows(self, keys: pd.DataFrame) -> tuple[pd.DataFrame, list[Finding]]:
        """Look up the values of subjects.

        Parameters
        ----------
        keys : DataFrame
            With the text columns ``subject`` and ``session``, which may have missing values.

        Returns
        -------
        values : DataFrame
            The table's ``columns``, with the index of ``keys``. A value is missing if the subject has no row,
            or has rows that disagree.
        findings : list of Finding
            Warnings about both cases.
        """
        frame = self.frame.rename(columns=_rename_reserved_column)
        frame = frame.assign(subject=convert_to_text(frame["subject"])).dropna(subset="subject")
        subjects = keys["subject"].dropna().unique()
        matches = match_subjects(subjects, frame["subject"].unique())
        rows_by_subject = dict(iter(frame.groupby(frame["subject"].map(_make_subject_key))))
        codes = keys.groupby(["subject", "session"], dropna=False, sort=False).ngroup().to_numpy()
        records: list[dict[str, Any]] = []
        conflicts = []
        for subject, session in keys[["subject", "session"]].drop_duplicates().itertuples(index=False):
            if subject not in matches:
                records.append({})
                continue
            rows = _select_session(rows_by_subject[matches[subject]], session)[self.columns]
            is_constant = rows.nunique() <= 1
            conflicts += [f"{name} of {subject}" for name in rows.columns[~is_constant]]
            records.append(rows.loc[:, is_constant].bfill().iloc[0].to_dict())
        values = pd.DataFrame(records, columns=self.columns, index=range(len(records)))
        findings = self._report_gaps([name for name in subjects if name not in matches], conflicts)
        return values.iloc[codes].set_axis(keys.index), findings

    def _report_gaps(self, unmatched_subjects: list[str], conflicts: list[str]) -> list[Finding]:
        """Warn about the subjects without a row, and about the values that differ between their rows."""
        findings = []
        if unmatched_subjects:
            message = (
                f"{self.path.name} has no row for {format_count(len(unmatched_subjects), 'subject')}: "
                f"{format_list(unmatched_subjects)}. Its subjects are "
                f"{format_list(self.frame['subject'].dropna().unique(), 4)}. "
                "Add the rows, or correct the names."
            )
            findings.append(Finding("identity", "warning", message, code="subjects_not_in_participants"))
        if conflicts:
            message = (
                f"{self.path.name} has rows that disagree, so these values are missing: "
                f"{format_list(dict.fromkeys(conflicts))}. "
                "Keep one row per subject, or per subject and session."
            )
            findings.append(Finding("identity", "warning", message, code="conflicting_participant_rows"))
        return findings


class ParticipantIndex:
    """Reads each participants table once.

    Parameters
    ----------
    settings : SourceSettings
    manifest : Path or None
        The manifest, which is not read again if it is named like a participants table.
    manifest_table : ParticipantTable or None
        The manifest, if it lists subjects.

    Attributes
    ----------
    findings : list of Finding
        A warning for each table that was found but cannot be joined.
    """

    def __init__(
        self, settings: SourceSettings, manifest: Path | None, manifest_table: ParticipantTable | None
    ) -> None:
        self.findings: list[Finding] = []
        self._settings = settings
        self._manifest_table = manifest_table
        self._tables: dict[Path | None, ParticipantTable | None] = {None: None, manifest: None}

    def list_tables(self, path: Path | None) -> list[ParticipantTable]:
        """List the manifest, if it lists subjects, and then the table that was found at ``path``."""
        if path is not None and path not in self._tables:
            try:
                self._tables[path] = read_participant_table(path, self._settings)
            except InputError as error:  # The user did not name this table, so it must not stop the run.
                self._tables[path] = None
                message = f"The participants table is not used. {error}"
                self.findings.append(Finding("files", "warning", message, code="participants_not_read"))
        return [table for table in (self._manifest_table, self._tables[path]) if table]


def read_participant_table(path: Path, settings: SourceSettings) -> ParticipantTable:
    """Read a participants table that was found by its name.

    Parameters
    ----------
    path : Path
    settings : SourceSettings

    Returns
    -------
    ParticipantTable

    Raises
    ------
    InputError
        If the file cannot be read, or no column identifies the subject.
    """
    # Only the subject has a role: here, a "class" or "video" column describes the participant.
    inferring_settings = settings.model_copy(update={"columns": {}})
    frame = read_trial_table(path, inferring_settings, roles=["subject"])
    if "subject" not in frame:
        columns = find_columns([settings.columns.get("subject"), "id"], frame.columns)
        if not columns:
            raise InputError(
                f"{path.name} has no 'subject' or 'participant_id' column, only "
                f"{format_list(frame.columns, 12)}. Rename the one that identifies the subject."
            )
        frame = frame.rename(columns={columns[0]: "subject"})
    session_column = find_role_columns(frame.columns, ["session"], inferring_settings).get("session")
    if session_column and frame["subject"].duplicated().any():
        frame = frame.rename(columns={session_column: "session"})
    return ParticipantTable(path, frame)


def match_subjects(subjects: Collection[str], listed_subjects: Iterable[str]) -> dict[str, str]:
    """Match the subjects of the data with those of a table.

    Letter case and BIDS's ``sub-`` are ignored. Failing that, a bare number such as ``1`` matches ``01`` or
    ``S01``, unless a second name on either side has that number.

    Parameters
    ----------
    subjects : collection of str
    listed_subjects : iterable of str

    Returns
    -------
    dict of str to str
        The normalized name in the table, for each of ``subjects`` that has a match.
    """
    listed_keys = {_make_subject_key(name) for name in listed_subjects}
    keys = {name: _make_subject_key(name) for name in subjects}
    matches_by_key = {key: key for key in listed_keys.intersection(keys.values())}
    listed_by_number = _group_by_number(listed_keys)
    for number, prefixes in _group_by_number(set(keys.values())).items():
        listed_prefixes = listed_by_number.get(number, {})
        if len(prefixes) == len(listed_prefixes) == 1:
            ((key, prefix),), ((listed_key, listed_prefix),) = prefixes.items(), listed_prefixes.items()
            # P01 and C01 are different people.
            if prefix == listed_prefix or "" in (prefix, listed_prefix):
                matches_by_key[key] = listed_key
    return {name: matches_by_key[key] for name, key in keys.items() if key in matches_by_key}


def _rename_reserved_column(name: str) -> str:
    """Append ``_in_table`` to a name in ``_RESERVED_COLUMNS``."""
    return f"{name}_in_table" if name in _RESERVED_COLUMNS else name


def _make_subject_key(name: str) -> str:
    """Normalize the spelling of a subject, and remove the prefix of BIDS."""
    return make_spelling_key(re.sub(r"(?i)^sub-", "", name))


def _group_by_number(keys: Iterable[str]) -> dict[str, dict[str, str]]:
    """Group the names that end in a number by that number, as a mapping from name to prefix."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        if match := _NUMBERED_SUBJECT.fullmatch(key):
            groups[match[2]][key] = match[1].rstrip("_")
    return groups


def _select_session(rows: pd.DataFrame, session: object) -> pd.DataFrame:
    """Keep the rows of ``session`` among one subject's ``rows``, or all if none has that session."""
    if "session" not in rows or not isinstance(session, str):
        return rows
    names = convert_to_text(rows["session"]).str.removeprefix("ses-")
    listed_key = match_subjects([session], names.dropna()).get(session)
    is_selected = np.array(
        [isinstance(name, str) and _make_subject_key(name) == listed_key for name in names]
    )
    return rows[is_selected] if is_selected.any() else rows
