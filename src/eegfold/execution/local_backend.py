"""The executor's backend on this machine: pools of worker processes that are reused between stages.

Workers are started and driven by helper threads. Python raises ``KeyboardInterrupt`` only in the main
thread, so an interrupt can never leave a worker half started or unregistered.
"""

import atexit
import logging
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from eegfold.execution.failures import WorkerLostError
from eegfold.execution.worker_process import WorkerProcess

logger = logging.getLogger(__name__)

_IDLE_TIMEOUT_SECONDS = 30.0

_pools: dict[Hashable, WorkerPool] = {}
_pools_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A forked child must not share the pipes of its parent's workers.
    os.register_at_fork(after_in_child=_pools.clear)


class WorkerPool:
    """Worker processes that start on demand and exit after 30 s without a task.

    Reusing them matters, because a worker takes seconds to import its libraries.
    """

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._busy_workers: set[WorkerProcess] = set()
        self._idle_since: dict[WorkerProcess, float] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._stop_expired_workers, name="eegfold-idle-timeout", daemon=True).start()

    def call_function(self, function: Callable[[], Any], max_workers: int) -> Any:
        """Call ``function`` in an idle worker, or in a new one if fewer than ``max_workers`` are busy."""
        worker = self._acquire_worker(max_workers)
        try:
            return worker.call_function(function)
        finally:
            self._release_worker(worker)

    def call_in_idle_workers(self, function: Callable[[], object]) -> None:
        """Call ``function`` once in each idle worker. A worker that has died is discarded."""
        with self._condition:
            workers = list(self._idle_since)
            self._idle_since.clear()
            self._busy_workers.update(workers)
        for worker in workers:
            try:
                worker.call_function(function)
            except WorkerLostError:
                logger.debug("An idle worker has exited", exc_info=True)
            finally:
                self._release_worker(worker)

    def stop_workers(self) -> None:
        """Kill the busy workers, let the idle ones exit, and refuse further calls."""
        with self._condition:
            self._closed.set()
            for worker in self._busy_workers:
                worker.kill_process()
            self._condition.notify_all()
        self._stop_idle_workers(min_idle_seconds=0)

    def _acquire_worker(self, max_workers: int) -> WorkerProcess:
        """Take the most recently used idle worker, or start one, or wait for one."""
        with self._condition:
            self._condition.wait_for(lambda: self._closed.is_set() or len(self._busy_workers) < max_workers)
            if self._closed.is_set():
                raise WorkerLostError("the worker pool was stopped")
            if self._idle_since:
                worker, _ = self._idle_since.popitem()
            else:
                worker = WorkerProcess()
            self._busy_workers.add(worker)
            return worker

    def _release_worker(self, worker: WorkerProcess) -> None:
        """Mark ``worker`` as idle, or stop it if it cannot be reused."""
        with self._condition:
            self._busy_workers.remove(worker)
            self._condition.notify_all()
            if worker.is_reusable and not self._closed.is_set():
                self._idle_since[worker] = time.monotonic()
                return
        worker.stop_process()

    def _stop_expired_workers(self) -> None:
        """Enforce the idle timeout until the pool is closed."""
        while not self._closed.wait(_IDLE_TIMEOUT_SECONDS / 10):
            self._stop_idle_workers(_IDLE_TIMEOUT_SECONDS)

    def _stop_idle_workers(self, min_idle_seconds: float) -> None:
        """Stop the workers that have been idle for at least ``min_idle_seconds``."""
        with self._condition:
            cutoff = time.monotonic() - min_idle_seconds
            workers = [worker for worker, since in self._idle_since.items() if since <= cutoff]
            for worker in workers:
                del self._idle_since[worker]
                worker.request_exit()  # All are asked before any is awaited, so that they exit in parallel.
        for worker in workers:
            worker.stop_process()


@contextmanager
def open_local_session(
    function: Callable[..., Any], shared: tuple[Any, ...], n_workers: int, pool_key: Hashable
) -> Iterator[Callable[[tuple[Any, ...]], Future[Any]]]:
    """Prepare to call ``function`` in local workers. Leaving the block by an exception stops them.

    Parameters
    ----------
    function : callable
    shared : tuple
        The leading arguments of every call. Each worker loads them once, with large arrays as memory maps.
    n_workers : int
        The maximum number of concurrent calls.
    pool_key : hashable
        Sessions with equal keys use the same worker processes.

    Yields
    ------
    callable
        Takes a tuple ``args``, and returns the future of ``function(*shared, *args)``.
    """
    from eegfold.execution.shared_arrays import MemmapPickler
    from eegfold.utils.temporary_files import ScratchDirectory, translate_temporary_file_errors

    with ExitStack() as stack:
        scratch = ScratchDirectory()
        stack.callback(scratch.remove)
        shared_file = scratch.path / "shared"
        with translate_temporary_file_errors(), shared_file.open("wb") as stream:
            pickler = MemmapPickler(stream)  # Owns the array files until this function returns.
            pickler.dump(shared)
        pool = _get_pool(pool_key)
        threads = _make_driver_threads(n_workers)
        stack.callback(threads.shutdown, cancel_futures=True)

        def submit_call(args: tuple[Any, ...]) -> Future[Any]:
            call = partial(_call_with_shared_arguments, function, shared_file, args)
            return threads.submit(pool.call_function, call, n_workers)

        try:
            yield submit_call
        except BaseException:
            stop_pool(pool_key)
            raise
        # Windows cannot delete the files while a worker maps them, and elsewhere they would keep their space.
        pool.call_in_idle_workers(_unload_shared_arguments)


def start_workers(function: Callable[[], object], n_workers: int, pool_key: Hashable) -> None:
    """Start ``n_workers`` calls of ``function`` in the pool ``pool_key``, and ignore their results."""
    pool = _get_pool(pool_key)
    threads = _make_driver_threads(n_workers)
    for _ in range(n_workers):
        threads.submit(pool.call_function, function, n_workers)
    threads.shutdown(wait=False)


def stop_pool(pool_key: Hashable) -> None:
    """Stop the workers of the pool ``pool_key``, if it exists. Its next session starts new ones."""
    with _pools_lock:
        pool = _pools.pop(pool_key, None)
    if pool is not None:
        logger.debug("Stopping the worker pool %r", pool_key)
        pool.stop_workers()


@atexit.register
def stop_all_pools() -> None:
    """Stop all local workers of this process."""
    for pool_key in list(_pools):
        stop_pool(pool_key)


def _get_pool(pool_key: Hashable) -> WorkerPool:
    """Return the pool ``pool_key``, creating it on first use."""
    with _pools_lock:
        if pool_key not in _pools:
            _pools[pool_key] = WorkerPool()
        return _pools[pool_key]


def _make_driver_threads(n_threads: int) -> ThreadPoolExecutor:
    """Create the threads that start workers and wait for their replies."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix="eegfold-worker", initializer=_block_sigint)


def _block_sigint() -> None:
    """Block SIGINT in this thread.

    Workers inherit the signal mask, so Ctrl-C makes none of them print a traceback, even while its
    interpreter is starting. The main process stops them instead.
    """
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _call_with_shared_arguments(
    function: Callable[..., Any], shared_file: Path, args: tuple[Any, ...]
) -> Any:
    """Call ``function`` in a worker with the contents of ``shared_file``, followed by ``args``."""
    return function(*_load_shared_arguments(shared_file), *args)


@lru_cache(maxsize=1)
def _load_shared_arguments(shared_file: Path) -> tuple[Any, ...]:
    """Load the shared arguments of a session, once per worker."""
    return pickle.loads(shared_file.read_bytes())


def _unload_shared_arguments() -> None:
    """Drop a worker's shared arguments, which closes their memory maps."""
    _load_shared_arguments.cache_clear()
