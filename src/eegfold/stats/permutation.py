"""Stratified permutation of labels between the groups that are exchangeable under the null hypothesis."""

import logging
from collections import Counter
from copy import copy
from dataclasses import dataclass, replace
from math import lgamma, log
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import gammaln

from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.schema import TARGET_COLUMN
from eegfold.containers.split import Split
from eegfold.evaluation.plan import TaskPlan
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import ProtocolSplits, make_protocol_splits
from eegfold.utils.grouping import combine_codes, find_first_indices, split_indices_by_group

logger = logging.getLogger(__name__)

_MIN_DISTINCT_PERMUTATIONS = 1000
_MAX_DRAW_ATTEMPTS = 100


@dataclass(frozen=True, eq=False)
class PermutationScheme:
    """The groups whose labels are permuted, and the strata within which they exchange labels.

    Attributes
    ----------
    identity : str
        The identity that defines the groups, such as ``"trial"`` or ``"subject"``.
    group_codes : ndarray of shape (n_windows,)
        The group of each window.
    labels : ndarray of shape (n_groups,)
        The true class code of each group.
    strata : ndarray of shape (n_groups,)
        The stratum of each group.
    """

    identity: str
    group_codes: NDArray[np.int64]
    labels: NDArray[np.int64]
    strata: NDArray[np.int64]

    @classmethod
    def from_groups(cls, groups: GroupIndex) -> PermutationScheme:
        """Create the scheme that permutes labels at the level at which they were assigned.

        Groups exchange labels only within the subject or data set in which they are nested, and within the
        levels of the columns in ``groups.strata``. Rated stimuli are permuted jointly for all subjects.

        Parameters
        ----------
        groups : GroupIndex
            The identities and labels of the windows.

        Returns
        -------
        PermutationScheme
        """
        identity = groups.permuted_identity
        is_joint = groups.has_rated_stimuli and identity == "stimulus"
        label_level = groups.get_coarsest_label_level() if is_joint else identity
        group_codes = combine_codes([groups[label_level], groups.labels])
        first_indices = find_first_indices(group_codes)
        labels = groups.labels[first_indices]
        parent_codes = [groups[parent][first_indices] for parent in groups.permutation_parents]
        if groups.strata.level_codes is not None:
            parent_codes.append(groups.strata.level_codes[first_indices])
        if is_joint:
            stimuli = groups["stimulus"][first_indices]
            # A stimulus that few subjects rated cannot stand in for one that all of them rated.
            n_ratings = np.bincount(stimuli)[stimuli]
            frequency_codes = np.rint(np.log(n_ratings / np.median(n_ratings)) / log(4)).astype(np.int64)
            return JointPermutationScheme(
                identity=identity,
                group_codes=group_codes,
                labels=labels,
                strata=combine_codes([*parent_codes, frequency_codes - frequency_codes.min()]),
                stimuli=stimuli,
                raters=_encode_raters(groups["subject"][first_indices], stimuli),
            )

        # Trials that differ from the majority label of their subject (or other identity) form a group with
        # a stratum of its own, so they keep their label.
        trial_indices = find_first_indices(groups[groups.finest_identity])
        majority_labels = groups.count_classes(identity, trial_indices).argmax(axis=1)
        is_majority = labels == majority_labels[groups[identity][first_indices]]
        minority_codes = np.where(is_majority, -1, np.arange(len(first_indices)))
        strata = combine_codes([*parent_codes, minority_codes])
        return cls(identity=identity, group_codes=group_codes, labels=labels, strata=strata)

    def restrict_to_folds(self, splits: list[Split]) -> Self:
        """Exchange labels only between groups that are tested together, so folds keep their class counts.

        Parameters
        ----------
        splits : list of Split

        Returns
        -------
        PermutationScheme
            A copy with finer strata.
        """
        strata = self.strata
        for split in splits:
            is_tested = np.bincount(self.group_codes[split.test], minlength=len(strata)) > 0
            strata = combine_codes([strata, is_tested.astype(np.int64)])
        return replace(self, strata=strata)

    def restrict_to_given_folds(self, protocol_splits: ProtocolSplits) -> Self:
        """Restrict the permutations to the folds if these are predefined.

        Predefined folds cannot be reassigned, and may have been stratified by the true labels. Folds of
        one group each cannot have been stratified, so they impose no restriction.

        Parameters
        ----------
        protocol_splits : ProtocolSplits

        Returns
        -------
        PermutationScheme
            The restricted scheme, or this one if no restriction applies.
        """
        splits = protocol_splits.splits
        if protocol_splits.protocol.is_given and any(
            np.ptp(self.group_codes[split.test]) for split in splits
        ):
            return self.restrict_to_folds(splits)
        return self

    def draw_permutations(self, n_permutations: int, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Draw random permutations of the labels.

        Parameters
        ----------
        n_permutations : int
        rng : numpy.random.Generator

        Returns
        -------
        ndarray of shape (n_permutations, n_groups), dtype uint8
            Class codes.
        """
        permutations = np.tile(self.labels.astype(np.min_scalar_type(self.labels.max())), (n_permutations, 1))
        for members in split_indices_by_group(self.strata):
            permutations[:, members] = rng.permuted(permutations[:, members], axis=1)
        return permutations

    @property
    def log_n_permutations(self) -> float:
        """The natural log of the number of distinct permutations, up to a renaming of the classes."""
        counts = np.zeros((self.strata.max() + 1, self.labels.max() + 1), dtype=np.int64)
        np.add.at(counts, (self.strata, self.labels), 1)
        # Classes with the same count in every stratum can be renamed to one another.
        n_equivalent_classes = Counter(map(bytes, counts.T)).values()
        log_n_renamings = sum(lgamma(n_classes + 1) for n_classes in n_equivalent_classes)
        return float(gammaln(counts.sum(axis=1) + 1).sum() - gammaln(counts + 1).sum() - log_n_renamings)


@dataclass(frozen=True, eq=False)
class JointPermutationScheme(PermutationScheme):
    """Permutes rated stimuli: each rater's label for one stimulus becomes their label for another.

    All raters get the same permutation, which preserves their agreement and each one's class proportions.
    A rater who lacks the source stimulus takes the label of a random rater of it.

    Attributes
    ----------
    stimuli : ndarray of shape (n_groups,)
        The stimulus of each group. ``strata`` is constant within a stimulus.
    raters : ndarray of shape (n_groups,)
        The subject of each group, with a separate code for each repetition of a stimulus.
    """

    stimuli: NDArray[np.int64]
    raters: NDArray[np.int64]

    def restrict_to_folds(self, splits: list[Split]) -> Self:
        """Exchange only stimuli that are held out together."""
        strata = self.strata
        for split in splits:
            n_trained = np.bincount(self.stimuli[self.group_codes[split.train]], minlength=len(strata))
            strata = combine_codes([strata, (n_trained[self.stimuli] > 0).astype(np.int64)])
        return replace(self, strata=strata)

    def draw_permutations(self, n_permutations: int, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Draw the class codes of shape (n_permutations, n_groups) for random permutations of the stimuli."""
        n_ratings = np.bincount(self.stimuli)
        sources = np.tile(np.arange(len(n_ratings)), (n_permutations, 1))
        for members in split_indices_by_group(self._stimulus_strata):
            sources[:, members] = rng.permuted(sources[:, members], axis=1)
        label_table = np.full((self.raters.max() + 1, len(n_ratings)), -1, np.int64)
        label_table[self.raters, self.stimuli] = self.labels
        labels_by_stimulus = self.labels[np.argsort(self.stimuli, kind="stable")]
        offsets = np.cumsum(n_ratings) - n_ratings

        permutations = np.empty((n_permutations, len(self.labels)), np.min_scalar_type(self.labels.max()))
        for permutation, source in zip(permutations, sources, strict=True):
            labels = label_table[self.raters, source[self.stimuli]]
            missing = source[self.stimuli[labels < 0]]
            labels[labels < 0] = labels_by_stimulus[offsets[missing] + rng.integers(n_ratings[missing])]
            permutation[:] = labels
        return permutations

    @property
    def log_n_permutations(self) -> float:
        """The natural log of the number of permutations of the stimuli."""
        return float(gammaln(np.bincount(self._stimulus_strata) + 1).sum())

    @property
    def _stimulus_strata(self) -> NDArray[np.int64]:
        return self.strata[find_first_indices(self.stimuli)]


def _encode_raters(subjects: NDArray[np.int64], stimuli: NDArray[np.int64]) -> NDArray[np.int64]:
    """Encode each combination of a subject and a repetition number of the stimulus."""
    repetitions = pd.Series(stimuli).groupby([subjects, stimuli]).cumcount().to_numpy()
    return combine_codes([subjects, repetitions])


def permute_task(
    task: TaskPlan,
    protocol_splits: ProtocolSplits,
    scheme: PermutationScheme,
    settings: EvaluationSettings,
    rng: np.random.Generator,
) -> tuple[TaskPlan, ProtocolSplits]:
    """Permute the labels of a task once, and reassign the folds for the permuted labels.

    Parameters
    ----------
    task : TaskPlan
        The task with its true labels.
    protocol_splits : ProtocolSplits
        The protocol and its splits for the true labels.
    scheme : PermutationScheme
    settings : EvaluationSettings
        The settings for assigning folds.
    rng : numpy.random.Generator

    Returns
    -------
    task : TaskPlan
    protocol_splits : ProtocolSplits
        Both are returned unchanged if no drawn permutation can be split. That gives a tie with the
        observed score, which makes the p-value conservative.
    """
    metadata = task.windows.rows
    if task.groups.targets is not None:
        # The folds and the label levels do not depend on a continuous target, so they stay.
        groups = copy(task.groups)
        groups.targets = scheme.draw_permutations(1, rng)[0][scheme.group_codes].astype(float)
        groups.metadata = metadata.assign(**{TARGET_COLUMN: groups.targets})
        return replace(
            task, windows=replace(task.windows, rows=groups.metadata), groups=groups
        ), protocol_splits
    for _ in range(_MAX_DRAW_ATTEMPTS):
        class_codes = scheme.draw_permutations(1, rng)[0][scheme.group_codes].astype(np.int64)
        labels = pd.Categorical.from_codes(class_codes, dtype=metadata["label"].dtype)
        groups = GroupIndex(metadata.assign(label=labels))
        groups.strata = task.groups.strata
        try:
            splits = make_protocol_splits(groups, protocol_splits.protocol, settings).splits
        except UnsupportedSplitError:
            # Such labels would not have been scored as true labels either, so they are not part of the null.
            logger.debug("Redrawing a permutation that cannot be split", exc_info=True)
            continue
        windows = replace(task.windows, rows=groups.metadata)
        return replace(task, windows=windows, groups=groups), replace(protocol_splits, splits=splits)
    return task, protocol_splits


def make_fixed_splits(
    task: TaskPlan,
    protocol_splits: ProtocolSplits,
    scheme: PermutationScheme,
    settings: EvaluationSettings,
    rng: np.random.Generator,
) -> tuple[PermutationScheme, list[Split]]:
    """Make one set of splits for all permutations, which does not favour the true labels.

    The protocol's folds are stratified by the true labels. Unrestricted permutations would unbalance them,
    which can lower the null scores and therefore the p-value. So labels are permuted within folds or, if
    that leaves too few distinct permutations, the folds are reassigned for one random permutation.

    Parameters
    ----------
    task, protocol_splits, scheme, settings, rng
        As for :func:`permute_task`.

    Returns
    -------
    scheme : PermutationScheme
        The scheme to use with ``splits``.
    splits : list of Split
    """
    # A joint permutation cannot keep the class counts of folds that divide the stimuli.
    divides_stimuli = (
        isinstance(scheme, JointPermutationScheme)
        and "stimulus" not in protocol_splits.inner_protocol.held_out
    )
    if not (divides_stimuli or scheme.identity in protocol_splits.leaks or protocol_splits.leave_one_out):
        restricted = scheme.restrict_to_folds(protocol_splits.splits)
        log_n_unrestricted = scheme.log_n_permutations
        log_n_required = max(log_n_unrestricted / 2, min(log_n_unrestricted, log(_MIN_DISTINCT_PERMUTATIONS)))
        if restricted.log_n_permutations >= log_n_required - 1e-9:
            return restricted, protocol_splits.splits
    _, reassigned = permute_task(task, protocol_splits, scheme, settings, rng)
    return scheme, reassigned.splits
