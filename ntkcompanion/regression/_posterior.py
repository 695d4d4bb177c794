"""The posterior variance and conformal prediction intervals of ridge regression.

The ridge fit is the posterior mean of a Gaussian process with covariance h and noise variance μ. The
posterior variance is v(x) = h(x, x) − h(x, X) (H + μI)⁻¹ h(X, x), and the predictive variance is v(x) + μ.
Real data need not have that scale, or be Gaussian. So the half-width of an interval is √(v(x) + μ) times a
quantile of the standardized leave-one-out residuals. `_noise_scale` adds a factor for heteroscedastic noise.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._migrations import Migratable
from .._utils.linalg import matmul
from ..exceptions import InputError
from ._problem import Block, compute_weighted_gram
from ._spectrum import compute_shifted_cholesky

MIN_MU = 1e-13  # relative to the trace: about the smallest shift that a Cholesky factorization resolves


@dataclass(frozen=True)
class NoiseScale:
    """The factor 1 + h(x, centers) `coefficients` on the width of an interval, for each of t columns.

    `coefficients` is (m, t). The factor is clipped to [`min_factor`, `max_factor`], each (t,).
    """

    coefficients: Tensor
    min_factor: Tensor
    max_factor: Tensor

    def predict(self, K: Tensor) -> Tensor:
        """Return the factors (k, t) from `K` = h(points, centers), (k, m)."""
        return (1 + matmul(K, self.coefficients)).clamp(self.min_factor, self.max_factor)


@dataclass(frozen=True)
class Posterior(Migratable):
    """The posterior for one μ and the t target columns that use it.

    Its variance is v(x) = h(x, x) − Σⱼ sⱼ (h(x, centers) B)ⱼ², with `shrinkage_factors` s and `basis` B.
    """

    basis: Tensor
    shrinkage_factors: Tensor
    noise: float  # the noise variance of a row of mean weight
    scores: np.ndarray  # (rows, t): the absolute leave-one-out residuals, in standard deviations
    weights: np.ndarray
    noise_scale: NoiseScale | None = None  # if given, `scores` have been divided by its factors

    @classmethod
    def from_loo_residuals(
        cls,
        basis: Tensor,
        shrinkage_factors: Tensor,
        noise: float,
        residuals: Tensor,
        variances: Tensor,
        weights: Tensor,
    ) -> Self:
        """Build a posterior from the leave-one-out `residuals`, (rows, t), and `variances` v, (rows,)."""
        deviations = (variances.clamp(min=0) + noise).sqrt().clamp(min=1e-150)
        scores = residuals.abs() / deviations[:, None]
        return cls(basis, shrinkage_factors, noise, scores.cpu().numpy(), weights.cpu().numpy())

    @classmethod
    def from_exact_fit(cls, training: Block, mu: float) -> Self:
        """Build the posterior of the exact fit to `training` with the penalty `mu`.

        With R = (H + μW⁻¹)⁻¹, the leave-one-out residual of row i is (R y)ᵢ / Rᵢᵢ, and v + μ / wᵢ = 1 / Rᵢᵢ.
        """
        gram, Y, weights = training
        mu = max(mu, MIN_MU * (gram.diagonal() @ weights).item(), 1e-300)
        L = compute_shifted_cholesky(compute_weighted_gram(gram, weights), mu)
        if L is None:
            raise InputError(f"mu={mu:.3g} is below the kernel's rounding error; increase mu for error bars")
        inverse = torch.linalg.solve_triangular(L, weights.sqrt().diag(), upper=False)
        root = inverse.T  # R = root rootᵀ
        diagonal = root.norm(dim=1) ** 2
        residuals = matmul(root, matmul(root.T, Y)) / diagonal[:, None]
        noise, variances = mu / weights.mean().item(), 1 / diagonal - mu / weights
        return cls.from_loo_residuals(root, torch.ones_like(weights), noise, residuals, variances, weights)

    def compute_variance(self, K: Tensor, prior: Tensor) -> Tensor:
        """Return v at k points, from `K` = h(points, centers), (k, m), and `prior` = h(x, x), (k,)."""
        return (prior - matmul(K, self.basis).square_() @ self.shrinkage_factors).clamp(min=0)

    def predict_half_widths(self, K: Tensor, prior: Tensor, level: float) -> np.ndarray:
        """Return the half-widths (k, t) at coverage `level`. `K` and `prior` are as in `compute_variance`."""
        half_widths = self.compute_half_widths(self.compute_variance(K, prior).cpu().numpy(), level)
        return half_widths * self.noise_scale.predict(K).cpu().numpy() if self.noise_scale else half_widths

    def compute_half_widths(self, variances: np.ndarray, level: float) -> np.ndarray:
        """Return the half-widths (k, t) where v is `variances`, (k,), before `noise_scale` is applied.

        The rank of a new score among the training scores is uniform on 1, …, row_count + 1. If there are too
        few rows for the coverage `level`, the half-widths are infinite.
        """
        row_count, column_count = self.scores.shape
        probability = level * (row_count + 1) / row_count
        if probability > 1:
            return np.full((len(variances), column_count), math.inf)
        quantiles = np.quantile(self.scores, probability, axis=0, weights=self.weights, method="inverted_cdf")
        return np.outer(np.sqrt(variances + self.noise), quantiles)
