"""The reader for FIF files that hold a Raw or an Epochs, possibly split into several parts."""

import gzip
import logging
import struct
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

from eegfold.config.source import SourceSettings
from eegfold.io.formats.mne_objects import has_warning, silence_mne
from eegfold.io.formats.opened_file import OpenedFile

logger = logging.getLogger(__name__)

_TAG_HEADER = struct.Struct(">iiii")
"""A tag's kind, data type and data size, and the offset of the next tag (0: adjacent; -1: none)."""


def open_fif(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open a FIF file as a Raw, or as an Epochs if it holds no raw data."""
    from mne import read_epochs
    from mne.io import read_raw_fif

    _check_tag_chain(path)
    with silence_mne() as caught_warnings:
        try:
            instance = read_raw_fif(path)
            parts = instance.filenames
        except ValueError as error:
            if "No raw data" not in str(error):  # MNE has no exception type for this case.
                raise
            parts = _list_split_parts(path)
            instance = read_epochs(path, preload=False)
    is_truncated = has_warning(caught_warnings, "Invalid tag")
    return OpenedFile(
        instance, parts, truncation_evidence="it ends in the middle of its data" if is_truncated else None
    )


def has_fif_samples(path: Path) -> bool:
    """Return whether a FIF file holds raw data or epochs. An unreadable file gives False."""
    from mne.io.constants import FIFF

    try:
        with _open_binary(path) as file:
            return any(
                kind == FIFF.FIFF_BLOCK_START
                and int.from_bytes(file.read(4), "big") in (FIFF.FIFFB_RAW_DATA, FIFF.FIFFB_MNE_EPOCHS)
                for kind, _ in _iterate_tags(file)
            )
    except OSError, ValueError, EOFError, zlib.error:
        logger.debug("Cannot read the tags of %s", path, exc_info=True)
        return False


def _open_binary(path: Path) -> BufferedIOBase:
    """Open a FIF file for reading, decompressing it if its suffix is .gz."""
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _iterate_tags(file: BufferedIOBase) -> Iterator[tuple[int, int]]:
    """Yield the kind and data size of each tag, with ``file`` positioned at the tag's data.

    Raises ``ValueError`` if the tags form a cycle.
    """
    visited_offsets = set()
    while len(header := file.read(_TAG_HEADER.size)) == _TAG_HEADER.size:
        kind, _, size, next_offset = _TAG_HEADER.unpack(header)
        data_offset = file.tell()
        yield kind, size
        if next_offset == -1:
            return
        offset = file.seek(next_offset or data_offset + size)
        if offset in visited_offsets:
            raise ValueError("its tags form a cycle")
        visited_offsets.add(offset)


def _check_tag_chain(path: Path) -> None:
    """Raise ``ValueError`` for a cycle of tags, which MNE would follow until it runs out of memory."""
    with _open_binary(path) as file:
        for _ in _iterate_tags(file):
            pass


def _list_split_parts(path: Path) -> list[Path]:
    """List ``path`` and the files that continue it. Unlike a Raw, an Epochs does not expose these."""
    parts = [path]
    while next_part := _find_next_part(parts[-1]):
        if next_part in parts:
            raise ValueError("its split files form a cycle")
        parts.append(next_part)
    return parts


def _find_next_part(path: Path) -> Path | None:
    """Return the file that ``path`` references as its continuation, if there is one."""
    from mne.io.constants import FIFF

    role = None
    with _open_binary(path) as file:
        for kind, size in _iterate_tags(file):
            if kind == FIFF.FIFF_REF_ROLE:
                role = int.from_bytes(file.read(4), "big")
            elif kind == FIFF.FIFF_REF_FILE_NAME and role == FIFF.FIFFV_ROLE_NEXT_FILE:
                return path.parent / file.read(size).decode("latin-1")
    return None
