"""The channels and signals that contain mostly artifacts, on which the audit runs its controls."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eegfold.containers.recording import Signal
from eegfold.preprocessing.bad_channels import MIN_CHANNELS
from eegfold.preprocessing.filters import ANTI_ALIASING_RATIO, filter_signal
from eegfold.preprocessing.spectra import LINE_FREQUENCIES
from eegfold.utils.channels import is_bipolar_montage

PERIOCULAR_CHANNELS = ("Fp1", "Fp2", "Fpz", "AF7", "AF8", "F7", "F8", "F9", "F10", "AF9", "AF10")
MUSCLE_CHANNELS = (
    *("T7", "T8", "F7", "F8", "Fp1", "Fp2", "TP9", "TP10", "AF7", "AF8", "FT7", "FT8", "TP7", "TP8"),
    *("T9", "T10", "FT9", "FT10", "F9", "F10", "Fpz", "M1", "M2", "A1", "A2"),
)
"""The sites above the temporal and frontal muscles, in order of preference."""
MUSCLE_HIGHPASS = 20.0
"""In Hz. Most of the power of scalp EMG lies above it."""

_MUSCLE_BANDS = ((20.0, 28.0), (30.0, 38.0), (38.0, 47.0), (52.0, 57.0), (63.0, 95.0))
"""They avoid both line frequencies."""
_MAX_CONTROL_CHANNELS = 6


def is_at_sites(channel: str, sites: Sequence[str]) -> bool:
    """Return whether ``channel``, or both electrodes of a pair such as ``Fp1-F7``, is among ``sites``."""
    return set(channel.split("-")) <= set(sites)


def select_muscle_channels(channels: Sequence[str]) -> list[int]:
    """Select the indices of up to six ``channels`` that lie above a muscle."""
    indices = [index for index, name in enumerate(channels) if is_at_sites(name, MUSCLE_CHANNELS)]
    indices.sort(key=lambda index: MUSCLE_CHANNELS.index(channels[index].split("-")[0]))
    return indices[:_MAX_CONTROL_CHANNELS]


def select_removed_channels(channels: Sequence[str]) -> list[int]:
    """Select the indices of the ``channels`` at which the removed artifacts are kept for the audit."""
    evenly_spaced = np.linspace(0, len(channels) - 1, _MAX_CONTROL_CHANNELS).astype(int)
    return select_muscle_channels(channels) or np.unique(evenly_spaced).tolist()


def select_muscle_bands(sfreq: float) -> dict[str, tuple[float, float]]:
    """Select the bands of the muscle control that data at ``sfreq`` Hz contains, by name."""
    max_frequency = ANTI_ALIASING_RATIO * sfreq / 2
    return {f"{low:g}-{high:g}Hz": (low, high) for low, high in _MUSCLE_BANDS if high <= max_frequency}


def make_muscle_signal(raw_signal: Signal, sfreq: float) -> Signal:
    """Keep the high frequencies of the channels above a muscle, including those above the low-pass cutoff.

    Parameters
    ----------
    raw_signal : Signal
        Before cleaning.
    sfreq : float
        The output sampling rate in Hz.

    Returns
    -------
    Signal
        The channels of `select_muscle_channels`, without line noise.
    """
    indices = select_muscle_channels(raw_signal.channels)
    data = raw_signal.data[indices]
    if len(raw_signal.channels) >= MIN_CHANNELS and not is_bipolar_montage(raw_signal.channels):
        data -= raw_signal.data.mean(axis=0)
    channels = tuple(raw_signal.channels[index] for index in indices)
    selected = replace(raw_signal, data=data, channels=channels, positions=None, eog=None)
    stopbands = [(frequency - 0.5, frequency + 0.5) for frequency in LINE_FREQUENCIES]
    lowpass = min(_MUSCLE_BANDS[-1][1], ANTI_ALIASING_RATIO * min(sfreq, raw_signal.sfreq) / 2)
    return filter_signal(selected, MUSCLE_HIGHPASS, lowpass, stopbands, sfreq)
