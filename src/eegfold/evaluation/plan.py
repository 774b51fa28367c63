"""The plan of a run: every combination of task, protocol, calibration and model, fixed before any fit."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.config.transfer import Calibration
from eegfold.containers.findings import Finding
from eegfold.containers.schema import HEADLINE_METRIC, EvaluationKey
from eegfold.containers.windows import Windows
from eegfold.estimators.selection import get_headline_model_name
from eegfold.estimators.specification import ModelSpec
from eegfold.evaluation.search_result import SearchResult
from eegfold.execution.jobs import FitJob
from eegfold.execution.predictions import make_prediction_table
from eegfold.metrics.scorer import SamplingDesign
from eegfold.model_selection.applicable_protocols import ProtocolSelection
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import ProtocolSplits
from eegfold.model_selection.protocols import Protocol, find_protocol


@dataclass(frozen=True, eq=False)
class TaskPlan:
    """The data and the protocols of one task.

    Attributes
    ----------
    name : str
    windows : Windows
        The windows that the task labels.
    groups : GroupIndex
    protocols : ProtocolSelection
    metric : str
        The metric of the headline.
    prepared_windows : dict
        The results of ``DecodingPipeline.transform``, shared by the models that transform alike.
    """

    name: str
    windows: Windows
    groups: GroupIndex
    protocols: ProtocolSelection
    metric: str = HEADLINE_METRIC
    prepared_windows: dict[object, Windows] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One model under one protocol and calibration, for one task.

    Attributes
    ----------
    task : TaskPlan
    protocol_splits : ProtocolSplits
    calibration : str
    job : FitJob
        Its splits differ from those of ``protocol_splits`` under few-shot calibration.
    """

    task: TaskPlan
    protocol_splits: ProtocolSplits
    calibration: str
    job: FitJob

    @property
    def model(self) -> ModelSpec:
        """The model that is evaluated."""
        return self.job.model

    @property
    def protocol(self) -> Protocol:
        """The protocol under which it is evaluated."""
        return self.protocol_splits.protocol

    @property
    def key(self) -> EvaluationKey:
        """The values of ``EVALUATION_COLUMNS``."""
        return self.task.name, self.protocol.name, self.model.name, self.calibration

    @cached_property
    def sampling(self) -> SamplingDesign:
        """The design on which its confidence intervals rest."""
        n_tested = sum(len(split.test) for split in self.job.splits)
        return SamplingDesign(
            independent_groups=self.protocol_splits.independent_groups,
            per_subject=self.protocol.per_subject,
            tested_fraction=n_tested / len(self.task.windows),
        )

    def make_predictions(self, scores: NDArray[np.float32]) -> pd.DataFrame:
        """Make the predictions table from the job's class scores, of shape (n_tested, n_classes)."""
        return make_prediction_table(self.job.windows.rows, self.job.splits, scores)


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    """All evaluations of a run.

    Attributes
    ----------
    study : Study
    tasks : list of TaskPlan
    models : list of ModelSpec
    evaluations : list of Evaluation
    findings : list of Finding
        Those about the splits of one protocol have ``details`` with the keys ``task`` and ``protocol``.
    search : SearchResult or None
        If given, ``study`` is the candidate that it selects, and the headline is its score.
    """

    study: Study
    tasks: list[TaskPlan]
    models: list[ModelSpec]
    evaluations: list[Evaluation]
    findings: list[Finding]
    search: SearchResult | None = None

    @property
    def headline_model(self) -> str | None:
        """The model that is fixed in advance as the headline's, if it is among ``models``."""
        names = [model.name for model in self.models]
        name = get_headline_model_name(self.study.models, names)
        return name if name in names else None

    def select_headline_models(self, task: TaskPlan, evaluations: Iterable[Evaluation]) -> list[Evaluation]:
        """Select the one candidate that gives a task's headline, or all that its nested selection compares.

        The parameters are those of ``select_candidates``. If ``headline_model`` is not a candidate, the
        first candidate replaces it, so that the choice still does not depend on the scores.
        """
        candidates = self.select_candidates(task, evaluations)
        if self.headline_model is None:
            return candidates
        return [item for item in candidates if item.model.name == self.headline_model] or candidates[:1]

    def select_candidates(self, task: TaskPlan, evaluations: Iterable[Evaluation]) -> list[Evaluation]:
        """Select the evaluations that share the protocol and calibration of a task's headline score.

        They share the least calibration that was run, and one protocol: the goal, or else the strictest
        leakage-free one, or else the strictest. Baselines compete only if there is no other model.

        Parameters
        ----------
        task : TaskPlan
        evaluations : iterable of Evaluation
            The evaluations to select from, such as those that succeeded.

        Returns
        -------
        list of Evaluation
        """
        candidates = [evaluation for evaluation in evaluations if evaluation.task is task]
        if not candidates:
            return []
        candidates = [candidate for candidate in candidates if not candidate.model.is_baseline] or candidates
        # The calibration is fixed first, so that scores under different calibrations never compete.
        calibration = min(
            (candidate.calibration for candidate in candidates), key=get_args(Calibration).index
        )
        candidates = [candidate for candidate in candidates if candidate.calibration == calibration]
        goal = get_goal_name(self.study)
        on_goal = [candidate for candidate in candidates if candidate.protocol.name == goal]
        leakage_free = [candidate for candidate in candidates if not candidate.protocol_splits.leaks]
        candidates = on_goal or leakage_free or candidates
        strictest = max(candidates, key=lambda candidate: candidate.protocol.rank)
        return [
            candidate for candidate in candidates if candidate.protocol_splits is strictest.protocol_splits
        ]

    def format_task_prefix(self, task: TaskPlan) -> str:
        """Return the prefix for a message about ``task``, which is empty if it is the only task."""
        return f"Task '{task.name}': " if len(self.tasks) > 1 else ""


def get_goal_name(study: Study) -> str | None:
    """Return the canonical name of the protocol in ``evaluation.goal``, if it is set."""
    return find_protocol(study.evaluation.goal).name if study.evaluation.goal else None
