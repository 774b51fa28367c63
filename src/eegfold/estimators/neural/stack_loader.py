"""The samples of a stack of networks, as rows of one table on the device, and their division into batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from eegfold.estimators.neural.network_stack import StackedBatch, arrange_inputs
from eegfold.estimators.neural.training_data import TrainingData


class BatchPlan(NamedTuple):
    """One pass over the training or the validation samples of some networks.

    Networks with equal numbers of samples and batches share a pattern, which is drawn and transferred once.

    Attributes
    ----------
    patterns : Tensor of shape (n_patterns, n_steps, batch_size), int64
        Sample indices relative to a network's first sample, or -1 for padding.
    network_indices, first_samples, pattern_indices, batch_counts : Tensor of shape (n_networks,), int64
    """

    patterns: Tensor
    network_indices: Tensor
    first_samples: Tensor
    pattern_indices: Tensor
    batch_counts: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class StackLoader:
    """Gathers the batches of a stack of networks from one table.

    Sample 0 is padding: row 0 of the table, with a loss weight of 0. It is followed by the training samples
    and then the validation samples of each network in turn.

    Attributes
    ----------
    table : Tensor of shape (1 + n_rows, n_inputs)
        The result of ``make_table``.
    rows, labels, loss_weights : Tensor of shape (1 + n_samples,)
        The table row (int64), the class index (int64) and the weight in the loss of each sample.
    train_counts, validation_counts, batch_counts : ndarray of shape (n_networks,)
        Each network's numbers of samples, and of training batches per epoch.
    batch_size : int
        The size to which every batch is padded.
    scaling : Tensor of shape (n_networks, 2, n_inputs) or None
        The offset that each network subtracts from the inputs, and the factor that it then applies.
    """

    table: Tensor
    rows: Tensor
    labels: Tensor
    loss_weights: Tensor
    train_counts: NDArray[np.int64]
    validation_counts: NDArray[np.int64]
    batch_counts: NDArray[np.int64]
    batch_size: int
    scaling: Tensor | None = None

    @classmethod
    def from_datasets(
        cls, network: nn.Sequential, datasets: Sequence[TrainingData], batch_size: int, device: torch.device
    ) -> Self:
        """Copy datasets that share no rows into one table on ``device``."""
        subsets = [(data, np.concatenate([data.train_indices, data.validation_indices])) for data in datasets]
        table = make_table(network, [data.X[indices] for data, indices in subsets], device)
        return cls(
            table=table,
            rows=torch.arange(len(table), device=device),
            labels=concatenate_samples([data.y[indices] for data, indices in subsets], device),
            loss_weights=concatenate_samples(
                [data.loss_weights[indices] for data, indices in subsets], device
            ),
            train_counts=np.array([len(data.train_indices) for data in datasets]),
            validation_counts=np.array([len(data.validation_indices) for data in datasets]),
            batch_counts=np.array([data.n_batches for data in datasets]),
            batch_size=batch_size,
        )

    def plan_training(self, network_indices: NDArray[np.int64], seed: int) -> BatchPlan:
        """Shuffle the training samples of some networks into the batches of one epoch."""
        return self._make_plan(
            network_indices, self._first_samples, self.train_counts, self.batch_counts, seed
        )

    def plan_validation(self, network_indices: NDArray[np.int64]) -> BatchPlan:
        """Divide the validation samples of some networks into batches."""
        counts = self.validation_counts
        first_samples = self._first_samples + self.train_counts
        return self._make_plan(network_indices, first_samples, counts, -(-counts // self.batch_size), None)

    def find_samples(self, plan: BatchPlan) -> Tensor:
        """Return the sample indices of ``plan``, of shape (n_steps, n_networks, batch_size)."""
        offsets = plan.patterns.transpose(0, 1).index_select(1, plan.pattern_indices)
        return torch.where(offsets < 0, 0, offsets + plan.first_samples[:, None])

    def iterate_batches(self, plan: BatchPlan) -> Iterator[StackedBatch]:
        """Yield one batch per step. A network with fewer batches than the others then gets only padding."""
        samples = self.find_samples(plan)
        scaling = None if self.scaling is None else self.scaling[plan.network_indices]
        labels, loss_weights = self.labels[samples[:, :, None]], self.loss_weights[samples[:, :, None]]
        for rows, step_labels, step_weights in zip(self.rows[samples], labels, loss_weights, strict=True):
            inputs = self.table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            if scaling is not None:
                inputs.sub_(scaling[:, :1]).mul_(scaling[:, 1:])
            yield StackedBatch(inputs, step_labels, step_weights)

    @cached_property
    def _first_samples(self) -> NDArray[np.int64]:
        sample_counts = self.train_counts + self.validation_counts
        return 1 + np.cumsum(sample_counts) - sample_counts

    def _make_plan(
        self,
        network_indices: NDArray[np.int64],
        first_samples: NDArray[np.int64],
        sample_counts: NDArray[np.int64],
        batch_counts: NDArray[np.int64],
        seed: int | None,
    ) -> BatchPlan:
        """Distribute each network's samples round-robin over its batches; a ``seed`` shuffles them."""
        sample_counts, batch_counts = sample_counts[network_indices], batch_counts[network_indices]
        n_steps = batch_counts.max()
        keys, pattern_indices = np.unique(sample_counts * (n_steps + 1) + batch_counts, return_inverse=True)
        patterns = np.full((len(keys), n_steps, self.batch_size), -1)
        for pattern, key in zip(patterns, keys.tolist(), strict=True):
            n_samples, n_batches = divmod(key, n_steps + 1)
            order = (
                np.arange(n_samples) if seed is None else np.random.default_rng(seed).permutation(n_samples)
            )
            pattern[:n_batches].T.flat[:n_samples] = order
        columns = np.stack([network_indices, first_samples[network_indices], pattern_indices, batch_counts])
        device = self.table.device
        return BatchPlan(torch.from_numpy(patterns).to(device), *torch.from_numpy(columns).to(device))


def make_table(network: nn.Sequential, blocks: Sequence[NDArray[np.float32]], device: torch.device) -> Tensor:
    """Concatenate a row of zeros and ``blocks`` of features on ``device``, in the layout of a stack."""
    n_inputs = arrange_inputs(network, torch.tensor(blocks[0][:1])).shape[1]
    sizes = [len(block) for block in blocks]
    table = torch.zeros(1 + sum(sizes), n_inputs, device=device)
    for rows, block in zip(table[1:].split(sizes), blocks, strict=True):
        rows.copy_(arrange_inputs(network, torch.tensor(block)))
    return table


def concatenate_samples(arrays: Sequence[NDArray], device: torch.device) -> Tensor:
    """Concatenate a 0 for the padding sample and ``arrays`` on ``device``."""
    return functional.pad(torch.from_numpy(np.concatenate(arrays)).to(device), (1, 0))
