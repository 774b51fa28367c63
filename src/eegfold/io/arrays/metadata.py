"""The labels, identities and events that an array file stores beside its samples."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.io.arrays.layout import LABEL_PATTERN, ArrayLayout
from eegfold.io.arrays.variables import ArrayLayoutError, Variables, normalize_field_name
from eegfold.io.columns import normalize_column_name, standardize_trial_table
from eegfold.utils.options import format_setting

_EVENT_LABEL_PATTERN = r"(event)?(types?|codes?|values?|ids?|descriptions?)"
_ONSET_PATTERN = r"(event|trial|cue)?(onsets?|pos|positions?|latency|latencies)|trial"
_TRIGGER_PATTERN = r"stim|trig(gers?)?|markers?|status|events?"
_IDENTITY_PATTERN = r"(subject|subj|participant|session|run|block|stimulus|video|clip)s?(ids?)?"
_MAX_MATRIX_COLUMNS = 32


def read_row_metadata(
    variables: Variables, layout: ArrayLayout, n_rows: int, name: str, settings: SourceSettings
) -> pd.DataFrame:
    """Collect the variables that have one value per trial or event, and the scalar identities and label.

    Parameters
    ----------
    variables : Variables
    layout : ArrayLayout
    n_rows : int
        The number of trials or events. With 1, only scalars are collected.
    name : str
        The file's name, for error messages.
    settings : SourceSettings
        ``label`` and ``columns`` may name variables.

    Returns
    -------
    DataFrame
        A standardized trial table without ``onset`` and ``duration``. The columns of a matrix are numbered
        from 1, as in ``ratings.2``.

    Raises
    ------
    ArrayLayoutError
        If the labels are ambiguous, or their number is not ``n_rows``.
    """
    scope = layout.variable
    declared_names = [settings.label, *settings.columns.values()]
    declared_variables = {variables.find_named(declared, scope): declared for declared in declared_names}
    columns: dict[str, Any] = {}
    for variable in (*declared_variables, *variables.find_matching(".*", scope, _has_rows(n_rows))):
        if variable is None or _holds_channel_names(variables.arrays[variable], layout):
            continue
        array, field = variables.arrays[variable], normalize_field_name(variable)
        if variable in declared_variables and array.ndim and not _has_rows(n_rows)(array):
            if declared_variables[variable] != settings.label:
                continue  # Such as a trigger, which has one value per sample.
            raise _make_length_error(variables, variable, n_rows)
        if variable in declared_variables or not re.fullmatch(r"t|times?|trials?|durations?|clock", field):
            column = declared_variables.get(variable) or variable.rpartition(".")[2]
            columns |= _convert_to_columns(column, array)
    for variable in variables.find_matching(_IDENTITY_PATTERN, scope, lambda array: array.ndim == 0):
        columns.setdefault(variable.rpartition(".")[2], variables.arrays[variable].item())
    if "label" not in settings.columns and (label := _find_labels(variables, layout, n_rows, settings)):
        label_columns = _convert_to_columns("label", variables.arrays[label])
        if "label" in label_columns:
            columns |= label_columns
    metadata = pd.DataFrame(columns, index=range(n_rows))
    # Variables have plural names, such as "subjects".
    singular_names = {
        column: column.removesuffix("s")
        for column in metadata
        if re.fullmatch(_IDENTITY_PATTERN, normalize_column_name(column))
        and column not in (*declared_names, "stimulus")
        and column.removesuffix("s") not in metadata
    }
    metadata = standardize_trial_table(metadata.rename(columns=singular_names), name, settings)
    return metadata.drop(columns=["onset", "duration", "path"], errors="ignore")


def _has_rows(n_rows: int) -> Callable[[NDArray[Any]], bool]:
    """Create the test for a vector, or a narrow matrix, with ``n_rows`` rows."""

    def has_rows(array: NDArray[Any]) -> bool:
        return array.shape[:1] == (n_rows,) and array.ndim <= 2 and array.size <= n_rows * _MAX_MATRIX_COLUMNS

    return has_rows


def _holds_channel_names(array: NDArray[Any], layout: ArrayLayout) -> bool:
    return array.shape == (len(layout.channel_names),) and tuple(array) == layout.channel_names


def _convert_to_columns(name: str, array: NDArray[Any]) -> dict[str, Any]:
    """Convert a scalar, a vector, a one-hot matrix or an MNE event matrix to one column, or else several."""
    if array.ndim < 2:
        return {name: np.array(array) if array.ndim else array.item()}
    if array.dtype.kind != "U" and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        return {name: array.argmax(axis=1)}
    if _is_event_matrix(array):
        return {name: np.array(array[:, -1])}
    return {f"{name}.{number}": np.array(values) for number, values in enumerate(array.T, start=1)}


def _is_event_matrix(array: NDArray[Any]) -> bool:
    """Return whether ``array`` has rows of (onset, code) or, as in MNE, (onset, previous code, code)."""
    if array.ndim != 2 or array.dtype.kind not in "iuf" or array.shape[1] not in (2, 3):
        return False
    onsets, codes = array[:, 0], array[:, -1]
    return bool((onsets[1:] >= onsets[:-1]).all() and len(np.unique(onsets)) > len(np.unique(codes)))


def _find_labels(
    variables: Variables, layout: ArrayLayout, n_rows: int, settings: SourceSettings
) -> str | None:
    """Find the variable with the class or event name of each row, or of the whole file."""

    def is_label_array(array: NDArray[Any]) -> bool:
        return (array.ndim == 0 or _has_rows(n_rows)(array)) and not _holds_channel_names(array, layout)

    if marker := variables.find_named(settings.columns.get("marker"), layout.variable):
        return marker if is_label_array(variables.arrays[marker]) else None
    names = variables.find_matching(LABEL_PATTERN, layout.variable, is_label_array)
    if n_rows > 1:
        event_pattern = f"{_EVENT_LABEL_PATTERN}|{_TRIGGER_PATTERN}"
        names = [name for name in names if variables.arrays[name].ndim] or names
        names = names or variables.find_matching(event_pattern, layout.variable, _has_rows(n_rows))
    if settings.label:
        return names[0] if len(names) == 1 else None
    if not names and "trials" in layout.axes:
        for name in variables.find_matching("y|labels", layout.variable, lambda array: array.ndim == 1):
            if not _holds_channel_names(variables.arrays[name], layout):
                raise _make_length_error(variables, name, n_rows)
    return variables.require_single(names, "the labels", "label")


def _make_length_error(variables: Variables, variable: str, n_rows: int) -> ArrayLayoutError:
    return ArrayLayoutError(
        f"has {n_rows:,} trials, so {variables.format_shapes([variable])} cannot hold their labels. Check "
        f"source.axes, or name the labels with {format_setting('source.label', 'VARIABLE')}.",
        "label",
    )


def find_sample_codes(
    variables: Variables, layout: ArrayLayout, n_samples: int, settings: SourceSettings
) -> tuple[str | None, bool]:
    """Find the vector that has a trigger code or a class for each sample of a continuous recording.

    Parameters
    ----------
    variables : Variables
    layout : ArrayLayout
    n_samples : int
    settings : SourceSettings

    Returns
    -------
    variable : str or None
    is_trigger : bool
        If False, each run of samples with one value is a trial.
    """

    def is_sample_vector(array: NDArray[Any]) -> bool:
        return array.shape == (n_samples,)

    for declared_name, is_trigger in ((settings.columns.get("marker"), True), (settings.label, False)):
        variable = variables.find_named(declared_name, layout.variable)
        if variable and is_sample_vector(variables.arrays[variable]):
            return variable, is_trigger
    if "marker" in settings.columns or "onset" in settings.columns:
        return None, False
    if names := variables.find_matching(_TRIGGER_PATTERN, layout.variable, is_sample_vector):
        return variables.require_single(names, "the trigger codes", "columns.marker"), True
    names = variables.find_matching(LABEL_PATTERN, layout.variable, is_sample_vector)
    return variables.require_single(names, "the labels", "label"), False


def read_events(
    variables: Variables, layout: ArrayLayout, n_samples: int, name: str, settings: SourceSettings
) -> pd.DataFrame | None:
    """Read the events of a continuous recording, from a vector of onsets or from an event matrix.

    Parameters
    ----------
    variables : Variables
    layout : ArrayLayout
    n_samples : int
    name : str
        The file's name, for error messages.
    settings : SourceSettings

    Returns
    -------
    DataFrame or None
        With ``onset`` and ``duration`` in seconds, ``label`` and further columns. None without onsets.

    Raises
    ------
    ArrayLayoutError
        If the onsets or labels are ambiguous or invalid.
    """
    scope = layout.variable

    def is_onset_vector(array: NDArray[Any]) -> bool:
        return array.ndim == 1 and array.dtype.kind in "iuf" and len(array) < n_samples

    if declared_name := settings.columns.get("onset"):
        variable = variables.find_named(declared_name, scope)
        array = variables.arrays[variable] if variable else np.empty(())
        if not is_onset_vector(array) and not _is_event_matrix(array):
            raise ArrayLayoutError(
                f"has no numeric vector '{declared_name}', which source.columns.onset names. It has: "
                f"{variables.format_shapes()}.",
                "columns",
            )
    else:
        names = variables.find_matching(_ONSET_PATTERN, scope, is_onset_vector)
        names = names or variables.find_matching(_TRIGGER_PATTERN, scope, _is_event_matrix)
        variable = variables.require_single(names, "the onsets", "columns.onset")
    if variable is None:
        return None
    array = variables.arrays[variable]
    onsets = (array if array.ndim == 1 else array[:, 0]).astype(float)
    if not np.isfinite(onsets).all():
        raise ArrayLayoutError(f"has an onset in {variable} that is not a number. Correct it.", "columns")
    # Read as sample indices, onsets in seconds would all lie within the first 1/sfreq of the recording.
    is_in_seconds = onsets.max() <= n_samples / layout.sfreq
    first_index = 1 if variables.files[0].suffix.lower() == ".mat" else 0
    units_per_second = 1 if is_in_seconds else layout.sfreq
    metadata = read_row_metadata(variables, layout, len(onsets), name, settings)
    events = metadata.drop(columns=variable.rpartition(".")[2], errors="ignore")
    events["onset"] = onsets if is_in_seconds else (onsets - first_index) / layout.sfreq
    duration_pattern = re.escape(normalize_field_name(settings.columns.get("duration", ""))) or "durations?"
    duration_names = variables.find_matching(
        duration_pattern, variable, lambda array: array.shape == onsets.shape
    )
    durations = variables.arrays[duration_names[0]] / units_per_second if duration_names else np.nan
    events["duration"] = durations
    events["duration"] = events["duration"].where(events["duration"] > 1.5 / layout.sfreq)
    return events.sort_values("onset", kind="stable", ignore_index=True)
