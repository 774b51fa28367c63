"""Simulated stimulus-locked sources in stronger subject-specific noise, for CLISA and DAEST.

Run this file to compute the figures in docs/models.md.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.signal import butter, sosfiltfilt

from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.registry import MODELS
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.pipeline.trainer import Trainer

SFREQ = 32
N_CHANNELS = 8
SHORT_TRAINING_PARAMS = {
    "excerpt_seconds": 2,
    "encoder_epochs": 10,
    "max_pairs": 10,
    "encoder_learning_rate": 0.01,
}


def simulate_windows(seed, n_subjects=12, n_stimuli=12, trial_seconds=5, effect=1.0):
    """Simulate 1 s windows of two stimulus-locked rhythms. The class determines which has more power."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n_stimuli) % 2
    n_times = trial_seconds * SFREQ
    bandpass = butter(4, (4, 8), "bandpass", fs=SFREQ, output="sos")
    rhythms = sosfiltfilt(bandpass, rng.normal(size=(n_stimuli, 2, n_times)))
    envelope = np.exp(0.6 * rng.normal(size=(n_stimuli, 2, 2 * trial_seconds))).repeat(SFREQ // 2, axis=2)
    rhythms *= envelope / (rhythms * envelope).std(axis=2, keepdims=True)
    rhythms *= 1 + effect * np.eye(2)[labels, :, None]
    common_mixing = np.linalg.qr(rng.normal(size=(N_CHANNELS, N_CHANNELS)))[0]

    signals, records = [], []
    for subject in range(n_subjects):
        noise_amplitudes = np.exp(0.5 * rng.normal(size=(n_stimuli, N_CHANNELS, 1)))
        sources = noise_amplitudes * rng.normal(size=(n_stimuli, N_CHANNELS, n_times))
        sources[:, 2:] *= 8
        sources[:, :2] += rhythms
        mixing = common_mixing + 0.01 * rng.normal(size=common_mixing.shape)
        signals.append((mixing @ sources).reshape(n_stimuli, N_CHANNELS, trial_seconds, SFREQ).swapaxes(1, 2))
        onsets = rng.permutation(n_stimuli) * (trial_seconds + 1.25)
        records += [
            (subject, stimulus, stimulus, onsets[stimulus] + second, labels[stimulus])
            for stimulus in range(n_stimuli)
            for second in range(trial_seconds)
        ]
    metadata = pd.DataFrame(records, columns=["subject", "trial", "stimulus", "start", "label"])
    signals = np.reshape(signals, (-1, N_CHANNELS, SFREQ)).astype(np.float32)
    return Windows(
        features=signals[:, 0, :1],
        rows=normalize_metadata(metadata.assign(stop=metadata["start"] + 1)),
        columns=pd.DataFrame({"name": ["unused"]}),
        signals=signals,
        sfreq=float(SFREQ),
    )


def fit_classifier(model_name, windows, seed=0, calibration="none", **params):
    """Fit a registered model with cross-subject early stopping."""
    model = replace(MODELS[model_name], params=params)
    return Trainer(model, PROTOCOLS["subject"], seed=seed, calibration=calibration).fit(windows)


def compute_cross_subject_accuracy(model_name, seed, effect=1.0, **params):
    """Fit on 8 subjects and 8 stimuli, and score on 8 other subjects and 16 other stimuli."""
    windows = simulate_windows(seed, n_subjects=16, n_stimuli=24, effect=effect)
    subject, stimulus = windows.rows["subject"].cat.codes, windows.rows["stimulus"].cat.codes
    train = windows.take(np.flatnonzero((subject < 8) & (stimulus < 8)))
    test = windows.take(np.flatnonzero((subject >= 8) & (stimulus >= 8)))
    scores = fit_classifier(model_name, train, seed, **SHORT_TRAINING_PARAMS | params).predict_scores(test)
    return np.mean(scores.argmax(axis=1) == test.rows["label"].cat.codes)


if __name__ == "__main__":
    for model_name in ("clisa", "daest"):
        for condition in ({"encoder_epochs": 0}, {}, {"effect": 0.0}):
            accuracies = [compute_cross_subject_accuracy(model_name, seed, **condition) for seed in range(5)]
            print(
                model_name, condition, np.round(accuracies, 2), f"mean {np.mean(accuracies):.2f}", flush=True
            )
