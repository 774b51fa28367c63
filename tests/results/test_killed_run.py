"""The next run removes what a killed run left in the output directory."""

import subprocess
import sys

import pytest

from eegfold.results.output_directory import OutputDirectory
from eegfold.utils.staging import open_staging_directory

KILLED_SCRIPT = """
import os, platform, sys
from pathlib import Path
from eegfold.results.output_directory import OutputDirectory

def replace_or_exit(source, destination, replace=os.replace):
    remaining_renames[0] -= 1
    if remaining_renames[0] < 0:
        os._exit(9)  # Like SIGKILL, this runs no cleanup.
    replace(source, destination)

remaining_renames, os.replace, platform.node = [int(sys.argv[2])], replace_or_exit, lambda: "other-host"
with OutputDirectory(Path(sys.argv[1])).stage_files("analyses/") as staging_directory:
    (staging_directory / "analyses").mkdir()
    for name in ("scores.csv", "analyses/a.parquet", "analyses/b.parquet"):
        (staging_directory / name).write_text("killed")
"""


@pytest.mark.parametrize("n_renames", [0, 3, 4])
def test_next_run_removes_the_files_of_a_killed_run(n_renames, tmp_path):
    (tmp_path / "notes.txt").write_text("the user's file")
    process = subprocess.run([sys.executable, "-c", KILLED_SCRIPT, tmp_path, str(n_renames)], check=False)
    assert process.returncode == 9
    with OutputDirectory(tmp_path).stage_files("analyses/") as staging_directory:
        (staging_directory / "scores.csv").write_text("complete")
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"notes.txt", "scores.csv", ".eegfold/written.json"}
    assert [path.name for path in (tmp_path / ".eegfold").iterdir()] == ["written.json"]
    assert (tmp_path / "scores.csv").read_text() == "complete"


def test_staging_directory_in_use_is_kept(tmp_path):
    with open_staging_directory(tmp_path) as first_directory:
        (first_directory / "file").touch()
        with open_staging_directory(tmp_path, is_exclusive=True):
            assert (first_directory / "file").exists()
    assert list(tmp_path.iterdir()) == []
