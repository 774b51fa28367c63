"""Runs that are interrupted by signals, crashed workers or a full disk, and then repeated."""

import errno
import os
import signal
from dataclasses import replace

import psutil
import pytest
from helpers.processes import (
    WORKER_MODULE,
    assert_run_succeeds,
    list_cached_fits,
    list_workers,
    start_run,
    wait_until,
    write_feature_table,
)
from helpers.synthetic_tables import make_feature_table

import eegfold
from eegfold.config.study import Study
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.extraction.windows import extract_windows
from eegfold.features.defaults import resolve_study_defaults
from eegfold.utils.temporary_files import ScratchDirectory

pytestmark = pytest.mark.skipif(
    os.name != "posix" or Executor().n_local_workers < 2, reason="needs POSIX signals and two local workers"
)

# Each script is installed as sitecustomize. It stops at one point of a worker's start-up, and there calls
# send_signal(pid of the main process, pid of the worker).
STARTUP_HOOKS = {
    "before_the_main_process_registers_the_worker": """
original_init = subprocess.Popen.__init__

def start_and_signal(self, command, *args, **kwargs):
    original_init(self, command, *args, **kwargs)
    if WORKER_MODULE in str(command):
        send_signal(os.getpid(), self.pid)
        time.sleep(0.5)

subprocess.Popen.__init__ = start_and_signal
""",
    "while_the_worker_interpreter_starts": """
if WORKER_MODULE in str(sys.orig_argv):
    send_signal(os.getppid(), os.getpid())
    time.sleep(600)
""",
}
STARTUP_HOOK_HEADER = """
import os, subprocess, sys, time

WORKER_MODULE = {worker_module!r}

def send_signal(main_pid, worker_pid):
    with open({pid_file!r}, "a") as pid_file:
        print(worker_pid, file=pid_file, flush=True)
    try:
        os.mkdir({pid_file!r} + ".lock")  # Only the first worker sends the signal.
    except FileExistsError:
        return
    os.{kill_function}(main_pid, {signal_number})
"""


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """The path of a feature table, and the predictions of an uninterrupted run on it."""
    return write_feature_table(tmp_path_factory.mktemp("table"))


@pytest.mark.parametrize("hook", STARTUP_HOOKS)
@pytest.mark.parametrize(
    ("kill_function", "signal_number"),
    [("kill", signal.SIGTERM), ("killpg", signal.SIGINT)],
    ids=["sigterm", "ctrl_c"],
)
def test_signal_during_worker_startup_prints_no_traceback(
    reference_run, tmp_path, monkeypatch, hook, kill_function, signal_number
):
    pid_file = tmp_path / "worker_pids"
    header = STARTUP_HOOK_HEADER.format(
        worker_module=WORKER_MODULE,
        pid_file=str(pid_file),
        kill_function=kill_function,
        signal_number=int(signal_number),
    )
    (tmp_path / "sitecustomize.py").write_text(header + STARTUP_HOOKS[hook])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    process = start_run(reference_run[0], tmp_path / "out", "off", "--jobs=2")
    stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, len(stderr.splitlines())) == (130, 1), stderr
    assert stderr.startswith("Interrupted.")
    assert not any(psutil.pid_exists(int(pid)) for pid in pid_file.read_text().split())
    assert not list(tmp_path.glob("eegfold-*"))


def test_run_resumes_after_ctrl_c_sigkill_and_a_killed_worker(reference_run, tmp_path):
    table_path, expected_predictions = reference_run
    output_directory, cache = tmp_path / "out", tmp_path / "cache"

    interrupted_run = start_run(table_path, output_directory, cache, "--jobs=2")
    wait_until(lambda: list_workers(interrupted_run))
    os.killpg(interrupted_run.pid, signal.SIGINT)
    stderr = interrupted_run.communicate(timeout=60)[1]
    assert (interrupted_run.returncode, stderr.splitlines()) == (130, [stderr.strip()])

    killed_run = start_run(table_path, output_directory, cache, "--jobs=2")
    wait_until(lambda: list_cached_fits(cache))
    os.killpg(killed_run.pid, signal.SIGKILL)
    killed_run.communicate()
    cached_fits = list_cached_fits(cache)
    assert not output_directory.exists()

    final_run = start_run(table_path, output_directory, cache, "--jobs=2")
    wait_until(lambda: len(list_cached_fits(cache)) > len(cached_fits))
    list_workers(final_run)[0].kill()
    assert_run_succeeds(final_run, output_directory, expected_predictions)
    assert cached_fits.items() < list_cached_fits(cache).items()


def test_terminated_run_removes_its_temporary_files_and_those_of_a_killed_run(
    reference_run, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    active_scratch = ScratchDirectory()
    active_file = active_scratch.path / "active"
    active_file.touch()

    def list_leftover_files():
        return set(tmp_path.glob("eegfold-*/*")) - set(active_scratch.path.iterdir())

    killed_run = start_run(reference_run[0], tmp_path / "out", "off", "--jobs=2")
    wait_until(lambda: list_workers(killed_run))
    os.killpg(killed_run.pid, signal.SIGKILL)
    killed_run.communicate()
    assert list_leftover_files()

    terminated_run = start_run(reference_run[0], tmp_path / "out", "off", "--jobs=2")
    wait_until(lambda: list_workers(terminated_run))
    terminated_run.terminate()
    assert terminated_run.communicate(timeout=60)[1].startswith("Interrupted.")
    assert (list_leftover_files(), active_file.exists()) == (set(), True)


def test_workers_exit_silently_when_the_main_process_is_killed(reference_run, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    process = start_run(reference_run[0], tmp_path / "out", "off", "--jobs=2")
    wait_until(lambda: list_workers(process))
    process.kill()
    # The workers share stderr, so it reaches its end only when all of them have exited.
    assert process.communicate(timeout=120)[1] == ""


def test_concurrent_runs_share_a_cache(reference_run, tmp_path):
    table_path, expected_predictions = reference_run
    processes = {
        name: start_run(table_path, tmp_path / name, tmp_path / "cache", "--jobs=1") for name in ("a", "b")
    }
    for name, process in processes.items():
        assert_run_succeeds(process, tmp_path / name, expected_predictions)


@pytest.mark.parametrize(
    "writer", ["pandas.DataFrame.to_parquet", "eegfold.execution.shared_arrays.MemmapPickler"]
)
def test_full_disk_raises_input_error_and_the_repeated_run_succeeds(tmp_path, monkeypatch, writer):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    table = make_feature_table()
    options = {"models": "lda", "protocols": "trial,subject", "jobs": 2}
    with monkeypatch.context() as patch:
        patch.setattr(writer, raise_disk_full)
        with pytest.raises(eegfold.InputError, match=r"No space left on device.*[Ff]ree .*space"):
            eegfold.run(table, tmp_path / "out", cache=tmp_path / "cache", **options)
    repeated = eegfold.run(table, tmp_path / "out", cache=tmp_path / "cache", **options)
    assert repeated.scores.equals(eegfold.run(table, **options).scores)


def test_extraction_is_retried_after_a_worker_crash(tmp_path, monkeypatch):
    recordings = eegfold.Simulation(subjects=2, trials_per_class=3).make_recordings()
    study, _ = resolve_study_defaults(recordings, Study.model_validate({"cleaning": {"enabled": False}}))
    load_signal, crash_marker = recordings[1].load, tmp_path / "crashed"

    def crash_on_first_load():
        if not crash_marker.exists():
            crash_marker.touch()
            os._exit(9)
        return load_signal()

    expected = extract_windows(recordings, study, signals=True)
    monkeypatch.setattr("eegfold.execution.extraction.dispatch._MIN_PARALLEL_SECONDS", 0)
    crashing_recordings = [recordings[0], replace(recordings[1], load=crash_on_first_load)]
    windows = extract_windows(
        crashing_recordings, study, signals=True, context=ExecutionContext(Executor(jobs=2))
    )
    assert crash_marker.exists()
    assert (windows.features == expected.features).all()
    assert (windows.signals == expected.signals).all()
