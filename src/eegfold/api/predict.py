"""``predict``: apply a saved model to new recordings or feature tables."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from eegfold.api.assessment import check_report_path, write_assessments
from eegfold.api.prediction_checks import (
    check_calibration_data,
    check_feature_scale,
    check_flat_channels,
    check_training_overlap,
    match_model_inputs,
)
from eegfold.api.prediction_files import check_prediction_paths, write_prediction_tables
from eegfold.api.prediction_probabilities import calibrate_predictions, select_adaptation
from eegfold.api.prediction_source import (
    RecordingGroup,
    apply_setting_overrides,
    group_recordings,
    read_prediction_source,
)
from eegfold.api.prediction_summary import Predictions, ScoredWindows, summarize_predictions
from eegfold.api.prediction_values import flag_values, summarize_values
from eegfold.api.request import Request
from eegfold.config.features import WindowSettings
from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording, Signal
from eegfold.containers.schema import METADATA_COLUMNS
from eegfold.containers.windows import Windows, convert_to_categorical, normalize_metadata
from eegfold.epoching.grid import seconds_to_samples
from eegfold.epoching.segments import (
    compute_clock_offsets,
    compute_onset_samples,
    find_trial_segments,
    locate_windows,
)
from eegfold.epoching.trials import make_trial_table
from eegfold.execution.context import ExecutionContext, open_execution_context
from eegfold.execution.extraction.windows import extract_windows
from eegfold.features.plan import FeaturePlan
from eegfold.persistence.model_file import SavedModel, load_model
from eegfold.streaming.compatibility import check_recording
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_command, format_option
from eegfold.utils.text import format_list

_TRIAL_INDEX = "eegfold trial index"
"""A temporary column that numbers the trials across recordings. Its name avoids the user's columns."""


def predict(
    model: SavedModel | str | Path,
    source: Any,
    out: str | Path | None = None,
    *,
    continuous: bool = False,
    personalize: int | None = None,
    report: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Predictions:
    """Predict class probabilities, or a continuous target, for each window and trial of new data.

    The data is preprocessed, windowed and calibrated in the same way as the training data. It needs no
    labels; if it has any, their agreement with the predictions is reported.

    Parameters
    ----------
    model : SavedModel, str or Path
        The result of ``train`` or ``load_model``, or the path of a ``.eegfold`` file.
    source : str, Path, MNE object, DataFrame, ndarray or Windows
        Any source that ``run`` accepts. Channels and feature columns are matched to the model by name.
    out : str or Path, optional
        A ``.csv`` file for the window table. The trial table is written next to it, as ``NAME-trials.csv``.
        Only earlier predictions are overwritten.
    continuous : bool, default=False
        Whether to ignore the events, and slide the windows over each whole recording.
    personalize : int, optional
        Adapt the model to each subject with their first so many labelled trials of each class, which are
        left out of the tables. A finding states what that gained on held-out subjects.
    report : str or Path, optional
        An ``.html`` file for the assessment page. With several people, each gets a file with their name
        appended. Only earlier pages are overwritten.
    progress : bool, default=True
        Whether to show a progress bar.
    **options
        The source and compute options of ``run``, such as ``pattern``, ``events``, ``unit`` and ``jobs``.
        Of the pipeline's settings, only ``step`` and ``cleaning.reject`` may differ from training.

    Returns
    -------
    Predictions
        The tables ``windows``, ``trials`` and ``agreement``, and the ``findings``.

    Raises
    ------
    InputError
        If the model cannot be loaded, an option contradicts its training settings, or the data lacks its
        channels, frequencies or features or appears to be in another unit.

    See Also
    --------
    train : Fit and save a model.
    live : Apply a model to a stream.

    Examples
    --------
    >>> predictions = eegfold.predict("motor.eegfold", "new.edf")  # doctest: +SKIP
    >>> predictions.trials[["label", "predicted"]]  # doctest: +SKIP
    """
    saved_model = model if isinstance(model, SavedModel) else load_model(model)
    if isinstance(source, np.ndarray) and options.get("rows") is None:
        options["rows"] = {"label": np.full(len(source), None)}
    request = Request.from_arguments(source, options)
    source_settings = request.study.source
    source_name = source_settings.path or "The source"
    training_windows = saved_model.pipeline.study.windows
    saved_model = apply_setting_overrides(saved_model, request)
    if personalize is not None:
        select_adaptation(saved_model.card, personalize)
    if out is not None:
        check_prediction_paths(Path(out), [source_settings.path, source_settings.manifest])
    if request.study.report.anonymize:
        raise InputError(f"{format_option('anonymize')} applies only to {format_command('run')}. Omit it.")
    if report is not None:
        check_report_path(Path(report))

    data = read_prediction_source(saved_model, request)
    findings = [*data.findings, *check_training_overlap(saved_model, data)]
    if data.windows is not None:
        scored_groups = [_score_table(saved_model, data.windows, source_name)]
    else:
        findings += _check_recordings(saved_model, data.recordings, source_name)
        groups, grouping_findings = group_recordings(saved_model, data.recordings, continuous=continuous)
        findings += grouping_findings
        is_unit_declared = source_settings.unit is not None
        with open_execution_context(request.compute, progress) as context:
            scored_groups = [
                _score_recordings(saved_model, group, context, source_name, is_unit_declared=is_unit_declared)
                for group in groups
            ]
    features = np.concatenate([group.features for group in scored_groups])
    if saved_model.target is None:
        predictions = summarize_predictions(scored_groups, saved_model.card.class_names, findings)
        step_ratio = _compute_step_ratio(training_windows, saved_model.pipeline.study.windows)
        predictions = calibrate_predictions(predictions, features, saved_model.card, step_ratio, personalize)
    else:
        predictions = summarize_values(scored_groups, saved_model.target, findings)
        predictions = flag_values(predictions, features, saved_model.card)
    if out is not None:
        write_prediction_tables(Path(out), predictions.windows, predictions.trials)
    if report is None:
        return predictions
    paths = write_assessments(Path(report), saved_model, predictions, scored_groups, personalize)
    return replace(predictions, report_paths=tuple(paths))


def _compute_step_ratio(training: WindowSettings, requested: WindowSettings) -> float:
    """Return how much new signal a window adds with the requested step, relative to training, up to 1."""
    if not (training.step and training.length and requested.step):
        return 1.0
    return min(requested.step / min(training.step, training.length), 1.0)


def _check_recordings(
    saved_model: SavedModel, recordings: list[Recording], source_name: str
) -> list[Finding]:
    """Check that the model can be applied to all recordings, and return the first warning, if any."""
    if saved_model.pipeline.study.windows.length is None:
        raise InputError(
            f"{source_name} contains recordings, but the model was trained on precomputed features. Use a "
            f"table of the same features ({format_list(saved_model.card.feature_names, 3)}), or train from "
            "recordings."
        )
    findings = [
        finding for recording in recordings for finding in check_recording(saved_model.pipeline, recording)
    ]
    return findings[:1]


def _score_table(saved_model: SavedModel, windows: Windows, source_name: str) -> ScoredWindows:
    """Score precomputed windows."""
    windows = match_model_inputs(saved_model, windows, source_name)
    metadata = windows.rows[list(METADATA_COLUMNS)].assign(
        label=convert_to_categorical(windows.rows["label"])
    )
    scores, findings = _score_windows(
        saved_model, replace(windows, rows=metadata), source_name, is_unit_declared=False
    )
    if saved_model.pipeline.study.windows.length is not None:
        message = (
            "The model was trained on recordings. Its predictions for a feature table are valid only if the "
            "features were computed with the model's settings."
        )
        findings.append(Finding("settings", "warning", message, code="features_not_computed_by_model"))
    return ScoredWindows(
        metadata=metadata,
        scores=scores,
        features=windows.features,
        trial_metadata=windows.rows.assign(label=metadata["label"]),
        quality=windows.quality,
        findings=findings,
    )


def _score_recordings(
    saved_model: SavedModel,
    group: RecordingGroup,
    context: ExecutionContext,
    source_name: str,
    *,
    is_unit_declared: bool,
) -> ScoredWindows:
    """Extract and score the windows of recordings, keeping a row with NaN scores for each rejected one."""
    study, recordings = group.study, _number_trials(group.recordings)
    expected_windows = pd.concat([_list_expected_windows(recording, study) for recording in recordings])
    if expected_windows.empty:
        raise InputError(
            f"{source_name}: no trial is long enough for the model's windows of {study.windows.length:g} s."
        )
    needs_signals = saved_model.pipeline.trainer.model.input_type == "signals"
    windows = extract_windows(recordings, study, signals=needs_signals, context=context)
    scores, findings = _score_windows(saved_model, windows, source_name, is_unit_declared=is_unit_declared)

    # Extraction omits rejected windows. Restore them by merging with the expected windows, on the trial
    # and the window's index within it. Their score_index of -1 selects an appended row of NaN.
    assert windows.offsets is not None
    accepted_windows = windows.rows[[_TRIAL_INDEX, "start", "stop"]].assign(
        window_index=np.rint(windows.offsets / FeaturePlan.from_study(study).grid.step).astype(int),
        score_index=np.arange(len(windows)),
    )
    keys = [_TRIAL_INDEX, "window_index"]
    all_windows = pd.concat([accepted_windows, expected_windows.assign(score_index=-1)])
    all_windows = all_windows.drop_duplicates(keys).sort_values(keys)
    padded_scores = np.vstack([scores, np.full_like(scores[:1], np.nan)])

    trial_metadata = normalize_metadata(make_trial_table(recordings))
    metadata = (
        trial_metadata[list(METADATA_COLUMNS)]
        .iloc[all_windows[_TRIAL_INDEX]]
        .assign(start=all_windows["start"].to_numpy(), stop=all_windows["stop"].to_numpy())
    )
    return ScoredWindows(
        metadata=metadata,
        scores=padded_scores[all_windows["score_index"]],
        features=windows.features[all_windows["score_index"][all_windows["score_index"] >= 0]],
        trial_metadata=trial_metadata,
        quality=windows.quality,
        findings=findings + check_flat_channels(windows),
    )


def _score_windows(
    saved_model: SavedModel, windows: Windows, source_name: str, *, is_unit_declared: bool
) -> tuple[NDArray[np.float32], list[Finding]]:
    """Check, transform and score windows, and return their scores and the findings."""
    pipeline, expected_shape = saved_model.pipeline, saved_model.card.input_shape
    assert pipeline.classifier is not None
    findings = check_feature_scale(saved_model, windows, source_name, is_unit_declared=is_unit_declared)
    findings += check_calibration_data(saved_model, windows.rows, source_name)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        transformed = pipeline.transform(windows)
        input_shape = pipeline.classifier.prepare_inputs(transformed.take(np.arange(1))).shape[1:]
        if input_shape != expected_shape:
            raise InputError(
                f"{source_name}: its windows have the shape {input_shape}, but the model takes "
                f"{expected_shape}. Use the same window length as in training."
            )
        return pipeline.predict_scores(transformed), findings


def _number_trials(recordings: list[Recording]) -> list[Recording]:
    """Add the column ``_TRIAL_INDEX`` to the trials of each recording."""
    numbered, n_previous_trials = [], 0
    for recording in recordings:
        trial_indices = n_previous_trials + np.arange(len(recording.trials))
        numbered.append(replace(recording, trials=recording.trials.assign(**{_TRIAL_INDEX: trial_indices})))
        n_previous_trials += len(recording.trials)
    return numbered


def _list_expected_windows(recording: Recording, study: Study) -> pd.DataFrame:
    """List the windows that ``recording`` would have without artifacts or gaps, without loading it."""
    plan = FeaturePlan.from_study(study)
    n_samples = int(recording.duration * plan.sfreq + 1e-6)
    gapless_signal = Signal(np.empty((0, 0), np.float32), plan.sfreq, (), segments=np.array([[0, n_samples]]))
    segments = find_trial_segments(recording, gapless_signal, study, plan.grid)
    segment_indices, intervals = locate_windows(segments, plan.grid)
    trial_indices = np.array([segment.trial for segment in segments], dtype=np.intp)[segment_indices]
    onsets = compute_onset_samples(recording, plan.sfreq)[trial_indices]
    offsets = intervals[:, 0] - onsets - seconds_to_samples(plan.tmin, plan.sfreq)
    starts, stops = intervals.T / plan.sfreq + compute_clock_offsets(recording, plan.sfreq)[trial_indices]
    return pd.DataFrame(
        {
            _TRIAL_INDEX: recording.trials[_TRIAL_INDEX].to_numpy()[trial_indices],
            "start": starts,
            "stop": stops,
            "window_index": np.rint(offsets / plan.grid.step).astype(int),
        }
    )
