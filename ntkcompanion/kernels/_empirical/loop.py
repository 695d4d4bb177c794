"""Per-example gradients by a plain autograd loop: the slow method that supports any differentiable model."""

import torch
from torch import Tensor

from .function import ModelFunction
from .gradients import Gradients
from .inputs import Batch, get_batch_size, select_rows
from .model import get_trainable_parameters


class JacobianGradients:
    """A gradient method that runs one forward pass per example and one backward pass per output."""

    def __init__(self, function: ModelFunction, dtype: torch.dtype) -> None:
        self._function, self._dtype = function, dtype
        self._parameters = list(get_trainable_parameters(function).values())
        self._parameter_count = sum(_view_as_real(parameter).numel() for parameter in self._parameters)

    def compute_gradients(self, batch: Batch, cotangents: Tensor) -> Gradients:
        """Return the gradients of `cotangents @ outputs`, running each example as a batch of size 1."""
        shape = get_batch_size(batch), len(cotangents), self._parameter_count
        jacobian = cotangents.new_empty(shape, dtype=self._dtype)
        for index, rows in enumerate(jacobian):
            (outputs,) = self._function(select_rows(batch, slice(index, index + 1)))
            for row, cotangent in zip(rows, cotangents.to(outputs.dtype), strict=True):
                row.copy_(compute_flat_gradient(self._parameters, outputs @ cotangent))
        return Gradients(dense=[jacobian], factored=[])

    def count_stored_elements(self, output_count: int) -> int:
        """Return the number of elements in one example's gradients of `output_count` outputs."""
        return output_count * self._parameter_count

    def count_peak_elements(self, output_count: int) -> int:
        """Return the peak number of elements per example while differentiating `output_count` outputs."""
        return (output_count + 2) * self._parameter_count


def compute_flat_gradient(parameters: list[Tensor], value: Tensor) -> Tensor:
    """Return the gradient of the scalar `value` with respect to `parameters`, as one real vector."""
    if value.requires_grad:
        parts = torch.autograd.grad(value, parameters, retain_graph=True, materialize_grads=True)
    else:  # the forward pass of this example used no trainable parameter
        parts = tuple(map(torch.zeros_like, parameters))
    return torch.cat([_view_as_real(part.to_dense()).flatten() for part in parts])


def _view_as_real(tensor: Tensor) -> Tensor:
    """Return a real view of `tensor`, in which each complex element is a pair of real ones."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
