"""The state that lets causal transforms process a session or trial incrementally."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import encode_groups
from eegfold.utils.grouping import split_indices_by_group

ALIGNING_CALIBRATIONS = ("causal", "unlabelled")
"""The calibrations under which each session is aligned by its own unlabelled data."""


class StreamingState:
    """The running statistics of one session or trial.

    Passing the same state to successive calls gives the same result as one call with all windows.

    Attributes
    ----------
    feature_offset : ndarray of shape (n_features,) or None
        The first feature vector, which is subtracted to keep the running variance accurate.
    kalman_state : (ndarray, float) or None
        The Kalman filter's estimate and predicted variance.
    """

    def __init__(self) -> None:
        self._sums_and_counts: dict[str, tuple[NDArray, int]] = {}
        self.feature_offset: NDArray | None = None
        self.kalman_state: tuple[NDArray, float] | None = None

    def update_running_mean(self, name: str, values: NDArray) -> NDArray[np.float64]:
        """Append ``values`` to the series ``name``, and return its cumulative mean at each of them.

        Parameters
        ----------
        name : str
        values : ndarray of shape (n_windows, ...)

        Returns
        -------
        ndarray of shape (n_windows, ...)
        """
        previous_sum, n_previous = self._sums_and_counts.get(name, (np.zeros(values.shape[1:]), 0))
        sums = np.concatenate([previous_sum[None], values]).cumsum(axis=0)[1:]
        n_total = n_previous + len(values)
        self._sums_and_counts[name] = sums[-1], n_total
        return (sums.T / np.arange(n_previous + 1, n_total + 1)).T


def iterate_groups_in_time(
    metadata: pd.DataFrame, identity: str, state: StreamingState | None
) -> Iterator[tuple[NDArray[np.intp], StreamingState]]:
    """Yield the row indices of each group in chronological order, with the group's state.

    Parameters
    ----------
    metadata : DataFrame
        In the format of ``Windows.rows``.
    identity : str
        The column that defines the groups, such as ``"session"``.
    state : StreamingState or None
        If given, all rows continue the group of this state. Otherwise each group gets a new state.
    """
    if state is not None:
        yield np.arange(len(metadata)), state
        return
    # The order is by recording and start time, because the row order may follow the labels.
    recordings, starts = encode_groups(metadata, "recording"), metadata["start"].to_numpy()
    for indices in split_indices_by_group(encode_groups(metadata, identity), recordings, starts):
        yield indices, StreamingState()
