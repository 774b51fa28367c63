"""Computing the epochs of a stack with one GPU kernel launch each. Importing this module imports Triton."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from triton import cdiv, next_power_of_2

from eegfold.estimators.neural.fused_kernel import run_batches
from eegfold.estimators.neural.network_stack import flatten_parameters
from eegfold.estimators.neural.networks import CONVOLUTION_KERNEL_SIZE, ChannelConvolution
from eegfold.estimators.neural.stack_loader import BatchPlan, StackLoader
from eegfold.estimators.neural.training import TrainingSchedule

_MAX_LAYER_SIZE = 64
"""Larger layers do not fit in registers."""
_MAX_WEIGHTS = 2**17
"""A network runs on one multiprocessor, so larger ones are faster as batched matrix products."""
_MIN_BLOCK_SIZE = 16
"""The minimum size of the operands of ``tl.dot``."""
_FEATURES_PER_CHUNK = 32
_LAUNCH_OPTIONS = {
    "ROW_BLOCK": 64,
    "PRECISION": "tf32x3",
    "num_warps": 4,
    "num_stages": 1,
    "enable_fp_fusion": True,
}


@dataclass(frozen=True, eq=False)
class FusedBackend:
    """Launches ``run_batches``, with one program per network.

    Attributes
    ----------
    schedule : TrainingSchedule
    loader : StackLoader
    scaling : Tensor of shape (n_networks, 2, n_inputs)
        That of ``loader``, or the identity.
    constants : dict
        The kernel's compile-time arguments that describe the architecture.
    """

    schedule: TrainingSchedule
    loader: StackLoader
    scaling: Tensor
    constants: dict[str, Any]

    def train_epoch(
        self, state: Tensor, plan: BatchPlan, dropout_masks: Iterator[list[Tensor]], epoch: int
    ) -> None:
        """Make one update to ``state`` for each batch of ``plan``."""
        masks = [mask.flatten() for step in islice(dropout_masks, plan.patterns.shape[1]) for mask in step]
        self._launch(state, plan, torch.cat(masks).to(state.device) if masks else None, epoch)

    def compute_losses(self, state: Tensor, plan: BatchPlan) -> Tensor:
        """Sum each network's loss over the batches of ``plan``."""
        return self._launch(state, plan, None, epoch=-1)

    def _launch(self, state: Tensor, plan: BatchPlan, masks: Tensor | None, epoch: int) -> Tensor:
        """Run the kernel, and return the losses. A negative ``epoch`` leaves ``state`` unchanged."""
        loader, (_, n_networks, n_weights) = self.loader, state.shape
        losses = state.new_zeros(n_networks)
        with torch.cuda.device(state.get_device()):  # Triton launches on the current device.
            run_batches[(n_networks,)](
                state,
                losses,
                loader.table,
                loader.rows,
                loader.labels,
                loader.loss_weights,
                self.scaling,
                losses if masks is None else masks,
                *plan,
                n_networks,
                plan.patterns.shape[1],
                loader.batch_size,
                int(masks is not None),
                epoch,
                float(self.schedule.get_learning_rate(epoch)),
                float(self.schedule.weight_decay),
                N_WEIGHTS=n_weights,
                N_INPUTS=loader.table.shape[1],
                **self.constants,
                **_LAUNCH_OPTIONS,
            )
        return losses


def make_fused_backend(
    network: nn.Sequential, schedule: TrainingSchedule, loader: StackLoader
) -> FusedBackend | None:
    """Return the backend, or None if the kernel does not support ``network``. Its first launch compiles."""
    constants = _describe_architecture(network)
    if constants is None:
        return None
    scaling = loader.scaling
    if scaling is None:
        scaling = loader.table.new_zeros(len(loader.batch_counts), 2, loader.table.shape[1])
        scaling[:, 1] = 1
    return FusedBackend(schedule, loader, scaling, constants)


def _describe_architecture(network: nn.Sequential) -> dict[str, Any] | None:
    """Return the kernel's compile-time arguments, or None if the network is too deep or too large."""
    *hidden_layers, output_layer = (layer for layer in network if isinstance(layer, nn.Linear))
    if len(hidden_layers) not in (1, 2) or len(flatten_parameters(network)) > _MAX_WEIGHTS:
        return None
    has_convolution = isinstance(network[0], ChannelConvolution)
    field_size = chunk_size = stride = _FEATURES_PER_CHUNK
    if isinstance(first_layer := network[0], ChannelConvolution):
        field_size, chunk_size = first_layer.filters.in_features, first_layer.filters.out_features
        stride = field_size // CONVOLUTION_KERNEL_SIZE
    sizes = {
        "FIELD": field_size,
        "CHUNK": chunk_size,
        "FIRST": hidden_layers[0].out_features,
        "LAST": hidden_layers[-1].out_features,
        "OUTPUT": output_layer.out_features,
    }
    if max(sizes.values()) > _MAX_LAYER_SIZE:
        return None
    return {
        "HAS_CONVOLUTION": has_convolution,
        "HAS_SECOND_LAYER": len(hidden_layers) == 2,
        "STRIDE": stride,
        "N_CHUNKS": cdiv(hidden_layers[0].in_features, chunk_size),
        "N_DENSE_INPUTS": hidden_layers[0].in_features,
        **{f"{name}_SIZE": size for name, size in sizes.items()},
        **{f"{name}_BLOCK": max(next_power_of_2(size), _MIN_BLOCK_SIZE) for name, size in sizes.items()},
    }
