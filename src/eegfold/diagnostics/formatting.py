"""Formatting of fractions, classes and duplicates in the audit's messages."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import has_complete_column
from eegfold.utils.text import format_list

_MAX_LISTED_PAIRS = 3


def format_percent(fraction: float) -> str:
    """Format ``fraction`` as a whole percentage, or with one decimal if it is below 10%."""
    if 0 < fraction < 0.001:
        return "under 0.1%"
    if 0 < fraction < 0.1:
        return f"{fraction:.1%}"
    return f"{fraction:.0%}"


def format_classes(metadata: pd.DataFrame, class_mask: NDArray[np.bool_]) -> str:
    """List the quoted names of the classes in ``metadata`` that ``class_mask`` selects."""
    return format_list(f"'{name}'" for name in metadata["label"].cat.categories[class_mask])


def format_duplicate_pairs(
    metadata: pd.DataFrame, duplicates: NDArray[np.integer], originals: NDArray[np.integer]
) -> str:
    """Locate duplicates by the first of recording, subject and trial that differs in most pairs.

    Parameters
    ----------
    metadata : DataFrame
        One row per window.
    duplicates, originals : ndarray of shape (n_pairs,)
        The window indices of each pair.

    Returns
    -------
    str
        The most frequent pairs, such as ``recording B duplicates A``; or row numbers from 1 if no identity
        distinguishes them.
    """
    for identity in ("recording", "subject", "trial"):
        if not has_complete_column(metadata, identity):
            continue
        names = metadata[identity].array
        pairs = pd.DataFrame({"duplicate": names[duplicates], "original": names[originals]})
        if (pairs["duplicate"] != pairs["original"]).mean() > 0.5:
            counts = pairs.groupby(["duplicate", "original"], observed=True).size().sort_values(kind="stable")
            phrases = (
                f"{identity} {duplicate} duplicates {original}" for duplicate, original in counts.index[::-1]
            )
            return format_list(phrases, _MAX_LISTED_PAIRS)
    phrases = (
        f"row {duplicate + 1} duplicates {original + 1}"
        for duplicate, original in zip(duplicates, originals, strict=True)
    )
    return format_list(phrases, _MAX_LISTED_PAIRS)
