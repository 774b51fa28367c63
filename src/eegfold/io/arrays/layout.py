"""The samples of an array file: their variable, their axes, the channel names and the time base."""

import re
from dataclasses import dataclass
from itertools import permutations
from math import isclose
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.io.arrays.variables import ArrayLayoutError, Variables, normalize_field_name
from eegfold.io.channels import has_conflicting_sites
from eegfold.utils.channels import is_scalp_electrode
from eegfold.utils.options import format_option, format_setting

LABEL_PATTERN = r"(y|labels?|class(es|labels?)?|targets?|conditions?|trialinfo)(train|test|val|true)?"
"""Matches the normalized names of the variables that usually hold classes."""

_AXES = ("trials", "channels", "samples")
_CHANNEL_NAME_PATTERN = r"(ch|chan|channel|electrode)s?(names?|labels?|list)?|clab"
_SFREQ_PATTERN = r"s?fs|sfreq|sr|srate|fsample|(sampling|sample|samp)(rate|freq|frequency)"
_TIME_PATTERN = r"t|times?|timestamps?"
_NON_SAMPLE_PATTERN = rf"{_TIME_PATTERN}|{LABEL_PATTERN}|events?|ica.*|.*pos(itions?)?|sampleinfo|trl"
_MIN_CANDIDATE_FRACTION = 0.01
"""A variable with at least this fraction of the values of the largest may hold samples too."""
_MIN_SAMPLES_PER_CHANNEL = 4
_MIN_SAMPLES = 64


@dataclass(frozen=True)
class ArrayLayout:
    """How the samples are stored.

    Attributes
    ----------
    variable : str
    axes : tuple of str
        The meaning of each axis of that variable.
    channel_names : tuple of str
    sfreq : float
        In Hz.
    tmin : float
        The time in seconds of a trial's first sample relative to its event.
    """

    variable: str
    axes: tuple[str, ...]
    channel_names: tuple[str, ...]
    sfreq: float
    tmin: float

    def get_samples(self, variables: Variables) -> NDArray[Any]:
        """Return a view of shape (n_trials, n_channels, n_samples) or (n_channels, n_samples)."""
        array = variables.arrays[self.variable]
        array = array.transpose([self.axes.index(axis) for axis in _AXES if axis in self.axes])
        return array if "channels" in self.axes else np.expand_dims(array, -2)


def resolve_layout(variables: Variables, settings: SourceSettings) -> ArrayLayout:
    """Determine the layout from the settings, or else from the names and shapes of the variables.

    Parameters
    ----------
    variables : Variables
    settings : SourceSettings

    Returns
    -------
    ArrayLayout

    Raises
    ------
    ArrayLayoutError
        If the file allows several layouts or none. The message omits the file's name.
    """
    variable = _find_sample_variable(variables, settings)
    shape = variables.arrays[variable].shape
    names = _find_channel_names(variables, variable, settings)
    axes = _resolve_axes(variables, variable, names, settings)
    n_channels = shape[axes.index("channels")] if "channels" in axes else 1
    if names and len(names) != n_channels:
        raise ArrayLayoutError(
            f"has {n_channels} channels in {variables.format_shapes([variable])}, but {len(names)} channel "
            f"names. Check {format_setting('source.axes', ','.join(axes))}, or give every name with "
            f"{format_setting('source.channel_names', 'A,B,C')}.",
            "channel_names" if settings.channel_names else "axes",
        )
    sfreq = settings.sfreq or _find_scalar(variables, _SFREQ_PATTERN, variable)
    if not sfreq or sfreq < 0:
        message = f"does not declare one sampling rate. Give it in Hz with {format_option('sfreq')}."
        raise ArrayLayoutError(message, "sfreq")
    if settings.tmin is not None and "trials" not in axes:
        raise ArrayLayoutError("is continuous, so source.tmin does not apply. Remove that setting.", "tmin")
    tmin = _find_tmin(variables, variable, sfreq) if settings.tmin is None else settings.tmin
    channel_names = names or tuple(f"Ch{index + 1}" for index in range(n_channels))
    return ArrayLayout(variable, axes, channel_names, sfreq, tmin)


def _find_sample_variable(variables: Variables, settings: SourceSettings) -> str:
    """Return ``settings.variable``, or else the only large numeric variable."""
    numeric = {
        name: array
        for name, array in variables.arrays.items()
        if array.dtype.kind in "iuf" and 1 <= array.ndim <= 3
    }
    if settings.variable:
        if (name := variables.find_named(settings.variable)) in numeric:
            return str(name)
        raise ArrayLayoutError(
            f"has no numeric variable '{settings.variable}' of up to three axes, which source.variable "
            f"names. It has: {variables.format_shapes()}.",
            "variable",
        )
    names = [name for name in numeric if not re.fullmatch(_NON_SAMPLE_PATTERN, normalize_field_name(name))]
    max_size = max((array.size for array in variables.arrays.values()), default=0)
    names = [name for name in names if numeric[name].size >= _MIN_CANDIDATE_FRACTION * max_size]
    # A smaller variable with fewer axes holds a trigger channel, or values per trial.
    min_ndim = max((numeric[name].ndim for name in names if numeric[name].size == max_size), default=0)
    names = [name for name in names if numeric[name].ndim >= min_ndim]
    if len(names) == 1 and numeric[names[0]].size >= max_size / 2:
        return names[0]
    if variables.unreadable_names and not names:
        raise ArrayLayoutError(
            f"holds Python or MATLAB objects, which are never loaded: {variables.format_shapes()}. "
            "Save the samples as a plain numeric array.",
            "variable",
        )
    raise ArrayLayoutError(
        f"does not have exactly one variable of samples with up to three axes: it has "
        f"{variables.format_shapes(names if len(names) > 1 else None) or 'none'}. "
        f"Select one with {format_setting('source.variable', 'NAME')}, or exclude the file with "
        f"{format_option('pattern')}.",
        "variable",
    )


def _find_channel_names(variables: Variables, variable: str, settings: SourceSettings) -> tuple[str, ...]:
    """Return the declared or stored channel names, or an empty tuple."""
    declared_names = settings.channel_names or ()
    if len(declared_names) == 1 and (name := variables.find_named(declared_names[0], variable)):
        return tuple(map(str, variables.arrays[name].ravel()))
    candidates = variables.find_matching(_CHANNEL_NAME_PATTERN, variable, _is_name_list)
    # EEGLAB and FieldTrip call the names "labels" and "label", like the classes of other files.
    candidates = candidates or variables.find_matching(
        r"labels?|names?",
        variable,
        lambda array: _is_name_list(array) and sum(map(is_scalp_electrode, array)) > len(array) / 2,
    )
    if not declared_names:
        name = variables.require_single(candidates, "the channel names", "channel_names")
        return tuple(map(str, variables.arrays[name])) if name else ()
    for name in candidates:
        stored_names = tuple(variables.arrays[name])
        if stored_names != declared_names and set(stored_names) == set(declared_names):
            message = f"lists its channels in another order in {name}. Remove source.channel_names."
            raise ArrayLayoutError(message, "channel_names")
        if has_conflicting_sites(stored_names, declared_names):
            raise ArrayLayoutError(
                f"names other electrodes in {name} than source.channel_names does. Remove that setting, and "
                f"use {format_setting('source.rename', 'OLD=NEW')}.",
                "channel_names",
            )
    return declared_names


def _is_name_list(array: NDArray[Any]) -> bool:
    """Return whether ``array`` is a vector of distinct strings."""
    return array.dtype.kind == "U" and array.ndim == 1 and len(set(array)) == len(array)


def _resolve_axes(
    variables: Variables, variable: str, names: tuple[str, ...], settings: SourceSettings
) -> tuple[str, ...]:
    """Return ``settings.axes``, or else the only order that fits the channel names, labels and times."""
    shape = variables.arrays[variable].shape
    description = variables.format_shapes([variable])
    if settings.axes:
        # Axes of length 1 have been removed, which for a recording are those of a single channel or trial.
        for omitted_axes in ((), ("channels",) if len(names) < 2 else ("trials",), ("channels", "trials")):
            axes = tuple(axis for axis in settings.axes if axis not in omitted_axes)
            if len(axes) == len(shape):
                return axes
        message = f"has {len(shape)} axes in {description}, but source.axes lists {len(settings.axes)}."
        raise ArrayLayoutError(message, "axes")

    label_names = [name] if (name := variables.find_named(settings.label, variable)) else []
    label_names = label_names or variables.find_matching(
        LABEL_PATTERN, variable, lambda array: tuple(array.flat) != names
    )
    label_lengths = {len(array) for name in label_names if (array := variables.arrays[name]).ndim}
    time_lengths = {
        variables.arrays[name].shape[-1]
        for name in variables.find_matching(_TIME_PATTERN, variable, lambda array: array.ndim > 0)
    }
    lengths_by_axis = {"channels": {len(names)}, "trials": label_lengths, "samples": time_lengths}
    orders = list(permutations(_AXES[3 - len(shape) :]))
    for axis, lengths in lengths_by_axis.items():
        orders = [
            order for order in orders if axis in order and shape[order.index(axis)] in lengths
        ] or orders
    if len(orders) > 1 and len({order.index("trials") for order in orders if "trials" in order}) <= 1:
        orders = [order for order in orders if _has_long_time_axis(dict(zip(order, shape, strict=True)))]
    if len(orders) == 1:
        return orders[0]
    raise ArrayLayoutError(
        f"does not show which axis of {description} is which. List them in stored order, as in "
        f"{format_setting('source.axes', ','.join(_AXES[3 - len(shape) :]))}.",
        "axes",
    )


def _has_long_time_axis(lengths: dict[str, int]) -> bool:
    """Return whether there are so many more samples than channels that the two cannot be confused."""
    return lengths["samples"] >= max(_MIN_SAMPLES, _MIN_SAMPLES_PER_CHANNEL * lengths["channels"])


def _find_scalar(variables: Variables, pattern: str, variable: str) -> float | None:
    """Return the value of the numeric scalars that match ``pattern``, if they agree."""
    names = variables.find_matching(pattern, variable, lambda array: array.dtype.kind in "iuf")
    values = {float(value) for name in names for value in np.unique(variables.arrays[name])}
    return values.pop() if len(values) == 1 and np.isfinite(list(values)).all() else None


def _find_tmin(variables: Variables, variable: str, sfreq: float) -> float:
    """Return the stored start of a trial in seconds, or else 0."""
    if (tmin := _find_scalar(variables, "tmin|xmin", variable)) is not None:
        return tmin
    for name in variables.find_matching(_TIME_PATTERN, variable, lambda array: array.dtype.kind in "if"):
        times = variables.arrays[name].flat[:2]
        for seconds_per_unit in (1, 1e-3):
            # A time axis that does not start before 0 may count samples, or the time of day.
            if times[0] < 0 and isclose((times[-1] - times[0]) * seconds_per_unit * sfreq, 1, rel_tol=0.01):
                return float(times[0] * seconds_per_unit)
    return 0.0
