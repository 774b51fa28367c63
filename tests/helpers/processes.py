"""Real ``eegfold run`` subprocesses, for the tests that interrupt them or kill their workers."""

import subprocess
import sys
import time
from contextlib import suppress

import pandas as pd
import psutil
from helpers.synthetic_tables import make_feature_table

import eegfold

OPTIONS = {"models": "extra-trees,lda", "protocols": "within-trial,trial,subject"}
SETTINGS = {"audit.enabled": False, "explain.importance": False}
WORKER_MODULE = "eegfold.execution.worker_process"


def write_feature_table(directory):
    """Write a table whose fits take a few seconds. Return its path and its expected predictions."""
    path = directory / "table.parquet"
    make_feature_table(n_subjects=5, n_trials=30, n_windows=10, effect=1).to_parquet(path)
    return path, eegfold.run(path, jobs=1, settings=SETTINGS, **OPTIONS).predictions


def start_run(table_path, output_directory, cache, *extra_arguments):
    """Start ``eegfold run`` in its own process group, capturing stderr."""
    command = [
        sys.executable,
        "-m",
        "eegfold",
        "run",
        table_path,
        "--out",
        output_directory,
        "--cache",
        cache,
    ]
    command += [f"--{name}={value}" for name, value in OPTIONS.items()]
    command += [f"--set={name}={value}" for name, value in SETTINGS.items()]
    return subprocess.Popen(
        [*command, *extra_arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def list_workers(process):
    """List the local workers of ``process``."""
    workers = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if WORKER_MODULE in " ".join(child.cmdline()):
                workers.append(child)
    return workers


def wait_until(condition, timeout=120):
    """Poll ``condition`` until it is true, and fail after ``timeout`` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def list_cached_fits(cache):
    """Map each cached batch of fits to its inode, which changes if the entry is written again."""
    return {file: file.stat().st_ino for file in cache.glob("fits/*.zip")}


def assert_run_succeeds(process, output_directory, expected_predictions, allowed_message=None):
    """Assert that ``process`` exits with 0 and the expected predictions, printing only allowed lines."""
    lines = process.communicate(timeout=300)[1].splitlines()
    unexpected_lines = [line for line in lines if not (allowed_message and allowed_message in line)]
    assert (unexpected_lines, process.returncode) == ([], 0)
    predictions = eegfold.load_results(output_directory).predictions
    pd.testing.assert_frame_equal(predictions, expected_predictions, check_exact=True)
