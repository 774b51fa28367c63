"""Reading of MATLAB files (up to version 7), and validation of the arrays in a dataset's files."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.utils.errors import InputError

ExpectedShape = tuple[int | str, ...]
"""A shape in which a string, such as ``"samples"``, names an axis of any positive length."""

UNMODIFIED_FILE_HINT = "Use the unmodified file from the dataset's release."


@contextmanager
def translate_parse_errors(path: Path) -> Iterator[None]:
    """Convert any exception raised while parsing a file to an ``InputError``, and suppress warnings.

    Parameters
    ----------
    path : Path
        The file that the block parses.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(
            f"{path} is damaged, or too large for the available memory. Download it again."
        ) from error
    except PermissionError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from error
    except Exception as error:  # The parsers raise many different exception types for damaged input.
        raise InputError(
            f"{path} is damaged, truncated or not in the dataset's released format. Download it again."
        ) from error


def read_matlab_variables(path: Path, names: list[str], simplify_cells: bool = False) -> dict[str, Any]:
    """Read variables from a MATLAB file.

    Parameters
    ----------
    path : Path
        A ``.mat`` file.
    names : list of str
        The variables to read. Those that the file does not have are omitted from the result.
    simplify_cells : bool
        Whether to convert structs to dictionaries and cell arrays to lists.

    Returns
    -------
    dict
        The values by variable name.

    Raises
    ------
    InputError
        If the file cannot be parsed.
    """
    from scipy.io import loadmat

    with translate_parse_errors(path):
        return dict(loadmat(path, variable_names=names, simplify_cells=simplify_cells))


def read_matlab_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Read the shape of each variable in a MATLAB file, by name, without reading the values."""
    from scipy.io import whosmat

    with translate_parse_errors(path):
        return {name: shape for name, shape, _ in whosmat(path)}


def is_expected_shape(shape: Sequence[int] | None, expected: ExpectedShape) -> bool:
    """Return whether ``shape``, which is None for a missing array, matches ``expected``."""
    if shape is None or len(shape) != len(expected):
        return False
    return all(
        size > 0 if isinstance(expected_size, str) else size == expected_size
        for size, expected_size in zip(shape, expected, strict=True)
    )


def validate_shape(
    path: Path, name: str, shape: Sequence[int] | None, expected: ExpectedShape
) -> Sequence[int]:
    """Check that an array exists and has the expected shape.

    Parameters
    ----------
    path : Path
        The array's file, for messages.
    name : str
        The array's name, for messages.
    shape : sequence of int or None
        The actual shape, or None if the array is missing.
    expected : tuple of int or str
        The expected shape.

    Returns
    -------
    sequence of int
        ``shape``.

    Raises
    ------
    InputError
        If the array is missing or has another shape.
    """
    if shape is None or not is_expected_shape(shape, expected):
        cause = "is missing" if shape is None else f"has the shape {' × '.join(map(str, shape))}"
        raise InputError(
            f"{path}: '{name}' {cause}; the expected shape is {' × '.join(map(str, expected))}. "
            f"{UNMODIFIED_FILE_HINT}"
        )
    return shape


def validate_array(
    path: Path, arrays: Mapping[str, Any], name: str, expected: ExpectedShape
) -> NDArray[np.float32]:
    """Check one array of a file and convert it to float32.

    Parameters
    ----------
    path : Path
        The file, for messages.
    arrays : mapping
        The file's arrays by name.
    name : str
        The array to check.
    expected : tuple of int or str
        The expected shape.

    Returns
    -------
    ndarray, float32
        The array, in which all values are finite.

    Raises
    ------
    InputError
        If the array is missing, is not numeric, has another shape or has non-finite values.
    """
    array = arrays.get(name)
    shape = array.shape if isinstance(array, np.ndarray) and array.dtype.kind in "fiu" else None
    validate_shape(path, name, shape, expected)
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(array, dtype=np.float32)
    if not np.isfinite(values).all():
        raise InputError(
            f"{path}: '{name}' contains missing or infinite values ({(~np.isfinite(values)).sum():,} of "
            f"{values.size:,}). Download the file again, or move it out of the directory."
        )
    return values
