import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from torch.testing import assert_close

from ntkcompanion import ntk
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.regression import Spectrum, _held_out
from ntkcompanion.regression._spectrum import solve_ridge_cholesky
from ntkcompanion.seeding import generator


def make_problem(n=30, d=3, target_count=2, seed=0):
    rng = generator(seed)
    X = sphere(rng, n, d)
    return X, ntk(X), gaussian(rng, n, target_count)


@pytest.mark.parametrize("n", [30, 600])
@pytest.mark.parametrize("mu", [0.0, 0.01, 5.0])
def test_ridge_matches_sklearn(n, mu):
    _, H, Y = make_problem(n)
    expected = torch.tensor(KernelRidge(alpha=mu, kernel="precomputed").fit(H, Y).dual_coef_)
    spectrum = Spectrum.from_gram(H)
    assert_close(
        spectrum.compute_coefficients(spectrum.compute_ridge_filter(mu), Y), expected, rtol=1e-8, atol=1e-8
    )
    if mu > 0:
        assert_close(solve_ridge_cholesky(H, Y[:, 0], mu), expected[:, 0], rtol=1e-8, atol=1e-8)
    else:
        assert solve_ridge_cholesky(H, Y[:, 0], mu) is None


def test_spectrum_matches_direct_solver_for_large_matrix():
    (X, H, Y), (X_val, _, Y_val) = make_problem(1600), make_problem(seed=1)
    omega, K = torch.linalg.solve(H + 0.1 * torch.eye(1600).double(), Y), ntk(X_val, X)
    spectrum = Spectrum.from_gram(H)
    assert_close(spectrum.compute_coefficients(spectrum.compute_ridge_filter(0.1), Y), omega)
    errors = spectrum.compute_validation_errors(Y.new_tensor([0.1]), Y, K, Y_val)
    assert_close(errors[0], (K @ omega - Y_val).square().mean(0))


@pytest.mark.parametrize(("target_count", "mu_count"), [(70, 100), (2, 30)])
def test_validation_errors_match_direct_solver(target_count, mu_count, monkeypatch):
    monkeypatch.setattr(_held_out, "_BAND_SIZE", 30)
    monkeypatch.setattr(_held_out, "_ROW_BATCH_SIZE", 50)
    (X, H, Y) = make_problem(80, target_count=target_count)
    (X_val, _, Y_val) = make_problem(90, target_count=target_count, seed=1)
    mus, K = torch.logspace(-4, 3, mu_count, dtype=torch.float64), ntk(X_val, X)
    expected = [
        (K @ torch.linalg.solve(H + mu * torch.eye(80).double(), Y) - Y_val).square().mean(0) for mu in mus
    ]
    assert_close(
        Spectrum.from_gram(H).compute_validation_errors(mus, Y, K, Y_val),
        torch.stack(expected),
        rtol=1e-9,
        atol=0,
    )


@pytest.mark.parametrize("has_duplicate", [False, True])
def test_loo_errors_match_refitting(has_duplicate):
    X, _, Y = make_problem(12)
    if has_duplicate:
        X[1] = X[0]
    H, mus = ntk(X), [0.0, 1e-3, 0.1, 10.0]

    def compute_residual(i, mu):
        mask = np.arange(12) != i
        shifted = H[mask][:, mask].numpy() + mu * np.eye(11)
        return H[i, mask].numpy() @ np.linalg.pinv(shifted, rcond=1e-12) @ Y[mask].numpy() - Y[i].numpy()

    expected = np.array([np.mean([compute_residual(i, mu) ** 2 for i in range(12)], axis=0) for mu in mus])
    assert_close(Spectrum.from_gram(H).compute_loo_errors(Y.new_tensor(mus), Y), torch.tensor(expected))


def test_from_gram_rejects_indefinite_matrix():
    with pytest.raises(ValueError, match="not positive semi-definite"):
        Spectrum.from_gram(torch.tensor([[1.0, 2.0], [2.0, 1.0]], dtype=torch.float64))


@pytest.mark.parametrize("mu", [0.0, 0.1, 1.0, 100.0])
def test_solve_ridge_cholesky_returns_none_for_indefinite_matrix(mu):
    H = torch.diag(torch.tensor([1, 1, -0.5], dtype=torch.float64))
    assert solve_ridge_cholesky(H, torch.ones(3, dtype=torch.float64), mu) is None
