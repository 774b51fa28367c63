"""Terminal output of the commands that inspect and evaluate a source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.metric_specs import METRIC_SPECS, MetricSpec, format_level
from eegfold.utils.text import escape_control_characters, format_count, format_list

if TYPE_CHECKING:
    import pandas as pd

    from eegfold.api.inspection import Inspection
    from eegfold.comparison.comparison import Comparison
    from eegfold.containers.event_counts import EventCounts
    from eegfold.evaluation.plan import EvaluationPlan
    from eegfold.execution.cache import Cache
    from eegfold.results.records import TaskRecord
    from eegfold.results.results import Results

_SEVERITY_LABELS = {"serious": "Serious", "warning": "Warning", "info": "Note"}
_SEVERITY_STYLES = {"serious": "bold red", "warning": "yellow", "info": "dim"}
_STUDY_KINDS = {"brief": "ERP epochs", "long": "long trials", "continuous": "no events"}
_MAX_FINDINGS = 12
_MAX_MODEL_COLUMNS = 5
_MAX_NAME_LENGTH = 40


class _LiteralConsole(Console):
    """A console that escapes control characters in every string, including the cells of tables."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_control_characters(text), **options)


def make_console() -> Console:
    """Make a console for stdout without markup, so that names from the data are printed literally."""
    console = _LiteralConsole(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # Do not wrap lines in a log or a pipe.
    return console


def format_counts(counts: dict[str, int]) -> str:
    """Format ``counts`` as ``left (20), right (18)``."""
    return format_list((f"{name} ({count:,})" for name, count in counts.items()), 20)


def show_findings(findings: Sequence[Finding]) -> None:
    """Print the first findings with their severity, and count the rest."""
    console = make_console()
    for finding in findings[:_MAX_FINDINGS]:
        label, style = _SEVERITY_LABELS[finding.severity], _SEVERITY_STYLES[finding.severity]
        console.print(f"{label}: {finding.message}", style=style)
    if len(findings) > _MAX_FINDINGS:
        console.print(f"and {format_count(len(findings) - _MAX_FINDINGS, 'more finding')}", style="dim")


def show_validation_issues(issues: Sequence[ValidationIssue]) -> None:
    """Print the problems that would stop a run."""
    for issue in issues:
        make_console().print(f"Resolve before a run: {issue.message}", style="bold yellow")


def show_inspection(inspection: Inspection) -> None:
    """Print the fields of ``inspection`` that have a value."""
    fields = {
        "Source": inspection.source,
        "Subjects": f"{inspection.subjects:,}" if inspection.subjects else "not known",
    }
    if inspection.recordings:
        fields["Recordings"] = f"{inspection.recordings:,}"
    if inspection.sfreq and inspection.duration:
        fields["Signal"] = f"{inspection.duration:,.1f} s at {inspection.sfreq:g} Hz"
    if inspection.channels:
        fields["Channels"] = f"{len(inspection.channels)}: {format_list(inspection.channels, 128)}"
    if inspection.features:
        fields["Features"] = f"{inspection.features:,}"
    if inspection.events or inspection.features is None:
        fields["Events"] = format_counts(inspection.events) or "none"
    if inspection.trials:
        kind = f" ({_STUDY_KINDS[inspection.kind]})" if inspection.kind else ""
        fields["Trials"] = f"{inspection.trials:,}{kind}"
    if inspection.stimuli:
        fields["Stimuli"] = f"{inspection.stimuli:,}"
    fields["Classes"] = format_counts(inspection.classes)
    fields["Protocols"] = ", ".join(
        _format_protocol(name, name in inspection.leaky) for name in inspection.protocols
    )
    fields["Not possible"] = "\n".join(f"{name}: {reason}" for name, reason in inspection.unsupported.items())
    _print_fields((name, value) for name, value in fields.items() if value)
    if any(row.matched for row in inspection.event_counts):
        _show_event_counts(inspection.event_counts)
    show_findings(inspection.findings)
    show_validation_issues(inspection.validation_issues)


def show_plan(plan: EvaluationPlan) -> None:
    """Print the size of the data and the number of fits."""
    settings, fields = plan.study.windows, []
    if settings.kind:
        summary = f"{_STUDY_KINDS[settings.kind]}; windows of {settings.length:.3g} s"
        if feature_models := [model.name for model in plan.models if model.input_type == "features"]:
            summary += f"; features: {', '.join(plan.study.features.sets or ())}"
            if len(feature_models) < len(plan.models):
                summary += f" for {', '.join(feature_models)}"
        fields.append(("Study", summary))
    for task in plan.tasks:
        groups = task.groups
        identities = [identity for identity in ("subject", "trial") if identity in groups.known_identities]
        counts = [format_count(groups.count_groups(identity), identity) for identity in identities]
        counts += [format_count(len(task.windows), "window")]
        if groups.targets is None:
            counts.append(format_count(groups.n_classes, "class"))
        else:
            counts.append(f"{task.name} from {groups.targets.min():.4g} to {groups.targets.max():.4g}")
        fields.append(("Data" if len(plan.tasks) == 1 else task.name, ", ".join(counts)))
    n_fits = sum(len(evaluation.job.splits) for evaluation in plan.evaluations)
    model_names = ", ".join(model.name for model in plan.models)
    _print_fields([*fields, ("Models", f"{model_names}; {format_count(n_fits, 'fit')}")])


def show_results(results: Results) -> None:
    """Print each task's verdict and scores, and then the important findings and the failures."""
    from eegfold.results.verdict import format_verdict

    console = make_console()
    for task in results.record.tasks:
        prefix = f"{task.name}: " if len(results.record.tasks) > 1 else ""
        console.print()
        console.print(prefix + format_verdict(task), style="bold")
        _show_task_scores(results, task, console)
    console.print()
    show_findings(
        [
            finding
            for finding in results.findings
            if finding.severity != "info" or finding.kind == "significance"
        ]
    )
    for line in results.failed:
        console.print(line, style="bold red")
    if results.directory:
        console.print(f"Report: {results.directory / 'report.html'}", soft_wrap=True)


def show_comparison(comparison: Comparison, directory: Path | None) -> None:
    """Print the tables and the findings of ``comparison``, and the path of its page if it was written."""
    from eegfold.comparison.formatting import format_tables

    console = make_console()
    for caption, cells in format_tables(comparison).values():
        console.print(caption, style="bold")
        table = Table(*(Column(heading, overflow="fold") for heading in cells), box=None, pad_edge=False)
        for row in cells.itertuples(index=False):
            table.add_row(*row)
        _print_table(table)
        console.print()
    show_findings(comparison.findings)
    if directory:
        console.print(f"Report: {directory / 'report.html'}", soft_wrap=True)


def show_cache(cache: Cache) -> None:
    """Print the directory of ``cache`` and the size of each kind of entry."""
    from eegfold.execution.cache import CACHE_KINDS

    if cache.directory is None:
        _print_fields([("Cache", "off")])
        return
    sizes = {
        kind.capitalize(): sum(status.st_size for status in cache.list_entries(kind).values())
        for kind in CACHE_KINDS
    }
    sizes["Total"] = sum(sizes.values())
    fields = [(name, f"{size / 1e6:,.1f} MB") for name, size in sizes.items()]
    _print_fields([("Directory", str(cache.directory)), *fields])


def show_registered_names() -> None:
    """Print the models, protocols, feature sets and presets."""
    from eegfold.api.catalog import list_registered_names

    for heading, descriptions in list_registered_names().items():
        make_console().print(f"\n{heading}", style="bold underline")
        _print_fields(descriptions.items())


def _show_event_counts(rows: Sequence[EventCounts]) -> None:
    """Print how many events of each class are found, matched, dropped and used."""
    from eegfold.containers.event_counts import condense_event_counts, sum_event_counts

    table = Table("Class or event", box=None, pad_edge=False)
    for heading in ("Found", "Matched", "Dropped", "Used"):
        table.add_column(heading, justify="right")
    table.add_column("Reasons")
    for row in [*condense_event_counts(rows), sum_event_counts(rows, "Total")]:
        counts = (row.found, row.matched, row.found - row.used, row.used)
        table.add_row(
            row.name[:_MAX_NAME_LENGTH], *(f"{count:,}" for count in counts), row.describe_dropped()
        )
    console = make_console()
    console.print("\nEvents, before artifact rejection", style="bold")
    _print_table(table)
    console.print()


def _show_task_scores(results: Results, task: TaskRecord, console: Console) -> None:
    if (headline := task.headline) is None:
        return
    spec = METRIC_SPECS[headline.metric]
    for calibration in results.scores["calibration"][results.scores["task"] == task.name].unique():
        suffix = "" if calibration == "none" else f" with {calibration} calibration"
        console.print(
            f"\n{spec.title} {format_level(headline.level)}{suffix}; "
            f"{'the training mean scores' if spec.is_regression else 'chance is'} "
            f"{spec.format_value(headline.chance)}"
        )
        console.print(_make_score_table(results.ladder(task.name, calibration), task, spec))
    protocols_by_reason = defaultdict(list)
    for protocol, reason in task.skipped_protocols.items():
        protocols_by_reason[reason].append(protocol)
    for reason, protocols in protocols_by_reason.items():
        console.print(f"Skipped {', '.join(protocols)}: {reason}.", style="dim")


def _make_score_table(scores: pd.DataFrame, task: TaskRecord, spec: MetricSpec) -> Table:
    """Tabulate protocols by models, transposed if there are many models."""
    scores = scores.rename(index=lambda name: _format_protocol(name, bool(task.get_protocol(name).leaks)))
    if len(scores.columns) > max(len(scores), _MAX_MODEL_COLUMNS):
        scores = scores.T
    table = Table("", box=None, pad_edge=False)
    for name in scores.columns:
        table.add_column(name, justify="right", overflow="fold")
    for name, values in scores.iterrows():
        table.add_row(name, *values.map(spec.format_value, na_action="ignore").fillna(""))
    return table


def _format_protocol(name: str, is_leaky: bool) -> str:
    return f"{name} (leaky)" if is_leaky else name


def _print_fields(fields: Iterable[Sequence[str]]) -> None:
    """Print names and values in two aligned columns, without trailing spaces."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    for field in fields:
        grid.add_row(*field)
    _print_table(grid)


def _print_table(table: Table) -> None:
    """Print ``table`` without trailing spaces."""
    console = make_console()
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)
