"""The bands, times and scalp patterns of the class differences in the views of the model ``auto``.

A pattern is the covariance of a view with the class. That is the forward model of the best linear decoder
(Haufe et al. 2014), and unlike a decoder's weights it does not show the noise that the decoder cancels.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.segments import View
from eegfold.evaluation.plan import Evaluation
from eegfold.features.views.segments import make_view_layout
from eegfold.features.views.signals import format_band
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import center_groups, make_row_chunks
from eegfold.utils.symmetric import unpack_symmetric

type _Pattern = tuple[str, NDArray]
"""Where in time or frequency the difference is largest, and its value at each channel."""

_MAX_CONTRASTS = 4
_PEAK_CONTEXT_HZ = 4.0
_MIN_FLICKER_HZ = 5.0
_DECIBELS_PER_NEPER = 10 / np.log(10)
_UNITS = {"evoked": "µV", "induced": "dB", "steady-state": "dB", "connectivity": "coupling"}


class PatternFinder:
    """Computes the class differences in the views of an evaluation whose model decodes signals.

    Parameters
    ----------
    evaluation : Evaluation
    """

    def __init__(self, evaluation: Evaluation) -> None:
        self._windows, groups = evaluation.task.windows, evaluation.task.groups
        segments, study = evaluation.job.windows.segments, evaluation.job.pipeline.study
        assert segments is not None
        self._segments, self._layout = segments, make_view_layout(self._windows, study)
        self._tmin = study.windows.tmin or 0.0
        rows = find_first_indices(segments.indices)
        classes = list(self._windows.rows["label"].cat.categories)
        if groups.targets is not None:
            self._names, targets = [f"1 SD more {evaluation.task.name}"], groups.targets[rows, None].copy()
            targets /= targets.std() or 1
        elif len(classes) == 2:
            self._names, targets = [f"{classes[1]} − {classes[0]}"], groups.labels[rows, None].astype(float)
        else:
            self._names, targets = (
                [f"{name} − others" for name in classes],
                np.eye(len(classes))[groups.labels[rows]],
            )
        # Differences are taken within subjects, unless the label is a subject's.
        is_between = groups.get_coarsest_label_level() in ("dataset", "subject")
        strata = np.zeros(len(rows), np.int64) if is_between else combine_codes([groups["subject"][rows]])
        center_groups(targets, strata)
        self._targets = targets
        units = groups[evaluation.protocol_splits.independent_groups[0]][rows]
        is_first_half = np.random.default_rng(0).permutation(units.max() + 1)[units, None] % 2 == 0
        weights = np.stack([self._targets * is_first_half, self._targets * ~is_first_half]).mT.astype(
            np.float32
        )
        weights /= np.maximum(np.square(self._targets).sum(axis=0), 1e-12)[:, None]
        # Two independent halves, whose product estimates a squared difference without the noise's bias.
        self._halves = np.zeros((*weights.shape[:2], segments.values.shape[1]), np.float32)
        mean = np.asarray(segments.values[:: -(-len(rows) // 1000)]).mean(axis=0)
        for chunk in make_row_chunks(len(segments.values), segments.values.shape[1], min_rows=64):
            self._halves += weights[..., chunk] @ (segments.values[chunk] - mean)

    def is_narrow_band(self, view: View) -> bool:
        """Return whether most of the class difference in ``view`` lies in isolated frequency bins."""
        from scipy.ndimage import median_filter

        frequencies, (first, second) = self._compute_spectra(view)
        if len(frequencies) < 2:
            return False
        energies = (first * second).sum(axis=1)
        size = max(int(_PEAK_CONTEXT_HZ / (frequencies[1] - frequencies[0])) | 1, 7)
        peaks = energies - median_filter(energies, (1, size), mode="reflect")
        # Only each contrast's highest peaks count, since noise is made of peaks too.
        is_peak = (energies > energies.max(axis=1, keepdims=True) / 4) & (frequencies >= _MIN_FLICKER_HZ)
        is_isolated = peaks > 0.8 * energies
        return bool(0 < energies.sum() < 2 * peaks[is_peak & is_isolated].sum())

    def describe_family(self, family: str, view: View) -> pd.DataFrame:
        """Tabulate the patterns of a family, for the contrasts that differ most in its leading ``view``.

        Returns
        -------
        DataFrame
            With the columns ``family``, ``contrast``, ``location``, ``unit``, ``channel`` and ``value``.
        """
        first, second = self._halves[..., view.columns]
        indices = np.sort(np.argsort(-(first * second).sum(axis=1))[:_MAX_CONTRASTS])
        find_pattern = {
            "evoked": self._find_evoked_pattern,
            "induced": self._find_induced_pattern,
            "steady-state": self._find_flicker_pattern,
            "connectivity": self._find_coupling_pattern,
        }[family]
        tables = []
        for index in indices:
            location, values = find_pattern(view, index)
            fields = {
                "family": family,
                "contrast": self._names[index],
                "location": location,
                "unit": _UNITS[family],
            }
            channels = self._windows.channels or [str(number + 1) for number in range(len(values))]
            tables.append(pd.DataFrame(fields | {"channel": channels, "value": values.astype(float)}))
        return pd.concat(tables)

    def _get_difference(self, view: View, index: int) -> NDArray:
        """Return one contrast's difference in ``view``."""
        return self._halves[:, index, view.columns].sum(axis=0)

    def _compute_spectra(self, view: View) -> tuple[NDArray, NDArray]:
        """Return frequencies, and both halves' differences as (2, n_contrasts, n_channels, n_frequencies)."""
        from scipy.fft import dct

        assert view.band is not None
        halves = self._halves[..., view.columns].reshape(2, len(self._names), view.n_channels or 1, -1)
        if view.kind == "spectrum":
            bins = self._layout.frequencies[self._layout.find_bins(view.band)]
            return self._layout.merge_fine_bins(bins), halves
        assert view.seconds is not None
        frequencies = (int(2 * view.band[0] * view.seconds) + np.arange(halves.shape[-1])) / (
            2 * view.seconds
        )
        return frequencies, dct(halves, norm="ortho") if view.kind == "waveform" else halves

    def _find_evoked_pattern(self, view: View, index: int) -> _Pattern:
        """Locate the largest difference in the waveform, and measure it in the signals."""
        if view.kind != "waveform":
            view = next(item for item in self._segments.views if item.kind == "waveform")
        assert view.seconds is not None
        energies = np.square(self._get_difference(view, index).reshape(view.n_channels, -1)).sum(axis=0)
        peak, is_low = energies.argmax(), energies < energies.max() / 2
        start = np.flatnonzero(is_low[:peak]).max(initial=-1) + 1
        stop = peak + np.flatnonzero(is_low[peak:]).min(initial=len(energies) - peak)
        start_time, stop_time = np.array([start, stop]) * view.seconds / len(energies)
        offsets = np.zeros(len(self._windows)) if self._windows.offsets is None else self._windows.offsets
        amplitudes, is_covered = [], []
        for chunk, signals in self._iterate_signals():
            times = (offsets[chunk, None] + np.arange(signals.shape[2])) / self._layout.sfreq
            masks = ((times >= start_time) & (times < stop_time)).astype(np.float32)
            amplitudes.append(np.matvec(signals, masks) / np.maximum(masks.sum(axis=1, keepdims=True), 1))
            is_covered.append(masks.any(axis=1))
        location = f"{self._tmin + start_time:.2f} to {self._tmin + stop_time:.2f} s"
        return location, self._regress_windows(np.concatenate(amplitudes), index, np.concatenate(is_covered))

    def _find_induced_pattern(self, view: View, index: int) -> _Pattern:
        """Locate the band whose power differs most, within the band of ``view``."""
        assert view.band is not None
        power_view = next(item for item in self._segments.views if item.kind == "power")
        differences = self._get_difference(power_view, index).reshape(power_view.n_channels, -1)
        first, second = self._halves[:, index, power_view.columns].reshape(2, *differences.shape)
        is_within = [view.band[0] <= low < view.band[1] for low, _ in self._layout.bands]
        band_index = np.where(is_within, (first * second).sum(axis=0), -np.inf).argmax()
        return format_band(self._layout.bands[band_index]), _DECIBELS_PER_NEPER * differences[:, band_index]

    def _find_flicker_pattern(self, view: View, index: int) -> _Pattern:
        """Locate the frequency that differs most, and measure its power in the signals."""
        frequencies, halves = self._compute_spectra(view)
        differences = halves[:, index].sum(axis=0)
        sizes = np.square(differences).sum(axis=0)
        frequency = frequencies[np.where(frequencies >= _MIN_FLICKER_HZ, sizes, -np.inf).argmax()]
        powers = []
        for _, signals in self._iterate_signals():
            phases = 2 * np.pi * frequency * np.arange(signals.shape[2]) / self._layout.sfreq
            basis = np.hanning(len(phases)) * np.array([np.cos(phases), np.sin(phases)])
            powers.append(np.square(signals @ basis.T.astype(np.float32)).sum(axis=2))
        decibels = 10 * np.log10(np.concatenate(powers) + 1e-12)
        return f"{frequency:.3g} Hz", self._regress_windows(decibels, index, np.ones(len(decibels), bool))

    def _find_coupling_pattern(self, view: View, index: int) -> _Pattern:
        """Locate the pair of channels whose coupling differs most, and sum the differences by channel."""
        assert view.band is not None
        differences, band, size = self._get_difference(view, index), view.band, view.n_channels
        if view.kind == "lagged":
            by_band = differences.reshape(len(self._layout.coupling_bands), -1)
            band_index = np.abs(by_band).max(axis=1).argmax()
            matrix, band = np.zeros((size, size)), self._layout.coupling_bands[band_index]
            matrix[np.triu_indices(size, 1)] = by_band[band_index]
            matrix += matrix.T
        else:
            matrix = unpack_symmetric(differences, size) * (1 - np.eye(size))
        pair = np.unravel_index(np.abs(matrix).argmax(), matrix.shape)
        names = [self._windows.channels[item] if self._windows.channels else str(item + 1) for item in pair]
        return f"{format_band(band)}, {' with '.join(names)}", np.linalg.norm(matrix, axis=1)

    def _iterate_signals(self) -> Iterator[tuple[slice, NDArray]]:
        """Yield chunks of windows, each without its mean over time."""
        signals = self._windows.signals
        assert signals is not None
        for chunk in make_row_chunks(len(signals), signals[0].size, min_rows=16):
            yield chunk, signals[chunk] - signals[chunk].mean(axis=2, keepdims=True)

    def _regress_windows(self, values: NDArray, index: int, is_used: NDArray[np.bool_]) -> NDArray:
        """Compute one contrast's difference in ``values``, of shape (n_windows, n_channels)."""
        targets = self._targets[self._segments.indices[is_used], index]
        targets = targets - targets.mean()
        return targets @ values[is_used] / max(targets @ targets, 1e-12)
