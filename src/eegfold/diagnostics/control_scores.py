"""Cross-validation of the audited model on other inputs, over the audited splits."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.schema import HEADLINE_METRIC
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows
from eegfold.diagnostics.context import AuditContext, subsample_splits
from eegfold.estimators.registry import MODELS
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.jobs import FitJob
from eegfold.execution.predictions import make_prediction_table
from eegfold.metrics.scorer import SamplingDesign, Scorer, get_score_levels
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer


@dataclass(frozen=True, eq=False)
class ControlScore:
    """The headline metric of one cross-validation, whose tests are over the groups that carry the label.

    Attributes
    ----------
    scorer : Scorer
    """

    scorer: Scorer

    @cached_property
    def value(self) -> float:
        """The score."""
        return self.scorer.compute_metric(HEADLINE_METRIC).value

    @cached_property
    def chance(self) -> float:
        """The chance level."""
        return self.scorer.compute_metric(HEADLINE_METRIC).chance

    @property
    def gain(self) -> float:
        """The score minus chance."""
        return self.value - self.chance

    def is_above_chance(self, alpha: float) -> bool:
        """Return whether the score exceeds chance at the one-sided level ``alpha``."""
        return self.scorer.summarize_metric(HEADLINE_METRIC, 2 * alpha)["ci_low"] > self.chance

    def is_above(self, other: ControlScore, alpha: float) -> bool:
        """Return whether the score exceeds ``other`` in a paired test at the one-sided level ``alpha``."""
        return self.scorer.compare_paired(other.scorer, HEADLINE_METRIC, 2 * alpha)["ci_low"] > 0


class ControlEvaluator:
    """Scores the headline's model, or LDA if the audit has no headline, on variants of the windows.

    LDA also replaces a model that cannot take other channels.

    Parameters
    ----------
    context : AuditContext
    """

    def __init__(self, context: AuditContext) -> None:
        self._context = context
        if context.headline is None:
            self.pipeline = DecodingPipeline(Study(), Trainer(MODELS["lda"], PROTOCOLS["trial"]))
            self._all_splits = context.splits
        else:
            self.pipeline, self._all_splits = context.headline.job.pipeline, context.headline.job.splits
        self._reuses_headline = not self.pipeline.trainer.model.has_fixed_channels
        if not self._reuses_headline:
            trainer = replace(self.pipeline.trainer, model=MODELS["lda"], param_grid={})
            self.pipeline = replace(self.pipeline, trainer=trainer)
        self._splits: list[Split] = subsample_splits(self._all_splits)

    @property
    def uses_signals(self) -> bool:
        """Whether the model reads ``Windows.signals``, and not the features."""
        return self.pipeline.trainer.model.input_type == "signals"

    @cached_property
    def full_score(self) -> ControlScore:
        """The score on the unchanged windows. The headline's predictions are reused."""
        predictions = self._context.headline_predictions
        if predictions is None or not self._reuses_headline:
            return self.score_windows(self._context.windows)
        stops = np.cumsum([len(split.test) for split in self._all_splits])
        stop_by_split = {id(split): stop for split, stop in zip(self._all_splits, stops, strict=True)}
        indices = [stop_by_split[id(split)] + np.arange(-len(split.test), 0) for split in self._splits]
        return self._score_predictions(predictions.iloc[np.concatenate(indices)].reset_index(drop=True))

    def score_windows(self, windows: Windows) -> ControlScore:
        """Cross-validate the model on ``windows``, which have the audited rows and are not transformed."""
        audited = self._context.windows
        windows = replace(
            windows, rows=audited.rows, offsets=audited.offsets, covariates=audited.covariates, controls={}
        )
        transformed = Executor(jobs=1).run_task(
            self.pipeline.transform,
            WorkerTask("Transforming the windows of a control"),
            shared=(windows,),
            isolate=self.pipeline.transform_imports_torch,
        )
        job = FitJob(self.pipeline, transformed, self._splits)
        [(_, result)] = self._context.scheduler.run_jobs([job], "Checking for artifacts")
        if result.error:
            raise RuntimeError(result.error)
        return self._score_predictions(make_prediction_table(windows.rows, self._splits, result.scores))

    def _score_predictions(self, predictions: pd.DataFrame) -> ControlScore:
        """Score a predictions table at its coarsest level."""
        groups = self._context.groups
        # Without trials, the windows of a recording cannot be assumed to be independent, so the last known
        # identity is used.
        has_trials = "trial" in groups.known_identities
        identities = groups.label_levels if has_trials else groups.known_identities[-1:]
        sampling = SamplingDesign(
            groups.get_independent_groups(identities),
            tested_fraction=min(len(predictions) / len(self._context.windows), 1),
        )
        return ControlScore(Scorer(predictions, sampling, get_score_levels(predictions)[-1]))
