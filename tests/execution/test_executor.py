"""The executor with local workers."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from functools import partial

import numpy as np
import psutil
import pytest
from helpers.processes import wait_until
from threadpoolctl import threadpool_info, threadpool_limits

from eegfold.execution import local_backend
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.failures import WorkerCrashError
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option, use_interface

requires_two_cores = pytest.mark.skipif(Executor().n_local_workers < 2, reason="needs two local workers")
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def run_in_worker(function, *args, pool="test"):
    return Executor(jobs=1).run_task(function, WorkerTask("Test task", args), isolate=pool)


@pytest.mark.parametrize("jobs", [1, 2])
def test_every_task_runs_on_one_thread(monkeypatch, jobs):
    def get_thread_counts():
        import scipy.linalg  # noqa: F401

        return {pool["num_threads"] for pool in threadpool_info()}

    # `make test` sets this variable to 1, which workers would inherit.
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    local_backend.stop_all_pools()
    with threadpool_limits(2):
        results = dict(Executor(jobs).run_tasks(get_thread_counts, [WorkerTask("Test task")] * 2))
    assert results == {0: {1}, 1: {1}}


def test_workers_are_reused_within_a_pool_only():
    first_pid = run_in_worker(os.getpid)
    assert run_in_worker(os.getpid) == first_pid != os.getpid()
    assert run_in_worker(os.getpid, pool="other") != first_pid


@requires_two_cores
def test_tasks_wait_for_the_workers_that_are_warming_up(tmp_path):
    def record_pid():
        (tmp_path / str(os.getpid())).touch()
        time.sleep(1)

    local_backend.stop_all_pools()
    executor = Executor(jobs=2)
    executor.warm_up_workers(record_pid)
    wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
    pids = {pid for _, pid in executor.run_tasks(os.getpid, [WorkerTask("Test task")] * 4)}
    assert pids <= {int(file.name) for file in tmp_path.iterdir()}


def test_idle_worker_exits_after_the_timeout(monkeypatch):
    monkeypatch.setattr(local_backend, "_IDLE_TIMEOUT_SECONDS", 0.2)
    pid = run_in_worker(os.getpid, pool="idle")
    wait_until(lambda: not psutil.pid_exists(pid), timeout=20)
    assert run_in_worker(os.getpid, pool="idle") != pid
    local_backend.stop_pool("idle")


def test_large_shared_array_arrives_as_a_read_only_memmap():
    def describe_array(array):
        return isinstance(array, np.memmap), array.flags.writeable, float(array.sum())

    task, shared = WorkerTask("Test task"), (np.ones(200_000),)
    assert Executor(jobs=1).run_task(describe_array, task, shared=shared, isolate="test") == (
        True,
        False,
        200_000,
    )


@pytest.mark.parametrize("action", ["always", "error"])
def test_worker_that_grows_is_replaced_without_a_warning_or_a_hang(action):
    def allocate_memory(n_megabytes):
        sys.leaked_memory = b"x" * (n_megabytes << 20)
        time.sleep(1.1 if n_megabytes else 0)  # A worker checks its memory at most once per second.
        return os.getpid()

    run_in_worker(allocate_memory, 0, pool="growing")
    tasks = [WorkerTask("Test task", (400,)), WorkerTask("Test task", (0,))]
    with warnings.catch_warnings(record=True, action=action) as caught_warnings:
        pids = dict(Executor(jobs=1).run_tasks(allocate_memory, tasks, isolate="growing"))
    assert pids[0] != pids[1]
    assert not caught_warnings


def test_exception_keeps_its_type_code_and_traceback():
    def raise_input_error():
        raise InputError("invalid value", code="example")

    with pytest.raises(InputError, match="invalid value") as caught:
        run_in_worker(raise_input_error)
    assert caught.value.code == "example"
    assert "in raise_input_error" in str(caught.value.__cause__)


def test_unpicklable_exception_keeps_its_message():
    def raise_with_lock():
        raise ValueError("holds a lock", threading.Lock())

    with pytest.raises(RuntimeError, match=r"ValueError: .*holds a lock"):
        run_in_worker(raise_with_lock)


@pytest.mark.parametrize(
    ("level", "expected"), [(logging.DEBUG, ["detail 1", "alert"]), (logging.INFO, ["alert"])]
)
def test_worker_log_records_reach_the_main_process(caplog, level, expected):
    def log_messages():
        logger = logging.getLogger("eegfold.example")
        logger.debug("detail %d", 1)
        logger.warning("alert")

    with caplog.at_level(level, logger="eegfold"):
        run_in_worker(log_messages)
    assert [record.getMessage() for record in caplog.records if record.name == "eegfold.example"] == expected


def test_worker_formats_options_for_the_callers_interface():
    with use_interface("cli"):
        assert run_in_worker(format_option, "jobs", 1) == "--jobs 1"
    assert run_in_worker(format_option, "jobs", 1) == "jobs=1"


@requires_posix
@requires_two_cores
def test_crash_message_names_the_task_the_signal_and_jobs():
    def kill_worker():
        os.kill(os.getpid(), signal.SIGKILL)

    with use_interface("cli"), pytest.raises(WorkerCrashError) as caught:
        Executor(jobs=2).run_task(
            kill_worker, WorkerTask("Model 'knn'"), isolate="test", hint="Use less data."
        )
    assert str(caught.value) == (
        "Model 'knn' failed: the worker exited with signal 9 (SIGKILL), possibly out of memory. "
        "Reduce --jobs (now 2). Use less data."
    )
    assert pickle.loads(pickle.dumps(caught.value)).reason == caught.value.reason


def test_crash_fails_only_the_tasks_with_its_name():
    def exit_if_negative(value):
        return os._exit(3) if value < 0 else value

    tasks = [WorkerTask(name, (value,)) for name, value in zip("ABABC", [1, -1, 2, -2, 3], strict=True)]
    results = dict(Executor(jobs=1).try_tasks(exit_if_negative, tasks, isolate="test"))
    assert [results[index] for index in (0, 2, 4)] == [1, 2, 3]
    assert {str(results[index]) for index in (1, 3)} == {
        "B failed: the worker exited with status 3, with jobs=1."
    }


def test_task_that_crashes_only_after_another_task_succeeds_in_a_new_worker():
    def run_step(step):
        if step == "corrupt":
            sys.is_corrupted = True
        elif step == "crash" and hasattr(sys, "is_corrupted"):
            os._exit(1)
        return step

    steps = ["corrupt", "crash", "corrupt", "crash"]
    tasks = [WorkerTask(f"Step {index}", (step,)) for index, step in enumerate(steps)]
    assert dict(Executor(jobs=1).run_tasks(run_step, tasks, isolate="corrupted")) == dict(enumerate(steps))


def test_task_that_cannot_be_unpickled_is_reported_with_the_cause():
    class Unloadable:
        def __reduce__(self):
            return partial(__import__, "no_such_module"), ()

    with pytest.raises(WorkerCrashError, match="No module named 'no_such_module'"):
        run_in_worker(repr, Unloadable())


@requires_two_cores
def test_script_needs_no_main_guard_and_its_joblib_keeps_working(tmp_path):
    """The worker's output, at start-up or from a task, must not corrupt the replies either."""
    (tmp_path / "sitecustomize.py").write_text("print('starting', end='', flush=True)")
    (tmp_path / "script.py").write_text(
        "import joblib, numpy\n"
        "from eegfold.execution.executor import Executor, WorkerTask\n"
        "def double(value):\n"
        "    print('from a task', flush=True)\n"
        "    return 2 * value\n"
        "print(sorted(Executor(2).run_tasks(lambda x: double(x), [WorkerTask('A', (x,)) for x in (1, 2)])))\n"
        "joblib.Parallel(2)(joblib.delayed(numpy.sum)(array) for array in [numpy.ones(10**6)] * 4)\n"
    )
    python_path = os.pathsep.join([str(tmp_path), *sys.path])
    process = subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        env=os.environ | {"PYTHONPATH": python_path},
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    assert process.stdout.count("[(0, 2), (1, 4)]") == 1
    assert process.stderr.replace("from a task", "").strip() == ""
