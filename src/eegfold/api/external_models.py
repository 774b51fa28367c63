"""Checks and findings, before any samples are loaded, for the models that eegfold does not define."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.source import Source
from eegfold.estimators.braindecode.registry import BRAINDECODE_PREFIX, FOUNDATION_MODELS
from eegfold.estimators.input_types import find_ambiguous_steps
from eegfold.estimators.registry import MODELS, normalize_model_name
from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import WorkerTask
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_count, format_list


def prepare_external_models(
    models: Sequence[ModelSpec], source: Source, study: Study, context: ExecutionContext
) -> tuple[list[ModelSpec], list[Finding]]:
    """Check that each braindecode model fits the data, and give frozen encoders the cache.

    Parameters
    ----------
    models : sequence of ModelSpec
    source : Source
    study : Study
        A resolved study.
    context : ExecutionContext

    Returns
    -------
    models : list of ModelSpec
    findings : list of Finding
        On the input that each model gets, and on its pretraining data.

    Raises
    ------
    InputError
        If a class, an argument or a checkpoint is invalid, or the windows do not suit a network.
    """
    prepared_models, findings = [], []
    for model in models:
        if (model.registry_name or "").lower().startswith(BRAINDECODE_PREFIX):
            model, model_findings = _prepare_braindecode_model(model, source, study, context)
            findings += model_findings
        elif model.registry_name is None and model.input_type == "features":
            findings += _report_assumed_input(model)
        prepared_models.append(model)
    return prepared_models, findings


def compute_external_digests(study: Study) -> list[str]:
    """Compute the digests of the plugins and checkpoints that ``study`` names, for the cache key of a run."""
    from eegfold.features.registry import FEATURE_SETS, compute_plugin_digests

    names = [*(study.models.names or ()), study.models.headline or "", *(study.features.sets or ())]
    names += _iterate_strings(study.model_dump().get("search"))
    # Looking up any other name reads the metadata of all installed packages.
    names = [name for name in names if not (MODELS.is_built_in(name) or FEATURE_SETS.is_built_in(name))]
    models = [MODELS.get(normalize_model_name(name)) for name in names]
    set_names = [name.lower().replace("_", "-") for name in names]
    return [
        *(model.compute_external_digest() for model in models if model),
        *compute_plugin_digests([name for name in set_names if FEATURE_SETS.get(name)]),
    ]


def _iterate_strings(value: Any) -> Iterator[str]:
    """Yield the strings within nested settings, and each name within a list such as ``de+psd``."""
    if isinstance(value, str):
        yield from sorted({value, *re.split(r"\s*[,+]\s*", value)})
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)


def _report_assumed_input(model: ModelSpec) -> list[Finding]:
    """Report that a classifier of unknown origin gets features, which it has not declared."""
    if not find_ambiguous_steps(model.estimator):
        return []
    message = (
        f"Model '{model.name}' does not declare its input, and was given z-scored features. If it expects "
        "signals, its score is invalid. Declare its input_type with eegfold.register_model."
    )
    return [Finding("settings", "warning", message, code="undeclared_input", details={"model": model.name})]


def _prepare_braindecode_model(
    model: ModelSpec, source: Source, study: Study, context: ExecutionContext
) -> tuple[ModelSpec, list[Finding]]:
    """Try the network in a worker, so that this process does not import PyTorch."""
    from eegfold.estimators.braindecode.classifiers import FrozenEncoder
    from eegfold.estimators.braindecode.pretraining import check_pretraining_overlap
    from eegfold.features.plan import FeaturePlan

    if (windows := source.windows) is not None and windows.signals is not None:
        layout = windows.channels, windows.sfreq, windows.signals.shape[2]
    else:
        plan = FeaturePlan.from_study(study)
        layout = plan.channels, plan.sfreq, plan.grid.length
    if model.checkpoint:
        context.report_status(f"Reading the checkpoint of model '{model.name}'.")
        model.checkpoint.compute_digest()  # Any download happens once, and here.
    tuned_params = {name: values[0] for name, values in study.models.tune.get(model.name, {}).items()}
    task = WorkerTask(f"Building model '{model.name}'", (model.override_params(tuned_params), *layout))
    findings = context.executor.run_task(_try_network, task, isolate=True)
    if isinstance(model.transform_signals, FrozenEncoder):
        class_name = model.transform_signals.class_name
        model = replace(model, transform_signals=replace(model.transform_signals, cache=context.cache))
    else:
        class_name = model.estimator.class_name
    if model.checkpoint:
        findings.append(check_pretraining_overlap(model.name, class_name, source))
    return model, findings


def _try_network(model: ModelSpec, channels: tuple[str, ...], sfreq: float, n_times: int) -> list[Finding]:
    """Build a network and apply it to noise. For an encoder, report the input that it gets."""
    from eegfold.estimators.braindecode.classifiers import FrozenEncoder, build_encoder
    from eegfold.estimators.neural.devices import use_device

    signals = np.random.default_rng(0).standard_normal((2, len(channels), n_times), np.float32)
    try:
        with use_device("cpu"):
            if isinstance(frozen := model.transform_signals, FrozenEncoder):
                frozen.compute_embeddings(signals, channels, sfreq)
                encoder: Any = build_encoder(frozen, channels, sfreq, n_times)
            else:
                estimator = model.build_estimator(BuildContext(sfreq=sfreq, channels=channels))
                encoder = estimator.build_initial_network(signals, 2)[0]
    except InputError as error:
        raise InputError(f"Model '{model.name}': {str(error).rstrip('.')}.", code=error.code) from error
    except Exception as error:  # Each architecture rejects an unsuitable shape in its own way.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"Model '{model.name}' cannot classify windows of {format_count(len(channels), 'channel')} and "
            f"{n_times} samples at {sfreq:g} Hz ({type(error).__name__}: {cause}). Change the window length, "
            "cleaning.sfreq or its parameters; see braindecode's documentation of the class."
        ) from error
    if not model.has_fixed_channels:
        return []
    return [_report_encoder_input(model.name, encoder, channels, n_times / sfreq)]


def _report_encoder_input(name: str, encoder: Any, channels: tuple[str, ...], seconds: float) -> Finding:
    """Describe the rate, unit, duration and channels that ``encoder`` gets. Unused data is a warning."""
    units = {"reve": "z-scored per window and clipped at ±15"}
    is_known = encoder.family in FOUNDATION_MODELS
    unit = units.get(encoder.family, "in units of 100 µV" if is_known else "in µV")
    used_seconds = encoder.n_times / encoder.sfreq
    description = f"the first {used_seconds:g} s of each window, resampled to {encoder.sfreq:g} Hz and {unit}"
    if unused_channels := [channel for channel in channels if channel not in encoder.channels]:
        description += f", without the channels {format_list(unused_channels, 8)}"
    message = f"Model '{name}' gets {description}."
    if not is_known:
        message += " Its checkpoint does not record a unit, so check that it was trained on µV."
    is_lossy = bool(unused_channels) or used_seconds < 0.75 * seconds or not is_known
    details = {"model": name, "description": description, "unused_channels": unused_channels}
    return Finding(
        "settings", "warning" if is_lossy else "info", message, code="encoder_input", details=details
    )
