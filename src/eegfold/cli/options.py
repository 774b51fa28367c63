"""Options that several commands share."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Annotated, Any

import typer

from eegfold.utils.errors import InputError
from eegfold.utils.logging import enable_debug_logging

logger = logging.getLogger(__name__)

type Command = Callable[..., None]

VerboseOption = Annotated[
    bool, typer.Option("--verbose", help="Log each stage, and the traceback of every failure, to stderr.")
]

# The metavar and help text of each option, by help panel. Values are passed on as text, and validated by
# the study's settings.
_PANELS = {
    "Source": {
        "pattern": ("PATTERN", "The files to read and their identities, like '{subject}/{session}/*.csv'."),
        "manifest": ("FILE", "A table of files or events: path, onset, duration, label, identities."),
        "events": ("T1=left,…", "The events that start a trial, and the class of each."),
        "label": ("COLUMN", "The column that holds the class."),
        "target": ("COLUMN", "A numeric column to predict by regression, instead of a class."),
        "sfreq": ("HZ", "Sampling rate, for data that does not declare it."),
        "unit": ("V|mV|uV|nV", "Unit of the stored values."),
        "tmin": ("SECONDS", "Start of a trial, relative to its event."),
        "tmax": ("SECONDS", "End of a trial, relative to its event."),
        "window": ("SECONDS", "Length of a window."),
        "step": ("SECONDS", "Time between the starts of consecutive windows."),
        "features": ("de,psd,…", "Feature sets to combine."),
        "preset": ("NAME", "Start from a paper's settings."),
    },
    "Run": {
        "models": ("lda,knn,…", "Models to fit, or 'all'."),
        "protocols": ("trial,…", "Cross-validation protocols. By default, all that the data supports."),
        "calibration": (
            "none,…",
            "What a model sees of the test subject: none, causal, unlabelled, few-shot.",
        ),
        "coverage": ("FRACTION", "How often a prediction set should contain the truth. By default 0.9."),
        "goal": ("PROTOCOL", "The protocol of the headline score."),
        "metric": ("NAME", "The metric of the headline score, such as roc_auc."),
        "covariates": ("age,sex,…", "Columns to adjust for. The scores are then what the EEG adds to them."),
        "folds": ("N|each|FRACTION", "Number of folds, leave-one-out, or a test fraction. By default 5."),
        "permutations": ("N", "Test every model with this many label permutations."),
        "analyses": (
            "NAME,…",
            "Further analyses: time-resolved, temporal-generalization, searchlight, learning-curve.",
        ),
        "device": ("auto|cpu|cuda", "The device for networks, kernel matrices and XGBoost."),
    },
    "Seed": {"seed": ("N", "Random seed of the cleaning, splits and models.")},
    "Compute": {
        "jobs": ("N", "Worker processes. By default, one per core."),
        "scheduler": ("ADDRESS", "Use a Dask cluster, such as tcp://head-node:8786."),
        "cache": ("DIR|off", "The cache directory. `eegfold cache` shows the default."),
    },
}


def make_option(flag: str, metavar: str, help_text: str, panel: str | None = None) -> Any:
    """Declare a Typer option that takes a value."""
    return typer.Option(flag, metavar=metavar, help=help_text, rich_help_panel=panel)


@contextmanager
def apply_verbosity(verbose: bool) -> Iterator[None]:
    """If ``verbose``, log to stderr during the block, including the traceback of an ``InputError``."""
    if not verbose:
        yield
        return
    with enable_debug_logging():
        try:
            yield
        except InputError, MemoryError:
            logger.debug("The command failed", exc_info=True)
            raise


def add_shared_options(*panels: str) -> Callable[[Command], Command]:
    """Make a decorator that adds shared options to a command.

    Parameters
    ----------
    *panels : {"Source", "Run", "Seed", "Compute"}
        The groups of options to add, besides ``--clean``, ``--set`` and ``--verbose``.

    Returns
    -------
    callable
        The decorator. The command receives one parameter, ``options``, with the keyword arguments for the
        Python API.
    """
    shared_parameters = [
        _make_parameter(name, str | None, make_option(f"--{name}", metavar, help_text, panel))
        for panel in panels
        for name, (metavar, help_text) in _PANELS[panel].items()
    ]
    clean_option = typer.Option(
        "--clean/--no-clean",
        help="Remove artifacts. By default, raw data is cleaned.",
        rich_help_panel="Source",
    )
    set_option = make_option("--set", "SECTION.KEY=VALUE", "Any other setting. May be repeated.")
    shared_parameters.append(_make_parameter("clean", bool | None, clean_option))
    shared_parameters.append(_make_parameter("assignments", list[str] | None, set_option))
    if "Run" in panels:
        help_text = "Select among these values of a setting in inner folds, like window=1,2. May be repeated."
        search_option = make_option("--search", "KEY=V1,V2", help_text, "Run")
        shared_parameters.append(_make_parameter("search", list[str] | None, search_option))
    verbose_parameter = inspect.Parameter(
        "verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=VerboseOption
    )

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def call_command(*, verbose: bool, **arguments: Any) -> None:
            from eegfold.config.loader import parse_assignment

            with apply_verbosity(verbose):
                options = {parameter.name: arguments.pop(parameter.name) for parameter in shared_parameters}
                options["settings"] = dict(map(parse_assignment, options.pop("assignments") or ()))
                command(options=options, **arguments)

        parameters = dict(inspect.signature(command).parameters)
        del parameters["options"]
        signature = inspect.Signature([*parameters.values(), *shared_parameters, verbose_parameter])
        call_command.__signature__ = signature  # type: ignore[attr-defined]
        return call_command

    return decorate_command


def _make_parameter(name: str, value_type: Any, option: Any) -> inspect.Parameter:
    annotation = Annotated[value_type, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
