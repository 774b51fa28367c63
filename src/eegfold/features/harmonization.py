"""Selection of one set of channels for recordings whose channels or sampling rates differ."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from eegfold.config.study import Study
from eegfold.containers.findings import Finding, Severity
from eegfold.containers.recording import Recording, Signal
from eegfold.features.computation import check_samples
from eegfold.utils.channels import find_channel_index
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_count, format_list

ACQUISITION_COLUMNS = ("sampling_rate", "channel_set")
"""The metadata columns that `describe_acquisition` provides."""

_RATE_TOLERANCE = 0.01
"""Rates that are estimated from timestamps vary by less than this fraction on one device."""


def select_channels(
    recordings: Sequence[Recording], requested_names: Sequence[str] | None
) -> tuple[tuple[str, ...], list[Finding]]:
    """Select the channels from which features are computed.

    Parameters
    ----------
    recordings : sequence of Recording
    requested_names : sequence of str or None
        The setting ``features.channels``. By default, the channels that every recording has.

    Returns
    -------
    channels : tuple of str
        Spelled as in the first recording. They are in the requested order, or else in that recording's.
    findings : list of Finding
        Lists the channels that some recordings lack.

    Raises
    ------
    InputError
        If a recording lacks a requested channel, or the recordings have too few channels in common.
    """
    if requested_names is None:
        return _find_common_channels(recordings)
    # Every recording is searched, so that a missing channel is reported before any samples are loaded.
    indices = [find_channel_indices(requested_names, recording) for recording in recordings]
    return tuple(recordings[0].channels[index] for index in indices[0]), []


def find_channel_indices(names: Sequence[str], recording: Recording) -> list[int]:
    """Find channels in a recording by name, in any spelling.

    Parameters
    ----------
    names : sequence of str
    recording : Recording

    Returns
    -------
    list of int
        Indices into ``recording.channels``, in the order of ``names`` and without duplicates.

    Raises
    ------
    InputError
        If a channel is missing.
    """
    indices = {name: find_channel_index(name, recording.channels) for name in names}
    if missing_names := [name for name, index in indices.items() if index is None]:
        raise InputError(
            f"{recording.name} lacks {format_count(len(missing_names), 'channel')} that the features need: "
            f"{format_list(missing_names)}. It has {format_list(recording.channels, 32)}. Exclude it with "
            f"{format_option('pattern')}, or choose other channels with "
            f"{format_setting('features.channels', 'NAME,NAME')}."
        )
    return list(dict.fromkeys(index for index in indices.values() if index is not None))


def load_study_channels(recording: Recording, study: Study) -> Signal:
    """Load a recording's samples, restricted to the study's channels and in their order.

    Parameters
    ----------
    recording : Recording
    study : Study
        A resolved study.

    Returns
    -------
    Signal

    Raises
    ------
    InputError
        If a channel is missing, or a sample is not finite or is too large.
    """
    channels = study.features.channels or ()
    indices = find_channel_indices(channels, recording)
    signal = recording.load()
    if signal.channels != channels:
        positions = None if signal.positions is None else signal.positions[indices]
        signal = replace(signal, data=signal.data[indices], channels=channels, positions=positions)
    check_samples(signal.data, recording.name)
    return signal


def check_sampling_rates(recordings: Sequence[Recording], sfreq: float) -> list[Finding]:
    """Report if the recordings have different sampling rates.

    Parameters
    ----------
    recordings : sequence of Recording
    sfreq : float
        The rate to which all are resampled, in Hz.

    Returns
    -------
    list of Finding
    """
    rate_counts = Counter(f"{recording.sfreq:g}" for recording in recordings)
    if len(rate_counts) == 1:
        return []
    rates = format_list(
        f"{rate} Hz in {format_count(count, 'recording')}" for rate, count in rate_counts.most_common()
    )
    message = f"Sampling rates differ ({rates}). All recordings are resampled to {sfreq:g} Hz."
    return [Finding("rate", "info", message, code="sampling_rates_differ")]


def describe_acquisition(recordings: Sequence[Recording]) -> dict[str, dict[str, str]]:
    """Describe the original sampling rates and channel sets, which harmonization would otherwise hide.

    Parameters
    ----------
    recordings : sequence of Recording

    Returns
    -------
    dict
        For each of ``sampling_rate`` and ``channel_set`` that varies, its value by recording name.
    """
    rate_names, nominal_rate = {}, 0.0
    for rate in sorted({recording.sfreq for recording in recordings}):
        if rate > nominal_rate * (1 + _RATE_TOLERANCE):
            nominal_rate = rate
        rate_names[rate] = f"{nominal_rate:.5g} Hz"
    channel_sets = dict.fromkeys(frozenset(recording.channels) for recording in recordings)
    set_names = {
        channels: f"set {number} ({format_count(len(channels), 'channel')})"
        for number, channels in enumerate(channel_sets, start=1)
    }
    rates = {recording.name: rate_names[recording.sfreq] for recording in recordings}
    sets = {recording.name: set_names[frozenset(recording.channels)] for recording in recordings}
    columns = zip(ACQUISITION_COLUMNS, (rates, sets), strict=True)
    return {name: values for name, values in columns if len(set(values.values())) > 1}


def _find_common_channels(recordings: Sequence[Recording]) -> tuple[tuple[str, ...], list[Finding]]:
    """Return the channels that every recording has, and a finding that lists the others."""
    channel_counts = _count_channels(recordings)
    common_channels = tuple(name for name, count in channel_counts.items() if count == len(recordings))
    excluded_channels = [name for name in channel_counts if name not in common_channels]
    if not excluded_channels:
        return common_channels, []

    # Only recordings of the same dataset are expected to have similar channels.
    recordings_by_dataset = defaultdict(list)
    for recording in recordings:
        recordings_by_dataset[recording.identity.get("dataset")].append(recording)
    for dataset_recordings in recordings_by_dataset.values():
        _check_outlier_recordings(dataset_recordings)

    if not common_channels:
        smallest = min(recordings, key=lambda recording: len(recording.channels))
        least_similar = min(
            recordings, key=lambda recording: len(set(recording.channels) & set(smallest.channels))
        )
        raise InputError(
            f"No channel is in every recording: {smallest.name} has {format_list(smallest.channels)}, and "
            f"{least_similar.name} has {format_list(least_similar.channels)}. Channels are matched by name, "
            f"so rename them, or read only the matching files with {format_option('pattern')}."
        )
    incomplete_names = [
        recording.name for recording in recordings if len(recording.channels) < len(channel_counts)
    ]
    message = (
        f"The features use the {format_count(len(common_channels), 'channel')} that every recording has. "
        f"Excluded: {format_list(excluded_channels, 12)}. Some or all of these are missing from "
        f"{format_list(incomplete_names, 3)}."
    )
    severity: Severity = "warning" if len(excluded_channels) > len(common_channels) else "info"
    return common_channels, [Finding("channels", severity, message, code="channels_not_shared")]


def _check_outlier_recordings(recordings: Sequence[Recording]) -> None:
    """Raise ``InputError`` if a few recordings would cost all the others most of their channels."""
    channel_counts = _count_channels(recordings)
    typical_channels = {name for name, count in channel_counts.items() if count > len(recordings) / 2}
    outliers = [
        recording
        for recording in recordings
        if len(typical_channels & set(recording.channels)) < len(typical_channels) / 2
    ]
    if not 0 < len(outliers) <= max(len(recordings) // 10, 1):
        return
    outlier = outliers[0]
    shared_channels = [name for name in outlier.channels if name in typical_channels]
    others = ""
    if len(outliers) > 1:
        others = f" (the same applies to {format_count(len(outliers) - 1, 'more recording')})"
    hint = f"Move it, or exclude it with {format_option('pattern')}"
    if shared_channels:
        hint += f", or accept the loss with {format_setting('features.channels', ','.join(shared_channels))}"
    raise InputError(
        f"{outlier.name} has only {len(shared_channels)} of the {len(typical_channels)} channels that most "
        f"recordings have{others}, and features use only the channels common to all. It has "
        f"{format_list(outlier.channels)}. {hint}."
    )


def _count_channels(recordings: Sequence[Recording]) -> Counter[str]:
    """Count the recordings that have each channel."""
    return Counter(name for recording in recordings for name in recording.channels)
