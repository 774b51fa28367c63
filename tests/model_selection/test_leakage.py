"""Experimental designs in which a protocol that appears strict still leaks."""

import numpy as np
import pytest
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table

import eegfold


def add_group_offsets(table, group_codes, scale=3):
    """Add a random offset to the features of each group, so that a model can identify the group."""
    offsets = np.random.default_rng(1).normal(size=(group_codes.max() + 1, len(FEATURE_NAMES)))
    table[FEATURE_NAMES] += scale * offsets[group_codes]
    return table


def find_leakage_free_protocols(table):
    inspection = eegfold.inspect(table)
    return set(inspection.protocols) - set(inspection.leaky)


@pytest.mark.parametrize("dropped_columns", [[], ["start", "stop"]])
def test_runs_of_one_label_become_blocks(dropped_columns):
    table = make_feature_table(n_subjects=1, n_trials=96)
    runs = table["trial"] // 6
    table = add_group_offsets(table.assign(label=runs % 2), runs).drop(columns=dropped_columns)
    results = eegfold.run(table, models="knn")
    assert results.ladder().loc["trial", "knn"] > 0.9
    assert results.get_task().get_protocol("trial").leaks == ("block",)
    assert results.get_task().counts["block"] == 16
    assert results.headline.ci_low < 0.5
    assert any(finding.code == "label_runs_as_blocks" for finding in results.findings)


def test_random_order_and_table_sorted_by_class_are_not_block_designs():
    for seed in range(20):
        table = make_feature_table(n_subjects=2, n_trials=40, n_windows=1, seed=seed)
        assert "trial" in find_leakage_free_protocols(table)
    table = make_feature_table(n_subjects=1, n_trials=60).drop(columns=["start", "stop"])
    assert "trial" in find_leakage_free_protocols(table.assign(label=table["trial"] // 20))


def test_block_numbers_that_restart_per_recording_are_distinguished():
    table = make_feature_table(n_subjects=1, n_trials=48).drop(columns=["start", "stop"])
    table = table.assign(recording=table["trial"] // 12, block=table["trial"] // 6 % 2)
    table["label"] = (table["block"] + table["recording"]) % 2
    assert find_leakage_free_protocols(table) == {"block", "recording"}


def test_class_with_its_own_recordings_requires_holding_out_recordings():
    table = make_feature_table(n_subjects=1, n_trials=48)
    table["recording"] = table["trial"] // 12
    table.loc[table["recording"] % 2 == 0, "label"] = "rest"
    assert find_leakage_free_protocols(table) == {"recording"}


def test_ratings_that_mostly_follow_the_stimulus_require_holding_out_stimuli():
    table = make_feature_table(n_subjects=10, labels="stimulus")
    is_flipped = (np.random.default_rng(0).random(120) < 0.15).repeat(4)
    table["label"] = (table["label"] == "class1") ^ is_flipped
    leakage_free = find_leakage_free_protocols(table)
    assert {"stimulus", "subject-stimulus"} <= leakage_free
    assert not {"trial", "subject"} & leakage_free


def test_partly_missing_identity_does_not_disable_a_protocol():
    table = make_feature_table(labels="stimulus").astype({"subject": float, "stimulus": float})
    table.loc[:3, "stimulus"] = np.nan
    leakage_free = find_leakage_free_protocols(table)
    assert "subject-stimulus" in leakage_free
    assert "subject" not in leakage_free
    table.loc[:3, "subject"] = np.nan
    with pytest.raises(eegfold.InputError, match="subject is missing for 4 of 288"):
        eegfold.run(table)


def test_few_shot_trials_do_not_leak_subject_specific_stimuli():
    table = make_feature_table(n_subjects=8, n_trials=48)
    stimulus_within_subject = np.random.default_rng(0).permutation(48)[table["trial"]] % 8
    table = table.assign(
        stimulus=table["subject"] * 8 + stimulus_within_subject, label=stimulus_within_subject % 2
    )
    table = add_group_offsets(table, table["stimulus"])
    options = {"protocols": "subject", "calibration": "few-shot", "settings": {"transfer.shots": 3}}
    assert eegfold.run(table, models="knn", **options).headline.ci_low < 0.5


def test_protocol_that_would_test_one_class_is_skipped():
    table = make_feature_table(n_subjects=1, n_trials=4)
    assert "one class" in eegfold.inspect(table.assign(label=table["trial"] > 0)).unsupported["chronological"]


@pytest.mark.parametrize("n_windows", [1, 4])
def test_one_trial_per_subject_makes_the_subject_a_label_level(n_windows):
    table = make_feature_table(n_subjects=30, n_trials=1, n_windows=n_windows, labels="subject", effect=8)
    results = eegfold.run(table, models="lda")
    assert results.tests["unit"].tolist() == ["subject"]
    assert results.tests["p"].item() < 0.01
    with pytest.raises(eegfold.InputError, match="each subject has one label"):
        eegfold.run(table, models="lda", calibration="unlabelled")


def test_one_recording_per_class_has_no_chronological_order():
    table = make_feature_table(n_trials=2)
    with pytest.raises(eegfold.InputError, match="order of the recordings is not known"):
        eegfold.run(table.assign(recording=table["label"]), models="lda", calibration="causal")


def test_one_of_many_classes_with_its_own_blocks_is_a_warning_and_not_a_leak():
    table = make_feature_table(n_subjects=1, n_trials=120, n_classes=5, n_windows=2)
    table["block"] = table["trial"] // 10
    table.loc[table["block"] % 6 == 0, "label"] = "neutral"
    results = eegfold.run(table, models="lda", protocols="trial")
    assert not results.get_task().get_protocol("trial").leaks
    warnings = [finding.message for finding in results.findings if finding.severity == "warning"]
    assert any("only 'neutral'" in message for message in warnings)
