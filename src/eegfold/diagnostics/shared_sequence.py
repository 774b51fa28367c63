"""Checks whether a class sequence that subjects share lets time on task pass for a class effect.

The check applies if a trial's position predicts its class, even in a pseudo-random order, and the features
change with the position in the same way across subjects. The classes must then differ beyond a smooth
trend, at p < 0.01, with the positions as the samples. In a table without times, trial numbers or else rows
give the order.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.diagnostics.context import AUDIT_ALPHA, AuditContext, CheckResult, make_confound_finding
from eegfold.diagnostics.formatting import format_percent
from eegfold.diagnostics.linear_model import (
    CLASS_EFFECT_ALPHA,
    LinearModel,
    Matrix,
    encode_one_hot,
    summarize_features,
)
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.trial_order import compute_trial_positions
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.linear_tests import compute_anova_p_value
from eegfold.utils.matrices import compute_group_means, make_indicator_matrix

_CHECK_NAME = "Label from a shared trial sequence"
_TREND_ALPHA = 0.005
_MAX_TREND_DEGREE = 4
_MAX_POSITION_BINS = 32
_MIN_UNSHARED_FRACTION = 0.2
"""If the position leaves less of the label's variance, too few trials compare classes at one position."""
_MIN_STIMULUS_PURITY = 0.9
_N_SIGN_FLIPS = 2000
_MAX_FLIPPED_GROUPS = 100


def check_shared_sequence(context: AuditContext) -> list[CheckResult]:
    """Check whether the position of a trial predicts both its class and its features.

    Holding out subjects does not remove this confound, because the test subjects have the same sequence.

    Parameters
    ----------
    context : AuditContext

    Returns
    -------
    list of CheckResult
        One result, or none if the label does not vary within several recordings.
    """
    groups = context.groups
    if "trial" not in groups.known_identities or groups.count_groups("recording") < 2:
        return []
    if groups.get_coarsest_label_level() not in ("block", "trial"):
        return []
    indices = find_first_indices(groups["trial"])
    labels, positions = encode_one_hot(groups.labels[indices]), compute_trial_positions(groups)
    recordings, subjects = groups["recording"][indices], groups["subject"][indices]

    # Either all recordings have one sequence, or the n-th recordings of all subjects have.
    run_numbers = pd.Series(recordings).groupby(subjects).rank(method="dense").to_numpy(np.int64)
    position_codes = max(
        (combine_codes([positions]), combine_codes([run_numbers, positions])),
        key=lambda codes: _compute_shared_fraction(labels, codes),
    )
    p_value = 2 * labels.shape[1] * min(compute_anova_p_value(column, position_codes) for column in labels.T)
    if p_value > AUDIT_ALPHA:
        return [CheckResult(_CHECK_NAME, note="the sequences differ")]
    if _has_fixed_stimulus_order(groups, indices, position_codes):
        return [CheckResult.from_skip_reason(_CHECK_NAME, "each position has its own stimulus")]

    shared_fraction = _compute_shared_fraction(labels, position_codes)
    note = f"the position of a trial explains {format_percent(shared_fraction)} of the label's variance"
    model = LinearModel(summarize_features(context.windows.features, groups["trial"]), recordings)
    trend = _make_trend_design(positions)
    position_bins = encode_one_hot(positions * _MAX_POSITION_BINS // (positions.max() + 1))
    sequence_codes = subjects if subjects.max() > 0 else recordings
    if not any(
        _has_shared_effect(model, design, labels, sequence_codes) for design in (trend, position_bins)
    ):
        return [CheckResult(_CHECK_NAME, note=f"{note}, but does not affect the features")]

    if shared_fraction <= 1 - _MIN_UNSHARED_FRACTION:
        expected_labels = compute_group_means(labels, position_codes)[position_codes]
        p_value = model.compute_p_value(labels, np.hstack([expected_labels, trend]))
    else:
        p_value = _test_class_across_positions(model, labels, trend, position_codes)
    return [CheckResult(_CHECK_NAME, note=note, finding=_make_finding(note, p_value))]


def _compute_shared_fraction(labels: Matrix, position_codes: NDArray[np.int64]) -> float:
    """Compute the adjusted R² of predicting the class indicators from the position."""
    residuals = labels - compute_group_means(labels, position_codes)[position_codes]
    residual_df = len(labels) - position_codes.max() - 1
    if residual_df < 1:
        return 0.0
    return float(1 - np.sum(residuals**2) / residual_df / labels.var(axis=0, ddof=1).sum())


def _has_fixed_stimulus_order(
    groups: GroupIndex, indices: NDArray[np.int64], position_codes: NDArray[np.int64]
) -> bool:
    """Return whether positions and stimuli coincide, so that the checks of stimuli cover the positions."""
    if "stimulus" not in groups.known_identities:
        return False
    pair_counts = pd.DataFrame(
        {"position": position_codes, "stimulus": groups["stimulus"][indices]}
    ).value_counts()
    return all(
        pair_counts.groupby(level).max().sum() >= _MIN_STIMULUS_PURITY * len(indices)
        for level in ("position", "stimulus")
    )


def _make_trend_design(positions: NDArray[np.int64]) -> Matrix:
    """Model slow changes by polynomials, and habituation by a logarithm, with 4 positions per column."""
    times = 2 * positions / max(int(positions.max()), 1) - 1
    polynomials = np.polynomial.legendre.legvander(times, _MAX_TREND_DEGREE)
    design = np.column_stack([times, np.log1p(positions), polynomials[:, 2:]])
    return design[:, : max(len(np.unique(positions)) // 4, 1)]


def _has_shared_effect(
    model: LinearModel, design: Matrix, labels: Matrix, sequence_codes: NDArray[np.int64]
) -> bool:
    """Test whether ``design`` affects the features within classes, in the same way in all sequences.

    Drift that is specific to each subject passes the first test, which assumes independent trials. The
    second test flips the sign of each subject's effect, which removes only an effect that they share.
    """
    if model.compute_p_value(design, labels) > _TREND_ALPHA:
        return False
    codes = sequence_codes % _MAX_FLIPPED_GROUPS
    effects = np.hstack(
        [
            make_indicator_matrix(codes, weights=column) @ model.centered
            for column in model.make_basis(design, labels).T
        ]
    )
    products = effects @ effects.T
    signs = np.random.default_rng(0).choice([-1, 1], (_N_SIGN_FLIPS, len(products)))
    null_statistics = np.sum(signs @ products * signs, axis=1)
    # Only larger values count, so that with few subjects the most extreme outcome is significant.
    return bool(np.mean(null_statistics > products.sum() * (1 + 1e-9)) <= _TREND_ALPHA)


def _test_class_across_positions(
    model: LinearModel, labels: Matrix, trend: Matrix, position_codes: NDArray[np.int64]
) -> float:
    """Test for a class effect beyond the trend, with positions as the samples instead of trials."""
    counts = np.bincount(position_codes)
    is_common = counts >= counts.max() / 2  # The means of rare positions are too noisy.
    features, class_fractions, position_trend = (
        compute_group_means(values, position_codes)[is_common] for values in (model.centered, labels, trend)
    )
    position_model = LinearModel(features, np.zeros(len(features), dtype=np.int64))
    return position_model.compute_p_value(class_fractions, position_trend)


def _make_finding(note: str, adjusted_p_value: float) -> Finding:
    """Report the shared sequence, which is serious unless a class effect remains after the adjustment."""
    observation = (
        f"The recordings share a sequence of classes ({note}), and the features change with the position."
    )
    hint = "Randomise the sequence for each subject; no split removes a shared sequence."
    if adjusted_p_value <= CLASS_EFFECT_ALPHA:
        consequence = "The classes still differ after adjusting for it, but it may raise the score."
        message = f"{observation} {consequence} {hint}"
        return Finding("confound", "warning", message, code="class_effect_beyond_sequence")
    message = (
        f"{observation} After adjusting for it, they show no clear class effect "
        f"(p = {adjusted_p_value:.2f}). {hint}"
    )
    return make_confound_finding(
        "serious",
        message,
        code="label_confounded_with_sequence",
        confound="a trial's position in the shared sequence",
    )
