"""``compare``: paired differences between finished runs, and their pooling across data sets."""

import os
from collections.abc import Sequence
from pathlib import Path

from eegfold.comparison.comparison import Comparison, compare_runs
from eegfold.comparison.runs import ComparedRun, group_by_dataset
from eegfold.containers.findings import Finding
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.schema import EvaluationKey
from eegfold.results.output_directory import OutputDirectory
from eegfold.results.results import Results
from eegfold.results.storage import load_partial_results
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_option
from eegfold.utils.spreadsheet import escape_formulas

_MAX_RUNS = 50

type RunSource = str | os.PathLike[str] | Results


def compare(
    *runs: RunSource | Sequence[RunSource],
    out: str | Path | None = None,
    metric: str | None = None,
    task: str | None = None,
    datasets: str | Sequence[str] | None = None,
) -> Comparison:
    """Compare the headlines of finished runs, without fitting anything.

    Runs on the same data set are paired on their common trials or groups. Across data sets, the differences
    between corresponding runs are pooled, or else the scores above chance.

    Parameters
    ----------
    *runs : path-like or Results
        Two or more result directories, of any release, or one list of them.
    out : str or Path, optional
        A directory for ``report.html`` and the CSV files. By default, nothing is written.
    metric : str, optional
        By default, that of the first run's headline.
    task : str, optional
        By default, each run's first task.
    datasets : str or sequence of str, optional
        The name of each run's data set. By default, runs that share input files have the same.

    Returns
    -------
    Comparison

    Raises
    ------
    InputError
        If a directory or an option is invalid, or the runs mix regression and classification.
    """
    sources: list[RunSource] = []
    for argument in runs:
        sources += (
            argument if isinstance(argument, Sequence) and not isinstance(argument, str) else [argument]
        )
    if not 2 <= len(sources) <= _MAX_RUNS:
        raise InputError(f"Give between 2 and {_MAX_RUNS} result directories to compare, not {len(sources)}.")
    if out is not None and (Path(out) / "run.json").exists():
        raise InputError(f"{out} is the result directory of a run. Choose another {format_option('out')}.")
    if out is not None and Path(out).suffix.lower() in (".html", ".csv"):
        raise InputError(
            f"{format_option('out', out)} must be a directory, which gets report.html and CSV files."
        )
    compared = [
        ComparedRun.from_results(
            name,
            source if isinstance(source, Results) else load_partial_results(Path(source), _list_headlines),
            task,
        )
        for name, source in zip(_name_runs(sources), sources, strict=True)
    ]
    metric, findings = _select_metric(compared, metric)
    groups: dict[str, list[ComparedRun]] = {}
    if datasets is None:
        run_groups, group_findings = group_by_dataset(compared)
        groups = {str(number): group for number, group in enumerate(run_groups, 1)}
        findings += group_findings
    else:
        names = (
            [name.strip() for name in datasets.split(",")] if isinstance(datasets, str) else list(datasets)
        )
        if len(names) != len(compared):
            raise InputError(
                f"{format_option('datasets')} needs one name for each of the {len(compared)} runs."
            )
        for name, run in zip(names, compared, strict=True):
            groups.setdefault(str(name), []).append(run)
    comparison = compare_runs(groups, metric, findings)
    if out is not None:
        _write_comparison(comparison, Path(out))
    return comparison


def _list_headlines(results: Results) -> list[EvaluationKey]:
    return [
        (task.name, headline.protocol, headline.model, headline.calibration)
        for task in results.record.tasks
        if (headline := task.headline)
    ]


def _name_runs(sources: Sequence[object]) -> list[str]:
    """Name each run by as many of the last parts of its path as tell the runs apart."""
    paths = []
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str | os.PathLike | Results):
            raise InputError(
                f"A run to compare is a result directory or Results, not {type(source).__name__}."
            )
        directory = source.directory if isinstance(source, Results) else source
        paths.append(Path(directory).resolve().parts[1:] if directory else (f"run {number}",))
    for n_parts in range(1, max(map(len, paths)) + 1):
        if len(set(names := ["/".join(parts[-n_parts:]) for parts in paths])) == len(paths):
            return names
    return [f"{'/'.join(parts[-1:])} ({number})" for number, parts in enumerate(paths, 1)]


def _select_metric(runs: list[ComparedRun], requested: str | None) -> tuple[str, list[Finding]]:
    target_types = {METRIC_SPECS[run.headline.metric].is_regression for run in runs}
    if len(target_types) > 1:
        raise InputError(
            "The runs mix regression and classification, which share no metric. Compare each kind."
        )
    names = [name for name, spec in METRIC_SPECS.items() if spec.is_regression in target_types]
    if (metric := (requested or runs[0].headline.metric).lower()) not in names:
        raise make_unknown_name_error("metric", metric, names)
    if requested or all(run.headline.metric == metric for run in runs):
        return metric, []
    message = f"The headlines have different metrics, so all are scored by the first run's, {metric}."
    return metric, [Finding("comparison", "info", message, code="metrics_differ")]


def _write_comparison(comparison: Comparison, directory: Path) -> None:
    from eegfold.report.comparison_page import write_comparison_page

    tables = {"differences": comparison.differences, "runs": comparison.scores, "forest": comparison.forest}
    with OutputDirectory(directory).stage_files(
        "figures/", "tables/", *(f"{name}.csv" for name in tables)
    ) as staging:
        write_comparison_page(comparison, staging)
        for name, table in tables.items():
            if len(table):
                escape_formulas(table).to_csv(staging / f"{name}.csv", index=False)
