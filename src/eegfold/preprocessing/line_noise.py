"""The notch filters that remove line noise."""

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.quality import PreprocessingStep, RecordingQuality, SkippedStep
from eegfold.preprocessing.filters import Stopbands
from eegfold.preprocessing.spectra import LINE_FREQUENCIES, detect_line_frequencies

_MAX_HARMONIC = 6


def make_notch_stopbands(
    setting: str | float | tuple[float, ...],
    spectrum: NDArray[np.float64] | None,
    sfreq: float,
    quality: RecordingQuality,
) -> Stopbands:
    """Make stopbands at the line frequencies and their harmonics below the Nyquist frequency.

    Parameters
    ----------
    setting : "auto", float or tuple of float
        ``cleaning.line_noise``. Only ``rules_version`` 1 leaves it at ``"auto"``.
    spectrum : ndarray of shape (n_channels, n_frequencies) or None
        ``"auto"`` detects the line frequency in it. Without one, both 50 and 60 Hz are removed.
    sfreq : float
        The sampling rate of the recording in Hz.
    quality : RecordingQuality
        It receives the steps, or the reason why there are none.

    Returns
    -------
    sequence of (float, float)
    """
    candidates: tuple[float, ...]
    if isinstance(setting, str):
        candidates = LINE_FREQUENCIES if spectrum is None else tuple(detect_line_frequencies(spectrum))
    else:
        candidates = setting if isinstance(setting, tuple) else (setting,)
    frequencies = [frequency for frequency in candidates if frequency < sfreq / 2]
    if candidates and not frequencies:
        quality.skipped_steps.append(
            SkippedStep(code="line_noise", reason="above_nyquist", parameters={"frequency_hz": candidates[0]})
        )
    quality.steps += [
        PreprocessingStep(code="line_noise", parameters={"frequency_hz": hz}) for hz in frequencies
    ]
    harmonics = [order * frequency for frequency in frequencies for order in range(1, _MAX_HARMONIC + 1)]
    return [(harmonic - 0.5, harmonic + 0.5) for harmonic in harmonics if harmonic < sfreq / 2]
