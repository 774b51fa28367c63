"""Training and testing thousands of networks on rows of one table, which is on the device once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eegfold.estimators.neural.devices import use_device
from eegfold.estimators.neural.network_stack import NetworkStack, arrange_inputs, flatten_parameters
from eegfold.estimators.neural.stack_loader import StackLoader, concatenate_samples, make_table
from eegfold.estimators.neural.stack_training import compute_padded_batch_size, train_stack
from eegfold.estimators.neural.training import TrainingSchedule
from eegfold.estimators.neural.training_data import TableFit
from eegfold.utils.matrices import make_row_chunks

_MAX_VALUES_PER_STACK = 2**29
"""float32 values in the training state and in the activations of one step."""
_COPIES_PER_WEIGHT = 9
"""The weight, its gradient and Adam's moments, twice while the stack shrinks, and the best weight."""
_COPIES_PER_ACTIVATION = 3

_tables: dict[tuple[str, str], Tensor] = {}
"""The latest table, by its key and device."""


def predict_table_fits(
    build_network: Callable[[NDArray[np.float32], int], nn.Sequential],
    schedule: TrainingSchedule,
    features: NDArray[np.float32],
    fits: Sequence[TableFit],
    table_key: str,
    seed: int,
    device_name: str,
) -> list[NDArray[np.float32]]:
    """Implement ``StackableClassifier.predict_table_fits``, whose docstring describes the parameters."""
    compatible_indices = defaultdict(list)
    for index, fit in enumerate(fits):
        batch_size = compute_padded_batch_size(fit.n_train, fit.batch_size)
        compatible_indices[len(fit.classes), batch_size].append(index)
    probabilities: dict[int, NDArray[np.float32]] = {}
    for (n_classes, batch_size), indices in compatible_indices.items():
        with use_device(device_name, seed) as device:
            network = build_network(features, n_classes)
            if (table_key, device_name) not in _tables:
                _tables.clear()
                blocks = [features[chunk] for chunk in make_row_chunks(*features.shape)]
                _tables[table_key, device_name] = make_table(network, blocks, device)
            table = _tables[table_key, device_name]
            stack_size = _compute_stack_size(network, table.shape[1], batch_size)
            for start in range(0, len(indices), stack_size):
                stack_indices = indices[start : start + stack_size]
                stack_fits = [fits[index] for index in stack_indices]
                loader = _make_loader(network, table, stack_fits, batch_size)
                weights, _ = train_stack(network, schedule, loader, seed)
                outputs = _predict_test_rows(NetworkStack(network, weights), loader, stack_fits)
                probabilities.update(zip(stack_indices, outputs, strict=True))
    return [probabilities[index] for index in range(len(fits))]


def _compute_stack_size(network: nn.Sequential, n_inputs: int, batch_size: int) -> int:
    """Return the number of networks that fit in ``_MAX_VALUES_PER_STACK``."""
    n_activations = n_inputs + sum(layer.in_features for layer in network if isinstance(layer, nn.Linear))
    n_values = _COPIES_PER_WEIGHT * len(flatten_parameters(network))
    n_values += _COPIES_PER_ACTIVATION * batch_size * n_activations
    return max(_MAX_VALUES_PER_STACK // n_values, 1)


def _make_loader(
    network: nn.Sequential, table: Tensor, fits: Sequence[TableFit], batch_size: int
) -> StackLoader:
    """Transfer the training and validation samples of ``fits`` to the device of ``table``."""
    device = table.device
    counts = np.array([(fit.n_train, len(fit.rows) - fit.n_train) for fit in fits])
    labels = concatenate_samples([fit.labels for fit in fits], device).long()
    class_weights = torch.tensor(np.concatenate([fit.loss_weights for fit in fits]), device=device)
    subset_indices = torch.repeat_interleave(torch.tensor(counts.ravel(), device=device))
    loss_weights = table.new_zeros(len(labels))
    loss_weights[1:] = class_weights[subset_indices, labels[1:]]
    means, scales = torch.tensor(np.array([(fit.mean, fit.scale) for fit in fits])).unbind(1)
    return StackLoader(
        table=table,
        rows=_convert_rows([fit.rows for fit in fits], device),
        labels=labels,
        loss_weights=loss_weights,
        train_counts=counts[:, 0],
        validation_counts=counts[:, 1],
        batch_counts=np.array([fit.n_batches for fit in fits]),
        batch_size=batch_size,
        # The empty cells of a grid get a factor of 0.
        scaling=torch.stack([arrange_inputs(network, values) for values in (means, 1 / scales)], 1).to(
            device
        ),
    )


def _convert_rows(rows: Sequence[NDArray[np.integer]], device: torch.device) -> Tensor:
    """Convert rows of the features to those of the table, which starts with the padding row."""
    table_rows = concatenate_samples(rows, device).long()
    table_rows[1:] += 1
    return table_rows


def _predict_test_rows(
    stack: NetworkStack, loader: StackLoader, fits: Sequence[TableFit]
) -> list[NDArray[np.float32]]:
    """Return each network's probabilities for its test rows."""
    test_counts = np.array([len(fit.test_rows) for fit in fits])
    rows = _convert_rows([fit.test_rows for fit in fits], loader.table.device)
    unused = torch.zeros_like(rows)
    loader = replace(
        loader,
        rows=rows,
        labels=unused,
        loss_weights=unused,
        train_counts=np.zeros_like(test_counts),
        validation_counts=test_counts,
    )
    plan = loader.plan_validation(np.arange(len(fits)))
    probabilities = loader.table.new_zeros(len(rows), len(fits[0].classes))
    for samples, batch in zip(loader.find_samples(plan), loader.iterate_batches(plan), strict=True):
        probabilities[samples] = stack.compute_probabilities(batch.inputs)
    return np.split(probabilities[1:].cpu().numpy(), np.cumsum(test_counts)[:-1])
