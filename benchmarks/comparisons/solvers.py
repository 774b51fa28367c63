"""eegfold's linear solvers and OAS estimator against the fastest equivalent in scikit-learn or pyRiemann.

eegfold keeps an implementation of its own only if it is at least twice as fast. The data are simulated, with
the size of FACED, and the times are CPU seconds on one thread.
"""

import time
from dataclasses import replace

import numpy as np
from harness import Comparison, measure_function
from threadpoolctl import threadpool_limits

MIN_SPEEDUP = 2
N_REPEATS = 3
N_TRAIN, N_TEST, N_FEATURES, N_CLASSES = 82_320, 21_000, 150, 9
SIGNALS_SHAPE = (3360, 30, 250)
"""Four subjects' windows of one second."""


def make_features():
    """Simulate z-scored, strongly correlated float32 features with a weak class effect, and their labels."""
    rng = np.random.default_rng(0)
    n_samples, n_sources = N_TRAIN + N_TEST, 12
    y = rng.integers(N_CLASSES, size=n_samples)
    X = rng.normal(size=(n_samples, n_sources)) @ rng.normal(0.3, 0.5, size=(n_sources, N_FEATURES))
    X += rng.normal(0, 0.4, size=X.shape) + rng.normal(0, 0.03, size=(N_CLASSES, N_FEATURES))[y]
    return ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32), y


def make_cpu_timer(function):
    """Wrap ``function`` so that it returns its best single-thread CPU time, and its result."""

    def measure_cpu_time():
        durations = []
        with threadpool_limits(1):
            for _ in range(N_REPEATS):
                start_time = time.process_time()
                result = function()
                durations.append(time.process_time() - start_time)
        return min(durations), result

    return measure_cpu_time


def prepare_classifier(estimator):
    """Return a timed function that fits ``estimator`` and predicts the test labels."""
    X, y = make_features()
    return make_cpu_timer(lambda: estimator.fit(X[:N_TRAIN], y[:N_TRAIN]).predict(X[N_TRAIN:]))


def prepare_covariances(library):
    """Return a timed function that estimates OAS covariances with ``library`` and returns the first ten."""
    if library == "pyRiemann":
        from pyriemann.estimation import Covariances

        estimate_covariances = Covariances("oas").transform
    else:
        from eegfold.transfer.covariances import estimate_oas_covariances as estimate_covariances
    rng = np.random.default_rng(0)
    n_channels = SIGNALS_SHAPE[1]
    signals = rng.normal(size=(n_channels, n_channels)) @ rng.normal(size=SIGNALS_SHAPE)
    return make_cpu_timer(lambda: estimate_covariances(signals)[:10])


def measure_solver(prepare, argument):
    """Measure ``prepare(argument)`` in a new process, and return a ``Timing`` in CPU seconds."""
    timing = measure_function(prepare, argument)
    cpu_seconds, result = timing.value
    return replace(timing, seconds=cpu_seconds, value=result)


def compare_classifiers(model_name, estimator, library_estimators):
    """Compare ``estimator`` with the fastest of ``library_estimators``, a dict keyed by description."""
    eegfold_timing = measure_solver(prepare_classifier, estimator)
    library_timings = {
        description: measure_solver(prepare_classifier, library_estimator)
        for description, library_estimator in library_estimators.items()
    }
    baseline = min(library_timings, key=lambda description: library_timings[description].seconds)
    return Comparison(
        work=f"`{model_name}`, {N_TRAIN:,} × {N_FEATURES} simulated features, one thread",
        baseline=baseline,
        eegfold_timing=eegfold_timing,
        baseline_timing=library_timings[baseline],
        target=MIN_SPEEDUP,
        agreement=f"{np.mean(eegfold_timing.value == library_timings[baseline].value):.2%} equal",
    )


def run_comparisons():
    """Yield one ``Comparison`` per solver."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.linear_model import LogisticRegression

    from eegfold.estimators.linear import ShrinkageLDA, WhitenedLogisticRegression

    logistic_regressions = {
        f"`LogisticRegression`, {solver}": LogisticRegression(solver=solver, max_iter=1000)
        for solver in ("lbfgs", "newton-cg", "newton-cholesky")
    }
    yield compare_classifiers("logreg", WhitenedLogisticRegression(), logistic_regressions)
    discriminants = {
        f"`LinearDiscriminantAnalysis`, {solver}": LinearDiscriminantAnalysis(solver=solver, shrinkage="auto")
        for solver in ("lsqr", "eigen")
    }
    yield compare_classifiers("lda", ShrinkageLDA(), discriminants)

    eegfold_timing = measure_solver(prepare_covariances, "eegfold")
    pyriemann_timing = measure_solver(prepare_covariances, "pyRiemann")
    max_difference = np.abs(eegfold_timing.value - pyriemann_timing.value).max()
    yield Comparison(
        work=f"OAS covariances of {SIGNALS_SHAPE[0]:,} simulated windows, one thread",
        baseline="pyRiemann's `Covariances`",
        eegfold_timing=eegfold_timing,
        baseline_timing=pyriemann_timing,
        target=MIN_SPEEDUP,
        agreement=f"equal within {max_difference:.0e}",
    )
