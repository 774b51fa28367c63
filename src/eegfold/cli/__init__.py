"""The ``eegfold`` command: a thin layer over the Python API."""

import signal
import sys
from collections.abc import Sequence

from eegfold.cli import model_commands  # noqa: F401 (the import registers its commands)
from eegfold.cli.commands import app
from eegfold.cli.streams import protect_standard_streams
from eegfold.utils.errors import InputError
from eegfold.utils.options import use_interface
from eegfold.utils.text import escape_control_characters


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with status 0 on success, 1 if some fits failed, and 2 for invalid input.

    The exit status is 0 on success, 1 if some fits failed and the rest were kept, 2 for bad input or
    settings, and 130 after an interruption. ``--verbose`` logs each stage and the traceback of every
    failure. Control characters in names, and characters that the terminal's encoding lacks, are printed as
    escapes.

    ``--out`` never replaces a file that eegfold did not write, or one in a result directory that was
    edited since. ``train`` replaces only an earlier model, ``predict`` earlier predictions, ``features``
    its own Parquet tables, and ``init`` and ``live`` nothing. In CSV files, an apostrophe precedes any
    text that a spreadsheet would run as a formula; eegfold removes it on reading.

    Parameters
    ----------
    arguments : sequence of str, optional
        By default, ``sys.argv[1:]``.
    """
    # Treat SIGTERM, as sent by a batch system, like Ctrl-C: stop the workers and remove temporary files.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with use_interface("cli"), protect_standard_streams():
            _run_app(arguments)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _run_app(arguments: Sequence[str] | None) -> None:
    try:
        # On Windows, Typer would expand the wildcards of --pattern, even if they are quoted.
        app(arguments, prog_name="eegfold", windows_expand_args=False)
    except InputError as error:
        print(escape_control_characters(f"Error: {error}"), file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Error: out of memory. Try --jobs 1, fewer --models, or a larger --step.", file=sys.stderr)
        sys.exit(2)
