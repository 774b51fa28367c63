"""SHAP values, and the validation of the explanation settings."""

import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers.explanation_tables import explain_table, make_table

from eegfold.config.study import Study
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext
from eegfold.explanation.analysis import check_explanation_settings
from eegfold.explanation.shap_values import EXPLAINERS, reshape_shap_values
from eegfold.utils import errors

requires_shap = pytest.mark.skipif(not find_spec("shap"), reason="shap is not installed")
CLASSICAL_MODELS = [name for name in EXPLAINERS if name != "dnn"]
FAST_SETTINGS = {
    f"models.params.{name}.n_estimators": 10 for name in ("forest", "gradient-boosting", "xgboost")
}


def predict_explained_output(name, model, X):
    """Predict the output that the model's SHAP values decompose, with one column per class."""
    match name:
        case "forest":
            output = model.predict_proba(X)
        case "xgboost":
            output = model.predict(X, output_margin=True)
        case "lightgbm":
            output = model.predict(X, raw_score=True)
        case "logreg" if len(model.classes_) == 2:
            # The two class logits are opposite, and the decision function is their difference.
            output = model.decision_function(X) / 2
        case _:
            output = model.decision_function(X)
    return np.column_stack([-output, output]) if output.ndim == 1 else output


@requires_shap
@pytest.mark.parametrize("n_classes", [2, 3])
def test_informative_feature_ranks_first_with_correct_sign(n_classes):
    settings = {"explain.shap": CLASSICAL_MODELS, "explain.importance": False, **FAST_SETTINGS}
    result = explain_table(make_table(n_classes, effect=4), settings=settings)
    assert result.failures == []
    top_features = result.tables["shap"].query("rank == 1")
    assert top_features["model"].unique().tolist() == CLASSICAL_MODELS
    # The middle one of three classes is not linearly separable from the others.
    outer_classes = top_features[top_features["label"].isin(["c0", f"c{n_classes - 1}"])]
    for (model, label), table in outer_classes.groupby(["model", "label"]):
        assert set(table["channel"] + " " + table["band"]) == {"P3 alpha"}, model
        expected_sign = -1 if label == "c0" else 1
        assert expected_sign * table["value"].corr(table["shap"]) > 0.6, model


@requires_shap
@pytest.mark.parametrize(("n_features", "n_classes"), [(9, 2), (9, 3), (2, 2), (7, 7), (1, 2), (1, 3)])
@pytest.mark.parametrize("name", ["logreg", "ridge", "forest", "gradient-boosting", "xgboost", "lightgbm"])
def test_shap_values_sum_to_model_output(name, n_features, n_classes):
    y = np.arange(70) % n_classes
    X = (np.random.default_rng(0).normal(size=(70, n_features)) + y[:, None]).astype(np.float32)
    inputs = X[:7]  # With 7 features and 7 classes, all three axes have the same length.
    model = MODELS[name].build_estimator(BuildContext(n_train=70))
    if "n_estimators" in model.get_params():
        model.set_params(n_estimators=3)
    with warnings.catch_warnings(action="ignore"):
        raw_values = EXPLAINERS[name](model.fit(X, y), inputs, X)
        output = predict_explained_output(name, model, inputs)
    values = reshape_shap_values(raw_values, len(inputs), n_features, n_classes)
    # The remainder is the base value, which is the same for all inputs.
    np.testing.assert_allclose(np.ptp(output - values.sum(axis=1), axis=0), 0, atol=1e-4)


@requires_shap
def test_linear_values_match_shap_linear_explainer():
    X = np.random.default_rng(0).normal(size=(60, 4))
    model = MODELS["lda"].build_estimator(BuildContext()).fit(X, np.arange(60) % 3)
    with warnings.catch_warnings(action="ignore"):
        from shap import LinearExplainer

        expected = LinearExplainer(model, X).shap_values(X[:7])
    np.testing.assert_allclose(EXPLAINERS["lda"](model, X[:7], X), expected)


def test_unexpected_shape_is_rejected():
    with pytest.raises(ValueError, match="shape"):
        reshape_shap_values(np.zeros((3, 7, 9)), 7, 9, 3)


@requires_shap
@pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")
def test_dnn_is_explained_without_importing_torch_in_main_process():
    script = """
import sys
from helpers.explanation_tables import explain_table, make_table
result = explain_table(make_table(), "lightgbm", settings={"explain.shap": "DNN"})
top = result.tables["shap"].query("rank == 1 and label == 'c1'")
print(*set(top["name"]), top["value"].corr(top["shap"]) > 0.6, "torch" in sys.modules)
"""
    tests_directory = Path(__file__).parents[1]
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tests_directory, capture_output=True, text=True
    )
    assert (process.stdout.split(), process.stderr) == (["P3_alpha", "True", "False"], "")


@pytest.mark.parametrize(("settings", "expected"), [({}, {"a"}), ({"explain.tasks": "b"}, {"b"})])
def test_shap_values_cover_first_task_or_requested_tasks(settings, expected):
    tasks = {"tasks.a.column": "label", "tasks.b.classes": {"low": ["c0"], "high": ["c2"]}}
    tables = explain_table(make_table(3), settings={"explain.shap": "lda", **tasks, **settings}).tables
    assert set(tables["shap"]["task"]) == expected
    assert set(tables["importance"]["task"]) == {"a", "b"}


@pytest.mark.parametrize(
    ("explain", "message"),
    [
        ({"shap": "knn"}, "cannot explain 'knn'. Choose from: dnn, logreg"),
        ({"tasks": "lable"}, "Did you mean 'label'"),
        ({"shap": "tree"}, r"pip install '\.\[explain\]'"),
    ],
)
def test_invalid_settings_are_rejected(explain, message, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    check_explanation_settings(Study(explain={"shap": "lda"}))
    with pytest.raises(errors.InputError, match=message):
        check_explanation_settings(Study(explain=explain))
