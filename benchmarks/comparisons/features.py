"""Compare feature extraction with plain MNE and SciPy code on simulated noise, with one thread each.

Each time is the best of several runs, so it excludes imports and the design of eegfold's filters.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from harness import Comparison, measure_function
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

from eegfold.config.features import FeatureSettings
from eegfold.epoching.grid import WindowGrid
from eegfold.features.bands import DEFAULT_BANDS
from eegfold.features.computation import compute_features
from eegfold.features.plan import FeaturePlan

FAMILIARITY_BANDS = {
    "delta": (1, 4),
    "theta": (4, 8),
    "alpha": (8, 13),
    "beta": (13, 30),
    "low-gamma": (30, 50),
    "high-gamma": (50, 100),
}


@dataclass(frozen=True)
class Workload:
    """The input and the settings of one comparison."""

    title: str
    shape: tuple[int, int, int]
    """(n_trials, n_channels, n_samples)."""
    sfreq: float
    grid: WindowGrid
    settings: FeatureSettings

    def view_windows(self, data: np.ndarray) -> np.ndarray:
        """View ``data`` as (..., n_windows, length) with plain NumPy."""
        return sliding_window_view(data, self.grid.length, axis=-1)[..., :: self.grid.step, :]


@dataclass(frozen=True)
class BaselineImplementation:
    """The code that a user would write without eegfold."""

    title: str
    compute_features: Callable[[Workload, np.ndarray], np.ndarray]
    dtype: type
    """The precision that it requires, or is fastest in."""
    target_speedup: float
    agreement_template: str
    """Formatted with the ``maximum`` and ``median`` absolute difference from eegfold's features."""


def compute_with_eegfold(workload: Workload, data: np.ndarray) -> np.ndarray:
    """Compute the workload's features with eegfold."""
    plan = FeaturePlan(
        settings=workload.settings, sfreq=workload.sfreq, grid=workload.grid, tmin=0.0, offset_removed=True
    )
    return compute_features(data, plan)


def stack_bands(band_values: list[np.ndarray]) -> np.ndarray:
    """Combine one (n_trials, n_channels, n_windows) array per band into (n_trials, n_windows, n_features)."""
    values = np.stack(band_values, axis=-1).swapaxes(1, 2)
    return values.reshape(*values.shape[:2], -1)


def compute_entropy(workload: Workload, filtered: np.ndarray) -> np.ndarray:
    """Compute the differential entropy of each window of band-pass filtered data."""
    return 0.5 * np.log(2 * np.pi * np.e * workload.view_windows(filtered).var(axis=-1))


def compute_de_with_mne(workload: Workload, data: np.ndarray) -> np.ndarray:
    """Compute differential entropy with MNE's FIR filters."""
    from mne.filter import filter_data

    apply_bandpass = partial(filter_data, data, workload.sfreq, verbose="error")
    bands = workload.settings.bands.values()
    return stack_bands([compute_entropy(workload, apply_bandpass(low, high)) for low, high in bands])


def compute_de_with_scipy(workload: Workload, data: np.ndarray) -> np.ndarray:
    """Compute differential entropy with SciPy's Butterworth filters."""
    from scipy import signal

    design_bandpass = partial(signal.butter, 4, btype="bandpass", fs=workload.sfreq, output="sos")
    filters = [design_bandpass(band) for band in workload.settings.bands.values()]
    return stack_bands([compute_entropy(workload, signal.sosfiltfilt(sos, data)) for sos in filters])


def compute_psd_with_scipy(workload: Workload, data: np.ndarray) -> np.ndarray:
    """Compute the mean power spectral density of each band in dB with ``scipy.signal.welch``."""
    from scipy import signal

    settings = workload.settings
    segment_length = round(settings.welch_segment * workload.sfreq)
    frequencies, density = signal.welch(workload.view_windows(data), workload.sfreq, nperseg=segment_length)
    is_below = np.less_equal if settings.band_edges == "closed" else np.less
    masks = [(frequencies >= low) & is_below(frequencies, high) for low, high in settings.bands.values()]
    return stack_bands([10 * np.log10(density[..., mask].mean(axis=-1)) for mask in masks])


BASELINES = {
    "de": [
        BaselineImplementation(
            title="MNE's `filter_data` per band",
            compute_features=compute_de_with_mne,
            dtype=np.float64,
            target_speedup=10,
            agreement_template="within {maximum:.0e} nats",
        ),
        BaselineImplementation(
            title="`sosfiltfilt`",
            compute_features=compute_de_with_scipy,
            dtype=np.float64,
            target_speedup=4,
            agreement_template="another filter: median {median:.2f} nats apart",
        ),
    ],
    "psd": [
        BaselineImplementation(
            title="`scipy.signal.welch`",
            compute_features=compute_psd_with_scipy,
            dtype=np.float32,
            target_speedup=10,
            agreement_template="within {maximum:.0e} dB",
        )
    ],
}

DE_WORKLOAD = Workload(
    title="`de`, 28 trials of 30 s, 32 channels, 250 Hz",
    shape=(28, 32, 7500),
    sfreq=250,
    grid=WindowGrid(250, 250),
    settings=FeatureSettings(sets="de", bands=DEFAULT_BANDS),
)
SLIDING_PSD_WORKLOAD = Workload(
    title="sliding `psd`, 160 trials of 2.5 s, 14 channels, 87.5% overlap",
    shape=(160, 14, 320),
    sfreq=128,
    grid=WindowGrid(64, 8),
    settings=FeatureSettings(sets="psd", bands=FAMILIARITY_BANDS, welch_segment=0.25, band_edges="closed"),
)
WORKLOADS = [
    DE_WORKLOAD,
    SLIDING_PSD_WORKLOAD,
    replace(DE_WORKLOAD, title="`de`, 1 such trial", shape=(1, 32, 7500)),
    replace(
        DE_WORKLOAD,
        title="`de`, 1 hour, 19 channels, 256 Hz",
        shape=(1, 19, 921_600),
        sfreq=256,
        grid=WindowGrid(512, 512),
    ),
    replace(SLIDING_PSD_WORKLOAD, title="sliding `psd`, 4 such trials", shape=(4, 14, 320)),
    replace(
        DE_WORKLOAD,
        title="`psd` without overlap, 28 trials of 30 s, 32 channels",
        settings=FeatureSettings(sets="psd", bands=DEFAULT_BANDS, welch_segment=1.0),
    ),
]


def prepare_benchmark(workload: Workload, implementation: Callable, dtype: type) -> Callable[[], np.ndarray]:
    """Generate the input, and return the function to time."""
    data = 20 * np.random.default_rng(0).standard_normal(workload.shape, dtype=np.float32)
    data = (data - data.mean(axis=-1, keepdims=True)).astype(dtype)
    # The thread limit only applies to libraries that are already loaded.
    implementation(workload, data[:1, :1])
    threadpool_limits(1)
    return partial(implementation, workload, data)


def run_comparisons() -> Iterator[Comparison]:
    """Yield one comparison per workload and baseline."""
    for workload in WORKLOADS:
        repeats = int(np.clip(2e7 / np.prod(workload.shape), 2, 20))
        eegfold_timing = measure_function(
            prepare_benchmark, workload, compute_with_eegfold, np.float32, repeats=repeats
        )
        for baseline in BASELINES[workload.settings.sets[0]]:
            baseline_timing = measure_function(
                prepare_benchmark, workload, baseline.compute_features, baseline.dtype, repeats=repeats
            )
            differences = np.abs(eegfold_timing.value - baseline_timing.value)
            yield Comparison(
                work=workload.title,
                baseline=baseline.title,
                eegfold_timing=eegfold_timing,
                baseline_timing=baseline_timing,
                target=baseline.target_speedup,
                agreement=baseline.agreement_template.format(
                    maximum=differences.max(), median=np.median(differences)
                ),
            )
