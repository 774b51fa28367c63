"""The CPU time of a default run on 8,000 simulated ERP trials of a four-channel headset."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np
from harness import OPTIONS, LimitCheck, measure_eegfold_command
from scipy.signal import lfilter

CHANNELS = ["TP9", "AF7", "AF8", "TP10"]
SFREQ = 256
N_SUBJECTS, N_SESSIONS = 10, 2


def write_recordings(data_directory: Path, n_trials: int) -> None:
    """Write recordings of ``n_trials`` stimuli about 0.6 s apart, in which faces evoke an N170."""
    rng = np.random.default_rng(0)
    times = np.arange(SFREQ // 2) / SFREQ
    response = np.outer([-4, -1, -1, -4], np.exp(-0.5 * ((times - 0.17) / 0.025) ** 2))
    for subject, session in np.ndindex(N_SUBJECTS, N_SESSIONS):
        onsets = (SFREQ * (2 + rng.uniform(0.5, 0.7, n_trials).cumsum())).astype(int)
        labels = rng.choice(["face", "house"], n_trials)
        data = lfilter([3], [1, -0.9], rng.normal(size=(len(CHANNELS), onsets[-1] + 2 * SFREQ)))
        for onset in onsets[labels == "face"]:
            data[:, onset : onset + len(times)] += response
        raw = mne.io.RawArray(1e-6 * data, mne.create_info(CHANNELS, SFREQ, "eeg"), verbose="error")
        raw.set_annotations(mne.Annotations(onsets / SFREQ, 0, labels))
        (data_directory / f"s{subject}").mkdir(parents=True, exist_ok=True)
        raw.save(data_directory / f"s{subject}" / f"{session}_raw.fif", verbose="error")


def run_comparisons() -> Iterator[LimitCheck]:
    """Yield the measurement."""
    n_trials = OPTIONS.scale_count(400, minimum=20)
    with TemporaryDirectory() as directory:
        data_directory = Path(directory, "data")
        write_recordings(data_directory, n_trials)
        timing = measure_eegfold_command(
            "run",
            data_directory,
            pattern="{subject}/{session}_raw.fif",
            events="face,house",
            out=Path(directory, "out"),
        )
    work = f"default run on {N_SUBJECTS * N_SESSIONS * n_trials:,} simulated four-channel ERP trials"
    yield LimitCheck(work, "itself", timing, None, value=timing.cpu_seconds, limit=32, unit=" CPU s")
