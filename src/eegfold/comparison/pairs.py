"""The paired difference between two runs on the same data set."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eegfold.comparison.runs import ComparedRun
from eegfold.containers.findings import Finding
from eegfold.containers.schema import IDENTITIES, NESTED_IDENTITIES
from eegfold.containers.windows import convert_to_categorical, encode_groups, has_complete_column
from eegfold.metrics.intervals import VarianceComponent, combine_variances, compute_t_test
from eegfold.metrics.scorer import SamplingDesign
from eegfold.metrics.scoring import make_scorer
from eegfold.results.conclusion import ALPHA
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_count, format_list, pluralize


def compare_pair(
    reference: ComparedRun, run: ComparedRun, metric: str
) -> tuple[dict[str, Any], list[Finding]]:
    """Score two runs on the trials, or else the groups, that both have, and test the difference.

    Parameters
    ----------
    reference, run : ComparedRun
    metric : str

    Returns
    -------
    row : dict
        A row of ``Comparison.differences``. The difference is ``run`` minus ``reference``.
    findings : list of Finding
        One for each way in which the designs differ.

    Raises
    ------
    InputError
        If the runs have no two independent groups in common.
    """
    runs = (run, reference)
    identities = _select_independent_groups(runs)
    level = run.headline.level if run.headline.level == reference.headline.level else "window"
    tables, is_aligned = _select_common_rows(runs, identities)
    if not min(map(len, tables)):
        raise InputError(f"they have no {' and '.join(identities)} in common")
    samplings = [replace(item.sampling, independent_groups=identities) for item in runs]
    scorers: list[Any] = [make_scorer(*pair, level) for pair in zip(tables, samplings, strict=True)]
    n_groups = min(int(codes.max()) + 1 for codes in scorers[0].group_codes[:2])
    if n_groups < 2:
        raise InputError(f"they have only one {identities[0]} in common")
    values = [scorer.compute_metric(metric).value for scorer in scorers]
    if is_aligned or metric not in ("roc_auc", "mean_recall"):
        test = scorers[0].compare_paired(scorers[1], metric, ALPHA)
    else:
        test = _compare_by_rescoring(tables, samplings, level, metric, values[0] - values[1])
    row = {
        "run": run.name,
        "reference": reference.name,
        "metric": metric,
        "level": level,
        "groups": " and ".join(map(pluralize, identities)),
        "n_groups": n_groups,
        "value": values[0],
        "reference_value": values[1],
        **test,
    }
    return row, _report_differences(runs, tables, is_aligned, identities)


def _select_independent_groups(runs: tuple[ComparedRun, ComparedRun]) -> tuple[str, ...]:
    """Select the coarser of the runs' independent groups, crossed with the stimuli if either has those."""
    identities = {identity for run in runs for identity in run.sampling.independent_groups}
    nested = [name for name in (*NESTED_IDENTITIES, "window") if name in identities][:1]
    if "stimulus" not in identities:
        return tuple(nested)
    return (*(name for name in nested if name not in ("trial", "window")), "stimulus")


def _select_common_rows(
    runs: tuple[ComparedRun, ComparedRun], identities: tuple[str, ...]
) -> tuple[list[pd.DataFrame], bool]:
    """Return each run's predictions for the common samples, and whether these correspond one to one."""
    first, second = runs
    has_trials = all(has_complete_column(run.predictions, "trial") for run in runs)
    if not has_trials:  # Windows have no names, so only equal tables correspond.
        columns = [run.predictions[[*IDENTITIES, "start", "label"]].astype("str") for run in runs]
        if columns[0].equals(columns[1]):
            return [run.predictions for run in runs], True
        if "window" in identities:
            raise InputError("their windows have no trial or subject by which to match them")
    common = first.labels.index.intersection(second.labels.index)
    is_aligned = (
        has_trials
        and first.headline.level == second.headline.level
        and len(common) > 0
        and bool((first.labels.loc[common] == second.labels.loc[common]).all())
    )
    keys = [run.make_keys([*identities, "trial"] if is_aligned else identities) for run in runs]
    tables = []
    for run, own_keys, other_keys in zip(runs, keys, keys[::-1], strict=True):
        table = run.predictions[own_keys.isin(other_keys)].reset_index(drop=True)
        # Equal categories give both runs' groups the same order.
        tables.append(table.assign(**{name: convert_to_categorical(table[name]) for name in IDENTITIES}))
    return tables, is_aligned


def _compare_by_rescoring(
    tables: list[pd.DataFrame], samplings: list[SamplingDesign], level: str, metric: str, difference: float
) -> dict[str, float]:
    """Test a difference by the jackknife, for a metric whose usual variance needs matching samples."""
    components = []
    for identity in samplings[0].independent_groups:
        values = []
        for table, sampling in zip(tables, samplings, strict=True):
            codes = encode_groups(table, identity)
            scorers = (make_scorer(table[codes != code], sampling, level) for code in range(codes.max() + 1))
            values.append(np.array([scorer.compute_metric(metric).value for scorer in scorers]))
        components.append(VarianceComponent.from_jackknife(values[0] - values[1]))
    variance, degrees_of_freedom = combine_variances(components, samplings[0].tested_fraction)
    ci_low, ci_high, p_value = compute_t_test(difference, variance, degrees_of_freedom, ALPHA)
    return {"difference": difference, "ci_low": ci_low, "ci_high": ci_high, "p": p_value}


def _report_differences(
    runs: tuple[ComparedRun, ComparedRun],
    tables: list[pd.DataFrame],
    is_aligned: bool,
    identities: tuple[str, ...],
) -> list[Finding]:
    """Say whether the protocols, calibrations, covariates, classes or trials of the runs differ."""
    messages = {}
    for name in ("protocol", "calibration"):
        first, second = (getattr(run.headline, name) for run in runs)
        if first != second:
            messages[f"{name}s_differ"] = (
                f"have different {name}s ({first} and {second}), which adds to their difference."
            )
    first, second = (format_list(sorted(run.task.covariates)) or "none" for run in runs)
    if first != second:
        messages["covariates_differ"] = (
            f"are adjusted for different covariates ({first}; {second}), which adds to their difference."
        )
    first, second = (format_list(sorted(run.task.classes) or [run.task.target]) for run in runs)
    if len({(frozenset(run.task.classes), run.task.target) for run in runs}) > 1:
        messages["classes_differ"] = (
            f"predict different classes or targets ({first}; {second}), so their scores are not comparable."
        )
    if not is_aligned:
        groups = " and ".join(map(pluralize, identities))
        messages["trials_differ"] = f"differ in their trials or labels, so they are matched only by {groups}."
    elif any(len(table) < len(run.predictions) for run, table in zip(runs, tables, strict=True)):
        messages["trials_differ"] = (
            f"have different trials ({len(runs[0].labels):,} and {len(runs[1].labels):,}), so both are "
            f"scored on the {format_count(tables[0]['trial'].nunique(), 'trial')} that they share."
        )
    prefix = f"{runs[0].name} and {runs[1].name}"
    return [
        Finding("comparison", "warning", f"{prefix} {text}", code=code) for code, text in messages.items()
    ]
