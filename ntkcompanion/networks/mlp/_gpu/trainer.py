"""The training loop on a GPU, which launches each step as one CUDA graph."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ....exceptions import InputError
from .._update_rule import UpdateRule
from .stacked import make_stacked_layers, run_forward_pass


class GpuTrainer:
    """A trainer of `weights` and `biases`, in place, on `X`, (n, d) or (E, n, d), and `y`, (E, n)."""

    def __init__(
        self, weights: Sequence[Tensor], biases: Sequence[Tensor], X: Tensor, y: Tensor, rule: UpdateRule
    ) -> None:
        W = weights[0]
        self.layers, self._rule = make_stacked_layers(weights, biases), rule
        self._X, self._y = X.to(W).expand(len(W), -1, -1), y.to(W)[..., None]
        self._member_indices = torch.arange(len(W), device=W.device)[:, None]
        self._row_indices: Tensor | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def run_steps(self, first_step: int, last_step: int, batches: Iterator[Tensor] | None) -> int:
        """Take one step, so that the caller's count is right after an interrupt; return the step reached."""
        with torch.cuda.device_of(self._X):
            if batches is not None:
                self._set_row_indices(next(batches))
            if first_step == 0 or not self._X.is_cuda:  # the first step runs eagerly, to load the kernels
                self._run_step()
            else:
                self._replay_graph()
        return first_step + 1

    def _set_row_indices(self, batch: Tensor) -> None:
        if self._row_indices is None:
            self._row_indices = self._member_indices.new_empty(len(self._X), batch.shape[-1])
        if batch.shape[-1] != self._row_indices.shape[1]:
            sizes = f"{self._row_indices.shape[1]} and {batch.shape[-1]}"
            raise InputError(f"batches must have one size on a GPU, but have the sizes {sizes}")
        self._row_indices.copy_(batch)

    def _run_step(self) -> None:
        X, y = self._X, self._y
        if self._row_indices is not None:
            batch = self._member_indices, self._row_indices
            X, y = X[batch], y[batch]
        delta: Any = run_forward_pass(self.layers, X)
        delta -= y
        delta *= 2 / y.shape[1]  # the gradient of the mean squared error with respect to the outputs
        for layer in reversed(self.layers):
            delta = layer.backward_and_update(delta, self._rule)

    def _replay_graph(self) -> None:
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # The default capture stream is process-wide, and belongs to the first GPU used.
            with torch.cuda.graph(self._graph, stream=torch.cuda.Stream(self._X.device)):
                self._run_step()
        self._graph.replay()
