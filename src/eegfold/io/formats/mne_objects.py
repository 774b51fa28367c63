"""Conversion of MNE's Raw and Epochs to recordings that load their samples on demand."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.recording import Recording, Signal
from eegfold.io.channel_types import ChannelSelection, select_channels
from eegfold.io.channels import is_selected_channel
from eegfold.io.columns import split_by_recording
from eegfold.io.events import count_events, split_events
from eegfold.io.formats.edf_header import has_mixed_sampling_rates
from eegfold.io.formats.mne_events import (
    extract_epoch_events,
    extract_raw_events,
    find_trigger_channels,
    list_trigger_sources,
)
from eegfold.io.signals import apply_annotations, concatenate_epochs, ensure_finite, split_eog
from eegfold.io.units import MICROVOLTS_PER_UNIT, estimate_amplitude, select_amplitude_intervals
from eegfold.utils.errors import InputError

logger = logging.getLogger(__name__)

Opener = Callable[[], Any]
"""Returns a Raw or an Epochs. It is sent to worker processes, so it must be picklable."""

_MAX_CHUNK_VALUES = 4_000_000  # MNE returns float64, so reading a whole file at once would triple the memory.
_N_AMPLITUDE_EPOCHS = 5
# Electrode positions at other distances from the head's origin, in metres, are placeholders or misscaled.
_MIN_HEAD_RADIUS = 0.03
_MAX_HEAD_RADIUS = 0.25


@dataclass(frozen=True, eq=False)
class _ChannelPicks:
    """The EEG and EOG channels of an MNE object."""

    selection: ChannelSelection
    indices: list[int]
    """Those of the EEG channels, followed by those of the EOG channels."""
    scale: NDArray[np.float64]
    """For each of ``indices``, the microvolts per unit of the values that MNE returns."""
    bad_names: tuple[str, ...]


@contextmanager
def silence_mne() -> Iterator[list[warnings.WarningMessage]]:
    """Suppress MNE's log output, the text that its readers' packages print, and all warnings.

    Yields
    ------
    list of warnings.WarningMessage
        Collects the warnings issued in the block.
    """
    import mne

    # MNE also logs its warnings once a log file is set. This filter matches none of its records.
    blocking_filter = logging.Filter("nothing")
    with warnings.catch_warnings(record=True) as caught_warnings, mne.use_log_level("warning"):
        warnings.simplefilter("always")
        logging.getLogger("mne").addFilter(blocking_filter)
        try:
            with redirect_stdout(io.StringIO()):
                yield caught_warnings
        finally:
            logging.getLogger("mne").removeFilter(blocking_filter)


def has_warning(caught_warnings: list[warnings.WarningMessage], text: str) -> bool:
    """Return whether a warning contains ``text``. MNE reports some file damage in no other way."""
    return any(text in str(warning.message) for warning in caught_warnings)


def is_epochs(instance: Any) -> bool:
    """Return whether the MNE object ``instance`` is an Epochs."""
    from mne import BaseEpochs

    return isinstance(instance, BaseEpochs)


def get_loaded_instance(instance: Any) -> Any:
    """Return ``instance``. A partial of this is the picklable ``Opener`` of an in-memory object."""
    return instance


def convert_mne_to_recordings(
    instance: Any,
    opener: Opener,
    name: str,
    settings: SourceSettings,
    files: Sequence[Path] = (),
    gain: ArrayLike = 1.0,
) -> list[Recording]:
    """Describe a Raw or an Epochs as recordings that list every event as a trial.

    Parameters
    ----------
    instance : mne.io.BaseRaw or mne.BaseEpochs
    opener : callable
        Returns an equal object when the samples are loaded.
    name : str
        The recording's name.
    settings : SourceSettings
    files : sequence of Path
        The files that ``instance`` was read from.
    gain : float or array-like of shape (n_channels,)
        The factor by which MNE multiplied the stored values. It is undone if ``settings.unit`` is set.

    Returns
    -------
    list of Recording
        One recording, or one per subject and session if the metadata of an Epochs has several.

    Raises
    ------
    InputError
        If ``instance`` holds no data.
    """
    instance = _drop_bad_epochs(instance, name)
    pooled = replace(_build_recording(instance, opener, name, settings, gain), files=tuple(files))
    indices_by_name = split_by_recording(pooled.trials, name)
    if len(indices_by_name) == 1:
        return [pooled]
    recordings = []
    for subset_name, indices in indices_by_name.items():
        epochs = instance[indices]
        subset_opener = (
            partial(_open_epoch_subset, opener, indices) if files else partial(get_loaded_instance, epochs)
        )
        subset = _build_recording(epochs, subset_opener, subset_name, settings, gain)
        trials = pooled.trials.iloc[indices].reset_index(drop=True).assign(onset=subset.trials["onset"])
        recordings.append(replace(subset, trials=trials, files=pooled.files))
    return recordings


def _open_epoch_subset(opener: Opener, indices: NDArray[np.intp]) -> Any:
    """Open an Epochs and select the epochs at ``indices``."""
    return opener()[indices]


def _drop_bad_epochs(instance: Any, name: str) -> Any:
    """Apply the pending rejection of a lazy Epochs to a copy, and check that any ``instance`` has data."""
    try:
        length = len(instance)
    except RuntimeError:  # The length is unknown until the bad epochs have been dropped.
        logger.debug("Dropping the bad epochs of %s", name, exc_info=True)
        instance = instance.copy().drop_bad()
        length = len(instance)
    if not length:
        raise InputError(f"{name} holds no data. Exclude it from the source.")
    return instance


def _build_recording(
    instance: Any, opener: Opener, name: str, settings: SourceSettings, gain: ArrayLike
) -> Recording:
    """Describe ``instance`` as one recording."""
    picks = _pick_channels(instance, settings, gain)
    sfreq = float(instance.info["sfreq"])
    if is_epochs(instance):
        events = extract_epoch_events(instance, name, settings)
        trials, annotations = events, None
        n_samples = len(instance) * len(instance.times)
        epoch = (float(instance.tmin), float(instance.tmin) + len(instance.times) / sfreq)
    else:
        events = extract_raw_events(instance, name, settings, gain)
        trials, annotations = split_events(events, settings.events or ())
        n_samples = int(instance.n_times)
        epoch = None
    positions = _get_positions(instance, picks.selection.eeg_indices)
    return Recording(
        name=name,
        load=partial(_load_signal, opener, name, picks, annotations),
        sfreq=sfreq,
        channels=picks.selection.eeg_names,
        duration=n_samples / sfreq,
        trials=trials,
        events=count_events(events),
        epoch=epoch,
        passband=_get_passband(instance),
        amplitude=_sample_amplitude(instance, picks),
        annotations=annotations,
        trigger_channels=() if epoch else list_trigger_sources(instance, settings),
        eog_channels=picks.selection.eog_names,
        excluded_channels=picks.selection.excluded_types,
        n_positions=0 if positions is None else int(np.isfinite(positions).all(axis=1).sum()),
    )


def _sample_amplitude(instance: Any, picks: _ChannelPicks) -> float:
    """Estimate the amplitude in µV from a few epochs or intervals, without loading all samples."""
    indices = picks.selection.eeg_indices
    if not indices:
        return np.nan
    if is_epochs(instance):
        epoch_indices = np.unique(np.linspace(0, len(instance) - 1, _N_AMPLITUDE_EPOCHS).astype(int))
        segments = list(instance.get_data(indices, item=epoch_indices))
    else:
        intervals = select_amplitude_intervals(int(instance.n_times), float(instance.info["sfreq"]))
        segments = [instance.get_data(indices, start, stop) for start, stop in intervals]
    return estimate_amplitude(segment * picks.scale[: len(indices), None] for segment in segments)


def _pick_channels(instance: Any, settings: SourceSettings, gain: ArrayLike) -> _ChannelPicks:
    """Select the EEG and EOG channels."""
    stored_bad_names = instance.info["bads"]
    trigger_channels = find_trigger_channels(instance, settings)
    channel_types = [
        "stim" if name in trigger_channels else channel_type
        for name, channel_type in zip(instance.ch_names, instance.get_channel_types(), strict=True)
    ]
    selection = select_channels(instance.ch_names, settings, channel_types)
    good_eog_indices = [
        index for index in selection.eog_indices if instance.ch_names[index] not in stored_bad_names
    ]
    eog_names = tuple(instance.ch_names[index] for index in good_eog_indices)
    selection = replace(selection, eog_indices=good_eog_indices, eog_names=eog_names)
    indices = [*selection.eeg_indices, *selection.eog_indices]
    if settings.unit:
        scale = MICROVOLTS_PER_UNIT[settings.unit] / np.broadcast_to(gain, len(instance.ch_names))[indices]
    else:
        scale = np.full(len(indices), MICROVOLTS_PER_UNIT["V"])
    # A channel that source.channels excludes is dropped later. Marking it as bad lets it hold NaN until then.
    bad_names = tuple(
        name
        for name, index in zip(selection.eeg_names, selection.eeg_indices, strict=True)
        if instance.ch_names[index] in stored_bad_names or not is_selected_channel(name, settings)
    )
    return _ChannelPicks(selection=selection, indices=indices, scale=scale, bad_names=bad_names)


def _get_passband(instance: Any) -> tuple[float, float] | None:
    """Return the passband in Hz if MNE may have filtered the data. Other formats' headers are unreliable."""
    from mne.io import Raw

    highpass, lowpass = float(instance.info["highpass"]), float(instance.info["lowpass"])
    is_filtered = highpass < lowpass and (highpass > 0 or lowpass < instance.info["sfreq"] / 2)
    is_processed_by_mne = instance.preload or is_epochs(instance) or type(instance) is Raw
    return (highpass, lowpass) if is_filtered and is_processed_by_mne else None


def _load_signal(opener: Opener, name: str, picks: _ChannelPicks, annotations: pd.DataFrame | None) -> Signal:
    """Load the picked channels in microvolts, and apply the technical ``annotations``."""
    try:
        with silence_mne():
            instance = _drop_bad_epochs(opener(), name)
            if is_epochs(instance):
                data, segments = concatenate_epochs(instance.get_data(picks.indices), picks.scale)
            else:
                data = _read_raw_samples(instance, picks)
                segments = np.array([[0, instance.n_times]], dtype=np.int64)
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{name} does not fit in memory. Split it into several files.") from error
    except Exception as error:  # MNE's readers raise many exception types for a damaged file.
        raise InputError(f"The samples of {name} cannot be read ({error}). Copy the file again.") from error
    signal = Signal(
        data=data,
        sfreq=float(instance.info["sfreq"]),
        channels=picks.selection.eeg_names,
        segments=segments,
        positions=_get_positions(instance, picks.selection.eeg_indices),
        bad_channels=picks.bad_names,
    )
    if annotations is not None:
        signal = apply_annotations(signal, annotations)
    return ensure_finite(split_eog(signal), name)


def _read_raw_samples(raw: Any, picks: _ChannelPicks) -> NDArray[np.float32]:
    """Read a Raw in chunks into an array of shape (n_channels, n_samples) in microvolts."""
    data = np.empty((len(picks.indices), raw.n_times), dtype=np.float32)
    if not picks.indices:
        return data
    chunk_size = _MAX_CHUNK_VALUES // len(raw.ch_names)
    # MNE resamples mixed-rate channels on every read, which would leave edge artifacts between chunks.
    if not raw.preload and raw.filenames[0] and has_mixed_sampling_rates(Path(raw.filenames[0])):
        chunk_size = raw.n_times
    for start in range(0, raw.n_times, chunk_size):
        stop = min(start + chunk_size, raw.n_times)
        chunk = raw.get_data(picks.indices, start, stop)
        scale, output = picks.scale[:, None], data[:, start:stop]
        np.multiply(chunk, scale, out=output, casting="unsafe")
    return data


def _get_positions(instance: Any, indices: list[int]) -> NDArray[np.float64] | None:
    """Return the (n_channels, 3) electrode positions in metres, or None to look them up by name."""
    positions = np.array([instance.info["chs"][index]["loc"][:3] for index in indices]).reshape(-1, 3)
    radii = np.linalg.norm(positions, axis=1)
    is_plausible = (radii > _MIN_HEAD_RADIUS) & (radii < _MAX_HEAD_RADIUS)
    is_unset = ~(radii > 0)
    if is_plausible.any() and (is_plausible | is_unset).all():
        return np.where(is_plausible[:, None], positions, np.nan)
    return None
