"""Checks how well the features identify the subject, the trial and the stimulus (their "fingerprints").

A shrinkage LDA learns each subject or trial from its earlier half, and is tested on the later windows that
do not overlap it. Stimuli are learnt from half of the subjects. A group that carries the label is only
compared with others of its class, so that a class effect is not taken for a fingerprint.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from eegfold.containers.findings import Finding
from eegfold.diagnostics.context import AUDIT_ALPHA, AuditContext, CheckResult
from eegfold.diagnostics.formatting import format_percent
from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import center_groups, compute_group_means, make_row_chunks, standardize_groups
from eegfold.utils.text import pluralize

_MAX_FEATURES = 400
_MAX_TEST_SAMPLES = 3000


def check_fingerprints(context: AuditContext) -> Iterator[CheckResult]:
    """Test whether a shrinkage LDA identifies the subject, trial and stimulus above chance.

    Parameters
    ----------
    context : AuditContext

    Yields
    ------
    CheckResult
        One for each of the three identities. ``score`` is the identification accuracy.
    """
    features, groups = context.windows.features, context.groups
    column_indices = np.random.default_rng(0).permutation(features.shape[1])[:_MAX_FEATURES]
    X = standardize_groups(features.take(np.sort(column_indices), axis=1))
    for identity, identify_groups in (
        ("subject", _identify_subjects),
        ("trial", _identify_trials),
        ("stimulus", _identify_stimuli),
    ):
        name = f"{identity.capitalize()} fingerprint"
        if identity not in groups.known_identities:
            yield CheckResult.from_skip_reason(name, f"no {identity} is known")
            continue
        outcomes = identify_groups(X, groups)
        if outcomes.empty:
            reason = f"too few {pluralize(identity)} have separate data for training and testing"
            yield CheckResult.from_skip_reason(name, reason)
            continue
        note = "among the subject's trials" if identity == "trial" else f"among all {pluralize(identity)}"
        if identity in groups.label_levels:
            note += " of its class" if groups.targets is None else " of its tertile of the target"
        result = CheckResult(
            name, score=outcomes["is_correct"].mean(), chance=outcomes["chance"].mean(), note=note
        )
        if _is_above_chance(outcomes):
            result = replace(result, finding=_make_finding(context, identity, result))
        yield result


def _is_above_chance(outcomes: pd.DataFrame) -> bool:
    """Run a z-test with continuity correction, in which each trial is one Bernoulli observation."""
    by_trial = outcomes.groupby("trial").mean()
    excess_correct = (by_trial["is_correct"] - by_trial["chance"]).sum()
    standard_deviation = np.sqrt((by_trial["chance"] * (1 - by_trial["chance"])).sum())
    return bool(excess_correct - 0.5 > -ndtri(AUDIT_ALPHA) * standard_deviation)


def _make_finding(context: AuditContext, identity: str, result: CheckResult) -> Finding:
    """Report a fingerprint, and whether a model could exploit it under the audited splits."""
    plural = pluralize(identity)
    if context.compute_shared_fraction(identity):
        consequence = (
            f"Under {context.splits_name} the test {plural} also occur in training; hold them out to exclude "
            "an effect on the score."
        )
    else:
        consequence = f"This does not affect {context.splits_name}, where {plural} are held out."
    sample = "trial" if identity == "stimulus" else "window"
    message = (
        f"The features identify a {sample}'s {identity} {result.note} with {format_percent(result.score)} "
        f"accuracy (chance {format_percent(result.chance)}). {consequence}"
    )
    return Finding("fingerprint", "info", message, code=f"{identity}_fingerprint")


def _identify_subjects(X: NDArray[np.float32], groups: GroupIndex) -> pd.DataFrame:
    """Train on the earlier half of each subject's windows, and test on the later half."""
    train, test = _split_in_time(groups, "subject")
    strata = groups.labels if "subject" in groups.label_levels else np.zeros_like(groups.labels)
    trial_codes = groups[groups.finest_identity]
    return _classify_within_strata(
        X, groups["subject"], strata=strata, train=train, test=test, trial_codes=trial_codes
    )


def _identify_trials(X: NDArray[np.float32], groups: GroupIndex) -> pd.DataFrame:
    """Train on the earlier half of each trial's windows, and test on the later half."""
    train, test = _split_in_time(groups, "trial")
    strata = combine_codes([groups["subject"], groups.labels])
    return _classify_within_strata(
        X, groups["trial"], strata=strata, train=train, test=test, trial_codes=groups["trial"]
    )


def _identify_stimuli(X: NDArray[np.float32], groups: GroupIndex) -> pd.DataFrame:
    """Train on the trial means of every other subject, or of every other presentation, and test the rest."""
    trial_codes = groups[groups.finest_identity]
    trial_indices = find_first_indices(trial_codes)
    subjects, stimuli = groups["subject"][trial_indices], groups["stimulus"][trial_indices]
    trial_means = compute_group_means(X, trial_codes)
    center_groups(trial_means, subjects)
    if groups.has_spanning_group("stimulus", "subject"):
        is_test = subjects % 2 == 1
    else:
        presentations = pd.Series(stimuli).groupby(stimuli).cumcount().to_numpy()
        is_test = (presentations % 2 == 1) & (groups.finest_identity == "trial")
    strata = groups.labels[trial_indices] if "stimulus" in groups.label_levels else np.zeros_like(stimuli)
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    return _classify_within_strata(
        trial_means, stimuli, strata=strata, train=train, test=test, trial_codes=trial_indices
    )


def _split_in_time(groups: GroupIndex, identity: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the earlier half of each group's windows, and the later ones that overlap none of those."""
    group_codes, timeline = groups[identity], groups.get_timeline()
    ranks = pd.Series(timeline.start).groupby(group_codes).rank(method="first").to_numpy()
    n_train = np.ceil(np.bincount(group_codes)[group_codes] / 2)
    train, test = np.flatnonzero(ranks <= n_train), np.flatnonzero(ranks > n_train)
    return train, test[~timeline.find_overlapping(test, train)]


def _classify_within_strata(
    X: NDArray[np.float32],
    targets: NDArray[np.int64],
    *,
    strata: NDArray[np.int64],
    train: NDArray[np.int64],
    test: NDArray[np.int64],
    trial_codes: NDArray[np.int64],
) -> pd.DataFrame:
    """Classify test samples with a shrinkage LDA, among the targets of their own stratum only.

    Stratifying by class prevents a class effect from being taken for a fingerprint.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
    targets, strata, trial_codes : ndarray of shape (n_samples,)
        The group to identify, the stratum and the trial of each sample.
    train, test : ndarray
        Sample indices.

    Returns
    -------
    DataFrame
        The columns ``is_correct``, ``chance`` and ``trial`` for up to 3,000 test samples. Empty if no test
        sample has two candidates.
    """
    train_targets, y_train = np.unique(targets[train], return_inverse=True)
    target_strata = strata[train][find_first_indices(y_train)]
    n_candidates = np.bincount(target_strata, minlength=strata.max() + 1)
    test = test[np.isin(targets[test], train_targets)]
    y_test = np.searchsorted(train_targets, targets[test])
    eligible = np.flatnonzero(n_candidates[target_strata[y_test]] > 1)
    selected = np.random.default_rng(0).permutation(eligible)[:_MAX_TEST_SAMPLES]
    test, y_test = test[selected], y_test[selected]
    if not len(test):
        return pd.DataFrame()

    means, scatter = _compute_means_and_scatter(X, train, y_train)
    n_features = len(scatter)
    mean_variance = np.trace(scatter) / n_features / max(len(train) - len(train_targets), 1)
    shrinkage = n_features * max(mean_variance, 1e-3)
    weights = np.linalg.solve(scatter + shrinkage * np.eye(n_features), means.T).T
    offsets = np.sum(weights * means, axis=1) / 2

    test_strata = target_strata[y_test]
    is_correct = np.zeros(len(test), dtype=bool)
    for stratum in np.unique(test_strata):
        in_stratum = test_strata == stratum
        candidates = np.flatnonzero(target_strata == stratum)
        scores = X[test[in_stratum]] @ weights[candidates].T - offsets[candidates]
        is_correct[in_stratum] = candidates[scores.argmax(axis=1)] == y_test[in_stratum]
    return pd.DataFrame(
        {"is_correct": is_correct, "chance": 1 / n_candidates[test_strata], "trial": trial_codes[test]}
    )


def _compute_means_and_scatter(
    X: NDArray[np.float32], indices: NDArray[np.int64], y: NDArray[np.int64]
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Compute the class means and within-class scatter of ``X[indices]``, without copying those rows."""
    n_features = X.shape[1]
    group_codes = np.zeros(len(X), dtype=np.int64)  # Group 0 holds the other rows, and is discarded.
    group_codes[indices] = y + 1
    means = compute_group_means(X, group_codes)[1:]
    scatter = np.zeros((n_features, n_features))
    for chunk in make_row_chunks(len(indices), n_features):
        residuals = X[indices[chunk]] - means[y[chunk]]
        scatter += residuals.T @ residuals
    return means, scatter
