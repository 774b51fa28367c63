"""``register_feature``, ``register_model`` and ``register_network``: a user's own methods, by name."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from eegfold.utils.errors import InputError, make_unknown_name_error

type InputType = Literal["features", "signals"]

_NETWORK_COSTS = {"features": 10, "signals": 45}


def register_feature(
    name: str,
    function: Callable[..., Any] | None = None,
    *,
    measures: Sequence[str] | None = None,
    per_channel: bool = True,
    time_locked: bool = False,
    summary: str | None = None,
) -> Any:
    """Register a function of one window's signals as a feature set, for ``features=``.

    Parameters
    ----------
    name : str
        Lower-case letters, digits and hyphens. Registering a name again replaces it.
    function : callable, optional
        Called as ``function(window, sfreq)``, with the cleaned samples of shape (n_channels, n_times) in µV
        and their rate in Hz. If it has the parameter ``channels``, that receives the channel names. It
        returns an array of shape (n_channels,) or (n_channels, n_measures). Omit it to get a decorator.
    measures : sequence of str, optional
        The names of the measures. By default, they are numbered.
    per_channel : bool, default=True
        If False, ``function`` returns any fixed number of values, which belong to no single channel.
    time_locked : bool, default=False
        Whether the values are meaningful only at a fixed latency after an event, so that ``live`` needs
        markers.
    summary : str, optional
        One line for ``eegfold list``. By default, the first line of the function's docstring.

    Returns
    -------
    callable
        ``function`` unchanged, or the decorator.

    Examples
    --------
    >>> @register_feature("line-length")
    ... def compute_line_length(window, sfreq):
    ...     return abs(window[:, 1:] - window[:, :-1]).mean(axis=1)
    """
    if function is None:
        _check_decorator_name(name, "register_feature")
        options: dict[str, Any] = {
            "measures": measures,
            "per_channel": per_channel,
            "time_locked": time_locked,
        }
        return partial(register_feature, name, summary=summary, **options)
    from eegfold.features.function import FeatureFunction
    from eegfold.features.registry import FEATURE_SETS, FeatureSet

    try:
        signature = inspect.signature(function)
        signature.bind(None, None, **dict.fromkeys(signature.parameters.keys() & {"channels"}))
    except (TypeError, ValueError) as error:
        raise InputError(f"The feature function '{name}' must take (window, sfreq): {error}.") from error
    if isinstance(measures, str):
        measures = [measures]
    plugin = FeatureFunction(name, function, tuple(map(str, measures)) if measures else None, per_channel)
    feature_set = FeatureSet(
        summary=summary or _get_summary(function, "a user's feature function"),
        compute_features=plugin.compute_features,
        requirement=None,
        get_measure_names=plugin.get_measure_names,
        get_channel_names=plugin.get_channel_names,
        is_time_locked=time_locked,
        plugin=plugin,
    )
    FEATURE_SETS.add_plugin(name, feature_set)
    return function


def register_model(
    name: str,
    estimator: Any,
    *,
    input_type: InputType,
    standardize: bool = True,
    time_locked: bool = False,
    summary: str | None = None,
) -> None:
    """Register a scikit-learn classifier, regressor or pipeline, for ``models=``.

    Parameters
    ----------
    name : str
        Lower-case letters, digits and hyphens. Registering a name again replaces it.
    estimator : estimator
        It is cloned for each fit.
    input_type : {"features", "signals"}
        Whether it takes an array of shape (n_windows, n_features), or the cleaned samples of shape
        (n_windows, n_channels, n_times) in µV.
    standardize : bool, default=True
        Whether features are z-scored by the training windows. Signals never are.
    time_locked : bool, default=False
        Whether it needs windows at a fixed latency after an event, so that ``live`` needs markers.
    summary : str, optional
        One line for ``eegfold list`` and the methods text. By default, the estimator's ``repr``.
    """
    from sklearn.base import clone

    from eegfold.estimators.selection import check_estimator_type, get_estimator_type

    check_estimator_type(name, estimator)
    # A function's address differs between processes, and would change the cache key.
    summary = summary or re.sub(r" at 0x\w*", "", " ".join(repr(estimator).split()))
    is_regressor = get_estimator_type(estimator) == "regressor"
    tags = {"standardize": standardize, "is_time_locked": time_locked, "is_regressor": is_regressor}
    _add_model(name, summary, clone(estimator), input_type, relative_cost=10, **tags)


def register_network(
    name: str,
    factory: Callable[..., Any] | None = None,
    *,
    input_type: InputType,
    time_locked: bool = False,
    summary: str | None = None,
    **params: Any,
) -> Any:
    """Register a PyTorch network, which eegfold trains with grouped early stopping, for ``models=``.

    Parameters
    ----------
    name : str
        Lower-case letters, digits and hyphens. Registering a name again replaces it.
    factory : callable, optional
        A subclass of ``torch.nn.Module``, or a function that returns a module, whose output is logits of
        shape (n_windows, n_classes). It receives the arguments that it declares among ``n_classes`` and
        either ``n_features``, or ``n_channels``, ``n_times``, ``sfreq`` and ``channels``. Its other
        parameters are hyperparameters. Omit it to get a decorator.
    input_type : {"features", "signals"}
        Whether it takes z-scored features of shape (n_windows, n_features), or signals of shape (n_windows,
        n_channels, n_times) that are scaled per channel by the training windows.
    time_locked : bool, default=False
        Whether it needs windows at a fixed latency after an event, so that ``live`` needs markers.
    summary : str, optional
        One line for ``eegfold list`` and the methods text. By default, the first line of the docstring.
    **params
        Defaults for the hyperparameters of ``factory`` and of training, such as ``max_epochs``.

    Returns
    -------
    callable
        ``factory`` unchanged, or the decorator.
    """
    _check_input_type(input_type)
    if factory is None:
        _check_decorator_name(name, "register_network")
        options: dict[str, Any] = {"input_type": input_type, "time_locked": time_locked, "summary": summary}
        return partial(register_network, name, **options, **params)
    from eegfold.estimators.neural import external
    from eegfold.estimators.neural.registry import get_external_network_params

    data_names = external.FACTORY_ARGUMENTS[input_type]
    if not callable(factory) or (hasattr(factory, "state_dict") and not isinstance(factory, type)):
        raise InputError(
            f"The network '{name}' must be a class or a function that builds a module, since each fit needs "
            f"a new one. It may take the arguments {', '.join(data_names)}."
        )
    for parameter in inspect.signature(factory).parameters.values():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_supplied = parameter.name in (*data_names, *params)
        if parameter.default is parameter.empty and not (is_variadic or is_supplied):
            raise InputError(
                f"The network '{name}' requires the argument '{parameter.name}'. Give it a default, or "
                f"rename it: on {input_type}, eegfold passes {', '.join(data_names)}."
            )
    is_signals = input_type == "signals"
    classifier_class = external.SignalModuleClassifier if is_signals else external.FeatureModuleClassifier
    _add_model(
        name,
        summary or _get_summary(factory, "a user's PyTorch network"),
        classifier_class(factory=factory),
        input_type,
        params=params,
        get_adaptive_params=partial(get_external_network_params, is_signals=is_signals),
        uses_early_stopping=True,
        optional_dependency=("torch", "deep"),
        relative_cost=_NETWORK_COSTS[input_type],
        is_time_locked=time_locked,
    )
    return factory


def _add_model(name: str, summary: str, estimator: Any, input_type: InputType, **tags: Any) -> None:
    """Add a ``ModelSpec`` with these fields to the registry."""
    from eegfold.estimators.registry import MODELS
    from eegfold.estimators.specification import ModelSpec
    from eegfold.transfer.signals import align_signals

    _check_input_type(input_type)
    model = ModelSpec(
        name,
        summary,
        estimator,
        registry_name=name,
        input_type=input_type,
        transform_signals=align_signals if input_type == "signals" else None,
        is_plugin=True,
        **tags,
    )
    MODELS.add_plugin(name, model)


def _check_input_type(input_type: str) -> None:
    if input_type not in ("features", "signals"):
        raise make_unknown_name_error("input_type", str(input_type), ("features", "signals"))


def _check_decorator_name(name: object, function_name: str) -> None:
    """Refuse a decorator without parentheses, which would register nothing."""
    if not isinstance(name, str):
        raise InputError(f"The first argument of {function_name} must be the name, as in 'my-method'.")


def _get_summary(function: Any, default: str) -> str:
    """Return the first line of a function's or class's own docstring."""
    docstring = None if isinstance(function, partial) else function.__doc__
    return (docstring or default).strip().partition("\n")[0].rstrip(".")
