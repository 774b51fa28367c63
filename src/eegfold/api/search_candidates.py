"""The candidates of a search: one resolved study and model for each combination of the searched values."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from eegfold.api.preparation import resolve_request
from eegfold.api.request import Request
from eegfold.config.loader import override_settings
from eegfold.config.search import DEFAULT_VALUE, MODEL_KEY, check_candidate_count, format_search_value
from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.source import Source
from eegfold.estimators.selection import get_headline_model_name, select_models
from eegfold.estimators.specification import ModelSpec
from eegfold.model_selection.tuning import expand_param_grid
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list

DATA_SECTIONS = ("cleaning", "windows", "features")


@dataclass(frozen=True, eq=False)
class CandidateSettings:
    """One combination of the searched values.

    Attributes
    ----------
    values : dict of str to str
        The formatted value of each searched setting.
    requested, resolved : Study
        Before and after filling in the defaults that depend on the data.
    model : ModelSpec
    """

    values: dict[str, str]
    requested: Study
    resolved: Study
    model: ModelSpec

    @property
    def data_key(self) -> str:
        """Identifies the candidates that have the same windows and features."""
        return self.resolved.model_dump_json(include=set(DATA_SECTIONS))


def format_candidate(values: dict[str, str]) -> str:
    """Format a combination of formatted values as ``key=value, key=value``."""
    return ", ".join(f"{key}={value}" for key, value in values.items())


def check_search(request: Request) -> None:
    """Raise ``InputError`` for a searched value that can be rejected without reading the data."""
    study = request.study
    if set(study.transfer.calibration) == {"few-shot"}:
        raise InputError(
            f"A search cannot use few-shot calibration. Add none to {format_option('calibration')}."
        )
    for key, values in study.search.items():
        for value in values:
            models = _apply_values(study, {key: value}).models
            select_models(models, request.estimators, is_regression=study.is_regression)


def complete_search(request: Request, source: Source) -> tuple[Study, list[Finding]]:
    """Fix the model that a search tunes, or add the models to the search if the study names several."""
    study, keys = request.study, request.study.search
    feature_keys = {key for key in keys if key.startswith("features.")} - {"features.channels"}
    if feature_keys and "features.sets" not in keys and study.models.auto_input is None:
        study = override_settings(study, {"models.auto_input": "features"})
    if MODEL_KEY in keys or study.models.headline:
        return study, []
    if study.models.names:
        # The first combination stands in for the others, since the study's own settings may not fit the data.
        first = _apply_values(
            study, {key: values[0] for key, values in keys.items() if key.startswith("models.")}
        )
        models = select_models(
            first.models,
            request.estimators,
            has_signals=_has_signals(source),
            is_regression=study.is_regression,
        )
        names = [model.name for model in models if not model.is_baseline]
        search = keys | ({MODEL_KEY: names} if len(names) > 1 else {})
        check_candidate_count(search)
        return study.model_copy(update={"search": search}), []
    tuned_names = [key.split(".")[2] for key in keys if key.startswith("models.") and key.count(".") > 2]
    if not tuned_names:
        return study, []
    message = (
        f"The search uses the model {tuned_names[0]}, whose hyperparameters it varies. Name another with "
        f"{format_option('models')}."
    )
    finding = Finding("model", "info", message, code="search_model_chosen")
    return override_settings(study, {"models.headline": tuned_names[0]}), [finding]


def resolve_candidates(request: Request, source: Source) -> tuple[list[CandidateSettings], list[Finding]]:
    """Resolve every combination of ``request.study.search``, leaving out impossible and repeated ones.

    Raises
    ------
    InputError
        If some value is impossible in every combination, or some setting changes nothing.
    """
    grid = request.study.search
    candidates, errors = [], []
    for combination in expand_param_grid(grid):
        values = {key: format_search_value(value) for key, value in combination.items()}
        try:
            requested = _apply_values(request.study, combination)
            resolved, models, _ = resolve_request(replace(request, study=requested), source)
        except InputError as error:
            errors.append((values, str(error)))
            continue
        names = [model.name for model in models]
        name = get_headline_model_name(resolved.models, names)
        model = min(models, key=lambda model: (model.name != name, model.is_baseline))
        candidates.append(CandidateSettings(values, requested, resolved, model))
    for values, cause in errors:
        if any(all(other.values[key] != value for other in candidates) for key, value in values.items()):
            raise InputError(f"The search cannot use {format_candidate(values)}: {cause}")

    if ineffective_keys := find_ineffective_keys(candidates, _make_signature):
        key = ineffective_keys[0]
        if source.windows is not None and key.startswith(DATA_SECTIONS):
            cause = "the source holds precomputed features, which its values do not change"
        else:
            names = list(dict.fromkeys(candidate.model.name for candidate in candidates))
            cause = f"its values give {format_list(names)} the same input and hyperparameters"
        raise InputError(f"Searching {key} would have no effect: {cause}. Remove it, or change the model.")
    distinct: dict[Hashable, CandidateSettings] = {}
    for candidate in candidates:
        distinct.setdefault(_make_signature(candidate), candidate)
    return list(distinct.values()), report_omitted_candidates(errors)


def find_ineffective_keys(
    candidates: Sequence[CandidateSettings], get_outcome: Callable[[CandidateSettings], Hashable]
) -> list[str]:
    """Find the keys for which candidates that differ in nothing else exist, and all have equal outcomes."""
    keys = []
    for key in candidates[0].values:
        outcomes = defaultdict(list)
        for candidate in candidates:
            outcomes[tuple({**candidate.values, key: ""}.values())].append(get_outcome(candidate))
        if len(outcomes) < len(candidates) and all(len(set(group)) == 1 for group in outcomes.values()):
            keys.append(key)
    return keys


def report_omitted_candidates(errors: list[tuple[dict[str, str], str]]) -> list[Finding]:
    """Make one warning about the combinations in ``errors``, with the cause of the first."""
    if not errors:
        return []
    message = (
        f"The search leaves out {format_count(len(errors), 'candidate')}, such as "
        f"{format_candidate(errors[0][0])}: {errors[0][1]}"
    )
    return [Finding("settings", "warning", message, code="search_candidates_omitted")]


def _has_signals(source: Source) -> bool:
    return source.windows is None or source.windows.signals is not None


def _apply_values(study: Study, combination: dict[str, Any]) -> Study:
    overrides = {key: None if value == DEFAULT_VALUE else value for key, value in combination.items()}
    if name := overrides.get(MODEL_KEY):
        overrides |= {MODEL_KEY: [name], "models.headline": None}
    return override_settings(study, overrides)


def _make_signature(candidate: CandidateSettings) -> Hashable:
    """Identify the candidates that would make the same predictions."""
    study, model = candidate.resolved, candidate.model
    reads_features = model.input_type == "features"
    return (
        study.model_dump_json(include={"cleaning", "windows", "transfer"}),
        study.features.model_dump_json(include=None if reads_features else {"channels"}),
        study.models.model_dump_json(exclude={"names", "headline", "params", "tune", "auto_input"}),
        repr((model.name, model.input_type, sorted(model.params.items()), study.models.tune.get(model.name))),
    )
