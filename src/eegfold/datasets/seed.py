"""Reader for SEED (Zheng and Lu 2015) and SEED-IV (Zheng et al. 2019).

In each, 15 subjects watched film clips in three sessions.

Both have 62 channels at 200 Hz.

- SEED (negative, neutral, positive) has the same 15 clips in every session. Sessions follow the dates of a
  subject's files, and labels come from ``label.mat``, or else the published order. Signals are in
  ``Preprocessed_EEG``. Features of 1 s windows are in ``ExtractedFeatures`` or ``ExtractedFeatures_1s``;
  pass ``ExtractedFeatures_4s`` as the source for those of 4 s.
- SEED-IV (neutral, sad, fear, happy) has 24 clips, which are assumed to differ between the sessions ``1``,
  ``2`` and ``3``, with labels in the published order. Signals are in ``eeg_raw_data``, and features of 4 s
  windows in ``eeg_feature_smooth``.

Signals are preferred. The authors smoothed the features (``de_LDS``, and ``psd_LDS`` for the feature set
``psd``), so each window holds information from its whole trial; a finding says so. In a renamed directory,
the number of windows gives their length.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isclose
from pathlib import Path

import numpy as np
import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.containers.source import Source
from eegfold.datasets.arrays import (
    UNMODIFIED_FILE_HINT,
    ExpectedShape,
    read_matlab_shapes,
    read_matlab_variables,
    validate_array,
    validate_shape,
)
from eegfold.datasets.clips import RELEASED_BANDS, Clips, make_band_feature_windows, make_clip_recording
from eegfold.datasets.discovery import DatasetQuery, DatasetVariant, read_preferred_variant
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_list

CHANNELS = (
    "Fp1", "Fpz", "Fp2", "AF3", "AF4",
    "F7", "F5", "F3", "F1", "Fz", "F2", "F4", "F6", "F8",
    "FT7", "FC5", "FC3", "FC1", "FCz", "FC2", "FC4", "FC6", "FT8",
    "T7", "C5", "C3", "C1", "Cz", "C2", "C4", "C6", "T8",
    "TP7", "CP5", "CP3", "CP1", "CPz", "CP2", "CP4", "CP6", "TP8",
    "P7", "P5", "P3", "P1", "Pz", "P2", "P4", "P6", "P8",
    "PO7", "PO5", "PO3", "POz", "PO4", "PO6", "PO8",
    "CB1", "O1", "Oz", "O2", "CB2",
)  # fmt: skip

_SFREQ = 200.0
_FILE_NAME_PATTERN = r"\d+_\d{8}\.mat"
# The group is the trial number. The name of a signal variable starts with the subject's initials.
_SIGNAL_VARIABLE_PATTERN = r"\w+_eeg(\d+)"
_FEATURE_VARIABLE_PATTERN = r"de_LDS(\d+)"
_FEATURE_SETS = ("de", "psd")


@dataclass(frozen=True)
class _TrialVariable:
    """The name and shape of the MATLAB variable that contains one trial."""

    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class SEEDRelease:
    """The layout and labels of one dataset in the SEED family.

    Attributes
    ----------
    name : str
        The name of the dataset.
    signal_directory : str
        A glob for the directories of the signals, relative to the root.
    feature_directories : tuple of str
        Globs for the directories of the released features, in order of preference.
    window_seconds : tuple of float
        The window lengths with which features were released, starting with the default.
    session_seconds : float or None
        The total duration of a session's clips. It identifies the window length in a renamed directory.
    classes : tuple of str
        The class names.
    label_orders : tuple of str
        One digit per trial, which is an index into ``classes``. There is one string if all sessions show the
        same clips, and one per session otherwise.
    passband : tuple of float or None
        The cutoffs of the released signals in Hz, if they are filtered.
    """

    name: str
    signal_directory: str
    feature_directories: tuple[str, ...]
    window_seconds: tuple[float, ...]
    session_seconds: float | None = None
    classes: tuple[str, ...]
    label_orders: tuple[str, ...]
    passband: tuple[float, float] | None = None

    def read_source(self, query: DatasetQuery) -> Source | None:
        """Read the signals or, if they are absent, the released features.

        Parameters
        ----------
        query : DatasetQuery
            The user's path, pattern and requested features.

        Returns
        -------
        Source or None
            One recording per session, or windows. None if the path is not this dataset.

        Raises
        ------
        InputError
            If a file is damaged, or the files that are present cannot provide the requested features.
        """
        if (query.path / "SEED_EEG").is_dir():  # Newer downloads have this additional directory level.
            query = replace(query, path=query.path / "SEED_EEG")
        is_signal_file = partial(self._has_all_trials, _SIGNAL_VARIABLE_PATTERN)
        is_feature_file = partial(self._has_all_trials, _FEATURE_VARIABLE_PATTERN)
        signal_files = query.find_files(self.signal_directory, _FILE_NAME_PATTERN, is_signal_file)
        feature_sets = [name for name in _FEATURE_SETS if name in query.features] or ["de"]
        variants = [DatasetVariant("signals", signal_files, self._read_signals)]
        known_files: set[Path] = set()
        for directory in self.feature_directories:
            # Files in a renamed directory match every variant, and are listed under the first.
            files = query.find_files(directory, _FILE_NAME_PATTERN, is_feature_file)
            if known_files.isdisjoint(files):
                known_files.update(files)
                read_features = partial(self._read_features, feature_sets)
                title = "smoothed features" + (
                    f" ({files[0].parent.name})" if len(self.feature_directories) > 1 and files else ""
                )
                variants.append(DatasetVariant(title, files, read_features, feature_sets=_FEATURE_SETS))
        return read_preferred_variant(self.name, query, variants, self._find_label_files)

    @property
    def _n_trials(self) -> int:
        """The number of trials in a session."""
        return len(self.label_orders[0])

    @property
    def _has_shared_clips(self) -> bool:
        """Whether all sessions show the same clips in the same order."""
        return len(self.label_orders) == 1

    def _has_all_trials(self, variable_pattern: str, file: Path) -> bool:
        """Return whether a file has this dataset's number of trials and channels."""
        variables = _find_trial_variables(file, variable_pattern).values()
        has_all_channels = all(variable.shape[0] == len(CHANNELS) for variable in variables)
        return len(variables) == self._n_trials and has_all_channels

    def _find_label_files(self, file: Path) -> list[Path]:
        """Find ``label.mat`` next to a data file. It applies only if all sessions have the same labels."""
        return list(file.parent.glob("label.mat")) if self._has_shared_clips else []

    def _get_recording_name(self, file: Path) -> str:
        """Return a unique name, which includes the session directory if there is one."""
        return file.stem if self._has_shared_clips else f"{file.parent.name}/{file.stem}"

    def _parse_identity(self, file: Path) -> dict[str, str]:
        """Parse the subject from the file name, and the session from the file's date or directory."""
        subject = file.stem.split("_")[0]
        if self._has_shared_clips:
            names_by_date = sorted(other.name for other in file.parent.glob(f"{subject}_{'[0-9]' * 8}.mat"))
            session = str(names_by_date.index(file.name) + 1)
        else:
            session = file.parent.name
            if session not in ("1", "2", "3"):
                raise InputError(
                    f"{file}: {self.name}'s labels differ between sessions, and only the directory name "
                    "identifies the session. Move the file back to its directory 1, 2 or 3."
                )
        return {"dataset": self.name, "subject": subject, "session": session}

    def _read_class_indices(self, file: Path, session: str) -> list[int]:
        """Read each trial's index into ``classes`` from ``label.mat``, or else use the published order."""
        if label_files := self._find_label_files(file):
            return _read_label_file(label_files[0])
        label_order = self.label_orders[0 if self._has_shared_clips else int(session) - 1]
        return [int(digit) for digit in label_order]

    def _read_trials(
        self, file: Path, variable_pattern: str, expected_shape: ExpectedShape, step_seconds: float
    ) -> tuple[list[_TrialVariable], pd.DataFrame]:
        """Return a file's trial variables and trial table, in presentation order.

        Axis 1 of each variable is time, with a step of ``step_seconds``.
        """
        variable_by_trial = _find_trial_variables(file, variable_pattern)
        session = self._parse_identity(file)["session"]
        class_indices = self._read_class_indices(file, session)
        trial_numbers = list(variable_by_trial)
        if not trial_numbers or min(trial_numbers) < 1 or max(trial_numbers) > len(class_indices):
            raise InputError(
                f"{file} does not contain {self.name}'s trials 1 to {len(class_indices)}. "
                f"{UNMODIFIED_FILE_HINT}"
            )
        variables = list(variable_by_trial.values())
        lengths = [
            validate_shape(file, variable.name, variable.shape, expected_shape)[1] for variable in variables
        ]
        stimuli = (
            trial_numbers if self._has_shared_clips else [f"{session}-{number}" for number in trial_numbers]
        )
        trials = pd.DataFrame(
            {
                "label": [self.classes[class_indices[number - 1]] for number in trial_numbers],
                "trial": trial_numbers,
                "stimulus": stimuli,
                "clock": np.cumsum([0, *lengths[:-1]]) * step_seconds,
            }
        )
        return variables, trials

    def _report_missing_trials(self, n_trials_by_name: dict[str, int]) -> list[Finding]:
        """Create a finding for incomplete files. A file truncated between two trials is still readable."""
        incomplete_names = [name for name, n_trials in n_trials_by_name.items() if n_trials < self._n_trials]
        if not incomplete_names:
            return []
        message = (
            f"{format_list(incomplete_names)}: fewer than {self.name}'s {self._n_trials} trials. "
            "The download may be incomplete."
        )
        return [Finding("source", "warning", message, code="missing_trials")]

    def _read_signals(self, files: Sequence[Path]) -> Source:
        """Create one recording per file."""
        recordings = []
        for file in files:
            variables, trials = self._read_trials(
                file, _SIGNAL_VARIABLE_PATTERN, (len(CHANNELS), "time"), step_seconds=1 / _SFREQ
            )
            recording = make_clip_recording(
                self._get_recording_name(file),
                read_clips=partial(_read_clips, file, [variable.name for variable in variables]),
                clip_lengths=[variable.shape[1] for variable in variables],
                trials=trials,
                sfreq=_SFREQ,
                channels=CHANNELS,
                identity=self._parse_identity(file),
                files=[file, *self._find_label_files(file)],
                passband=self.passband,
            )
            recordings.append(recording)
        findings = self._report_missing_trials(
            {recording.name: len(recording.trials) for recording in recordings}
        )
        return Source(f"{self.name} signals", recordings=recordings, findings=findings)

    def _find_window_seconds(self, file: Path) -> float:
        """Find the window length of a feature file from its directory's name, or else its window count."""
        match = re.search(r"(?<![\d.])(\d+)s$", file.parent.name, re.IGNORECASE)
        if match and int(match[1]) in self.window_seconds:
            return int(match[1])
        variables = _find_trial_variables(file, _FEATURE_VARIABLE_PATTERN).values()
        n_windows = sum(variable.shape[1] for variable in variables if len(variable.shape) > 1)
        for seconds in self.window_seconds:
            if self.session_seconds and isclose(n_windows * seconds, self.session_seconds, rel_tol=0.1):
                return seconds
        return self.window_seconds[0]

    def _read_features(self, feature_sets: list[str], files: Sequence[Path]) -> Source:
        """Read the released features, which were smoothed with a linear dynamical system (LDS)."""
        expected_shape = (len(CHANNELS), "time", len(RELEASED_BANDS))
        window_seconds = self._find_window_seconds(files[0])
        trial_features = []
        trials_by_name = {}
        for file in files:
            variables, trials = self._read_trials(
                file, _FEATURE_VARIABLE_PATTERN, expected_shape, step_seconds=window_seconds
            )
            trial_features += _read_trial_features(file, variables, feature_sets)
            name = self._get_recording_name(file)
            trials_by_name[name] = trials.assign(**self._parse_identity(file), recording=name)
        windows = make_band_feature_windows(
            np.concatenate(trial_features),
            pd.concat(trials_by_name.values()),
            n_windows_per_trial=[len(features) for features in trial_features],
            window_seconds=window_seconds,
            channels=CHANNELS,
            feature_sets=feature_sets,
        )
        message = (
            f"{self.name}'s released features were smoothed by its authors, so each window contains "
            "information from its whole trial and window scores are close to trial scores. For unsmoothed "
            f"features, pass the directory {Path(self.signal_directory).parts[0]} as the source."
        )
        findings = [Finding("source", "warning", message, code="smoothed_features")]
        findings += self._report_missing_trials(
            {name: len(trials) for name, trials in trials_by_name.items()}
        )
        description = f"{self.name} smoothed {' and '.join(map(str.upper, feature_sets))} features"
        return Source(description, windows=windows, findings=findings)


def _find_trial_variables(file: Path, variable_pattern: str) -> dict[int, _TrialVariable]:
    """Find the variables that match ``variable_pattern``, keyed and sorted by trial number."""
    entries = []
    for name, shape in read_matlab_shapes(file).items():
        if match := re.fullmatch(variable_pattern, name):
            entries.append((int(match[1]), name, shape))
    return {number: _TrialVariable(name, shape) for number, name, shape in sorted(entries)}


def _read_label_file(file: Path) -> list[int]:
    """Read the labels -1, 0 and 1 in ``label.mat`` as the class indices 0, 1 and 2."""
    labels = validate_array(file, read_matlab_variables(file, ["label"]), "label", (1, "trials"))[0]
    if not np.isin(labels, [-1, 0, 1]).all():
        raise InputError(f"{file} has labels other than -1, 0 and 1. {UNMODIFIED_FILE_HINT}")
    return [int(label) + 1 for label in labels]


def _read_clips(file: Path, variable_names: list[str]) -> Clips:
    """Read the signal of each trial."""
    arrays = read_matlab_variables(file, variable_names)
    return [validate_array(file, arrays, name, (len(CHANNELS), "samples")) for name in variable_names]


def _read_trial_features(
    file: Path, de_variables: list[_TrialVariable], feature_sets: list[str]
) -> list[np.ndarray]:
    """Read one array of shape (n_windows, n_channels, n_bands, n_feature_sets) per trial."""
    names_by_trial = []
    for variable in de_variables:
        names_by_trial.append([variable.name.replace("de", feature_set) for feature_set in feature_sets])
    arrays = read_matlab_variables(file, [name for names in names_by_trial for name in names])
    trial_features = []
    for variable, names in zip(de_variables, names_by_trial, strict=True):
        values = [validate_array(file, arrays, name, variable.shape) for name in names]
        trial_features.append(np.stack(values, axis=-1).swapaxes(0, 1))
    return trial_features


SEED = SEEDRelease(
    name="SEED",
    signal_directory="Preprocessed_EEG",
    feature_directories=("ExtractedFeatures", "ExtractedFeatures_1s", "ExtractedFeatures_4s"),
    window_seconds=(1, 4),
    session_seconds=3394,
    classes=("negative", "neutral", "positive"),
    label_orders=("210012012210120",),
    passband=(0.0, 75.0),
)
SEED_IV = SEEDRelease(
    name="SEED-IV",
    signal_directory="eeg_raw_data/[123]",
    feature_directories=("eeg_feature_smooth/[123]",),
    window_seconds=(4,),
    classes=("neutral", "sad", "fear", "happy"),
    label_orders=("123020010121112322330303", "213002023323201121030131", "122133311210233023002010"),
)
