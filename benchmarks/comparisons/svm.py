"""The whole command with ``svm-rbf``, compared with scikit-learn's ``SVC`` alone on a simulated table.

Both hold out subjects and may use all cores. The baseline's time excludes imports and reading the table. The
variant is the value of ``--folds``: a number of folds, or a test fraction such as 0.2.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import OPTIONS, Comparison, measure_eegfold_command, measure_function

import eegfold

N_FEATURES = 70


def write_table(path: Path, n_subjects: int, n_trials: int = 50, n_windows: int = 28) -> int:
    """Write two overlapping classes with subject and trial fingerprints, and return the number of rows."""
    rng = np.random.default_rng(0)
    trial = np.arange(n_subjects * n_trials).repeat(n_windows)
    subject, label = trial // n_trials, rng.integers(2, size=n_subjects * n_trials)[trial]
    features = rng.normal(size=(len(trial), N_FEATURES))
    for codes, std in ((subject, 0.5), (trial, 0.3), (label, 0.1)):
        features += rng.normal(0, std, (codes.max() + 1, N_FEATURES))[codes]
    table = pd.DataFrame(features.astype(np.float32)).add_prefix("feature")
    table.assign(subject=subject, trial=trial, label=label).to_parquet(path)
    return len(table)


def prepare_svc(table_path: Path, output_directory: Path) -> Callable[[], float]:
    """Return a function that fits ``SVC`` on the folds of a finished run, and returns its score."""
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    table, predictions = pd.read_parquet(table_path), eegfold.load_results(output_directory).predictions
    masks = [
        table["subject"].isin(fold["subject"].astype(int))
        for _, fold in predictions.groupby("fold", observed=True)
    ]
    splits = [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]
    model = make_pipeline(StandardScaler(), SVC(class_weight="balanced"))
    X, y = table.filter(like="feature").to_numpy(), table["label"].to_numpy()
    return lambda: cross_val_score(model, X, y, cv=splits, scoring="balanced_accuracy", n_jobs=-1).mean()


def run_comparisons(folds: str = "5") -> Iterator[Comparison]:
    """Yield the comparison."""
    with TemporaryDirectory() as directory:
        table_path, output_directory = Path(directory, "features.parquet"), Path(directory, "out")
        n_rows = write_table(table_path, 20, n_windows=OPTIONS.scale_count(28))
        eegfold_timing = measure_eegfold_command(
            "run", table_path, models="svm-rbf", protocols="subject", folds=folds, out=output_directory
        )
        svc_timing = measure_function(prepare_svc, table_path, output_directory)
        scores = eegfold.load_results(output_directory).scores
    score = scores.query("metric == 'balanced_accuracy' and level == 'window'")["value"].iloc[0]
    yield Comparison(
        work=f"`svm-rbf`, the whole command, {n_rows:,} × {N_FEATURES}, `--folds {folds}`",
        baseline="`SVC` alone, on the same folds",
        eegfold_timing=eegfold_timing,
        baseline_timing=svc_timing,
        target=3,
        agreement=f"{score:.1%} against {svc_timing.value:.1%}",
    )
