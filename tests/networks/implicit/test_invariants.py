"""The stability radius, required width and bound ratios of the convergence proofs."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ntkcompanion import InputError
from ntkcompanion.datasets import sphere
from ntkcompanion.networks.implicit.invariants import (
    compute_bound_ratios,
    compute_min_eigenvalue,
    compute_required_width,
    compute_stability_radius,
    draw_within_hypotheses,
)
from ntkcompanion.seeding import generator

ONE_INPUT = torch.ones(1, 1, dtype=torch.float64)  # for which λ₀ = ½ and ‖X‖ = 1


def compute_min_gram_eigenvalue(X, W):
    return np.linalg.svd(np.maximum(X @ W.T, 0))[1][-1] ** 2 / len(W)


def test_stability_radius_is_tight_for_single_input():
    W = np.full((50, 1), np.sqrt(3 / 8))  # G = ¾λ₀
    perturbed = W - compute_stability_radius(ONE_INPUT, 50) / np.sqrt(50)
    assert compute_min_gram_eigenvalue(ONE_INPUT.numpy(), perturbed) == pytest.approx(1 / 4)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(n=st.integers(1, 4), d=st.integers(3, 8), seed=st.integers(0, 1000))
def test_stability_radius_bounds_eigenvalue_along_steepest_descent(n, d, seed):
    X = sphere(generator(seed), n, d)
    W = draw_within_hypotheses(X, 60, 0.1, "published", seed).W.clone().requires_grad_()
    torch.linalg.svdvals((X @ W.T).relu())[-1].backward()
    perturbed = W.detach() - compute_stability_radius(X, 60) * W.grad / W.grad.norm()
    assert compute_min_gram_eigenvalue(X.numpy(), perturbed.numpy()) >= compute_min_eigenvalue(X) / 2


def test_required_width_equates_distance_bound_and_radius():
    X, c, initial_error = sphere(generator(0), 5, 3), 2.3, 7.0
    m, lambda_0 = compute_required_width(X, c, initial_error), compute_min_eigenvalue(X)
    distance = 128 * c * 5 * initial_error / (lambda_0**2 * m**0.5)
    assert distance == pytest.approx(m**0.5 * lambda_0 / (16 * c * np.linalg.norm(X.numpy(), 2) ** 2))


@pytest.mark.parametrize("gamma", [0.01, 0.9])
def test_draw_within_hypotheses_satisfies_eigenvalue_and_gamma_bounds(gamma):
    X = sphere(generator(1), 3, 5)
    network = draw_within_hypotheses(X, 30, gamma, "published", seed=2)
    c = max(np.linalg.norm(weights.numpy(), 2) for weights in (network.W, network.A)) / 30**0.5
    assert compute_min_gram_eigenvalue(X.numpy(), network.W.numpy()) >= 3 / 4 * compute_min_eigenvalue(X)
    assert network.gamma == pytest.approx(min(gamma, 1 / (4 * c)))


def test_draw_within_hypotheses_rejects_width_below_input_count():
    with pytest.raises(InputError, match="increase m or reduce n"):
        draw_within_hypotheses(sphere(generator(1), 3, 5), 2, 0.1, "appendix", seed=0)


def test_bound_ratios_match_precomputed_values():
    trajectories = {
        "λmin(G)": np.array([0.5, 0.125, 0.25]),
        "‖u‖": np.array([1.0, 96.0, 3.0]),
        "‖v‖": np.array([1.0, 2.0, 24.0]),
        "‖W‖/√m": np.array([1.0, 3.0, 1.0]),
        "‖A‖/√m": np.array([2.0, 2.0, 5.0]),
        "‖ŷ − y‖²": np.array([9.0, 0.9, 0.9]),
    }  # c = 2, so c√n‖r(0)‖/λ₀ = 12
    error_bounds = np.array([1, 0.5, 0.25])
    expected = {"(i)": 2, "(ii)": 0.5, "(iii)": 0.25, "(iv)": 0.75, "(v)": 1.25, "(vi)": 0.4}
    assert compute_bound_ratios(trajectories, ONE_INPUT, error_bounds) == pytest.approx(expected)
    halved = expected | {"(ii)": 0.25, "(iii)": 0.125}
    assert compute_bound_ratios(trajectories, ONE_INPUT, error_bounds, descent=True) == pytest.approx(halved)
    singular = trajectories | {"λmin(G)": np.array([0.5, -1e-17, 0.5])}
    assert compute_bound_ratios(singular, ONE_INPUT, error_bounds)["(i)"] == np.inf
