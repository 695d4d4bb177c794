"""The inequalities of the convergence proof for gradient descent, and the counterexample to Lemma 3.6."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from ntkcompanion import ImplicitNetwork
from ntkcompanion._utils.linalg import compute_operator_norm
from ntkcompanion.analysis.descent_proof import (
    compute_preactivations,
    compute_secant,
    make_kink_counterexample,
    measure_proof_steps,
)
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.networks import run_gradient_descent
from ntkcompanion.networks.implicit.invariants import (
    compute_min_eigenvalue,
    compute_norm_constant,
    compute_required_width,
)
from ntkcompanion.seeding import generator

X = sphere(generator(0, "inputs"), 4, 6)
y = gaussian(generator(0, "labels"), 4).sign()


def make_network(width, seed, gamma=1 / 8):
    network = ImplicitNetwork(6, width, gamma=gamma, start="published", seed=seed, tolerance=1e-14)
    return network.requires_grad_(False)


def perturb_network(network, radius, rng):
    """Return a copy of `network` at distance `radius`, with a random rank-one step in each parameter."""
    blocks = [
        math.prod(torch.meshgrid(*(gaussian(rng, size) for size in parameter.shape), indexing="ij"))
        for parameter in network.parameters()
    ]
    direction = torch.cat([rng.random() * block.flatten() / block.norm() for block in blocks])
    perturbed = deepcopy(network)
    position = parameters_to_vector(network.parameters()) + radius * direction / direction.norm()
    vector_to_parameters(position, perturbed.parameters())
    return perturbed


def test_secant_of_identical_networks_matches_autograd_jacobian():
    network = make_network(12, 0).requires_grad_(True)
    rows = [torch.autograd.grad(network(x[None])[0], list(network.parameters())) for x in X]
    expected = torch.stack([parameters_to_vector(row) for row in rows])
    assert_close(compute_secant(network, network, X).jacobian, expected)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.floats(1e-3, 1), st.floats(1e-3, 1 / 8))
def test_proof_steps_1_2_3_and_5_hold_within_parameter_ball(seed, eta, gamma):
    width, rng = 64, generator(seed, "ball")
    radius = eta * math.sqrt(width)
    initial = make_network(width, seed, gamma)
    old, new = perturb_network(initial, radius, rng), perturb_network(initial, radius, rng)
    secant, tangent = compute_secant(old, new, X), compute_secant(initial, initial, X)
    preactivations = compute_preactivations(initial, X)
    assert (compute_preactivations(new, X) - preactivations)[1].norm(dim=1).max() <= 3 * radius

    update = parameters_to_vector(new.parameters()) - parameters_to_vector(old.parameters())
    assert_close(secant.jacobian @ update, new(X) - old(X), rtol=0, atol=1e-10)

    switch_fraction = (secant.slopes != tangent.slopes).any(dim=0).double().mean(dim=1)
    bound = 11 * eta + 6 * tangent.adjoint_input.abs().max() * switch_fraction.sqrt()
    assert ((secant.jacobian - tangent.jacobian).norm(dim=1) <= bound).all()

    for tau in (0.01, 0.1, 1):
        near_fraction = (preactivations.abs() <= tau).any(dim=0).double().mean(dim=1)
        assert (switch_fraction <= near_fraction + 20 * eta**2 / tau**2).all()


@pytest.mark.parametrize("seed", range(3))
def test_step_4_leave_one_out_inequalities_hold_at_max_feedback_norm(seed):
    network = make_network(20, seed)
    F = network.A.numpy() / (2 * compute_operator_norm(network.A))
    phi = network.compute_features(X)[0].numpy()

    def solve_equilibrium(mask):
        z = np.zeros(20)
        for _ in range(60):
            z = mask * np.maximum(F @ z + phi, 0)
        return z, F @ z + phi

    z, h = solve_equilibrium(np.ones(20))
    assert np.linalg.norm(z) >= 2 / 3 * np.linalg.norm(phi)
    for unit in range(20):
        z_without, h_without = solve_equilibrium(np.arange(20) != unit)
        assert np.linalg.norm(z - z_without) <= 2 * abs(h[unit])
        assert abs(h_without[unit] - h[unit]) <= abs(h[unit])


@pytest.mark.parametrize("gamma", [0.001, 1 / 8])
def test_step_4_near_kink_fraction_bound_holds_and_is_tight(gamma):
    preactivations = torch.cat([compute_preactivations(make_network(500, k, gamma), X) for k in range(4)], 1)
    near_fraction = (preactivations.abs() <= gamma / 20).any(dim=0).double().mean()
    assert 7 / 20 / 20 < near_fraction <= 7 / 20


@pytest.mark.parametrize("seed", range(20))
def test_step_6_holds_at_max_jacobian_perturbation(seed):
    """With λ₀ = 1, J and J̃ differ from J₀ by 1/10 in opposite directions, along the residual."""
    rng = generator(seed, "step 6")
    singular_values = math.sqrt(3 / 4) * np.array([1, 1 + seed % 4])
    initial, residual = np.diag(singular_values), rng.standard_normal(2)
    direction = initial @ residual + rng.standard_normal(2) * (seed % 3)
    shift = np.outer(residual, direction) / (10 * np.linalg.norm(residual) * np.linalg.norm(direction))
    alpha = 1 / (3 * singular_values[-1] ** 2)
    for sign in (1, -1):
        gradient = (initial + sign * shift).T @ residual
        next_residual = residual - alpha * (initial - sign * shift) @ gradient
        assert gradient @ gradient >= 9 / 16 * residual @ residual
        assert next_residual @ next_residual <= residual @ residual - alpha * gradient @ gradient


def test_measure_proof_steps_passes_random_network_and_fails_counterexample():
    network = make_network(100, 0)
    initial_W = network.W.clone()
    random_ratios = measure_proof_steps(network, X, y, 5)
    assert_close(network.W, initial_W)
    assert max(random_ratios.values()) < 1 and random_ratios["secant_error"] < 1e-10
    kink_ratios = measure_proof_steps(*make_kink_counterexample(100, 1e-12), 1)
    failed = {name for name, ratio in kink_ratios.items() if ratio > 1}
    assert failed == {"gradient_shift_without_switches", "loss_decrease"}


@pytest.mark.parametrize("width", [30, 500])
def test_kink_counterexample_meets_hypotheses_of_lemma_3_6(width):
    network, inputs, labels = make_kink_counterexample(width, 1e-12)
    Phi, error = network.compute_features(inputs), (network(inputs) - labels).square().sum().item()
    assert compute_norm_constant(network) <= 2 and network.gamma <= 1 / 8
    assert (network.u.abs() == 1).all() and (network.v.abs() == 1).all()
    assert torch.linalg.eigvalsh(Phi @ Phi.T)[0] >= 3 / 4 * compute_min_eigenvalue(inputs)
    assert width >= 4 * compute_required_width(inputs, 2, error)


@pytest.mark.parametrize("width", [200, 800])
@pytest.mark.parametrize("alpha", [1e-2, 1e-4])
def test_kink_counterexample_loss_increase_matches_closed_form(width, alpha):
    network, inputs, labels = make_kink_counterexample(width, 1e-13)
    states = run_gradient_descent(network, inputs, labels, alpha, 1)
    before, after = ((state.prediction - labels).square().sum().item() for state in states)
    expected = 8 * (math.sqrt(3) - 1) - 20 * compute_min_eigenvalue(inputs)
    assert (after - before) / (alpha * 1e-8) == pytest.approx(expected, rel=0.07)


@pytest.mark.parametrize("seed", range(3))
def test_kink_counterexample_increases_loss_after_random_perturbation(seed):
    """No perturbed pre-activation is 0, so the result does not depend on the ReLU's slope at 0."""
    network, inputs, labels = make_kink_counterexample(100, 1e-9)
    rng = generator(seed, "perturbation")
    network.W.add_(gaussian(rng, *network.W.shape), alpha=1e-11)
    network.A.add_(gaussian(rng, *network.A.shape), alpha=1e-9)
    assert (compute_preactivations(network, inputs) != 0).all()
    states = run_gradient_descent(network, inputs, labels, compute_min_eigenvalue(inputs) / 4, 1)
    before, after = ((state.prediction - labels).square().sum().item() for state in states)
    assert after > 1.01 * before
