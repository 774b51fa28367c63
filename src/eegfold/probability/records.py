"""The fitted parameters that a model card stores. All are aggregates over the training groups."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.special import softmax

type Floats = NDArray[np.float64]

_Fraction = Annotated[float, Field(ge=0, le=1)]


def compute_log_scores(scores: NDArray, floor: float, max_range: float = np.inf) -> Floats:
    """Return ``log(scores + floor)`` with each row centred, and scaled down to at most ``max_range``."""
    log_scores = np.log(scores.astype(float) + floor)
    log_scores -= log_scores.mean(axis=1, keepdims=True)
    return log_scores / np.maximum(np.ptp(log_scores, axis=1, keepdims=True) / max_range, 1)


def break_ties(probabilities: NDArray, scores: NDArray) -> Floats:
    """Return values that rank the classes by probability, and equally probable ones by the model's scores."""
    return probabilities + 1e-9 * scores.astype(float)


def select_classes(probabilities: NDArray, thresholds: NDArray | float) -> NDArray[np.bool_]:
    """Mark the most probable classes of each row, and those that reach its threshold. NaN rows get none."""
    return probabilities >= np.minimum(thresholds, probabilities.max(axis=1))[:, None]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class LevelCalibration(_Record):
    """The map from the scores of windows, or the mean scores of trials, to log likelihood ratios.

    Attributes
    ----------
    floor : float
        Added to the scores before the logarithm.
    max_range : float
        Limits the log ratio between two classes, so that outlying scores do not give certainty.
    slope : float
        Multiplies the log scores. It is 0 for a model without demonstrated skill.
    intercepts : tuple of float
        One per class.
    threshold : float
        The probability from which a class is in the prediction set.
    """

    floor: PositiveFloat
    max_range: PositiveFloat
    slope: NonNegativeFloat
    intercepts: tuple[float, ...]
    threshold: _Fraction = 0.0

    def compute_logits(self, scores: NDArray) -> Floats:
        """Convert scores of shape (n_samples, n_classes) to logits under equal class priors."""
        return self.slope * compute_log_scores(scores, self.floor, self.max_range) + self.intercepts

    def predict_sets(self, probabilities: NDArray) -> NDArray[np.bool_]:
        """Return the prediction sets of calibrated probabilities, as a mask of the same shape."""
        return select_classes(probabilities, self.threshold)


class ReliabilitySummary(_Record):
    """The quality of the probabilities and sets on groups that did not calibrate them.

    Attributes
    ----------
    level : {"trial", "window"}
    brier_score, chance_brier_score : float
        Half the mean squared distance to the true class, from 0 to 1; and that of the class priors.
    calibration_error : float
        The expected calibration error of the most probable class, over ten bins.
    coverage : float
        The fraction of the prediction sets that contain the true class.
    undecided_fraction : float
        The fraction that contain several classes.
    decided_accuracy : float or None
        The accuracy of the others; None if there are none.
    """

    level: str
    brier_score: float
    chance_brier_score: float
    calibration_error: float
    coverage: float
    undecided_fraction: float
    decided_accuracy: float | None


class ProbabilityCalibration(_Record):
    """The conversion of a model's scores to probabilities and prediction sets.

    Attributes
    ----------
    coverage : float
        The intended fraction of the prediction sets that contain the true class.
    class_priors : tuple of float
        The class frequencies that the probabilities and the coverage assume.
    n_groups : int
        The number of independent groups on which it was fitted.
    window, trial : LevelCalibration
        They are equal if the training data had no trials, or one window per trial.
    trial_windows : float
        The lower quartile of the number of windows per training trial.
    context_windows : float
        The number of a trial's windows on which one window's scores depended in training.
    validation : ReliabilitySummary or None
        None if there were too few groups to cross-fit.
    """

    coverage: _Fraction
    class_priors: tuple[PositiveFloat, ...]
    n_groups: int
    window: LevelCalibration
    trial: LevelCalibration
    trial_windows: Annotated[float, Field(ge=1)] = 1.0
    context_windows: Annotated[float, Field(ge=1)] = 1.0
    validation: ReliabilitySummary | None = None

    def get_level(self, level: str) -> LevelCalibration:
        """Return the calibration of ``"window"`` or ``"trial"``."""
        return self.trial if level == "trial" else self.window

    def predict_windows(self, scores: NDArray, n_windows: NDArray | float = np.inf) -> Floats:
        """Calibrate window scores of shape (n_samples, n_classes), from trials of ``n_windows`` windows."""
        return self._compute_probabilities(self.window.compute_logits(scores), n_windows)

    def predict_trials(self, scores: NDArray, n_windows: NDArray) -> tuple[Floats, NDArray[np.bool_]]:
        """Calibrate the mean scores of trials, and compute their prediction sets.

        Evidence grows at most in proportion to a trial's length. Interpolating linearly from the window's
        logits is therefore conservative for a short trial. A longer trial gets no additional confidence.

        Parameters
        ----------
        scores : ndarray of shape (n_trials, n_classes)
        n_windows : ndarray of shape (n_trials,)

        Returns
        -------
        probabilities : ndarray of shape (n_trials, n_classes)
        sets : ndarray of shape (n_trials, n_classes), dtype bool
        """
        fractions = np.ones(len(scores))
        if self.trial_windows > 1:
            fractions = np.clip((n_windows - 1) / (self.trial_windows - 1), 0, 1)
        window_logits = self.window.compute_logits(scores)
        logits = window_logits + fractions[:, None] * (self.trial.compute_logits(scores) - window_logits)
        probabilities = self._compute_probabilities(logits, n_windows)
        # Below this threshold, the excluded classes together have less probability than 1 - coverage.
        safe_threshold = min((1 - self.coverage) / (scores.shape[1] - 1), self.trial.threshold)
        thresholds = safe_threshold + fractions * (self.trial.threshold - safe_threshold)
        return probabilities, select_classes(probabilities, thresholds)

    def _compute_probabilities(self, logits: Floats, n_windows: NDArray | float) -> Floats:
        """Apply the priors, after scaling down the logits of trials with less context than in training."""
        fractions = np.divide(n_windows, self.context_windows)
        scales = np.minimum(fractions, 1).reshape(-1, 1)
        return softmax(scales * logits + np.log(self.class_priors), axis=1)


class PredictionInterval(_Record):
    """The absolute error of a regressor that a fraction ``coverage`` of new samples does not exceed.

    Attributes
    ----------
    coverage : float
    window_error, trial_error : float
    trial_windows : float
        The lower quartile of the number of windows per training trial.
    """

    coverage: _Fraction
    window_error: NonNegativeFloat
    trial_error: NonNegativeFloat
    trial_windows: Annotated[float, Field(ge=1)]

    def compute_half_widths(self, n_windows: NDArray) -> Floats:
        """Return the half width for trials of ``n_windows`` windows, which is greater for a short one."""
        return np.interp(n_windows, (1, self.trial_windows), (self.window_error, self.trial_error))


class Adaptation(_Record):
    """The personalisation with one number of labelled trials, and its validation on held-out subjects.

    Attributes
    ----------
    n_trials : int
        The number of labelled trials per class.
    n_subjects : int
        The number of subjects in the validation.
    accuracies, brier_scores : tuple of float
        The balanced accuracy and the Brier score of their other trials, without and with personalisation.
    weights : tuple of float
        Of the model's log scores, those minus the subject's mean, and the similarity to the subject's class
        means.
    calibration : ProbabilityCalibration or None
        Of the combined scores. It is None, and the model is not adapted, if the gain is within its noise.
    """

    n_trials: PositiveInt
    n_subjects: int
    accuracies: tuple[float, float]
    brier_scores: tuple[float, float]
    weights: tuple[float, float, float]
    calibration: ProbabilityCalibration | None


class Personalization(_Record):
    """The validated ``adaptations``, by increasing number of labelled trials."""

    adaptations: Annotated[tuple[Adaptation, ...], Field(min_length=1)]

    def get_adaptation(self, n_trials: int) -> Adaptation:
        """Return the adaptation that was validated with the most trials per class up to ``n_trials``."""
        applicable = [adaptation for adaptation in self.adaptations if adaptation.n_trials <= n_trials]
        return (applicable or self.adaptations[:1])[-1]


class TypicalRange(_Record):
    """The log distance of held-out recordings from the training features, in standard deviations.

    Attributes
    ----------
    mean : float
        The mean over recordings.
    margin : float
        How far above ``mean`` a recording of ``n_windows`` windows is unusual.
    n_windows : float
        The median number of windows per training recording.
    window_margin : float
        The same margin for the noise of a single window.
    """

    mean: float
    margin: NonNegativeFloat
    n_windows: PositiveFloat
    window_margin: NonNegativeFloat
