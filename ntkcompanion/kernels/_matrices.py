"""Result types, allocation and block slicing for kernel matrices."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float64]
Matrix = Array | Tensor


def allocate_tensor(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return an uninitialized float32 or float64 tensor on `device`."""
    if device.type == "cpu":  # NumPy allocates huge pages, which are much faster to write the first time
        return torch.from_numpy(np.empty(shape, f"f{dtype.itemsize}"))
    return torch.empty(shape, dtype=dtype, device=device)


def iter_slices(start: int, stop: int, step: int) -> list[slice]:
    """Return consecutive slices of length `step` from `start` to `stop`. The last may extend past `stop`."""
    return [slice(offset, offset + step) for offset in range(start, stop, step)]
