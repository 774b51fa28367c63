"""Conversion of a call's arguments to a study and its source."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

from eegfold.config.evaluation import ComputeSettings
from eegfold.config.loader import OPTIONS, build_study, describe_setting
from eegfold.config.search import MODEL_KEY, normalize_search
from eegfold.config.source import SourceSettings
from eegfold.config.study import Study
from eegfold.containers.source import LOADED_WINDOWS, Source
from eegfold.containers.windows import Windows
from eegfold.targets.labels import get_task_columns
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_option

_KEYWORDS = (*OPTIONS, "target", "preset", "search", "settings", "rows", "channels")


@dataclass(frozen=True, eq=False)
class Request:
    """The validated arguments of a call, before any data is read.

    Attributes
    ----------
    source : str or object
        The path of the data, or an in-memory source.
    study : Study
        The settings. They exclude the cache and the scheduler, which are not stored with results or models.
    compute : ComputeSettings
        The compute settings, including the cache and the scheduler.
    preset : str or None
    study_file : Path or None
    estimators : dict
        The models that the user named: a scikit-learn classifier or a registry name for each name.
    rows, channels : object or None
        The metadata and the channel names of an array source.
    """

    source: Any
    study: Study
    compute: ComputeSettings
    preset: str | None
    study_file: Path | None
    estimators: dict[str, Any]
    rows: Any
    channels: Any

    @classmethod
    def from_arguments(cls, source: Any, options: Mapping[str, Any]) -> Self:
        """Validate the arguments of a public function.

        Parameters
        ----------
        source : path-like or object
            See `eegfold.run`.
        options : mapping
            The keyword arguments. A value of None means that the option was not given.

        Returns
        -------
        Request

        Raises
        ------
        InputError
            If an option, a setting or the study file is invalid.
        """
        if unknown_options := sorted(options.keys() - set(_KEYWORDS)):
            raise make_unknown_name_error("option", unknown_options[0], _KEYWORDS)
        model_names, estimators = _parse_models(options.get("models"))
        overrides = dict(options.get("settings") or {})
        for name, value in {**options, "models": model_names}.items():
            if name in OPTIONS and value is not None:
                overrides[OPTIONS[name]] = value
        if (target := options.get("target")) is not None:
            overrides = {"tasks": _make_regression_tasks(target, options)} | overrides
        if options.get("search"):
            overrides["search"] = normalize_search(options["search"])
            for key in (overrides["search"].keys() - {MODEL_KEY}) & overrides.keys():
                raise InputError(f"{describe_setting(key)} is both set and searched. Remove one of the two.")
        is_path = isinstance(source, str | os.PathLike)
        study_file = Path(source) if is_path and Path(source).suffix.lower() == ".toml" else None
        if is_path and not study_file:
            overrides["source.path"] = os.fspath(source)
        study = build_study(options.get("preset"), study_file, overrides)
        _check_source_paths(study, study_file)

        updates: dict[str, Any] = {
            "compute": ComputeSettings(jobs=study.compute.jobs, device=study.compute.device)
        }
        if estimators:
            from eegfold.estimators.selection import inherit_alias_settings, validate_estimators

            validate_estimators(estimators)
            updates["models"] = inherit_alias_settings(study.models, estimators)
        return cls(
            source=study.source.path if is_path else source,
            study=study.model_copy(update=updates),
            compute=study.compute,
            preset=options.get("preset"),
            study_file=study_file,
            estimators=estimators,
            rows=options.get("rows"),
            channels=options.get("channels"),
        )

    def read_source(self) -> Source:
        """Read the source's headers and events. The samples of recordings are loaded later."""
        from eegfold.api.sources import join_datasets, read_source

        study = self.study
        if isinstance(self.source, Windows):
            if study.source != SourceSettings():
                raise InputError(
                    "Source options do not apply to Windows, which are already read. Give them to "
                    "eegfold.load() instead."
                )
            return Source(LOADED_WINDOWS, windows=self.source)
        searched_sets = [names for names in study.search.get("features.sets", ()) if isinstance(names, list)]
        selection: dict[str, Any] = {
            "features": tuple(dict.fromkeys(chain(*searched_sets))) or study.features.sets,
            "task_columns": get_task_columns(study.tasks),
        }
        covariates = study.evaluation.covariates
        if study.datasets:
            return join_datasets(
                {
                    name: read_source(settings.path, settings.reserve_covariates(covariates), **selection)
                    for name, settings in study.datasets.items()
                }
            )
        settings = study.source.reserve_covariates(covariates)
        return read_source(self.source, settings, rows=self.rows, channels=self.channels, **selection)


def _check_source_paths(study: Study, study_file: Path | None) -> None:
    """Check that a study file locates its data in either ``[source]`` or ``[datasets]``."""
    if study.datasets and (not study_file or study.source.path):
        raise InputError("[datasets] replaces any other source. Run the study file, with no source.path.")
    sources = {f"datasets.{name}": settings for name, settings in study.datasets.items()}
    for section, settings in (sources or {"source": study.source}).items():
        if study_file and settings.path is None:
            raise InputError(f"{study_file} does not say where the data is. Set path under [{section}].")


def _make_regression_tasks(target: Any, options: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Convert the ``target`` option to the ``tasks`` that replace those of a preset or study file."""
    if not isinstance(target, str) or not target.strip():
        raise InputError(f"{format_option('target')} must be the name of a numeric column.")
    if options.get("label") and not options.get("events"):
        raise InputError(
            f"Give {format_option('label')} to predict classes or {format_option('target')} to predict "
            "numbers, not both."
        )
    return {target.strip(): {"target": target.strip()}}


def _parse_models(models: Any) -> tuple[Any, dict[str, Any]]:
    """Split the ``models`` option into the value of ``models.names`` and the models that the user named."""
    if models is None or isinstance(models, str):
        return models, {}
    if isinstance(models, Mapping):
        named_models = list(models.items())
    else:
        models = models if isinstance(models, list | tuple) else [models]
        named_models = [
            (model if isinstance(model, str) else type(model).__name__, model) for model in models
        ]
    names: list[str] = []
    estimators = {}
    for name, model in named_models:
        if isinstance(model, str) and model == name:
            names.append(name)
            continue
        unique_name = f"{name}-{len(names) + 1}" if name in estimators else name
        estimators[unique_name] = model
        names.append(unique_name)
    return names, estimators
