"""The pages of ``predict(report=...)``."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table
from scipy.special import expit
from scipy.stats import binomtest

import eegfold
from eegfold.report.assessment.items import combine_class_items, estimate_fraction, find_outcomes

OPTIONS = {"jobs": 1, "progress": False}
TRAINING_OPTIONS = OPTIONS | {"models": "lda", "settings": {"audit.enabled": False}}
HOSTILE_NAME = "<script>[red]x\x1b[2J"


def make_table(seed=0, effect=6, **options):
    table = make_feature_table(
        n_trials=24, n_windows=2, labels="stimulus", effect=effect, seed=seed, stimulus=0.3, **options
    )
    return table.assign(label=table["label"].replace({"class0": "familiar", "class1": "unfamiliar"}))


def extract_text(path):
    body = Path(path).read_text("utf-8").partition("<body>")[2]
    return " ".join(unescape(re.sub("<[^>]+>", " ", body)).split())


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.eegfold"
    eegfold.train(make_table(n_subjects=8), path, **TRAINING_OPTIONS)
    return path


def test_each_person_gets_a_page_with_only_their_items(model_path, tmp_path):
    table = make_table(seed=1, n_subjects=3).drop(columns="label")
    table["domain"] = np.where(table["stimulus"] < 12, "algebra", "geometry")
    table["stimulus"] = "item " + table["subject"].astype(str) + "." + table["stimulus"].astype(str)
    table["subject"] = table["subject"].map({0: "Ann Lee", 1: "../Ann/Lee", 2: "Bob"})
    predictions = eegfold.predict(model_path, table, report=tmp_path / "page.html", **OPTIONS)
    assert sorted(predictions.report_paths) == sorted(tmp_path.iterdir())
    assert len(predictions.report_paths) == 3

    text = extract_text(tmp_path / "page-Bob.html")
    assert not re.search(r"Ann|item [01]\.|Do not use", text)
    assert "On new people and new items" in text
    trials = predictions.trials.query("subject == 'Bob'")
    for trial in trials.itertuples():
        percent, decision = re.search(rf"{trial.stimulus} [<>]?(\d+)% (\w+)", text).groups()
        assert (int(percent), decision) == (pytest.approx(100 * trial.score_familiar, abs=1), trial.decision)
    is_algebra = trials["stimulus"].astype(str).str.rpartition(".")[2].astype(int) < 12
    assert f"algebra {trials['score_familiar'][is_algebra].mean():.0%} familiar 95% CI" in text


def test_page_of_a_model_without_skill_says_so_first(tmp_path):
    model = eegfold.train(make_table(effect=0), **TRAINING_OPTIONS)
    eegfold.predict(model, make_table(seed=1, effect=0, n_subjects=1), report=tmp_path / "p.html", **OPTIONS)
    text = extract_text(tmp_path / "p.html")
    assert text.startswith("EEG assessment: 0 Do not use this page to judge anyone.")
    assert "95% CI 0% to 100%" in text


def test_page_of_a_person_with_only_flagged_recordings_says_so_first(model_path, tmp_path):
    table = make_table(seed=1, n_subjects=2)
    table.loc[table["subject"] == 0, FEATURE_NAMES] *= 4
    eegfold.predict(model_path, table, report=tmp_path / "p.html", **OPTIONS)
    assert extract_text(tmp_path / "p-0.html").startswith("EEG assessment: 0 Do not use this page")
    assert "Do not use" not in extract_text(tmp_path / "p-1.html")


def test_names_stay_text_in_the_page_and_the_terminal(model_path, tmp_path, run_command):
    table = make_table(seed=1, n_subjects=1)
    table["stimulus"] = table["stimulus"].replace({table["stimulus"][0]: HOSTILE_NAME})
    table.assign(subject=HOSTILE_NAME, domain=HOSTILE_NAME).to_csv(tmp_path / "new.csv", index=False)
    status, stdout, _ = run_command(f"predict {model_path} {tmp_path}/new.csv --report {tmp_path}/p.html")
    html = (tmp_path / "p.html").read_text("utf-8")
    assert status == 0
    assert "<script>[red]x\\x1b[2J" in stdout
    assert "<td>&lt;script&gt;[red]x\\x1b[2J</td>" in html
    assert "<script" not in html


def test_report_overwrites_only_an_earlier_page(model_path, tmp_path):
    table, path = make_table(n_subjects=1), tmp_path / "p.html"
    for _ in range(2):
        eegfold.predict(model_path, table, report=path, **OPTIONS)
    path.write_text("notes")
    with pytest.raises(eegfold.InputError, match="will not overwrite"):
        eegfold.predict(model_path, table, report=path, **OPTIONS)
    with pytest.raises(eegfold.InputError, match=r"must end in \.html"):
        eegfold.predict(model_path, table, report=tmp_path / "p.pdf", **OPTIONS)


def test_page_of_an_uncalibrated_model_shows_no_probabilities(tmp_path):
    directory = Path(__file__).parents[1] / "stored" / "model-1"
    source, path = directory / "simulated_raw.fif", tmp_path / "p.html"
    eegfold.predict(directory / "lda.eegfold", source, report=path, **OPTIONS)
    text = extract_text(path)
    assert "scores are not probabilities" in text
    assert re.search(r"Uncalibrated score .* Trial 1 ", text)


def test_page_of_a_regression_model_shows_values(tmp_path):
    table = make_table().drop(columns="label")
    table["rating"] = table["P3_alpha"].groupby([table["subject"], table["trial"]]).transform("mean")
    model = eegfold.train(table, target="rating", **TRAINING_OPTIONS | {"models": "ridge"})
    new_table = table.query("subject == 0").drop(columns="rating")
    trials = eegfold.predict(model, new_table, report=tmp_path / "p.html", **OPTIONS).trials
    text = extract_text(tmp_path / "p.html")
    assert f"Predicted rating All items {trials['predicted'].mean():.4g} on average" in text
    assert f" {trials['stimulus'][0]} {trials['predicted'][0]:.4g} " in text
    assert "Do not use" not in text


@pytest.mark.parametrize(
    ("class_names", "outcomes", "domains"),
    [
        (["Familiar Face", "Unfamiliar Face", "eq_familiar", "eq_not_familiar"], 2, {"Face", "eq"}),
        (["familiar", "unfamiliar"], 2, set()),
        (["familiar", "unfamiliar", "scrambled"], 3, set()),
        (["familiar-face", "unfamiliar-equation"], 2, set()),
    ],
)
def test_find_outcomes_splits_only_fully_crossed_classes(class_names, outcomes, domains):
    outcome_by_class, domain_by_class = find_outcomes(class_names)
    assert (len(set(outcome_by_class.values())), set(domain_by_class.values())) == (outcomes, domains)


def make_items(probabilities, threshold, n_repeats=1):
    sets = np.select([probabilities > 1 - threshold, probabilities < threshold], ["a", "b"], "a|b")
    samples = pd.DataFrame({"score_a": probabilities, "score_b": 1 - probabilities, "prediction_set": sets})
    samples = samples.assign(stimulus=samples.index, trial=None, label=None, domain=None)
    return combine_class_items(pd.concat([samples] * n_repeats, ignore_index=True), ["a", "b"])


def test_ci_of_certain_items_is_wilsons_interval_however_often_they_repeat():
    expected = binomtest(7, 20).proportion_ci(method="wilson")
    items = make_items((np.arange(20) < 7).astype(float), 0.3, n_repeats=3)
    assert estimate_fraction(items, "a", 1.0) == pytest.approx((0.35, *expected))


@pytest.mark.parametrize("d_prime", [0.8, 2.0])
def test_ci_covers_a_fraction_far_from_the_prior(d_prime):
    rng, fraction = np.random.default_rng(0), 0.85
    # With this threshold, the prediction sets cover 90%.
    threshold = expit(d_prime * (d_prime / 2 - 1.2816))
    n_covered = 0
    for _ in range(50):
        signs = np.where(rng.random(20) < fraction, 1, -1)
        probabilities = expit(d_prime * (signs * d_prime / 2 + rng.normal(size=20)))
        _, low, high = estimate_fraction(make_items(probabilities, threshold), "a", 0.9)
        n_covered += low <= fraction <= high
    assert n_covered >= 47
