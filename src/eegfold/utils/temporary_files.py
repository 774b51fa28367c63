"""Temporary directories.

They can hold gigabytes of EEG, so each new one also removes those that a killed process left behind.
"""

import atexit
import platform
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike, NDArray

from eegfold.utils.errors import InputError

# The prefix includes the host name, because another host's lock is not visible on a network file system.
_DIRECTORY_PREFIX = f"eegfold-tmp-{platform.node()}-"
_LOCK_NAME = ".lock"


@contextmanager
def translate_temporary_file_errors() -> Iterator[None]:
    """Convert an ``OSError`` from writing temporary files in the block to an ``InputError``."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write temporary files: {error.strerror or error}. Free some disk space, or set the "
            "environment variable TMPDIR to a directory on a larger disk. Repeating the run then resumes "
            "from the cached results."
        ) from error


class ScratchDirectory:
    """A temporary directory that exists as long as this object, or the array that it opened.

    A lock file in the directory tells other processes that it is in use.

    Attributes
    ----------
    path : Path
        The directory.
    """

    def __init__(self) -> None:
        with translate_temporary_file_errors():
            self.path = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX))
        self._finalizer = weakref.finalize(self, remove_directory, self.path, lock_directory(self.path))
        remove_abandoned_directories()

    def check_free_space(self, required_bytes: float, content: str, hint: str) -> None:
        """Raise ``InputError`` if ``content``, a plural noun, exceeds the free disk space."""
        free_bytes = shutil.disk_usage(self.path).free
        if required_bytes > free_bytes:
            raise InputError(
                f"{content} need {required_bytes / 1e9:,.1f} GB in {tempfile.gettempdir()}, which has "
                f"{free_bytes / 1e9:,.1f} GB free. {hint}, or set the environment variable TMPDIR to a "
                "directory on a larger disk."
            )

    def open_memmap(self, file: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray:
        """Open a file of the directory as a read-only memory map.

        Parameters
        ----------
        file : Path
            A file of raw values in C order.
        dtype : dtype
        shape : tuple of int

        Returns
        -------
        numpy.memmap
            The directory is removed when this array and all its views are garbage collected.
        """
        array = np.memmap(file, dtype, "r", shape=shape)
        weakref.finalize(array.base, self.remove)
        return array

    def remove(self) -> None:
        """Remove the directory and its files. Further calls do nothing."""
        self._finalizer()


@atexit.register
def remove_abandoned_directories(parent: Path | None = None, pattern: str = f"{_DIRECTORY_PREFIX}*") -> None:
    """Remove the directories that no process has locked; by default, this host's scratch directories.

    These belong to a killed process, or could not be removed earlier because Windows does not delete a file
    while any process maps it.

    Parameters
    ----------
    parent : Path, optional
    pattern : str
        A glob pattern for the directories in ``parent``.
    """
    for directory in (parent or Path(tempfile.gettempdir())).glob(pattern):
        # A directory without data may belong to a process that has created it but not yet locked it.
        has_data = any(file.name != _LOCK_NAME for file in directory.glob("*"))
        if has_data and (lock := lock_directory(directory)):
            remove_directory(directory, lock)


def lock_directory(directory: Path) -> FileLock | None:
    """Lock ``directory`` until this process releases it or exits. Return None if it cannot be locked."""
    lock = FileLock(directory / _LOCK_NAME, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except OSError, NotImplementedError:  # Includes filelock.Timeout.
        return None
    return lock


def remove_directory(directory: Path, lock: FileLock | None) -> None:
    """Release the lock first, because Windows does not delete an open file, and remove ``directory``."""
    if lock:
        lock.release()
    shutil.rmtree(directory, ignore_errors=True)
