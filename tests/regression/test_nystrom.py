import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ntkcompanion import ntk
from ntkcompanion.regression import _nystrom
from ntkcompanion.regression._nystrom import NystromProblem
from ntkcompanion.regression._posterior import Posterior
from ntkcompanion.regression._problem import Block, ExactProblem
from ntkcompanion.regression._tuning import compute_ridge_loo_errors
from ntkcompanion.seeding import generator

rng = generator(0, "nystrom")
X, Z = torch.tensor(rng.normal(size=(2, 60, 3)))
Y = X[:, :2].abs() + torch.tensor(rng.normal(size=(60, 2)))
WEIGHTS = torch.tensor(rng.uniform(0.5, 2, 60))
MUS = torch.tensor([0.01, 0.3, 10], dtype=torch.float64)


def make_problem(centers, kernel=ntk):
    blocks = [Block(kernel(X[rows], centers), Y[rows], WEIGHTS[rows]) for rows in torch.arange(60).split(25)]
    return NystromProblem.from_blocks(kernel(centers, centers), blocks, blocks)


def solve_normal_equations(centers, mu, rows=slice(None)):
    K, W = ntk(X[rows], centers), WEIGHTS[rows, None]
    return torch.linalg.solve(K.T @ (W * K) + mu * ntk(centers), K.T @ (W * Y[rows]))


def compute_rbf_kernel(A, B):
    """Return an RBF kernel on the first column, whose Gram matrix is numerically singular."""
    return torch.exp(-torch.cdist(A[:, :1], B[:, :1]).square() / 4)


@pytest.mark.parametrize("kernel", [ntk, compute_rbf_kernel])
def test_nystrom_matches_exact_fit_when_all_points_are_centers(kernel):
    approximate, exact = make_problem(X, kernel), ExactProblem.from_block(Block(kernel(X, X), Y, WEIGHTS))
    filter_factors = approximate.spectrum.compute_ridge_filter(0.3)[:, None]
    expected = torch.linalg.solve(kernel(X, X) + (0.3 / WEIGHTS).diag(), Y)
    assert_close(
        kernel(Z, X) @ approximate.compute_coefficients(filter_factors),
        kernel(Z, X) @ expected,
        rtol=0,
        atol=1e-6,
    )
    assert_close(compute_ridge_loo_errors(approximate, MUS), compute_ridge_loo_errors(exact, MUS))
    assert_close(
        approximate.compute_squared_norms(filter_factors), (expected * (kernel(X, X) @ expected)).sum(0)
    )


@pytest.mark.parametrize("max_deflated_fraction", [0, 1])
@pytest.mark.parametrize("max_condition_number", [0, 5, 1e6])
def test_nystrom_coefficients_solve_normal_equations(
    max_condition_number, max_deflated_fraction, monkeypatch
):
    monkeypatch.setattr(_nystrom, "_MAX_CONDITION_NUMBER", max_condition_number)
    monkeypatch.setattr(_nystrom, "_MAX_DEFLATED_FRACTION", max_deflated_fraction)
    problem = make_problem(X[:12])
    assert_close(
        problem.compute_coefficients(problem.spectrum.compute_ridge_filter(0.3)[:, None]),
        solve_normal_equations(X[:12], 0.3),
    )


def test_nystrom_loo_errors_match_refitting():
    def compute_squared_residual(i, mu):
        return (ntk(X[i, None], X[:12]) @ solve_normal_equations(X[:12], mu, torch.arange(60) != i) - Y[i])[
            0
        ] ** 2

    expected = [WEIGHTS @ torch.stack([compute_squared_residual(i, mu) for i in range(60)]) for mu in MUS]
    assert_close(compute_ridge_loo_errors(make_problem(X[:12]), MUS), torch.stack(expected) / WEIGHTS.sum())


def test_nystrom_posterior_is_exact_when_all_points_are_centers():
    approximate = make_problem(X).compute_posterior(0.3, [0, 1], ntk(X).diagonal())
    exact = Posterior.from_exact_fit(Block(ntk(X), Y, WEIGHTS), 0.3)
    K, prior = ntk(Z, X), ntk(Z).diagonal()
    assert_close(approximate.compute_variance(K, prior), exact.compute_variance(K, prior))
    np.testing.assert_allclose(approximate.scores, exact.scores, rtol=1e-6)


def test_nystrom_variance_matches_projected_process():
    centers, prior = X[:12], ntk(Z).diagonal()
    G, K, K_new = ntk(centers), ntk(X, centers), ntk(Z, centers)
    explained = G.inverse() - 0.3 * (K.T @ (WEIGHTS[:, None] * K) + 0.3 * G).inverse()
    posterior = make_problem(centers).compute_posterior(0.3, [0], ntk(X).diagonal())
    assert_close(posterior.compute_variance(K_new, prior), prior - (K_new @ explained @ K_new.T).diagonal())


def test_deflation_matches_whitening_each_block_on_ill_conditioned_kernel(monkeypatch):
    def compute_kernel(A, B):
        return 1e6 * (1 + A @ B.T) + ntk(A, B)

    def predict():
        problem = make_problem(X[:30], compute_kernel)
        filter_factors = problem.spectrum.compute_ridge_filter(0.01)[:, None]
        return compute_kernel(Z, X[:30]) @ problem.compute_coefficients(filter_factors)

    assert _nystrom._Whitening(compute_kernel(X[:30], X[:30])).remainder.shape == (34, 30)
    actual = predict()
    monkeypatch.setattr(_nystrom, "_MAX_DEFLATED_FRACTION", 0)
    assert_close(actual, predict(), rtol=0, atol=1e-5)
