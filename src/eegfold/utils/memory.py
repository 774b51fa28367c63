"""The available memory, and the number of workers that it allows."""

from contextlib import suppress
from pathlib import Path

from eegfold.utils.errors import InputError

_WORKER_OVERHEAD_BYTES = 3e8
"""The memory of a worker's interpreter and libraries."""
_MIN_CHECKED_BYTES = 5e7
"""A smaller allocation is not checked, as reading the available memory would slow down a live stream."""

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""The file that holds the memory limit, by controller name: cgroup v2 has no name, and v1 has "memory"."""


def get_available_memory() -> float:
    """Return the available memory in bytes, within the limit of a container or a SLURM job."""
    import psutil

    system_memory = psutil.virtual_memory()
    cgroup_bytes = _read_cgroup_limit()
    if cgroup_bytes < system_memory.total:
        with suppress(psutil.Error):  # A worker may exit while its memory is being read.
            processes = [psutil.Process(), *psutil.Process().children()]
            cgroup_bytes -= sum(process.memory_full_info().uss for process in processes)
    return min(system_memory.available, cgroup_bytes)


def limit_workers_to_memory(
    max_workers: int, task_bytes: float, task_name: str, hint: str, reserved_bytes: float = 0
) -> int:
    """Compute how many tasks can run concurrently in the available memory.

    Parameters
    ----------
    max_workers : int
        The requested number of workers.
    task_bytes : float
        The estimated peak memory of the largest task.
    task_name : str
        That task, as the subject of the error message.
    hint : str
        The last sentence of the error message: how to reduce ``task_bytes``.
    reserved_bytes : float, default=0
        Memory that the main process needs at the same time.

    Returns
    -------
    int
        Between 1 and ``max_workers``.

    Raises
    ------
    InputError
        If the memory is insufficient for a single task.
    """
    available_bytes = get_available_memory()
    required_bytes = task_bytes + reserved_bytes
    if required_bytes > available_bytes:
        raise InputError(
            f"{task_name} needs about {required_bytes / 1e9:,.1f} GB of memory, but only "
            f"{max(available_bytes, 0) / 1e9:,.1f} GB are available. {hint}",
            code="insufficient_memory",
        )
    capacity = int((available_bytes - reserved_bytes) // (task_bytes + _WORKER_OVERHEAD_BYTES))
    return max(1, min(max_workers, capacity))


def check_memory(required_bytes: float, task_name: str, hint: str) -> None:
    """Raise ``InputError`` unless ``required_bytes`` are available. See `limit_workers_to_memory`."""
    if required_bytes > _MIN_CHECKED_BYTES:
        limit_workers_to_memory(1, required_bytes, task_name, hint)


def _read_cgroup_limit() -> float:
    """Read the lowest memory limit of this process's cgroup and its ancestors; infinity if there is none."""
    limits = [float("inf")]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, cgroup_name = line.split(":", 2)
            if controller not in _CGROUP_LIMIT_FILES:
                continue
            cgroup = Path(cgroup_name.lstrip("/"))
            for directory in (cgroup, *cgroup.parents):
                limit_file = _CGROUP_ROOT / controller / directory / _CGROUP_LIMIT_FILES[controller]
                with suppress(OSError, ValueError):  # The file is missing, or holds "max".
                    limits.append(int(limit_file.read_text()))
    return min(limits)
