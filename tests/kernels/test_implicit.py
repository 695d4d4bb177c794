"""Tests of `implicit_ntk` against quasi-Monte Carlo estimates, closed forms and finite networks."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ntkcompanion import implicit_ntk, ntk
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.kernels import _implicit as implicit_kernel
from ntkcompanion.kernels import relu_covariance
from ntkcompanion.networks import ImplicitNetwork
from ntkcompanion.seeding import generator

X = gaussian(generator(0, "implicit kernel"), 8, 3)


@pytest.mark.parametrize("gamma", [0.1, 0.5, 1.2])
@pytest.mark.parametrize("theta", [0.0, 0.4, 2.0, math.pi])
def test_implicit_ntk_terms_satisfy_fixed_point_equations(gamma, theta):
    """Compare with a quasi-Monte Carlo estimate, which uses neither the ODE nor the t distribution."""
    pair = np.array([[1, 0], [math.cos(theta), math.sin(theta)]])
    term = {name: implicit_ntk(pair, gamma=gamma, start="published", trained=name) for name in "AWu"}
    variance, K = term["u"][0]
    alpha = math.acos(min(K / variance, 1))
    draws = stats.norm.ppf(stats.qmc.Sobol(4, rng=generator(0, "sobol")).random(2**17))
    w = draws[:, :2] @ pair.T
    g = math.sqrt(variance) * draws[:, 2:] @ np.array([[1, math.cos(alpha)], [0, math.sin(alpha)]])
    h = gamma * g + w.clip(min=0)
    P, T, S = (h > 0).all(1).mean(), ((h > 0) & (w > 0)).all(1).mean(), (w > 0).all(1).mean()
    amplification = 1 / (1 - gamma**2 * P)
    assert h.clip(min=0).prod(1).mean() == pytest.approx(K, rel=1e-3, abs=1e-4)
    assert term["A"][0, 1] == pytest.approx((amplification - 1) * K, rel=1e-2, abs=1e-6)
    assert term["W"][0, 1] == pytest.approx((T * amplification + S) * math.cos(theta), rel=1e-2, abs=1e-6)


def test_implicit_ntk_reduces_to_shallow_kernels_at_zero_gamma():
    torch.testing.assert_close(implicit_ntk(X, gamma=0), 2 * relu_covariance(X), rtol=0, atol=1e-8)
    expected = 2 * relu_covariance(X) + 2 * ntk(X)
    torch.testing.assert_close(implicit_ntk(X, gamma=0, start="published"), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("gamma", [0.01, 0.1, 1.0])
def test_implicit_ntk_matches_refined_quadrature_to_eight_digits(gamma, monkeypatch):
    angles = np.concatenate([np.geomspace(1e-7, 1.5, 60), math.pi - np.geomspace(1e-7, 1.5, 60)])
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    coarse = implicit_ntk([[1, 0]], points, gamma=gamma, start="published")
    nodes, weights = np.polynomial.legendre.leggauss(300)
    monkeypatch.setattr(implicit_kernel, "_QUADRATURE_NODES", nodes)
    monkeypatch.setattr(implicit_kernel, "_QUADRATURE_WEIGHTS", weights)
    monkeypatch.setattr(implicit_kernel, "_ANGLES", np.sort([0, *angles, math.pi]))
    monkeypatch.setattr(
        implicit_kernel, "_compute_gaussian_terms", implicit_kernel._compute_gaussian_terms.__wrapped__
    )
    fine = implicit_ntk([[1, 0]], points, gamma=gamma, start="published")
    assert 0 < np.abs(coarse - fine).max() < 1e-8 * fine.max()


@pytest.mark.parametrize(
    ("start", "names"), [("published", "AWuv"), ("appendix", "uv"), ("identity", "AWuv")]
)
def test_implicit_ntk_terms_match_mean_of_finite_networks(start, names):
    inputs = sphere(generator(0, "inputs"), 8, 3)
    draws = [
        ImplicitNetwork(3, 800, gamma=0.7, start=start, seed=seed).linearize(inputs) for seed in range(12)
    ]
    for name in names:
        terms = torch.stack([state.compute_gram_terms()[name] for state in draws])
        limit = implicit_ntk(inputs, gamma=0.7, start=start, trained=name)
        assert (terms.mean(0) - limit).norm() < 3 * terms.std(0).norm() / math.sqrt(len(draws))


@pytest.mark.parametrize("gamma", [0, 0.3, 0.99])
def test_implicit_ntk_matches_closed_form_for_identity_initialization(gamma):
    amplification, G = 1 / (1 - gamma), relu_covariance(X)
    both_active = ntk(X) / (X @ X.T)
    expected = (gamma**2 * amplification**4 * both_active + amplification**2 + 1) * G + (
        amplification**2 + 1
    ) * ntk(X)
    actual = implicit_ntk(X, gamma=gamma, start="identity")
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-8 * expected.max())


@settings(max_examples=15)
@given(st.floats(0, 1.41), st.floats(0.01, 100), st.sampled_from(["appendix", "published"]))
def test_implicit_ntk_is_positive_semidefinite_and_homogeneous(gamma, scale, start):
    rows = torch.cat([X, X[:1], -X[:1], 0 * X[:1]])
    H = implicit_ntk(rows, gamma=gamma, start=start)
    assert torch.linalg.eigvalsh(H)[0] > -1e-8 * H.max()
    assert not H[-1].any()
    torch.testing.assert_close(implicit_ntk(scale * rows, rows, gamma=gamma, start=start), scale * H)


@pytest.mark.parametrize(
    "argument",
    [
        {"gamma": -1},
        {"gamma": 1.5},
        {"gamma": 1, "start": "identity"},
        {"start": "other"},
        {"trained": ""},
        {"trained": "B"},
    ],
)
def test_implicit_ntk_error_names_invalid_argument(argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        implicit_ntk(X, **argument)


@pytest.mark.gpu
def test_implicit_ntk_cuda_matches_cpu():
    cuda_kernel = implicit_ntk(X.cuda(), start="published")
    assert cuda_kernel.is_cuda
    torch.testing.assert_close(cuda_kernel.cpu(), implicit_ntk(X, start="published"))
