"""ERPs reconstructed from overlapping windows, compared with MNE."""

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.explanation_tables import explain_table, make_table

from eegfold.config.features import WindowSettings
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.explanation.erp import compute_class_erps, find_erp_incompatibility

SETTINGS = WindowSettings(kind="long", tmin=-0.2)
TRIALS = np.random.default_rng(0).normal(5, 1, size=(6, 2, 100))
"""Six trials with two channels and one second at 100 Hz."""


def make_windows(subjects="aaaabb", rejected=()):
    """Cut 0.3 s windows every 0.1 s, except for the (trial, offset) pairs in ``rejected``."""
    pairs = [(trial, offset) for trial in range(6) for offset in range(0, 71, 10)]
    pairs = [pair for pair in pairs if pair not in rejected]
    trials, offsets = np.transpose(pairs)
    metadata = pd.DataFrame(
        {"trial": trials, "start": 7.3 * trials + offsets / 100, "label": "x", "recording": "r"}
    )
    metadata["subject"] = [subjects[trial] for trial in trials]
    return Windows(
        features=np.zeros((len(pairs), 1), np.float32),
        rows=normalize_metadata(metadata),
        columns=pd.DataFrame(),
        signals=np.array(
            [TRIALS[trial, :, offset : offset + 30] for trial, offset in pairs], dtype=np.float32
        ),
        channels=("Cz", "Pz"),
        sfreq=100.0,
        offsets=offsets,
    )


def compute_evoked(trial_indices):
    info = mne.create_info(["Cz", "Pz"], 100, "eeg")
    epochs = mne.EpochsArray(TRIALS[trial_indices], info, tmin=-0.2, baseline=(None, -0.01), verbose="error")
    return epochs.average()


def test_erp_matches_mne_grand_average():
    windows = make_windows(rejected=[(0, 30), (4, 10)])
    assert find_erp_incompatibility(windows, SETTINGS) is None
    table = compute_class_erps(windows, SETTINGS)
    first, second = compute_evoked([0, 1, 2, 3]), compute_evoked([4, 5])
    np.testing.assert_allclose(
        table["microvolts"], mne.grand_average([first, second]).data.ravel(), atol=1e-5
    )
    np.testing.assert_allclose(
        table["standard_error"], np.abs(first.data - second.data).ravel() / 2, atol=1e-5
    )
    np.testing.assert_allclose(table["time"][:100], first.times, atol=1e-9)
    assert table[["trials", "unit", "units"]].iloc[0].tolist() == [6, "subject", 2]


def test_trial_with_rejected_first_window_stays_aligned():
    table = compute_class_erps(make_windows("aaaaaa", rejected=[(2, 0)]), SETTINGS)
    erp = table["microvolts"].to_numpy().reshape(2, 100)
    baselines = TRIALS[:, :, :20].mean(axis=2, keepdims=True)
    baselines[2] = TRIALS[2, :, 10:20].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(erp[:, 10:], (TRIALS - baselines).mean(axis=0)[:, 10:], atol=1e-5)


def test_shorter_trial_contributes_only_its_available_samples():
    table = compute_class_erps(make_windows("aaaaaa", rejected=[(2, 70)]), SETTINGS)
    erp = table["microvolts"].to_numpy().reshape(2, 100)
    np.testing.assert_allclose(erp[:, :90], compute_evoked(slice(None)).data[:, :90], atol=1e-5)
    np.testing.assert_allclose(erp[:, 90:], compute_evoked([0, 1, 3, 4, 5]).data[:, 90:], atol=1e-5)


@pytest.mark.parametrize("settings", [WindowSettings(kind="continuous", tmin=0), WindowSettings()])
def test_erp_requires_known_event_onset(settings):
    assert "event" in find_erp_incompatibility(make_windows(), settings)


def test_feature_table_gives_finding_instead_of_erp():
    result = explain_table(make_table(), settings={"explain.erp": True})
    assert "erp" not in result.tables
    [finding] = result.findings
    assert (finding.severity, finding.code) == ("info", "erp_unavailable")
    assert "only features" in finding.message
