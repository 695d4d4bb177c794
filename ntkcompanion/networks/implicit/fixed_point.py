"""The fixed-point solver for an implicit network's forward and backward passes."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..._utils.linalg import compute_operator_norm, matmul
from ...exceptions import EquilibriumError

_FLOAT32_ERROR = 2 * torch.finfo(torch.float32).eps  # the relative error of a matrix product in float32
_MAX_UNSCALED_NORM = 1e6  # rows with norms from 1e-6 to 1e6, and their updates, are within float32's range
_DIVERGENCE_THRESHOLD = 1e12  # the relative residual at which the iteration is abandoned
_MIN_COMPACTION_COST = 2**22  # multiplications; below this, removing converged rows costs more than it saves


class FixedPoint(NamedTuple):
    """The solution x, (n, m), and its feedback F, (n, m), which can warm-start a nearby problem."""

    x: Tensor
    feedback: Tensor


class FixedPointSolver:
    """A solver for Gao et al.'s equilibrium equation (3) and its adjoint, for a batch of row vectors x.

        x = σ(bias + F),    with the feedback F = γ x A / √m

    σ is the ReLU, or multiplication by a 0/1 mask. The iteration multiplies only the latest update of x by A,
    does so in float32 once that is accurate enough, and skips the rows that have converged.

    Parameters
    ----------
    A : Tensor of shape (m, m)
        The weight matrix of a layer of width m.
    gamma : float
        The scale γ. Convergence is guaranteed if γ‖A‖/√m < 1.
    tolerance : float, default 1e-10
        A row has converged when the predicted norm of its next update is at most `tolerance` times the norm
        of its bias. A value below 4 machine epsilons of the dtype of `A` is increased to that.
    max_iterations : int, default 1000
        The maximum number of iterations.

    Attributes
    ----------
    feedback_scale : float
        The factor γ̃ = γ/√m.

    Examples
    --------
    With γA/√m = I/2, the solution is x = 2 relu(bias).

    >>> import torch
    >>> from ntkcompanion.networks import FixedPointSolver
    >>> solver = FixedPointSolver(2 * torch.eye(4, dtype=torch.float64), gamma=0.5)
    >>> bias = torch.tensor([[1, 2, 3, -1]], dtype=torch.float64)
    >>> solver.solve(bias).x.numpy().round(6)
    array([[2., 4., 6., 0.]])
    """

    def __init__(self, A: Tensor, gamma: float, tolerance: float = 1e-10, max_iterations: int = 1000) -> None:
        self.A = A.detach()
        self.feedback_scale = gamma / math.sqrt(len(A))
        self.tolerance = max(tolerance, 4 * torch.finfo(A.dtype).eps)
        self.max_iterations = max_iterations

    @torch.no_grad()
    def solve(
        self,
        bias: Tensor,
        mask: Tensor | None = None,
        *,
        transpose: bool = False,
        guess: Tensor | None = None,
    ) -> FixedPoint:
        """Solve x = σ(bias + γ̃xA) for each row of `bias`.

        Parameters
        ----------
        bias : Tensor of shape (n, m)
            The constant term of each of the n problems.
        mask : Tensor of shape (n, m), optional
            If given, σ multiplies by this 0/1 mask. By default σ is the ReLU.
        transpose : bool, default False
            Whether to use Aᵀ instead of A.
        guess : Tensor of shape (n, m), optional
            The feedback of an earlier solution, as a warm start.

        Returns
        -------
        x : Tensor of shape (n, m)
            The solution, as the first field of a named tuple.
        feedback : Tensor of shape (n, m)
            The feedback F = γ̃xA.

        Raises
        ------
        EquilibriumError
            If the iteration diverges, or has not converged after `max_iterations`.
        """
        norms = bias.norm(dim=1)
        min_norm, max_norm = norms.aminmax()
        if min_norm.item() > 1 / _MAX_UNSCALED_NORM and max_norm.item() < _MAX_UNSCALED_NORM:
            return self._run_iteration(bias, norms, mask, transpose, guess)
        # σ is positively homogeneous, so the rows can be normalized. A zero row stays zero.
        norms = norms[:, None]
        inverse_norms = norms.reciprocal().where(norms > 0, 0)
        guess = None if guess is None else guess * inverse_norms
        normalized = self._run_iteration(
            bias * inverse_norms, bias.new_ones(len(bias)), mask, transpose, guess
        )
        return FixedPoint(normalized.x.mul_(norms), normalized.feedback.mul_(norms))

    def _run_iteration(
        self, bias: Tensor, norms: Tensor, mask: Tensor | None, transpose: bool, guess: Tensor | None
    ) -> FixedPoint:
        x = _apply_activation(bias.clone() if guess is None else bias + guess, mask)
        feedback = self._multiply_by_weights(x, 1.0, transpose).to(bias.dtype).mul_(self.feedback_scale)
        solution, row_indices = None, None  # after a compaction: all rows' values, and the unconverged rows
        max_residual = 0.0
        for iteration in range(1, self.max_iterations + 1):
            previous_x, x = x, _apply_activation(bias + feedback, mask)
            update = torch.sub(x, previous_x, out=previous_x)
            residuals = update.norm(dim=1).div_(norms)
            previous_residual, max_residual = max_residual, residuals.max().item()
            contraction = 1.0 if iteration == 1 else _predict_contraction(max_residual / previous_residual)
            if max_residual * contraction <= self.tolerance:
                return _merge_rows(solution, row_indices, x, feedback)
            if not max_residual < _DIVERGENCE_THRESHOLD:
                break
            if (active := self._find_unconverged_rows(residuals, contraction)) is not None:
                solution = _merge_rows(solution, row_indices, x, feedback)
                row_indices = active if row_indices is None else row_indices[active]
                bias, norms, mask = bias[active], norms[active], None if mask is None else mask[active]
                x, feedback, update = x[active], feedback[active], update[active]
            feedback.add_(
                self._multiply_by_weights(update, max_residual, transpose), alpha=self.feedback_scale
            )
        lipschitz_constant = self.feedback_scale * compute_operator_norm(self.A)
        raise EquilibriumError(
            f"found no equilibrium: after {iteration} iterations the relative residual is "
            f"{max_residual:.3g}, above tolerance={self.tolerance:.3g}. Here γ‖A‖/√m = "
            f"{lipschitz_constant:.3g}, and convergence is guaranteed only below 1; reduce gamma, or "
            "increase max_iterations if the residual is small"
        )

    def _multiply_by_weights(self, update: Tensor, relative_norm: float, transpose: bool) -> Tensor:
        """Return `update` · A, in float32 if that meets the tolerance for rows of norm `relative_norm`."""
        use_float32 = select_product_dtype(self.tolerance / relative_norm, self.A) == torch.float32
        A = self._A_float32 if use_float32 else self.A
        return matmul(update.to(A.dtype), A.T if transpose else A)

    @cached_property
    def _A_float32(self) -> Tensor:
        return self.A.float()

    def _find_unconverged_rows(self, residuals: Tensor, contraction: float) -> Tensor | None:
        """Return the indices of the unconverged rows, or None if removing the others saves too little."""
        if len(residuals) * self.A.numel() < _MIN_COMPACTION_COST:
            return None
        (active_indices,) = torch.where(residuals * contraction > self.tolerance)
        return active_indices if len(active_indices) < 0.75 * len(residuals) else None


def _predict_contraction(latest_ratio: float) -> float:
    """Return a conservative estimate of the next ratio of successive residuals, from `latest_ratio`."""
    return min(max(1.5 * latest_ratio, 0.1), 1.0)


def _apply_activation(preactivation: Tensor, mask: Tensor | None) -> Tensor:
    return preactivation.relu_() if mask is None else preactivation.mul_(mask)


def _merge_rows(
    solution: FixedPoint | None, row_indices: Tensor | None, x: Tensor, feedback: Tensor
) -> FixedPoint:
    if solution is None:
        return FixedPoint(x, feedback)
    solution.x[row_indices] = x
    solution.feedback[row_indices] = feedback
    return solution


def select_product_dtype(tolerance: float, operand: Tensor) -> torch.dtype:
    """Return float32 if a float32 product on the device of `operand` meets `tolerance`, or else its dtype."""
    if tolerance < _FLOAT32_ERROR:
        return operand.dtype
    backend = torch.backends.cuda if operand.is_cuda else torch.backends.mkldnn
    is_full_precision = backend.matmul.fp32_precision in ("none", "ieee")  # not TF32 or bfloat16
    return torch.float32 if is_full_precision else operand.dtype
