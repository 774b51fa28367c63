"""Checks whether a metadata column, such as the site, the age or the run, can explain the class effect.

Every further column is checked, as are ``sampling_rate`` and ``channel_set`` if they differ between
recordings. A column that is one of the strata needs no finding. For any other:

- It is tested against the label, at p < 0.03 over all columns together. If the label varies within
  subjects, only the column's variation within subjects counts.
- If it follows the label, a multivariate linear model tests whether the features depend on it.
- If they do, the classes must still differ after adjusting for it, at p < 0.01. The finding is then at
  most a warning, and otherwise serious.

In a study with stimuli, a number with an unknown name that changes from trial to trial counts as a rating.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.tasks import Task
from eegfold.containers.findings import Finding, Severity
from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN
from eegfold.containers.schema import METADATA_COLUMNS, STRATUM_COLUMN
from eegfold.diagnostics.column_names import ColumnKind, classify_column
from eegfold.diagnostics.context import AuditContext, CheckResult, make_confound_finding
from eegfold.diagnostics.formatting import format_percent
from eegfold.diagnostics.linear_model import (
    CLASS_EFFECT_ALPHA,
    LinearModel,
    Matrix,
    encode_one_hot,
    summarize_features,
)
from eegfold.features.harmonization import ACQUISITION_COLUMNS
from eegfold.model_selection.given_folds import find_fold_columns
from eegfold.model_selection.strata import find_label_columns
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count

# Both levels are family-wise, over all columns of a task.
_SUSPECT_ALPHA = 0.03
"""A column that is associated with the label at this level is tested against the features."""
_CERTAIN_ALPHA = 0.003
_FEATURE_ALPHA = 0.05
_MAX_LEVELS = 40
_MAX_NUMERIC_LEVELS = 6
"""A numeric column with more distinct values is modelled as continuous."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Variable:
    """A metadata column, with one value for each independent sample in which it is not missing."""

    name: str
    kind: ColumnKind
    sample_indices: NDArray[np.int64]
    values: NDArray[np.float64]
    """Numbers, or the codes of categories."""
    is_numeric: bool
    label_model: LinearModel
    """Its responses are the class indicators, or the continuous target."""

    @cached_property
    def design(self) -> Matrix:
        """The columns that model the variable. If it is numeric, the first is its rank."""
        series = pd.Series(self.values)
        ranks = series.rank(pct=True).to_numpy()
        if self.is_continuous:
            return np.column_stack([ranks, ranks**2, self.values])
        indicators = self.values[:, None] == series.value_counts().index[:_MAX_LEVELS].to_numpy()
        return np.column_stack([ranks, indicators]) if self.is_numeric else indicators.astype(np.float64)

    @property
    def is_continuous(self) -> bool:
        """Whether the variable has too many numeric values to treat them as categories."""
        return self.is_numeric and len(np.unique(self.values)) > _MAX_NUMERIC_LEVELS

    @cached_property
    def label_p_value(self) -> float:
        """The p-value of the association with the label."""
        p_value = self.label_model.compute_p_value(self.design)
        if not self.is_numeric or len(np.unique(self.values)) == 2:
            return p_value
        return min(2 * p_value, 2 * self.label_model.compute_p_value(self.design[:, :1]), 1)

    @cached_property
    def isolates_class(self) -> bool:
        """Whether some class shares no category, or no range of values, with the other classes."""
        for is_class in self.label_model.responses.T.astype(bool):
            inside, outside = self.values[is_class], self.values[~is_class]
            if self.is_continuous:
                is_shared = (outside >= inside.min()) & (outside <= inside.max())
            else:
                is_shared = np.isin(outside, inside)
            if not is_shared.any():
                return True
        return False


def check_metadata_confounds(context: AuditContext) -> list[CheckResult]:
    """Test each further metadata column against the label and, if it is associated, against the features.

    The samples are the groups of the coarsest label level. If the label varies within subjects, only the
    variation of a column within subjects counts, because the score is computed within them.

    Parameters
    ----------
    context : AuditContext

    Returns
    -------
    list of CheckResult
        One for each column that could be a confound.
    """
    groups = context.groups
    label_level = groups.get_coarsest_label_level(within="dataset")
    indices = find_first_indices(groups[label_level])
    variables = list(list_variables(context, label_level, indices))
    get_features = cache(lambda: summarize_features(context.windows.features, groups[label_level]))

    results = []
    for variable in variables:
        explained_fraction = variable.label_model.compute_explained_fractions(variable.design).mean()
        sample_count = format_count(len(variable.values), label_level)
        note = f"explains {format_percent(explained_fraction)} of the label's variance in {sample_count}"
        if variable.name in groups.strata.names:
            note, finding = f"{note}; the score is computed within its levels", None
        else:
            label_p_value = variable.label_p_value * len(variables)  # Bonferroni correction.
            finding = _assess_variable(variable, label_p_value, get_features, note)
        if finding:
            finding = replace(finding, details=finding.details | {"column": variable.name})
        results.append(CheckResult(f"Label from column '{variable.name}'", note=note, finding=finding))
    return results


def list_variables(
    context: AuditContext, label_level: str, indices: NDArray[np.int64], nuisance_names: Collection[str] = ()
) -> Iterator[Variable]:
    """Yield the further columns that vary within strata, and that neither define nor restate the label.

    ``indices`` holds one window of each group of ``label_level``. ``nuisance_names`` are derived columns.
    """
    groups = context.groups
    class_names = groups.metadata["label"].cat.categories
    excluded = {*METADATA_COLUMNS, GIVEN_FOLD_COLUMN, STRATUM_COLUMN, *find_fold_columns(groups.metadata)}
    for task in context.study.tasks.values() or [Task()]:
        excluded |= find_label_columns(groups.metadata, task)
    parents = groups["subject"][indices]
    if label_level == "subject":
        parents = groups["dataset"][indices] if "dataset" in groups.strata.names else np.zeros_like(indices)
    level_codes = groups.strata.level_codes
    scoring_strata = parents if level_codes is None else combine_codes([parents, level_codes[indices]])
    for name in groups.metadata:
        kind = "nuisance" if name in nuisance_names else classify_column(str(name), class_names)
        if name in excluded or kind == "outcome":
            continue
        strata = parents if name in groups.strata.names else scoring_strata
        column = groups.metadata[name].iloc[indices]
        values, is_numeric = _convert_to_numbers(column)
        # In a study of stimuli, a number that changes from trial to trial is a rating or another response.
        is_per_trial = pd.Series(values).groupby(groups["recording"][indices]).nunique().max() > 1
        if kind == "unknown" and is_numeric and is_per_trial and "stimulus" in groups.known_identities:
            continue
        sample_indices = np.flatnonzero(np.isfinite(values))
        values, labels = values[sample_indices], groups.labels[indices][sample_indices]
        if len(np.unique(labels)) < 2:
            continue
        responses = (
            encode_one_hot(labels)
            if groups.targets is None
            else groups.targets[indices[sample_indices], None]
        )
        is_identifier = not is_numeric and len(np.unique(values)) > len(values) / 2
        varies = pd.Series(values).groupby(strata[sample_indices]).nunique().max() > 1
        if varies and not is_identifier:
            yield Variable(
                name=str(name),
                kind=kind,
                sample_indices=sample_indices,
                values=values,
                is_numeric=is_numeric,
                label_model=LinearModel(responses, strata[sample_indices]),
            )


def _convert_to_numbers(column: pd.Series) -> tuple[NDArray[np.float64], bool]:
    """Return the numbers, dates or category codes of ``column``, and whether they have an order."""
    codes, unique_values = pd.factorize(column)
    texts = pd.Series(unique_values).astype("str")
    numbers = pd.to_numeric(texts, errors="coerce")
    if numbers.isna().all():
        dates = pd.to_datetime(texts, errors="coerce", format="ISO8601", utc=True)
        numbers = (dates - dates.min()).dt.total_seconds()
    # A few entries such as "n/a" or "90+" count as missing in a numeric column.
    is_numeric = bool(numbers.notna().sum() > 0.8 * len(numbers))
    levels = numbers.to_numpy(np.float64, na_value=np.nan) if is_numeric else np.arange(len(texts))
    return np.append(levels, np.nan)[codes], is_numeric  # A missing value has code -1.


def _assess_variable(
    variable: Variable, label_p_value: float, get_features: Callable[[], NDArray], note: str
) -> Finding | None:
    """Report a variable that follows the label. It is serious if no class effect remains beside it."""
    if variable.isolates_class:
        return _report_inseparable_variable(variable, label_p_value <= _SUSPECT_ALPHA)
    if label_p_value > _SUSPECT_ALPHA:
        return None

    labels = variable.label_model.responses
    model = LinearModel(get_features()[variable.sample_indices], variable.label_model.strata)
    affects_features = model.compute_p_value(variable.design, labels) <= _FEATURE_ALPHA
    has_class_difference = model.compute_p_value(labels) <= _FEATURE_ALPHA
    if label_p_value <= _CERTAIN_ALPHA:
        # If the variable almost coincides with the label, its own effect cannot be detected.
        is_confound = affects_features or has_class_difference
    else:
        is_confound = affects_features and has_class_difference
    if not is_confound:
        return None

    observation = f"The column '{variable.name}' {note}"
    if affects_features:
        observation += ", and the features depend on it within classes"
    adjusted_p_value = model.compute_p_value(labels, variable.design)
    if adjusted_p_value <= CLASS_EFFECT_ALPHA:
        if not affects_features or variable.kind != "nuisance":
            return None
        message = (
            f"{observation}. The classes still differ after adjusting for it, but it may raise the score. "
            f"Exclude its share with {format_option('covariates', variable.name)}."
        )
        return Finding("confound", "warning", message, code="class_effect_beyond_metadata")
    message = (
        f"{observation}. After adjusting for it, the features show no clear class effect (p = "
        f"{adjusted_p_value:.2f}). Match the classes on '{variable.name}', or test what the EEG adds "
        f"to it with {format_option('covariates', variable.name)}."
    )
    return make_confound_finding(
        "serious" if affects_features or variable.kind == "nuisance" else "warning",
        message,
        code="label_confounded_with_metadata",
        confound=f"the column '{variable.name}'",
    )


def _report_inseparable_variable(variable: Variable, is_significant: bool) -> Finding | None:
    """Report a variable whose value determines a class, so that no adjustment is possible."""
    observation = f"The column '{variable.name}' determines a class: no other class has the same values."
    severity: Severity = "serious" if is_significant or variable.name in ACQUISITION_COLUMNS else "warning"
    if variable.kind == "nuisance":
        hint = "No analysis can separate their effects. Record every class at the same values."
    elif is_significant:
        severity = "warning"
        hint = (
            "That is harmless if the column defines or restates the label. If it describes how or from whom "
            "the data was recorded, no analysis can separate it from the class."
        )
    else:
        return None
    return make_confound_finding(
        severity,
        f"{observation} {hint}",
        code="label_determined_by_metadata",
        confound=f"the column '{variable.name}'",
    )
