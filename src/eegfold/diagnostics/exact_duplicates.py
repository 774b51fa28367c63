"""Detection and removal of windows and trials that are exact duplicates."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.analyses import AuditSettings
from eegfold.containers.findings import Finding
from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN
from eegfold.containers.schema import IDENTITIES
from eegfold.containers.windows import Windows, encode_groups, has_complete_column
from eegfold.diagnostics.context import get_leakage_severity
from eegfold.diagnostics.formatting import format_duplicate_pairs
from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.errors import InputError
from eegfold.utils.grouping import combine_codes, find_first_indices, split_indices_by_group
from eegfold.utils.matrices import make_row_chunks
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_count

_MAX_CHANCE_MATCHES = 1e-3
"""Equal rows are duplicates if fewer such matches than this are expected by chance in the whole table."""
_MAX_EVIDENCE_FEATURES = 12
"""Features are correlated, so only this many values of a row count as independent evidence."""
_MAX_DUPLICATE_FRACTION = 0.02
"""A row that makes up a larger fraction of the table is a common value, such as a placeholder."""


def drop_exact_duplicates(windows: Windows, settings: AuditSettings) -> Windows:
    """Keep one of each set of identical windows.

    Duplicates with different labels are all dropped, because the correct label is unknown.

    Parameters
    ----------
    windows : Windows
    settings : AuditSettings
        Nothing is dropped if ``drop_copies`` is False.

    Returns
    -------
    Windows
        The remaining windows, with findings that describe the dropped ones; ``windows`` itself if there
        are none.

    Raises
    ------
    InputError
        If fewer than two classes remain after dropping the duplicates with different labels.
    """
    if not settings.drop_copies:
        return windows
    originals = find_original_indices(windows)
    if (originals == np.arange(len(windows))).all():
        return windows

    metadata = windows.rows
    labels = metadata["label"].cat.codes.to_numpy()
    is_redundant, is_conflicting = _classify_duplicates(metadata, labels, originals)
    retained_indices = np.flatnonzero(~is_redundant & ~is_conflicting)
    findings = []
    if is_redundant.any():
        message = _describe_redundant_windows(metadata, originals, is_redundant)
        findings.append(Finding("duplicate", "warning", message, code="exact_duplicates_dropped"))
    if is_conflicting.any():
        message = (
            f"{is_conflicting.sum():,} of {format_count(len(metadata), 'window')} are exact duplicates with "
            f"different labels ({_locate_duplicates(metadata, originals, is_conflicting)})."
        )
        if len(np.unique(labels[retained_indices])) < 2:
            raise InputError(
                f"{message} Fewer than two classes remain without them. Correct the labels or files."
            )
        message += " All of them were dropped. Determine the correct labels, and verify the other labels too."
        severity = get_leakage_severity(is_conflicting.mean())
        findings.append(Finding("duplicate", severity, message, code="conflicting_duplicates_dropped"))
    if not findings:
        return windows

    windows = windows.take(retained_indices)
    columns = {name: windows.rows[name].cat.remove_unused_categories() for name in (*IDENTITIES, "label")}
    return replace(windows, rows=windows.rows.assign(**columns), findings=[*windows.findings, *findings])


def find_original_indices(windows: Windows) -> NDArray[np.int64]:
    """Find the first window of which each window is an exact duplicate.

    Parameters
    ----------
    windows : Windows

    Returns
    -------
    ndarray of shape (n_windows,)
        A window's own index if it equals no earlier window, or if the match could be due to chance.
    """
    n_windows = len(windows)
    indices = np.arange(n_windows)
    first_equal = find_first_equal_rows(windows.features)
    if (first_equal == indices).all():
        return indices

    n_occurrences = np.bincount(first_equal, minlength=n_windows)
    max_occurrences = max(10, _MAX_DUPLICATE_FRACTION * n_windows)
    repeated_indices = np.flatnonzero((n_occurrences > 1) & (n_occurrences <= max_occurrences))
    surprisal = np.zeros(n_windows)
    surprisal[repeated_indices] = _compute_surprisal(
        windows.features, np.flatnonzero(n_occurrences), repeated_indices
    )
    min_surprisal = np.log(n_windows**2 / 2 / _MAX_CHANCE_MATCHES)
    originals = np.where(surprisal[first_equal] > min_surprisal, first_equal, indices)

    if has_complete_column(windows.rows, "trial"):
        # Windows that could match by chance individually are still duplicates if their whole trial matches.
        trials_by_content: dict[bytes, NDArray[np.int64]] = {}
        trial_codes = pd.factorize(encode_groups(windows.rows, "trial"))[0]
        for trial_indices in split_indices_by_group(trial_codes):
            content = first_equal[trial_indices]
            first_trial = trials_by_content.setdefault(content.tobytes(), trial_indices)
            if first_trial is not trial_indices and surprisal[np.unique(content)].sum() > min_surprisal:
                originals[trial_indices] = originals[first_trial]
    return originals


def find_first_equal_rows(features: NDArray[np.float32]) -> NDArray[np.int64]:
    """Find the first row with the same values as each row, by hashing.

    Parameters
    ----------
    features : ndarray of shape (n_rows, n_features), dtype float32

    Returns
    -------
    ndarray of shape (n_rows,)
        Row indices.
    """
    multipliers = np.random.default_rng(0).integers(0, 2**64, features.shape[1], dtype=np.uint64)
    # Adding 0 converts -0.0 to 0.0, so that equal values have equal bits.
    row_chunks = (features[chunk] for chunk in make_row_chunks(*features.shape))
    chunks = (np.add(rows, 0, dtype=np.float32) for rows in row_chunks)
    hash_codes = pd.factorize(np.concatenate([chunk.view(np.uint32) @ multipliers for chunk in chunks]))[0]
    first_equal = find_first_indices(hash_codes)[hash_codes]
    matches = np.flatnonzero(first_equal != np.arange(len(first_equal)))
    collisions = matches[(features[matches] != features[first_equal[matches]]).any(axis=1)]
    first_equal[collisions] = collisions
    return first_equal


def find_flat_signal_values(
    values: NDArray[np.float32], column_minima: NDArray[np.float32]
) -> NDArray[np.bool_]:
    """Mark the values that any flat signal gives: 0, the column's minimum, or an adjacent column's value.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_features)
    column_minima : ndarray of shape (n_features,)
        The minimum of each feature over all windows.

    Returns
    -------
    ndarray of shape (n_rows, n_features), dtype bool
    """
    equals_adjacent = (values == np.roll(values, 1, axis=1)) | (values == np.roll(values, -1, axis=1))
    return (values == 0) | (values == column_minima) | equals_adjacent


def _compute_surprisal(
    features: NDArray[np.float32], distinct_indices: NDArray[np.int64], query_indices: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Compute -log of the probability that another row matches each query row, from the distinct rows."""
    n_pairs = len(distinct_indices) ** 2 / 2
    surprisal = np.empty((len(query_indices), features.shape[1]), dtype=np.float32)
    for column_index, column in enumerate(features.T):
        values, counts = np.unique(column[distinct_indices], return_counts=True)
        collision_rate = (counts @ (counts - 1) / 2 + 1) / (n_pairs + 1)
        value_rate = (counts[np.searchsorted(values, column[query_indices])] - 1) / len(distinct_indices)
        surprisal[:, column_index] = -np.log(np.maximum(collision_rate, value_rate))
    surprisal[find_flat_signal_values(features[query_indices], features.min(axis=0))] = 0
    return np.sort(surprisal, axis=1)[:, -_MAX_EVIDENCE_FEATURES:].sum(axis=1, dtype=float)


def _classify_duplicates(
    metadata: pd.DataFrame, labels: NDArray[np.integer], originals: NDArray[np.int64]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Mark the redundant duplicates, and all members of sets of duplicates whose labels conflict."""
    n_distinct_labels = pd.Series(labels).where(labels >= 0).groupby(originals).transform("nunique")
    has_several_labels = (n_distinct_labels > 1).to_numpy()
    # Two events may mark the same samples. That is an overlap, which the splitter purges, and no conflict.
    start = GroupIndex(metadata).get_timeline().start
    is_simultaneous = has_several_labels & ~np.isin(originals, originals[start != start[originals]])
    is_conflicting = has_several_labels & ~is_simultaneous

    duplicate_codes = combine_codes([originals, np.where(is_simultaneous, labels, 0)])
    order = np.argsort(labels < 0, kind="stable")  # A labelled window is kept rather than an unlabelled one.
    is_redundant = np.empty(len(metadata), dtype=bool)
    is_redundant[order] = pd.Series(duplicate_codes[order]).duplicated()
    return is_redundant & ~is_conflicting, is_conflicting


def _describe_redundant_windows(
    metadata: pd.DataFrame, originals: NDArray[np.int64], is_redundant: NDArray[np.bool_]
) -> str:
    """State which duplicates were dropped, and whether they crossed subjects or predefined folds."""
    message = (
        f"Dropped {is_redundant.sum():,} of {format_count(len(metadata), 'window')} as exact duplicates "
        f"({_locate_duplicates(metadata, originals, is_redundant)}). Each is counted once, because a "
        "duplicate in the training set leaks the label of its original in the test set."
    )
    subjects = encode_groups(metadata, "subject")
    if (subjects != subjects[originals])[is_redundant].any():
        message += " Some are listed under two subjects and were kept for the first: verify their subject."
    if GIVEN_FOLD_COLUMN in metadata:
        folds = pd.factorize(metadata[GIVEN_FOLD_COLUMN])[0]
        if n_across_folds := int((folds != folds[originals])[is_redundant].sum()):
            message += (
                f" The predefined folds separate {n_across_folds:,} of them from their originals. The score "
                f"of the given protocol excludes this leakage; {format_setting('audit.drop_copies', False)} "
                "includes it."
            )
    return message


def _locate_duplicates(metadata: pd.DataFrame, originals: NDArray[np.int64], mask: NDArray[np.bool_]) -> str:
    """Describe where the sets of duplicates are that contain the windows in ``mask``."""
    is_duplicate = originals != np.arange(len(originals))
    duplicates = np.flatnonzero(np.isin(originals, originals[mask]) & is_duplicate)
    return format_duplicate_pairs(metadata, duplicates, originals[duplicates])
