"""The common return type of the analyses that follow cross-validation."""

from dataclasses import dataclass, field

import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.results.records import FailureRecord


@dataclass(frozen=True, eq=False)
class AnalysisResult:
    """The output of one analysis, such as the audit or the permutation tests.

    Attributes
    ----------
    tables : dict of str to DataFrame
        Each is stored as ``analyses/NAME.parquet``, except ``tests``, which is appended to ``tests.csv``.
    findings : list of Finding
    failures : list of FailureRecord
    """

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    failures: list[FailureRecord] = field(default_factory=list)
