"""Removal of eye movements and residual blinks by regression on EOG or on periocular derivations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eegfold.config.cleaning import CleaningSettings
from eegfold.containers.quality import PreprocessingStep, RecordingQuality, SkippedStep, SkipReason
from eegfold.containers.recording import Signal
from eegfold.preprocessing.bad_channels import MIN_CHANNELS
from eegfold.preprocessing.filters import filter_signal
from eegfold.preprocessing.intervals import make_usable_mask
from eegfold.utils.channels import get_standard_positions, is_socket_montage

GAZE_LOWPASS = 5.0
"""The passband edge of the periocular derivations in Hz. Above it they contain mostly EEG."""

_MIN_HORIZONTAL_CHANNELS = 4
_LATERAL_PAIRS = (("F7", "F8"), ("AF7", "AF8"), ("F9", "F10"))
_POLAR_PAIRS = (("Fp1", "Fp2"),)
_NEIGHBOR_PAIRS = (("F3", "F4"), ("T7", "T8"))
_HORIZONTAL_NEIGHBOR_WEIGHT = 1 / 3
_VERTICAL_NEIGHBOR_WEIGHT = 1 / 2
_MAX_SITE_DISTANCE = 0.02
"""In metres. An electrode without a standard name stands in for a site within this distance."""
_MEDIAN_SECONDS = 0.2
"""A running median of this length keeps the step of a saccade, and suppresses the alpha rhythm."""
_N_REFITS = 2
_RESIDUAL_SECONDS = 0.25
_MAX_RESIDUAL_POWER_RATIO = 4.0
"""Relative to the median, so twice the typical amplitude."""
_CHUNK_SAMPLES = 2**12
"""Small enough that a chunk of all channels stays in the CPU cache."""


def make_gaze_derivations(
    channels: Sequence[str], positions: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Make the spatial filters that estimate the horizontal and the vertical EOG from EEG channels.

    A fraction of the neighbouring electrodes is subtracted from each. That cancels most of a cortical
    source below those electrodes, and little of the eyes' field, which decays steeply.

    Parameters
    ----------
    channels : sequence of str
        Normalized channel names.
    positions : ndarray of shape (n_channels, 3), optional
        They locate the channels that have no standard name.

    Returns
    -------
    ndarray of shape (n_derivations, n_channels)
        The horizontal derivation, which needs 4 channels, and then the vertical one, which needs
        `MIN_CHANNELS`. One whose electrodes are missing is omitted. Rows sum to 0, so they do not depend
        on the reference.
    """

    def average_pairs(pairs: Sequence[tuple[str, str]], right_sign: int) -> NDArray[np.float64]:
        """Average the left electrodes plus ``right_sign`` times the right ones, over the complete pairs."""
        weights = np.zeros(len(channels))
        for pair in pairs:
            left, right = (_find_site(site, channels, positions) for site in pair)
            if left is not None and right is not None:
                weights[[left, right]] += 1, right_sign
        return weights / max(np.abs(weights).sum(), 1)

    derivations = []
    lateral = average_pairs(_LATERAL_PAIRS, -1)
    if not lateral.any():
        lateral = average_pairs(_POLAR_PAIRS, -1)
    if lateral.any() and len(channels) >= _MIN_HORIZONTAL_CHANNELS:
        derivations.append(lateral - _HORIZONTAL_NEIGHBOR_WEIGHT * average_pairs(_NEIGHBOR_PAIRS, -1))
    polar = average_pairs(_POLAR_PAIRS, 1)
    if not polar.any():
        polar = average_pairs((("AF7", "AF8"), ("AF3", "AF4")), 1)
    if polar.any() and len(channels) >= MIN_CHANNELS:
        vertical = polar - _VERTICAL_NEIGHBOR_WEIGHT * average_pairs(_NEIGHBOR_PAIRS[:1], 1)
        derivations.append(vertical - vertical.mean())
    return np.reshape(derivations, (-1, len(channels)))


def make_gaze_regressors(
    signal: Signal, matrix: NDArray[np.float64], settings: CleaningSettings, quality: RecordingQuality
) -> NDArray[np.float32] | None:
    """Collect the time courses of the eye movements, and record the step.

    With fewer than two EOG channels, which cannot measure both directions, the periocular derivations are
    used too. That also applies to a new recording without EOG, for a model that was trained with it.

    Parameters
    ----------
    signal : Signal
        Band-pass filtered data from which no component has been removed.
    matrix : ndarray of shape (n_channels, n_channels)
        Interpolates the bad channels.
    settings : CleaningSettings
    quality : RecordingQuality
        It receives the step, or the reason why it was skipped.

    Returns
    -------
    ndarray of shape (n_regressors, n_samples), float32, or None
        None if the step is skipped.
    """
    eog = signal.eog if settings.gaze == "eog" and signal.eog is not None else signal.data[:0]
    derivations = make_gaze_derivations(signal.channels, signal.positions) if len(eog) < 2 else matrix[:0]
    if settings.causal or not len(eog) + len(derivations):
        reason: SkipReason = "causal" if settings.causal else "no_eye_channels"
        quality.skipped_steps.append(SkippedStep(code="gaze", reason=reason))
        return None
    quality.steps.append(
        PreprocessingStep(code="gaze", parameters={"n_eog": len(eog), "n_derivations": len(derivations)})
    )
    return np.vstack([eog, _estimate_eye_movements(signal, derivations @ matrix)])


def _estimate_eye_movements(signal: Signal, derivations: NDArray[np.float64]) -> NDArray[np.float32]:
    """Compute the slow part of each derivation, with the steps of saccades intact."""
    from scipy.ndimage import median_filter

    data = derivations.astype(np.float32) @ signal.data
    medians, length = data.copy(), round(_MEDIAN_SECONDS * signal.sfreq) | 1
    for start, stop in signal.segments[np.diff(signal.segments)[:, 0] > length]:
        for channel in medians:
            channel[start:stop] = median_filter(channel[start:stop], length)
    return medians + filter_signal(replace(signal, data=data - medians), lowpass=GAZE_LOWPASS).data


def subtract_regressors(signal: Signal, regressors: NDArray[np.float32], fit_seconds: float | None) -> None:
    """Subtract from each channel, in place, its least-squares fit by ``regressors``.

    Parameters
    ----------
    signal : Signal
        Its bad intervals are excluded from the fit.
    regressors : ndarray of shape (n_regressors, n_samples)
    fit_seconds : float or None
        Each block of this duration gets its own fit, as a fit on less data removes more EEG by chance. If
        None, there is one fit.
    """
    is_usable = make_usable_mask(signal)
    n_samples = len(is_usable)
    block_length = min(round(fit_seconds * signal.sfreq), n_samples) if fit_seconds else n_samples
    starts = range(0, n_samples, block_length)
    # The last block is fitted on as many samples as the others, by overlapping the previous one.
    fit_blocks = [slice(stop - block_length, stop) for stop in (*starts[1:], n_samples)]
    coefficients = [
        _fit_robustly(signal.data[:, block], regressors[:, block], is_usable[block], signal.sfreq)
        for block in fit_blocks
    ]
    means = regressors.mean(axis=1, keepdims=True, dtype=float)
    for start, block, block_coefficients in zip(starts, fit_blocks, coefficients, strict=True):
        for chunk_start in range(start, block.stop, _CHUNK_SAMPLES):
            chunk = slice(chunk_start, min(chunk_start + _CHUNK_SAMPLES, block.stop))
            centered = (regressors[:, chunk] - means).astype(np.float32)
            signal.data[:, chunk] -= block_coefficients.astype(np.float32) @ centered


def _fit_robustly(
    data: NDArray[np.float32], regressors: NDArray[np.float32], is_usable: NDArray[np.bool_], sfreq: float
) -> NDArray[np.float64]:
    """Refit without the samples that have large residuals.

    Movement and electrode artifacts reach the regressors too. They would dominate the slopes, and the
    regressors' noise would then be added to every channel.
    """
    from scipy.ndimage import uniform_filter1d

    coefficients = _fit_coefficients(data, regressors, is_usable)
    if not is_usable.any():
        return coefficients
    weights = (is_usable / is_usable.sum()).astype(np.float32)
    data_means, regressor_means = data @ weights, regressors @ weights
    for _ in range(_N_REFITS):
        slopes, power = coefficients.astype(np.float32), np.empty(len(is_usable), dtype=np.float32)
        for start in range(0, len(is_usable), _CHUNK_SAMPLES):
            chunk = slice(start, start + _CHUNK_SAMPLES)
            residuals = slopes @ (regressors[:, chunk] - regressor_means[:, None])
            residuals += data_means[:, None]
            residuals -= data[:, chunk]
            power[chunk] = np.einsum("ct,ct->t", residuals, residuals)
        power = uniform_filter1d(power, max(round(_RESIDUAL_SECONDS * sfreq), 1))
        is_inlier = power <= _MAX_RESIDUAL_POWER_RATIO * np.median(power[is_usable])
        coefficients = _fit_coefficients(data, regressors, is_usable & is_inlier)
    return coefficients


def _fit_coefficients(
    data: NDArray[np.float32], regressors: NDArray[np.float32], is_usable: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Fit the usable samples with an intercept, and return the (n_channels, n_regressors) slopes."""
    gram, products = np.zeros((len(regressors),) * 2), np.zeros((len(regressors), len(data)))
    if not is_usable.any():
        return products.T
    means = regressors.mean(axis=1, keepdims=True, dtype=float, where=is_usable)
    for start in range(0, len(is_usable), _CHUNK_SAMPLES):
        chunk = slice(start, start + _CHUNK_SAMPLES)
        centered = (regressors[:, chunk] - means) * is_usable[chunk]
        gram += centered @ centered.T
        products += centered @ data[:, chunk].T
    # The tolerance discards a flat or duplicated EOG channel.
    return np.linalg.lstsq(gram, products, rcond=1e-8)[0].T


def _find_site(site: str, channels: Sequence[str], positions: NDArray[np.float64] | None) -> int | None:
    """Find the channel that is named ``site``, or else the nearest one that has no standard name."""
    is_named = not is_socket_montage(channels)
    if is_named and site in channels:
        return channels.index(site)
    if positions is None:
        return None
    distances = np.linalg.norm(positions - get_standard_positions([site]), axis=1)
    distances[np.isnan(distances) | (is_named & np.isfinite(get_standard_positions(channels)[:, 0]))] = np.inf
    return int(distances.argmin()) if distances.min() <= _MAX_SITE_DISTANCE else None
