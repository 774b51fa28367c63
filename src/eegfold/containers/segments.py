"""The input of the multi-view model: several label-free descriptions of each segment of a trial."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

type ViewKind = Literal[
    "waveform", "phase", "power", "spectrum", "covariance", "lagged", "features", "nonlinear"
]
type Scaling = Literal["none", "robust", "tangent", "spatiotemporal", "fourier"]


@dataclass(frozen=True)
class View:
    """A range of columns of ``Segments.values``, and how one linear model is fitted on it.

    The field names are part of the model file format.

    Attributes
    ----------
    name : str
    kind : str
        What the columns measure.
    start, stop : int
        The range of columns. Several views may share it.
    scaling : str
        The transform that is fitted on the training segments; see ``estimators.multiview.scaling``.
    n_channels : int
        The columns are a flattened (n_channels, -1) array, or the upper triangle of a square one.
        0 if they have no channel axis.
    band : (float, float) or None
        The frequency range in Hz.
    seconds : float or None
        For a time-locked view, the duration that it covers from the start of the trial.
    is_sparse : bool
        Whether the model selects a few columns, instead of being a ridge regression.
    indices : tuple of int or None
        The columns within the range, if not all of them are used.
    """

    name: str
    kind: ViewKind
    start: int
    stop: int
    scaling: Scaling = "none"
    n_channels: int = 0
    band: tuple[float, float] | None = None
    seconds: float | None = None
    is_sparse: bool = False
    indices: tuple[int, ...] | None = None

    @property
    def columns(self) -> slice | list[int]:
        """The view's columns."""
        return slice(self.start, self.stop) if self.indices is None else list(self.indices)


@dataclass(frozen=True, eq=False)
class Segments:
    """The views of groups of consecutive windows of one trial.

    Attributes
    ----------
    values : ndarray of shape (n_segments, n_columns), float32
    views : tuple of View
    indices : ndarray of shape (n_windows,)
        The segment of each window.
    sizes : ndarray of shape (n_segments,)
        The number of windows from which each segment was computed.
    """

    values: NDArray[np.float32]
    views: tuple[View, ...]
    indices: NDArray[np.int64]
    sizes: NDArray[np.int64]

    def take(self, window_indices: NDArray[np.integer]) -> Self:
        """Select windows, without copying ``values``."""
        return replace(self, indices=self.indices[window_indices])

    def gather_values(self) -> NDArray[np.float32]:
        """Copy the values of the segments that have a window."""
        return np.asarray(self.values[np.unique(self.indices)])

    def find_rows(self) -> NDArray[np.intp]:
        """Find each window's row in the result of ``gather_values``."""
        return np.unique(self.indices, return_inverse=True)[1]
