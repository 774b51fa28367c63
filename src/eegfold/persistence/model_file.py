"""Saving a fitted pipeline to a model file, and loading it."""

import json
import logging
import tomllib
import warnings
from copy import copy
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors import numpy as safetensors

from eegfold.config.evaluation import ComputeSettings
from eegfold.config.study import Study
from eegfold.config.writer import format_study_toml
from eegfold.containers.findings import Finding
from eegfold.containers.schema import VALUE_OUTPUT
from eegfold.estimators.registry import MODELS
from eegfold.estimators.regressors import REGRESSORS
from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.model_selection.protocols import find_protocol
from eegfold.persistence.archive import make_corrupt_file_error, read_parts, write_parts
from eegfold.persistence.external_methods import (
    check_plugins,
    encode_external_methods,
    restore_frozen_encoder,
    translate_plugin_errors,
)
from eegfold.persistence.migrations import has_valid_reference_predictions, migrate_card, migrate_parts
from eegfold.persistence.model_card import ModelCard, get_installed_versions
from eegfold.persistence.reference_predictions import (
    check_reference_predictions,
    compute_reference_predictions,
)
from eegfold.persistence.schema import ARRAYS_PART, CARD_PART, MODEL_PART, STUDY_PART
from eegfold.persistence.serialization import StateDecoder, StateEncoder
from eegfold.persistence.skops_parts import DisallowedTypeError
from eegfold.pipeline.classifier import FittedClassifier
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer
from eegfold.utils.errors import InputError, require_extra
from eegfold.utils.options import format_command

logger = logging.getLogger(__name__)

# These fields are also keys of model.json. Renaming one needs a migration.
_TRAINER_FIELDS = ("balanced", "seed", "purge_gap", "param_grid", "calibration")
_CLASSIFIER_FIELDS = ("classes", "class_indices", "class_weights", "feature_mean", "feature_scale")
_REGRESSOR_FIELDS = ("target_mean", "target_scale")


@dataclass(frozen=True, eq=False, repr=False)
class SavedModel:
    """A fitted pipeline with its description, as ``train`` and ``load_model`` return it.

    Pass it to ``predict`` or ``live``.

    Attributes
    ----------
    pipeline : DecodingPipeline
        The preprocessing and feature settings, and the fitted classifier. After loading, it runs on the CPU.
    card : ModelCard
        The training data, the required input and the cross-validated score. ``card.verdict`` states the
        score as a sentence, and ``card.score`` holds its value and 95% CI.
    training_findings : tuple of Finding
        The findings of ``card`` with the names of files and subjects. They are not saved, so a loaded model
        has none.
    """

    pipeline: DecodingPipeline
    card: ModelCard
    training_findings: tuple[Finding, ...] = ()

    @property
    def target(self) -> str | None:
        """The column that a regressor predicts, or None for a classifier."""
        return self.pipeline.study.tasks[self.card.task].target if self.card.task else None

    @property
    def output_names(self) -> list[str]:
        """The classes in the order of the scores, or the name of a regressor's one output."""
        return self.card.class_names or [VALUE_OUTPUT]

    def __repr__(self) -> str:
        return f"<SavedModel: {self.card.verdict}>"


def check_savable(model: ModelSpec) -> None:
    """Check, before fitting, that a model file can store a model.

    Parameters
    ----------
    model : ModelSpec
        The model. Every built-in model can be stored.

    Raises
    ------
    InputError
        If it is a user's estimator that contains a type or function outside the allowlist.
    """
    if model.registry_name is not None and (model.uses_early_stopping or not model.is_plugin):
        return
    try:
        StateEncoder().encode_estimator(model.build_estimator(BuildContext()), model)
    except Exception as error:  # skops propagates any exception that the user's objects raise.
        raise _make_save_error(model, error) from error


def save_model(saved_model: SavedModel, path: str | Path) -> None:
    """Write a model file atomically.

    Parameters
    ----------
    saved_model : SavedModel
        The model, with a fitted pipeline.
    path : str or Path
        The destination. An existing file is replaced only if it is a model file.

    Raises
    ------
    InputError
        If the model cannot be serialised or loaded again, or ``path`` cannot be written.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            parts = _serialize_model(saved_model)
            _deserialize_model(parts)  # Fail now if the file would not load later.
    except Exception as error:
        raise _make_save_error(saved_model.pipeline.trainer.model, error) from error
    write_parts(parts, Path(path))


def load_model(path: str | Path) -> SavedModel:
    """Load a model that ``train`` saved.

    Loading executes no code from the file. Files of earlier format versions are migrated in memory. The
    model must reproduce the reference predictions that were stored with it.

    Parameters
    ----------
    path : str or Path
        The ``.eegfold`` file.

    Returns
    -------
    SavedModel
        The model, which runs on the CPU wherever it was trained.

    Raises
    ------
    InputError
        If the file is missing, corrupt or of a newer format version; if the model needs an extra that is
        not installed; or if the installed libraries cannot load it or change its predictions.

    See Also
    --------
    train : Fit and save a model.
    predict : Apply a model to recordings or tables.
    live : Apply a model to a stream.

    Examples
    --------
    >>> model = eegfold.load_model("motor.eegfold")  # doctest: +SKIP
    >>> print(model.card.verdict)  # doctest: +SKIP
    """
    path = Path(path)
    parts = read_parts(path)
    try:
        # Libraries warn about version differences. The reference predictions test whether those matter.
        with warnings.catch_warnings(action="ignore"):
            return _deserialize_model(migrate_parts(parts))
    except InputError as error:
        raise InputError(f"{path}: {error}", code=error.code) from error
    except Exception as error:  # Each library raises different exceptions for a part that it cannot read.
        raise _make_load_error(path, parts, error) from error


def _serialize_model(saved_model: SavedModel) -> dict[str, bytes]:
    """Convert a model to the parts of a model file."""
    pipeline, card = saved_model.pipeline, saved_model.card
    if pipeline.classifier is None:
        raise ValueError("its pipeline is not fitted")
    trainer, model = pipeline.trainer, pipeline.trainer.model
    classifier = _copy_to_cpu(pipeline.classifier)
    encoder = StateEncoder()
    record = {
        "name": model.name,
        "registry_name": model.registry_name,
        "summary": model.summary,
        "params": dict(model.params),
        "tuned_params": dict(classifier.model.params),
        "protocol": trainer.protocol.name,
        **{name: getattr(trainer, name) for name in _TRAINER_FIELDS},
        **{name: encoder.encode_value(getattr(classifier, name), name) for name in _CLASSIFIER_FIELDS},
        **{name: getattr(classifier, name) for name in _REGRESSOR_FIELDS if classifier.is_regressor},
        "estimator": encoder.encode_estimator(classifier.estimator, model),
        "reference_predictions": compute_reference_predictions(classifier, card.input_shape).tolist(),
        **encode_external_methods(model, pipeline.study, card, encoder),
    }
    return {
        CARD_PART: card.model_dump_json(indent=1).encode(),
        STUDY_PART: format_study_toml(_reset_compute_settings(pipeline.study)).encode(),
        MODEL_PART: json.dumps(record).encode(),
        ARRAYS_PART: safetensors.save(encoder.arrays),
        **encoder.parts,
    }


def _deserialize_model(parts: dict[str, bytes]) -> SavedModel:
    """Restore a model from parts in the current format version, and verify its reference predictions."""
    card = ModelCard.model_validate_json(parts[CARD_PART])
    study = _reset_compute_settings(Study.model_validate(tomllib.loads(parts[STUDY_PART].decode())))
    record = json.loads(parts[MODEL_PART])
    check_plugins(record, study)
    registry_name = record["registry_name"]
    registered_model = (
        None if registry_name is None else _get_registered_model(registry_name, study.is_regression)
    )

    decoder = StateDecoder(
        arrays=safetensors.load(parts[ARRAYS_PART]), parts=parts, input_shape=card.input_shape
    )
    with translate_plugin_errors(record):
        estimator = decoder.decode_estimator(record["estimator"], registered_model)
    if registered_model is None:
        model = ModelSpec(
            record["name"],
            record["summary"],
            estimator,
            params=record["params"],
            is_regressor=study.is_regression,
        )
    else:
        model = replace(registered_model, name=record["name"], params=record["params"])
        model = model.resolve_input_type(study.models)
        model = restore_frozen_encoder(model, record, card, decoder)
    trainer = Trainer(
        model=model,
        protocol=find_protocol(record["protocol"]),
        **{name: record[name] for name in _TRAINER_FIELDS},
    )
    fitted_values = {name: decoder.decode_value(record[name]) for name in _CLASSIFIER_FIELDS}
    if study.is_regression:
        fitted_values |= {name: float(record[name]) for name in _REGRESSOR_FIELDS}
    classifier = FittedClassifier(
        model=replace(model, params=record["tuned_params"]), estimator=estimator, **fitted_values
    )
    if has_valid_reference_predictions(record, estimator):
        with translate_plugin_errors(record):
            check_reference_predictions(
                classifier, card.input_shape, np.array(record["reference_predictions"])
            )
    return SavedModel(DecodingPipeline(study, trainer, classifier), card)


def _copy_to_cpu(classifier: FittedClassifier) -> FittedClassifier:
    """Return a shallow copy that predicts on the CPU.

    The reference predictions are verified on a CPU, and a GPU's lower-precision convolutions could differ
    by more than their tolerance.
    """
    estimator = copy(classifier.estimator)
    if "device" in vars(estimator):
        estimator.device = "cpu"
    return replace(classifier, estimator=estimator)


def _reset_compute_settings(study: Study) -> Study:
    """Restore the default compute settings, so that a file never selects a cluster, cache or device."""
    return study.model_copy(update={"compute": ComputeSettings()})


def _get_registered_model(registry_name: str, is_regression: bool) -> ModelSpec:
    """Look up a registered model, and check that its optional dependency is installed."""
    registry = REGRESSORS if is_regression and MODELS.is_built_in(registry_name) else MODELS
    if registry_name not in registry:
        raise InputError(f"This version of eegfold has no model {registry_name!r}. Upgrade eegfold.")
    model = registry[registry_name]
    if model.optional_dependency:
        require_extra(*model.optional_dependency, needed_for=f"Model '{registry_name}'")
    return model


def _make_save_error(model: ModelSpec, error: Exception) -> InputError:
    """Create the error for a model whose serialisation raised ``error``."""
    cause = (
        f"it contains {error}" if isinstance(error, DisallowedTypeError) else str(error).partition("\n")[0]
    )
    if model.is_plugin:
        hint = "keep its fitted state in arrays, plain values and scikit-learn's own objects"
    else:
        hint = (
            f"use a model from {format_command('list')}, or an estimator that consists only of "
            "scikit-learn's own classes and functions, or register yours with eegfold.register_model"
        )
    return InputError(
        f"Model '{model.name}' cannot be saved: {cause.rstrip('.')}. A model file contains no code, so "
        f"{hint}."
    )


def _make_load_error(path: Path, parts: dict[str, bytes], error: Exception) -> InputError:
    """Create the error for a file whose deserialisation raised ``error``.

    The checksums were valid, so either the installed software has changed or the file was edited.
    """
    try:
        card = migrate_card(json.loads(parts[CARD_PART]))
        saved_versions = {"eegfold": card["eegfold_version"], **card["library_versions"]}
    except AttributeError, KeyError, TypeError, ValueError:
        logger.debug("The model card of %s is invalid.", path, exc_info=True)
        return make_corrupt_file_error(path)
    installed_versions = {"eegfold": version("eegfold"), **get_installed_versions()}
    differences = [
        f"{name} {saved_versions[name]} (installed: {installed})"
        for name, installed in installed_versions.items()
        if saved_versions.get(name, installed) != installed
    ]
    version_hint = f"It was saved with {', '.join(differences)}. Install those versions, or train it again."
    if isinstance(error, DisallowedTypeError):
        hint = version_hint if differences else f"Use only files that {format_command('train')} wrote."
        return InputError(
            f"{path} refers to {str(error)!r}, which eegfold does not load because it could run code. {hint}"
        )
    if not differences:
        return make_corrupt_file_error(path)
    return InputError(
        f"{path} cannot be loaded, or its predictions have changed, with the installed libraries. "
        f"{version_hint}"
    )
