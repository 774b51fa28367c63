"""Sliding windows, measured in samples."""

from dataclasses import dataclass
from math import floor

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

FloatArray = NDArray[np.floating]

MIN_WINDOW_SAMPLES = 4


def seconds_to_samples(seconds: float, sfreq: float) -> int:
    """Convert a time to the nearest number of samples.

    Parameters
    ----------
    seconds : float
    sfreq : float
        The sampling rate in Hz.

    Returns
    -------
    int
        Halves are rounded up, even if floating-point error has made them slightly smaller.
    """
    return floor(seconds * sfreq + 0.5 + 1e-6)


@dataclass(frozen=True)
class WindowGrid:
    """Regularly spaced windows, the first of which starts at sample 0.

    Attributes
    ----------
    length : int
        The number of samples in a window.
    step : int
        The number of samples from the start of one window to the start of the next.
    """

    length: int
    step: int

    def count_windows(self, n_samples: int) -> int:
        """Count the whole windows in ``n_samples`` samples."""
        return max((n_samples - self.length) // self.step + 1, 0)

    def view_windows(self, data: FloatArray) -> FloatArray:
        """View ``data`` of shape (..., n_samples) as (..., n_windows, length), without copying it."""
        if self.step == self.length:  # A reshape has far less overhead than sliding_window_view.
            n_windows = self.count_windows(data.shape[-1])
            return data[..., : n_windows * self.length].reshape(*data.shape[:-1], n_windows, self.length)
        return sliding_window_view(data, self.length, axis=-1)[..., :: self.step, :]

    def compute_variance(self, data: FloatArray) -> FloatArray:
        """Compute the variance of each window as E[x²] − E[x]², which is accurate only for a small mean.

        Parameters
        ----------
        data : ndarray of shape (..., n_samples)

        Returns
        -------
        ndarray of shape (..., n_windows)
        """
        windows = self.view_windows(data)
        mean = np.vecdot(windows, np.ones(self.length, data.dtype)) / self.length
        return np.maximum(np.vecdot(windows, windows) / self.length - mean**2, 0)
