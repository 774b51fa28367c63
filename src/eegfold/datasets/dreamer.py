"""Reader for DREAMER (Katsigiannis and Ramzan 2018), in which 23 subjects rated the same 18 film clips.

``DREAMER.mat`` has 14 channels at 128 Hz. Clips are read whole, without their baselines or the ECG, and
have no times. The class is ``high`` if ``valence`` is above 3. The other ratings, from 1 to 5, are
``arousal`` and ``dominance``. All subjects are in one MATLAB variable, which must fit in memory and in the
temporary directory.
"""

import atexit
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eegfold.containers.source import Source
from eegfold.datasets.arrays import read_matlab_variables, translate_parse_errors, validate_array
from eegfold.datasets.clips import Clips, make_clip_recording, make_valence_trials
from eegfold.datasets.discovery import DatasetQuery, DatasetVariant, read_preferred_variant
from eegfold.io.paths import FileVersion, get_file_version
from eegfold.utils.temporary_files import ScratchDirectory

CHANNELS = ("AF3", "F7", "F3", "FC5", "T7", "P7", "O1", "O2", "P8", "T8", "FC6", "F4", "F8", "AF4")

_SFREQ = 128.0
_FIELD_BY_RATING = {"valence": "ScoreValence", "arousal": "ScoreArousal", "dominance": "ScoreDominance"}


@dataclass(frozen=True)
class _ExtractedSubject:
    """One subject's temporary ``.npz`` file of clips, the clip lengths in samples, and the ratings."""

    path: Path
    clip_lengths: list[int]
    ratings: pd.DataFrame


def read_dreamer(query: DatasetQuery) -> Source | None:
    """Read the signals in ``DREAMER.mat``.

    Parameters
    ----------
    query : DatasetQuery
        The user's path and pattern.

    Returns
    -------
    Source or None
        One recording per subject, without the baselines and the ECG. None if the path is not DREAMER.

    Raises
    ------
    InputError
        If the file is damaged or has an unexpected structure.
    """
    files = query.find_files("", r"(?i)dreamer\.mat")
    return read_preferred_variant("DREAMER", query, [DatasetVariant("signals", files, _read_signals)])


def _read_signals(files: Sequence[Path]) -> Source:
    """Create one recording for each subject in the first of ``files``."""
    file = files[0]
    version = get_file_version(file)
    recordings = [
        make_clip_recording(
            f"subject{index + 1}",
            read_clips=partial(_read_clips, file, version, index, subject.path),
            clip_lengths=subject.clip_lengths,
            trials=make_valence_trials(subject.ratings, threshold=3),
            sfreq=_SFREQ,
            channels=CHANNELS,
            identity={"dataset": "DREAMER", "subject": str(index + 1)},
            files=[file],
        )
        for index, subject in enumerate(_extract_subjects(file, version))
    ]
    return Source("DREAMER signals", recordings=recordings)


@cache
def _extract_subjects(file: Path, version: FileVersion) -> list[_ExtractedSubject]:
    """Split the file into one temporary file per subject. ``version`` is part of the cache key.

    All subjects are in one compressed variable, so without this step, loading each subject would read them
    all.
    """
    raw_subjects = []
    with translate_parse_errors(file):
        for record in read_matlab_variables(file, ["DREAMER"])["DREAMER"]["Data"].item().ravel():
            raw_clips = record["EEG"].item()["stimuli"].item().ravel()
            raw_ratings = {field: np.ravel(record[field].item()) for field in _FIELD_BY_RATING.values()}
            raw_subjects.append((raw_clips, raw_ratings))

    scratch = ScratchDirectory()
    atexit.register(scratch.remove)
    subjects = []
    for subject_number, (raw_clips, raw_ratings) in enumerate(raw_subjects, start=1):
        clips = _validate_clips(file, subject_number, raw_clips)
        ratings = {
            rating: validate_array(file, raw_ratings, field, (len(clips),))
            for rating, field in _FIELD_BY_RATING.items()
        }
        path = scratch.path / f"{subject_number}.npz"
        np.savez(path, *clips)
        clip_lengths = [clip.shape[1] for clip in clips]
        subjects.append(_ExtractedSubject(path, clip_lengths, pd.DataFrame(ratings, dtype=float)))
    return subjects


def _validate_clips(file: Path, subject_number: int, raw_clips: Sequence[Any]) -> Clips:
    """Check one subject's clips and transpose them to (n_channels, n_samples)."""
    arrays = {
        f"subject {subject_number}, clip {number}": clip for number, clip in enumerate(raw_clips, start=1)
    }
    return [validate_array(file, arrays, name, ("samples", len(CHANNELS))).T for name in arrays]


def _read_clips(file: Path, version: FileVersion, subject_index: int, extracted_path: Path) -> Clips:
    """Read one subject's clips from its temporary file."""
    if not extracted_path.is_file():  # A worker on another machine must extract its own copy.
        extracted_path = _extract_subjects(file, version)[subject_index].path
    with np.load(extracted_path) as archive:
        return list(archive.values())
