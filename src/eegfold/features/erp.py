"""Amplitudes and latencies of event-related potentials."""

import numpy as np
from numpy.typing import NDArray

from eegfold.epoching.grid import FloatArray
from eegfold.features.plan import FeaturePlan, TrialBatch

DEFAULT_ERP_WINDOWS = {"N170": (0.13, 0.2), "P300": (0.25, 0.5), "N400": (0.3, 0.5)}
"""The time window of each component, in seconds after the event."""


def compute_erp_features(batch: TrialBatch) -> FloatArray:
    """Compute each component's mean amplitude and peak latency, then the mean amplitude of each time bin.

    Each component gives its mean in µV and its peak latency in seconds. N170 spans 0.13–0.20 s, P300
    0.25–0.50 s and N400 0.30–0.50 s; ``features.erp_windows`` names others. With neither a baseline nor a
    high-pass filter, amplitudes are relative to the window's mean.

    Unless ``windows.length`` is given, each trial is one window, and long trials are cut to the shortest
    that lasts at least half the median. With several windows per trial there are no components.

    Parameters
    ----------
    batch : TrialBatch
        If its DC offset was not removed, amplitudes are relative to the mean of each window.

    Returns
    -------
    ndarray of shape (n_trials, n_channels, n_windows, 2 * n_components + n_bins)
        Amplitudes in µV, and latencies in seconds.
    """
    plan = batch.plan
    if plan.offset_removed:
        windows = plan.grid.view_windows(batch.trials)
    else:
        windows = plan.grid.view_windows(batch.centered)
        windows = windows - windows.mean(axis=-1, keepdims=True)
    times = plan.compute_times(plan.grid.length)
    component_features = []
    for name, interval in (plan.settings.erp_windows or {}).items():
        time_mask = make_time_mask(times, interval)
        amplitudes = windows[..., time_mask]
        latencies = times[time_mask][_find_peak_indices(amplitudes, name)]
        component_features += [amplitudes.mean(axis=-1)[..., None], latencies[..., None]]
    _, bin_starts = _make_time_bins(plan)
    bin_means = np.add.reduceat(windows, bin_starts, axis=-1) / np.diff(bin_starts, append=plan.grid.length)
    return np.concatenate([*component_features, bin_means], axis=-1)


def get_erp_measure_names(plan: FeaturePlan) -> list[str]:
    """Name the last axis of `compute_erp_features`.

    Parameters
    ----------
    plan : FeaturePlan

    Returns
    -------
    list of str
        Such as ``"P300-mean"``, ``"P300-latency"`` and ``"300ms"``.
    """
    names = []
    for component in plan.settings.erp_windows or {}:
        names += [f"{component}-mean", f"{component}-latency"]
    bin_times, _ = _make_time_bins(plan)
    # Adding 0 turns -0.0 into 0.0.
    return names + [f"{round(time * 1000, 2) + 0:g}ms" for time in bin_times]


def make_time_mask(times: FloatArray, interval: tuple[float, float]) -> NDArray[np.bool_]:
    """Mark the times in a closed interval, with a tolerance for floating-point error.

    Parameters
    ----------
    times : ndarray of shape (n_samples,)
    interval : (float, float)
        In seconds, like ``times``.

    Returns
    -------
    ndarray of shape (n_samples,), bool
    """
    return (times > interval[0] - 1e-9) & (times < interval[1] + 1e-9)


def _find_peak_indices(amplitudes: FloatArray, component: str) -> NDArray[np.intp]:
    """Find the minimum if ``component`` starts with N, the maximum if with P, else the largest magnitude."""
    if component.startswith(("N", "n")):
        return amplitudes.argmin(axis=-1)
    if component.startswith(("P", "p")):
        return amplitudes.argmax(axis=-1)
    return np.abs(amplitudes).argmax(axis=-1)


def _make_time_bins(plan: FeaturePlan) -> tuple[FloatArray, NDArray[np.intp]]:
    """Return each bin's nominal start time and first sample. A short remainder joins the last bin."""
    bin_seconds = plan.settings.erp_bin or 0.0
    n_bins = max(int(plan.grid.length / (bin_seconds * plan.sfreq) + 0.5), 1)
    offsets = np.arange(n_bins) * bin_seconds
    starts = np.floor(offsets * plan.sfreq + 0.5 + 1e-6).astype(np.intp)
    is_in_window = starts < plan.grid.length
    return (plan.tmin + offsets)[is_in_window], starts[is_in_window]
