"""Networks trained as one stack, compared with the same networks trained separately and by plain PyTorch."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from eegfold.containers.split import Split
from eegfold.estimators.neural import base
from eegfold.estimators.neural.classifiers import CNNClassifier, DNNClassifier
from eegfold.estimators.neural.devices import use_device
from eegfold.estimators.neural.training_data import TrainingData
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext
from eegfold.estimators.validation import validate_training_data

torch = pytest.importorskip("torch")

from eegfold.estimators.neural import stack_training  # noqa: E402
from eegfold.estimators.neural.network_stack import (  # noqa: E402
    NetworkStack,
    StackedBatch,
    arrange_inputs,
    flatten_parameters,
)
from eegfold.estimators.neural.stack_loader import StackLoader  # noqa: E402
from eegfold.estimators.neural.training import TrainingSchedule  # noqa: E402

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
parametrize_classes = pytest.mark.parametrize("estimator_class", [DNNClassifier, CNNClassifier])


def make_fit_arguments(n_samples, seed, n_classes=3, validation_fraction=0.2):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_samples) % n_classes
    X = rng.normal(size=(n_samples, 11)).astype(np.float32)
    X[np.arange(n_samples), y] += seed % 3
    n_validation = round(n_samples * validation_fraction)
    validation = Split(np.arange(n_validation, n_samples), np.arange(n_validation)) if n_validation else None
    return X, y, {"sample_weight": rng.uniform(0.5, 2, n_samples), "validation": validation}


def make_heterogeneous_fits(estimator_class):
    """Return estimators and fit arguments that differ in size, classes, validation and hyperparameters."""
    sample_counts = [150, 90, 150, 231, 7, 120, 100, 100]
    fit_arguments = [make_fit_arguments(n_samples, seed) for seed, n_samples in enumerate(sample_counts)]
    fit_arguments += [
        make_fit_arguments(140, seed=8, n_classes=2),
        make_fit_arguments(130, seed=9, validation_fraction=0),
        make_fit_arguments(200, seed=10, validation_fraction=0.6),
    ]
    prototype = estimator_class(
        hidden=[9, 5], learning_rate=0.02, max_epochs=12, patience=2, random_state=0, device="cpu"
    )
    estimators = [clone(prototype).set_params(batch_size=20 + index) for index in range(len(fit_arguments))]
    estimators[5].set_params(random_state=1)
    estimators[6].set_params(learning_rate=0.01)
    estimators[7].set_params(batch_size=40)
    return estimators, fit_arguments


def compute_loss(network, data, indices):
    logits = network(torch.tensor(data.X[indices]))
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(data.y[indices]), reduction="none")
    return losses @ torch.tensor(data.loss_weights[indices])


@parametrize_classes
def test_fit_batch_matches_separate_fits(estimator_class):
    estimators, fit_arguments = make_heterogeneous_fits(estimator_class)
    estimator_class.fit_batch(estimators, fit_arguments)
    assert len({len(estimator.validation_losses_) for estimator in estimators}) > 3
    for estimator, (X, y, fit_params) in zip(estimators, fit_arguments, strict=True):
        expected = clone(estimator).fit(X, y, **fit_params)
        assert estimator.validation_losses_ == pytest.approx(expected.validation_losses_, abs=1e-5)
        assert estimator.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-5)


@parametrize_classes
def test_diverging_network_predicts_nan_and_does_not_affect_the_others(estimator_class, monkeypatch):
    # NaN inputs make a network diverge, so let them pass the input validation.
    monkeypatch.setattr(base, "validate_training_data", partial(validate_training_data, check_finite=False))
    estimators, fit_arguments = make_heterogeneous_fits(estimator_class)
    modified_estimators, modified_arguments = make_heterogeneous_fits(estimator_class)
    modified_arguments[2][0][:] = np.nan
    modified_arguments[3] = make_fit_arguments(60, seed=20)
    estimator_class.fit_batch(estimators, fit_arguments)
    estimator_class.fit_batch(modified_estimators, modified_arguments)
    X = fit_arguments[0][0]
    changed_indices = [
        index
        for index, (original, modified) in enumerate(zip(estimators, modified_estimators, strict=True))
        if not np.allclose(original.predict_proba(X), modified.predict_proba(X))
    ]
    assert changed_indices == [2, 3]
    assert np.isnan(modified_estimators[2].predict_proba(X)).all()


@parametrize_classes
@pytest.mark.parametrize("hidden", [[], [7], [9, 5]])
def test_gradients_with_dropout_match_autograd(estimator_class, hidden):
    X, y, _ = make_fit_arguments(16, seed=0)
    with use_device("cpu"):
        network = estimator_class(hidden=hidden).build_network(X, n_classes=3)
        loss_weights = torch.rand(16)
        dropout_masks = next(stack_training._generate_dropout_masks(network, 16, 0))
    X, y = torch.tensor(X), torch.tensor(y)
    activations, remaining_masks = X, iter(dropout_masks)
    for layer in network:
        is_dropout = isinstance(layer, torch.nn.Dropout)
        activations = activations * next(remaining_masks) if is_dropout else layer(activations)
    loss = torch.nn.functional.cross_entropy(activations, y, reduction="none") @ loss_weights
    expected = torch.cat(
        [gradient.flatten() for gradient in torch.autograd.grad(loss, list(network.parameters()))]
    )

    weights = flatten_parameters(network)[None]
    gradients = torch.empty_like(weights)
    batch = StackedBatch(arrange_inputs(network, X)[None], y[None, None], loss_weights[None, None])
    NetworkStack(network, weights).compute_gradients(batch, dropout_masks, out=gradients)
    torch.testing.assert_close(gradients[0, : len(expected)], expected)


@parametrize_classes
@pytest.mark.parametrize("device", DEVICES)
def test_fit_batch_matches_a_plain_pytorch_loop(estimator_class, device):
    fit_arguments = [make_fit_arguments(150, seed=1), make_fit_arguments(90, seed=2)]
    prototype = estimator_class(
        dropout=0, weight_decay=0.01, batch_size=25, max_epochs=3, random_state=0, device=device
    )
    estimators = [clone(prototype), clone(prototype)]
    estimator_class.fit_batch(estimators, fit_arguments)
    seed = prototype._draw_seed()
    with use_device("cpu", seed):
        initial_network = prototype.build_network(fit_arguments[0][0], n_classes=3)
    for estimator, (X, y, fit_params) in zip(estimators, fit_arguments, strict=True):
        network = deepcopy(initial_network)
        data = TrainingData.from_arrays(X, y, **fit_params, batch_size=25)
        optimizer = torch.optim.Adam(network.parameters(), weight_decay=0.01)
        validation_losses = []
        for epoch in range(3):
            shuffle_seed = np.random.SeedSequence([seed, epoch]).generate_state(1).item()
            shuffled_indices = np.random.default_rng(shuffle_seed).permutation(data.train_indices)
            for step in range(data.n_batches):
                optimizer.zero_grad()
                compute_loss(network, data, shuffled_indices[step :: data.n_batches]).backward()
                optimizer.step()
            validation_losses.append(compute_loss(network, data, data.validation_indices).item())
        assert estimator.validation_losses_ == pytest.approx(validation_losses, abs=1e-5)
        torch.testing.assert_close(estimator.network_.state_dict(), network.state_dict())


def test_dropout_masks_have_the_requested_rate_and_are_independent():
    network = DNNClassifier(hidden=[64], dropout=0.3).build_network(np.zeros((1, 2)), n_classes=2)
    masks = stack_training._generate_dropout_masks(network, 128, 0)
    [first], [second] = next(masks), next(masks)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.02)
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.09, abs=0.02)


def test_finished_networks_are_excluded_from_later_steps(monkeypatch):
    stack_sizes = []
    compute_gradients = NetworkStack.compute_gradients

    def record_stack_size(self, batch, *args, **kwargs):
        stack_sizes.append(len(batch.inputs))
        compute_gradients(self, batch, *args, **kwargs)

    monkeypatch.setattr(NetworkStack, "compute_gradients", record_stack_size)
    estimators, fit_arguments = make_heterogeneous_fits(DNNClassifier)
    estimators, fit_arguments = estimators[:4], fit_arguments[:4]
    DNNClassifier.fit_batch(estimators, fit_arguments)
    step_counts = [
        len(estimator.validation_losses_) * ceil(len(fit_params["validation"].train) / estimator.batch_size)
        for estimator, (_, _, fit_params) in zip(estimators, fit_arguments, strict=True)
    ]
    assert (max(stack_sizes), sum(stack_sizes)) == (4, sum(step_counts))


@parametrize_classes
def test_epoch_does_not_synchronize_with_the_device(estimator_class):
    """Like a GPU's, the meta device's tensors cannot be mixed with the CPU's. They also cannot be read."""
    meta = torch.device("meta")
    datasets = [
        TrainingData.from_arrays(X, y, **fit_params, batch_size=25)
        for X, y, fit_params in (make_fit_arguments(150, seed=1), make_fit_arguments(90, seed=2))
    ]
    network = estimator_class(hidden=[8]).build_network(datasets[0].X, n_classes=3)
    loader = StackLoader.from_datasets(network, datasets, 32, meta)
    state = torch.zeros(4, 2, len(flatten_parameters(network)), device=meta)
    batches = loader.iterate_batches(loader.plan_training(np.arange(2), 0))
    steps = ((batch, [torch.ones(32, 8, device=meta)]) for batch in batches)
    schedule = TrainingSchedule(max_epochs=1, learning_rate=0.1, weight_decay=0, patience=1)
    stack_training._update_weights(network, schedule, 0, state, [data.n_batches for data in datasets], steps)
    assert next(steps, None) is None
    validation_batch = next(loader.iterate_batches(loader.plan_validation(np.arange(2))))
    assert NetworkStack(network, state[0]).compute_losses(validation_batch).device == meta


def test_stack_size_depends_on_the_device_and_the_data_size():
    get_stack_size = MODELS["cnn"].get_fit_batch_size
    context = BuildContext(n_train=3850, columns=pd.DataFrame(index=range(84)))
    assert 10 < get_stack_size(context) < 37
    assert get_stack_size(replace(context, device="cuda")) > 200
    assert get_stack_size(replace(context, n_train=1_000_000)) == 1


def test_backend_check_rejects_wrong_updates():
    X, y, fit_params = make_fit_arguments(150, seed=1)
    with use_device("cpu") as device:
        network = DNNClassifier().build_network(X, n_classes=3)
    data = TrainingData.from_arrays(X, y, **fit_params, batch_size=25)
    loader = StackLoader.from_datasets(network, [data], 32, device)
    schedule = TrainingSchedule(max_epochs=1, learning_rate=0.001, weight_decay=0, patience=1)
    reference = stack_training._MatrixBackend(network, schedule, loader)
    stack_training._check_backend(reference, reference)
    for changes in ({"labels": loader.labels.roll(1)}, {"loss_weights": 1.2 * loader.loss_weights}):
        with pytest.raises(FloatingPointError):
            stack_training._check_backend(replace(reference, loader=replace(loader, **changes)), reference)


def test_auto_selects_the_cpu_although_there_is_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with use_device("auto") as device:
        assert device.type == "cpu"
