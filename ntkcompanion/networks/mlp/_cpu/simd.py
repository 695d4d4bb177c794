"""A SIMD vector type for Numba: 256 consecutive bytes of a matrix row, held in registers.

Numba keeps an array of accumulators in memory, so each addition also costs a load and a store. LLVM's vector
type stays in registers, and is split to fit the CPU: four registers with AVX-512, eight with AVX2, sixteen on
Arm. This module exposes that type to Numba, with elementwise + − × ÷ and a few other functions.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from .native import define_intrinsic

VECTOR_BYTES = 256
HALF_VECTOR_BYTES = VECTOR_BYTES // 2
CACHE_LINE_BYTES = 64
TILE_SIZE = 8  # the rows and the columns that `transpose_tile` moves
GROUP_SIZE = 8  # the number of vectors whose partial sums fill one vector

_CPU_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
if _CPU_FEATURES is None:
    _CPU_FEATURES = binding.get_host_cpu_features().flatten()
HAS_AVX2, HAS_AVX512 = (f"+{feature}" in _CPU_FEATURES.split(",") for feature in ("avx2", "avx512f"))


class SimdVector(types.Type):
    """The Numba type of a vector, by default with 64 float32 lanes or 32 float64 lanes."""

    def __init__(self, dtype: types.Float, byte_count: int = VECTOR_BYTES) -> None:
        self.dtype, self.lanes = dtype, 8 * byte_count // dtype.bitwidth
        super().__init__(f"SimdVector({dtype}, {self.lanes})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: SimdVector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lanes))


@define_intrinsic
def make_zero_vector(typing_context: Any, matrix: Any) -> Any:
    """Return a zero vector with the dtype of `matrix`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return SimdVector(matrix.dtype)(matrix), emit_ir


@define_intrinsic
def load_vector(typing_context: Any, matrix: Any, row: Any, start: Any) -> Any:
    """Return `matrix[row, start : start + lanes]`. There is no bounds check, so the rows must be padded."""
    return SimdVector(matrix.dtype)(matrix, types.intp, types.intp), _emit_load


@define_intrinsic
def load_half_vector(typing_context: Any, matrix: Any, row: Any, start: Any) -> Any:
    """Return the first half of the lanes of `load_vector`."""
    return SimdVector(matrix.dtype, HALF_VECTOR_BYTES)(matrix, types.intp, types.intp), _emit_load


@define_intrinsic
def store_vector(typing_context: Any, matrix: Any, row: Any, start: Any, vector: Any) -> Any:
    """Write `vector` to `matrix[row, start : start + lanes]`, without a bounds check."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(
            values[3], _emit_pointer(context, builder, values[3].type, matrix, *values[:3]), align=1
        )

    return types.void(matrix, types.intp, types.intp, vector), emit_ir


@define_intrinsic
def transpose_tile(typing_context: Any, matrix: Any, row: Any, column: Any, out: Any) -> Any:
    """Write the transpose of the square tile at `matrix[row, column]` to `out[column, row]`.

    Rows past the end of `matrix` count as zeros, and rows past the end of `out` are not written.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        row_type = ir.VectorType(context.get_value_type(matrix.dtype), TILE_SIZE)
        # These stand for the rows past the end: one is read, and the other written.
        placeholders = {argument: cgutils.alloca_once_value(builder, row_type(None)) for argument in (0, 3)}

        def emit_row_pointer(argument: int, first_row: Any, offset: int, start: Any) -> Any:
            array_type, array = signature.args[argument], values[argument]
            row_count = builder.extract_value(
                context.make_array(array_type)(context, builder, array).shape, 0
            )
            index = builder.add(first_row, cgutils.intp_t(offset))
            pointer = _emit_pointer(context, builder, row_type, array_type, array, index, start)
            return builder.select(builder.icmp_signed("<", index, row_count), pointer, placeholders[argument])

        rows = [builder.load(emit_row_pointer(0, values[1], i, values[2]), align=1) for i in range(TILE_SIZE)]
        for i, result in enumerate(_emit_transpose(builder, rows)):
            builder.store(result, emit_row_pointer(3, values[2], i, values[1]), align=1)

    return types.void(matrix, types.intp, types.intp, out), emit_ir


@define_intrinsic
def compute_sqrt(typing_context: Any, vector: Any) -> Any:
    """Return the elementwise square root of `vector`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_llvm_call(builder, "sqrt", vector, values[0])

    return vector(vector), emit_ir


@define_intrinsic
def compute_abs(typing_context: Any, vector: Any) -> Any:
    """Return the elementwise absolute value of `vector`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_llvm_call(builder, "fabs", vector, values[0])

    return vector(vector), emit_ir


@define_intrinsic
def apply_threshold(typing_context: Any, vector: Any, criterion: Any, threshold: Any) -> Any:
    """Return `vector` with zeros where `criterion` ≤ `threshold`. NaN propagates, to expose overflows."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        thresholds = _emit_broadcast(context, builder, values[2], threshold, vector)
        mask = builder.fcmp_ordered("<=", values[1], thresholds)
        return builder.select(mask, context.get_constant_null(vector), values[0])

    return vector(vector, criterion, threshold), emit_ir


@define_intrinsic
def find_nonzero_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the integer whose bit i is set if lane i of `vector` is not 0."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_nonzero = builder.fcmp_unordered("!=", values[0], context.get_constant_null(vector))
        return builder.zext(builder.bitcast(is_nonzero, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.uint64(vector), emit_ir


@define_intrinsic
def count_trailing_zeros(typing_context: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of `bits`, which must not be 0."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.uint64(types.uint64), emit_ir


@define_intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, by a tree reduction."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(_emit_fold(builder, values[0], 1, 1), cgutils.int32_t(0))

    return vector.dtype(vector), emit_ir


@define_intrinsic
def store_partial_sums(typing_context: Any, partial_sums: Any, index: Any, vector: Any) -> Any:
    """Fold `vector` to 1/`GROUP_SIZE` of its lanes, and store them as entry `index` of `partial_sums`.

    These first levels of `sum_lanes` add whole registers. The other levels need shuffles within a register,
    which `accumulate_group_sums` shares among `GROUP_SIZE` vectors.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        folded = _emit_fold(builder, values[2], 1, vector.lanes // GROUP_SIZE)
        data = context.make_array(partial_sums)(context, builder, values[0]).data
        builder.store(
            folded, builder.gep(builder.bitcast(data, folded.type.as_pointer()), [values[1]]), align=1
        )

    return types.void(partial_sums, types.intp, vector), emit_ir


@define_intrinsic
def accumulate_group_sums(typing_context: Any, totals: Any, start: Any, partial_sums: Any, index: Any) -> Any:
    """Add the sums of `GROUP_SIZE` entries of `partial_sums`, from `index`, to `totals`, from `start`."""
    vector = SimdVector(totals.dtype)

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def emit_address(array: Any, offset: Any, value_type: Any) -> Any:
            data = context.make_array(totals)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [offset]), value_type.as_pointer())

        offset = builder.mul(values[3], cgutils.intp_t(vector.lanes // GROUP_SIZE))
        group = builder.load(emit_address(values[2], offset, context.get_value_type(vector)), align=1)
        sums = _emit_fold(builder, group, GROUP_SIZE, 1)
        pointer = emit_address(values[0], values[1], sums.type)
        builder.store(builder.fadd(builder.load(pointer, align=1), sums), pointer, align=1)

    return types.void(totals, types.intp, totals, types.intp), emit_ir


@define_intrinsic
def prefetch_vector(typing_context: Any, matrix: Any, row: Any, start: Any) -> Any:
    """Start to load `matrix[row, start : start + lanes]` into the cache. The row need not exist."""
    return types.void(matrix, types.intp, types.intp), partial(_emit_prefetch, is_write=False)


@define_intrinsic
def prefetch_vector_for_write(typing_context: Any, matrix: Any, row: Any, start: Any) -> Any:
    """Do as `prefetch_vector`, and also start to invalidate the copies in other cores' caches."""
    return types.void(matrix, types.intp, types.intp), partial(_emit_prefetch, is_write=True)


@define_intrinsic
def copy_and_test(typing_context: Any, source: Any, index: Any, destination: Any, position: Any) -> Any:
    """Copy `source[index]` to `destination[position]`, and return 1 if any of its bits is set, or else 0.

    The value passes through an integer register, which needs fewer instructions than a floating-point test.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def emit_address(array_type: Any, value: Any, offset: Any) -> Any:
            array = context.make_array(array_type)(context, builder, value)
            pointer = cgutils.get_item_pointer(context, builder, array_type, array, [offset])
            return builder.bitcast(pointer, ir.IntType(source.dtype.bitwidth).as_pointer())

        bits = builder.load(emit_address(source, *values[:2]))
        builder.store(bits, emit_address(destination, *values[2:]))
        return builder.zext(cgutils.is_not_null(builder, bits), cgutils.intp_t)

    return types.uintp(source, types.intp, destination, types.intp), emit_ir


def _register_operator(operation: Callable[..., Any], instruction: str) -> None:
    """Overload `operation` for two vectors, or a vector and a scalar. LLVM may emit fused multiply-adds."""

    @type_callable(operation)
    def make_typer(typing_context: Any) -> Any:
        return lambda left, right: next(
            (operand for operand in (left, right) if isinstance(operand, SimdVector)), None
        )

    @lower_builtin(operation, SimdVector, SimdVector)
    @lower_builtin(operation, SimdVector, types.Float)
    @lower_builtin(operation, types.Float, SimdVector)
    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (
            _emit_broadcast(context, builder, value, value_type, signature.return_type)
            for value, value_type in zip(values, signature.args, strict=True)
        )
        return getattr(builder, instruction)(left, right, flags=["contract"])


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


def _emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value_type = context.get_value_type(signature.return_type)
    return builder.load(_emit_pointer(context, builder, value_type, signature.args[0], *values), align=1)


def _emit_prefetch(context: Any, builder: Any, signature: Any, values: Any, *, is_write: bool) -> None:
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    pointer = _emit_pointer(context, builder, cgutils.int8_t, signature.args[0], *values)
    for offset in range(0, VECTOR_BYTES, CACHE_LINE_BYTES):
        address = builder.gep(pointer, [cgutils.intp_t(offset)])
        # The last two arguments select every cache level, and data.
        builder.call(prefetch, [address, *map(cgutils.int32_t, (int(is_write), 3, 1))])


def _emit_pointer(
    context: Any, builder: Any, value_type: Any, matrix_type: Any, matrix: Any, row: Any, start: Any
) -> Any:
    array = context.make_array(matrix_type)(context, builder, matrix)
    row_stride = builder.extract_value(array.strides, 0)
    row_pointer = cgutils.pointer_add(builder, array.data, builder.mul(row, row_stride))
    return builder.bitcast(builder.gep(row_pointer, [start]), value_type.as_pointer())


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: types.Type, vector_type: SimdVector
) -> Any:
    """Broadcast a scalar `value` to every lane of `vector_type`, or return a vector `value` unchanged."""
    if value_type == vector_type:
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    vector = builder.insert_element(context.get_constant_null(vector_type), scalar, cgutils.int32_t(0))
    return _emit_shuffle(builder, vector, [0] * vector_type.lanes)


def _emit_fold(builder: Any, vector: Any, segment_count: int, lanes: int) -> Any:
    """Add the halves of each of `segment_count` segments of `vector`, until each has `lanes` lanes."""
    while (half := vector.type.count // segment_count // 2) >= lanes:
        indices = [index for index in range(vector.type.count) if index // half % 2 == 0]
        left = _emit_shuffle(builder, vector, indices)
        right = _emit_shuffle(builder, vector, [index + half for index in indices])
        vector = builder.fadd(left, right, flags=["contract"])
    return vector


def _emit_transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose a tile in three stages, each of which exchanges one bit of the row and column indices."""
    for bit in (1, 2, 4):
        shuffled = []
        for i in range(TILE_SIZE):
            indices = [TILE_SIZE * bool(j & bit) + (j & ~bit | i & bit) for j in range(TILE_SIZE)]
            shuffled.append(_emit_shuffle(builder, rows[i & ~bit], indices, rows[i | bit]))
        rows = shuffled
    return rows


def _emit_shuffle(builder: Any, vector: Any, indices: list[int], other: Any = None) -> Any:
    """Select the lanes `indices` of `vector`, followed by those of `other`."""
    mask = ir.VectorType(cgutils.int32_t, len(indices))(indices)
    return builder.shuffle_vector(vector, vector if other is None else other, mask)


def _emit_llvm_call(builder: Any, name: str, vector_type: SimdVector, vector: Any) -> Any:
    signature = ir.FunctionType(vector.type, [vector.type])
    full_name = f"llvm.{name}.v{vector_type.lanes}f{vector_type.dtype.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), [vector])
