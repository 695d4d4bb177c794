"""One layer's arithmetic for one network, as Numba loops. The matrix products skip zero inputs.

`h`, (n, fan_in), is the layer's input; `delta`, (n, fan_out), is the gradient δ of the loss with respect to
hW + b; and `mean_squares` is RMSprop's v. `h` and `delta` may be narrower than `W` if the remaining units are
inactive. There are no bounds checks, and every matrix accessed in SIMD vectors must come from `padding.py`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Matrix

from .._update_rule import UpdateRule
from .job import get_row
from .native import compile_function, compile_inline
from .simd import (
    GROUP_SIZE,
    HAS_AVX512,
    VECTOR_BYTES,
    accumulate_group_sums,
    apply_threshold,
    compute_abs,
    compute_sqrt,
    copy_and_test,
    count_trailing_zeros,
    find_nonzero_lanes,
    load_vector,
    make_zero_vector,
    prefetch_vector,
    store_partial_sums,
    store_vector,
    sum_lanes,
)

MAX_BLOCK_SIZE = 120  # rows; one SIMD vector from each is 30 KB in total, which fits in the L1 cache
_PREFETCH_DISTANCE = 2  # rows


class Scratch(NamedTuple):
    """One thread's buffers for the nonzeros of a block: as bit masks, or in compressed sparse row format."""

    nonzero_lanes: np.ndarray  # for each row, the bit mask of one SIMD vector
    starts: np.ndarray  # each row's first position, which is a multiple of `GROUP_SIZE`
    ends: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    dot_products: np.ndarray  # the entry of δWᵀ at each position
    partial_sums: np.ndarray  # for one row, the dot products of SIMD vectors before their horizontal sums


@compile_inline
def _get_vector_offsets(matrix: Matrix) -> range:
    """Return the first column of each SIMD vector in a row of `matrix`."""
    return range(0, matrix.shape[1], VECTOR_BYTES // matrix.itemsize)


@compile_inline
def _choose_block_size(length: int) -> int:
    """Return the size that divides `length` evenly into the fewest blocks."""
    last_index = max(length - 1, 0)
    return last_index // (last_index // MAX_BLOCK_SIZE + 1) + 1


@compile_function
def _find_nonzeros(block: Matrix, scratch: Scratch) -> None:
    """Write the column indices and the values of the nonzeros of `block` into `scratch`."""
    position = np.uintp(0)  # with an unsigned index, Numba omits the check for negative indices
    for row in range(len(block)):
        scratch.starts[row] = position
        entries = block[row]
        for column in range(len(entries)):
            # A zero is written too, and then overwritten, which is faster than a branch.
            scratch.columns[position] = column
            position += copy_and_test(entries, column, scratch.values, position)
        scratch.ends[row] = position
        position += np.uintp(-np.intp(position) % GROUP_SIZE)


@compile_inline
def _get_underflow_limit(matrix: Matrix) -> float:
    """Return the minimum magnitude of the weights and v, 1e-30 in float32, which avoids slow denormals."""
    return 1e8 * np.finfo(matrix.dtype).tiny


@compile_inline
def _update_vector(
    W: Matrix, mean_squares: Matrix, row: int, start: int, gradient: Any, rule: UpdateRule
) -> None:
    """Apply RMSprop with `gradient` to the SIMD vector at W[row, start]."""
    learning_rate, rho, epsilon, weight_decay = rule
    w = load_vector(W, row, start)
    g = gradient + weight_decay * w
    v = (rho * load_vector(mean_squares, row, start) + _get_underflow_limit(W)) + (1 - rho) * g * g
    w = w - learning_rate * g / (compute_sqrt(v) + epsilon)
    store_vector(mean_squares, row, start, v)
    store_vector(W, row, start, apply_threshold(w, compute_abs(w), _get_underflow_limit(W)))


@compile_inline
def _decay_vector(W: Matrix, mean_squares: Matrix, row: int, start: int, rule: UpdateRule) -> None:
    """Apply RMSprop with a zero gradient and no weight decay, which changes only v."""
    rho = rule[1]
    v = rho * load_vector(mean_squares, row, start) + _get_underflow_limit(W)
    store_vector(mean_squares, row, start, v)


@compile_function
def multiply_sparse(h: Matrix, W: Matrix, out: Matrix, scratch: Scratch) -> None:
    """Write hW into `out`, skipping the zeros of `h`."""
    sample_count, lanes = _choose_block_size(len(h)), VECTOR_BYTES // W.itemsize
    for first_sample in range(0, len(h), sample_count):
        rows = slice(first_sample, first_sample + sample_count)
        out_block = out[rows]
        for first_unit in _get_vector_offsets(h):
            block, W_block = h[rows, first_unit:], W[first_unit:]
            for i in range(len(block)):
                scratch.nonzero_lanes[i] = find_nonzero_lanes(load_vector(block, i, 0))
            for start in _get_vector_offsets(W):
                # The next block of W may be in the cache of the core that updated it.
                next_unit, next_start = (0, start + lanes) if start + lanes < W.shape[1] else (lanes, 0)
                for i in range(len(block)):
                    if i < lanes:
                        prefetch_vector(W_block, next_unit + i, next_start)
                    values, bits = get_row(block, i), scratch.nonzero_lanes[i]
                    total = load_vector(out_block, i, start) if first_unit else make_zero_vector(out)
                    while bits:
                        unit = count_trailing_zeros(bits)
                        bits &= bits - np.uint64(1)  # clears the lowest set bit
                        total += values[unit] * load_vector(W_block, unit, start)
                    store_vector(out_block, i, start, total)


@compile_function
def backward_and_update(
    h: Matrix,
    delta: Matrix,
    W: Matrix,
    mean_squares: Matrix,
    rule: UpdateRule,
    grad_input: Matrix,
    buffer: Matrix,
    scratch: Scratch,
) -> None:
    """Write δWᵀ into a non-empty `grad_input`, with 0 where `h` is 0, then update `W` by its gradient hᵀδ.

    `W` has one row for each column of `h`. The operations are fused: each SIMD vector of `W` is visited once
    for each block of samples, and the gradient is stored, in `buffer`, only between two such blocks.
    """
    _, starts, ends, samples, values, dot_products, partial_sums = scratch
    sample_count, unit_count = _choose_block_size(len(h)), _choose_block_size(len(W))
    weight_decay, has_grad_input = rule[3], len(grad_input) > 0
    for first_unit in range(0, len(W), unit_count):
        units = slice(first_unit, first_unit + unit_count)
        for first_sample in range(0, len(h), sample_count):
            rows = slice(first_sample, first_sample + sample_count)
            block, delta_block = h[rows, units].T, delta[rows]
            is_last_block = first_sample + sample_count >= len(h)
            _find_nonzeros(block, scratch)
            if has_grad_input:
                for k in range(ends[len(block) - 1]):
                    dot_products[k] = 0
            for start in _get_vector_offsets(W):
                for j in range(len(block)):
                    unit = first_unit + j
                    first, end = starts[j], ends[j] if start < delta.shape[1] else starts[j]
                    if first == end and sample_count == len(h) and not weight_decay:
                        _decay_vector(W, mean_squares, unit, start, rule)
                        continue
                    prefetch_vector(W, unit + _PREFETCH_DISTANCE, start)
                    prefetch_vector(mean_squares, unit + _PREFETCH_DISTANCE, start)
                    # Only AVX-512 has enough registers for `w`, `d` and `gradient` in one loop.
                    if has_grad_input and not HAS_AVX512:
                        w = load_vector(W, unit, start)
                        for k in range(first, end):
                            d = load_vector(delta_block, samples[k], start)
                            store_partial_sums(partial_sums, k - first, d * w)
                    gradient = load_vector(buffer, j, start) if first_sample else make_zero_vector(W)
                    if has_grad_input and HAS_AVX512:
                        w = load_vector(W, unit, start)
                        for k in range(first, end):
                            d = load_vector(delta_block, samples[k], start)
                            gradient += values[k] * d
                            store_partial_sums(partial_sums, k - first, d * w)
                    else:
                        for k in range(first, end):
                            gradient += values[k] * load_vector(delta_block, samples[k], start)
                    if is_last_block:
                        _update_vector(W, mean_squares, unit, start, gradient, rule)
                    else:
                        store_vector(buffer, j, start, gradient)
                    if has_grad_input:
                        for k in range(first, end, np.uintp(GROUP_SIZE)):
                            accumulate_group_sums(dot_products, k, partial_sums, k - first)
            if has_grad_input:
                _scatter_dot_products(scratch, grad_input[rows, units])


@compile_function
def _scatter_dot_products(scratch: Scratch, block: Matrix) -> None:
    """Write the transpose of the sparse `scratch.dot_products` into the dense `block`."""
    for i in range(len(block)):
        row = get_row(block, i)
        for j in range(len(row)):
            row[j] = 0
    for j in range(block.shape[1]):
        for k in range(scratch.starts[j], scratch.ends[j]):
            block[scratch.columns[k], j] = scratch.dot_products[k]


@compile_function
def apply_gradient(gradient: Matrix, W: Matrix, mean_squares: Matrix, rule: UpdateRule) -> None:
    """Update `W` by `gradient`, whose missing trailing rows and columns count as zero."""
    weight_decay = rule[3]
    for unit in range(len(W)):
        for start in _get_vector_offsets(W):
            has_gradient = unit < len(gradient) and start < gradient.shape[1]
            if has_gradient or weight_decay:
                vector = load_vector(gradient, unit, start) if has_gradient else make_zero_vector(W)
                _update_vector(W, mean_squares, unit, start, vector, rule)
            else:
                _decay_vector(W, mean_squares, unit, start, rule)


@compile_function
def sum_rows(matrix: Matrix, coefficients: Matrix, out: Matrix) -> None:
    """Write the sum of the rows of `matrix` into `out`, weighted by `coefficients`, (n, 1), unless empty."""
    for start in _get_vector_offsets(matrix):
        total = make_zero_vector(matrix)
        for i in range(len(matrix)):
            vector = load_vector(matrix, i, start)
            total = total + coefficients[i, 0] * vector if len(coefficients) else total + vector
        store_vector(out, 0, start, total)


@compile_function
def add_bias_and_relu(z: Matrix, b: Matrix) -> None:
    """Replace `z` with relu(z + b)."""
    for i in range(len(z)):
        for start in _get_vector_offsets(z):
            total = load_vector(z, i, start) + load_vector(b, 0, start)
            store_vector(z, i, start, apply_threshold(total, total, 0.0))


@compile_function
def backward_relu(grad_input: Matrix, h: Matrix) -> None:
    """Multiply `grad_input` in place by the ReLU's derivative at the activations `h`."""
    for i in range(len(grad_input)):
        gradients, activations = get_row(grad_input, i), get_row(h, i)
        for j in range(len(gradients)):
            gradients[j] = np.float32(0) if activations[j] <= 0 else gradients[j]


@compile_function
def forward_output_layer(h: Matrix, w: Matrix, b: Matrix, out: Matrix) -> None:
    """Write hwᵀ + b into `out`, where `w` holds the output layer's weights as one row."""
    for i in range(len(h)):
        total = make_zero_vector(h)
        for start in _get_vector_offsets(h):
            total += load_vector(h, i, start) * load_vector(w, 0, start)
        out[i, 0] = sum_lanes(total) + b[0, 0]


@compile_function
def backward_output_layer(h: Matrix, delta: Matrix, w: Matrix, grad_input: Matrix) -> None:
    """Write δw into `grad_input`, with 0 where `h` is 0. `w` holds the output layer's weights as one row."""
    for i in range(len(grad_input)):
        for start in _get_vector_offsets(h):
            gradient = delta[i, 0] * load_vector(w, 0, start)
            store_vector(grad_input, i, start, apply_threshold(gradient, load_vector(h, i, start), 0.0))


@compile_function
def find_active_width(h: Matrix) -> int:
    """Return the width of `h` ≥ 0 without its trailing all-zero SIMD vectors, keeping at least one."""
    lanes = VECTOR_BYTES // h.itemsize
    for start in range((h.shape[1] - 1) // lanes * lanes, 0, -lanes):
        for i in range(len(h)):
            if sum_lanes(load_vector(h, i, start)) != 0:
                return min(start + lanes, h.shape[1])
    return min(lanes, h.shape[1])
