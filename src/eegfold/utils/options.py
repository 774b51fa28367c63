"""Option names in messages, spelled for the interface that the user called.

Library code never spells a command-line flag. It calls these functions when it builds a message, so that
the same message says ``--pattern`` on the command line and ``pattern=`` in Python.
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Interface = Literal["cli", "python"]

_PYTHON_FUNCTIONS = {
    "features": "load",
    "inspect": "inspect",
    "live": "live",
    "predict": "predict",
    "run": "run",
    "train": "train",
}
"""The Python function for each command that has one."""

# A global and not a context variable, because every thread of the process must see it.
_interface: Interface = "python"


def get_interface() -> Interface:
    """Return the interface for which messages are currently formatted."""
    return _interface


@contextmanager
def use_interface(interface: Interface) -> Iterator[None]:
    """Format messages for ``interface`` in this process until the block exits.

    Parameters
    ----------
    interface : {"cli", "python"}
        The interface that the user called.
    """
    global _interface
    previous, _interface = _interface, interface
    try:
        yield
    finally:
        _interface = previous


def format_option(name: str, value: object = None) -> str:
    """Spell an option that exists both as a flag and as a keyword argument.

    Parameters
    ----------
    name : str
        The keyword argument, such as ``"pattern"``.
    value : object, optional
        The value to show. A bool denotes a flag that takes no argument.

    Returns
    -------
    str
        For example ``--jobs 1`` or ``jobs=1``; without ``value``, ``--jobs`` or ``jobs=``.
    """
    if _interface == "python":
        return f"{name}=" if value is None else f"{name}={_format_python_value(value)}"
    flag = name.replace("_", "-")
    if value is None or value is True:
        return f"--{flag}"
    if value is False:
        return f"--no-{flag}"
    return f"--{flag} {_quote_for_shell(str(value))}"


def format_setting(key: str, value: object = None) -> str:
    """Spell the assignment of a setting that has no option of its own.

    Parameters
    ----------
    key : str
        The dotted key, such as ``"source.columns.info"``.
    value : object, optional
        The value to show. By default a placeholder.

    Returns
    -------
    str
        For example ``--set source.stream=EEG`` or ``settings={'source.stream': 'EEG'}``.
    """
    if _interface == "python":
        return f"settings={{{key!r}: {'...' if value is None else _format_python_value(value)}}}"
    if isinstance(value, bool):
        value = str(value).lower()
    return "--set " + _quote_for_shell(f"{key}={'VALUE' if value is None else value}")


def format_command(name: str) -> str:
    """Spell a command, or the Python function that does the same.

    Parameters
    ----------
    name : str
        The command, such as ``"inspect"``.

    Returns
    -------
    str
        ``eegfold.inspect()`` in Python. On the command line, and for a command without a Python function,
        ``eegfold inspect`` in backticks.
    """
    if _interface == "python" and name in _PYTHON_FUNCTIONS:
        return f"eegfold.{_PYTHON_FUNCTIONS[name]}()"
    return f"`eegfold {name}`"


def _format_python_value(value: object) -> str:
    """Format a number or bool as a literal, and anything else, such as a path, as a string literal."""
    return str(value) if isinstance(value, int | float) else repr(str(value))


def _quote_for_shell(text: str) -> str:
    """Quote ``text`` if a shell would interpret it. Non-ASCII characters need no quotes."""
    ascii_text = text.encode("ascii", "ignore").decode()
    return text if text and shlex.quote(f"x{ascii_text}") == f"x{ascii_text}" else shlex.quote(text)
