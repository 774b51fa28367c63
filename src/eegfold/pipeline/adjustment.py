"""Removing the training effects of the covariates from a model's inputs, or else from its scores.

A covariate changes the power of a signal and not its mean, so a model on signals has its scores adjusted.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import Windows
from eegfold.model_selection.covariate_basis import CovariateRegression

_MIN_PROBABILITY = 1e-6


def fit_input_regression(windows: Windows) -> CovariateRegression:
    """Regress the features, or the views of the segments, of the training ``windows`` on their covariates."""
    return CovariateRegression.from_training_rows(*_get_inputs(windows))


def adjust_inputs(windows: Windows, regression: CovariateRegression) -> Windows:
    """Subtract the effects that `fit_input_regression` estimated."""
    covariates, values = _get_inputs(windows)
    effects = regression.predict_effects(covariates)
    values = np.subtract(values, effects, out=effects)
    if (segments := windows.segments) is None:
        return replace(windows, features=values)
    sizes = segments.sizes[np.unique(segments.indices)]
    return replace(
        windows, segments=replace(segments, values=values, indices=segments.find_rows(), sizes=sizes)
    )


def fit_score_regression(scores: NDArray[np.float32], windows: Windows) -> CovariateRegression:
    """Regress a model's predicted values, or log-probabilities, for the training ``windows``."""
    assert windows.covariates is not None
    return CovariateRegression.from_training_rows(windows.covariates, _apply_link(scores))


def adjust_scores(
    scores: NDArray[np.float32], windows: Windows, regression: CovariateRegression
) -> NDArray[np.float32]:
    """Subtract the effects that `fit_score_regression` estimated. Class scores still sum to 1."""
    from scipy.special import softmax

    assert windows.covariates is not None
    values = _apply_link(scores) - regression.predict_effects(windows.covariates)
    return np.asarray(values if scores.shape[1] == 1 else softmax(values, axis=1), np.float32)


def _apply_link(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    return scores if scores.shape[1] == 1 else np.log(np.maximum(scores, _MIN_PROBABILITY))


def _get_inputs(windows: Windows) -> tuple[pd.DataFrame, NDArray[np.float32]]:
    """Return the covariates and the values of each segment, or else of each window."""
    assert windows.covariates is not None
    if (segments := windows.segments) is None:
        return windows.covariates, np.asarray(windows.features)
    return windows.covariates.iloc[
        np.unique(segments.indices, return_index=True)[1]
    ], segments.gather_values()
