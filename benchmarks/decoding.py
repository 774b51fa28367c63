"""Compare the default decoder with each paradigm's standard pipeline, on the same folds and trials.

Usage: ``EEGFOLD_DATA=DIRECTORY python benchmarks/decoding.py [NAME ...] [--jobs N] [--set KEY=VALUE]``

Only the headline's model and protocol are fitted. The standard pipelines use SciPy, pyRiemann and
scikit-learn alone. They get whole trials of the signals that eegfold cleaned, so gaze is controlled on both
sides. Except for motor data, where gaze carries the class, they also get the uncleaned signals (no ICA and no
new reference), and the difference is taken from the higher of their two scores.
"""

import argparse
import os
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import butter, sosfiltfilt

import eegfold
from eegfold.api.preparation import open_run
from eegfold.api.request import Request
from eegfold.containers.windows import Windows
from eegfold.evaluation.plan import Evaluation
from eegfold.metrics.scoring import make_scorer

MAX_PIECE_SECONDS = 10
"""A longer trial is cut into pieces, whose class scores are averaged."""
BANDS = {
    "motor": [(8, 32)],
    "ssvep": [(frequency - 0.5, frequency + 0.5) for frequency in (13, 17, 21)],
    "rest": [(1, 4), (4, 8), (8, 13), (13, 30), (30, 45)],
    "erp": [(1, 30)],
}


@dataclass(frozen=True)
class Dataset:
    """A directory of ``EEGFOLD_DATA``: its paradigm, its protocol and the options that read it."""

    paradigm: str
    protocol: str
    options: dict[str, Any]


_MOTOR = Dataset("motor", "subject", {"pattern": "{subject}/*.edf", "events": "T1=left,T2=right"})
_MUSE_PATTERN = "{subject}/{session}/*.csv"
DATASETS = {
    "eegmmidb": _MOTOR,
    "eegmmidb-imagery": _MOTOR,
    "ssvep-exoskeleton": Dataset("ssvep", "subject", {"manifest": "manifest.csv", "unit": "mV"}),
    "muse-n170": Dataset("erp", "within-trial", {"pattern": _MUSE_PATTERN, "events": "1=house,2=face"}),
    "muse-p300": Dataset("erp", "within-trial", {"pattern": _MUSE_PATTERN, "events": "1=nontarget,2=target"}),
    "schizophrenia": Dataset("rest", "subject", {"pattern": "{label}/{subject}.edf"}),
}


def compute_trial_inputs(windows: Windows, paradigm: str) -> dict[str, np.ndarray]:
    """Join the windows of each trial, filter it, and compute its covariances (for ERPs, keep the epoch).

    Rejected windows are zero while the trial is filtered, and are excluded from its covariances. Each value
    has the shape (n_pieces, n_bands, n_channels, n_channels or n_times).
    """
    from pyriemann.estimation import Covariances

    filters = [butter(4, band, "bandpass", fs=windows.sfreq, output="sos") for band in BANDS[paradigm]]
    _, n_channels, n_times = windows.signals.shape
    inputs = {}
    for name, indices in windows.rows.groupby("trial", observed=True).indices.items():
        samples = (windows.offsets[indices, None] + np.arange(n_times)).ravel()
        trial = np.zeros((n_channels, samples.max() + 1))
        trial[:, samples] = np.hstack(windows.signals[indices])
        bands = np.array([sosfiltfilt(sections, trial)[:, samples] for sections in filters])
        if paradigm == "ssvep":  # As in MOABB, the bands are stacked as channels.
            bands = np.vstack(bands)[None]
        pieces = np.array_split(bands, ceil(len(samples) / (MAX_PIECE_SECONDS * windows.sfreq)), axis=-1)
        inputs[name] = np.array(
            pieces if paradigm == "erp" else [Covariances("oas").transform(piece) for piece in pieces]
        )
    return inputs


def predict_standard(evaluation: Evaluation, windows: Windows, paradigm: str) -> np.ndarray:
    """Fit the standard pipeline on the training trials of each split, and score its test windows."""
    from pyriemann.estimation import XdawnCovariances
    from pyriemann.tangentspace import TangentSpace
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    inputs, rows = compute_trial_inputs(windows, paradigm), evaluation.task.windows.rows
    trials = rows["trial"].astype(str)
    labels = rows["label"].cat.codes.groupby(trials).first()
    n_classes, scores = len(rows["label"].cat.categories), []
    for split in evaluation.job.splits:
        train, test = (
            [name for name in trials[indices].unique() if name in inputs]
            for indices in (split.train, split.test)
        )
        X = np.concatenate([inputs[name] for name in train + test])
        train, test = (np.repeat(names, [len(inputs[name]) for name in names]) for names in (train, test))
        y = labels[train].to_numpy()
        vectors = []
        for band in X.swapaxes(0, 1):
            steps = [XdawnCovariances(2, estimator="oas", xdawn_estimator="oas")] if paradigm == "erp" else []
            vectors.append(make_pipeline(*steps, TangentSpace()).fit(band[: len(y)], y).transform(band))
        train_vectors, test_vectors = np.split(np.hstack(vectors), [len(y)])
        classifier = LogisticRegression(class_weight="balanced", max_iter=1000).fit(train_vectors, y)
        table = pd.DataFrame(classifier.predict_proba(test_vectors), test, classifier.classes_)
        table = table.groupby(level=0).mean().reindex(columns=range(n_classes), fill_value=0.0)
        scores.append(table.reindex(trials[split.test], fill_value=1 / n_classes).to_numpy(np.float32))
    return np.concatenate(scores)


def score_trials(evaluation: Evaluation, scores: np.ndarray) -> float:
    """Compute the headline's balanced accuracy per trial, in percent."""
    scorer = make_scorer(evaluation.make_predictions(scores), evaluation.sampling, "trial")
    return 100 * float(scorer.compute_metric("balanced_accuracy").value)


def compare_decoders(
    directory: Path, dataset: Dataset, jobs: int | None, settings: dict[str, str]
) -> dict[str, Any]:
    """Score the default decoder and the standard pipeline on one data set."""
    options = {**dataset.options, "jobs": jobs}
    if "manifest" in options:
        options["manifest"] = directory / options["manifest"]
    run_options = {"protocols": dataset.protocol, "settings": {"audit.enabled": False, **settings}}
    with open_run(Request.from_arguments(directory, options | run_options), progress=False) as run:
        task = run.plan.tasks[0]
        [evaluation] = run.plan.select_headline_models(task, run.plan.evaluations)
        [(_, result)] = run.scheduler.run_jobs([evaluation.job])
        if result.error:
            raise RuntimeError(f"{directory.name}: {result.error}")
        windows = task.windows
        if windows.signals is None:
            windows = eegfold.load(directory, signals=True, progress=False, settings=settings, **options)
        standard = score_trials(evaluation, predict_standard(evaluation, windows, dataset.paradigm))
    uncleaned = np.nan
    if dataset.paradigm != "motor":
        windows = eegfold.load(
            directory, signals=True, clean=False, progress=False, settings=settings, **options
        )
        uncleaned = score_trials(evaluation, predict_standard(evaluation, windows, dataset.paradigm))
    default = score_trials(evaluation, result.scores)
    rows = task.windows.rows
    return {
        "Data": f"`{directory.name}`",
        "Protocol": f"`{dataset.protocol}`",
        "Trials": rows["trial"].nunique(),
        "Chance": 100 / rows["label"].nunique(),
        "Model": f"`{evaluation.model.name}`",
        "Default": default,
        "Standard": standard,
        "Standard, uncleaned": uncleaned,
        "Difference": default - np.fmax(standard, uncleaned),
    }


def format_row(cells: list[Any]) -> str:
    """Format one row of a Markdown table."""
    texts = [
        ("" if np.isnan(cell) else f"{cell:.1f}") if isinstance(cell, float) else str(cell) for cell in cells
    ]
    return f"| {' | '.join(texts)} |"


def main() -> None:
    """Print each row of the table as soon as it is computed."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", choices=DATASETS, help="by default, every data set")
    parser.add_argument("--jobs", type=int)
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of eegfold"
    )
    arguments = parser.parse_args()
    if not os.environ.get("EEGFOLD_DATA"):
        print("Skipped: set EEGFOLD_DATA to the directory that holds the data sets.")
        return
    settings, differences = dict(item.split("=", 1) for item in arguments.set), []
    for name in arguments.names or DATASETS:
        row = compare_decoders(
            Path(os.environ["EEGFOLD_DATA"], name), DATASETS[name], arguments.jobs, settings
        )
        if not differences:
            print(format_row(list(row)), format_row(["---"] * len(row)), sep="\n")
        print(format_row(list(row.values())), flush=True)
        differences.append(row["Difference"])
    print(format_row(["Mean", *[""] * (len(row) - 2), float(np.mean(differences))]))


if __name__ == "__main__":
    main()
