"""The checks for fingerprints, design confounds, artifacts and signal quality."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.audit_tables import add_class_effect, audit_by_subject, join_messages, load_windows, make_table
from scipy.stats import chi2_contingency
from sklearn.model_selection import GroupKFold

from eegfold.containers.quality import BadChannel, RecordingQuality
from eegfold.diagnostics.association import compute_predictability, is_associated
from eegfold.diagnostics.external_splits import audit


def audit_by_trial(table):
    return audit(table, GroupKFold(4), groups="trial")


@pytest.mark.parametrize("seed", range(12))
def test_valid_study_has_only_info_findings(seed):
    table = make_table(n_subjects=2 + seed % 5, effect=seed % 3, seed=seed)
    assert {finding.severity for finding in audit_by_subject(table) + audit_by_trial(table)} <= {"info"}


def test_fingerprints_are_reported_only_if_present():
    findings = audit_by_subject(make_table())
    assert {"subject_fingerprint", "trial_fingerprint"} <= {finding.code for finding in findings}
    assert "window's subject" in join_messages(findings, "fingerprint")
    assert "window's trial" in join_messages(findings, "fingerprint")
    assert not join_messages(audit_by_subject(make_table(fingerprint_scale=0, effect=3)), "fingerprint")


def test_class_order_shared_by_all_subjects_is_serious():
    findings = audit_by_subject(make_table(labels=lambda subject, trial: trial >= 12))
    assert "time in the recording predicts the label with 100%" in join_messages(
        findings, "confound", "serious"
    )


def test_counterbalanced_class_runs_are_serious_only_within_recordings():
    table = make_table(labels=lambda subject, trial: (trial >= 12) ^ (subject % 2))
    assert "Hold out whole blocks" in join_messages(audit_by_trial(table), "confound", "serious")
    assert {finding.severity for finding in audit_by_subject(table)} == {"info"}


def test_block_order_is_detected_without_times():
    table = make_table(n_subjects=10, labels=lambda subject, trial: trial >= 12).drop(
        columns=["start", "stop"]
    )
    findings = audit_by_subject(table.assign(block=table["trial"] // 12))
    assert "block number predicts" in join_messages(findings, "confound", "serious")


def test_one_class_per_recording_is_serious_unless_recordings_are_held_out():
    table = make_table(labels=lambda subject, trial: trial % 2)
    table["recording"] = table["subject"].astype(str) + table["label"]
    assert "within each recording" in join_messages(audit_by_trial(table), "confound", "serious")
    assert not join_messages(audit_by_subject(table), "confound", "serious")


def test_class_proportions_that_differ_by_subject_are_serious():
    table = make_table(labels=lambda subject, trial: (trial % 8 == 0) ^ (subject % 2))
    assert "the subject predicts the label" in join_messages(audit_by_trial(table), "confound", "serious")


@pytest.mark.parametrize("identity", ["stimulus", "recording"])
def test_single_group_per_class_is_serious(identity):
    table = make_table(n_subjects=1)
    findings = audit_by_trial(table.assign(**{identity: table["label"] + "-1"}))
    assert f"has a single {identity}" in join_messages(findings, "confound", "serious")


def test_recording_quality_correlated_with_class_is_reported():
    table = make_table(n_subjects=20, n_trials=4, labels=lambda subject, trial: subject % 2)

    def audit_with_quality(**second_class_fields):
        qualities = [
            RecordingQuality(recording=str(index), n_windows=99, spectrum_before=[0] * 64)
            for index in range(20)
        ]
        qualities[1::2] = [quality.model_copy(update=second_class_fields) for quality in qualities[1::2]]
        findings = audit(replace(load_windows(table), quality=qualities), table["subject"])
        return join_messages(findings, "confound", "warning")

    line_noise_spectrum = [20 if frequency == 50 else 0 for frequency in range(1, 65)]
    assert "cleaning losses predicts" in audit_with_quality(n_rejected_windows=30)
    assert "line noise predicts" in audit_with_quality(spectrum_before=line_noise_spectrum)
    assert not audit_with_quality()


def test_eye_channels_are_serious_only_if_they_explain_the_score():
    eye_effect_only = audit_by_subject(add_class_effect(make_table(effect=0), "Fp", 2))
    assert "Eye channels" in join_messages(eye_effect_only, "confound", "serious")
    weak_eye_effect = audit_by_subject(add_class_effect(make_table(effect=4), "Fp", 0.7))
    assert not join_messages(weak_eye_effect, "confound")


def test_eye_channel_hint_omits_ica_for_feature_table():
    findings = audit_by_subject(add_class_effect(make_table(effect=0), "Fp", 2))
    assert "ica" not in join_messages(findings, "confound")


def test_eye_channels_are_not_reported_for_an_effect_at_every_channel():
    assert not join_messages(audit_by_subject(add_class_effect(make_table(effect=0), "_", 3)), "confound")


def test_eye_channels_are_info_if_other_channels_score_as_well():
    table = add_class_effect(add_class_effect(make_table(effect=0), "Fp1", 3), "C3", 3)
    findings = audit_by_subject(table)
    assert "The score does not depend on it" in join_messages(findings, "confound", "info")
    assert not join_messages(findings, "confound", "warning")


@pytest.mark.parametrize(
    ("edges", "expected"), [([55, 90], "above the filter edge"), ([45, 55], "line noise")]
)
def test_predictive_stopband_or_line_noise_band_is_serious(edges, expected):
    settings = {"features.bands": {"gamma": edges}, "cleaning.lowpass": 50}
    table = add_class_effect(make_table(effect=0), "gamma", 2)
    assert expected in join_messages(audit_by_subject(table, settings=settings), "band", "serious")
    assert not join_messages(audit_by_subject(make_table(effect=2), settings=settings), "band")


def test_uncorrected_signal_faults_are_reported():
    bad_channels = [
        BadChannel(name="C3", reason="flat", action="unchanged"),
        BadChannel(name="C4", reason="flat", action="copied", source_channel="P4"),
        BadChannel(name="P3", reason="flat", action="interpolated"),
    ]
    qualities = [
        RecordingQuality(recording="0", n_windows=9, bad_channels=bad_channels),
        RecordingQuality(recording="1", duration=60, bad_duration=60),
    ]
    findings = audit(replace(load_windows(make_table()), quality=qualities), GroupKFold(3), groups="subject")
    assert [name in join_messages(findings, "channels") for name in ("C3", "C4", "P3")] == [True, True, False]
    assert "1 recording (1)" in join_messages(findings, "trials")


@pytest.mark.parametrize("agreement", [0.5, 0.53, 0.7, 0.9])
def test_association_agrees_with_chi_squared_test(agreement):
    categories = np.arange(400) % 2
    labels = np.where(np.arange(400) < 400 * agreement, categories, 1 - categories)
    p_value = chi2_contingency(np.histogram2d(categories, labels, 2)[0]).pvalue
    assert is_associated(categories, labels) == (p_value < 0.001)
    assert compute_predictability(categories, labels) == pytest.approx(agreement, abs=0.03)
