"""eegfold on a CUDA GPU compared with eegfold on all CPU cores of the same machine, on simulated data.

    python benchmarks/gpu.py [cnn lstm eegnet svm-rbf xgboost]

Times include starting the workers and initialising the device.
"""

import os
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from comparisons.networks import cross_validate_with_eegfold
from harness import measure_function

import eegfold

N_CLASSES = 9
N_TRIALS = 28


def prepare_block_run(model: str, device: str, n_permutations: int) -> Callable[[], float]:
    """Return a function that runs leave-one-block-out cross-validation, and returns its accuracy."""
    return lambda: cross_validate_with_eegfold(model, n_permutations, device=device)[0]


def prepare_cross_subject_run(
    model: str, device: str, n_subjects: int, use_signals: bool = False
) -> Callable[[], float]:
    """Return a function that runs cross-subject cross-validation, and returns its accuracy.

    As in FACED, there are nine classes and 28 trials per subject. A trial has 30 windows of features, or
    one 4 s window of signals.
    """
    rng = np.random.default_rng(0)
    n_windows_per_trial = 1 if use_signals else 30
    subject, trial, _ = np.indices((n_subjects, N_TRIALS, n_windows_per_trial)).reshape(3, -1)
    label = rng.integers(N_CLASSES, size=(n_subjects, N_TRIALS))[subject, trial]
    options = {
        "rows": {"label": label, "subject": subject, "trial": trial},
        "models": model,
        "protocols": "subject",
        "permutations": 0,
        "device": device,
        "progress": False,
        "settings": {"explain.importance": False},
    }
    if use_signals:
        X = rng.standard_normal((len(label), 32, 512), np.float32)
        X[np.arange(len(X)), label] += np.sin(np.arange(512) / 2, dtype=np.float32)
        options |= {"sfreq": 128, "channels": [f"E{index}" for index in range(32)], "clean": False}
    else:
        X = rng.standard_normal((len(label), 160), np.float32)
        X += 0.1 * rng.standard_normal((N_CLASSES, 160), np.float32)[label]

    def compute_accuracy() -> float:
        predictions = eegfold.run(X, **options).predictions
        return float((predictions["predicted"] == predictions["label"]).mean())

    return compute_accuracy


WORKLOADS = {
    "cnn": ("1,000 permutations × 37 folds, 3,960 windows", partial(prepare_block_run, n_permutations=1000)),
    "lstm": ("37 folds, 3,960 windows", partial(prepare_block_run, n_permutations=0)),
    "eegnet": (
        "5 folds, 30 subjects' signals",
        partial(prepare_cross_subject_run, n_subjects=30, use_signals=True),
    ),
    "svm-rbf": ("5 folds, 103,320 windows", partial(prepare_cross_subject_run, n_subjects=123)),
    "xgboost": ("5 folds, 103,320 windows", partial(prepare_cross_subject_run, n_subjects=123)),
}


def print_comparison(models: list[str]) -> None:
    """Time each model on the GPU and on the CPU, and print a Markdown table."""
    print("| Model | Work | `cpu` | `cuda` | Ratio | Accuracy, `cpu` and `cuda` |")
    print("|---|---|---|---|---|---|")
    for model in models:
        description, prepare_run = WORKLOADS[model]
        gpu_timing = measure_function(prepare_run, model, "cuda")
        cpu_timing = measure_function(prepare_run, model, "cpu")
        cells = [
            f"`{model}`",
            description,
            f"{cpu_timing.seconds:,.0f} s",
            f"{gpu_timing.seconds:,.0f} s",
            f"{cpu_timing.seconds / gpu_timing.seconds:.1f}×",
            f"{cpu_timing.value:.1%} and {gpu_timing.value:.1%}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    os.environ["EEGFOLD_CACHE"] = "off"
    try:
        print_comparison(sys.argv[1:] or list(WORKLOADS))
    except eegfold.InputError as error:
        raise SystemExit(error) from error
