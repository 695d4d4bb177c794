"""Weighted kernel regression in diagonal form.

The fit is f(x) = h(x, centers) ω, and its loss is Σ wᵢ (f(xᵢ) − yᵢ)². In a suitable basis B, the solution for
any filter factors g is ω = B diag(g) c. Here every training point is a center; `_nystrom` uses a subset.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .._utils.linalg import matmul
from ._held_out import apply_filters, compute_squared_errors
from ._spectrum import Spectrum


class Block(NamedTuple):
    """Data for k rows: `K` = h(rows, centers), (k, m), targets `Y`, (k, t), and positive `weights`, (k,)."""

    K: Tensor
    Y: Tensor
    weights: Tensor


def apply_weights(matrix: Tensor, weights: Tensor) -> Tensor:
    """Return √W `matrix`, with W = diag(`weights`), which makes a weighted sum of squares unweighted."""
    return matrix if (weights == 1).all() else weights.sqrt()[:, None] * matrix


def compute_weighted_gram(gram: Tensor, weights: Tensor) -> Tensor:
    """Return √W H √W, where H is `gram` and W = diag(`weights`)."""
    return apply_weights(apply_weights(gram, weights).T, weights).T


@dataclass(frozen=True)
class Problem(ABC):
    """A diagonalized problem: its `spectrum`, the `basis` B, (m, m), and the target `components` c, (m, t).

    `error_factors`, (rows, 1), multiply the squared leave-one-out residuals, so that a row's weight in model
    selection can differ from its weight in the loss.
    """

    spectrum: Spectrum
    basis: Tensor
    components: Tensor
    mean_weight: float
    error_factors: Tensor | float = field(default=1.0, kw_only=True)

    def compute_coefficients(self, filter_factors: Tensor) -> Tensor:
        """Return ω, (m, t), from `filter_factors`: (m, t) for one filter per target, or (m, 1) for all."""
        return matmul(self.basis, filter_factors * self.components)

    def compute_held_out_errors(self, filter_factors: Tensor, blocks: Iterable[Block]) -> Tensor:
        """Return the weighted sum of squared errors over `blocks`, (p, t), for `filter_factors`, (m, p)."""
        errors = filter_factors.new_zeros(filter_factors.shape[1], self.components.shape[1])
        # With fewer fits than centers, it is cheaper to compute the coefficients of every fit explicitly.
        has_few_fits = errors.numel() < len(filter_factors)
        omegas = matmul(self.basis, apply_filters(self.components, filter_factors)) if has_few_fits else None
        for block in blocks:
            K, Y = apply_weights(block.K, block.weights), apply_weights(block.Y, block.weights)
            if omegas is None:
                errors += compute_squared_errors(matmul(K, self.basis), filter_factors, self.components, Y)
            else:
                predictions = matmul(K, omegas).unflatten(1, (Y.shape[1], -1))
                errors += (predictions - Y[:, :, None]).square().sum(0).T
        return errors

    @abstractmethod
    def compute_squared_norms(self, filter_factors: Tensor) -> Tensor:
        """Return the squared RKHS norms (t,) of the fits with `filter_factors`, (m, t)."""

    @abstractmethod
    def compute_loo_residuals(self, mus: Tensor) -> Iterator[Tensor]:
        """Yield, for each target column, the leave-one-out ridge residuals (rows, p) for the p `mus`.

        The residuals are scaled so that their squares sum to the weighted mean squared error.
        """


@dataclass(frozen=True)
class ExactProblem(Problem):
    """The problem on all training points. With √W H √W = V diag(λ) Vᵀ, B = √W V and c = Bᵀ Y."""

    Y: Tensor
    weights: Tensor
    is_centered: bool

    @classmethod
    def from_block(cls, training: Block, *, centered: bool = False) -> Self:
        """Diagonalize `training`, whose K is the Gram matrix. `centered` means that Y has weighted mean 0."""
        gram, Y, weights = training
        spectrum = Spectrum.from_gram(compute_weighted_gram(gram, weights), weights.sum().item())
        basis = apply_weights(spectrum.eigenvectors, weights)
        return cls(spectrum, basis, matmul(basis.T, Y), weights.mean().item(), Y, weights, centered)

    def compute_squared_norms(self, filter_factors: Tensor) -> Tensor:
        """Return Σ λ (g c)², (t,), where g is `filter_factors`."""
        return self.spectrum.eigenvalues @ (filter_factors * self.components).square()

    def compute_loo_residuals(self, mus: Tensor) -> Iterator[Tensor]:
        """Yield the scaled leave-one-out residuals for `mus`, recentering the targets if they are centered.

        Centered targets sum to 0, which would leak the left-out target. Without row i, their mean decreases
        by wᵢ yᵢ / (Σw − wᵢ). By linearity, the residual increases by that times the residual for y = 1.
        """
        weights, total_weight = self.weights[:, None], self.spectrum.n
        targets = torch.cat([torch.ones_like(weights), self.Y], dim=1)
        weighted_targets = apply_weights(targets, self.weights / total_weight)
        residuals = self.spectrum.compute_loo_residuals(mus, weighted_targets)
        residuals_of_ones = next(residuals)
        remaining_weights = total_weight - weights
        mean_shifts = torch.where(remaining_weights > 0, weights * self.Y / remaining_weights, 0)
        for residual, mean_shift in zip(residuals, mean_shifts.T, strict=True):
            yield residual + mean_shift[:, None] * residuals_of_ones if self.is_centered else residual
