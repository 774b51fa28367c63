"""The model card: the description of a saved model, stored as ``eegfold.json``."""

from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from eegfold.containers.findings import Finding
from eegfold.persistence.schema import FORMAT_VERSION
from eegfold.probability.records import (
    Personalization,
    PredictionInterval,
    ProbabilityCalibration,
    TypicalRange,
)
from eegfold.results.records import Headline

_PREDICTION_LIBRARIES = (
    "numpy",
    "scipy",
    "mne",
    "scikit-learn",
    "skops",
    "safetensors",
    "lightgbm",
    "xgboost",
    "xgboost-cpu",
    "pyriemann",
    "torch",
    "braindecode",
)


def get_installed_versions() -> dict[str, str]:
    """Return the version of each installed library on which a model's predictions may depend."""
    versions = {}
    for name in _PREDICTION_LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


class ModelCard(BaseModel):
    """What a saved model was trained on, which input it takes, and how it scored.

    A field that is added after a release needs a default, so that earlier files still load.

    Attributes
    ----------
    format_version : int
        The version of the model file format.
    eegfold_version : str
        The version of eegfold that trained the model.
    library_versions : dict of str to str
        The versions of the libraries on which its predictions may depend.
    created_at : str
        The time of training, in ISO 8601 and UTC.
    source : str
        A description of the training data.
    channels : tuple of str
        The names of the input channels, in order.
    sfreq : float or None
        The sampling rate in Hz; None for a model of a feature table.
    feature_names : tuple of str
        The names of the feature columns, in order.
    input_shape : tuple of int
        The shape of one window as the estimator receives it.
    class_counts : dict of str to int
        The number of training trials of each class, or of windows if trials are unknown, in the order of
        the scores.
    counts : dict of str to int
        The number of training windows (``"window"``) and of groups of each known identity.
    score : Headline or None
        The cross-validated score of this pipeline; None if the data allowed no split.
    leakage : str or None
        Why the score's protocol leaks; None if it is leakage-free.
    verdict : str
        The score as a sentence.
    findings : tuple of Finding
        The warnings and serious findings from training and its audit.
    task : str or None
        The name of the study's task that the model predicts; None for the source's own labels.
    event_labels : tuple of str
        For a regressor, which has no classes, the names of the events that started the training trials.
    trial_seconds : float or None
        The median duration of the training trials, which new events without a duration are given.
    feature_means, feature_stds : tuple of float
        The mean and standard deviation of each training feature before calibration. They are used to
        detect new data in a different unit.
    training_hashes : tuple of str
        The SHA-256 digest of each training file.
    probability_calibration : ProbabilityCalibration or None
        Converts the scores to probabilities and prediction sets. None in files of versions 1 and 2, whose
        scores are uncalibrated.
    personalization : Personalization or None
        How ``predict`` adapts to a subject, and what that gained; None if it could not be validated.
    typical_range : TypicalRange or None
        How far the recordings of held-out subjects lay from the training features.
    prediction_interval : PredictionInterval or None
        The errors of a regressor on held-out groups.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    format_version: Literal[3] = FORMAT_VERSION
    eegfold_version: str = Field(default_factory=lambda: version("eegfold"))
    library_versions: dict[str, str] = Field(default_factory=get_installed_versions)
    created_at: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    source: str
    channels: tuple[str, ...]
    sfreq: float | None
    feature_names: tuple[str, ...]
    input_shape: tuple[PositiveInt, ...]
    class_counts: dict[str, int]
    counts: dict[str, int]
    score: Headline | None
    leakage: str | None = None
    verdict: str = ""
    findings: tuple[Finding, ...] = ()
    task: str | None = None
    event_labels: tuple[str, ...] = ()
    trial_seconds: float | None = None
    feature_means: tuple[float, ...] = ()
    feature_stds: tuple[float, ...] = ()
    training_hashes: tuple[str, ...] = ()
    probability_calibration: ProbabilityCalibration | None = None
    personalization: Personalization | None = None
    typical_range: TypicalRange | None = None
    prediction_interval: PredictionInterval | None = None

    @model_validator(mode="after")
    def _check_calibrated_classes(self) -> Self:
        """Check that every probability calibration has one prior and intercept per class."""
        adaptations = self.personalization.adaptations if self.personalization else ()
        for calibration in (self.probability_calibration, *(item.calibration for item in adaptations)):
            if calibration is None:
                continue
            vectors = calibration.class_priors, calibration.window.intercepts, calibration.trial.intercepts
            if any(len(vector) != len(self.class_counts) for vector in vectors):
                raise ValueError("the probability calibration does not match the classes")
        return self

    @property
    def class_names(self) -> list[str]:
        """The classes, in the order of the scores."""
        return list(self.class_counts)
