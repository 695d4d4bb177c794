"""The forward pass and RMSprop's steps, as C callbacks that run a `JOB` on every thread of a parallel region.

The threads of a team work on one network. Each takes a slice of a layer's samples or units, and a barrier
follows the layer. No sum is split between threads, so the loops' results do not depend on the thread count.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Matrix

from .._update_rule import UpdateRule
from . import loops, masks
from .job import JOB, LAYER, Record, get_matrix, get_records, get_row
from .native import call_int_function, call_subroutine, compile_callback, compile_function, compile_in_caller
from .products import estimate_density, multiply_dense
from .simd import CACHE_LINE_BYTES, HALF_VECTOR_BYTES, VECTOR_BYTES

# If hW is split by samples, every thread reads all of W. So it is split by columns if the batch is small, or
# if a row has enough SIMD vectors to divide evenly.
_MIN_SAMPLES_PER_THREAD = 48
_MIN_VECTORS_PER_THREAD = 6


class _Worker(NamedTuple):
    """One thread's position in a job."""

    job: Record
    dtype: Any
    thread: int
    team: int
    team_count: int
    rank: int  # the thread's index in its team
    team_size: int


@compile_in_caller
def _make_worker(address: int, dtype: Any) -> _Worker:
    job = get_records(address, 1, JOB)[0]
    thread, thread_count = 0, 1
    if job.thread_count > 1:  # OpenMP may start fewer threads than requested
        thread = call_int_function(job.omp_get_thread_num)
        thread_count = call_int_function(job.omp_get_num_threads)
    team_count = thread_count if job.team_count > 1 else 1
    return _Worker(
        job, dtype, thread, thread % team_count, team_count, thread // team_count, thread_count // team_count
    )


@compile_in_caller
def _get_layers(worker: _Worker) -> np.ndarray:
    return get_records(worker.job.layers_address, worker.job.layer_count, LAYER)


@compile_in_caller
def _get_buffer(worker: _Worker, stack: Record) -> Matrix:
    return get_matrix(stack, worker.team, worker.dtype)


@compile_function
def _get_scratch(worker: _Worker) -> loops.Scratch:
    job, thread = worker.job, worker.thread
    bounds, values = get_matrix(job.bounds, thread, np.uintp), get_matrix(job.values, thread, worker.dtype)
    columns = get_row(get_matrix(job.columns, thread, np.uint32), 0)
    return loops.Scratch(
        get_row(bounds, 0),
        get_row(bounds, 1),
        get_row(bounds, 2),
        columns,
        get_row(values, 0),
        get_row(values, 1),
        get_row(values, 2),
    )


@compile_function
def _wait_for_team(worker: _Worker) -> None:
    if worker.team_size > 1:
        call_subroutine(worker.job.GOMP_barrier, ())


@compile_function
def _split_range(worker: _Worker, length: int, alignment: int) -> slice:
    """Return the part of range(`length`) for `worker`, which starts at a multiple of `alignment`."""
    count = -(-length // alignment)
    start, stop = count * worker.rank // worker.team_size, count * (worker.rank + 1) // worker.team_size
    return slice(start * alignment, min(stop * alignment, length))


@compile_function
def _gather_rows(worker: _Worker, source: Matrix, row_indices: Matrix, out: Matrix) -> None:
    """Copy the rows of `source` in the first row of `row_indices`, or all if it has none, into `out`."""
    samples = _split_range(worker, len(out), 1)
    for i in range(samples.start, samples.stop):
        source_row = get_row(source, row_indices[0, i] if len(row_indices) else i)
        out_row = get_row(out, i)
        for j in range(len(out_row)):
            out_row[j] = source_row[j]
    _wait_for_team(worker)


@compile_function
def _forward_hidden_layer(worker: _Worker, layer: Record, member: int, h: Matrix) -> None:
    """Write relu(hW + b) into the layer's `out`."""
    W, b = get_matrix(layer.W, member, worker.dtype), get_matrix(layer.b, member, worker.dtype)
    rows, columns = _split_range(worker, len(h), 1), slice(0, W.shape[1])
    lanes = VECTOR_BYTES // W.itemsize
    is_wide = W.shape[1] >= _MIN_VECTORS_PER_THREAD * lanes * worker.team_size
    if is_wide or len(h) < _MIN_SAMPLES_PER_THREAD * worker.team_size:
        rows, columns = slice(0, len(h)), _split_range(worker, W.shape[1], lanes)
    inputs, weights, z = h[rows], W[:, columns], _get_buffer(worker, layer.out)[rows, columns]
    if estimate_density(h) < layer.max_sparse_density:
        loops.multiply_sparse(inputs, weights, z, _get_scratch(worker))
    else:
        multiply_dense(worker.job.gemm, inputs, weights, z)
    loops.add_bias_and_relu(z, b[:, columns])


@compile_in_caller
def _run_forward_pass(worker: _Worker, member: int) -> Matrix:
    """Apply the layers to the first layer's `h`, and return the outputs for this worker's samples.

    A hidden layer's output is truncated after its last active unit, and receives a δ of the same width.
    """
    layers, widths = _get_layers(worker), get_matrix(worker.job.active_widths, worker.thread, np.intp)
    h = _get_buffer(worker, layers[0].h)
    widths[0, 0] = h.shape[1]
    for index in range(len(layers) - 1):
        _forward_hidden_layer(worker, layers[index], member, h)
        _wait_for_team(worker)
        h = _get_buffer(worker, layers[index].out)
        widths[0, index + 1] = loops.find_active_width(h)
        h = h[:, : widths[0, index + 1]]
    layer, samples = layers[-1], _split_range(worker, len(h), 1)
    w, b = get_matrix(layer.W, member, worker.dtype), get_matrix(layer.b, member, worker.dtype)
    outputs = _get_buffer(worker, layer.out)[samples]
    loops.forward_output_layer(h[samples], w, b, outputs)
    return outputs


@compile_function
def _update_row(
    worker: _Worker,
    terms: Matrix,
    coefficients: Matrix,
    row: Matrix,
    mean_squares: Matrix,
    buffer: Matrix,
    rule: UpdateRule,
) -> None:
    """Update the single `row`, whose gradient is the result of `loops.sum_rows` for `terms`."""
    columns = _split_range(worker, row.shape[1], VECTOR_BYTES // row.itemsize)
    loops.sum_rows(terms[:, columns], coefficients, buffer[:, columns])
    gradient = buffer[:, : terms.shape[1]][:, columns]
    loops.apply_gradient(gradient, row[:, columns], mean_squares[:, columns], rule)


@compile_function
def _update_bias(worker: _Worker, layer: Record, member: int, delta: Matrix, rule: UpdateRule) -> None:
    b = get_matrix(layer.b, member, worker.dtype)
    mean_squares = get_matrix(layer.b_mean_squares, member, worker.dtype)
    buffer = _get_buffer(worker, layer.gradient)[-1:]  # its last row is reserved for the bias
    _update_row(worker, delta, delta[:0], b, mean_squares, buffer, rule)


@compile_function
def _update_hidden_weights(
    worker: _Worker,
    layer: Record,
    h: Matrix,
    delta: Matrix,
    W: Matrix,
    mean_squares: Matrix,
    rule: UpdateRule,
) -> None:
    """Write the previous layer's δ into `grad_input`, unless it is empty, and update `W`."""
    grad_input, buffer = _get_buffer(worker, layer.grad_input), _get_buffer(worker, layer.gradient)
    is_sparse, width = estimate_density(h) < layer.max_sparse_density, h.shape[1]
    units, columns = _split_range(worker, width, CACHE_LINE_BYTES // W.itemsize), slice(0, W.shape[1])
    if len(grad_input) == 0 and width * W.itemsize < VECTOR_BYTES:  # too few units to split evenly
        units, columns = slice(0, width), _split_range(worker, W.shape[1], VECTOR_BYTES // W.itemsize)
    h, delta, grad_input = h[:, units], delta[:, columns], grad_input[:, units]
    W, mean_squares, buffer = W[units, columns], mean_squares[units, columns], buffer[units, columns]
    if is_sparse:
        loops.backward_and_update(h, delta, W, mean_squares, rule, grad_input, buffer, _get_scratch(worker))
        return
    if len(grad_input):
        multiply_dense(worker.job.gemm, delta, W[:, : delta.shape[1]].T, grad_input)
        loops.backward_relu(grad_input, h)
    multiply_dense(worker.job.gemm, h.T, delta, buffer)
    loops.apply_gradient(buffer[:, : delta.shape[1]], W, mean_squares, rule)


@compile_function
def _update_last_hidden_weights(
    worker: _Worker,
    member: int,
    h: Matrix,
    output_width: int,
    W: Matrix,
    mean_squares: Matrix,
    rule: UpdateRule,
) -> None:
    """Do as `_update_hidden_weights`, with `masks`. The output layer must not be updated yet."""
    job, thread, layers = worker.job, worker.thread, _get_layers(worker)
    scratch = masks.MaskScratch(
        get_matrix(job.sample_codes, thread, np.uint8),
        get_matrix(job.unit_codes, thread, np.uint8),
        get_matrix(job.transposed, thread, worker.dtype),
        get_matrix(job.table, thread, worker.dtype),
    )
    units = _split_range(worker, h.shape[1], HALF_VECTOR_BYTES // W.itemsize)
    masks.backward_and_update(
        h[:, units],
        _get_buffer(worker, layers[-2].out)[:, :output_width],
        _get_buffer(worker, layers[-1].delta)[:, 0],
        get_matrix(layers[-1].W, member, worker.dtype)[0, :output_width],
        W[units],
        mean_squares[units],
        rule,
        _get_buffer(worker, layers[-2].grad_input)[:, units],
        _get_buffer(worker, layers[-2].gradient)[units],
        scratch,
    )


@compile_in_caller
def _run_backward_pass(worker: _Worker, member: int) -> None:
    """Update every layer, given the output layer's δ for this worker's samples.

    The output layer is updated last, because `masks` reads its weights.
    """
    learning_rate, rho, epsilon, weight_decay = worker.job.rule
    rule, bias_rule = (learning_rate, rho, epsilon, weight_decay), (learning_rate, rho, epsilon, 0.0)
    layers, widths = _get_layers(worker), get_matrix(worker.job.active_widths, worker.thread, np.intp)
    output_layer = layers[-1]
    errors, w = _get_buffer(worker, output_layer.delta), get_matrix(output_layer.W, member, worker.dtype)
    activations = _get_buffer(worker, output_layer.h)[:, : widths[0, len(layers) - 1]]
    delta = _get_buffer(worker, output_layer.grad_input)[:, : activations.shape[1]]
    samples = _split_range(worker, len(errors), 1)
    loops.backward_output_layer(activations[samples], errors[samples], w, delta[samples])
    _wait_for_team(worker)
    for index in range(len(layers) - 2, -1, -1):
        layer, width = layers[index], widths[0, index]
        W = get_matrix(layer.W, member, worker.dtype)
        mean_squares = get_matrix(layer.W_mean_squares, member, worker.dtype)
        h, inactive = _get_buffer(worker, layer.h)[:, :width], _split_range(worker, len(W) - width, 1)
        loops.apply_gradient(W[:0], W[width:][inactive], mean_squares[width:][inactive], rule)
        if index == len(layers) - 2 and estimate_density(h) > worker.job.min_mask_density:
            _update_last_hidden_weights(worker, member, h, delta.shape[1], W, mean_squares, rule)
        else:
            _update_hidden_weights(worker, layer, h, delta, W, mean_squares, rule)
        _update_bias(worker, layer, member, delta, bias_rule)
        _wait_for_team(worker)
        delta = _get_buffer(worker, layer.grad_input)[:, :width]
    mean_squares = get_matrix(output_layer.W_mean_squares, member, worker.dtype)
    _update_row(
        worker, activations, errors, w, mean_squares, _get_buffer(worker, output_layer.gradient), rule
    )
    _update_bias(worker, output_layer, member, errors, bias_rule)
    _wait_for_team(worker)


@cache
def compile_training(dtype: np.dtype) -> Any:
    """Return the callback that takes `step_count` steps with each network, on the mean squared error."""
    scalar = dtype.type

    def train_networks(address: int) -> None:
        worker = _make_worker(address, scalar)
        job, inputs = worker.job, _get_buffer(worker, _get_layers(worker)[0].h)
        samples = _split_range(worker, len(inputs), 1)
        delta = _get_buffer(worker, _get_layers(worker)[-1].delta)[samples]
        for member in range(worker.team, job.member_count, worker.team_count):
            X, y = get_matrix(job.X, member, scalar), get_matrix(job.y, member, scalar)
            for step in range(job.step_count):
                row_indices = get_matrix(job.row_indices, member, np.intp)[step:]
                if len(row_indices) or step == 0:
                    _gather_rows(worker, X, row_indices, inputs)
                outputs = _run_forward_pass(worker, member)
                for i in range(len(outputs)):
                    sample = samples.start + i
                    target = y[row_indices[0, sample] if len(row_indices) else sample, 0]
                    delta[i, 0] = (outputs[i, 0] - target) * scalar(2 / len(inputs))
                _run_backward_pass(worker, member)

    return compile_callback(train_networks, dtype.name)


@cache
def compile_prediction(dtype: np.dtype) -> Any:
    """Return the callback that writes each network's outputs on `X` into `y`."""
    scalar = dtype.type

    def predict_outputs(address: int) -> None:
        worker = _make_worker(address, scalar)
        job, inputs = worker.job, _get_buffer(worker, _get_layers(worker)[0].h)
        for member in range(worker.team, job.member_count, worker.team_count):
            row_indices = get_matrix(job.row_indices, member, np.intp)
            _gather_rows(worker, get_matrix(job.X, member, scalar), row_indices, inputs)
            outputs = _run_forward_pass(worker, member)
            y = get_matrix(job.y, member, scalar)[_split_range(worker, len(inputs), 1)]
            for i in range(len(outputs)):
                y[i, 0] = outputs[i, 0]

    return compile_callback(predict_outputs, dtype.name)
