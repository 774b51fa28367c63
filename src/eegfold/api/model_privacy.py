"""What a model file must not reveal about its training data, and the warning about what it has to keep."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import pandas as pd

from eegfold.api.preparation import PreparedRun
from eegfold.containers.findings import Finding
from eegfold.containers.redaction import (
    NameFilter,
    list_name_variants,
    map_strings,
    restrict_details,
    withhold_message,
)
from eegfold.estimators.braindecode.registry import replace_checkpoint
from eegfold.estimators.specification import ModelSpec
from eegfold.persistence.model_file import SavedModel
from eegfold.utils.options import format_option

_PLACEHOLDER = "[name]"
_HINT = "The model file omits the details, which may name files or people."
_ROW_STORING_CLASSES = {
    *("KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer", "KNNImputer"),
    *("RadiusNeighborsClassifier", "RadiusNeighborsRegressor", "RadiusNeighborsTransformer"),
    *("KernelSVC", "SVC", "NuSVC", "SVR", "NuSVR", "KernelRidge", "KernelPCA", "Nystroem"),
    *("GaussianProcessClassifier", "GaussianProcessRegressor", "LabelPropagation", "LabelSpreading"),
    *("SelfTrainingClassifier", "Isomap", "LocallyLinearEmbedding", "PLSRegression", "PLSCanonical", "CCA"),
}
"""The estimators whose fitted state holds individual training rows, or their projections."""
_TEMPLATE_STORING_CLASSES = {"StimulusMixture", "StimulusProbe"}
"""These hold means per stimulus and time bin, which are single rows for a stimulus that was shown once."""


def check_stored_rows(model: ModelSpec) -> list[Finding]:
    """Return a warning if a model file of ``model`` holds the features of individual training windows."""
    if isinstance(model.estimator, str):
        class_names = {model.estimator.rpartition(":")[2]}
    else:
        class_names = {type(step).__name__ for step in _list_nested_values(model.estimator)}
    if class_names & _ROW_STORING_CLASSES:
        content = "the features of individual training windows"
    elif class_names & _TEMPLATE_STORING_CLASSES:
        content = "mean features per stimulus, which are one person's training rows if no other saw it"
    else:
        return []
    message = (
        f"Model '{model.name}' must keep {content}, so share its file only as you would share the data. "
        f"The default model keeps none; omit {format_option('models')} to train it."
    )
    return [Finding("privacy", "warning", message, code="model_stores_training_rows")]


def remove_cache_paths(estimators: dict[str, Any]) -> dict[str, Any]:
    """Copy the user's ``estimators`` without the ``memory`` directory of any pipeline, which is a path."""
    copies = dict(estimators)
    for name, estimator in estimators.items():
        params = {} if isinstance(estimator, str) else estimator.get_params()
        if keys := [key for key, value in params.items() if key.rpartition("__")[2] == "memory" and value]:
            from sklearn.base import clone

            copies[name] = clone(estimator).set_params(**dict.fromkeys(keys))
    return copies


def remove_names(saved_model: SavedModel, prepared: PreparedRun) -> SavedModel:
    """Remove the paths, file names and subject IDs of the training data from a model's card and study.

    Parameters
    ----------
    saved_model : SavedModel
    prepared : PreparedRun
        The run that trained it.

    Returns
    -------
    SavedModel
        A copy, whose ``training_findings`` are the original findings of the card.
    """
    training_findings = saved_model.card.findings
    saved_model = _remove_checkpoint_paths(saved_model, prepared.plan.models)
    card, study = saved_model.card, saved_model.pipeline.study
    names = _list_names(prepared) - {*card.class_names, *card.channels}
    filter_text = NameFilter(dict.fromkeys(names, _PLACEHOLDER)).filter_text
    findings = tuple(restrict_details(withhold_message(finding, _HINT)) for finding in card.findings)
    verdict = card.verdict
    for original, withheld in zip(card.findings, findings, strict=True):
        verdict = verdict.replace(original.message, withheld.message)
    texts = {
        "findings": map_strings(findings, filter_text),
        "verdict": filter_text(verdict),
        "source": "; ".join(part.rpartition(": ")[2] for part in card.source.split("; ")),
    }

    # A stream or a variable may be named after its subject or its file.
    stem_filter = NameFilter({PurePath(name).stem.lower(): "" for name in names if not name.islower()})
    removed_keys = ["path", "manifest", "pattern"]
    for key in ("stream", "variable"):
        text = f"{getattr(study.source, key)}."
        if filter_text(text) != text or stem_filter.filter_text(text.lower()) != text.lower():
            removed_keys.append(key)
    sections = {
        "source": study.source.model_copy(update=dict.fromkeys(removed_keys)),
        "datasets": {},
        "cleaning": study.cleaning.model_copy(update={"recordings": {}}),
    }
    return replace(
        saved_model,
        pipeline=replace(saved_model.pipeline, study=study.model_copy(update=sections)),
        card=card.model_copy(update=texts),
        training_findings=training_findings,
    )


def _remove_checkpoint_paths(saved_model: SavedModel, models: list[ModelSpec]) -> SavedModel:
    """Rename each model whose name holds the directory of a checkpoint. A model file never reads it."""
    new_names = {
        model.registry_name: replace_checkpoint(model.registry_name, "local")
        for model in models
        if model.registry_name and model.checkpoint and PurePath(model.checkpoint.location).is_absolute()
    }
    if not new_names:
        return saved_model
    rename = NameFilter(new_names).filter_text
    pipeline, model = saved_model.pipeline, saved_model.pipeline.trainer.model
    model = replace(model, name=rename(model.name), registry_name=map_strings(model.registry_name, rename))
    pipeline = replace(
        pipeline, study=map_strings(pipeline.study, rename), trainer=replace(pipeline.trainer, model=model)
    )
    return replace(saved_model, pipeline=pipeline, card=map_strings(saved_model.card, rename))


def _list_names(prepared: PreparedRun) -> set[str]:
    """List the files, directories, subjects, sessions and recordings of a run's source."""
    source, study = prepared.source, prepared.plan.study
    files = [*source.hashes, *(recording.name for recording in source.recordings)]
    files += [quality.recording for quality in prepared.windows.quality]
    names = {*list_name_variants(files), *study.datasets}
    for settings in (study.source, *study.datasets.values()):
        names.update(path for path in (settings.path, settings.manifest) if path and not path.isalpha())
    tables = [prepared.windows.rows, pd.DataFrame([dict(item.identity) for item in source.recordings])]
    if source.windows is not None:
        tables.append(source.windows.rows)
    for table in tables:
        for identity in table.columns.intersection(["subject", "session", "recording"]):
            names.update(map(str, table[identity].dropna().unique()))
    return names


def _list_nested_values(value: Any) -> list[Any]:
    """List ``value`` and everything in its hyperparameters, including the candidates of a grid."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        children = list(value.get_params(deep=False).values())
    elif isinstance(value, dict):
        children = list(value.values())
    else:
        children = list(value) if isinstance(value, list | tuple) else []
    return [value, *(nested for child in children for nested in _list_nested_values(child))]
