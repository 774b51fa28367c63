"""Behaviour on Windows and macOS, with the rules of those platforms simulated."""

import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers.synthetic_tables import make_feature_table

import eegfold
from eegfold.estimators import openmp
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.shared_arrays import convert_to_memmap
from eegfold.utils.temporary_files import ScratchDirectory, remove_abandoned_directories


@pytest.fixture
def windows_temporary_directory(tmp_path, monkeypatch):
    """A temporary directory in which, as on Windows, a file that any process maps cannot be deleted."""
    if sys.platform != "linux":
        pytest.skip("needs the memory maps that Linux reports")
    remove_tree = shutil.rmtree

    def remove_unmapped_tree(directory, **options):
        processes = [psutil.Process(), *psutil.Process().children()]
        maps = "".join(Path(f"/proc/{process.pid}/maps").read_text() for process in processes)
        if str(directory) not in maps:
            remove_tree(directory, **options)

    monkeypatch.setattr(shutil, "rmtree", remove_unmapped_tree)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_workers_unmap_shared_arrays_when_their_tasks_end(windows_temporary_directory):
    shared = (np.ones(500_000),)
    assert Executor(jobs=1).run_task(np.sum, WorkerTask("Sum"), shared=shared, isolate="maps") == 500_000
    remove_abandoned_directories()
    assert list(windows_temporary_directory.iterdir()) == []


def test_directory_that_was_mapped_at_removal_is_removed_later(windows_temporary_directory):
    array = convert_to_memmap(np.ones(500_000))
    second_map = np.memmap(array.filename, array.dtype, "r")
    del array
    remove_abandoned_directories()
    assert len(list(windows_temporary_directory.iterdir())) == 1
    del second_map
    active = ScratchDirectory()
    assert list(windows_temporary_directory.iterdir()) == [active.path]


def test_output_is_never_staged_in_an_owner_only_directory(tmp_path, monkeypatch, run_command):
    """Windows gives a directory that is created with mode 0o700 an owner-only ACL, which its files keep."""
    monkeypatch.chdir(tmp_path)
    make_feature_table(n_subjects=3).to_csv("table.csv", index=False)
    staging_modes, replace_file = {}, os.replace

    def record_staging_mode(source, destination):
        staging_modes[Path(destination).name] = stat.S_IMODE(Path(source).parent.stat().st_mode)
        replace_file(source, destination)

    monkeypatch.setattr(os, "replace", record_staging_mode)
    Path("reference").mkdir()
    options = "table.csv --models lda --protocols subject"
    for line in (
        f"run {options} --out out",
        f"train {options} --out a.eegfold",
        "predict a.eegfold table.csv --out p.csv",
        "features table.csv --out f.parquet",
    ):
        assert run_command(line)[0] == 0
    assert {"scores.csv", "report.html", "a.eegfold", "p.csv", "f.parquet"} <= staging_modes.keys()
    assert set(staging_modes.values()) == {stat.S_IMODE(Path("reference").stat().st_mode)}


@pytest.fixture
def missing_openmp(monkeypatch):
    def fail_to_load(package):
        raise OSError("dlopen(lib_lightgbm.dylib): Library not loaded: @rpath/libomp.dylib")

    monkeypatch.setattr(openmp, "find_library", lambda name: None)
    monkeypatch.setattr(openmp, "import_module", fail_to_load)


@pytest.mark.usefixtures("missing_openmp")
def test_run_without_openmp_omits_a_booster_that_is_not_named():
    settings = {"models.params.lightgbm.n_estimators": 5, "statistics.follow_up": False}
    results = eegfold.run(make_feature_table(n_subjects=3), protocols="subject", settings=settings, jobs=1)
    assert not results.record.failures
    assert "lightgbm" not in results.record.models
    assert [finding.severity for finding in results.findings if finding.code == "missing_openmp"] == [
        "warning"
    ]
    with pytest.raises(eegfold.InputError, match=r"lightgbm cannot be loaded\. To use it, .*(libomp|OpenMP)"):
        eegfold.run(make_feature_table(), models="lightgbm")
