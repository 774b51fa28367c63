"""Reader for FACED (Chen et al. 2023), in which 123 subjects watched the same 28 clips of nine emotions.

There are three clips each of anger, disgust, fear, sadness, amusement, inspiration, joy and tenderness,
and four neutral ones (Scientific Data 10:740). All 32 channels are read; the two that the release calls
HEOR and HEOL are the mastoids A2 and A1. The variants, in the order of preference, are:

- ``EEG_Features/DE``: one row a second, in subject, clip and time order, with the default bands. Columns
  are ``Fp1_delta`` to ``A1_gamma``, or ``Fp1_delta_de`` and so on together with PSD.
- ``Processed_data``: 250 Hz, 0.05–47 Hz. Its authors cleaned it, so it is not cleaned again.
- ``Data/subNNN/data.bdf``: the last 30 s of each clip, located by the triggers in ``evt.bdf``. The two
  cohorts' channels are matched by name, and volts are told from microvolts by amplitude, as its authors
  do.
- ``EEG_Features/PSD``.

The feature sets ``de``, ``psd`` or ``de,psd`` select those released features if they are there, and any
others select signals. A finding names the variant. To compute DE from signals, pass ``Processed_data`` or
``Data`` as the source.

``Recording_info.csv`` adds ``age``, ``gender`` and ``cohort``. ``Data/subNNN/After_remarks.mat`` adds the
presentation order, the blocks (four clips of one valence) and twelve ratings from 0 to 7: ``joy``,
``tenderness``, ``inspiration``, ``amusement``, ``anger``, ``disgust``, ``fear``, ``sadness``, ``arousal``,
``valence``, ``familiarity`` and ``liking``. Features and processed signals are stored by class, so without
that file they have no times and no blocks. With it, times count 30 s for each clip.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.containers.source import Source
from eegfold.datasets.arrays import (
    ExpectedShape,
    is_expected_shape,
    read_matlab_variables,
    translate_parse_errors,
    validate_array,
)
from eegfold.datasets.clips import RELEASED_BANDS, Clips, make_band_feature_windows, make_clip_recording
from eegfold.datasets.discovery import DatasetQuery, DatasetVariant, has_matching_file, read_preferred_variant
from eegfold.datasets.faced_raw import (
    CHANNELS,
    CLIP_SECONDS,
    N_CLIPS,
    convert_to_microvolts,
    is_faced_raw_file,
    locate_clips,
    read_raw_clips,
)
from eegfold.datasets.pickles import read_pickled_arrays
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list

CLASSES = ("anger", "disgust", "fear", "sadness", "neutral", "amusement", "inspiration", "joy", "tenderness")

_CLIP_LABELS = np.repeat(CLASSES, [3, 3, 3, 3, 4, 3, 3, 3, 3])
_RATINGS = (
    "joy", "tenderness", "inspiration", "amusement", "anger", "disgust", "fear", "sadness",
    "arousal", "valence", "familiarity", "liking",
)  # fmt: skip
_N_CLIPS_PER_BLOCK = 4
_PICKLE_NAME_PATTERN = r"sub\d{3}(\.pkl){1,2}"
_FEATURE_SHAPE = (N_CLIPS, len(CHANNELS), "seconds", len(RELEASED_BANDS))
_PROCESSED_SHAPE = (N_CLIPS, len(CHANNELS), "samples")


def read_faced(query: DatasetQuery) -> Source | None:
    """Read FACED's released features, processed signals or raw signals.

    Released features are preferred if they are the requested ones. If none are requested, the order of
    preference is DE features, processed signals, raw signals and PSD features.

    Parameters
    ----------
    query : DatasetQuery
        The user's path, pattern and requested features.

    Returns
    -------
    Source or None
        One window per second, or one recording per subject. None if the path is not FACED.

    Raises
    ------
    InputError
        If a file is damaged, or the files that are present cannot provide the requested features.
    """
    de_files = query.find_files("EEG_Features/DE", _PICKLE_NAME_PATTERN, partial(_has_content_type, "de"))
    psd_files = query.find_files("EEG_Features/PSD", _PICKLE_NAME_PATTERN, partial(_has_content_type, "psd"))
    signal_variants = [
        DatasetVariant("processed signals", _find_processed_files(query), _read_processed_signals),
        DatasetVariant("raw signals", _find_raw_files(query), _read_raw_signals),
    ]
    de_variant = _make_feature_variant({"de": de_files})
    psd_variant = _make_feature_variant({"psd": psd_files})
    if de_files and psd_files and set(query.features) == {"de", "psd"}:
        variants = [_make_feature_variant({"de": de_files, "psd": psd_files}), *signal_variants]
    elif query.features:
        variants = [de_variant, psd_variant, *signal_variants]
    else:
        variants = [de_variant, *signal_variants, psd_variant]
    return read_preferred_variant("FACED", query, variants, _find_sidecars)


def _make_feature_variant(files_by_set: dict[str, list[Path]]) -> DatasetVariant:
    """Create the variant that reads the given feature sets together."""
    title = f"{' and '.join(map(str.upper, files_by_set))} features"
    return DatasetVariant(
        title=title,
        files=[file for files in files_by_set.values() for file in files],
        read_files=lambda _: _read_features(f"FACED {title}", files_by_set),
        feature_sets=tuple(files_by_set),
    )


def _detect_content_type(file: Path) -> str | None:
    """Classify a pickle as ``de``, ``psd`` or ``processed``, by its directory or else by its array."""
    if file.parent.parent.name == "EEG_Features":
        return file.parent.name.lower()
    array = read_pickled_arrays(file).get("data", np.empty(0))
    if is_expected_shape(array.shape, _FEATURE_SHAPE):
        # DE and PSD have the same shape, but only PSD is limited to the range from 0 to 1.
        return "psd" if array.min() >= 0 and array.max() <= 1 else "de"
    return "processed" if is_expected_shape(array.shape, _PROCESSED_SHAPE) else None


def _has_content_type(content_type: str, file: Path) -> bool:
    """Return whether a pickle contains the given type of data."""
    return _detect_content_type(file) == content_type


def _find_processed_files(query: DatasetQuery) -> list[Path]:
    """Find the files of processed signals."""
    is_processed_file = partial(_has_content_type, "processed")
    files = query.find_files("Processed_data", _PICKLE_NAME_PATTERN, is_processed_file)
    if not files:
        return []
    # Any laboratory can have a directory named Processed_data next to its own recordings. If there are other
    # files, the content must therefore confirm the dataset.
    has_other_files = any(file.is_file() and file.suffix != ".pkl" for file in query.path.rglob("*"))
    return files if not has_other_files or has_matching_file(files, is_processed_file) else []


def _find_raw_files(query: DatasetQuery) -> list[Path]:
    """Find the ``data.bdf`` files of raw signals."""
    files = query.find_files("Data/sub[0-9][0-9][0-9]", r"data\.bdf")
    return files if has_matching_file(files, is_faced_raw_file) else []


def _get_subject(file: Path) -> str:
    """Return the subject of a data file, such as ``sub007``."""
    return file.parent.name if file.suffix == ".bdf" else file.name.split(".")[0]


def _check_unique_subjects(files: Sequence[Path]) -> None:
    """Raise an error if a subject has both a ``.pkl`` and a ``.pkl.pkl`` file."""
    file_counts = Counter(map(_get_subject, files))
    if duplicates := [subject for subject, n_files in file_counts.items() if n_files > 1]:
        raise InputError(
            f"{files[0].parent} has two files for {format_list(duplicates)} (.pkl and .pkl.pkl). Remove one."
        )


def _find_ratings_file(data_file: Path) -> Path | None:
    """Find the subject's ``After_remarks.mat``, which contains the ratings and the presentation order."""
    if data_file.suffix == ".bdf":
        directories = [data_file.parent]
    else:
        n_levels = 3 if data_file.parent.parent.name == "EEG_Features" else 2
        directories = [root / "Data" / _get_subject(data_file) for root in data_file.parents[:n_levels]]
    candidates = (directory / "After_remarks.mat" for directory in directories)
    return next(filter(Path.is_file, candidates), None)


def _find_sidecars(data_file: Path) -> list[Path]:
    """Find the trigger file and the ratings file that are read with a data file."""
    sidecars = [data_file.with_name("evt.bdf")] if data_file.suffix == ".bdf" else []
    if ratings_file := _find_ratings_file(data_file):
        sidecars.append(ratings_file)
    return sidecars


def _read_demographics(data_file: Path) -> dict[str, object]:
    """Read the subject's ``age``, ``gender`` and ``cohort`` from ``Recording_info.csv``, if it is present."""
    candidates = (directory / "Recording_info.csv" for directory in data_file.parents[:3])
    if (file := next(filter(Path.is_file, candidates), None)) is None:
        return {}
    with translate_parse_errors(file):
        table = pd.read_csv(file, encoding="utf-8-sig").rename(columns=lambda name: name.strip().lower())
        rows = table[table["sub"] == _get_subject(data_file)].filter(["age", "gender", "cohort"])
    return dict(rows.iloc[0]) if len(rows) else {}


def _read_trials(data_file: Path) -> pd.DataFrame:
    """Read one subject's trials, in order of clip number.

    Clip numbers are sorted by class, so they do not give times. ``clock`` and ``block`` come from the
    presentation order in the ratings file, if there is one.
    """
    clip_numbers = np.arange(1, N_CLIPS + 1)
    trials = pd.DataFrame(
        {"label": _CLIP_LABELS, "trial": clip_numbers, "stimulus": clip_numbers, "clock": np.nan}
    )
    trials = trials.assign(**_read_demographics(data_file))
    ratings_file = _find_ratings_file(data_file)
    if ratings_file is None:
        return trials
    with translate_parse_errors(ratings_file):
        records = read_matlab_variables(ratings_file, ["After_remark"], simplify_cells=True)["After_remark"]
        presented_clips = [record["vid"] for record in records]
        if sorted(presented_clips) != clip_numbers.tolist():
            raise InputError(
                f"{ratings_file} does not list each of the {N_CLIPS} clips once. Download it again."
            )
        presentation_indices = np.argsort(presented_clips)
        scores = np.array([record["score"] for record in records], dtype=float)[presentation_indices]
        return trials.assign(
            clock=presentation_indices * float(CLIP_SECONDS),
            block=presentation_indices // _N_CLIPS_PER_BLOCK + 1,
            **dict(zip(_RATINGS, scores.T, strict=True)),
        )


def _report_missing_ratings(files: Sequence[Path]) -> list[Finding]:
    """Create a finding that lists the subjects without a ratings file."""
    subjects = [_get_subject(file) for file in files if _find_ratings_file(file) is None]
    if not subjects:
        return []
    message = (
        f"Data/subNNN/After_remarks.mat is missing for {format_count(len(subjects), 'subject')} "
        f"({format_list(subjects)}), so their ratings, presentation order and blocks are unknown."
    )
    return [Finding("source", "info", message, code="missing_ratings_file")]


def _read_array(file: Path, expected_shape: ExpectedShape) -> NDArray[np.float32]:
    """Read and validate the single array in a pickle."""
    return validate_array(file, read_pickled_arrays(file), "data", expected_shape)


def _read_features(description: str, files_by_set: dict[str, list[Path]]) -> Source:
    """Read released features, with one file per subject for each feature set."""
    for files in files_by_set.values():
        _check_unique_subjects(files)
    first_files, *other_file_lists = files_by_set.values()
    subjects = list(map(_get_subject, first_files))
    for files in other_file_lists:
        if (other_subjects := list(map(_get_subject, files))) != subjects:
            incomplete_subjects = sorted(set(subjects) ^ set(other_subjects))
            raise InputError(
                f"FACED has only one of DE and PSD for {format_list(incomplete_subjects)}. "
                f"Add the missing files, or select one feature set with {format_option('features')}."
            )

    _, n_channels, n_seconds, n_bands = file_shape = _read_array(first_files[0], _FEATURE_SHAPE).shape
    features = np.empty(
        (len(subjects), N_CLIPS, n_seconds, n_channels, n_bands, len(files_by_set)), np.float32
    )
    for set_index, files in enumerate(files_by_set.values()):
        for subject_index, file in enumerate(files):
            features[subject_index, ..., set_index] = _read_array(file, file_shape).swapaxes(1, 2)

    trials = pd.concat(map(_read_trials, first_files))
    trials["dataset"] = "FACED"
    trials["subject"] = trials["recording"] = np.repeat(subjects, N_CLIPS)
    windows = make_band_feature_windows(
        features,
        trials,
        n_windows_per_trial=n_seconds,
        window_seconds=1,
        channels=CHANNELS,
        feature_sets=list(files_by_set),
    )
    return Source(description, windows=windows, findings=_report_missing_ratings(first_files))


def _make_recording(
    file: Path,
    read_clips: Callable[[], Clips],
    trials: pd.DataFrame,
    *,
    n_clip_samples: int,
    sfreq: float,
    is_processed: bool,
) -> Recording:
    """Create one subject's recording from processed or raw signals."""
    subject = _get_subject(file)
    return make_clip_recording(
        subject,
        read_clips=read_clips,
        clip_lengths=[n_clip_samples] * len(trials),
        trials=trials,
        sfreq=sfreq,
        channels=CHANNELS,
        identity={"dataset": "FACED", "subject": subject},
        files=[file, *_find_sidecars(file)],
        passband=(0.05, 47.0) if is_processed else None,
        cleaned=is_processed,
    )


def _read_processed_signals(files: Sequence[Path]) -> Source:
    """Create one recording per file, with the clips in presentation order where that is known."""
    _check_unique_subjects(files)
    recordings = []
    for file in files:
        n_samples = _read_array(file, _PROCESSED_SHAPE).shape[2]
        trials = _read_trials(file).sort_values("clock", kind="stable")
        read_clips = partial(_read_processed_clips, file, trials.index.to_numpy())
        recordings.append(
            _make_recording(
                file, read_clips, trials, n_clip_samples=n_samples, sfreq=250.0, is_processed=True
            )
        )
    return Source("FACED processed signals", recordings=recordings, findings=_report_missing_ratings(files))


def _read_processed_clips(file: Path, clip_indices: NDArray[np.int64]) -> Clips:
    """Read the processed clips in the order of ``clip_indices``."""
    clips = _read_array(file, _PROCESSED_SHAPE)
    return convert_to_microvolts([clips[index] for index in clip_indices])


def _read_raw_signals(files: Sequence[Path]) -> Source:
    """Create one recording per ``data.bdf`` file."""
    recordings = [_make_raw_recording(file) for file in files]
    findings = []
    if incomplete_names := [recording.name for recording in recordings if len(recording.trials) < N_CLIPS]:
        message = (
            f"The triggers of {format_list(incomplete_names)} mark fewer than {N_CLIPS} clips. "
            "Only the marked clips were read."
        )
        findings.append(Finding("source", "warning", message, code="missing_trials"))
    return Source("FACED raw signals", recordings=recordings, findings=findings)


def _make_raw_recording(file: Path) -> Recording:
    """Create one subject's recording from the clips that the triggers mark."""
    sfreq, start_by_clip = locate_clips(file)
    starts = list(start_by_clip.values())
    clip_indices = [clip_number - 1 for clip_number in start_by_clip]
    trials = _read_trials(file).iloc[clip_indices].assign(clock=np.array(starts) / sfreq)
    if len(trials) == N_CLIPS:
        trials["block"] = np.arange(N_CLIPS) // _N_CLIPS_PER_BLOCK + 1
    return _make_recording(
        file,
        partial(read_raw_clips, file, starts),
        trials,
        n_clip_samples=round(CLIP_SECONDS * sfreq),
        sfreq=sfreq,
        is_processed=False,
    )
