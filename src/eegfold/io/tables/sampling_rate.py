"""Resolution of a sample table's sampling rate from the settings, the preamble and the timestamps."""

from dataclasses import dataclass
from math import nan

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.io.tables.headsets import HeadsetFormat, parse_declared_sfreq
from eegfold.io.tables.table import Table
from eegfold.io.tables.timestamps import MIN_EEG_SFREQ, estimate_sampling, round_to_nominal_sfreq
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_count

_MAX_RELATIVE_SFREQ_ERROR = 0.02


@dataclass(frozen=True, eq=False)
class ResolvedSampling:
    """The sampling rate and gaps of one recording.

    Attributes
    ----------
    sfreq : float
        In Hz, or NaN if it is unknown.
    gap_indices : ndarray of shape (n_gaps,) or None
        The index of the first sample after each gap. None if there are no usable timestamps.
    findings : list of Finding
        Gaps, an assumed time unit, and a conflict between ``sfreq`` and the timestamps.
    validation_issues : list of ValidationIssue
        Not empty if the rate is unknown or too low for EEG.
    """

    sfreq: float
    gap_indices: NDArray[np.int64] | None
    findings: list[Finding]
    validation_issues: list[ValidationIssue]


def resolve_sampling(
    table: Table, time_column: str | None, requested_sfreq: float | None, headset: HeadsetFormat | None
) -> ResolvedSampling:
    """Determine the sampling rate and gaps of one recording.

    The rate is ``requested_sfreq``, or else the rate in the table's preamble, or else the measured rate.

    Parameters
    ----------
    table : Table
        The rows of one recording, one per sample.
    time_column : str or None
        The timestamp column, if there is one.
    requested_sfreq : float or None
        The setting ``source.sfreq``, in Hz.
    headset : HeadsetFormat or None
        The format of the export, if it is known.

    Returns
    -------
    ResolvedSampling
        The rate and gaps, with their findings and validation issues.
    """
    declared_sfreq = requested_sfreq or parse_declared_sfreq(table)
    estimate = estimate_sampling(table, time_column, declared_sfreq) if time_column else None
    measured_sfreq = estimate.sfreq if estimate else None
    if declared_sfreq:
        sfreq = declared_sfreq
    elif measured_sfreq:
        sfreq = round_to_nominal_sfreq(measured_sfreq, headset.sampling_rates if headset else ())
    else:
        sfreq = nan

    findings = []
    issues = []
    if measured_sfreq and measured_sfreq < MIN_EEG_SFREQ:
        issues.append(_make_low_sfreq_issue(table.name, measured_sfreq, headset))
    elif not sfreq > 0:
        message = (
            f"{table.name} looks like EEG samples but does not declare its sampling rate. "
            f"Set it with {format_option('sfreq')}. {format_feature_table_hint()}"
        )
        issues.append(ValidationIssue("missing_sfreq", message, settings=("source.sfreq", "source.columns")))
    elif measured_sfreq and abs(measured_sfreq / sfreq - 1) > _MAX_RELATIVE_SFREQ_ERROR:
        message = f"{table.name} is read at {sfreq:g} Hz, but its timestamps show {measured_sfreq:.1f} Hz."
        findings.append(Finding("sfreq", "warning", message, code="timestamp_rate_mismatch"))

    if estimate and estimate.assumes_milliseconds:
        message = (
            f"{table.name}: column '{time_column}' is assumed to be in milliseconds, which gives "
            f"{sfreq:g} Hz. If that is wrong, set {format_option('sfreq')}."
        )
        findings.append(Finding("sfreq", "warning", message, code="time_unit_assumed"))
    if estimate and len(estimate.gap_indices) > 0:
        message = (
            f"{table.format_location(estimate.gap_indices[0])}: the timestamps jump "
            f"({format_count(len(estimate.gap_indices), 'gap')} in total). No window spans a gap."
        )
        findings.append(Finding("gaps", "info", message, code="timestamp_gaps"))
    return ResolvedSampling(
        sfreq=sfreq,
        gap_indices=estimate.gap_indices if estimate else None,
        findings=findings,
        validation_issues=issues,
    )


def format_feature_table_hint() -> str:
    """Format the hint for a feature table that may have been misdetected as a sample table."""
    return (
        "If each row contains the features of a window, name the columns like Fp1_alpha, "
        f"or declare one of them with {format_setting('source.columns.features', 'NAME')}."
    )


def _make_low_sfreq_issue(
    table_name: str, measured_sfreq: float, headset: HeadsetFormat | None
) -> ValidationIssue:
    """Create the validation issue for timestamps that are too far apart for EEG."""
    cause = f"{table_name} has one row every {1 / measured_sfreq:.3g} s, which is too few for EEG."
    if headset and headset.low_sfreq_hint:
        return ValidationIssue("sfreq_too_low", f"{cause} {headset.low_sfreq_hint}")
    message = f"{cause} {format_feature_table_hint()}"
    return ValidationIssue("sfreq_too_low", message, settings=("source.columns",))
