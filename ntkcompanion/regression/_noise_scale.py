"""A model of the noise scale as a function of x, for prediction intervals under heteroscedastic noise.

The absolute leave-one-out scores are regressed on a few kernel features, with a separate ridge penalty μ.
Each score is then divided by its own leave-one-out prediction, so that their quantile stays out of sample.
For homoscedastic noise, that μ is large and the widths stay proportional to the predictive deviation.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from .._utils.linalg import matmul
from ._nystrom import NystromProblem
from ._posterior import NoiseScale, Posterior
from ._problem import Block, apply_weights
from ._tuning import compute_ridge_loo_errors, make_mu_grid

_MAX_FEATURE_COUNT = 256
_MIN_ROWS_PER_DIMENSION = 10
_MIN_FACTOR = 0.25  # relative to the mean; a linear model of a positive quantity can predict 0 or less


def fit_exact_noise_scale(posterior: Posterior, gram: Tensor) -> Posterior:
    """Return `posterior` with a `NoiseScale` whose features are evenly spaced columns of `gram`."""
    feature_count = min(len(gram), _MAX_FEATURE_COUNT)
    indices = torch.arange(feature_count, device=gram.device) * len(gram) // feature_count
    projection = torch.nn.functional.one_hot(indices, len(gram)).T.to(gram)
    features = gram[:, indices]
    return _fit_noise_scales([posterior], features, features[indices], projection)[0]


def fit_nystrom_noise_scales(posteriors: Sequence[Posterior], problem: NystromProblem) -> list[Posterior]:
    """Return `posteriors` with `NoiseScale`s whose features are the leading eigenfunctions of `problem`."""
    features, projection = problem.sample.K[:, -_MAX_FEATURE_COUNT:], problem.basis[:, -_MAX_FEATURE_COUNT:]
    identity = torch.eye(features.shape[1]).to(features)
    return _fit_noise_scales(posteriors, features.contiguous(), identity, projection)


def _fit_noise_scales(
    posteriors: Sequence[Posterior], features: Tensor, feature_gram: Tensor, projection: Tensor
) -> list[Posterior]:
    """Regress scores on `features` = h(rows, centers) `projection`, (rows, r). `feature_gram` is (r, r).

    `posteriors` must have the same rows and weights, so that they share one diagonalization.
    """
    scores, row_weights = np.hstack([posterior.scores for posterior in posteriors]), posteriors[0].weights
    weights = features.new_tensor(row_weights / row_weights.mean())
    mean_scores = np.average(scores, 0, row_weights)
    targets = features.new_tensor((scores - mean_scores) / np.where(mean_scores > 0, mean_scores, 1))

    blocks = [Block(features, targets, weights)]
    problem = NystromProblem.from_blocks(feature_gram, blocks, blocks)
    grid = _make_restricted_mu_grid(problem, len(scores))
    mus = grid[compute_ridge_loo_errors(problem, grid).argmin(0)]
    filter_factors = problem.spectrum.compute_ridge_filter(mus)
    coefficients = matmul(projection, problem.compute_coefficients(filter_factors))
    distinct_mus, mu_indices = mus.unique(return_inverse=True)
    matrices = zip(problem.compute_loo_residuals(distinct_mus), mu_indices.tolist(), strict=True)
    residuals = [matrix[:, index].clone() for matrix, index in matrices]
    predictions = targets - apply_weights(torch.stack(residuals, dim=1), weights.sum() / weights)

    factors = (1 + predictions).clamp(min=_MIN_FACTOR)
    column_counts = [posterior.scores.shape[1] for posterior in posteriors]
    parts = zip(
        posteriors, coefficients.split(column_counts, 1), factors.split(column_counts, 1), strict=True
    )
    return [_apply_noise_scale(*part) for part in parts]


def _apply_noise_scale(posterior: Posterior, coefficients: Tensor, loo_factors: Tensor) -> Posterior:
    noise_scale = NoiseScale(coefficients.clone(), loo_factors.amin(0), loo_factors.amax(0))
    return replace(posterior, scores=posterior.scores / loo_factors.cpu().numpy(), noise_scale=noise_scale)


def _make_restricted_mu_grid(problem: NystromProblem, row_count: int) -> Tensor:
    """Return the values of μ whose effective dimension Σ λ / (λ + μ) is small relative to `row_count`.

    Scores are heavy-tailed, so leave-one-out alone can choose a fit that interpolates the largest ones.
    """
    grid = make_mu_grid(problem)
    dimensions = problem.spectrum.eigenvalues @ problem.spectrum.compute_ridge_filter(grid)
    return grid[dimensions <= row_count / _MIN_ROWS_PER_DIMENSION]
