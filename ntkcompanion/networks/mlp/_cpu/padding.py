"""Matrices whose rows are padded, so that they can be read and written in whole SIMD vectors."""

import math

import numpy as np

from .simd import CACHE_LINE_BYTES, VECTOR_BYTES


def compute_padded_width(column_count: int, dtype: np.dtype) -> int:
    """Return `column_count` rounded up to whole SIMD vectors."""
    lanes = VECTOR_BYTES // dtype.itemsize
    return math.ceil(column_count / lanes) * lanes


def make_padded_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return a stack of zero matrices with cache-aligned rows, each zero-padded to whole SIMD vectors.

    The row stride has one extra cache line, because a power-of-two stride causes cache conflict misses.
    """
    matrix_count, row_count, column_count = shape
    row_stride = compute_padded_width(column_count, dtype) * dtype.itemsize + CACHE_LINE_BYTES
    buffer = np.zeros(matrix_count * row_count * row_stride + CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES
    return np.ndarray(shape, dtype, buffer, offset, (row_count * row_stride, row_stride, dtype.itemsize))


def make_padded_copy(stack: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return a copy of `stack` in `dtype`, with the memory layout of `make_padded_zeros`."""
    copy = make_padded_zeros(stack.shape, dtype)
    copy[:] = stack
    return copy
