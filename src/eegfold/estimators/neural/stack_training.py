"""Batched training of many small networks, with the result that each would have if trained separately.

All networks start from one seed, and a network's random draws depend only on that seed, the epoch and its
number of training samples. Each draw is therefore made once for the stack, and no network affects another.
"""

import logging
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import groupby, islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from eegfold.estimators.neural.network_stack import (
    NetworkStack,
    StackedBatch,
    align_size,
    flatten_parameters,
    unflatten_parameters,
)
from eegfold.estimators.neural.stack_loader import BatchPlan, StackLoader
from eegfold.estimators.neural.training import AdamState, TrainingSchedule

if TYPE_CHECKING:
    from eegfold.estimators.neural.fused_backend import FusedBackend

logger = logging.getLogger(__name__)

_N_CHECKED_STEPS = 3
_MAX_BACKEND_ERROR = 0.05
"""Relative. Rounding can change the sign of an activation or of a small gradient, and thus a few updates."""
# Indices on the first axis of the training state, which has the shape (4, n_networks, n_weights).
_WEIGHTS, _GRADIENTS, _FIRST_MOMENTS, _SECOND_MOMENTS = range(4)


def compute_padded_batch_size(n_train: int, batch_size: int) -> int:
    """Return the size to which the batches of ``n_train`` samples are padded with samples of zero weight."""
    return align_size(min(batch_size, n_train))


def train_stack(
    network: nn.Sequential, schedule: TrainingSchedule, loader: StackLoader, seed: int
) -> tuple[Tensor, list[list[float]]]:
    """Train copies of a network, each on its own samples.

    Parameters
    ----------
    network : torch.nn.Sequential
        The architecture and the initial weights. It is not modified.
    schedule : TrainingSchedule
        The hyperparameters of training.
    loader : StackLoader
        The samples, on the device to train on.
    seed : int
        The seed of shuffling and dropout.

    Returns
    -------
    weights : Tensor of shape (n_networks, n_weights)
        On the device. Those of the best epoch or, without validation samples, of the last.
    validation_losses : list of list of float
        Each network's loss after each epoch.
    """
    # Freeing a block of this size raises glibc's mmap threshold, so that each step reuses the memory of
    # the previous one. Otherwise page faults take longer than the arithmetic.
    np.empty(30 * 2**20, np.uint8)
    backend = _select_backend(network, schedule, loader)
    n_networks, device = len(loader.batch_counts), loader.table.device
    # Row i of `state` belongs to network active[i]. With the most batches first, the networks that take
    # a given step are always the leading rows.
    active = np.argsort(-loader.batch_counts, kind="stable")
    best_weights = flatten_parameters(network).to(device).repeat(n_networks, 1)
    state = best_weights.new_zeros(4, *best_weights.shape)
    state[_WEIGHTS] = best_weights
    has_validation = loader.validation_counts > 0
    best_losses, best_epochs = np.zeros(n_networks), np.zeros(n_networks, np.int64)
    history = []

    for epoch in range(schedule.max_epochs):
        shuffle_seed, dropout_seed = np.random.SeedSequence([seed, epoch]).generate_state(2).tolist()
        dropout_masks = _generate_dropout_masks(network, loader.batch_size, dropout_seed)
        backend.train_epoch(state, loader.plan_training(active, shuffle_seed), dropout_masks, epoch)
        losses = np.zeros(n_networks)
        losses[active] = backend.compute_losses(state, loader.plan_validation(active)).cpu().numpy()
        history.append(losses)

        rows = np.flatnonzero(((losses < best_losses) | ~has_validation | (epoch == 0))[active])
        improved = active[rows]
        best_losses[improved], best_epochs[improved] = losses[improved], epoch
        best_weights[torch.from_numpy(improved)] = state[_WEIGHTS, torch.from_numpy(rows)]

        rows = np.flatnonzero(epoch - best_epochs[active] < schedule.patience)
        if not len(rows):
            break
        if len(rows) < len(active):
            active, state = active[rows], state[:, torch.from_numpy(rows)].contiguous()
    epoch_counts = (best_epochs + schedule.patience + 1) * has_validation
    return best_weights, [
        losses[:n_epochs].tolist()
        for losses, n_epochs in zip(np.transpose(history), epoch_counts, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _MatrixBackend:
    """Computes the epochs of a stack with batched matrix products, on any device."""

    network: nn.Sequential
    schedule: TrainingSchedule
    loader: StackLoader

    def train_epoch(
        self, state: Tensor, plan: BatchPlan, dropout_masks: Iterator[list[Tensor]], epoch: int
    ) -> None:
        """Make one update to ``state`` for each batch of ``plan``."""
        device_masks = ([mask.to(state.device) for mask in masks] for masks in dropout_masks)
        steps = zip(self.loader.iterate_batches(plan), device_masks, strict=False)
        _update_weights(self.network, self.schedule, epoch, state, plan.batch_counts.tolist(), steps)

    def compute_losses(self, state: Tensor, plan: BatchPlan) -> Tensor:
        """Sum each network's loss over the batches of ``plan``."""
        stack, losses = NetworkStack(self.network, state[_WEIGHTS]), state.new_zeros(state.shape[1])
        for batch in self.loader.iterate_batches(plan):
            losses += stack.compute_losses(batch)
        return losses


def _select_backend(
    network: nn.Sequential, schedule: TrainingSchedule, loader: StackLoader
) -> _MatrixBackend | FusedBackend:
    """Use the fused kernel if the device is a CUDA GPU on which it compiles and computes the same."""
    reference = _MatrixBackend(network, schedule, loader)
    if not (loader.table.is_cuda and find_spec("triton")):
        return reference
    try:
        from eegfold.estimators.neural.fused_backend import make_fused_backend

        if backend := make_fused_backend(network, schedule, loader):
            _check_backend(backend, reference)
            return backend
    except Exception:  # Triton needs a C compiler, and a GPU that it supports with enough shared memory.
        logger.info("The fused kernel is unusable here, so matrix products replace it", exc_info=True)
    return reference


def _check_backend(backend: FusedBackend, reference: _MatrixBackend) -> None:
    """Raise ``FloatingPointError`` unless both backends agree on the first network's first updates."""
    network, loader, indices = reference.network, reference.loader, np.zeros(1, np.int64)
    plan = loader.plan_training(indices, seed=0)
    plan = plan._replace(batch_counts=plan.batch_counts.clamp(max=_N_CHECKED_STEPS))
    weights = flatten_parameters(network).to(loader.table.device)
    outputs = []
    for candidate in (backend, reference):
        state = weights.new_zeros(4, 1, len(weights))
        state[_WEIGHTS] = weights
        candidate.train_epoch(state, plan, _generate_dropout_masks(network, loader.batch_size, 0), 0)
        losses = candidate.compute_losses(state, loader.plan_validation(indices))
        outputs.append((state[_WEIGHTS] - weights, state[_FIRST_MOMENTS], losses))
    for actual, expected in zip(*outputs, strict=True):
        if not (actual - expected).norm() <= _MAX_BACKEND_ERROR * expected.norm():
            raise FloatingPointError("the fused kernel disagrees with batched matrix products")


def _update_weights(
    network: nn.Sequential,
    schedule: TrainingSchedule,
    epoch: int,
    state: Tensor,
    batch_counts: list[int],
    steps: Iterator[tuple[StackedBatch, list[Tensor]]],
) -> None:
    """Make ``batch_counts[i]`` updates to row ``i`` of ``state``.

    ``batch_counts`` is in descending order, and ``steps`` yields batches with their dropout masks.
    """
    # Adjacent networks with equal batch counts have equal step counts, so Adam updates them as one tensor.
    groups = [(n_batches, len(list(members))) for n_batches, members in groupby(batch_counts)]
    group_sizes = [group_size for _, group_size in groups]
    gradients = list(state[_GRADIENTS].split(group_sizes))
    optimizer = AdamState(
        weights=list(state[_WEIGHTS].split(group_sizes)),
        first_moments=list(state[_FIRST_MOMENTS].split(group_sizes)),
        second_moments=list(state[_SECOND_MOMENTS].split(group_sizes)),
        step_counts=[state.new_full((), epoch * n_batches) for n_batches, _ in groups],
    )
    learning_rate = schedule.get_learning_rate(epoch)
    n_networks, n_steps_done = len(batch_counts), 0
    for n_batches, group_size in reversed(groups):
        stack = NetworkStack(network, state[_WEIGHTS, :n_networks])
        stack_gradients = state[_GRADIENTS, :n_networks]
        for (inputs, labels, loss_weights), dropout_masks in islice(steps, n_batches - n_steps_done):
            batch = StackedBatch(inputs[:n_networks], labels[:n_networks], loss_weights[:n_networks])
            stack.compute_gradients(batch, dropout_masks, out=stack_gradients)
            optimizer.apply_gradients(gradients, learning_rate, schedule.weight_decay)
        # The last group has finished its epoch.
        n_networks -= group_size
        n_steps_done = n_batches
        for tensors in (gradients, *optimizer):
            tensors.pop()


def _generate_dropout_masks(network: nn.Sequential, batch_size: int, seed: int) -> Iterator[list[Tensor]]:
    """Yield, for every step, one mask of shape (batch_size, n_units) per hidden dense layer.

    They are drawn on the CPU, so that every device gets the same masks.
    """
    dropout = max((layer.p for layer in network if isinstance(layer, nn.Dropout)), default=0)
    mask_sizes = [batch_size * layer.out_features for layer in network if isinstance(layer, nn.Linear)][:-1]
    generator = torch.Generator().manual_seed(seed)
    while True:
        if dropout == 0:
            yield []
            continue
        factors = torch.rand(sum(mask_sizes), generator=generator).ge_(dropout).div_(1 - dropout)
        yield [mask.view(batch_size, -1) for mask in factors.split(mask_sizes)]


def copy_with_weights(network: nn.Sequential, weights: Tensor) -> nn.Sequential:
    """Return a copy of ``network``, in evaluation mode, with the flattened ``weights``."""
    copy = deepcopy(network)
    for parameter, values in zip(copy.parameters(), unflatten_parameters(weights, network), strict=True):
        parameter.data.copy_(values)
    return copy.eval()
