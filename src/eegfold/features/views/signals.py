"""The views of signals: waveforms, band power, fine spectra, covariances and lagged coupling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.segments import Scaling, View
from eegfold.utils.symmetric import compose_symmetric, pack_symmetric

type Band = tuple[float, float]
type _ViewGroup = tuple[NDArray, list[partial[View]]]

BANDS: tuple[Band, ...] = ((1, 4), (4, 8), (8, 13), (13, 20), (20, 30), (30, 45), (45, 100))
SENSORIMOTOR_BAND: Band = (8, 30)
_COUPLING_BANDS: tuple[Band, ...] = ((4, 8), (8, 13), (13, 30), (30, 45))
_MAX_DEFAULT_HZ = 50.0
"""Activity above 45 Hz is mostly muscle and mains, so it is used only if the low-pass is set above this."""
_FINE_BAND: Band = (4, 45)
_FINE_RESOLUTION_HZ = 0.2
"""Finer frequency bins are averaged, as a flicker is rarely stable to less."""
_SHRINKAGE = 0.1
_LIGHT_SHRINKAGE = 0.003
_TAPER_SECONDS = 0.1
_WAVEFORM_HZ, _SLOW_WAVEFORM_HZ = 20.0, 4.0
_MAX_WAVEFORM_SECONDS, _MAX_SLOW_SECONDS = 1.0, 4.0
_MAX_BRIEF_SECONDS = 2.0
"""A segment up to this duration is an ERP epoch, whose whole waveform is used."""
_MAX_PHASE_COLUMNS = 4096
_WAVEFORM_LIMIT = 3 * 1.4826
"""Waveforms saturate at three robust standard deviations of their segment."""
_MIN_POWER = 1e-12


@dataclass(frozen=True)
class ViewLayout:
    """What determines the views of a study, apart from the channels.

    Attributes
    ----------
    sfreq : float
    n_samples : int
        The length of a segment.
    lowpass : float
        The cleaning's low-pass cutoff in Hz; 0 if there is none.
    is_time_locked : bool
        Whether the first segment of a trial starts at a fixed time from an event.
    """

    sfreq: float
    n_samples: int
    lowpass: float
    is_time_locked: bool

    @property
    def seconds(self) -> float:
        """The duration of a segment."""
        return self.n_samples / self.sfreq

    @cached_property
    def frequencies(self) -> NDArray[np.float64]:
        """The frequencies of a segment's Fourier transform."""
        return np.fft.rfftfreq(self.n_samples, 1 / self.sfreq)

    @cached_property
    def bands(self) -> list[Band]:
        """The parts of ``BANDS`` that the data contains; never empty."""
        candidates = BANDS if self.lowpass > _MAX_DEFAULT_HZ else BANDS[:-1]
        return self.clip_bands(*candidates) or [(float(self.frequencies[1]), self.sfreq)]

    def clip_bands(self, *bands: Band) -> list[Band]:
        """Limit ``bands`` to the passband, and omit those without a frequency bin."""
        limit = min(self.lowpass or self.sfreq, self.sfreq / 2)
        clipped = [(float(low), float(min(high, limit))) for low, high in bands]
        return [band for band in clipped if len(self.frequencies[self.find_bins(band)])]

    def find_bins(self, band: Band) -> slice:
        """Return the frequency bins in the half-open ``band``."""
        return slice(*np.searchsorted(self.frequencies, np.array(band) - 1e-9))

    @cached_property
    def fine_bands(self) -> list[Band]:
        """The adjacent bands that the views of kind ``spectrum`` cover."""
        return [band for band in self.bands if band[0] >= _FINE_BAND[0]]

    @cached_property
    def coupling_bands(self) -> list[Band]:
        """The bands of the view of kind ``lagged``, in the order of its columns."""
        return self.clip_bands(*_COUPLING_BANDS)

    def merge_fine_bins(self, values: NDArray) -> NDArray:
        """Average adjacent bins along the last axis, down to the resolution of the fine spectrum."""
        n_bins = values.shape[-1]
        n_merged = min(max(ceil(_FINE_RESOLUTION_HZ * self.seconds - 0.25), 1), n_bins)
        return np.asarray(
            sum(values[..., index : n_bins - n_bins % n_merged : n_merged] for index in range(n_merged))
            / n_merged
        )


def compute_signal_views(
    signals: NDArray[np.float32], masks: NDArray[np.float32], is_first: NDArray[np.bool_], layout: ViewLayout
) -> tuple[NDArray[np.float32], tuple[View, ...]]:
    """Compute every view of a batch of segments. No segment affects another.

    Parameters
    ----------
    signals : ndarray of shape (n_segments, n_channels, n_samples)
        Zero where a window was rejected. It is overwritten.
    masks : ndarray of shape (n_segments, n_samples)
        1 for the samples that are present, else 0.
    is_first : ndarray of shape (n_segments,)
        Whether a segment starts its trial. The time-locked views of the others are 0.
    layout : ViewLayout

    Returns
    -------
    values : ndarray of shape (n_segments, n_columns), float32
    views : tuple of View
    """
    for _ in range(2):  # The second pass removes the rounding error of a large offset.
        signals -= signals.sum(axis=-1, keepdims=True) / masks.sum(axis=-1)[:, None, None]
        signals *= masks[:, None]
    spectra = _compute_spectra(signals, masks, layout)
    groups = [*_compute_power_views(spectra, layout), *_compute_band_views(spectra, layout)]
    if signals.shape[1] > 1:
        groups += _compute_spatial_views(spectra, layout)
    if layout.is_time_locked:
        for values, factories in _compute_time_locked_views(signals, masks, layout):
            groups.append((values * is_first[:, None, None], factories))
    columns, views, start = [], [], 0
    for values, factories in groups:
        columns.append(values.reshape(len(signals), -1))
        stop = start + columns[-1].shape[1]
        views += [factory(start=start, stop=stop) for factory in factories if stop > start]
        start = stop
    return np.concatenate(columns, axis=1, dtype=np.float32), tuple(views)


def format_band(band: Band) -> str:
    """Format a band as ``"8–13 Hz"``."""
    return f"{band[0]:.3g}–{band[1]:.3g} Hz"


def _compute_spectra(signals: NDArray, masks: NDArray, layout: ViewLayout) -> NDArray[np.complex64]:
    """Compute the Fourier transforms, with a short taper at the ends and around every gap."""
    from scipy.fft import rfft
    from scipy.ndimage import uniform_filter1d

    taper_size = int(min(_TAPER_SECONDS, layout.seconds / 8) * layout.sfreq) | 1
    tapers = np.maximum(2 * uniform_filter1d(masks, taper_size, mode="constant") - 1, 0) * masks
    tapers /= np.sqrt(np.maximum(np.square(tapers).sum(axis=-1, keepdims=True), _MIN_POWER))
    return rfft(signals * tapers[:, None])


def _compute_power_views(spectra: NDArray, layout: ViewLayout) -> Iterator[_ViewGroup]:
    """Yield the log band power, and that relative to the other bands and to the other channels."""
    bands = layout.bands
    powers = np.stack(
        [_square(spectra[..., layout.find_bins(band)]).mean(axis=-1) for band in bands], axis=-1
    )
    # The floor is relative, so that a flat channel is no outlier by orders of magnitude.
    powers = np.log(powers + 1e-4 * powers.mean(axis=1, keepdims=True) + _MIN_POWER)
    n_channels, full_band = spectra.shape[1], (bands[0][0], bands[-1][1])
    make_view = partial(View, kind="power", scaling="robust", n_channels=n_channels, band=full_band)
    yield (
        powers,
        [partial(make_view, "band power"), partial(make_view, "strongest band powers", is_sparse=True)],
    )
    if len(bands) > 1:
        yield powers - powers.mean(axis=2, keepdims=True), [partial(make_view, "relative band power")]
    if n_channels > 1:
        topographies = powers - powers.mean(axis=1, keepdims=True)
        yield topographies, [partial(make_view, "power topography")]
        low, high = SENSORIMOTOR_BAND
        indices = [index for index, band in enumerate(bands) if low <= band[0] < high]
        name = f"power topography, {format_band(SENSORIMOTOR_BAND)}"
        yield topographies[..., indices], [partial(make_view, name, band=SENSORIMOTOR_BAND)]


def _compute_band_views(spectra: NDArray, layout: ViewLayout) -> Iterator[_ViewGroup]:
    """Yield the matrix logarithm of each band's covariance, and the spatially whitened fine spectrum.

    The whitened power of a frequency bin, summed over channels, is that along the best spatial filter for the
    bin, as in canonical correlation analysis.
    """
    n_channels = spectra.shape[1]
    whitened_powers = []
    for band in layout.bands:
        coefficients = spectra[..., layout.find_bins(band)]
        covariances = _Covariances(coefficients)
        if n_channels > 1:
            logarithms = covariances.apply_function(np.log, _SHRINKAGE)
            view = partial(
                View, f"covariance, {format_band(band)}", "covariance", n_channels=n_channels, band=band
            )
            yield pack_symmetric(logarithms), [view]
        if band in layout.fine_bands:
            # With few bins per channel, full whitening would give every bin the same power.
            shrinkage = min(max((0.2 * n_channels / coefficients.shape[2]) ** 2, 0.01), 1.0)
            whiteners = covariances.apply_function(lambda eigenvalues: eigenvalues**-0.5, shrinkage)
            parts = whiteners @ np.ascontiguousarray(coefficients).view(np.float32)
            powers = _square(parts.view(np.complex64))
            whitened_powers.append(powers / (powers.mean(axis=(1, 2), keepdims=True) + _MIN_POWER))
    if not whitened_powers:
        return
    powers = layout.merge_fine_bins(np.concatenate(whitened_powers, axis=-1))
    make_view = partial(View, kind="spectrum", band=(layout.fine_bands[0][0], layout.fine_bands[-1][1]))
    views = [partial(make_view, "fine spectrum"), partial(make_view, "spectral peaks", is_sparse=True)]
    yield powers.mean(axis=1), views
    if n_channels > 1:
        yield np.log1p(powers), [partial(make_view, "fine spectrum by channel", n_channels=n_channels)]


def _compute_spatial_views(spectra: NDArray, layout: ViewLayout) -> Iterator[_ViewGroup]:
    """Yield the matrix logarithms of the sensorimotor band's covariance, and the lagged coupling."""
    n_channels = spectra.shape[1]
    for band in layout.clip_bands(SENSORIMOTOR_BAND):
        covariances = _Covariances(spectra[..., layout.find_bins(band)])
        for name, shrinkage, scaling in (
            ("standardized covariance", _SHRINKAGE, "robust"),
            ("tangent space", _LIGHT_SHRINKAGE, "tangent"),
        ):
            logarithms = covariances.apply_function(np.log, shrinkage)
            diagonals = _get_diagonals(logarithms)
            diagonals -= diagonals.mean(axis=1, keepdims=True)  # The overall gain differs between people.
            fields = {"scaling": scaling, "n_channels": n_channels, "band": band}
            view = partial(View, f"{name}, {format_band(band)}", "covariance", **fields)
            yield pack_symmetric(logarithms), [view]
    if bands := layout.coupling_bands:
        couplings = [_compute_imaginary_coherency(spectra[..., layout.find_bins(band)]) for band in bands]
        fields = {"n_channels": n_channels, "band": (bands[0][0], bands[-1][1])}
        yield np.stack(couplings, axis=1), [partial(View, "lagged coupling", "lagged", **fields)]


def _compute_time_locked_views(signals: NDArray, masks: NDArray, layout: ViewLayout) -> Iterator[_ViewGroup]:
    """Yield low-passed waveforms, and the cosine coefficients that hold a phase-locked flicker."""
    from scipy.fft import dct, idct

    n_channels, nyquist = signals.shape[1], layout.sfreq / 2

    def transform_start(seconds: float, band: Band) -> tuple[NDArray, dict[str, Any]]:
        n_samples = min(round(seconds * layout.sfreq), layout.n_samples)
        seconds = n_samples / layout.sfreq
        coefficients = dct(signals[..., :n_samples], norm="ortho")
        coefficients[..., 0] = 0
        fields = {"n_channels": n_channels, "band": band, "seconds": seconds}
        return coefficients[..., int(2 * band[0] * seconds) : max(int(2 * band[1] * seconds), 2)], fields

    is_brief = layout.seconds <= _MAX_BRIEF_SECONDS
    scalings: tuple[Scaling, ...]
    for name, seconds, high, scalings in (
        (
            "waveform",
            layout.seconds if is_brief else _MAX_WAVEFORM_SECONDS,
            _WAVEFORM_HZ,
            ("none", "spatiotemporal"),
        ),
        ("slow waveform", _MAX_SLOW_SECONDS, _SLOW_WAVEFORM_HZ, ("spatiotemporal",)),
    ):
        coefficients, fields = transform_start(seconds, (0.0, min(high, nyquist)))
        waveforms = idct(coefficients, norm="ortho")
        # The median is taken over the part that is present, or else a gap would shrink it.
        sample_indices = np.linspace(0, fields["seconds"] * layout.sfreq - 1, waveforms.shape[2]).astype(int)
        presence = masks[:, None, sample_indices]
        magnitudes = np.sort((np.abs(waveforms) * presence).reshape(len(signals), -1), axis=1)
        n_present = n_channels * presence.sum(axis=(1, 2)).astype(int)
        medians = magnitudes[np.arange(len(signals)), -1 - n_present // 2]
        waveforms = np.tanh(waveforms / (_WAVEFORM_LIMIT * medians[:, None, None] + 1e-6)) * presence
        names = {"none": name, "spatiotemporal": f"whitened {name}"}
        yield waveforms, [partial(View, names[item], "waveform", scaling=item, **fields) for item in scalings]
    for band in layout.clip_bands(_FINE_BAND):
        seconds = np.clip(_MAX_PHASE_COLUMNS // (2 * (band[1] - band[0]) * n_channels), 1, _MAX_SLOW_SECONDS)
        coefficients, fields = transform_start(float(seconds), band)
        coefficients /= np.sqrt(np.square(coefficients).mean(axis=(1, 2), keepdims=True)) + 1e-6
        yield (
            coefficients,
            [partial(View, "phase-locked spectrum", "phase", scaling="spatiotemporal", **fields)],
        )


class _Covariances:
    """The eigendecompositions of the covariances of a band's Fourier coefficients.

    With fewer coefficients than channels, only the non-zero part is computed, from the smaller Gram matrix.
    """

    def __init__(self, spectra: NDArray[np.complex64]) -> None:
        parts = np.ascontiguousarray(spectra).view(np.float32)
        self._n_channels, n_parts = parts.shape[1:]
        parts = parts / np.float32(np.sqrt(n_parts))
        if n_parts >= self._n_channels:
            eigenvalues, self._eigenvectors = np.linalg.eigh(parts @ parts.mT)
        else:
            eigenvalues, right_vectors = np.linalg.eigh(parts.mT @ parts)
            vectors = parts @ right_vectors
            self._eigenvectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20)
        self._eigenvalues = np.maximum(eigenvalues, 0)

    def apply_function(self, function: Callable[[NDArray], NDArray], shrinkage: float) -> NDArray[np.float32]:
        """Apply a matrix function, after adding ``shrinkage`` times the mean eigenvalue to the diagonal.

        Shrinkage is needed because referencing and ICA leave the rank deficient.
        """
        floors = shrinkage * self._eigenvalues.sum(axis=1, keepdims=True) / self._n_channels + _MIN_POWER
        matrices = compose_symmetric(
            function(self._eigenvalues + floors) - function(floors), self._eigenvectors
        )
        _get_diagonals(matrices)[:] += function(floors)
        return matrices


def _get_diagonals(matrices: NDArray) -> NDArray:
    """Return a writable view of the diagonals of a stack of matrices."""
    return np.einsum("nii->ni", matrices)


def _compute_imaginary_coherency(spectra: NDArray[np.complex64]) -> NDArray[np.float32]:
    """Compute the imaginary part of coherency for each pair of channels, which volume conduction lacks."""
    normalized = spectra / np.sqrt(_square(spectra).sum(axis=-1, keepdims=True) + _MIN_POWER)
    products = np.ascontiguousarray(normalized.imag) @ np.ascontiguousarray(normalized.real).mT
    rows, columns = np.triu_indices(spectra.shape[1], 1)
    return products[:, rows, columns] - products[:, columns, rows]


def _square(values: NDArray[np.complex64]) -> NDArray[np.float32]:
    """Compute the squared magnitudes."""
    return np.square(values.real) + np.square(values.imag)
