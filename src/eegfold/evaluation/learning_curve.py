"""The score of the headline's model as a function of the number of training subjects and trials."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.containers.split import Split
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import Evaluation
from eegfold.evaluation.sample_size import estimate_sample_sizes
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.scoring import make_scorer
from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.text import format_count

_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)
_SUMMARY_COLUMNS = ("value", "ci_low", "ci_high", "chance")


def compute_learning_curves(cv_result: CVResult, scheduler: FitScheduler) -> AnalysisResult:
    """Refit each task's headline model on subsets of each split's training rows, if that is requested.

    All points share the headline's test rows, and the last point of each curve is the model's own score.

    Parameters
    ----------
    cv_result : CVResult
    scheduler : FitScheduler

    Returns
    -------
    AnalysisResult
        Those of the tables ``learning_curve`` and ``sample_size`` that apply.
    """
    plan, study = cv_result.plan, cv_result.plan.study
    tables, findings = defaultdict(list), []
    for task in plan.tasks if "learning-curve" in study.analyses.names else ():
        if (best := cv_result.find_best(task)) is None:
            continue
        curves, messages = _compute_curves(best, cv_result, scheduler)
        sizes = estimate_sample_sizes(best, cv_result.predictions[best], study.analyses.ci_width)
        for name, table in {"learning_curve": curves, "sample_size": sizes}.items():
            if not table.empty:
                keys = {"task": task.name, "protocol": best.protocol.name, "model": best.model.name}
                tables[name].append(pd.DataFrame({**keys, "metric": task.metric, **table}))
        for message in messages:
            message = plan.format_task_prefix(task) + message
            findings.append(Finding("analysis", "warning", message, code="learning_curve_incomplete"))
    return AnalysisResult(
        {name: pd.concat(pieces, ignore_index=True) for name, pieces in tables.items()}, findings
    )


def subsample_splits(evaluation: Evaluation, identity: str, seed: int) -> list[list[Split]]:
    """Draw nested subsets of the training groups of each split.

    Subjects are drawn within their class if they have one. Trials are drawn within each subject and class.
    Each such stratum keeps at least one group, and few-shot calibration keeps its trials.

    Parameters
    ----------
    evaluation : Evaluation
    identity : {"subject", "trial", "window"}
    seed : int

    Returns
    -------
    list of list of Split
        The splits of each point, by increasing size. The complete training sets are not among them.
    """
    groups, splits = evaluation.task.groups, evaluation.job.splits
    codes, first_indices = groups[identity], find_first_indices(groups[identity])
    labels = groups.labels[first_indices]
    if identity == "subject":
        strata = labels * ("subject" in groups.label_levels)
    else:
        strata = combine_codes([groups["subject"][first_indices], labels])
    rng = np.random.default_rng([seed, 8])
    points: list[list[Split]] = [[] for _ in _FRACTIONS]
    for split in splits:
        is_fixed = np.zeros(len(split.train), bool)
        if evaluation.calibration == "few-shot":
            is_fixed = np.isin(groups["session"][split.train], groups["session"][split.test])
        shuffled = rng.permutation(np.unique(codes[split.train[~is_fixed]]))
        ranks = pd.Series(shuffled).groupby(strata[shuffled]).cumcount().to_numpy()
        stratum_sizes = np.bincount(strata[shuffled])[strata[shuffled]]
        for point, fraction in zip(points, _FRACTIONS, strict=True):
            selected = shuffled[ranks < np.maximum(np.rint(fraction * stratum_sizes), 1)]
            point.append(replace(split, train=split.train[is_fixed | np.isin(codes[split.train], selected)]))
    by_size = {_count_training_groups(codes, point): point for point in points}
    return [point for size, point in by_size.items() if size < _count_training_groups(codes, list(splits))]


def _compute_curves(
    evaluation: Evaluation, cv_result: CVResult, scheduler: FitScheduler
) -> tuple[pd.DataFrame, list[str]]:
    """Compute the curves of one evaluation, and the messages about their missing points."""
    task, groups = evaluation.task, evaluation.task.groups
    identities = [groups.finest_identity]
    if {"subject", "dataset"} & set(evaluation.protocol_splits.inner_protocol.held_out):
        identities = ["subject", *identities] if "subject" in groups.known_identities else identities
    seed = cv_result.plan.study.evaluation.seed
    points = [
        (identity, splits)
        for identity in identities
        for splits in subsample_splits(evaluation, identity, seed)
        if all(np.ptp(groups.labels[split.train]) for split in splits)
    ]
    if not points:
        return pd.DataFrame(), ["There is no learning curve, because no training set can be made smaller."]

    def summarize_point(identity: str, splits: list[Split], predictions: pd.DataFrame) -> dict[str, object]:
        summary = make_scorer(predictions, evaluation.sampling, groups.score_level).summarize_metric(
            task.metric
        )
        return {
            "unit": identity,
            **_count_training_sizes(groups, identity, splits),
            **{name: summary[name] for name in _SUMMARY_COLUMNS},
        }

    jobs = [replace(evaluation.job, splits=splits) for _, splits in points]
    records, errors = [], {}
    for index, result in scheduler.run_jobs(jobs, "Learning curves"):
        if result.error:
            errors[index] = result.error
        else:
            predictions = replace(evaluation, job=jobs[index]).make_predictions(result.scores)
            records.append(summarize_point(*points[index], predictions))
    for identity in dict(points):
        records.append(
            summarize_point(identity, list(evaluation.job.splits), cv_result.predictions[evaluation])
        )
    messages = []
    if errors:
        messages.append(
            f"The learning curves omit {format_count(len(errors), 'point')} for which "
            f"{evaluation.model.name} could not be fitted: {errors[min(errors)]}"
        )
    return pd.DataFrame(records).sort_values(["unit", "size"], ignore_index=True), messages


def _count_training_sizes(groups: GroupIndex, identity: str, splits: list[Split]) -> dict[str, float]:
    """Count the mean training groups of ``identity``, subjects and trials of one fit."""
    identities = {"size": identity, "subjects": "subject", "trials": groups.finest_identity}
    return {column: _count_training_groups(groups[name], splits) for column, name in identities.items()}


def _count_training_groups(codes: NDArray[np.int64], splits: list[Split]) -> float:
    """Count the groups that a split trains on, on average."""
    return float(np.mean([len(pd.unique(codes[split.train])) for split in splits]))
