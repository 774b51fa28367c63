"""Content digests of arrays, tables and settings."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd


def compute_digest(*values: object) -> str:
    """Compute a SHA-256 digest of several values.

    Parameters
    ----------
    *values : object
        An array is hashed by its dtype, shape and bytes, and any other value by its ``repr``.

    Returns
    -------
    str
        The first 32 hexadecimal digits.
    """
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hasher.update(f"{value.dtype}{value.shape}".encode())
            hasher.update(np.ascontiguousarray(value).data)
        else:
            hasher.update(f"{value!r}\0".encode())
    return hasher.hexdigest()[:32]


def compute_table_digest(table: pd.DataFrame) -> str:
    """Compute the digest of the column names and values of ``table``, ignoring its index."""
    row_hashes = pd.util.hash_pandas_object(table, index=False).to_numpy()
    return compute_digest(list(table.columns), row_hashes)


def compute_file_hash(path: Path) -> str:
    """Compute the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
