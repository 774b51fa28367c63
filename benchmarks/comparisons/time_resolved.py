"""Time-resolved decoding and temporal generalisation against MNE's estimators with the same classifier.

The epochs are simulated, and the times are CPU seconds on one thread. eegfold's include the CIs, but not the
permutation test.
"""

import time

import numpy as np
from comparisons.solvers import measure_solver
from harness import Comparison
from threadpoolctl import threadpool_limits

MIN_SPEEDUP = 10
N_TRIALS, N_CHANNELS = 300, 64
N_TIMES = {"SlidingEstimator": 200, "GeneralizingEstimator": 40}


def prepare_decoding(arguments):
    """Return a function that computes the mean AUC over five folds, and returns its CPU time with it."""
    from mne import decoding
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import StratifiedKFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from eegfold.containers.split import Split
    from eegfold.mvpa.ridge import predict_points
    from eegfold.mvpa.scoring import RankScorer

    library, estimator_name = arguments
    rng = np.random.default_rng(0)
    y = np.arange(N_TRIALS) % 2
    X = rng.normal(size=(N_TRIALS, N_CHANNELS, N_TIMES[estimator_name])).astype(np.float32)
    X[y == 1, :8] += 0.5 * np.hanning(X.shape[2])
    folds = list(StratifiedKFold(5).split(X, y))

    def decode_with_mne():
        classifier = make_pipeline(StandardScaler(), RidgeClassifier(alpha=N_CHANNELS))
        estimator = getattr(decoding, estimator_name)(classifier, scoring="roc_auc", verbose="error")
        return decoding.cross_val_multiscore(estimator, X, y, cv=folds, verbose="error").mean(axis=0).ravel()

    def decode_with_eegfold():
        targets, fold_codes = y[:, None].astype(float), np.empty(N_TRIALS, int)
        for index, (_, test) in enumerate(folds):
            fold_codes[test] = index
        scorer = RankScorer(targets, fold_codes, [np.arange(N_TRIALS)])
        courses, splits = np.ascontiguousarray(X.swapaxes(1, 2)), [Split(*fold) for fold in folds]
        chunks = predict_points(courses, targets, splits, estimator_name == "GeneralizingEstimator")
        return np.concatenate([scorer.score_decisions(chunk)["value"] for chunk in chunks])

    def measure_cpu_time():
        with threadpool_limits(1):
            start_time = time.process_time()
            scores = decode_with_mne() if library == "MNE" else decode_with_eegfold()
            return time.process_time() - start_time, scores

    return measure_cpu_time


def run_comparisons():
    """Yield one ``Comparison`` per MNE estimator."""
    for name, n_times in N_TIMES.items():
        eegfold_timing = measure_solver(prepare_decoding, ("eegfold", name))
        mne_timing = measure_solver(prepare_decoding, ("MNE", name))
        work = "Time-resolved decoding" if name == "SlidingEstimator" else "Temporal generalisation"
        yield Comparison(
            work=f"{work}, {N_TRIALS} simulated epochs of {N_CHANNELS} × {n_times}, one thread",
            baseline=f"MNE's `{name}`",
            eegfold_timing=eegfold_timing,
            baseline_timing=mne_timing,
            target=MIN_SPEEDUP,
            agreement=f"AUCs equal within {np.abs(eegfold_timing.value - mne_timing.value).max():.0e}",
        )
