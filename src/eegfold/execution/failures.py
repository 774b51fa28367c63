"""The exceptions for crashed workers, and one-line descriptions of any failure."""

import logging
from typing import Any

from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

logger = logging.getLogger(__name__)

_MAX_DESCRIPTION_LENGTH = 300


class WorkerLostError(Exception):
    """A backend lost a worker during a task. The executor handles this; its callers never see it.

    The message is a clause such as "the worker exited with status 1".
    """


class WorkerTracebackError(Exception):
    """The formatted traceback of an exception in a worker, set as that exception's ``__cause__``."""


class WorkerCrashError(InputError):
    """A task crashed its worker again when it was retried in a new process.

    Parameters
    ----------
    task_name : str
        The name of the task, such as ``"Model 'knn'"``.
    reason : str
        How the worker exited, and what to change.
    """

    def __init__(self, task_name: str, reason: str) -> None:
        super().__init__(f"{task_name} failed: {reason}", code="worker_crash")
        self.task_name = task_name
        self.reason = reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task_name, self.reason)


def describe_exception(error: BaseException) -> str:
    """Describe an exception in one line, and log its traceback at DEBUG level.

    Parameters
    ----------
    error : BaseException

    Returns
    -------
    str
        A text that can follow "... failed: ". It starts with the exception's type, unless the message was
        written for the user.
    """
    logger.debug("Reporting %s as a failure", type(error).__name__, exc_info=error)
    if isinstance(error, WorkerCrashError):
        return error.reason
    if isinstance(error, MemoryError):
        return (
            f"it ran out of memory. Try {format_option('jobs', 1)}, or make fewer windows with "
            f"{format_option('step')}."
        )
    if isinstance(error, InputError):
        return get_first_line(error)
    return f"{type(error).__name__}: {get_first_line(error)}"


def get_first_line(message: object) -> str:
    """Return the first line of ``str(message)``, truncated to 300 characters."""
    return str(message).strip().partition("\n")[0][:_MAX_DESCRIPTION_LENGTH]
