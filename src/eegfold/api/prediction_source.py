"""Reading of new data with a saved model's settings. Unlike training data, it may lack labels and events."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eegfold.api.inherited_settings import FALLBACK_SOURCE_KEYS, read_with_inherited_settings
from eegfold.api.prediction_labels import convert_to_classes, match_training_events
from eegfold.api.request import Request
from eegfold.config.loader import describe_setting, find_option_name
from eegfold.config.source import SourceSettings
from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.containers.source import Source
from eegfold.epoching.grid import seconds_to_samples
from eegfold.io.columns import find_columns
from eegfold.persistence.model_file import SavedModel
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_command, format_option, format_setting
from eegfold.utils.text import format_list

_PIPELINE_SECTIONS = ("cleaning", "windows", "features", "transfer")
_OVERRIDABLE_SETTINGS = ("windows.step", "cleaning.reject")
"""The only settings in ``_PIPELINE_SECTIONS`` that may differ from training."""


class RecordingGroup(NamedTuple):
    """Recordings that are cut into windows with the same settings.

    Attributes
    ----------
    study : Study
        The model's settings, for event-locked trials or for continuous windows.
    recordings : list of Recording
        The recordings, each with at least one trial.
    """

    study: Study
    recordings: list[Recording]


def apply_setting_overrides(saved_model: SavedModel, request: Request) -> SavedModel:
    """Apply the requested window step and rejection threshold to a model.

    Parameters
    ----------
    saved_model : SavedModel
        The model. It is not modified.
    request : Request
        The options of ``predict`` or ``live``.

    Returns
    -------
    SavedModel
        A copy with the requested settings.

    Raises
    ------
    InputError
        If any other preprocessing, window, feature or transfer setting differs from training.
    """
    study = saved_model.pipeline.study
    for section_name in _PIPELINE_SECTIONS:
        requested_section = getattr(request.study, section_name)
        training_section = getattr(study, section_name)
        overrides = {key: getattr(requested_section, key) for key in requested_section.model_fields_set}
        for key, value in overrides.items():
            setting, training_value = f"{section_name}.{key}", getattr(training_section, key)
            if setting not in _OVERRIDABLE_SETTINGS and value != training_value:
                raise InputError(
                    f"The model was trained with {describe_setting(setting)} set to {training_value}, and "
                    f"its score is not valid for {value}. Omit the setting, or train another model."
                )
        study = study.model_copy(update={section_name: training_section.model_copy(update=overrides)})
    coverage = request.study.models.coverage
    if "coverage" in request.study.models.model_fields_set and coverage != study.models.coverage:
        raise InputError(
            f"The prediction sets are fitted in training. Give {format_option('coverage', coverage)} to "
            f"{format_command('train')}."
        )
    step, sfreq = study.windows.step, study.cleaning.sfreq
    if step and sfreq and seconds_to_samples(step, sfreq) < 1:
        raise InputError(
            f"{format_option('step', step)} is less than one sample at the model's {sfreq:g} Hz. Increase it."
        )
    return replace(saved_model, pipeline=replace(saved_model.pipeline, study=study))


def read_prediction_source(saved_model: SavedModel, request: Request) -> Source:
    """Read new data, inheriting omitted source settings from training where they apply.

    Parameters
    ----------
    saved_model : SavedModel
        The model.
    request : Request
        The new source and its options.

    Returns
    -------
    Source
        The data, with its labels converted to the model's classes.

    Raises
    ------
    InputError
        If a validation issue remains, or the training's unit gives implausible amplitudes.
    """
    source, inherited = read_with_inherited_settings(saved_model.pipeline.study, request)
    source.raise_if_invalid()
    settings = request.study.source.model_copy(update=inherited)
    source = replace(
        source,
        findings=_select_findings(source, inherited),
        recordings=[_adapt_trials(recording, saved_model, settings) for recording in source.recordings],
    )
    if source.windows is None:
        return source
    labels = convert_to_classes(source.windows.rows, saved_model, is_renamed=bool(settings.events))
    return replace(source, windows=replace(source.windows, rows=source.windows.rows.assign(label=labels)))


def group_recordings(
    saved_model: SavedModel, recordings: list[Recording], *, continuous: bool
) -> tuple[list[RecordingGroup], list[Finding]]:
    """Separate recordings with trials from those that are windowed continuously.

    Parameters
    ----------
    saved_model : SavedModel
        The model.
    recordings : list of Recording
        The recordings from ``read_prediction_source``.
    continuous : bool
        Whether to ignore the trials of all recordings.

    Returns
    -------
    groups : list of RecordingGroup
        One or two non-empty groups. A continuously windowed recording is a single trial.
    findings : list of Finding
        A warning if a recording has no trials, although trials were expected.

    Raises
    ------
    InputError
        If a recording is windowed continuously, but the model needs event-locked windows.
    """
    study = saved_model.pipeline.study
    with_trials = [recording for recording in recordings if not continuous and len(recording.trials)]
    without_trials = [recording for recording in recordings if continuous or recording.trials.empty]
    groups, findings = [], []
    if with_trials:
        groups.append(RecordingGroup(study, with_trials))
    if without_trials:
        findings = _check_continuous_windowing(saved_model, without_trials, is_requested=continuous)
        window_settings = study.windows.model_copy(update={"kind": "continuous", "tmax": None})
        single_trials = [
            _convert_to_single_trial(recording, study.windows.tmin or 0.0) for recording in without_trials
        ]
        groups.append(RecordingGroup(study.model_copy(update={"windows": window_settings}), single_trials))
    return groups, findings


def _select_findings(source: Source, inherited: dict[str, Any]) -> list[Finding]:
    """Return the reader's findings that matter for prediction, and a warning about fallback settings."""
    for finding in source.findings:
        if finding.code == "implausible_amplitude" and "unit" in inherited:
            raise InputError(
                f"{finding.message} That unit was inherited from training; specify this data's unit with "
                f"{format_option('unit')}.",
                code=finding.code,
            )
    findings = [
        finding for finding in source.findings if finding.severity != "info" and finding.kind != "identity"
    ]
    fallbacks = [
        _format_source_setting(key, inherited[key]) for key in FALLBACK_SOURCE_KEYS if key in inherited
    ]
    if fallbacks:
        assignments = ", ".join(fallbacks)
        message = f"The source does not determine these settings, which are as in training: {assignments}."
        findings.append(Finding("settings", "warning", message, code="source_settings_inherited"))
    return findings


def _format_source_setting(key: str, value: Any) -> str:
    """Spell the assignment of ``source.<key>``, as an option if it has one."""
    setting = f"source.{key}"
    option_name = find_option_name(setting)
    return format_option(option_name, value) if option_name else format_setting(setting, value)


def _adapt_trials(recording: Recording, saved_model: SavedModel, settings: SourceSettings) -> Recording:
    """Drop events that the model does not know, fill in missing durations, and convert labels to classes."""
    trials = recording.trials
    has_explicit_labels = settings.events or settings.label or settings.manifest
    if recording.event_locked and not recording.epoch and not has_explicit_labels:
        known_events = match_training_events(saved_model, trials["label"].dropna().unique())
        has_target = trials[find_columns([saved_model.target], trials.columns)].notna().any(axis=1)
        trials = trials[trials["label"].isin(known_events) | trials["label"].isna() | has_target]
        trials = trials.reset_index(drop=True)
    if recording.event_locked and saved_model.card.trial_seconds:
        durations = trials["duration"].where(trials["duration"] > 0, saved_model.card.trial_seconds)
        trials = trials.assign(duration=durations)
    labels = convert_to_classes(trials, saved_model, is_renamed=bool(settings.events))
    return replace(recording, trials=trials.assign(label=labels))


def _check_continuous_windowing(
    saved_model: SavedModel, recordings: list[Recording], *, is_requested: bool
) -> list[Finding]:
    """Reject, or warn about, the continuous windowing of ``recordings`` with a model that expects trials."""
    pipeline = saved_model.pipeline
    event_names = list(dict.fromkeys(name for recording in recordings for name in recording.events))
    if event_names:
        hint = f"Choose the events with {format_option('events')}, from: {format_list(event_names, 12)}."
    else:
        hint = f"List the trials in a manifest, with {format_option('manifest')}."
    if is_requested:
        cause = f"{format_option('continuous', True)} ignores the events"
    else:
        recording_names = format_list((recording.name for recording in recordings), 3)
        cause = f"{recording_names}: no event is known to the model"
    if pipeline.is_time_locked:
        raise InputError(f"{cause}, but the model scores only event-locked responses. {hint}")
    has_unused_events = bool(event_names) and pipeline.study.windows.kind != "continuous"
    if not is_requested and (has_unused_events or pipeline.uses_trial_context):
        message = f"{cause}, so the whole recording is treated as one trial. {hint}"
        return [Finding("events", "warning", message, code="no_known_events")]
    return []


def _convert_to_single_trial(recording: Recording, tmin: float) -> Recording:
    """Replace the trials of ``recording`` with one whose windows start at the first sample."""
    labels = recording.trials["label"].unique()
    label = labels[0] if len(labels) == 1 and not recording.event_locked else np.nan
    trials = pd.DataFrame(
        {"onset": [-tmin], "duration": recording.duration + tmin, "label": pd.array([label], "str")}
    )
    return replace(recording, trials=trials, event_locked=False, epoch=None)
