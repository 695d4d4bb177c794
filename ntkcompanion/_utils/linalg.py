"""Linear algebra routines that are missing from torch, or slow in it."""

import math
from functools import partial
from itertools import combinations

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .threads import can_use_torch_threads, limit_blas_to_one_thread, run_in_threads

_MAX_EXACT_NORM_SIZE = 512  # rows or columns; up to this size, the norm uses a full eigendecomposition
_MIN_NUMPY_COST = 2**19  # multiplications; below this, the overhead of calling NumPy cancels its speedup
_MIN_COST_PER_THREAD = 2**22  # multiplications
_MIN_SYMMETRIC_BLOCK_SIZE = 48  # rows; BLAS is inefficient on smaller blocks


def matmul(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """Compute `torch.matmul(left, right, out=out)`, with NumPy's BLAS where possible.

    NumPy's BLAS is up to twice as fast on AMD CPUs. It is used for two float32 or float64 CPU matrices that
    autograd does not track, and runs on torch's thread pool. The product of a matrix and its own transposed
    view takes half the time. A loop of small products saves a few microseconds per product inside
    `limit_blas_to_one_thread`.
    """
    if not _should_use_numpy(left, right):
        return torch.matmul(left, right, out=out)
    a, b = left.numpy(force=True), right.numpy(force=True)  # views, even of a parameter
    if out is None:
        out = left.new_empty(len(a), b.shape[1])
    product = out.numpy()
    thread_count = min(torch.get_num_threads(), a.size * b.shape[1] // _MIN_COST_PER_THREAD)
    with limit_blas_to_one_thread:
        if thread_count <= 1:
            _multiply_arrays(a, b, product)
        elif len(a) >= _MIN_SYMMETRIC_BLOCK_SIZE * thread_count and right.is_set_to(left.T):
            chunks = _split_range(len(a), thread_count)
            # The blocks on the diagonal cost half as much, so scheduling them last balances the threads.
            blocks = [*combinations(chunks, 2), *zip(chunks, chunks, strict=True)]
            run_in_threads(partial(_multiply_symmetric_block, a, *block, product) for block in blocks)
        elif len(a) >= b.shape[1]:
            chunks = _split_range(len(a), thread_count)
            run_in_threads(partial(_multiply_arrays, a[rows], b, product[rows]) for rows in chunks)
        else:
            chunks = _split_range(b.shape[1], thread_count)
            run_in_threads(partial(_multiply_arrays, a, b[:, chunk], product[:, chunk]) for chunk in chunks)
    return out


def _should_use_numpy(left: Tensor, right: Tensor) -> bool:
    return (
        left.ndim == right.ndim == 2
        and left.numel() * right.shape[1] >= _MIN_NUMPY_COST
        and left.dtype == right.dtype
        and left.dtype in (torch.float32, torch.float64)
        and left.is_cpu
        and right.is_cpu
        and not is_tracked_by_autograd(left)
        and not is_tracked_by_autograd(right)
        and can_use_torch_threads()
    )


def is_tracked_by_autograd(tensor: Tensor) -> bool:
    """Return whether reverse-mode or forward-mode autograd, or a `torch.func` transform, tracks `tensor`."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    try:
        # A transform wraps its tensors, and even a view of a constant. The wrapper has no accessible storage.
        tensor.detach().untyped_storage().data_ptr()
    except RuntimeError:
        return tensor.layout == torch.strided  # a sparse tensor has no storage either
    return unpack_dual(tensor).tangent is not None


@np.errstate(all="ignore")  # as in torch, an overflow gives inf without a warning
def _multiply_arrays(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    np.matmul(left, right, out=out)


def _multiply_symmetric_block(matrix: np.ndarray, rows: slice, columns: slice, out: np.ndarray) -> None:
    """Write the block (`rows`, `columns`) of `matrix @ matrix.T` to `out`, and mirror it."""
    _multiply_arrays(matrix[rows], matrix[columns].T, out[rows, columns])  # NumPy calls syrk on the diagonal
    if rows != columns:
        out[columns, rows] = out[rows, columns].T


def _split_range(length: int, count: int) -> list[slice]:
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]


def compute_operator_norm(matrix: Tensor) -> float:
    """Return the largest singular value of `matrix`; if large, to about six digits by Lanczos iteration."""
    M = matrix.detach().double()
    M = M if len(M) >= M.shape[1] else M.T
    max_magnitude = max(abs(bound.item()) for bound in M.aminmax())
    if not 0 < max_magnitude < math.inf:
        return max_magnitude
    size = M.shape[1]
    if size <= _MAX_EXACT_NORM_SIZE:
        return torch.linalg.eigvalsh(M.T @ M)[-1].sqrt().item()

    def apply_gram(vector: np.ndarray) -> np.ndarray:
        return ((M @ torch.from_numpy(vector).to(M.device)) @ M).cpu().numpy()

    gram = LinearOperator((size, size), apply_gram, dtype=np.float64)
    v0 = np.cos(np.arange(size) ** 2.0)  # deterministic, and unlikely to be orthogonal to an eigenvector
    with limit_blas_to_one_thread:
        (eigenvalue,) = eigsh(gram, k=1, v0=v0, tol=1e-4, return_eigenvectors=False)
    return math.sqrt(eigenvalue)
