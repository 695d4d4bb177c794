"""A dispatch mode that runs the matrix products of a backward pass by the package's `matmul`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..._utils.linalg import matmul


class MatmulMode(TorchDispatchMode):
    """A mode that replaces `torch.mm` on dense matrices. It acts below autograd, which is unaffected.

    Every operator pays for a Python call, so the mode suits only large batches.
    """

    def __torch_dispatch__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.ops.aten.mm.default and not types and all(map(_has_blas_layout, args)):
            return matmul(*args)
        return function(*args, **(kwargs or {}))


def _has_blas_layout(matrix: Tensor) -> bool:
    """Return whether `matrix` is in row-major or column-major order, and so neither sparse nor broadcast."""
    return matrix.layout == torch.strided and (matrix.is_contiguous() or matrix.T.is_contiguous())
