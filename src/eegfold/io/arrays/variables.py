"""Loading of the variables of an array file, and their lookup by name. Nothing is ever unpickled."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.io.columns import normalize_column_name
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_list

_SAMPLE_WORD = re.compile(r"(?<![a-z])(x|data|eeg|epochs|trials|signals?)(?![a-z])", re.IGNORECASE)
_SIBLING_WORDS = (
    *("y", "Y", "label", "labels", "events", "onsets", "subject", "subjects", "session", "sessions"),
    *("channels", "ch_names", "sfreq", "fs", "times"),
)


class ArrayLayoutError(InputError):
    """The contents of an array file are ambiguous, or contradict the setting ``source.<key>``."""

    def __init__(self, message: str, key: str) -> None:
        super().__init__(message, code="ambiguous_array")
        self.key = key


@dataclass(frozen=True, eq=False)
class Variables:
    """The numeric and text variables of one file.

    Attributes
    ----------
    arrays : dict of str to ndarray
        Without axes of length 1. The fields of a MATLAB struct have dotted names, such as ``mrk.pos``.
    files : tuple of Path
        The files that were read.
    unreadable_names : list of str
        The variables that hold pickled or MATLAB objects.
    """

    arrays: dict[str, NDArray[Any]]
    files: tuple[Path, ...]
    unreadable_names: list[str] = field(default_factory=list)

    def find_named(self, name: str | None, scope: str = "") -> str | None:
        """Find the variable that a user's ``name`` denotes: its full name, or else its last field."""
        if not name or name in self.arrays:
            return name or None
        names = self.find_matching(re.escape(normalize_column_name(name)), scope)
        return names[0] if len(names) == 1 else None

    def find_matching(
        self, pattern: str, scope: str, is_valid: Callable[[NDArray[Any]], bool] = lambda array: True
    ) -> list[str]:
        """Find the variables whose normalized last field matches ``pattern``.

        Parameters
        ----------
        pattern : str
            A regular expression.
        scope : str
            The samples' variable. Only the matches whose structs are closest to it are returned.
        is_valid : callable, optional
            Tests a variable's array.

        Returns
        -------
        list of str
        """
        prefixes = [scope[: match.end()] for match in re.finditer(r"\.", scope)]
        depths = {
            name: sum(name.startswith(prefix) for prefix in prefixes)
            for name, array in self.arrays.items()
            if name != scope and re.fullmatch(pattern, normalize_field_name(name)) and is_valid(array)
        }
        max_depth = max(depths.values(), default=0)
        return [name for name, depth in depths.items() if depth == max_depth]

    def format_shapes(self, names: list[str] | None = None) -> str:
        """List ``names``, by default all variables, with their shapes."""
        shapes = [
            f"{name} ({' × '.join(map(str, self.arrays[name].shape or [1]))})"
            for name in names or self.arrays
        ]
        return format_list([*shapes, *(f"{name} (an object)" for name in self.unreadable_names)], 12)

    def require_single(self, names: list[str], content: str, key: str) -> str | None:
        """Return the only one of ``names``, or None. Raise ``ArrayLayoutError`` if several differ."""
        if any(not np.array_equal(self.arrays[name], self.arrays[names[0]]) for name in names[1:]):
            raise ArrayLayoutError(
                f"has several variables that may hold {content}: {self.format_shapes(names)}. "
                f"Select one, as in {format_setting(f'source.{key}', names[0])}.",
                key.partition(".")[0],
            )
        return names[0] if names else None


def normalize_field_name(name: str) -> str:
    """Return the last part of a dotted variable name, in lower case and without punctuation."""
    return normalize_column_name(name.rpartition(".")[2])


def load_variables(path: Path, settings: SourceSettings) -> Variables:
    """Load an ``.npz`` or ``.mat`` file, or an ``.npy`` file with those beside it that describe it.

    Parameters
    ----------
    path : Path
    settings : SourceSettings

    Returns
    -------
    Variables
        Any exception may be raised for a damaged file.
    """
    files = [path]
    if path.suffix.lower() == ".mat":
        from pymatreader import read_mat

        with warnings.catch_warnings(action="ignore"):  # It warns about each object that it skips.
            contents = {name: value for name, value in read_mat(path).items() if not name.startswith("__")}
    elif path.suffix.lower() == ".npz":
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            contents = {name: _read_unless_pickled(archive.__getitem__, name) for name in archive.files}
    else:
        siblings = find_sibling_files(path, settings)
        files += siblings.values()
        paths = {"data": path, **siblings}
        contents = {name: _read_unless_pickled(_map_npy_file, file) for name, file in paths.items()}
    values = dict(item for name, value in contents.items() for item in _flatten_value(name, value))
    return Variables(
        arrays={name: array for name, array in values.items() if array is not None and array.size},
        files=tuple(files),
        unreadable_names=[name for name, array in values.items() if array is None],
    )


def find_sibling_files(path: Path, settings: SourceSettings) -> dict[str, Path]:
    """Find the ``.npy`` files that hold the labels, events or channel names of the one at ``path``.

    Parameters
    ----------
    path : Path
    settings : SourceSettings
        The variables that it names are searched for too.

    Returns
    -------
    dict of str to Path
        By variable name. For ``X_train.npy``, the variable ``y`` is the first that exists of ``y_train.npy``,
        ``X_train_y.npy`` and ``y.npy``.
    """
    if path.suffix.lower() != ".npy":
        return {}
    declared_words = [settings.label, *settings.columns.values(), *(settings.channel_names or ())[:1]]
    siblings: dict[str, Path] = {}
    for word in (*_SIBLING_WORDS, *filter(None, declared_words)):
        if not re.fullmatch(r"[\w-]+", word):
            continue
        for stem in (_SAMPLE_WORD.sub(word, path.stem, count=1), f"{path.stem}_{word}", word):
            sibling = path.with_stem(stem)
            if sibling != path and sibling.is_file():
                # On a file system that ignores letter case, y.npy and Y.npy are one file.
                if not any(map(sibling.samefile, siblings.values())):
                    siblings[word] = sibling
                break
    return siblings


def _map_npy_file(path: Path) -> NDArray[Any]:
    return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def _read_unless_pickled(read: Callable[[Any], Any], key: Any) -> Any:
    """Return ``read(key)``, or None if NumPy refuses it as an array of Python objects."""
    try:
        return read(key)
    except ValueError as error:
        if "object" in str(error).lower():
            return None
        raise


def _flatten_value(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any] | None]]:
    """Yield the arrays in a nested value with their dotted names. An unreadable value gives None."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field_name: value[field_name] for field_name in value.dtype.names}
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, dict):
        for field_name, field_value in value.items():
            yield from _flatten_value(f"{name}.{field_name}", field_value)
    elif (array := _convert_to_array(value)) is not None or not isinstance(value, list):
        yield name, array
    else:
        for number, item in enumerate(value, start=1):
            yield from _flatten_value(f"{name}.{number}", item)


def _convert_to_array(value: Any) -> NDArray[Any] | None:
    """Convert numbers, text or a regular cell array to a squeezed array. Anything else gives None."""
    if isinstance(value, list) and any(isinstance(item, str) for item in value):
        value = [item if np.size(item) else "" for item in value]  # MATLAB stores empty text as [].
    elif isinstance(value, list) and all(isinstance(item, np.ndarray | int | float) for item in value):
        value = [item if np.size(item) else np.nan for item in value]
    try:
        array = np.asarray(value).squeeze()
    except ValueError:  # The items differ in shape.
        return None
    if array.dtype.kind == "S":
        array = np.char.decode(array, errors="backslashreplace")
    if array.dtype.kind == "U":
        return np.asarray(np.char.strip(array))
    return array if array.dtype.kind in "biuf" else None
