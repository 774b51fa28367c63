"""Methods that a script registers: their input, their cache keys and their model files."""

import importlib
import json
import sys
from functools import partial

import numpy as np
import pytest
from helpers.plugins import CHANNELS, Centering, compute_log_variance, make_power_study
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import eegfold
from eegfold.estimators.registry import MODELS
from eegfold.estimators.selection import validate_estimators
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.features.registry import FEATURE_SETS
from eegfold.persistence.archive import read_parts, write_parts
from eegfold.utils.code_digests import compute_object_digest

TRIALS, OPTIONS = make_power_study()
SOURCE_OPTIONS = {name: OPTIONS[name] for name in ("rows", "sfreq", "channels", "jobs")}


class FirstFeatureClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return (X.reshape(len(X), -1)[:, 0] > 0).astype(int)


def run_script(source):
    """Execute code as a script or a notebook does, and return its variables."""
    variables = {"__name__": "__main__", "np": np, "eegfold": eegfold}
    exec(source, variables)
    return variables


def test_feature_functions_give_named_columns():
    eegfold.register_feature("log-variance", compute_log_variance)
    eegfold.register_feature(
        "laterality",
        lambda window, sfreq, channels: [window[channels.index("C4")].max(), sfreq],
        measures=["peak", "rate"],
        per_channel=False,
    )
    windows = eegfold.load(TRIALS, features="log-variance,laterality", **OPTIONS)
    expected = np.c_[np.log(TRIALS.var(axis=2)), TRIALS[:, 2].max(axis=1), np.full(len(TRIALS), 64)]
    np.testing.assert_allclose(windows.features, expected, rtol=1e-5)
    assert list(windows.columns["channel"]) == [*CHANNELS, "all", "all"]
    assert list(windows.columns["band"][-3:]) == ["log-variance", "peak", "rate"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda window, sfreq: window.mean(axis=0), r"returned shape \(64,\).*per_channel=False"),
        (lambda window, sfreq: np.log(window[:, :9]), "returned NaN"),
        (lambda window, sfreq: 1 / 0, "raised ZeroDivisionError"),
        (lambda window: window, r"must take \(window, sfreq\)"),
    ],
)
def test_invalid_feature_function_is_named(function, message):
    with pytest.raises(eegfold.InputError, match=f"'mine' {message}"):  # noqa: PT012
        eegfold.register_feature("mine", function)
        eegfold.load(TRIALS, features="mine", **OPTIONS)


@pytest.mark.parametrize("name", ["lda", "all", "My Model", "a,b", "braindecode:x"])
def test_reserved_and_malformed_names_are_refused(name):
    with pytest.raises(eegfold.InputError, match=r"another name|lower-case"):
        eegfold.register_model(name, SVC(), input_type="features")


def test_worker_gets_the_current_function_of_a_script():
    transformer = eegfold.FeatureTransformer(sets="peak", sfreq=64, channels=CHANNELS)
    for factor in (1, 2):
        run_script(f"eegfold.register_feature('peak', lambda window, sfreq: {factor} * window.max(axis=1))")
        task = WorkerTask("Computing features", (TRIALS,))
        features = Executor(jobs=1).run_task(transformer.fit_transform, task, isolate=True)
        np.testing.assert_allclose(features, factor * TRIALS.max(axis=2), rtol=1e-5)


def test_features_and_fits_are_cached_until_the_code_changes(tmp_path):
    script = """
def helper(signals):
    return np.log(signals.var(axis=-1)) * {}
eegfold.register_feature("mine", lambda window, sfreq: helper(window))
from sklearn import pipeline, preprocessing, svm
steps = preprocessing.FunctionTransformer(lambda X: X * {}), svm.SVC()
eegfold.register_model("mine", pipeline.make_pipeline(*steps), input_type="features")
"""

    def count_entries(*factors):
        run_script(script.format(*factors))
        eegfold.run(TRIALS, features="mine", models="mine", cache=str(tmp_path), **OPTIONS)
        return np.array([len(list(tmp_path.glob(f"{kind}/*.zip"))) for kind in ("features", "fits")])

    counts = count_entries(1, 1)
    assert counts.all()
    assert list(count_entries(1, 1)) == list(counts)
    assert list(count_entries(1, 2)) == list(counts * [1, 2])
    assert list(count_entries(2, 2)) == list(counts * [2, 3])


def test_digest_follows_globals_classes_and_lazily_imported_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    script = """
import functools
WEIGHTS = np.array([{}])
@functools.cache
def get_offset():
    return {}
class Scaler:
    @property
    def factor(self):
        return {}
def compute(window, sfreq):
    import lazy_helper
    return [WEIGHTS * Scaler().factor + get_offset() for _ in window]
"""

    def compute_digest(*values):
        (tmp_path / "lazy_helper.py").write_text(f"VALUE = {values[-1]}")
        importlib.invalidate_caches()
        return compute_object_digest(run_script(script.format(*values))["compute"])

    assert compute_digest(0, 0, 0, 0) == compute_digest(0, 0, 0, 0)
    assert len({compute_digest(*values) for values in np.eye(5, 4)}) == 5


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(FunctionTransformer(compute_log_variance), SVC()),
        make_pipeline(FunctionTransformer(np.abs), "passthrough", Centering(), SVC()),
        make_pipeline(make_union(StandardScaler(), FunctionTransformer(compute_log_variance)), SVC()),
        GridSearchCV(VotingClassifier([("first", make_pipeline(Centering(), SVC()))]), {}),
    ],
)
def test_undeclared_ambiguous_estimator_is_refused(estimator):
    with pytest.raises(eegfold.InputError, match=r"signals or features.*register_model"):
        validate_estimators({"mine": estimator})


def test_undeclared_classifier_gets_features_with_a_warning():
    models = {
        "unknown": FirstFeatureClassifier(),
        "known": make_pipeline(StandardScaler(), FunctionTransformer(lambda X: X**2), SVC()),
    }
    findings = eegfold.run(TRIALS, models=models, **OPTIONS).findings
    assert [item.details for item in findings if item.code == "undeclared_input"] == [{"model": "unknown"}]


def register_signal_pipeline(function=compute_log_variance):
    pipeline = make_pipeline(
        FunctionTransformer(partial(function, sfreq=64)), Centering(), LinearDiscriminantAnalysis()
    )
    eegfold.register_model("mine", pipeline, input_type="signals")
    return pipeline


@pytest.mark.usefixtures("run_without_workers")
def test_pipeline_on_signals_is_saved_as_data(tmp_path):
    path, pipeline = tmp_path / "mine.eegfold", register_signal_pipeline()
    assert eegfold.train(TRIALS, path, models="mine", **OPTIONS).card.score.value == 1
    inputs = TRIALS[:9].astype(np.float32) * np.linspace(1, 3, 9, dtype=np.float32)[:, None, None]
    expected = pipeline.fit(TRIALS, OPTIONS["rows"]["label"]).predict_proba(inputs)
    loaded = eegfold.load_model(path).pipeline.classifier.estimator
    np.testing.assert_allclose(loaded.predict_proba(inputs), expected, atol=1e-3)

    parts = read_parts(path)
    edited = parts["model.json"].replace(b'"code": "compute_log_variance"', b'"code": "this.s"')
    assert json.loads(edited) != json.loads(parts["model.json"])
    write_parts(parts | {"model.json": edited}, tmp_path / "edited.eegfold")
    with pytest.raises(eegfold.InputError, match="has changed"):
        eegfold.load_model(tmp_path / "edited.eegfold")
    assert "this" not in sys.modules

    MODELS.plugins.clear()
    with pytest.raises(eegfold.InputError, match=r"model 'mine', which is not installed.*Python"):
        eegfold.load_model(path)


def test_registered_regressor_is_saved(tmp_path):
    pipeline = make_pipeline(FunctionTransformer(compute_log_variance), LinearRegression())
    eegfold.register_model("mine", pipeline, input_type="signals")
    rows = OPTIONS["rows"].assign(power=100 + compute_log_variance(TRIALS)[:, 0])
    eegfold.train(
        TRIALS, tmp_path / "mine.eegfold", models="mine", target="power", **OPTIONS | {"rows": rows}
    )
    predictions = eegfold.predict(tmp_path / "mine.eegfold", TRIALS, **SOURCE_OPTIONS | {"rows": rows})
    np.testing.assert_allclose(predictions.trials["predicted"], rows["power"], atol=1e-2)


def test_model_file_detects_a_changed_or_missing_feature_function(tmp_path):
    path = tmp_path / "mine.eegfold"
    eegfold.register_feature("mine", compute_log_variance)
    eegfold.train(TRIALS, path, features="mine", models="lda", **OPTIONS)
    predicted = eegfold.predict(path, TRIALS, **SOURCE_OPTIONS).trials["predicted"]
    assert list(predicted) == list(OPTIONS["rows"]["label"])
    eegfold.register_feature("mine", lambda window, sfreq: np.log10(window.var(axis=1)))
    with pytest.raises(eegfold.InputError, match="feature set 'mine' has changed"):
        eegfold.load_model(path)
    FEATURE_SETS.plugins.clear()
    with pytest.raises(eegfold.InputError, match="feature set 'mine', which is not installed"):
        eegfold.load_model(path)
