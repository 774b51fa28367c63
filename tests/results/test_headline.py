import pandas as pd
import pytest
from helpers.report import make_results
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table

import eegfold
from eegfold.containers.findings import Finding
from eegfold.diagnostics import analysis
from eegfold.diagnostics.context import CheckResult
from eegfold.results.conclusion import attach_test
from eegfold.results.verdict import format_verdict


def test_named_models_give_the_score_of_nested_selection():
    results = eegfold.run(make_feature_table(effect=2), models="dummy,lda,knn,ridge", protocols="subject")
    headline, test = results.headline, results.tests.iloc[0]
    assert (headline.n_candidates, headline.n_comparisons) == (3, 0)
    assert headline.selected_model_value == results.ladder().loc["subject"].drop("dummy").max()
    assert (test["model"], test["observed"], test["method"]) == (headline.model, headline.value, "none")
    assert headline.p_value is None
    assert "nested selection among 3 models" in results._repr_html_()
    assert "no permutation test of this score. To get one, give permutations=1000" in results.verdict


def test_default_headline_is_auto_with_its_own_permutation_test():
    table = make_feature_table(n_windows=2, effect=4, subject=0)
    results = eegfold.run(table, protocols="subject:3", jobs=1, settings={"explain.importance": False})
    headline, test = results.headline, results.tests.iloc[0]
    assert (results.study.models.names, results.study.models.headline) == (("auto", "lda", "knn"), "auto")
    assert headline.value == test["observed"] == results.ladder()["auto"].item()
    assert (test["model"], test["permutations"], test["p"]) == ("auto", 1000, pytest.approx(1 / 1001))


def test_headline_is_fixed_in_advance_and_a_better_model_is_reported():
    table = make_feature_table(n_trials=30, n_windows=1, subject=0, trial=0)
    # The classes differ in variance, which no linear model can use.
    table.loc[table["label"] == "class1", FEATURE_NAMES] *= 4
    settings = {"explain.importance": False, "models.headline": "lda", "models.params.tree.max_depth": 6}
    results = eegfold.run(table, protocols="subject:3", jobs=1, settings=settings)
    headline, test = results.headline, results.tests.iloc[0]
    assert results.study.models.names == ("lda", "auto", "knn", "tree")
    assert (headline.model, headline.n_candidates, headline.n_comparisons) == ("lda", 1, 3)
    assert headline.value == test["observed"] == results.ladder()["lda"].item()
    assert (test["model"], test["permutations"], test["p"]) == ("lda", 1000, headline.p_value)
    [finding] = [finding for finding in results.findings if finding.code == "comparison_model_better"]
    assert finding.details["model"] == results.ladder().iloc[0].idxmax()
    assert results.study.models.headline == "lda"


def test_headline_setting_is_validated_and_never_ignored():
    table, options = make_feature_table(), {"models": "lda", "protocols": "subject"}
    for name, message in [("lad", "Did you mean 'lda'"), ("dummy", "not a baseline")]:
        with pytest.raises(eegfold.InputError, match=message):
            eegfold.run(table, **options, settings={"models.headline": name})
    results = eegfold.run(table, **options, settings={"models.headline": "knn"})
    assert "headline_model_replaced" in [finding.code for finding in results.findings]


@pytest.mark.parametrize(
    ("ci_low", "p_value", "expected_ci_low", "expected"),
    [
        (0.6, 0.01, 0.6, "p = 0.010), which is above chance"),
        (0.6, 0.0501, 0.5, "p = 0.051), which is not clearly above chance"),
        (0.4, 0.01, 0.4, "p = 0.010), so these data hold information"),
        (0.4, 0.3, 0.4, "p = 0.300), which is not clearly above chance"),
    ],
)
def test_verdict_agrees_with_ci_and_p_value(ci_low, p_value, expected_ci_low, expected):
    task = make_results(models=("lda",), protocols=("subject",)).get_task()
    headline = task.headline.model_copy(
        update={"value": 0.7, "ci_low": ci_low, "ci_high": 0.8, "chance": 0.5}
    )
    tests = pd.DataFrame([{"task": task.name, "headline": True, "p_adjusted": p_value}])
    headline = attach_test(headline, task.name, tests, [])
    assert headline.ci_low == expected_ci_low
    assert expected in format_verdict(task.model_copy(update={"headline": headline}))


@pytest.mark.parametrize("function", [eegfold.run, eegfold.train])
def test_blocking_finding_opens_the_verdict_of_run_and_train(function, monkeypatch):
    details = {"blocks_conclusion": True, "summary": "The device explains the class."}
    finding = Finding("confound", "serious", "Evidence.", code="device", details=details)
    monkeypatch.setattr(analysis, "CHECKS", {"devices": lambda _: [CheckResult("device", finding=finding)]})
    result = function(make_feature_table(effect=6), models="lda", protocols="subject", jobs=1)
    summary = getattr(result, "card", result)
    assert summary.verdict.startswith("The device explains the class. Under")
    assert "above chance" not in summary.verdict
    assert summary.findings[0].code == "device"


def test_baseline_model_gives_no_headline():
    results = eegfold.run(make_feature_table(), models="dummy", protocols="subject")
    assert results.headline is None
    assert results.verdict.startswith("There is no headline score, as dummy is only a baseline")


def test_goal_selects_the_headline_protocol():
    results = eegfold.run(make_feature_table(), models="lda", goal="chronological")
    assert results.headline.protocol == "chronological"
    assert results.headline.cross_subject_reference.value == results.ladder().loc["subject", "lda"]


@pytest.mark.parametrize(
    ("table", "options", "hint"),
    [
        (make_feature_table().drop(columns=["subject", "trial", "start", "stop"]), {}, "no trial is known"),
        (make_feature_table(labels="subject"), {"protocols": "trial"}, "Add subject to protocols="),
        (make_feature_table(n_subjects=2, labels="subject"), {}, "too few subjects"),
    ],
)
def test_verdict_opens_with_a_warning_if_every_protocol_leaks(table, options, hint):
    verdict = eegfold.run(table, models="lda", **options).verdict
    assert verdict.startswith("Every protocol in this run is leaky")
    assert hint in verdict


def test_ladder_rejects_an_unknown_task_or_calibration():
    results = eegfold.run(make_feature_table(), models="lda", protocols="subject")
    with pytest.raises(eegfold.InputError, match=r"Unknown task 'typo'\. Choose from: label\."):
        results.ladder("typo")
    with pytest.raises(eegfold.InputError, match=r"Unknown calibration 'causal'\. Choose from: none\."):
        results.ladder(calibration="causal")


@pytest.mark.parametrize(("n_trials", "expected"), [(1, None), (4, "trial")])
def test_protocol_with_the_same_groups_is_no_leakage_free_reference(n_trials, expected):
    table = make_feature_table(n_subjects=12, n_trials=n_trials)
    if n_trials == 1:
        table["label"] = table["subject"] % 2
    results = eegfold.run(table, models="lda", protocols="shuffled,trial,subject", jobs=1)
    reference = results.headline.leakage_free_reference
    assert (reference and reference.protocol) == expected
