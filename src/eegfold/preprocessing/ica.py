"""Independent component analysis of one recording, with components classified by ICLabel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.quality import ICAComponent, SkippedStep, SkipReason
from eegfold.containers.recording import Signal
from eegfold.preprocessing.iclabel import ICLABEL_CLASSES, classify_components
from eegfold.preprocessing.infomax import fit_infomax
from eegfold.preprocessing.intervals import make_usable_mask

MIN_ICA_CHANNELS = 10
MIN_ICA_SECONDS = 30
MIN_ICA_SFREQ = 64.0
_MIN_RANK = MIN_ICA_CHANNELS // 2
_MIN_ICLABEL_SECONDS = 5
MAX_ICA_COMPONENTS = 20
"""Artifacts have high variance, so they lie in the subspace of the first principal components."""
_MAX_SECONDS = 600
_CHUNK_SECONDS = 10
_MAX_FIT_SAMPLES = 12_000
"""30 samples per weight of the unmixing matrix."""


class ICANotApplicableError(Exception):
    """The recording does not meet a requirement of ICA or ICLabel.

    Parameters
    ----------
    reason : str
        The code of the requirement.
    **parameters : float
        The values that `SkippedStep` lists for ``reason``.

    Attributes
    ----------
    skipped_step : SkippedStep
        The entry for the quality record.
    """

    def __init__(self, reason: SkipReason, **parameters: float) -> None:
        self.skipped_step = SkippedStep(code="ica", reason=reason, parameters=parameters)
        super().__init__(self.skipped_step.describe_reason())


@dataclass(frozen=True)
class ICADecomposition:
    """Independent components, in order of decreasing variance.

    Attributes
    ----------
    unmixing : ndarray of shape (n_components, n_channels)
    mixing : ndarray of shape (n_channels, n_components)
        In the reference of the recording.
    components : list of ICAComponent
        Their ``weights`` cover the channels that have a position.
    """

    unmixing: NDArray[np.float64]
    mixing: NDArray[np.float64]
    components: list[ICAComponent]


def fit_ica(
    broadband: Signal,
    channel_indices: list[int],
    positions: NDArray[np.float64],
    seed: int,
    *,
    is_required: bool = False,
    fit_seconds: float | None = None,
) -> ICADecomposition:
    """Fit extended infomax ICA under an average reference, as ICLabel expects, and classify the components.

    Parameters
    ----------
    broadband : Signal
        Data filtered to 1–100 Hz. Its bad intervals are excluded.
    channel_indices : list of int
        The good channels.
    positions : ndarray of shape (len(channel_indices), 3)
        Their positions; NaN where unknown.
    seed : int
        Seeds the selection of samples and the initialization.
    is_required : bool
        Whether the study's other recordings get ICA. The minimum numbers of good channels and seconds are
        then those at which it can be computed, so that a noisy recording is not treated differently.
    fit_seconds : float, optional
        The most data to use, if it is less than 600 s.

    Returns
    -------
    ICADecomposition

    Raises
    ------
    ICANotApplicableError
        If there are too few channels, positions or samples, or the sampling rate or the rank is too low.
    """
    has_position = np.isfinite(positions).all(axis=1)
    n_channels = len(channel_indices)
    min_channels = _MIN_RANK + 1 if is_required else MIN_ICA_CHANNELS
    _check_requirements(n_channels, int(has_position.sum()), broadband.sfreq, min_channels)
    min_seconds = _MIN_ICLABEL_SECONDS if is_required else MIN_ICA_SECONDS
    data = _select_usable_samples(
        broadband, channel_indices, min_seconds, min(fit_seconds or _MAX_SECONDS, _MAX_SECONDS)
    )

    covariance = _compute_covariance(data)
    average_reference = np.eye(n_channels) - 1 / n_channels
    eigenvalues, eigenvectors = np.linalg.eigh(average_reference @ covariance @ average_reference)
    n_components = min(MAX_ICA_COMPONENTS, int((eigenvalues > 1e-6 * eigenvalues[-1]).sum()))
    if n_components < _MIN_RANK:
        raise ICANotApplicableError("rank_too_low", rank=n_components)
    whitening = (eigenvectors[:, -n_components:] / np.sqrt(eigenvalues[-n_components:])).T

    rng = np.random.default_rng(seed)
    fit_indices = np.sort(rng.permutation(data.shape[1])[:_MAX_FIT_SAMPLES])
    unmixing = fit_infomax(whitening @ data[:, fit_indices], seed) @ whitening
    # Regressing the channels on the sources gives the scalp maps in the reference of the recording.
    source_covariance = unmixing @ covariance @ unmixing.T
    mixing = np.linalg.solve(source_covariance, unmixing @ covariance).T
    explained_variances = ((average_reference @ mixing) ** 2).sum(axis=0) * np.diag(source_covariance)
    order = np.argsort(-explained_variances)
    unmixing, mixing = unmixing[order], mixing[:, order]

    scalp_maps = (average_reference @ mixing)[has_position]
    channel_std = np.sqrt(np.trace(average_reference @ covariance) / n_channels)
    sources = (unmixing * channel_std).astype(np.float32) @ data
    probabilities = classify_components(scalp_maps, positions[has_position], sources, broadband.sfreq)
    scalp_maps /= scalp_maps[np.abs(scalp_maps).argmax(axis=0), np.arange(n_components)]
    components = [
        ICAComponent(
            index=index,
            label=ICLABEL_CLASSES[class_probabilities.argmax()],
            probability=round(float(class_probabilities.max()), 3),
            weights=scalp_maps[:, index].round(2).tolist(),
        )
        for index, class_probabilities in enumerate(probabilities)
    ]
    return ICADecomposition(unmixing=unmixing, mixing=mixing, components=components)


def _check_requirements(n_channels: int, n_positions: int, sfreq: float, min_channels: int) -> None:
    """Raise ``ICANotApplicableError`` if a count or the sampling rate is below its minimum."""
    if n_channels < min_channels:
        raise ICANotApplicableError("too_few_good_channels", n_required=min_channels, n_available=n_channels)
    if n_positions < min_channels:
        raise ICANotApplicableError("too_few_positions", n_required=min_channels, n_available=n_positions)
    if sfreq < MIN_ICA_SFREQ:
        raise ICANotApplicableError("sfreq_too_low", required_hz=MIN_ICA_SFREQ, actual_hz=sfreq)


def _select_usable_samples(
    broadband: Signal, channel_indices: list[int], min_seconds: int, max_seconds: float
) -> NDArray[np.float32]:
    """Concatenate the usable samples; if they exceed ``max_seconds``, only evenly spaced chunks of them."""
    sample_indices = np.flatnonzero(make_usable_mask(broadband))
    duration = len(sample_indices) / broadband.sfreq
    if duration < min_seconds:
        raise ICANotApplicableError(
            "too_little_data", required_seconds=min_seconds, actual_seconds=int(duration)
        )
    if duration > max_seconds:
        chunk_length = round(_CHUNK_SECONDS * broadband.sfreq)
        n_chunks = round(max_seconds / _CHUNK_SECONDS)
        starts = np.linspace(0, len(sample_indices) - chunk_length, n_chunks).astype(int)
        sample_indices = sample_indices[(starts[:, None] + np.arange(chunk_length)).ravel()]
    return np.array([broadband.data[index].take(sample_indices) for index in channel_indices])


def _compute_covariance(data: NDArray[np.float32]) -> NDArray[np.float64]:
    """Compute the covariance of zero-mean channels in float64, without a float64 copy of all the data."""
    chunks = (chunk.astype(float) for chunk in np.array_split(data, 16, axis=1))
    return np.sum([chunk @ chunk.T for chunk in chunks], axis=0) / data.shape[1]
