"""A fitted estimator together with its feature scaling and class mapping."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.windows import Windows
from eegfold.estimators.multiclass import predict_class_scores
from eegfold.estimators.specification import ModelSpec
from eegfold.model_selection.covariate_basis import CovariateRegression
from eegfold.pipeline.adjustment import adjust_inputs, adjust_scores


@dataclass(frozen=True, eq=False)
class FittedClassifier:
    """A fitted model that scores windows against all classes of the task.

    Attributes
    ----------
    model : ModelSpec
        With the tuned hyperparameters, if any.
    estimator : estimator
        Fitted on the labels ``0, ..., len(class_indices) - 1``.
    classes : tuple of str
        All classes of the task.
    class_indices : ndarray of shape (n_training_classes,)
        The indices in ``classes`` of the classes that occurred in training. The others get a score of 0.
    class_weights : ndarray of shape (n_training_classes,)
        Multiplies the scores, to balance the classes for an estimator that takes no sample weights.
    feature_mean, feature_scale : ndarray of shape (n_features,), float32, or None
        The training statistics by which features are z-scored; None if they are not.
    target_mean, target_scale : float
        A regressor is fitted on ``(target - target_mean) / target_scale``. It has no classes.
    input_regression, score_regression : CovariateRegression or None
        The training effects of the covariates, which are subtracted from the inputs or from the scores.
    """

    model: ModelSpec
    estimator: Any
    classes: tuple[str, ...]
    class_indices: NDArray[np.int64]
    class_weights: NDArray[np.float64]
    feature_mean: NDArray[np.float32] | None
    feature_scale: NDArray[np.float32] | None
    target_mean: float = 0.0
    target_scale: float = 1.0
    input_regression: CovariateRegression | None = None
    score_regression: CovariateRegression | None = None

    @property
    def is_regressor(self) -> bool:
        """Whether it predicts a continuous target."""
        return not self.classes

    def prepare_inputs(self, windows: Windows, overwrite: bool = False) -> NDArray[np.float32]:
        """Return the estimator's input: the segments, the signals, or the features after any z-scoring.

        Parameters
        ----------
        windows : Windows
        overwrite : bool
            Z-score ``windows.features`` in place.
        """
        if self.input_regression:
            windows = adjust_inputs(windows, self.input_regression)
        if windows.segments is not None:
            return windows.segments.gather_values()
        if self.model.input_type == "signals":
            assert windows.signals is not None
            return np.asarray(windows.signals)
        features = np.asarray(windows.features)
        if self.feature_mean is None or self.feature_scale is None:
            return features
        standardized = np.subtract(features, self.feature_mean, out=features if overwrite else None)
        standardized /= self.feature_scale
        return standardized

    def predict_scores(self, windows: Windows) -> NDArray[np.float32]:
        """Predict class scores of shape (n_windows, n_classes). Each row sums to 1.

        A regressor gives one column, the predicted value.

        Raises
        ------
        FloatingPointError
            If the estimator returns NaN or infinity.
        """
        scores = self._score_inputs(windows)
        if self.score_regression:
            scores = adjust_scores(scores, windows, self.score_regression)
        return scores if windows.segments is None else scores[windows.segments.find_rows()]

    def _score_inputs(self, windows: Windows) -> NDArray[np.float32]:
        """Score the rows of ``prepare_inputs``."""
        if self.is_regressor:
            arguments = {"metadata": windows.rows} if self.model.uses_metadata else {}
            predicted = np.asarray(self.estimator.predict(self.prepare_inputs(windows), **arguments), float)
            values = self.target_mean + self.target_scale * predicted.reshape(-1, 1)
            if not np.isfinite(values).all():
                raise FloatingPointError("the model returned predictions that are not finite")
            return values.astype(np.float32)
        if self.model.uses_metadata:
            probabilities = self.estimator.predict_proba(self.prepare_inputs(windows), metadata=windows.rows)
        else:
            probabilities = predict_class_scores(
                self.estimator, self.prepare_inputs(windows), len(self.class_indices)
            )
        probabilities = probabilities * self.class_weights
        if not np.isfinite(probabilities).all():
            raise FloatingPointError("the model returned class scores that are not finite")
        scores = np.zeros((len(probabilities), len(self.classes)), dtype=np.float32)
        scores[:, self.class_indices] = probabilities / probabilities.sum(axis=1, keepdims=True)
        return scores
