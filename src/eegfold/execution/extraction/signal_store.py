"""Temporary files for the windows' samples, which then use no memory until a model reads them."""

import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eegfold.epoching.grid import FloatArray
from eegfold.features.computation import MAX_BATCH_VALUES
from eegfold.utils.options import format_option
from eegfold.utils.temporary_files import ScratchDirectory, translate_temporary_file_errors


class SignalStore:
    """A temporary directory with one file of float32 windows per recording.

    The directory exists as long as this object, or the array that `merge_files` returns.

    Parameters
    ----------
    n_expected_values : float
        An estimate of n_windows × n_channels × n_samples over all recordings.

    Raises
    ------
    InputError
        If the disk has too little free space.
    """

    def __init__(self, n_expected_values: float) -> None:
        self._directory = ScratchDirectory()
        self._directory.check_free_space(
            np.dtype(np.float32).itemsize * n_expected_values,
            "The models that use raw signals",
            f"Increase {format_option('step')}, choose other models with {format_option('models')}",
        )

    def get_path(self, recording_index: int) -> Path:
        """Return the path of one recording's file."""
        return self._directory.path / str(recording_index)

    def merge_files(
        self, n_recordings: int, shape: tuple[int, int, int], control_name: str = ""
    ) -> NDArray[np.float32]:
        """Concatenate the files in recording order.

        Parameters
        ----------
        n_recordings : int
        shape : (int, int, int)
            (n_windows, n_channels, n_samples) over all recordings.
        control_name : str
            If given, the files of that control signal are merged.

        Returns
        -------
        memmap of the given shape, float32
            It is read-only. Workers open it by its file name, without copying it.
        """
        merged_path, *paths = (
            get_control_path(self.get_path(index), control_name) for index in range(n_recordings)
        )
        with translate_temporary_file_errors(), merged_path.open("ab") as merged_file:
            for path in paths:
                with path.open("rb") as file:
                    shutil.copyfileobj(file, merged_file)
                path.unlink()
        return self._directory.open_memmap(merged_path, np.float32, shape)


def get_control_path(path: Path, control_name: str) -> Path:
    """Return the file of a control signal of the recording whose file is ``path``."""
    return path.with_name(path.name + control_name)


def create_signal_file(path: Path) -> None:
    """Create an empty file, discarding anything that a crashed worker wrote to it.

    Parameters
    ----------
    path : Path
        From `SignalStore.get_path`.
    """
    with translate_temporary_file_errors():
        path.write_bytes(b"")


def append_windows(path: Path, windows: FloatArray, is_kept: NDArray[np.bool_]) -> None:
    """Append windows to a recording's file.

    Parameters
    ----------
    path : Path
        From `SignalStore.get_path`.
    windows : ndarray of shape (n_trials, n_windows, n_channels, n_samples)
        It may be a strided view. It is copied in small batches.
    is_kept : ndarray of shape (n_trials, n_windows), bool
        The windows to write.
    """
    trial_indices, window_indices = np.nonzero(is_kept)
    batch_size = max(MAX_BATCH_VALUES // windows[0, 0].size, 1)
    with translate_temporary_file_errors(), path.open("ab") as file:
        for start in range(0, len(trial_indices), batch_size):
            batch = slice(start, start + batch_size)
            samples = windows[trial_indices[batch], window_indices[batch]]
            file.write(np.ascontiguousarray(samples, dtype=np.float32).data)
