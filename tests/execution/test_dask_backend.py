"""The executor against real ``dask scheduler`` and ``dask worker`` processes, all on loopback."""

import json
import logging
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers.processes import (
    assert_run_succeeds,
    list_cached_fits,
    start_run,
    wait_until,
    write_feature_table,
)
from helpers.synthetic_tables import make_feature_table

import eegfold
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.failures import WorkerCrashError
from eegfold.execution.remote_call import BroadcastData
from eegfold.utils.options import format_option, use_interface

distributed = pytest.importorskip("distributed")
dask_backend = pytest.importorskip("eegfold.execution.dask_backend")

LOOPBACK_ARGUMENTS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler's address, a client, and the processes of two workers with one and two threads."""
    directory = tmp_path_factory.mktemp("dask")
    with ExitStack() as stack:

        def start_dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_ARGUMENTS]
            process = stack.enter_context(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        scheduler_file = directory / "scheduler.json"
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        workers = [
            start_dask("worker", address, "--no-nanny", "--nthreads", n_threads, "--local-directory", ".")
            for n_threads in ("1", "2")
        ]
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=address, client=client, workers=workers)


def count_executed_tasks(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def run_on_cluster(connection, function, n_tasks=1, shared=()):
    tasks = [WorkerTask("Test task")] * n_tasks
    results = Executor(cluster=connection).run_tasks(function, tasks, shared=shared, use_cluster=True)
    return [result for _, result in results]


def test_extraction_on_the_cluster_equals_local_extraction(cluster, tmp_path):
    manifest = eegfold.Simulation(subjects=3, trials_per_class=4).write(tmp_path)
    options = {"manifest": manifest, "settings": {"cleaning.ica": "off"}}
    windows = eegfold.load(tmp_path, scheduler=cluster.address, **options)
    assert sum(count_executed_tasks(cluster.client).values()) == 3
    expected = eegfold.load(tmp_path, **options)
    pd.testing.assert_frame_equal(windows.to_frame(), expected.to_frame(), check_exact=True)


def test_broadcast_data_is_sent_once_per_worker_and_released(cluster):
    def count_accesses(data):
        data["key"].append(None)
        return distributed.get_worker().address, len(data["key"])

    accesses = []
    with dask_backend.connect_to_cluster(cluster.address) as connection:
        for _ in range(3):
            accesses += run_on_cluster(connection, count_accesses, n_tasks=4, shared=(BroadcastData(key=[]),))
    assert len(set(accesses)) == 12  # A new copy of the list would count from 1 again.
    assert "eegfold" not in str(cluster.client.run(lambda dask_worker: list(dask_worker.plugins)))


def test_logs_tracebacks_and_the_interface_cross_the_cluster(cluster, caplog):
    def log_and_raise():
        logging.getLogger("eegfold.example").debug("on the worker")
        raise FileNotFoundError(format_option("pattern"))

    with (
        dask_backend.connect_to_cluster(cluster.address) as connection,
        caplog.at_level(logging.DEBUG, logger="eegfold"),
        use_interface("cli"),
        pytest.raises(FileNotFoundError, match="--pattern") as caught,
    ):
        run_on_cluster(connection, log_and_raise)
    assert "in log_and_raise" in str(caught.value.__cause__)
    assert "on the worker" in caplog.messages


def test_task_that_keeps_killing_workers_is_named(cluster, monkeypatch):
    def raise_killed_worker(*_):
        raise distributed.KilledWorker("task", SimpleNamespace(address="worker"), 3)

    monkeypatch.setattr("distributed.cfexecutor.ClientExecutor.submit", raise_killed_worker)
    with (
        dask_backend.connect_to_cluster(cluster.address) as connection,
        pytest.raises(WorkerCrashError, match="Test task failed: its Dask workers exited"),
    ):
        run_on_cluster(connection, print)


def test_worker_with_different_code_is_rejected(cluster, monkeypatch):
    monkeypatch.setattr(dask_backend, "compute_source_digest", lambda: "older")
    with (
        dask_backend.connect_to_cluster(cluster.address) as connection,
        pytest.raises(eegfold.InputError, match="different version of eegfold"),
    ):
        run_on_cluster(connection, print)


def test_workers_without_eegfold_raise_input_error(cluster):
    def hide_package(dask_worker):
        dask_worker.hidden_modules = {
            name: sys.modules.pop(name) for name in list(sys.modules) if "eegfold" in name
        }
        sys.modules["eegfold"] = None

    def restore_package(dask_worker):
        del sys.modules["eegfold"]
        sys.modules.update(dask_worker.hidden_modules)

    cluster.client.run(hide_package)
    try:
        with pytest.raises(eegfold.InputError, match="eegfold cannot be imported on the workers"):
            eegfold.run(make_feature_table(), scheduler=cluster.address)
    finally:
        cluster.client.run(restore_package)


def test_predictions_equal_a_local_run_after_a_worker_is_killed(cluster, tmp_path):
    table_path, expected_predictions = write_feature_table(tmp_path)
    cache = tmp_path / "cache"
    initial_counts = count_executed_tasks(cluster.client)

    def has_every_worker_run_a_task():
        return all(
            count > initial_counts[worker] for worker, count in count_executed_tasks(cluster.client).items()
        )

    process = start_run(table_path, tmp_path / "out", cache, "--scheduler", cluster.address)
    wait_until(lambda: list_cached_fits(cache) and has_every_worker_run_a_task())
    cluster.workers[0].kill()
    n_cached_at_kill = len(list_cached_fits(cache))
    # Dask logs a completed result that was lost with its worker, and computes it again.
    assert_run_succeeds(process, tmp_path / "out", expected_predictions, allowed_message="Couldn't gather")
    assert n_cached_at_kill < len(list_cached_fits(cache))
    assert eegfold.load_results(tmp_path / "out").study.compute.scheduler is None


def test_scheduler_lost_between_stages_raises_input_error(cluster, monkeypatch):
    def raise_connection_closed(*_):
        raise distributed.comm.CommClosedError

    with dask_backend.connect_to_cluster(cluster.address) as connection:
        monkeypatch.setattr(distributed.Client, "nthreads", raise_connection_closed)
        with pytest.raises(eegfold.InputError, match="was lost"):
            connection.n_workers  # noqa: B018


def test_unresponsive_scheduler_raises_input_error(monkeypatch):
    monkeypatch.setattr(dask_backend, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(eegfold.InputError, match="No Dask scheduler responds at"):
            eegfold.run(make_feature_table(), scheduler=address)
