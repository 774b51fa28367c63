"""Renaming and selection of the channels of recordings."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, Severity, ValidationIssue
from eegfold.containers.recording import Recording, Signal
from eegfold.utils.channels import (
    find_electrode_pair,
    find_standard_name,
    is_derivation,
    is_non_eeg_channel,
    is_socket_montage,
    normalize_channel_name,
    split_reference,
)
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_list


def normalize_channel_names(names: Sequence[str], montage: Sequence[str] | None = None) -> tuple[str, ...]:
    """Normalize channel names, except those that would collide.

    Parameters
    ----------
    names : sequence of str
    montage : sequence of str, optional
        All channels of the recording, by default ``names``. A suffix that they share, as in ``Fp1-CPz`` and
        ``O1-CPz``, is their reference and is removed. If most are derivations, ``T4-A2`` is one too.

    Returns
    -------
    tuple of str
        Colliding names are unchanged, so that the user can rename them or select one.
    """
    montage = names if montage is None else montage
    reference = _find_common_reference(montage)
    is_bipolar = not reference and sum(map(is_derivation, montage)) > len(montage) / 2
    normalized_names = []
    for name in names:
        if reference and (parts := split_reference(name)) and parts[1] == reference:
            normalized_names.append(parts[0])
        elif is_bipolar and (pair := find_electrode_pair(name)):
            normalized_names.append(pair)
        else:
            normalized_names.append(normalize_channel_name(name))
    counts = Counter(map(str.lower, normalized_names))
    return tuple(
        normalized if counts[normalized.lower()] == 1 else name
        for name, normalized in zip(names, normalized_names, strict=True)
    )


def _find_common_reference(names: Sequence[str]) -> str | None:
    """Return the only unusual suffix of the sites in ``names``, if most of them have it."""
    suffixes = [parts[1] for parts in map(split_reference, names) if parts]
    n_plain_sites = sum(find_standard_name(name) is not None for name in names)
    if len(set(suffixes)) != 1 or len(suffixes) <= max(n_plain_sites, 1) or is_non_eeg_channel(suffixes[0]):
        return None
    return suffixes[0]


def is_selected_channel(name: str, settings: SourceSettings) -> bool:
    """Return whether ``settings.channels`` is unset, or may keep the channel ``name`` after renaming."""
    requested_names = [*settings.rename, *(settings.channels or ())]
    return not settings.channels or make_channel_key(name) in map(make_channel_key, requested_names)


def check_no_array_settings(
    settings: SourceSettings, keys: Sequence[str] = ("variable", "axes", "channel_names", "tmin")
) -> list[ValidationIssue]:
    """Report those of the settings ``keys`` that are set, for a source to which they do not apply."""
    names = tuple(f"source.{key}" for key in keys if getattr(settings, key) is not None)
    if not names:
        return []
    message = f"The source is not an array file, so {format_list(names)} cannot apply. Remove that setting."
    if "source.channel_names" in names:
        message += f" To rename a channel, use {format_setting('source.rename', 'OLD=NEW')}."
    return [ValidationIssue("inapplicable_setting", message, settings=names)]


def find_excluded_channels(names: Iterable[str], recordings: Sequence[Recording]) -> set[str]:
    """Return those of ``names`` that a recording stores, but only among its excluded channels."""
    excluded_keys: set[str] = set()
    for recording in recordings:
        eeg_keys = set(map(make_channel_key, recording.channels))
        excluded_keys |= set(map(make_channel_key, recording.excluded_channels)) - eeg_keys
    return {name for name in names if make_channel_key(name) in excluded_keys}


def find_unknown_channels(names: Iterable[str], recordings: Sequence[Recording]) -> list[str]:
    """Return those of ``names`` that no recording stores, as EEG or otherwise."""
    stored_keys = {
        make_channel_key(name)
        for recording in recordings
        for name in (*recording.channels, *recording.excluded_channels)
    }
    return [name for name in names if make_channel_key(name) not in stored_keys]


def report_excluded_channels(recordings: Sequence[Recording], settings: SourceSettings) -> list[Finding]:
    """Name the channels that were not read as EEG, unless ``settings`` list the channels to read.

    Parameters
    ----------
    recordings : sequence of Recording
    settings : SourceSettings

    Returns
    -------
    list of Finding
        At most one. It is a warning if a channel was excluded only because its name is unknown.
    """
    types = {
        name: channel_type
        for recording in recordings
        for name, channel_type in recording.excluded_channels.items()
        if channel_type not in ("stim", "column")
    }
    if not types or settings.channels:
        return []
    descriptions = {
        "eog": "EOG",
        "misc": "other sensors",
        "duplicate": "repeated derivations",
        "unknown": "names that do not fit the montage",
    }
    names_by_type = {
        channel_type: [name for name in types if types[name] == channel_type] for channel_type in descriptions
    }
    names_by_type = {channel_type: names for channel_type, names in names_by_type.items() if names}
    parts = [f"{format_list(names, 12)} ({descriptions[kind]})" for kind, names in names_by_type.items()]
    message = f"Not read as EEG: {'; '.join(parts)}."
    if unknown_names := names_by_type.get("unknown"):
        example = format_setting("source.channel_types", f"{unknown_names[0]}=eeg")
        message += f" If one is EEG or EOG, declare it, as in {example}."
    severity: Severity = "warning" if unknown_names else "info"
    return [Finding("channels", severity, message, code="channels_not_eeg", details=names_by_type)]


def apply_channel_settings(
    recordings: Sequence[Recording], settings: SourceSettings
) -> tuple[list[Recording], list[ValidationIssue]]:
    """Apply ``settings.rename`` and then ``settings.channels``.

    Parameters
    ----------
    recordings : sequence of Recording
    settings : SourceSettings

    Returns
    -------
    recordings : list of Recording
    issues : list of ValidationIssue
        For unknown names in the settings, recordings without EEG channels, and channels that share a site.
    """
    spellings: dict[str, str] = {}
    updated = [_rename_and_select(recording, settings, spellings) for recording in recordings]
    issues = []
    if recordings:
        example = recordings[0]
        issues += _check_names_exist("source.rename", settings.rename, recordings, example)
        typed_names = [name for name in settings.channel_types if name not in settings.rename.values()]
        issues += _check_names_exist("source.channel_types", typed_names, recordings, example)
        selected = [replace(recording, excluded_channels={}) for recording in updated]
        issues += _check_names_exist("source.channels", settings.channels or (), selected, example)
    return updated, [*issues, *_check_eeg_channels_exist(updated), *_check_sites_are_unique(updated)]


def _check_names_exist(
    setting: str, names: Iterable[str], recordings: Sequence[Recording], example: Recording
) -> list[ValidationIssue]:
    """Report the ``names`` that no recording has, and list the channels of ``example``."""
    unknown_names = find_unknown_channels(names, recordings)
    if not unknown_names:
        return []
    message = (
        f"{setting} names {format_list(unknown_names)}, but no recording has such a channel. "
        f"{example.name} has: {format_list([*example.channels, *example.excluded_channels], 40)}."
    )
    return [ValidationIssue("unknown_channel", message, settings=(setting,))]


def _check_eeg_channels_exist(recordings: Sequence[Recording]) -> list[ValidationIssue]:
    """Report the recordings that have no channel left."""
    empty_names = [recording.name for recording in recordings if not recording.channels]
    if not empty_names:
        return []
    message = (
        f"No EEG channel in {format_list(empty_names, 3)}. If some channels are EEG, name them with "
        f"{format_setting('source.channels', 'A,B,C')}. Otherwise exclude the file with "
        f"{format_option('pattern')}."
    )
    return [ValidationIssue("no_eeg_channels", message, settings=("source.channels", "source.pattern"))]


def _check_sites_are_unique(recordings: Sequence[Recording]) -> list[ValidationIssue]:
    """Report the recordings in which several channels normalize to the same name."""
    collisions = {recording.name: names for recording in recordings if (names := _find_collisions(recording))}
    if not collisions:
        return []
    names = next(iter(collisions.values()))
    message = (
        f"{format_list(collisions, 3)}: channels {format_list(names)} refer to the same electrode site. Give "
        f"them distinct names ({format_setting(f'source.rename.{names[0]}', 'NEW')}) or select one "
        f"({format_setting('source.channels', 'A,B,C')})."
    )
    return [ValidationIssue("duplicate_channel_site", message, settings=("source.rename", "source.channels"))]


def make_channel_key(name: str) -> str:
    """Return the string by which channel names are compared."""
    return normalize_channel_name(name).lower()


def has_conflicting_sites(stored_names: Sequence[str], new_names: Sequence[str]) -> bool:
    """Return whether ``stored_names`` are mostly 10-05 sites, and ``new_names`` give one another site."""
    pairs = zip(map(find_standard_name, stored_names), map(find_standard_name, new_names), strict=False)
    site_pairs = [(stored_site, new_site) for stored_site, new_site in pairs if stored_site]
    if is_socket_montage(stored_names) or 2 * len(site_pairs) <= len(stored_names):
        return False
    return any(new_site not in (None, stored_site) for stored_site, new_site in site_pairs)


def _find_collisions(recording: Recording) -> list[str]:
    """Return the channels that share their key with another channel."""
    counts = Counter(map(make_channel_key, recording.channels))
    colliding_names = [name for name in recording.channels if counts[make_channel_key(name)] > 1]
    return sorted(colliding_names, key=make_channel_key)


def _find_channel_indices(requested_name: str, names: Sequence[str]) -> list[int]:
    """Find ``requested_name`` in ``names``. An exact match selects one of several colliding channels."""
    if exact_indices := [index for index, name in enumerate(names) if name.lower() == requested_name.lower()]:
        return exact_indices
    key = make_channel_key(requested_name)
    return [index for index, name in enumerate(names) if make_channel_key(name) == key]


def _rename_and_select(
    recording: Recording, settings: SourceSettings, spellings: dict[str, str]
) -> Recording:
    """Apply the settings to one recording. ``spellings`` accumulates the first spelling of each name."""
    names = list(recording.channels)
    for old_name, new_name in settings.rename.items():
        for index in _find_channel_indices(old_name, recording.channels):
            names[index] = new_name
    if settings.channels:
        picks = sorted({index for name in settings.channels for index in _find_channel_indices(name, names)})
    else:
        # Renaming a channel to a non-EEG name, such as VEOG, drops it.
        picks = [
            index
            for index, name in enumerate(names)
            if name == recording.channels[index]
            or not is_non_eeg_channel(name)
            or settings.channel_types.get(name) == "eeg"
        ]
    selected_names = normalize_channel_names([names[index] for index in picks], montage=recording.channels)
    # A name that is not a standard site takes the letter case of its first occurrence in any recording.
    channels = tuple(spellings.setdefault(name.lower(), name) for name in selected_names)
    if channels == recording.channels:
        return recording
    return replace(
        recording,
        channels=channels,
        load=partial(_load_channels, recording.load, picks, channels),
        n_positions=min(recording.n_positions, len(channels)),
    )


def _load_channels(load: Callable[[], Signal], picks: list[int], channels: tuple[str, ...]) -> Signal:
    """Load a signal, keep the channels at ``picks`` and name them ``channels``."""
    signal = load()
    bad_channels = tuple(
        name
        for name, index in zip(channels, picks, strict=True)
        if signal.channels[index] in signal.bad_channels
    )
    return replace(
        signal,
        data=signal.data if len(picks) == len(signal.data) else signal.data[picks],
        channels=channels,
        positions=None if signal.positions is None else signal.positions[picks],
        bad_channels=bad_channels,
    )
