"""Fitting and scoring every evaluation of a plan, and selecting the headline score."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.schema import EVALUATION_COLUMNS, SCORE_COLUMNS
from eegfold.evaluation.nested_selection import predict_with_nested_selection
from eegfold.evaluation.plan import Evaluation, EvaluationPlan, TaskPlan
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.scoring import make_score_table, make_scorer
from eegfold.results.records import FailureRecord, Headline, InflatedComparison, ReferenceScore
from eegfold.utils.text import format_list

logger = logging.getLogger(__name__)

_MAX_REPORTED_WARNINGS = 10
_MIN_EXTRA_INFLATION = 0.05
"""A comparison model is named if leakage raises its score by this much more than the headline model's."""


@dataclass(frozen=True, eq=False)
class _LazyPredictions(Mapping[Evaluation, pd.DataFrame]):
    """Builds each predictions table on access, because its metadata takes as much memory as its scores."""

    class_scores: dict[Evaluation, NDArray[np.float32]]

    def __getitem__(self, evaluation: Evaluation) -> pd.DataFrame:
        return evaluation.make_predictions(self.class_scores[evaluation])

    def __iter__(self) -> Iterator[Evaluation]:
        return iter(self.class_scores)

    def __len__(self) -> int:
        return len(self.class_scores)


@dataclass(frozen=True, eq=False)
class CVResult:
    """The cross-validation results of a plan, which every further analysis reads.

    Attributes
    ----------
    plan : EvaluationPlan
    predictions : mapping of Evaluation to DataFrame
        The predictions table of each evaluation that succeeded, in the plan's order.
    scores : DataFrame
        The rows of ``scores.csv``.
    failures : list of FailureRecord
    findings : list of Finding
        The warnings that the models emitted.
    seconds : dict of Evaluation to float
        The time of each evaluation's fits, summed over the workers.
    nested_scores : dict of TaskPlan to ndarray of shape (n_tested, n_classes)
        The class scores of nested selection, for each task whose headline selects among several models.
    """

    plan: EvaluationPlan
    predictions: Mapping[Evaluation, pd.DataFrame]
    scores: pd.DataFrame
    failures: list[FailureRecord]
    findings: list[Finding]
    seconds: dict[Evaluation, float]
    nested_scores: dict[TaskPlan, NDArray[np.float32]] = field(default_factory=dict)

    @property
    def fit_seconds(self) -> dict[str, float]:
        """``seconds``, summed by model name and rounded to milliseconds."""
        totals = {model.name: 0.0 for model in self.plan.models}
        for evaluation, seconds in self.seconds.items():
            totals[evaluation.model.name] += seconds
        return {name: round(total, 3) for name, total in totals.items()}

    def get_score(self, evaluation: Evaluation) -> float:
        """Return the headline metric of ``evaluation``, at trial level if the trials are known."""
        level = evaluation.task.groups.score_level
        return float(self._score_values[*evaluation.key, level, evaluation.task.metric])

    def get_candidates(self, task: TaskPlan) -> list[Evaluation]:
        """Return the successful evaluations with the protocol and calibration of the headline of ``task``."""
        return self.plan.select_candidates(task, self.predictions)

    def get_headline_models(self, task: TaskPlan) -> list[Evaluation]:
        """Return the one evaluation behind the headline, or the candidates of its nested selection."""
        return self.plan.select_headline_models(task, self.predictions)

    def find_best(self, task: TaskPlan) -> Evaluation | None:
        """Find the headline's evaluation, or None if every evaluation of ``task`` failed.

        It is that of the model fixed in advance, or else the one that the selection picks on all the data.
        """
        sign = METRIC_SPECS[task.metric].sign
        return max(self.get_headline_models(task), key=lambda item: sign * self.get_score(item), default=None)

    def get_headline_predictions(self, best: Evaluation) -> pd.DataFrame:
        """Return the predictions behind the headline whose evaluation is ``best``, after any selection."""
        if self.plan.search:
            return self.plan.search.predictions
        if best.task in self.nested_scores:
            return best.make_predictions(self.nested_scores[best.task])
        return self.predictions[best]

    def make_headline(self, task: TaskPlan) -> Headline | None:
        """Make the headline of ``task``, without its test, or return None if every evaluation failed."""
        best = self.find_best(task)
        if best is None:
            return None
        level = task.groups.score_level
        search = self.plan.search
        n_candidates = len(search.table if search else self.get_headline_models(task))
        is_nested = n_candidates > 1
        scorer = make_scorer(self.get_headline_predictions(best), (search or best).sampling, level)
        summary = scorer.summarize_metric(task.metric)

        # The references are scores of the same model and calibration under the other protocols.
        others = [
            evaluation
            for evaluation in self.predictions
            if evaluation is not best
            and (evaluation.task, evaluation.model, evaluation.calibration)
            == (task, best.model, best.calibration)
        ]
        leaky = self._find_leaky_reference(best, others)
        leakage_free = _find_leakage_free_reference(best, leaky, others) if leaky else None
        cross_subject = next((other for other in others if other.protocol.base_name == "subject"), None)
        given_folds = next((other for other in others if other.protocol.is_given), None)
        return Headline(
            protocol=best.protocol.name,
            model=best.model.name,
            calibration=best.calibration,
            level=level,
            metric=task.metric,
            value=summary["value"],
            ci_low=summary["ci_low"],
            ci_high=summary["ci_high"],
            chance=summary["chance"],
            n_candidates=n_candidates,
            n_comparisons=0 if search else len(self.get_candidates(task)) - n_candidates,
            search=search.record if search else None,
            selected_model_value=self.get_score(best) if is_nested else None,
            is_baseline=best.model.is_baseline,
            leaky_reference=self._make_reference_score(leaky),
            leakage_free_reference=self._make_reference_score(leakage_free),
            cross_subject_reference=self._make_reference_score(cross_subject),
            given_folds_reference=self._make_reference_score(given_folds),
            inflated_comparison=self._find_inflated_comparison(best, leaky) if leaky else None,
        )

    @cached_property
    def _score_values(self) -> dict[tuple[str, ...], float]:
        """The ``value`` column of ``scores``, by evaluation key, level and metric."""
        return self.scores.set_index([*EVALUATION_COLUMNS, "level", "metric"])["value"].to_dict()

    def _find_leaky_reference(self, best: Evaluation, others: list[Evaluation]) -> Evaluation | None:
        """Find the predefined folds if they leak, and otherwise the leaky protocol with the highest score."""
        if best.protocol_splits.leaks:
            return None
        leaky = [other for other in others if other.protocol_splits.leaks]
        sign = METRIC_SPECS[best.task.metric].sign
        return max(
            leaky, key=lambda other: (other.protocol.is_given, sign * self.get_score(other)), default=None
        )

    def _find_inflated_comparison(self, best: Evaluation, leaky: Evaluation) -> InflatedComparison | None:
        """Find the model that gains most under the protocol of ``leaky``, unless ``best`` gains as much."""
        if self.plan.study.is_regression:
            return None
        values = {item.model.name: self.get_score(item) for item in self.get_candidates(best.task)}
        comparisons = [
            InflatedComparison(
                model=name, protocol=leaky.protocol.name, leaky_value=self.get_score(item), value=values[name]
            )
            for item in self.predictions
            if (item.protocol_splits, item.calibration) == (leaky.protocol_splits, leaky.calibration)
            and (name := item.model.name) in values
        ]
        largest = max(comparisons, key=lambda comparison: comparison.leaky_value - comparison.value)
        min_inflation = max(self.get_score(leaky) - self.get_score(best), 0) + _MIN_EXTRA_INFLATION
        return largest if largest.leaky_value - largest.value >= min_inflation else None

    def _make_reference_score(self, evaluation: Evaluation | None) -> ReferenceScore | None:
        """Make the stored record of a reference, if there is one."""
        if evaluation is None:
            return None
        return ReferenceScore(protocol=evaluation.protocol.name, value=self.get_score(evaluation))


def cross_validate(plan: EvaluationPlan, scheduler: FitScheduler) -> CVResult:
    """Fit and score every evaluation of a plan, and any nested selection among its models.

    Parameters
    ----------
    plan : EvaluationPlan
    scheduler : FitScheduler

    Returns
    -------
    CVResult
        An evaluation with a failed fit is listed in ``failures``, and has no scores.
    """
    class_scores, score_tables, failures, seconds = {}, {}, {}, {}
    model_warnings: set[tuple[str, str]] = set()
    for index, result in scheduler.run_jobs([evaluation.job for evaluation in plan.evaluations]):
        evaluation = plan.evaluations[index]
        task_name, protocol_name, model_name, _ = evaluation.key
        seconds[evaluation] = result.seconds
        model_warnings.update((model_name, message) for message in result.warnings)
        if result.error:
            logger.info("Evaluation %s failed: %s", "/".join(evaluation.key), result.error)
            failures[evaluation] = FailureRecord(
                task=task_name, protocol=protocol_name, model=model_name, error=result.error
            )
            continue
        logger.debug("Evaluation %s took %.2f s to fit", "/".join(evaluation.key), result.seconds)
        class_scores[evaluation] = result.scores
        table = make_score_table(evaluation.make_predictions(class_scores[evaluation]), evaluation.sampling)
        key_columns = dict(zip(EVALUATION_COLUMNS, evaluation.key, strict=True))
        score_tables[evaluation] = table.assign(**key_columns, leaky=bool(evaluation.protocol_splits.leaks))

    # The jobs complete in any order, so the results are reordered to match the plan.
    succeeded = [evaluation for evaluation in plan.evaluations if evaluation in score_tables]
    tables = [score_tables[evaluation] for evaluation in succeeded] or [pd.DataFrame(columns=SCORE_COLUMNS)]
    cv_result = CVResult(
        plan=plan,
        predictions=_LazyPredictions({evaluation: class_scores[evaluation] for evaluation in succeeded}),
        scores=pd.concat(tables, ignore_index=True)[SCORE_COLUMNS],
        failures=[failures[evaluation] for evaluation in plan.evaluations if evaluation in failures],
        findings=[
            Finding("model", "info", f"{model_name} warned: {message}", code="model_warning")
            for model_name, message in sorted(model_warnings)[:_MAX_REPORTED_WARNINGS]
        ],
        seconds=seconds,
    )
    candidate_sets = {
        task: {evaluation: class_scores[evaluation] for evaluation in headline_models}
        for task in plan.tasks
        if len(headline_models := cv_result.get_headline_models(task)) > 1
    }
    nested_scores = predict_with_nested_selection(list(candidate_sets.values()), scheduler)
    return replace(
        cv_result,
        nested_scores=dict(zip(candidate_sets, nested_scores, strict=True)),
        findings=[*cv_result.findings, *_report_replaced_headline_model(cv_result)],
    )


def _report_replaced_headline_model(cv_result: CVResult) -> Iterator[Finding]:
    """Report each task whose headline does not come from the model that was fixed in advance."""
    plan = cv_result.plan
    requested_name = plan.headline_model or plan.study.models.headline
    for task in plan.tasks if requested_name else ():
        names = [evaluation.model.name for evaluation in cv_result.get_headline_models(task)]
        if names and names != [requested_name]:
            message = (
                f"{plan.format_task_prefix(task)}The headline's model (models.headline) is {requested_name}, "
                f"which has no score for the headline's protocol, "
                f"so the headline comes from {format_list(names)}."
            )
            yield Finding(
                "model", "warning", message, code="headline_model_replaced", details={"task": task.name}
            )


def _find_leakage_free_reference(
    best: Evaluation, leaky: Evaluation, others: list[Evaluation]
) -> Evaluation | None:
    """Find the least strict leakage-free protocol that ranks between ``leaky`` and ``best``.

    It must pool the subjects if and only if ``leaky`` does, so that only the leakage differs. A protocol that
    holds out the same groups as ``best``, as ``trial`` does with one trial per subject, is no step between.
    """
    groups, held_out = best.task.groups, best.protocol.held_out
    for other in others:
        is_finer = len(held_out) != 1 or any(
            groups.has_spanning_group(held_out[0], identity) for identity in other.protocol.held_out
        )
        is_between = leaky.protocol.rank < other.protocol.rank < best.protocol.rank
        is_comparable = other.protocol.per_subject == leaky.protocol.per_subject
        if is_between and is_comparable and is_finer and not other.protocol_splits.leaks:
            return other
    return None
