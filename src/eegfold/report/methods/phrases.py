"""The references, the model and feature descriptions, and the formatting helpers of the methods text."""

import tomllib
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from pydantic import BaseModel, ConfigDict

from eegfold.report.labels import get_registry_name
from eegfold.results.results import Results


class ModelDescription(BaseModel):
    """How the methods text refers to a registered model.

    Attributes
    ----------
    description : str
        The noun phrase that introduces the model.
    short_name : str
        The noun phrase for later mentions. If it is empty, ``description`` is repeated.
    citation : str
        In-text citations, separated by semicolons.
    defaults : dict
        The estimator's defaults of its main hyperparameters, which the run record does not store.
    overrides : dict of str to dict
        For a hyperparameter, the attributes to replace if the study sets or tunes it.
    library : str
        The package that the model depends on, apart from scikit-learn.
    """

    model_config = ConfigDict(extra="forbid")

    description: str
    short_name: str = ""
    citation: str = ""
    defaults: dict[str, Any] = {}
    overrides: dict[str, dict[str, str]] = {}
    library: str = ""


def _read_toml(name: str) -> dict[str, Any]:
    """Read a TOML file of this package."""
    return tomllib.loads((files("eegfold.report.methods") / name).read_text("utf-8"))


_references, _descriptions = _read_toml("references.toml"), _read_toml("descriptions.toml")
REFERENCES: dict[str, str] = _references["works"]
DATASET_CITATIONS: dict[str, str] = _references["sources"]
FEATURE_DESCRIPTIONS: dict[str, str] = _descriptions["features"]
MODEL_DESCRIPTIONS = {name: ModelDescription(**entry) for name, entry in _descriptions["models"].items()}
_REGRESSOR_DESCRIPTIONS = MODEL_DESCRIPTIONS | {
    name: ModelDescription(**entry) for name, entry in _read_toml("regressors.toml").items()
}


def get_model_description(results: Results, model: str) -> ModelDescription | None:
    """Get the description of the model with display name ``model``, or None for a user's estimator."""
    return _get_descriptions(results).get(get_registry_name(results, model) or "")


def _get_descriptions(results: Results) -> dict[str, ModelDescription]:
    return _REGRESSOR_DESCRIPTIONS if results.study.is_regression else MODEL_DESCRIPTIONS


def get_scored_models(results: Results) -> list[str]:
    """Get the display names of the models that have a score, in the order of the run."""
    scored_models = set(results.scores["model"])
    return [model for model in results.record.models if model in scored_models]


def format_model_names(results: Results, models: Iterable[str]) -> str:
    """Join the short names of ``models``. A model that the user named is identified by that name."""
    names = []
    for model in models:
        # An explanation can use a registered model that is not one of the run's models.
        registry_name = get_registry_name(results, model) if model in results.record.models else model
        if registry_name == model and (entry := _get_descriptions(results).get(model)):
            names.append(entry.short_name or entry.description)
        else:
            names.append(f"the classifier “{model}”")
    return join_phrases(names)


def has_finding(results: Results, *codes: str) -> bool:
    """Return whether ``results`` has a finding with one of these ``codes``."""
    return any(finding.code in codes for finding in results.findings)


def join_phrases(phrases: Iterable[str], conjunction: str = "and") -> str:
    """Join ``phrases`` as ``a, b and c``, with semicolons if a phrase has a comma outside parentheses."""
    *leading, last = [*phrases] or [""]
    if not leading:
        return last
    if any(", " in phrase.partition(" (")[0] for phrase in (*leading, last)):
        return f"{'; '.join(leading)}; {conjunction} {last}"
    return f"{', '.join(leading)} {conjunction} {last}"


def format_number(number: float) -> str:
    """Format ``number`` without trailing zeros, and with a typographic minus sign."""
    return f"{number:g}".replace("-", "−", 1) if number < 0 else f"{number:g}"
