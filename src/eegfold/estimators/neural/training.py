"""The learning-rate schedule, early stopping, Adam, and the training loop for a single network."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from math import ceil, cos, pi
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adam import adam

from eegfold.estimators.neural.devices import use_device
from eegfold.estimators.neural.training_data import TrainingData

type LossGenerator = Callable[[], Iterable[Tensor]]
"""A function that makes one pass over a dataset and yields the loss of each batch."""

_MAX_VALUES_PER_CHUNK = 2**18
"""The number of input values in one forward pass of validation or prediction."""


@dataclass(frozen=True, kw_only=True)
class TrainingSchedule:
    """The hyperparameters of the optimiser and of early stopping.

    Attributes
    ----------
    max_epochs : int
        The maximum number of epochs.
    learning_rate : float
        Adam's initial learning rate.
    weight_decay : float
        The coefficient of the L2 penalty.
    patience : int
        The number of epochs without a lower validation loss after which training stops.
    restart_period : int or None
        The number of epochs between warm restarts of cosine annealing. None keeps the rate constant.
    """

    max_epochs: int
    learning_rate: float
    weight_decay: float
    patience: int
    restart_period: int | None = None

    def get_learning_rate(self, epoch: int) -> float:
        """Return the learning rate of the zero-based ``epoch``."""
        phase = epoch % self.restart_period / self.restart_period if self.restart_period else 0
        return self.learning_rate * (1 + cos(pi * phase)) / 2


@dataclass
class EarlyStopping:
    """The validation losses of one network, and the decision to stop training it.

    Attributes
    ----------
    patience : int
        The number of epochs without improvement after which ``should_stop`` is true.
    losses : list of float
        The validation loss after each epoch.
    best_epoch : int
        The index of the lowest loss.
    """

    patience: int
    losses: list[float] = field(default_factory=list)
    best_epoch: int = 0

    def record_loss(self, loss: float) -> bool:
        """Record the validation loss of an epoch, and return whether it is the lowest so far."""
        has_improved = not self.losses or loss < self.losses[self.best_epoch]
        if has_improved:
            self.best_epoch = len(self.losses)
        self.losses.append(loss)
        return has_improved

    @property
    def should_stop(self) -> bool:
        """Whether ``patience`` epochs have passed since the best one."""
        return len(self.losses) > self.best_epoch + self.patience


class AdamState(NamedTuple):
    """The tensors that Adam updates in place. Each list has one entry per parameter tensor.

    Attributes
    ----------
    weights, first_moments, second_moments : list of Tensor
        The parameters, and the moving averages of their gradients and squared gradients.
    step_counts : list of Tensor
        The number of updates so far, as scalars.
    """

    weights: list[Tensor]
    first_moments: list[Tensor]
    second_moments: list[Tensor]
    step_counts: list[Tensor]

    @classmethod
    def from_weights(cls, weights: list[Tensor]) -> Self:
        """Create the state before the first update of ``weights``."""
        return cls(
            weights=weights,
            first_moments=[torch.zeros_like(weight) for weight in weights],
            second_moments=[torch.zeros_like(weight) for weight in weights],
            step_counts=[weight.new_zeros(()) for weight in weights],
        )

    def apply_gradients(self, gradients: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        """Make one update with PyTorch's fused Adam kernel.

        The functional interface is used because ``torch.optim.Adam`` takes 2 s to import a compiler.
        """
        adam(
            params=self.weights,
            grads=gradients,
            exp_avgs=self.first_moments,
            exp_avg_sqs=self.second_moments,
            max_exp_avg_sqs=[],
            state_steps=self.step_counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def minimize_loss(self, loss: Tensor, learning_rate: float, weight_decay: float) -> None:
        """Backpropagate ``loss`` and make one update."""
        # The fused kernel reads the gradients in memory order, so they must be contiguous.
        gradients = [
            gradient.contiguous()
            for gradient in torch.autograd.grad(loss, self.weights, materialize_grads=True)
        ]
        with torch.no_grad():
            self.apply_gradients(gradients, learning_rate, weight_decay)


def train_network(
    network: nn.Module,
    schedule: TrainingSchedule,
    generate_training_losses: LossGenerator,
    generate_validation_losses: LossGenerator | None,
) -> list[float]:
    """Train a network in place, with early stopping.

    The network ends on the CPU in evaluation mode, with the weights of its best epoch or, without
    validation data, of its last epoch.

    Parameters
    ----------
    network : torch.nn.Module
        The network, on the training device.
    schedule : TrainingSchedule
        The hyperparameters of training.
    generate_training_losses : callable
        Yields the loss of each training batch of one epoch.
    generate_validation_losses : callable or None
        Yields terms that sum to the validation loss. None disables early stopping.

    Returns
    -------
    list of float
        The validation loss after each epoch.
    """
    optimizer = AdamState.from_weights([weight for weight in network.parameters() if weight.requires_grad])
    early_stopping = EarlyStopping(schedule.patience)
    best_state = None
    for epoch in range(schedule.max_epochs):
        network.train()
        for loss in generate_training_losses():
            optimizer.minimize_loss(loss, schedule.get_learning_rate(epoch), schedule.weight_decay)
        if generate_validation_losses is None:
            continue
        network.eval()
        with torch.no_grad():
            if early_stopping.record_loss(float(sum(generate_validation_losses()))):
                best_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        if early_stopping.should_stop:
            break
    if best_state:
        network.load_state_dict(best_state)
    network.eval().cpu()
    return early_stopping.losses


def train_classifier(
    network: nn.Module, schedule: TrainingSchedule, data: TrainingData, device: torch.device
) -> list[float]:
    """Minimise the weighted cross-entropy of a network, copying one batch at a time to the device.

    Parameters
    ----------
    network : torch.nn.Module
        Maps inputs to logits. It is trained in place.
    schedule : TrainingSchedule
        The hyperparameters of training.
    data : TrainingData
        The training and validation samples.
    device : torch.device
        The device to train on.

    Returns
    -------
    list of float
        The validation loss after each epoch.
    """
    network.to(device)

    def generate_losses(indices: NDArray[np.integer], n_batches: int) -> Iterator[Tensor]:
        if network.training:
            indices = indices[torch.randperm(len(indices)).numpy()]
        for batch_indices in np.array_split(indices, n_batches):
            X = torch.from_numpy(data.X[batch_indices]).to(device)
            y = torch.from_numpy(data.y[batch_indices]).to(device)
            loss_weights = torch.from_numpy(data.loss_weights[batch_indices]).to(device)
            yield functional.cross_entropy(network(X), y, reduction="none") @ loss_weights

    n_validation_chunks = ceil(len(data.validation_indices) / _compute_chunk_size(data.X))
    return train_network(
        network,
        schedule,
        partial(generate_losses, data.train_indices, data.n_batches),
        partial(generate_losses, data.validation_indices, n_validation_chunks)
        if n_validation_chunks
        else None,
    )


def compute_outputs(network: nn.Module, X: NDArray[np.float32], device_name: str) -> NDArray[np.float32]:
    """Apply a trained network in chunks, so that memory use is bounded.

    Parameters
    ----------
    network : torch.nn.Module
        The network, on the CPU and in evaluation mode. It is not modified.
    X : ndarray of shape (n_samples, ...), dtype float32
        The inputs.
    device_name : str
        The device to compute on.

    Returns
    -------
    ndarray of shape (n_samples, n_outputs), dtype float32
    """
    with use_device(device_name) as device, torch.no_grad():
        if device.type != "cpu":
            network = deepcopy(network).to(device)
        chunks = np.array_split(X, max(ceil(len(X) / _compute_chunk_size(X)), 1))
        return np.concatenate([network(torch.tensor(chunk, device=device)).cpu().numpy() for chunk in chunks])


def _compute_chunk_size(X: NDArray) -> int:
    """Return the number of samples of ``X`` in one forward pass of validation or prediction."""
    return ceil(_MAX_VALUES_PER_CHUNK / np.prod(X.shape[1:]))
