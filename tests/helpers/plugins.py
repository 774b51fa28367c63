"""Helpers for the tests of registered methods and of braindecode."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

CHANNELS = ["C3", "Cz", "C4", "Pz"]
QUICK_SETTINGS = {"audit.enabled": False, "explain.importance": False, "statistics.permutations": 0}


class Centering(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        return X - self.mean_


def make_power_study(sfreq=64, seconds=1.0, channels=CHANNELS):
    """Return trials in µV whose first channel has three times the amplitude in class b, and their options."""
    labels = np.tile(["a", "b"], 24)
    trials = 10 * np.random.default_rng(0).standard_normal((len(labels), len(channels), int(sfreq * seconds)))
    trials[labels == "b", 0] *= 3
    rows = pd.DataFrame({"subject": np.repeat(np.arange(4), 12), "label": labels})
    options = {"rows": rows, "sfreq": sfreq, "channels": channels, "clean": False, "window": seconds}
    return trials, options | {"protocols": "subject", "folds": 2, "jobs": 1, "settings": QUICK_SETTINGS}


def compute_log_variance(signals, sfreq=None):
    """The logarithm of each channel's variance."""
    return np.log(signals.var(axis=-1))
