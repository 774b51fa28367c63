"""The on-disk cache of cleaned recordings, features, fits and whole runs.

An entry is a zip file that is named by the digest of all its inputs. Its checksums reveal corruption, and it
is created by an atomic rename, so concurrent runs can share a cache without locks. An entry that cannot be
read is recomputed, and one that cannot be written is skipped.
"""

import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, Self, get_args
from uuid import uuid4
from zipfile import ZipFile

import numpy as np

from eegfold.execution.cache_keys import compute_code_digest
from eegfold.utils.digests import compute_digest
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

logger = logging.getLogger(__name__)

CacheKind = Literal["cleaning", "features", "fits", "runs"]
CACHE_KINDS: tuple[CacheKind, ...] = get_args(CacheKind)

_ENTRY_NAME_PATTERN = re.compile(r"[0-9a-f]{32}\.(zip|part)")
_MAX_PARTIAL_FILE_AGE_SECONDS = 3600
"""An older ``.part`` file was left by a process that was killed while writing it."""
_MIN_FREE_DISK_BYTES = 1e9
"""The disk space that is reserved for the results; on a smaller disk, a tenth of its size."""


@dataclass(frozen=True)
class Cache:
    """A directory of cache entries, with one subdirectory per kind of entry.

    Parameters
    ----------
    directory : Path, optional
        None disables the cache: nothing is saved, and every lookup misses.
    """

    directory: Path | None = None

    @classmethod
    def from_setting(cls, setting: str | None) -> Self:
        """Open the cache that ``compute.cache`` names, creating its directory.

        Parameters
        ----------
        setting : str or None
            A directory, or ``"off"``. None means the environment variable ``EEGFOLD_CACHE`` or, if that is
            not set, the user's cache directory.

        Raises
        ------
        InputError
            If a directory was named and is not writable.
        """
        from platformdirs import user_cache_dir

        requested = setting or os.environ.get("EEGFOLD_CACHE")
        if requested and requested.lower() == "off":
            return cls()
        directory = Path(requested or user_cache_dir("eegfold", appauthor=False)).expanduser().absolute()
        with suppress(OSError):
            directory.mkdir(0o777 if requested else 0o700, parents=True, exist_ok=True)
        if requested and not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise InputError(
                f"Cannot use {requested} as the cache: it is not a writable directory. Choose another with "
                f"{format_option('cache')}."
            )
        return cls(directory)

    def load_arrays(self, kind: CacheKind, key: str) -> dict[str, Any] | None:
        """Load the arrays of an entry by name, or return None if it is missing or corrupt."""
        return self._read_entry(kind, key, lambda file: dict(np.load(file)))

    def save_arrays(self, kind: CacheKind, key: str, **arrays: Any) -> None:
        """Save ``arrays``, or values that NumPy converts to arrays, as one entry."""
        self._write_entry(kind, key, lambda file: np.savez(file, **arrays))

    def load_files(self, key: str, directory: Path) -> bool:
        """Extract the files of a ``runs`` entry into ``directory``, and return whether that succeeded."""

        def extract_archive(file: IO[bytes]) -> bool:
            with ZipFile(file) as archive:
                archive.extractall(directory)
            return True

        return bool(self._read_entry("runs", key, extract_archive))

    def save_files(self, key: str, directory: Path, names: Iterable[str]) -> None:
        """Save the files ``names``, which are relative to ``directory``, as one ``runs`` entry."""

        def write_archive(file: IO[bytes]) -> None:
            with ZipFile(file, "w") as archive:
                for name in names:
                    archive.write(directory / name, name)

        self._write_entry("runs", key, write_archive)

    def has_entry(self, kind: CacheKind, key: str) -> bool:
        """Return whether a readable entry exists, without verifying its content."""
        return self.directory is not None and os.access(self._get_entry_path(kind, key), os.R_OK)

    def list_entries(self, *kinds: CacheKind) -> dict[Path, os.stat_result]:
        """List the entries of ``kinds``, by default of all kinds, with their file status.

        Files with other names are ignored, because the directory may also hold the user's files.
        """
        entries: dict[Path, os.stat_result] = {}
        if self.directory is None:
            return entries
        for kind in kinds or CACHE_KINDS:
            for file in (self.directory / kind).glob("*"):
                if _ENTRY_NAME_PATTERN.fullmatch(file.name):
                    with suppress(OSError):  # Another run may have removed the file.
                        entries[file] = file.stat()
        return entries

    def trim_entries(self, max_bytes: float) -> None:
        """Remove entries until at most ``max_bytes`` remain, in descending order of size × idle time."""
        entries = self.list_entries()
        now = time.time()
        idle_seconds = {file: now - status.st_mtime for file, status in entries.items()}
        excess_bytes = sum(status.st_size for status in entries.values()) - max_bytes
        for file in sorted(entries, key=lambda file: -entries[file].st_size * idle_seconds[file]):
            is_abandoned = file.suffix == ".part" and idle_seconds[file] > _MAX_PARTIAL_FILE_AGE_SECONDS
            if excess_bytes > 0 or is_abandoned:
                with suppress(OSError):
                    file.unlink()
                    excess_bytes -= entries[file].st_size

    def _get_entry_path(self, kind: CacheKind, key: str) -> Path:
        """Return the file of an entry, whose name also depends on the code that computed it."""
        assert self.directory is not None
        return self.directory / kind / f"{compute_digest(compute_code_digest(), key)}.zip"

    def _read_entry[Content](
        self, kind: CacheKind, key: str, read_file: Callable[[IO[bytes]], Content]
    ) -> Content | None:
        """Read an entry with ``read_file`` and record its use; return None on a cache miss."""
        if self.directory is None:
            return None
        path = self._get_entry_path(kind, key)
        try:
            with path.open("rb") as file:
                content = read_file(file)
        except FileNotFoundError:
            return None
        except Exception:  # A corrupt file can raise any of a dozen exception types.
            logger.debug("Ignoring the unreadable cache entry %s", path, exc_info=True)
            return None
        with suppress(OSError):
            os.utime(path)
        return content

    def _write_entry(self, kind: CacheKind, key: str, write_file: Callable[[IO[bytes]], None]) -> None:
        """Write an entry atomically with ``write_file``, unless the disk is nearly full."""
        if self.directory is None:
            return
        temporary_path = self.directory / kind / f"{uuid4().hex}.part"
        try:
            temporary_path.parent.mkdir(exist_ok=True)
            with temporary_path.open("wb") as file:
                write_file(file)
            disk = shutil.disk_usage(self.directory)
            if disk.free > min(_MIN_FREE_DISK_BYTES, disk.total / 10):
                temporary_path.replace(self._get_entry_path(kind, key))
        except OSError:
            logger.debug("Cannot write a cache entry in %s", temporary_path.parent, exc_info=True)
        finally:
            with suppress(OSError):
                temporary_path.unlink()
