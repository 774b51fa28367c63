"""The strata within which a task is scored and its labels are permuted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Strata:
    """The variables whose levels form the strata of a task. Without any, the task is scored pooled.

    Attributes
    ----------
    identities : tuple of str
        ``"subject"`` or ``"dataset"``, if the classes are compared within their groups.
    columns : tuple of str
        The metadata columns, such as ``"site"``, within whose levels the classes are compared.
    level_codes : ndarray of shape (n_windows,), int64, or None
        The combination of the levels of ``columns`` for each window; None if there is no column.
        With ``covariates``, it gives their matched sets, which subdivide those levels.
    covariates : tuple of str
        The columns on which samples are matched.
    unmatched_codes : ndarray of shape (n_windows,), int64, or None
        The scoring strata before matching; None without ``covariates``.
    """

    identities: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    level_codes: NDArray[np.int64] | None = None
    covariates: tuple[str, ...] = ()
    unmatched_codes: NDArray[np.int64] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """``identities``, ``columns`` and ``covariates``."""
        return (*self.identities, *self.columns, *self.covariates)
