"""The one conclusion of a task, from its headline's CI and test and from the findings."""

from collections.abc import Iterable
from typing import Literal

import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.results.records import Headline, TaskRecord

ALPHA = 0.05
MISSING_TEST_CODE = "headline_not_tested"
"""The code of the finding whose ``details["hint"]`` says how to get a test of the headline."""

type Conclusion = Literal["none", "above_chance", "significant_only", "below_chance", "unclear"]


def is_significant(p_value: float | None) -> bool:
    """Return whether ``p_value`` is at most ``ALPHA``. None and NaN are not significant."""
    return p_value is not None and p_value <= ALPHA + 1e-12


def attach_test(
    headline: Headline, task_name: str, tests: pd.DataFrame, findings: Iterable[Finding]
) -> Headline:
    """Add the result of its permutation test to a headline.

    A CI that excluded chance beside a test that does not would give a second way to a false positive, so
    such a CI is extended to the chance level. That can only raise its coverage.

    Parameters
    ----------
    headline : Headline
    task_name : str
    tests : DataFrame
        The table ``tests``.
    findings : iterable of Finding
        Those of the permutation tests.

    Returns
    -------
    Headline
    """
    p_values = tests["p_adjusted"][tests["headline"].astype(bool) & (tests["task"] == task_name)].dropna()
    if p_values.empty:
        hints = (
            finding.details["hint"]
            for finding in findings
            if finding.code == MISSING_TEST_CODE and finding.details["task"] == task_name
        )
        return headline.model_copy(update={"test_hint": next(hints, None)})
    p_value = float(p_values.iloc[0])
    updates = {"p_value": p_value}
    if not is_significant(p_value):
        if METRIC_SPECS[headline.metric].greater_is_better:
            updates["ci_low"] = min(headline.ci_low, headline.chance)
        else:
            updates["ci_high"] = max(headline.ci_high, headline.chance)
    return headline.model_copy(update=updates)


def list_blocking_reasons(task_name: str | None, findings: Iterable[Finding]) -> tuple[str, ...]:
    """List the summaries of the findings that block a conclusion for a task, or with None for any task."""
    summaries = (
        finding.details.get("summary", finding.message)
        for finding in findings
        if finding.details.get("blocks_conclusion")
        and task_name in (None, finding.details.get("task", task_name))
    )
    return tuple(dict.fromkeys(summaries))


def draw_conclusion(task: TaskRecord) -> Conclusion:
    """Decide what the headline of ``task`` shows.

    Parameters
    ----------
    task : TaskRecord

    Returns
    -------
    str
        ``"none"`` if there is no score, or it is leaky or confounded; ``"above_chance"`` if the CI and any
        test agree on that; ``"significant_only"`` if the test is significant but the CI does not lie above
        chance; and otherwise ``"below_chance"`` or ``"unclear"``. For an error, "above" means lower.
    """
    headline = task.headline
    if headline is None or task.blocking_reasons or task.get_protocol(headline.protocol).leaks:
        return "none"
    sign = METRIC_SPECS[headline.metric].sign
    worst, best = sorted(sign * (limit - headline.chance) for limit in (headline.ci_low, headline.ci_high))
    if worst > 0:
        return "above_chance"
    if is_significant(headline.p_value):
        return "significant_only"
    return "below_chance" if best < 0 else "unclear"
