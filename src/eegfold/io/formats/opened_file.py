"""The return type of the format-specific readers."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from eegfold.containers.findings import Finding, ValidationIssue


@dataclass(frozen=True, eq=False)
class OpenedFile:
    """An MNE object, and what its reader determined about the file.

    The messages of ``issues`` and ``findings`` omit the file's name, which the caller prepends.

    Attributes
    ----------
    instance : mne.io.BaseRaw or mne.BaseEpochs
    files : sequence of Path
        Every file that may have been read, starting with the one that holds the samples.
    gain : float or array-like of shape (n_channels,)
        The factor by which the stored values were multiplied to give volts.
    truncation_evidence : str or None
        A clause that says why the file appears to be truncated.
    issues : sequence of ValidationIssue
        The assumptions that the reader had to make.
    findings : sequence of Finding
        The problems that do not prevent a run.
    other_events : mapping of str to int
        The counts of the events that ``instance`` does not hold, such as the responses within epochs.
    """

    instance: Any
    files: Sequence[Path]
    _: KW_ONLY
    gain: ArrayLike = 1.0
    truncation_evidence: str | None = None
    issues: Sequence[ValidationIssue] = ()
    findings: Sequence[Finding] = ()
    other_events: Mapping[str, int] = field(default_factory=dict)
