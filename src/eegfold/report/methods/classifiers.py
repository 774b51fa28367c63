"""The paragraph of the methods text on the classifiers and their inputs."""

from collections.abc import Iterator, Sequence

from eegfold.estimators.braindecode.registry import BRAINDECODE_PREFIX
from eegfold.estimators.registry import MODELS
from eegfold.estimators.regressors import REGRESSORS
from eegfold.estimators.specification import ModelSpec
from eegfold.report.labels import get_registry_name, is_baseline
from eegfold.report.methods.phrases import (
    ModelDescription,
    format_model_names,
    get_model_description,
    get_scored_models,
    join_phrases,
)
from eegfold.report.methods.standard_pipelines import COVARIANCE_MODELS, describe_standard_inputs
from eegfold.report.methods.views import describe_views
from eegfold.report.selection import is_leave_one_out
from eegfold.results.results import Results
from eegfold.utils.text import format_count

_UNREPORTED_PARAMS = {"algorithm", "copy_X", "deterministic", "force_col_wise", "n_jobs", "verbose"}
"""Hyperparameters that eegfold sets to control the computation, and that do not define the model."""
_SELF_ALIGNING_MODELS = ("clisa", "daest")


def describe_classifiers(results: Results) -> Iterator[str]:
    """Yield the sentences on the classifiers that have a score, their training and their calibration."""
    models = get_scored_models(results)
    if not models:
        yield "No model could be fitted."
        return
    baselines = [model for model in models if is_baseline(results, model)]
    if classifiers := [model for model in models if model not in baselines]:
        count = "" if len(classifiers) == 1 else f"{len(classifiers)} classifiers: "
        yield f"We evaluated {count}{join_phrases(_describe_model(results, model) for model in classifiers)}."
    if baselines:
        role = "As a baseline" if len(baselines) == 1 else "As baselines"
        yield f"{role}, we evaluated {join_phrases(_describe_model(results, model) for model in baselines)}."
    yield from _describe_hyperparameter_selection(results, models)
    yield from _describe_inputs(results, models)
    if not results.study.is_regression:
        yield from _describe_class_weights(results, models)
    yield from _describe_calibration(results, models)
    yield from _describe_trial_context(results, models)


def _get_specification(results: Results, model: str) -> ModelSpec | None:
    """Get the registry entry of ``model``, or None for a user's estimator."""
    return (REGRESSORS if results.study.is_regression else MODELS).get(
        get_registry_name(results, model) or ""
    )


def _has_signal_input(results: Results, model: str) -> bool:
    """Return whether ``model`` is fitted on the signals of each window instead of its features."""
    specification = _get_specification(results, model)
    if specification is None:
        return results.record.models[model].input_type == "signals"
    return specification.resolve_input_type(results.study.models).input_type == "signals"


def _get_study_params(results: Results, model: str) -> set[str]:
    """Get the names of the hyperparameters of ``model`` that the study sets or tunes."""
    settings = results.study.models
    return {*settings.params.get(model, {}), *settings.tune.get(model, {})}


def _format_exceptions(results: Results, models: Sequence[str]) -> str:
    """Format ``, except for ...``, or an empty string if there are no ``models``."""
    return f", except for {format_model_names(results, models)}" if models else ""


def _describe_model(results: Results, model: str) -> str:
    """Describe ``model`` with its citation, its hyperparameters and the name that the user gave it."""
    model_record, settings = results.record.models[model], results.study.models
    entry = get_model_description(results, model)
    if entry is None:
        is_braindecode = (model_record.registry_name or "").lower().startswith(BRAINDECODE_PREFIX)
        prefix = (
            ""
            if is_braindecode
            else f"the model “{model_record.registry_name}”: "
            if model_record.registry_name
            else "the estimator "
        )
        entry = ModelDescription(description=prefix + model_record.summary)
        params = {
            name: value.strip("'")
            for name, value in model_record.params.items()
            if model_record.registry_name
        }
    else:
        for name in _get_study_params(results, model) & entry.overrides.keys():
            entry = entry.model_copy(update=entry.overrides[name])
        params = entry.defaults | {
            name: value.strip("'")
            for name, value in model_record.params.items()
            if name not in _UNREPORTED_PARAMS
        }
    params |= {name: str(value) for name, value in settings.params.get(model, {}).items()}
    grid = settings.tune.get(model, {})
    param_phrases = [f"{name} = {value}" for name, value in params.items() if name not in grid]
    param_phrases += [f"{name} tuned over {{{', '.join(map(str, values))}}}" for name, values in grid.items()]

    display_name = "" if model == model_record.registry_name else f"referred to as “{model}”"
    details = "; ".join(filter(None, [entry.citation, ", ".join(param_phrases), display_name]))
    return f"{entry.description} ({details})" if details else entry.description


def _describe_hyperparameter_selection(results: Results, models: list[str]) -> Iterator[str]:
    """Yield the sentences on default hyperparameters, tuning and early stopping."""
    specifications = {model: _get_specification(results, model) for model in models}
    if registered_models := [
        model for model in models if (spec := specifications[model]) and not spec.is_plugin
    ]:
        scope = f" of {format_model_names(results, registered_models)}" if registered_models != models else ""
        yield f"Hyperparameters{scope} that are not stated were left at the defaults of the eegfold toolbox."
    if any(model in results.study.models.tune for model in models):
        criterion = (
            "lowest window-level squared error"
            if results.study.is_regression
            else "highest window-level balanced accuracy"
        )
        yield (
            "Tuning was nested: within each training set, a grid search selected the values with the "
            f"{criterion} in up to 3 inner folds, which were grouped in the same way as the outer folds."
        )
    if any(specification and specification.uses_early_stopping for specification in specifications.values()):
        yield (
            "For early stopping of neural networks, one of up to 5 inner folds of each training set, grouped "
            "in the same way as the outer folds, served as the validation set if there were enough groups."
        )


def _describe_inputs(results: Results, models: list[str]) -> Iterator[str]:
    """Yield the sentences on standardisation and on the models that use signals."""
    if segment_models := [model for model in models if get_registry_name(results, model) == "auto"]:
        yield from describe_views(results.study, _has_signal_input(results, segment_models[0]))
        models = [model for model in models if model not in segment_models]
    signal_models = [model for model in models if _has_signal_input(results, model)]
    if signal_models:
        names = format_model_names(results, signal_models)
        yield f"The input to {names} was the multichannel signal of each window rather than the features."
    for finding in results.findings:
        if finding.code == "encoder_input" and finding.details["model"] in models:
            yield f"The encoder of “{finding.details['model']}” received {finding.details['description']}."
    registry_names = {get_registry_name(results, model) for model in signal_models}
    yield from describe_standard_inputs(results, signal_models)
    if "xdawn" in registry_names:
        yield (
            "For the xDAWN classifier, each window was detrended, low-pass filtered at 30 Hz and scaled to "
            "unit variance."
        )

    feature_models = [model for model in models if model not in signal_models]
    unscaled_models = [
        model
        for model in feature_models
        if (specification := _get_specification(results, model)) and not specification.standardize
    ]
    if unscaled_models != feature_models:
        yield (
            "Features were z-scored with the mean and standard deviation of each training set"
            f"{_format_exceptions(results, unscaled_models)}."
        )


def _describe_class_weights(results: Results, models: list[str]) -> Iterator[str]:
    """Yield the sentences on class weighting, which is always on under leave-one-out protocols."""
    self_weighting_models = [
        model
        for model in models
        if "class_weight" in _get_study_params(results, model) | results.record.models[model].params.keys()
    ]
    exceptions = _format_exceptions(results, self_weighting_models)
    if exceptions:
        exceptions += ", for which the class weights were set explicitly"
    has_leave_one_out = any(is_leave_one_out(results, name) for name in results.scores["protocol"].unique())
    if not (results.study.models.balanced or has_leave_one_out):
        yield f"Classes were not weighted{exceptions}."
        return
    subject = (
        "Classes" if results.study.models.balanced else "In leave-one-out cross-validation only, classes"
    )
    yield f"{subject} were weighted inversely to their frequency in the training set{exceptions}."
    yield "If a classifier did not support sample weights, its predicted class scores were weighted instead."


def _describe_calibration(results: Results, models: list[str]) -> Iterator[str]:
    """Yield the sentences on what the models could use of the test subject's data."""
    calibrations = list(results.scores["calibration"].unique())
    if calibrations == ["none"]:
        yield "No domain adaptation or subject-specific calibration was applied."
        return
    if "none" in calibrations:
        yield "The classifiers were evaluated with and without the following adaptation to the test data."
    if "unlabelled" in calibrations:
        yield (
            "For unsupervised alignment, each session of each subject, including the test data, was "
            "normalised as a whole without using its labels."
        )
        yield from _describe_alignment(results, models, causal=False)
    if "causal" in calibrations:
        yield (
            "For causal alignment, each window was normalised using only the windows of its session up to "
            "that time, without their labels."
        )
        yield from _describe_alignment(results, models, causal=True)
    if "few-shot" in calibrations:
        n_shots = results.study.transfer.shots
        trials = "labelled trial" if n_shots == 1 else format_count(n_shots, "labelled trial")
        if any("block" in task.label_levels for task in results.record.tasks):
            trials += " (or whole blocks, if each block had one label)"
        yield (
            f"For few-shot calibration, we added the first {trials} per class of each held-out subject or "
            "session to the training set, oversampled up to 20-fold, and excluded those data from testing."
        )


def _describe_alignment(results: Results, models: list[str], *, causal: bool) -> Iterator[str]:
    """Yield the sentences on how features, signals and covariance matrices were aligned."""
    scores = results.scores
    aligned_models = set(scores["model"][scores["calibration"] == ("causal" if causal else "unlabelled")])
    models = [model for model in models if model in aligned_models]
    signal_models = [model for model in models if _has_signal_input(results, model)]
    if signal_models != models:
        if causal:
            scaling = "z-scored with their running mean and standard deviation"
        else:
            scaling = "centred on their median, divided by 1.4826 times their median absolute deviation"
        yield f"Features were {scaling} and clipped to ±4."

    registry_names = {model: get_registry_name(results, model) for model in signal_models}
    if set(COVARIANCE_MODELS) & set(registry_names.values()):
        if causal or results.study.transfer.alignment == "euclidean":
            mean = "arithmetic mean (He and Wu, 2020)"
        else:
            mean = "Riemannian mean (Zanini et al., 2018)"
        yield f"Covariance matrices were re-centred at their {mean}."
    unwhitened_names = (*COVARIANCE_MODELS, "fbcca", *_SELF_ALIGNING_MODELS)
    whitened_models = [model for model, name in registry_names.items() if name not in unwhitened_names]
    if whitened_models:
        names = format_model_names(results, whitened_models)
        yield f"The signals for {names} were whitened by Euclidean alignment (He and Wu, 2020)."


def _describe_trial_context(results: Results, models: list[str]) -> Iterator[str]:
    """Yield the sentences on smoothing features and pooling class scores within each trial."""
    settings = results.study.transfer
    has_causal_calibration = (results.scores["calibration"] == "causal").any()
    causal_note = " (using only past windows under causal alignment)" if has_causal_calibration else ""
    signal_models = [model for model in models if _has_signal_input(results, model)]
    if settings.smoothing != "none" and signal_models != models:
        unsmoothed_models = [
            model for model in signal_models if get_registry_name(results, model) not in _SELF_ALIGNING_MODELS
        ]
        yield (
            f"Features were smoothed with a linear dynamical system{causal_note} within each trial"
            f"{_format_exceptions(results, unsmoothed_models)}."
        )
    if settings.pooling == "trial":
        yield f"The class scores of each window were averaged over its whole trial{causal_note}."
    elif settings.pooling == "causal":
        yield "The class scores of each window were averaged with those of the earlier windows of its trial."
