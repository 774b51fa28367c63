"""``target=`` from the source to the verdict, the report and a saved model, on simulated data."""

import mne
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LogisticRegression

import eegfold
from eegfold.estimators.regressors import REGRESSORS
from eegfold.utils.errors import InputError

OPTIONS = {"models": "ridge", "jobs": 1, "progress": False}
QUICK = OPTIONS | {"protocols": "subject", "settings": {"audit.enabled": False, "explain.importance": False}}
CHANNELS = ["C3", "Cz", "C4", "Pz"]


def make_table(level, effect=1.0, seed=0, n_subjects=20):
    """Simulate an age, or a rating with an offset per rater that the features do not show."""
    rng = np.random.default_rng(seed)
    subject, trial, _ = np.indices((n_subjects, 8, 2)).reshape(3, -1)
    offsets = rng.normal(size=n_subjects)[subject]
    signal = offsets if level == "subject" else rng.normal(size=(n_subjects, 8))[subject, trial]
    features = rng.normal(size=(len(subject), 6)) + rng.normal(0, 0.5, (n_subjects, 6))[subject]
    features[:, :3] += effect * signal[:, None]
    values = 40 + 10 * signal if level == "subject" else 4 + offsets + signal
    return pd.DataFrame(features).add_prefix("f").assign(subject=subject, trial=trial, score=values)


def make_raw(amplitudes, seed):
    """Simulate 3 s of each 10 Hz amplitude in µV, on the first channel."""
    times = np.arange(300 * len(amplitudes)) / 100
    data = np.random.default_rng(seed).normal(0, 5, (4, len(times)))
    data[0] += np.repeat(amplitudes, 300) * np.sin(20 * np.pi * times)
    return mne.io.RawArray(data * 1e-6, mne.create_info(CHANNELS, 100, "eeg"), verbose=False)


def test_planted_age_is_recovered_and_reported(tmp_path):
    table = make_table("subject")
    results = eegfold.run(table, tmp_path, target="score", protocols="trial,subject", **OPTIONS)
    headline, test = results.headline, results.tests.iloc[0]
    assert (headline.protocol, headline.level, headline.metric) == ("subject", "between-subject", "r2")
    assert headline.ci_low > 0.3
    assert (test["unit"], test["permutations"], test["p"]) == ("subject", 1000, 1 / 1001)
    assert results.get_task().get_protocol("trial").leaks == ("subject",)
    assert results.record.n_features == 6
    assert set(results.analyses["importance"].nlargest(3, "importance")["name"]) == {"f0", "f1", "f2"}
    assert (tmp_path / "figures" / "predicted-score.svg").exists()
    assert "class" not in (tmp_path / "methods.txt").read_text()
    assert eegfold.load_results(tmp_path).verdict == results.verdict


def test_rating_is_scored_within_and_between_subjects():
    results = eegfold.run(make_table("trial"), target="score", metric="mae", **QUICK)
    headline = results.headline
    correlations = {score.level: score for score in headline.level_scores if score.metric == "pearson_r"}
    assert headline.level == "within-subject"
    assert headline.ci_high < headline.chance
    assert headline.p_value == 1 / 1001
    assert correlations["within-subject"].ci_low > 0.7 > correlations["between-subject"].value
    assert "better than predicting the training mean" in results.verdict
    assert "Between subjects" in results.verdict


def test_default_model_recovers_a_rating_from_signals():
    ratings = np.random.default_rng(0).uniform(1, 9, 40)
    signals = make_raw(2 * ratings, 0).get_data().reshape(4, 40, -1).swapaxes(0, 1) * 1e6
    options = QUICK | {"models": None, "protocols": "trial", "clean": False}
    results = eegfold.run(
        signals, rows={"rating": ratings}, sfreq=100, channels=CHANNELS, target="rating", **options
    )
    assert (results.headline.model, results.tests["permutations"][0]) == ("auto", 1000)
    assert results.headline.ci_low > 0.5


def test_user_regressor_is_tested_by_refitting():
    options = QUICK | {"models": Lasso(alpha=0.05), "permutations": 19, "folds": 2}
    test = eegfold.run(make_table("trial"), target="score", **options).tests.iloc[0]
    assert (test["method"], test["p"]) == ("refit", 0.05)


def test_site_and_duration_that_predict_the_target_are_reported():
    table = make_table("subject", n_subjects=30)
    table["site"] = np.where(table["score"] > 40, "east", "west")
    table = table.assign(start=0.0 + table.groupby("subject").cumcount() * 100)
    table["stop"] = table["start"] + table["score"].abs()
    settings = {"evaluation.strata": "none", "explain.importance": False}
    results = eegfold.run(table, target="score", protocols="subject", settings=settings, **OPTIONS)
    assert {"site", "subject duration"} <= {finding.details.get("column") for finding in results.findings}
    assert "The target cannot be separated from 'subject duration'" in results.verdict


@pytest.mark.parametrize("column", ["Exam score", "target", "label"])
def test_table_with_decimal_commas_and_missing_values(tmp_path, column):
    table = make_table("subject", n_subjects=10).round(2)
    cells = table["score"].astype("str").str.replace(".", ",").mask(table["subject"] == 3, "n/a")
    table.drop(columns="score").assign(**{column: cells}).to_csv(
        tmp_path / "t.csv", sep=";", decimal=",", index=False
    )
    results = eegfold.run(tmp_path / "t.csv", target=column, **QUICK)
    assert set(results.predictions["target_value"]) == set(table["score"][table["subject"] != 3])
    assert results.record.n_features == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "score"}, "give its column to target="),
        ({"target": "scor"}, "score"),
        ({"target": "score", "models": "lda"}, "'lda' only classifies.*ridge"),
        ({"target": "score", "models": LogisticRegression()}, "only classifies"),
        ({"target": "score", "label": "subject"}, "not both"),
        ({"target": "score", "calibration": "few-shot"}, "needs classes"),
        ({"target": "note"}, "must hold numbers, but has tired"),
    ],
)
def test_invalid_request_has_a_clear_message(options, message):
    table = make_table("subject")
    with pytest.raises(InputError, match=message):
        eegfold.run(table.assign(note="tired"), **QUICK | options)


@pytest.mark.parametrize("name", [name for name, spec in REGRESSORS.items() if spec.input_type != "signals"])
def test_every_regressor_learns_and_survives_saving(tmp_path, monkeypatch, name):
    table = make_table("trial", effect=2).assign(score=lambda frame: 500 + 80 * frame["f0"])
    table["trial"] = np.arange(len(table))
    options = QUICK | {"models": name, "folds": 0.2}
    # A permutation test by refitting would take seconds.
    monkeypatch.setattr("eegfold.stats.significance.plan_automatic_refits", lambda *_: None)
    model = eegfold.train(table, tmp_path / "model.eegfold", target="score", **options)
    before, after = (
        eegfold.predict(source, table).windows["predicted"] for source in (model, tmp_path / "model.eegfold")
    )
    true = table["score"]
    np.testing.assert_allclose(after, before, rtol=1e-6)
    assert np.abs(after - true).mean() < (1.1 if name == "dummy" else 0.6) * np.abs(true - true.mean()).mean()


def test_age_from_participants_file_in_train_predict_and_live(tmp_path):
    ages = np.linspace(20, 60, 8)
    for index, age in enumerate(ages):
        (tmp_path / "data" / f"sub-{index}" / "eeg").mkdir(parents=True)
        make_raw([age / 4] * 3, index).save(
            tmp_path / f"data/sub-{index}/eeg/sub-{index}_eeg.fif", verbose=False
        )
    participants = pd.DataFrame({"participant_id": [f"sub-{index}" for index in range(8)], "age": ages})
    participants.to_csv(tmp_path / "data" / "participants.tsv", sep="\t", index=False)
    options = OPTIONS | {"clean": False, "window": 1, "settings": {"audit.enabled": False}}
    eegfold.train(tmp_path / "data", tmp_path / "age.eegfold", target="age", live=True, **options)

    trials = eegfold.predict(tmp_path / "age.eegfold", tmp_path / "data", jobs=1, progress=False).trials
    np.testing.assert_allclose(trials["target_value"], ages)
    assert np.corrcoef(trials["predicted"], ages)[0, 1] > 0.8
    raw = make_raw([14] * 2, 99)
    offline = eegfold.predict(tmp_path / "age.eegfold", raw, jobs=1, progress=False).windows["predicted"]
    online = [window.predicted for window in eegfold.live(tmp_path / "age.eegfold", replay=raw, speed=0)]
    np.testing.assert_allclose(online, offline, rtol=1e-4)


@pytest.mark.parametrize("source_type", ["bids", "manifest", "epochs"])
def test_rating_of_events_needs_no_label(tmp_path, source_type):
    ratings = np.random.default_rng(0).uniform(1, 9, 20).round(1)
    raw, events = make_raw(2 * ratings, 0), pd.DataFrame({"onset": np.arange(20) * 3.0, "duration": 2.0})
    options = QUICK | {"protocols": "trial", "clean": False}
    source = tmp_path
    if source_type == "epochs":
        source = mne.make_fixed_length_epochs(raw, 3, preload=True, verbose=False)
        source.metadata = pd.DataFrame({"rating": ratings})
    else:
        raw.save(tmp_path / "sub-1_task-a_eeg.fif", verbose=False)
        events["rating"] = [str(value).replace(".", ",") for value in ratings]
    if source_type == "bids":
        events.assign(trial_type="clip").to_csv(tmp_path / "sub-1_task-a_events.tsv", sep="\t", index=False)
    if source_type == "manifest":
        events.assign(path="sub-1_task-a_eeg.fif").to_csv(tmp_path / "trials.csv", index=False)
        options["manifest"] = tmp_path / "trials.csv"
    results = eegfold.run(source, target="rating", **options)
    assert set(results.predictions["target_value"]) == set(ratings)
    assert results.headline.p_value < 0.01
    if source_type == "bids":
        model = eegfold.train(source, target="rating", **options)
        raw.set_annotations(mne.Annotations([0, 3, 6], 2, ["clip", "pause", "clip"]))
        assert list(eegfold.predict(model, raw, jobs=1, progress=False).trials["start"]) == [0, 6]
