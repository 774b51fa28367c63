"""Extraction of the samples from a sample table, and their lazy loading from its file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.recording import Intervals, Signal
from eegfold.io.paths import FileVersion, get_file_version
from eegfold.io.signals import split_eog
from eegfold.io.tables.channel_columns import ChannelColumn
from eegfold.io.tables.loader import load_data_table
from eegfold.io.tables.table import Table, convert_to_float
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_setting

SampleReader = Callable[[], NDArray[np.float32]]
"""A picklable function that returns samples of shape (n_channels, n_samples) in µV."""


@dataclass(frozen=True)
class SampleTableFile:
    """A picklable reference from which any process can read the samples of a table file.

    Attributes
    ----------
    path : Path
        The file.
    name : str
        The name of the table in messages.
    version : FileVersion
        The state of the file when its trials were read.
    channels : tuple of ChannelColumn
        The EEG columns.
    marker_columns : tuple of str
        The event marker columns.
    settings : SourceSettings
        The settings with which the file was first parsed.
    """

    path: Path
    name: str
    version: FileVersion
    channels: tuple[ChannelColumn, ...]
    marker_columns: tuple[str, ...]
    settings: SourceSettings = field(hash=False)

    def read_samples(self) -> NDArray[np.float32]:
        """Parse the file and return all samples, of shape (n_channels, n_samples), in µV."""
        table, _ = load_data_table(self.path, self.name, self.settings)
        if get_file_version(self.path) != self.version:
            raise InputError(f"{self.name} changed while eegfold was using it. Start the run again.")
        samples, _ = extract_samples(table, self.channels, self.marker_columns)
        return samples

    def read_intervals(self, intervals: Intervals) -> NDArray[np.float32]:
        """Return the concatenated samples in ``intervals``, which are one of the file's recordings."""
        samples = _read_samples_cached(self)
        return np.concatenate([samples[:, start:stop] for start, stop in intervals], axis=1)


@lru_cache(maxsize=1)
def _read_samples_cached(file: SampleTableFile) -> NDArray[np.float32]:
    """Read a file's samples and cache them, so that the file is parsed once for all of its recordings."""
    return file.read_samples()


def extract_samples(
    table: Table, channels: Sequence[ChannelColumn], marker_columns: Sequence[str]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Extract the EEG samples of a table.

    Parameters
    ----------
    table : Table
        A sample table.
    channels : sequence of ChannelColumn
        The EEG columns, and then the EOG columns.
    marker_columns : sequence of str
        The event marker columns.

    Returns
    -------
    samples : ndarray of shape (n_channels, n_samples), float32
        In µV.
    is_sample : ndarray of shape (n_rows,), bool
        False for each row that contains only an event.

    Raises
    ------
    InputError
        If the table has no samples, or a sample is empty, non-numeric or infinite.
    """
    eeg_channels = [channel for channel in channels if not channel.is_eog]
    columns = [channel.column for channel in eeg_channels]
    markers = table.frame[list(marker_columns)]
    is_event_only = markers.notna().any(axis="columns").to_numpy()
    if is_event_only.any():
        is_event_only = is_event_only & table.frame[columns].isna().all(axis="columns").to_numpy()
        for _, marker_values in markers.items():
            is_event_only &= (marker_values != 0).to_numpy(dtype=bool, na_value=True)  # 0 means no event.
    if is_event_only.all():
        raise InputError(f"{table.name} contains events but no samples. Export it again with the raw EEG.")
    is_sample = ~is_event_only
    hint = (
        "Correct or remove that row, or select other channels with "
        f"{format_setting('source.channels', 'A,B,C')}."
    )
    sample_table = Table(table.name, table.frame.loc[is_sample, columns])
    samples = sample_table.to_matrix(columns, hint, [channel.scale for channel in eeg_channels]).T
    # An invalid EOG cell is NaN here, and is filled when the signal is loaded.
    eog = [
        convert_to_float(table.frame[channel.column])[is_sample] * channel.scale
        for channel in channels
        if channel.is_eog
    ]
    return np.vstack([samples, *eog], dtype=np.float32) if eog else samples, is_sample


def convert_indices_to_intervals(indices: NDArray[np.int64]) -> Intervals:
    """Convert increasing indices to one half-open interval per run of consecutive values."""
    run_ends = np.append(np.flatnonzero(np.diff(indices) > 1), len(indices) - 1)
    run_starts = np.append(0, run_ends[:-1] + 1)
    return np.column_stack([indices[run_starts], indices[run_ends] + 1])


def load_table_signal(
    read_samples: SampleReader, sfreq: float, channels: tuple[str, ...], segments: Intervals
) -> Signal:
    """Create a `Signal` from the samples that ``read_samples`` returns, for use as ``Recording.load``."""
    return split_eog(Signal(read_samples(), sfreq, channels, segments))
