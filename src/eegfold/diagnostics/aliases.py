"""Detection of one person under several subject IDs, and of one stimulus under several names.

The mean features of held-out subjects are compared after removing the class effect. Two IDs match if their
similarity is an outlier among all pairs, or if nearest neighbours share their label far more often than
chance and more distant ones do not. Held-out stimuli are compared by the first rule only.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.findings import Finding, Severity
from eegfold.diagnostics.context import (
    MIN_SERIOUS_FRACTION,
    AuditContext,
    CheckResult,
    compute_pooled_fraction,
    make_confound_finding,
)
from eegfold.diagnostics.formatting import format_percent
from eegfold.diagnostics.linear_model import summarize_features
from eegfold.diagnostics.similarity import SimilarityIndex
from eegfold.metrics.stratified import get_stratum_codes
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import center_groups, compute_group_means
from eegfold.utils.text import format_count, format_list, pluralize

_MIN_GROUPS = 10
_MIN_FEATURES = 8
_MAX_VISITS = 4
_MIN_CLUSTERS = 4
_OUTLIER_CONCORDANCE_ALPHA = 0.05
_NEIGHBOR_CONCORDANCE_ALPHA = 0.005
_N_PERMUTATIONS = 1000
_ALIAS_DESCRIPTIONS = {
    "subject": "one person under several IDs",
    "stimulus": "one stimulus under several names",
}


def check_aliases(context: AuditContext) -> Iterator[CheckResult]:
    """Check for held-out subjects or stimuli whose features are nearly those of another one.

    Parameters
    ----------
    context : AuditContext

    Yields
    ------
    CheckResult
        One for the subjects and one for the stimuli, if the splits hold them out.
    """
    groups = context.groups
    for identity, description in _ALIAS_DESCRIPTIONS.items():
        if identity not in groups.known_identities or context.compute_shared_fraction(identity):
            continue
        name = description[0].upper() + description[1:]
        if groups.count_groups(identity) < _MIN_GROUPS or context.windows.features.shape[1] < _MIN_FEATURES:
            reason = f"the search needs {_MIN_GROUPS} {pluralize(identity)} and {_MIN_FEATURES} features"
            yield CheckResult.from_skip_reason(name, reason)
            continue
        labels = groups.count_classes(identity, groups["window"]).argmax(axis=1)
        if identity not in groups.label_predictive_groups:
            labels = np.zeros_like(labels)
        # The effects of the class and of a stratum, such as a site, also make groups similar.
        strata = np.zeros_like(labels)
        if identity == "subject" and "subject" not in groups.strata.names:
            strata = get_stratum_codes(groups.metadata)[find_first_indices(groups[identity])]
        index = SimilarityIndex.from_profiles(_compute_profiles(context, identity), labels, strata)
        pairs = index.find_outlier_pairs()
        reveals_label = _compute_concordance_p_value(pairs, labels, strata) <= _OUTLIER_CONCORDANCE_ALPHA
        # Stimuli of one class often have related content, so for them only outliers count as copies.
        if not reveals_label and identity == "subject" and _has_concordant_neighbors(index, labels, strata):
            pairs, reveals_label = index.list_pairs(slice(1)), True
        finding = _make_finding(context, identity, pairs, reveals_label) if len(pairs) else None
        yield CheckResult(name, note=format_count(len(pairs), "similar pair"), finding=finding)


def _compute_profiles(context: AuditContext, identity: str) -> NDArray[np.float64]:
    """Compute the mean features of each subject, or of each stimulus relative to its subjects."""
    groups, features = context.groups, context.windows.features
    if identity == "subject":
        return summarize_features(features, groups["subject"]).astype(np.float64)
    cell_codes = combine_codes([groups["subject"], groups["stimulus"]])
    cell_rows = find_first_indices(cell_codes)
    cell_means = summarize_features(features, cell_codes)
    center_groups(cell_means, groups["subject"][cell_rows])
    return compute_group_means(cell_means, groups["stimulus"][cell_rows]).astype(np.float64)


def _form_small_clusters(pairs: NDArray[np.int64], n_groups: int) -> bool:
    """Return whether ``pairs`` form several clusters, all too small to be sites or devices."""
    from scipy.sparse import coo_array, csgraph

    adjacency = coo_array((np.ones(len(pairs)), pairs.T), (n_groups, n_groups))
    sizes = np.bincount(csgraph.connected_components(adjacency, directed=False)[1])
    return bool(np.sum(sizes > 1) >= _MIN_CLUSTERS and sizes.max() <= _MAX_VISITS)


def _compute_concordance_p_value(
    pairs: NDArray[np.int64], labels: NDArray[np.int64], strata: NDArray[np.int64]
) -> float:
    """Test whether more pairs have equal labels than under permutations of the labels within strata."""
    if not len(pairs) or not labels.any():
        return 1.0
    rng = np.random.default_rng(0)
    observed = _compute_concordance(pairs, labels)
    order, permuted = np.argsort(strata), np.empty_like(labels)
    n_as_extreme = 0
    for _ in range(_N_PERMUTATIONS):
        permuted[order] = labels[np.argsort(strata + rng.random(len(strata)))]
        n_as_extreme += _compute_concordance(pairs, permuted) >= observed
        if n_as_extreme > _OUTLIER_CONCORDANCE_ALPHA * _N_PERMUTATIONS:
            return 1.0  # No further permutation could make the result significant.
    return (n_as_extreme + 1) / (_N_PERMUTATIONS + 1)


def _compute_concordance(pairs: NDArray[np.int64], labels: NDArray[np.int64]) -> float:
    """Compute the fraction of ``pairs`` whose two groups have the same label."""
    return float(np.mean(labels[pairs[:, 0]] == labels[pairs[:, 1]]))


def _has_concordant_neighbors(
    index: SimilarityIndex, labels: NDArray[np.int64], strata: NDArray[np.int64]
) -> bool:
    """Test whether nearest neighbours share their label, although the class effect was removed.

    This detects visits that are too dissimilar to be outliers. The more distant neighbours must not share
    the label as well, which they do if a class consists of subtypes.
    """
    nearest_pairs = index.list_pairs(slice(1))
    if _compute_concordance_p_value(nearest_pairs, labels, strata) > _NEIGHBOR_CONCORDANCE_ALPHA:
        return False
    chance = np.sum((np.bincount(labels) / len(labels)) ** 2)
    distant_excess = _compute_concordance(index.list_pairs(slice(_MAX_VISITS, None)), labels) - chance
    return bool(distant_excess < (_compute_concordance(nearest_pairs, labels) - chance) / 3)


def _make_finding(
    context: AuditContext, identity: str, pairs: NDArray[np.int64], reveals_label: bool
) -> Finding:
    """Report the similar pairs. They are serious if they cross the splits and reveal the label."""
    groups, codes = context.groups, context.groups[identity]
    n_groups, masks = groups.count_groups(identity), []
    for split in context.splits:
        is_in_training = np.bincount(codes[split.train], minlength=n_groups) > 0
        has_alias_in_training = np.zeros(n_groups, dtype=bool)
        has_alias_in_training[pairs[is_in_training[pairs[:, ::-1]]]] = True
        masks.append(has_alias_in_training[codes[split.test]])
    leaked_fraction = compute_pooled_fraction(masks)

    names = groups.metadata[identity].iloc[find_first_indices(codes)].astype("str").to_numpy()
    examples = format_list((f"{first} with {second}" for first, second in names[pairs]), 3)
    description = _ALIAS_DESCRIPTIONS[identity]
    message = (
        f"In {format_count(len(pairs), 'pair')} of {pluralize(identity)}, the features are more similar "
        f"than chance allows ({examples}), as they are for {description}. Under {context.splits_name}, "
        f"{format_percent(leaked_fraction)} of the test windows have such a match in the training set."
    )
    severity: Severity = "info"
    if leaked_fraction >= MIN_SERIOUS_FRACTION:
        severity = "serious" if reveals_label else "warning"
    if severity == "serious":
        message += " The pairs share their label, so a model can score by recognising them."
    if identity == "subject":
        message += " Give each person one subject ID, and name their visits as sessions."
    else:
        message += " Give all copies of a stimulus one name."
    confound = f"the identity of {'people' if identity == 'subject' else 'stimuli'} under several names"
    finding = make_confound_finding(severity, message, code=f"{identity}_aliases", confound=confound)
    if severity == "warning" and identity == "subject" and _form_small_clusters(pairs, n_groups):
        # A class effect may still be real, but the score does not apply to new people.
        finding = replace(finding, severity="serious")
    return replace(finding, details=finding.details | {"pairs": names[pairs].tolist()})
