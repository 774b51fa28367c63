"""The specification of a model: its estimator, default hyperparameters and capabilities."""

import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from importlib import import_module
from typing import Any, Literal

import numpy as np
import pandas as pd

from eegfold.config.evaluation import ModelSettings
from eegfold.config.study import Study
from eegfold.containers.windows import Windows
from eegfold.estimators.resources import ResourceFunction
from eegfold.model_selection.protocols import Protocol
from eegfold.transfer.state import StreamingState
from eegfold.utils.code_digests import compute_object_digest
from eegfold.utils.errors import InputError, make_unknown_name_error, require_extra

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class BuildContext:
    """The facts about a fit from which a model may derive hyperparameters.

    Attributes
    ----------
    seed : int
        The value of every ``random_state`` that is not set otherwise.
    n_train, n_classes : int
        The numbers of training windows and of classes among them.
    n_target_groups : int
        For regression, the number of training groups, such as subjects, that each carry one value.
    class_names : tuple of str
        The names of those classes, in the order of their codes.
    columns : DataFrame or None
        The name, channel, band and kind of each feature.
    sfreq : float or None
        The sampling rate of the signals, in Hz.
    channels : tuple of str
        The channel names of the signals.
    device : str
        The value of ``compute.device``.
    calibration : str
        The calibration under which the model is evaluated.
    """

    seed: int = 0
    n_train: int = 1
    n_classes: int = 2
    n_target_groups: int = 1
    class_names: tuple[str, ...] = ()
    columns: pd.DataFrame | None = None
    sfreq: float | None = None
    channels: tuple[str, ...] = ()
    device: str = "cpu"
    calibration: str = "none"


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A scikit-learn classifier, with the information needed to build, fit and schedule it.

    Attributes
    ----------
    name : str
        The display name, used in results and as the key of ``models.params`` and ``models.tune``.
    summary : str
        A one-line description.
    estimator : str or estimator
        ``"module:Class"``, imported on first use, or a user's unfitted estimator.
    registry_name : str or None
        The key in ``MODELS``, or None for a user's estimator. Behaviour that depends on which model this
        is must use it and not ``name``. If ``estimator`` is a string, it defaults to ``name``.
    params : mapping
        Hyperparameters that differ from the estimator's defaults.
    get_adaptive_params : callable or None
        Returns the hyperparameters that depend on a ``BuildContext``. ``params`` take precedence.
    get_param_limits : callable or None
        Returns upper limits that a ``BuildContext`` imposes on integer hyperparameters, ``params`` included.
    input_type : {"features", "signals"}
        The array of ``Windows`` that the estimator receives.
    transform_signals : callable or None
        An unsupervised transform ``(windows, study, calibration, state) -> windows`` that all fits share.
    resolve_settings : callable or None
        Fills in what depends on a task's classes or windows: ``(study, model, windows) -> (study, model)``.
        It must not use which window has which label. It raises ``InputError`` if the model does not apply.
    prefers_whole_trials : bool
        Whether naming the model makes each trial one window by default.
    is_time_locked : bool
        Whether the model needs windows at a fixed latency after an event.
    standardize : bool
        Whether features are z-scored first. scikit-learn's trees need this, as they ignore tiny ranges.
    uses_early_stopping : bool
        Whether ``fit`` takes ``validation``: a ``Split`` of the training windows, or None if there is none.
    get_fit_batch_size : callable or None
        Returns how many fits to pass at once to the estimator's static method
        ``fit_batch(estimators, [(X, y, fit_params), ...])``.
    has_fast_permutations : bool
        Whether the estimator has the method ``predict_permutations``, as ``ShrinkageLDA`` does. If so, a
        headline from this model always has a permutation test.
    uses_metadata : bool
        Whether ``fit`` and ``predict_proba`` take ``metadata``, the identities and times of the windows.
    required_identities : tuple of str
        The identities without which the model cannot be fitted.
    optional_dependency : (str, str) or None
        The optional module that the estimator imports, and the extra that installs it.
    relative_cost : float
        Approximate CPU seconds per ten million training values with nine classes. It orders the fits and
        estimates the duration of a run.
    estimate_resources : callable or None
        Returns a ``ResourceEstimate`` from ``(params, n_train, n_classes)``.
    gram_bytes : float
        The bytes that a fit needs per entry of a square matrix of size ``min(n_train, n_features)``.
    is_numpy_only : bool
        Whether a model of signals is known not to import PyTorch.
    uses_torch_on_gpu : bool
        Whether the estimator needs PyTorch if, and only if, a GPU is requested.
    uses_segments : bool
        Whether the estimator receives the views of ``Windows.segments``, which are computed from the array
        that ``input_type`` names, and its ``fit`` takes ``design``.
    is_regressor : bool
        Whether the estimator predicts a continuous target, and not classes.
    is_plugin : bool
        Whether a user or another package registered the model.
    checkpoint : Checkpoint or None
        The pretrained weights that the model starts from.
    has_fixed_channels : bool
        Whether the model may be unable to take a subset of the channels, or signals other than the EEG.
    is_baseline : bool
        Whether the model is a baseline, which is the headline only if no other model has a score.
    """

    name: str
    summary: str
    estimator: Any
    _: KW_ONLY
    registry_name: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    get_adaptive_params: Callable[[BuildContext], dict[str, Any]] | None = None
    get_param_limits: Callable[[BuildContext], dict[str, int]] | None = None
    input_type: Literal["features", "signals"] = "features"
    transform_signals: Callable[[Windows, Study, str, StreamingState | None], Windows] | None = None
    resolve_settings: Callable[[Study, ModelSpec, Windows], tuple[Study, ModelSpec]] | None = None
    prefers_whole_trials: bool = False
    is_time_locked: bool = False
    standardize: bool = True
    uses_early_stopping: bool = False
    get_fit_batch_size: Callable[[BuildContext], int] | None = None
    has_fast_permutations: bool = False
    uses_metadata: bool = False
    required_identities: tuple[str, ...] = ()
    optional_dependency: tuple[str, str] | None = None
    relative_cost: float = 1.0
    estimate_resources: ResourceFunction | None = None
    gram_bytes: float = 0.0
    is_numpy_only: bool = False
    uses_torch_on_gpu: bool = False
    is_regressor: bool = False
    uses_segments: bool = False
    is_plugin: bool = False
    checkpoint: Any = None
    has_fixed_channels: bool = False
    is_baseline: bool = False

    def __post_init__(self) -> None:
        if self.registry_name is None and isinstance(self.estimator, str):
            object.__setattr__(self, "registry_name", self.name)

    @property
    def imports_torch(self) -> bool:
        """Whether fitting may import PyTorch, as pyRiemann does wherever it is installed.

        Such models run in other processes than the boosters: two OpenMP runtimes crash a process on macOS.
        """
        return (
            self.input_type == "signals" and not (self.uses_segments or self.is_numpy_only)
        ) or self.optional_dependency is not None

    def resolve_input_type(self, settings: ModelSettings) -> ModelSpec:
        """Return the model with the input that ``models.auto_input`` selects, if it can take either."""
        return replace(self, input_type=settings.auto_input or "features") if self.uses_segments else self

    def compute_external_digest(self) -> str:
        """Compute the digest of the code and the weights that the model uses and eegfold does not contain."""
        if self.checkpoint:
            return self.checkpoint.compute_digest()
        if not self.is_plugin:
            return ""
        tags = self.input_type, self.standardize, self.is_time_locked, self.summary
        return compute_object_digest((self.estimator, self.params, tags))

    def requires_torch(self, device: str) -> bool:
        """Return whether the model computes with PyTorch when ``compute.device`` is ``device``."""
        is_gpu = device not in ("auto", "cpu")
        return self.optional_dependency is not None or (self.uses_torch_on_gpu and is_gpu)

    def supports_protocol(self, protocol: Protocol) -> bool:
        """Return False if the model compares subjects and ``protocol`` fits one model per subject."""
        return not (protocol.per_subject and "subject" in self.required_identities)

    def override_params(self, params: Mapping[str, Any]) -> ModelSpec:
        """Return a copy in which ``params`` are added to, and take precedence over, the hyperparameters."""
        return replace(self, params={**self.params, **params})

    def build_estimator(self, context: BuildContext) -> Any:
        """Build a new, unfitted estimator for ``context``, seeded with ``context.seed``."""
        if isinstance(self.estimator, str):
            estimator_class, seed_params = _import_estimator_class(self.estimator)
            estimator = estimator_class()
        else:
            from sklearn.base import clone

            estimator = clone(self.estimator)
            seed_params = _find_unset_seed_params(estimator)

        params: dict[str, Any] = dict.fromkeys(seed_params, context.seed)
        if self.get_adaptive_params:
            params |= self.get_adaptive_params(context)
        for name, value in self.params.items():
            # TOML has no null value, so the string "none" represents None.
            params[name] = None if str(value).lower() == "none" else value
        estimator.set_params(**params)

        if self.get_param_limits:
            for name, limit in self.get_param_limits(context).items():
                value = getattr(estimator, name)
                if isinstance(value, int) and value > limit:
                    estimator.set_params(**{name: limit})
        return estimator

    def validate_params(self, params: Mapping[str, Any]) -> None:
        """Check, before any data is processed, that the model can be built with ``params``.

        Raises
        ------
        InputError
            If the optional dependency is missing, or a hyperparameter is unknown or invalid.
        """
        if self.optional_dependency:
            require_extra(*self.optional_dependency, needed_for=f"Model '{self.name}'")
        if not params:
            return
        estimator = self.build_estimator(BuildContext())
        is_external = hasattr(estimator, "list_param_names")
        known_params = estimator.list_param_names(params) if is_external else list(estimator.get_params())
        if unknown_names := sorted(params.keys() - set(known_params)):
            raise make_unknown_name_error(f"parameter of {self.name}", unknown_names[0], known_params)
        estimator = self.override_params(params).build_estimator(BuildContext())
        try:
            _check_hyperparameter_values(estimator)
        except ValueError as error:
            raise InputError(f"Model '{self.name}': {error}", code="invalid_hyperparameter") from error


def _check_hyperparameter_values(estimator: Any) -> None:
    """Raise ValueError if an estimator of eegfold or scikit-learn has an invalid hyperparameter."""
    if hasattr(estimator, "hyperparameter_rules"):
        from eegfold.estimators.validation import validate_hyperparameters

        validate_hyperparameters(estimator)
    elif type(estimator).__module__.startswith("sklearn."):
        # scikit-learn has no public function for this, but `fit` validates hyperparameters before data.
        # Only its error for an invalid hyperparameter is both a ValueError and a TypeError.
        try:
            with warnings.catch_warnings(action="ignore"):
                estimator.fit(np.empty((0, 0)), np.empty(0))
        except Exception as error:
            if isinstance(error, ValueError) and isinstance(error, TypeError):
                raise
            logger.debug("%r accepted its hyperparameters and rejected empty data.", estimator, exc_info=True)


@cache
def _import_estimator_class(path: str) -> tuple[type, list[str]]:
    """Import ``"module:Class"`` and list its seeds. Cached: ``get_params`` takes as long as a small fit."""
    module_name, _, class_name = path.partition(":")
    estimator_class = getattr(import_module(module_name), class_name)
    return estimator_class, _find_unset_seed_params(estimator_class())


def _find_unset_seed_params(estimator: Any) -> list[str]:
    """List the ``random_state`` parameters, nested ones included, that are None."""
    params = estimator.get_params()
    return [name for name, value in params.items() if name.endswith("random_state") and value is None]
