"""Equalizing the amount of data per trial across classes, so that it cannot be decoded.

The mean score of many windows varies less than that of few, so a trial's window count affects its predicted
class even if its features do not. Smoothing, pooling and per-session alignment depend on the count too.
Matching the counts in the data corrects all of these at once, for every model.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.windows import Windows
from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.grouping import combine_codes, find_first_indices, split_indices_by_group
from eegfold.utils.linear_tests import compute_anova_p_value
from eegfold.utils.text import format_count, pluralize

_ALPHA = 0.05
"""Lenient, because matching counts that differ only by chance drops few windows."""
_MIN_WARNING_FRACTION = 0.25
_TARGET_BIN_COUNTS = (3, 6, 12, 24, 48, 96)


def equalize_window_counts(windows: Windows, study: Study) -> tuple[Windows, list[Finding]]:
    """Exclude windows of the longer trials until the counts are distributed alike in all classes.

    Under unsupervised alignment, recordings or blocks of one class are likewise truncated by whole trials,
    because a session would otherwise be centred on the longest of them.

    Parameters
    ----------
    windows : Windows
        The labelled windows of one task.
    study : Study
        ``evaluation.equalize_windows`` and ``transfer.calibration`` are used.

    Returns
    -------
    windows : Windows
        Unchanged if the counts do not depend on the class.
    findings : list of Finding
        One for each truncation.
    """
    if not study.evaluation.equalize_windows:
        return windows, []
    groups = GroupIndex(windows.rows)
    levels = [("trial", "window")] if "trial" in groups.known_identities else []
    label_level = groups.get_coarsest_label_level(within="session")
    if label_level != groups.finest_identity and {"causal", "unlabelled"} & set(study.transfer.calibration):
        levels.append((label_level, groups.finest_identity))

    findings = []
    for parent, child in levels:
        is_kept = _find_kept_windows(groups, parent, child, windows.offsets if child == "window" else None)
        if not is_kept.all():
            findings.append(_make_finding(groups, parent, child, is_kept))
            windows = windows.take(np.flatnonzero(is_kept))
            groups = GroupIndex(windows.rows)
    return windows, findings


def _find_kept_windows(
    groups: GroupIndex, parent: str, child: str, offsets: NDArray[np.int64] | None
) -> NDArray[np.bool_]:
    """Pair each ``parent`` group with a template of another class, and keep as many children as it has.

    Those nearest in time to the template's are kept, so that the time since the onset is matched as well.
    """
    parent_rows, child_rows = find_first_indices(groups[parent]), find_first_indices(groups[child])
    parent_codes = groups[parent][child_rows]
    counts, labels = np.bincount(parent_codes), groups.labels[parent_rows]
    # Counts are matched within each subject. The subjects with a single class form one stratum.
    subjects = groups["subject"][parent_rows]
    has_several_classes = pd.Series(labels).groupby(subjects).transform("nunique").to_numpy() > 1
    strata = combine_codes([np.where(has_several_classes, subjects, -1)])
    templates = np.arange(len(counts))
    depends_on_class = _depends_on_class(counts, labels, strata)
    if groups.targets is not None:
        targets = groups.targets[parent_rows]
        if depends_on_class or _is_correlated_with_target(counts, targets, subjects):
            templates = _find_target_templates(counts, targets, subjects)
    elif depends_on_class:
        for indices in split_indices_by_group(strata):
            templates[indices] = indices[_find_templates(counts[indices], labels[indices])]
    if np.array_equal(counts[templates], counts):
        return np.ones(len(groups.labels), dtype=bool)

    times = pd.Series(groups.metadata["start"].to_numpy()[child_rows] if offsets is None else offsets)
    if child != "window" or times.isna().any():
        times = times.fillna(0).groupby(parent_codes).rank(method="first")
    elif offsets is None:
        times -= times.groupby(parent_codes).transform("min")

    # On one axis on which the parents are far apart, a binary search finds the template's nearest child.
    spacing = 2 * (times.max() + 1)
    axis = np.concatenate([[-np.inf], np.sort(parent_codes * spacing + times), [np.inf]])
    queries = templates[parent_codes] * spacing + times.to_numpy()
    following = np.searchsorted(axis, queries)
    distances = pd.Series(np.minimum(axis[following] - queries, queries - axis[following - 1]))
    ranks = distances.groupby(parent_codes).rank(method="first").to_numpy()
    return (ranks <= counts[templates][parent_codes])[groups[child]]


def _find_target_templates(
    counts: NDArray[np.int64], targets: NDArray[np.float64], subjects: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Match ``counts`` across ever finer bins of ``targets``, until the two are uncorrelated.

    Within a coarse bin, the count would still follow a target such as the reaction time. The matching spans
    all subjects, because a regression is also scored between them.
    """
    quantiles = (pd.Series(targets).rank().to_numpy() - 0.5) / len(targets)
    for n_bins in _TARGET_BIN_COUNTS:
        templates = _find_templates(counts, (quantiles * n_bins).astype(np.int64))
        if not _is_correlated_with_target(counts[templates], targets, subjects):
            break
    return templates


def _is_correlated_with_target(
    counts: NDArray[np.int64], targets: NDArray[np.float64], subjects: NDArray[np.int64]
) -> bool:
    """Test the rank correlation of ``counts`` and ``targets``, between subjects and within them."""
    from scipy.stats import pearsonr

    # The trials that share a subject and a target, such as an age, are one independent sample.
    ranks = pd.DataFrame({"count": counts, "target": targets}).rank().groupby([subjects, targets]).mean()
    by_subject = ranks.groupby(level=0)
    p_values = [
        pearsonr(table["count"], table["target"]).pvalue
        for table in (by_subject.mean(), ranks - by_subject.transform("mean"))
        if len(table) > 2 and (table.std() > 1e-6).all()
    ]
    return bool(min(p_values, default=1.0) * 2 <= _ALPHA)


def _depends_on_class(
    counts: NDArray[np.int64], labels: NDArray[np.int64], strata: NDArray[np.int64]
) -> bool:
    """Test whether the classes differ in the location or spread of ``counts``, overall or by stratum."""
    by_stratum = pd.Series(counts).groupby(strata)
    quantiles = ((by_stratum.rank() - 0.5) / by_stratum.transform("size")).to_numpy()
    p_values = [
        compute_anova_p_value(values, categories, nested_in)
        for values in (quantiles, np.abs(quantiles - 0.5))
        for categories, nested_in in ((labels, None), (combine_codes([strata, labels]), strata))
    ]
    return min(p_values) * len(p_values) <= _ALPHA


def _find_templates(counts: NDArray[np.int64], labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Find for each group the index of the smallest group that any class has at the same quantile."""
    # Ties are broken at random, so that the template does not follow the order of the trials.
    tie_breakers = np.random.default_rng(0).random(len(counts))
    sorted_classes = split_indices_by_group(combine_codes([labels]), counts, tie_breakers)
    quantiles = np.empty(len(counts))
    for indices in sorted_classes:
        quantiles[indices] = (np.arange(len(indices)) + 0.5) / len(indices)
    candidates = np.array([indices[(quantiles * len(indices)).astype(int)] for indices in sorted_classes])
    return candidates[counts[candidates].argmin(axis=0), np.arange(len(counts))]


def _make_finding(groups: GroupIndex, parent: str, child: str, is_kept: NDArray[np.bool_]) -> Finding:
    """Report the mean counts before the truncation, and the number of windows that it excludes."""
    counts = pd.Series(np.bincount(groups[parent][find_first_indices(groups[child])]))
    labels = groups.metadata["label"].array[find_first_indices(groups[parent])]
    means = counts.groupby(labels, observed=True).mean()
    n_excluded = int((~is_kept).sum())
    outcome = "class" if groups.targets is None else "target"
    message = (
        f"The number of {pluralize(child)} per {parent} depends on the {outcome} (mean {means.max():.3g} "
        f"for '{means.idxmax()}', {means.min():.3g} for '{means.idxmin()}'), and a model could decode that "
        f"number. The longer {pluralize(parent)} were truncated to match, which excludes {n_excluded:,} of "
        f"{format_count(len(is_kept), 'window')} from training and testing."
    )
    return Finding(
        "trials",
        "warning" if n_excluded >= _MIN_WARNING_FRACTION * len(is_kept) else "info",
        message,
        code="window_counts_equalized",
        details={"identity": parent, "n_excluded_windows": n_excluded},
    )
