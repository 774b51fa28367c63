"""Minimal, read-only and non-ASCII sources, run through the command line."""

import os
import subprocess
import sys

import pandas as pd
import pytest
from helpers.recordings import make_noise, write_edf

from eegfold.cli import main

FAST_OPTIONS = ["--models", "lda", "--jobs", "1", "--permutations", "0"]


def write_study(directory, subjects, classes=("left", "right")):
    """Write one recording per subject, with two trials of each class."""
    for seed, subject in enumerate(subjects):
        write_edf(directory / subject / "run.edf", seed, data=make_noise(seed, n_seconds=16), events=[])
        events = pd.DataFrame({"onset": [0, 4, 8, 12], "duration": 3, "label": [*classes, *classes[::-1]]})
        events.to_csv(directory / subject / "run_events.csv", index=False)
    return directory


def run_study(source, output_directory):
    """Run the command and return its predictions."""
    with pytest.raises(SystemExit) as exit_info:
        main(
            [
                "run",
                str(source),
                "--pattern",
                "{subject}/*.edf",
                *FAST_OPTIONS,
                "--out",
                str(output_directory),
            ]
        )
    assert exit_info.value.code == 0
    return pd.read_parquet(output_directory / "predictions.parquet")


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in (directory, *directory.rglob("*"))}


def test_run_accepts_one_subject_with_two_trials_per_class(tmp_path):
    predictions = run_study(write_study(tmp_path / "study", ["s1"]), tmp_path / "out")
    assert predictions["trial"].nunique() == 4
    assert "subject" not in set(predictions["protocol"])


def test_run_does_not_modify_read_only_source(tmp_path):
    source = write_study(tmp_path / "study", [f"s{index}" for index in range(12)])
    for path in (source, *source.rglob("*")):
        path.chmod(0o555)
    modification_times = get_modification_times(source)
    assert run_study(source, tmp_path / "out")["subject"].nunique() == 12
    assert get_modification_times(source) == modification_times


def test_run_preserves_non_ascii_names_in_c_locale(tmp_path):
    source = write_study(tmp_path / "étude", ["Zoë", "李"], ("öffnen", "закрыть"))
    command = [sys.executable, "-m", "eegfold", "run", source, "--pattern", "{subject}/*.edf", *FAST_OPTIONS]
    command += ["--events", "öffnen=开,закрыть", "--protocols", "subject", "--out", tmp_path / "résultats"]
    process = subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr
    predictions = pd.read_parquet(tmp_path / "résultats/predictions.parquet")
    assert set(predictions["subject"]) == {"Zoë", "李"}
    assert set(predictions["label"]) == {"开", "закрыть"}
    assert "закрыть" in (tmp_path / "résultats/report.html").read_text(encoding="utf-8")
