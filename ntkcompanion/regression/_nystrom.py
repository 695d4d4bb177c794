"""The Nyström approximation: kernel regression on m centers, in O(n m²) time and O(m²) memory.

With G the Gram matrix of the centers, the features φ(x) = h(x, centers) G^(−1/2) have inner products that
approximate h, and equal it on the centers. Regression on them needs only the sums ΦᵀWΦ and ΦᵀWY, which take
one pass over the rows. ΦᵀWΦ has the eigenvalues of the approximate Gram matrix, so the same filters apply.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from .._utils.linalg import matmul
from .._utils.threads import limit_blas_to_one_thread
from ._posterior import MIN_MU, Posterior
from ._problem import Block, Problem, apply_weights
from ._spectrum import Spectrum

_MAX_CONDITION_NUMBER = 1e5  # of the part of G that is whitened after the sum over the rows
_MAX_DEFLATED_FRACTION = 0.25  # of G's eigenvectors; above this, it is faster to whiten each block


@dataclass(frozen=True)
class NystromProblem(Problem):
    """The problem on m centers. With ΦᵀWΦ = U diag(λ) Uᵀ, B = G^(−1/2) U and c = Uᵀ ΦᵀWY.

    Leave-one-out errors are exact, but evaluated on a `sample` of the rows, whose K is stored as K B.
    """

    sample: Block

    @classmethod
    def from_blocks(cls, center_gram: Tensor, blocks: Iterable[Block], sample: Iterable[Block]) -> Self:
        """Diagonalize `center_gram` = G, (m, m), and all training rows in `blocks`. `sample` is a subset."""
        whitening = _Whitening(center_gram)
        covariance = center_gram.new_zeros(len(whitening.remainder), len(whitening.remainder))
        moments, row_count, total_weight = center_gram.new_zeros(()), 0, 0.0
        # Without the limit, a NumPy kernel leaves BLAS threads busy-waiting during the matrix products.
        with limit_blas_to_one_thread:
            for block in blocks:
                features = apply_weights(whitening.compute_features(block.K), block.weights)
                covariance += matmul(features.T, features)
                moments = moments + matmul(features.T, apply_weights(block.Y, block.weights))
                row_count += len(features)
                total_weight += block.weights.sum().item()
        covariance = matmul(whitening.remainder.T, matmul(covariance, whitening.remainder))
        moments = matmul(whitening.remainder.T, moments)

        spectrum = Spectrum.from_gram(covariance, total_weight)
        basis = matmul(whitening.matrix, spectrum.eigenvectors)
        with limit_blas_to_one_thread:
            projected_blocks = [Block(matmul(block.K, basis), block.Y, block.weights) for block in sample]
        sample_block = Block(*(torch.cat(field) for field in zip(*projected_blocks, strict=True)))
        return cls(spectrum, basis, spectrum.project_targets(moments), total_weight / row_count, sample_block)

    @cached_property
    def squared_features(self) -> Tensor:
        """The elementwise square of `sample.K`."""
        return self.sample.K.square()

    def compute_squared_norms(self, filter_factors: Tensor) -> Tensor:
        """Return Σ (g c)², (t,), where g is `filter_factors`."""
        return (filter_factors * self.components).square().sum(0)

    def compute_loo_residuals(self, mus: Tensor) -> Iterator[Tensor]:
        """Yield the scaled leave-one-out residuals for `mus`: rᵢ / (1 − sᵢ), where sᵢ is the leverage."""
        features, Y, weights = self.sample
        filter_factors = self.spectrum.compute_ridge_filter(mus)
        scales = apply_weights(1 / self._compute_loo_denominators(filter_factors), weights / weights.sum())
        for y, components in zip(Y.T, self.components.T, strict=True):
            yield matmul(features, filter_factors * -components[:, None]).add_(y[:, None]).mul_(scales)

    def compute_posterior(self, mu: float, columns: list[int], sample_prior: Tensor) -> Posterior:
        """Return the posterior of the target `columns` for `mu`. `sample_prior` is h(x, x) on `sample`.

        The component outside the span of the centers keeps its prior variance, and adds to the noise.
        """
        features, Y, weights = self.sample
        filter_factors = self.spectrum.compute_ridge_filter(mu)
        shrinkage_factors = self.spectrum.eigenvalues * filter_factors
        denominators = self._compute_loo_denominators(filter_factors[:, None])[:, 0]
        residuals = Y[:, columns] - matmul(features, filter_factors[:, None] * self.components[:, columns])
        variances = sample_prior - self.squared_features @ shrinkage_factors
        variances += mu / weights * (1 - denominators) ** 2 / denominators  # the leave-one-out correction
        approximation_error = (sample_prior - self.squared_features.sum(1)).mean().clamp(min=0).item()
        min_mu = MIN_MU * self.spectrum.eigenvalues.sum().item()
        noise = max(mu, min_mu) / self.mean_weight + approximation_error
        loo_residuals = residuals / denominators[:, None]
        return Posterior.from_loo_residuals(
            self.basis, shrinkage_factors, noise, loo_residuals, variances, weights
        )

    def _compute_loo_denominators(self, filter_factors: Tensor) -> Tensor:
        """Return 1 − sᵢ on `sample`, (rows, p), where sᵢ is the leverage under `filter_factors`, (m, p)."""
        leverages = self.sample.weights[:, None] * matmul(self.squared_features, filter_factors)
        return (1 - leverages).clamp(min=torch.finfo(torch.float64).eps)


class _Whitening:
    """The map from kernel values K to Φ = K `matrix`, as Φ = F `remainder`, where F is cheap to compute.

    Applying `remainder` to the sum FᵀF instead of each block saves most of the time, but squares the
    condition number of F. So F = [K − K V Vᵀ, K V diag(λ)^(−1/2)] separates the k eigenvectors V of G whose
    eigenvalues λ exceed `_MAX_CONDITION_NUMBER` times the smallest positive one. If k is large, F = Φ.
    """

    def __init__(self, center_gram: Tensor) -> None:
        spectrum = Spectrum.from_gram(center_gram)
        eigenvalues, m = spectrum.eigenvalues, len(center_gram)
        self.matrix = spectrum.eigenvectors * spectrum.compute_ridge_filter(0.0).sqrt()
        min_eigenvalue = eigenvalues.where(eigenvalues > 0, math.inf).min()
        k = int((eigenvalues > _MAX_CONDITION_NUMBER * min_eigenvalue).sum())
        self._is_deflated = k <= _MAX_DEFLATED_FRACTION * m
        if self._is_deflated:
            self._columns = self.matrix[:, m - k :]
            self._deflation = -(self._columns * eigenvalues[m - k :]).T
            self.remainder = torch.block_diag(self.matrix[:, : m - k], torch.eye(k).to(center_gram))
        else:  # the other columns of `matrix` are zero
            self._columns = self.matrix[:, m - spectrum.rank :]
            self.remainder = torch.eye(m).to(center_gram)[m - spectrum.rank :]

    def compute_features(self, K: Tensor) -> Tensor:
        """Return F, of shape (rows, len(`remainder`)), for the kernel values `K`, (rows, m)."""
        if not self._is_deflated:
            return matmul(K, self._columns)
        (row_count, m), k = K.shape, len(self._deflation)
        if k == 0:
            return K
        features = K.new_empty(row_count, m + k)
        features[:, m:] = matmul(K, self._columns)
        matmul(features[:, m:], self._deflation, out=features[:, :m]).add_(K)
        return features
