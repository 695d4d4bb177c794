"""Products with the Jacobian J of one batch and with Jᵀ, by the fastest method that is correct for the model.

A vector in parameter space is flat and real, as `compute_flat_gradient` returns it. A vector in output space
has shape (batch size, C).
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext, suppress

import torch
from torch import Tensor
from torch.func import functional_call, jvp

from ...exceptions import InputError
from ...seeding import generator
from .cached_graph import CachedGraph
from .dispatch import MatmulMode
from .function import ModelFunction
from .inputs import Batch, select_rows
from .loop import compute_flat_gradient
from .model import get_epsilon, get_model_device, get_trainable_parameters
from .vectorized import map_attributes_to_names

_MAX_COMPARED_EXAMPLES = 16
_MAX_ADJOINT_ERROR = 1e-2
_MIN_MODE_COST = 2**23  # multiplications per parameter tensor, to amortize the overhead of `MatmulMode`
_MAX_PARALLEL_PARAMETER_COUNT = 2**21  # each thread holds its own gradient


class BatchJacobian:
    """The Jacobian of `function` on a private copy of `batch`. Subclasses define the product with J."""

    method: str
    byte_count = 0  # the bytes that the instance retains, in excess of the size of `batch`
    is_parallelizable = False  # whether its products should run on one thread, beside those of other batches

    def __init__(self, function: ModelFunction, batch: Batch, outputs: Tensor) -> None:
        self._function = function
        self._parameters = list(get_trainable_parameters(function).values())
        self._batch = {path: tensor.clone() for path, tensor in batch.items()}
        self._initial_outputs = outputs.detach().clone()

    def __len__(self) -> int:
        return len(self._initial_outputs)

    def compute_jvp(self, w: Tensor) -> Tensor:
        """Return Jw."""
        raise NotImplementedError

    def compute_vjp(self, v: Tensor) -> Tensor:
        """Return Jᵀv. Raise `InputError` if the outputs have changed since construction."""
        outputs, expected = self._function(self._batch), self._initial_outputs
        tolerance = get_epsilon(expected) ** 0.5 * max(1, expected.abs().max().item())
        if not (outputs - expected).abs().max() <= tolerance:
            raise InputError(
                "model output has changed since the operator was created: model or output_fn is random, or "
                "reads state that cannot be copied, such as a global variable or a closure"
            )
        return _compute_vjp(self._parameters, outputs, v)


class _GraphJacobian(BatchJacobian):
    """A Jacobian that keeps the autograd graphs of its batch, and never runs the model again."""

    method = "cached graph"

    def __init__(self, function: ModelFunction, batch: Batch, outputs: Tensor) -> None:
        super().__init__(function, {}, outputs)
        self._graph = CachedGraph(function, batch)
        self.byte_count = max(0, self._graph.byte_count - sum(tensor.nbytes for tensor in batch.values()))
        parameter_count = sum(parameter.numel() for parameter in self._parameters)
        is_large = len(self) * parameter_count >= _MIN_MODE_COST * len(self._parameters)
        self._make_matmul_mode = MatmulMode if outputs.is_cpu and is_large else nullcontext
        # Threads divide a small batch's operators poorly. The model's own code may not be thread-safe.
        self.is_parallelizable = (
            outputs.is_cpu
            and not is_large
            and parameter_count <= _MAX_PARALLEL_PARAMETER_COUNT
            and not self._graph.calls_model_code
        )

    def compute_jvp(self, w: Tensor) -> Tensor:
        with self._make_matmul_mode():
            return self._graph.compute_jvp(_unflatten_vector(w, self._parameters))

    def compute_vjp(self, v: Tensor) -> Tensor:
        with self._make_matmul_mode():
            return _compute_vjp(self._parameters, self._graph.outputs, v)


class _ForwardModeJacobian(BatchJacobian):
    method = "forward mode"

    @torch.no_grad()
    def compute_jvp(self, w: Tensor) -> Tensor:
        names = list(get_trainable_parameters(self._function))
        attributes = map_attributes_to_names(self._function)

        def run_forward(*parameters: Tensor) -> Tensor:
            tensors = dict(zip(names, parameters, strict=True))
            state = {attribute: tensors[name] for attribute, name in attributes.items() if name in tensors}
            return functional_call(self._function, state, (self._batch,), tie_weights=False)

        return jvp(run_forward, tuple(self._parameters), tuple(_unflatten_vector(w, self._parameters)))[1]


class _DoubleBackwardJacobian(BatchJacobian):
    method = "double backward"

    def compute_jvp(self, w: Tensor) -> Tensor:
        return CachedGraph(self._function, self._batch).compute_jvp(_unflatten_vector(w, self._parameters))


class _LoopJacobian(BatchJacobian):
    """A Jacobian that needs only first-order reverse mode, with one backward pass per row of J."""

    method = "loop"

    def compute_jvp(self, w: Tensor) -> Tensor:
        return torch.stack([row @ w for row in self._iter_rows()]).view(len(self), -1)

    def _iter_rows(self) -> Iterator[Tensor]:
        for index in range(len(self)):
            for value in self._function(select_rows(self._batch, [index]))[0]:
                yield compute_flat_gradient(self._parameters, value)


class _ExplicitJacobian(_LoopJacobian):
    """A Jacobian that runs the loop once, and keeps J."""

    method = "cached Jacobian"

    def __init__(self, function: ModelFunction, batch: Batch, outputs: Tensor, w: Tensor) -> None:
        super().__init__(function, batch, outputs)
        self._matrix = w.new_empty(outputs.numel(), len(w))
        for index, row in enumerate(self._iter_rows()):
            self._matrix[index] = row
        self.byte_count = self._matrix.nbytes

    def compute_jvp(self, w: Tensor) -> Tensor:
        return (self._matrix @ w).view(len(self), -1)

    def compute_vjp(self, v: Tensor) -> Tensor:
        return v.flatten().to(self._matrix) @ self._matrix


class JacobianFactory:
    """A factory of validated `BatchJacobian` objects, which together retain at most `memory` bytes."""

    def __init__(self, function: ModelFunction, memory: float) -> None:
        self._function = function
        self._parameters = list(get_trainable_parameters(function).values())
        self._free_bytes = memory
        self._is_cache_full = memory == 0
        self._rng = generator(0, "operator checks")
        self._w = self._sample_normal_like(compute_flat_gradient(self._parameters, torch.zeros(())))

    def make_jacobian(self, batch: Batch) -> BatchJacobian:
        """Return the Jacobian of `batch` by the first method that passes the test ⟨v, Jw⟩ = ⟨Jᵀv, w⟩.

        The test is needed because an `autograd.Function` without a higher derivative may raise no error.
        """
        outputs = self._function(batch)
        if not outputs.isfinite().all():
            raise InputError("model output contains NaN or infinity at a row of X")
        v = self._sample_normal_like(outputs)
        expected, tolerance = self._compute_reference(batch, outputs, v)
        outputs = outputs.detach()
        jacobian: BatchJacobian
        for jacobian_class in (_GraphJacobian, _ForwardModeJacobian, _DoubleBackwardJacobian):
            if jacobian_class is _GraphJacobian and self._is_cache_full:
                continue
            with suppress(Exception):  # an unsupported derivative can raise any exception type
                jacobian = jacobian_class(self._function, batch, outputs)
                if jacobian.byte_count > self._free_bytes:
                    self._is_cache_full = True
                    continue
                if jacobian_class is _GraphJacobian:
                    self._function(select_rows(batch, [0]))  # may overwrite a buffer that the graph needs
                    jacobian.compute_vjp(v)
                if abs((v * jacobian.compute_jvp(self._w)).sum().item() - expected) <= tolerance:
                    break
        else:
            if outputs.numel() * self._w.nbytes <= self._free_bytes:
                jacobian = _ExplicitJacobian(self._function, batch, outputs, self._w)
            else:
                jacobian = _LoopJacobian(self._function, batch, outputs)
        self._free_bytes -= jacobian.byte_count
        return jacobian

    def _compute_reference(self, batch: Batch, outputs: Tensor, v: Tensor) -> tuple[float, float]:
        """Return ⟨Jᵀv, w⟩ and its tolerance. Raise `InputError` if Jᵀv is not finite or depends on the batch.

        `validate_model` does not cover this batch, which can be larger than the one that it tests.
        """
        gradient = _compute_vjp(self._parameters, outputs, v)
        if not (norm := gradient.norm().item()) < math.inf:
            raise InputError("the kernel is not finite: model has an infinite or NaN gradient at a row of X")

        rows = slice(None, None, max(2, math.ceil(len(v) / _MAX_COMPARED_EXAMPLES)))
        row_v = torch.zeros_like(v)
        row_v[rows] = self._sample_normal_like(v[rows])
        row_gradient = _compute_vjp(self._parameters, outputs, row_v)
        # The deviation from linearity measures the actual precision of the backward pass. It is lower than
        # that of the dtype in a model with a float32 layer or an iterative solver.
        residual = _compute_vjp(self._parameters, outputs, v + row_v).sub_(gradient).sub_(row_gradient)
        epsilon = get_epsilon(outputs)
        tolerance = min(epsilon ** (2 / 3) * norm + 1000 * residual.norm().item(), _MAX_ADJOINT_ERROR * norm)

        residual = _compute_vjp(self._parameters, self._function(select_rows(batch, rows)), row_v[rows])
        # The bound is loose because a rounding error can move an activation across the kink of a ReLU.
        if residual.sub_(row_gradient).norm() > max(epsilon**0.25 * row_gradient.norm().item(), tolerance):
            raise InputError(
                f"model gradient for one example depends on other examples in the batch, at a batch size of "
                f"{len(v)}; call model.eval() to disable dropout and batch statistics"
            )
        return (gradient * self._w).sum().item(), tolerance

    def _sample_normal_like(self, tensor: Tensor) -> Tensor:
        values = torch.from_numpy(self._rng.standard_normal(tensor.shape))
        return values.to(get_model_device(self._function), tensor.dtype)


def _compute_vjp(parameters: list[Tensor], outputs: Tensor, v: Tensor) -> Tensor:
    return compute_flat_gradient(parameters, (outputs * v).sum())


def _unflatten_vector(w: Tensor, parameters: list[Tensor]) -> list[Tensor]:
    """Split `w` into tensors with the shapes and dtypes of `parameters`."""
    parts = w.split([parameter.numel() * (1 + parameter.is_complex()) for parameter in parameters])
    return [
        (torch.complex(part[::2], part[1::2]) if parameter.is_complex() else part)
        .view_as(parameter)
        .to(parameter.dtype)
        for part, parameter in zip(parts, parameters, strict=True)
    ]
