"""Voltage units, and the check that amplitudes are plausible for EEG."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.recording import Recording
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

VOLTS_PER_MICROVOLT = 1e-6
MICROVOLTS_PER_UNIT = {"V": 1e6, "mV": 1e3, "uV": 1.0, "nV": 1e-3}

# In µV. The range includes low-amplitude filtered data and strong line noise, but not a wrong SI prefix.
_MIN_AMPLITUDE = 0.2
_MAX_AMPLITUDE = 3000.0


def select_amplitude_intervals(n_samples: int, sfreq: float) -> list[tuple[int, int]]:
    """Select the parts of a recording on which its amplitude is estimated.

    Parameters
    ----------
    n_samples : int
        The length of the recording.
    sfreq : float
        The sampling rate in Hz.

    Returns
    -------
    list of (int, int)
        The start and stop indices of up to three intervals of 2 s, at 20%, 50% and 80% of the recording.
    """
    length = min(max(int(2 * sfreq), 16), n_samples)
    starts = sorted({int((n_samples - length) * fraction) for fraction in (0.2, 0.5, 0.8)})
    return [(start, start + length) for start in starts]


def estimate_amplitude(segments: Iterable[NDArray[Any]]) -> float:
    """Estimate the typical amplitude as the median standard deviation over channels and segments.

    Parameters
    ----------
    segments : iterable of ndarray of shape (n_channels, n_samples)

    Returns
    -------
    float
        In the unit of ``segments``. NaN if every channel is flat or has non-finite samples.
    """
    stds: list[float] = []
    with np.errstate(invalid="ignore", over="ignore"):
        for segment in segments:
            offsets = segment[:, :1]
            values = (segment - offsets).std(axis=1, dtype=np.float64)
            # Below the lower bound, the variation is the rounding error of a constant channel.
            stds += values[(1e-6 * abs(offsets[:, 0]) < values) & (values < np.inf)].tolist()
    return float(np.median(stds)) if stds else np.nan


def check_units(
    recordings: Sequence[Recording], settings: SourceSettings
) -> tuple[list[Finding], list[ValidationIssue]]:
    """Check that the amplitude of every recording is plausible for EEG.

    Parameters
    ----------
    recordings : sequence of Recording
        One without an ``amplitude`` is loaded to estimate it.
    settings : SourceSettings

    Returns
    -------
    findings : list of Finding
        One serious finding if an amplitude is implausible although ``settings.unit`` is set.
    issues : list of ValidationIssue
        One issue if an amplitude is implausible and ``settings.unit`` is not set.
    """
    amplitudes = {recording.name: _measure_amplitude(recording) for recording in recordings}
    implausible = {
        name: amplitude
        for name, amplitude in amplitudes.items()
        if amplitude < _MIN_AMPLITUDE or amplitude > _MAX_AMPLITUDE
    }
    if not implausible:
        return [], []
    amplitude = next(iter(implausible.values()))
    problem = (
        f"{format_list(implausible, 3)}: the typical amplitude reads as {amplitude:.3g} µV, but EEG is "
        "about 1 to 100 µV."
    )
    if settings.unit:
        message = f"{problem} Check that {format_option('unit', settings.unit)} is correct."
        return [Finding("units", "serious", message, code="implausible_amplitude")], []
    example = format_option("unit", _suggest_unit(amplitude))
    message = f"{problem} Give the unit of the stored samples (V, mV, uV or nV), such as {example}."
    return [], [ValidationIssue("implausible_amplitude", message, settings=("source.unit",))]


def _suggest_unit(amplitude: float) -> str:
    """Suggest the unit of samples whose implausible ``amplitude`` was read as microvolts."""
    if amplitude < 1e-3:
        return "V"
    return "mV" if amplitude < 1 else "uV"


def _measure_amplitude(recording: Recording) -> float:
    """Return the amplitude in µV, loading the recording only if its reader did not estimate it."""
    if recording.amplitude is not None:
        return recording.amplitude
    if not recording.channels or not recording.sfreq > 0:
        return np.nan
    data = recording.load().data
    intervals = select_amplitude_intervals(data.shape[1], recording.sfreq)
    return estimate_amplitude(data[:, start:stop] for start, stop in intervals)
