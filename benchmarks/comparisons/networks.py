"""``dnn`` and ``cnn`` over 37 folds, compared with one plain PyTorch training loop per fold.

The table is simulated, with the size of the familiarity paper's: 3,960 windows of 84 features in 37 blocks.
Both implementations use every core, and are timed after their workers have started and imported PyTorch.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
import pandas as pd
from harness import Comparison, measure_function
from joblib import Parallel, delayed

BAND_NAMES = ("delta", "theta", "alpha", "beta", "gamma", "high-gamma")
N_CHANNELS = 14
N_BANDS = len(BAND_NAMES)
N_CLASSES = 4
N_TRIALS = 120
LABEL_BY_BLOCK = np.repeat(range(N_CLASSES), [12, 12, 6, 7])
N_BLOCKS = len(LABEL_BY_BLOCK)
TRIAL_BY_WINDOW = np.arange(N_TRIALS).repeat(33)
BLOCK_BY_WINDOW = TRIAL_BY_WINDOW * N_BLOCKS // N_TRIALS
N_PERMUTATIONS = 2
PATIENCE = 15
"""eegfold's default number of epochs without improvement before training stops."""
TARGET_SPEEDUP = 4


def simulate_features() -> np.ndarray:
    """Return Gaussian features with a small offset for each class and each block."""
    rng, n_features = np.random.default_rng(0), N_CHANNELS * N_BANDS
    class_offsets = rng.normal(size=(N_CLASSES, n_features))
    block_offsets = rng.normal(size=(N_BLOCKS, n_features))
    offsets = 0.15 * class_offsets[LABEL_BY_BLOCK] + 0.2 * block_offsets
    return (offsets[BLOCK_BY_WINDOW] + rng.normal(size=(len(BLOCK_BY_WINDOW), n_features))).astype(np.float32)


def make_label_vectors(n_permutations: int) -> list[np.ndarray]:
    """Return the true window labels, followed by ``n_permutations`` block-wise permutations of them."""
    rng = np.random.default_rng(0)
    block_labels = [LABEL_BY_BLOCK, *(rng.permutation(LABEL_BY_BLOCK) for _ in range(n_permutations))]
    return [labels[BLOCK_BY_WINDOW] for labels in block_labels]


def cross_validate_with_eegfold(
    model: str, n_permutations: int, max_epochs: int = 100, device: str = "cpu"
) -> list[float]:
    """Return the accuracy for each label vector.

    The fits are scheduled directly, because eegfold's permutation test could stop before the last one.
    """
    from eegfold.api.preparation import open_run
    from eegfold.api.request import Request

    feature_names = [f"E{channel}_{band}" for channel in range(N_CHANNELS) for band in BAND_NAMES]
    table = pd.DataFrame(simulate_features(), columns=feature_names).assign(
        label=LABEL_BY_BLOCK[BLOCK_BY_WINDOW], trial=TRIAL_BY_WINDOW, block=BLOCK_BY_WINDOW
    )
    options = {
        "models": model,
        "protocols": "block",
        "folds": "each",
        "device": device,
        "settings": {f"models.params.{model}.max_epochs": max_epochs},
    }
    with open_run(Request.from_arguments(table, options), progress=False) as prepared_run:
        job = prepared_run.plan.evaluations[0].job
        test_indices = np.concatenate([split.test for split in job.splits])
        jobs = [replace(job, labels=labels) for labels in make_label_vectors(n_permutations)]
        accuracies = [np.nan] * len(jobs)
        for index, result in prepared_run.scheduler.run_jobs(jobs):
            assert result.error is None, result.error
            accuracies[index] = np.mean(result.scores.argmax(axis=1) == jobs[index].labels[test_indices])
    return accuracies


def evaluate_pytorch_fold(model: str, X: np.ndarray, y: np.ndarray, test_block: int, max_epochs: int) -> int:
    """Train with eegfold's layers, batch size and early stopping, and count the correct test predictions."""
    import torch
    from sklearn.model_selection import StratifiedGroupKFold
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(0)
    fit_indices = np.flatnonzero(test_block != BLOCK_BY_WINDOW)
    test_indices = np.flatnonzero(test_block == BLOCK_BY_WINDOW)
    splitter = StratifiedGroupKFold(5, shuffle=True, random_state=0)
    inner_split = next(splitter.split(fit_indices, y[fit_indices], BLOCK_BY_WINDOW[fit_indices]))
    train_indices, validation_indices = (torch.tensor(fit_indices[indices]) for indices in inner_split)
    inputs = torch.tensor((X - X[fit_indices].mean(0)) / X[fit_indices].std(0))
    labels = torch.tensor(y)

    if model == "dnn":
        layers = [nn.Linear(X.shape[1], 32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 16)]
    else:
        inputs = inputs.view(-1, N_CHANNELS, N_BANDS).mT.contiguous()
        layers = [
            nn.Conv1d(N_BANDS, 16, 3, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * N_CHANNELS, 32),
        ]
    network = nn.Sequential(*layers, nn.ReLU(), nn.Dropout(), nn.Linear(layers[-1].out_features, N_CLASSES))
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def make_balanced_loss(indices: torch.Tensor) -> nn.CrossEntropyLoss:
        return nn.CrossEntropyLoss(1 / labels[indices].bincount(minlength=N_CLASSES).clamp_min(1))

    training_loss, validation_loss = make_balanced_loss(train_indices), make_balanced_loss(validation_indices)
    batch_size = len(fit_indices) // 32
    n_batches = ceil(len(train_indices) / batch_size)
    best_loss, best_epoch, best_state = np.inf, 0, {}
    for epoch in range(max_epochs):
        network.train()
        for batch in train_indices[torch.randperm(len(train_indices))].tensor_split(n_batches):
            optimizer.zero_grad()
            training_loss(network(inputs[batch]), labels[batch]).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            loss = validation_loss(network(inputs[validation_indices]), labels[validation_indices]).item()
        if loss < best_loss:
            best_loss, best_epoch, best_state = loss, epoch, deepcopy(network.state_dict())
        elif epoch - best_epoch >= PATIENCE:
            break
    network.load_state_dict(best_state)
    with torch.no_grad():
        return int((network(inputs[test_indices]).argmax(1) == labels[test_indices]).sum())


def cross_validate_with_pytorch(model: str, n_permutations: int, max_epochs: int = 100) -> list[float]:
    """Return the accuracy for each label vector, training one network per fold in parallel."""
    X = simulate_features()
    correct_counts = Parallel(n_jobs=-1)(
        delayed(evaluate_pytorch_fold)(model, X, y, test_block, max_epochs)
        for y in make_label_vectors(n_permutations)
        for test_block in range(N_BLOCKS)
    )
    return (np.reshape(correct_counts, (-1, N_BLOCKS)).sum(axis=1) / len(X)).tolist()


def prepare_run(
    cross_validate: Callable[..., list[float]], model: str, n_permutations: int
) -> Callable[[], list[float]]:
    """Start the workers with a one-epoch run, and return the function to time."""
    cross_validate(model, n_permutations=1, max_epochs=1)
    return partial(cross_validate, model, n_permutations)


def run_comparisons() -> Iterator[Comparison]:
    """Time both implementations for each model, without and with permutations."""
    for model in ("dnn", "cnn"):
        for n_permutations in (0, N_PERMUTATIONS):
            eegfold_timing = measure_function(prepare_run, cross_validate_with_eegfold, model, n_permutations)
            baseline_timing = measure_function(
                prepare_run, cross_validate_with_pytorch, model, n_permutations
            )
            eegfold_accuracies, baseline_accuracies = eegfold_timing.value, baseline_timing.value
            if n_permutations:
                work = f"`{model}`, 37 folds and {n_permutations} permutations"
                eegfold_mean, baseline_mean = (
                    np.mean(eegfold_accuracies[1:]),
                    np.mean(baseline_accuracies[1:]),
                )
                agreement = f"null mean {eegfold_mean:.1%} against {baseline_mean:.1%}"
            else:
                work = f"`{model}`, 37 folds"
                agreement = f"accuracy {eegfold_accuracies[0]:.1%} against {baseline_accuracies[0]:.1%}"
            yield Comparison(
                work=work,
                baseline="a PyTorch loop per fold",
                eegfold_timing=eegfold_timing,
                baseline_timing=baseline_timing,
                target=TARGET_SPEEDUP,
                agreement=agreement,
            )
