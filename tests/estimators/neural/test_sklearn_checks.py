"""scikit-learn's estimator checks for the neural classifiers.

scikit-learn skips estimators that take three-dimensional input, so those are checked through subclasses that
convert its two-dimensional test data to windows. All validation is still done by the classifier under test.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import issparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from eegfold.containers.windows import normalize_metadata
from eegfold.estimators.neural.classifiers import (
    CNNClassifier,
    DNNClassifier,
    EEGNetClassifier,
    LSTMClassifier,
)
from eegfold.estimators.neural.contrastive import CLISAClassifier, DAESTClassifier

pytest.importorskip("torch")

FAST_PARAMS = {"max_epochs": 5, "learning_rate": 0.05, "dropout": 0.0, "device": "cpu", "random_state": 0}
CONTRASTIVE_PARAMS = FAST_PARAMS | {"encoder_epochs": 1, "max_pairs": 1, "hidden": (8,), "sfreq": 8.0}


def convert_to_windows(X):
    """Convert each row of two-dimensional data to a window with one channel per feature."""
    if issparse(X):
        return X
    X = np.asarray(X)
    if X.ndim != 2 or X.size == 0:
        return X
    # Alternating with a constant makes the variance over time, which CLISA uses, depend on each feature.
    constant = np.full_like(X, 5)
    return np.stack([X, constant, X, constant], axis=2)


def make_metadata(n_windows):
    """Make each window its own trial, alternating between two subjects who saw the same stimuli."""
    indices = np.arange(n_windows)
    columns = {"subject": indices % 2, "trial": indices, "stimulus": indices // 2 % 2}
    return normalize_metadata(pd.DataFrame(columns | {"start": 1.0 * indices, "stop": indices + 0.5}))


def count_rows(X):
    return X.shape[0] if issparse(X) else len(np.asarray(X))


class TabularEEGNet(EEGNetClassifier):
    def fit(self, X, y, sample_weight=None):
        return super().fit(convert_to_windows(X), y, sample_weight)

    def predict_proba(self, X):
        return super().predict_proba(convert_to_windows(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


class TabularContrastiveMixin:
    def fit(self, X, y, sample_weight=None):
        return super().fit(convert_to_windows(X), y, sample_weight, metadata=make_metadata(count_rows(X)))

    def predict_proba(self, X):
        return super().predict_proba(convert_to_windows(X), metadata=make_metadata(count_rows(X)))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


class TabularCLISA(TabularContrastiveMixin, CLISAClassifier):
    pass


class TabularDAEST(TabularContrastiveMixin, DAESTClassifier):
    pass


def get_expected_failures(estimator):
    return {
        "check_sample_weight_equivalence_on_dense_data": (
            "Repeating samples changes the mini-batches, so stochastic training cannot equal weighting them."
        )
    }


@parametrize_with_checks(
    [
        DNNClassifier(**FAST_PARAMS),
        CNNClassifier(**FAST_PARAMS),
        LSTMClassifier(**FAST_PARAMS),
        TabularEEGNet(sfreq=8.0, batch_size=16, **FAST_PARAMS),
        TabularCLISA(**CONTRASTIVE_PARAMS),
        TabularDAEST(**CONTRASTIVE_PARAMS),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_classifier_passes_sklearn_check(estimator, check):
    check(estimator)
