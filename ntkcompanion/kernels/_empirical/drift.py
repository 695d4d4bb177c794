"""The relative change of a model's tangent kernel on a probe batch, with or without batch statistics."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ...exceptions import InputError
from ...seeding import generator
from .checks import is_close, require_differentiable_outputs, validate_model
from .function import ModelFunction
from .inputs import Examples
from .kernel import empirical_ntk
from .linearized import Jacobian, disable_fused_kernels
from .model import GLOBAL_STATE_LOCK, get_parameter_dtype, get_trainable_parameters

_MAX_KERNEL_ROWS = 2048  # a larger kernel matrix is not formed
_DIRECTION_COUNT = 32


class KernelDrift:
    """The Frobenius-norm ratio ‖K − K₀‖ / ‖K₀‖ for the full (mC, mC) kernel of `function` on `probe`.

    K₀ is the kernel at construction. If K is large, or if the m examples interact as in batch normalization,
    then K is replaced by K V, for fixed random orthonormal columns V. E‖A V‖² is proportional to ‖A‖² for
    every A (Hutchinson's estimator), and the drift is exact if V is square.
    """

    def __init__(self, function: ModelFunction, probe: Examples) -> None:
        self._function, (self._batch,) = function, probe.chunks
        outputs = function(self._batch)
        require_differentiable_outputs(function, outputs)
        if not is_close(function(self._batch), outputs):
            raise InputError(
                "model output differs between identical calls in evaluation mode, so it has no kernel; "
                "draw random numbers only if self.training is true"
            )
        row_count = outputs.numel()
        self._directions = None
        if row_count > _MAX_KERNEL_ROWS or not _has_per_example_kernel(function, probe):
            normal = generator(0, "kernel drift").normal(size=(row_count, min(row_count, _DIRECTION_COUNT)))
            self._directions = torch.linalg.qr(torch.from_numpy(normal)).Q.T.to(outputs)
        self.is_exact = self._directions is None or row_count <= _DIRECTION_COUNT
        self._initial_kernel = self._compute_kernel()
        if not self._initial_kernel.any():
            raise InputError("model has a zero gradient on every probe example; change its initialization")

    def measure(self) -> float:
        """Return the drift at the current parameters of the function."""
        return ((self._compute_kernel() - self._initial_kernel).norm() / self._initial_kernel.norm()).item()

    def _compute_kernel(self) -> Tensor:
        if self._directions is None:
            dtype = torch.promote_types(get_parameter_dtype(self._function), torch.float32)
            with GLOBAL_STATE_LOCK, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                # The warning recommends `method`, which `compare_with_linearization` does not take.
                kernel = empirical_ntk(self._function, {"batch": self._batch}, outputs="full", dtype=dtype)
            return torch.as_tensor(kernel)
        multiply = make_kernel_product(self._function, self._batch)
        return torch.stack([multiply(direction) for direction in self._directions]).double()


def _has_per_example_kernel(function: ModelFunction, probe: Examples) -> bool:
    """Return whether `empirical_ntk` accepts `function`, which requires independent examples."""
    try:
        validate_model(function, [probe])
    except InputError:
        return False
    return True


def make_kernel_product(model: nn.Module, inputs: object) -> Callable[[Tensor], Tensor]:
    """Return the map u ↦ J Jᵀ u on flat vectors, for the Jacobian J of the whole batch `model(inputs)`."""
    with disable_fused_kernels(model):
        outputs = model(inputs).flatten()
    jacobian = Jacobian([outputs], list(get_trainable_parameters(model).values()))
    return lambda vector: jacobian.multiply_by_kernel([vector])[0]
