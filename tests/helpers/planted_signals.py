"""Simulated epochs with one planted kind of effect."""

import numpy as np
import pandas as pd

CHANNELS = ["F3", "F4", "C3", "C4", "P3", "P4", "O1", "O2"]
SFREQ = 100


def make_band_noise(rng, shape, low, high):
    """Return Gaussian noise of unit variance between two frequencies."""
    frequencies = np.fft.rfftfreq(shape[-1], 1 / SFREQ)
    spectrum = np.fft.rfft(rng.standard_normal(shape)) * ((frequencies >= low) & (frequencies <= high))
    noise = np.fft.irfft(spectrum, shape[-1])
    return noise / noise.std()


def make_planted_epochs(effect, seed=0, n_subjects=5, n_trials=32, seconds=3):
    """Return signals in µV and the options of `run`. The effect is in class "b"; None gives null data."""
    rng = np.random.default_rng(seed)
    n_rows, times = n_subjects * n_trials, np.arange(seconds * SFREQ) / SFREQ
    shape = (n_rows, len(CHANNELS), len(times))
    signals = 8 * make_band_noise(rng, shape, 1, 45) + 5 * make_band_noise(rng, shape, 1, 6)
    signals *= np.repeat(rng.lognormal(0, 0.1, (n_subjects, len(CHANNELS), 1)), n_trials, axis=0)
    labels = np.concatenate([rng.permutation(np.arange(n_trials) % 2) for _ in range(n_subjects)])
    is_planted = labels[:, None] == 1
    first, second = 5 * make_band_noise(rng, (2, n_rows, len(times)), 8, 13)
    if effect == "evoked":
        signals[:, 4] += 9 * is_planted * np.exp(-0.5 * ((times - 0.35) / 0.05) ** 2)
    elif effect == "induced":
        signals[:, 2] += first * np.where(is_planted, 1.0, 0.4)
    elif effect == "steady-state":
        signals[:, 6:] += (2 * is_planted * np.sin(2 * np.pi * (17 * times + rng.random((n_rows, 1)))))[
            :, None
        ]
    elif effect == "connectivity":
        signals[:, 0] += first
        signals[:, 5] += np.where(is_planted, first, second)
    rows = pd.DataFrame({"subject": np.arange(n_rows) // n_trials, "label": np.array(["a", "b"])[labels]})
    return signals, {"rows": rows, "sfreq": SFREQ, "channels": CHANNELS, "clean": False}
