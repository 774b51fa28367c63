"""Paths, relative names and hashes of input files."""

import os
from collections.abc import Iterable
from pathlib import Path

from eegfold.utils.digests import compute_file_hash
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

FileVersion = tuple[int, int]
"""A file's size in bytes and its modification time in nanoseconds."""


def make_absolute(path: Path) -> Path:
    """Make ``path`` absolute without resolving symbolic links, whose names may carry identities."""
    return Path(os.path.normpath(path.expanduser().absolute()))


def resolve_source_path(source: str | os.PathLike[str]) -> Path:
    """Convert the path of a source to an absolute path that exists.

    Parameters
    ----------
    source : str or path-like

    Returns
    -------
    Path

    Raises
    ------
    InputError
        If ``source`` is empty or does not exist.
    """
    text = os.fspath(source)
    path = make_absolute(Path(text))
    if text and path.exists():
        return path
    hint = "Check the path."
    if "*" in text:
        hint = f"To select files, give their directory and {format_option('pattern')}."
    raise InputError(f"'{text}' does not exist. {hint}")


def compute_relative_path(path: str | os.PathLike[str], directory: str | os.PathLike[str]) -> str:
    """Express a path relative to a directory, with forward slashes.

    Parameters
    ----------
    path, directory : str or path-like

    Returns
    -------
    str
        The absolute path if there is no relative one, as for two drives on Windows.
    """
    try:
        relative_path = os.path.relpath(path, directory)
    except ValueError:
        relative_path = os.path.abspath(path)  # noqa: PTH100 (Path.resolve would follow links)
    return relative_path.replace(os.path.sep, "/")


def get_relative_name(path: Path, root: Path) -> str:
    """Return ``path`` in POSIX form, relative to ``root``, or to its directory if ``root`` is a file."""
    directory = root.parent if root.is_file() else root
    return compute_relative_path(path, directory)


def get_file_version(path: Path) -> FileVersion:
    """Return the size and modification time of ``path``, to detect that the file has changed."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def compute_file_hashes(paths: Iterable[Path], root: Path) -> dict[str, str]:
    """Compute the SHA-256 of each distinct file.

    Parameters
    ----------
    paths : iterable of Path
    root : Path
        The source directory or file.

    Returns
    -------
    dict of str to str
        Hexadecimal digests by path relative to ``root``.

    Raises
    ------
    InputError
        If a file cannot be read.
    """
    hashes = {}
    for path in dict.fromkeys(paths):
        try:
            hashes[get_relative_name(path, root)] = compute_file_hash(path)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return hashes
