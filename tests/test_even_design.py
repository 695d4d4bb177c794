import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from ntkcompanion import InputError, harmonics
from ntkcompanion.datasets import sphere
from ntkcompanion.even_design import EvenDesign, pinsker
from ntkcompanion.risk import Risk
from ntkcompanion.seeding import generator
from ntkcompanion.stopping import compute_descent_filter, compute_stopping_time


@given(seed=st.integers(0, 100), noise=st.floats(0.003, 1))
def test_pinsker_matches_numerical_optimizer(seed, noise):
    rng = generator(seed)
    mu, counts = np.append(rng.uniform(0, 1, 6) ** 3, 0), rng.integers(1, 5, 7).astype(float)
    # The variables are the shrinkage factors, followed by an upper bound on the squared bias.
    solution = minimize(
        lambda x: x[-1] + noise * counts @ x[:-1] ** 2,
        np.full(8, 0.5),
        constraints={"type": "ineq", "fun": lambda x: x[-1] - mu * (1 - x[:-1]) ** 2},
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 500},
    )
    bound = pinsker(mu, counts, noise)
    assert bound.risk == pytest.approx(solution.fun, rel=1e-6)
    assert bound.kappa**2 == pytest.approx(solution.x[-1], rel=1e-3)
    np.testing.assert_allclose(bound.shrinkage_factors, solution.x[:-1], atol=1e-3)


def test_pinsker_bound_converges_to_sobolev_constant_on_circle():
    """Compare with 3^⅓ (1/2π)^⅔, the constant of the Sobolev ball of smoothness 1, where λⱼ ~ (πj)⁻²."""
    n = 1e10
    assert EvenDesign(2, 1.0).compute_pinsker_bound(n).risk * n ** (2 / 3) == pytest.approx(
        3 ** (1 / 3) * (2 * math.pi) ** (-2 / 3), rel=5e-3
    )


@pytest.mark.parametrize("d", [2, 3, 10, 200])
def test_pinsker_filter_attains_bound(d):
    design = EvenDesign(d, 0.5)
    bound = design.compute_pinsker_bound(5000)
    assert design.compute_worst_case_risk(5000, bound.shrinkage_factors) == pytest.approx(
        bound.risk, rel=1e-10
    )


@pytest.mark.parametrize("d", [2, 3])
def test_pinsker_bound_is_below_bayes_risk_on_random_design(d):
    """Compare with the best linear estimator under Pinsker's Gaussian prior, which is the posterior mean."""
    n, design = 60, EvenDesign(d, 0.3)
    bound = design.compute_pinsker_bound(n)
    degrees = np.flatnonzero(bound.shrinkage_factors)
    by_degree = harmonics.evaluate_spherical_harmonics(sphere(generator(d), n, d), degrees.max())
    Y = np.hstack([by_degree[k].numpy() for k in degrees])
    shrinkage_factors = np.repeat(bound.shrinkage_factors[degrees], design.counts[degrees].astype(int))
    prior_variances = 0.3**2 / n * shrinkage_factors / (1 - shrinkage_factors)
    bayes_risk = np.trace(np.linalg.inv(np.diag(1 / prior_variances) + Y.T @ Y / 0.3**2))
    assert bound.risk < bayes_risk < 1.2 * bound.risk


def test_even_design_matches_exact_risk_on_equispaced_circle():
    n, sigma, eta = 301, 0.3, 1e-5
    angles = 2 * math.pi * torch.arange(n, dtype=torch.float64) / n
    risk, design = Risk(torch.stack([angles.cos(), angles.sin()], 1)), EvenDesign(2, sigma)
    steps, time = compute_stopping_time(risk.spectrum, sigma, eta), design.compute_stopping_time(n)
    assert eta * steps == pytest.approx(time, rel=2e-3)
    for filter_factors, shrinkage_factors in [
        (risk.spectrum.compute_ridge_filter(2.0), design.compute_ridge_shrinkage(n, 2.0)),
        (compute_descent_filter(risk.spectrum, eta, steps), design.compute_descent_shrinkage(n, time)),
        (
            compute_descent_filter(risk.spectrum, eta, 1e5, "D.19"),
            design.compute_descent_shrinkage(n, 1.0, "D.19"),
        ),
    ]:
        assert risk.compute_worst_case_risk(filter_factors, sigma).item() == pytest.approx(
            design.compute_worst_case_risk(n, shrinkage_factors), rel=0.02
        )


@pytest.mark.parametrize(("sigma", "message"), [(0.0, "sigma must be"), (1e-9, "sigma=1e-09 is too small")])
def test_pinsker_bound_rejects_negligible_sigma(sigma, message):
    with pytest.raises(InputError, match=message):
        EvenDesign(2, sigma).compute_pinsker_bound(100)
