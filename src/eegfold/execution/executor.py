"""The executor, which runs independent tasks in this process, in local workers or on a Dask cluster.

It is the only code that handles worker crashes.
"""

import logging
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from eegfold.execution.failures import WorkerCrashError, WorkerLostError
from eegfold.execution.local_backend import open_local_session, start_workers, stop_pool
from eegfold.execution.remote_call import RemoteFunction, RemoteResult
from eegfold.utils.options import format_option

if TYPE_CHECKING:
    from eegfold.execution.dask_backend import DaskCluster

logger = logging.getLogger(__name__)

_MAX_PENDING_TASKS_PER_WORKER = 3
"""Bounds the results that wait in memory for the caller."""
_WORKER_POLL_INTERVAL_SECONDS = 5
"""How often to check for workers that have joined a cluster."""


@dataclass(frozen=True)
class WorkerTask:
    """One call of the function that the executor runs.

    Parameters
    ----------
    name : str
        The subject of the message "... failed", such as ``"Model 'knn'"``. After a crash, tasks with the same
        name are retried together, and fail together.
    args : tuple, default=()
        The arguments that follow the shared ones.
    """

    name: str
    args: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Executor:
    """Runs independent tasks in parallel.

    Every task runs on one thread, so that results do not depend on ``jobs`` and workers do not compete for
    cores. An exception in a task is raised to the caller with the worker's traceback as its cause, and the
    worker's log records are emitted in this process when the task ends.

    Parameters
    ----------
    jobs : int, optional
        The maximum number of local workers. By default, one per core.
    cluster : DaskCluster, optional
        Runs the tasks that are submitted with ``use_cluster=True``.
    """

    jobs: int | None = None
    cluster: DaskCluster | None = None

    @property
    def n_local_workers(self) -> int:
        """``jobs``, limited to the number of usable cores."""
        from joblib import cpu_count

        n_cores = cpu_count()
        return min(self.jobs or n_cores, n_cores)

    def warm_up_workers(self, function: Callable[[], object]) -> None:
        """Start the local workers with a call of ``function`` each, without waiting for them.

        Errors are ignored, because they recur when the workers get real tasks.
        """
        start_workers(RemoteFunction(function), self.n_local_workers, pool_key=False)

    def run_task[Result](
        self,
        function: Callable[..., Result],
        task: WorkerTask,
        *,
        shared: tuple[Any, ...] = (),
        isolate: bool | str = False,
        prefer_workers: bool = False,
        hint: str = "",
    ) -> Result:
        """Run one task on this machine and return its result. See ``try_tasks`` for the parameters.

        Raises
        ------
        WorkerCrashError
            If the task crashes its worker twice.
        """
        [(_, result)] = self.run_tasks(
            function, [task], shared=shared, isolate=isolate, prefer_workers=prefer_workers, hint=hint
        )
        return result

    def run_tasks[Result](
        self, function: Callable[..., Result], tasks: Sequence[WorkerTask], **options: Any
    ) -> Iterator[tuple[int, Result]]:
        """Yield the index and the result of each task as it completes. See ``try_tasks`` for ``options``.

        Raises
        ------
        WorkerCrashError
            If a task crashes its worker again when it is retried.
        """
        with closing(self.try_tasks(function, tasks, **options)) as results:
            for index, result in results:
                if isinstance(result, WorkerCrashError):
                    raise result
                yield index, result

    def try_tasks[Result](
        self,
        function: Callable[..., Result],
        tasks: Sequence[WorkerTask],
        *,
        shared: tuple[Any, ...] = (),
        max_workers: int | None = None,
        isolate: bool | str = False,
        prefer_workers: bool = False,
        use_cluster: bool = False,
        hint: str = "",
    ) -> Generator[tuple[int, Result | WorkerCrashError]]:
        """Call ``function(*shared, *task.args)`` for each task, and continue after crashes.

        After a worker crashes, the unfinished tasks are retried one name at a time. That needs less memory,
        and identifies the tasks that cause the crash.

        Parameters
        ----------
        function : callable
        tasks : sequence of WorkerTask
        shared : tuple, default=()
            The leading arguments of every call. Local workers get its large arrays as read-only memory maps.
        max_workers : int, optional
            A further limit on the number of local workers, such as the number that fit in memory.
        isolate : bool or str, default=False
            Never run in this process, and share workers only with tasks that pass the same value. True is
            reserved for tasks that import PyTorch.
        prefer_workers : bool, default=False
            Send even a single task to a worker, because the workers have already imported its libraries.
        use_cluster : bool, default=False
            Run on the cluster, if there is one.
        hint : str, default=""
            A sentence to append to the message of a ``WorkerCrashError``.

        Yields
        ------
        index : int
            The index in ``tasks``, in order of completion.
        result : object or WorkerCrashError
            The return value, or the error for a task whose name crashed a worker again.
        """
        n_workers = self.n_local_workers
        n_workers = min(max_workers or n_workers, n_workers)
        cluster = self.cluster if use_cluster else None
        if cluster or isolate or (n_workers > 1 and (prefer_workers or len(tasks) > 1)):
            queue = _TaskQueue(RemoteFunction(function), dict(enumerate(tasks)), shared, n_workers, cluster)
            yield from self._run_with_retries(queue, isolate, hint)
            return
        # The limit applies only to the libraries that are loaded, and SciPy has its own BLAS.
        import scipy.linalg  # noqa: F401
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1):
            for index, task in enumerate(tasks):
                yield index, function(*shared, *task.args)

    def _run_with_retries(
        self, queue: _TaskQueue, pool_key: Hashable, hint: str
    ) -> Iterator[tuple[int, Any]]:
        """Run all tasks of ``queue`` and, after a crash, retry the unfinished ones name by name."""
        try:
            yield from queue.run_subset(list(queue.unfinished), pool_key)
            return
        except WorkerLostError:
            logger.debug("A worker crashed; retrying %d tasks by name", len(queue.unfinished), exc_info=True)

        retry_pool_key = f"retry-{uuid4().hex}"
        has_run_other_tasks = False
        try:
            while queue.unfinished:
                name = next(iter(queue.unfinished.values())).name
                indices = [index for index, task in queue.unfinished.items() if task.name == name]
                try:
                    yield from queue.run_subset(indices, retry_pool_key)
                    has_run_other_tasks = queue.cluster is None
                except WorkerLostError as error:
                    logger.debug("%s crashed a worker again", name, exc_info=True)
                    # Other tasks may have corrupted a reused worker, so only a crash in a new one is final.
                    if not has_run_other_tasks:
                        crash = WorkerCrashError(name, self._describe_crash(error, queue, hint))
                        crash.__cause__ = error
                        for index in indices:
                            if queue.unfinished.pop(index, None):
                                yield index, crash
                    has_run_other_tasks = False
        finally:
            stop_pool(retry_pool_key)

    def _describe_crash(self, error: WorkerLostError, queue: _TaskQueue, hint: str) -> str:
        """Describe how the worker exited, and what the user can change."""
        if queue.cluster:
            reason = f"{error}. Give the Dask workers more memory."
        elif self.n_local_workers > 1:
            reason = f"{error}. Reduce {format_option('jobs')} (now {self.jobs or self.n_local_workers})."
        else:
            reason = f"{error}, with {format_option('jobs', 1)}."
        return f"{reason} {hint}".rstrip()


@dataclass(frozen=True)
class _TaskQueue:
    """The unfinished tasks of one ``try_tasks`` call, by index, and where they run."""

    function: RemoteFunction
    unfinished: dict[int, WorkerTask]
    shared: tuple[Any, ...]
    n_local_workers: int
    cluster: DaskCluster | None

    def run_subset(self, indices: list[int], pool_key: Hashable) -> Iterator[tuple[int, Any]]:
        """Yield the index and the result of the tasks at ``indices``, removing each from ``unfinished``."""
        if self.cluster:
            logger.debug("Running %d tasks on the cluster", len(indices))
            session = self.cluster.open_session(self.function, self.shared)
        else:
            logger.debug("Running %d tasks on up to %d local workers", len(indices), self.n_local_workers)
            session = open_local_session(self.function, self.shared, self.n_local_workers, pool_key)
        unsubmitted = iter(indices)
        pending: dict[Future[RemoteResult], int] = {}
        # Unlike `concurrent.futures.wait`, a SimpleQueue holds no lock that an interrupt could leave locked.
        completed: SimpleQueue[Future[RemoteResult]] = SimpleQueue()
        with session as submit_call:
            while True:
                capacity = self._count_workers() * _MAX_PENDING_TASKS_PER_WORKER - len(pending)
                for index in islice(unsubmitted, max(capacity, 0)):
                    future = submit_call(self.unfinished[index].args)
                    pending[future] = index
                    future.add_done_callback(completed.put)
                if not pending:
                    return
                try:
                    future = completed.get(timeout=_WORKER_POLL_INTERVAL_SECONDS)
                except Empty:
                    continue
                result = self.cluster.get_result(future) if self.cluster else future.result()
                value = result.unwrap_value()
                index = pending.pop(future)
                del self.unfinished[index]
                yield index, value

    def _count_workers(self) -> int:
        """Count the workers, as at least 1, so that tasks are submitted to a cluster that has none yet."""
        return max(self.cluster.n_workers, 1) if self.cluster else self.n_local_workers
