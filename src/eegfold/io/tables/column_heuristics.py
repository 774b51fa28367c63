"""Heuristics that detect columns that are not measurements: indices, times, groups, folds and ratings.

Such a column can leak the label if it is used as a feature.
"""

import re
from collections.abc import Mapping
from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import ValidationIssue
from eegfold.containers.fold_column import is_fold_column
from eegfold.containers.schema import IDENTITIES, NESTED_IDENTITIES
from eegfold.containers.windows import encode_groups
from eegfold.io.columns import normalize_column_name, split_words
from eegfold.io.tables.table import Table, convert_to_float
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.options import format_setting

_INDEX_NAME_PATTERN = re.compile(
    r"(unnamed|level)\d+|(row|line|sample|window|frame)?(id|index|idx|no|nr|num|number)?|counter"
)
_GROUP_WORDS = {*IDENTITIES, "group", "grp", "id", "fold", "split", "run", "epoch", "segment", "batch"}
_GROUP_WORDS |= {"participant", "person", "patient", "subj", "pid", "sid", "cohort", "site", "day"}
_GROUP_WORDS |= {"clip", "video"}
_TIME_WORDS = {"time", "timestamp", "timestamps", "date", "datetime", "onset", "duration", "clock"}
_METADATA_WORDS = {"valence", "arousal", "dominance", "liking", "familiarity", "rating", "age", "sex"}
_METADATA_WORDS |= {"gender", "label", "class", "target", "condition", "marker", "event", "response", "rt"}
_METADATA_WORDS |= {"device", "headset", "amplifier", "scanner", "hospital", "clinic", "country"}
_METADATA_WORDS |= {"experimenter", "handedness", "education", "ethnicity", "diagnosis", "medication", "dose"}
_METADATA_WORDS |= {"treatment", "severity", "iq", "bmi", "mmse", "moca", "bdi", "phq", "panss", "updrs"}
# These words also occur in the names of measurements, such as peak_height, so only a whole name counts.
_METADATA_NAME_PATTERN = re.compile(
    r"y|score|dx|order|correct|accuracy|(height|weight)(cm|kg)?"
    r"|(lab|cent(er|re)|cap|hand|race|operator)(id|no|code)?"
)
_SETUP_NAME_PATTERN = re.compile(r"(site|cohort|run)(id|no|nr|num|number|name|code)?")
_MIN_REPEATED_ROWS = 10
"""A column must repeat its group's value in this many rows to be an attribute of the groups."""


class ExclusionReason(StrEnum):
    """Why a column is not used as a feature. The values are shown in messages."""

    EMPTY = "empty"
    TEXT = "text"
    LABEL_COPY = "a copy of the label"
    INDEX = "an index"
    TIME = "a time"
    COUNTER = "an index or a time"
    TRIAL_METADATA = "trial metadata"
    GROUP = "a group"
    FOLDS = "folds"


def find_exclusion_reason(
    column: pd.Series, label_codes: NDArray[np.integer], trial_codes: NDArray[np.integer]
) -> ExclusionReason | None:
    """Classify a column whose name or values indicate that it is not a measurement.

    Parameters
    ----------
    column : Series of shape (n_rows,)
        A named column without a role.
    label_codes, trial_codes : ndarray of shape (n_rows,)
        The integer code of each row's label and trial, or -1 if it is unknown.

    Returns
    -------
    ExclusionReason or None
        None if the column can be a measurement.
    """
    name = str(column.name)
    normalized_name = normalize_column_name(name)
    words = set(split_words(name))
    if is_label_copy(column, label_codes):
        return ExclusionReason.LABEL_COPY
    if _INDEX_NAME_PATTERN.fullmatch(normalized_name) and normalized_name != "id":
        return ExclusionReason.INDEX
    if is_group_name(name) and not _is_continuous(column):  # A column such as epoch_mean is a measurement.
        return ExclusionReason.GROUP if 1 < column.nunique() < column.count() else ExclusionReason.INDEX
    if words & _TIME_WORDS or column.dtype.kind in "mM":
        return ExclusionReason.TIME
    if words & _METADATA_WORDS or _METADATA_NAME_PATTERN.fullmatch(normalized_name):
        return ExclusionReason.TRIAL_METADATA
    if column.dtype.kind in "fiu" and is_counter(convert_to_float(column)):
        return ExclusionReason.COUNTER
    if _has_long_runs(column) and not _has_decrease_within_trial(column, trial_codes):
        return ExclusionReason.GROUP
    if column.dtype.kind != "O" and is_fold_column(column):
        return ExclusionReason.FOLDS
    return None


def is_group_name(name: str) -> bool:
    """Return whether a column name indicates a grouping variable, such as ``GroupID`` or ``epoch``."""
    stem = re.sub(r"(id|no|num)$", "", normalize_column_name(name))
    return not _GROUP_WORDS.isdisjoint(split_words(name)) or stem in _GROUP_WORDS


def is_label_copy(column: pd.Series, label_codes: NDArray[np.integer]) -> bool:
    """Return whether a column is constant within each class and differs between classes.

    Parameters
    ----------
    column : Series of shape (n_rows,)
        The column to test.
    label_codes : ndarray of shape (n_rows,)
        The integer code of each row's label, or -1 for an unlabelled row.

    Returns
    -------
    bool
        False if there are fewer than two classes, or fewer than two rows per class on average.
    """
    n_classes = int(label_codes.max(initial=-1)) + 1
    if n_classes < 2 or len(label_codes) < 2 * n_classes:
        return False
    # Fast path: the first rows of a measurement already have too many distinct values.
    if len(pd.unique(column.iloc[: n_classes + 2])) > n_classes + 1:
        return False
    is_labeled = label_codes >= 0
    codes = pd.factorize(column)[0][is_labeled]
    return len(codes) > 0 and np.ptp(codes) > 0 and _is_constant_within(codes, label_codes[is_labeled])


def is_counter(values: NDArray[np.float64]) -> bool:
    """Return whether values increase strictly, or in equal steps with occasional resets."""
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values)
    is_increase = steps > 0
    if len(steps) < 5 or is_increase.mean() < 0.65:
        return False
    equal_step_fraction = np.isclose(steps, np.median(steps[is_increase]), rtol=1e-3).mean()
    return bool(equal_step_fraction >= 0.65 or (len(steps) >= 20 and is_increase.all()))


def find_group_reference_indices(metadata: pd.DataFrame) -> NDArray[np.integer] | None:
    """Find the first row of each row's group, at the finest identity whose groups have several rows.

    Parameters
    ----------
    metadata : DataFrame
        The normalized identities of a table's rows.

    Returns
    -------
    ndarray of shape (n_rows,) or None
        None if no identity has enough rows per group to distinguish an attribute from a measurement.
    """
    for identity in reversed(NESTED_IDENTITIES):
        if metadata[identity].notna().all():
            codes = encode_groups(metadata, identity)
            if len(codes) - codes.max() - 1 >= max(_MIN_REPEATED_ROWS, len(codes) / 3):
                return find_first_indices(codes)[codes]
    return None


def is_group_attribute(column: pd.Series, reference_indices: NDArray[np.integer]) -> bool:
    """Return whether a column varies between groups but never within one, in any order of the rows.

    Parameters
    ----------
    column : Series of shape (n_rows,)
    reference_indices : ndarray of shape (n_rows,)
        The result of `find_group_reference_indices`.

    Returns
    -------
    bool
    """
    values = convert_to_float(column)
    return np.array_equal(values, values[reference_indices], equal_nan=True) and column.nunique() > 1


def find_unmapped_group_columns(
    table: Table, exclusion_reasons: Mapping[str, ExclusionReason], metadata: pd.DataFrame
) -> list[str]:
    """Find the columns that group the rows in a way that no known identity accounts for.

    Parameters
    ----------
    table : Table
        A sample or feature table.
    exclusion_reasons : mapping of str to ExclusionReason
        The columns that are not measurements.
    metadata : DataFrame
        The normalized identities of the table's rows.

    Returns
    -------
    list of str
        The group and fold columns that need a role.
    """
    return [
        column
        for column, reason in exclusion_reasons.items()
        if reason is ExclusionReason.FOLDS
        or (reason is ExclusionReason.GROUP and _is_unmapped_group(table.frame[column], metadata))
    ]


def make_unmapped_group_issue(table: Table, column: str) -> ValidationIssue:
    """Create the validation issue that asks for the role of a group or fold column.

    Parameters
    ----------
    table : Table
        A sample or feature table.
    column : str
        A column that `find_unmapped_group_columns` returned.

    Returns
    -------
    ValidationIssue
        With the code ``ambiguous_fold_column`` or ``unmapped_group_column``.
    """
    info_setting = format_setting("source.columns.info", column)
    if is_fold_column(table.frame[column]):
        code = "ambiguous_fold_column"
        message = (
            f"{table.name}: column '{column}' seems to hold folds. Evaluate them with "
            f"{format_setting('source.columns.fold', column)}, or keep it as metadata with {info_setting}."
        )
    else:
        code = "unmapped_group_column"
        message = (
            f"{table.name}: column '{column}' seems to group the rows, and ignoring it could cause data "
            f"leakage. Declare its role with {format_setting('source.columns.trial', column)} "
            f"(or subject, session, block, stimulus), or keep it as metadata with {info_setting}."
        )
    return ValidationIssue(code, message, settings=("source.columns",))


def _is_unmapped_group(column: pd.Series, metadata: pd.DataFrame) -> bool:
    """Return whether a split that respects every known identity could still divide this column's groups."""
    name = str(column.name)
    codes = pd.factorize(column)[0]
    codes_by_identity = {
        identity: encode_groups(metadata, identity)
        for identity in IDENTITIES
        if metadata[identity].notna().all()
    }
    if "subject" in codes_by_identity and _is_constant_within(codes, codes_by_identity["subject"]):
        return False  # A subject attribute, such as patient or control.
    if "subject" in codes_by_identity and _SETUP_NAME_PATTERN.fullmatch(normalize_column_name(name)):
        return False  # It describes where or when a known subject was recorded.
    for identity_codes in codes_by_identity.values():
        if _is_constant_within(codes, identity_codes) and _is_constant_within(identity_codes, codes):
            return False  # The same grouping as a known identity.
    if "trial" in codes_by_identity:
        is_earlier_split = normalize_column_name(name) in ("split", "fold")
        return (
            is_group_name(name)
            and not is_earlier_split
            and _is_constant_within(codes, codes_by_identity["trial"])
        )
    return is_group_name(name) or column.dtype.kind != "O" or not codes_by_identity


def _is_continuous(column: pd.Series) -> bool:
    """Return whether a column has non-integer values, and more distinct values than half its length."""
    if column.dtype.kind != "f":
        return False
    return bool((column.dropna() % 1 != 0).any() and 2 * column.nunique() > len(column))


def _has_decrease_within_trial(column: pd.Series, trial_codes: NDArray[np.integer]) -> bool:
    """Return whether a value decreases within a trial, as a slow measurement can and a group ID cannot."""
    values = convert_to_float(column)
    is_same_trial = (trial_codes[1:] == trial_codes[:-1]) & (trial_codes[1:] >= 0)
    return bool((values[1:] < values[:-1])[is_same_trial].any())


def _is_constant_within(codes: NDArray[np.integer], group_codes: NDArray[np.integer]) -> bool:
    """Return whether ``codes`` has a single value in each group."""
    return bool(combine_codes([group_codes, codes]).max() == combine_codes([group_codes]).max())


def _has_long_runs(column: pd.Series) -> bool:
    """Return whether consecutive values differ far less often than they would in shuffled rows."""
    values = convert_to_float(column) if column.dtype.kind in "fiub" else pd.factorize(column)[0]
    n_changes = np.count_nonzero(values[1:] != values[:-1])
    if len(values) < 12 or 2 * n_changes > len(values):
        return False
    fractions = column.value_counts(normalize=True, dropna=False).to_numpy()
    shuffled_change_probability = 1 - fractions @ fractions
    return bool(n_changes < 0.55 * len(values) * shuffled_change_probability - 1)
