"""A user's function of one window, as a feature set."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.features.plan import FeaturePlan, TrialBatch
from eegfold.utils.errors import InputError

_EXAMPLE_AMPLITUDE = 10.0
"""The standard deviation of the example window, in µV."""


@dataclass(frozen=True)
class FeatureFunction:
    """Calls a function on one window at a time, so that no value depends on another window.

    Attributes
    ----------
    name : str
    function : callable
    measures : tuple of str or None
    per_channel : bool
        See `eegfold.register_feature`.
    """

    name: str
    function: Callable[..., Any]
    measures: tuple[str, ...] | None
    per_channel: bool

    def compute_features(self, batch: TrialBatch) -> NDArray[np.float64]:
        """Return an array of shape (n_trials, n_channels or 1, n_windows, n_measures)."""
        windows = batch.plan.grid.view_windows(batch.trials).swapaxes(1, 2)
        keywords = self._make_keywords(batch.plan)
        values = [self._compute_window(window, batch.plan, keywords) for trial in windows for window in trial]
        if len({value.shape for value in values}) > 1:
            raise self._make_error("returned different numbers of values for different windows")
        return np.reshape(values, (*windows.shape[:2], *values[0].shape)).swapaxes(1, 2)

    def compute_example(self, plan: FeaturePlan) -> NDArray[np.float64]:
        """Compute the values for a fixed window of noise, which model files store. Never change it."""
        window = np.random.RandomState(0).standard_normal((len(plan.channels), plan.grid.length))
        return self._compute_window(_EXAMPLE_AMPLITUDE * window, plan, self._make_keywords(plan))

    def get_measure_names(self, plan: FeaturePlan) -> Sequence[str]:
        """Return the declared names of the measures, or else number them."""
        n_measures = self.compute_example(plan).shape[1]
        numbered_names = [f"{self.name}{index + 1}" for index in range(n_measures)]
        return self.measures or (numbered_names if n_measures > 1 else [self.name])

    def get_channel_names(self, plan: FeaturePlan) -> Sequence[str]:
        """Return the channels, or one name for all of them."""
        return plan.channels if self.per_channel else ["all"]

    def _make_keywords(self, plan: FeaturePlan) -> dict[str, Any]:
        """Return the optional arguments that the function declares."""
        has_channels = "channels" in inspect.signature(self.function).parameters
        return {"channels": plan.channels} if has_channels else {}

    def _compute_window(self, window: NDArray, plan: FeaturePlan, keywords: dict[str, Any]) -> NDArray:
        """Compute and check the values of one window, of shape (n_channels or 1, n_measures)."""
        try:
            with np.errstate(all="ignore"):
                # The copy protects overlapping windows from a function that works in place.
                output = self.function(window.astype(float), plan.sfreq, **keywords)
            values = np.array(output, dtype=float)
        except Exception as error:
            raise self._make_error(f"raised {type(error).__name__}: {str(error).rstrip('.')}") from error
        shape = values.shape
        if not self.per_channel:
            values = values.reshape(1, -1)
        elif values.ndim in (1, 2) and len(values) == len(window):
            values = values.reshape(len(window), -1)
            # A logarithm or a ratio is undefined for a flat channel, such as the reference.
            values[~np.isfinite(values) & (np.ptp(window, axis=1, keepdims=True) == 0)] = 0
        else:
            raise self._make_error(
                f"returned shape {shape} for a window of shape {window.shape}",
                "Return one value or one row per channel, or register it with per_channel=False",
            )
        if values.size == 0 or (self.measures and values.shape[1] != len(self.measures)):
            raise self._make_error(f"returned shape {shape}, but its measures are {self.measures}")
        if not (np.abs(values) <= np.finfo(np.float32).max).all():
            raise self._make_error("returned NaN, infinity or a value beyond the range of float32")
        return values

    def _make_error(self, cause: str, hint: str = "Correct the function") -> InputError:
        return InputError(f"The feature function '{self.name}' {cause}. {hint}.", code="feature_function")
