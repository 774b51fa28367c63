"""What the verdict says does work if the cross-subject score is at chance."""

import numpy as np
import pytest
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table

import eegfold
from eegfold.diagnostics import follow_up
from eegfold.results.verdict import format_verdict

WITHIN, ALIGNED = "does work within subjects", "does work with unsupervised alignment"


def run_table(table, **settings):
    options = {"models": "lda", "protocols": "subject", "jobs": 1, "progress": False}
    return eegfold.run(table, settings={"explain.importance": False, **settings}, **options)


def make_subject_specific_table():
    """Plant an effect whose direction is different in each subject."""
    table = make_feature_table(n_trials=20, n_windows=1, trial=0)
    directions = np.eye(len(FEATURE_NAMES))[table["subject"]]
    table[FEATURE_NAMES] += 4 * directions * (table["label"] == "class1").to_numpy()[:, None] - 2 * directions
    return table


def test_subject_specific_effect_is_reported_within_subjects_only():
    results = run_table(make_subject_specific_table())
    assert "not clearly above chance" in results.verdict or "below chance" in results.verdict
    assert WITHIN in results.verdict
    assert ALIGNED not in results.verdict
    [task] = results.record.tasks
    assert task.follow_up_scores[0].p_value == pytest.approx(2 / 250)
    assert WITHIN not in format_verdict(task.model_copy(update={"blocking_reasons": ("A confound.",)}))


def test_slow_permutation_test_is_replaced_by_the_interval(monkeypatch):
    monkeypatch.setattr(follow_up, "_MAX_REASSIGNMENT_SECONDS", -1)
    results = run_table(make_subject_specific_table())
    within, aligned = results.record.tasks[0].follow_up_scores
    assert (within.is_permuted, within.is_confirmed, aligned.is_confirmed) == (False, True, False)
    assert within.p_value == pytest.approx(2 * 0.001)


def test_effect_behind_subject_offsets_is_reported_with_alignment():
    table = make_feature_table(n_subjects=10, n_windows=1, effect=2.5, trial=0, subject=300)
    results = run_table(table)
    assert results.headline.ci_low <= 0.5
    assert ALIGNED in results.verdict
    assert not run_table(table, **{"statistics.follow_up": False}).record.tasks[0].follow_up_scores


def test_null_data_gets_no_claim():
    results = run_table(make_feature_table(n_trials=20, n_windows=1))
    assert [score.is_confirmed for score in results.record.tasks[0].follow_up_scores] == [False, False]
    assert "does work" not in results.verdict


def test_clear_headline_has_no_follow_up():
    results = run_table(make_feature_table(n_subjects=12, n_windows=1, effect=8, subject=0))
    assert not results.record.tasks[0].follow_up_scores


def test_verdict_names_the_model_that_leakage_inflates_most():
    table = make_feature_table(n_windows=8, trial=3)
    settings = {"models.headline": "lda", "explain.importance": False, "audit.enabled": False}
    results = eegfold.run(
        table, models="lda,knn", protocols="shuffled,trial", settings=settings, jobs=1, progress=False
    )
    inflated = results.headline.inflated_comparison
    assert (inflated.model, inflated.leaky_value) == ("knn", pytest.approx(1, abs=0.02))
    assert "The gap is largest for knn" in results.verdict
