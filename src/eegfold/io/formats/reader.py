"""The reader for one recording file, with a specific message for each way in which opening can fail."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from math import isclose
from pathlib import Path
from typing import Any

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.source import Source
from eegfold.io.arrays.reader import read_array_file
from eegfold.io.channels import check_no_array_settings, make_channel_key
from eegfold.io.formats.mne_objects import convert_mne_to_recordings, is_epochs, silence_mne
from eegfold.io.formats.opened_file import OpenedFile
from eegfold.io.formats.registry import FALLBACK_FORMAT, FileFormat, find_format, format_supported_suffixes
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option, format_setting

_MIN_SFREQ = 1
_MAX_SFREQ = 200_000

ElectrodePositions = tuple[tuple[str, tuple[float, float, float]], ...]
"""Pairs of an electrode's name and its position, in metres in MNE's head coordinate frame."""


@dataclass(frozen=True)
class ChannelTable:
    """The contents of a BIDS ``channels.tsv`` and ``electrodes.tsv``.

    Attributes
    ----------
    types : tuple of (str, str)
        Pairs of a channel name and its MNE channel type.
    bad_channels : tuple of str
    positions : tuple of (str, (float, float, float))
    """

    types: tuple[tuple[str, str], ...] = ()
    bad_channels: tuple[str, ...] = ()
    positions: ElectrodePositions = ()

    def update_info(self, instance: Any) -> None:
        """Set the channel types and positions and add the bad channels of ``instance``, in place."""
        current_types = dict(zip(instance.ch_names, instance.get_channel_types(), strict=True))
        changed_types = {
            name: channel_type
            for name, channel_type in self.types
            if name in current_types and current_types[name] != channel_type
        }
        if changed_types:
            instance.set_channel_types(changed_types, on_unit_change="ignore")
        bad_channels = current_types.keys() & self.bad_channels
        instance.info["bads"] = sorted({*instance.info["bads"], *bad_channels})
        positions_by_key = {make_channel_key(name): position for name, position in self.positions}
        positions = {
            name: positions_by_key[key]
            for name, channel_type in zip(instance.ch_names, instance.get_channel_types(), strict=True)
            if channel_type == "eeg" and (key := make_channel_key(name)) in positions_by_key
        }
        if positions:
            from mne.channels import make_dig_montage

            instance.set_montage(make_dig_montage(positions, coord_frame="head"), on_missing="ignore")


def read_recording_file(
    path: Path, name: str, channel_table: ChannelTable, settings: SourceSettings
) -> Source:
    """Read the header and events of one file, without keeping its samples.

    Parameters
    ----------
    path : Path
        The absolute path.
    name : str
        The recording's name.
    channel_table : ChannelTable
        Overrides the channel types in the file, and adds bad channels.
    settings : SourceSettings

    Returns
    -------
    Source
        Its recordings list every event as a trial.

    Raises
    ------
    InputError
        If the file cannot be opened.
    """
    file_format = find_format(path) or FALLBACK_FORMAT
    opener = partial(_reopen_file, file_format, path, settings, channel_table)
    try:
        if file_format.is_array:
            return read_array_file(path, name, settings)
        with silence_mne():
            opened = file_format.open_file(path, settings)
            files = _restore_link_paths(opened, path)
            _check_last_sample(opened.instance, name, files[0].name)
            channel_table.update_info(opened.instance)
            recordings = convert_mne_to_recordings(
                opened.instance, opener, name, settings, files, opened.gain
            )
    except InputError:
        raise
    except Exception as error:  # MNE's readers raise many exception types for a damaged file.
        raise InputError(_describe_open_error(error, path, name, file_format)) from error
    if opened.other_events:
        event_counts = Counter(recordings[0].events) + Counter(opened.other_events)
        recordings[0] = replace(recordings[0], events=dict(event_counts))
    sfreq = recordings[0].sfreq
    findings = [replace(finding, message=f"{name} {finding.message}") for finding in opened.findings]
    if settings.sfreq and not isclose(settings.sfreq, sfreq, rel_tol=1e-3):
        message = (
            f"{format_option('sfreq')} is not used for {file_format.name} files that declare {sfreq:g} Hz."
        )
        findings.append(Finding("files", "warning", message, code="sfreq_ignored"))
    issues = _validate_file(opened, name, sfreq, settings)
    return Source(file_format.name, recordings, findings=findings, validation_issues=issues)


def _validate_file(
    opened: OpenedFile, name: str, sfreq: float, settings: SourceSettings
) -> list[ValidationIssue]:
    """Collect the format reader's issues, and check the sampling rate and for truncation."""
    issues = [replace(issue, message=f"{name} {issue.message}") for issue in opened.issues]
    issues += check_no_array_settings(settings)
    if not _MIN_SFREQ <= sfreq <= _MAX_SFREQ:
        message = (
            f"{name} declares a rate of {sfreq:g} Hz, so its header may be damaged. {_format_damage_hint()}"
        )
        issues.append(ValidationIssue("implausible_sfreq", message, settings=("source.pattern",)))
    if opened.truncation_evidence and not settings.allow_truncated:
        message = (
            f"{name} is truncated: {opened.truncation_evidence}. Copy it again, or use the remaining samples "
            f"with {format_setting('source.allow_truncated', True)}."
        )
        issues.append(ValidationIssue("truncated_file", message, settings=("source.allow_truncated",)))
    return issues


def _reopen_file(
    file_format: FileFormat, path: Path, settings: SourceSettings, channel_table: ChannelTable
) -> Any:
    """Open the file again to load its samples."""
    instance = file_format.open_file(path, settings).instance
    channel_table.update_info(instance)
    return instance


def _restore_link_paths(opened: OpenedFile, path: Path) -> list[Path]:
    """List the existing files, undoing MNE's resolution of links, whose names may carry identities."""
    adjacent_paths = [path.with_name(file.name) for file in opened.files]
    links_by_target = {link.resolve(): link for link in (*adjacent_paths, path)}
    files = [links_by_target.get(file.resolve(), file) for file in opened.files if file.is_file()]
    return list(dict.fromkeys(files))


def _check_last_sample(instance: Any, name: str, data_file_name: str) -> None:
    """Raise ``InputError`` if the last sample or epoch that the header declares cannot be read."""
    try:
        if is_epochs(instance):
            instance.get_data(item=[len(instance) - 1])
        else:
            instance.get_data(start=instance.n_times - 1)
    except Exception as error:
        raise InputError(
            f"{name} is truncated: {data_file_name} holds fewer samples than the header declares. "
            "Copy it again."
        ) from error


def _describe_open_error(error: Exception, path: Path, name: str, file_format: FileFormat) -> str:
    """Explain why opening ``path`` raised ``error``, and how to fix it."""
    cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
    if not path.exists():
        return f"{name} is a link to a missing file. Fetch it, or exclude it with {format_option('pattern')}."
    if package := _find_missing_package(error, file_format):
        return f"Reading {name} needs a package that is not installed. Run: pip install {package}"
    if isinstance(error, FileNotFoundError):
        if error.filename:
            missing_name = Path(error.filename).name
        elif file_format.companion_suffixes:
            missing_name = path.stem + file_format.companion_suffixes[0]
        else:
            missing_name = cause
        return f"{name} needs the file {missing_name}, which is missing. Put it in the same directory."
    if isinstance(error, PermissionError):
        return f"Cannot read {name}: {error.strerror}."
    if path.is_file() and not path.stat().st_size:
        return f"{name} is empty. {_format_damage_hint()}"
    if isinstance(error, MemoryError):
        return f"{name} is damaged, or too large for the free memory. {_format_damage_hint()}"
    if file_format is FALLBACK_FORMAT:
        return f"{name} is in no format that eegfold reads. Give one of: {format_supported_suffixes()}."
    return (
        f"{name} cannot be read as {file_format.name}: it may be truncated or damaged ({cause}). "
        f"{_format_damage_hint()}"
    )


def _find_missing_package(error: Exception, file_format: FileFormat) -> str | None:
    """Return the package whose absence may have caused ``error``, or None."""
    if isinstance(error, ImportError) and error.name:
        return error.name.partition(".")[0]
    # MNE reports a missing optional package as a RuntimeError, or hides it while it tries several readers.
    if match := re.search(r"the module (\w+).* is needed", str(error)):
        return match[1]
    return file_format.package if file_format.package and not find_spec(file_format.package) else None


def _format_damage_hint() -> str:
    """Format the advice for a damaged file."""
    return f"Copy it again, or exclude it with {format_option('pattern')}."
