"""Findings that state the results and limitations of the permutation tests."""

from collections import defaultdict
from math import exp

import pandas as pd

from eegfold.containers.findings import Finding, Severity
from eegfold.containers.metric_specs import METRIC_SPECS, format_level
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import Evaluation, TaskPlan
from eegfold.results.conclusion import ALPHA, MISSING_TEST_CODE
from eegfold.stats.headline_test import estimate_refit_seconds, plan_fast_test
from eegfold.stats.null_distributions import NullDistribution, PermutationTest
from eegfold.stats.target_permutation import TargetPermutationScheme
from eegfold.utils.options import format_command, format_option, format_setting
from eegfold.utils.text import format_count, format_duration, format_list, pluralize

_N_SUGGESTED_PERMUTATIONS = 1000
_CALIBRATION_PHRASES = {"none": "", "unlabelled": " with unsupervised alignment"}


def make_significance_findings(
    cv_result: CVResult, nulls: list[NullDistribution], test_table: pd.DataFrame, n_tasks: int
) -> list[Finding]:
    """Make one finding for each headline's test and ridge test, and one for the best refitted model.

    They give the figures. Only the verdict draws a conclusion.

    Parameters
    ----------
    cv_result : CVResult
    nulls : list of NullDistribution
    test_table : DataFrame
        The table ``tests``, with one row per element of ``nulls``.
    n_tasks : int
        The number of tasks that are tested.

    Returns
    -------
    list of Finding
        A finding is a warning if its p-value is unreliable or cannot reach significance.
    """
    indices_by_test = defaultdict(list)
    for index, null in enumerate(nulls):
        if len(null.scores):
            indices_by_test[null.test, null.method, null.is_headline].append(index)

    findings = []
    for (test, _, is_headline), indices in indices_by_test.items():
        best_index = max(indices, key=lambda index: METRIC_SPECS[test.metric].sign * nulls[index].observed)
        null, row = nulls[best_index], test_table.iloc[best_index]
        n_tests = min(n_tasks, test_table["task"][test_table["metric"] == test.metric].nunique())
        # A test that stopped early would have continued for a higher score, so the requested number counts.
        limitation = _describe_limitation(test, null.budget.n_permutations, n_tests)
        n_models = (
            1 if is_headline else sum((other.test, other.method) == (test, null.method) for other in nulls)
        )
        sentences = [
            _describe_result(null, row, n_models, n_tests),
            _describe_null_bias(test, row),
            limitation,
            None if is_headline else "This is not the headline's test, so the verdict does not rest on it.",
        ]
        message = cv_result.plan.format_task_prefix(test.task) + " ".join(filter(None, sentences))
        severity: Severity = "warning" if limitation else "info"
        details = {"task": test.task.name, "headline": is_headline}
        findings.append(Finding("significance", severity, message, code="permutation_test", details=details))
        if is_headline and isinstance(test.scheme, TargetPermutationScheme) and test.scheme.order is not None:
            message = (
                f"{cv_result.plan.format_task_prefix(test.task)}Consecutive "
                f"{pluralize(test.scheme.identity)} have similar values of the target, so the test shifts it "
                "in time instead of shuffling it."
            )
            findings.append(Finding("permutation", "info", message, code="target_shifted"))
    return findings


def make_missing_test_finding(cv_result: CVResult, task: TaskPlan, is_selected: bool) -> Finding:
    """Say that the headline of ``task`` has no permutation test, and how to get one.

    Parameters
    ----------
    cv_result : CVResult
    task : TaskPlan
    is_selected : bool
        Whether ``statistics.tasks`` includes the task.

    Returns
    -------
    Finding
        ``details["hint"]`` is the sentence for the verdict.
    """
    settings, headline_models = cv_result.plan.study.statistics, cv_result.get_headline_models(task)
    requested_names = set(settings.models or ()) & {model.name for model in cv_result.plan.models}
    steps = [] if is_selected else [f"add {task.name} to statistics.tasks"]
    is_fast = plan_fast_test(cv_result.plan, headline_models) is not None and not cv_result.plan.search
    if not is_fast:
        if not settings.permutations:
            steps.append(
                f"give {format_option('permutations', _N_SUGGESTED_PERMUTATIONS)} to {format_command('run')}"
            )
        if requested_names and not {item.model.name for item in headline_models} <= requested_names:
            steps.append("list all of its models in statistics.models")
    hint = f"To get one, {' and '.join(steps) or 'use a model that does not fail on permuted labels'}."
    message = f"{cv_result.plan.format_task_prefix(task)}The headline has no permutation test. {hint}"
    if not (is_fast or cv_result.plan.search):
        seconds = _N_SUGGESTED_PERMUTATIONS * estimate_refit_seconds(headline_models)
        message += (
            f" {_N_SUGGESTED_PERMUTATIONS:,} permutations take about {format_duration(seconds)} of CPU time."
        )
        fast_names = [
            item.model.name for item in headline_models if item.job.pipeline.trainer.has_fast_permutations
        ]
        if len(headline_models) > 1 and fast_names:
            setting = format_setting("models.headline", fast_names[0])
            message += f" With {setting}, the test needs no refitting."
    return Finding(
        "significance", "info", message, code=MISSING_TEST_CODE, details={"task": task.name, "hint": hint}
    )


def make_untested_findings(cv_result: CVResult, untested: list[Evaluation]) -> list[Finding]:
    """Give the option and the CPU time for testing models that were requested without permutations.

    Parameters
    ----------
    cv_result : CVResult
        Provides the measured fit times.
    untested : list of Evaluation
        The evaluations of the models in ``statistics.models`` that were not refitted.

    Returns
    -------
    list of Finding
        One finding, or none if ``untested`` is empty.
    """
    if not untested:
        return []
    seconds = _N_SUGGESTED_PERMUTATIONS * sum(cv_result.seconds[evaluation] for evaluation in untested)
    model_names = format_list(dict.fromkeys(evaluation.model.name for evaluation in untested))
    message = (
        f"For the permutation test of {model_names} as well, add "
        f"{format_option('permutations', _N_SUGGESTED_PERMUTATIONS)}. Based on this run's fits, it takes "
        f"about {format_duration(seconds)} of CPU time."
    )
    return [Finding("significance", "info", message, code="permutation_test_not_run")]


def _describe_result(null: NullDistribution, row: pd.Series, n_models: int, n_tasks: int) -> str:
    """State the observed score, the mean of the null distribution and the p-values."""
    descriptions = {
        "surrogate": "An unweighted ridge classifier",
        "nested": "Nested selection among the models",
        "search": "The nested search",
    }
    model = descriptions.get(null.method, null.model)
    model += _CALIBRATION_PHRASES.get(null.calibration, f" with {null.calibration} calibration")

    corrections = []
    if n_models > 1:
        corrections.append(f"the selection among {n_models} models")
    if n_tasks > 1:
        corrections.append(f"{n_tasks} tasks")
    p_values = f"p = {row['p']:.3f}"
    if corrections:
        p_values += f" ({row['p_adjusted']:.3f} corrected for {' and '.join(corrections)})"

    spec, scheme = METRIC_SPECS[row["metric"]], null.test.scheme
    is_shifted = isinstance(scheme, TargetPermutationScheme) and scheme.order is not None
    permutations = format_count(len(null.scores), "circular shift" if is_shifted else "permutation")
    return (
        f"{model} scores {spec.format_value(null.observed)} {spec.label} {format_level(row['level'])} "
        f"under the {row['protocol']} protocol, against a mean of {spec.format_value(row['null_mean'])} in "
        f"{permutations} of the {row['unit']} {'values' if spec.is_regression else 'labels'}: {p_values}."
    )


def _describe_null_bias(test: PermutationTest, row: pd.Series) -> str | None:
    """Warn if the null distribution of the balanced accuracy lies well below chance."""
    chance = 1 / test.task.groups.n_classes
    if row["metric"] == "balanced_accuracy" and row["null_mean"] < 0.9 * chance:
        return (
            f"Permuted labels score below chance ({chance:.1%}), because each class has few "
            f"{pluralize(row['unit'])}, so a small p-value does not by itself mean a useful score."
        )
    return None


def _describe_limitation(test: PermutationTest, n_permutations: int, n_tasks: int) -> str | None:
    """Explain why the p-value is unreliable or cannot reach significance, if that is the case."""
    identity = test.scheme.identity
    min_p_value = exp(-test.scheme.log_n_permutations)
    if min_p_value > ALPHA + 1e-9:
        scope = " of each class" if test.task.groups.targets is None else ""
        finer_groups = "windows" if identity == "trial" else "trials"
        return (
            f"There are too few {pluralize(identity)} to reach significance: with "
            f"{test.task.groups.count_groups(identity)}, even a perfect model would get about "
            f"p = {min(min_p_value, 1):.2f}. More {pluralize(identity)}{scope} are needed, not more "
            f"{finer_groups}."
        )
    min_permutations = round(n_tasks / ALPHA) - 1
    if n_permutations < min_permutations:
        return (
            "There are too few permutations to reach significance; use "
            f"{format_option('permutations', min_permutations)} or more."
        )
    if identity == "window":
        return (
            "The trials are not known, so the test treats the windows as independent. If several come from "
            "one trial, the p-value is too small; add a trial column."
        )
    if "samples" in test.protocol_splits.leaks:
        return "Training and test windows share samples, so the p-value may be too small."
    return None
