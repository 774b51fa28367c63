"""The output of a reader."""

from dataclasses import dataclass, field

import pandas as pd

from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.recording import Recording
from eegfold.containers.windows import Windows
from eegfold.utils.errors import InputError

LOADED_WINDOWS = "windows in memory"
"""The description of a source that is the result of ``load``."""


@dataclass(frozen=True, eq=False)
class Source:
    """Everything that was read from a directory, file or object: recordings or precomputed features.

    Attributes
    ----------
    description : str
        The recognized format, such as ``FACED DE features``.
    recordings : list of Recording
        Empty if the source holds precomputed features.
    windows : Windows or None
        The precomputed features, which skip preprocessing and feature extraction.
    hashes : dict of str to str
        The SHA-256 of every file read, by its path relative to the source.
    findings : list of Finding
    validation_issues : list of ValidationIssue
        ``inspect`` lists all of them; every other entry point raises the first.
    dropped_events : list of DataFrame
        One row per event that is not a trial of ``recordings``, with ``DROP_REASON_COLUMN``. A selected event
        has the columns of a trial; any other has its name as ``label``.
    """

    description: str
    recordings: list[Recording] = field(default_factory=list)
    windows: Windows | None = None
    hashes: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    validation_issues: list[ValidationIssue] = field(default_factory=list)
    dropped_events: list[pd.DataFrame] = field(default_factory=list)

    def raise_if_invalid(self) -> None:
        """Raise the first validation issue, if there is one, as an ``InputError``."""
        if self.validation_issues:
            issue = self.validation_issues[0]
            raise InputError(issue.message, code=issue.code)
