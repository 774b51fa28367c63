"""Simulated trials and reference checks of the standard pipelines. Worker processes import this module."""

import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import butter, sosfiltfilt

from eegfold.config.study import Study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.registry import MODELS
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer
from eegfold.transfer.filter_bank import filter_band

SFREQ = 128
CHANNELS = ["C3", "Cz", "C4", "O1", "Oz", "O2"]
FLICKER_CLASSES = {"9.25": 9.25, "11,5 Hz": 11.5, "13Hz": 13.0}


def simulate_trials(class_frequencies, *, is_flicker=True, amplitude=3.0, n_per_class=20, seed=0):
    """Simulate 2 s trials of two subjects, with phase-locked flicker or a rhythm at one channel per class."""
    rng = np.random.default_rng(seed)
    names, times = list(class_frequencies), np.arange(2 * SFREQ) / SFREQ
    codes = np.tile(np.arange(len(names)), n_per_class)
    signals = rng.normal(0, 10, (len(codes), len(CHANNELS), len(times)))
    for trial, code in zip(signals, codes, strict=True):
        phases = 2 * np.pi * class_frequencies[names[code]] * times
        if is_flicker:
            trial[3:] += amplitude * np.outer([0.7, 1, 0.7], np.sin(phases) + np.sin(2 * phases) / 2)
        else:
            trial[code] += amplitude * np.sin(phases + rng.uniform(0, 2 * np.pi))
    rows = {"label": np.array(names)[codes], "subject": 2 * np.arange(len(codes)) // len(codes)}
    return signals.astype(np.float32), pd.DataFrame(rows)


def make_windows(signals, rows):
    rows = normalize_metadata(
        rows.assign(trial=rows.index, start=3.0 * rows.index, stop=3.0 * rows.index + 2)
    )
    return Windows(signals[..., 0], rows, pd.DataFrame(), signals=signals, sfreq=SFREQ)


def fit_pipeline(name, windows, calibration="none", **model_settings):
    """Fit on the first subject. Return the estimator, all inputs, and the second subject's scores."""
    study, model = Study(models=model_settings), MODELS[name]
    if model.resolve_settings:
        study, model = model.resolve_settings(study, model, windows)
    pipeline = DecodingPipeline(study, Trainer(model, PROTOCOLS["subject"], calibration=calibration))
    transformed = pipeline.transform(windows)
    train, test = np.split(np.arange(len(windows)), 2)
    pipeline = pipeline.fit(transformed.take(train))
    inputs = transformed.signals.astype(float)
    return pipeline.classifier.estimator, inputs, pipeline.predict_scores(transformed.take(test))


def get_labels(windows):
    """Return the class codes of the first and of the second subject."""
    return np.split(windows.rows["label"].cat.codes.to_numpy(), 2)


def compute_rank_deficient_accuracy(name, calibration):
    """Score three classes after an average reference and the removal of one more component."""
    is_flicker = name in ("fbcca", "trca", "riemann")
    classes = FLICKER_CLASSES if is_flicker else dict.fromkeys("abc", 11)
    signals, rows = simulate_trials(classes, is_flicker=is_flicker, amplitude=14)
    removed = np.array([[1] * 6, [0, 0, 0, 1, 0, -1]])
    windows = make_windows((np.eye(6) - np.linalg.pinv(removed) @ removed).astype(np.float32) @ signals, rows)
    settings = {"filter_bank": "flicker"} if name == "riemann" else {}
    scores = fit_pipeline(name, windows, calibration, **settings)[2]
    return (scores.argmax(axis=1) == get_labels(windows)[1]).mean()


def make_motor_windows(n_classes):
    return make_windows(*simulate_trials(dict.fromkeys("abc"[:n_classes], 11), is_flicker=False, amplitude=6))


def check_csp_against_mne(n_classes):
    from mne.decoding import CSP
    from mne.utils import use_log_level

    windows = make_motor_windows(n_classes)
    estimator, _, _ = fit_pipeline("csp", windows)
    sections = np.vstack(
        [butter(4, hz, kind, fs=SFREQ, output="sos") for hz, kind in [(8, "hp"), (30, "lp")]]
    )
    filtered = sosfiltfilt(sections, windows.signals[: len(windows) // 2].astype(float), padlen=SFREQ // 4)
    with use_log_level("error"):
        reference = CSP(reg="oas", cov_est="epoch").fit(filtered, get_labels(windows)[0])
    filters, expected = (
        rows[:2] / np.linalg.norm(rows[:2], axis=1, keepdims=True)
        for rows in (estimator.filters_, reference.filters_)
    )
    assert_allclose(np.abs(np.vecdot(filters, expected)), 1, atol=1e-3)


def check_fbcsp_against_pyriemann(n_classes):
    from pyriemann.estimation import Covariances
    from pyriemann.spatialfilters import CSP
    from sklearn.feature_selection import SelectKBest, mutual_info_classif

    windows = make_motor_windows(n_classes)
    estimator, inputs, _ = fit_pipeline("fbcsp", windows)
    labels = get_labels(windows)[0]
    signals, is_last_class = windows.signals[: len(labels)].astype(float), labels == n_classes - 1
    features = []
    for low in range(8, 32, 4):
        sections = butter(4, (low, low + 4), "bandpass", fs=SFREQ, output="sos")
        covariances = Covariances("oas").transform(sosfiltfilt(sections, signals, padlen=SFREQ // 4))
        features.append(CSP(4).fit_transform(covariances, is_last_class))
    selector = SelectKBest(lambda X, y: mutual_info_classif(X, y, random_state=0), k=10)
    expected = selector.fit_transform(np.hstack(features), is_last_class)
    filters, bands = estimator.filters_[-10:], estimator.band_indices_[-10:]
    actual = np.log(np.einsum("fi,nfij,fj->nf", filters, inputs[: len(labels), bands], filters))
    assert_allclose(np.sort(actual), np.sort(expected), atol=1e-4)


def check_mdm_against_pyriemann(n_classes):
    from pyriemann.classification import MDM

    windows = make_motor_windows(n_classes)
    _, inputs, scores = fit_pipeline("mdm", windows)
    train, test = np.split(inputs, 2)
    assert_allclose(scores, MDM().fit(train, get_labels(windows)[0]).predict_proba(test), atol=1e-3)


def check_filter_bank_riemann_against_pyriemann(n_classes):
    from pyriemann.tangentspace import TangentSpace
    from sklearn.linear_model import LogisticRegression

    windows = make_motor_windows(n_classes)
    _, inputs, scores = fit_pipeline("riemann", windows, filter_bank=[(8, 13), (13, 30)])
    space = TangentSpace(metric={"mean": "logeuclid", "map": "riemann"})
    vectors = [space.fit(band[: len(scores)]).transform(band) for band in inputs.swapaxes(0, 1)]
    train, test = np.split(np.hstack(vectors), 2)
    assert_allclose(
        scores, LogisticRegression().fit(train, get_labels(windows)[0]).predict_proba(test), atol=0.01
    )


def make_epochs(signals):
    import mne

    return mne.EpochsArray(signals.astype(float), mne.create_info(CHANNELS, SFREQ, "eeg"), verbose="error")


def check_fbcca_against_moabb(n_classes):
    with warnings.catch_warnings(action="ignore"):
        from moabb.pipelines.classification import SSVEP_CCA

    frequencies = dict(list(FLICKER_CLASSES.items())[:n_classes])
    windows = make_windows(*simulate_trials(frequencies, amplitude=1.5, n_per_class=4))
    _, correlations, scores = fit_pipeline("fbcca", windows)
    expected_scores = 0
    for index in range(correlations.shape[-1]):
        sections = butter(4, (index + 1) * 9.25 - 2, "highpass", fs=SFREQ, output="sos")
        filtered = sosfiltfilt(sections, windows.signals.astype(float), padlen=SFREQ // 4)
        for code, frequency in enumerate(frequencies.values()):
            reference = SSVEP_CCA(int(min(5, SFREQ / 2 // frequency)), {0: frequency})
            reference.fit(make_epochs(filtered), np.zeros(len(filtered), dtype=int))
            variates = [reference.cca.fit_transform(trial.T, reference.Yf[0].T) for trial in filtered[-2:]]
            expected = [np.corrcoef(x.ravel(), y.ravel())[0, 1] for x, y in variates]
            assert_allclose(correlations[-2:, code, index], expected, atol=1e-3)
        expected_scores += ((index + 1) ** -1.25 + 0.25) * correlations[len(scores) :, :, index] ** 2
    assert_array_equal(scores.argmax(axis=1), expected_scores.argmax(axis=1))


def check_trca_against_moabb(n_classes):
    with warnings.catch_warnings(action="ignore"):
        from moabb.pipelines.classification import SSVEP_TRCA

    frequencies = dict(list(FLICKER_CLASSES.items())[:n_classes])
    signals, rows = simulate_trials(frequencies, amplitude=2.5)
    windows = make_windows(signals, rows)
    estimator, _, scores = fit_pipeline("trca", windows)
    (train, test), values = np.split(signals, 2), np.array(list(frequencies.values()))
    train_labels, test_labels = get_labels(windows)
    predicted = values[scores.argmax(axis=1)]

    def filter_like_eegfold(trials, sfreq, band_index, peaks):
        return filter_band(np.array(trials, ndmin=3), sfreq, estimator.bands[band_index]).squeeze()

    reference = SSVEP_TRCA(n_fbands=len(estimator.bands))
    with patch("moabb.pipelines.classification.filterbank", filter_like_eegfold):
        reference.fit(make_epochs(train), values[train_labels])
        reference_accuracy = np.mean(reference.predict(make_epochs(test)) == values[test_labels])
        assert np.mean(predicted == values[test_labels]) >= reference_accuracy
        # MOABB's fit departs from the paper: it removes the mean over channels from the training trials.
        reference.weights_, reference.templates_ = estimator.filters_, estimator.templates_.swapaxes(0, 1)
        assert_array_equal(reference.predict(make_epochs(test)), predicted)
