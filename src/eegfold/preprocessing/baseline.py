"""Baseline correction of epochs."""

import numpy as np
from numpy.typing import NDArray

from eegfold.config.cleaning import CleaningSettings
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option, format_setting


def subtract_baseline[Sample: np.floating](
    epochs: NDArray[Sample], times: NDArray[np.floating], settings: CleaningSettings
) -> NDArray[Sample]:
    """Subtract the mean over the baseline interval from each channel of each epoch.

    Parameters
    ----------
    epochs : ndarray of shape (..., n_samples)
    times : ndarray of shape (n_samples,)
        In seconds relative to the event.
    settings : CleaningSettings
        Only ``baseline`` is used.

    Returns
    -------
    ndarray of shape (..., n_samples)
        ``epochs`` itself if the baseline is off, or is ``"pre-event"`` and no sample precedes the event.

    Raises
    ------
    InputError
        If an explicit baseline interval contains no sample.
    """
    if settings.baseline is None or isinstance(settings.baseline, str):
        is_baseline = (times < -1e-9) & (settings.baseline == "pre-event")
        if not is_baseline.any():
            return epochs
    else:
        start, stop = settings.baseline
        is_baseline = (times >= start - 1e-9) & (times <= stop + 1e-9)
        if not is_baseline.any():
            raise InputError(
                f"cleaning.baseline ({start:g} to {stop:g} s) contains no sample of the trials, which span "
                f"{times[0]:.3g} to {times[-1]:.3g} s. Start the trials earlier with "
                f"{format_option('tmin')}, or change the baseline with "
                f"{format_setting('cleaning.baseline', 'START,STOP')}."
            )
    return epochs - epochs[..., is_baseline].mean(axis=-1, keepdims=True)
