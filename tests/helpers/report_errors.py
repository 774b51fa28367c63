"""Turns the error that the report logs for a failed section back into a test failure."""

import logging
from contextlib import contextmanager


class RaisingHandler(logging.Handler):
    """Raises the exception that is attached to a log record."""

    def emit(self, record):
        if record.exc_info:
            raise record.exc_info[1]


@contextmanager
def raise_section_errors():
    """Make ``write_report`` propagate the exception of a section instead of replacing that section."""
    logger, handler = logging.getLogger("eegfold.report.page"), RaisingHandler(logging.ERROR)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
