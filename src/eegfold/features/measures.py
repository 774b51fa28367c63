"""The spectral and Hjorth feature sets.

Every ``compute_`` function takes a `TrialBatch` in µV, and returns an array of shape
(n_trials, n_channels, n_windows, n_measures).
"""

import re
from collections.abc import Sequence

import numpy as np

from eegfold.epoching.grid import FloatArray, WindowGrid
from eegfold.features.filterbank import compute_band_variance, compute_window_band_variance
from eegfold.features.plan import FeaturePlan, TrialBatch
from eegfold.utils.channels import find_standard_name
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

MIN_POWER = 1e-20
"""In µV². It replaces the zero power of a flat channel, so that logarithms and ratios stay finite."""


def compute_differential_entropy(batch: TrialBatch) -> FloatArray:
    """Compute ½ ln(2πe σ²) of each band-pass filtered window (Duan, Zhu and Lu 2013).

    The value is ½ ln(2πe · variance), with the variance in µV². Each trial is filtered on its own, with
    the values of ``mne.filter.filter_data``, so nothing enters from a neighbouring trial. The filter uses
    up to 1.65 s on either side of a window, for a band that starts at 1 Hz; see ``features.filter_scope``.

    Parameters
    ----------
    batch : TrialBatch

    Returns
    -------
    ndarray of shape (n_trials, n_channels, n_windows, n_bands)
        In nats.
    """
    plan = batch.plan
    compute_variance = compute_band_variance if plan.filters_trials else compute_window_band_variance
    variance = compute_variance(batch.centered, plan.sfreq, plan.bands, plan.grid)
    return 0.5 * _compute_log_power(2 * np.pi * np.e * variance)


def compute_band_psd(batch: TrialBatch) -> FloatArray:
    """Compute the mean Welch power spectral density over the bins of each band.

    The unit is dB re 1 µV²/Hz, or µV²/Hz if ``features.psd_scale`` is ``linear``.

    Parameters
    ----------
    batch : TrialBatch

    Returns
    -------
    ndarray of shape (n_trials, n_channels, n_windows, n_bands)
        In dB re 1 µV²/Hz, or in µV²/Hz if ``psd_scale`` is ``"linear"``.
    """
    bin_counts = batch.plan.welch.band_masks.sum(axis=0, dtype=np.float32)
    return scale_density(batch.band_sums[..., :-1] / bin_counts, batch.plan)


def scale_density(density: FloatArray, plan: FeaturePlan) -> FloatArray:
    """Convert a power spectral density to decibels in place, unless ``psd_scale`` is ``"linear"``."""
    if plan.settings.psd_scale != "linear":
        np.log10(np.maximum(density, MIN_POWER, out=density), out=density)
        density *= 10
    return density


def compute_relative_power(batch: TrialBatch) -> FloatArray:
    """Divide the Welch power of each band by the power in the union of all bands.

    Parameters
    ----------
    batch : TrialBatch

    Returns
    -------
    ndarray of shape (n_trials, n_channels, n_windows, n_bands)
        Fractions from 0 to 1.
    """
    return batch.band_sums[..., :-1] / np.maximum(batch.band_sums[..., -1:], MIN_POWER)


def compute_asymmetry(batch: TrialBatch) -> FloatArray:
    """Compute ln(right) − ln(left) of the Welch band power of each pair of homologous channels.

    The value is ln(right) − ln(left), for each pair of 10-05 electrodes such as ``F4-F3``.

    Parameters
    ----------
    batch : TrialBatch

    Returns
    -------
    ndarray of shape (n_trials, n_pairs, n_windows, n_bands)
    """
    left_indices, right_indices = np.transpose(_find_homologous_pairs(batch.plan.channels))
    log_power = _compute_log_power(batch.band_sums[..., :-1])
    return log_power[:, right_indices] - log_power[:, left_indices]


def get_pair_names(plan: FeaturePlan) -> list[str]:
    """Name the channel pairs of `compute_asymmetry`.

    Parameters
    ----------
    plan : FeaturePlan

    Returns
    -------
    list of str
        Such as ``"F4-F3"``.

    Raises
    ------
    InputError
        If the channels contain no pair.
    """
    channels = plan.channels
    return [f"{channels[right]}-{channels[left]}" for left, right in _find_homologous_pairs(channels)]


def compute_hjorth_parameters(batch: TrialBatch) -> FloatArray:
    """Compute the log activity, the mobility and the complexity of each window (Hjorth 1970).

    With dx the first difference within a window, activity is var(x), mobility is √(var(dx) / var(x)), and
    complexity is mobility(dx) / mobility(x).

    Parameters
    ----------
    batch : TrialBatch

    Returns
    -------
    ndarray of shape (n_trials, n_channels, n_windows, 3)
    """
    grid = batch.plan.grid
    # Drift within a trial would exhaust the precision of float32 sums of squares.
    samples = batch.centered.astype(np.float64)
    variance, first_difference_variance, second_difference_variance = (
        WindowGrid(grid.length - order, grid.step).compute_variance(np.diff(samples, order))
        for order in range(3)
    )
    mobility = np.sqrt(first_difference_variance / np.maximum(variance, MIN_POWER))
    complexity = np.sqrt(second_difference_variance * variance) / np.maximum(
        first_difference_variance, MIN_POWER
    )
    complexity[first_difference_variance <= MIN_POWER] = 0
    return np.stack([_compute_log_power(variance), mobility, complexity], axis=-1)


def _compute_log_power(power: FloatArray) -> FloatArray:
    """Compute the natural logarithm of ``power``, clipped below at ``MIN_POWER``."""
    return np.log(np.maximum(power, MIN_POWER))


def _find_homologous_pairs(channels: Sequence[str]) -> list[tuple[int, int]]:
    """Pair the index of each odd-numbered (left) 10-05 electrode with that of its right counterpart."""
    index_by_name = {find_standard_name(name) or "": index for index, name in enumerate(channels)}
    pairs = []
    for name, index in index_by_name.items():
        right_name = re.sub(r"\d*[13579](?=h?$)", lambda match: str(int(match[0]) + 1), name)
        if right_name != name and right_name in index_by_name:
            pairs.append((index, index_by_name[right_name]))
    if not pairs:
        raise InputError(
            "The feature set 'asymmetry' needs a left and right pair of 10-20 electrodes, such as F3 and F4, "
            f"but the channels are {format_list(channels)}. Choose other sets with "
            f"{format_option('features')}."
        )
    return pairs
