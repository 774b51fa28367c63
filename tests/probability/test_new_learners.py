"""Probabilities, decisions, flags and personalisation, from ``train`` to ``predict``."""

import numpy as np
import pytest
from helpers.simulated_learners import make_learner_table
from sklearn.metrics import brier_score_loss

import eegfold
from eegfold.api.prediction_probabilities import flag_recordings
from eegfold.report.sections.reliability import build_section

OPTIONS = {"jobs": 1, "progress": False}
TRAINING_OPTIONS = OPTIONS | {"models": "lda", "settings": {"audit.enabled": False}}
DESIGN = {"effect": 1.5, "personal_effect": 2}


def get_codes(predictions):
    return [finding.code for finding in predictions.findings]


def compute_brier_score(trials):
    return brier_score_loss(trials["label"] == "c1", trials["score_c1"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.eegfold"
    eegfold.train(make_learner_table(seed=0, **DESIGN), path, **TRAINING_OPTIONS)
    return eegfold.load_model(path)


@pytest.fixture(scope="module")
def table():
    return make_learner_table(seed=1, n_subjects=20, **DESIGN)


@pytest.fixture(scope="module")
def reference(model, table):
    return eegfold.predict(model, table, **OPTIONS)


def test_new_subjects_get_calibrated_probabilities_and_sets(reference):
    for rows in (reference.trials, reference.windows):
        confidence = rows[["score_c0", "score_c1"]].max(axis=1).mean()
        assert confidence == pytest.approx(
            (rows["predicted"] == rows["label"].astype("str")).mean(), abs=0.05
        )
    trials = reference.trials.astype({"label": "str", "decision": "str"})
    is_undecided = trials["decision"] == "undecided"
    assert is_undecided.equals(trials["prediction_set"] == "c0|c1")
    assert 0.2 < is_undecided.mean() < 0.7
    assert 0.87 < (is_undecided | (trials["decision"] == trials["label"])).mean() < 0.95
    assert trials["flag"].isna().all()


def test_short_trials_are_not_overconfident(model, table):
    trials = eegfold.predict(model, table[::4], **OPTIONS).trials.astype({"label": "str"})
    assert (
        trials[["score_c0", "score_c1"]].max(axis=1).mean()
        < (trials["predicted"] == trials["label"]).mean() + 0.03
    )
    assert ((trials["decision"] == "undecided") | (trials["decision"] == trials["label"])).mean() > 0.9


def test_model_without_skill_says_chance_and_is_not_personalized():
    model = eegfold.train(make_learner_table(0, 0, n_subjects=5, n_items=20), **TRAINING_OPTIONS)
    predictions = eegfold.predict(model, make_learner_table(0, 1, n_subjects=2), personalize=2, **OPTIONS)
    assert (predictions.windows["score_c0"] == 0.5).all()
    assert (predictions.trials["decision"] == "undecided").all()
    assert model.card.personalization.get_adaptation(2).calibration is None


def test_personalization_helps_and_reads_only_the_labels_that_it_excludes(model, table, reference):
    trials = eegfold.predict(model, table, personalize=5, **OPTIONS).trials
    first_trials = table[::4].groupby(["subject", "label"]).head(5)["trial"]
    assert set(trials["trial"].astype(int)) == set(table["trial"]) - set(first_trials)
    unadapted = reference.trials[reference.trials["trial"].isin(trials["trial"])]
    gain = compute_brier_score(unadapted) - compute_brier_score(trials)
    before, after = model.card.personalization.get_adaptation(5).brier_scores
    assert gain > 0.02
    assert gain == pytest.approx(before - after, abs=0.03)

    partly_labeled = table.assign(label=table["label"].where(table["trial"].isin(first_trials)))
    predictions = eegfold.predict(model, partly_labeled, personalize=5, **OPTIONS)
    np.testing.assert_array_equal(predictions.trials["score_c1"], trials["score_c1"])
    assert "personalized" in get_codes(predictions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"personalize": 0}, "is invalid"),
        ({"personalize": 20}, "leaves no trial"),
        ({"personalize": 21}, "there are fewer for s1-0"),
        ({"coverage": 0.8}, "fitted in training"),
    ],
)
def test_predict_refuses_unsupported_options(model, table, options, message):
    with pytest.raises(eegfold.InputError, match=message):
        eegfold.predict(model, table[:160], **OPTIONS, **options)


def test_unusual_recording_is_flagged_and_undecided(model, table):
    shifted = table[:320].copy()
    shifted.loc[160:, shifted.columns[4:12]] += 4
    predictions = eegfold.predict(model, shifted, **OPTIONS)
    flagged = predictions.trials[predictions.trials["flag"] == "unusual"]
    assert list(flagged["subject"]) == ["s1-1"] * 40
    assert (flagged["decision"] == "undecided").all()
    assert "unusual_recording" in get_codes(predictions)


@pytest.mark.parametrize(("n_rejected", "codes"), [(80, []), (81, ["mostly_rejected_recording"])])
def test_mostly_rejected_recording_is_flagged(model, table, reference, n_rejected, codes):
    windows = reference.windows[:160].assign(rejected=np.arange(160) < n_rejected)
    features = table.filter(like="feature_")[n_rejected:160].to_numpy()
    assert [finding.code for finding in flag_recordings(windows, features, model.card)[1]] == codes


def test_regression_interval_has_its_coverage():
    def make_rated_table(seed):
        table = make_learner_table(0, seed).drop(columns=["label", "stimulus"])
        noise = np.random.default_rng(seed).normal(size=len(table) // 4).repeat(4)
        return table.assign(rating=table.groupby("trial")["feature_0"].transform("mean") + noise)

    options = TRAINING_OPTIONS | {"models": "ridge", "target": "rating", "coverage": 0.8}
    trials = eegfold.predict(
        eegfold.train(make_rated_table(0), **options), make_rated_table(1), **OPTIONS
    ).trials
    is_covered = trials["target_value"].between(trials["interval_low"], trials["interval_high"])
    assert is_covered.mean() == pytest.approx(0.8, abs=0.06)


def test_run_reports_the_brier_score():
    table = make_learner_table(2, 0, n_subjects=5, n_items=20)
    results = eegfold.run(table, protocols="subject", **TRAINING_OPTIONS)
    predictions = results.predictions.assign(label=lambda rows: rows["label"].astype("str"))
    trials = predictions.groupby("trial", observed=True).agg({"label": "first", "score_c1": "mean"})
    frame = build_section(results).blocks[-1].frame
    assert frame["Brier score"].iloc[0] == pytest.approx(compute_brier_score(trials), abs=1e-5)
    assert frame["Brier score"].iloc[1] < 0.2


def test_final_auto_model_has_the_scale_of_its_out_of_fold_logits():
    table = make_learner_table(1.5, 0, n_subjects=6, n_windows=1).drop(columns="stimulus")
    pipeline = eegfold.train(table, **TRAINING_OPTIONS | {"models": "auto"}).pipeline
    new_windows = eegfold.load(make_learner_table(1.5, 1, n_windows=1), **OPTIONS)
    scores = pipeline.predict_scores(pipeline.transform(new_windows))
    logits = np.log(scores[:, 1] / scores[:, 0]) / 2
    assert logits.std() == pytest.approx(pipeline.classifier.estimator.logit_scale, rel=0.15)
