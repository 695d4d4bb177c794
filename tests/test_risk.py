"""Tests of exact risks against grid averages, Monte Carlo estimates and a discretized worst case."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ntkcompanion import harmonics
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.kernels import ntk
from ntkcompanion.risk import Risk, compute_asymptotic_errors
from ntkcompanion.seeding import generator

ANGLES = torch.arange(40_000, dtype=torch.float64) * (2 * math.pi / 40_000)
CIRCLE = torch.stack([ANGLES.cos(), ANGLES.sin()], 1)


def compute_laplace_kernel(X, Z):
    return torch.exp(-(X[:, None] - Z[None]).norm(dim=2))


def compute_smoother_matrix(kernel, X, Z, mu):
    """Return the matrix that maps targets at `X` to ridge predictions at `Z`, by a direct linear solve."""
    return torch.linalg.solve(kernel(X, X) + mu * torch.eye(len(X), dtype=X.dtype), kernel(X, Z)).T


@pytest.mark.parametrize("kernel", [ntk, compute_laplace_kernel])
@pytest.mark.parametrize("mu", [0, 0.01, 1])
def test_bias_and_variance_match_grid_average_on_circle(kernel, mu):
    X, target = sphere(generator(0, "grid"), 25, 2), harmonics.make_rough_target(2)
    risk, S = Risk(X, kernel), compute_smoother_matrix(kernel, X, CIRCLE, mu)
    filter_factors = risk.spectrum.compute_ridge_filter(mu)
    bias = (S @ target(X) - target(CIRCLE)).square().mean().item()
    assert risk.compute_variance(filter_factors).item() == pytest.approx(
        S.square().sum(1).mean().item(), rel=1e-5
    )
    assert risk.compute_squared_bias(filter_factors, target).item() == pytest.approx(bias, rel=1e-5)
    assert risk.compute_squared_bias(filter_factors, lambda Z: target(Z), CIRCLE).item() == pytest.approx(
        bias
    )


def test_variance_is_accurate_for_nearly_coincident_points():
    angles = torch.tensor([0.1, 0.1 + 1e-8, 1.0, 2.5, 4.0, 5.2], dtype=torch.float64)
    X = torch.stack([angles.cos(), angles.sin()], 1)
    risk, expected = Risk(X), compute_smoother_matrix(ntk, X, CIRCLE, 0).square().sum(1).mean().item()
    actual = risk.compute_variance(risk.spectrum.compute_ridge_filter(0)).item()
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("d", [3, 5, 50])
def test_risk_matches_monte_carlo_estimate(d):
    rng, target = generator(0, "sampled"), harmonics.make_zonal_target(d, {1: 0.5, 2: 0.5})
    X, Z = sphere(rng, 30, d), sphere(rng, 30_000, d)
    y = target(X) + 0.2 * gaussian(rng, len(Z), len(X))
    errors = ((compute_smoother_matrix(ntk, X, Z, 0.05) * y).sum(1) - target(Z)).square()
    risk = Risk(X)
    filter_factors = risk.spectrum.compute_ridge_filter(0.05)
    exact = risk.compute_squared_bias(filter_factors, target) + 0.2**2 * risk.compute_variance(filter_factors)
    assert abs(exact - errors.mean()) < 4 * errors.std() / len(Z) ** 0.5


@pytest.mark.parametrize(("kernel", "mu"), [(ntk, 0), (ntk, 0.3), (compute_laplace_kernel, 0.3)])
def test_worst_case_bias_matches_discretized_operator_norm(kernel, mu):
    X, Z = sphere(generator(0, "worst"), 10, 2), CIRCLE[::50]
    points = torch.cat([X, Z])
    eigenvalues, vectors = torch.linalg.eigh(kernel(points, points))
    values = vectors * eigenvalues.clamp(min=0).sqrt()  # columns: functions orthonormal in the RKHS
    errors = compute_smoother_matrix(kernel, X, Z, mu) @ values[:10] - values[10:]
    expected = torch.linalg.eigvalsh(errors @ errors.T)[-1].item() / len(Z)
    risk = Risk(X, kernel)
    actual = risk.compute_worst_case_bias(risk.spectrum.compute_ridge_filter(mu)).item()
    assert actual == pytest.approx(expected, rel=0.01)


@settings(max_examples=20)
@given(st.integers(2, 5), st.integers(1, 30), st.floats(0.05, 10), st.sampled_from([0, 1, 2, 4]))
def test_worst_case_bias_bounds_bias_of_unit_norm_targets(d, n, mu, degree):
    risk = Risk(sphere(generator(n, "bound"), n, d))
    filter_factors = risk.spectrum.compute_ridge_filter(mu)
    bias = risk.compute_squared_bias(filter_factors, harmonics.make_zonal_target(d, {degree: 1}))
    assert bias <= 1.01 * risk.compute_worst_case_bias(filter_factors)


@pytest.mark.parametrize("d", [2, 3, 784])
def test_worst_case_risk_of_zero_filter_equals_largest_eigenvalue(d):
    risk = Risk(sphere(generator(0, "zero"), 5, d))
    actual = risk.compute_worst_case_risk(torch.zeros(5, dtype=torch.float64), sigma=1)
    assert actual.item() == pytest.approx(harmonics.ntk_eigenvalues(d, 2).max())


def test_asymptotic_errors_match_exact_risk_on_equispaced_circle():
    n, mu, eigenvalues = 201, 0.5, harmonics.ntk_eigenvalues(2, 1000)
    angles = torch.arange(n, dtype=torch.float64) * (2 * math.pi / n)
    risk = Risk(torch.stack([angles.cos(), angles.sin()], 1))
    filter_factors = risk.spectrum.compute_ridge_filter(mu)
    bias, dimension = compute_asymptotic_errors(eigenvalues, 2, eigenvalues / (eigenvalues + mu / n))
    assert risk.compute_worst_case_bias(filter_factors).item() == pytest.approx(bias, rel=0.01)
    assert risk.compute_variance(filter_factors).item() == pytest.approx(dimension / n, rel=0.01)


def test_worst_case_risk_of_batched_filters_matches_loop():
    risk, mus = Risk(sphere(generator(0, "many"), 20, 3)), [0.01, 1.0]
    expected = torch.stack(
        [risk.compute_worst_case_risk(risk.spectrum.compute_ridge_filter(mu), 0.3) for mu in mus]
    )
    actual = risk.compute_worst_case_risk(
        risk.spectrum.compute_ridge_filter(torch.tensor(mus, dtype=torch.float64)), 0.3
    )
    torch.testing.assert_close(actual, expected)


def test_risk_rejects_invalid_arguments():
    X = sphere(generator(0, "bad"), 80, 3)
    risk, exponential_risk = Risk(X), Risk(X, lambda X, Z: torch.exp(X @ Z.T))
    for call, message in [
        (lambda: Risk(2 * X), "length 1"),
        (lambda: Risk(X, lambda X, Z: -ntk(X, Z)), "positive semi-definite"),
        (lambda: risk.compute_variance(torch.ones(3)), "filter_factors must have 80 rows"),
        (
            lambda: risk.compute_squared_bias(risk.spectrum.compute_ridge_filter(1), lambda Z: Z[:, 0]),
            "X_test must",
        ),
        (lambda: risk.compute_worst_case_risk(risk.spectrum.compute_ridge_filter(1), -1), "sigma"),
        (lambda: compute_asymptotic_errors(np.ones(5), 3, np.ones(5)), "shrinkage_factors must decay"),
        (
            lambda: exponential_risk.compute_variance(exponential_risk.spectrum.compute_ridge_filter(0)),
            "rounding",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.gpu
@pytest.mark.parametrize("d", [2, 3])
def test_risk_cuda_matches_cpu(d):
    X, results = sphere(generator(0, "cuda"), 40, d), []
    for risk in (Risk(X), Risk(X.cuda())):
        filter_factors = risk.spectrum.compute_ridge_filter(torch.tensor([0.0, 0.5]))
        worst_case_risk = risk.compute_worst_case_risk(filter_factors, 0.3)
        bias = risk.compute_squared_bias(filter_factors, harmonics.make_rough_target(d))
        results.append(torch.cat([worst_case_risk, bias]).cpu())
    torch.testing.assert_close(*results, rtol=1e-6, atol=0)
