"""Calling a function in a worker as if it ran in the main process, on any backend.

The worker formats option names for the caller's interface. Its log records and its exception, with the
traceback, return to the main process together with the result.
"""

import logging
import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

import cloudpickle

from eegfold.execution.failures import WorkerTracebackError
from eegfold.utils.options import Interface, get_interface, use_interface
from eegfold.utils.registry import PickledPlugins, pickle_plugins, use_pickled_plugins

_package_logger = logging.getLogger("eegfold")


class BroadcastData(dict[str, Any]):
    """A shared argument whose keys are digests of its values.

    On a cluster, each value is sent to each worker only once, however many calls and stages use it.
    """


@dataclass
class RemoteResult:
    """The outcome of a ``RemoteFunction`` call.

    Attributes
    ----------
    value : object
        The return value, if ``error`` is None.
    error : Exception or None
    traceback_text : str
        The formatted traceback of ``error``, which pickling would discard.
    log_records : list of logging.LogRecord
    """

    value: Any = None
    error: Exception | None = None
    traceback_text: str = ""
    log_records: list[logging.LogRecord] = field(default_factory=list)

    def unwrap_value(self) -> Any:
        """Emit the log records in this process, then return the value or raise the exception."""
        for record in self.log_records:
            logger = logging.getLogger(record.name)
            if logger.isEnabledFor(record.levelno):
                logger.handle(record)
        if self.error is not None:
            raise self.error from WorkerTracebackError(f"\n{self.traceback_text}")
        return self.value


@dataclass(frozen=True)
class RemoteFunction:
    """A function, with the interface, the log level and the plugins of the process that created this object.

    Parameters
    ----------
    function : callable
        Any callable that cloudpickle supports, including lambdas and functions of ``__main__``.
    """

    function: Callable[..., Any]
    interface: Interface = field(default_factory=get_interface)
    log_level: int = field(default_factory=_package_logger.getEffectiveLevel)
    plugins: PickledPlugins = field(default_factory=pickle_plugins)

    def __call__(self, *args: Any) -> RemoteResult:
        result = RemoteResult()
        with (
            use_interface(self.interface),
            use_pickled_plugins(self.plugins),
            _capture_log_records(self.log_level, result.log_records),
        ):
            try:
                result.value = self.function(*args)
            except Exception as error:
                result.error = _ensure_picklable(error)
                result.traceback_text = traceback.format_exc()
        return result


@contextmanager
def _capture_log_records(level: int, records: list[logging.LogRecord]) -> Iterator[None]:
    """Append to ``records``, in picklable form, what eegfold logs in the block at ``level`` or above."""
    queue: SimpleQueue[logging.LogRecord] = SimpleQueue()
    handler = QueueHandler(queue)
    previous_level = _package_logger.level
    _package_logger.addHandler(handler)
    _package_logger.setLevel(max(level, 1))  # Level 0 would mean "inherit the worker's root level".
    try:
        yield
    finally:
        _package_logger.removeHandler(handler)
        _package_logger.setLevel(previous_level)
        while not queue.empty():
            records.append(queue.get())


def _ensure_picklable(error: Exception) -> Exception:
    """Return ``error``, or a ``RuntimeError`` with its type and message if it does not survive pickling."""
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
