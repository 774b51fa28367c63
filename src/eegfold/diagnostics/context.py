"""The input and output types of the audit's checks, and their shared thresholds.

Unless a check states otherwise, its test is at ``AUDIT_ALPHA``, and counts the groups that carry the
label, never their windows. A perfectly predictable order is reported with six or more groups.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import count
from math import gcd, nan
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.findings import Finding, Severity
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.scheduler import FitScheduler
from eegfold.model_selection.groups import GroupIndex

AUDIT_ALPHA = 0.001
"""The one-sided significance level. It is strict, because a valid study should pass about a dozen tests."""

MIN_SERIOUS_FRACTION = 0.05
"""The fraction of the test windows that leakage must affect to be a serious finding."""

_MAX_TOTAL_TRAINING_WINDOWS = 300_000
_MIN_SPLITS, _MAX_SPLITS = 5, 25


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditContext:
    """The data and splits that a check examines.

    Attributes
    ----------
    windows : Windows
    groups : GroupIndex
        The identities and labels of ``windows``.
    splits : sequence of Split
        The splits behind the audited score.
    splits_name : str
        The splits as a noun phrase for messages: ``the subject protocol`` or ``these splits``.
    study : Study
    scheduler : FitScheduler
        Runs the fits of the checks that need a model.
    headline : Evaluation or None
        The evaluation behind the audited score; None for splits that were made elsewhere.
    headline_predictions : DataFrame or None
        Its predictions table.
    """

    windows: Windows
    groups: GroupIndex
    splits: Sequence[Split]
    splits_name: str
    study: Study
    scheduler: FitScheduler
    headline: Evaluation | None = None
    headline_predictions: pd.DataFrame | None = None

    def compute_shared_fraction(self, identity: str) -> float:
        """Compute the fraction of the test windows whose ``identity`` group also has training windows."""
        return compute_pooled_fraction(
            [self.groups.find_shared_rows(identity, split) for split in self.splits]
        )


@dataclass(frozen=True)
class CheckResult:
    """The result of one check: a row of the table ``audit``.

    Attributes
    ----------
    name : str
        The value of the ``check`` column. Stored results contain it, so it must not change.
    score, chance : float
        The check's score and its chance level, as fractions; NaN if it has none.
    note : str
        What was checked, or why the check was skipped.
    finding : Finding or None
        None if the check passed or was skipped.
    is_skipped : bool
    """

    name: str
    _: KW_ONLY
    score: float = nan
    chance: float = nan
    note: str = ""
    finding: Finding | None = None
    is_skipped: bool = False

    @classmethod
    def from_skip_reason(cls, name: str, reason: str) -> Self:
        """Create the result of a check that the data does not allow."""
        return cls(name, note=reason, is_skipped=True)


def compute_pooled_fraction(masks: list[NDArray[np.bool_]]) -> float:
    """Compute the fraction of True values in all ``masks`` together."""
    return sum(int(mask.sum()) for mask in masks) / sum(len(mask) for mask in masks)


def get_leakage_severity(affected_fraction: float) -> Severity:
    """Get the severity of leakage that affects ``affected_fraction`` of the windows."""
    return "serious" if affected_fraction >= MIN_SERIOUS_FRACTION else "warning"


def make_confound_finding(
    severity: Severity, message: str, *, code: str, confound: str, outcome: str = "class"
) -> Finding:
    """Make the finding about a confound, which blocks the conclusion if it is serious.

    Parameters
    ----------
    severity, message, code
        See `Finding`.
    confound : str
        A noun phrase for the verdict, such as ``"the column 'site'"``.
    outcome : {"class", "target"}

    Returns
    -------
    Finding
    """
    summary = f"The {outcome} cannot be separated from {confound}, which may explain the score."
    details = {"blocks_conclusion": True, "summary": summary} if severity == "serious" else {}
    return Finding("confound", severity, message, code=code, details=details)


def subsample_splits(splits: Sequence[Split]) -> list[Split]:
    """Select at most 5 to 25 splits, fewer for larger training sets, to limit the cost of a check.

    Parameters
    ----------
    splits : sequence of Split

    Returns
    -------
    list of Split
        Splits from the whole range of ``splits``.
    """
    n_splits = len(splits)
    max_splits = int(np.clip(_MAX_TOTAL_TRAINING_WINDOWS // len(splits[0].train), _MIN_SPLITS, _MAX_SPLITS))
    if n_splits <= max_splits:
        return list(splits)
    # In a grid of subject folds by stimulus folds, a stride coprime to n_splits varies both folds.
    stride = next(step for step in count(n_splits // max_splits) if gcd(step, n_splits) == 1)
    return [splits[index * stride % n_splits] for index in range(max_splits)]
