"""The executor's backend on a Dask cluster. Importing this module needs the extra ``cluster``."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask
from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.client import ClosedClientError
from threadpoolctl import threadpool_limits

from eegfold.execution.cache_keys import compute_source_digest, get_library_versions
from eegfold.execution.failures import WorkerLostError
from eegfold.execution.remote_call import BroadcastData, RemoteFunction, RemoteResult
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 10
_task_lock = threading.Lock()
"""Serialises the threads of a worker, because seeds, warning filters and thread limits are process-wide."""


class _DataPlugin(WorkerPlugin):
    """Holds a broadcast value. The scheduler sends a plugin once to every worker, including later ones."""

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclass(frozen=True)
class _BroadcastReference:
    """Replaces a ``BroadcastData`` argument in a task: the name of the plugin for each of its keys."""

    plugin_names: dict[str, str]


class DaskCluster:
    """A connection to a Dask scheduler. Create it with ``connect_to_cluster``.

    Parameters
    ----------
    client : distributed.Client
    address : str
        The scheduler's address, for error messages.
    """

    def __init__(self, client: Client, address: str) -> None:
        self._client = client
        self._address = address
        self._connection_id = uuid4().hex
        self._plugin_names: dict[str, str] = {}

    @property
    def n_workers(self) -> int:
        """The current number of workers."""
        with self._translate_errors():
            return len(self._client.nthreads())

    def has_files(self, paths: Iterable[Path]) -> bool:
        """Return whether ``paths`` have the same sizes and modification times on every worker as here."""
        paths = list(paths)
        with self._translate_errors():
            worker_versions = self._client.run(_get_file_versions, paths, on_error="return").values()
        local_versions = _get_file_versions(paths)
        return bool(worker_versions) and all(versions == local_versions for versions in worker_versions)

    @contextmanager
    def open_session(
        self, function: RemoteFunction, shared: tuple[Any, ...]
    ) -> Iterator[Callable[[tuple[Any, ...]], Future[Any]]]:
        """Prepare to call ``function`` on the workers.

        Parameters
        ----------
        function : RemoteFunction
        shared : tuple
            The leading arguments of every call. A ``BroadcastData`` is sent to each worker once, and any
            other value with every call.

        Yields
        ------
        callable
            Takes a tuple ``args``, and returns the future of ``function(*shared, *args)``.
        """
        with self._translate_errors():
            shared = tuple(
                self._broadcast_data(value) if isinstance(value, BroadcastData) else value for value in shared
            )
            client_executor = self._client.get_executor(pure=False)
        call = partial(_call_on_worker, compute_source_digest(), get_library_versions(), function, shared)

        def submit_call(args: tuple[Any, ...]) -> Future[RemoteResult]:
            with self._translate_errors():
                # The arguments are bound by `partial`, because Dask would search them for nested tasks.
                return client_executor.submit(partial(call, args))

        try:
            yield submit_call
        finally:
            with self._translate_errors():
                client_executor.shutdown(wait=False)

    def get_result(self, future: Future[RemoteResult]) -> RemoteResult:
        """Return the result of a completed call.

        Raises
        ------
        WorkerLostError
            If the call kept killing its worker. Dask itself repeats a call a few times after a crash.
        InputError
            If the connection to the scheduler was lost.
        """
        with self._translate_errors():
            return future.result()

    def check_installation(self) -> None:
        """Raise ``InputError`` unless the scheduler and all workers can import eegfold.

        Without eegfold a task could not even be unpickled. The check is a lambda, which is pickled by value.
        """
        runners = {"scheduler": self._client.run_on_scheduler, "workers": self._client.run}
        for location, run_function in runners.items():
            try:
                with self._translate_errors():
                    run_function(lambda: bool(import_module("eegfold.execution.dask_backend")))
            except ImportError as error:
                raise InputError(
                    f"eegfold cannot be imported on the {location} of {self._address}: {error}. Install this "
                    "version there, with the extra 'cluster', and restart the cluster."
                ) from error

    def release_data(self) -> None:
        """Remove the data that this connection has broadcast from the scheduler and the workers."""
        if self._client.status != "running":
            return
        for plugin_name in self._plugin_names.values():
            try:
                self._client.unregister_worker_plugin(plugin_name)
            except OSError, ValueError:
                logger.debug("Cannot unregister the worker plugin %s", plugin_name, exc_info=True)

    def _broadcast_data(self, data: BroadcastData) -> _BroadcastReference:
        """Send the values of ``data`` that the workers do not have yet."""
        for key, value in data.items():
            if key not in self._plugin_names:
                self._plugin_names[key] = f"eegfold-{self._connection_id}-{key}"
                self._client.register_plugin(_DataPlugin(value), name=self._plugin_names[key])
        return _BroadcastReference({key: self._plugin_names[key] for key in data})

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert Dask's exceptions in the block to eegfold's."""
        try:
            yield
        except KilledWorker as error:
            raise WorkerLostError("its Dask workers exited repeatedly, possibly out of memory") from error
        except (OSError, CancelledError, ClosedClientError) as error:
            raise InputError(
                f"The connection to the scheduler at {self._address} was lost. Restart the scheduler; "
                "repeating the run then resumes from the cached results."
            ) from error


@contextmanager
def connect_to_cluster(address: str) -> Iterator[DaskCluster]:
    """Connect to a Dask scheduler until the block exits.

    Parameters
    ----------
    address : str
        The scheduler's address, such as ``tcp://127.0.0.1:8786``.

    Yields
    ------
    DaskCluster

    Raises
    ------
    InputError
        If no scheduler responds, or eegfold is not installed on the cluster.
    """
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
        try:
            client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"No Dask scheduler responds at {address}. Set {format_option('scheduler')} to the address "
                "that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
            ) from error
        logger.debug("Connected to the Dask scheduler at %s", address)
        cluster = DaskCluster(client, address)
        try:
            cluster.check_installation()
            yield cluster
        finally:
            cluster.release_data()
            client.close()


def _get_file_versions(paths: list[Path]) -> list[tuple[int, int]]:
    """Return the size in bytes and the modification time in nanoseconds of each file."""
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]


def _call_on_worker(
    source_digest: str,
    library_versions: dict[str, str],
    function: RemoteFunction,
    shared: tuple[Any, ...],
    args: tuple[Any, ...],
) -> RemoteResult:
    """Check that this worker runs the same code as the client, then call ``function`` on one thread."""
    worker: Any = get_worker()
    mismatched_libraries = [
        name
        for name, version in get_library_versions().items()
        if library_versions.get(name, version) != version
    ]
    if source_digest != compute_source_digest() or mismatched_libraries:
        raise InputError(
            f"The worker at {worker.address} has a different version of "
            f"{', '.join(mismatched_libraries) or 'eegfold'}, so its scores could differ. Install the same "
            "versions there, and restart it."
        )
    resolved_shared = []
    for value in shared:
        if isinstance(value, _BroadcastReference):
            value = {key: worker.plugins[name].value for key, name in value.plugin_names.items()}
        resolved_shared.append(value)
    with _task_lock, threadpool_limits(1):
        return function(*resolved_shared, *args)
