"""Staging directories, in which output files are completed before they are renamed into place."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from eegfold.utils.temporary_files import lock_directory, remove_abandoned_directories, remove_directory

_PREFIX = ".eegfold-staging-"


@contextmanager
def open_staging_directory(parent: Path, is_exclusive: bool = False) -> Iterator[Path]:
    """Create a hidden directory that inherits the permissions of ``parent``, and remove it afterwards.

    ``tempfile.TemporaryDirectory`` is unsuitable: on Windows it gets an owner-only ACL, which files keep
    when they are moved out of it. Those that killed processes left in ``parent`` are removed first.

    Parameters
    ----------
    parent : Path
        An existing directory on the file system of the destination.
    is_exclusive : bool, default=False
        Whether ``parent`` belongs to one run, so that other hosts' directories are removed too. Their locks
        may not be visible on a network file system.

    Yields
    ------
    Path
    """
    host_prefix = f"{_PREFIX}{platform.node()}-"
    remove_abandoned_directories(parent, f"{_PREFIX if is_exclusive else host_prefix}*")
    directory = parent / f"{host_prefix}{uuid4().hex[:12]}"
    directory.mkdir()
    lock = lock_directory(directory)
    try:
        (directory / "files").mkdir()
        yield directory / "files"
    finally:
        remove_directory(directory, lock)
