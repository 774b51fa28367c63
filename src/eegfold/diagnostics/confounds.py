"""Checks for confounds in the experimental design, which predict the label without any EEG."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Severity
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.schema import NESTED_IDENTITIES
from eegfold.diagnostics.association import compute_predictability, is_associated
from eegfold.diagnostics.context import (
    MIN_SERIOUS_FRACTION,
    AuditContext,
    CheckResult,
    make_confound_finding,
)
from eegfold.diagnostics.formatting import format_percent
from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.text import format_count, pluralize

# Both gains are fractions of the range from chance to a perfect score.
_MIN_REPORTED_GAIN = 0.2
_MIN_SERIOUS_GAIN = 0.5
_MIN_GROUPS = 6
_DRIFT_WARNING = "Drift, fatigue and drying electrodes can then be mistaken for a class effect."


@dataclass(frozen=True, eq=False, kw_only=True)
class _Confound:
    """A categorical variable that should be independent of the class."""

    name: str
    """Completes the check's name, "Label from ..."."""
    description: str
    categories: NDArray[np.int64]
    """One code for each group of the label level."""
    hint: str
    max_severity: Severity = "serious"
    """Lower if a model cannot, or may not be able to, exploit the variable under the audited splits."""


def check_design_confounds(context: AuditContext) -> list[CheckResult]:
    """Check whether group membership, presentation order or recording quality predicts the label.

    The samples of every test are the groups of the coarsest label level, never their windows.

    Parameters
    ----------
    context : AuditContext

    Returns
    -------
    list of CheckResult
        One for each variable that the data provides, and one for each skipped check.
    """
    label_level = context.groups.get_coarsest_label_level()
    indices = find_first_indices(context.groups[label_level])
    if len(indices) < _MIN_GROUPS:
        reason = f"there are only {format_count(len(indices), label_level)}"
        return [CheckResult.from_skip_reason("Label from order or recording", reason)]
    labels = context.groups.labels[indices]
    results: list[CheckResult] = []
    for list_confounds in (_list_membership_confounds, _list_order_confounds, _list_quality_confounds):
        results += _test_confounds(list_confounds(context, label_level, indices), labels, label_level)
    return results


def _test_confounds(
    confounds: Iterable[_Confound | CheckResult], labels: NDArray[np.int64], label_level: str
) -> Iterator[CheckResult]:
    """Test related variables in order. One is reported only if it predicts better than those before it."""
    chance = 1 / len(np.unique(labels))
    group_count = format_count(len(labels), label_level)
    reported_score = chance
    for confound in confounds:
        if isinstance(confound, CheckResult):  # A skipped check.
            yield confound
            continue
        score = compute_predictability(confound.categories, labels)
        finding = None
        if chance < 1 and score - reported_score >= _MIN_REPORTED_GAIN * (1 - chance):
            is_significant = is_associated(confound.categories, labels)
            if is_significant or (score > 0.999 and confound.max_severity == "serious"):
                # A fixed order of long blocks is a fact of the design, even with too few to test.
                is_certain = is_significant or label_level == "block"
                is_strong = is_certain and score - chance >= _MIN_SERIOUS_GAIN * (1 - chance)
                severity = confound.max_severity
                if severity == "serious" and not is_strong:
                    severity = "warning"
                message = (
                    f"Without any EEG, {confound.description} predicts the label with "
                    f"{format_percent(score)} balanced accuracy (chance {format_percent(chance)}, "
                    f"{group_count}). {confound.hint}"
                )
                finding = make_confound_finding(
                    severity, message, code="label_predictable_from_design", confound=confound.description
                )
                reported_score = score
        yield CheckResult(
            f"Label from {confound.name}", score=score, chance=chance, note=group_count, finding=finding
        )


def _list_membership_confounds(
    context: AuditContext, label_level: str, indices: NDArray[np.int64]
) -> Iterator[_Confound | CheckResult]:
    """Yield the coarser identities, and the time segments of recordings, in which classes may cluster."""
    groups = context.groups

    def make_confound(
        name: str, description: str, categories: NDArray[np.int64], identity: str, hint: str
    ) -> _Confound:
        """Make a confound that is only informative if the splits hold out ``identity``."""
        max_severity: Severity = "serious"
        if context.compute_shared_fraction(identity) < MIN_SERIOUS_FRACTION:
            max_severity = "info"
            hint = f"This does not affect {context.splits_name}, where {pluralize(identity)} are held out."
        elif name in groups.strata.names:
            max_severity = "info"
            hint = f"This does not affect the score, which is computed within {pluralize(identity)}."
        return _Confound(
            name=name, description=description, categories=categories, hint=hint, max_severity=max_severity
        )

    level_index = NESTED_IDENTITIES.index(label_level if label_level in NESTED_IDENTITIES else "trial")
    n_previous_groups = 1
    for identity in NESTED_IDENTITIES[:level_index]:
        if identity in groups.known_identities and n_previous_groups < groups.count_groups(identity) < len(
            indices
        ):
            n_previous_groups = groups.count_groups(identity)
            hint = (
                f"A model that recognises the {identity} can reach that score. "
                f"Hold out whole {pluralize(identity)}."
            )
            yield make_confound(identity, f"the {identity}", groups[identity][indices], identity, hint)

    if (time_bins := _compute_time_bins(groups, indices)) is not None:
        hint = (
            f"The classes occur in consecutive runs. {_DRIFT_WARNING} Declare the runs as blocks and hold "
            "those out, or hold out recordings or subjects."
        )
        segment_codes = combine_codes([groups["recording"][indices], time_bins])
        identity = "block" if "block" in groups.known_identities else "recording"
        yield make_confound(
            "neighbours in time", "the segment of the recording", segment_codes, identity, hint
        )


def _list_order_confounds(
    context: AuditContext, label_level: str, indices: NDArray[np.int64]
) -> Iterator[_Confound | CheckResult]:
    """Yield the orders that subjects may have in common, which even a cross-subject split preserves."""
    groups = context.groups
    hint = f"{_DRIFT_WARNING} Counterbalance the order between subjects; no split removes a fixed order."
    if groups.count_groups("subject") > 1:
        for identity in ("session", "recording", "block"):
            # A run column is checked with the other metadata.
            if identity in groups.strata.names or (identity == "recording" and "run" in groups.metadata):
                continue
            column = groups.metadata[identity].cat
            is_numbered = (
                identity in groups.known_identities and column.categories.str.fullmatch(r"\D*\d+").all()
            )
            is_shared = 1 < len(column.categories) < groups.count_groups(identity)
            if is_numbered and is_shared and groups.count_groups(identity) <= len(indices):
                yield _Confound(
                    name=f"{identity} order",
                    description=f"the {identity} number",
                    categories=column.codes.to_numpy(np.int64)[indices],
                    hint=hint,
                )

    time_bins = _compute_time_bins(groups, indices)
    if time_bins is None:
        has_times = groups.get_timeline().is_ordered
        reason = f"no recording has several {pluralize(label_level)}" if has_times else "no times are known"
        yield CheckResult.from_skip_reason("Label from time in the recording", reason)
    elif groups.count_groups("recording") > 1:
        yield _Confound(
            name="time in the recording",
            description="the time in the recording",
            categories=time_bins,
            hint=hint,
        )


def _compute_time_bins(groups: GroupIndex, indices: NDArray[np.int64]) -> NDArray[np.int64] | None:
    """Bin the windows at ``indices`` by temporal rank in their recording; None if they have no order."""
    recording_codes, timeline = groups["recording"][indices], groups.get_timeline()
    recording_sizes = np.bincount(recording_codes)[recording_codes]
    if not timeline.is_ordered or recording_sizes.max() < 2:
        return None
    ranks = pd.Series(timeline.start[indices]).groupby(recording_codes).rank(method="first").to_numpy()
    n_bins = max(groups.n_classes, 4)  # Drift is slow, so few bins suffice.
    return ((ranks - 0.5) / recording_sizes * n_bins).astype(np.int64)


def _list_quality_confounds(
    context: AuditContext, label_level: str, indices: NDArray[np.int64]
) -> Iterator[_Confound | CheckResult]:
    """Yield the binned quality measures of the recordings, if each recording has one class.

    Otherwise, feature extraction reports classes that lose different fractions of their windows.
    """
    groups = context.groups
    if not context.windows.quality:
        yield CheckResult.from_skip_reason(
            "Label from cleaning losses", "the source has no record of its cleaning"
        )
        return
    if groups.count_groups(label_level) > groups.count_groups("recording"):
        return

    measures = pd.DataFrame(
        {quality.recording: _compute_quality_measures(quality) for quality in context.windows.quality}
    ).T
    recording_indices = find_first_indices(groups["recording"])
    measures = measures.reindex(groups.metadata["recording"].iloc[recording_indices].astype("str"))
    hint = (
        "The classes were recorded under different conditions, which can be mistaken for a neural effect. "
        "Compare their quality, and match it or exclude the worst recordings."
    )
    measures = measures.groupby(groups[label_level][recording_indices]).mean()
    class_means = measures.groupby(groups.labels[indices]).mean()
    rejected_counts = measures.pop("rejected windows")

    def compute_quantile_bins(values: pd.Series) -> NDArray[np.int64]:
        """Divide ``values`` into one bin per class."""
        return ((values.rank() - 0.5) / len(values) * groups.n_classes).to_numpy().astype(np.int64)

    for name, values in measures.items():
        if values.isna().any() or values.nunique() < 2:
            continue
        categories = compute_quantile_bins(values)
        if name == "cleaning losses":
            # A fixed loss is a larger fraction of a shorter recording, so the counts must differ as well.
            counts_by_loss = class_means.sort_values(name)["rejected windows"]
            count_bins = compute_quantile_bins(rejected_counts)
            if counts_by_loss.iloc[-1] <= counts_by_loss.iloc[0]:
                count_bins = np.zeros_like(count_bins)
            categories = min(
                categories, count_bins, key=lambda bins: compute_predictability(bins, groups.labels[indices])
            )
        yield _Confound(
            name=str(name),
            description=f"the amount of {name}",
            categories=categories,
            hint=hint,
            max_severity="warning",
        )


def _compute_quality_measures(quality: RecordingQuality) -> dict[str, float]:
    """Summarize what preprocessing found in one recording."""
    spectrum = quality.spectrum_before  # In dB; element i is at i + 1 Hz.
    # The height of a line-noise peak is measured against the power 4 Hz below it.
    peak_heights = [
        spectrum[frequency - 1] - spectrum[frequency - 5]
        for frequency in (50, 60)
        if frequency <= len(spectrum)
    ]
    return {
        "cleaning losses": quality.n_rejected_windows / max(quality.n_windows, 1),
        "rejected windows": quality.n_rejected_windows,
        "bad channels": len(quality.bad_channels),
        "removed components": len(quality.components_removed),
        "line noise": max(peak_heights, default=np.nan),
    }
