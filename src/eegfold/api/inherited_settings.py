"""Selection of the training's source settings that apply to new data."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from eegfold.api.request import Request
from eegfold.config.source import SourceSettings
from eegfold.config.study import Study
from eegfold.config.tasks import Task
from eegfold.containers.source import Source
from eegfold.containers.windows import Windows
from eegfold.io.channels import find_excluded_channels, find_unknown_channels
from eegfold.io.events import match_events
from eegfold.io.labels import ALL_TRIALS_COLUMN
from eegfold.utils.errors import InputError

logger = logging.getLogger(__name__)

FALLBACK_SOURCE_KEYS = ("sfreq", "unit", "stream")
"""Source settings that are inherited only if the new data does not determine them."""
_DEFAULT_SOURCE_KEYS = (
    *("variable", "axes", "channel_names", "tmin"),
    *("channel_types", "rename", "channels"),
    *("label", "events", "columns", "merge_spellings", "trigger_mask", "keep_rejected"),
)
"""Source settings that are inherited unless they cause a validation issue."""
_OPTIONAL_LAYOUT_KEYS = ({"axes"}, {"channel_names"}, {"channel_names", "axes"})
"""The inherited settings to omit, in this order, if a file with another layout cannot be parsed with them."""


def read_with_inherited_settings(study: Study, request: Request) -> tuple[Source, dict[str, Any]]:
    """Read a source repeatedly, revising the inherited settings until they no longer change.

    Parameters
    ----------
    study : Study
        The settings of the training.
    request : Request
        The new source. The settings that it gives are never inherited.

    Returns
    -------
    source : Source
        It may have validation issues.
    inherited : dict
        The source settings that were taken from ``study``.
    """
    inheritable = _get_inheritable_settings(study, request)
    inherited = {key: inheritable[key] for key in _DEFAULT_SOURCE_KEYS if key in inheritable}
    # A task on ALL_TRIALS_COLUMN makes the readers accept data without labels or trials.
    tasks = {**study.tasks, ALL_TRIALS_COLUMN: Task(column=ALL_TRIALS_COLUMN)}
    model_channel_types: dict[str, str] = {}

    def read_source(inherited: dict[str, Any]) -> Source:
        settings = request.study.source.model_copy(update=inherited)
        settings = settings.model_copy(update={"channel_types": model_channel_types | settings.channel_types})
        sections = {"source": settings, "tasks": tasks, "features": study.features}
        return replace(request, study=request.study.model_copy(update=sections)).read_source()

    while True:
        source, inherited = _read_with_fitting_layout(read_source, inherited)
        revised = _revise_inherited_settings(inherited, inheritable, source)
        # A channel that the model uses is EEG, whatever its name.
        excluded_names = find_excluded_channels(study.features.channels or (), source.recordings)
        if revised == inherited and excluded_names <= model_channel_types.keys():
            return source, inherited
        model_channel_types.update(dict.fromkeys(excluded_names, "eeg"))
        inherited = revised


def _get_inheritable_settings(training_study: Study, request: Request) -> dict[str, Any]:
    """Return the training's source settings that differ from the defaults and that the request omits."""
    if isinstance(request.source, Windows):
        return {}
    requested_keys, defaults = request.study.source.model_fields_set, SourceSettings()
    inheritable = {
        key: value
        for key, value in training_study.source
        if value != getattr(defaults, key) and key not in requested_keys
    }
    if training_study.windows.length is None:  # The model was trained on a feature table.
        inheritable.pop("events", None)  # Selecting events would drop the table's other rows.
        inheritable.pop("sfreq", None)
    return inheritable


def _read_with_fitting_layout(
    read_source: Callable[[dict[str, Any]], Source], inherited: dict[str, Any]
) -> tuple[Source, dict[str, Any]]:
    """Call ``read_source``. On an error, retry without ``_OPTIONAL_LAYOUT_KEYS``, or else raise it."""
    try:
        return read_source(inherited), inherited
    except InputError:
        for omitted_keys in _OPTIONAL_LAYOUT_KEYS:
            if omitted_keys <= inherited.keys():
                remaining = {key: value for key, value in inherited.items() if key not in omitted_keys}
                try:
                    source = read_source(remaining)
                except InputError:
                    logger.debug("Cannot read the source without %s", sorted(omitted_keys), exc_info=True)
                else:
                    if source.recordings:
                        return source, remaining
        raise


def _revise_inherited_settings(
    inherited: dict[str, Any], inheritable: dict[str, Any], source: Source
) -> dict[str, Any]:
    """Add the fallback settings, or else drop the default settings, that a validation issue refers to."""
    issue_settings = {setting for issue in source.validation_issues for setting in issue.settings}
    if source.windows is not None and _may_hold_samples(source.windows):
        issue_settings.add("source.sfreq")
    issue_keys = {key for key in inheritable if f"source.{key}" in issue_settings}
    # An issue may list both kinds, as missing_sfreq does. If the fallback resolves it, nothing is dropped.
    if fallback_keys := issue_keys.intersection(FALLBACK_SOURCE_KEYS) - inherited.keys():
        return inherited | {key: inheritable[key] for key in fallback_keys}
    revised = {
        key: value for key, value in inherited.items() if key not in issue_keys or key in FALLBACK_SOURCE_KEYS
    }
    # New data need not contain every class or channel, so keep the entries that do occur.
    for key in issue_keys & inherited.keys() & {"events", "channel_types"}:
        if key == "events":
            event_names = {name for recording in source.recordings for name in recording.events}
            matches = match_events(inherited[key], event_names)
            absent_names = [name for name in inherited[key] if not matches[name]]
        else:
            absent_names = find_unknown_channels(inherited[key], source.recordings)
        entries = {name: value for name, value in inherited[key].items() if name not in absent_names}
        if entries:
            revised[key] = entries
    return revised


def _may_hold_samples(windows: Windows) -> bool:
    """Return whether a table may have been read as features only because its sampling rate is unknown."""
    return bool(windows.columns["channel"].isna().all() and windows.rows["start"].isna().all())
