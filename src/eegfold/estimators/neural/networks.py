"""PyTorch modules of the supervised classifiers.

The names of parameters, buffers and submodules are keys in model files. Renaming one needs a migration.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from scipy.stats import median_abs_deviation
from torch import Tensor, nn
from torch.nn import functional

from eegfold.estimators.neural.feature_grid import EMPTY_CELL

CONVOLUTION_KERNEL_SIZE = 3
"""The number of adjacent channels that a filter of ``ChannelConvolution`` covers."""
_MAX_SCALING_VALUES = 2**22
"""Windows are subsampled to about this many values to estimate the channels' medians and MADs."""
_MAX_SCALED_AMPLITUDE = 20.0


def count_samples(seconds: float, sfreq: float) -> int:
    """Return the number of samples in ``seconds`` at ``sfreq`` Hz, and at least 1."""
    return max(round(seconds * sfreq), 1)


def build_dense_network(
    n_inputs: int, hidden_sizes: Sequence[int], dropout: float, n_classes: int
) -> nn.Sequential:
    """Build a multilayer perceptron with ReLU activations and dropout.

    Parameters
    ----------
    n_inputs : int
        The number of input features.
    hidden_sizes : sequence of int
        The number of units in each hidden layer.
    dropout : float
        The dropout probability after each hidden layer.
    n_classes : int
        The number of outputs.

    Returns
    -------
    torch.nn.Sequential
        Maps (batch_size, n_inputs) to logits of shape (batch_size, n_classes).
    """
    sizes = [n_inputs, *hidden_sizes]
    layers: list[nn.Module] = []
    for n_layer_inputs, n_layer_outputs in pairwise(sizes):
        layers += [nn.Linear(n_layer_inputs, n_layer_outputs), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], n_classes))


class _FeatureGrid(nn.Module):
    """Gather (batch_size, n_features) into (batch_size, *layout.shape), with zeros in empty cells."""

    layout: Tensor
    """Indices into the features after a zero column is prepended, so that 0 denotes an empty cell."""

    def __init__(self, layout: NDArray[np.int64]) -> None:
        super().__init__()
        self.register_buffer("layout", torch.tensor(layout + 1))

    def forward(self, features: Tensor) -> Tensor:
        cells = functional.pad(features, (1, 0)).index_select(1, self.layout.flatten())
        return cells.unflatten(1, self.layout.shape)


class ChannelConvolution(nn.Module):
    """A convolution along the channel axis with the bands as input maps, followed by a ReLU.

    There is no pooling, because it would merge channels of the left and right hemispheres.

    Parameters
    ----------
    layout : ndarray of shape (n_channels, n_bands)
        The feature index of each cell, or ``EMPTY_CELL``.
    n_filters : int
        The number of filters.

    Attributes
    ----------
    n_outputs : int
        The size of the flattened output, ``n_channels * n_filters``.
    """

    def __init__(self, layout: NDArray[np.int64], n_filters: int) -> None:
        super().__init__()
        # Gathering each channel with its two neighbours turns the convolution into one matrix product.
        padded_layout = np.pad(layout, ((1, 1), (0, 0)), constant_values=EMPTY_CELL)
        self.grid = _FeatureGrid(np.hstack([padded_layout[:-2], padded_layout[1:-1], padded_layout[2:]]))
        self.filters = nn.Linear(CONVOLUTION_KERNEL_SIZE * layout.shape[1], n_filters)
        self.n_outputs = len(layout) * n_filters

    def forward(self, features: Tensor) -> Tensor:
        """Map (batch_size, n_features) to (batch_size, n_outputs)."""
        return self.filters(self.grid(features)).relu().flatten(1)

    def flatten_grid(self, features: Tensor) -> Tensor:
        """Map (batch_size, n_features) to the zero-padded grid, as (batch_size, (n_channels + 2) * n_bands).

        The receptive field of each filter position is a contiguous slice of the result.
        """
        layout = self.grid.layout
        n_bands = self.filters.in_features // CONVOLUTION_KERNEL_SIZE
        indices = torch.cat([layout[:, :n_bands].flatten(), layout[-1, n_bands:]])
        return functional.pad(features, (1, 0)).index_select(1, indices.to(features.device))


class ChannelLSTM(nn.Module):
    """An LSTM whose sequence axis is the channels.

    The outputs of all steps are concatenated, so that early channels contribute as much as late ones.

    Parameters
    ----------
    layout : ndarray of shape (n_channels, n_bands)
        The feature index of each cell, or ``EMPTY_CELL``.
    n_units : int
        The size of the hidden state.

    Attributes
    ----------
    n_outputs : int
        The size of the flattened output, ``n_channels * n_units``.
    """

    def __init__(self, layout: NDArray[np.int64], n_units: int) -> None:
        super().__init__()
        self.grid = _FeatureGrid(layout)
        self.lstm = nn.LSTM(layout.shape[1], n_units, batch_first=True)
        self.n_outputs = len(layout) * n_units

    def forward(self, features: Tensor) -> Tensor:
        """Map (batch_size, n_features) to (batch_size, n_outputs)."""
        outputs, _ = self.lstm(self.grid(features))
        return outputs.flatten(1)


class RobustChannelScaler(nn.Module):
    """Standardise each channel by its median and median absolute deviation (MAD), and clip at ±20.

    Parameters
    ----------
    signals : ndarray of shape (n_windows, n_channels, n_times)
        The training windows, from which the medians and MADs are estimated.
    """

    center: Tensor
    scale: Tensor

    def __init__(self, signals: NDArray[np.float32]) -> None:
        super().__init__()
        stride = min(signals.size // _MAX_SCALING_VALUES + 1, len(signals))
        values = signals[::stride].swapaxes(0, 1).reshape(signals.shape[1], -1)
        scale = median_abs_deviation(values, axis=1, scale="normal")
        scale = np.where(scale > 0, scale, scale.max() or 1)  # A flat channel has a MAD of 0.
        self.register_buffer("center", torch.tensor(np.median(values, axis=1), dtype=torch.float32)[:, None])
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32)[:, None])

    def forward(self, signals: Tensor) -> Tensor:
        """Scale signals of shape (batch_size, n_channels, n_times)."""
        return ((signals - self.center) / self.scale).clamp(-_MAX_SCALED_AMPLITUDE, _MAX_SCALED_AMPLITUDE)


class EEGNet(nn.Module):
    """EEGNet (Lawhern et al., 2018), with its kernel sizes at 128 Hz rescaled to ``sfreq``.

    The spatial filters are applied before the temporal ones. Both are linear, so the function is the same,
    but far fewer signals are convolved. The batch normalisation between them is omitted, because the next
    one cancels it.

    Parameters
    ----------
    input_shape : tuple of int
        ``(n_channels, n_times)``.
    sfreq : float
        The sampling rate in Hz.
    n_filters : int
        The number of temporal filters (F1 in the paper).
    depth : int
        The number of spatial filters per temporal filter (D in the paper).
    dropout : float
        The dropout probability after each pooling layer.
    n_classes : int
        The number of outputs.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        *,
        sfreq: float,
        n_filters: int,
        depth: int,
        dropout: float,
        n_classes: int,
    ) -> None:
        super().__init__()
        n_channels, n_times = input_shape
        n_maps = n_filters * depth
        first_pool_size = min(count_samples(1 / 32, sfreq), n_times)
        pooled_sfreq = sfreq / first_pool_size
        second_pool_size = min(count_samples(1 / 4, pooled_sfreq), n_times // first_pool_size)
        self.depth = depth
        # nn.Linear is used only for its default initialisation of the weights.
        self.spatial = nn.Linear(n_channels, n_maps, bias=False).weight
        self.temporal = nn.Linear(count_samples(0.5, sfreq), n_filters, bias=False).weight
        self.first_pooling = _build_pooling_block(n_maps, first_pool_size, dropout)
        self.separable = nn.Linear(count_samples(0.5, pooled_sfreq), n_maps, bias=False).weight
        self.pointwise = nn.Linear(n_maps, n_maps, bias=False).weight
        self.second_pooling = _build_pooling_block(n_maps, second_pool_size, dropout)
        self.output = nn.Linear(n_maps * (n_times // first_pool_size // second_pool_size), n_classes)

    def forward(self, signals: Tensor) -> Tensor:
        """Map (batch_size, n_channels, n_times) to logits of shape (batch_size, n_classes)."""
        if self.training:  # Apply the paper's max-norm constraints.
            self.spatial.data.renorm_(2, 0, maxnorm=1.0)
            self.output.weight.data.renorm_(2, 0, maxnorm=0.25)
        maps = _convolve_depthwise(self.spatial @ signals, self.temporal.repeat_interleave(self.depth, 0))
        maps = self.pointwise @ _convolve_depthwise(self.first_pooling(maps), self.separable)
        return self.output(self.second_pooling(maps).flatten(1))


def _convolve_depthwise(maps: Tensor, kernels: Tensor) -> Tensor:
    """Cross-correlate each map with its row of ``kernels``, with "same" padding.

    The FFT is faster than a direct convolution for kernels this long.
    """
    n_times, kernel_size = maps.shape[-1], kernels.shape[-1]
    n_fft = next_fast_len(n_times + kernel_size - 1, real=True)
    spectrum = torch.fft.rfft(maps, n_fft) * torch.fft.rfft(kernels.flip(-1), n_fft)
    start = kernel_size // 2
    return torch.fft.irfft(spectrum, n_fft)[..., start : start + n_times]


def _build_pooling_block(n_maps: int, pool_size: int, dropout: float) -> nn.Sequential:
    """Build the batch normalisation, activation, pooling and dropout that end a block of EEGNet."""
    return nn.Sequential(nn.BatchNorm1d(n_maps), nn.ELU(), nn.AvgPool1d(pool_size), nn.Dropout(dropout))
