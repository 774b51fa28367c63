"""Calibrations and cross-dataset evaluation help where they should, and never leak labels."""

import numpy as np
import pytest
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table

import eegfold
from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.windows import normalize_metadata
from eegfold.model_selection.calibration import make_few_shot_splits
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS

ALL_CALIBRATIONS = "none,causal,unlabelled,few-shot"
NO_AUDIT = {"audit.enabled": False}


def get_score_by_calibration(results, level):
    scores = results.scores.query("metric == 'balanced_accuracy' and level == @level")
    return scores.set_index("calibration")["value"]


@pytest.mark.parametrize(("smoothing", "pooling"), [("none", "none"), ("lds", "trial"), ("none", "causal")])
def test_null_data_scores_chance_under_every_calibration(smoothing, pooling):
    settings = NO_AUDIT | {"transfer.smoothing": smoothing, "transfer.pooling": pooling, "transfer.curve": []}
    options = {"models": "lda", "protocols": "subject-stimulus", "calibration": ALL_CALIBRATIONS, "folds": 3}
    scores = []
    for seed in range(4):
        table = make_feature_table(
            n_subjects=8, n_trials=36, n_windows=5, n_classes=3, labels="stimulus", seed=seed, stimulus=0.3
        )
        table = table.sort_values(["subject", "label"], kind="stable")  # FACED's files have this order.
        scores.append(get_score_by_calibration(eegfold.run(table, **options, settings=settings), "window"))
    assert np.shape(scores) == (4, 4)
    assert np.abs(np.mean(scores, axis=0) - 1 / 3).max() < 0.05


def test_calibration_removes_subject_offsets_but_is_not_the_headline():
    table = make_feature_table(n_subjects=8, n_trials=24, effect=3, subject=8, trial=0.3)
    results = eegfold.run(
        table, models="lda", protocols="subject", calibration=ALL_CALIBRATIONS, settings=NO_AUDIT
    )
    scores = get_score_by_calibration(results, "trial")
    assert min(scores["causal"], scores["unlabelled"], scores["few-shot"]) > scores["none"] + 0.1
    assert results.headline.calibration == "none"
    curve = results.analyses["calibration_curve"].set_index("trials")["value"]
    assert list(curve.index) == [0, 1, 2, 4, 8]
    assert curve[8] > curve[0] + 0.1


def test_causal_predictions_are_independent_of_later_rows():
    table = make_feature_table(effect=2).sample(frac=1, random_state=0)
    is_later = (table["subject"] == 0) & (table["start"] > 21)  # The boundary is inside a trial.
    changed_table = table.copy()
    changed_table.loc[is_later, FEATURE_NAMES] *= -20
    settings = NO_AUDIT | {"transfer.smoothing": "lds", "transfer.pooling": "trial"}

    def predict_first_subject(source):
        results = eegfold.run(
            source, models="lda", protocols="subject", calibration="causal", settings=settings
        )
        return results.predictions.query("subject == '0'").set_index("start")["score_class1"].sort_index()

    original, changed = predict_first_subject(table), predict_first_subject(changed_table)
    assert original.loc[:21].equals(changed.loc[:21])
    assert not original.loc[22:].equals(changed.loc[22:])


@pytest.mark.parametrize("protocol", ["subject", "subject-stimulus"])
def test_few_shot_trials_exclude_test_trials_and_held_out_stimuli(protocol):
    table = make_feature_table(n_trials=20, labels="stimulus")
    groups = GroupIndex(normalize_metadata(table))
    protocol_splits = make_protocol_splits(groups, PROTOCOLS[protocol], EvaluationSettings())
    for split in make_few_shot_splits(groups, protocol_splits, n_shots=2, n_reserved=2, purge_gap=0.0):
        train, test = table.iloc[split.train], table.iloc[split.test]
        shots = train[train["subject"].isin(test["subject"])]
        assert set(shots.groupby(["subject", "label"])["trial"].nunique()) == {2}
        assert shots.merge(test, on=["subject", "trial"]).empty
        if protocol == "subject-stimulus":
            assert not set(train["stimulus"]) & set(test["stimulus"])


def test_few_shot_is_rejected_if_each_subject_has_one_label():
    with pytest.raises(eegfold.InputError, match="one label, which a labelled trial would reveal"):
        eegfold.run(make_feature_table(labels="subject"), protocols="subject", calibration="few-shot")


def test_causal_is_rejected_if_trial_order_is_unknown():
    with pytest.raises(eegfold.InputError, match="order of the trials in time is not known"):
        eegfold.run(make_feature_table().drop(columns=["start", "stop"]), calibration="causal")


def test_datasets_are_joined_on_common_features_and_mapped_classes(tmp_path):
    first, second = (make_feature_table(effect=8, labels="stimulus", seed=seed) for seed in (0, 1))
    first.to_csv(tmp_path / "one.csv", index=False)
    second["label"] = second["label"].map({"class0": "sad", "class1": "happy"})
    second.drop(columns="F3_theta").iloc[:, ::-1].to_csv(tmp_path / "two.csv", index=False)
    (tmp_path / "study.toml").write_text(
        '[datasets.one]\npath = "one.csv"\nevents = "class0=negative,class1=positive"\n'
        '[datasets.two]\npath = "two.csv"\nevents = "sad=negative,happy=positive"\n'
    )
    results = eegfold.run(tmp_path / "study.toml", tmp_path / "out", models="lda")
    assert (results.headline.protocol, results.record.n_features) == ("dataset", 11)
    assert results.get_task().counts["subject"] == 12
    assert not results.get_task().get_protocol("dataset").leaks
    assert results.headline.value > 0.85
    assert eegfold.run(tmp_path / "out" / "study.toml").scores.equals(results.scores)
