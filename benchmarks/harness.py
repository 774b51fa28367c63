"""Measuring the wall time, the CPU time and the peak memory of a function or a command in a new process."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil

_MEMORY_POLL_INTERVAL_SECONDS = 0.5


@dataclass
class Options:
    """The options of speed.py, which apply to every comparison.

    Attributes
    ----------
    repeats : int or None
        If set, it replaces each measurement's own number of repeats.
    scale : float
        Multiplies the size of the data in the end-to-end comparisons.
    """

    repeats: int | None = None
    scale: float = 1.0

    def scale_count(self, count: int, minimum: int = 1) -> int:
        """Multiply ``count`` by ``scale``."""
        return max(round(count * self.scale), minimum)


OPTIONS = Options()


@dataclass(frozen=True)
class Timing:
    """One measurement.

    Attributes
    ----------
    seconds : float
        The wall time.
    peak_gb : float
        The peak memory of the process and its descendants, with shared pages counted once.
    value : object
        The return value of the function, or the stdout of the command.
    cpu_seconds : float
        The CPU time of the process, and of the descendants that exited during the measurement.
    """

    seconds: float
    peak_gb: float
    value: Any = None
    cpu_seconds: float = 0.0


@dataclass(frozen=True)
class Comparison:
    """One row of the speed table.

    Attributes
    ----------
    work : str
        What both sides compute.
    baseline : str
        The implementation that eegfold is compared with.
    eegfold_timing, baseline_timing : Timing
    target : float
        The speed-up that eegfold should reach.
    agreement : str
        The measured difference between the two results.
    """

    work: str
    baseline: str
    eegfold_timing: Timing
    baseline_timing: Timing
    target: float
    agreement: str


@dataclass(frozen=True)
class LimitCheck:
    """A row of the speed table whose target is an upper limit, not a speed-up.

    Attributes
    ----------
    work, baseline, eegfold_timing, baseline_timing
        As in ``Comparison``. ``baseline_timing`` is None for an absolute limit.
    value, limit : float
        The measured quantity, and its target.
    unit : str
        The suffix of both.
    note : str
    """

    work: str
    baseline: str
    eegfold_timing: Timing
    baseline_timing: Timing | None
    value: float
    limit: float
    unit: str
    note: str = ""


def measure_function(prepare: Callable[..., Callable[[], Any]], *arguments: Any, repeats: int = 1) -> Timing:
    """Call ``prepare(*arguments)`` in a new process, and measure the function that it returns.

    Parameters
    ----------
    prepare : callable
        A module-level function. The function that it returns must have a small, picklable result.
    *arguments : object
    repeats : int, default=1
        The number of calls, of which the fastest is reported.

    Returns
    -------
    Timing
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        timing = _monitor_memory(
            pool.submit(_prepare_and_time, prepare, arguments, OPTIONS.repeats or repeats)
        )
        pool.submit(_kill_joblib_workers).result()
        return timing


def measure_python_command(*arguments: object, repeats: int = 1) -> Timing:
    """Measure ``python ARGUMENTS`` from its start to its exit. The ``value`` of the result is its stdout."""
    command = [sys.executable, *map(str, arguments)]
    with ThreadPoolExecutor(1) as pool:
        return _monitor_memory(
            pool.submit(
                _time_calls, partial(subprocess.check_output, command, text=True), OPTIONS.repeats or repeats
            )
        )


def measure_eegfold_command(*arguments: object, repeats: int = 1, **options: object) -> Timing:
    """Measure ``eegfold ARGUMENTS``, with one ``--NAME=VALUE`` per keyword in ``options``."""
    flags = [f"--{name}={value}" for name, value in options.items()]
    return measure_python_command("-m", "eegfold", *arguments, *flags, repeats=repeats)


def _prepare_and_time(
    prepare: Callable[..., Callable[[], Any]], arguments: tuple, repeats: int
) -> tuple[float, float, Any]:
    """Time the function that ``prepare(*arguments)`` returns."""
    return _time_calls(prepare(*arguments), repeats)


def _time_calls(function: Callable[[], Any], repeats: int) -> tuple[float, float, Any]:
    """Return the wall and CPU seconds of the fastest of ``repeats`` calls, and the last result."""
    durations = []
    for _ in range(repeats):
        start_time, start_cpu_time = time.perf_counter(), sum(os.times()[:4])
        value = function()
        durations.append((time.perf_counter() - start_time, sum(os.times()[:4]) - start_cpu_time))
    return *min(durations), value


def _monitor_memory(future: Future) -> Timing:
    """Sample the memory of this process's descendants until ``future`` gives its time and value."""
    peak_bytes = 0
    while not wait([future], _MEMORY_POLL_INTERVAL_SECONDS).done:
        peak_bytes = max(peak_bytes, _measure_descendant_memory())
    seconds, cpu_seconds, value = future.result()
    return Timing(seconds, max(peak_bytes, _measure_descendant_memory()) / 1e9, value, cpu_seconds)


def _measure_descendant_memory() -> int:
    """Sum the proportional (on Linux) or unique set size of all descendants, in bytes."""
    total_bytes = 0
    for descendant in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            memory = descendant.memory_full_info()
            total_bytes += getattr(memory, "pss", memory.uss)
    return total_bytes


def _kill_joblib_workers() -> None:
    """Kill the idle joblib workers of a baseline, which would delay this process's exit by minutes."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "popen_loky" in str(child.cmdline()):
                child.kill()
