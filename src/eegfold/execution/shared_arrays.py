"""Large arrays as memory-mapped temporary files, which all local processes read without copying."""

import mmap
from typing import IO, Any

import numpy as np
from cloudpickle import Pickler
from numpy.typing import NDArray

from eegfold.utils.temporary_files import ScratchDirectory, translate_temporary_file_errors

_MIN_MEMMAP_BYTES = 1e6


def convert_to_memmap(array: NDArray) -> NDArray:
    """Copy a large array to a temporary file, and map that file into memory.

    Parameters
    ----------
    array : ndarray

    Returns
    -------
    ndarray
        A read-only memory map with the same values, whose file exists as long as it does; or ``array``
        itself if it is smaller than 1 MB or is already such a map.
    """
    if _find_backing_file(array) or array.nbytes < _MIN_MEMMAP_BYTES:
        return array
    scratch = ScratchDirectory()
    file = scratch.path / "array"
    with translate_temporary_file_errors():
        file.write_bytes(np.ascontiguousarray(array).data)
        return scratch.open_memmap(file, array.dtype, array.shape)


class MemmapPickler(Pickler):
    """A pickler that replaces each large numeric array by a reference to a memory-mapped file.

    The files exist as long as the pickler, so keep it until its output is no longer loaded.

    Parameters
    ----------
    file : binary file
        Receives the pickle.
    """

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._memmaps: list[NDArray] = []

    def reducer_override(self, value: Any) -> Any:
        """Reduce a large numeric array to its file, and any other value as cloudpickle does."""
        if isinstance(value, np.ndarray) and value.nbytes >= _MIN_MEMMAP_BYTES and value.dtype.kind in "biuf":
            memmap = convert_to_memmap(value)
            self._memmaps.append(memmap)
            return _open_memmap, (_find_backing_file(memmap), memmap.dtype, memmap.shape)
        return super().reducer_override(value)


def _open_memmap(filename: str, dtype: np.dtype, shape: tuple[int, ...]) -> NDArray:
    """Map a file into memory, read-only."""
    return np.memmap(filename, dtype, "r", shape=shape)


def _find_backing_file(array: NDArray) -> str | None:
    """Return the file name if ``array`` is a read-only map of a whole file, and not a slice or a copy."""
    if not (isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.flags.c_contiguous):
        return None
    return str(array.filename) if array.offset == 0 and array.mode == "r" else None
