"""Entropies and the fractal dimension of each window, defined as in antropy.

The private functions take an array of shape (n_samples, n_series), so that NumPy loops over the series.
"""

from math import ceil

import numpy as np

from eegfold.epoching.grid import FloatArray
from eegfold.features.plan import TrialBatch

COMPLEXITY_MEASURES = ("spectral-entropy", "permutation-entropy", "sample-entropy", "higuchi")
_TOLERANCE = 0.2
"""The tolerance of the sample entropy, in standard deviations."""
_MAX_SAMPLE_ENTROPY_LAG = 2048
"""Templates further apart are not compared, so that the time is linear in the length of a long window."""
_MAX_HIGUCHI_INTERVAL = 10
_MAX_CHUNK_VALUES = 2**16


def compute_complexity(batch: TrialBatch) -> FloatArray:
    """Compute the `COMPLEXITY_MEASURES` of each window. A flat window gives 0, 0, 0 and 1.

    As in antropy, ``spectral-entropy`` and ``permutation-entropy`` (order 3) are normalised,
    ``sample-entropy`` is in nats with m = 2 and r = 0.2 SD, and ``higuchi`` has kmax = 10. Sample entropy
    compares templates up to 2,048 samples apart, and assumes one match if there is none.

    Parameters
    ----------
    batch : TrialBatch

    Returns
    -------
    ndarray of shape (n_trials, n_channels, n_windows, 4)
    """
    windows = batch.plan.grid.view_windows(batch.centered)
    series = windows.reshape(-1, windows.shape[-1])
    measures = []
    for chunk in np.array_split(series, min(ceil(series.size / _MAX_CHUNK_VALUES), ceil(len(series) / 32))):
        samples = np.ascontiguousarray((chunk - chunk[:, :1]).T)
        measures.append(np.column_stack([compute_measure(samples) for compute_measure in _FUNCTIONS]))
    return np.concatenate(measures).reshape(*windows.shape[:-1], -1)


def _compute_normalized_entropy(weights: FloatArray) -> FloatArray:
    """Compute the Shannon entropy of each column of ``weights``, divided by its maximum."""
    from scipy.special import entr

    return entr(weights / np.maximum(weights.sum(axis=0), 1e-30)).sum(axis=0) / np.log(len(weights))


def _compute_spectral_entropy(samples: FloatArray) -> FloatArray:
    """Compute the normalised entropy of the one-sided periodogram (Inouye et al. 1991)."""
    power = np.abs(np.fft.rfft(samples - samples.mean(axis=0, dtype=float), axis=0)) ** 2
    power[1 : (len(samples) + 1) // 2] *= 2
    return _compute_normalized_entropy(power)


def _compute_permutation_entropy(samples: FloatArray) -> FloatArray:
    """Compute the normalised entropy of the orderings of three successive samples (Bandt and Pompe 2002)."""
    decreases = (samples[:-1] > samples[1:]).view(np.uint8)
    codes = decreases[:-1] + 2 * decreases[1:] + 4 * (samples[:-2] > samples[2:]).view(np.uint8)
    # Codes 3 and 4 would be intransitive orderings.
    return _compute_normalized_entropy(np.array([(codes == code).sum(axis=0) for code in (0, 1, 2, 5, 6, 7)]))


def _compute_sample_entropy(samples: FloatArray) -> FloatArray:
    """Compute the sample entropy for templates of two samples (Richman and Moorman 2000).

    If no templates of three samples match, one match is assumed, which keeps the result finite.
    """
    tolerances = (_TOLERANCE * samples.std(axis=0, dtype=float)).astype(np.float32)
    n_templates = len(samples) - 2
    # Matches are counted per sample and summed at the end, as a sum for each lag would take longer.
    short_matches, long_matches = np.zeros((2, n_templates, samples.shape[1]), dtype=np.uint16)
    for lag in range(1, min(n_templates, _MAX_SAMPLE_ENTROPY_LAG + 1)):
        distances = samples[lag:] - samples[:-lag]
        is_close = np.abs(distances, out=distances) < tolerances
        is_match = is_close[:-2] & is_close[1:-1]
        short_matches[lag:] += is_match.view(np.uint8)
        is_match &= is_close[2:]
        long_matches[lag:] += is_match.view(np.uint8)
    return np.log(np.maximum(short_matches.sum(axis=0), 1) / np.maximum(long_matches.sum(axis=0), 1))


def _compute_higuchi_dimension(samples: FloatArray) -> FloatArray:
    """Compute the slope of the log curve length against the log sampling rate (Higuchi 1988)."""
    n_samples = len(samples)
    intervals = np.arange(1, min(_MAX_HIGUCHI_INTERVAL, n_samples // 2) + 1)
    lengths = np.empty((len(intervals), samples.shape[1]))
    for interval in intervals:
        n_steps = (n_samples - 1 - np.arange(n_samples - interval) % interval) // interval
        weights = ((n_samples - 1) / (n_steps * interval**3)).astype(np.float32)
        lengths[interval - 1] = weights @ np.abs(samples[interval:] - samples[:-interval])
    log_rates = np.log(intervals).mean() - np.log(intervals)
    slopes = log_rates @ np.log(np.maximum(lengths, 1e-20)) / (log_rates @ log_rates)
    return np.where(lengths[0] > 0, slopes, 1)


_FUNCTIONS = (
    _compute_spectral_entropy,
    _compute_permutation_entropy,
    _compute_sample_entropy,
    _compute_higuchi_dimension,
)
