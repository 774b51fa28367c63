"""Nested selection among candidates, for the true labels and for every permutation at once.

The candidates arrive one at a time, and only the predictions of the best so far are kept, so the memory does
not depend on their number.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.containers.split import Split
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.predictions import make_prediction_table
from eegfold.search.candidate import Candidate, Outputs
from eegfold.search.scoring import SampleScorer
from eegfold.search.splits import NestedSplits
from eegfold.stats.fast_permutation import draw_assignments, find_distinct_permutations
from eegfold.stats.permutation import PermutationScheme
from eegfold.utils.errors import InputError
from eegfold.utils.grouping import find_first_indices
from eegfold.utils.options import format_option

_MAX_ASSIGNMENTS = 20
"""Each assignment of the folds repeats every candidate's factorizations."""
_TIE_TOLERANCE = 1e-9
_MAX_BATCH_FITS = 32

type _Predictor = Callable[[Sequence[Split]], list[Outputs]]


class _Selection:
    """The best candidate so far in each outer split, for some labelings that share their splits."""

    def __init__(self, splits: NestedSplits, labelings: NDArray, scorer: SampleScorer) -> None:
        self.splits, self.scorer = splits, scorer
        self.labelings, self.inverse = find_distinct_permutations(labelings)
        self.test_sizes = [len(split.test) for split in splits.outer]
        self.inner_values = np.full((len(splits.outer), len(self.labelings)), np.nan)
        self.outputs = scorer.make_empty_outputs(sum(self.test_sizes), len(self.labelings))
        self.best_outer_values = np.full(len(self.labelings), -np.inf)

    def add_candidate(self, predict: _Predictor) -> tuple[NDArray, NDArray[np.bool_]]:
        """Return a candidate's inner scores, and where it is the best so far, by outer split and labeling."""
        outer = predict(self.splits.outer)
        values = np.where([is_fitted for _, is_fitted in outer], self._score_inner_splits(predict), -np.inf)
        # The first candidate wins a tie, and if there is no inner split.
        is_better = ~(values <= self.inner_values + _TIE_TOLERANCE)
        outputs = np.concatenate([outputs for outputs, _ in outer], axis=1)
        np.copyto(self.inner_values, values, where=is_better)
        np.copyto(self.outputs, outputs, where=is_better.repeat(self.test_sizes, axis=0))
        self.best_outer_values = np.maximum(self.best_outer_values, self.score_outer_splits(outputs))
        return values, is_better

    def score_outer_splits(self, outputs: NDArray) -> NDArray[np.float64]:
        """Compute the signed score of each distinct labeling."""
        return self.scorer.score_splits(self.splits.outer, self.labelings, outputs)

    def _score_inner_splits(self, predict: _Predictor) -> NDArray[np.float64]:
        values = np.full(self.inner_values.shape, -np.inf)
        n_uses = Counter(index for entries in self.splits.inner for index, _ in entries)
        pending: dict[int, Outputs] = {}
        for outer_index, entries in enumerate(self.splits.inner):
            parts, masks = [], []
            for index, split in entries:
                fit = self.splits.inner_fits[index]
                if index not in pending:  # The fits are numbered in the order of their first use.
                    pending.update(
                        enumerate(predict(self.splits.inner_fits[index:][:_MAX_BATCH_FITS]), index)
                    )
                n_uses[index] -= 1
                outputs, is_fitted = pending[index] if n_uses[index] else pending.pop(index)
                parts.append(outputs[:, np.searchsorted(fit.test, split.test)])
                masks.append(is_fitted)
            if entries:
                splits = [split for _, split in entries]
                scores = self.scorer.score_splits(splits, self.labelings, np.concatenate(parts, axis=1))
                values[outer_index] = np.where(np.all(masks, axis=0), scores, -np.inf)
        return values


@dataclass(frozen=True, eq=False)
class CandidateResult:
    """One candidate's results on the true labels.

    Attributes
    ----------
    predictions : DataFrame
        Its predictions table for the outer splits.
    inner_value : float
        Its inner score, averaged over the outer splits that have one.
    """

    predictions: pd.DataFrame
    inner_value: float


class NestedSearch:
    """Selects a candidate for each outer split on its training samples, and repeats that for permuted labels.

    Parameters
    ----------
    reference : Evaluation
        Provides the protocol, the outer splits and the samples.
    scheme : PermutationScheme
        For the windows of ``reference``.
    is_common : ndarray of shape (n_samples,)
        Whether every candidate keeps the sample.

    Attributes
    ----------
    splits : NestedSplits
    selected_indices : ndarray of shape (n_splits,)
        For each outer split, the index of the selected candidate among those that were added.
    """

    def __init__(
        self, reference: Evaluation, scheme: PermutationScheme, is_common: NDArray[np.bool_]
    ) -> None:
        self._reference, self._scheme, self._is_common = reference, scheme, is_common
        self._scorer = SampleScorer(reference, scheme.group_codes)
        self.splits = self._nest_splits(scheme, reference.job.splits)
        self._observed = _Selection(self.splits, scheme.labels[None], self._scorer)
        self._permuted: list[_Selection] = []
        self._n_candidates = 0
        self._predictions: dict[int, pd.DataFrame] = {}
        self.selected_indices = np.zeros(len(self.splits.outer), np.int64)

    def check_inner_splits(self) -> list[Finding]:
        """Warn about outer splits that have no inner split, or raise ``InputError`` if none has one."""
        n_missing, protocol = sum(not entries for entries in self.splits.inner), self._reference.protocol.name
        cause = f"have too few groups to hold any out under '{protocol}'"
        if n_missing == len(self.splits.inner):
            raise InputError(
                f"The search cannot select a candidate: the training sets {cause}. Choose another protocol "
                f"with {format_option('goal')}, or more {format_option('folds')}."
            )
        message = f"{n_missing} training sets of the search {cause}, so they use the first candidate."
        return [Finding("split", "warning", message, code="search_without_inner_splits")] if n_missing else []

    def draw_permutations(self, n_permutations: int) -> None:
        """Draw the permutations as the fast test of one model does. Call it before adding a candidate."""
        if not n_permutations:
            return
        reference, scheme = self._reference, self._scheme
        study = reference.job.pipeline.study
        rng = np.random.default_rng([study.evaluation.seed, 4])
        if reference.task.groups.targets is None:
            assignments = draw_assignments(study, reference, scheme, rng, _MAX_ASSIGNMENTS)
        else:  # The folds of a regression task do not depend on its target.
            assignments = [(scheme, reference.job.splits)]
        sizes = [len(chunk) for chunk in np.array_split(np.arange(1 + n_permutations), len(assignments))]
        sizes[0] -= 1  # The true labels are one draw of the true assignment.
        for (restricted, splits), size in zip(assignments, sizes, strict=True):
            if size and (nested := self._nest_splits(restricted, splits)).outer:
                self._permuted.append(
                    _Selection(nested, restricted.draw_permutations(size, rng), self._scorer)
                )

    def add_candidate(self, candidate: Candidate) -> CandidateResult:
        """Fit a candidate for every labeling, or raise ``InputError`` if a fit on the true labels fails."""
        splits = [*self.splits.outer, *self.splits.inner_fits]
        outputs, tables, errors = {}, {}, []
        for index, result in candidate.fit_splits(splits):
            outputs[splits[index]] = candidate.reduce_result(result, self._scorer)
            if result.error:
                errors.append(result.error)
            elif index < len(self.splits.outer):
                rows = candidate.evaluation.task.windows.rows
                tables[index] = make_prediction_table(rows, result.job.splits, result.scores)
        if errors:
            raise InputError(errors[0])
        values, is_better = self._observed.add_candidate(lambda items: [outputs[item] for item in items])
        self.selected_indices[is_better[:, 0]] = self._n_candidates
        self._predictions |= {index: table for index, table in tables.items() if is_better[index, 0]}
        self._n_candidates += 1
        for selection in self._permuted:
            predict = partial(
                candidate.predict_permutations, permutations=selection.labelings, scorer=self._scorer
            )
            selection.add_candidate(predict)
        finite_values = values[np.isfinite(values)]
        inner_value = self._scorer.sign * finite_values.mean() if len(finite_values) else np.nan
        return CandidateResult(_concatenate_tables(tables), float(inner_value))

    def get_predictions(self) -> pd.DataFrame:
        """Return the predictions table in which each outer split is scored by its selected candidate."""
        return _concatenate_tables(self._predictions)

    def compute_null_scores(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Compute, for each permutation, the score of the search and the best score of any candidate."""
        nested, best = [np.empty(0)], [np.empty(0)]
        for selection in self._permuted:
            scores = selection.score_outer_splits(selection.outputs)
            if selection is self._permuted[0]:  # Rounding must not break a tie with the true labels.
                is_true = (selection.labelings == self._scheme.labels).all(axis=1)
                scores[is_true] = self._observed.score_outer_splits(self._observed.outputs)[0]
            nested.append(scores[selection.inverse])
            best.append(selection.best_outer_values[selection.inverse])
        return self._scorer.sign * np.concatenate(nested), self._scorer.sign * np.concatenate(best)

    def _nest_splits(self, scheme: PermutationScheme, splits: Sequence[Split]) -> NestedSplits:
        groups = self._reference.task.groups
        labels = scheme.labels[scheme.group_codes[find_first_indices(groups[groups.finest_identity])]]
        return NestedSplits.from_splits(self._reference, splits, labels, self._is_common)


def _concatenate_tables(tables: dict[int, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([tables[index] for index in sorted(tables)], ignore_index=True)
