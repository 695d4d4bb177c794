"""The choice among the sparse loops, the mask products and BLAS for a layer, and the call to BLAS."""

import math

import numpy as np
from numba.extending import get_cython_function_address
from numpy import ndarray as Matrix

from .job import get_row
from .native import call_subroutine, compile_function
from .padding import compute_padded_width
from .simd import HALF_VECTOR_BYTES, HAS_AVX2, HAS_AVX512

_MAX_NARROW_FAN_IN = 8  # up to this fan-in, the loops are faster at any density
_MIN_BLAS_COST = 2**19  # multiplications; below this, the overhead of BLAS exceeds its speedup
_AVX2_BREAK_EVEN_DENSITY = 0.58
_TRANSPOSE, _NO_TRANSPOSE = b"TN"


def compute_max_sparse_density(n: int, fan_in: int, fan_out: int, dtype: np.dtype) -> float:
    """Return the density of a batch of `n` inputs below which the sparse loops are faster than BLAS.

    BLAS becomes more efficient as n grows, and the two break even at a measured density of about 3/∛n. With
    AVX2, a SIMD vector has enough registers to hide the latency of a multiply-add, so the loops break even no
    lower than `_AVX2_BREAK_EVEN_DENSITY`. They also compute the padding of each row, which BLAS does not.
    """
    lane_utilization = fan_out / compute_padded_width(max(fan_out, 1), dtype)
    density = 3 / n ** (1 / 3)
    if lane_utilization <= 0.5:
        return density * lane_utilization
    if fan_in <= _MAX_NARROW_FAN_IN or n * fan_in * fan_out < _MIN_BLAS_COST:
        return math.inf
    if HAS_AVX2 and not HAS_AVX512:
        return max(density, _AVX2_BREAK_EVEN_DENSITY * lane_utilization)
    return density


def compute_min_mask_density(n: int, fan_in: int, fan_out: int, dtype: np.dtype) -> float:
    """Return the density of `n` inputs above which `masks` is the fastest backward pass. It may exceed 1.

    Its cost does not depend on the density. The formula is fitted to measured break-even points, which rise
    if few rows or columns share each table, or if `fan_in` does not fill its SIMD vectors.
    """
    lanes = HALF_VECTOR_BYTES // dtype.itemsize
    padding_factor = math.ceil(fan_in / lanes) * lanes / fan_in if fan_in else math.inf
    return (0.2 + 8 / n + 4 / max(fan_out, 1)) * padding_factor**2


@compile_function
def estimate_density(h: Matrix) -> float:
    """Return the fraction of nonzeros in up to four rows of `h`."""
    nonzero_count = size = 0
    for i in range(0, len(h), len(h) // 4 + 1):
        row = get_row(h, i)
        size += len(row)
        for j in range(len(row)):
            nonzero_count += row[j] != 0
    return nonzero_count / size


def get_gemm_address(dtype: np.dtype) -> int:
    """Return the address of the matrix product for `dtype` in SciPy's BLAS."""
    return get_cython_function_address(
        "scipy.linalg.cython_blas", "sgemm" if dtype == np.float32 else "dgemm"
    )


@compile_function
def multiply_dense(gemm: int, left: Matrix, right: Matrix, out: Matrix) -> None:
    """Write `left @ right` into `out` with `gemm`. Each factor is a padded matrix or its transpose."""
    itemsize, scalar = out.itemsize, out.dtype.type
    # BLAS is column-major, so it computes outᵀ = rightᵀ leftᵀ.
    call_subroutine(
        gemm,
        (
            np.uint8(_NO_TRANSPOSE if right.strides[1] == itemsize else _TRANSPOSE),
            np.uint8(_NO_TRANSPOSE if left.strides[1] == itemsize else _TRANSPOSE),
            np.int32(right.shape[1]), np.int32(len(left)), np.int32(left.shape[1]),
            scalar(1),
            right, np.int32(max(right.strides) // itemsize),
            left, np.int32(max(left.strides) // itemsize),
            scalar(0),
            out, np.int32(out.strides[0] // itemsize),
        ),
    )  # fmt: skip
