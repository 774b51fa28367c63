"""The event-related potential (ERP) of each class and their differences, from the signals of the windows."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from eegfold.config.features import WindowSettings
from eegfold.containers.windows import Windows, encode_groups, has_complete_column
from eegfold.epoching.grid import seconds_to_samples
from eegfold.model_selection.groups import GroupIndex

_MAX_SECONDS_AFTER_EVENT = 2.0
_MAX_TIME_POINTS = 640
_MIN_VARIANCE = 1e-30


class _RunningMean:
    """The element-wise mean and standard error of a sequence of arrays, ignoring NaN."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.n_arrays = 0
        self.counts, self._sums, self._squared_sums = np.zeros((3, *shape))

    def add_array(self, values: NDArray) -> None:
        """Add one array to the sequence."""
        is_valid = ~np.isnan(values)
        values = np.where(is_valid, values, 0)
        self.n_arrays += 1
        self.counts += is_valid
        self._sums += values
        self._squared_sums += values**2

    def compute_mean(self) -> NDArray[np.float64]:
        """Compute the mean, which is NaN for an element without values."""
        return self._sums / np.where(self.counts, self.counts, np.nan)

    def compute_standard_error(self) -> NDArray[np.float64]:
        """Compute the standard error of the mean, which is NaN for an element with fewer than two values."""
        squared_deviations = np.maximum(self._squared_sums - self._sums * self.compute_mean(), 0)
        denominator = np.where(self.counts > 1, self.counts * (self.counts - 1), np.nan)
        return np.sqrt(squared_deviations / denominator)


def find_erp_incompatibility(windows: Windows, settings: WindowSettings) -> str | None:
    """Find the reason why ERPs cannot be computed.

    Parameters
    ----------
    windows : Windows
    settings : WindowSettings
        The resolved window settings.

    Returns
    -------
    str or None
        The reason, as a clause without a final period; None if ERPs can be computed.
    """
    if windows.signals is None or windows.sfreq is None:
        return "the source has only features, and ERPs need the signals"
    if settings.kind == "continuous" or windows.offsets is None:
        return "the trials are not time-locked to events"
    if settings.tmin is None:
        return "previously loaded windows do not record the event onset; give the run the same tmin"
    return None


def compute_class_erps(windows: Windows, settings: WindowSettings) -> pd.DataFrame:
    """Compute the baseline-corrected ERP of each class, from ``tmin`` to at most 2 s after the event.

    With several subjects, the result is the grand average of the subjects' ERPs, and the standard error is
    over subjects. Otherwise it is over trials.

    Parameters
    ----------
    windows : Windows
        Windows for which :func:`find_erp_incompatibility` returns None.
    settings : WindowSettings
        The resolved window settings.

    Returns
    -------
    DataFrame
        One row per class, channel and time, decimated to at most 640 times. ``time`` is in seconds, and
        ``microvolts`` and ``standard_error`` are in µV. ``trials`` counts the trials of the class, ``unit``
        is ``"subject"`` or ``"trial"``, and ``units`` counts the averaged groups.
    """
    metadata, times = windows.rows, _make_times(windows, settings)
    has_several_subjects = (
        has_complete_column(metadata, "subject") and encode_groups(metadata, "subject").any()
    )
    identity = "subject" if has_several_subjects else "trial"
    grand_averages = _make_running_means(windows, times)
    n_trials: Counter[str] = Counter()
    for averages in _iterate_group_averages(windows, encode_groups(metadata, identity), times):
        for label, average in averages.items():
            grand_averages[label].add_array(average.compute_mean())
            n_trials[label] += average.n_arrays
    tables = []
    for label in filter(n_trials.get, metadata["label"].cat.categories):
        erp = grand_averages[label]
        table = _make_erp_table(
            windows.channels,
            times,
            microvolts=erp.compute_mean(),
            standard_error=erp.compute_standard_error(),
        )
        tables.append(table.assign(label=label, trials=n_trials[label], unit=identity, units=erp.n_arrays))
    return pd.concat(tables)


def compute_difference_waves(windows: Windows, settings: WindowSettings, groups: GroupIndex) -> pd.DataFrame:
    """Compute the ERP of each further class minus that of the first, with pointwise 95% CIs.

    The samples are the subjects or, within one subject, the groups to which the labels were assigned. The t
    interval is paired if most of them have both classes, and is otherwise Welch's.

    Parameters
    ----------
    windows, settings
        See :func:`compute_class_erps`.
    groups : GroupIndex
        That of ``windows``.

    Returns
    -------
    DataFrame
        One row per ``label``, ``channel`` and ``time``, with ``microvolts``, ``ci_low``, ``ci_high``, the
        ``reference`` class, ``paired``, and the ``unit`` and number (``units``) of the samples.
    """
    times = _make_times(windows, settings)
    identity = "subject" if groups.count_groups("subject") > 1 else groups.permuted_identity
    reference, *labels = windows.rows["label"].cat.categories
    erps, differences = _make_running_means(windows, times), _make_running_means(windows, times)
    for averages in _iterate_group_averages(windows, groups[identity], times):
        means = {label: average.compute_mean() for label, average in averages.items()}
        for label, mean in means.items():
            erps[label].add_array(mean)
            if label != reference and reference in means:
                differences[label].add_array(mean - means[reference])
    tables = []
    for label in labels:
        n_pairs = differences[label].n_arrays
        n_groups = erps[label].n_arrays + erps[reference].n_arrays - n_pairs
        paired = 2 * n_pairs > n_groups
        samples = [differences[label]] if paired else [erps[label], erps[reference]]
        wave = samples[0].compute_mean() - (0 if paired else samples[1].compute_mean())
        variances = np.array([sample.compute_standard_error() ** 2 for sample in samples])
        counts = np.array([sample.counts for sample in samples])
        # Satterthwaite's degrees of freedom, which are n - 1 for a single sample.
        variance = np.maximum(variances.sum(axis=0), _MIN_VARIANCE)
        inverse_degrees = np.sum((variances / variance) ** 2 / np.maximum(counts - 1, 1), axis=0)
        margin = stdtrit(1 / np.maximum(inverse_degrees, _MIN_VARIANCE), 0.975) * np.sqrt(variance)
        table = _make_erp_table(
            windows.channels, times, microvolts=wave, ci_low=wave - margin, ci_high=wave + margin
        )
        n_units = n_pairs if paired else n_groups
        tables.append(
            table.assign(label=label, reference=reference, paired=paired, unit=identity, units=n_units)
        )
    return pd.concat(tables)


def _make_times(windows: Windows, settings: WindowSettings) -> NDArray[np.float64]:
    """Make the time in seconds of each sample, from ``tmin`` to at most 2 s after the event."""
    signals, sfreq, offsets = windows.signals, windows.sfreq, windows.offsets
    assert signals is not None
    assert sfreq is not None
    assert offsets is not None
    first_sample = seconds_to_samples(settings.tmin or 0.0, sfreq)
    max_times = max(-first_sample, 0) + seconds_to_samples(_MAX_SECONDS_AFTER_EVENT, sfreq)
    return (first_sample + np.arange(min(offsets.max() + signals.shape[2], max_times))) / sfreq


def _make_running_means(windows: Windows, times: NDArray) -> defaultdict[str, _RunningMean]:
    """Make a dict that creates an empty (n_channels, n_times) mean for each class."""
    return defaultdict(lambda: _RunningMean((len(windows.channels), len(times))))


def _iterate_group_averages(
    windows: Windows, group_codes: NDArray[np.int64], times: NDArray
) -> Iterator[dict[str, _RunningMean]]:
    """Yield, for one group at a time, the average of the trials of each of its classes."""
    signals, offsets = windows.signals, windows.offsets
    assert signals is not None
    assert offsets is not None
    keys = windows.rows[["label", "trial"]].assign(group=group_codes).reset_index(drop=True)
    for _, group_keys in keys[offsets < len(times)].groupby("group"):
        averages = _make_running_means(windows, times)
        for indices in group_keys.groupby("trial").groups.values():
            trial = _reconstruct_trial(signals[indices], offsets[indices], times)
            averages[keys["label"].iloc[indices[0]]].add_array(trial)
        yield averages


def _reconstruct_trial(
    signals: NDArray[np.float32], offsets: NDArray[np.int64], times: NDArray
) -> NDArray[np.float64]:
    """Join the windows of one trial into an (n_channels, n_times) array, and subtract its pre-event mean.

    Samples that no retained window covers are NaN.
    """
    trial = np.full((signals.shape[1], len(times)), np.nan)
    for signal, offset in zip(signals, offsets, strict=True):
        trial[:, offset : offset + signal.shape[1]] = signal[:, : len(times) - offset]
    baseline = trial[:, (times < 0) & ~np.isnan(trial[0])]
    return trial - baseline.mean(axis=1, keepdims=True) if baseline.size else trial


def _make_erp_table(channels: tuple[str, ...], times: NDArray, **columns: NDArray) -> pd.DataFrame:
    """Make a table with one row per channel and decimated time, from (n_channels, n_times) ``columns``."""
    step = -(-len(times) // _MAX_TIME_POINTS)
    times = times[::step]
    return pd.DataFrame(
        {
            "channel": np.repeat(channels, len(times)),
            "time": np.tile(times, len(channels)),
            **{name: values[:, ::step].ravel().astype(np.float32) for name, values in columns.items()},
        }
    )
