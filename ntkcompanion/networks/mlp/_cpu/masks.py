"""The last hidden layer's backward pass, as products with a binary matrix.

A network has one output, so this layer's δ is diag(e) M diag(w), where e is the output layer's δ, w is its
weights, and the mask M, (n, fan_out), is 1 where a unit is active. A product with M needs only sums of rows,
which the method of the Four Russians (Arlazarov et al. 1970) looks up: it tabulates the 16 subset sums of
every four rows, and so adds one vector instead of four. As in `loops.py`, there are no bounds checks.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Matrix

from .._update_rule import UpdateRule
from .job import get_row
from .loops import apply_gradient
from .native import compile_function
from .simd import (
    HALF_VECTOR_BYTES,
    TILE_SIZE,
    apply_threshold,
    load_half_vector,
    prefetch_vector_for_write,
    store_vector,
    transpose_tile,
)

CODE_BITS = 4  # the rows in a group, whose entries of M form one code
_SUBSET_COUNT = 2**CODE_BITS
_GROUPS_PER_TABLE = 16
TABLE_BYTES = _GROUPS_PER_TABLE * _SUBSET_COUNT * HALF_VECTOR_BYTES  # 32 KB, for the L1 cache


class MaskScratch(NamedTuple):
    """One thread's buffers."""

    sample_codes: Matrix  # (n, ⌈fan_out / 4⌉): the rows of M
    unit_codes: Matrix  # (⌈n / 4⌉, fan_out): the columns of M
    transposed: Matrix  # (fan_out, half a vector): a block of Wᵀ or of its gradient
    table: Matrix  # one row of `TABLE_BYTES`


@compile_function
def _write_bit(codes: Matrix, activations: Matrix, bit: int) -> None:
    """Set `bit` of `codes` where `activations` is positive. Bit 0 also clears the other bits."""
    kept_bits, value = np.uint8(255 if bit else 0), np.uint8(1 << bit)
    for i in range(len(activations)):
        code_row, row = get_row(codes, i), get_row(activations, i)
        for j in range(len(row)):
            code = np.uint8(code_row[j] & kept_bits)
            code_row[j] = np.uint8(code | value) if row[j] > 0 else code


@compile_function
def _multiply_mask(
    left: np.ndarray, codes: Matrix, right: np.ndarray, matrix: Matrix, out: Matrix, table: Matrix
) -> None:
    """Write diag(`left`) M diag(`right`) `matrix` into `out`, for half a SIMD vector of columns.

    Bit b of `codes[i, group]` is M[i, group + b × group_count], where `codes` has group_count columns.
    """
    lanes = 8 * HALF_VECTOR_BYTES // np.finfo(table.dtype).bits  # unlike `itemsize`, this is a constant
    group_count = codes.shape[1]
    for first_group in range(0, group_count, _GROUPS_PER_TABLE):
        block = codes[:, first_group : first_group + _GROUPS_PER_TABLE]
        for group in range(block.shape[1]):
            sums = table[:, group * _SUBSET_COUNT * lanes :]  # its first entry, for the empty set, stays 0
            for bit in range(CODE_BITS):
                row = min(first_group + group + bit * group_count, len(right) - 1)
                term = right[row] * load_half_vector(matrix, row, 0)
                for code in range(1 << bit):
                    total = load_half_vector(sums, 0, code * lanes) + term
                    store_vector(sums, 0, (code + (1 << bit)) * lanes, total)
        is_last_table = first_group + _GROUPS_PER_TABLE >= group_count
        for i in range(len(block)):
            total = load_half_vector(out, i, 0) if first_group else load_half_vector(table, 0, 0)
            for group in range(block.shape[1]):
                total += load_half_vector(table, 0, (group * _SUBSET_COUNT + block[i, group]) * lanes)
            store_vector(out, i, 0, left[i] * total if is_last_table else total)


@compile_function
def _transpose_matrix(matrix: Matrix, out: Matrix) -> None:
    """Write the transpose of `matrix` into `out`. The rest of each row's last tile is set to 0."""
    for row in range(0, len(matrix), TILE_SIZE):
        for column in range(0, len(out), TILE_SIZE):
            transpose_tile(matrix, row, column, out)


@compile_function
def backward_and_update(
    h: Matrix,
    activations: Matrix,
    errors: np.ndarray,
    output_weights: np.ndarray,
    W: Matrix,
    mean_squares: Matrix,
    rule: UpdateRule,
    grad_input: Matrix,
    buffer: Matrix,
    scratch: MaskScratch,
) -> None:
    """Do as `loops.backward_and_update`, for δ = diag(`errors`) M diag(`output_weights`).

    M is 1 where `activations`, the layer's output, is positive.
    """
    n, width = activations.shape
    unit_groups, sample_groups = -(-width // CODE_BITS), -(-n // CODE_BITS)
    sample_codes, unit_codes = (
        scratch.sample_codes[:n, :unit_groups],
        scratch.unit_codes[:sample_groups, :width],
    )
    for bit in range(CODE_BITS):
        _write_bit(sample_codes, activations[:, bit * unit_groups : (bit + 1) * unit_groups], bit)
        _write_bit(unit_codes, activations[bit * sample_groups : (bit + 1) * sample_groups], bit)
    transposed, table, lanes = scratch.transposed[:width], scratch.table, HALF_VECTOR_BYTES // W.itemsize
    for start in range(0, len(W), lanes):
        units = slice(start, start + lanes)
        for unit in range(start, start + lanes):  # other threads read these rows in the forward pass
            for column in range(0, W.shape[1], 2 * lanes):
                prefetch_vector_for_write(W, unit, column)
        if len(grad_input):
            _transpose_matrix(W[units], transposed)
            _multiply_mask(errors, sample_codes, output_weights, transposed, grad_input[:, units], table)
            for i in range(n):
                gradient = load_half_vector(grad_input, i, start)
                store_vector(
                    grad_input, i, start, apply_threshold(gradient, load_half_vector(h, i, start), 0.0)
                )
        _multiply_mask(output_weights, unit_codes.T, errors, h[:, units], transposed, table)
        gradients = buffer[: len(W[units]), :width]
        _transpose_matrix(transposed, gradients)
        apply_gradient(gradients, W[units], mean_squares[units], rule)
