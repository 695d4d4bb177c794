"""The fixed point as an operation that autograd and `torch.func` differentiate implicitly (Lemma 2.3)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._utils.linalg import is_tracked_by_autograd, matmul
from .fixed_point import FixedPointSolver

SolverFactory = Callable[[Tensor], FixedPointSolver]


def solve_fixed_point(bias: Tensor, M: Tensor, mask: Tensor | None, make_solver: SolverFactory) -> Tensor:
    """Solve x = σ(bias + γ̃xM) for x, (n, m), differentiably in `bias`, (n, m), and `M`, (m, m).

    σ is the ReLU, or multiplication by the 0/1 `mask` if given. `make_solver(M)` sets γ̃ and the tolerance.
    """
    if any(is_tracked_by_autograd(tensor) for tensor in (bias, M, mask) if tensor is not None):
        return _FixedPointFunction.apply(bias, M, mask, make_solver)
    # The overhead of `apply` equals the cost of a small network's whole forward pass.
    return _FixedPointFunction.forward(bias, M, mask, make_solver)


class _FixedPointFunction(torch.autograd.Function):
    """The derivative rules of `solve_fixed_point`.

    Near a solution, σ multiplies by a constant mask D, so each derivative is another fixed point:

        dx = D∘(d bias + γ̃ x dM + γ̃ dx M),    and for b = ∂L/∂bias,    b = D∘(∂L/∂x + γ̃ b Mᵀ).

    No iterate is stored, and derivatives of any order follow from these two equations.
    """

    @staticmethod
    def forward(bias: Tensor, M: Tensor, mask: Tensor | None, make_solver: SolverFactory) -> Tensor:
        return make_solver(M).solve(bias, mask).x

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, M, mask, make_solver = inputs
        context.save_for_backward(output, M, mask)
        context.save_for_forward(output, M, mask)
        context.make_solver, context.feedback_scale = make_solver, make_solver(M).feedback_scale

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        x, M, mask = context.saved_tensors
        b = solve_fixed_point(grad_output, M.T, _get_active_mask(x, mask), context.make_solver)
        _, M_needs_gradient, _, _ = context.needs_input_grad
        return b, matmul(context.feedback_scale * b.T, x).T if M_needs_gradient else None, None, None

    @staticmethod
    def jvp(context: Any, d_bias: Tensor, d_M: Tensor, *_: None) -> Tensor:
        x, M, mask = context.saved_tensors
        tangent_bias = d_bias + context.feedback_scale * x @ d_M
        return solve_fixed_point(tangent_bias, M, _get_active_mask(x, mask), context.make_solver)

    @staticmethod
    def vmap(
        info: Any,
        in_dims: tuple[int | None, ...],
        bias: Tensor,
        M: Tensor,
        mask: Tensor | None,
        make_solver: SolverFactory,
    ) -> tuple[Tensor, int]:
        """Solve a batch as one problem with all its rows if `M` is unbatched, and sequentially otherwise."""

        def move_batch_axis(tensor: Tensor, axis: int | None) -> Tensor:
            return tensor.expand(info.batch_size, -1, -1) if axis is None else tensor.movedim(axis, 0)

        bias_axis, M_axis, mask_axis, _ = in_dims
        biases = move_batch_axis(bias, bias_axis)
        masks = None if mask is None else move_batch_axis(mask, mask_axis)
        if M_axis is None:
            flat_mask = None if masks is None else masks.flatten(0, 1)
            solution = solve_fixed_point(biases.flatten(0, 1), M, flat_mask, make_solver)
            return solution.reshape(biases.shape), 0
        solutions = [
            solve_fixed_point(biases[k], matrix, None if masks is None else masks[k], make_solver)
            for k, matrix in enumerate(move_batch_axis(M, M_axis))
        ]
        return torch.stack(solutions), 0


def _get_active_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    """Return the mask D at the solution `x`: `mask` if given, and otherwise the ReLU's derivative."""
    return x.detach().sign() if mask is None else mask
