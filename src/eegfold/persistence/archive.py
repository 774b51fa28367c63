"""Reading and atomic writing of the zip archive that holds the parts of a model file."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from eegfold.persistence.schema import CARD_PART, FORMAT_VERSION
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_command, format_option
from eegfold.utils.staging import open_staging_directory

MAX_UNCOMPRESSED_BYTES = 4 * 2**30

_ZIP_HEADER_BYTES = 30
"""The size of a local file header, which the member's name follows."""
_CORRUPTION_ERRORS = (
    BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    OSError,
)


def make_corrupt_file_error(path: Path) -> InputError:
    """Create the error for a model file at ``path`` whose content is invalid."""
    return InputError(
        f"{path} is corrupt or incomplete. Copy it again, or recreate it with {format_command('train')}.",
        code="corrupt_model_file",
    )


def read_parts(path: Path) -> dict[str, bytes]:
    """Read all parts of a model file into memory, verifying their checksums.

    Parameters
    ----------
    path : Path
        The model file.

    Returns
    -------
    dict of str to bytes
        The content of each part, by name.

    Raises
    ------
    InputError
        If the file is missing, not a model file, corrupt, too large or of a newer format version.
    """
    hint = f"Specify a file that {format_command('train')} wrote."
    try:
        is_model_file = _is_model_file(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {hint}") from error
    if not is_model_file:
        raise InputError(f"{path} is not an eegfold model. {hint}")
    try:
        with ZipFile(path) as archive:
            members = archive.infolist()
            _check_uncompressed_size(sum(member.file_size for member in members), path)
            # Only for these two methods does zipfile bound decompression by the size passed to read().
            if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
                raise make_corrupt_file_error(path)
            parts = {member.filename: archive.open(member).read(member.file_size) for member in members}
        format_version = json.loads(parts[CARD_PART])["format_version"]
        if format_version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {format_version}, but this eegfold reads versions up to "
                f"{FORMAT_VERSION}. Upgrade eegfold."
            )
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise make_corrupt_file_error(path) from error
    return parts


def check_destination(path: str | Path) -> None:
    """Check that a model file can be written without overwriting anything but another model file.

    Parameters
    ----------
    path : str or Path
        The destination. Its directory need not exist yet.

    Raises
    ------
    InputError
        If ``path`` is not writable, or exists and is not a model file.
    """
    path = Path(path)
    try:
        if path.exists() and not _is_model_file(path):
            raise InputError(
                f"{path} exists and is not an eegfold model. Move it, or choose another path with "
                f"{format_option('out')}."
            )
        existing_parent = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise _make_write_error(path, error.strerror) from error
    if not existing_parent.is_dir():
        raise _make_write_error(path, f"{existing_parent} is a file, not a directory")
    for required_path in (existing_parent, path):
        if required_path.exists() and not os.access(required_path, os.W_OK):
            raise _make_write_error(path, f"{required_path} is read-only")


def write_parts(parts: Mapping[str, bytes], path: Path) -> None:
    """Write a model file atomically, so that a failure leaves an existing file intact.

    Parameters
    ----------
    parts : mapping of str to bytes
        The content of each part, by name. It must include ``CARD_PART``.
    path : Path
        The destination. Missing directories are created.

    Raises
    ------
    InputError
        If the parts are too large, or ``path`` cannot be written.
    """
    _check_uncompressed_size(sum(map(len, parts.values())), path)
    check_destination(path)
    destination = path.resolve()
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with open_staging_directory(destination.parent) as staging_directory:
            temporary_path = staging_directory / "model.tmp"
            with temporary_path.open("wb") as file:
                with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                    for name in dict.fromkeys([CARD_PART, *parts]):
                        archive.writestr(name, parts[name])
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(destination)
    except OSError as error:
        raise _make_write_error(path, error.strerror) from error


def _is_model_file(path: Path) -> bool:
    """Return whether ``path`` is a zip archive whose first member is the model card."""
    if path.exists() and not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_ZIP_HEADER_BYTES)
        return header.startswith(b"PK") and file.read(len(CARD_PART)) == CARD_PART.encode()


def _check_uncompressed_size(n_bytes: int, path: Path) -> None:
    """Raise an ``InputError`` if ``n_bytes`` exceeds ``MAX_UNCOMPRESSED_BYTES``."""
    if n_bytes > MAX_UNCOMPRESSED_BYTES:
        raise InputError(
            f"{path}: the uncompressed model has {n_bytes / 2**30:.1f} GB, which exceeds the limit of "
            f"{MAX_UNCOMPRESSED_BYTES / 2**30:g} GB. Train a smaller model, for example with fewer trees."
        )


def _make_write_error(path: Path, cause: str | None) -> InputError:
    """Create the error for a destination that cannot be written."""
    return InputError(f"Cannot write {path}: {cause}. Choose another path with {format_option('out')}.")
