"""The supervised networks as scikit-learn classifiers. Only fitting and predicting import PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from eegfold.estimators.neural.base import NeuralClassifier, StackableClassifier
from eegfold.estimators.neural.feature_grid import make_square_grid
from eegfold.estimators.validation import (
    NONE,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    ParameterRule,
    make_type_rule,
)

if TYPE_CHECKING:
    from torch import nn

    from eegfold.estimators.neural.networks import ChannelConvolution, ChannelLSTM


def _is_layer_size_list(value: object) -> bool:
    """Return whether ``value`` is a list or tuple of positive integers."""
    return isinstance(value, list | tuple) and all(
        isinstance(size, Integral) and int(size) >= 1 for size in value
    )


_LAYER_SIZES = POSITIVE_INTEGER | ParameterRule(
    description="a list of such integers (for example [32, 16])", is_valid=_is_layer_size_list
)


@dataclass(eq=False, repr=False, kw_only=True)
class DNNClassifier(StackableClassifier):
    """A multilayer perceptron with ReLU activations and dropout, on features.

    For the other parameters and the attributes, see ``NeuralClassifier``.

    Its layers, dropout, learning rate and patience are those of the familiarity paper ("Automating Learner
    Assessment"). The batch size and the epoch limit are eegfold's own.

    Parameters
    ----------
    hidden : int or sequence of int, default=(32, 16)
        The number of units in each hidden layer.
    """

    hidden: int | Sequence[int] = (32, 16)

    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = NeuralClassifier.hyperparameter_rules | {
        "hidden": _LAYER_SIZES
    }

    def build_network(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        from eegfold.estimators.neural.networks import build_dense_network

        return build_dense_network(X.shape[1], np.atleast_1d(self.hidden).tolist(), self.dropout, n_classes)


@dataclass(eq=False, repr=False, kw_only=True)
class _ChannelGridClassifier(NeuralClassifier):
    """A layer along the channel axis of a channels × bands grid, followed by dense layers."""

    hidden: int | Sequence[int] = (32,)
    layout: NDArray[np.int64] | None = None

    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = NeuralClassifier.hyperparameter_rules | {
        "hidden": _LAYER_SIZES,
        "layout": make_type_rule(np.ndarray) | NONE,
        "filters": POSITIVE_INTEGER,
        "units": POSITIVE_INTEGER,
    }

    def build_network(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        from torch import nn

        from eegfold.estimators.neural.networks import build_dense_network

        layout = make_square_grid(X.shape[1]) if self.layout is None else self.layout
        channel_layer = self._build_channel_layer(layout)
        hidden_sizes = np.atleast_1d(self.hidden).tolist()
        dense_layers = build_dense_network(channel_layer.n_outputs, hidden_sizes, self.dropout, n_classes)
        return nn.Sequential(channel_layer, *dense_layers)

    def _build_channel_layer(self, layout: NDArray[np.int64]) -> ChannelConvolution | ChannelLSTM:
        """Build the first layer for features in ``layout``."""
        raise NotImplementedError


@dataclass(eq=False, repr=False, kw_only=True)
class CNNClassifier(_ChannelGridClassifier, StackableClassifier):
    """A convolution along the channels of a channels × bands grid, followed by dense layers.

    For the other parameters and the attributes, see ``NeuralClassifier``.

    The grid has one row per channel, in the table's order, so neighbouring rows need not be neighbours on
    the scalp. It has one column per band of each feature set. Cells without a feature are zero, and
    features without a channel fill further rows. If most features name no channel, all are reshaped to a
    square.

    Parameters
    ----------
    filters : int, default=16
        The number of filters, each of which covers three adjacent channels.
    hidden : int or sequence of int, default=(32,)
        The number of units in each hidden dense layer.
    layout : ndarray of shape (n_channels, n_bands), optional
        The feature index of each cell, from ``make_channel_grid``. By default a square grid.
    """

    filters: int = 16

    def _build_channel_layer(self, layout: NDArray[np.int64]) -> ChannelConvolution:
        from eegfold.estimators.neural.networks import ChannelConvolution

        return ChannelConvolution(layout, self.filters)


@dataclass(eq=False, repr=False, kw_only=True)
class LSTMClassifier(_ChannelGridClassifier):
    """An LSTM along the channels of a channels × bands grid, followed by dense layers.

    For the other parameters and the attributes, see ``NeuralClassifier``.

    Parameters
    ----------
    units : int, default=16
        The size of the LSTM's hidden state.
    hidden : int or sequence of int, default=(32,)
        The number of units in each hidden dense layer.
    layout : ndarray of shape (n_channels, n_bands), optional
        The feature index of each cell, from ``make_channel_grid``. By default a square grid.
    """

    units: int = 16

    def _build_channel_layer(self, layout: NDArray[np.int64]) -> ChannelLSTM:
        from eegfold.estimators.neural.networks import ChannelLSTM

        return ChannelLSTM(layout, self.units)


@dataclass(eq=False, repr=False, kw_only=True)
class EEGNetClassifier(NeuralClassifier):
    """EEGNet (Lawhern et al., 2018) on signals of shape (n_samples, n_channels, n_times).

    The defaults give EEGNet-8,2. For the other parameters and the attributes, see ``NeuralClassifier``.

    The temporal filters last 0.5 s, and pooling brings the signal to about 32 Hz and then 4 Hz, at any
    sampling rate. Each channel is scaled by the median and MAD of the training windows, and clipped at
    ±20. The spatial filters come before the temporal ones, which gives the same function for less work.
    The stopping rule is eegfold's own.

    Parameters
    ----------
    sfreq : float, default=128.0
        The sampling rate in Hz, which determines the kernel and pooling sizes.
    filters : int, default=8
        The number of temporal filters.
    depth : int, default=2
        The number of spatial filters per temporal filter.
    """

    sfreq: float = 128.0
    filters: int = 8
    depth: int = 2

    input_ndim: ClassVar[int] = 3
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = NeuralClassifier.hyperparameter_rules | {
        "sfreq": POSITIVE_NUMBER,
        "filters": POSITIVE_INTEGER,
        "depth": POSITIVE_INTEGER,
    }

    def build_network(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        from torch import nn

        from eegfold.estimators.neural.networks import EEGNet, RobustChannelScaler

        network = EEGNet(
            X.shape[1:],
            sfreq=self.sfreq,
            n_filters=self.filters,
            depth=self.depth,
            dropout=self.dropout,
            n_classes=n_classes,
        )
        return nn.Sequential(RobustChannelScaler(X), network)
