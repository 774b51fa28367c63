"""Measure how time and memory grow from a simulated feature table of FACED's size to a larger one.

    python benchmarks/growth.py [--models lda] [--times 10] [--jobs N]

Each size gets a full `eegfold run` with its default protocols, audit, statistics and explanation. The time of
a stage should grow at most 1.2 times as fast as the data, and memory by at most four times the feature
matrix. The commands are also timed on a small table. Run this on an otherwise idle machine.
"""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import Timing, measure_function, measure_python_command

import eegfold
from eegfold.metrics.scorer import SamplingDesign
from eegfold.metrics.scoring import make_score_table

N_SUBJECTS = 123
N_WINDOWS_PER_TRIAL = 30
CLIP_CLASSES = [*range(9)] * 3 + [4]
CHANNELS = """Fp1 Fp2 Fz F3 F4 F7 F8 FC1 FC2 FC5 FC6 Cz C3 C4 T7 T8 CP1 CP2 CP5 CP6 Pz P3 P4 P7 P8 PO3 PO4
    Oz O1 O2 A1 A2"""
BANDS = ("delta", "theta", "alpha", "beta", "gamma")
FEATURE_NAMES = [f"{channel}_{band}" for channel in CHANNELS.split() for band in BANDS]
MAX_RELATIVE_TIME_GROWTH = 1.2
MAX_MATRIX_COPIES = 4


@dataclass(frozen=True)
class RunMeasurement:
    """The feature matrix's size, the peak memory and the time of each stage, for one table."""

    matrix_gb: float
    peak_gb: float
    stage_seconds: dict[str, float]


def write_table(path: Path, n_subjects: int, n_windows: int = N_WINDOWS_PER_TRIAL) -> float:
    """Write a table in which each subject sees 28 clips of 9 classes in a random order.

    Return the size of its feature matrix in GB.
    """
    rng = np.random.default_rng(0)
    n_clips = len(CLIP_CLASSES)
    subject, trial, window = np.indices((n_subjects, n_clips, n_windows)).reshape(3, -1)
    clip = rng.permuted(np.tile(np.arange(n_clips), (n_subjects, 1)), axis=1)[subject, trial]
    label = np.array(CLIP_CLASSES)[clip]
    start = 60.0 * trial + window
    features = rng.standard_normal((len(FEATURE_NAMES), len(label)), dtype=np.float32)
    # The group codes and the standard deviation of each random effect.
    effects = [
        (subject, 1),
        (subject * n_clips + trial, 0.5),
        (clip * n_windows + window, 0.1),
        (label, 0.03),
    ]
    for feature in features:
        feature += sum(std * rng.normal(size=codes.max() + 1)[codes] for codes, std in effects)
    metadata = {
        "subject": subject,
        "trial": trial,
        "stimulus": clip,
        "start": start,
        "stop": start + 1,
        "label": label,
    }
    table = pd.DataFrame(metadata | dict(zip(FEATURE_NAMES, features, strict=True)), copy=False)
    table.to_parquet(path, use_dictionary=False)
    return features.nbytes / 1e9


def measure_command(*arguments: object) -> Timing:
    """Measure ``eegfold ARGUMENTS``."""
    return measure_python_command("-m", "eegfold", *arguments)


def prepare_scoring(output_directory: Path) -> Callable[[], object]:
    """Return a function that scores one evaluation. run.json includes this time in that of the fits."""
    predictions = eegfold.load_results(output_directory).predictions.query("protocol == 'subject-stimulus'")
    predictions = predictions[predictions["model"] == predictions["model"].iloc[0]]
    return partial(make_score_table, predictions, SamplingDesign(("subject", "stimulus")))


def measure_run(n_subjects: int, run_arguments: list[str]) -> RunMeasurement:
    """Measure a full run on a table of ``n_subjects``."""
    with TemporaryDirectory() as directory:
        table_path, output_directory = Path(directory, "features.parquet"), Path(directory, "out")
        matrix_gb = write_table(table_path, n_subjects)
        run_timing = measure_command("run", table_path, "--out", output_directory, *run_arguments)
        stage_seconds = json.loads((output_directory / "run.json").read_text())["timings"]
        stage_seconds["whole run"] = run_timing.seconds
        stage_seconds["scoring one evaluation"] = measure_function(prepare_scoring, output_directory).seconds
        stage_seconds["`eegfold report`"] = measure_command("report", output_directory).seconds
    return RunMeasurement(matrix_gb, run_timing.peak_gb, stage_seconds)


def print_growth_table(size_ratio: int, run_arguments: list[str]) -> None:
    """Compare a run on a table of FACED's size with a run on one ``size_ratio`` times as large."""
    small = measure_run(N_SUBJECTS, run_arguments)
    large = measure_run(size_ratio * N_SUBJECTS, run_arguments)
    print(f"| Stage | {N_SUBJECTS} subjects | {size_ratio * N_SUBJECTS:,} subjects | Growth |")
    print("|---|---|---|---|")
    for stage, small_seconds in small.stage_seconds.items():
        large_seconds = large.stage_seconds[stage]
        if large_seconds < 0.05:
            continue
        time_ratio = large_seconds / max(small_seconds, 0.001)
        verdict = ", **missed**" if time_ratio > MAX_RELATIVE_TIME_GROWTH * size_ratio else ""
        print(f"| {stage} | {small_seconds:.2f} s | {large_seconds:.2f} s | {time_ratio:.1f}×{verdict} |")
    print(f"| feature matrix | {small.matrix_gb:.2f} GB | {large.matrix_gb:.2f} GB | {size_ratio}× |")
    n_copies = (large.peak_gb - small.peak_gb) / (large.matrix_gb - small.matrix_gb)
    growth = f"{n_copies:.1f} matrices + {large.peak_gb - n_copies * large.matrix_gb:.2f} GB"
    verdict = ", **missed**" if n_copies > MAX_MATRIX_COPIES else ""
    print(f"| peak memory | {small.peak_gb:.2f} GB | {large.peak_gb:.2f} GB | {growth}{verdict} |")


def print_command_table() -> None:
    """Time each command on a small table, where start-up time dominates."""
    print("\n| Command, on 224 windows | Takes |\n|---|---|")
    with TemporaryDirectory() as directory:
        table_path, output_directory = Path(directory, "features.parquet"), Path(directory, "out")
        write_table(table_path, n_subjects=4, n_windows=2)
        commands = [
            ["--help"],
            ["inspect", table_path],
            ["run", table_path, "--models", "lda", "--out", output_directory],
            ["report", output_directory],
        ]
        for arguments in commands:
            seconds = min(measure_command(*arguments).seconds for _ in range(2))
            print(f"| `eegfold {arguments[0]}` | {seconds:.2f} s |")


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", default="lda", help="such as logreg or ridge")
    parser.add_argument("--times", type=int, default=10, help="the size ratio; 1 times only the small table")
    parser.add_argument("--jobs", help="by default, all cores")
    options = parser.parse_args()
    if options.times > 1:
        run_arguments = ["--models", options.models]
        if options.jobs:
            run_arguments += ["--jobs", options.jobs]
        print_growth_table(options.times, run_arguments)
    print_command_table()


if __name__ == "__main__":
    os.environ["EEGFOLD_CACHE"] = "off"
    main()
