"""Paired comparison of the headline's model with the others, and the ranks of the models by protocol."""

from math import comb
from typing import Any

import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.schema import EVALUATION_COLUMNS
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import Evaluation, TaskPlan
from eegfold.metrics.scoring import make_scorer
from eegfold.utils.options import format_option

_ALPHA = 0.05


def compare_models(cv_result: CVResult, task: TaskPlan) -> AnalysisResult:
    """Compare the models of one task at the headline's calibration.

    Other calibrations are excluded, because they use different amounts of the test subject's data.

    Parameters
    ----------
    cv_result : CVResult
        The cross-validated predictions and scores of the run.
    task : TaskPlan
        The task whose models are compared.

    Returns
    -------
    AnalysisResult
        The tables ``model_differences`` and ``model_ranks``. Empty with fewer than two candidate models.
        A finding names the best comparison model if it is significantly better than the headline's.
    """
    best = cv_result.find_best(task)
    if best is None or len(cv_result.get_candidates(task)) < 2:
        return AnalysisResult()
    differences = _compute_differences(cv_result, best)
    return AnalysisResult(
        tables={"model_differences": differences, "model_ranks": _compute_ranks(cv_result, best)},
        findings=_report_better_model(cv_result, best, differences.iloc[0]),
    )


def _report_better_model(cv_result: CVResult, headline: Evaluation, comparison: pd.Series) -> list[Finding]:
    """Report the model of ``comparison`` if it is significantly better than the headline's."""
    spec = METRIC_SPECS[headline.task.metric]
    if not (spec.sign * comparison["difference"] < 0 and comparison["p_adjusted"] <= _ALPHA):
        return []
    task, model = headline.task, comparison["model"]
    gain = abs(comparison["difference"])
    advantage = (
        f"{spec.format_value(gain)} better in {spec.label}"
        if spec.is_regression
        else f"{100 * gain:.1f} points more"
    )
    message = (
        f"{cv_result.plan.format_task_prefix(task)}{model} scores {advantage} "
        f"than the headline's model, {headline.model.name} (p = {comparison['p_adjusted']:.2g}, "
        f"corrected for the comparisons). To make it the headline, use {format_option('models', model)}; as "
        "that choice follows the scores, report it, or name several models to score the selection too."
    )
    details = {"task": task.name, "model": model}
    return [Finding("model", "warning", message, code="comparison_model_better", details=details)]


def _compute_differences(cv_result: CVResult, best: Evaluation) -> pd.DataFrame:
    """Test the paired difference between ``best`` and every other candidate for the headline."""
    candidates = cv_result.get_candidates(best.task)
    level = best.task.groups.score_level
    # A model that was selected on the test folds could have been either member of any pair.
    is_selected = len(cv_result.get_headline_models(best.task)) > 1
    n_pairs = comb(len(candidates), 2) if is_selected else len(candidates) - 1
    best_scorer = make_scorer(cv_result.predictions[best], best.sampling, level)
    records = []
    for candidate in candidates:
        if candidate is best:
            continue
        # All candidates share the target type, and thus the class of the scorer.
        scorer: Any = make_scorer(cv_result.predictions[candidate], candidate.sampling, level)
        records.append(
            {
                **dict(zip(EVALUATION_COLUMNS, candidate.key, strict=True)),
                "level": level,
                "metric": best.task.metric,
                "best": best.model.name,
                **best_scorer.compare_paired(scorer, best.task.metric, _ALPHA / n_pairs),
            }
        )
    table = pd.DataFrame(records)
    table["p_adjusted"] = (table["p"] * n_pairs).clip(upper=1)
    return table.sort_values(
        "difference", ascending=METRIC_SPECS[best.task.metric].greater_is_better, kind="stable"
    )


def _compute_ranks(cv_result: CVResult, best: Evaluation) -> pd.DataFrame:
    """Rank the models other than baselines by the headline metric, within each protocol."""
    scores = cv_result.scores
    model_names = [model.name for model in cv_result.plan.models if not model.is_baseline]
    is_selected = (
        (scores["task"] == best.task.name)
        & (scores["calibration"] == best.calibration)
        & (scores["level"] == best.task.groups.score_level)
        & (scores["metric"] == best.task.metric)
        & scores["model"].isin(model_names)
    )
    table = scores.loc[is_selected, [*EVALUATION_COLUMNS, "level", "metric", "value", "leaky"]]
    ranks = table.groupby("protocol")["value"].rank(
        method="min", ascending=not METRIC_SPECS[best.task.metric].greater_is_better
    )
    return table.assign(rank=ranks.astype(int))
