"""Model names, aliases, user estimators and hyperparameters are resolved and validated."""

import numpy as np
import pytest
from helpers.synthetic_tables import make_feature_table
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import eegfold
from eegfold.config.evaluation import ModelSettings
from eegfold.config.loader import build_study
from eegfold.estimators.registry import MODELS
from eegfold.estimators.selection import (
    drop_quadratic_defaults,
    inherit_alias_settings,
    select_models,
    validate_estimators,
)
from eegfold.estimators.specification import BuildContext
from eegfold.utils.errors import InputError


class UntypedEstimator(BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return X[:, 0]


def select_faced_model(name):
    (model,) = select_models(build_study("faced", overrides={"models.names": name}).models, {})
    return model


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (LinearRegression(), "LinearRegression is a regressor"),
        (make_pipeline(StandardScaler(), Ridge()), "Pipeline is a regressor"),
        (GridSearchCV(Ridge(), {"alpha": [1]}), "GridSearchCV is a regressor"),
        (KMeans(2), "KMeans is a clusterer"),
        (UntypedEstimator(), "UntypedEstimator declares no estimator type"),
    ],
    ids=["regressor", "pipeline", "search", "clusterer", "untyped"],
)
def test_non_classifier_is_rejected_before_data_is_read(estimator, cause, tmp_path):
    (tmp_path / "unreadable.edf").write_text("not an EDF file")
    with pytest.raises(InputError, match=f"Model 'mine' is not a classifier: {cause}"):
        eegfold.run(tmp_path / "unreadable.edf", models={"mine": estimator})


def test_nested_classifiers_are_accepted_and_have_no_registry_name():
    search = GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {})
    (model,) = select_models(ModelSettings(names="mine"), {"mine": search})
    assert (model.name, model.registry_name) == ("mine", None)


def test_registered_models_have_their_key_as_registry_name():
    assert all(model.name == model.registry_name == name for name, model in MODELS.items())


def test_alias_keeps_display_name_and_registry_name():
    settings = ModelSettings(names="mine,lda", params={"mine": {"shrinkage": 0.9}})
    alias, original = select_models(settings, {"mine": "lda", "lda": "lda"})
    assert (alias.name, alias.registry_name, alias.params) == ("mine", "lda", {"shrinkage": 0.9})
    assert (original.name, original.registry_name, original.params) == ("lda", "lda", {})


def test_run_reports_alias_under_its_display_name():
    results = eegfold.run(
        make_feature_table(effect=2), models={"mine": "lda", "lda": "lda"}, protocols="subject"
    )
    scores = results.predictions.set_index("model")["score_class1"]
    np.testing.assert_array_equal(scores["mine"], scores["lda"])


def test_alias_inherits_settings_of_registered_model():
    settings = ModelSettings(
        params={"knn": {"n_neighbors": 9, "weights": "uniform"}, "mine": {"n_neighbors": 3}},
        tune={"knn": {"p": [1, 2]}},
        by_protocol={"trial": ["knn"], "subject": ["lda"]},
    )
    inherited = inherit_alias_settings(settings, {"mine": "knn", "other": LogisticRegression()})
    assert inherited.params["mine"] == {"n_neighbors": 3, "weights": "uniform"}
    assert inherited.tune["mine"] == {"p": [1, 2]}
    assert inherited.by_protocol == {"trial": ("knn", "mine"), "subject": ("lda",)}


@pytest.mark.parametrize(
    ("estimators", "message"),
    [
        ({"mine": "ldaa"}, "ldaa"),
        ({"lda": "knn"}, "has a model called 'lda'"),
        ({"mine": LogisticRegression}, "scikit-learn classifier object"),
    ],
)
def test_invalid_models_entry_is_rejected(estimators, message):
    with pytest.raises(InputError, match=message):
        validate_estimators(estimators)


@pytest.mark.parametrize(
    ("name", "param", "value"),
    [
        ("logreg", "C", -1),
        ("logreg", "max_iter", 2.5),
        ("lda", "shrinkage", "auto"),
        ("svm-rbf", "gamma", "large"),
        ("mixture", "moments", "yes"),
        ("xdawn", "n_filters", 0),
        ("knn", "n_neighbors", 0),
        ("forest", "max_depth", -3),
    ],
)
def test_invalid_hyperparameter_is_rejected_without_data(name, param, value):
    with pytest.raises(InputError, match=f"Model '{name}': The '{param}' parameter .* Got {value!r} instead"):
        MODELS[name].validate_params({param: value})


def test_knn_uses_at_most_all_training_samples():
    model = MODELS["knn"].override_params({"n_neighbors": 20})
    assert model.build_estimator(BuildContext(n_train=9)).n_neighbors == 9
    assert model.build_estimator(BuildContext(n_train=90)).n_neighbors == 20


def test_lightgbm_subsample_takes_effect():
    X, y = make_classification(300, 20, n_informative=6, n_classes=3, flip_y=0.1, random_state=0)
    X = scale(X).astype(np.float32)
    faced_model = select_faced_model("lightgbm")
    assert (faced_model.params["subsample"], faced_model.params["subsample_freq"]) == (0.8, 1)
    for model in (faced_model, MODELS["lightgbm"]):
        probabilities = {}
        for subsample in (1.0, 0.8):
            small_model = model.override_params({"subsample": subsample, "n_estimators": 10})
            probabilities[subsample] = small_model.build_estimator(BuildContext()).fit(X, y).predict_proba(X)
        assert np.abs(probabilities[1.0] - probabilities[0.8]).max() > 0.01


def test_faced_preset_keeps_published_forest_parameters():
    params = select_faced_model("forest").build_estimator(BuildContext(n_train=82_320)).get_params()
    expected = {"n_estimators": 200, "max_depth": 30, "max_samples": None, "bootstrap": True}
    assert {name: params[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("settings", "n_windows", "is_kept"),
    [
        ({}, 15_000, True),
        ({}, 15_001, False),
        ({"names": ["knn"]}, 10**6, True),
        ({"headline": "knn"}, 10**6, True),
    ],
)
def test_default_knn_is_omitted_from_a_large_run(settings, n_windows, is_kept):
    settings = ModelSettings(**settings)
    models, findings = drop_quadratic_defaults(select_models(settings, {}), settings, n_windows)
    assert ("knn" in [model.name for model in models]) == is_kept == (not findings)
