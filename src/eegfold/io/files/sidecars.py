"""The lookup of a recording's sidecars: BIDS tables, event files and the participants table.

In a BIDS root directory, ``derivatives`` and ``sourcedata`` are skipped.

- File names give ``subject`` and ``session``, and the columns ``task`` and ``run``.
- ``events.tsv`` names its trials by ``label``, ``trial_type`` or ``value``, and ``stim_file`` is the
  stimulus. An event whose onset is ``n/a`` is dropped and reported.
- ``participants.tsv`` gives further columns, and ``channels.tsv`` the channels' types and which are bad.
- ``electrodes.tsv`` and ``coordsystem.json`` give positions, for ICA and interpolation. Their axes come
  from the nasion, LPA and RPA, or else from ``EEGCoordinateSystem``, and their unit from the size of a
  head. For 10-05 sites and EGI nets, a template corrects axes that are unknown or declared wrongly. If
  they remain unknown, a warning says so and the positions are not used.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from eegfold.config.source import SourceSettings
from eegfold.io.columns import (
    check_unique_columns,
    convert_to_text,
    normalize_column_name,
)
from eegfold.io.files.companions import PARTICIPANTS_FILE_NAME, EventFile, EventFileIndex
from eegfold.io.formats.reader import ChannelTable
from eegfold.io.tables.loader import read_trial_table
from eegfold.utils.errors import InputError

_BIDS_FILE_NAME = re.compile(r"((?:[a-zA-Z]+-[^_]+_)+)(eeg|events|channels)\.[^_]+")
_BIDS_ENTITY_COLUMNS = {
    "sub": "subject",
    "ses": "session",
    "task": "task",
    "run": "run",
    "acq": "acquisition",
}
_RUN_NUMBER = re.compile(r"(?:(?<![a-zA-Z])(?i:run)|(?<=[a-z])Run)[-_ ]?(\d+)")
_MNE_CHANNEL_TYPES = {"eeg": "eeg", "trig": "stim", "eog": "eog", "heog": "eog", "veog": "eog"}
_MAX_BIDS_DEPTH = 4  # The directories of ROOT/sub-01/ses-01/eeg.


@dataclass(frozen=True)
class Sidecars:
    """The files that describe one recording.

    Attributes
    ----------
    event_files : list of EventFile
    channels : Path or None
        A BIDS ``channels.tsv``.
    participants : Path or None
    """

    event_files: list[EventFile]
    channels: Path | None
    participants: Path | None


class SidecarIndex:
    """Finds the sidecars of recordings, listing each directory once.

    Parameters
    ----------
    root : Path
        The source directory or file. Outside BIDS, no participants table above its directory applies.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._event_file_index = EventFileIndex()
        self._tables_by_directory: dict[Path, dict[str | None, list[Path]]] = {}
        self._participants_by_directory: dict[Path, Path | None] = {}

    def find_sidecars(self, path: Path) -> Sidecars:
        """Find the files that apply to a recording.

        Parameters
        ----------
        path : Path
            The recording's file.

        Returns
        -------
        Sidecars
            For a table that occurs at several levels of directories, the nearest one.
        """
        entities = parse_bids_entities(path)
        is_bids = "sub" in entities
        bids_tables: dict[str, Path] = {}
        participants = None
        for depth, directory in enumerate(path.absolute().parents):
            is_in_bids_tree = is_bids and depth < _MAX_BIDS_DEPTH
            if depth and not is_in_bids_tree and not directory.is_relative_to(self._root):
                break
            # BIDS inheritance: the nearest table whose entities are a subset of the recording's applies.
            for table in self._list_bids_tables(directory, entities["sub"]) if is_in_bids_tree else ():
                if parse_bids_entities(table).items() <= entities.items():
                    bids_tables.setdefault(table.stem.rpartition("_")[2], table)
            participants = self._find_participants(directory)
            if participants or (directory / "dataset_description.json").is_file():
                break
        event_files = self._event_file_index.find_event_files(path)
        if "events" in bids_tables:
            event_files = [event_file for event_file in event_files if event_file.kind != "table"]
            event_files.append(EventFile(bids_tables["events"], "table"))
        return Sidecars(
            event_files, bids_tables.get("channels"), None if participants == path else participants
        )

    def _find_participants(self, directory: Path) -> Path | None:
        """Return the participants table in ``directory``, preferring BIDS's ``.tsv`` to other formats."""
        if directory not in self._participants_by_directory:
            paths = sorted(
                path for path in directory.glob("*") if PARTICIPANTS_FILE_NAME.fullmatch(path.name)
            )
            self._participants_by_directory[directory] = min(
                paths, key=lambda path: path.suffix.lower() != ".tsv", default=None
            )
        return self._participants_by_directory[directory]

    def _list_bids_tables(self, directory: Path, subject: str) -> list[Path]:
        """List the tables in ``directory`` for ``subject`` or for all subjects, most specific first."""
        if directory not in self._tables_by_directory:
            tables_by_subject = defaultdict(list)
            for table in sorted(filter(parse_bids_entities, directory.glob("*.tsv", case_sensitive=False))):
                tables_by_subject[parse_bids_entities(table).get("sub")].append(table)
            self._tables_by_directory[directory] = tables_by_subject
        tables = self._tables_by_directory[directory]
        return sorted([*tables[subject], *tables[None]], key=lambda table: -len(parse_bids_entities(table)))


def parse_name_attributes(path: Path) -> dict[str, str]:
    """Parse the columns in a file's name: the entities of BIDS, or else the ``run`` of ``a_run2.edf``."""
    entities = parse_bids_entities(path)
    if "sub" in entities:
        return {
            column: entities[entity] for entity, column in _BIDS_ENTITY_COLUMNS.items() if entity in entities
        }
    match = _RUN_NUMBER.search(path.name)
    return {"run": str(int(match[1]))} if match else {}


def parse_bids_entities(path: Path) -> dict[str, str]:
    """Parse a BIDS file name into entities such as ``{"sub": "01"}``. Any other name gives an empty dict."""
    match = _BIDS_FILE_NAME.fullmatch(path.name)
    if match is None:
        return {}
    return dict(entity.split("-", 1) for entity in match[1].split("_")[:-1])


def read_channel_table(path: Path, settings: SourceSettings) -> ChannelTable:
    """Read a BIDS ``channels.tsv``.

    Parameters
    ----------
    path : Path
    settings : SourceSettings

    Returns
    -------
    ChannelTable
        Every type other than EEG, EOG and TRIG becomes MNE's ``bio``.

    Raises
    ------
    InputError
        If the ``name`` column is missing, or a column is duplicated.
    """
    table = read_trial_table(path, settings, roles=()).rename(columns=str.lower)
    if "name" not in table:
        raise InputError(f"{path.name} has no 'name' column. Add one with the channels' names.")
    check_unique_columns(table.columns, path.name)
    table = table.reindex(columns=["name", "type", "status"]).apply(convert_to_text)
    typed_rows = table.dropna(subset="type")
    mne_types = typed_rows["type"].map(normalize_column_name).map(_MNE_CHANNEL_TYPES).fillna("bio")
    is_bad = table["status"].fillna("").map(normalize_column_name) == "bad"
    return ChannelTable(
        types=tuple(zip(typed_rows["name"], mne_types, strict=True)),
        bad_channels=tuple(table["name"][is_bad]),
    )
