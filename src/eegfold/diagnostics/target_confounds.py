"""The audit's checks for a continuous target."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace

import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.containers.schema import TARGET_COLUMN
from eegfold.diagnostics.context import AUDIT_ALPHA, AuditContext, CheckResult, make_confound_finding
from eegfold.diagnostics.formatting import format_percent
from eegfold.diagnostics.linear_model import CLASS_EFFECT_ALPHA, LinearModel, summarize_features
from eegfold.diagnostics.metadata_confounds import list_variables
from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.grouping import find_first_indices
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count

type CheckFunction = Callable[[AuditContext], Iterable[CheckResult]]

_ASSOCIATION_ALPHA = 0.01
_FEATURE_ALPHA = 0.05
_MIN_REPORTED_FRACTION = 0.1


def check_target_confounds(context: AuditContext) -> Iterator[CheckResult]:
    """Test whether a metadata column, the duration, the time or the data set predicts the target.

    The samples are the groups that carry a value. A finding is serious if the features depend on the
    variable, and show no relation to the target after adjusting for it.

    Parameters
    ----------
    context : AuditContext

    Yields
    ------
    CheckResult
        One for each variable that could be a confound.
    """
    groups = copy(context.groups)
    level = groups.get_coarsest_label_level(within="dataset")
    design = _derive_design_columns(groups, level)
    groups.metadata = groups.metadata.assign(**design)
    indices = find_first_indices(groups[level])
    variables = list(list_variables(replace(context, groups=groups), level, indices, nuisance_names=design))
    features = None
    for variable in variables:
        name = f"Target from '{variable.name}'"
        fraction = variable.label_model.compute_explained_fractions(variable.design)[0]
        sample_count = format_count(len(variable.values), level)
        note = f"explains {format_percent(fraction)} of the target's variance in {sample_count}"
        if variable.name in groups.strata.names:
            yield CheckResult(name, note=f"{note}; the score is computed within its levels")
            continue
        p_value = variable.label_p_value * len(variables)  # Bonferroni correction.
        if p_value > _ASSOCIATION_ALPHA:
            yield CheckResult(name, note=note)
            continue
        if features is None:
            features = summarize_features(context.windows.features, groups[level])
        targets = variable.label_model.responses
        model = LinearModel(features[variable.sample_indices], variable.label_model.strata)
        # If the variable almost coincides with the target, its own effect cannot be detected.
        is_inseparable = variable.kind == "nuisance" and model.compute_p_value(targets) <= _FEATURE_ALPHA
        is_confound = is_inseparable or model.compute_p_value(variable.design, targets) <= _FEATURE_ALPHA
        observation, finding = f"Without any EEG, '{variable.name}' {note}.", None
        if is_confound and model.compute_p_value(targets, variable.design) > CLASS_EFFECT_ALPHA:
            finding = make_confound_finding(
                "serious",
                f"{observation} After adjusting for it, the features show no clear relation to the target. "
                "Use data in which the two are unrelated.",
                code="label_confounded_with_metadata",
                confound=f"'{variable.name}'",
                outcome="target",
            )
        elif variable.kind == "nuisance" and p_value <= AUDIT_ALPHA and fraction >= _MIN_REPORTED_FRACTION:
            message = f"{observation} A model that recognises it in the EEG gains from that."
            finding = Finding("confound", "warning", message, code="target_predictable_from_metadata")
        if finding and variable.name not in design:
            hint = f" Test what the EEG adds to it with {format_option('covariates', variable.name)}."
            finding = replace(finding, message=finding.message + hint)
        if finding:
            finding = replace(finding, details=finding.details | {"column": variable.name})
        yield CheckResult(name, note=note, finding=finding)


def check_on_tertiles(run_check: CheckFunction) -> CheckFunction:
    """Adapt a check that needs classes, so that it examines the tertiles of the target with LDA."""

    def run_adapted_check(context: AuditContext) -> Iterator[CheckResult]:
        groups = copy(context.groups)
        groups.targets, groups.metadata = None, groups.metadata.drop(columns=TARGET_COLUMN)
        windows = replace(context.windows, rows=groups.metadata)
        for result in run_check(
            replace(context, windows=windows, groups=groups, headline=None, headline_predictions=None)
        ):
            finding = result.finding
            if finding:
                finding = replace(
                    finding, message=f"With the target's tertiles as classes: {finding.message}"
                )
            yield replace(result, name=f"{result.name} (target's tertiles)", finding=finding)

    return run_adapted_check


def _derive_design_columns(groups: GroupIndex, level: str) -> dict[str, pd.Series]:
    """Derive the duration and the start of each window's group of ``level``, and its data set."""
    metadata, codes = groups.metadata, groups[level]
    lengths = (metadata["stop"] - metadata["start"]).fillna(1)
    columns = {f"{level} duration": lengths.groupby(codes).transform("sum").round(3)}
    if groups.count_groups(level) > groups.count_groups("recording"):
        columns["time in the recording"] = metadata["start"].groupby(codes).transform("min")
    if groups.count_groups("dataset") > 1:
        columns["data set"] = "data set " + metadata["dataset"].astype("str")
    return {name: values for name, values in columns.items() if values.nunique() > 1}
