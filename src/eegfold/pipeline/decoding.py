"""The decoding pipeline, from extracted windows to class scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.windows import Windows
from eegfold.features.registry import FEATURE_SETS
from eegfold.pipeline.classifier import FittedClassifier
from eegfold.pipeline.segments import add_signal_segments, add_table_segments
from eegfold.pipeline.trainer import Trainer
from eegfold.transfer.covariances import uses_riemannian_mean
from eegfold.transfer.filter_bank import COVARIANCE_TRANSFORMS
from eegfold.transfer.normalization import normalize_features
from eegfold.transfer.smoothing import pool_within_trials, smooth_within_trials
from eegfold.transfer.state import StreamingState


@dataclass(frozen=True, eq=False)
class DecodingPipeline:
    """The cleaning and feature settings, the unsupervised transforms and the model.

    No step up to and including ``transform`` uses labels or other subjects. A run therefore transforms all
    windows once, and then fits a copy of the pipeline on the training windows of each split.

    Attributes
    ----------
    study : Study
        With its cleaning, window and feature settings resolved.
    trainer : Trainer
    classifier : FittedClassifier or None
        None until the pipeline is fitted.
    """

    study: Study
    trainer: Trainer
    classifier: FittedClassifier | None = None

    @property
    def is_causal(self) -> bool:
        """Whether it is guaranteed that no window's scores depend on later samples."""
        transfer, calibration = self.study.transfer, self.trainer.calibration
        uses_whole_trials = (
            transfer.smoothing != "none" or transfer.pooling == "trial" or self.trainer.model.uses_metadata
        )
        uses_later_windows = calibration != "causal" and (uses_whole_trials or calibration == "unlabelled")
        return bool(self.study.cleaning.causal) and not uses_later_windows

    @property
    def is_time_locked(self) -> bool:
        """Whether a window is meaningful only at a fixed latency after an event."""
        study, baseline = self.study, self.study.cleaning.baseline
        if study.windows.kind == "continuous":
            return False
        methods = [self.trainer.model, *map(FEATURE_SETS.get, study.features.sets or ())]
        uses_erp = any(method and method.is_time_locked for method in methods)
        has_prestimulus_baseline = baseline not in (None, "off") and (study.windows.tmin or 0) < 0
        has_baseline = has_prestimulus_baseline or isinstance(baseline, tuple)
        return study.windows.kind == "brief" or uses_erp or has_baseline

    @property
    def uses_trial_context(self) -> bool:
        """Whether smoothing or pooling makes a window's scores depend on other windows of its trial."""
        return self.study.transfer.smoothing != "none" or self.study.transfer.pooling != "none"

    @property
    def uses_causal_pooling(self) -> bool:
        """Whether each window's scores are averaged with only the earlier windows of its trial."""
        pooling = self.study.transfer.pooling
        return pooling == "causal" or (pooling != "none" and self.trainer.calibration == "causal")

    @property
    def transform_imports_torch(self) -> bool:
        """Whether ``transform`` may import PyTorch, and so must not share a process with the boosters."""
        if self.trainer.model.checkpoint:
            return True
        aligns_covariances = self.trainer.model.transform_signals in COVARIANCE_TRANSFORMS
        return aligns_covariances and uses_riemannian_mean(
            self.trainer.calibration, self.study.transfer.alignment
        )

    def transform(
        self,
        windows: Windows,
        session_state: StreamingState | None = None,
        trial_state: StreamingState | None = None,
    ) -> Windows:
        """Apply the unsupervised transforms that the model and the calibration call for.

        Parameters
        ----------
        windows : Windows
        session_state, trial_state : StreamingState, optional
            When streaming, the state of the session and of the trial that the windows continue.

        Returns
        -------
        Windows
            The input of ``fit`` and ``predict_scores``.
        """
        model, calibration = self.trainer.model, self.trainer.calibration
        windows = replace(windows, controls={}) if windows.controls else windows
        if model.input_type == "signals":
            if model.uses_segments:
                return add_signal_segments(windows, self.study, calibration, session_state)
            if model.transform_signals is None:
                return windows
            return model.transform_signals(windows, self.study, calibration, session_state)
        features = normalize_features(windows.features, windows.rows, calibration, session_state)
        if self.study.transfer.smoothing == "lds":
            features = smooth_within_trials(features, windows.rows, calibration == "causal", trial_state)
        windows = replace(windows, features=features, signals=None)
        return add_table_segments(windows, self.study) if model.uses_segments else windows

    def fit(self, windows: Windows) -> Self:
        """Return a copy that is fitted on the transformed ``windows``."""
        return self.fit_batch([windows])[0]

    def fit_batch(self, training_sets: Sequence[Windows], overwrite: bool = False) -> list[Self]:
        """Return one fitted copy per set of transformed windows. See ``Trainer.fit_batch``."""
        classifiers = self.trainer.fit_batch(training_sets, overwrite)
        return [replace(self, classifier=classifier) for classifier in classifiers]

    def predict_scores(
        self, windows: Windows, trial_state: StreamingState | None = None
    ) -> NDArray[np.float32]:
        """Predict class scores, and pool them within trials if ``transfer.pooling`` is set.

        Parameters
        ----------
        windows : Windows
            The result of ``transform``.
        trial_state : StreamingState, optional
            When streaming, the state of the trial that the windows continue.

        Returns
        -------
        ndarray of shape (n_windows, n_classes), float32
        """
        assert self.classifier is not None, "fit the pipeline first"
        # The columns after "stop" hold labels and ratings, which the estimator must never receive.
        metadata = windows.rows if windows.rows.columns[-1] == "stop" else windows.rows.loc[:, :"stop"]
        scores = self.classifier.predict_scores(replace(windows, rows=metadata))
        if self.study.transfer.pooling == "none":
            return scores
        return pool_within_trials(scores, windows.rows, self.uses_causal_pooling, trial_state)
