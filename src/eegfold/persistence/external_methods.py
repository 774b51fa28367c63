"""What a model file stores about methods that eegfold does not define: plugins and frozen encoders.

A plugin's code is never stored. The file holds its name, its package, and outputs that identify its
behaviour.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from eegfold.config.study import Study
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import ModelSpec
from eegfold.features.plan import FeaturePlan
from eegfold.features.registry import FEATURE_SETS
from eegfold.persistence.model_card import ModelCard
from eegfold.persistence.serialization import StateDecoder, StateEncoder
from eegfold.persistence.skops_parts import DisallowedTypeError
from eegfold.utils.errors import InputError


def encode_external_methods(
    model: ModelSpec, study: Study, card: ModelCard, encoder: StateEncoder
) -> dict[str, Any]:
    """Return the keys of ``model.json`` that describe plugins and a frozen encoder, if there are any."""
    record: dict[str, Any] = {}
    if model.is_plugin:
        record["model_plugin"] = {"package": MODELS.describe_provider(model.registry_name or "")}
    # A study of precomputed features is not resolved, and needs no feature function.
    for name in (study.features.sets or ()) if study.windows.length else ():
        if (feature_set := FEATURE_SETS.get(name)) and (plugin := feature_set.plugin):
            record.setdefault("feature_plugins", {})[name] = {
                "package": FEATURE_SETS.describe_provider(name),
                "example": plugin.compute_example(FeaturePlan.from_study(study)).tolist(),
            }
    if model.checkpoint and not model.uses_early_stopping:
        frozen: Any = model.transform_signals
        record["encoder"] = {
            "config": frozen.checkpoint.read_config(),
            "weights": encoder.encode_value(frozen.checkpoint.load_weights(), "encoder"),
            "n_times": (n_times := _count_window_samples(study, card)),
            "example": _embed_example(frozen, card, n_times).tolist(),
        }
    return record


def check_plugins(record: dict[str, Any], study: Study) -> None:
    """Raise ``InputError`` if a model file's plugin is missing, or its feature function has changed."""
    if "model_plugin" in record and record["registry_name"] not in MODELS:
        raise _make_missing_plugin_error("model", record["registry_name"], record["model_plugin"])
    for name, stored in record.get("feature_plugins", {}).items():
        if name not in FEATURE_SETS or (plugin := FEATURE_SETS[name].plugin) is None:
            raise _make_missing_plugin_error("feature set", name, stored)
        if not _is_reproduced(plugin.compute_example(FeaturePlan.from_study(study)), stored["example"]):
            raise _make_changed_plugin_error("feature set", name, stored)


def restore_frozen_encoder(
    model: ModelSpec, record: dict[str, Any], card: ModelCard, decoder: StateDecoder
) -> ModelSpec:
    """Give a frozen encoder the stored weights, so that the checkpoint in its name is never read."""
    if not model.checkpoint or model.uses_early_stopping:
        return model
    from eegfold.estimators.braindecode.checkpoint import StoredCheckpoint

    stored = record["encoder"]
    frozen: Any = model.transform_signals
    frozen = replace(
        frozen, checkpoint=StoredCheckpoint(stored["config"], decoder.decode_value(stored["weights"]))
    )
    if not _is_reproduced(_embed_example(frozen, card, stored["n_times"]), stored["example"]):
        raise ValueError("the encoder does not reproduce its stored embedding")
    return replace(model, transform_signals=frozen)


@contextmanager
def translate_plugin_errors(record: dict[str, Any]) -> Iterator[None]:
    """If the stored model is a plugin, report any failure to restore it as a change of that plugin."""
    try:
        yield
    except Exception as error:
        if "model_plugin" not in record or isinstance(error, DisallowedTypeError):
            raise
        raise _make_changed_plugin_error("model", record["registry_name"], record["model_plugin"]) from error


def _make_changed_plugin_error(kind: str, name: str, stored: dict[str, Any]) -> InputError:
    """Create the error for a plugin that no longer behaves as it did when the model was saved."""
    origin = stored["package"] or "the code with which the model was trained"
    return InputError(
        f"The {kind} '{name}' has changed since the model was saved, or no longer fits the file. "
        f"Use {origin}, or train it again.",
        code="changed_plugin",
    )


def _make_missing_plugin_error(kind: str, name: str, stored: dict[str, Any]) -> InputError:
    """Create the error for a plugin that is neither registered nor installed."""
    hint = (
        f"It came from the package {stored['package']}. Install that, if you trust it."
        if stored["package"]
        else "It was registered in Python. Run that registration first, or move it to a package with an "
        "entry point."
    )
    return InputError(f"It needs the {kind} '{name}', which is not installed. {hint}", code="missing_plugin")


def _count_window_samples(study: Study, card: ModelCard) -> int:
    """Return the window length in samples, or 2 s for windows that were given in memory."""
    return round((study.windows.length or 2) * (card.sfreq or 0))


def _embed_example(frozen: Any, card: ModelCard, n_times: int) -> np.ndarray:
    """Embed a fixed window of noise, and return the first values of the first channel."""
    signals = 10 * np.random.RandomState(0).standard_normal((1, len(card.channels), n_times))
    return frozen.compute_embeddings(signals.astype(np.float32), card.channels, card.sfreq)[0, 0, :64]


def _is_reproduced(values: np.ndarray, stored_values: list) -> bool:
    """Return whether ``values`` equal the stored ones, up to the rounding of another processor."""
    expected = np.array(stored_values)
    if values.shape != expected.shape:
        return False
    return bool(np.allclose(values, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max()))
