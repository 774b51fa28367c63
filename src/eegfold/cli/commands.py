"""The commands that inspect and evaluate a source. Imports are local, so that ``--help`` starts quickly."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from eegfold.cli.options import VerboseOption, add_shared_options, apply_verbosity, make_option

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

SourceArgument = Annotated[
    str,
    typer.Argument(metavar="SOURCE", help="A directory, a recording, a table, a study file or moabb:NAME."),
]
OutputDirectoryOption = Annotated[Path, make_option("--out", "DIR", "The result directory.")]
AnonymizeOption = Annotated[
    bool | None,
    typer.Option("--anonymize/--no-anonymize", help="Replace the names of subjects and files in the report."),
]


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"eegfold {version('eegfold')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Find which EEG decoding score will hold up, and how much of a higher one is leakage."""


@app.command("demo")
@add_shared_options("Run", "Seed", "Compute")
def run_demo(options: dict[str, Any], out: OutputDirectoryOption = Path("eegfold-demo")) -> None:
    """Run a simulated study, from raw recordings to the report."""
    from eegfold.datasets.simulation import Simulation
    from eegfold.results.output_directory import OutputDirectory

    print(f"Writing simulated recordings to {out / 'simulated'}")
    with OutputDirectory(out).stage_files("simulated/") as staging_directory:
        manifest = Simulation().write(staging_directory / "simulated").relative_to(staging_directory)
    _run_and_show_results(str(out / "simulated"), out, options | {"manifest": out / manifest, "step": 0.25})


@app.command("simulate")
def simulate_experiment(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The directory to write.")],
    subjects: Annotated[int, make_option("--subjects", "N", "The number of training subjects.")] = 8,
    items: Annotated[int, make_option("--items", "N", "The number of items per class.")] = 10,
    effect: Annotated[float, make_option("--effect", "FACTOR", "The size of the effect; 0 for none.")] = 1.0,
) -> None:
    """Write a simulated familiarity experiment, and a new learner who saw other items."""
    from eegfold.datasets.simulated_learner import write_learner_experiment
    from eegfold.datasets.simulation import Simulation
    from eegfold.results.output_directory import OutputDirectory

    simulation = Simulation(subjects=subjects, trials_per_class=items, effect=effect)
    with OutputDirectory(directory).stage_files("training/", "learner/") as staging_directory:
        write_learner_experiment(simulation, staging_directory)
    print(f"Wrote simulated recordings to {directory / 'training'} and {directory / 'learner'}")


@app.command("inspect")
@add_shared_options("Source")
def inspect_source(
    source: SourceArgument,
    options: dict[str, Any],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what was read, and which protocols it supports."""
    from eegfold.api.inspection import inspect
    from eegfold.cli.display import show_inspection

    inspection = inspect(source, **options)
    if as_json:
        print(inspection.model_dump_json(indent=1, ensure_ascii=True))
    else:
        show_inspection(inspection)


@app.command("init")
@add_shared_options("Source", "Run", "Seed", "Compute")
def create_study_file(
    source: SourceArgument,
    options: dict[str, Any],
    out: Annotated[Path, make_option("--out", "FILE", "The file to write.")] = Path("study.toml"),
) -> None:
    """Write a commented study file for a source."""
    from eegfold.api.inspection import write_study_file
    from eegfold.cli.display import show_validation_issues

    show_validation_issues(write_study_file(source, options, out).validation_issues)
    print(f"Wrote {out}. Edit it, then: eegfold run {out} --out results")


@app.command("features")
@add_shared_options("Source", "Seed", "Compute")
def export_features(
    source: SourceArgument,
    options: dict[str, Any],
    out: Annotated[Path, make_option("--out", "FILE", "A .parquet, .csv or .tsv file.")],
) -> None:
    """Clean the recordings and write their feature table."""
    from eegfold.api.loading import load
    from eegfold.cli.display import show_findings
    from eegfold.io.tables.writer import check_feature_destination, write_features

    check_feature_destination(out, source)
    windows = load(source, **options)
    write_features(windows, out)
    show_findings(windows.findings)
    print(f"Wrote {len(windows):,} windows × {windows.features.shape[1]:,} features to {out}")


@app.command("run")
@add_shared_options("Source", "Run", "Seed", "Compute")
def run_study(
    source: SourceArgument,
    options: dict[str, Any],
    out: OutputDirectoryOption,
    anonymize: AnonymizeOption = None,
) -> None:
    """Cross-validate models under every protocol, and write the report."""
    _run_and_show_results(source, out, options | {"anonymize": anonymize})


def _run_and_show_results(source: str, out: Path, options: dict[str, Any]) -> None:
    from eegfold.api.request import Request
    from eegfold.api.run import execute_run
    from eegfold.cli.display import show_plan, show_results

    try:
        results = execute_run(Request.from_arguments(source, options), out, progress=True, on_plan=show_plan)
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the cached work.", file=sys.stderr)
        raise typer.Exit(130) from None
    show_results(results)
    raise typer.Exit(1 if results.record.failures else 0)


@app.command("report")
def render_report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The --out directory of a run.")],
    anonymize: AnonymizeOption = None,
    verbose: VerboseOption = False,
) -> None:
    """Render the report of an earlier run again."""
    from eegfold.api.run import regenerate_report
    from eegfold.cli.display import show_results

    with apply_verbosity(verbose):
        show_results(regenerate_report(directory, anonymize))


@app.command("compare")
def compare_results(
    directories: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The --out directories of runs.")
    ],
    out: Annotated[Path | None, make_option("--out", "DIR", "Write a page and CSV files here.")] = None,
    metric: Annotated[str | None, make_option("--metric", "NAME", "By default, the first run's.")] = None,
    task: Annotated[str | None, make_option("--task", "NAME", "By default, each run's first.")] = None,
    datasets: Annotated[
        str | None, make_option("--datasets", "A,A,B,…", "Each run's data set. By default, from its files.")
    ] = None,
    verbose: VerboseOption = False,
) -> None:
    """Compare runs: paired differences on a data set, and a forest plot across data sets."""
    from eegfold.api.compare import compare
    from eegfold.cli.display import show_comparison

    with apply_verbosity(verbose):
        show_comparison(compare(directories, out=out, metric=metric, task=task, datasets=datasets), out)


@app.command("cache")
def manage_cache(
    directory: Annotated[str | None, make_option("--cache", "DIR", "Another cache directory.")] = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="Empty it. Results and models are not in it.")
    ] = False,
) -> None:
    """Show the location and size of the cache, or clear it."""
    from eegfold.cli.display import show_cache
    from eegfold.execution.cache import Cache

    cache = Cache.from_setting(directory)
    if clear:
        cache.trim_entries(0)
    show_cache(cache)


@app.command("list")
def list_names() -> None:
    """List the models, protocols, features and presets."""
    from eegfold.cli.display import show_registered_names

    show_registered_names()
