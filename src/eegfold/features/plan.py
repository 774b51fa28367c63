"""The inputs of a feature set: resolved settings in units of samples, and a batch of trials."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from eegfold.config.features import FeatureSettings
from eegfold.config.study import Study
from eegfold.epoching.grid import FloatArray, WindowGrid, seconds_to_samples
from eegfold.features.filterbank import Bands
from eegfold.features.welch import WelchEstimator


@dataclass(frozen=True)
class FeaturePlan:
    """Everything that the feature sets need besides the samples.

    Attributes
    ----------
    settings : FeatureSettings
        Resolved settings.
    sfreq : float
        The sampling rate in Hz.
    grid : WindowGrid
        The windows within a trial.
    tmin : float
        The time of a trial's first sample relative to its event, in seconds.
    offset_removed : bool
        Whether baseline correction or a high-pass filter has removed the DC offset from the samples.
    """

    settings: FeatureSettings
    sfreq: float
    grid: WindowGrid
    tmin: float
    offset_removed: bool

    @classmethod
    def from_study(cls, study: Study) -> Self:
        """Create the plan of a resolved study. Raise ``ValueError`` if the study is not resolved."""
        windows, features, cleaning = study.windows, study.features, study.cleaning
        sfreq = cleaning.sfreq
        if not (sfreq and windows.length and windows.step and features.sets and features.channels):
            raise ValueError("The study is not resolved. Pass it through resolve_study_defaults first.")
        tmin = windows.tmin or 0.0
        if cleaning.baseline == "pre-event":
            has_baseline = seconds_to_samples(tmin, sfreq) < 0
        else:
            has_baseline = cleaning.baseline != "off"
        return cls(
            settings=features,
            sfreq=sfreq,
            grid=WindowGrid(
                seconds_to_samples(windows.length, sfreq), seconds_to_samples(windows.step, sfreq)
            ),
            tmin=tmin,
            offset_removed=has_baseline or bool(cleaning.highpass),
        )

    @property
    def channels(self) -> tuple[str, ...]:
        """The channel names."""
        return self.settings.channels or ()

    @property
    def bands(self) -> Bands:
        """The edges of the bands in Hz."""
        return tuple((self.settings.bands or {}).values())

    @property
    def filters_trials(self) -> bool:
        """Whether filters run over whole trials. They do in stored models that lack ``filter_scope``."""
        return self.settings.filter_scope != "window"

    @cached_property
    def welch(self) -> WelchEstimator:
        """The estimator for the Welch settings."""
        length = seconds_to_samples(self.settings.welch_segment or 0, self.sfreq)
        return WelchEstimator(
            sfreq=self.sfreq,
            segment_grid=WindowGrid(length, length - int(length * self.settings.welch_overlap)),
            bands=self.bands,
            includes_upper_edge=self.settings.band_edges == "closed",
        )

    def compute_times(self, n_samples: int) -> FloatArray:
        """Compute the times of a trial's first ``n_samples`` samples, in seconds relative to its event."""
        return (seconds_to_samples(self.tmin, self.sfreq) + np.arange(n_samples)) / self.sfreq

    def replace_settings(self, **values: object) -> Self:
        """Return a copy in which the given fields of ``settings`` are replaced."""
        return replace(self, settings=self.settings.model_copy(update=values))


@dataclass(frozen=True, eq=False)
class TrialBatch:
    """Trials of equal length, with the intermediate results that several feature sets share.

    Attributes
    ----------
    trials : ndarray of shape (n_trials, n_channels, n_samples)
        In µV.
    plan : FeaturePlan
    """

    trials: FloatArray
    plan: FeaturePlan

    @cached_property
    def centered(self) -> FloatArray:
        """The trials minus their mean, in float32, whose precision a large DC offset would exhaust."""
        # Subtracting the first sample makes a flat channel exactly 0, and the float32 mean accurate.
        centered = (self.trials - self.trials[..., :1]).astype(np.float32, copy=False)
        n_samples = centered.shape[-1]
        centered -= (centered @ np.ones(n_samples, np.float32) / n_samples)[..., None]
        return centered

    @cached_property
    def band_sums(self) -> FloatArray:
        """The Welch band sums, of shape (n_trials, n_channels, n_windows, n_bands + 1)."""
        return self.plan.welch.compute_band_sums(self.centered, self.plan.grid)
