"""Conversion of version 1 quality records, which stored steps and reasons as English phrases.

The phrases in this module are part of the version 1 format. They must not be reworded.
"""

import re
from typing import Any

JsonObject = dict[str, Any]

_RENAMED_FIELDS = {
    "trials": "trial_counts",
    "trials_dropped": "dropped_trial_counts",
    "windows": "n_windows",
    "windows_dropped": "n_rejected_windows",
    "seconds": "duration",
    "seconds_bad": "bad_duration",
}
_RENAMED_COMPONENT_FIELDS = {"number": "index", "kind": "label"}

# Each named group becomes an entry of ``parameters``.
_STEP_PATTERNS = {
    "line_noise": r"line noise removed at (?P<frequency_hz>\S+) Hz",
    "ica": r"ICA: (?P<n_removed>\d+) of (?P<n_components>\d+) components removed",
    "average_reference": r"average reference",
    "marked_unusable": (
        r"all marked unusable, as (?P<n_bad_channels>\d+) of (?P<n_channels>\d+) channels are bad"
    ),
    "highpass": r"high-pass at (?P<cutoff_hz>\S+) Hz",
    "lowpass": r"low-pass at (?P<cutoff_hz>\S+) Hz",
    "resample": r"resampled from (?P<from_hz>\S+) to (?P<to_hz>\S+) Hz",
}
_SKIP_REASON_PATTERNS = {
    "above_nyquist": r"(?P<frequency_hz>\S+) Hz is beyond the sampling rate's reach",
    "causal": r"they judge each sample by the whole recording, and processing is causal",
    "too_few_channels": r"it needs (?P<n_required>\d+) channels, and there are (?P<n_available>\d+)",
    "too_few_good_channels": (
        r"it needs (?P<n_required>\d+) good channels, and there are (?P<n_available>\d+)"
    ),
    "too_few_positions": (
        r"ICLabel needs (?P<n_required>\d+) electrode positions, and (?P<n_available>\d+) are known"
    ),
    "too_few_good_positions": r"too few good channels or electrode positions",
    "sfreq_too_low": (
        r"ICLabel needs a sampling rate of (?P<required_hz>\S+) Hz, and it is (?P<actual_hz>\S+) Hz"
    ),
    "too_little_data": (
        r"it needs (?P<required_seconds>\d+) s of usable data, and there are (?P<actual_seconds>\d+) s"
    ),
    "rank_too_low": r"the channels hold only (?P<rank>\d+) independent signals",
}
_SKIPPED_STEP_CODES = {
    "line noise": "line_noise",
    "bad channels, bad segments and ICA": "artifact_detection",
    "noisy channels": "noisy_channels",
    "ICA": "ica",
    "interpolation": "interpolation",
    "average reference": "average_reference",
}
_BAD_CHANNEL_REASONS = {"marked in the file": "marked_in_file", "set by you": "marked_by_user"}
_BAD_CHANNEL_ACTIONS = {"left as it is": "unchanged"}
_COPIED_PREFIX = "copied from "


def migrate_quality(record: JsonObject) -> JsonObject:
    """Convert one version 1 quality record to the schema of ``RecordingQuality``.

    Parameters
    ----------
    record : dict
        The parsed JSON of one recording. It is not modified. A record that already has the current schema
        is returned as an equal copy.

    Returns
    -------
    dict
        The input for ``RecordingQuality.model_validate``.

    Raises
    ------
    ValueError
        If the record contains a step or a reason that version 1 never wrote.
    """
    migrated = _rename_keys(record, _RENAMED_FIELDS)
    if "skipped" in migrated:
        skipped = migrated.pop("skipped")
        migrated["skipped_steps"] = [_migrate_skipped_step(name, reason) for name, reason in skipped.items()]
    item_converters = {
        "steps": _migrate_step,
        "bad_channels": _migrate_bad_channel,
        "components_removed": _migrate_component,
        "components_kept": _migrate_component,
    }
    for key, convert_item in item_converters.items():
        if key in migrated:
            migrated[key] = [convert_item(item) for item in migrated[key]]
    return migrated


def _migrate_step(step: Any) -> JsonObject:
    """Convert the phrase of an applied step to its code and parameters."""
    if not isinstance(step, str):
        return step
    code, parameters = _parse_phrase(step, _STEP_PATTERNS)
    return {"code": code, "parameters": parameters}


def _migrate_skipped_step(name: str, phrase: str) -> JsonObject:
    """Convert the name of a skipped step and the phrase of its reason to codes and parameters."""
    if name not in _SKIPPED_STEP_CODES:
        raise ValueError(f"Unknown skipped step in a version 1 quality record: {name!r}.")
    reason, parameters = _parse_phrase(phrase, _SKIP_REASON_PATTERNS)
    return {"code": _SKIPPED_STEP_CODES[name], "reason": reason, "parameters": parameters}


def _migrate_bad_channel(channel: JsonObject) -> JsonObject:
    """Convert the reason and the action of a bad channel to codes."""
    reason, action = channel["reason"], channel["action"]
    migrated = channel | {"reason": _BAD_CHANNEL_REASONS.get(reason, reason)}
    if action.startswith(_COPIED_PREFIX):
        return migrated | {"action": "copied", "source_channel": action.removeprefix(_COPIED_PREFIX)}
    return migrated | {"action": _BAD_CHANNEL_ACTIONS.get(action, action)}


def _migrate_component(component: JsonObject) -> JsonObject:
    """Rename the fields of an ICA component."""
    return _rename_keys(component, _RENAMED_COMPONENT_FIELDS)


def _parse_phrase(phrase: str, patterns: dict[str, str]) -> tuple[str, dict[str, int | float]]:
    """Return the code whose pattern matches ``phrase``, and the numbers in it."""
    for code, pattern in patterns.items():
        if match := re.fullmatch(pattern, phrase):
            groups = match.groupdict().items()
            return code, {name: float(text) if name.endswith("_hz") else int(text) for name, text in groups}
    raise ValueError(f"Unknown phrase in a version 1 quality record: {phrase!r}.")


def _rename_keys(record: JsonObject, new_names: dict[str, str]) -> JsonObject:
    """Copy ``record`` with the keys in ``new_names`` replaced."""
    return {new_names.get(key, key): value for key, value in record.items()}
