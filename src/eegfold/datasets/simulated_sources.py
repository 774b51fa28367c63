"""The head model and the background activity of the simulated experiment."""

import numpy as np
from numpy.typing import NDArray

from eegfold.utils.channels import get_standard_positions

CHANNELS = ("Fp1", "Fp2", "F3", "F4", "F7", "F8", "C3", "C4", "T7", "T8", "P3", "P4", "O1", "O2")
SFREQ = 256.0
TRIAL_SECONDS = 2.5
N_TRIAL_SAMPLES = int(TRIAL_SECONDS * SFREQ)
BAND_EDGES = (4, 8, 13, 30)

Samples = NDArray[np.float32]


def generate_mixing_matrix(rng: np.random.Generator, jitter_scale: float) -> Samples:
    """Generate (n_channels, n_sources) potentials of near-radial dipoles, each scaled to a maximum of 1."""
    head_center = (0, 0.015, 0.04)
    electrode_positions = get_standard_positions(CHANNELS) - head_center
    electrode_positions /= np.linalg.norm(electrode_positions, axis=1, keepdims=True)
    shape = electrode_positions.shape
    dipole_positions = 0.5 * electrode_positions + 0.02 * jitter_scale * rng.normal(size=shape)
    dipole_moments = electrode_positions + 0.08 * jitter_scale * rng.normal(size=shape)
    displacements = electrode_positions[:, None] - dipole_positions
    potentials = (displacements * dipole_moments).sum(axis=2) / np.linalg.norm(displacements, axis=2) ** 3
    return (potentials / potentials.max(axis=0)).astype(np.float32)


def generate_cortical_noise(
    rng: np.random.Generator, log_gains: NDArray[np.float64], n_samples: int
) -> Samples:
    """Generate 1/f noise with a posterior alpha peak. ``log_gains`` has shape (..., n_sources, n_bands)."""
    frequencies = np.fft.rfftfreq(n_samples, 1 / SFREQ)
    alpha_heights = np.array([{"O": 9, "P": 5, "C": 3}.get(name[0], 1) for name in CHANNELS])[:, None]
    aperiodic_psd = 20 / np.maximum(frequencies, 1) ** 1.3
    alpha_psd = alpha_heights * np.exp(-0.5 * (frequencies - 10) ** 2)
    psd = (aperiodic_psd + alpha_psd) * (frequencies > 0)
    gains = np.exp(log_gains).astype(np.float32)[..., np.digitize(frequencies, BAND_EDGES)]
    return _generate_colored_noise(rng, gains * np.sqrt(psd).astype(np.float32), n_samples)


def generate_band_limited_noise(
    rng: np.random.Generator, shape: tuple[int, ...], frequency_range: tuple[float, float]
) -> Samples:
    """Generate unit-variance noise of shape (*shape, n_trial_samples) within ``frequency_range`` in Hz."""
    low, high = frequency_range
    frequencies = np.fft.rfftfreq(N_TRIAL_SAMPLES, 1 / SFREQ)
    is_in_band = (frequencies >= low) & (frequencies <= high)
    bandwidth = is_in_band.sum() * frequencies[1]
    amplitudes = np.sqrt(is_in_band / bandwidth).astype(np.float32)[frequencies <= high]
    return _generate_colored_noise(
        rng, np.broadcast_to(amplitudes, (*shape, len(amplitudes))), N_TRIAL_SAMPLES
    )


def _generate_colored_noise(rng: np.random.Generator, amplitudes: Samples, n_samples: int) -> Samples:
    """Generate Gaussian noise whose one-sided power spectral density is ``amplitudes ** 2``."""
    from scipy.fft import irfft

    white_spectrum = rng.standard_normal((*amplitudes.shape, 2), dtype=np.float32).view(np.complex64)[..., 0]
    return irfft(white_spectrum * amplitudes, n_samples) * np.float32(np.sqrt(SFREQ * n_samples) / 2)
