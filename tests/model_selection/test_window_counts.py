"""Matching the number of windows per trial across classes."""

import numpy as np
import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.schema import TARGET_COLUMN
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.model_selection.window_counts import equalize_window_counts

LABELS = np.arange(120) % 2
SUBJECTS = np.arange(120) // 20


def equalize(counts, settings=None, **trial_columns):
    """Return the metadata of the kept windows, and the findings."""
    trials = pd.DataFrame({"subject": SUBJECTS, "trial": np.arange(120), "label": LABELS} | trial_columns)
    rows = trials.loc[trials.index.repeat(counts)]
    rows["start"] = 100 * rows["trial"] + rows.groupby("trial").cumcount()
    windows = Windows(np.zeros((len(rows), 1), np.float32), normalize_metadata(rows), pd.DataFrame())
    windows, findings = equalize_window_counts(windows, Study.model_validate(settings or {}))
    return windows.rows, findings


def test_longer_class_keeps_its_first_windows():
    rows, [finding] = equalize(np.array([8, 2])[LABELS])
    assert (rows["start"] % 100).tolist() == [0, 1] * 120
    assert finding.details == {"identity": "trial", "n_excluded_windows": 360}


def test_class_dependent_rejection_is_matched_in_distribution():
    counts = np.random.default_rng(0).binomial(10, np.array([0.9, 0.6])[LABELS]).clip(1)
    rows, _ = equalize(counts)
    kept_counts = rows["trial"].value_counts(sort=False).to_numpy()
    assert sorted(kept_counts[LABELS == 0]) == sorted(kept_counts[LABELS == 1])
    assert kept_counts.sum() >= 1.95 * counts[LABELS == 1].sum()


def test_counterbalanced_durations_are_matched_within_subjects():
    rows, _ = equalize(np.array([8, 2])[LABELS ^ SUBJECTS % 2])
    assert len(rows) == 240


def test_counts_unrelated_to_class_are_kept():
    counts = np.random.default_rng(0).integers(2, 9, 120)
    rows, findings = equalize(counts)
    assert (len(rows), findings) == (counts.sum(), [])


def test_setting_disables_matching():
    rows, _ = equalize(np.array([8, 2])[LABELS], {"evaluation": {"equalize_windows": False}})
    assert len(rows) == 600


def test_recordings_are_matched_only_under_alignment():
    labels = np.arange(120) % 20 >= 15
    assert len(equalize(1, label=labels, recording=labels)[0]) == 120
    rows, _ = equalize(1, {"transfer": {"calibration": "unlabelled"}}, label=labels, recording=labels)
    assert rows.groupby(["subject", "label"]).size().tolist() == [5] * 12


def test_longer_class_keeps_the_offsets_that_rejection_left_in_the_other():
    trial = np.repeat(np.arange(120), np.array([6, 2])[LABELS])
    offsets = np.tile([0, 1, 2, 3, 4, 5, 2, 5], 60) * 128
    rows = normalize_metadata(pd.DataFrame({"trial": trial, "label": LABELS[trial]}))
    windows = Windows(np.zeros((len(rows), 1), np.float32), rows, pd.DataFrame(), offsets=offsets)
    assert equalize_window_counts(windows, Study())[0].offsets.tolist() == [256, 640] * 120


def test_counts_that_follow_a_continuous_target_are_matched_within_its_tertiles_too():
    rng = np.random.default_rng(0)
    targets = rng.uniform(2, 12, 120)
    tertiles = pd.qcut(targets, 3, labels=False)

    rows, [finding] = equalize(targets.astype(int), label=tertiles, **{TARGET_COLUMN: targets})
    assert abs(np.corrcoef(rows["trial"].value_counts(sort=False), targets)[0, 1]) < 0.2
    assert "depends on the target" in finding.message

    counts = rng.integers(2, 12, 120)
    rows, findings = equalize(counts, label=tertiles, **{TARGET_COLUMN: targets})
    assert (len(rows), findings) == (counts.sum(), [])


def test_counts_that_differ_between_subjects_are_not_reduced_to_the_minimum():
    ages = np.array([20.0, 30, 40, 50, 60, 70])[SUBJECTS]
    counts = np.array([9, 3, 10, 6, 4, 10])[SUBJECTS]
    rows, _ = equalize(counts, label=SUBJECTS // 2, **{TARGET_COLUMN: ages})
    assert len(rows) == 60 * 3 + 60 * 9
