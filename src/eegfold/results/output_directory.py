"""An output directory in which eegfold overwrites only its own, unmodified files."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from eegfold.utils.digests import compute_file_hash
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.staging import open_staging_directory
from eegfold.utils.text import format_list

type FileHashes = dict[str, list[str]]
"""The accepted SHA-256 values of each file, by its path relative to the output directory."""


class OutputDirectory:
    """A directory whose hidden index holds the hash of each file that eegfold wrote.

    A file that is not in the index, or whose content has changed, belongs to the user and is never replaced.

    Parameters
    ----------
    path : Path
        The directory, which need not exist yet.
    study_file : Path, optional
        The study file being run. It may be replaced even if it was edited, because the new ``study.toml``
        holds its settings.

    Attributes
    ----------
    path : Path
    committed_files : list of str
        The relative paths of the files that `stage_files` has moved into the directory.
    """

    def __init__(self, path: Path, study_file: Path | None = None) -> None:
        self.path = path
        self.committed_files: list[str] = []
        self._index_path = path / ".eegfold" / "written.json"
        self._study_file = study_file.resolve() if study_file else None

    def check_writable(self, names: Iterable[str]) -> None:
        """Check that the files ``names`` can be written without destroying a user's file.

        Parameters
        ----------
        names : iterable of str
            Paths relative to the directory.

        Raises
        ------
        InputError
            If the directory is not writable, or a user's file has one of these names.
        """
        ancestors = (self.path, *self.path.absolute().parents)
        existing = next(ancestor for ancestor in ancestors if ancestor.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            cause = "is read-only" if existing.is_dir() else "is a file, not a directory"
            raise InputError(f"Cannot write to {self.path}: {existing} {cause}. {_format_hint()}.")
        index = self._read_index()
        if conflicts := [name for name in names if self._is_user_file(name, index)]:
            raise InputError(
                f"{self.path} holds files that eegfold did not write, or that were edited since: "
                f"{format_list(conflicts)}. {_format_hint()}, or move them away."
            )

    @contextmanager
    def stage_files(self, *stale_prefixes: str) -> Iterator[Path]:
        """Provide a staging directory, and move its files into the output directory if the block succeeds.

        Parameters
        ----------
        *stale_prefixes : str
            Files of an earlier run whose relative path starts with one of these are removed, unless they
            were staged again or edited.

        Yields
        ------
        Path
            The empty staging directory.
        """
        self.check_writable([])
        with self._translate_write_errors():
            self._index_path.parent.mkdir(parents=True, exist_ok=True)
            with open_staging_directory(self._index_path.parent, is_exclusive=True) as staging_directory:
                yield staging_directory
                self._commit_files(staging_directory, stale_prefixes)

    def list_written_files(self, *prefixes: str) -> list[str]:
        """List the relative paths of eegfold's files that start with one of ``prefixes``."""
        return [name for name in self._read_index() if name.startswith(prefixes)]

    def _commit_files(self, staging_directory: Path, stale_prefixes: tuple[str, ...]) -> None:
        staged = {
            file.relative_to(staging_directory).as_posix(): [compute_file_hash(file)]
            for file in staging_directory.rglob("*")
            if file.is_file()
        }
        self.check_writable(staged)
        index = self._read_index()
        # Accept both versions of each file until all have moved, in case the process is killed.
        self._write_index(index | {name: index.get(name, []) + hashes for name, hashes in staged.items()})
        for name in staged:
            (self.path / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).replace(self.path / name)
        self.committed_files += staged
        for name in [name for name in index if name not in staged and name.startswith(stale_prefixes)]:
            if _is_unmodified(self.path / name, index.pop(name)):
                (self.path / name).unlink()
        self._write_index(index | staged)

    def _is_user_file(self, name: str, index: FileHashes) -> bool:
        file = self.path / name
        if not (file.exists() or file.is_symlink()):
            return False
        if name in index and file.resolve() == self._study_file:
            return False
        return not _is_unmodified(file, index.get(name, []))

    def _read_index(self) -> FileHashes:
        """Read the index, ignoring entries that point outside the directory."""
        try:
            index = dict(json.loads(self._index_path.read_bytes()))
        except OSError, ValueError, TypeError:
            return {}
        root = self.path.resolve()
        return {
            name: hashes for name, hashes in index.items() if (root / name).resolve().is_relative_to(root)
        }

    def _write_index(self, index: FileHashes) -> None:
        temporary_path = self._index_path.with_suffix(".new")
        temporary_path.write_text(json.dumps(index), "utf-8")
        temporary_path.replace(self._index_path)

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror or error}. {_format_hint()}, or free "
                "disk space."
            ) from error


def _format_hint() -> str:
    return f"Choose another directory with {format_option('out')}"


def _is_unmodified(file: Path, hashes: list[str]) -> bool:
    return bool(hashes) and file.is_file() and compute_file_hash(file) in hashes
