"""One train-test split of the windows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Split:
    """The row indices of one fit.

    Attributes
    ----------
    train : ndarray of shape (n_train,), int32
    test : ndarray of shape (n_test,), int32
    fold : int
        The fold number in the predictions table.
    disjoint_groups : tuple of str
        The identity columns whose values ``train`` and ``test`` must not share.
    """

    train: NDArray[np.int32]
    test: NDArray[np.int32]
    fold: int = 0
    disjoint_groups: tuple[str, ...] = ()
