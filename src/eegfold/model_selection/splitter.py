"""The protocols as a scikit-learn cross-validator."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.loader import build_study
from eegfold.containers.windows import Windows, has_complete_column, normalize_metadata
from eegfold.model_selection.applicable_protocols import select_protocols
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.identities import resolve_identities
from eegfold.utils.errors import InputError


class Splitter:
    """A cross-validation protocol that can be passed as ``cv=`` to scikit-learn.

    The splits are computed once, from the labels and identities of ``windows``. They are those that
    ``eegfold.run`` uses, and are valid only for data with the same rows in the same order.

    Parameters
    ----------
    protocol : str
        The name of a protocol, such as ``"subject"``, ``"subject-stimulus"`` or ``"trial:each"``.
    windows : Windows or DataFrame of n_windows rows
        A DataFrame needs a ``label`` column and the identity columns that the protocol holds out, or a
        ``fold`` column for ``"given"``. With ``start`` and ``stop`` in seconds, training windows that
        overlap a test window are dropped.
    folds : int, float or "each", optional
        The number of folds, the test fraction of a single split if below 1, or ``"each"`` for
        leave-one-group-out. By default 5, or fewer if there are too few groups.
    purge_gap : float, default=0.0
        Training windows within this many seconds of a test window are also dropped.
    seed : int, default=0
        The seed for assigning groups to folds.

    Attributes
    ----------
    leaky : bool
        Whether some split leaks: it has a label-predictive group, or overlapping windows, on both sides, or
        the identities do not show that its rows are independent.

    Raises
    ------
    InputError
        If a row has no label, a parameter is invalid, or the data does not support the protocol.

    Examples
    --------
    >>> import pandas as pd
    >>> import eegfold
    >>> metadata = pd.DataFrame({"subject": [1, 1, 2, 2, 3, 3], "label": ["left", "right"] * 3})
    >>> cv = eegfold.Splitter("subject", metadata)
    >>> [test.tolist() for train, test in cv.split()]
    [[0, 1], [2, 3], [4, 5]]
    >>> cv.leaky
    False
    """

    def __init__(
        self,
        protocol: str,
        windows: Windows | pd.DataFrame,
        *,
        folds: int | float | str | None = None,
        purge_gap: float = 0.0,
        seed: int = 0,
    ) -> None:
        metadata = windows.rows if isinstance(windows, Windows) else normalize_metadata(windows)
        if not has_complete_column(metadata, "label"):
            raise InputError(
                "Every row needs a label to be split. Add a 'label' column without missing values."
            )
        metadata, _ = resolve_identities(metadata)
        overrides = {"evaluation.folds": folds, "evaluation.purge_gap": purge_gap, "evaluation.seed": seed}
        selection = select_protocols(
            GroupIndex(metadata), build_study(overrides=overrides).evaluation, [protocol]
        )
        if selection.skipped:
            [(name, reason)] = selection.skipped.items()
            raise InputError(f"Protocol '{name}' cannot be used: {reason}.")
        [protocol_splits] = selection.applicable
        self.leaky = bool(protocol_splits.leaks)
        self._splits = protocol_splits.splits
        self._n_rows = len(metadata)

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[NDArray, NDArray]]:
        """Generate the training and test indices of each split.

        Parameters
        ----------
        X : array-like of shape (n_windows, ...), optional
            Only its number of rows is checked.
        y, groups : object, optional
            Ignored; accepted for compatibility with scikit-learn.

        Yields
        ------
        train : ndarray of shape (n_train,), int32
        test : ndarray of shape (n_test,), int32

        Raises
        ------
        InputError
            If ``X`` does not have one row per window.
        """
        if X is not None and np.shape(X)[0] != self._n_rows:
            raise InputError(f"This splitter was made for {self._n_rows} rows, but X has {np.shape(X)[0]}.")
        return ((split.train, split.test) for split in self._splits)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits.

        Parameters
        ----------
        X, y, groups : object, optional
            Ignored; accepted for compatibility with scikit-learn.

        Returns
        -------
        int
        """
        return len(self._splits)
