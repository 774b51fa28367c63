"""A local worker process: its handle in the main process, and its request loop.

The two processes exchange length-prefixed pickles over the worker's stdin and stdout. A worker is a new
interpreter that never imports ``__main__``, so a script needs no ``if __name__ == "__main__"`` guard, and it
exits silently when its pipes close.

``multiprocessing`` would need that guard. The ``loky`` package would not, but importing it replaces the
start method that joblib registered, which breaks ``joblib.Parallel`` for the rest of the user's program.
"""

import faulthandler
import gc
import os
import pickle
import signal
import struct
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import cloudpickle
import psutil

from eegfold.execution.failures import WorkerLostError, WorkerTracebackError

_BOOTSTRAP_CODE = (
    "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from eegfold.execution.worker_process import serve_requests; serve_requests()"
)
_THREAD_LIMITS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
}
_MALLOC_DEFAULTS = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
"""The upper limits of glibc's adaptive thresholds. Below them, temporary arrays cause page faults."""
_READY_LINE = b"eegfold worker ready\n"
"""Separates the replies from anything that the interpreter printed while it started."""
_MESSAGE_HEADER = struct.Struct("!Q?")
"""The length of the payload in bytes, and whether this is the sender's last message."""

_MAX_MEMORY_GROWTH_BYTES = 3e8
"""A worker that has grown by this much since its first task is replaced, which bounds memory leaks."""
_MEMORY_CHECK_INTERVAL_SECONDS = 1.0
_EXIT_TIMEOUT_SECONDS = 10


class WorkerProcess:
    """A subprocess that runs one function at a time, with BLAS and OpenMP limited to one thread.

    Attributes
    ----------
    is_reusable : bool
        Whether the last call completed and the worker accepts another.
    """

    def __init__(self) -> None:
        self.is_reusable = True
        self._is_ready = False
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP_CODE, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_MALLOC_DEFAULTS | os.environ | _THREAD_LIMITS,
            # On Windows, a new process group does not receive Ctrl-C.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def call_function(self, function: Callable[[], Any]) -> Any:
        """Call ``function`` in the worker and return its result.

        Raises
        ------
        WorkerLostError
            If the worker exits, cannot unpickle ``function``, or gets an exception from it.
        """
        request = cloudpickle.dumps(function)
        self.is_reusable = False
        try:
            _write_message(self._requests, request)
            del request
            self._wait_until_ready()
            reply, is_last = _read_message(self._replies)
        except (EOFError, OSError) as error:
            raise WorkerLostError(_describe_exit(self.stop_process())) from error
        self.is_reusable = not is_last
        value, error_summary, traceback_text = pickle.loads(reply)
        if error_summary:
            cause = WorkerTracebackError(f"\n{traceback_text}")
            raise WorkerLostError(f"the worker could not run the task ({error_summary})") from cause
        return value

    def request_exit(self) -> None:
        """Close the request pipe, which makes an idle worker exit."""
        with suppress(OSError):
            self._requests.close()

    def stop_process(self) -> int:
        """Let the worker exit, killing it after a timeout, and return its exit status."""
        self.request_exit()
        try:
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill_process()
        self._replies.close()
        return self._process.wait()

    def kill_process(self) -> None:
        """Kill the worker and its descendants. Unlike the other methods, this is safe during a call."""
        descendants = []
        if self._process.poll() is None:
            with suppress(psutil.Error):
                descendants = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()

    def _wait_until_ready(self) -> None:
        """Skip the worker's output up to ``_READY_LINE``."""
        while not self._is_ready:
            line = self._replies.readline()
            if not line:
                raise EOFError("The worker exited while it was starting.")
            self._is_ready = line.endswith(_READY_LINE)


def serve_requests() -> None:
    """Run the requested functions until the main process closes the pipes. This is a worker's entry point."""
    request_descriptor, reply_descriptor = os.dup(0), os.dup(1)
    # Tasks must not touch the pipes: they read from the null device, and what they print goes to stderr.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    memory_monitor = _MemoryMonitor()
    with (
        suppress(EOFError, OSError),
        os.fdopen(request_descriptor, "rb") as requests,
        os.fdopen(reply_descriptor, "wb") as replies,
    ):
        replies.write(_READY_LINE)
        is_last = False
        while not is_last:
            reply = _handle_request(requests)
            is_last = memory_monitor.has_grown_too_much(ignored_bytes=len(reply))
            _write_message(replies, reply, is_last)
            del reply


def _handle_request(requests: IO[bytes]) -> bytes:
    """Read and run one request, and return the pickle of ``(value, error_summary, traceback_text)``."""
    request, _ = _read_message(requests)
    try:
        function = pickle.loads(request)
        del request
        return cloudpickle.dumps((function(), "", ""))
    except BaseException as error:  # Includes SystemExit from a user's estimator.
        return pickle.dumps((None, f"{type(error).__name__}: {error}", traceback.format_exc()))


class _MemoryMonitor:
    """Compares the resident memory of this process with its value at the first check."""

    def __init__(self) -> None:
        self._baseline_bytes: int | None = None
        self._next_check_time = 0.0

    def has_grown_too_much(self, ignored_bytes: int) -> bool:
        """Return whether the growth, less ``ignored_bytes``, exceeds the limit after a garbage collection."""
        if time.monotonic() < self._next_check_time:
            return False
        self._next_check_time = time.monotonic() + _MEMORY_CHECK_INTERVAL_SECONDS
        process = psutil.Process()
        if self._baseline_bytes is None:
            gc.collect()
            self._baseline_bytes = process.memory_info().rss - ignored_bytes
        max_bytes = self._baseline_bytes + ignored_bytes + _MAX_MEMORY_GROWTH_BYTES
        if process.memory_info().rss < max_bytes:
            return False
        gc.collect()
        return process.memory_info().rss >= max_bytes


def _write_message(stream: IO[bytes], payload: bytes, is_last: bool = False) -> None:
    """Write ``payload`` with its header."""
    stream.write(_MESSAGE_HEADER.pack(len(payload), is_last))
    stream.write(payload)
    stream.flush()


def _read_message(stream: IO[bytes]) -> tuple[bytes, bool]:
    """Read one payload, and whether it is the sender's last."""
    n_bytes, is_last = _MESSAGE_HEADER.unpack(_read_exactly(stream, _MESSAGE_HEADER.size))
    return _read_exactly(stream, n_bytes), is_last


def _read_exactly(stream: IO[bytes], n_bytes: int) -> bytes:
    """Read ``n_bytes``, or raise ``EOFError`` if the pipe closes first."""
    data = stream.read(n_bytes)
    if len(data) < n_bytes:
        raise EOFError(f"The pipe closed after {len(data)} of {n_bytes} bytes.")
    return data


def _describe_exit(exit_status: int) -> str:
    """Describe a ``Popen.returncode``, which is negative for a signal."""
    if exit_status >= 0:
        return f"the worker exited with status {exit_status}"
    description = f"the worker exited with signal {-exit_status}"
    with suppress(ValueError):  # Real-time signals have no name.
        description += f" ({signal.Signals(-exit_status).name})"
    if -exit_status == signal.SIGKILL:
        description += ", possibly out of memory"
    return description
