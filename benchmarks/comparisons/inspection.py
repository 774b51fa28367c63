"""The CPU time of ``eegfold inspect`` on 3,000 simulated recordings. The variant is edf, fif, vhdr or csv."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np
from harness import OPTIONS, LimitCheck, measure_eegfold_command

CHANNELS = ["Fp1", "Fp2", "C3", "C4", "P3", "P4", "O1", "O2"]
SFREQ, N_SECONDS, N_RUNS = 128, 20, 10


def write_recordings(data_directory: Path, n_subjects: int, extension: str) -> None:
    """Write ``N_RUNS`` recordings of noise per subject, each with four annotated trials."""
    mne.set_log_level("error")
    rng, info = np.random.default_rng(0), mne.create_info(CHANNELS, SFREQ, "eeg")
    for subject, run in np.ndindex(n_subjects, N_RUNS):
        path = data_directory / f"s{subject}" / f"run{run}_eeg.{extension}"
        path.parent.mkdir(parents=True, exist_ok=True)
        raw = mne.io.RawArray(rng.normal(0, 2e-5, (len(CHANNELS), SFREQ * N_SECONDS)), info)
        labels = rng.permutation(["left", "right"] * 2)
        raw.set_annotations(mne.Annotations([1, 6, 11, 16], 3, labels))
        if extension == "fif":
            raw.save(path)
        elif extension == "csv":
            raw.to_data_frame().assign(label=labels.repeat(raw.n_times // 4)).to_csv(
                path, index=False, float_format="%.6g"
            )
        else:
            raw.export(path)


def run_comparisons(extension: str = "edf") -> Iterator[LimitCheck]:
    """Yield the measurement."""
    n_subjects = OPTIONS.scale_count(300, minimum=2)
    with TemporaryDirectory() as directory:
        write_recordings(Path(directory), n_subjects, extension)
        timing = measure_eegfold_command("inspect", directory, pattern="{subject}/*." + extension)
    work = f"`inspect` on {n_subjects * N_RUNS:,} simulated {extension.upper()} files"
    yield LimitCheck(work, "itself", timing, None, value=timing.cpu_seconds, limit=19, unit=" CPU s")
