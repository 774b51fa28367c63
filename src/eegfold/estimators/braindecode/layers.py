"""PyTorch modules around braindecode's classes, which give each the input that it expects."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import ceil
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.signal import resample_poly
from torch import Tensor, nn

from eegfold.estimators.braindecode.registry import FOUNDATION_MODELS
from eegfold.estimators.neural.external import check_argument_names
from eegfold.utils.channels import find_channel_index, get_standard_positions
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

with warnings.catch_warnings(action="ignore"):  # It uses names that MNE and PyTorch have deprecated.
    from braindecode import models
    from braindecode.models.base import EEGModuleMixin
    from braindecode.models.labram import LABRAM_CHANNEL_ORDER
    from braindecode.models.reve import RevePositionBank

_DATA_ARGUMENTS = ("n_outputs", "n_chans", "chs_info", "n_times", "input_window_seconds", "sfreq")
_FOUNDATION_SFREQ = 200.0
_MICROVOLTS_PER_UNIT = 100.0
"""CBraMod and LaBraM were trained on signals in units of 0.1 mV."""
_MAX_Z_SCORE = 15.0


class Architecture(nn.Module):
    """One of braindecode's classes, from signals of shape (n_windows, n_channels, n_times) to logits."""

    def __init__(self, class_name: str, arguments: Mapping[str, Any], **data_arguments: Any) -> None:
        super().__init__()
        self.model = _build_model(_find_class(class_name), arguments, **data_arguments)

    def forward(self, signals: Tensor) -> Tensor:
        logits = self.model(signals)
        return logits.mean(dim=2) if logits.ndim == 3 else logits  # Some predict at several time points.


class Encoder(nn.Module):
    """One of braindecode's classes without its head, from signals in µV to an embedding.

    The embedding has shape (n_windows, n_used_channels, n_dimensions) for ``FOUNDATION_MODELS``, whose
    tokens are averaged over time, and otherwise (n_windows, 1, n_dimensions).

    Parameters
    ----------
    class_name : str
    config : mapping
        From ``Checkpoint.read_config``, or empty.
    arguments : mapping
        Arguments of the constructor that take precedence over ``config``.
    channels, sfreq, n_times
        Those of the signals.

    Attributes
    ----------
    channels : list of str
        The channels that the encoder receives.
    sfreq, n_times
        The sampling rate that it receives, and the number of samples from the start of each window.
    """

    def __init__(
        self,
        class_name: str,
        config: Mapping[str, Any],
        arguments: Mapping[str, Any],
        *,
        channels: Sequence[str],
        sfreq: float,
        n_times: int,
    ) -> None:
        super().__init__()
        model_class = _find_class(class_name)
        self.family = model_class.__name__.lower()
        known_names = _list_argument_names(model_class)
        arguments = {name: value for name, value in config.items() if name in known_names} | dict(arguments)
        is_foundation = self.family in FOUNDATION_MODELS
        self.sfreq = _FOUNDATION_SFREQ if is_foundation else config.get("sfreq") or sfreq
        self.rate_ratio = Fraction(self.sfreq / sfreq).limit_denominator(1000)
        n_available = ceil(n_times * self.rate_ratio)
        n_required = arguments.get("patch_size", 200) if is_foundation else config.get("n_times") or 0
        if n_available < n_required:
            raise InputError(
                f"it needs windows of at least {n_required / self.sfreq:g} s, but they last "
                f"{n_times / sfreq:g} s. Increase {format_option('window')}, or {format_option('tmax')}"
            )
        if self.family == "reve":  # Its patches overlap.
            step = n_required - arguments.get("patch_overlap", 20)
            self.n_times = n_available - (n_available - n_required) % step
        elif is_foundation:
            self.n_times = n_available - n_available % n_required
        else:
            self.n_times = n_required or n_available

        names_by_index = _match_channels(self.family, config, channels)
        self.channel_indices = list(names_by_index)
        self.channels = [channels[index] for index in names_by_index]
        self.model_channels = list(names_by_index.values())
        self.model = _build_model(
            model_class,
            arguments,
            n_outputs=2,
            channels=self.model_channels,
            sfreq=self.sfreq,
            n_times=self.n_times,
        )
        self.model.final_layer = nn.Identity()

    def load_pretrained_weights(self, weights: Mapping[str, NDArray]) -> None:
        """Load every weight of the encoder. Others, such as those of a head, are ignored."""
        state = {name: torch.tensor(values) for name, values in weights.items()}
        if self.family == "labram" and "temporal_embedding" in state:
            # It has one row per patch of the longest window of pretraining, and one that is unused.
            n_rows, n_stored_rows = (
                self.model.temporal_embedding.shape[1],
                len(state["temporal_embedding"][0]),
            )
            if n_rows > n_stored_rows:
                seconds = (n_stored_rows - 1) * self.model.patch_size / self.sfreq
                raise InputError(f"it takes at most {seconds:g} s. Reduce {format_option('window')}")
            state["temporal_embedding"] = state["temporal_embedding"][:, :n_rows]
        if missing_names := self.model.load_state_dict(state, strict=False).missing_keys:
            raise InputError(
                f"the checkpoint lacks the weights {format_list(missing_names, 3)}. Use one that was saved "
                f"from braindecode's {type(self.model).__name__}"
            )

    def prepare_signals(self, signals: Tensor) -> Tensor:
        """Select the channels, remove their offsets, resample, crop and scale."""
        samples = signals[:, self.channel_indices].cpu().double().numpy()
        samples -= samples.mean(axis=2, keepdims=True)
        if self.rate_ratio != 1:
            samples = resample_poly(samples, *self.rate_ratio.as_integer_ratio(), axis=2, padtype="line")
        samples = samples[..., : self.n_times]
        if self.family == "reve":
            # One scale per window keeps the ratios of power between channels, and needs no other window.
            scales = np.maximum(samples.std(axis=(1, 2), keepdims=True), 1e-6)
            samples = (samples / scales).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        elif self.family in FOUNDATION_MODELS:
            samples = samples / _MICROVOLTS_PER_UNIT
        return torch.tensor(samples, dtype=torch.float32, device=signals.device).contiguous()

    def forward(self, signals: Tensor) -> Tensor:
        inputs = self.prepare_signals(signals)
        if self.family not in FOUNDATION_MODELS:
            return self.model(inputs).reshape(len(inputs), 1, -1)
        keywords = {"ch_names": self.model_channels} if self.family == "labram" else {}
        tokens = self.model(inputs, return_features=True, **keywords)["features"]
        return tokens.reshape(len(inputs), len(self.channels), -1, tokens.shape[-1]).mean(dim=2)


def _find_class(class_name: str) -> type:
    """Find an architecture by its name in any letter case. No other object can be selected."""
    classes = {
        name: member
        for name, member in vars(models).items()
        if inspect.isclass(member) and issubclass(member, EEGModuleMixin) and member is not EEGModuleMixin
    }
    for name, member in classes.items():
        if name.lower() == class_name.lower():
            return member
    raise make_unknown_name_error("braindecode class", class_name, sorted(classes))


def _list_argument_names(model_class: type) -> list[str]:
    """List the hyperparameters of an architecture, without the arguments that describe the data."""
    return [name for name in inspect.signature(model_class).parameters if name not in _DATA_ARGUMENTS]


def _build_model(
    model_class: type, arguments: Mapping[str, Any], *, channels: Sequence[str], **data_arguments: Any
) -> Any:
    """Construct an architecture from arguments that are JSON values."""
    from mne import create_info, use_log_level

    check_argument_names(arguments, _list_argument_names(model_class))
    parameters = inspect.signature(model_class).parameters
    arguments = {
        name: _resolve_layer_class(name, value, parameters[name].default) for name, value in arguments.items()
    }
    chs_info = create_info(list(channels), data_arguments["sfreq"], "eeg")["chs"]
    for channel, position in zip(chs_info, get_standard_positions(channels), strict=True):
        channel["loc"][:3] = position
    data_arguments |= {"chs_info": chs_info, "n_chans": len(channels)}
    with warnings.catch_warnings(), use_log_level("error"):
        warnings.filterwarnings("ignore", "Labram chs_info does not match")  # `forward` gets the names.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        return model_class(
            **{name: value for name, value in data_arguments.items() if name in parameters}, **arguments
        )


def _resolve_layer_class(name: str, value: Any, default: Any) -> Any:
    """Convert the name of a layer, such as an activation, to its class in ``torch.nn``, with no import."""
    if not (isinstance(value, str) and (inspect.isclass(default) or value.startswith("torch.nn."))):
        return value
    class_name = value.rpartition(".")[2]
    layer_class = default if class_name == getattr(default, "__name__", None) else vars(nn).get(class_name)
    if layer_class is not default and not (
        inspect.isclass(layer_class) and issubclass(layer_class, nn.Module)
    ):
        raise InputError(f"{name} is {value!r}, but must name a layer of torch.nn, such as 'GELU'")
    return layer_class


def _match_channels(family: str, config: Mapping[str, Any], channels: Sequence[str]) -> dict[int, str]:
    """Map the index of each channel that the encoder can use to its name there, in the encoder's order."""
    if family in ("labram", "reve"):
        known_names = LABRAM_CHANNEL_ORDER if family == "labram" else RevePositionBank().get_all_positions()
        # An exact match takes precedence over one in another letter case.
        spellings = {name.upper(): name for name in known_names} | {name: name for name in known_names}
        matches = [spellings.get(name, spellings.get(name.upper())) for name in channels]
        if not any(matches):
            raise InputError(
                f"it needs 10-10 electrode names, and knows none of {format_list(channels, 5)}. "
                "Rename the channels, or use CBraMod"
            )
        return {index: name for index, name in enumerate(matches) if name}
    if family != "cbramod" and (expected_names := config.get("channels")):
        indices = {name: find_channel_index(name, channels) for name in expected_names}
        if missing_names := [name for name, index in indices.items() if index is None]:
            raise InputError(f"the data lacks the checkpoint's channels {format_list(missing_names, 5)}")
        return {index: name for name, index in indices.items() if index is not None}
    if family != "cbramod" and config.get("n_chans") not in (None, len(channels)):
        raise InputError(
            f"the checkpoint has {config['n_chans']} unnamed channels, and the data {len(channels)}. List "
            "them in its order in features.channels"
        )
    return dict(enumerate(channels))
