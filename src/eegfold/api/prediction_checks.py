"""Matching of new windows to a saved model's input, and checks that its predictions are valid for them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.containers.source import Source
from eegfold.containers.windows import Windows, encode_groups, has_complete_column
from eegfold.io.tables.feature_names import parse_feature_name
from eegfold.persistence.model_file import SavedModel
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list

_MAX_MEDIAN_Z_SCORE = 6.0
"""A feature is out of range if its median is more training standard deviations from the training mean."""
_MIN_RELATIVE_MAGNITUDE = 1e-3
"""It is also out of range if all its absolute values are below this fraction of that standard deviation."""
_MAX_SCALE_CHECK_WINDOWS = 10_000
_MIN_CALIBRATION_WINDOWS = 10


def match_model_inputs(saved_model: SavedModel, windows: Windows, source_name: str) -> Windows:
    """Select a model's features from precomputed windows, or check that their signals match it.

    Parameters
    ----------
    saved_model : SavedModel
        The model.
    windows : Windows
        A feature table, or the result of ``load``.
    source_name : str
        The name of the source, for error messages.

    Returns
    -------
    Windows
        The windows, with the model's features in its order.

    Raises
    ------
    InputError
        If a feature, the signals or the trials are missing, or the channels or sampling rate differ.
    """
    card, pipeline = saved_model.card, saved_model.pipeline
    model = pipeline.trainer.model
    requires_trials = pipeline.uses_trial_context or (model.uses_metadata and "trial" in card.counts)
    if requires_trials and not has_complete_column(windows.rows, "trial"):
        raise InputError(
            f"{source_name}: the model combines the windows of each trial. Add a 'trial' column without "
            "empty cells."
        )
    if model.input_type == "features":
        return _select_features(windows, card.feature_names, source_name)
    if windows.signals is None:
        raise InputError(f"{source_name} contains features, but the model takes signals. Use the recordings.")
    if windows.sfreq != card.sfreq or not set(card.channels) <= set(windows.channels):
        raise InputError(f"{source_name} must have the model's channels, at {card.sfreq:g} Hz.")
    if windows.channels == card.channels:
        return windows
    indices = [windows.channels.index(name) for name in card.channels]
    return replace(windows, signals=windows.signals[:, indices], channels=card.channels)


def check_feature_scale(
    saved_model: SavedModel, windows: Windows, source_name: str, *, is_unit_declared: bool
) -> list[Finding]:
    """Detect features in a different unit than in training. Calibration removes any scale, so is exempt.

    Parameters
    ----------
    saved_model : SavedModel
        The model.
    windows : Windows
        The new windows, before calibration.
    source_name : str
        The name of the source, for messages.
    is_unit_declared : bool
        Whether the user specified the unit, which turns the error into a finding.

    Returns
    -------
    list of Finding
        A serious finding if most features are out of range and ``is_unit_declared``.

    Raises
    ------
    InputError
        If most features are out of range and no unit was declared.
    """
    card = saved_model.card
    means, stds = np.array(card.feature_means), np.array(card.feature_stds)
    if saved_model.pipeline.trainer.calibration != "none" or len(means) != windows.features.shape[1]:
        return []
    features = windows.features[:: len(windows) // _MAX_SCALE_CHECK_WINDOWS + 1].astype(float)
    medians = np.median(features, axis=0)
    is_shifted = np.abs(medians - means) > _MAX_MEDIAN_Z_SCORE * stds
    is_near_zero = (np.abs(features).max(axis=0) < _MIN_RELATIVE_MAGNITUDE * stds) & (len(features) > 1)
    n_varying = int((stds > 0).sum())
    out_of_range_indices = np.flatnonzero((is_shifted | is_near_zero) & (stds > 0))
    if 2 * len(out_of_range_indices) <= n_varying:
        return []
    index = out_of_range_indices[0]
    message = (
        f"{source_name}: {len(out_of_range_indices):,} of {format_count(n_varying, 'feature')} lie far "
        f"outside the training data. The median of {card.feature_names[index]} is {medians[index]:.3g}, but "
        f"its training mean ± SD was {means[index]:.3g} ± {stds[index]:.2g}. Specify the unit of recordings "
        f"with {format_option('unit')}, or compute a table's features in the same way as for training."
    )
    if not is_unit_declared:
        raise InputError(message, code="features_out_of_range")
    return [Finding("units", "serious", message, code="features_out_of_range")]


def check_calibration_data(
    saved_model: SavedModel, metadata: pd.DataFrame, source_name: str
) -> list[Finding]:
    """Check that each new session can be normalised by its own windows, as it was in cross-validation.

    Parameters
    ----------
    saved_model : SavedModel
        The model.
    metadata : DataFrame
        The identities and labels of the new windows.
    source_name : str
        The name of the source, for error messages.

    Returns
    -------
    list of Finding
        One finding for a calibrated model. It is serious if a session has one class or few windows.

    Raises
    ------
    InputError
        If the model is calibrated, and there are several recordings of unknown subjects.
    """
    if saved_model.pipeline.trainer.calibration == "none":
        return []
    if not has_complete_column(metadata, "subject") and metadata["recording"].nunique() > 1:
        raise InputError(
            f"{source_name}: the model is calibrated per subject, but the subjects of these recordings are "
            f"unknown. Specify them with {format_option('pattern', '{subject}/*')}, "
            f"{format_option('manifest')} or a 'subject' column."
        )
    session_labels = metadata.groupby(encode_groups(metadata, "session"))["label"]
    is_too_short = session_labels.size() < _MIN_CALIBRATION_WINDOWS
    has_one_class = (session_labels.nunique() == 1) & (session_labels.count() == session_labels.size())
    has_one_class &= saved_model.target is None
    n_unsuitable = int((is_too_short | has_one_class).sum())
    if n_unsuitable == 0:
        message = "The model is calibrated on each session, which must contain a mix of the classes."
        return [Finding("calibration", "info", message, code="calibrated_per_session")]
    message = (
        "The model is calibrated on each session, which is unreliable with only one class or fewer than "
        f"{_MIN_CALIBRATION_WINDOWS} windows. This affects {format_count(n_unsuitable, 'session')}. Predict "
        "all of a subject's files together."
    )
    return [Finding("calibration", "serious", message, code="insufficient_calibration_data")]


def check_flat_channels(windows: Windows) -> list[Finding]:
    """Return a serious finding if ``windows`` has flat channels that were not interpolated."""
    flat_channels = [
        f"{channel.name} in {quality.recording}"
        for quality in windows.quality
        for channel in quality.bad_channels
        if channel.action == "unchanged"
    ]
    if not flat_channels:
        return []
    message = f"Flat channels make the predictions unreliable: {format_list(flat_channels)}."
    return [Finding("channels", "serious", message, code="flat_channels_in_prediction")]


def check_training_overlap(saved_model: SavedModel, source: Source) -> list[Finding]:
    """Return a serious finding if ``source`` contains files on which the model was trained."""
    training_hashes = set(saved_model.card.training_hashes)
    file_names = [name for name, file_hash in source.hashes.items() if file_hash in training_hashes]
    details = {}
    if source.recordings:
        # Auxiliary files, such as a manifest or a list of channels, may legitimately be identical.
        recording_names = [recording.name for recording in source.recordings]
        file_names = [
            file_name
            for file_name in file_names
            if any(recording_name.startswith(file_name) for recording_name in recording_names)
        ]
        details["recordings"] = [name for name in recording_names if name.startswith(tuple(file_names))]
    if not file_names:
        return []
    message = (
        f"The model was trained on {format_list(file_names, 3)}, so its accuracy there does not estimate its "
        "accuracy on new data."
    )
    return [Finding("duplicate", "serious", message, code="predicting_training_files", details=details)]


def _select_features(windows: Windows, feature_names: tuple[str, ...], source_name: str) -> Windows:
    """Return ``windows`` with the columns that match ``feature_names``, in that order."""
    # In a short table, a feature can look like a counter or a group, which the reader stores as metadata.
    additional_metadata = windows.rows.loc[:, "label":].iloc[:, 1:]
    numeric_metadata = additional_metadata.select_dtypes("number").dropna(axis="columns")
    column_names = [*windows.columns["name"], *numeric_metadata]
    indices = _match_feature_names(feature_names, column_names)
    missing = [name for name, index in zip(feature_names, indices, strict=True) if index is None]
    if missing:
        raise InputError(
            f"{source_name} lacks {format_count(len(missing), 'feature')} of the model's "
            f"{len(feature_names):,}: {format_list(missing)}. It has {format_list(column_names)}. Columns "
            "are matched by name, so rename them, or train on a table with these features."
        )
    features = windows.features
    if numeric_metadata.size:
        features = np.hstack([features, numeric_metadata.to_numpy(np.float32)])
    columns = pd.DataFrame({"name": feature_names}).reindex(columns=windows.columns.columns)
    return replace(windows, features=features[:, np.array(indices)], columns=columns)


def _match_feature_names(feature_names: tuple[str, ...], column_names: list[str]) -> list[int | None]:
    """Find each feature's column by exact name, else ignoring case, else by its channel, band and kind."""
    index_by_name = {name: index for index, name in enumerate(column_names)}
    index_by_lowercase = {name.lower(): index for index, name in enumerate(column_names)}
    index_by_parts = {parse_feature_name(name): index for index, name in enumerate(column_names)}
    index_by_parts.pop(None, None)  # Names that cannot be parsed do not match each other.
    indices: list[int | None] = []
    for name in feature_names:
        if name in index_by_name:
            indices.append(index_by_name[name])
        elif name.lower() in index_by_lowercase:
            indices.append(index_by_lowercase[name.lower()])
        else:
            indices.append(index_by_parts.get(parse_feature_name(name)))
    return indices
