"""Complete runs on public recordings."""

import pytest

import eegfold


def get_window_accuracy(results, model):
    scores = results.scores.set_index(["metric", "level", "model"]).sort_index()
    return scores.loc[("accuracy", "window", model), "value"].item()


def test_faced_preset_reproduces_the_papers_accuracy(real_data):
    results = eegfold.run(real_data / "faced", preset="faced", protocols="subject", models="logreg,knn")
    assert get_window_accuracy(results, "logreg") == pytest.approx(0.179, abs=0.005)
    assert get_window_accuracy(results, "knn") == pytest.approx(0.130, abs=0.005)
    assert results.scores["leaky"].all()


def test_muse_recordings_with_duplicates_and_overlap_score_above_chance(real_data):
    source = {"pattern": "{subject}/{session}/*.csv", "events": "1=house,2=face"}
    results = eegfold.run(real_data / "muse-n170", **source, models="lda", protocols="within-trial")
    assert results.record.channels == ("TP9", "AF7", "AF8", "TP10")
    assert {"duplicate", "overlap"} <= {finding.kind for finding in results.findings}
    assert results.headline.ci_low > 0.5


def test_eye_state_runs_to_a_report(real_data, tmp_path):
    results = eegfold.run(real_data / "eye-state", tmp_path, sfreq=128, label="class", models="lda")
    assert "P7" in results.record.channels
    assert results.get_task().get_protocol("shuffled").leaks
    assert "EEG classification report" in (tmp_path / "report.html").read_text("utf-8")
