"""A stack of dense or convolutional networks with one architecture, computed by batched matrix products."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from eegfold.estimators.neural.networks import CONVOLUTION_KERNEL_SIZE, ChannelConvolution

_ALIGNMENT = 16
"""Sizes are padded to a multiple of this many floats. If the layer sizes are multiples of it too, vector
instructions round a network's sums identically at every index in the stack."""


class StackedBatch(NamedTuple):
    """One batch for each network of a stack.

    Attributes
    ----------
    inputs : Tensor of shape (n_networks, batch_size, n_inputs)
        Samples in the layout of ``arrange_inputs``.
    labels : Tensor of shape (n_networks, 1, batch_size)
        Class indices.
    loss_weights : Tensor of shape (n_networks, 1, batch_size)
        Each sample's weight in the loss; 0 for padding.
    """

    inputs: Tensor
    labels: Tensor
    loss_weights: Tensor


def align_size(size: int) -> int:
    """Round ``size`` up to a multiple of ``_ALIGNMENT``."""
    return size + -size % _ALIGNMENT


def flatten_parameters(network: nn.Module) -> Tensor:
    """Concatenate the parameters of ``network`` into one zero-padded vector, which is a row of a stack."""
    vector = nn.utils.parameters_to_vector(network.parameters()).detach()
    return functional.pad(vector, (0, align_size(len(vector)) - len(vector)))


def unflatten_parameters(weights: Tensor, network: nn.Module) -> list[Tensor]:
    """Split the last axis of ``weights`` into one view for each parameter of ``network``."""
    shapes = [parameter.shape for parameter in network.parameters()]
    sizes = [shape.numel() for shape in shapes]
    vectors = weights[..., : sum(sizes)].split(sizes, dim=-1)
    return [vector.unflatten(-1, shape) for vector, shape in zip(vectors, shapes, strict=True)]


def arrange_inputs(network: nn.Sequential, features: Tensor) -> Tensor:
    """Convert features of shape (n_samples, n_features) to the input layout of a stack of ``network``."""
    first_layer = network[0]
    return first_layer.flatten_grid(features) if isinstance(first_layer, ChannelConvolution) else features


class NetworkStack:
    """Copies of one network whose parameters are the rows of a matrix.

    Backpropagation is written explicitly, because at these sizes the overhead of autograd equals the
    time of the arithmetic.

    Parameters
    ----------
    network : torch.nn.Sequential
        The architecture: an optional ``ChannelConvolution``, then dense layers with ReLU and dropout.
    weights : Tensor of shape (n_networks, n_weights)
        One row per network, in the layout of ``flatten_parameters``. It is referenced, not copied.
    """

    def __init__(self, network: nn.Sequential, weights: Tensor) -> None:
        parameters = unflatten_parameters(weights, network)
        self.matrices = parameters[::2]
        self.biases = [bias[:, None] for bias in parameters[1::2]]
        self.n_convolutions = int(isinstance(network[0], ChannelConvolution))
        n_parameters = sum(parameter[0].numel() for parameter in parameters)
        self.gradient_padding = torch.zeros_like(weights[:, n_parameters:])

    def compute_losses(self, batch: StackedBatch) -> Tensor:
        """Return the weighted cross-entropy of each network without dropout, of shape (n_networks,)."""
        logits, _ = self._compute_logits(batch.inputs)
        return -(logits.log_softmax(1).gather(1, batch.labels) * batch.loss_weights).sum(dim=(1, 2))

    def compute_probabilities(self, inputs: Tensor) -> Tensor:
        """Return the class probabilities without dropout, of shape (n_networks, batch_size, n_classes)."""
        return self._compute_logits(inputs)[0].softmax(1).mT

    def compute_gradients(self, batch: StackedBatch, dropout_masks: Sequence[Tensor], out: Tensor) -> None:
        """Compute the gradient of each network's weighted cross-entropy.

        Parameters
        ----------
        batch : StackedBatch
            One batch per network.
        dropout_masks : sequence of Tensor of shape (batch_size, n_units)
            The factors for the output of each hidden dense layer. Empty for no dropout.
        out : Tensor of shape (n_networks, n_weights)
            Receives the gradients, in the layout of the weights.
        """
        logits, layer_inputs = self._compute_logits(batch.inputs, dropout_masks)
        # The gradient with respect to the logits is loss_weights * (softmax(logits) - one_hot(labels)).
        weighted_probabilities = logits.softmax(1).mul_(batch.loss_weights)
        output_gradients = weighted_probabilities.scatter_add_(1, batch.labels, -batch.loss_weights).mT
        reversed_gradients = [self.gradient_padding]
        for layer in reversed(range(len(layer_inputs))):
            if layer < self.n_convolutions:  # With so few filters, the transposed product is faster.
                matrix_gradients = torch.bmm(layer_inputs[layer].mT, output_gradients).mT
            else:
                matrix_gradients = torch.bmm(output_gradients.mT, layer_inputs[layer])
            reversed_gradients += [output_gradients.sum(dim=1), matrix_gradients.flatten(1)]
            if layer == 0:
                break
            # The derivative of a ReLU is the sign of its output, which is this layer's input.
            output_gradients = torch.bmm(output_gradients, self.matrices[layer])
            output_gradients.mul_(layer_inputs[layer].sign_())
            if dropout_masks and layer > self.n_convolutions:
                output_gradients.mul_(dropout_masks[layer - 1 - self.n_convolutions])
            output_gradients = output_gradients.view(*layer_inputs[layer - 1].shape[:2], -1)
        torch.cat(reversed_gradients[::-1], dim=1, out=out)

    def _compute_logits(
        self, inputs: Tensor, dropout_masks: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the logits, of shape (n_networks, n_classes, batch_size), and the input of each layer."""
        activations = inputs
        if self.n_convolutions:
            field_size = self.matrices[0].shape[2]
            n_bands = field_size // CONVOLUTION_KERNEL_SIZE
            activations = activations.unfold(2, field_size, n_bands).flatten(1, 2)
        layer_inputs = []
        for layer, matrix in enumerate(self.matrices[:-1]):
            layer_inputs.append(activations)
            activations = torch.baddbmm(self.biases[layer], activations, matrix.mT)
            activations = activations.view(*inputs.shape[:2], -1).relu_()
            if dropout_masks and layer >= self.n_convolutions:
                activations.mul_(dropout_masks[layer - self.n_convolutions])
        layer_inputs.append(activations)
        # With few classes, a softmax is ten times as fast if the classes are not the last axis.
        logits = torch.baddbmm(self.biases[-1].mT, self.matrices[-1], activations.mT)
        return logits, layer_inputs
