"""The content of ``eegfold list``."""

from collections.abc import Callable

from eegfold.config.loader import read_presets
from eegfold.estimators.braindecode.registry import NAME_FORMS
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import ModelSpec
from eegfold.features.registry import FEATURE_SETS
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.utils.errors import InputError
from eegfold.utils.registry import Registry


def list_registered_names() -> dict[str, dict[str, str]]:
    """List the models, protocols, feature sets and presets.

    Returns
    -------
    dict of str to dict
        For each heading, the one-line description of each name.
    """
    return {
        "Models": _describe_entries(MODELS, _describe_model)
        | {name: f"{summary} (extra: braindecode)" for name, summary in NAME_FORMS.items()},
        "Protocols": {
            name: f"{protocol.short_description}: generalises to {protocol.generalizes_to}"
            for name, protocol in PROTOCOLS.items()
        },
        "Features": _describe_entries(FEATURE_SETS, lambda feature_set: feature_set.summary),
        # The first line of a preset is a comment that describes it.
        "Presets": {name: text.partition("\n")[0].lstrip("# ") for name, text in read_presets().items()},
    }


def _describe_entries[Entry](registry: Registry[Entry], describe: Callable[[Entry], str]) -> dict[str, str]:
    """Describe the built-in entries and the plugins. A broken plugin is described by its error."""
    descriptions, installed_names = {}, registry.find_entry_points()
    for name in registry.list_names():
        try:
            descriptions[name] = describe(registry[name])
        except InputError as error:
            descriptions[name] = str(error)
            continue
        if name in installed_names:
            provider = registry.describe_provider(name)
            is_hidden = registry.is_built_in(name)
            descriptions[name] += f" (hides that of {provider})" if is_hidden else f" (from {provider})"
    return descriptions


def _describe_model(model: ModelSpec) -> str:
    if model.optional_dependency is None:
        return model.summary
    _, extra = model.optional_dependency
    return f"{model.summary} (extra: {extra})"
