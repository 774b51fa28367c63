"""Classifiers around a network that eegfold does not define. Only fitting and predicting import PyTorch."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from eegfold.estimators.neural.base import NeuralClassifier
from eegfold.estimators.neural.devices import use_device
from eegfold.utils.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    from torch import nn

FACTORY_ARGUMENTS = {
    "features": ("n_features", "n_classes"),
    "signals": ("n_channels", "n_times", "n_classes", "sfreq", "channels"),
}
"""For each input type, the arguments that eegfold passes to a network's factory if it declares them."""

_TRAINING_PARAMS = ("learning_rate", "weight_decay", "batch_size", "max_epochs", "patience")
_MAX_UNSTORED_WEIGHTS = 2**26
"""A constructor may create parameters that are discarded, such as the head of an encoder."""


@dataclass(eq=False, repr=False, kw_only=True)
class ExternalNetworkClassifier(NeuralClassifier):
    """Base class of classifiers that train another author's network as eegfold trains its own.

    For the other parameters and the attributes, see ``NeuralClassifier``.

    Parameters
    ----------
    architecture : dict, optional
        Arguments of the network's constructor. ``set_params`` adds every other name to them.
    sfreq : float, optional
        The sampling rate of the signals, in Hz.
    channels : tuple of str
        The channel names.
    """

    dropout: float = field(default=0.0, init=False)  # If the network has one, it is in `architecture`.
    architecture: dict[str, Any] | None = None
    sfreq: float | None = None
    channels: tuple[str, ...] = ()

    input_ndim: ClassVar[int] = 3
    fixed_params: ClassVar[tuple[str, ...]] = ()
    """The parameters that select code. They come from the registry, never from a study or a model file."""

    def set_params(self, **params: Any) -> Self:
        """Set the hyperparameters of training, and add the others to ``architecture``."""
        own_names = self.get_params(deep=False).keys() - set(self.fixed_params)
        super().set_params(**{name: value for name, value in params.items() if name in own_names})
        if arguments := {name: value for name, value in params.items() if name not in own_names}:
            self.architecture = {**(self.architecture or {}), **arguments}
        return self

    def build_network(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        import torch

        network = self._build_layers(X, n_classes).eval()
        with torch.no_grad():  # This also creates the weights of lazy layers.
            shape = tuple(network(torch.tensor(X[[0, -1]])).shape)
        if shape != (2, n_classes):
            raise ValueError(f"for 2 windows, its output has shape {shape}, expected {(2, n_classes)}")
        return network

    def restore_network(self, input_shape: tuple[int, ...], weights: Mapping[str, NDArray]) -> None:
        """Set ``network_`` from stored ``weights``, for windows of shape ``input_shape``."""
        import torch

        example = np.zeros((1, *input_shape), dtype=np.float32)
        network = build_with_size_limit(lambda: self.build_network(example, len(self.classes_)), weights)
        network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
        self.network_ = network

    def _build_layers(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        """Build the untrained network."""
        raise NotImplementedError


@dataclass(eq=False, repr=False, kw_only=True)
class SignalModuleClassifier(ExternalNetworkClassifier):
    """A user's PyTorch module on signals, which are scaled as for EEGNet.

    Parameters
    ----------
    factory : callable
        Returns the module. See `eegfold.register_network`.
    """

    factory: Any = None

    fixed_params: ClassVar[tuple[str, ...]] = ("factory",)

    def list_param_names(self, requested_names: Iterable[str]) -> list[str]:
        """List the hyperparameters that a study may set, whichever it requests."""
        data_names = {name for names in FACTORY_ARGUMENTS.values() for name in names}
        factory_names = [
            name for name in inspect.signature(self.factory).parameters if name not in data_names
        ]
        return [*_TRAINING_PARAMS, "device", "random_state", *factory_names]

    def _build_layers(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        from torch import nn

        from eegfold.estimators.neural.networks import RobustChannelScaler

        module = self._call_factory(
            n_channels=X.shape[1],
            n_times=X.shape[2],
            n_classes=n_classes,
            sfreq=self.sfreq,
            channels=self.channels,
        )
        return nn.Sequential(RobustChannelScaler(X), module)

    def _call_factory(self, **data_arguments: Any) -> nn.Module:
        """Call ``factory`` with ``architecture``, and with those of ``data_arguments`` that it declares."""
        names = inspect.signature(self.factory).parameters
        declared_arguments = {name: value for name, value in data_arguments.items() if name in names}
        return self.factory(**declared_arguments, **(self.architecture or {}))


@dataclass(eq=False, repr=False, kw_only=True)
class FeatureModuleClassifier(SignalModuleClassifier):
    """A user's PyTorch module on features."""

    input_ndim: ClassVar[int] = 2

    def _build_layers(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        from torch import nn

        return nn.Sequential(self._call_factory(n_features=X.shape[1], n_classes=n_classes))


def check_argument_names(arguments: Mapping[str, Any], allowed_names: list[str]) -> None:
    """Raise InputError if a key of ``arguments`` is neither in ``allowed_names`` nor one of training."""
    for name in arguments:
        if name not in allowed_names:
            raise make_unknown_name_error("parameter", name, [*_TRAINING_PARAMS, *allowed_names])


def build_with_size_limit[Module](build: Callable[[], Module], weights: Mapping[str, NDArray]) -> Module:
    """Call ``build``, unless a file's hyperparameters describe a far larger network than its ``weights``.

    PyTorch's meta device would avoid the allocation, but not every constructor works on it.
    """
    from torch.nn.modules.module import register_module_parameter_registration_hook
    from torch.nn.parameter import is_lazy

    n_remaining = _MAX_UNSTORED_WEIGHTS + 3 * sum(values.size for values in weights.values())

    def count_weights(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal n_remaining
        n_remaining -= 0 if is_lazy(parameter) else parameter.numel()
        if n_remaining < 0:
            raise InputError("Its hyperparameters describe a larger network than its weights.")

    with use_device("cpu"), register_module_parameter_registration_hook(count_weights):
        return build()
