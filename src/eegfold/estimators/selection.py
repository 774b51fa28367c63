"""Resolution of the model names and estimators that a user gives into the models of a run."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from eegfold.config.evaluation import ModelSettings
from eegfold.containers.findings import Finding
from eegfold.estimators.input_types import find_ambiguous_steps, has_signal_step
from eegfold.estimators.registry import (
    DEFAULT_HEADLINE_MODEL,
    DEFAULT_MODELS,
    MODELS,
    normalize_model_name,
)
from eegfold.estimators.regressors import DEFAULT_REGRESSORS, REGRESSORS
from eegfold.estimators.specification import ModelSpec
from eegfold.transfer.signals import align_signals
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_command, format_option
from eegfold.utils.text import format_list

logger = logging.getLogger(__name__)

_MAX_DEFAULT_KNN_WINDOWS = 15_000
_USER_ESTIMATOR_COST = 10


def select_models(
    settings: ModelSettings,
    estimators: Mapping[str, Any],
    *,
    has_signals: bool = True,
    is_regression: bool = False,
) -> list[ModelSpec]:
    """Select the models to fit, and apply and validate the study's hyperparameters.

    Parameters
    ----------
    settings : ModelSettings
        The ``[models]`` section of the study.
    estimators : mapping
        Maps a display name to a user's classifier or to the name of a registered model.
    has_signals : bool
        Whether the source has signals.
    is_regression : bool
        Whether to select regressors, and not classifiers.

    Returns
    -------
    list of ModelSpec

    Raises
    ------
    InputError
        If a name, estimator or hyperparameter is invalid, or a requested model needs missing signals.
    """
    available_models = MODELS | _find_external_models(settings, estimators)
    available_models |= {name: _make_user_model(name, value) for name, value in estimators.items()}
    names = settings.names or DEFAULT_MODELS
    if is_regression:
        available_models |= {name: _find_regressor(model) for name, model in available_models.items()}
        names = settings.names or DEFAULT_REGRESSORS
    names = tuple(name if name in available_models else normalize_model_name(name) for name in names)
    headline_name = get_headline_model_name(settings, available_models)
    headline_names = [headline_name] if headline_name else []
    if not settings.names:
        # A model that the study configures would otherwise have its settings ignored.
        names = (*headline_names, *names, *settings.params, *settings.tune)
    per_protocol_names = [name for group in settings.by_protocol.values() for name in group]
    for name in (*names, *settings.params, *settings.tune, *per_protocol_names, *headline_names):
        if name not in available_models and name != "all":
            error = make_unknown_name_error(
                "model", name, dict.fromkeys([*MODELS.list_names(), *estimators, "all"])
            )
            raise InputError(
                f"{error} Or name a network as braindecode:CLASS. To use your own estimator, pass it in "
                "models= from Python, or install the package that registers it."
            )
    if any(name == "all" or available_models[name].is_baseline for name in headline_names):
        raise InputError(
            f"models.headline is '{settings.headline}', but must be one model that is not a baseline."
        )
    if "all" in names:
        applicable_names = [
            name
            for name, model in (REGRESSORS if is_regression else MODELS).items()
            if _is_applicable(model, has_signals)
        ]
        names = (*applicable_names, *(name for name in names if name != "all"))

    models = []
    for name in dict.fromkeys(names):
        model = available_models[name].resolve_input_type(settings)
        _check_target_type(model, is_regression)
        if model.input_type == "signals" and not has_signals:
            raise InputError(
                f"Model '{name}' works on signals, but this source has only features. "
                "Remove it from the models."
            )
        params = settings.params.get(name, {})
        model.validate_params(params)
        for param_name, values in settings.tune.get(name, {}).items():
            for value in values:
                model.validate_params({param_name: value})
        models.append(model.override_params(params))
    return models


def drop_quadratic_defaults(
    models: list[ModelSpec], settings: ModelSettings, n_windows: int
) -> tuple[list[ModelSpec], list[Finding]]:
    """Omit ``knn``, whose time is quadratic in ``n_windows``, from a large run that did not request it.

    Returns
    -------
    models : list of ModelSpec
    findings : list of Finding
        One if it was omitted.
    """
    requested_names = {*settings.params, *settings.tune, (settings.headline or "").lower()}
    if settings.names or "knn" in requested_names or n_windows <= _MAX_DEFAULT_KNN_WINDOWS:
        return models, []
    message = (
        f"The default comparison knn is omitted above {_MAX_DEFAULT_KNN_WINDOWS:,} windows, because its time "
        f"grows with their square. To run it, name it in {format_option('models')}."
    )
    finding = Finding("model", "info", message, code="default_model_omitted")
    return [model for model in models if model.name != "knn"], [finding]


def get_headline_model_name(settings: ModelSettings, model_names: Collection[str]) -> str | None:
    """Return the name of the model that is fixed in advance as the headline's.

    Parameters
    ----------
    settings : ModelSettings
    model_names : collection of str
        Names that are matched exactly. Any other name is converted to lower case.

    Returns
    -------
    str or None
        None if models are named and ``models.headline`` is not set.
    """
    name = settings.headline or (None if settings.names else DEFAULT_HEADLINE_MODEL)
    return name if name is None or name in model_names else normalize_model_name(name)


def validate_estimators(estimators: Mapping[str, Any]) -> None:
    """Check a user's ``models=`` mapping. This needs no data, so call it before reading any.

    Parameters
    ----------
    estimators : mapping
        Maps a display name to a classifier or to the name of a registered model.

    Raises
    ------
    InputError
        If a key is the name of another registered model, or a value is neither a registered name nor a
        scikit-learn classifier.
    """
    for name, value in estimators.items():
        _make_user_model(name, value)


def inherit_alias_settings(settings: ModelSettings, estimators: Mapping[str, Any]) -> ModelSettings:
    """Apply the settings of a registered model to its aliases, so that renaming it keeps a preset's values.

    Parameters
    ----------
    settings : ModelSettings
        The ``[models]`` section of the study.
    estimators : mapping
        An entry with a string value, such as ``{"mine": "lda"}``, defines an alias.

    Returns
    -------
    ModelSettings
        With ``params``, ``tune`` and ``by_protocol`` extended. An alias's own values take precedence.
    """
    aliases = {
        name: normalize_model_name(value) for name, value in estimators.items() if isinstance(value, str)
    }
    if not aliases:
        return settings
    params, tune, by_protocol = dict(settings.params), dict(settings.tune), dict(settings.by_protocol)
    for alias, registry_name in aliases.items():
        if registry_name in settings.params:
            params[alias] = settings.params[registry_name] | settings.params.get(alias, {})
        if registry_name in settings.tune:
            tune[alias] = settings.tune[registry_name] | settings.tune.get(alias, {})
        for protocol, names in by_protocol.items():
            if registry_name in names and alias not in names:
                by_protocol[protocol] = (*names, alias)
    return settings.model_copy(update={"params": params, "tune": tune, "by_protocol": by_protocol})


def _find_regressor(model: ModelSpec) -> ModelSpec:
    """Return the regressor of a registered model's family under its name, or ``model`` if there is none."""
    regressor = REGRESSORS.get(model.registry_name or "")
    return model if regressor is None else replace(regressor, name=model.name)


def _check_target_type(model: ModelSpec, is_regression: bool) -> None:
    """Raise InputError unless ``model`` predicts the run's type of target."""
    if is_regression and not model.is_regressor:
        raise InputError(
            f"Model '{model.name}' only classifies, and {format_option('target')} needs a regressor. Choose "
            f"from: {format_list(REGRESSORS, 20)}; or pass a scikit-learn regressor in models= from Python.",
            code="not_a_regressor",
        )
    if model.is_regressor and not is_regression:
        raise InputError(
            f"Model '{model.name}' is not a classifier: {type(model.estimator).__name__} is a regressor. Use "
            f"a classifier, or name a continuous column with {format_option('target')}.",
            code="not_a_classifier",
        )


def _find_external_models(settings: ModelSettings, estimators: Mapping[str, Any]) -> dict[str, ModelSpec]:
    """Look up the plugins and braindecode models that the settings name. No other plugin is imported."""
    names = [*(settings.names or ()), settings.headline, *settings.params, *settings.tune]
    registry_names = [normalize_model_name(name) for name in names if name and name not in estimators]
    return {name: MODELS[name] for name in registry_names if name != "all" and name in MODELS}


def _is_applicable(model: ModelSpec, has_signals: bool) -> bool:
    """Return whether the model's optional dependency is installed and the source has its input."""
    try:
        model.validate_params({})
    except InputError:
        logger.debug("Model '%s' is not available.", model.name, exc_info=True)
        return False
    return has_signals or model.input_type != "signals"


def _make_user_model(name: str, value: Any) -> ModelSpec:
    """Make the specification of one entry of a user's ``models=`` mapping."""
    is_alias = isinstance(value, str)
    if name in MODELS and not (is_alias and normalize_model_name(value) == name):
        raise InputError(f"eegfold has a model called '{name}'. Give your estimator another name.")
    if is_alias:
        if normalize_model_name(value) not in MODELS:
            raise make_unknown_name_error("model", value, MODELS.list_names())
        return replace(MODELS[normalize_model_name(value)], name=name)

    check_estimator_type(name, value)
    is_regressor = get_estimator_type(value) == "regressor"
    summary = " ".join(repr(value).split())
    if has_signal_step(value):
        return ModelSpec(
            name,
            f"{summary} on the cleaned signals",
            value,
            input_type="signals",
            transform_signals=align_signals,
            relative_cost=_USER_ESTIMATOR_COST,
            is_regressor=is_regressor,
        )
    for step in find_ambiguous_steps(value):
        if hasattr(step, "transform") and not hasattr(step, "predict"):
            raise InputError(
                f"Model '{name}' starts with {type(step).__name__}, which could take signals or features. "
                "Declare its input with eegfold.register_model('my-model', estimator, input_type='signals') "
                "or input_type='features', and then pass that name in models=.",
                code="undeclared_input",
            )
    return ModelSpec(name, summary, value, relative_cost=_USER_ESTIMATOR_COST, is_regressor=is_regressor)


def check_estimator_type(name: str, estimator: Any) -> None:
    """Raise InputError unless ``estimator`` is an instance of a scikit-learn classifier or regressor."""
    has_methods = all(hasattr(estimator, method) for method in ("fit", "predict", "get_params"))
    if isinstance(estimator, type) or not has_methods:
        raise InputError(
            f"Model '{name}' must be a name from {format_command('list')} "
            "or a scikit-learn classifier object.",
            code="not_a_classifier",
        )
    estimator_type = get_estimator_type(estimator)
    if estimator_type in ("classifier", "regressor"):
        return
    if estimator_type is None:
        cause = "declares no estimator type. If it predicts class labels, derive it from ClassifierMixin"
    else:
        cause = f"is a {estimator_type.replace('_', ' ')}. Use a classifier, since the targets are classes"
    raise InputError(
        f"Model '{name}' is not a classifier: {type(estimator).__name__} {cause}.", code="not_a_classifier"
    )


def get_estimator_type(estimator: Any) -> str | None:
    """Return the ``estimator_type`` tag. Pipelines and searches report that of their final estimator."""
    from sklearn.base import ClassifierMixin, RegressorMixin

    # The tag is lost if ClassifierMixin follows BaseEstimator among the base classes, a common mistake.
    if isinstance(estimator, ClassifierMixin):
        return "classifier"
    if isinstance(estimator, RegressorMixin):
        return "regressor"
    try:
        return estimator.__sklearn_tags__().estimator_type
    except AttributeError:
        logger.debug("%s has no scikit-learn tags.", type(estimator).__name__, exc_info=True)
        return None
