"""The trials, splits and test of a task, and the cross-validation of many points with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.split import Split
from eegfold.evaluation.plan import TaskPlan
from eegfold.metrics.stratified import get_stratum_codes
from eegfold.model_selection.protocol_splits import ProtocolSplits
from eegfold.mvpa.clusters import (
    compute_cluster_p_values,
    compute_maximum_p_values,
    compute_sign_flip_statistics,
    standardize_statistics,
)
from eegfold.mvpa.ridge import compute_permuted_contrasts, predict_points
from eegfold.mvpa.scoring import RankScorer
from eegfold.stats.permutation import PermutationScheme, make_fixed_splits
from eegfold.utils.digests import compute_digest
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import compute_group_means

MIN_SIGN_FLIP_SUBJECTS = 8
"""With fewer subjects, there are too few sign patterns for a p-value below 0.005."""
_MAX_TARGET_LEVELS = 256
"""Permutations are stored as bytes, so the test uses this many quantiles of a continuous target."""


@dataclass(frozen=True, eq=False)
class LabelPermutations:
    """The arguments of ``compute_permuted_contrasts``; the true labels are the first permutation."""

    permutations: NDArray[np.uint8]
    encoding: NDArray[np.float32]
    group_codes: NDArray[np.int64]
    stratum_codes: NDArray[np.int64]
    splits: list[Split]


@dataclass(frozen=True, eq=False)
class TrialDesign:
    """A protocol's splits of whole trials, with the scorer and the permutation test that suit them.

    Attributes
    ----------
    splits : list of Split
        With trial indices.
    scorer : RankScorer
    label_permutations : LabelPermutations or None
        None if the subjects' scores are independent, and their signs are flipped instead.
    permuted_identity : str
    independent_groups : tuple of str
        The identities on which the CIs rest.
    n_permutations, seed : int
    """

    splits: list[Split]
    scorer: RankScorer
    label_permutations: LabelPermutations | None
    permuted_identity: str
    independent_groups: tuple[str, ...]
    n_permutations: int
    seed: int

    @classmethod
    def from_protocol(cls, study: Study, task: TaskPlan, protocol_splits: ProtocolSplits) -> Self:
        """Make the design of ``task`` under a leakage-free protocol."""
        groups = task.groups
        trial_codes = groups[groups.finest_identity]
        first_indices = find_first_indices(trial_codes)
        splits = _split_trials(protocol_splits.splits, trial_codes)
        labels = groups.labels[first_indices]
        if groups.targets is None:
            targets = _encode_classes(groups.n_classes)[labels]
        else:
            targets = compute_group_means(groups.targets[:, None], trial_codes)
        subjects = groups["subject"][first_indices]
        per_subject = protocol_splits.protocol.per_subject

        # Subjects who share a model, or stimuli that carry the label, make correlated errors.
        flips_signs = (
            per_subject
            and "stimulus" not in protocol_splits.independent_groups
            and len({subjects[split.test[0]] for split in splits}) >= MIN_SIGN_FLIP_SUBJECTS
        )
        identities = ("subject",) if flips_signs else protocol_splits.independent_groups
        group_codes = [groups[identity][first_indices] for identity in identities]
        if len(group_codes) == 2:
            group_codes.append(combine_codes(group_codes))
        strata = combine_codes([get_stratum_codes(task.windows.rows)[first_indices], subjects * per_subject])
        tested_fraction = sum(len(split.test) for split in splits) / len(labels)
        scorer = RankScorer(
            targets=targets,
            set_codes=_encode_ranked_sets(splits, strata, labels),
            group_codes=group_codes,
            tested_fraction=0.0 if flips_signs else tested_fraction,
            is_regression=groups.targets is not None,
        )
        return cls(
            splits=splits,
            scorer=scorer,
            label_permutations=None if flips_signs else _permute_labels(study, task, protocol_splits, strata),
            permuted_identity="subject" if flips_signs else groups.permuted_identity,
            independent_groups=identities,
            n_permutations=study.analyses.permutations,
            seed=study.evaluation.seed,
        )

    def compute_digest(self) -> str:
        """Compute the digest of everything but the features that determines ``decode_points``."""
        scorer, splits = self.scorer, self.splits
        values: list[object] = [scorer.targets, scorer.set_codes, *scorer.group_codes, scorer.tested_fraction]
        if test := self.label_permutations:
            values += [test.permutations, test.encoding, test.group_codes, test.stratum_codes]
            splits = [*splits, *test.splits]
        values += [indices for split in splits for indices in (split.train, split.test)]
        return compute_digest(*values, scorer.metric, self.n_permutations, self.seed)

    def decode_points(
        self, inputs: Sequence[NDArray[np.float32]], *, generalize: bool = False, clusters: bool = True
    ) -> dict[str, NDArray]:
        """Cross-validate and test a model at each point.

        Parameters
        ----------
        inputs : sequence of ndarray of shape (n_trials, n_points, n_features), float32
            Their points are concatenated, and form one family of tests.
        generalize : bool, default=False
            Test each model at every point. ``inputs`` must then have one element.
        clusters : bool, default=True
            Whether to test clusters of adjacent points, or else each point against the maximum statistic.

        Returns
        -------
        dict of str to ndarray of shape (n_points,) or (n_points * n_points,)
            ``value``, ``ci_low``, ``ci_high``, the corrected ``p`` and, with ``clusters``, ``cluster``.
        """
        chunks = [
            self.scorer.score_decisions(decisions, by_group=self.label_permutations is None)
            for X in inputs
            for decisions in predict_points(X, self.scorer.targets, self.splits, generalize)
        ]
        columns = {
            name: np.concatenate([chunk[name] for chunk in chunks]) for name in ("value", "ci_low", "ci_high")
        }
        threshold: float | NDArray
        if test := self.label_permutations:
            contrasts = [compute_permuted_contrasts(X, **vars(test), generalize=generalize) for X in inputs]
            statistics, threshold = standardize_statistics(np.concatenate(contrasts, axis=1))
        else:
            effects = np.concatenate([chunk["effects"] for chunk in chunks]).T
            effects = effects[np.isfinite(effects).any(axis=1)]
            if generalize:
                effects = effects.reshape(len(effects), inputs[0].shape[1], -1)
            rng = np.random.default_rng([self.seed, 7])
            statistics, threshold = compute_sign_flip_statistics(effects, self.n_permutations, rng)
        if not clusters:
            return columns | {"p": compute_maximum_p_values(statistics)}
        cluster_numbers, p_values = compute_cluster_p_values(statistics, threshold)
        return columns | {"cluster": cluster_numbers.ravel(), "p": p_values.ravel()}


def _split_trials(splits: Sequence[Split], trial_codes: NDArray[np.int64]) -> list[Split]:
    """Convert splits of windows to splits of trials. A trial with a purged window is not trained on."""
    n_windows = np.bincount(trial_codes)
    trial_splits = []
    for split in splits:
        is_trained = np.bincount(trial_codes[split.train], minlength=len(n_windows)) == n_windows
        train, test = np.flatnonzero(is_trained), np.unique(trial_codes[split.test])
        if len(train) and len(test):
            trial_splits.append(replace(split, train=train.astype(np.int32), test=test.astype(np.int32)))
    return trial_splits


def _encode_classes(n_classes: int) -> NDArray[np.float64]:
    """Make the one-hot targets of each class. For two classes, the second column is enough."""
    return np.eye(n_classes)[:, int(n_classes == 2) :]


def _encode_ranked_sets(
    splits: Sequence[Split], strata: NDArray[np.int64], labels: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Encode each stratum of each test fold, or pool the folds if most trials would lack a comparison."""
    split_codes = np.full(len(labels), -1)
    for index, split in enumerate(splits):
        split_codes[split.test] = index
    set_codes = combine_codes([strata, split_codes])
    has_comparison = pd.Series(labels).groupby(set_codes).transform("nunique").to_numpy() > 1
    return set_codes if has_comparison[split_codes >= 0].mean() > 0.5 else strata


def _permute_labels(
    study: Study, task: TaskPlan, protocol_splits: ProtocolSplits, strata: NDArray[np.int64]
) -> LabelPermutations:
    """Permute the labels at the level at which they were assigned, for splits that do not favour them."""
    groups, rng = task.groups, np.random.default_rng([study.evaluation.seed, 7])
    scheme = PermutationScheme.from_groups(groups).restrict_to_given_folds(protocol_splits)
    if groups.targets is None:
        scheme, splits = make_fixed_splits(task, protocol_splits, scheme, study.evaluation, rng)
        encoding = _encode_classes(groups.n_classes)
    else:
        quantiles = pd.Series(groups.targets).groupby(scheme.group_codes).mean().rank(pct=True).to_numpy()
        scheme = replace(scheme, labels=(quantiles * (_MAX_TARGET_LEVELS - 1)).astype(np.int64))
        splits, encoding = protocol_splits.splits, np.linspace(0, 1, _MAX_TARGET_LEVELS)[:, None]
    trial_codes = groups[groups.finest_identity]
    group_codes = scheme.group_codes[find_first_indices(trial_codes)]
    permutations = scheme.draw_permutations(1 + study.analyses.permutations, rng)
    permutations[0] = scheme.labels
    return LabelPermutations(
        permutations=permutations,
        encoding=(encoding - encoding[scheme.labels[group_codes]].mean(axis=0)).astype(np.float32),
        group_codes=group_codes,
        stratum_codes=combine_codes([strata, scheme.strata[group_codes]]),
        splits=_split_trials(splits, trial_codes),
    )
