import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ntkcompanion import ntk
from ntkcompanion.regression._problem import Block, ExactProblem
from ntkcompanion.regression._tuning import (
    compute_loo_errors,
    compute_ridge_loo_errors,
    estimate_rkhs_norm,
    make_mu_grid,
)
from ntkcompanion.seeding import generator
from ntkcompanion.stopping import compute_descent_filter, compute_step_size_limit


def make_block(n=20, d=3):
    """Return a training block with centered targets, random weights and one duplicated point."""
    rng = generator(0, "tuning")
    X = rng.normal(size=(n, d))
    X[1] = X[0]
    weights = rng.uniform(0.2, 3, n)
    Y = X[:, :1] + rng.normal(size=(n, 2)) * [0.1, 1]
    return Block(*map(torch.tensor, (ntk(X), Y - np.average(Y, 0, weights), weights)))


def compute_refit_errors(training, solve, *, centered):
    """Return the weighted leave-one-out mean squared error of `solve(H, Y, weights)`, by refitting."""
    H, Y, weights = training
    total = 0
    for i in range(len(H)):
        mask = torch.arange(len(H)) != i
        mean = centered * (weights[mask] @ Y[mask]) / weights[mask].sum()
        omega = solve(H[mask][:, mask], Y[mask] - mean, weights[mask])
        total += weights[i] * (H[i, mask] @ omega + mean - Y[i]) ** 2
    return total / weights.sum()


@pytest.mark.parametrize("centered", [False, True])
def test_weighted_ridge_loo_errors_match_refitting(centered):
    training, mus = make_block(), [1e-3, 0.1, 10.0]
    expected = [
        compute_refit_errors(
            training, lambda H, Y, w, mu=mu: torch.linalg.solve(H + (mu / w).diag(), Y), centered=centered
        )
        for mu in mus
    ]
    problem = ExactProblem.from_block(training, centered=centered)
    assert_close(compute_ridge_loo_errors(problem, training.Y.new_tensor(mus)), torch.stack(expected))


def test_centering_does_not_leak_held_out_target():
    rng = generator(0, "noise")
    X, Y = (torch.tensor(A - A.mean(0)) for A in (rng.normal(size=(30, 200)), rng.normal(size=(30, 1))))
    problem = ExactProblem.from_block(Block(X @ X.T, Y, torch.ones(30).double()), centered=True)
    assert compute_ridge_loo_errors(problem, make_mu_grid(problem)).min() > 0.8 * Y.var()


@pytest.mark.parametrize(("update", "tolerance"), [("raskutti", 1e-4), ("D.19", 3e-3)])
@pytest.mark.parametrize("d", [3, 100])
def test_gradient_descent_loo_errors_match_refitting(d, update, tolerance):
    training, steps = make_block(d=d), [0, 1, 30, 300]
    problem = ExactProblem.from_block(training, centered=True)
    eta, n = compute_step_size_limit(problem.spectrum, update) / 4, problem.spectrum.n

    def run_gradient_descent(H, Y, weights, k):
        omega, W = torch.zeros_like(Y), weights[:, None]
        for _ in range(k):
            residuals = W * (H @ omega - Y)
            omega -= eta * (residuals / n if update == "raskutti" else W * (H @ residuals))
        return omega

    expected = [
        compute_refit_errors(training, lambda *data, k=k: run_gradient_descent(*data, k), centered=True)
        for k in steps
    ]
    min_eigenvalue = problem.spectrum.eigenvalues[1].item()
    errors = compute_loo_errors(
        problem, lambda s: compute_descent_filter(s, eta, torch.tensor(steps), update), min_eigenvalue
    )
    assert_close(errors, torch.stack(expected), rtol=tolerance, atol=0)


def test_estimate_rkhs_norm_recovers_noiseless_target_norm():
    H, _, weights = make_block(60)
    omega = torch.zeros(60, 1).double()
    omega[0] = 2  # the point is duplicated, so it stays in every leave-one-out training set
    problem = ExactProblem.from_block(Block(H, H @ omega, weights))
    assert estimate_rkhs_norm(problem).item() == pytest.approx(2 * H[0, 0].sqrt().item(), rel=1e-3)
