"""The padded copies of an ensemble's parameters, with RMSprop's mean squares."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from ....exceptions import InputError
from .padding import make_padded_copy, make_padded_zeros


class CpuLayer:
    """One layer of E networks: `W`, (E, fan_in, fan_out), `b`, (E, 1, fan_out), and their mean squares v.

    The output layer stores each column `W` as a row, to fill SIMD vectors.
    """

    def __init__(self, W: np.ndarray, b: np.ndarray, dtype: np.dtype, *, is_output: bool) -> None:
        axes = (0, 2, 1) if is_output else (0, 1, 2)
        self.stored_W = make_padded_copy(W.transpose(axes), dtype)
        self.stored_W_mean_squares = make_padded_zeros(self.stored_W.shape, dtype)
        self.W, self.W_mean_squares = (
            self.stored_W.transpose(axes),
            self.stored_W_mean_squares.transpose(axes),
        )
        self.b, self.b_mean_squares = make_padded_copy(b, dtype), make_padded_zeros(b.shape, dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "cannot copy or pickle an RMSprop trainer on a CPU, because its buffers would lose their "
            "padding; copy its `networks` instead"
        )


def make_cpu_layers(weights: Sequence[Tensor], biases: Sequence[Tensor]) -> list[CpuLayer]:
    """Return layers that hold copies of `weights` and `biases`, in the dtype of the first weights."""
    if weights[0].dtype not in (torch.float32, torch.float64):
        raise InputError(f"networks on a CPU must have dtype float32 or float64, not {weights[0].dtype}")
    arrays = [(W.detach().numpy(), b.detach().numpy()) for W, b in zip(weights, biases, strict=True)]
    dtype = arrays[0][0].dtype
    return [CpuLayer(W, b, dtype, is_output=index == len(arrays) - 1) for index, (W, b) in enumerate(arrays)]
