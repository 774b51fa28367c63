"""Checks whether bands that contain no brain signal predict the label as well as all features do.

LDA is fitted on the suspect bands alone. They are reported if they beat chance and reach 90% of the gain
over chance of all features.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.findings import Finding, Severity
from eegfold.diagnostics.context import AUDIT_ALPHA, AuditContext, CheckResult
from eegfold.diagnostics.control_inputs import select_features
from eegfold.diagnostics.control_scores import ControlEvaluator
from eegfold.diagnostics.formatting import format_percent
from eegfold.utils.text import format_list

_LINE_FREQUENCIES = (50, 60)
_LINE_BAND_PATTERN = re.compile(r"line|mains|[56]0[ _-]?hz", re.IGNORECASE)
# A gain is a score minus chance. These thresholds are ratios of two gains.
_MIN_COMPARABLE_GAIN = 0.9
_MAX_REMAINING_GAIN = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class _SuspectFeatures:
    """Features with little brain signal, and the finding to report if they predict the label."""

    name: str
    mask: NDArray[np.bool_]
    description: str
    code: str
    hint: str


def check_artifacts(context: AuditContext) -> Iterator[CheckResult]:
    """Score LDA on the bands above the low-pass cutoff, and on the bands with line noise.

    A subset is reported if it beats chance and reaches 90% of the gain over chance of all features.

    Parameters
    ----------
    context : AuditContext

    Yields
    ------
    CheckResult
        One for each of the two subsets.
    """
    evaluator = ControlEvaluator(replace(context, headline=None, headline_predictions=None))
    for select_bands in (_select_stopband, _select_line_noise_bands):
        selection = select_bands(context)
        if isinstance(selection, CheckResult):
            yield selection
        else:
            yield _check_features(context, selection, evaluator)


def _check_features(
    context: AuditContext, suspect: _SuspectFeatures, evaluator: ControlEvaluator
) -> CheckResult:
    """Compare the score of the suspect features with those of all features and of the remaining ones."""
    if suspect.mask.all():
        return CheckResult.from_skip_reason(suspect.name, "there are no other features to compare with")
    alone = evaluator.score_windows(select_features(context.windows, suspect.mask))
    result = CheckResult(suspect.name, score=alone.value, chance=alone.chance, note=suspect.description)
    if (
        not alone.is_above_chance(AUDIT_ALPHA)
        or alone.gain < _MIN_COMPARABLE_GAIN * evaluator.full_score.gain
    ):
        return result

    remaining = evaluator.score_windows(select_features(context.windows, ~suspect.mask))
    severity: Severity = "serious" if remaining.gain <= _MAX_REMAINING_GAIN * alone.gain else "warning"
    message = (
        f"{suspect.name} ({suspect.description}) give {format_percent(alone.value)} balanced accuracy under "
        f"{context.splits_name}, against {format_percent(evaluator.full_score.value)} for all features and "
        f"{format_percent(remaining.value)} for the others (lda, chance {format_percent(alone.chance)}). "
        f"{suspect.hint}"
    )
    return replace(result, finding=Finding("band", severity, message, code=suspect.code))


def _select_stopband(context: AuditContext) -> _SuspectFeatures | CheckResult:
    """Select the features of bands above the low-pass cutoff; or skip the check."""
    name = "Bands above the filter edge alone"
    lowpass = context.study.cleaning.lowpass
    mask = _find_stopband_features(context)
    if not mask.any():
        reason = "no band lies above the low-pass cutoff" if lowpass else "the low-pass cutoff is not known"
        return CheckResult.from_skip_reason(name, reason)
    return _SuspectFeatures(
        name=name,
        mask=mask,
        description=f"{format_list(context.windows.columns['band'][mask].unique())}, above {lowpass:g} Hz",
        code="stopband_predictive",
        hint=(
            "They contain only the residual of the filter's stopband, such as muscle activity. Remove them "
            "from features.bands."
        ),
    )


def _select_line_noise_bands(context: AuditContext) -> _SuspectFeatures | CheckResult:
    """Select the features of passband bands that span, or are named after, 50 or 60 Hz; or skip the check."""
    name = "Bands with line noise alone"
    feature_bands = context.windows.columns["band"]
    spanning_bands = [
        band
        for band, (low, high) in (context.study.features.bands or {}).items()
        if any(low < frequency < high for frequency in _LINE_FREQUENCIES)
    ]
    is_named_line = feature_bands.astype("str").str.fullmatch(_LINE_BAND_PATTERN, na=False)
    mask = (feature_bands.isin(spanning_bands) | is_named_line).to_numpy() & ~_find_stopband_features(context)
    if not mask.any():
        return CheckResult.from_skip_reason(name, "no band is known to include 50 or 60 Hz")
    return _SuspectFeatures(
        name=name,
        mask=mask,
        description=format_list(feature_bands[mask].unique()),
        code="line_noise_predictive",
        hint=(
            "They span 50 or 60 Hz, where line noise varies with electrode impedance and nearby equipment. "
            "Remove it (cleaning.line_noise) or end the bands below it, and compare the scores."
        ),
    )


def _find_stopband_features(context: AuditContext) -> NDArray[np.bool_]:
    """Mark the features whose band starts at or above the low-pass cutoff."""
    lowpass, bands = context.study.cleaning.lowpass, context.study.features.bands or {}
    stopband_names = [band for band, (low, _) in bands.items() if lowpass and low >= lowpass]
    return context.windows.columns["band"].isin(stopband_names).to_numpy()
