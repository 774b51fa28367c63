"""Label encoding, feature scaling and class balancing, for every classical model."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.synthetic_tables import make_feature_table
from sklearn.linear_model import LogisticRegression

import eegfold
from eegfold.config.study import Study
from eegfold.estimators.registry import MODELS
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer

CLASSICAL_MODELS = [
    name
    for name, model in MODELS.items()
    if model.input_type == "features" and not (model.imports_torch or model.is_baseline)
]


def transform_windows(name, windows):
    return DecodingPipeline(Study(), Trainer(MODELS[name], PROTOCOLS["trial"])).transform(windows)


@pytest.mark.parametrize("name", CLASSICAL_MODELS)
def test_class_missing_from_training_gets_zero_score(name):
    windows = eegfold.load(make_feature_table(n_subjects=3, n_classes=4, effect=20, subject=0, trial=0))
    windows = transform_windows(name, windows)
    training_windows = windows.take(np.flatnonzero(windows.rows["label"] != "class2"))
    scores = Trainer(MODELS[name], PROTOCOLS["trial"]).fit(training_windows).predict_scores(windows)
    assert not scores[:, 2].any()
    assert (scores[windows.rows["label"] == "class3"].argmax(axis=1) == 3).mean() > 0.7


def test_class_missing_from_fold_is_reported_and_counted_as_error():
    table = make_feature_table(n_subjects=4, effect=30)
    table["label"] = table["label"].map({"class0": -1, "class1": 1})  # SEED's labels are -1, 0 and 1.
    table.loc[(table["subject"] == 0) & (table["trial"] < 3), "label"] = 0
    results = eegfold.run(table, models="xgboost", protocols="subject")
    messages = [
        finding.message for finding in results.findings if finding.code == "class_missing_from_training"
    ]
    assert any("(0)" in message for message in messages)
    assert results.headline.chance == pytest.approx(1 / 3)
    assert results.headline.value <= 2 / 3
    assert (results.predictions.query("subject == '0'")["score_0"] == 0).all()


@pytest.mark.parametrize("name", ["lda", "logreg", "knn"])
def test_balancing_removes_bias_towards_majority_class(name):
    table = make_feature_table(n_trials=60, n_windows=1, n_classes=6)
    table["label"] = np.where(table["label"] == "class0", "rare", "common")

    def compute_rare_fraction(balanced):
        settings = {
            "models.balanced": balanced,
            "audit.enabled": False,
            "explain.importance": False,
            "statistics.follow_up": False,
        }
        results = eegfold.run(table, models=name, protocols="subject", permutations=0, settings=settings)
        return (results.predictions["predicted"] == "rare").mean()

    assert compute_rare_fraction(balanced=False) < 0.15
    assert compute_rare_fraction(balanced=True) > 0.3


@pytest.mark.parametrize("name", CLASSICAL_MODELS)
def test_accuracy_is_independent_of_feature_scale(name):
    windows = eegfold.load(make_feature_table(n_subjects=3, effect=10))
    rescaled = transform_windows(name, replace(windows, features=(windows.features + 10) * np.float32(1e-12)))
    scores = Trainer(MODELS[name], PROTOCOLS["trial"]).fit(rescaled).predict_scores(rescaled)
    assert (scores.argmax(axis=1) == windows.rows["label"].cat.codes).mean() > 0.9


def test_estimator_with_class_weight_is_not_balanced_twice():
    table = make_feature_table(n_classes=4, effect=1)
    models = {"unweighted": LogisticRegression(), "weighted": LogisticRegression(class_weight="balanced")}
    results = eegfold.run(table.assign(label=table["label"] == "class0"), models=models, protocols="subject")
    scores = results.predictions.set_index("model")["score_True"]
    np.testing.assert_allclose(scores["unweighted"], scores["weighted"], atol=1e-3)
