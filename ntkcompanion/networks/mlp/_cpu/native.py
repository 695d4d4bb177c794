"""Compilation of C callbacks with Numba, and their calls to C and Fortran functions."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ....exceptions import Refusal

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise Refusal(
        "NUMBA_DISABLE_JIT is set, but networks on a CPU use LLVM vector instructions that cannot be "
        "interpreted; unset it, or use device='cuda'"
    )

# Without its runtime (NRT), Numba counts no references and rejects code that allocates. A failed allocation
# in one thread would leave the others waiting at a barrier.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

# These functions can be called only from compiled code. Omitting their wrappers shortens the compilation.
_compile_private = partial(numba.njit, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
compile_function, compile_inline = _compile_private(), _compile_private(forceinline=True)
# Numba optimizes a function again in each of its callers, unless it is compiled only as part of its caller.
compile_in_caller = _compile_private(inline="always")

# An intrinsic receives its argument types, and returns its signature and a function that emits LLVM IR.
# Compiled code calls it without `typing_context`.
define_intrinsic: Callable[..., Callable[..., Any]] = intrinsic


def compile_callback(function: Callable[[int], None], variant: str) -> Any:
    """Compile `function` as a C function of one address, or load it from Numba's cache.

    Numba caches beside this file, or else in the user's cache directory. Closures of one function must differ
    in `variant`, so that concurrent processes never write different code to the same cache file.
    """
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    # Numba uses this name as the cache key, and would not otherwise detect a change to an imported module.
    function.__qualname__ = f"{function.__name__}_{variant}_{hashlib.sha256(sources).hexdigest()[:8]}"
    try:
        return numba.cfunc("void(intp)", cache=True, **_OPTIONS)(function)
    except RuntimeError:  # if neither directory is writable, each process recompiles
        return numba.cfunc("void(intp)", **_OPTIONS)(function)


@define_intrinsic
def call_int_function(typing_context: Any, address: Any) -> Any:
    """Return the result of the C function `int (void)` at `address`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_call(builder, values[0], cgutils.int32_t, [])

    return types.int32(address), emit_ir


@define_intrinsic
def call_subroutine(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the `void` function at `address` with a pointer to each scalar or array in `arguments`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [
            context.make_array(value_type)(context, builder, value).data
            if isinstance(value_type, types.Array)
            else cgutils.alloca_once_value(builder, value)
            for value_type, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        ]
        _emit_call(builder, values[0], ir.VoidType(), pointers)

    return types.void(address, arguments), emit_ir


def _emit_call(builder: Any, address: Any, return_type: Any, arguments: list[Any]) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, function_type.as_pointer()), arguments)
