"""The Triton kernel that trains a network for a whole epoch on one multiprocessor.

Batched matrix products write every activation to the GPU's memory, whose bandwidth then limits them. Here
the activations stay in registers, and the table and the weights in the cache.

Upper-case parameters are compile-time constants. A ``_BLOCK`` is the ``_SIZE`` of the same name, rounded up
to a power of 2. Masked loads fill the excess with zeros.
"""

# Triton reads annotations as its own types, so only constants have one.
# mypy: disable-error-code="no-untyped-def"

import triton
import triton.language as tl

_BETA_1 = tl.constexpr(0.9)
_BETA_2 = tl.constexpr(0.999)
_EPSILON = tl.constexpr(1e-8)
_ADAM_BLOCK = tl.constexpr(2048)


@triton.jit
def _locate_matrix(n_rows, n_columns, stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Return the offsets and the mask of a row-major matrix."""
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    return rows * stride + columns, (rows < n_rows) & (columns < n_columns)


@triton.jit
def _load_matrix(pointer, n_rows, n_columns, stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    offsets, mask = _locate_matrix(n_rows, n_columns, stride, ROWS, COLUMNS)
    return tl.load(pointer + offsets, mask, 0.0)


@triton.jit
def _add_to_matrix(pointer, values, n_rows, n_columns, stride):
    offsets, mask = _locate_matrix(n_rows, n_columns, stride, values.shape[0], values.shape[1])
    tl.store(pointer + offsets, tl.load(pointer + offsets, mask, 0.0) + values, mask)


@triton.jit
def _apply_relu(values):
    """Unlike ``tl.maximum``, this keeps NaN, so that a diverged network has no finite loss."""
    return tl.where(values < 0, 0.0, values)


@triton.jit
def _apply_layer(inputs, weights, n_outputs, n_inputs, OUTPUTS: tl.constexpr, PRECISION: tl.constexpr):
    """Apply the matrix at ``weights``, and the bias that follows it."""
    matrix = _load_matrix(weights, n_outputs, n_inputs, n_inputs, OUTPUTS, inputs.shape[1])
    bias = _load_matrix(weights + n_outputs * n_inputs, 1, n_outputs, 0, 1, OUTPUTS)
    return tl.dot(inputs, tl.trans(matrix), input_precision=PRECISION) + bias


@triton.jit
def _backpropagate_matrix(
    inputs, output_gradients, weights, gradients, n_outputs, n_inputs, stride, PRECISION: tl.constexpr
):
    """Add a matrix's gradient to ``gradients``, and return that of its inputs, which a ReLU has produced."""
    matrix_gradients = tl.dot(tl.trans(output_gradients), inputs, input_precision=PRECISION)
    _add_to_matrix(gradients, matrix_gradients, n_outputs, n_inputs, stride)
    matrix = _load_matrix(weights, n_outputs, n_inputs, stride, output_gradients.shape[1], inputs.shape[1])
    return tl.where(inputs > 0, tl.dot(output_gradients, matrix, input_precision=PRECISION), 0.0)


@triton.jit
def _add_bias_gradients(gradients, output_gradients, n_outputs):
    _add_to_matrix(gradients, tl.sum(output_gradients, 0, keep_dims=True), 1, n_outputs, 0)


@triton.jit
def _load_field(row_pointers, scaling, start, size, N_INPUTS: tl.constexpr, FIELD_BLOCK: tl.constexpr):
    """Load and z-score ``size`` input columns from ``start``."""
    columns = start + tl.arange(0, FIELD_BLOCK)[None, :]
    mask = columns < tl.minimum(start + size, N_INPUTS)
    values = tl.load(row_pointers + columns, mask, 0.0) - tl.load(scaling + columns, mask, 0.0)
    return values * tl.load(scaling + N_INPUTS + columns, mask, 0.0)


@triton.jit
def _load_dropout(masks, n_rows, n_units, ROWS: tl.constexpr, UNITS: tl.constexpr):
    """Load dropout factors. Rows past ``n_rows`` get a factor of 1."""
    offsets, mask = _locate_matrix(n_rows, n_units, n_units, ROWS, UNITS)
    return tl.load(masks + offsets, mask, 1.0)


@triton.jit
def _apply_adam(weights, plane_size, n_updates, learning_rate, weight_decay, N_WEIGHTS: tl.constexpr):
    """Update the weights as ``torch.optim.Adam`` does, and reset their gradients."""
    step_size = learning_rate / (1 - tl.exp(n_updates * tl.log(_BETA_1)))
    correction = 1 / (1 - tl.exp(n_updates * tl.log(_BETA_2)))
    for start in range(0, N_WEIGHTS, _ADAM_BLOCK):
        offsets = start + tl.arange(0, _ADAM_BLOCK)
        pointers, mask = weights + offsets, offsets < N_WEIGHTS
        values = tl.load(pointers, mask, 0.0)
        gradients = tl.load(pointers + plane_size, mask, 0.0) + weight_decay * values
        first = _BETA_1 * tl.load(pointers + 2 * plane_size, mask, 0.0) + (1 - _BETA_1) * gradients
        second = _BETA_2 * tl.load(pointers + 3 * plane_size, mask, 0.0)
        second += (1 - _BETA_2) * gradients * gradients
        tl.store(pointers, values - step_size * first / (tl.sqrt(second * correction) + _EPSILON), mask)
        tl.store(pointers + plane_size, 0.0, mask)
        tl.store(pointers + 2 * plane_size, first, mask)
        tl.store(pointers + 3 * plane_size, second, mask)


@triton.jit(
    do_not_specialize=[
        "masks",
        "patterns",
        "network_indices",
        "first_samples",
        "pattern_indices",
        "batch_counts",
        "n_networks",
        "n_steps",
        "batch_size",
        "has_dropout",
        "epoch",
    ]
)
def run_batches(
    state,
    losses,
    table,
    rows,
    labels,
    loss_weights,
    scalings,
    masks,
    patterns,
    network_indices,
    first_samples,
    pattern_indices,
    batch_counts,
    n_networks,
    n_steps,
    batch_size,
    has_dropout,
    epoch,
    learning_rate,
    weight_decay,
    N_WEIGHTS: tl.constexpr,
    N_INPUTS: tl.constexpr,
    HAS_CONVOLUTION: tl.constexpr,
    HAS_SECOND_LAYER: tl.constexpr,
    STRIDE: tl.constexpr,
    N_CHUNKS: tl.constexpr,
    N_DENSE_INPUTS: tl.constexpr,
    FIELD_SIZE: tl.constexpr,
    CHUNK_SIZE: tl.constexpr,
    FIRST_SIZE: tl.constexpr,
    LAST_SIZE: tl.constexpr,
    OUTPUT_SIZE: tl.constexpr,
    FIELD_BLOCK: tl.constexpr,
    CHUNK_BLOCK: tl.constexpr,
    FIRST_BLOCK: tl.constexpr,
    LAST_BLOCK: tl.constexpr,
    OUTPUT_BLOCK: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """Train one network on its batches or, if ``epoch`` is negative, sum its loss over them.

    The arrays are those of ``train_stack``, ``StackLoader`` and ``BatchPlan``. The first dense layer reads
    its inputs in chunks: the filters' outputs for one field of ``table``, or the field itself. ``FIRST``
    and ``LAST`` are the hidden dense layers, which may be one and the same.
    """
    index = tl.program_id(0)
    weights = state + index.to(tl.int64) * N_WEIGHTS
    plane_size = n_networks.to(tl.int64) * N_WEIGHTS
    gradients = weights + plane_size
    scaling = scalings + tl.load(network_indices + index) * 2 * N_INPUTS
    pattern = patterns + tl.load(pattern_indices + index) * n_steps * batch_size
    first_sample = tl.load(first_samples + index)
    n_batches = tl.load(batch_counts + index).to(tl.int32)
    # The offsets of the layers in the weights.
    FIRST: tl.constexpr = HAS_CONVOLUTION * CHUNK_SIZE * (FIELD_SIZE + 1)
    FIRST_BIAS: tl.constexpr = FIRST + FIRST_SIZE * N_DENSE_INPUTS
    SECOND: tl.constexpr = FIRST_BIAS + FIRST_SIZE
    OUTPUT: tl.constexpr = SECOND + HAS_SECOND_LAYER * LAST_SIZE * (FIRST_SIZE + 1)
    classes = tl.arange(0, OUTPUT_BLOCK)[None, :]
    sample_losses = tl.zeros((ROW_BLOCK,), tl.float32)

    for step in range(n_batches):
        step_masks = masks + step * batch_size * (FIRST_SIZE + HAS_SECOND_LAYER * LAST_SIZE)
        for start in range(0, batch_size, ROW_BLOCK):
            slots = start + tl.arange(0, ROW_BLOCK)
            offsets = tl.load(pattern + step * batch_size + slots, slots < batch_size, -1)
            samples = tl.where(offsets < 0, 0, first_sample + offsets)
            row_pointers = table + tl.load(rows + samples)[:, None] * N_INPUTS
            is_label = classes == tl.load(labels + samples).to(tl.int32)[:, None]
            sample_weights = tl.load(loss_weights + samples)

            first = tl.zeros((ROW_BLOCK, FIRST_BLOCK), tl.float32)
            for chunk in range(N_CHUNKS):
                inputs = _load_field(row_pointers, scaling, chunk * STRIDE, FIELD_SIZE, N_INPUTS, FIELD_BLOCK)
                if HAS_CONVOLUTION:
                    inputs = _apply_layer(inputs, weights, CHUNK_SIZE, FIELD_SIZE, CHUNK_BLOCK, PRECISION)
                    inputs = _apply_relu(inputs)
                column = chunk * CHUNK_SIZE
                size = tl.minimum(CHUNK_SIZE, N_DENSE_INPUTS - column)
                matrix = _load_matrix(
                    weights + FIRST + column, FIRST_SIZE, size, N_DENSE_INPUTS, FIRST_BLOCK, CHUNK_BLOCK
                )
                first = tl.dot(inputs, tl.trans(matrix), first, input_precision=PRECISION)
            first += _load_matrix(weights + FIRST_BIAS, 1, FIRST_SIZE, 0, 1, FIRST_BLOCK)
            n_rows = (batch_size - start) * has_dropout
            first_masks = step_masks + start * FIRST_SIZE
            first_dropout = _load_dropout(first_masks, n_rows, FIRST_SIZE, ROW_BLOCK, FIRST_BLOCK)
            first = _apply_relu(first) * first_dropout
            if HAS_SECOND_LAYER:
                last_masks = step_masks + batch_size * FIRST_SIZE + start * LAST_SIZE
                last_dropout = _load_dropout(last_masks, n_rows, LAST_SIZE, ROW_BLOCK, LAST_BLOCK)
                last = _apply_layer(first, weights + SECOND, LAST_SIZE, FIRST_SIZE, LAST_BLOCK, PRECISION)
                last = _apply_relu(last) * last_dropout
            else:
                last, last_dropout = first, first_dropout
            logits = _apply_layer(last, weights + OUTPUT, OUTPUT_SIZE, LAST_SIZE, OUTPUT_BLOCK, PRECISION)
            logits = tl.where(classes < OUTPUT_SIZE, logits, float("-inf"))
            logits -= tl.max(logits, 1, keep_dims=True)
            logits -= tl.log(tl.sum(tl.exp(logits), 1, keep_dims=True))
            sample_losses -= sample_weights * tl.sum(tl.where(is_label, logits, 0.0), 1)

            if epoch >= 0:
                errors = (tl.exp(logits) - is_label.to(tl.float32)) * sample_weights[:, None]
                _add_bias_gradients(gradients + OUTPUT + OUTPUT_SIZE * LAST_SIZE, errors, OUTPUT_SIZE)
                deltas = last_dropout * _backpropagate_matrix(
                    last,
                    errors,
                    weights + OUTPUT,
                    gradients + OUTPUT,
                    OUTPUT_SIZE,
                    LAST_SIZE,
                    LAST_SIZE,
                    PRECISION,
                )
                if HAS_SECOND_LAYER:
                    _add_bias_gradients(gradients + SECOND + LAST_SIZE * FIRST_SIZE, deltas, LAST_SIZE)
                    deltas = first_dropout * _backpropagate_matrix(
                        first,
                        deltas,
                        weights + SECOND,
                        gradients + SECOND,
                        LAST_SIZE,
                        FIRST_SIZE,
                        FIRST_SIZE,
                        PRECISION,
                    )
                _add_bias_gradients(gradients + FIRST_BIAS, deltas, FIRST_SIZE)
                filter_gradients = tl.zeros((CHUNK_BLOCK, FIELD_BLOCK), tl.float32)
                filter_deltas = tl.zeros((ROW_BLOCK, CHUNK_BLOCK), tl.float32)
                for chunk in range(N_CHUNKS):
                    # Recomputing a chunk is faster than storing it.
                    field = _load_field(
                        row_pointers, scaling, chunk * STRIDE, FIELD_SIZE, N_INPUTS, FIELD_BLOCK
                    )
                    maps = field
                    if HAS_CONVOLUTION:
                        maps = _apply_relu(
                            _apply_layer(field, weights, CHUNK_SIZE, FIELD_SIZE, CHUNK_BLOCK, PRECISION)
                        )
                    offset = FIRST + chunk * CHUNK_SIZE
                    n_maps = tl.minimum(CHUNK_SIZE, N_DENSE_INPUTS - chunk * CHUNK_SIZE)
                    map_deltas = _backpropagate_matrix(
                        maps,
                        deltas,
                        weights + offset,
                        gradients + offset,
                        FIRST_SIZE,
                        n_maps,
                        N_DENSE_INPUTS,
                        PRECISION,
                    )
                    if HAS_CONVOLUTION:
                        filter_deltas += map_deltas
                        filter_gradients = tl.dot(
                            tl.trans(map_deltas), field, filter_gradients, input_precision=PRECISION
                        )
                if HAS_CONVOLUTION:
                    _add_to_matrix(gradients, filter_gradients, CHUNK_SIZE, FIELD_SIZE, FIELD_SIZE)
                    _add_bias_gradients(gradients + CHUNK_SIZE * FIELD_SIZE, filter_deltas, CHUNK_SIZE)
                tl.debug_barrier()  # Other threads read these gradients next.
        if epoch >= 0:
            n_updates = (epoch * n_batches + step + 1).to(tl.float32)
            _apply_adam(weights, plane_size, n_updates, learning_rate, weight_decay, N_WEIGHTS)
            tl.debug_barrier()
    tl.store(losses + index, tl.sum(sample_losses))
