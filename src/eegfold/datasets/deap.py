"""Reader for DEAP (Koelstra et al. 2012), in which 32 subjects rated the same 40 music videos.

It reads ``data_preprocessed_matlab``, or else ``data_preprocessed_python``: 32 EEG channels at 128 Hz,
without the 3 s baseline and the eight peripheral channels. The authors cleaned the signal and filtered it
to 4–45 Hz, so it is not cleaned again and has no delta band. The class is ``high`` if ``valence`` is above
5, and otherwise ``low``. The other ratings, from 1 to 9, are ``arousal``, ``dominance`` and ``liking``.
Trials are stored by video, and so have no times.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from eegfold.containers.recording import Recording
from eegfold.containers.source import Source
from eegfold.datasets.arrays import (
    is_expected_shape,
    read_matlab_shapes,
    read_matlab_variables,
    validate_array,
    validate_shape,
)
from eegfold.datasets.clips import Clips, make_clip_recording, make_valence_trials
from eegfold.datasets.discovery import DatasetQuery, DatasetVariant, read_preferred_variant
from eegfold.datasets.pickles import read_pickled_arrays
from eegfold.utils.errors import InputError

CHANNELS = (
    "Fp1", "AF3", "F3", "F7", "FC5", "FC1", "C3", "T7", "CP5", "CP1", "P3", "P7", "PO3", "O1", "Oz", "Pz",
    "Fp2", "AF4", "Fz", "F4", "F8", "FC6", "FC2", "Cz", "C4", "T8", "CP6", "CP2", "P4", "P8", "PO4", "O2",
)  # fmt: skip

_RATINGS = ("valence", "arousal", "dominance", "liking")
_SFREQ = 128
_N_BASELINE_SAMPLES = 3 * _SFREQ
_SIGNAL_SHAPE = ("trials", 40, "samples")  # Eight peripheral channels follow the 32 EEG channels.


def read_deap(query: DatasetQuery) -> Source | None:
    """Read DEAP's preprocessed signals, preferring the MATLAB files to the Python files.

    Parameters
    ----------
    query : DatasetQuery
        The user's path and pattern.

    Returns
    -------
    Source or None
        One recording per subject, without the baselines and the peripheral channels. None if the path is
        not DEAP.

    Raises
    ------
    InputError
        If a file is damaged or has an unexpected shape.
    """
    matlab_files = query.find_files("data_preprocessed_matlab", r"s\d\d\.mat", _is_deap_file)
    python_files = query.find_files("data_preprocessed_python", r"s\d\d\.dat", _is_deap_file)
    variants = [
        DatasetVariant("MATLAB files", matlab_files, _read_signals),
        DatasetVariant("Python files", python_files, _read_signals),
    ]
    return read_preferred_variant("DEAP", query, variants)


def _inspect_file(file: Path) -> tuple[tuple[int, ...] | None, dict[str, Any]]:
    """Return the shape of a file's signal (None if it is missing), and arrays that include the ratings."""
    if file.suffix == ".mat":
        return read_matlab_shapes(file).get("data"), read_matlab_variables(file, ["labels"])
    arrays = read_pickled_arrays(file)
    signal_shape = arrays["data"].shape if "data" in arrays else None
    return signal_shape, arrays


def _is_deap_file(file: Path) -> bool:
    """Return whether a file's signal and ratings have DEAP's shapes."""
    signal_shape, arrays = _inspect_file(file)
    return (
        is_expected_shape(signal_shape, _SIGNAL_SHAPE)
        and "labels" in arrays
        and is_expected_shape(arrays["labels"].shape, ("trials", len(_RATINGS)))
    )


def _read_signals(files: Sequence[Path]) -> Source:
    """Create one recording per file."""
    return Source("DEAP preprocessed signals", recordings=[_make_recording(file) for file in files])


def _make_recording(file: Path) -> Recording:
    """Create the recording of one subject."""
    signal_shape, arrays = _inspect_file(file)
    n_trials, _, n_samples = validate_shape(file, "data", signal_shape, _SIGNAL_SHAPE)
    if n_samples <= _N_BASELINE_SAMPLES:
        raise InputError(f"{file} contains no samples after each trial's 3 s baseline. Download it again.")
    validate_array(file, arrays, "labels", (n_trials, len(_RATINGS)))
    ratings = pd.DataFrame(arrays["labels"].astype(float), columns=_RATINGS)
    return make_clip_recording(
        file.stem,
        read_clips=partial(_read_clips, file),
        clip_lengths=[n_samples - _N_BASELINE_SAMPLES] * n_trials,
        trials=make_valence_trials(ratings, threshold=5),
        sfreq=float(_SFREQ),
        channels=CHANNELS,
        identity={"dataset": "DEAP", "subject": file.stem},
        files=[file],
        passband=(4.0, 45.0),
        cleaned=True,
    )


def _read_clips(file: Path) -> Clips:
    """Read the EEG channels of each trial, without the baseline."""
    arrays = read_matlab_variables(file, ["data"]) if file.suffix == ".mat" else read_pickled_arrays(file)
    eeg = arrays["data"][:, : len(CHANNELS), _N_BASELINE_SAMPLES:]
    return list(validate_array(file, {"data": eeg}, "data", ("trials", len(CHANNELS), "samples")))
