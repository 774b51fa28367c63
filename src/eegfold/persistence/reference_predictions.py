"""Predictions for fixed synthetic windows, which verify that a loaded model predicts as it did when saved."""

from math import prod

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.pipeline.classifier import FittedClassifier

_N_WINDOWS = 8
_N_WINDOWS_PER_TRIAL = 4
_MAX_VALUES_PER_WINDOW = 2**26
_TOLERANCE = 0.01
"""The absolute difference in a score that rounding on another processor may cause."""


def compute_reference_predictions(
    classifier: FittedClassifier, input_shape: tuple[int, ...]
) -> NDArray[np.float32]:
    """Score eight synthetic windows.

    The windows are part of the file format. They come from ``RandomState``, because NumPy guarantees
    that its stream never changes.

    Parameters
    ----------
    classifier : FittedClassifier
        The model.
    input_shape : tuple of int
        The shape of one window as the estimator receives it.

    Returns
    -------
    ndarray of shape (8, n_classes), dtype float32
    """
    if prod(input_shape) > _MAX_VALUES_PER_WINDOW:
        raise ValueError(f"a window of shape {input_shape} has more than {_MAX_VALUES_PER_WINDOW:,} values")
    inputs = np.random.RandomState(0).standard_normal((_N_WINDOWS, *input_shape))
    if len(input_shape) >= 2 and input_shape[-2] == input_shape[-1]:
        # A square input may be a covariance matrix, so make it symmetric positive definite.
        inputs = inputs @ inputs.mT / input_shape[-1] + np.eye(input_shape[-1])
    if classifier.feature_mean is not None and classifier.feature_scale is not None:
        inputs = inputs * classifier.feature_scale + classifier.feature_mean
    starts = np.arange(_N_WINDOWS, dtype=float)
    metadata = pd.DataFrame(
        {"subject": 1, "trial": starts // _N_WINDOWS_PER_TRIAL, "start": starts, "stop": starts + 1}
    )
    values = inputs.astype(np.float32)
    windows = Windows(values, normalize_metadata(metadata), pd.DataFrame(), signals=values)
    return classifier.predict_scores(windows)


def check_reference_predictions(
    classifier: FittedClassifier, input_shape: tuple[int, ...], expected: NDArray
) -> None:
    """Check that a model reproduces its stored reference predictions.

    One window may differ, because rounding can change a nearly tied vote, such as an SVM's.

    Parameters
    ----------
    classifier : FittedClassifier
        The loaded model.
    input_shape : tuple of int
        The shape of one window as the estimator receives it.
    expected : ndarray of shape (8, n_classes)
        The result of ``compute_reference_predictions`` when the model was saved.

    Raises
    ------
    ValueError
        If the scores of two or more windows differ by more than 0.01.
    """
    scores = compute_reference_predictions(classifier, input_shape)
    if scores.shape != expected.shape:
        raise ValueError(f"the reference predictions have shape {scores.shape}, expected {expected.shape}")
    tolerance = _TOLERANCE * (np.abs(expected).max() if classifier.is_regressor else 1)
    n_matching = np.isclose(scores, expected, rtol=0, atol=tolerance).all(axis=1).sum()
    if n_matching < _N_WINDOWS - 1:
        raise ValueError(f"only {n_matching} of its {_N_WINDOWS} reference predictions are reproduced")
