"""The reader for EGI's MFF recordings, which are directories."""

from dataclasses import replace
from pathlib import Path

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.io.formats.mne_objects import has_warning, silence_mne
from eegfold.io.formats.opened_file import OpenedFile
from eegfold.io.formats.vendors import open_generic


def open_mff(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open an MFF directory, with its event tracks as annotations."""
    with silence_mne() as caught_warnings:
        opened = open_generic(path, settings)
    raw = opened.instance
    # MNE repeats each annotation code as a synthetic trigger channel, whose values are not event codes.
    channel_types = zip(raw.ch_names, raw.get_channel_types(), strict=True)
    raw.drop_channels([name for name, channel_type in channel_types if channel_type == "stim"])
    findings = []
    if has_warning(caught_warnings, "Could not parse the XML file"):
        message = "has an event track that cannot be parsed, so its events are missing. Copy it again."
        findings.append(Finding("files", "warning", message, code="unreadable_event_track"))
    return replace(opened, gain=[channel["cal"] for channel in raw.info["chs"]], findings=findings)
