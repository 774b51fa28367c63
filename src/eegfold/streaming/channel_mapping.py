"""Mapping of an LSL stream's channels and units to a model's."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import ValidationIssue
from eegfold.containers.recording import Recording
from eegfold.features.harmonization import find_channel_indices
from eegfold.io.channels import normalize_channel_names
from eegfold.io.units import MICROVOLTS_PER_UNIT, check_units, estimate_amplitude
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.streaming.compatibility import check_recording
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

_UNIT_BY_SPELLING = {
    # mne-lsl declares a unit as its power of ten.
    **dict.fromkeys(("v", "volt", "0"), "V"),
    **dict.fromkeys(("mv", "millivolt", "-3"), "mV"),
    **dict.fromkeys(("nv", "nanovolt", "-9"), "nV"),
}


@dataclass(frozen=True, eq=False)
class ChannelMapping:
    """Selects a model's channels from a stream, and converts them to µV.

    Attributes
    ----------
    recording : Recording
        The stream's name, channel names and sampling rate. It has no samples.
    channel_indices : list of int
        The index in the stream of each of the model's channels.
    gains : ndarray of shape (n_model_channels,)
        The factor that converts each of those channels to µV.
    """

    recording: Recording
    channel_indices: list[int]
    gains: NDArray[np.float64]

    def convert_chunk(self, chunk: NDArray[Any]) -> NDArray[np.float32]:
        """Convert (n_times, n_stream_channels) to (n_model_channels, n_times) in µV."""
        with np.errstate(over="ignore"):
            return (chunk[:, self.channel_indices] * self.gains).T.astype(np.float32)

    def check_amplitude(
        self, samples: NDArray[Any], settings: SourceSettings
    ) -> tuple[list[str], list[ValidationIssue]]:
        """Check that samples have the amplitude of EEG, and that no channel is flat.

        Parameters
        ----------
        samples : ndarray of shape (n_model_channels, n_times)
            The result of ``convert_chunk``.
        settings : SourceSettings
            The user's settings, which may declare the unit.

        Returns
        -------
        messages : list of str
            Warnings.
        validation_issues : list of ValidationIssue
            An issue if the amplitude is implausible and no unit was declared.
        """
        recording = replace(self.recording, amplitude=estimate_amplitude([samples]))
        findings, validation_issues = check_units([recording], settings)
        messages = [finding.message for finding in findings]
        channel_names = np.array(self.recording.channels)[self.channel_indices]
        flat_channels = channel_names[np.ptp(samples, axis=1) == 0]
        if len(flat_channels):
            messages.append(f"Flat channels make the predictions unreliable: {format_list(flat_channels)}.")
        return messages, validation_issues


def map_stream_channels(
    stream_info: Any,
    pipeline: DecodingPipeline,
    settings: SourceSettings,
    channel_names: Sequence[str] | None,
) -> ChannelMapping:
    """Match the channels that a stream declares to those of a pipeline.

    Parameters
    ----------
    stream_info : mne_lsl.lsl.StreamInfo
        The stream's full description.
    pipeline : DecodingPipeline
        The pipeline that will receive the samples.
    settings : SourceSettings
        Its ``sfreq``, ``unit`` and ``rename`` override what the stream declares.
    channel_names : sequence of str or None
        Names for all the stream's channels, which override the declared ones.

    Returns
    -------
    ChannelMapping

    Raises
    ------
    InputError
        If the stream is not regularly sampled numbers, or the model's channels cannot be identified in it.
    """
    stream_name = f"The stream {stream_info.name!r}"
    sfreq = settings.sfreq or stream_info.sfreq
    if stream_info.dtype == "string" or not sfreq:
        raise InputError(
            f"{stream_name} contains text or has no sampling rate. Select the EEG stream with "
            f"{format_option('stream')}, or specify its sampling rate with {format_option('sfreq')}."
        )
    with warnings.catch_warnings(action="ignore"):  # mne-lsl warns about incomplete descriptions.
        channel_names = channel_names or stream_info.get_channel_names() or ()
        units = stream_info.get_channel_units() or ()
    if len(channel_names) != stream_info.n_channels:
        raise InputError(
            f"{stream_name} has {stream_info.n_channels} channels, but {len(channel_names)} channel names. "
            f"Specify all names in order, such as {format_option('channels', 'Fp1,Fp2,AUX')}."
        )
    channels = _rename_channels(channel_names, settings.rename)
    recording = Recording(
        name=stream_name,
        load=_refuse_loading,
        sfreq=sfreq,
        channels=channels,
        duration=0.0,
        trials=pd.DataFrame(),
    )
    check_recording(pipeline, recording)
    channel_indices = find_channel_indices(pipeline.study.features.channels or (), recording)
    duplicates = [channels[index] for index in channel_indices if channels.count(channels[index]) > 1]
    if duplicates:
        raise InputError(
            f"{stream_name} has two channels named {duplicates[0]}. Specify all names with "
            f"{format_option('channels')}."
        )
    if settings.unit:
        gains = np.full(len(channel_indices), MICROVOLTS_PER_UNIT[settings.unit])
    elif len(units) == len(channel_names):
        gains = np.array([_get_gain(units[index]) for index in channel_indices])
    else:
        gains = np.ones(len(channel_indices))
    return ChannelMapping(recording, channel_indices, gains)


def _rename_channels(names: Sequence[str | None], renames: dict[str, str]) -> tuple[str, ...]:
    """Normalise channel names and apply ``renames``, whose keys may have any spelling."""
    new_name_by_key = {normalize_channel_names([old])[0].lower(): new for old, new in renames.items()}
    normalized = normalize_channel_names([name or "" for name in names])
    return normalize_channel_names([new_name_by_key.get(name.lower(), name) for name in normalized])


def _get_gain(declared_unit: str | None) -> float:
    """Return the factor from ``declared_unit`` to µV. An unknown unit is assumed to be µV."""
    unit = _UNIT_BY_SPELLING.get((declared_unit or "").strip().lower().removesuffix("s"))
    return 1.0 if unit is None else MICROVOLTS_PER_UNIT[unit]


def _refuse_loading() -> NoReturn:
    """Raise a ``TypeError``. This is the ``load`` function of a stream's ``Recording``."""
    raise TypeError("A stream has no stored samples to load.")
