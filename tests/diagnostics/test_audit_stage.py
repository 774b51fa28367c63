"""The audit as a stage of ``eegfold.run``, including the stimulus probe."""

from functools import cache

import pytest
from helpers.audit_tables import join_messages, make_table

import eegfold
from eegfold.config.loader import build_study
from eegfold.diagnostics.analysis import CHECKS
from eegfold.execution.extraction.windows import extract_windows
from eegfold.features.defaults import resolve_study_defaults
from eegfold.report.charts.style import render_svg, use_report_style
from eegfold.report.sections.audit import build_section


@cache
def simulate_windows(**options):
    recordings = eegfold.Simulation(subjects=5, trials_per_class=12, classes=2, **options).make_recordings()
    study = build_study(overrides={"cleaning.enabled": False, "compute.jobs": 1})
    study, _ = resolve_study_defaults(recordings, study)
    return extract_windows(recordings, study)


def run_study(windows, models="lda", **options):
    """Run eegfold, and assert that no check of the audit raised an exception."""
    results = eegfold.run(windows, models=models, jobs=1, progress=False, **options)
    assert not join_messages(results.findings, "audit")
    return results


@pytest.mark.parametrize("label_level", ["stimulus", "trial", "subject"])
def test_valid_simulated_study_has_no_serious_finding(label_level):
    results = run_study(simulate_windows(labels=label_level))
    assert "serious" not in {finding.severity for finding in results.findings}
    assert "nothing found" in set(results.analyses["audit"]["outcome"])


def test_probe_runs_by_default_and_report_explains_gap():
    results = run_study(simulate_windows(effect=0), protocols="subject,subject-stimulus")
    known_score, held_out_score = results.analyses["stimulus_probe"]["value"]
    assert known_score > 0.85
    assert held_out_score < 0.65
    assert "recognising the stimulus" in join_messages(results.findings, "stimulus", "warning")
    assert "trial's stimulus" in join_messages(results.findings, "fingerprint")
    assert set(results.scores["model"]) == {"lda"}
    with use_report_style():
        _, paragraph, chart, *_ = build_section(results).blocks
        gap = 100 * (known_score - held_out_score)
        assert f"{gap:.0f} points comes from recognising the stimulus" in paragraph.text
        assert f"{known_score:.1%}" in render_svg(chart.figure)


def test_probe_gap_is_serious_if_headline_uses_known_stimuli():
    findings = run_study(simulate_windows(effect=0), protocols="subject").findings
    assert join_messages(findings, "stimulus", "serious")


def test_class_effect_is_not_reported_as_stimulus_recognition():
    findings = run_study(simulate_windows(effect=2, stimulus_fingerprint=0), protocols="subject").findings
    assert "no clear sign" in join_messages(findings, "stimulus", "info")
    assert "trial's stimulus" not in join_messages(findings, "fingerprint")


@pytest.mark.parametrize("name", ["stimulus-probe", "renamed"])
def test_probe_scores_of_run_are_reused(name):
    models = "lda,stimulus-probe" if name == "stimulus-probe" else {"lda": "lda", name: "stimulus-probe"}
    results = run_study(simulate_windows(effect=0), models, protocols="subject,subject-stimulus", folds=3)
    assert list(results.analyses["stimulus_probe"]["value"]) == list(results.ladder()[name])
    assert results.headline.model == "lda"


def test_overlap_is_serious_only_under_headline_protocol():
    table = make_table(step=0.25)
    assert join_messages(run_study(table, protocols="shuffled").findings, "overlap", "serious")
    findings = run_study(table, protocols="shuffled,subject").findings
    assert {finding.severity for finding in findings if finding.kind == "overlap"} == {"info"}


def test_failing_check_is_reported_and_other_checks_run(monkeypatch):
    monkeypatch.setitem(CHECKS, "overlap", lambda context: 1 / 0)
    results = eegfold.run(make_table(), models="lda", protocols="subject", jobs=1, progress=False)
    assert "overlap failed" in join_messages(results.findings, "audit", "warning")
    assert join_messages(results.findings, "fingerprint")


def test_audit_can_be_disabled():
    results = run_study(make_table(), protocols="subject", settings={"audit.enabled": False})
    assert not join_messages(results.findings, "fingerprint")
    assert build_section(results) is None
