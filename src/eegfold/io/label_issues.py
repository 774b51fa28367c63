"""Validation issues for a label or task column that the trials lack."""

from eegfold.containers.findings import ValidationIssue
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list


def make_unknown_label_issue(label: str, available_columns: list[str]) -> ValidationIssue:
    """Create the issue for a ``source.label`` that names no column."""
    context = format_option("label", label)
    return make_unknown_column_issue("unknown_label_column", context, available_columns, ("source.label",))


def make_unknown_column_issue(
    code: str, context: str, available_columns: list[str], settings: tuple[str, ...] = ()
) -> ValidationIssue:
    """Create the issue for a missing column. ``context`` says what requested the column."""
    if available_columns:
        hint = f"Choose from: {format_list(available_columns, 30)}."
    else:
        hint = f"Add it with {format_option('manifest')}, or use {format_option('events')}."
        settings = (*settings, "source.manifest", "source.events")
    return ValidationIssue(code, f"{context}: the trials have no such column. {hint}", settings=settings)
