"""Completing the identity columns before splitting: filling missing values and detecting block designs.

Runs of one label are blocks if the label changes from trial to trial under 70% as often as in a random
order (p < 0.001). Without times, the order is that of the trial numbers, or else of the rows. Fewer than
two runs per class may only show a sorted table, so they are blocks only if consecutive trials have
correlated features. A table that is sorted by stimulus needs three runs per class.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.containers.schema import IDENTITIES
from eegfold.containers.windows import convert_to_categorical
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.trial_order import compute_trial_positions
from eegfold.utils.errors import InputError
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import center_groups, compute_group_means, standardize_groups
from eegfold.utils.text import format_count

_MAX_LABEL_CHANGE_RATIO = 0.7
"""In a block design, the label changes less than this fraction as often as in a random order."""
_MIN_RUNS_TEST_Z = 3.1
"""One-sided p < 0.001."""
_MIN_CORRELATION_Z = 3.1
_MIN_RUNS_PER_CLASS_WITHOUT_TIMES = 2
_MIN_RUNS_PER_CLASS_IN_STIMULUS_ORDER = 3
_MAX_CORRELATED_FEATURES = 400


def resolve_identities(
    metadata: pd.DataFrame, features: NDArray[np.float32] | None = None
) -> tuple[pd.DataFrame, list[Finding]]:
    """Fill partly missing identities, and infer blocks from runs of one label.

    Without this, a missing value or an undeclared block could make a leaky split appear leakage-free.

    Parameters
    ----------
    metadata : DataFrame of n_windows rows
        Normalised metadata, in which every row has a label.
    features : ndarray of shape (n_windows, n_features), optional
        In a table without times, they tell one block per class from rows that were sorted by class.

    Returns
    -------
    metadata : DataFrame of n_windows rows
    findings : list of Finding
        One for each change.

    Raises
    ------
    InputError
        If the dataset, subject or trial is missing in only some rows.
    """
    metadata, findings = _fill_missing_identities(metadata)
    groups = GroupIndex(metadata)
    if "trial" not in groups.known_identities or groups.get_coarsest_label_level() != "trial":
        return metadata, findings
    if "block" in groups.known_identities and groups.has_spanning_group("block", "recording"):
        renumbered = _assign_blocks(metadata, combine_codes([groups["recording"], groups["block"]]))
        if "block" in GroupIndex(renumbered).label_levels:
            message = "Block numbers restart in each recording, so the blocks were renumbered consecutively."
            return renumbered, [*findings, Finding("identity", "info", message, code="blocks_renumbered")]
    run_codes = _detect_label_runs(groups, features)
    if run_codes is None:
        return metadata, findings
    message = (
        f"The labels come in runs: {format_count(groups.count_groups('trial'), 'trial')} form only "
        f"{run_codes.max() + 1:,}. Adjacent trials are correlated regardless of their class, so each run is "
        "treated as a block, and a split that divides one is leaky."
    )
    findings.append(Finding("identity", "warning", message, code="label_runs_as_blocks"))
    return _assign_blocks(metadata, run_codes), findings


def _fill_missing_identities(metadata: pd.DataFrame) -> tuple[pd.DataFrame, list[Finding]]:
    """Fill each identity that is missing in only some rows with a placeholder."""
    findings = []
    for identity in IDENTITIES:
        is_missing = metadata[identity].isna()
        if is_missing.all() or not is_missing.any():
            continue
        total = format_count(len(metadata), "labelled window")
        problem = f"The {identity} is missing for {is_missing.sum():,} of {total}"
        if identity in ("dataset", "subject", "trial"):
            first_row = metadata.loc[is_missing, [*IDENTITIES, "label"]].iloc[0].dropna()
            location = ", ".join(f"{name} {value}" for name, value in first_row.items())
            raise InputError(f"{problem} (the first has {location}). Fill it in, or remove those rows.")
        if identity == "stimulus" and metadata["trial"].notna().all():
            placeholder = "(none) " + metadata["trial"].astype("str")
            interpretation = "stimuli shown only once"
        else:
            placeholder = "(none)"
            interpretation = f"one {identity} of their subject"
        filled_column = convert_to_categorical(metadata[identity].astype("str").fillna(placeholder))
        metadata = metadata.assign(**{identity: filled_column})
        message = f"{problem}. They count as {interpretation}; fill it in if that is wrong."
        findings.append(Finding("identity", "warning", message, code="missing_identity_filled"))
    return metadata, findings


def _detect_label_runs(groups: GroupIndex, features: NDArray[np.float32] | None) -> NDArray[np.int64] | None:
    """Return the run of each row if labels change too rarely for a random order, and otherwise None.

    This is the Wald-Wolfowitz runs test, pooled over the segments (recording × block) of the data.
    """
    segment_codes = combine_codes([groups["recording"], groups["block"]])
    trial_rows = find_first_indices(groups["trial"])
    trial_rows = trial_rows[np.lexsort((compute_trial_positions(groups), segment_codes[trial_rows]))]
    is_same_segment = np.diff(segment_codes[trial_rows]) == 0
    is_label_change = np.diff((groups.labels if groups.targets is None else groups.targets)[trial_rows]) != 0

    counts = np.zeros((segment_codes.max() + 1, groups.n_classes))
    np.add.at(counts, (segment_codes[trial_rows], groups.labels[trial_rows]), 1)
    segment_sizes = counts.sum(axis=1)
    expected_changes = np.sum(segment_sizes - (counts**2).sum(axis=1) / segment_sizes)
    observed_changes = np.sum(is_same_segment & is_label_change)
    n_transitions = max(int(is_same_segment.sum()), 1)
    std = np.sqrt(expected_changes * max(1 - expected_changes / n_transitions, 0.1))
    if observed_changes >= min(
        _MAX_LABEL_CHANGE_RATIO * expected_changes, expected_changes - _MIN_RUNS_TEST_Z * std
    ):
        return None

    trial_runs = np.concatenate([[0], np.cumsum(is_label_change | ~is_same_segment)])
    if not groups.get_timeline().is_ordered:
        # Without times, a few runs per class may show only that the table was sorted.
        runs_per_class = (trial_runs[-1] + 1) / np.count_nonzero(counts)
        if _is_sorted_by_stimulus(groups, trial_rows, is_same_segment):
            if runs_per_class < _MIN_RUNS_PER_CLASS_IN_STIMULUS_ORDER:
                return None
        elif runs_per_class < _MIN_RUNS_PER_CLASS_WITHOUT_TIMES and (
            features is None or not _has_serial_correlation(features, groups, trial_rows, trial_runs)
        ):
            return None
    return trial_runs[np.argsort(groups["trial"][trial_rows])][groups["trial"]]


def _is_sorted_by_stimulus(
    groups: GroupIndex, trial_rows: NDArray[np.int64], is_same_segment: NDArray[np.bool_]
) -> bool:
    """Return whether ``trial_rows`` lists the stimuli by name, or in one order for all subjects."""
    if "stimulus" not in groups.known_identities:
        return False
    stimuli = groups["stimulus"][trial_rows]
    previous, following = stimuli[:-1][is_same_segment], stimuli[1:][is_same_segment]
    n_distinct_transitions = combine_codes([previous, following]).max() + 1
    return bool((following >= previous).all() or n_distinct_transitions <= groups.count_groups("stimulus"))


def _has_serial_correlation(
    features: NDArray[np.float32],
    groups: GroupIndex,
    trial_rows: NDArray[np.int64],
    trial_runs: NDArray[np.int64],
) -> bool:
    """Test whether consecutive trials of a run have similar features, as they do if the order is temporal."""
    if not features.size:  # `inspect` computes no features.
        return False
    stride = -(-features.shape[1] // _MAX_CORRELATED_FEATURES)
    residuals = compute_group_means(np.asarray(features)[:, ::stride], groups["trial"])[
        groups["trial"][trial_rows]
    ]
    # Centring each run removes the class effect, and biases the correlation downwards.
    center_groups(residuals, trial_runs)
    standardize_groups(residuals)
    products = np.vecdot(residuals[:-1], residuals[1:])[np.diff(trial_runs) == 0]
    return bool(products.sum() > _MIN_CORRELATION_Z * np.linalg.norm(products))


def _assign_blocks(metadata: pd.DataFrame, block_codes: NDArray[np.int64]) -> pd.DataFrame:
    """Replace the ``block`` column by ``block_codes``, numbered from 1."""
    return metadata.assign(block=convert_to_categorical(pd.Series(block_codes + 1)))
