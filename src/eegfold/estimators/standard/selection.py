"""How the standard pipelines among a study's models affect its windows and its plan."""

from collections.abc import Mapping, Sequence
from typing import Any

from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.windows import Windows
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import ModelSpec
from eegfold.estimators.standard.settings import resolve_fbcca, resolve_filter_bank, resolve_trca
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_list

_INAPPLICABLE_CODES = ("no_flicker_frequencies", "flicker_above_passband", "needs_whole_trials")


def prefers_whole_trials(study: Study, estimators: Mapping[str, Any]) -> bool:
    """Return whether a model that ``study`` names works on whole trials by default.

    Parameters
    ----------
    study : Study
    estimators : mapping
        The user's models by display name. A string value is the name of a registered model.
    """
    requested = [
        estimators.get(name, name) for name in (*(study.models.names or ()), study.models.headline or "")
    ]
    names = {name.lower() for name in requested if isinstance(name, str)}
    uses_filter_bank = study.models.filter_bank != "off"
    return any(
        model.prefers_whole_trials or (uses_filter_bank and model.resolve_settings is resolve_filter_bank)
        for name, model in MODELS.items()
        if name in names
    )


def select_standard_models(
    models: Sequence[ModelSpec], task_windows: Sequence[Windows], study: Study
) -> tuple[list[ModelSpec], list[Finding]]:
    """Drop the flicker models that ``all`` selected in vain, and report settings that no model uses.

    Parameters
    ----------
    models : sequence of ModelSpec
    task_windows : sequence of Windows
        The windows of each task.
    study : Study

    Returns
    -------
    models : list of ModelSpec
    findings : list of Finding

    Raises
    ------
    InputError
        If a model that was requested by name does not apply to a task.
    """
    settings = study.models
    requested_names = {name.lower() for name in (*(settings.names or ()), settings.headline or "")}
    applicable_models = []
    for model in models:
        try:
            for windows in task_windows:
                if model.resolve_settings:
                    model.resolve_settings(study, model, windows)
            applicable_models.append(model)
        except InputError as error:
            is_requested = (
                model.name.lower() in requested_names or model.resolve_settings is resolve_filter_bank
            )
            if is_requested or error.code not in _INAPPLICABLE_CODES:
                raise

    resolvers = {model.resolve_settings for model in applicable_models}
    uses_filter_bank = resolve_filter_bank in resolvers
    uses_frequencies = resolvers & {resolve_fbcca, resolve_trca} or (
        uses_filter_bank and settings.filter_bank == "flicker"
    )
    ignored_keys = []
    if settings.filter_bank != "off" and not uses_filter_bank:
        ignored_keys.append("models.filter_bank")
    if settings.flicker_frequencies and not uses_frequencies:
        ignored_keys.append("models.flicker_frequencies")
    message = (
        f"No model of this run uses these settings, so they have no effect: {format_list(ignored_keys)}."
    )
    findings = [Finding("settings", "warning", message, code="settings_ignored")] if ignored_keys else []
    return applicable_models, findings
