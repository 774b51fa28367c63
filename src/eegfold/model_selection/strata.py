"""Choosing the strata within which a task is scored and permuted, from its labels and metadata alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.config.tasks import Task
from eegfold.containers.findings import Finding
from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN
from eegfold.containers.schema import METADATA_COLUMNS, STRATUM_COLUMN, TARGET_COLUMN
from eegfold.containers.strata import Strata
from eegfold.containers.windows import Windows
from eegfold.model_selection.given_folds import find_fold_columns
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.matching import match_on_covariates
from eegfold.model_selection.nuisance import NuisanceColumn, encode_column
from eegfold.targets.labels import get_task_columns
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_list

_STRATIFYING_IDENTITIES = ("subject", "dataset")
_MIN_IDENTITY_VARIANCE_FRACTION = 0.1
"""Below this fraction of the label's variance within its groups, an identity carries the label."""
_MIN_COLUMN_VARIANCE_FRACTION = 0.2
_MIN_INFORMATIVE_GROUPS = 6
"""The size of the smallest balanced two-class sample to which the strata may reduce a study."""
_SIGNIFICANCE_LEVEL = 0.05
_SCREENING_LEVEL = 0.2
"""A confounder can bias a score without being significantly associated with the label."""
_MIN_SCREENED_DEGREES_FRACTION = 0.8
"""The fraction of the degrees of freedom that must remain after adding a non-significant column."""


def stratify_windows(windows: Windows, study: Study) -> tuple[Windows, GroupIndex]:
    """Choose the strata of a task, and add their codes to its metadata as ``STRATUM_COLUMN``.

    Parameters
    ----------
    windows : Windows
        The labelled windows of one task. With ``covariates``, the strata are divided into matched sets.
    study : Study
        Gives ``evaluation.strata``, and the tasks whose columns are targets and therefore never strata.

    Returns
    -------
    windows : Windows
    groups : GroupIndex
        Its ``strata`` are the chosen ones.

    Raises
    ------
    InputError
        If ``evaluation.strata`` names a column that cannot be used.
    """
    groups = GroupIndex(windows.rows.drop(columns=STRATUM_COLUMN, errors="ignore"))
    selector = _StratumSelector(groups)
    requested_names = study.evaluation.strata
    if requested_names is None:
        selector.add_identity(_STRATIFYING_IDENTITIES)
        covariate_names = () if windows.covariates is None else windows.covariates.columns
        names = _list_candidate_columns(groups, study.tasks.values())
        selector.add_associated_columns([name for name in names if name not in covariate_names])
    elif [name.lower() for name in requested_names] != ["none"]:
        selector.add_requested(requested_names)
    groups.strata, codes = selector.make_strata(), selector.window_strata
    if windows.covariates is not None:
        groups.strata = replace(groups.strata, identities=selector.identities)
        groups.strata, codes = match_on_covariates(groups, windows.covariates, codes)
    if groups.strata.names:
        groups.metadata = groups.metadata.assign(**{STRATUM_COLUMN: codes.astype(np.int32)})
    return replace(windows, rows=groups.metadata), groups


def find_label_columns(metadata: pd.DataFrame, task: Task) -> set[str]:
    """Find the extra columns that define the label of ``task``, or whose values are its class names."""
    task_columns = {name.lower() for name in get_task_columns({"task": task})}
    class_names = {name.lower() for name in metadata["label"].cat.categories}
    # Classes 1 and 2 have nothing to do with sites 1 and 2.
    has_text_classes = all(any(map(str.isalpha, name)) for name in class_names - {"true", "false"})
    label_columns = {TARGET_COLUMN}
    for name in metadata.columns.difference(METADATA_COLUMNS):
        values = metadata[name]
        is_text = not pd.api.types.is_numeric_dtype(values)
        if str(name).lower() in task_columns or (
            has_text_classes
            and is_text
            and class_names <= {value.lower() for value in values.astype("str").dropna().unique()}
        ):
            label_columns.add(name)
    return label_columns


def report_strata(
    task_name: str, strata: Strata, *, is_only_task: bool, is_regression: bool = False
) -> list[Finding]:
    """Make the finding that says within what a task is scored, unless it is scored pooled."""
    if not (strata.identities or strata.columns):
        return []
    prefix = "" if is_only_task else f"Task '{task_name}': "
    names = " and ".join([*strata.identities, *(f"'{name}'" for name in strata.columns)])
    message = (
        f"{prefix}The classes are compared only within each level of {names}, so that a model gains nothing "
        "from predicting a level's most frequent class. This applies to balanced accuracy, kappa, AUC and "
        "the permutation test."
    )
    if is_regression:
        message = (
            f"{prefix}The headline and its permutation test compare values only within each level of "
            f"{names}, so that a model gains nothing from predicting a level's mean."
        )
    if strata.columns:
        message += (
            f" If a column is a consequence of the {'target' if is_regression else 'class'}, such as a "
            "symptom score, this removes part of the effect; list the others in evaluation.strata."
        )
    details = {"task": task_name, "strata": list(strata.names)}
    return [Finding("strata", "info", message, code="score_stratified", details=details)]


def _list_candidate_columns(groups: GroupIndex, tasks: Collection[Task]) -> list[str]:
    """List the extra columns, and the identities whose names recur, that are no targets or folds."""
    metadata = groups.metadata
    excluded = {*METADATA_COLUMNS, GIVEN_FOLD_COLUMN, *find_fold_columns(metadata)}
    for task in tasks or [Task()]:
        excluded |= find_label_columns(metadata, task)
    identities = [name for name in ("session", "stimulus") if name in groups.known_identities]
    return [name for name in identities if name != groups.permuted_identity] + [
        name for name in metadata.columns if name not in excluded
    ]


class _StratumSelector:
    """Refines the strata of one task, one variable at a time.

    A unit is a group of ``groups.permuted_identity``. The strata of the units restrict the permutations. The
    strata of the windows are finer if the units span subjects, as stimuli do.
    """

    def __init__(self, groups: GroupIndex) -> None:
        self._groups = groups
        self._trial_indices = find_first_indices(groups[groups.finest_identity])
        self._unit_codes = groups[groups.permuted_identity]
        self._unit_indices = find_first_indices(self._unit_codes)
        self.identities: tuple[str, ...] = ()
        self._columns: dict[str, NDArray[np.int64]] = {}
        self._unit_strata = np.zeros(len(self._unit_indices), np.int64)
        for parent in groups.permutation_parents:
            self._unit_strata = combine_codes([self._unit_strata, groups[parent][self._unit_indices]])
        self._max_degrees = len(self._unit_strata) - int(self._unit_strata.max()) - 1
        self.window_strata = np.zeros(len(groups.labels), np.int64)
        self._pooled_variance = self._compute_class_variances(self.window_strata).sum()

    def make_strata(self) -> Strata:
        """Make the chosen strata; none if stratifying would leave the score as it is."""
        if self._columns:
            level_codes = combine_codes(self._columns.values())[self._unit_codes]
            return Strata(self.identities, tuple(self._columns), level_codes)
        counts = self._count_trials(self.window_strata)
        is_proportional = (counts * counts.sum() == np.outer(counts.sum(axis=1), counts.sum(axis=0))).all()
        return Strata() if is_proportional and self._groups.targets is None else Strata(self.identities)

    def add_identity(self, identities: Sequence[str]) -> None:
        """Add the first of ``identities`` whose groups have several classes."""
        groups = self._groups
        for identity in identities:
            if identity in groups.label_levels or groups.count_groups(identity) < 2:
                continue
            variance = self._compute_class_variances(groups[identity]).sum()
            if variance >= _MIN_IDENTITY_VARIANCE_FRACTION * self._pooled_variance:
                self.identities, self.window_strata = (identity,), groups[identity]
                return

    def add_associated_columns(self, names: Sequence[str]) -> None:
        """Add the columns that are associated with the label given those before, the strongest first."""
        columns = [column for column in map(self._encode_column, names) if column is not None]
        base_variance = self._compute_class_variances(self.window_strata).sum()
        min_variance = max(
            _MIN_COLUMN_VARIANCE_FRACTION * base_variance,
            _MIN_INFORMATIVE_GROUPS / 2 * len(self._trial_indices) / len(self._unit_indices),
        )
        for column in sorted(columns, key=self._compute_p_value):
            p_value = self._compute_p_value(column)
            if p_value >= _SCREENING_LEVEL:
                continue
            levels = column.encode_levels(self._unit_strata)
            n_degrees = len(levels) - combine_codes([self._unit_strata, levels]).max() - 1
            is_significant = p_value * len(columns) < _SIGNIFICANCE_LEVEL
            variances = self._compute_class_variances(self._refine_window_strata(levels))
            if (
                (is_significant or n_degrees >= _MIN_SCREENED_DEGREES_FRACTION * self._max_degrees)
                and variances.sum() >= min_variance
                and variances.all()
                and not self._is_label_definition(column, levels)
            ):
                self._add_column(column.name, levels)

    def add_requested(self, names: Sequence[str]) -> None:
        """Add the identities and columns of ``evaluation.strata``, whatever their association."""
        groups = self._groups
        available = {
            str(name).lower(): name
            for name, values in groups.metadata.items()
            if name != "label" and values.notna().any()
        }
        for name in dict.fromkeys(name.lower() for name in names):
            if name not in available:
                raise make_unknown_name_error("column in evaluation.strata", name, available)
            if name in _STRATIFYING_IDENTITIES:
                self.identities += (name,)
                self.window_strata = combine_codes([self.window_strata, groups[name]])
            elif column := self._encode_column(available[name]):
                self._add_column(column.name, column.encode_levels(self._unit_strata))
            else:
                raise InputError(
                    f"evaluation.strata names '{name}', which varies within a {groups.permuted_identity}, "
                    "the level at which labels are permuted. Remove it from the setting."
                )
        if not self._compute_class_variances(self.window_strata).any():
            raise InputError(
                f"No level of {format_list(names)} has several classes, so they cannot be compared within "
                f"levels. Name fewer columns, or use {format_setting('evaluation.strata', 'none')}."
            )

    @cached_property
    def _class_fractions(self) -> NDArray[np.float64]:
        """The fraction of each unit's trials in each class."""
        counts = self._count_trials(self._unit_codes)
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    def _encode_column(self, name: str) -> NuisanceColumn | None:
        return encode_column(self._groups.metadata[name], self._unit_codes, self._unit_indices)

    def _compute_p_value(self, column: NuisanceColumn) -> float:
        return column.compute_p_value(self._class_fractions, self._unit_strata)

    def _is_label_definition(self, column: NuisanceColumn, levels: NDArray[np.int64]) -> bool:
        """Return whether the label is a threshold on ``column``, or ``column`` is a grouping of classes."""
        labels = self._class_fractions.argmax(axis=1)
        is_function_of_label = combine_codes([labels, levels]).max() + 1 == len(np.unique(labels))
        return is_function_of_label or column.orders_classes(labels, self._unit_strata)

    def _add_column(self, name: str, levels: NDArray[np.int64]) -> None:
        self._columns[name] = levels
        self._unit_strata = combine_codes([self._unit_strata, levels])
        self.window_strata = self._refine_window_strata(levels)

    def _refine_window_strata(self, levels: NDArray[np.int64]) -> NDArray[np.int64]:
        return combine_codes([self.window_strata, levels[self._unit_codes]])

    def _count_trials(self, codes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Count the trials by the group code of their windows and by class."""
        n_classes = self._groups.n_classes
        cells = codes[self._trial_indices] * n_classes + self._groups.labels[self._trial_indices]
        return np.bincount(cells, minlength=(codes.max() + 1) * n_classes).reshape(-1, n_classes)

    def _compute_class_variances(self, window_strata: NDArray[np.int64]) -> NDArray[np.float64]:
        """Compute the within-stratum sum of squares of each class's indicator, over the trials."""
        counts = self._count_trials(window_strata)
        return np.asarray((counts * (1 - counts / counts.sum(axis=1, keepdims=True))).sum(axis=0))
