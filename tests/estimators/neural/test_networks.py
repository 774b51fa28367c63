"""The optimised layers and optimiser, compared with PyTorch's standard ones."""

from copy import deepcopy

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from eegfold.estimators.neural.devices import use_device  # noqa: E402
from eegfold.estimators.neural.networks import ChannelConvolution, EEGNet  # noqa: E402
from eegfold.estimators.neural.training import AdamState, TrainingSchedule  # noqa: E402


@pytest.fixture(autouse=True)
def seeded_torch():
    with use_device("cpu"):
        yield


def test_adam_with_warm_restarts_matches_pytorch():
    layer = nn.Linear(5, 3)
    reference_layer, X = deepcopy(layer), torch.randn(20, 5)
    optimizer = AdamState.from_weights(list(layer.parameters()))
    schedule = TrainingSchedule(
        max_epochs=9, learning_rate=0.1, weight_decay=0.015, patience=1, restart_period=4
    )
    reference_optimizer = torch.optim.Adam(reference_layer.parameters(), 0.1, weight_decay=0.015)
    reference_schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(reference_optimizer, 4)
    for epoch in range(9):
        optimizer.minimize_loss(
            layer(X).square().mean(), schedule.get_learning_rate(epoch), schedule.weight_decay
        )
        reference_optimizer.zero_grad()
        reference_layer(X).square().mean().backward()
        reference_optimizer.step()
        reference_schedule.step()
    torch.testing.assert_close(layer.weight, reference_layer.weight)


def test_channel_convolution_matches_conv1d():
    layer, X = ChannelConvolution(np.arange(18).reshape(6, 3), n_filters=4), torch.randn(7, 18)
    kernel = layer.filters.weight.view(4, 3, 3).transpose(1, 2)
    maps = functional.conv1d(X.view(7, 6, 3).transpose(1, 2), kernel, layer.filters.bias, padding=1)
    torch.testing.assert_close(layer(X), maps.relu().transpose(1, 2).flatten(1))


def test_eegnet_matches_the_published_layer_order():
    network = EEGNet((5, 128), sfreq=128.0, n_filters=8, depth=2, dropout=0.0, n_classes=3)
    X = torch.randn(6, 5, 128)
    logits = network(X)
    assert (network.temporal.shape, network.separable.shape) == ((8, 64), (16, 16))
    assert network.output.weight.norm(dim=1).max() < 0.2501

    def normalize_batch(maps):
        return functional.batch_norm(maps, None, None, training=True)

    maps = functional.conv2d(functional.pad(X[:, None], (31, 32)), network.temporal.view(8, 1, 1, 64))
    maps = functional.conv2d(normalize_batch(maps), network.spatial.view(16, 1, 5, 1), groups=8)[:, :, 0]
    maps = functional.avg_pool1d(functional.elu(normalize_batch(maps)), 4)
    maps = functional.conv1d(functional.pad(maps, (7, 8)), network.separable[:, None], groups=16)
    maps = functional.conv1d(maps, network.pointwise[..., None])
    maps = functional.avg_pool1d(functional.elu(normalize_batch(maps)), 8)
    torch.testing.assert_close(logits, network.output(maps.flatten(1)), atol=1e-4, rtol=1e-3)
