"""The reader for one array file, which holds trials or a continuous recording.

The layout of an ``.npz``, ``.npy`` or ``.mat`` file (v7.3 too) is inferred and reported. Samples are in µV
unless ``source.unit`` says otherwise. Pickled objects are never loaded. Each setting below overrides what
is found:

- ``source.variable``, such as ``EEG.data`` for a struct's field: the only large numeric variable.
- ``source.axes``: the only order that fits the numbers of names, labels and times. Of two undecided axes,
  one that is 4 times as long is samples and the other channels.
- ``source.channel_names``: ``channels``, ``ch_names``, ``clab``, ``chanlocs.labels`` or FieldTrip's
  ``label``; else Ch1, Ch2 and so on.
- ``source.sfreq``: ``sfreq``, ``fs``, ``srate``, ``fsample`` or ``sampling_rate``.
- ``source.tmin``: ``tmin``, ``xmin``, or ``times`` that start below 0; else 0.
- ``source.label``: ``y``, ``label``, ``labels`` or ``trialinfo``, per trial (one-hot too), event, sample
  or file.
- ``source.columns.subject`` and so on: ``subject``, ``session``, ``run``, ``block`` and ``stimulus``.
- ``source.columns.onset`` and ``source.columns.duration``: an ``events`` matrix as in MNE, or ``onsets``,
  ``pos`` or ``latency`` with as many labels. Onsets are seconds if none exceeds the duration in seconds.
  Otherwise they count samples, from 1 in ``.mat`` files.
- ``source.columns.marker``: ``stim``, ``trigger`` or ``marker``, with a code per sample.

Other variables with one value per trial are further columns; a matrix gives ``ratings.1``, ``ratings.2``
and so on. The variables of an ``.npy`` file are the files beside it: for ``X_train.npy``, ``y`` is
``y_train.npy``, ``X_train_y.npy`` or ``y.npy``.
"""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.source import Source
from eegfold.io.arrays.layout import LABEL_PATTERN, ArrayLayout, resolve_layout
from eegfold.io.arrays.metadata import find_sample_codes, read_events, read_row_metadata
from eegfold.io.arrays.trials import convert_trial_array
from eegfold.io.arrays.variables import ArrayLayoutError, Variables, load_variables, normalize_field_name
from eegfold.io.columns import convert_to_text
from eegfold.io.events import count_events
from eegfold.io.files.external_events import replace_events
from eegfold.io.formats.mne_objects import convert_mne_to_recordings, silence_mne
from eegfold.io.paths import FileVersion, get_file_version
from eegfold.io.tables.trials import find_run_starts
from eegfold.io.units import VOLTS_PER_MICROVOLT
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_count, format_list

_MIN_RUN_DURATION = 0.1
"""In seconds. Shorter runs of a per-sample label are trigger pulses."""
_MIN_IDLE_FRACTION = 0.5


@dataclass(frozen=True)
class _ArrayFile:
    """A picklable reference from which any process can read the samples of an array file."""

    path: Path
    version: FileVersion
    layout: ArrayLayout
    settings: SourceSettings = field(hash=False)

    def read_samples(self) -> NDArray[Any]:
        """Load the file, and return its samples with the axes in the order trials, channels, samples."""
        if get_file_version(self.path) != self.version:
            raise InputError(f"{self.path.name} changed while eegfold was using it. Start the run again.")
        return self.layout.get_samples(load_variables(self.path, self.settings))


@lru_cache(maxsize=1)
def _read_samples_cached(file: _ArrayFile) -> NDArray[Any]:
    """Read a file's samples and cache them, so that it is loaded once for all of its recordings."""
    return file.read_samples()


def read_array_file(path: Path, name: str, settings: SourceSettings) -> Source:
    """Read the layout, labels and events of an ``.npz``, ``.npy`` or ``.mat`` file.

    Parameters
    ----------
    path : Path
    name : str
        The recording's name.
    settings : SourceSettings

    Returns
    -------
    Source
        Its recordings list every event as a trial. If the layout is ambiguous, it has no recordings and a
        validation issue. Any exception may be raised for a damaged file.
    """
    variables = load_variables(path, settings)
    try:
        layout = resolve_layout(variables, settings)
        file = _ArrayFile(path, get_file_version(path), layout, settings)
        read_source = _read_trials if "trials" in layout.axes else _read_continuous_recording
        source = read_source(file, variables, name)
        _check_labels_are_readable(source, variables)
    except ArrayLayoutError as error:
        issue = ValidationIssue("ambiguous_array", f"{name} {error}", settings=(f"source.{error.key}",))
        return Source("array file", validation_issues=[issue])
    recordings = [replace(recording, files=variables.files) for recording in source.recordings]
    if variables.find_named(settings.columns.get("marker"), layout.variable):
        marker_names = (settings.columns["marker"],)
        recordings = [replace(recording, trigger_channels=marker_names) for recording in recordings]
    return replace(
        source,
        recordings=recordings,
        findings=[*source.findings, *_describe_layout(variables, layout, path.suffix.lower())],
    )


def _describe_layout(variables: Variables, layout: ArrayLayout, suffix: str) -> list[Finding]:
    """Say how the samples were read. The findings omit the file's name, so equal ones merge."""
    message = (
        f"In {suffix} files, '{layout.variable}' is read as {' × '.join(layout.axes)}, with "
        f"{format_count(len(layout.channel_names), 'channel')} at {layout.sfreq:g} Hz."
    )
    findings = [Finding("files", "info", message, code="array_layout")]
    if variables.unreadable_names:
        message = (
            f"In {suffix} files, {format_list(variables.unreadable_names)} hold Python or MATLAB objects, "
            "which are never loaded. To use one, save it as an array of numbers or of text."
        )
        findings.append(Finding("files", "warning", message, code="array_objects_ignored"))
    return findings


def _check_labels_are_readable(source: Source, variables: Variables) -> None:
    """Raise ``ArrayLayoutError`` if the only labels are objects, as those from pandas often are."""
    names = [
        name for name in variables.unreadable_names if re.fullmatch(LABEL_PATTERN, normalize_field_name(name))
    ]
    if names and all(recording.trials["label"].isna().all() for recording in source.recordings):
        raise ArrayLayoutError(
            f"stores {names[0]} as objects, which are never loaded because that can run code. Save the "
            "labels as numbers or text, with labels.astype(str) in Python or cellstr(labels) in MATLAB.",
            "label",
        )


def _read_trials(file: _ArrayFile, variables: Variables, name: str) -> Source:
    """Read a file of trials as one recording per subject and session."""
    layout = file.layout
    array = layout.get_samples(variables)
    metadata = read_row_metadata(variables, layout, len(array), name, file.settings)
    settings = file.settings.model_copy(update={"sfreq": layout.sfreq, "tmin": layout.tmin})
    # A memory-mapped .npy file needs no cache, and a cached one could not be deleted on Windows.
    is_mapped = file.path.suffix.lower() == ".npy"
    read_samples = file.read_samples if is_mapped else partial(_read_samples_cached, file)
    recordings = convert_trial_array(array, read_samples, metadata, layout.channel_names, name, settings)
    return Source("array of trials", recordings)


def _read_continuous_recording(file: _ArrayFile, variables: Variables, name: str) -> Source:
    """Read a continuous file, with its onsets, its trigger codes or its labels per sample or per file."""
    layout, settings = file.layout, file.settings
    samples = layout.get_samples(variables)
    n_samples = samples.shape[1]
    code_variable, is_trigger = find_sample_codes(variables, layout, n_samples, settings)
    is_declared = code_variable in (
        variables.find_named(declared_name, layout.variable)
        for declared_name in (settings.label, settings.columns.get("marker"))
        if declared_name
    )
    events = (
        None if code_variable and is_declared else read_events(variables, layout, n_samples, name, settings)
    )
    label_runs, trigger = None, None
    if code_variable and events is None:
        codes = variables.arrays[code_variable]
        if codes.dtype.kind == "U" or not (is_trigger or _has_pulses(codes, layout.sfreq)):
            label_runs = _find_label_runs(codes, code_variable, layout.sfreq)
        else:
            trigger = (settings.columns.get("marker", "trigger codes"), np.array(codes))

    gain = [*[VOLTS_PER_MICROVOLT] * len(samples), *([1.0] if trigger else [])]
    with silence_mne():
        raw = _make_raw(samples, layout, trigger)
        (recording,) = convert_mne_to_recordings(raw, partial(_open_raw, file), name, settings, gain=gain)
    is_label_per_row = (
        events is not None or variables.find_named(settings.label, layout.variable) == code_variable
    )
    scalar_settings = settings.model_copy(update={"label": None}) if is_label_per_row else settings
    scalars = read_row_metadata(variables, layout, 1, name, scalar_settings).iloc[0].dropna()
    identity = scalars.filter(["dataset", "subject", "session"]).to_dict()
    source = Source("continuous array", [replace(recording, identity=identity)])
    if events is not None:
        return replace_events(source, events, settings.events or ())

    trials = recording.trials if label_runs is None else label_runs
    has_file_label = trials.empty and ("label" in scalars or settings.label in scalars)
    if has_file_label:
        trials = pd.DataFrame({"onset": [0.0], "duration": recording.duration, "label": scalars.get("label")})
    trials = trials.astype({"label": "str"}).assign(**scalars.drop("label", errors="ignore"))
    if settings.label and code_variable and is_label_per_row:
        trials[settings.label] = trials["label"]
    recording = replace(source.recordings[0], trials=trials)
    if label_runs is not None or has_file_label:
        recording = replace(recording, events=count_events(trials), event_locked=False)
    return replace(source, recordings=[recording])


def _has_pulses(codes: NDArray[Any], sfreq: float) -> bool:
    """Return whether numeric ``codes`` are mostly 0, with other values that last only briefly."""
    is_active = np.nan_to_num(codes) != 0
    n_pulses = np.count_nonzero(is_active[1:] & ~is_active[:-1]) + is_active[0]
    is_brief = is_active.sum() < n_pulses * max(_MIN_RUN_DURATION * sfreq, 2)
    is_sparse = n_pulses < _MIN_RUN_DURATION * len(codes) and is_active.mean() < _MIN_IDLE_FRACTION
    return bool(is_brief and is_sparse)


def _find_label_runs(labels: NDArray[Any], variable: str, sfreq: float) -> pd.DataFrame:
    """Create one trial for each run of samples that have the same label."""
    starts = find_run_starts(pd.DataFrame({"label": labels}))
    durations = np.diff(starts, append=len(labels)) / sfreq
    names = convert_to_text(pd.Series(labels[starts]))
    trials = pd.DataFrame({"onset": starts / sfreq, "duration": durations, "label": names})
    trials = trials.dropna(ignore_index=True)
    if len(trials) and trials["duration"].median() < _MIN_RUN_DURATION:
        raise ArrayLayoutError(
            f"has a label in {variable} that changes every few rows, so the rows are not EEG samples. Check "
            f"{format_setting('source.axes', 'trials,channels,samples')}, or save features as a table.",
            "axes",
        )
    return trials


def _make_raw(samples: NDArray[Any], layout: ArrayLayout, trigger: tuple[str, NDArray[Any]] | None) -> Any:
    """Create a Raw in volts. ``trigger`` is the name and the codes of an additional stim channel."""
    from mne import create_info
    from mne.io import RawArray

    data = np.empty((len(samples) + bool(trigger), samples.shape[1]))
    np.multiply(samples, VOLTS_PER_MICROVOLT, out=data[: len(samples)], dtype=np.float64)
    names, types = list(layout.channel_names), ["eeg"] * len(samples)
    if trigger:
        names.append(trigger[0])
        types.append("stim")
        data[-1] = trigger[1]
    return RawArray(data, create_info(names, layout.sfreq, types))


def _open_raw(file: _ArrayFile) -> Any:
    """Load a continuous file again. Its trigger is the last channel and is not loaded, so it is omitted."""
    return _make_raw(file.read_samples(), file.layout, None)
