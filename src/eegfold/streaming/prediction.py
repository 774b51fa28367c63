"""The result of online prediction for one window."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prediction:
    """The prediction for one window, as ``live`` yields it.

    Attributes
    ----------
    start, stop : float
        The limits of the window, in seconds from the first sample.
    predicted : str, float or None
        The class with the highest score, or a regressor's value;
        None if the window was rejected as an artifact.
    scores : dict of str to float
        The probability of each class; NaN if the window was rejected. For a regressor, the value under the
        key ``"value"``.
    label : str or None
        The true class according to the event or marker that started the trial, if there is one.
    """

    start: float
    stop: float
    predicted: str | float | None
    scores: dict[str, float]
    label: str | None = None

    @property
    def is_regression(self) -> bool:
        """Whether it is the prediction of a regressor, which has only one score."""
        return len(self.scores) == 1
