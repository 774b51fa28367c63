"""Companion files, which describe or repeat a recording and are not recordings of their own."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from eegfold.io.formats.edf_header import read_edf_header
from eegfold.io.formats.fif import has_fif_samples

logger = logging.getLogger(__name__)

EventFileKind = Literal["table", "events", "annotations"]
"""An event table, an array of MNE events, or annotations in MNE's formats or in EDF+."""

_EVENT_FILE_NAMES: dict[EventFileKind, re.Pattern[str]] = {
    "table": re.compile(r"(.+)[-_]events\.(?:csv|tsv|xlsx)"),
    "events": re.compile(r"(.+?)(?:[-_]eve\.(?:fif|fif\.gz|txt|lst)|(?:[-_]eve)?\.eve)"),
    "annotations": re.compile(r"(.+)[-_]annot(?:ations)?\.(?:fif|fif\.gz|csv|txt)"),
}
"""Patterns of lowercase file names. The group is the name of the recording."""
_EDF_SUFFIXES = (".edf", ".bdf")
_ANNOTATION_EDF_STEM = re.compile(r"(.+)[-_. ]+[a-z]+")
_SLEEP_EDF_STEM = re.compile(r"(s[ct]\d{4}[a-z]).-(?:psg|hypnogram)")
"""In Sleep-EDF, the eighth character differs: SC4001EC-Hypnogram.edf belongs to SC4001E0-PSG.edf."""
_RECORDING_STEM_SUFFIX = re.compile(r"[-_](raw|eeg|psg)$")

PARTICIPANTS_FILE_NAME = re.compile(r"participants\.(tsv|csv|xlsx)", re.IGNORECASE)
_NON_DATA_FILE_NAME = re.compile(
    r"""(readme|licen[cs]e|changes|participants|manifest)(\..*)?
    | .*\.(json|md|toml|html|eegfold)
    | (sub|task|space|acq)-.*_(channels|electrodes|scans|sessions)\.tsv  # BIDS
    | .*_intervalmarker\.csv  # EmotivPRO's copy of the markers
    | (acc|gyro|ppg)_recording_.*\.csv  # the other sensors of muse-lsl
    """,
    re.IGNORECASE | re.VERBOSE,
)
_DERIVED_FIF_NAME = re.compile(r".*[-_](ave|cov|fwd|ica|inv|proj|trans)\.fif(\.gz)?", re.IGNORECASE)
"""MNE's other FIF files. A cleaned recording is often named like one, as in ``s1_ica.fif``."""

_N_SNIFFED_BYTES = 16_384
_UNIX_TIME = re.compile(rb"(?<![\d.])(1\.\d+[eE]\+?(?:0?9|12)|1\d{9}(?:\d{3})?(?:\.\d+)?)(?![\d.])")
_MAX_UNIX_SECONDS = 1e11


@dataclass(frozen=True)
class EventFile:
    """A file that holds the events of a recording.

    Attributes
    ----------
    path : Path
    kind : {"table", "events", "annotations"}
    """

    path: Path
    kind: EventFileKind


class EventFileIndex:
    """Pairs recordings with the event files next to them, listing each directory once."""

    def __init__(self) -> None:
        self._candidates_by_directory: dict[Path, dict[str, list[Path]]] = {}

    def find_event_files(self, path: Path) -> list[EventFile]:
        """Find the event files of a recording by their names, in any letter case.

        Parameters
        ----------
        path : Path
            The recording's file. An event file's name may omit its final ``_raw``, ``_eeg`` or ``-PSG``.

        Returns
        -------
        list of EventFile
            Of each kind, those with the recording's whole name if there are any.
        """
        if path.parent not in self._candidates_by_directory:
            self._candidates_by_directory[path.parent] = _index_event_file_candidates(path.parent)
        candidates = self._candidates_by_directory[path.parent]
        stem = _get_lowercase_stem(path)
        keys = [stem, parse_recording_stem(path)]
        if match := _SLEEP_EDF_STEM.fullmatch(stem):
            keys.append(match[1])
        event_files: list[EventFile] = []
        for key in dict.fromkeys(keys):
            matched_kinds = {event_file.kind for event_file in event_files}
            for candidate in candidates.get(key, ()):
                kind = None if candidate == path else find_event_file_kind(candidate)
                if kind and kind not in matched_kinds:
                    event_files.append(EventFile(candidate, kind))
        return event_files


def parse_recording_stem(path: Path) -> str:
    """Return the lowercase name of a recording without its suffixes, such as ``_raw.fif.gz``."""
    return _RECORDING_STEM_SUFFIX.sub("", _get_lowercase_stem(path))


def is_hidden_name(name: str) -> bool:
    """Return whether ``name`` is that of a hidden file or of a Microsoft Office lock file."""
    return name.startswith((".", "~$"))


def is_non_data_file(path: Path) -> bool:
    """Return whether ``path`` is a document, or a companion that holds no EEG and no events."""
    if _DERIVED_FIF_NAME.fullmatch(path.name):
        return not has_fif_samples(path)
    return bool(_NON_DATA_FILE_NAME.fullmatch(path.name))


def find_event_file_kind(path: Path) -> EventFileKind | None:
    """Return the kind of events that ``path`` holds, or None if it is not an event file."""
    name = path.name.lower()
    for kind, pattern in _EVENT_FILE_NAMES.items():
        if pattern.fullmatch(name):
            return kind
    return "annotations" if name.endswith(_EDF_SUFFIXES) and _has_only_annotations(path) else None


def find_redundant_exports(paths: Collection[Path]) -> dict[Path, Path]:
    """Find the files that recording software wrote in addition to another of ``paths``.

    Parameters
    ----------
    paths : collection of Path

    Returns
    -------
    dict of Path to Path
        Maps the OpenBCI GUI's BrainFlow copy, and EmotivPRO's motion data, to the recording's main file.
    """
    paths_by_directory = defaultdict(list)
    for path in paths:
        paths_by_directory[path.parent].append(path)
    originals: dict[Path, Path] = {}
    for siblings in paths_by_directory.values():
        originals |= _find_brainflow_copies(siblings)
        paths_by_name = {path.name.lower(): path for path in siblings}
        for name, path in paths_by_name.items():
            main_name = re.sub(r"\.md(?=\.[eb]df$)", "", name)
            if main_name != name and main_name in paths_by_name:
                originals[path] = paths_by_name[main_name]
    return originals


def _get_lowercase_stem(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).stem


def _index_event_file_candidates(directory: Path) -> dict[str, list[Path]]:
    """Group the files that are named like event files by the lowercase name of their recording."""
    candidates = defaultdict(list)
    for path in sorted(directory.glob("*")):
        if not is_hidden_name(path.name) and (key := _parse_recording_name(path)):
            candidates[key].append(path)
    return candidates


def _parse_recording_name(path: Path) -> str | None:
    """Return the lowercase name of the recording to which ``path`` would belong as an event file."""
    if path.suffix.lower() in _EDF_SUFFIXES:
        text, patterns = path.stem.lower(), [_SLEEP_EDF_STEM, _ANNOTATION_EDF_STEM]
    else:
        text, patterns = path.name.lower(), list(_EVENT_FILE_NAMES.values())
    return next((match[1] for pattern in patterns if (match := pattern.fullmatch(text))), None)


def _has_only_annotations(path: Path) -> bool:
    """Return whether every signal of an EDF or BDF file is an annotation signal."""
    try:
        with path.open("rb") as file:
            first_label = file.read(272)[256:]
        # Testing the first label avoids parsing the header of every recording.
        if not first_label.startswith(b"DF Annotations", 1):
            return False
        return all(signal.is_annotation for signal in read_edf_header(path).signals)
    except OSError, ValueError, ArithmeticError:
        # The caller then opens the file as a recording, which reports the cause.
        logger.debug("Cannot read the header of %s", path, exc_info=True)
        return False


def _find_brainflow_copies(siblings: list[Path]) -> dict[Path, Path]:
    """Map each BrainFlow-RAW file to the OpenBCI GUI file in ``siblings`` that covers the same time."""
    brainflow_paths = [path for path in siblings if path.name.lower().startswith("brainflow-raw")]
    if not brainflow_paths:
        return {}
    gui_spans = {}
    for path in set(siblings).difference(brainflow_paths):
        head, tail = _read_head_and_tail(path)
        if b"%openbci" in head[:64].lower():
            gui_spans[path] = _parse_time_span((head, tail))
    originals = {}
    for path in brainflow_paths:
        start, stop = _parse_time_span(_read_head_and_tail(path))
        overlapping_paths = [
            gui_path
            for gui_path, (gui_start, gui_stop) in gui_spans.items()
            if start <= gui_stop and gui_start <= stop
        ]
        if overlapping_paths:
            originals[path] = min(overlapping_paths)
    return originals


def _read_head_and_tail(path: Path) -> tuple[bytes, bytes]:
    """Read the first and last complete lines of a file. An unreadable file gives empty strings."""
    try:
        with path.open("rb") as file:
            head = file.read(_N_SNIFFED_BYTES)
            file.seek(max(path.stat().st_size - _N_SNIFFED_BYTES, 0))
            return head.rpartition(b"\n")[0], file.read().partition(b"\n")[2].rpartition(b"\n")[0]
    except OSError:
        logger.debug("Cannot open %s", path, exc_info=True)
        return b"", b""


def _parse_time_span(chunks: Iterable[bytes]) -> tuple[float, float]:
    """Return the range of the Unix times in ``chunks``, in seconds. It is unbounded if there are none."""
    times = [float(text) for chunk in chunks for text in _UNIX_TIME.findall(chunk)]
    seconds = [time / 1000 if time > _MAX_UNIX_SECONDS else time for time in times]
    return min(seconds, default=float("-inf")), max(seconds, default=float("inf"))
