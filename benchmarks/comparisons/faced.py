"""The faced preset's seven models on its subject split, against a plain script and against a cached rerun.

This takes over half an hour on two cores. The comparison with scikit-learn-intelex needs that package.
"""

import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import Comparison, Timing, measure_function, measure_python_command

import eegfold

MODEL_NAMES = ("svm-rbf", "xgboost", "lightgbm", "forest", "tree", "knn", "logreg")


def make_library_estimator(name):
    """Make the library's estimator with the paper's hyperparameters."""
    from lightgbm import LGBMClassifier
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.svm import SVC
    from sklearn.tree import DecisionTreeClassifier
    from xgboost import XGBClassifier

    common_params = {"random_state": 42, "n_jobs": -1}
    boosting_params = {
        "n_estimators": 400,
        "max_depth": 6,
        "learning_rate": 0.05,
        "subsample": 0.8,
        "colsample_bytree": 0.8,
        **common_params,
    }
    return {
        "svm-rbf": SVC(cache_size=2000, break_ties=True),
        "xgboost": XGBClassifier(**boosting_params),
        "lightgbm": LGBMClassifier(subsample_freq=1, verbose=-1, **boosting_params),
        "forest": RandomForestClassifier(200, max_depth=30, **common_params),
        "tree": DecisionTreeClassifier(max_depth=20, random_state=42),
        "knn": KNeighborsClassifier(weights="distance", n_jobs=-1),
        "logreg": LogisticRegression(max_iter=1000),
    }[name]


def make_intelex_svm():
    """Make scikit-learn-intelex's SVC."""
    from sklearnex.svm import SVC

    return SVC(cache_size=2000, break_ties=True)


def make_eegfold_svm():
    """Make the estimator of ``svm-rbf``."""
    from eegfold.estimators.registry import MODELS
    from eegfold.estimators.specification import BuildContext

    return MODELS["svm-rbf"].build_estimator(BuildContext())


def prepare_fit(make_estimator, data_directory):
    """Load FACED, and return a function that fits the subject split and returns (predicted, true) labels."""
    from sklearn.model_selection import GroupShuffleSplit
    from sklearn.preprocessing import StandardScaler

    windows, estimator = eegfold.load(data_directory, progress=False), make_estimator()
    X, y = windows.features, windows.rows["label"].cat.codes.to_numpy()
    train, test = next(GroupShuffleSplit(test_size=0.2, random_state=42).split(X, y, windows.rows["subject"]))

    def fit_and_predict():
        scaler = StandardScaler().fit(X[train])
        estimator.fit(scaler.transform(X[train]), y[train])
        X_test = scaler.transform(X[test])
        if hasattr(estimator, "predict_proba"):
            return estimator.predict(X_test), y[test]
        return estimator.decision_function(X_test).argmax(axis=1), y[test]

    return fit_and_predict


def measure_preset_run(data_directory, cache_directory, run_name):
    """Run the preset from the command line, and return its timing and scores."""
    output_directory = Path(cache_directory, run_name)
    options = (
        "--preset=faced",
        "--protocols=subject",
        f"--cache={cache_directory}",
        "--out",
        output_directory,
    )
    timing = measure_python_command("-m", "eegfold", "run", data_directory, *options)
    return timing, eegfold.load_results(output_directory).scores


def compare_svms(eegfold_timing, baseline, baseline_timing, target):
    """Compare the timings and predictions of ``svm-rbf`` and another SVM."""
    agreement = np.mean(eegfold_timing.value[0] == baseline_timing.value[0])
    return Comparison(
        work="`svm-rbf` on FACED's subject split",
        baseline=baseline,
        eegfold_timing=eegfold_timing,
        baseline_timing=baseline_timing,
        target=target,
        agreement=f"{agreement:.2%} equal",
    )


def run_comparisons():
    """Yield each ``Comparison``, or none if EEGFOLD_DATA is not set."""
    if "EEGFOLD_DATA" not in os.environ:
        return
    data_directory = Path(os.environ["EEGFOLD_DATA"], "faced")
    with TemporaryDirectory() as cache_directory:
        first_timing, scores = measure_preset_run(data_directory, cache_directory, "first")
        cached_timing, cached_scores = measure_preset_run(data_directory, cache_directory, "cached")
    yield Comparison(
        work="`faced` preset, `subject`, cached rerun",
        baseline="the first run",
        eegfold_timing=cached_timing,
        baseline_timing=first_timing,
        target=20,
        agreement="the same scores" if scores.equals(cached_scores) else "DIFFERENT SCORES",
    )

    svm_timing = measure_function(prepare_fit, make_eegfold_svm, data_directory)
    if find_spec("sklearnex"):
        intelex_timing = measure_function(prepare_fit, make_intelex_svm, data_directory)
        yield compare_svms(svm_timing, "scikit-learn-intelex, float32", intelex_timing, target=2)
    library_timings = {
        name: measure_function(prepare_fit, partial(make_library_estimator, name), data_directory)
        for name in MODEL_NAMES
    }
    yield compare_svms(svm_timing, "scikit-learn's `SVC`", library_timings["svm-rbf"], target=12)

    accuracies = scores.query("metric == 'accuracy' and level == 'window'").set_index("model")["value"]
    max_difference = max(
        abs(accuracies[name] - np.mean(np.equal(*timing.value))) for name, timing in library_timings.items()
    )
    yield Comparison(
        work="`faced` preset, `subject`, seven models",
        baseline="plain script, all cores",
        eegfold_timing=first_timing,
        baseline_timing=Timing(
            seconds=sum(timing.seconds for timing in library_timings.values()),
            peak_gb=max(timing.peak_gb for timing in library_timings.values()),
        ),
        target=3,
        agreement=f"every accuracy within {100 * max_difference:.1f} points",
    )
