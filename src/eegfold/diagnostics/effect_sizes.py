"""Where the classes differ. An artifact's effect peaks at its source; a cortical one only spreads there."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import Windows, encode_groups, has_complete_column
from eegfold.diagnostics.control_inputs import (
    encode_comparison_groups,
    get_feature_channels,
    get_measure_names,
)
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import make_row_chunks

type SignalMeasure = Callable[[NDArray[np.float32]], NDArray[np.floating]]
"""Maps (n_windows, n_channels, n_samples) to (n_windows, n_channels, n_measures)."""

_N_WAVEFORM_BINS = 16
_MIN_POWER = 1e-12


def measure_waveform(signals: NDArray[np.float32]) -> NDArray[np.floating]:
    """Average each centred window in up to 16 bins."""
    centered = signals - signals.mean(axis=2, keepdims=True)
    bins = np.array_split(centered, min(_N_WAVEFORM_BINS, signals.shape[2]), axis=2)
    return np.stack([samples.mean(axis=2) for samples in bins], axis=2)


def measure_power(signals: NDArray[np.float32]) -> NDArray[np.floating]:
    """Compute the log variance of each window, which the low frequencies dominate."""
    return np.log(signals.var(axis=2, keepdims=True) + _MIN_POWER)


def measure_high_frequency_power(signals: NDArray[np.float32]) -> NDArray[np.floating]:
    """Compute the log variance of each window's second difference, which the high frequencies dominate."""
    return measure_power(np.diff(signals, n=2, axis=2))


def compute_feature_effects(windows: Windows) -> pd.DataFrame:
    """Estimate how much the class means of each feature differ.

    Parameters
    ----------
    windows : Windows

    Returns
    -------
    DataFrame
        One row per feature: ``channel``, ``measure``, ``effect`` (the variance between the class means,
        less what noise contributes) and ``noise`` (the variance between trials of one class).
    """
    effects, noise = _decompose_variance(windows.features, windows.rows)
    channels, measures = get_feature_channels(windows).to_numpy(), get_measure_names(windows).to_numpy()
    return pd.DataFrame({"channel": channels, "measure": measures, "effect": effects, "noise": noise})


def compute_signal_effects(windows: Windows, measure_signals: SignalMeasure) -> pd.DataFrame:
    """Estimate how much the class means of a measure of each signal differ.

    Parameters
    ----------
    windows : Windows
        With signals.
    measure_signals : callable

    Returns
    -------
    DataFrame
        As from `compute_feature_effects`.
    """
    assert windows.signals is not None
    chunks = make_row_chunks(len(windows), windows.signals[0].size)
    values = np.concatenate([measure_signals(np.asarray(windows.signals[chunk])) for chunk in chunks])
    effects, noise = _decompose_variance(values.reshape(len(values), -1), windows.rows)
    n_channels, n_measures = len(windows.channels), values.shape[-1]
    channels, measures = np.repeat(windows.channels, n_measures), np.tile(np.arange(n_measures), n_channels)
    return pd.DataFrame({"channel": channels, "measure": measures, "effect": effects, "noise": noise})


def compare_channel_effects(suspect: pd.DataFrame, others: pd.DataFrame) -> tuple[float, float]:
    """Compare the strongest suspect channel with the other channels, over the measures that they share.

    Each measure has one scale for all channels, so that a noisy channel's effect is not discounted.

    Parameters
    ----------
    suspect, others : DataFrame
        From `compute_feature_effects` or `compute_signal_effects`.

    Returns
    -------
    peak_ratio, median_ratio : float
        The ratios of its squared effect to that of the strongest and of the median other channel. They are
        infinite if those have no effect, or if there is no channel to compare with.
    """
    others = others[others["measure"].isin(suspect["measure"]) & (others["channel"] != "")]
    if others.empty:
        return np.inf, np.inf
    scales = others.groupby("measure")["noise"].median()

    def sum_by_channel(effects: pd.DataFrame) -> pd.Series:
        scaled = effects["effect"] / effects["measure"].map(scales.where(scales > 0))
        return scaled.groupby(effects["channel"]).sum().clip(lower=0)

    peak, other_effects = sum_by_channel(suspect).max(), sum_by_channel(others)
    peak_ratio, median_ratio = (
        peak / value if value > 0 else np.inf for value in (other_effects.max(), other_effects.median())
    )
    return peak_ratio, median_ratio


def _decompose_variance(
    values: NDArray[np.floating], metadata: pd.DataFrame
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Split the variance of each column's trial means, within subjects, into class effect and noise."""
    groups, labels = encode_comparison_groups(metadata), metadata["label"].cat.codes.to_numpy()
    table = pd.DataFrame(values, copy=False)
    if has_complete_column(metadata, "trial"):
        trials = encode_groups(metadata, "trial")
        first_indices = find_first_indices(trials)
        table, groups, labels = table.groupby(trials).mean(), groups[first_indices], labels[first_indices]
    table = table.astype(float)
    centered = table - table.groupby(groups).transform("mean")
    n_groups, cells = len(np.unique(groups)), combine_codes([groups, labels])
    n_contrasts = int(cells.max()) + 1 - n_groups
    if len(table) < 2 * (cells.max() + 1):
        # With one trial per subject and class, only an effect that the subjects share can be estimated.
        cells, n_contrasts = labels, len(np.unique(labels)) - 1
    cell_means = centered.groupby(cells).transform("mean")
    noise = ((centered - cell_means) ** 2).sum().to_numpy() / max(len(table) - n_groups - n_contrasts, 1)
    return ((cell_means**2).sum().to_numpy() - n_contrasts * noise) / len(table), noise
