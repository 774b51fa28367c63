"""Power spectra of the quality record."""

import numpy as np
import pytest
from scipy.signal import periodogram

from eegfold.containers.recording import Signal
from eegfold.preprocessing.spectra import compute_spectrum


@pytest.mark.parametrize(
    ("sfreq", "block_length", "n_blocks"), [(128, 128, 6), (125, 125, 7), (127.5, 128, 1), (256, 100, 4)]
)
def test_spectrum_matches_median_of_scipy_periodograms(sfreq, block_length, n_blocks):
    blocks = np.random.default_rng(0).normal(100, 10, (3, n_blocks, block_length)).astype(np.float32)
    segments = block_length * (np.arange(n_blocks)[:, None] + [0, 1])
    signal = Signal(blocks.reshape(3, -1), sfreq, ("C3", "Cz", "C4"), segments)
    power = periodogram(blocks.astype(float), sfreq, "hann", nfft=round(sfreq))[1][..., 1:101]
    expected = 10 * np.log10(np.median(power, axis=1) / np.log(2))
    np.testing.assert_allclose(compute_spectrum(signal), expected, atol=0.01)
