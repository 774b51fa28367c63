"""Findings for signal faults that preprocessing detected but did not correct."""

from eegfold.containers.findings import Finding
from eegfold.containers.quality import RecordingQuality
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_count, format_list

_MAX_LISTED_ITEMS = 4
_UNCORRECTED_ACTIONS = {
    "unchanged": (
        "bad_channels_uncorrected",
        "could not be interpolated, or interpolation is off, so their features reflect the fault",
    ),
    "copied": (
        "bad_channels_copied",
        "had no electrode position for interpolation, and were copied from a neighbour",
    ),
}
"""The finding code and the description for each ``BadChannel.action`` other than interpolation."""


def make_quality_findings(qualities: list[RecordingQuality]) -> list[Finding]:
    """Report bad channels that were not interpolated, and recordings that are entirely marked bad.

    Parameters
    ----------
    qualities : list of RecordingQuality
        One per recording. The channels of recordings without retained windows are ignored.

    Returns
    -------
    list of Finding
    """
    findings = []
    used_recordings = [quality for quality in qualities if quality.n_windows > quality.n_rejected_windows]
    for action, (code, description) in _UNCORRECTED_ACTIONS.items():
        channels = [
            f"{channel.name} in {quality.recording} ({channel.describe_reason()})"
            for quality in used_recordings
            for channel in quality.bad_channels
            if channel.action == action
        ]
        if channels:
            message = (
                f"Bad channels {description}: {format_list(channels, _MAX_LISTED_ITEMS)}. A model can "
                "recognise a recording by such a channel. Exclude those recordings, or list the other "
                f"channels with {format_setting('features.channels')}."
            )
            findings.append(Finding("channels", "warning", message, code=code))

    bad_recordings = [
        quality.recording
        for quality in qualities
        if quality.duration > 0 and quality.bad_duration >= 0.99 * quality.duration
    ]
    if bad_recordings:
        message = (
            f"Marked bad from start to end: {format_count(len(bad_recordings), 'recording')} "
            f"({format_list(bad_recordings, _MAX_LISTED_ITEMS)}). Check the signal, its unit "
            f"({format_option('unit')}) and its BAD annotations."
        )
        findings.append(Finding("trials", "warning", message, code="recordings_entirely_bad"))
    return findings
