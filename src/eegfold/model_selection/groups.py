"""The groups of each identity (subjects, trials, ...), and how strongly they determine the label."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.schema import (
    BETWEEN_SUBJECT,
    IDENTITIES,
    NESTED_IDENTITIES,
    TARGET_COLUMN,
    WITHIN_SUBJECT,
)
from eegfold.containers.split import Split
from eegfold.containers.strata import Strata
from eegfold.containers.windows import encode_groups, has_complete_column, is_regression
from eegfold.model_selection.continuous import compute_intraclass_correlation, subtract_group_means
from eegfold.model_selection.timeline import Timeline
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.linear_tests import compute_anova_p_value

_MIN_LABEL_LEVEL_PURITY = 0.9
"""Below 1, so that one mislabelled trial does not hide that a label (patient, control) is a subject's."""
_MIN_PREDICTIVE_PURITY = 0.25
_MAX_PREDICTIVE_P_VALUE = 1e-3
_MIN_SEPARATED_CLASS_FRACTION = 0.25
"""The fraction of the classes that must have their own blocks for "block" to be a label level."""
_MAX_RATED_P_VALUE = 0.05
"""Lenient, because a weak agreement between many raters already invalidates permuting single trials."""
_MIN_SAMPLED_STIMULI = 10
_MIN_CONDITION_REPEATS = 4
_MAX_CONDITION_PURITY = 0.5


class GroupIndex:
    """The identities of a metadata table as integer group codes, computed on demand and cached.

    ``groups[identity]`` is the int64 code of each row, from 0. The identity ``"window"`` puts each row in its
    own group.

    Parameters
    ----------
    metadata : DataFrame of n_windows rows
        Normalised metadata, in which every row has a label.

    Attributes
    ----------
    labels : ndarray of shape (n_windows,), int64
        The class code of each row.
    n_classes : int
    targets : ndarray of shape (n_windows,), float64, or None
        The values of a regression task, whose ``labels`` are only their quantile bins.
    strata : Strata
        Empty, unless ``stratify_windows`` made this index.
    """

    def __init__(self, metadata: pd.DataFrame) -> None:
        self.metadata = metadata
        self.labels: NDArray[np.int64] = metadata["label"].cat.codes.to_numpy().astype(np.int64)
        self.n_classes = len(metadata["label"].cat.categories)
        self.targets: NDArray[np.float64] | None = (
            metadata[TARGET_COLUMN].to_numpy(float) if is_regression(metadata) else None
        )
        self.strata = Strata()
        self._codes: dict[str, NDArray[np.int64]] = {}
        self._timelines: dict[float, Timeline] = {}

    def __getitem__(self, identity: str) -> NDArray[np.int64]:
        if identity not in self._codes:
            self._codes[identity] = encode_groups(self.metadata, identity)
        return self._codes[identity]

    @cached_property
    def known_identities(self) -> tuple[str, ...]:
        """The identities that every row has."""
        return tuple(identity for identity in IDENTITIES if has_complete_column(self.metadata, identity))

    @cached_property
    def finest_identity(self) -> str:
        """``"trial"`` if the trials are known, and otherwise ``"window"``."""
        return "trial" if "trial" in self.known_identities else "window"

    @property
    def score_level(self) -> str:
        """The level of the headline score."""
        if self.targets is None or "subject" not in self.known_identities:
            return self.finest_identity
        if "subject" in self.strata.identities:
            return WITHIN_SUBJECT
        return BETWEEN_SUBJECT if "subject" in self.label_levels else self.finest_identity

    @cached_property
    def label_levels(self) -> tuple[str, ...]:
        """The identities at which the label is assigned, from the coarsest to the finest.

        Either the label is constant within their groups, or some class has groups of its own.
        """
        return tuple(identity for identity in self.known_identities if self._is_label_level(identity))

    @cached_property
    def label_predictive_groups(self) -> tuple[str, ...]:
        """The label levels, and the identities that predict the label in part, as a film does its ratings."""
        return tuple(
            identity
            for identity in self.known_identities
            if identity in self.label_levels or self._is_label_predictive(identity)
        )

    @cached_property
    def has_rated_stimuli(self) -> bool:
        """Whether the label depends on a repeated stimulus without belonging to it, as a rating does."""
        level = self.get_coarsest_label_level()
        if (
            "stimulus" not in self.known_identities
            or "stimulus" in self.label_levels
            or level in ("dataset", "subject")
            or self.has_spanning_group(level, "stimulus")
        ):
            return False
        first_indices = find_first_indices(self[level])
        # A few stimuli that each subject sees often and with every label are conditions, to stratify on.
        n_cells = combine_codes([self["subject"], self["stimulus"]]).max() + 1
        purity, p_value = self._measure_association("stimulus", first_indices)
        are_conditions = (
            self.count_groups("stimulus") < _MIN_SAMPLED_STIMULI
            and len(first_indices) >= _MIN_CONDITION_REPEATS * n_cells
            and purity < _MAX_CONDITION_PURITY
        )
        return not are_conditions and p_value < _MAX_RATED_P_VALUE

    @cached_property
    def permuted_identity(self) -> str:
        """The identity whose groups are exchangeable under the null hypothesis."""
        identities = [self.get_coarsest_label_level()]
        if self.has_rated_stimuli or "stimulus" in self.label_levels:
            identities.append("stimulus")
        return min(identities, key=self.count_groups)

    @cached_property
    def permutation_parents(self) -> tuple[str, ...]:
        """The identities in which the groups of ``permuted_identity`` are nested, and exchange labels."""
        return tuple(
            parent
            for parent in ("dataset", "subject")
            if parent not in self.label_levels and not self.has_spanning_group(self.permuted_identity, parent)
        )

    def replace_labels(self, labels: NDArray[np.integer]) -> GroupIndex:
        """Return an index of the same rows with other class codes. It shares the caches that ignore them."""
        metadata = self.metadata.copy(deep=False)
        metadata["label"] = pd.Categorical.from_codes(labels, dtype=metadata["label"].dtype)
        groups = GroupIndex(metadata)
        groups._codes, groups._timelines = self._codes, self._timelines
        groups.known_identities = self.known_identities
        return groups

    def get_timeline(self, gap: float = 0.0) -> Timeline:
        """Return the timeline of the rows, for a purge gap of ``gap`` seconds."""
        if gap not in self._timelines:
            trial_codes = self["trial"] if "trial" in self.known_identities else None
            self._timelines[gap] = Timeline(self.metadata, self["recording"], trial_codes, gap)
        return self._timelines[gap]

    def count_groups(self, identity: str) -> int:
        """Count the groups of ``identity``."""
        return int(self[identity].max(initial=-1)) + 1

    def count_classes(self, identity: str, indices: NDArray[np.integer]) -> NDArray[np.int64]:
        """Count the rows at ``indices`` by group and class, in an array of shape (n_groups, n_classes)."""
        cells = self[identity][indices] * self.n_classes + self.labels[indices]
        n_cells = self.count_groups(identity) * self.n_classes
        return np.bincount(cells, minlength=n_cells).reshape(-1, self.n_classes)

    def find_separated_classes(self, identity: str) -> NDArray[np.bool_]:
        """Find the classes that have their own groups of ``identity``, as a mask of shape (n_classes,)."""
        trial_counts = self._trial_counts[identity]
        group_sizes = trial_counts.sum(axis=1)
        is_separated = []
        for class_counts in trial_counts.T:
            one_vs_rest = np.column_stack([class_counts, group_sizes - class_counts])
            is_separated.append(
                class_counts.max() > 1 and _compute_purity(one_vs_rest) >= _MIN_LABEL_LEVEL_PURITY
            )
        return np.array(is_separated)

    def get_coarsest_label_level(self, within: str | None = None) -> str:
        """Return the coarsest nested label level, or ``finest_identity`` if there is none.

        With ``within``, only identities that are finer than it are considered.
        """
        first_index = NESTED_IDENTITIES.index(within) + 1 if within else 0
        for identity in NESTED_IDENTITIES[first_index:]:
            if identity in self.label_levels:
                return identity
        return self.finest_identity

    def has_spanning_group(self, identity: str, other: str) -> bool:
        """Return whether some group of ``identity`` has rows in more than one group of ``other``."""
        codes, other_codes = self[identity], self[other]
        return bool((other_codes != other_codes[find_first_indices(codes)][codes]).any())

    def find_shared_rows(self, identity: str, split: Split) -> NDArray[np.bool_]:
        """Find the test rows whose group also has training rows, as a mask of shape (n_test,)."""
        codes, is_trained = self[identity], np.zeros(len(self.labels), bool)
        is_trained[codes.take(split.train)] = True
        return is_trained[codes.take(split.test)]

    def get_independent_groups(self, held_out: tuple[str, ...]) -> tuple[str, ...]:
        """Return the identities whose groups are the independent samples of a score.

        Parameters
        ----------
        held_out : tuple of str
            The identities that the protocol holds out.

        Returns
        -------
        tuple of str
            One identity, or a nested identity and ``"stimulus"``, which are crossed. Rated stimuli count even
            if they are not held out.
        """
        label_level = self.get_coarsest_label_level()
        candidates = (identity for identity in NESTED_IDENTITIES if identity in (*held_out, label_level))
        nested_identity = next(candidates, label_level)
        if nested_identity == "dataset":
            # Two or three datasets are too few to estimate a variance, so their subjects are the samples.
            has_subjects = "subject" in self.known_identities
            nested_identity = "subject" if has_subjects else self.get_coarsest_label_level(within="subject")
        if "stimulus" not in held_out:
            return (nested_identity, "stimulus") if self.has_rated_stimuli else (nested_identity,)
        if nested_identity == self.finest_identity:
            return ("stimulus",)
        return nested_identity, "stimulus"

    @cached_property
    def _trial_counts(self) -> dict[str, NDArray[np.int64]]:
        """For each known identity, the number of trials by group and class."""
        first_indices = find_first_indices(self[self.finest_identity])
        return {identity: self.count_classes(identity, first_indices) for identity in self.known_identities}

    def _is_label_level(self, identity: str) -> bool:
        """Return whether the groups of ``identity`` determine the label, or that of some class."""
        if identity in NESTED_IDENTITIES and self.count_groups(identity) == self.count_groups(
            self.finest_identity
        ):
            return True
        if self.targets is not None:
            indices = find_first_indices(self[self.finest_identity])
            correlation = compute_intraclass_correlation(self.targets[indices], self[identity][indices])
            return correlation >= _MIN_LABEL_LEVEL_PURITY
        is_separated = self.find_separated_classes(identity)
        # The blocks of one recording differ far less than recordings or subjects, so one class is not enough.
        if identity == "block":
            has_separated_classes = is_separated.mean() >= _MIN_SEPARATED_CLASS_FRACTION
        else:
            has_separated_classes = is_separated.any()
        return (
            bool(has_separated_classes)
            or _compute_purity(self._trial_counts[identity]) >= _MIN_LABEL_LEVEL_PURITY
        )

    def _is_label_predictive(self, identity: str) -> bool:
        """Return whether the groups of ``identity`` are pure enough, and differ significantly."""
        purity, p_value = self._measure_association(identity, find_first_indices(self[self.finest_identity]))
        return purity >= _MIN_PREDICTIVE_PURITY and p_value < _MAX_PREDICTIVE_P_VALUE

    def _measure_association(self, identity: str, indices: NDArray[np.int64]) -> tuple[float, float]:
        """Compute the purity of the groups of ``identity`` among some rows, and its p-value."""
        if self.targets is None:
            counts = self.count_classes(identity, indices)
            return _compute_purity(counts), _compute_chi_squared_p_value(counts)
        values, codes = self.targets[indices], self[identity][indices]
        if identity == "stimulus" and "subject" not in self.label_levels:
            # The raters' offsets would hide their agreement.
            values = subtract_group_means(values, self["subject"][indices])
        return compute_intraclass_correlation(values, codes), compute_anova_p_value(values, codes)


def _compute_chi_squared_p_value(counts: NDArray[np.int64]) -> float:
    """Test a group × class table for independence; 1 if it has one group or one class."""
    from scipy.special import chdtrc

    counts = counts[:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    degrees_of_freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    if not degrees_of_freedom:
        return 1.0
    return float(chdtrc(degrees_of_freedom, np.sum((counts - expected) ** 2 / expected)))


def _compute_purity(counts: NDArray[np.int64]) -> float:
    """Compute 1 - within-group / overall disagreement of a group × class table; NaN if it is undefined."""
    overall_disagreement = _compute_disagreement(counts.sum(axis=0, keepdims=True))
    if not overall_disagreement:
        return float("nan")
    return 1 - _compute_disagreement(counts) / overall_disagreement


def _compute_disagreement(counts: NDArray[np.int64]) -> float:
    """Compute the probability that two trials of one group differ in label; NaN if no group has two."""
    group_sizes = counts.sum(axis=1)
    n_pairs = (group_sizes * (group_sizes - 1)).sum()
    if not n_pairs:
        return float("nan")
    return float(1 - (counts * (counts - 1)).sum() / n_pairs)
