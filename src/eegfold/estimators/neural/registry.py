"""Specifications of the neural models. Importing this module imports neither PyTorch nor scikit-learn."""

from functools import partial
from typing import Any

from eegfold.estimators.neural.feature_grid import make_channel_grid
from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.transfer.signals import align_signals

_STEPS_PER_EPOCH = 32
_MIN_BATCH_SIZE = 16
_MAX_ROWS_PER_STEP = {"cpu": 2_400, "gpu": 64_000}
"""Training rows in one optimiser step, summed over the networks of a stack."""
_MAX_VALUES_PER_STACK = {"cpu": 2**25, "gpu": 2**27}
"""float32 values in the training data and the weights of a stack."""
_WEIGHTS_PER_FEATURE = 200
"""An estimate that includes gradients, Adam's moments and the copy of the best weights."""


def _get_feature_params(context: BuildContext, max_batch_size: int = 512) -> dict[str, Any]:
    """Return the device and a batch size that is proportional to the number of training rows.

    A fixed batch size would give small studies too few optimiser steps, and make large studies slow.
    """
    batch_size = min(max(context.n_train // _STEPS_PER_EPOCH, _MIN_BATCH_SIZE), max_batch_size)
    return {"device": context.device, "batch_size": batch_size}


def _get_grid_params(context: BuildContext) -> dict[str, Any]:
    """Return the feature parameters and the channel-by-band layout of the feature columns."""
    layout = None if context.columns is None else make_channel_grid(context.columns)
    return _get_feature_params(context) | {"layout": layout}


def _get_signal_params(context: BuildContext, max_batch_size: int = 64) -> dict[str, Any]:
    """Return the device, the batch size and, if it is known, the sampling rate."""
    params = _get_feature_params(context, max_batch_size)
    if context.sfreq:
        params["sfreq"] = context.sfreq
    return params


def _get_contrastive_params(context: BuildContext, max_batch_size: int) -> dict[str, Any]:
    """Return the signal parameters and the calibration, which normalises the encoder's features."""
    return _get_signal_params(context, max_batch_size) | {"calibration": context.calibration}


def get_external_network_params(context: BuildContext, is_signals: bool) -> dict[str, Any]:
    """Return the adaptive parameters of an ``ExternalNetworkClassifier``."""
    if not is_signals:
        return _get_feature_params(context)
    return _get_signal_params(context) | {"channels": context.channels}


def _compute_stack_size(context: BuildContext) -> int:
    """Return how many networks to train at once: enough to amortise a step's overhead, if memory allows."""
    device_type = "cpu" if context.device in ("auto", "cpu") else "gpu"
    n_features = 1 if context.columns is None else len(context.columns)
    n_values_per_network = (context.n_train + _WEIGHTS_PER_FEATURE) * n_features
    limit_by_rows = _MAX_ROWS_PER_STEP[device_type] // _get_feature_params(context)["batch_size"]
    limit_by_memory = _MAX_VALUES_PER_STACK[device_type] // n_values_per_network
    return max(min(limit_by_rows, limit_by_memory), 1)


_make_neural_spec = partial(ModelSpec, optional_dependency=("torch", "deep"), uses_early_stopping=True)
_make_contrastive_spec = partial(
    _make_neural_spec,
    input_type="signals",
    uses_metadata=True,
    required_identities=("subject", "trial", "stimulus"),
)

NEURAL_MODELS: tuple[ModelSpec, ...] = (
    _make_neural_spec(
        "dnn",
        "dense network with two hidden layers",
        "eegfold.estimators.neural.classifiers:DNNClassifier",
        get_adaptive_params=_get_feature_params,
        get_fit_batch_size=_compute_stack_size,
        relative_cost=2,
    ),
    _make_neural_spec(
        "cnn",
        "convolutional network over channels × bands",
        "eegfold.estimators.neural.classifiers:CNNClassifier",
        get_adaptive_params=_get_grid_params,
        get_fit_batch_size=_compute_stack_size,
        relative_cost=4,
    ),
    _make_neural_spec(
        "lstm",
        "recurrent network over channels × bands",
        "eegfold.estimators.neural.classifiers:LSTMClassifier",
        get_adaptive_params=_get_grid_params,
        relative_cost=25,
    ),
    _make_neural_spec(
        "eegnet",
        "EEGNet, a compact convolutional network on signals",
        "eegfold.estimators.neural.classifiers:EEGNetClassifier",
        get_adaptive_params=_get_signal_params,
        input_type="signals",
        transform_signals=align_signals,
        relative_cost=45,
    ),
    _make_contrastive_spec(
        "clisa",
        "CLISA, contrastive learning across subjects who saw the same stimuli",
        "eegfold.estimators.neural.contrastive:CLISAClassifier",
        get_adaptive_params=partial(_get_contrastive_params, max_batch_size=270),
        relative_cost=120,
    ),
    _make_contrastive_spec(
        "daest",
        "DAEST, contrastive learning with attention over time",
        "eegfold.estimators.neural.contrastive:DAESTClassifier",
        get_adaptive_params=partial(_get_contrastive_params, max_batch_size=256),
        relative_cost=300,
    ),
)
