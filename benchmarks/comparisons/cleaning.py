"""Compare the default cleaning with plain MNE and ICLabel on eegmmidb, with one thread each.

The times exclude imports and file reading. Both sides get the same recordings, filters, reference and number
of components. eegfold's time also includes the detection of bad channels and segments and the regression of
eye movements, which the baselines lack. Agreement is the median correlation between the two cleaned versions
of a channel, without that regression.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from harness import Comparison, measure_function
from threadpoolctl import threadpool_limits

from eegfold.config.cleaning import CleaningSettings
from eegfold.containers.recording import Recording, Signal
from eegfold.preprocessing.cleaning import clean_signal
from eegfold.preprocessing.defaults import resolve_cleaning_settings
from eegfold.utils.channels import find_standard_name

N_RECORDINGS = 3
TARGET_SPEEDUP = 4
BASELINE_ICA_OPTIONS = {
    "MNE's extended infomax and ICLabel": {"method": "infomax"},
    "the same with Picard": {"method": "picard", "ortho": False},
    "Picard on every other sample, tolerance 0.001": {
        "method": "picard",
        "ortho": False,
        "decim": 2,
        "tol": 1e-3,
    },
}


def find_eegmmidb_files() -> list[Path]:
    """List the eegmmidb files under the directory ``EEGFOLD_DATA``; none if it is not set."""
    directory = os.environ.get("EEGFOLD_DATA")
    return sorted(Path(directory).glob("eegmmidb/*/*.edf")) if directory else []


def read_eegmmidb(n_files: int) -> list[mne.io.BaseRaw]:
    """Read ``n_files`` evenly spaced recordings, each of 64 channels and two minutes."""
    paths = find_eegmmidb_files()
    selected_paths = paths[:: max(len(paths) // n_files, 1)][:n_files]
    raws = [mne.io.read_raw_edf(path, preload=True) for path in selected_paths]
    return [raw.rename_channels(find_standard_name).set_montage("colin27_1005") for raw in raws]


def convert_to_signal(raw: mne.io.BaseRaw) -> Signal:
    """Convert ``raw`` to a signal with one segment."""
    return Signal(
        data=raw.get_data(units="uV").astype(np.float32),
        sfreq=raw.info["sfreq"],
        channels=tuple(raw.ch_names),
        segments=np.array([[0, raw.n_times]]),
    )


def run_cleaning(signal: Signal, **settings: object) -> tuple[Signal, CleaningSettings]:
    """Clean ``signal`` as the only recording of a study, and return it with the resolved settings."""
    recording = Recording(
        name="one",
        load=lambda: signal,
        sfreq=signal.sfreq,
        channels=signal.channels,
        duration=signal.data.shape[1] / signal.sfreq,
        trials=pd.DataFrame(),
    )
    resolved = resolve_cleaning_settings(CleaningSettings(**settings), "long", [recording])
    cleaned, _ = clean_signal(signal, recording, resolved, seed=0)
    return cleaned, resolved


def clean_with_eegfold(raw: mne.io.BaseRaw, **settings: object) -> np.ndarray:
    """Apply eegfold's cleaning, and return the samples in µV."""
    cleaned, _ = run_cleaning(convert_to_signal(raw), **settings)
    return cleaned.data


def clean_with_mne(
    raw: mne.io.BaseRaw, method: str, decim: int | None = None, **options: object
) -> np.ndarray:
    """Follow mne-icalabel's documentation, with as many components as eegfold fits."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # mne-icalabel leaves ONNX Runtime's telemetry on.
    from mne_icalabel.iclabel import iclabel_label_components

    broadband = raw.copy().notch_filter([50, 60]).filter(1, None).set_eeg_reference()
    ica = mne.preprocessing.ICA(20, method=method, fit_params={"extended": True, **options}, random_state=0)
    probabilities = iclabel_label_components(broadband, ica.fit(broadband, decim=decim), backend="onnx")
    # Columns 1 to 3 are muscle, eye and heart.
    artifact_indices = np.flatnonzero(probabilities[:, 1:4].max(axis=1) >= 0.8)
    return ica.apply(broadband, exclude=artifact_indices).filter(None, 50).get_data(units="uV")


def prepare_benchmark(clean_raw: Callable[[mne.io.BaseRaw], np.ndarray]) -> Callable[[], list[np.ndarray]]:
    """Read the recordings, and return the function to time."""
    mne.set_log_level("error")
    warnings.simplefilter("ignore")
    raws = read_eegmmidb(N_RECORDINGS)
    clean_raw(raws[0].copy().crop(0, 40))  # Triggers the lazy imports.
    threadpool_limits(1)
    return lambda: [clean_raw(raw) for raw in raws]


def compute_median_correlation(recordings: list[np.ndarray], references: list[np.ndarray]) -> float:
    """Compute the median correlation between corresponding channels of corresponding recordings."""
    correlations = []
    for recording, reference in zip(recordings, references, strict=True):
        correlations += [np.corrcoef(*pair)[0, 1] for pair in zip(recording, reference, strict=True)]
    return float(np.median(correlations))


def run_comparisons() -> Iterator[Comparison]:
    """Yield one comparison per baseline; none without eegmmidb."""
    if not find_eegmmidb_files():
        return
    eegfold_timing = measure_function(prepare_benchmark, clean_with_eegfold)
    without_gaze = measure_function(prepare_benchmark, partial(clean_with_eegfold, gaze=False)).value
    for baseline, options in BASELINE_ICA_OPTIONS.items():
        baseline_timing = measure_function(prepare_benchmark, partial(clean_with_mne, **options))
        correlation = compute_median_correlation(without_gaze, baseline_timing.value)
        yield Comparison(
            work=f"cleaning {N_RECORDINGS} recordings of eegmmidb",
            baseline=baseline,
            eegfold_timing=eegfold_timing,
            baseline_timing=baseline_timing,
            target=TARGET_SPEEDUP,
            agreement=f"channels correlate at {correlation:.3f}",
        )
