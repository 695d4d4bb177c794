"""The structures through which Python passes its arrays to the compiled steps.

An OpenMP parallel region takes a single pointer, so a `JOB` holds every argument. It contains only addresses,
and its creator must keep the arrays alive.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from .native import define_intrinsic

Record = Any  # an element of a structured array, whose fields are attributes in compiled code

# A stack of matrices with contiguous rows. The strides are in bytes.
_STACK_FIELDS = "address", "rows", "columns", "matrix_stride", "row_stride"
STACK = np.dtype([(name, np.intp) for name in _STACK_FIELDS])

LAYER = np.dtype(
    [
        # One matrix for each network.
        *((name, STACK) for name in ("W", "b", "W_mean_squares", "b_mean_squares")),
        # One matrix for each team. `h` and `grad_input` are the previous layer's `out` and `delta`.
        *((name, STACK) for name in ("h", "out", "delta", "grad_input", "gradient")),
        ("max_sparse_density", np.float64),
    ]
)

JOB = np.dtype(
    [
        # One matrix for each network. `row_indices` has a row for each step, or no rows for the full batch.
        *((name, STACK) for name in ("X", "y", "row_indices")),
        # One matrix for each thread: the fields of `loops.Scratch`, and each layer's active input width.
        *((name, STACK) for name in ("bounds", "columns", "values", "active_widths")),
        # One matrix for each thread: the fields of `masks.MaskScratch`.
        *((name, STACK) for name in ("sample_codes", "unit_codes", "transposed", "table")),
        ("min_mask_density", np.float64),
        *((name, np.intp) for name in ("layers_address", "layer_count", "member_count", "step_count")),
        # A team is the threads that share a network. Either every thread is a team, or all are one team.
        *((name, np.intp) for name in ("thread_count", "team_count")),
        # The addresses of library functions.
        *((name, np.intp) for name in ("gemm", "omp_get_thread_num", "omp_get_num_threads", "GOMP_barrier")),
        ("rule", np.float64, 4),
    ]
)


def describe_stack(array: np.ndarray) -> tuple[int, ...]:
    """Return the `STACK` fields of a three-dimensional `array`, whose last axis must be contiguous."""
    return array.ctypes.data, *array.shape[1:], *array.strides[:2]


@define_intrinsic
def get_records(typing_context: Any, address: Any, count: Any, dtype: Any) -> Any:
    """Return the array of `count` records of the structured `dtype` at `address`."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_array(context, builder, array_type, values[0], [values[1]], [])

    return array_type(types.intp, types.intp, dtype), emit_ir


@define_intrinsic
def get_matrix(typing_context: Any, stack: Any, index: Any, dtype: Any) -> Any:
    """Return a view of the matrix at `index` in the `STACK` record `stack`."""
    array_type = types.Array(dtype.dtype, 2, "A")

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = builder.bitcast(values[0], cgutils.intp_t.as_pointer())
        address, rows, columns, matrix_stride, row_stride = (
            builder.load(cgutils.gep(builder, fields, field)) for field in range(len(_STACK_FIELDS))
        )
        address = builder.add(address, builder.mul(values[1], matrix_stride))
        return _emit_array(context, builder, array_type, address, [rows, columns], [row_stride])

    return array_type(stack, types.intp, dtype), emit_ir


@define_intrinsic
def get_row(typing_context: Any, matrix: Any, index: Any) -> Any:
    """Return the contiguous row `matrix[index]` with a contiguous type, so that LLVM vectorizes its loops."""
    array_type = types.Array(matrix.dtype, 1, "C")

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(matrix)(context, builder, values[0])
        offset = builder.mul(values[1], builder.extract_value(array.strides, 0))
        address = builder.add(builder.ptrtoint(array.data, cgutils.intp_t), offset)
        return _emit_array(context, builder, array_type, address, [builder.extract_value(array.shape, 1)], [])

    return array_type(matrix, types.intp), emit_ir


def _emit_array(
    context: Any, builder: Any, array_type: Any, address: Any, shape: list[Any], outer_strides: list[Any]
) -> Any:
    array = context.make_array(array_type)(context, builder)
    itemsize = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    data = builder.inttoptr(address, array.data.type)
    strides = [*outer_strides, itemsize]
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
    return array._getvalue()
