"""Log output of the command line. In Python, the application configures the ``eegfold`` logger."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from eegfold.utils.text import escape_control_characters


class _TerminalFormatter(logging.Formatter):
    """Escapes control characters, which may come from names in the data."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


@contextmanager
def enable_debug_logging() -> Iterator[None]:
    """Write all records of the ``eegfold`` logger, with tracebacks, to stderr until the block exits."""
    logger = logging.getLogger("eegfold")
    handler = logging.StreamHandler()
    handler.setFormatter(_TerminalFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s", "%H:%M:%S"))
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
