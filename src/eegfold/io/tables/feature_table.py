"""Reader for feature tables, which have one row per window.

Names such as ``Fp1_alpha``, ``Fp1_alpha_psd`` or ``Alpha_Fp1`` give a feature's channel and band. Every
numeric column is a feature, except the following, which are kept as metadata and reported:

- an index or a time, by its name (``Unnamed: 0``, ``id``, ``onset``) or steadily increasing values;
- a rating or an attribute, by its name (``valence``, ``age``, ``site``, ``device``), the prefix ``info.``,
  a task that uses it, or one value in every trial or subject;
- a copy of the label, which has one value per class;
- a group, by its name (``GroupID``, ``epoch``) or long runs of equal values that never decrease within a
  trial;
- folds, by their name (``fold``, ``kfold``, ``cv``, ``split``, ``partition``, ``is_test``), if they have
  no fractional values.

Without a ``trial`` column, each run of rows with one subject, session, stimulus and label is a trial
(``trials_from_runs``). Trials stay unknown if the rows have no identity, are shuffled, or have no stimulus
and are merely sorted by label.

A fold column that divides subjects in a table without trials is normally evaluated as the protocol
``given``. Otherwise ``given`` is listed as skipped, with the setting that evaluates it. Several fold
columns stop the run.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN, is_fold_column, parse_fold_names
from eegfold.containers.source import Source
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.io.tables.cells import ZERO_PADDED_PATTERN
from eegfold.io.tables.column_heuristics import (
    ExclusionReason,
    find_exclusion_reason,
    find_group_reference_indices,
    find_unmapped_group_columns,
    is_group_attribute,
    is_label_copy,
    make_unmapped_group_issue,
)
from eegfold.io.tables.feature_metadata import FeatureMetadata
from eegfold.io.tables.feature_names import parse_feature_name
from eegfold.io.tables.roles import ColumnRoles, extract_identities, make_info_column_name
from eegfold.io.tables.table import Table, convert_to_float, is_mostly_numeric
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_count, format_list


def read_feature_table(table: Table, roles: ColumnRoles, settings: SourceSettings) -> Source:
    """Divide the columns of a table into identities, other metadata and features.

    Parameters
    ----------
    table : Table
        One row per window.
    roles : ColumnRoles
        The roles of its columns.
    settings : SourceSettings

    Returns
    -------
    Source
        With ``windows``, and a validation issue for each group column that needs a role.

    Raises
    ------
    InputError
        If no column is a feature, or a feature has an empty, non-numeric or infinite cell.
    """
    identities, spelling_findings = extract_identities(table, roles, settings)
    findings = [*table.findings, *spelling_findings, *_report_missing_identities(table, roles, identities)]
    window_times, other_time_columns = _extract_window_times(table, roles)
    metadata = normalize_metadata(identities.assign(**window_times))

    exclusion_reasons = _find_exclusion_reasons(table, roles.unassigned_columns, metadata)
    group_columns = find_unmapped_group_columns(table, exclusion_reasons, metadata)
    fold_candidates = [column for column in group_columns if is_fold_column(table.frame[column])]
    fold_column = roles.fold_column or (fold_candidates[0] if len(fold_candidates) == 1 else None)
    exclusion_findings = _report_excluded_columns(table, exclusion_reasons, fold_column)
    findings += exclusion_findings
    if fold_column:
        group_columns = [column for column in group_columns if column not in fold_candidates]
        metadata[GIVEN_FOLD_COLUMN] = parse_fold_names(table.frame[fold_column])
        message = f"{table.name}: column '{fold_column}' defines the folds of the given protocol."
        findings.append(Finding("columns", "info", message, code="given_fold_column"))
    issues = roles.validation_issues + [make_unmapped_group_issue(table, column) for column in group_columns]

    feature_columns = {*roles.unassigned_columns, *roles.feature_columns} - exclusion_reasons.keys()
    if not feature_columns:
        message = (
            f"{table.name} has neither EEG channels nor numeric features; its columns are "
            f"{format_list(table.frame.columns, 12)}. If it lists recordings or events, pass it with "
            f"{format_option('manifest')}."
        )
        raise InputError(" ".join([message, *(finding.message for finding in exclusion_findings)]))
    info_columns = {*roles.info_columns, *roles.marker_columns, *other_time_columns, *exclusion_reasons}
    metadata = pd.concat([metadata, _extract_info_columns(table, info_columns)], axis="columns")
    windows = _make_windows(table, feature_columns, metadata)
    return Source("feature table", windows=windows, findings=findings, validation_issues=issues)


def _extract_window_times(table: Table, roles: ColumnRoles) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return numeric ``start`` and ``stop`` values by role, and the names of the other time columns."""
    window_times = {}
    other_time_columns = []
    for role in ("start", "stop", "time"):
        column = roles.column_by_role.get(role)
        if not column:
            continue
        if role != "time" and is_mostly_numeric(table.frame[column]):
            window_times[role] = convert_to_float(table.frame[column])
        else:
            other_time_columns.append(column)
    return window_times, other_time_columns


def _find_exclusion_reasons(
    table: Table, columns: list[str], metadata: pd.DataFrame
) -> dict[str, ExclusionReason]:
    """Map each of ``columns`` that is not a feature to the reason."""
    label_codes = metadata["label"].cat.codes.to_numpy()
    trial_codes = metadata["trial"].cat.codes.to_numpy()
    reference_indices = find_group_reference_indices(metadata)
    reasons = {}
    for column in columns:
        values = table.frame[column]
        if values.isna().all():
            reasons[column] = ExclusionReason.EMPTY
        elif parse_feature_name(column):
            # A name such as Fp1_alpha overrides every heuristic except this one.
            if is_label_copy(values, label_codes):
                reasons[column] = ExclusionReason.LABEL_COPY
        elif reason := find_exclusion_reason(values, label_codes, trial_codes):
            reasons[column] = reason
        elif _is_text_column(values):
            reasons[column] = ExclusionReason.TEXT
        elif reference_indices is not None and is_group_attribute(values, reference_indices):
            reasons[column] = ExclusionReason.TRIAL_METADATA
    return reasons


def _is_text_column(column: pd.Series) -> bool:
    """Return whether a column contains text or zero-padded identifiers, and not numbers with a few typos."""
    if column.dtype.kind != "O":
        return False
    return not is_mostly_numeric(column) or column.astype("str").str.fullmatch(ZERO_PADDED_PATTERN).any()


def _extract_info_columns(table: Table, columns: set[str]) -> pd.DataFrame:
    """Extract non-standard metadata columns in table order, without duplicate names."""
    info = table.frame[[column for column in table.frame.columns if column in columns]]
    info = info.rename(columns=make_info_column_name).drop(columns=GIVEN_FOLD_COLUMN, errors="ignore")
    return info.loc[:, ~info.columns.duplicated()].reset_index(drop=True)


def _make_windows(table: Table, feature_columns: set[str], metadata: pd.DataFrame) -> Windows:
    """Create windows from ``feature_columns``, in table order."""
    names = [column for column in table.frame.columns if column in feature_columns]
    stored = table.feature_metadata or FeatureMetadata()
    descriptions = []
    for name in names:
        description = stored.descriptions.get(name) or parse_feature_name(name) or (None, None, None)
        descriptions.append((name, *description))
    hint = (
        "Correct or remove that row or, if the column is not a feature, declare it with "
        f"{format_setting('source.columns.info', 'NAME')}."
    )
    return Windows(
        features=np.ascontiguousarray(table.to_matrix(names, hint)),
        rows=metadata,
        columns=pd.DataFrame(descriptions, columns=["name", "channel", "band", "kind"], dtype="str"),
        channels=stored.channels,
        sfreq=stored.sfreq,
        findings=stored.findings,
        quality=stored.quality,
    )


def _report_excluded_columns(
    table: Table, exclusion_reasons: Mapping[str, ExclusionReason], fold_column: str | None
) -> list[Finding]:
    """Create a finding that lists the excluded columns, other than text columns and ``fold_column``."""
    reasons = {
        column: reason
        for column, reason in exclusion_reasons.items()
        if column != fold_column and table.frame[column].dtype.kind != "O"
    }
    if not reasons:
        return []
    columns = format_list((f"{column} ({reason})" for column, reason in reasons.items()), 12)
    message = (
        f"{table.name}: not used as features: {columns}. "
        f"To use one, declare it with {format_setting('source.columns.features', 'NAME')}."
    )
    has_label_copy = ExclusionReason.LABEL_COPY in reasons.values()
    return [Finding("columns", "warning" if has_label_copy else "info", message, code="columns_not_features")]


def _report_missing_identities(table: Table, roles: ColumnRoles, identities: pd.DataFrame) -> list[Finding]:
    """Create a finding for each label or identity column that is empty in some rows but not in all."""
    findings = []
    for role, is_missing in identities.isna().items():
        if is_missing.any() and not is_missing.all():
            message = (
                f"{table.format_location(int(is_missing.argmax()))}: column '{roles.column_by_role[role]}' "
                f"is empty ({format_count(int(is_missing.sum()), 'row')} in total). "
                f"Fill it in if the {role} is known."
            )
            findings.append(Finding("columns", "warning", message, code="missing_identity_values"))
    return findings
