"""The comparison of several runs, as the tables that the terminal and the page show."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from eegfold.comparison.pairs import compare_pair
from eegfold.comparison.pooling import pool_estimates
from eegfold.comparison.runs import ComparedRun
from eegfold.containers.findings import Finding
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.metrics.scoring import make_scorer
from eegfold.stats.p_values import adjust_family_wise
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_list

_DIFFERENCE_COLUMNS = [
    *("dataset", "run", "reference", "metric", "level", "groups", "n_groups", "value", "reference_value"),
    *("difference", "ci_low", "ci_high", "p", "p_adjusted"),
]
_FOREST_COLUMNS = ["contrast", "label", "is_pooled", "effect", "ci_low", "ci_high", "p", "p_adjusted", "tau"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The comparison of several runs.

    Attributes
    ----------
    metric : str
    scores : DataFrame
        One row per run: its ``dataset``, and the ``value``, CI and ``chance`` of its headline's predictions.
    differences : DataFrame
        One row per pair of runs on one data set: the ``difference``, which is ``run`` minus ``reference`` on
        their common trials or groups, its 95% CI, ``p``, and Holm's ``p_adjusted`` over all pairs.
    forest : DataFrame
        For several data sets, each ``contrast`` has one ``effect`` per data set and a last row that
        ``is_pooled``. An effect is a paired difference or, without pairs to pool, a score minus chance.
    findings : list of Finding
        How the runs differ in protocol, classes or trials.
    """

    metric: str
    scores: pd.DataFrame
    differences: pd.DataFrame
    forest: pd.DataFrame
    findings: list[Finding]

    def __repr__(self) -> str:
        tables = [
            table.to_string(index=False)
            for table in (self.scores, self.differences, self.forest)
            if len(table)
        ]
        return "\n\n".join([*tables, *(finding.message for finding in self.findings)])


def compare_runs(
    datasets: dict[str, list[ComparedRun]], metric: str, findings: Sequence[Finding]
) -> Comparison:
    """Compare every pair of runs within each data set, and pool across the data sets.

    Parameters
    ----------
    datasets : dict of str to list of ComparedRun
    metric : str
    findings : sequence of Finding
        Those so far.

    Returns
    -------
    Comparison
    """
    score_rows, rows, all_findings = [], [], list(findings)
    for dataset, runs in datasets.items():
        for run in runs:
            score_rows.append({"dataset": dataset, **_summarize_run(run, metric)})
            all_findings += run.report_limitations()
        for reference, run in combinations(runs, 2):
            try:
                row, pair_findings = compare_pair(reference, run, metric)
            except InputError as error:
                message = f"{run.name} and {reference.name} cannot be paired: {error}."
                all_findings.append(Finding("comparison", "warning", message, code="not_paired"))
            else:
                rows.append({"dataset": dataset, **row})
                all_findings += pair_findings
    scores, differences = pd.DataFrame(score_rows), _add_adjusted_p_values(rows, _DIFFERENCE_COLUMNS)
    forest = _add_adjusted_p_values(_make_forest(datasets, scores, differences, metric), _FOREST_COLUMNS)
    if len(datasets) > 1:
        all_findings += _report_dataset_differences(datasets, metric)
    return Comparison(metric, scores, differences, forest, all_findings)


def _summarize_run(run: ComparedRun, metric: str) -> dict[str, Any]:
    headline = run.headline
    if headline.metric == metric and not run.is_optimistic:
        summary = headline.model_dump()
    else:
        summary = make_scorer(run.predictions, run.sampling, headline.level).summarize_metric(metric)
    return {
        "run": run.name,
        "task": run.task.name,
        "protocol": headline.protocol,
        "model": _name_pipeline(run),
        "metric": metric,
        "level": headline.level,
        **{name: summary[name] for name in ("value", "ci_low", "ci_high", "chance")},
        "leaky": bool(run.task.get_protocol(headline.protocol).leaks),
    }


def _name_pipeline(run: ComparedRun) -> str:
    return "nested selection" if run.headline.is_nested and not run.is_optimistic else run.headline.model


def _add_adjusted_p_values(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=columns).astype({"p": float, "p_adjusted": float})
    if len(p_values := table["p"].dropna()):
        table.loc[p_values.index, "p_adjusted"] = adjust_family_wise(
            p_values.to_numpy(), len(p_values), "holm"
        )
    return table


def _make_forest(
    datasets: dict[str, list[ComparedRun]], scores: pd.DataFrame, differences: pd.DataFrame, metric: str
) -> list[dict[str, Any]]:
    """Match the data sets' runs by their model if these tell them apart, and otherwise by their order."""
    if len(datasets) < 2:
        return []
    model_names = [[_name_pipeline(run) for run in runs] for runs in datasets.values()]
    is_named = all(sorted(names) == sorted(set(model_names[0])) for names in model_names)
    roles = {
        run.name: _name_pipeline(run) if is_named else f"pipeline {index + 1}"
        for runs in datasets.values()
        for index, run in enumerate(runs)
    }
    ranks = {role: index for index, role in enumerate(dict.fromkeys(roles.values()))}
    effects = []
    for row in differences.itertuples():
        first, second = sorted((roles[row.run], roles[row.reference]), key=ranks.__getitem__)
        sign = 1 if second == roles[row.run] else -1
        limits = sorted((sign * row.ci_low, sign * row.ci_high))
        label = f"{row.run} − {row.reference}" if sign > 0 else f"{row.reference} − {row.run}"
        effects.append((f"{second} minus {first}", label, sign * row.difference, *limits))
    if len({effect[0] for effect in effects}) == len(effects):  # No pair occurs in two data sets.
        is_single = len(roles) == len(datasets)
        effects = [
            (
                f"{'score' if is_single else roles[row.run]} minus chance",
                row.run,
                *(np.array([row.value, row.ci_low, row.ci_high]) - row.chance),
            )
            for row in scores.itertuples()
        ]
    table = pd.DataFrame(effects, columns=["contrast", "label", "effect", "ci_low", "ci_high"])
    rows = []
    for contrast, estimates in table.dropna(subset="effect").groupby("contrast", sort=False):
        rows += estimates.assign(is_pooled=False).to_dict("records")
        if len(estimates) > 1 and _is_poolable(metric):
            rows.append(
                {"contrast": contrast, "label": "pooled", "is_pooled": True, **pool_estimates(estimates)}
            )
    if not METRIC_SPECS[metric].is_regression:  # No difference of two fractions exceeds 1.
        rows = [row | {name: np.clip(row[name], -1, 1) for name in ("ci_low", "ci_high")} for row in rows]
    return rows


def _is_poolable(metric: str) -> bool:
    return bool(np.isfinite(METRIC_SPECS[metric].maximum))


def _report_dataset_differences(datasets: dict[str, list[ComparedRun]], metric: str) -> list[Finding]:
    runs = [run for dataset_runs in datasets.values() for run in dataset_runs]
    message = f"The runs come from {len(datasets)} data sets, so they have no common groups across those."
    findings = [Finding("comparison", "info", message, code="datasets_differ")]
    values = {
        "protocols": [run.headline.protocol for run in runs],
        "classes": [" vs ".join(sorted(run.task.classes)) or str(run.task.target) for run in runs],
    }
    for name, items in values.items():
        if len(distinct := dict.fromkeys(items)) > 1:
            message = f"The {name} differ between the pooled runs: {format_list(distinct)}."
            findings.append(Finding("comparison", "warning", message, code=f"{name}_differ"))
    if not _is_poolable(metric):
        message = (
            f"{METRIC_SPECS[metric].title} has the unit of each target, so it is not pooled. Compare r2."
        )
        findings.append(Finding("comparison", "warning", message, code="metric_not_pooled"))
    return findings
