"""Permutations of a continuous target at its own level, and the null distribution without refitting."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import gammaln
from threadpoolctl import threadpool_limits

from eegfold.containers.split import Split
from eegfold.evaluation.plan import Evaluation
from eegfold.metrics.regression import RegressionScorer
from eegfold.model_selection.continuous import subtract_group_means
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.trial_order import compute_trial_positions
from eegfold.stats.permutation import JointPermutationScheme, PermutationScheme
from eegfold.transfer.smoothing import pool_within_trials
from eegfold.utils.grouping import combine_codes, find_first_indices, split_indices_by_group
from eegfold.utils.matrices import compute_group_sums

_MIN_SERIAL_CORRELATION_Z = 1.645
"""Lenient, because shifts are valid without serial correlation too."""
_MIN_SHIFTS = 20
_MAX_BATCH_VALUES = 5_000_000


@dataclass(frozen=True, eq=False)
class TargetPermutationScheme(PermutationScheme):
    """Permutes a continuous target. ``labels`` holds its float values, and a group has one value.

    A unit is a group of ``identity``, or one rating of a stimulus. Units exchange their components, and the
    rest of each value stays: a rater's mean if stimuli are permuted, or else the deviation from the
    unit's mean.

    Attributes
    ----------
    unit_scheme : PermutationScheme
        Its labels are the indices of the units, so it draws the source of each.
    units : ndarray of shape (n_groups,)
    components : ndarray of shape (n_units,)
    order : ndarray of shape (n_units,) or None
        For a serially correlated target, keys that sort the units in time. It is then shifted circularly.
    """

    unit_scheme: PermutationScheme
    units: NDArray[np.int64]
    components: NDArray[np.float64]
    order: NDArray[np.int64] | None

    @classmethod
    def from_groups(cls, groups: GroupIndex) -> TargetPermutationScheme:
        """Create the scheme with the units and strata that a class label would have."""
        assert groups.targets is not None
        unlabeled = copy(groups)
        unlabeled.labels = np.zeros_like(groups.labels)
        scheme = PermutationScheme.from_groups(unlabeled)
        unit_codes = scheme.group_codes
        unit_rows = find_first_indices(unit_codes)
        components = (groups.targets - subtract_group_means(groups.targets, unit_codes))[unit_rows]
        order = None
        if isinstance(scheme, JointPermutationScheme):
            components = subtract_group_means(components, groups["subject"][unit_rows])
        elif scheme.identity not in ("dataset", "subject", "stimulus"):
            order = _find_serial_order(groups, unit_rows, components, scheme.strata)
        group_codes = combine_codes([unit_codes, pd.factorize(groups.targets)[0]])
        group_rows = find_first_indices(group_codes)
        return cls(
            identity=scheme.identity,
            group_codes=group_codes,
            labels=groups.targets[group_rows],  # type: ignore[arg-type]
            strata=scheme.strata[unit_codes[group_rows]],
            unit_scheme=replace(scheme, labels=np.arange(len(unit_rows))),
            units=unit_codes[group_rows],
            components=components,
            order=order,
        )

    def restrict_to_folds(self, splits: list[Split]) -> Self:
        """Exchange only units that are tested together."""
        return replace(self, unit_scheme=self.unit_scheme.restrict_to_folds(splits))

    def draw_permutations(self, n_permutations: int, rng: np.random.Generator) -> NDArray:
        """Draw float targets of shape (n_permutations, n_groups)."""
        if self.order is None:
            sources = self.unit_scheme.draw_permutations(n_permutations, rng)
        else:
            sources = np.empty((n_permutations, len(self.order)), np.int64)
            for members in split_indices_by_group(self.unit_scheme.strata, self.order):
                shifts = rng.integers(len(members), size=(n_permutations, 1))
                sources[:, members] = members[(np.arange(len(members)) + shifts) % len(members)]
        return self.labels + (self.components[sources] - self.components)[:, self.units]

    @property
    def log_n_permutations(self) -> float:
        """The natural log of the number of distinct permutations."""
        if isinstance(self.unit_scheme, JointPermutationScheme):
            return self.unit_scheme.log_n_permutations
        sizes = np.bincount(self.unit_scheme.strata)
        if self.order is not None:
            return float(np.log(sizes).sum())
        ties = np.bincount(combine_codes([self.unit_scheme.strata, pd.factorize(self.components)[0]]))
        return float(gammaln(sizes + 1).sum() - gammaln(ties + 1).sum())


def make_permutation_scheme(groups: GroupIndex) -> PermutationScheme:
    """Create the permutation scheme for the target type of ``groups``."""
    return (PermutationScheme if groups.targets is None else TargetPermutationScheme).from_groups(groups)


def compute_target_null(
    evaluation: Evaluation,
    scheme: PermutationScheme,
    observed: float,
    n_permutations: int,
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Compute the headline's null scores without refitting; see ``compute_fast_null``."""
    groups = evaluation.task.groups
    batch_size = max(_MAX_BATCH_VALUES // groups.count_groups(groups.finest_identity), 1)
    batches: list[NDArray[np.float64]] = []
    for start in range(0, 1 + n_permutations, batch_size):
        permutations = scheme.draw_permutations(min(batch_size, 1 + n_permutations - start), rng)
        if not batches:
            permutations[0] = scheme.labels
        batches.append(
            score_target_permutations(evaluation, scheme.group_codes, permutations, evaluation.task.metric)
        )
    scores = np.concatenate(batches)
    # The fits behind `observed` have a lower precision. Ties with the true targets must remain ties.
    return np.where(np.isclose(scores[1:], scores[0], rtol=1e-7, atol=0), observed, scores[1:])


def score_target_permutations(
    evaluation: Evaluation, group_codes: NDArray[np.int64], permutations: NDArray, metric: str
) -> NDArray[np.float64]:
    """Compute the score at the headline's level that refitting would give for each permutation.

    The folds of a regression task do not depend on its target, so every permutation keeps them.

    Parameters
    ----------
    evaluation : Evaluation
        Its trainer must have fast permutations.
    group_codes : ndarray of shape (n_windows,)
        The column of ``permutations`` from which each window takes its target.
    permutations : ndarray of shape (n_permutations, n_groups), float
    metric : str

    Returns
    -------
    ndarray of shape (n_permutations,)
    """
    job = evaluation.job
    n_tested = sum(len(split.test) for split in job.splits)
    table = evaluation.make_predictions(np.zeros((n_tested, 1), np.float32))
    scorer = RegressionScorer(table, evaluation.sampling, evaluation.task.groups.score_level)
    # A cell holds the windows of one trial that one split tests.
    cell_codes, deviations, targets = [], [], []
    n_cells, samples = 0, evaluation.task.groups[evaluation.task.groups.finest_identity]
    with threadpool_limits(1):
        for split in job.splits:
            codes = combine_codes([samples[split.test]])
            counts = np.bincount(group_codes[split.train], minlength=permutations.shape[1])
            baselines = permutations @ counts / len(split.train)
            predicted = np.hstack(
                [
                    _average_scores(evaluation, split, scores[0], codes)
                    for scores in job.pipeline.trainer.predict_permutations(
                        job.windows, split, group_codes, permutations
                    )
                ]
            )
            deviations.append(predicted - baselines)
            first_indices = split.test[find_first_indices(codes)]
            cell_groups = group_codes[first_indices]
            targets.append(permutations.T[cell_groups] - baselines)
            cell_codes.append(codes + n_cells)
            n_cells += len(predicted)
    return scorer.score_deviations(
        metric, np.vstack(targets), np.vstack(deviations), np.concatenate(cell_codes)
    )


def _average_scores(
    evaluation: Evaluation, split: Split, scores: NDArray, codes: NDArray[np.int64]
) -> NDArray:
    """Average predictions of shape (n_test, batch_size) over each of ``codes``, after any causal pooling."""
    if evaluation.job.pipeline.uses_causal_pooling:
        scores = pool_within_trials(scores, evaluation.job.windows.rows.iloc[split.test], True, None)
    return compute_group_sums(scores, codes) / np.bincount(codes)[:, None]


def _find_serial_order(
    groups: GroupIndex, unit_rows: NDArray[np.int64], values: NDArray[np.float64], strata: NDArray[np.int64]
) -> NDArray[np.int64] | None:
    """Return keys that sort the units in time, if consecutive ones have similar values.

    EEG drifts too, so free permutations of such a target would make chance agreements look significant.
    """
    positions = unit_rows
    if "trial" in groups.known_identities:
        positions = compute_trial_positions(groups)[groups["trial"][unit_rows]]
    order = combine_codes([groups["recording"][unit_rows], positions])
    indices = np.lexsort((order, strata))
    centered = subtract_group_means(values, strata)
    sizes = np.bincount(strata)
    # Centring makes the expected product of two values of a stratum negative.
    expected = -np.bincount(strata, centered**2) / np.maximum(sizes * (sizes - 1), 1)
    products = centered[indices[:-1]] * centered[indices[1:]] - expected[strata[indices[1:]]]
    products = products[np.diff(strata[indices]) == 0]
    is_correlated = products.sum() > _MIN_SERIAL_CORRELATION_Z * np.linalg.norm(products)
    return order if is_correlated and np.log(sizes).sum() >= np.log(_MIN_SHIFTS) else None
