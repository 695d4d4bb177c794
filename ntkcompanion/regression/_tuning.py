"""Leave-one-out selection of the regularization parameter: the ridge penalty μ, or another filter's."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ._problem import Problem
from ._spectrum import Spectrum

Filters = Callable[[Spectrum], Tensor]  # a spectrum with m eigenvalues -> the factors (m, p) of p filters


def make_mu_grid(problem: Problem) -> Tensor:
    """Return five values of μ per decade, from 1e-6 to 1e4 times the mean eigenvalue of `problem`.

    The optimal μ is proportional to the sample weights, so their mean shifts the grid by whole decades.
    """
    eigenvalues = problem.spectrum.eigenvalues
    mean = eigenvalues.sum() / problem.spectrum.n
    shift = math.trunc(math.log10(problem.mean_weight))
    return mean * torch.logspace(shift - 6, shift + 4, 51, dtype=eigenvalues.dtype, device=eigenvalues.device)


def compute_ridge_loo_errors(problem: Problem, mus: Tensor) -> Tensor:
    """Return the leave-one-out mean squared error, (p, t), of ridge regression for the p values in `mus`."""
    return _sum_squared_residuals(problem, problem.compute_loo_residuals(mus))


def compute_loo_errors(problem: Problem, filters: Filters, min_eigenvalue: float) -> Tensor:
    """Return the leave-one-out mean squared error, (p, t), of p `filters`, flat below `min_eigenvalue`.

    The leave-one-out formula of ridge regression is wrong for other filters, especially near interpolation.
    But a fit is linear in its filter. So each filter is approximated by a linear combination of ridge
    filters, on the range of the eigenvalues with any row left out. Their residuals combine in the same way.
    """
    eigenvalues = problem.spectrum.eigenvalues
    max_eigenvalue = eigenvalues[-1].item()
    mus = _make_log_grid(min_eigenvalue / 1e3, max_eigenvalue * 1e3, per_decade=5).to(eigenvalues)
    nodes = _make_log_grid(min_eigenvalue / 1e5, max_eigenvalue, per_decade=20).to(eigenvalues)
    nodes = torch.cat([nodes.new_zeros(1), nodes])[:, None]
    residual_factors = 1 - nodes * filters(Spectrum(nodes[:, 0], torch.empty(0), problem.spectrum.n))
    ridge_residual_factors = mus / (nodes + mus)
    coefficients = torch.linalg.pinv(ridge_residual_factors, rtol=1e-9) @ residual_factors
    ridge_residuals = problem.compute_loo_residuals(mus)
    return _sum_squared_residuals(problem, (column @ coefficients for column in ridge_residuals))


def estimate_rkhs_norm(problem: Problem) -> Tensor:
    """Return the RKHS norms (t,) of the ridge fits to `problem`, each with μ selected by leave-one-out."""
    mus = make_mu_grid(problem)
    best_mus = mus[compute_ridge_loo_errors(problem, mus).argmin(0)]
    return problem.compute_squared_norms(problem.spectrum.compute_ridge_filter(best_mus)).sqrt()


def _sum_squared_residuals(problem: Problem, residuals: Iterable[Tensor]) -> Tensor:
    """Return the errors (p, t) from the scaled `residuals`, (rows, p), of each of t target columns."""
    return torch.stack([column.square().mul_(problem.error_factors).sum(0) for column in residuals], dim=1)


def _make_log_grid(first: float, last: float, per_decade: int) -> Tensor:
    start, end = math.log10(first), math.log10(last)
    return torch.logspace(start, end, math.ceil((end - start) * per_decade) + 1, dtype=torch.float64)
