"""A model predicts exactly the same after it is saved and loaded."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import PurePath
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from helpers.saved_models import (
    call_function,
    fit_model,
    load_and_score,
    make_custom_model,
    make_fast_model,
    make_windows,
    save_binary_and_multiclass,
    save_with_gpu_device,
    score_new_windows,
)
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import BaggingClassifier, GradientBoostingClassifier, StackingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, SplineTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from eegfold import InputError
from eegfold.config.evaluation import ComputeSettings
from eegfold.config.loader import build_study
from eegfold.estimators.registry import MODELS
from eegfold.persistence.model_file import check_savable, load_model, save_model
from eegfold.results.records import Headline


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.eegfold"


def assert_round_trip(saved_model, path):
    expected = score_new_windows(saved_model)
    save_model(saved_model, path)
    loaded_model = load_model(path)
    np.testing.assert_array_equal(score_new_windows(loaded_model), expected)
    return loaded_model


@pytest.mark.parametrize("model_name", MODELS)
def test_registered_model_predicts_the_same_in_another_process(model_name, tmp_path):
    imports_torch = MODELS[model_name].imports_torch
    scores_by_path = call_function(save_binary_and_multiclass, model_name, tmp_path, isolate=imports_torch)
    for path, expected in scores_by_path.items():
        # A distinct value of `isolate` selects a different worker from the one that saved the file.
        scores = call_function(load_and_score, path, isolate=f"loading with torch: {imports_torch}")
        np.testing.assert_array_equal(scores, expected)
        with ZipFile(path) as archive:
            suffixes = {PurePath(name).suffix for name in archive.namelist()}
            assert suffixes <= {".json", ".toml", ".safetensors", ".skops", ".txt"}
            assert not any(b"eegfold.estimators" in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize(
    ("model_name", "params"),
    [
        ("xgboost", {"rate_drop": 0.3}),
        ("xgboost", {"tree_method": "exact", "gamma": 2}),
        ("lightgbm", {"linear_tree": True}),
        ("lightgbm", {"min_child_samples": 500}),  # The trees have no split.
        ("svm-rbf", {"kernel": "poly"}),
        ("ridge", {"class_weight": "balanced"}),
        ("knn", {"algorithm": "kd_tree", "metric": "manhattan"}),
        ("gradient-boosting", {"init": "zero"}),
    ],
)
def test_round_trip_with_non_default_hyperparameters(model_name, params, path):
    assert_round_trip(fit_model(make_fast_model(model_name, **params)), path)


def test_registered_model_keeps_its_display_name(path):
    saved_model = fit_model(replace(make_fast_model("lda", shrinkage=0.5), name="mine"))
    loaded_model = assert_round_trip(saved_model, path)
    for model in (loaded_model.pipeline.trainer.model, loaded_model.pipeline.classifier.model):
        assert (model.name, model.registry_name, model.params) == ("mine", "lda", {"shrinkage": 0.5})


def test_custom_estimator_named_like_a_registered_model_stays_custom(path):
    model = replace(make_custom_model(LinearDiscriminantAnalysis()), name="lda")
    loaded_model = assert_round_trip(fit_model(model), path)
    assert loaded_model.pipeline.trainer.model.registry_name is None


@pytest.mark.parametrize("model_name", ["dnn", "clisa"])
def test_model_fitted_on_a_gpu_is_saved_and_loaded_without_one(model_name, path):
    expected, scores = call_function(save_with_gpu_device, model_name, path, isolate=True)
    np.testing.assert_array_equal(scores, expected)


def test_round_trip_of_an_svm_large_enough_for_the_builtin_solver(path):
    first, second = make_windows(3, seed=0), make_windows(3, seed=2)
    windows = replace(
        first,
        features=np.vstack([first.features, second.features]),
        rows=pd.concat([first.rows, second.rows], ignore_index=True),
    )
    assert_round_trip(fit_model(make_fast_model("svm-rbf"), windows=windows), path)


def test_tuned_model_keeps_its_grid_and_selected_hyperparameters(path):
    param_grid = {"n_neighbors": [3, 9]}
    saved_model = fit_model(
        make_fast_model("knn"), param_grid=param_grid, seed=5, balanced=False, purge_gap=1.5
    )
    pipeline = assert_round_trip(saved_model, path).pipeline
    trainer = pipeline.trainer
    assert (trainer.param_grid, trainer.seed, trainer.balanced) == (param_grid, 5, False)
    assert (trainer.purge_gap, trainer.protocol.name) == (1.5, "subject")
    assert (
        pipeline.classifier.model.params
        == saved_model.pipeline.classifier.model.params
        != trainer.model.params
    )


def test_class_missing_from_training_keeps_its_score_column(tmp_path, path):
    windows = make_windows(3)
    windows = windows.take(np.flatnonzero(windows.rows["label"] != "class1"))
    loaded_model = assert_round_trip(fit_model(make_fast_model("lightgbm"), windows=windows), path)
    assert loaded_model.pipeline.classifier.classes == ("class0", "class1", "class2")
    assert score_new_windows(loaded_model).any(axis=0).tolist() == [True, False, True]
    assert_round_trip(loaded_model, tmp_path / "resaved.eegfold")


def test_card_and_settings_are_restored_except_compute_settings(tmp_path):
    overrides = {"transfer.calibration": "causal", "transfer.smoothing": "lds", "compute.jobs": 3}
    study = build_study(overrides=overrides)
    saved_model = fit_model(make_fast_model("lda"), study=study, calibration="causal")
    score = Headline(
        protocol="shuffled",
        model="lda",
        calibration="causal",
        level="window",
        metric="auc",
        value=0.8,
        ci_low=0.7,
        ci_high=np.inf,
        chance=0.5,
        n_candidates=1,
    )
    card = saved_model.card.model_copy(update={"score": score, "leakage": "trials", "source": '<b>"µ"</b>'})
    loaded_model = assert_round_trip(replace(saved_model, card=card), tmp_path / "new" / "model.eegfold")
    assert loaded_model.card == card
    assert loaded_model.pipeline.study.transfer == study.transfer
    assert loaded_model.pipeline.study.compute == ComputeSettings()


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(SelectKBest(k=8), PCA(4), SVC()),
        make_pipeline(FunctionTransformer(np.tanh), LinearDiscriminantAnalysis()),
        CalibratedClassifierCV(make_pipeline(PolynomialFeatures(), DecisionTreeClassifier()), cv=2),
        GridSearchCV(LogisticRegression(), {"alpha": [10, 1]}, cv=KFold(2), scoring="balanced_accuracy"),
        StackingClassifier(
            [("a", KNeighborsClassifier()), ("b", SGDClassifier())], DecisionTreeClassifier(), cv=2
        ),
        BaggingClassifier(n_estimators=3, max_features=0.5),
        GradientBoostingClassifier(n_estimators=2, init=LinearDiscriminantAnalysis()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_round_trip_of_a_custom_sklearn_estimator(estimator, path):
    model = make_custom_model(estimator)
    check_savable(model)
    loaded_model = assert_round_trip(fit_model(model, balanced=False), path)
    assert loaded_model.pipeline.trainer.model.name == "mine"


class UserDefinedClassifier(ClassifierMixin, BaseEstimator):
    pass


@pytest.mark.parametrize(
    ("estimator", "disallowed_name"),
    [
        (UserDefinedClassifier(), "UserDefinedClassifier"),
        (make_pipeline(FunctionTransformer(lambda X: X), SVC()), "<lambda>"),
        (make_pipeline(SplineTransformer(), SVC()), "SplineTransformer"),
    ],
)
def test_check_savable_rejects_types_outside_the_allowlist(estimator, disallowed_name):
    pattern = rf"'mine' cannot be saved: it contains \S*{disallowed_name}\. .*scikit-learn's own"
    with pytest.raises(InputError, match=pattern):
        check_savable(make_custom_model(estimator))


def test_load_model_imports_only_the_libraries_that_the_model_needs(tmp_path):
    model_names = ("lda", "ridge", "knn", "svm-rbf", "lightgbm", "tree")
    for model_name in model_names:
        save_model(fit_model(make_fast_model(model_name)), tmp_path / model_name)
    script = f"""
import json, sys
from eegfold.persistence.model_file import load_model
for name in {model_names}:
    load_model(name)
    print(json.dumps(sorted({{"skops", "torch", "dask", "mne", "xgboost"}} & sys.modules.keys())))
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stderr == ""
    assert [json.loads(line) for line in process.stdout.splitlines()] == [[], [], [], [], [], ["skops"]]
