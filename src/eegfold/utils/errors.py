"""The exception for invalid input, and constructors for its common cases."""

import json
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

from eegfold.utils.options import format_option


class InputError(ValueError):
    """Invalid input or settings.

    Parameters
    ----------
    message : str
        Names the file or setting, the cause, and how to fix it.
    code : str, optional
        A stable identifier, for callers that handle one specific error.

    Attributes
    ----------
    code : str or None
        The identifier that was given.
    """

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


def make_unknown_name_error(kind: str, name: str, allowed: Iterable[str]) -> InputError:
    """Create the error for a name that is not allowed, suggesting the closest allowed one.

    Parameters
    ----------
    kind : str
        What the name refers to, such as ``"model"``.
    name : str
        The name that was given.
    allowed : iterable of str
        The valid names.

    Returns
    -------
    InputError
        The error, for the caller to raise.
    """
    allowed_names = list(allowed)
    matches = get_close_matches(name.lower(), allowed_names, n=1) or get_close_matches(
        name, allowed_names, n=1
    )
    suggestion = f" Did you mean '{matches[0]}'?" if matches else ""
    return InputError(
        f"Unknown {kind} '{name}'.{suggestion} Choose from: {', '.join(allowed_names)}.", code="unknown_name"
    )


def require_extra(module: str, extra: str, needed_for: str) -> None:
    """Check that an optional package is installed, without importing it.

    Parameters
    ----------
    module : str
        The package's import name.
    extra : str
        The extra of eegfold that installs it.
    needed_for : str
        The feature that needs it, as the subject of the error message.

    Raises
    ------
    InputError
        If the package is missing. The message gives the install command.
    """
    if find_spec(module) is None:
        raise InputError(
            f"{needed_for} needs {module}, which is not installed. {_format_install_hint(extra)}",
            code="missing_package",
        )


def _format_install_hint(extra: str) -> str:
    """Name the origin of this installation (PEP 610), as "eegfold" on an index may be another project."""
    from importlib.metadata import distribution

    origin = json.loads(distribution("eegfold").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    elif "archive_info" in origin:
        url = origin["url"]
    else:
        return f"From eegfold's source directory, run: pip install '.[{extra}]'"
    return f"Run: pip install {shlex.quote(f'eegfold[{extra}] @ {url}')}"


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an ``OSError`` raised in the block to an ``InputError``.

    Parameters
    ----------
    path : Path
        The output file that the block writes, which the user named with the ``out`` option.
    """
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose another path with "
            f"{format_option('out')}."
        ) from error
