"""Stable identifiers of the trials of a search, whose candidates may each reject different ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.scheduler import FitScheduler
from eegfold.search.candidate import Candidate
from eegfold.stats.permutation import PermutationScheme
from eegfold.stats.target_permutation import make_permutation_scheme
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count

_MIN_WARNING_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class SampleIndex:
    """The samples of a search: the trials of one candidate, or its windows if the trials are not known.

    Every candidate trains on those that it keeps, but all are tested on those that all keep. Rejecting
    difficult trials therefore gains a candidate nothing.

    Attributes
    ----------
    reference : Evaluation
        That candidate's evaluation under the headline's protocol.
    is_common : ndarray of shape (n_samples,)
        Whether every candidate keeps the sample.
    """

    reference: Evaluation
    is_common: NDArray[np.bool_]

    @classmethod
    def from_events(cls, reference: Evaluation, kept_events: list[NDArray[np.int64]]) -> Self:
        """Make the index from the distinct ``Windows.event_indices`` of each candidate.

        Raises
        ------
        InputError
            If the protocol divides trials, or some class has no sample that every candidate keeps.
        """
        groups, events = reference.task.groups, reference.task.windows.event_indices
        identity = groups.finest_identity
        if any(groups.find_shared_rows(identity, split).any() for split in reference.job.splits):
            raise InputError(
                f"A search needs a protocol that holds out whole trials, and '{reference.protocol.name}' "
                f"does not. Choose another with {format_option('goal')} or {format_option('protocols')}."
            )
        assert events is not None
        is_common = np.ones(groups.count_groups(identity), bool)
        for kept in kept_events:
            is_common &= np.bincount(groups[identity], np.isin(events, kept)) > 0
        counts = np.bincount(groups.labels[is_common[groups[identity]]], minlength=groups.n_classes)
        if not counts.all():
            raise InputError(
                f"The candidates of the search have only {format_count(int(is_common.sum()), identity)} in "
                "common, which lack a class. Remove the values that reject the most trials."
            )
        return cls(reference, is_common)

    @cached_property
    def scheme(self) -> PermutationScheme:
        """The permutations of the labels of the reference's windows."""
        scheme = make_permutation_scheme(self.reference.task.groups)
        return scheme.restrict_to_given_folds(self.reference.protocol_splits)

    def match_candidate(self, evaluation: Evaluation, scheduler: FitScheduler) -> Candidate:
        """Match the windows of another candidate to the samples, and give them the reference's metadata."""
        task, reference = evaluation.task, self.reference.task
        assert task.windows.event_indices is not None
        assert reference.windows.event_indices is not None
        events, first_rows = np.unique(reference.windows.event_indices, return_index=True)
        indices = np.minimum(np.searchsorted(events, task.windows.event_indices), len(events) - 1)
        rows = first_rows[indices]
        # The windows of a trial that the reference lacks belong to no split.
        is_known = events[indices] == task.windows.event_indices
        sample_codes = np.where(is_known, reference.groups[reference.groups.finest_identity][rows], -1)
        metadata = reference.windows.rows.iloc[rows].reset_index(drop=True)
        metadata[["start", "stop"]] = task.windows.rows[["start", "stop"]]
        task = replace(task, windows=replace(task.windows, rows=metadata))
        return Candidate(
            replace(evaluation, task=task), sample_codes, self.scheme.group_codes[rows], scheduler
        )

    def report_excluded_samples(self) -> list[Finding]:
        """Report the samples on which no candidate is tested, if there are any."""
        n_excluded, n_samples = int((~self.is_common).sum()), len(self.is_common)
        if not n_excluded:
            return []
        message = (
            f"Some candidates of the search reject {n_excluded:,} of "
            f"{format_count(n_samples, self.reference.task.groups.finest_identity)}. All candidates, and the "
            "headline, are scored on the others, which may be easier."
        )
        is_large = n_excluded >= _MIN_WARNING_FRACTION * n_samples
        return [Finding("trials", "warning" if is_large else "info", message, code="search_trials_excluded")]
