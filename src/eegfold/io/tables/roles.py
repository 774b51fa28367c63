"""Assignment of roles, such as label, subject and time, to the columns of a sample or feature table."""

from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN
from eegfold.containers.schema import METADATA_COLUMNS
from eegfold.containers.windows import convert_to_categorical
from eegfold.io.columns import (
    INFO_PREFIX,
    LIST_ROLES,
    TEXT_ROLES,
    find_column,
    find_columns,
    find_role_columns,
    get_declared_columns,
    is_run_column,
)
from eegfold.io.spelling import merge_table_spellings
from eegfold.io.tables.table import Table
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

_SINGLE_COLUMN_ROLES = (*METADATA_COLUMNS, "time")


@dataclass(frozen=True)
class ColumnRoles:
    """The roles that the settings and the column names give to the columns of a table.

    Attributes
    ----------
    column_by_role : dict of str to str
        The column for each of ``METADATA_COLUMNS`` and ``time`` that the table has.
    info_columns : list of str
        Columns that describe trials and are neither features nor EEG.
    feature_columns : list of str
        Columns that are declared to be features.
    marker_columns : list of str
        Columns that are declared to contain event markers.
    task_columns : list of str
        Columns from which a task computes its labels, such as ratings.
    fold_column : str or None
        The column that is declared to contain folds. It can also be an identity.
    unassigned_columns : list of str
        The columns without a role.
    validation_issues : list of ValidationIssue
        One for each declared column that the table does not have.
    """

    column_by_role: dict[str, str]
    info_columns: list[str]
    feature_columns: list[str]
    marker_columns: list[str]
    task_columns: list[str]
    fold_column: str | None
    unassigned_columns: list[str]
    validation_issues: list[ValidationIssue]


def assign_roles(table: Table, settings: SourceSettings, task_columns: Collection[str]) -> ColumnRoles:
    """Assign the roles that the settings declare, and then those that the column names indicate.

    Parameters
    ----------
    table : Table
        A sample or feature table.
    settings : SourceSettings
        ``label`` and ``columns`` declare roles.
    task_columns : collection of str
        The columns from which tasks compute labels. Names that the table does not have are ignored.

    Returns
    -------
    ColumnRoles
        The role of every column.

    Raises
    ------
    InputError
        If ``source.columns`` has an unknown role.
    """
    columns = list(table.frame.columns)
    declared_names = _get_declared_names(settings)
    info_columns = find_columns(declared_names.get("info", ()), columns)
    feature_columns = find_columns(declared_names.get("features", ()), columns)
    marker_columns = find_columns(declared_names.get("marker", ()), columns)
    if table.feature_metadata is not None:
        declared_columns: set[str] = set()
        for names in declared_names.values():
            declared_columns.update(find_columns(names, columns))
        stored_features = table.feature_metadata.descriptions.keys() - declared_columns
        feature_columns += [column for column in columns if column in stored_features]

    listed_columns = {*info_columns, *feature_columns, *marker_columns}
    remaining_columns = [column for column in columns if column not in listed_columns]
    column_by_role = _assign_single_column_roles(table, remaining_columns, settings)
    present_task_columns = find_columns(task_columns, columns)
    covariate_columns = find_columns(settings.covariate_columns, columns)
    fold_column = find_column(settings.columns.get("fold", GIVEN_FOLD_COLUMN), columns)
    unassigned_columns = []
    for column in remaining_columns:
        if column in column_by_role.values():
            if is_run_column(column):
                info_columns.append(column)
            continue
        if column in (*present_task_columns, *covariate_columns, fold_column) or _has_info_prefix(column):
            info_columns.append(column)
        else:
            unassigned_columns.append(column)

    return ColumnRoles(
        column_by_role=column_by_role,
        info_columns=info_columns,
        feature_columns=[column for column in feature_columns if column != fold_column],
        marker_columns=marker_columns,
        task_columns=present_task_columns,
        fold_column=fold_column,
        unassigned_columns=unassigned_columns,
        validation_issues=_validate_declared_names(table.name, declared_names, columns),
    )


def extract_identities(
    table: Table, roles: ColumnRoles, settings: SourceSettings
) -> tuple[pd.DataFrame, list[Finding]]:
    """Extract the label and identity columns, merging values that differ only in spelling.

    Parameters
    ----------
    table : Table
        A sample or feature table.
    roles : ColumnRoles
        The roles of its columns.
    settings : SourceSettings

    Returns
    -------
    identities : DataFrame
        One categorical column per role that the table has, with the table's index.
    findings : list of Finding
        One for each column in which spellings were merged.
    """
    identities = pd.DataFrame(index=table.frame.index)
    for role, column in roles.column_by_role.items():
        if role in TEXT_ROLES:
            identities[role] = convert_to_categorical(table.frame[column])
    if table.feature_metadata is not None:  # Values that write_features stored are read back unchanged.
        return identities, []
    return merge_table_spellings(identities, settings, is_whole_source=False)


def make_info_column_name(column: str) -> str:
    """Remove the ``info.`` prefix, and add ``_in_table`` to a name that is a standard metadata column."""
    name = column[len(INFO_PREFIX) :] if _has_info_prefix(column) else column
    return f"{name}_in_table" if name in METADATA_COLUMNS else name


def _has_info_prefix(column: str) -> bool:
    """Return whether a column name starts with ``info.``, in any letter case."""
    return column.lower().startswith(INFO_PREFIX)


def _get_declared_names(settings: SourceSettings) -> dict[str, list[str]]:
    """Return the column names that the settings declare, by role. They may not exist in the table."""
    declared = dict(get_declared_columns(settings))
    if settings.label:
        declared["label"] = settings.label
    names = {role: declared[role].split(",") for role in LIST_ROLES if role in declared}
    return names | {role: [declared[role]] for role in (*_SINGLE_COLUMN_ROLES, "fold") if role in declared}


def _assign_single_column_roles(table: Table, columns: list[str], settings: SourceSettings) -> dict[str, str]:
    """Find the label, identity and time columns among ``columns``."""
    column_by_role = find_role_columns(columns, (*_SINGLE_COLUMN_ROLES, "path"), settings)
    if label_column := find_column(settings.label, columns):
        column_by_role["label"] = label_column
    # A path identifies the recording, unless each row has its own file: that would split trials.
    path_column = column_by_role.pop("path", None)
    if path_column and not table.frame[path_column].is_unique:
        column_by_role.setdefault("recording", path_column)
    return column_by_role


def _validate_declared_names(
    table_name: str, declared_names: dict[str, list[str]], columns: list[str]
) -> list[ValidationIssue]:
    """Create a validation issue for each declared name that matches none of ``columns``."""
    issues = []
    for role, names in declared_names.items():
        if role == "label":
            code, setting, option = "unknown_label_column", "source.label", format_option("label")
        else:
            code, setting, option = "unknown_column", "source.columns", f"source.columns.{role}"
        for name in names:
            if not find_column(name, columns):
                message = (
                    f"{table_name} has no column '{name}', which {option} names. "
                    f"Its columns are {format_list(columns, 20)}."
                )
                issues.append(ValidationIssue(code, message, settings=(setting,)))
    return issues
