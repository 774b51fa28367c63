"""Sampling of contrastive batches: time-aligned excerpts of the same stimuli from two subjects."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import encode_groups

_EXCERPT_STEP_FRACTION = 0.4
"""The step between excerpts as a fraction of their length. The papers start a 5 s excerpt every 2 s."""
_MAX_STIMULI_PER_BATCH = 64


@dataclass(frozen=True, eq=False)
class ContiguousSegment:
    """Adjacent or overlapping windows of one trial. Times are in samples from the trial's first window.

    Attributes
    ----------
    window_indices : ndarray of shape (n_windows,)
        The indices of the windows, in time order.
    window_starts : ndarray of shape (n_windows,)
        The start of each window.
    stop : int
        The end of the last window.
    """

    window_indices: NDArray[np.integer]
    window_starts: NDArray[np.int64]
    stop: int


class ExcerptPair(NamedTuple):
    """A segment of one stimulus from each of two subjects, and the sample at which both excerpts start."""

    first: ContiguousSegment
    second: ContiguousSegment
    start: int


type TrialSegments = list[ContiguousSegment]
type TrialsByStimulus = dict[int, list[TrialSegments]]
type TrialsBySubject = dict[int, TrialsByStimulus]
type ContrastiveBatch = list[ExcerptPair]


class PairSampler:
    """Draws pairs of excerpts, which may be longer than a window, without copying the signals.

    Parameters
    ----------
    signals : ndarray of shape (n_windows, n_channels, n_times)
        The windows.
    metadata : DataFrame
        The ``subject``, ``trial``, ``stimulus`` and ``start`` (in seconds) of each window.
    sfreq : float
        The sampling rate in Hz.
    excerpt_seconds : float
        The requested duration of an excerpt.

    Attributes
    ----------
    n_excerpt_times : int
        The number of samples in an excerpt, reduced until three quarters of the trials contain one.
    """

    def __init__(
        self, signals: NDArray[np.float32], metadata: pd.DataFrame, sfreq: float, excerpt_seconds: float
    ) -> None:
        self.signals = signals
        self.subject_codes = encode_groups(metadata, "subject")
        self.trial_codes = encode_groups(metadata, "trial")
        self.stimulus_codes = metadata["stimulus"].cat.codes.to_numpy()
        trial_starts = metadata["start"].groupby(self.trial_codes).transform("min")
        self.window_starts = np.rint((metadata["start"] - trial_starts).to_numpy() * sfreq).astype(np.int64)
        max_segment_lengths = [
            max(segment.stop - segment.window_starts[0] for segment in trial)
            for trial in self._split_trials()
        ]
        n_requested = max(round(excerpt_seconds * sfreq), 1)
        self.n_excerpt_times = int(min(n_requested, np.quantile(max_segment_lengths, 0.25, method="lower")))

    def group_trials(self, indices: NDArray[np.integer] | None = None) -> TrialsBySubject:
        """Group trials by subject code and stimulus code.

        Parameters
        ----------
        indices : ndarray of int, optional
            The windows to use. By default all.

        Returns
        -------
        dict
            ``result[subject][stimulus]`` is a list of trials. Trials without a stimulus are omitted.
        """
        trials_by_subject: TrialsBySubject = defaultdict(lambda: defaultdict(list))
        for trial in self._split_trials(indices):
            first_index = trial[0].window_indices[0]
            stimulus = self.stimulus_codes[first_index]
            if stimulus >= 0:
                trials_by_subject[self.subject_codes[first_index]][stimulus].append(trial)
        return trials_by_subject

    def draw_batches(
        self,
        subjects: TrialsBySubject,
        rng: np.random.Generator,
        max_batches: int | None,
        partners: TrialsBySubject | None = None,
    ) -> list[ContrastiveBatch]:
        """Draw one batch for each pair of subjects, in random order.

        Parameters
        ----------
        subjects : dict
            The trials to draw from, as ``group_trials`` returns them.
        rng : numpy.random.Generator
            The source of randomness.
        max_batches : int or None
            The maximum number of batches. None uses all pairs.
        partners : dict, optional
            If given, the second subject of each pair comes from these trials.

        Returns
        -------
        list of list of ExcerptPair
            Each batch has one pair per stimulus. Batches with fewer than two stimuli are omitted, because
            they contain no negative pairs.
        """
        if partners is None:
            subject_pairs = list(combinations(subjects.values(), 2))
        else:
            subject_pairs = [
                (subjects[subject], partners[partner])
                for subject, partner in product(subjects, partners)
                if subject != partner
            ]
        order = rng.permutation(len(subject_pairs))
        batches = (self._draw_batch(*subject_pairs[index], rng) for index in order)
        return list(islice((batch for batch in batches if len(batch) > 1), max_batches))

    def read_batch(self, batch: ContrastiveBatch) -> NDArray[np.float32]:
        """Copy the excerpts of a batch out of the windows.

        Parameters
        ----------
        batch : list of ExcerptPair
            One pair per stimulus.

        Returns
        -------
        ndarray of shape (2 * n_stimuli, n_channels, n_excerpt_times)
            The first subject's excerpts, then the second subject's in the same order.
        """
        first_excerpts = [self._read_excerpt(pair.first, pair.start) for pair in batch]
        second_excerpts = [self._read_excerpt(pair.second, pair.start) for pair in batch]
        return np.stack(first_excerpts + second_excerpts)

    def _split_trials(self, indices: NDArray[np.integer] | None = None) -> Iterator[TrialSegments]:
        """Yield the contiguous segments of each trial among the windows at ``indices``."""
        if indices is None:
            indices = np.arange(len(self.trial_codes))
        starts, n_window_times = self.window_starts, self.signals.shape[2]
        indices = indices[np.lexsort((starts[indices], self.trial_codes[indices]))]
        trial_boundaries = np.flatnonzero(np.diff(self.trial_codes[indices])) + 1
        for trial_indices in np.split(indices, trial_boundaries):
            gaps = np.flatnonzero(np.diff(starts[trial_indices]) > n_window_times) + 1
            yield [
                ContiguousSegment(
                    window_indices, starts[window_indices], starts[window_indices[-1]] + n_window_times
                )
                for window_indices in np.split(trial_indices, gaps)
            ]

    def _draw_batch(
        self, first_subject: TrialsByStimulus, second_subject: TrialsByStimulus, rng: np.random.Generator
    ) -> ContrastiveBatch:
        """Draw one pair of excerpts for each stimulus that both subjects saw."""
        common_stimuli = rng.permutation(sorted(first_subject.keys() & second_subject.keys()))
        batch = []
        for stimulus in common_stimuli[:_MAX_STIMULI_PER_BATCH].tolist():
            first_trial = first_subject[stimulus][rng.integers(len(first_subject[stimulus]))]
            second_trial = second_subject[stimulus][rng.integers(len(second_subject[stimulus]))]
            if candidates := self._list_excerpt_pairs(first_trial, second_trial):
                batch.append(ExcerptPair(*candidates[rng.integers(len(candidates))]))
        return batch

    def _list_excerpt_pairs(
        self, first_trial: TrialSegments, second_trial: TrialSegments
    ) -> list[tuple[ContiguousSegment, ContiguousSegment, int]]:
        """List the segments and start of every excerpt that lies within a segment of both trials."""
        step = max(round(_EXCERPT_STEP_FRACTION * self.n_excerpt_times), 1)
        candidates = []
        for first, second in product(first_trial, second_trial):
            min_start = max(first.window_starts[0], second.window_starts[0])
            max_start = min(first.stop, second.stop) - self.n_excerpt_times
            candidates += [(first, second, start) for start in range(min_start, max_start + 1, step)]
        return candidates

    def _read_excerpt(self, segment: ContiguousSegment, start: int) -> NDArray[np.float32]:
        """Assemble an excerpt, taking each sample from the last window that starts at or before it."""
        times = np.arange(start, start + self.n_excerpt_times)
        windows = np.searchsorted(segment.window_starts, times, side="right") - 1
        samples = self.signals[segment.window_indices[windows], :, times - segment.window_starts[windows]]
        return np.ascontiguousarray(samples.T)
