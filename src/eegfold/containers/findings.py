"""Findings, which qualify a result, and validation issues, which prevent a run."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

Severity = Literal["info", "warning", "serious"]


@dataclass(frozen=True)
class Finding:
    """An observation that a reader of the results should know.

    Attributes
    ----------
    kind : str
        The topic, such as ``"duplicates"`` or ``"significance"``.
    severity : {"info", "warning", "serious"}
        A serious finding means that the headline score may be invalid.
    message : str
        The observation, its evidence and, where there is one, the fix. Its wording may change.
    code : str
        A stable identifier of the specific observation. Programs test this, never ``message``.
    details : dict
        JSON values that belong to ``code``, such as the protocol concerned.
    """

    kind: str
    severity: Severity
    message: str
    _: KW_ONLY
    code: str
    details: dict[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class ValidationIssue:
    """A problem with a source that the user must resolve before a run.

    These codes apply to recordings of any format:

    - ``no_events``: there are neither events nor labels.
    - ``ambiguous_event_classes``: the classes cannot be inferred from the events.
    - ``unknown_event``, ``ambiguous_event_name``: a given event matches nothing, or an event gets two
      classes.
    - ``no_labeled_trials``, ``empty_event_file``: no trial has a label, or there is none and an event file
      is empty.
    - ``participants_without_subjects``: a participants table is needed, but no subject is known.
    - ``unknown_label_column``, ``unknown_task_column``, ``unknown_identity_column``: a named column is
      missing.
    - ``unknown_marker_channel``, ``unused_trigger_mask``: no recording has the named trigger channel, or
      any.
    - ``events_out_of_range``: most listed onsets lie outside the recording.
    - ``unknown_channel``, ``duplicate_channel_site``: a given channel does not exist, or two map to one
      site.
    - ``no_eeg_channels``, ``truncated_file``, ``ambiguous_stream`` (an XDF file has several EEG streams).
    - ``ambiguous_array``: an array file's layout is ambiguous, or contradicts a setting.
    - ``inapplicable_setting``: a setting for array files is given for another format.
    - ``implausible_amplitude``, ``implausible_sfreq``: see ``source.unit``, and the limits of the sampling
      rate.
    - ``sfreq_mismatch``: an XDF stream's time stamps differ from its nominal rate by over 10%.

    These apply to tables:

    - ``unknown_column``: ``source.columns`` names a column that the table lacks.
    - ``unmapped_group_column``, ``ambiguous_fold_column``: a column without a role groups the rows, or
      looks like folds.
    - ``missing_sfreq``, ``sfreq_too_low``: there is no sampling rate, or fewer than 20 rows a second.
    - ``trials_too_short``: the label or trial of a sample table changes every few rows.
    - ``unknown_board``: a BrainFlow file has an unknown number of columns.

    Attributes
    ----------
    code : str
        A stable identifier of the problem.
    message : str
        The file, the cause and the fix.
    settings : tuple of str
        The dotted keys of the settings that would resolve it, such as ``"source.events"``.
    """

    code: str
    message: str
    settings: tuple[str, ...] = ()


def sort_by_severity(findings: Iterable[Finding]) -> list[Finding]:
    """Sort ``findings`` from serious to info, keeping their order within a severity."""
    return sorted(findings, key=lambda finding: -get_args(Severity).index(finding.severity))
