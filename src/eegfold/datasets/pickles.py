"""A restricted unpickler that reads NumPy arrays without executing code from the file.

The NumPy callables that a pickle names are replaced with the stubs in this module. Allowing NumPy's own
constructors would not be safe, because a crafted state can make them interpret bytes as object pointers.
"""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.datasets.arrays import UNMODIFIED_FILE_HINT, translate_parse_errors
from eegfold.utils.errors import InputError


class _ForbiddenObjectError(pickle.UnpicklingError):
    """Raised for an object that is not a numeric array. The message describes the object."""


class _DtypeStub:
    """Replaces ``numpy.dtype``, and accepts only integer and floating-point types."""

    def __init__(self, type_code: str, *_: object) -> None:
        if not re.fullmatch("[fiu][1248]", type_code):
            raise _ForbiddenObjectError("a non-numeric array")
        self.dtype = np.dtype(type_code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        byte_order = state[1]
        self.dtype = self.dtype.newbyteorder(byte_order)


class _ArrayStub:
    """Replaces ``numpy.ndarray``. Pickle protocols 2 to 4 create an empty array and then set its state."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran_order, content = state
        self.set_values(content, dtype, shape, "F" if is_fortran_order else "C")

    def set_values(self, content: str | bytes, dtype: _DtypeStub, shape: tuple[int, ...], order: Any) -> None:
        """Set ``values`` from a buffer, which is a Latin-1 string if Python 2 wrote it."""
        buffer = content.encode("latin1") if isinstance(content, str) else content
        self.values = np.frombuffer(buffer, dtype.dtype).reshape(shape, order=order)


def _restore_array(content: bytes, dtype: _DtypeStub, shape: Any, order: str, axes: Any = None) -> _ArrayStub:
    """Restore an array that pickle protocol 5 stored. ``axes`` restores a transposed array's axis order."""
    array = _ArrayStub()
    array.set_values(content, dtype, shape, "C" if order == "K" else order)
    if axes is not None:
        array.values = array.values.transpose(axes)
    return array


def _restore_bytes(text: str, _encoding: str) -> bytes:
    """Restore bytes that Python 3 stored as a Latin-1 string under pickle protocol 2."""
    return text.encode("latin1")


# The keys are names that occur in pickle files. They are never imported.
_STUBS: dict[str, Any] = {
    "numpy.dtype": _DtypeStub,
    "numpy.ndarray": _ArrayStub,
    "numpy.core.multiarray._reconstruct": _ArrayStub,
    "numpy.core.numeric._frombuffer": _restore_array,
    "_codecs.encode": _restore_bytes,
}


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that resolves only the names in ``_STUBS``."""

    def find_class(self, module: str, name: str) -> Any:
        """Return the stub for a global name, under either its NumPy 1 or its NumPy 2 module path."""
        qualified_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if qualified_name not in _STUBS:
            raise _ForbiddenObjectError(repr(qualified_name[:80]))
        return _STUBS[qualified_name]


def read_pickled_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Read the numeric arrays in a pickle file.

    Parameters
    ----------
    path : Path
        A pickle of one array, or of a dictionary of arrays.

    Returns
    -------
    dict of str to ndarray
        The arrays by key. A single array has the key ``"data"``.

    Raises
    ------
    InputError
        If the file is damaged, or refers to any class or function other than those of numeric arrays.
    """
    with translate_parse_errors(path), path.open("rb") as stream:
        try:
            content = _ArrayUnpickler(stream, encoding="latin1").load()
        except _ForbiddenObjectError as error:
            raise InputError(
                f"{path} contains {error}. Only numeric arrays are read from a pickle, because other objects "
                f"could run code. {UNMODIFIED_FILE_HINT}"
            ) from error
        entries = content if isinstance(content, dict) else {"data": content}
        return {key: entry.values for key, entry in entries.items() if isinstance(entry, _ArrayStub)}
