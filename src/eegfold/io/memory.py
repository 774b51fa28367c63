"""Readers for in-memory sources: MNE objects, data frames and arrays."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.recording import Recording, Signal
from eegfold.containers.schema import METADATA_COLUMNS
from eegfold.containers.source import Source
from eegfold.io.arrays.trials import convert_trial_array
from eegfold.io.assembly import assemble_source
from eegfold.io.channels import check_no_array_settings
from eegfold.io.columns import standardize_trial_table
from eegfold.io.formats.mne_objects import convert_mne_to_recordings, get_loaded_instance, silence_mne
from eegfold.io.labels import UnlabeledRecording, label_feature_table
from eegfold.io.tables.reader import read_feature_frame, read_table_source
from eegfold.utils.digests import compute_digest
from eegfold.utils.errors import InputError


def read_in_memory(
    source: Any,
    settings: SourceSettings,
    *,
    rows: Any = None,
    channels: Sequence[str] | None = None,
    task_columns: Collection[str] = (),
) -> Source:
    """Read an array, a DataFrame or MNE objects without modifying them.

    Parameters
    ----------
    source : ndarray, DataFrame, Raw, Epochs, list or dict
        A list holds MNE objects. A dict maps each subject to one MNE object or a list of them.
    settings : SourceSettings
    rows, channels : optional
        For an array only; see ``read_array``.
    task_columns : collection of str
        The columns from which tasks derive labels.

    Returns
    -------
    Source

    Raises
    ------
    InputError
        If ``source`` has an unsupported type, or an argument or setting does not apply to its type.
    """
    if isinstance(source, np.ndarray):
        return read_array(source, rows, channels, settings, task_columns)
    check_no_array_arguments(rows, channels)
    if settings.pattern or settings.manifest:
        raise InputError("A pattern or manifest describes files, but the source is already in memory.")
    if isinstance(source, pd.DataFrame):
        return read_dataframe(source, settings, task_columns)
    return _read_mne_objects(source, settings, task_columns)


def check_no_array_arguments(rows: Any, channels: Sequence[str] | None) -> None:
    """Raise ``InputError`` if ``rows`` or ``channels`` is given for a source that is not an array."""
    if rows is not None or channels is not None:
        raise InputError("rows= and channels= describe a NumPy array. Other sources hold their own.")


def read_dataframe(frame: pd.DataFrame, settings: SourceSettings, task_columns: Collection[str]) -> Source:
    """Read a table of samples or of features.

    Parameters
    ----------
    frame : DataFrame
    settings : SourceSettings
    task_columns : collection of str
        The columns from which tasks derive labels. They are never features.

    Returns
    -------
    Source
    """
    source = read_table_source(frame, "the DataFrame", settings, task_columns)
    source.validation_issues.extend(check_no_array_settings(settings, ["variable", "tmin"]))
    if source.windows is not None:
        return label_feature_table(source, settings, task_columns)
    inputs = [
        UnlabeledRecording(recording, is_label_applied=bool(settings.label))
        for recording in source.recordings
    ]
    return _hash_and_assemble(source, inputs, settings, task_columns)


def read_array(
    array: NDArray[Any],
    rows: Any,
    channels: Sequence[str] | None,
    settings: SourceSettings,
    task_columns: Collection[str],
) -> Source:
    """Read an array of features or of trials.

    Parameters
    ----------
    array : ndarray of shape (n_windows, n_features) or (n_trials, n_channels, n_samples)
        Trials are in ``settings.unit``, by default microvolts, and need ``settings.sfreq``.
    rows : DataFrame or dict
        The label, identities and other columns along the first axis.
    channels : sequence of str or None
        The feature or channel names along the second axis.
    settings : SourceSettings
    task_columns : collection of str
        The columns from which tasks derive labels.

    Returns
    -------
    Source

    Raises
    ------
    InputError
        If a shape or dtype is invalid, or ``rows`` or the sampling rate is missing.
    """
    if array.ndim not in (2, 3) or array.dtype.kind not in "fiu" or not array.size:
        raise InputError(
            f"The array has shape {array.shape} and type {array.dtype}. Give numbers as "
            "windows × features, or as trials × channels × samples."
        )
    if settings.axes:
        if array.ndim != 3 or len(settings.axes) != 3:
            raise InputError("For an array in memory, source.axes must list trials, channels and samples.")
        array = array.transpose([settings.axes.index(axis) for axis in ("trials", "channels", "samples")])
    if channels is None:
        channels = settings.channel_names
    if channels is not None and len(channels) != array.shape[1]:
        raise InputError(
            f"channels has {len(channels)} names, but the array's second axis has {array.shape[1]}."
        )
    metadata = _build_metadata(rows, len(array), settings)
    if array.ndim == 2:
        return _read_feature_array(array, metadata, channels, settings, task_columns)
    if channels is None:
        channels = [f"Ch{index + 1}" for index in range(array.shape[1])]
    recordings = _convert_trial_array(array, metadata, [str(name) for name in channels], settings)
    inputs = [UnlabeledRecording(recording) for recording in recordings]
    return _hash_and_assemble(
        Source("array of trials", validation_issues=check_no_array_settings(settings, ["variable"])),
        inputs,
        settings,
        task_columns,
    )


def _read_mne_objects(source: Any, settings: SourceSettings, task_columns: Collection[str]) -> Source:
    """Read a Raw or Epochs, a list of them, or a dict of them by subject."""
    inputs = []
    for name, attributes, instance in _iterate_mne_objects(source):
        with silence_mne():
            recordings = convert_mne_to_recordings(
                instance, partial(get_loaded_instance, instance), name, settings
            )
        inputs += [UnlabeledRecording(recording, attributes) for recording in recordings]
    if not inputs:
        raise InputError("The source is empty. Give at least one Raw or Epochs.")
    return _hash_and_assemble(
        Source("MNE objects", validation_issues=check_no_array_settings(settings)),
        inputs,
        settings,
        task_columns,
    )


def _iterate_mne_objects(source: Any) -> Iterator[tuple[str, dict[str, Any], Any]]:
    """Yield the recording name, the attributes and the instance of each MNE object in ``source``."""
    from mne import BaseEpochs
    from mne.io import BaseRaw

    instances_by_subject = source if isinstance(source, Mapping) else {None: source}
    for subject, instances in instances_by_subject.items():
        if not isinstance(instances, list | tuple):
            instances = [instances]
        for number, instance in enumerate(instances, start=1):
            if not isinstance(instance, BaseRaw | BaseEpochs):
                raise InputError(
                    f"Cannot read a {type(instance).__name__} as a source. Give a path, a DataFrame, a NumPy "
                    "array, or MNE's Raw or Epochs (one, a list, or a dict by subject)."
                )
            name = f"Raw {number}" if isinstance(instance, BaseRaw) else f"Epochs {number}"
            if subject is None:
                yield name, {}, instance
            else:
                yield f"{subject}/{name}", {"subject": subject}, instance


def _build_metadata(rows: Any, n_rows: int, settings: SourceSettings) -> pd.DataFrame:
    """Convert the ``rows`` argument to a trial table with ``n_rows`` rows."""
    if rows is None:
        raise InputError("An array has no labels. Give them with rows={'label': y, 'subject': ...}.")
    try:
        # np.asarray drops the index of a Series, so that columns are aligned by position.
        columns = {name: np.asarray(values) if np.ndim(values) else values for name, values in rows.items()}
        metadata = pd.DataFrame(columns)
    except (ValueError, AttributeError) as error:
        raise InputError(
            "rows must be a DataFrame or a dict of equally long columns, with 'label'."
        ) from error
    if len(metadata) != n_rows:
        raise InputError(f"rows has {len(metadata):,} rows, but the array has {n_rows:,}.")
    return standardize_trial_table(metadata, "rows", settings)


def _read_feature_array(
    array: NDArray[Any],
    metadata: pd.DataFrame,
    feature_names: Sequence[str] | None,
    settings: SourceSettings,
    task_columns: Collection[str],
) -> Source:
    """Read an array of shape (n_windows, n_features) as a feature table."""
    if feature_names is None:
        feature_names = [f"x{index + 1}" for index in range(array.shape[1])]
    frame = pd.concat([metadata, pd.DataFrame(array, columns=list(feature_names))], axis="columns")
    # Extra metadata columns, such as ratings, are never features.
    extra_columns = [column for column in metadata if column not in METADATA_COLUMNS]
    source = read_feature_frame(
        frame, "the array", settings.model_copy(update={"columns": {}}), extra_columns
    )
    return label_feature_table(source, settings, task_columns)


def _convert_trial_array(
    array: NDArray[Any], metadata: pd.DataFrame, channel_names: list[str], settings: SourceSettings
) -> list[Recording]:
    """Convert an array of shape (n_trials, n_channels, n_samples) to one recording per session."""
    if settings.sfreq is None:
        raise InputError("An array of trials does not declare its sampling rate. Give it in Hz with sfreq=.")
    recordings = convert_trial_array(array, lambda: array, metadata, channel_names, "the array", settings)
    # Each recording keeps only its own samples, because it is sent to a worker.
    return [replace(recording, load=partial(_copy_signal, recording.load())) for recording in recordings]


def _copy_signal(signal: Signal) -> Signal:
    """Copy the samples, because callers of ``Recording.load`` may modify them in place."""
    return replace(signal, data=signal.data.copy(), eog=None if signal.eog is None else signal.eog.copy())


def _hash_and_assemble(
    source: Source, inputs: list[UnlabeledRecording], settings: SourceSettings, task_columns: Collection[str]
) -> Source:
    """Assemble a source that has no files to hash, using digests of its samples instead."""
    hashes = {
        item.recording.name: compute_digest(item.recording.load().data)
        for item in inputs
        if item.recording.channels and item.recording.sfreq > 0
    }
    inputs = [
        replace(item, content_key=hashes.get(item.recording.name, item.recording.name)) for item in inputs
    ]
    return assemble_source(replace(source, hashes=hashes), inputs, settings, task_columns)
