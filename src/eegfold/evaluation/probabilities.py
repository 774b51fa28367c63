"""The probability calibration of an evaluation, for the run's report and for a saved model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.schema import EVALUATION_COLUMNS, NESTED_IDENTITIES, SCORE_PREFIX, TARGET_COLUMN
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.scheduler import FitScheduler
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.probability.fitting import CalibrationOptions, compute_conformal_quantile, fit_level
from eegfold.probability.personalization import SubjectTrials, fit_personalization
from eegfold.probability.records import (
    Personalization,
    PredictionInterval,
    ProbabilityCalibration,
    TypicalRange,
    compute_log_scores,
)
from eegfold.probability.reliability import bin_confidences, cross_fit_level, summarize_reliability
from eegfold.probability.samples import MIN_CROSS_FITTING_GROUPS, HeldOutSamples, compute_group_means
from eegfold.probability.typical_range import fit_typical_range
from eegfold.utils.grouping import combine_codes, find_first_indices


@dataclass(frozen=True, eq=False)
class ProbabilityFitter:
    """Fits everything that rests on the out-of-fold scores of ``evaluation``, which is in ``cv_result``."""

    cv_result: CVResult
    evaluation: Evaluation

    @cached_property
    def windows(self) -> HeldOutSamples:
        """The tested windows. For a regressor, the scores are the residuals, and there is one class."""
        groups, table = self.evaluation.task.groups, self.cv_result.predictions[self.evaluation]
        if groups.targets is None:
            scores = table[[SCORE_PREFIX + name for name in table["label"].cat.categories]].to_numpy()
            labels = groups.labels[self._test_indices]
        else:
            scores = (table["predicted"] - table[TARGET_COLUMN]).to_numpy()[:, None]
            labels = np.zeros(len(table), dtype=np.int64)
        codes = [groups[identity] for identity in self.evaluation.sampling.independent_groups]
        return HeldOutSamples(
            scores=scores,
            labels=labels,
            groups=np.column_stack(codes)[self._test_indices],
            label_groups=groups[self._label_level][self._test_indices],
        )

    @cached_property
    def trials(self) -> HeldOutSamples:
        """The tested trials, or the windows if trials are unknown."""
        return self.windows.average_trials(self._trial_codes)

    @cached_property
    def options(self) -> CalibrationOptions:
        """The coverage, and the class priors: equal, or the trials' frequencies without class balancing."""
        settings, task = self.cv_result.plan.study.models, self.evaluation.task
        counts = np.ones(task.groups.n_classes)
        if not settings.balanced:
            counts = np.maximum(np.bincount(self.trials.labels, minlength=len(counts)), counts)
        n_candidates = len(self.cv_result.get_headline_models(task))
        # With shared stimuli, the probabilities still hold for new subjects who see those stimuli.
        is_leaky = bool(set(self.evaluation.protocol_splits.leaks) - {"stimulus", "unknown"})
        priors = tuple((counts / counts.sum()).tolist())
        return CalibrationOptions(settings.coverage, priors, n_candidates, is_leaky)

    def fit_calibration(self) -> ProbabilityCalibration:
        """Fit the calibration of windows and of trials, and validate the latter by cross-fitting."""
        options, trials = self.options, self.trials
        trial_level = fit_level(trials, options)
        validation = None
        if trials.n_groups >= MIN_CROSS_FITTING_GROUPS:
            validation = summarize_reliability(
                *cross_fit_level(trials, options),
                trials.labels,
                trials.compute_weights(options.class_priors),
                self.evaluation.task.groups.finest_identity,
            )
        is_windowed = len(trials.labels) < len(self.windows.labels)
        return ProbabilityCalibration(
            coverage=options.coverage,
            class_priors=options.class_priors,
            n_groups=trials.n_groups,
            window=fit_level(self.windows, options) if is_windowed and trial_level.slope else trial_level,
            trial=trial_level,
            trial_windows=self._trial_windows,
            context_windows=self._count_context_windows(),
            validation=validation,
        )

    def fit_personalization(self, calibration: ProbabilityCalibration) -> Personalization | None:
        """Fit the personalisation, or return None if the protocol or the labels cannot validate it."""
        task, protocol = self.evaluation.task, self.evaluation.protocol
        if (
            "subject" not in self.evaluation.sampling.independent_groups
            or self.evaluation.protocol_splits.leaks
        ):
            return None
        if not {"subject", "dataset"} & set(protocol.held_out) or self._label_level in ("dataset", "subject"):
            return None
        indices = self._test_indices[find_first_indices(self._trial_codes)]
        order = order_by_time(task.windows.rows.iloc[indices])
        features = np.empty((len(indices), 0))
        # Where a block or recording has one label, a subject's class means would identify it, not the class.
        if self._label_level == task.groups.finest_identity:
            trial_codes = task.groups[self._label_level]
            features = compute_group_means(task.windows.features, trial_codes)[trial_codes[indices]]
        samples, indices = self.trials.take(order), indices[order]
        subjects = combine_codes([task.groups["subject"][indices]])
        return fit_personalization(
            SubjectTrials(subjects, samples.labels, samples.scores, features[order]),
            samples,
            calibration,
            self.options,
            task.groups["stimulus"][indices] if "stimulus" in protocol.held_out else None,
        )

    def make_final_pipeline(self) -> DecodingPipeline:
        """Return the pipeline to fit on all the data, with logits on the scale of the out-of-fold ones.

        The multi-view classifier derives its scale from a noisy inner validation. Left to that, the final
        model's scores would differ from those on which the probability calibration is fitted.
        """
        pipeline = self.evaluation.job.pipeline
        model = pipeline.trainer.model
        if not model.uses_segments or model.is_regressor:
            return pipeline
        # A class that was absent in training has a score of 0.
        is_complete = (self.windows.scores > 0).all(axis=1)
        if not is_complete.any():
            return pipeline
        log_scores = compute_log_scores(self.windows.scores[is_complete], 0)
        logits = compute_group_means(log_scores, combine_codes([self._trial_codes[is_complete]]))
        model = model.override_params({"logit_scale": float(logits.var(axis=0).mean() ** 0.5) or None})
        return replace(pipeline, trainer=replace(pipeline.trainer, model=model))

    def fit_prediction_interval(self) -> PredictionInterval | None:
        """Fit a regressor's conformal interval, or return None if the splits leak or the groups are few."""
        if self.evaluation.task.groups.targets is None or self.options.is_leaky:
            return None
        coverage = self.options.coverage
        window_error, trial_error = (
            -compute_conformal_quantile(
                -abs(samples.scores[:, 0]), samples, samples.compute_weights(), coverage
            )
            for samples in (self.windows, self.trials)
        )
        if np.isinf(trial_error):
            return None
        if np.isinf(window_error):
            window_error = float(abs(self.windows.scores).max())
        return PredictionInterval(
            coverage=coverage,
            window_error=max(window_error, trial_error),
            trial_error=trial_error,
            trial_windows=self._trial_windows,
        )

    def fit_typical_range(self) -> TypicalRange | None:
        """Fit the range of ordinary recordings, holding out subjects or else recordings."""
        task = self.evaluation.task
        subjects, recordings = task.groups["subject"], task.groups["recording"]
        recordings = combine_codes([subjects, recordings])
        groups = subjects if subjects.max() + 1 >= MIN_CROSS_FITTING_GROUPS else recordings
        return fit_typical_range(task.windows.features, recordings, groups)

    def _count_context_windows(self) -> float:
        """Count the windows of a trial on which one window's scores depend; 1 for a causal pipeline."""
        pipeline, segments = self.evaluation.job.pipeline, self.evaluation.job.windows.segments
        if pipeline.is_causal:
            return 1
        if pipeline.uses_trial_context or pipeline.trainer.model.uses_metadata:
            return self._trial_windows
        return 1 if segments is None else min(float(np.quantile(segments.sizes, 0.25)), self._trial_windows)

    @cached_property
    def _test_indices(self) -> NDArray[np.int64]:
        return np.concatenate([split.test for split in self.evaluation.job.splits])

    @cached_property
    def _trial_codes(self) -> NDArray[np.int64]:
        groups = self.evaluation.task.groups
        return combine_codes([groups[groups.finest_identity][self._test_indices]])

    @cached_property
    def _trial_windows(self) -> float:
        return float(np.quantile(np.bincount(self._trial_codes), 0.25))

    @cached_property
    def _label_level(self) -> str:
        """The coarsest nested identity at which the label is assigned."""
        groups = self.evaluation.task.groups
        return next((name for name in groups.label_levels if name != "stimulus"), groups.finest_identity)


def order_by_time(metadata: pd.DataFrame) -> NDArray[np.intp]:
    """Return the row order by subject, session, recording and onset. Rows without times keep their order."""
    keys = [metadata[name].astype("category").cat.codes for name in NESTED_IDENTITIES[:4]]
    return np.lexsort((metadata["start"].fillna(0), *reversed(keys)))


def assess_reliability(cv_result: CVResult, _: FitScheduler) -> AnalysisResult:
    """Compute the reliability of each task's headline model, with its own scores and after calibration.

    Parameters
    ----------
    cv_result : CVResult

    Returns
    -------
    AnalysisResult
        The table ``reliability``, with a row per task, level, ``is_calibrated`` and bin. The fields of
        ``ReliabilitySummary`` are repeated in each bin's row.
    """
    tables = []
    for task in cv_result.plan.tasks:
        if task.groups.targets is not None or (best := cv_result.find_best(task)) is None:
            continue
        fitter = ProbabilityFitter(cv_result, best)
        samples, options = fitter.trials, fitter.options
        if samples.n_groups < MIN_CROSS_FITTING_GROUPS:
            continue
        weights = samples.compute_weights(options.class_priors)
        keys = dict(zip(EVALUATION_COLUMNS, best.key, strict=True))
        highest = np.eye(samples.scores.shape[1], dtype=bool)[samples.scores.argmax(axis=1)]
        outputs = {False: (samples.scores, highest), True: cross_fit_level(samples, options)}
        for is_calibrated, (probabilities, sets) in outputs.items():
            level = task.groups.finest_identity
            summary = summarize_reliability(probabilities, sets, samples.labels, weights, level)
            bins = bin_confidences(probabilities, samples.labels, weights)
            tables.append(bins.assign(**keys, is_calibrated=is_calibrated, **dict(summary)))
    if not tables:
        return AnalysisResult()
    return AnalysisResult(
        {"reliability": pd.concat(tables, ignore_index=True).astype({"decided_accuracy": float})}
    )
