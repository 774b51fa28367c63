"""Adjustment for covariates, on simulated subjects whose label and EEG both depend on their age."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

import eegfold
from eegfold.config.study import Study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.model_selection.covariate_basis import CovariateRegression
from eegfold.results.conclusion import draw_conclusion
from eegfold.results.storage import load_results
from eegfold.targets.covariates import attach_covariates
from eegfold.utils.errors import InputError

OPTIONS = {"protocols": "subject", "jobs": 1, "progress": False}
QUICK_SETTINGS = {"audit.enabled": False, "statistics.follow_up": False}


def make_table(effect=0.0, n_subjects=120, *, is_regression=False):
    rng = np.random.default_rng(0)
    age, noise = rng.normal(size=(2, n_subjects))
    outcomes = 1.5 * age + noise
    features = rng.normal(size=(n_subjects, 6))
    features[:, :3] += 3 * age[:, None]
    features[:, 3:] += effect * (noise if is_regression else outcomes > 0)[:, None]
    table = pd.DataFrame(features).add_prefix("f")
    table = table.assign(subject=table.index, Age=50 + 10 * age, sex=rng.choice(["f", "m"], n_subjects))
    return table.assign(**{"y": outcomes} if is_regression else {"label": np.where(outcomes > 0, "a", "b")})


def run_adjusted(source, out=None, **options):
    results = eegfold.run(
        source, out, **{"covariates": "age,sex", "settings": QUICK_SETTINGS} | OPTIONS | options
    )
    assert not results.failed
    return results


@pytest.mark.parametrize(("model", "target"), [("auto", None), ("ridge", "y")])
def test_only_an_effect_beyond_the_covariates_is_claimed(model, target):
    null, planted = (
        run_adjusted(
            make_table(effect, is_regression=bool(target)), models=model, target=target
        ).record.tasks[0]
        for effect in (0, 2)
    )
    assert draw_conclusion(null) in ("unclear", "below_chance")
    assert [score.predictors for score in null.unadjusted_scores] == ["covariates", "eeg"]
    assert all(score.ci_low > score.chance for score in null.unadjusted_scores)
    assert draw_conclusion(planted) == "above_chance"


def test_tree_gains_nothing_from_discrete_features_that_regression_contaminates():
    table = make_table(n_subjects=600)
    features = table.filter(regex=r"f\d") > 1
    results = run_adjusted(table.assign(**features.astype(float)), models=DecisionTreeClassifier(max_depth=4))
    assert results.record.tasks[0].headline.value == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("model", ["auto", "csp"])
def test_models_on_signals_are_adjusted(model):
    rng = np.random.default_rng(1)
    is_female = np.arange(80) % 2 == 0
    labels = is_female ^ (np.arange(80) % 5 == 0)
    signals = 10 * rng.normal(size=(80, 3, 128))
    signals[is_female, 0] *= 4
    rows = {"subject": np.arange(80), "label": labels, "sex": np.where(is_female, "F", "M")}
    options = {"rows": rows, "sfreq": 128, "channels": ["C3", "Cz", "C4"], "clean": False, "folds": 2}
    options |= {"permutations": 19}
    null = run_adjusted(signals, covariates="sex", models=model, **options).record.tasks[0]
    assert draw_conclusion(null) in ("unclear", "below_chance")
    assert null.unadjusted_scores[0].value == pytest.approx(0.8)
    signals[labels, 1] *= 2
    assert (
        run_adjusted(signals, covariates="sex", models=model, **options).record.tasks[0].headline.value > 0.8
    )


@pytest.mark.parametrize("covariate", ["age", "latency"])
def test_effect_of_three_stimulus_classes_survives_adjustment(covariate):
    rng = np.random.default_rng(3)
    subjects, stimuli = np.divmod(np.arange(6 * 24), 24)
    rows = {"subject": subjects, "stimulus": stimuli, "trial": stimuli, "label": stimuli % 3}
    rows |= {"age": 20.1 + subjects, "latency": rng.normal(stimuli % 3 / 2)}
    features = rng.normal(4 * np.eye(3)[stimuli % 3] + rows[covariate][:, None])
    options = {"rows": rows, "models": "lda", "protocols": "subject-stimulus", "folds": 2}
    task = run_adjusted(features, covariates=covariate, **options).record.tasks[0]
    assert draw_conclusion(task) == "above_chance"


def test_search_with_auc_is_adjusted():
    results = run_adjusted(
        make_table(), models="lda", folds=3, metric="roc_auc", search={"models.balanced": [True, False]}
    )
    assert draw_conclusion(results.record.tasks[0]) in ("unclear", "below_chance")


def test_report_describes_the_adjustment_of_a_table_with_decimal_commas(tmp_path):
    table = make_table(effect=2)
    table.loc[0, "Age"] = np.nan
    table.to_csv(tmp_path / "features.csv", sep=";", decimal=",", index=False)
    run_adjusted(tmp_path / "features.csv", tmp_path / "out", models="lda", settings={})
    results = load_results(tmp_path / "out")
    assert results.record.n_features == 6
    assert [item.code for item in results.findings if item.severity != "info"] == ["covariate_missing"]
    assert results.record.tasks[0].counts["subject"] == 119
    assert "adjusted for Age, sex" in results.verdict
    assert "the EEG adds" in results.verdict
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "The covariates alone" in page
    assert "The analysis was adjusted for Age and sex" in page


def test_audit_names_the_option():
    table = make_table()
    rows = table[["subject", "label", "Age"]]
    settings = {"evaluation.strata": "none"}
    results = eegfold.run(
        table.filter(regex=r"f\d").to_numpy(), rows=rows, models="lda", settings=settings, **OPTIONS
    )
    [finding] = [item for item in results.findings if item.details.get("column") == "Age"]
    assert "covariates=" in finding.message


def test_covariates_are_parsed_as_typed():
    metadata = pd.DataFrame(
        {"AGE": ["20,5", " 31", "NA", "40", "7"], "sex": ["F", "f ", "m", "M", "n/a"], "label": "a"}
    )
    windows = Windows(np.zeros((5, 1), np.float32), normalize_metadata(metadata), pd.DataFrame())
    windows, [finding] = attach_covariates(windows, Study(evaluation={"covariates": "age, Sex"}))
    assert windows.covariates.to_dict("list") == {"AGE": [20.5, 31, 40], "sex": ["f", "f", "m"]}
    assert finding.code == "covariate_missing"


def test_regression_matches_least_squares_and_averages_over_an_unseen_level():
    rng = np.random.default_rng(2)
    covariates = pd.DataFrame(
        {"age": rng.integers(-4, 5, 201) / 4, "site": pd.Categorical([*"ab" * 100, "c"])}
    )
    values = rng.normal(size=(200, 2)) + covariates["age"].to_numpy()[:200, None] ** 2
    effects = CovariateRegression.from_training_rows(covariates[:200], values).predict_effects(covariates)
    design = np.column_stack([np.vander(covariates["age"], 4), [0, 1] * 100 + [0.5]])
    expected = LinearRegression().fit(design[:200], values).predict(design) - values.mean(axis=0)
    np.testing.assert_allclose(effects, expected, atol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "label"}, "defines what is predicted"),
        ({"covariates": "group"}, "determined by group"),
        ({"covariates": "score"}, "determined by score"),
        ({"covariates": "agee"}, "agee"),
        ({"covariates": "years"}, r"also 90\+"),
        ({"metric": "accuracy"}, "cannot be adjusted"),
    ],
)
def test_invalid_covariates_are_refused(options, message):
    table = make_table()
    rows = table[["subject", "label", "Age"]].assign(
        group=table["label"].map({"a": "x", "b": "y"}),
        score=table["Age"] + 100 * (table["label"] == "a"),
        years=["90+", *table["Age"][1:].astype(str)],
    )
    with pytest.raises(InputError, match=message):
        run_adjusted(table.filter(regex=r"f\d").to_numpy(), rows=rows, models="lda", **options)


def test_train_refuses_covariates():
    with pytest.raises(InputError, match="train cannot adjust"):
        eegfold.train(make_table(), covariates="age")
