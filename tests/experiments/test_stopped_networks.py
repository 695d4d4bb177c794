"""The arc-wise spectrum, the stopping time and the worst case, against dense computations."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ntkcompanion import InputError, ntk
from ntkcompanion.even_design import EvenDesign
from ntkcompanion.experiments import StoppedNetworks
from ntkcompanion.experiments.circle_grid import GRID, make_mode, make_points, train_and_evaluate
from ntkcompanion.experiments.stopped_networks import (
    compute_gram_eigenvalues,
    compute_network_stopping_time,
    find_linearized_worst_case,
)
from ntkcompanion.networks import ShallowNetwork, train_hidden_layer
from ntkcompanion.seeding import generator


def compute_rkhs_norm(values):
    """Return the norm of the minimum-norm interpolant of `values` at every fourth angle of GRID."""
    indices = np.arange(0, len(GRID), 4)
    gram = ntk(make_points(GRID[indices]))
    return math.sqrt(values[indices] @ np.linalg.pinv(gram, rcond=1e-9, hermitian=True) @ values[indices])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(n=st.integers(1, 60), pair_count=st.integers(1, 20), paired=st.booleans(), seed=st.integers(0, 99))
def test_gram_eigenvalues_match_dense_gram_matrix(n, pair_count, paired, seed):
    rng = generator(seed)
    network = ShallowNetwork.initialize(rng, 2 * pair_count, 2, 0.3, paired=paired)
    angles = rng.uniform(-10, 10, n)
    expected = np.linalg.eigvalsh(network.gram(make_points(angles)).numpy())
    actual = compute_gram_eigenvalues(network, angles)
    np.testing.assert_allclose(np.pad(actual, (100, 0))[-100:], np.pad(expected, (100, 0))[-100:], atol=1e-10)


@pytest.mark.parametrize(("m", "sigma"), [(4, 0.1), (200, 0.1), (40, 0.5)])
def test_stopping_time_matches_loop_over_rule(m, sigma):
    rng, n = generator(1), 150
    network, angles = ShallowNetwork.initialize(rng, m, 2, 1.0, paired=True), rng.uniform(0, 7, n)
    eta, k_star = compute_network_stopping_time(network, angles, sigma)
    eigenvalues, k = np.linalg.eigvalsh(network.gram(make_points(angles)).numpy()), 1
    while np.minimum(eigenvalues / n, 1 / (eta * k)).mean() ** 0.5 <= 1 / (2 * math.e * sigma * eta * k):
        k += 1
    assert k_star == k - 1 > 0
    assert eta == pytest.approx(n / np.linalg.svd(make_points(angles))[1][0] ** 2)


def test_train_and_evaluate_matches_dense_trainer():
    rng = generator(2)
    start, angles = ShallowNetwork.initialize(rng, 20, 2, 1.0), rng.uniform(-7, 7, 50)
    noise = rng.standard_normal(50)
    y = np.cos(2 * angles) + noise
    (expected,) = train_hidden_layer(start, make_points(angles), y, [30], eta=0.01, mu=0.5)
    actual = train_and_evaluate(start, angles, np.cos(2 * GRID), noise, 30, eta=0.01, mu=0.5)
    np.testing.assert_allclose(actual, expected(make_points(GRID)), atol=1e-4)


@pytest.mark.parametrize("degree", [2, 12])
def test_mode_has_unit_rkhs_norm(degree):
    assert compute_rkhs_norm(make_mode(degree)) == pytest.approx(1, abs=0.01)


def test_linearized_worst_case_of_equally_spaced_neurons_matches_ntk():
    weights = torch.from_numpy(make_points(GRID[::4] + GRID[1]).T)
    design, n, time = EvenDesign(2, 0.5), 1000, 100.0
    _, risk = find_linearized_worst_case(ShallowNetwork(weights, torch.ones(512)), time, 0.5**2 / n)
    expected = design.compute_worst_case_risk(n, design.compute_descent_shrinkage(n, time))
    assert risk == pytest.approx(expected, rel=0.01)


def test_linearized_worst_case_is_attained_by_network_with_large_tau():
    start = ShallowNetwork.initialize(generator(3), 12, 2, 1e6, paired=True)
    target, squared_bias = find_linearized_worst_case(start, time=200, noise_variance=0)
    fit = train_and_evaluate(start, GRID, target, np.zeros(len(GRID)), 400, eta=0.5 / len(GRID), mu=0)
    assert np.mean((fit - target) ** 2) == pytest.approx(squared_bias, rel=0.05)
    assert compute_rkhs_norm(target) == pytest.approx(1, abs=0.01)


def test_methods_select_rows_of_full_run():
    parameters = {"sizes": [200], "widths": [8], "replications": 1}
    expected = StoppedNetworks(**parameters).run().query("method == 'τ = 0.1'")
    actual = StoppedNetworks(**parameters, methods=["τ = 0.1"]).run()
    assert len(actual) == 1 and actual.to_dict("records") == expected.to_dict("records")


@pytest.mark.parametrize(
    "parameters", [{"sigma": 0.0}, {"sizes": [0]}, {"widths": [7]}, {"methods": ["τ = 2"]}]
)
def test_run_rejects_invalid_parameters(parameters):
    with pytest.raises(InputError):
        StoppedNetworks(**{"sizes": [50], "widths": [8], "replications": 1} | parameters).run()
